"""A VAE that has grown from 64 pixels, beside its source: `python benchmarks/growth.py --workdir=DIR --sheet=FILE.png`.

Both redraw and edit the grown run's held-out photographs. The source's judge reads the edits at its own size.
The sheet shows real images, and so falls under their licence.
"""

import argparse

import jax
import numpy as np

import causalgan_jax as cg
from causalgan_jax import pipeline, sheets
from causalgan_jax.arrays.resizing import resize
from causalgan_jax.evaluation.counterfactuals import encoded
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.judge.training import obtain_judge
from causalgan_jax.evaluation.questions import changed
from causalgan_jax.training.loop import Loop
from causalgan_jax.training.plan import default_judge_steps
from causalgan_jax.training.run_folder import RunFolder

PHOTOS, SHOWN = 96, 8


def resized(pixels, side):
    return np.asarray(resize(np.float32(pixels), side, "cubic")).round().clip(0, 255).astype(np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--sheet", required=True)
    flags = parser.parse_args()
    source = RunFolder(RunFolder(flags.workdir).config().gan.init_from)
    config, real = source.config(), RealImages.of(pipeline.run_dataset(flags.workdir))
    steps = config.evaluation.judge_steps or default_judge_steps(config.gan.steps)
    judge = obtain_judge(config, pipeline.run_dataset(source.path), steps, source, Loop(config.seed, steps, steps))
    photos, codes = real.pixels[real.held_out[:PHOTOS]], real.codes[real.held_out[:PHOTOS]]
    for name, model in (("source", cg.load(source.path)), ("grown", cg.load(flags.workdir))):
        people = encoded(model, resized(photos, model.image_model.shape[0]), codes)
        redrawn = resized(127.5 * (cg.render(model, codes, people.image_noise) + 1), photos.shape[1])
        rows, seen = {"photographs": photos, "redrawn": redrawn}, []
        for index, label in enumerate(model.graph.names):
            held = dict(enumerate(codes.T))
            rows[label] = np.asarray(changed(model, people, held | {index: 1 - held[index]}).images)
            seen.append(np.mean(judge.read(resized(rows[label], config.data.size))[:, index] != held[index]))
        error = np.abs(redrawn.astype(int) - photos).mean()
        print(f"{name}: redraws {len(photos)} photographs to within {error:.1f}; {np.mean(seen):.0%} of edits are seen")
    rows["samples"] = np.asarray(cg.sample(model, n=SHOWN, key=jax.random.key(0)).images)
    sheets.sheet([row[:SHOWN] for row in rows.values()], list(rows)).save(flags.sheet)


if __name__ == "__main__":
    main()
