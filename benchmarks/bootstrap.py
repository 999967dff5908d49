"""Does the interval of `effect` cover the truth where no adjustment set exists, and the controller is refitted?

python benchmarks/bootstrap.py [--designs front_door cut ...] [--rows 300 3000] [--tables=50]

Each table costs 22 fits. A design gives a table, its graph, the arguments of `effect`, and the truth in closed form.
"""

import argparse
import time
import warnings

import jax
import numpy as np
import pandas as pd
from fitting import fit

import causalgan_jax as cg

CHANGE = {"outcome": {"y": 1}, "change": {"t": (0, 1)}}


def front_door(random, n):
    hidden = random.random(n) < 0.5
    t = random.random(n) < 0.25 + 0.5 * hidden
    m = random.random(n) < 0.2 + 0.6 * t
    y = random.random(n) < 0.1 + 0.4 * m + 0.4 * hidden
    return {"t": t, "m": m, "y": y}, "t -> m -> y, t <-> y", CHANGE, 0.6 * 0.4


def mediated(random, n):
    t = random.random(n) < 0.5
    m = random.random(n) < 0.2 + 0.6 * t
    y = random.random(n) < 0.2 + 0.1 * t + 0.2 * m + 0.3 * t * m
    return {"t": t, "m": m, "y": y}, "t -> m -> y <- t"


def cut(random, n):
    """With its edge from the treatment cut, half have the mediator."""
    return *mediated(random, n), CHANGE | {"cut": "t -> m"}, 0.1 + 0.3 * 0.5


def given_an_effect(random, n):
    return *mediated(random, n), CHANGE | {"given": {"m": 1}}, 0.1 + 0.3


DESIGNS = {design.__name__: design for design in (front_door, cut, given_an_effect)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 3000])
    parser.add_argument("--tables", type=int, default=50)
    flags = parser.parse_args()
    warnings.simplefilter("ignore", cg.CausalGanWarning)
    # with_graph needs a model, and replaces all of it.
    base = fit(pd.DataFrame({"t": np.arange(100) % 3 == 0}), "t")[0]
    print("design, rows: tables covered, width over that which the spread calls for, bias in standard deviations, s")
    for name in flags.designs:
        for n in flags.rows:
            start = time.process_time()
            random = np.random.default_rng(n)
            results = []
            for seed in range(flags.tables):
                columns, graph, question, truth = DESIGNS[name](random, n)
                table = pd.DataFrame(columns)
                model = cg.with_graph(base, graph, table)
                results.append(cg.effect(model, labels=table, key=jax.random.key(seed), **question))
            value, low, high = np.transpose(results)
            covered = np.sum((low <= truth) & (truth <= high))
            width = np.mean(high - low) / (2 * 1.96 * value.std())
            bias = (value.mean() - truth) / value.std()
            seconds = (time.process_time() - start) / flags.tables
            print(f"{name}, {n}: {covered} of {flags.tables}, {width:.2f}, {bias:+.2f}, {seconds:.1f}", flush=True)


if __name__ == "__main__":
    main()
