"""Networks, recipes, augmentation and fine-tuning side by side, on short runs with CelebA's faces.

python benchmarks/generators.py --workdir=DIR --path=FACES [--size=32] [--images=2000] SETTINGS...

Each argument is one run's settings, such as "gan.network=stylegan gan.steps=3000". All runs in a work folder share one
controller, one judge and the real images that they are compared with. Each prints a row and leaves a sheet: look at it.
"""

import argparse
import dataclasses
import functools
import re
import time
from pathlib import Path

import jax
import numpy as np

import causalgan_jax as cg
from causalgan_jax import pipeline, sheets
from causalgan_jax.backbones.dinov2 import load_dinov2
from causalgan_jax.commands.configuration import read_config
from causalgan_jax.evaluation.images import distances
from causalgan_jax.evaluation.images.obedience import locality, obedience
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.judge.training import obtain_judge
from causalgan_jax.training.image_jobs import generator_job
from causalgan_jax.training.loop import Loop
from causalgan_jax.training.plan import Plan
from causalgan_jax.training.run_folder import RunFolder

IMAGES, JUDGE_STEPS = 300, 1500


def with_few(dataset, count):
    """Only the first so many training images are trained on."""
    held_out = dataset.images.held_out | (np.cumsum(~dataset.images.held_out) > count)
    return dataclasses.replace(dataset, images=dataclasses.replace(dataset.images, held_out=held_out))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--path", required=True)
    parser.add_argument("--graph", default="celeba")
    parser.add_argument("--size", default="32")
    parser.add_argument("--images", type=int, default=10**9)
    parser.add_argument("runs", nargs="+")
    flags = parser.parse_args()

    def configured(text):
        shared = {"data.path": flags.path, "data.size": flags.size, "graph": flags.graph, "gan.backbone": ""}
        settings = shared | dict(word.split("=") for word in text.split())
        return read_config("celeba_cpu", settings)

    run, config = RunFolder(flags.workdir / "shared"), configured("")
    controller = cg.train(configured("gan.steps=0"), run.path)
    dataset = pipeline.prepare(config, controller.graph)
    judge, real = obtain_judge(config, dataset, JUDGE_STEPS, run, Loop(0, 10**6, 10**6)), RealImages.of(dataset)
    embed = functools.partial(load_dinov2("facebook/dinov2-small").features, side=112)
    if not (cached := flags.workdir / "reference.npy").exists():
        np.save(cached, embed(real.pixels[real.held_out[:IMAGES]]))
    print("| settings | processor minutes | kernel distance | agreement | spill |\n" + "| --- " * 5 + "|")
    for text in flags.runs:
        config, name, start = configured(text), re.sub(r"\W+", "_", text)[-100:], time.process_time()
        job, model_of = generator_job(config, Plan.of(config).generator, with_few(dataset, flags.images), controller)
        model = model_of(Loop(config.seed, 500, 100, run.logs / name).run(job)[0])
        minutes = (time.process_time() - start) / 60
        images = np.asarray(cg.sample(model, n=IMAGES, key=jax.random.key(4)).images)
        sheets.grid(images[:48], text).save(flags.workdir / f"{name}.png")
        agreement = obedience(model, judge.read, real, per_label=IMAGES, max_real=IMAGES).numbers["mean_agreement"]
        acting = locality(model, judge.read, n=64).numbers["labels"]
        print(
            f"| {text} | {minutes:.1f} | {distances.kernel_distance(np.load(cached), embed(images)):.1f} "
            f"| {agreement:.3f} | {np.median([entry['change_elsewhere'] for entry in acting.values()]):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
