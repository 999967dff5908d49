"""Does the controller match counting on the columns that real tables have, and on tables with gaps?

python benchmarks/tables.py [--parts shapes real gaps hidden costs speed]
"""

import argparse
import time
import warnings

import jax
import numpy as np
import pandas as pd
from fitting import fit
from scipy import special

import causalgan_jax as cg

DRAWS = 400_000


def shapes(n, seed=0):
    """Nine columns, each of another shape, and all depending on `group`."""
    random = np.random.default_rng(seed)
    group = random.random(n) < 0.3
    return pd.DataFrame(
        {
            "group": group,
            "zeros": (random.random(n) < 0.2 + 0.4 * group) * random.lognormal(3, 1, n).round(2),
            "cigarettes": group * random.gamma(4, 3, n).round(1),
            "visits": random.negative_binomial(2, 0.4 - 0.25 * group),
            "steps": 5 * (random.normal(48 + 10 * group, 15).clip(0, 85) / 5).round(),
            "ceiling": np.minimum(random.normal(97 - 4 * group, 3), 100),
            "peaks": random.normal(np.where(random.random(n) < 0.3 + 0.4 * group, -3, 3), 0.3),
            "pareto": 1 + random.pareto(1.2 + group),
            "income": random.lognormal(10 + group, 1).round(),
            "bounded": np.where(group, random.uniform(0.4, 0.5, n), random.random(n)),
        }
    )


def worst_range(data, drawn):
    """The largest error in the probability of any range, open or closed: Kuiper's statistic."""
    data, drawn = (np.sort(np.asarray(values, np.float32)) for values in (data, drawn))
    places = np.union1d(data, drawn)
    gap = np.searchsorted(data, places, "right") / len(data) - np.searchsorted(drawn, places, "right") / len(drawn)
    return gap.max() - gap.min()


def compare(title, table, parent, **settings):
    names = table.columns.drop(parent)
    model, seconds = fit(table, {name: [parent] for name in names}, **settings)
    drawn = cg.sample(model, n=DRAWS, images=False).to_dataframe()
    print(f"{title}, {len(table):,} rows, {seconds:.0f} s: worst range alone, and given a value of {parent}")
    for name in names:
        given = [worst_range(rows[name], drawn[name][drawn[parent] == value]) for value, rows in table.groupby(parent)]
        print(f"  {name}: {worst_range(table[name], drawn[name]):.4f}, {max(given):.4f}", flush=True)


def report_shapes():
    compare("generated", shapes(5000), "group")


def report_real():
    import statsmodels.api as sm

    rand = sm.datasets.randhie.load_pandas().data[["idp", "mdvis", "lncoins", "lpi", "fmde", "disea"]]
    compare("RAND", rand, "idp", data__missing="lpi=, fmde=")  # their zeros are real
    fair = sm.datasets.fair.load_pandas().data
    compare("Fair", fair[["religious", "affairs", "age", "yrs_married", "children", "educ"]], "religious")


def report_gaps(n=30_000):
    """Causes go missing by their effects, which biases the complete rows the most."""
    random = np.random.default_rng(0)
    rare, age = random.random(n) < 0.05, random.normal(50, 15, n)
    ill = random.random(n) < special.expit(-1.5 + 3 * rare + (age - 50) / 10)
    sign, test = (random.random(n) < np.where(cause, 0.9, 0.15) for cause in (ill, rare))
    full = pd.DataFrame({"rare": rare, "age": age, "ill": ill, "sign": sign, "test": test}).astype(float)
    chances = {"rare": np.where(test, 0.9, 0.4), "ill": np.where(sign, 0.85, 0.25), "age": np.where(sign, 0.7, 0.35)}
    table = full.mask(pd.DataFrame({name: random.random(n) < chances.get(name, 0) for name in full}))
    model, seconds = fit(table, "rare -> ill <- age, ill -> sign, rare -> test")
    drawn = cg.sample(model, n=DRAWS, images=False).to_dataframe()
    print(f"gaps, {seconds:.0f} s: share missing, and the worst error in a marginal: ours, by complete rows")
    for name in full:
        ours, theirs = (worst_range(full[name], rows[name]) for rows in (drawn, table.dropna()))
        print(f"  {name}: {table[name].isna().mean():.2f}, {ours:.4f}, {theirs:.4f}", flush=True)


