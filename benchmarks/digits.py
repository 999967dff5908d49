"""A run of examples/score_edits.py against Morpho-MNIST's true causal model.

python benchmarks/digits.py --workdir=runs/digit_edits --data=DIR [--sheet=FILE.png]
"""

import argparse
import sys
from pathlib import Path

import jax
import numpy as np
from scipy import special

import causalgan_jax as cg
from causalgan_jax import sheets

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from score_edits import intensity, read_digits

N = 200_000
HELD_OUT = 1000  # the last rows, which the example leaves out of its training
RNG = np.random.default_rng(0)


def true_intensity(thickness, noise):
    return 64 + 191 * special.expit(2 * thickness - 5 + 0.5 * noise)


def measured_intensity(images):
    return intensity(np.asarray(images))


def label(model, name, **question):
    return np.asarray(cg.sample(model, **question, n=N, key=jax.random.key(0), images=False).labels[name])


def report_labels(model, table):
    print("intensity under do(thickness=t): mean (true), spread (true)")
    for t in (1.5, 2.0, 2.5, 3.0, 3.5):
        ours, true = label(model, "intensity", do={"thickness": t}), true_intensity(t, RNG.normal(size=N))
        print(f"  {t}: {ours.mean():.1f} ({true.mean():.1f}), {ours.std():.2f} ({true.std():.2f})")

    thickness = 0.5 + RNG.gamma(10, 1 / 5, N)
    print(f"mean thickness, true {thickness.mean():.3f}: under do(intensity=i), given intensity=i (true)")
    for i in (100, 160, 220):
        likelihood = np.exp(-0.5 * ((special.logit((i - 64) / 191) - 2 * thickness + 5) / 0.5) ** 2)
        done, given = (label(model, "thickness", **{how: {"intensity": i}}).mean() for how in ("do", "given"))
        print(f"  {i}: {done:.3f}, {given:.3f} ({np.average(thickness, weights=likelihood):.3f})")

    rows = cg.encode(model, labels=table, key=jax.random.key(0))
    target = RNG.uniform(1.5, 3.5, len(table))
    noise = (special.logit((table.intensity.to_numpy() - 64) / 191) - 2 * table.thickness.to_numpy() + 5) / 0.5
    ours = cg.counterfactual(model, rows, {"thickness": target}).labels["intensity"]
    error = np.abs(np.asarray(ours) - true_intensity(target, noise)).mean()
    print(f"counterfactual intensity of real rows, thickness set at random in 1.5..3.5: mean error {error:.2f}")


def report_images(model, sheet):
    cases = {
        "ordinary": {},
        "thick and dim": {"thickness": 3.5, "intensity": 100},
        "thin and bright": {"thickness": 1.5, "intensity": 220},
    }
    rows, captions = [], []
    for name, do in cases.items():
        samples = cg.intervene(model, do, n=1000, key=jax.random.key(0))
        error = np.abs(measured_intensity(samples.images) - np.asarray(samples.labels["intensity"])).mean()
        print(f"intensity measured on {name} digits: mean error {error:.2f}")
        rows.append(cg.counterfactual(model, samples[:10], {"digit": np.arange(10)}).images)
        captions.append(name + "".join(f"  do({key}={value})" for key, value in do.items()))
    if sheet:
        sheets.sheet(rows, captions).save(sheet)


def report_edits(model, images, table):
    """Edits of real digits that the model was not trained on."""
    digits, asked = cg.encode(model, images, table, key=jax.random.key(0)), table.intensity.to_numpy()
    for name in ("intensity", "thickness"):
        edits = cg.counterfactual(model, digits, {name: RNG.permutation(table[name].to_numpy())})
        error = np.abs(measured_intensity(edits.images) - np.asarray(edits.labels["intensity"])).mean()
        print(f"intensity measured on edits under do({name}): mean error {error:.2f}")
    brighter = cg.counterfactual(model, digits, {"intensity": np.minimum(asked + 10, asked.max())})
    gains = (measured_intensity(brighter.images) - measured_intensity(images))[asked + 10 <= asked.max()]
    print(f"ask for 10 more intensity, and get {gains.mean():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sheet")
    flags = parser.parse_args()
    trained = cg.load(flags.workdir)
    images, table = read_digits(flags.data)
    report_labels(trained, table)
    if trained.image_model:
        report_images(trained, flags.sheet)
        report_edits(trained, images[-HELD_OUT:], table[-HELD_OUT:])
