"""Do labels change only what they should, and is the change still seen? For a run on CelebA's faces at 64x64.

python benchmarks/locality.py --workdir=DIR --out=DIR [--n=100]

Each share is given by our judge and then by the second one. In --out, photographs.png shows real held-out images, and
so falls under their licence.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import causalgan_jax as cg
from causalgan_jax import pipeline, sheets
from causalgan_jax.backbones.dinov2 import load_dinov2
from causalgan_jax.evaluation.counterfactuals import encoded
from causalgan_jax.evaluation.images.edits import balanced_choice
from causalgan_jax.evaluation.images.features import Features
from causalgan_jax.evaluation.images.obedience import obedience
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.judge import scores
from causalgan_jax.evaluation.judge.probe import fit_probe
from causalgan_jax.evaluation.judge.training import default_steps, obtain_judge
from causalgan_jax.evaluation.questions import changed, imposed
from causalgan_jax.training.loop import Loop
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


def flip_cells(model, judges, people, index):
    images, asked = flipped(model, people, index)
    beyond = np.abs(images.astype(int) - np.asarray(people.images))[:, BEYOND_THE_FACE].mean()
    return images, f"{beyond:.2f} | {' / '.join(f'{np.mean(read(images)[:, index] == asked):.0%}' for read in judges)}"


def report_flips(model, judges, real, n, out):
    print("| flipped | samples: beyond the face | seen | photographs: beyond the face | seen | F1 of the edit |")
    samples, pairs, edits = cg.sample(model, n=n, key=jax.random.key(0)), [], []
    first_photos = encoded(model, real.pixels[real.held_out[:16]], real.codes[real.held_out[:16]])
    for index, label in enumerate(model.labels):
        places = balanced_choice(label, real.codes[:, index], real.held_out, n)
        photos = encoded(model, real.pixels[places], real.codes[places])
        asked = 1 - real.codes[places, index]
        edited = np.asarray(changed(model, photos, {index: asked}).images)
        these = judges if label.name in SMALL else judges[:1]
        (drawn, first), (_, second) = (flip_cells(model, these, people, index) for people in (samples, photos))
        these = judges if label.name in ("Smiling", "Eyeglasses", "Male") else judges[:1]
        f1 = " / ".join(f"{scores.f1(label, asked, read(edited)[:, index])[1]:.2f}" for read in these)
        print(f"| {label.name} | {first} | {second} | {f1} |", flush=True)
        # The first individuals who lack the label, then with it.
        lacking = np.flatnonzero(np.asarray(samples.codes)[:, index] == 0)[: SHOWN // 2]
        pairs.append(np.stack([np.asarray(samples.images)[lacking], drawn[lacking]], 1).reshape(-1, 64, 64, 3))
        edits.append(flipped(model, first_photos, index)[0])
    sheets.sheet(pairs, [f"{name}: 0, then 1" for name in model.graph.names]).save(out / "pairs.png")
    captions = ["the first held-out photographs", *(f"{name} reversed" for name in model.graph.names)]
    sheets.sheet([first_photos.images, *edits], captions).save(out / "photographs.png")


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
    model, run = cg.load(flags.workdir), RunFolder(flags.workdir)
    config = run.config()
    dataset, steps = pipeline.run_dataset(run.path), config.evaluation.judge_steps or default_steps(config.gan.steps)
    real, own = RealImages.of(dataset), obtain_judge(config, dataset, steps, run, Loop(config.seed, steps, steps))
    patches = Features(load_dinov2("facebook/dinov2-small")).patches
    judges = own.read, fit_probe(model.encoding, patches, real, n=3000).read
    report_flips(model, judges, real, flags.n, flags.out)
    report_combinations(model, judges, flags.n, flags.out)
    for read in judges:
        found = obedience(model, read, real, per_label=flags.n, max_real=10 * flags.n).numbers
        each = ", ".join(f"{name} {e['generated']:.2f} ({e['real']:.2f})" for name, e in found["labels"].items())
        print(f"agreement {found['mean_agreement']:.3f} (real faces {found['mean_agreement_real']:.3f}): {each}")


if __name__ == "__main__":
    main()
