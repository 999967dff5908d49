"""Do labels change only what they should, and is the change still seen? For a run on CelebA's faces at 64x64.

python benchmarks/locality.py --workdir=DIR --out=DIR [--n=100]

Each share is given by our judge and then by the second one. face_edits.py does the like for photographs.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import causalgan_jax as cg
from causalgan_jax import pipeline, sheets
from causalgan_jax.backbones.dinov2 import load_dinov2
from causalgan_jax.evaluation.images.features import Features
from causalgan_jax.evaluation.images.obedience import obedience
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.judge.probe import fit_probe
from causalgan_jax.evaluation.judge.training import obtain_judge
from causalgan_jax.evaluation.questions import changed, imposed
from causalgan_jax.training.loop import Loop
from causalgan_jax.training.plan import default_judge_steps
from causalgan_jax.training.run_folder import RunFolder

SMALL = "Mustache", "Eyeglasses", "Mouth_Slightly_Open", "Narrow_Eyes"
COMBINATIONS = (0, "Mustache"), (0, "Bald"), (1, "Wearing_Lipstick")
BEYOND_THE_FACE = np.ones((64, 64), bool)
BEYOND_THE_FACE[16:60, 12:52] = False
SHOWN = 14


def flipped(model, people, index):
    """The images with one label reversed and all others held, and that label's new values."""
    codes = np.array(people.codes)
    codes[:, index] = 1 - codes[:, index]
    return np.asarray(changed(model, people, dict(enumerate(codes.T))).images), codes[:, index]


def judge_of(workdir, dataset):
    run = RunFolder(workdir)
    config = run.config()
    steps = config.evaluation.judge_steps or default_judge_steps(config.gan.steps)
    return obtain_judge(config, dataset, steps, run, Loop(config.seed, steps, steps))


def report_flips(model, judges, n, out):
    print("| flipped | beyond the face | seen |")
    samples = cg.sample(model, n=n, key=jax.random.key(0))
    before = np.asarray(samples.images)
    pairs = []
    for index, label in enumerate(model.labels):
        after, asked = flipped(model, samples, index)
        beyond = np.abs(after.astype(int) - before)[:, BEYOND_THE_FACE].mean()
        seen = [np.mean(read(after)[:, index] == asked) for read in (judges if label.name in SMALL else judges[:1])]
        print(f"| {label.name} | {beyond:.2f} | {' / '.join(f'{share:.0%}' for share in seen)} |", flush=True)
        # The first individuals who lack the label, then with it.
        lacking = np.flatnonzero(np.asarray(samples.codes)[:, index] == 0)[: SHOWN // 2]
        pairs.append(np.stack([before[lacking], after[lacking]], 1).reshape(-1, 64, 64, 3))
    sheets.sheet(pairs, [f"{name}: 0, then 1" for name in model.graph.names]).save(out / "pairs.png")


def report_combinations(model, judges, n, out):
    male, rows, captions = model.graph.names.index("Male"), [], []
    for sex, name in COMBINATIONS:
        index, cells = model.graph.names.index(name), []
        for value in (1, 0):
            images = np.asarray(imposed(model, {male: sex, index: value}, n, seed=0).images)
            seen = [read(images) for read in judges]
            cells.append(" / ".join(f"{np.mean((s[:, male] == sex) & (s[:, index] == 1)):.0%}" for s in seen))
            rows.append(images[:SHOWN])
            captions.append(f"do(Male={sex}, {name}={value})")
        print(f"Male={sex} with {name}: {cells[0]}; in the control: {cells[1]}", flush=True)
    sheets.sheet(rows, captions).save(out / "unseen.png")
    contrast = [cg.sample(model, **{how: {"Mustache": 1}}, n=SHOWN, key=jax.random.key(1)) for how in ("do", "given")]
    captions = ["intervening: do(Mustache=1)", "conditioning: given Mustache=1"]
    sheets.sheet([samples.images for samples in contrast], captions).save(out / "mustache.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--n", type=int, default=100)
    flags = parser.parse_args()
    flags.out.mkdir(parents=True, exist_ok=True)
    model = cg.load(flags.workdir)
    dataset = pipeline.run_dataset(flags.workdir)
    real = RealImages.of(dataset)
    patches = Features(load_dinov2("facebook/dinov2-small")).patches
    judges = judge_of(flags.workdir, dataset).read, fit_probe(model.encoding, patches, real, n=3000).read
    report_flips(model, judges, flags.n, flags.out)
    report_combinations(model, judges, flags.n, flags.out)
    for read in judges:
        found = obedience(model, read, real, per_label=flags.n, max_real=10 * flags.n).numbers
        each = ", ".join(f"{name} {e['generated']:.2f} ({e['real']:.2f})" for name, e in found["labels"].items())
        print(f"agreement {found['mean_agreement']:.3f} (real faces {found['mean_agreement_real']:.3f}): {each}")


if __name__ == "__main__":
    main()
