"""The paper's synthetic study: data from three graphs, each fitted with all three.

python benchmarks/synthetic.py

An error is the total variation distance between two samples, on a grid of 6 quantile bins for each variable.
"""

import itertools

import numpy as np
import pandas as pd
from fitting import fit

import causalgan_jax as cg

GRAPHS = {
    "chain": {"X": [], "Y": ["X"], "Z": ["Y"]},
    "collider": {"X": [], "Z": [], "Y": ["X", "Z"]},
    "complete": {"X": [], "Y": ["X"], "Z": ["X", "Y"]},
}
TRAINING_ROWS, N, BINS = 20_000, 200_000, 6


def cubic(weights, inputs):
    return sum(weight * np.prod([inputs[i] for i in term], axis=0) for term, weight in weights.items())


def simulate(graph, n, seed, do=None):
    """Each variable is a cubic in its parents and a uniform noise, with coefficients that the graph fixes."""
    coefficients, rng, reference_rng = map(np.random.default_rng, (0, seed, 0))
    values, reference = {}, {}
    for name, parents in graph.items():
        terms = [c for k in (1, 2, 3) for c in itertools.combinations_with_replacement(range(len(parents) + 1), k)]
        weights = dict(zip(terms, coefficients.uniform(-1, 1, len(terms)), strict=True))
        raw = cubic(weights, [*(values[parent] for parent in parents), rng.uniform(-1, 1, n)])
        usual = cubic(weights, [*(reference[parent] for parent in parents), reference_rng.uniform(-1, 1, N)])
        # Given the noise's spread, by a fixed sample: a cause that hardly varied would hardly matter to its effects.
        values[name], reference[name] = ((x - usual.mean()) / (usual.std() * 3**0.5) for x in (raw, usual))
        if do and name in do:
            values[name] = np.full(n, do[name])
    return pd.DataFrame(values)


def distance(truth, other):
    edges = {name: np.quantile(truth[name], np.arange(1, BINS) / BINS) for name in truth}

    def shares(table):
        cells = sum(np.searchsorted(edges[name], table[name]) * BINS**i for i, name in enumerate(truth))
        return np.bincount(cells, minlength=BINS ** len(edges)) / len(table)

    return np.abs(shares(truth) - shares(other)).sum() / 2


def errors(graph, data, draw):
    """Observational, and the mean over setting each variable to its lower and upper quartile."""
    actions = [{name: float(data[name].quantile(q))} for name in graph for q in (0.25, 0.75)]
    done = [distance(simulate(graph, N, 2, do).drop(columns=list(do)), draw(do)) for do in actions]
    return f"{distance(simulate(graph, N, 2), draw({})):.3f} / {np.mean(done):.3f}"


def row(name):
    graph = GRAPHS[name]
    data = simulate(graph, TRAINING_ROWS, 1)
    cells = []
    for assumed in GRAPHS.values():
        model, _ = fit(data, assumed)
        cells.append(errors(graph, data, lambda do, m=model: cg.intervene(m, do, n=N).to_dataframe()))
    return f"| {name} | {' | '.join(cells)} | {errors(graph, data, lambda do: simulate(graph, TRAINING_ROWS, 3, do))} |"


if __name__ == "__main__":
    lines = [row(name) for name in GRAPHS]
    print("Observational / interventional error")
    print(f"| data from | {' | '.join(f'fitted as {name}' for name in GRAPHS)} | {TRAINING_ROWS:,} true rows |")
    print("\n".join(lines))
