"""Counterfactuals of real Morpho-MNIST digits, scored as in Melistas et al. (2024). It needs scikit-learn.

python examples/score_edits.py --data=DIR [--workdir=runs/digit_edits] [--steps=6000]

DIR holds images.zip, and a labels.csv with the columns file, digit, thickness and intensity.
"""

import argparse
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from sklearn.neural_network import MLPClassifier

import causalgan_jax as cg

ZOOM = 4  # a stroke's thickness is measured on an enlarged image
PUBLISHED_SIDE = 32  # Melistas et al. pad each digit with black to this size


def intensity(images):
    """The median of the pixels in the upper half of each image's range."""
    pixels = images.reshape(len(images), -1).astype(float)
    middle = (pixels.min(1, keepdims=True) + pixels.max(1, keepdims=True)) / 2
    return np.nanmedian(np.where(pixels >= middle, pixels, np.nan), axis=1)


def thickness(images):
    """Twice the mean distance from a stroke's ridge to its edge, in pixels."""
    widths = []
    for image in images[..., 0]:
        large = np.asarray(Image.fromarray(image).resize([ZOOM * len(image)] * 2, Image.Resampling.BICUBIC))
        is_stroke = large >= (int(large.min()) + int(large.max())) / 2
        depth = ndimage.distance_transform_edt(is_stroke)
        ridge = (depth > 0) & (depth >= ndimage.maximum_filter(depth, 3) - 0.5)
        widths.append(2 * depth[ridge].mean() / ZOOM)
    return np.array(widths)


def normalised(images):
    """Each image at full brightness, so that a dim digit is as easy to read as a bright one."""
    pixels = images.reshape(len(images), -1).astype(np.float32)
    return pixels / pixels.max(1, keepdims=True).clip(1)


def read_digits(folder):
    table = pd.read_csv(folder / "labels.csv")
    with zipfile.ZipFile(folder / "images.zip") as archive:
        members = {Path(name).name: name for name in archive.namelist()}
        images = np.stack([np.asarray(Image.open(archive.open(members[name]))) for name in table.pop("file")])
    return images[..., None], table


def train(images, table, workdir, steps):
    config = cg.get_config("digits")
    config.gan.update(steps=steps, width=16)
    config.evaluation.judge_steps = 0
    return cg.train(config, workdir, labels=table, images=images)


def score(params, images, table, held_out):
    classifier = MLPClassifier([128], early_stopping=True, random_state=0)
    classifier.fit(normalised(images[~held_out]), table.digit[~held_out])
    predictors = {"digit": lambda x: classifier.predict(normalised(x)), "thickness": thickness, "intensity": intensity}

    def hidden_layer(x):
        return np.maximum(normalised(x) @ classifier.coefs_[0] + classifier.intercepts_[0], 0)

    return cg.score_edits(params, images[held_out], table[held_out], predictors=predictors, features=hidden_layer)


def published_composition(scores, side):
    """A black border around both the digit and its copy adds pixels to the mean, and no error."""
    composition = scores[["composition_1", "composition_10"]].iloc[0]
    return (composition * (side / PUBLISHED_SIDE) ** 2).rename(f"at {PUBLISHED_SIDE} pixels")


def sheet(params, images, table):
    digits = cg.encode(params, images, table, key=jax.random.key(0))
    rows = {"held-out digits": digits}
    for name, value in [("thickness", 1.5), ("thickness", 3.5), ("intensity", 100), ("intensity", 220), ("digit", 3)]:
        rows[f"do({name}={value})"] = cg.counterfactual(params, digits, {name: value})
    return cg.grid(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path("runs/digit_edits"))
    parser.add_argument("--steps", type=int, default=6000)
    flags = parser.parse_args()
    images, table = read_digits(flags.data)
    held_out = np.arange(len(table)) >= 0.9 * len(table)
    params = train(images[~held_out], table[~held_out], flags.workdir, flags.steps)
    scores = score(params, images, table, held_out)
    print(scores.intervals.round(3).to_string())
    print(published_composition(scores, side=images.shape[1]).round(3))
    print(pd.Series(scores.attrs["originals"], name="originals").round(3))
    sheet(params, images[held_out][:12], table[held_out][:12]).save(flags.workdir / "edits.png")


if __name__ == "__main__":
    main()
