"""Do the intervals of `effect` cover the truth, and are answers right when a common cause is hidden?

python benchmarks/effects.py [--parts coverage hidden] [--tables=100]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from fitting import fit

import causalgan_jax as cg

TRIAL = "old -> drug -> cured <- old"
TRUE_EFFECT = 0.2


def trial(seed, n=1000):
    random = np.random.default_rng(seed)
    old = random.random(n) < 0.5
    drug = random.random(n) < 0.25 + 0.5 * old
    return pd.DataFrame({"old": old, "drug": drug, "cured": random.random(n) < 0.5 + TRUE_EFFECT * drug - 0.3 * old})


def report_coverage(tables):
    model, covered, seconds = fit(trial(0), TRIAL)[0], 0, []
    for table in map(trial, range(tables)):
        own, start = cg.with_graph(model, TRIAL, table), time.perf_counter()
        found = cg.effect(own, {"cured": 1}, {"drug": (0, 1)}, labels=table)
        seconds.append(time.perf_counter() - start)
        covered += found.low <= TRUE_EFFECT <= found.high
    print(f"covered in {covered} of {tables}; the first call took {seconds[0]:.1f} s, later {np.median(seconds):.1f} s")


def front_door(coin, x=None):
    hidden = coin(0.5)
    x = coin(0.2 + 0.6 * hidden) if x is None else coin(x)
    m = coin(0.15 + 0.7 * x)
    return {"x": x, "m": m, "y": coin(0.1 + 0.3 * m + 0.5 * hidden)}


def napkin(coin, x=None):
    first, second = coin(0.5), coin(0.4)
    w = coin(0.1 + 0.4 * first + 0.4 * second)
    z = coin(0.15 + 0.7 * w)
    x = coin(0.1 + 0.3 * z + 0.5 * first) if x is None else coin(x)
    return {"w": w, "z": z, "x": x, "y": coin(0.1 + 0.25 * x + 0.6 * second)}


def coins(n):
    random = np.random.default_rng(0)
    return lambda chance: random.random(n) < chance


def report_hidden(_):
    for world, graph in ((front_door, "x -> m -> y, x <-> y"), (napkin, "w -> z -> x -> y, w <-> x, w <-> y")):
        table = pd.DataFrame(world(coins(60_000)))
        model = fit(table, graph)[0]
        for x in (0, 1):
            ours, truth = cg.probability(model, {"y": 1}, do={"x": x}), world(coins(10**7), x)["y"].mean()
            print(
                f"{world.__name__}, x={x}: {ours:.4f}, truly {truth:.4f}; given it, {table.y[table.x == x].mean():.4f}"
            )


def main():
    parts = {"hidden": report_hidden, "coverage": report_coverage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tables", type=int, default=100)
    flags = parser.parse_args()
    warnings.simplefilter("ignore", cg.CausalGanWarning)
    for part in flags.parts:
        parts[part](flags.tables)


if __name__ == "__main__":
    main()