def report_hidden(n=60_000):
    random = np.random.default_rng(0)

    def coin(probability):
        return random.random(n) < probability

    first, second = coin(0.5), coin(0.4)
    w = coin(0.2 + 0.25 * first + 0.3 * second)
    z = coin(0.3 + 0.4 * w)
    x = coin(0.1 + 0.2 * z + 0.6 * first)
    y = coin(0.1 + 0.25 * x + 0.6 * second)
    model = fit(pd.DataFrame({"w": w, "z": z, "x": x, "y": y}), "w -> z -> x -> y, w <-> x, w <-> y")[0]

    def adjusted(event, level):
        return sum(event[(z == level) & (w == own)].mean() * (w == own).mean() for own in (0, 1))

    formula = [np.mean([adjusted(y & (x == v), own) / adjusted(x == v, own) for own in (0, 1)]) for v in (0, 1)]
    ours = [float(cg.probability(model, {"y": 1}, do={"x": value})) for value in (0, 1)]
    print(f"napkin: an effect of {ours[1] - ours[0]:.4f}, by the formula {formula[1] - formula[0]:.4f}, truly 0.25")
    for size in (6, 12):
        a = random.integers(size, size=n)
        b = np.where(coin(0.96), a, random.integers(size, size=n))
        model = fit(pd.DataFrame({"a": a, "b": b}).map("c{}".format), "a <-> b")[0]
        ours = np.array([cg.probability(model, {"b": f"c{k}"}, given={"a": f"c{k}"}) for k in range(size)])
        counted = [(b[a == k] == k).mean() for k in range(size)]
        print(f"a <-> b, {size} categories: P(b=k | a=k) is within {np.abs(ours - counted).max():.4f} of the counts")


def report_costs(n=50_000):
    """In processor seconds, of a call that follows one like it."""

    def seconds(call, first, second):
        call(first)
        start = time.process_time()
        jax.block_until_ready(call(second))
        return f"{time.process_time() - start:.3f} s"

    random = np.random.default_rng(0)
    table = pd.DataFrame({"t": random.random(n) < 0.5, "x": random.normal(size=n)})
    table["y"] = 2 * table.t + table.x + random.normal(size=n)
    for classes in (200, 20):
        model = fit(table.assign(site=[f"s{i % classes}" for i in range(n)])[:2000], "t -> y <- x, site")[0]
        effect = seconds(lambda after, model=model: cg.effect(model, "y", {"t": (0, after)}), 1, 1)
        print(f"an effect beside an unrelated label of {classes} classes: {effect}", flush=True)
    table["site"] = "s0"
    for title, rows in (("no gap", table), ("one gap", table.assign(x=table.x.mask(table.index == 0)))):
        print(f"encoding {n:,} rows with {title}: {seconds(lambda own: cg.encode(model, labels=own), rows, rows)}")
    calls = {
        "distribution": lambda share: cg.intervene(model, {"t": {0: 1 - share, 1: share}}),
        "function": lambda shift: cg.intervene(model, {"x": lambda natural: natural + shift}),
    }
    for title, call in calls.items():
        print(f"samples under a new {title}: {seconds(call, 0.3, 0.4)}", flush=True)


def report_speed():
    table = shapes(100_000)
    names = list(table)
    start = time.perf_counter()
    fit(table, {name: names[max(at - 2, 0) : at] for at, name in enumerate(names)})
    print(f"ten mixed columns, 100,000 rows, two causes each: {time.perf_counter() - start:.0f} s")


def main():
    parts = {
        "shapes": report_shapes,
        "real": report_real,
        "gaps": report_gaps,
        "hidden": report_hidden,
        "costs": report_costs,
        "speed": report_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore", cg.CausalGanWarning)
    for part in parser.parse_args().parts:
        parts[part]()


if __name__ == "__main__":
    main()
