"""Do the intervals of `effect` and `mediation` cover the truth, and how wide are they beside a classical estimate?

python benchmarks/intervals.py [--designs linear rare ...] [--tables=400]

An interval is made from the table and the graph alone, so no controller is fitted here. The classical estimate is least
squares on the true terms, with robust or clustered errors; it has no entry where the design has none.
"""

import argparse
import time
import warnings

import numpy as np
from scipy.special import expit

from causalgan_jax.analysis.effect.adjustment.estimation import adjusted
from causalgan_jax.analysis.effect.question import Question
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.data.tables.weights import SAMPLING, Weighting
from causalgan_jax.graph import read_graph
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous
from causalgan_jax.queries.interventions import Intervention

SITES = 200


def confounded(random, n, width=3):
    x = random.normal(size=(n, width))
    x[:, -1] = x[:, -1] > 0
    return x, (random.random(n) < expit(0.7 * x[:, 0] - 0.5 * x[:, -1])).astype(float)


def linear(random, n, width=3):
    x, t = confounded(random, n, width)
    noise = random.normal(size=n)
    return x, t, lambda t: 2 * t + x[:, 0] + 0.5 * x[:, -1] + noise, x


def many_causes(random, n):
    return linear(random, n, 25)


def binary(random, n):
    x, t = confounded(random, n)
    noise = random.logistic(size=n)
    return x, t, lambda t: 1.0 * (0.8 * t + x[:, 0] - x[:, -1] > noise), x


def rare(random, n):
    """About 2% have the event, and 15% the treatment, which does nothing."""
    x = random.normal(size=(n, 2))
    t, noise = 1.0 * (random.random(n) < expit(0.5 * x[:, 0] - 1.8)), random.logistic(size=n)
    return x, t, lambda t: 1.0 * (0.5 * x[:, 0] - 4 > noise), None


def skewed(random, n):
    x, t = confounded(random, n)
    noise = random.normal(size=n)
    return x, t, lambda t: np.exp(0.3 * t + 0.3 * x[:, 0] + noise), x


def skewed_few_treated(random, n):
    x, _, outcome, _ = skewed(random, n)
    return x, 1.0 * (random.random(n) < 0.15), outcome, x


def zero_inflated(random, n):
    x, t = confounded(random, n)
    noise, amount = random.logistic(size=n), random.gamma(1.5, size=n)
    return x, t, lambda t: (0.5 * t + 0.5 * x[:, 0] > noise) * amount * (1 + 0.3 * t), x


def nonlinear(random, n):
    """Least squares on the covariates as they stand is far off here."""
    x = random.normal(size=(n, 3))
    bend, wave, product = x[:, 0] ** 2, np.sin(2 * x[:, 1]), x[:, 0] * x[:, 2]
    t = 1.0 * (random.random(n) < 0.1 + 0.8 * expit(0.6 * bend + wave + 0.5 * product - 0.6))
    noise = random.normal(size=n)
    return x, t, lambda t: t * (1 + x[:, 1]) + bend + wave + product + noise, np.c_[bend, wave, product, t * x[:, 1]]


def dose(random, n):
    x = random.normal(size=(n, 2))
    t, noise = 0.6 * x[:, 0] + random.normal(size=n), random.normal(size=n)
    return x, t, lambda t: t + x[:, 0] + noise, x


def saturating_dose(random, n):
    x, t, straight, _ = dose(random, n)
    return x, t, lambda t: straight(np.tanh(1.5 * t)), None


