"""The `local` recipe with each of its parts taken out in turn, on short runs at 32x32.

python benchmarks/ablations.py --workdir=runs/ablations --labels=labels.csv --images=images.zip [--without mosaic]

All runs share one controller and one judge. Each prints a row, and leaves a sheet of the unseen combinations in the
work folder: look at it, because a judge can be fooled.
"""

import argparse
import dataclasses
import functools
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import causalgan_jax as cg
from causalgan_jax import pipeline, sheets
from causalgan_jax.backbones.dinov2 import load_dinov2
from causalgan_jax.evaluation.images import distances
from causalgan_jax.evaluation.images.obedience import locality, obedience
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.images.realism import Reference
from causalgan_jax.evaluation.images.unseen import unseen_combinations
from causalgan_jax.evaluation.images.variety import variety
from causalgan_jax.evaluation.judge.training import obtain_judge
from causalgan_jax.generators.catalogue import NETWORKS, RECIPES
from causalgan_jax.generators.gan.local import losses, step
from causalgan_jax.generators.shared.critics import GAIN, SharedCritics
from causalgan_jax.training.image_jobs import generator_job
from causalgan_jax.training.loop import Loop
from causalgan_jax.training.plan import Plan
from causalgan_jax.training.run_folder import RunFolder

IMAGES, JUDGE_STEPS = 400, 2500
COMBINATIONS = ("Male=0 with Mustache=1", "Male=0 with Bald=1", "Male=1 with Wearing_Lipstick=1")


def scaled(**factors):
    """The network with some of its critics' logits multiplied."""

    class Scaled(SharedCritics):
        def __call__(self, *inputs):
            logits = super().__call__(*inputs)
            return logits._replace(**{part: factor * getattr(logits, part) for part, factor in factors.items()})

    return mock.patch.dict(NETWORKS, dcgan=NETWORKS["dcgan"]._replace(shared_critics=Scaled))


def changed(**fields):
    return mock.patch.dict(RECIPES, local=RECIPES["local"]._replace(**fields))


WITHOUT = {
    "nothing": changed(),
    "spill": mock.patch.object(step, "SPILL_WEIGHT", 0),
    "gates": changed(conditioning="modulated"),
    "mosaic": mock.patch.object(step, "MOSAIC_WEIGHT", 0),
    "maps_in_mosaic": mock.patch.object(losses, "EFFECT_WEIGHT", 0),
    "margin": mock.patch.object(losses, "MARGIN_FRACTION", 0),
    "balance": changed(balanced=False),
    "gain": scaled(realism=1 / GAIN, projection=1 / GAIN),
    "projection": scaled(projection=0),
    "patches": scaled(patches=0),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--labels", required=True)
    parser.add_argument("--images", required=True)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--without", nargs="+", default=list(WITHOUT), choices=list(WITHOUT))
    flags = parser.parse_args()

    config, run = cg.get_config("celeba_cpu"), RunFolder(flags.workdir / "shared")
    config.data.update(labels=flags.labels, images=flags.images, size=32)
    config.gan.update(steps=0, backbone="")
    controller = cg.train(config, run.path)
    config.gan.steps = flags.steps
    dataset, loop = pipeline.prepare(config, controller.graph), Loop(config.seed, flags.steps, flags.steps)
    judge, real = obtain_judge(config, dataset, JUDGE_STEPS, run, loop), RealImages.of(dataset)
    embed = functools.partial(load_dinov2("facebook/dinov2-small").features, side=112)
    reference = Reference(real.held_out[:IMAGES], embed(real.pixels[real.held_out[:IMAGES]]))

    columns = ["without", "agreement", *COMBINATIONS, "worst control", "kernel distance", "variety", "spill"]
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    for part in flags.without:
        with WITHOUT[part]:
            job, model_of = generator_job(config, Plan.of(config).generator, dataset, controller)
            model = model_of(loop.run(dataclasses.replace(job, description=""))[0])  # a patched step is traced anew
        agreement = obedience(model, judge.read, real, per_label=IMAGES, max_real=IMAGES).numbers["mean_agreement"]
        unseen = unseen_combinations(model, judge.read, dataset.codes, n=IMAGES)
        found = {entry["combination"]: entry for entry in unseen.numbers["combinations"]}
        rates = [found[name]["seen"] for name in COMBINATIONS]
        rates.append(max(found[name]["seen_in_control"] for name in COMBINATIONS))
        acting = locality(model, judge.read, n=IMAGES).numbers["labels"]
        spill = np.median([entry["change_elsewhere"] for entry in acting.values()])
        generated = embed(np.asarray(cg.sample(model, n=IMAGES, key=jax.random.key(4)).images))
        print(
            f"| {part} | {agreement:.3f} | {' | '.join(f'{rate:.0%}' for rate in rates)} "
            f"| {distances.kernel_distance(reference.features, generated):.1f} "
            f"| {variety(model, real, reference, embed, pairs=IMAGES // 8).numbers['ratio']:.2f} | {spill:.1f} |",
            flush=True,
        )
        captions, rows = zip(*(unseen.sheets[list(found).index(name)][0] for name in COMBINATIONS), strict=True)
        sheets.sheet(rows, captions).save(flags.workdir / f"without_{part}.png")


if __name__ == "__main__":
    main()
