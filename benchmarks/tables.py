"""Does the controller match counting on the columns that real tables have, and on tables with gaps?

python benchmarks/tables.py [--parts shapes real gaps speed]
"""

import argparse
import time
import warnings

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


def compare(title, table, parent):
    names = table.columns.drop(parent)
    model, seconds = fit(table, {name: [parent] for name in names})
    drawn = cg.sample(model, n=DRAWS, images=False).to_dataframe()
    print(f"{title}, {len(table):,} rows, {seconds:.0f} s: worst range alone, and given a value of {parent}")
    for name in names:
        given = [worst_range(rows[name], drawn[name][drawn[parent] == value]) for value, rows in table.groupby(parent)]
        print(f"  {name}: {worst_range(table[name], drawn[name]):.4f}, {max(given):.4f}", flush=True)


def report_shapes():
    compare("generated", shapes(5000), "group")


def report_real():
    import statsmodels.api as sm

    compare("RAND", sm.datasets.randhie.load_pandas().data[["idp", "mdvis", "lncoins", "lpi", "fmde", "disea"]], "idp")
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


def report_speed():
    table = shapes(100_000)
    names = list(table)
    start = time.perf_counter()
    fit(table, {name: names[max(at - 2, 0) : at] for at, name in enumerate(names)})
    print(f"ten mixed columns, 100,000 rows, two causes each: {time.perf_counter() - start:.0f} s")


def main():
    parts = {"shapes": report_shapes, "real": report_real, "gaps": report_gaps, "speed": report_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore", cg.CausalGanWarning)
    for part in parser.parse_args().parts:
        parts[part]()


if __name__ == "__main__":
    main()
