"""How near does an edit come to the real photograph of the same person under another light?

python benchmarks/lighting.py --data=DIR --workdir=DIR [--network=editor] [--steps=600] [--unpaired]

DIR holds Extended Yale B as images.zip, and labels.csv with `subject_id`, `azimuth`, `elevation`, `angle`, `suspect`
and `split`. With --unpaired, training is not told which photographs show one person. The pictures may not be published.
"""

import argparse
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from PIL import Image

import causalgan_jax as cg

SIDE = 32
LIGHT = ["azimuth", "elevation"]
SOURCES = {"frontal": (0, 0), "side": (50, 0)}
MAX_ANGLE = 77  # beyond it, photographs are mostly black


def read(folder):
    table = pd.read_csv(folder / "labels.csv").query("suspect == 0").reset_index(drop=True)
    archive = zipfile.Path(folder / "images.zip")
    opened = (Image.open((archive / name).open("rb")).convert("L") for name in table.file)
    return table, np.stack([photo.resize((SIDE, SIDE), Image.Resampling.LANCZOS) for photo in opened])[..., None]


def trained(table, photos, flags):
    config = cg.get_config("custom")
    config.graph = ", ".join(LIGHT)
    config.data.update(size=SIDE, types="azimuth=continuous, elevation=continuous")
    config.data.group = "none" if flags.unpaired else "subject_id"
    config.gan.update(steps=1, width=16)
    config.encoder.update(network=flags.network, steps=flags.steps)
    config.evaluation.judge_steps = 0
    columns = LIGHT if flags.unpaired else [*LIGHT, "subject_id"]
    return cg.train(config, flags.workdir, labels=table[[*columns, "split"]], images=photos)


def main(flags):
    table, photos = read(flags.data)
    params = trained(table, photos, flags)
    means = {light: photos[rows.index].mean(0) for light, rows in table[table.split == "train"].groupby(LIGHT)}
    held_out = table[(table.split != "train") & (table.angle <= MAX_ANGLE)]

    print("| from | distance left by our edits | by the ratio of mean pictures |")
    for name, light in SOURCES.items():
        is_source = (held_out[LIGHT].to_numpy() == light).all(1)
        source_of = pd.Series(held_out.index[is_source], held_out.subject_id[is_source])
        targets = held_out[~is_source & held_out.subject_id.isin(source_of.index)]
        sources = source_of[targets.subject_id].to_numpy()
        before = photos[sources]
        truth = photos[targets.index].astype(float)

        people = cg.encode(params, before, table.loc[sources, LIGHT], key=jax.random.key(0))
        new_lights = {label: targets[label].to_numpy() for label in LIGHT}
        edits = np.asarray(cg.counterfactual(params, people, new_lights).images)
        ratios = np.stack([(means[tuple(new)] + 1) / (means[light] + 1) for new in targets[LIGHT].to_numpy()])
        by_ratio = (before * ratios).clip(0, 255)
        ours, theirs = (np.abs(guess - truth).mean() / np.abs(before - truth).mean() for guess in (edits, by_ratio))
        print(f"| a {name} light | {ours:.2f} | {theirs:.2f} |")
        rows = {"source": before, "edit": edits, "truth": photos[targets.index]}
        cg.grid({caption: row[::13] for caption, row in rows.items()}).save(flags.workdir / f"figures/{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--network", default="editor")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--unpaired", action="store_true")
    main(parser.parse_args())