def groups(random, n):
    """Five visits of each patient, who is treated at all or at none."""
    x, t = (np.repeat(array, 5, axis=0) for array in confounded(random, n // 5))
    noise = np.repeat(random.normal(size=n // 5), 5) + 0.5 * random.normal(size=n)
    return x, t, lambda t: 2 * t + x[:, 0] + noise, x


def gaps(random, n):
    """A confounder is missing more often where the outcome is high, and so complete rows alone are biased."""
    return *linear(random, n)[:3], None


def mediated(random, n):
    """The last column is the mediator. The truth is the natural direct effect."""
    x, t = confounded(random, n, 2)
    untreated, noise = x[:, 0] + random.normal(size=n), random.normal(size=n)
    return np.c_[x, untreated + t], t, lambda t, m=untreated: t + m + 0.5 * t * (m + 1) + x[:, 0] + noise, None


def sites(random, n):
    """Each of 200 sites has its own rates of treatment and of the event. The treatment does nothing."""
    site = random.integers(SITES, size=n)
    rates = 0.15 + 0.7 * site / SITES
    noise = random.random(n)
    return 1.0 * site[:, None], 1.0 * (random.random(n) < rates), lambda t: 1.0 * (noise < rates), None


def on_treated(random, n):
    """The effect is larger for those who are likelier to be treated. The truth is the effect on the treated."""
    x, t, outcome, _ = linear(random, n)
    return x, t, lambda t: outcome(t) + t * x[:, 0], None


def survey(random, n):
    """Three in ten, whom no label marks, gain more. They are sampled five times as often as the others."""
    x, t, outcome, _ = linear(random, n)
    gains = np.arange(n) % 10 < 3
    return x, t, lambda t: outcome(t) + 2 * t * gains, None


OUTCOMES = linear, many_causes, binary, rare, skewed, skewed_few_treated, zero_inflated, nonlinear
OTHERS = dose, saturating_dose, groups, gaps, mediated, sites, on_treated, survey
DESIGNS = {design.__name__: design for design in (*OUTCOMES, *OTHERS)}


def classical_width(t, y, terms, patients):
    design = np.c_[t, np.ones(len(t)), terms]
    weights = np.linalg.pinv(design)
    errors = np.bincount(patients, weights[0] * (y - design @ (weights @ y)))
    return 2 * 1.96 * np.sqrt(errors @ errors * len(t) / (len(t) - design.shape[1]))


def one_table(name, random, n):
    x, t, outcome, terms = DESIGNS[name](random, 10 * n if name == "survey" else n)
    y = outcome(t, x[:, -1]) if name == "mediated" else outcome(t)
    weights = None
    if name == "survey":
        chances = np.where(np.arange(len(t)) % 10 < 3, 5, 1) / 22
        drawn = random.random(len(t)) < chances
        x, t, y, weights = (column[drawn] for column in (x, t, y, 1 / chances))
    if name == "gaps":
        x[random.random(n) < expit(0.5 * y - 2), 0] = np.nan
    columns = {f"x{i}": column for i, column in enumerate(x.T)} | {"t": t, "y": y}
    parents = {"t": list(columns)[:-2], "y": list(columns)[:-1]}
    graph = read_graph(parents | ({"t": ["x0", "x1"], "x2": ["x0", "t"]} if name == "mediated" else {}))
    codes = np.column_stack([columns[label] for label in graph.names]).astype(np.float32)
    labels = tuple(label_of(label, columns[label]) for label in graph.names)
    patients = np.arange(len(t)) // (5 if name == "groups" else 1)
    place = graph.names.index
    sides = [Intervention({place("t"): value}, {}, {}, frozenset(), ()) for value in (0, 1)]
    given = {place("t"): 1} if name == "on_treated" else {}
    question = Question(place("t"), sides, place("y"), given, [place("x2")] if name == "mediated" else [])
    dataset = Dataset(labels, codes, None, "", {}, groups=patients, weights=weights, weighting=Weighting("", SAMPLING))
    with warnings.catch_warnings(record=True, action="always") as raised:
        found = adjusted(graph, dataset, question)[1 if name == "mediated" else 0]
    return *found, np.nan if terms is None else classical_width(t, y, terms, patients), bool(raised)


def label_of(name, column):
    if np.isin(column, (0, 1)).all():
        return Binary(name)
    if np.isin(column, range(SITES)).all():
        return Categorical(name, tuple(range(SITES)))
    return Continuous(name, 0, 1, -np.inf, np.inf)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 2000, 20_000])
    parser.add_argument("--tables", type=int, default=400)
    flags = parser.parse_args()
    print(
        "design, rows: coverage, width over the classical one, bias in standard deviations, warned, processor seconds"
    )
    for name in flags.designs:
        _, t, outcome, _ = DESIGNS[name](np.random.default_rng(0), 10**6)
        truth = np.average(outcome(1.0) - outcome(0.0), weights=t if name == "on_treated" else None)
        for n in flags.rows:
            start, random = time.process_time(), np.random.default_rng(n)
            results = [one_table(name, random, n) for _ in range(flags.tables)]
            value, low, high, classical, warned = np.transpose(results)
            coverage, width = np.mean((low <= truth) & (truth <= high)), np.mean(high - low) / classical.mean()
            bias, seconds = (value.mean() - truth) / value.std(), (time.process_time() - start) / flags.tables
            print(
                f"{name}, {n}: {coverage:.1%}, {width:.2f}, {bias:+.2f}, {warned.mean():.0%}, {seconds:.2f}", flush=True
            )


if __name__ == "__main__":
    main()
