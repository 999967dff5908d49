"""Edits of held-out faces, by one or more runs on the same CelebA faces at 64x64.

python benchmarks/face_edits.py --out=DIR [--photos=FOLDER] WORKDIR [WORKDIR ...]

Edits are read by the first run's judge and by the second judge. No editor is trained with either.
--photos names a folder of aligned CelebA photographs, whose first sixteen are edited at their own size. That sheet
falls under their licence.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from locality import BEYOND_THE_FACE, COMBINATIONS, flipped, judge_of

import causalgan_jax as cg
from causalgan_jax import pipeline
from causalgan_jax.backbones.dinov2 import SIDE, load_dinov2
from causalgan_jax.evaluation.counterfactuals import encoded
from causalgan_jax.evaluation.images.edits import balanced_choice
from causalgan_jax.evaluation.images.features import Features
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.judge.probe import fit_probe
from causalgan_jax.evaluation.questions import imposed
from causalgan_jax.evaluation.real_effect import Edits, Observed, match_real_effect

REAL_IMAGES = 2400
EDITS = 48
CROP = 148
KEY = jax.random.key(0)


def scores(model, real, observed, embed, judges):
    """Each label is reversed with all others held, half in each direction. Then come the pairs that the data lacks."""
    names = model.graph.names
    held_out = real.codes[real.held_out]
    trials = {}
    for index, label in enumerate(model.labels):
        trials[label.name] = index, balanced_choice(label, real.codes[:, index], real.held_out, EDITS)
    for sex, name in COMBINATIONS:
        index = names.index(name)
        lacking = (held_out[:, names.index("Male")] == sex) & (held_out[:, index] == 0)
        trials[f"Male={sex}, {name}"] = index, real.held_out[lacking][:EDITS]

    rows = {}
    for name, (index, places) in trials.items():
        photos = real.pixels[places]
        edits, asked = flipped(model, encoded(model, photos, real.codes[places]), index)
        after = real.codes[places].copy()
        after[:, index] = asked
        changes = Edits(embed(edits) - embed(photos), real.codes[places], after, places)
        match = match_real_effect(model.labels, index, observed, changes)
        left, realised = (estimate.value for estimate in match) if match else (np.nan, np.nan)
        seen = [np.mean(read(edits)[:, index] == asked) for read in judges]
        rows[name] = [left, realised, *seen, np.abs(edits.astype(int) - photos)[:, BEYOND_THE_FACE].mean()]
    table = pd.DataFrame(rows, ["left", "realised", "seen", "by the second judge", "beyond the face"]).T
    means = {"all labels": table[: len(names)].mean(), "unseen pairs": table[len(names) :].mean()}
    return pd.concat([table, pd.DataFrame(means).T])


def report_edited_samples(model, judges, out):
    """Does a pair that the data lacks come out better from the generator, or from an edit of an ordinary sample?"""
    male = model.graph.names.index("Male")
    rows = {}
    for sex, name in COMBINATIONS:
        index = model.graph.names.index(name)
        ordinary = imposed(model, {male: sex, index: 0}, EDITS, seed=0)
        drawn, _ = flipped(model, ordinary, index)
        edited, _ = flipped(model, encoded(model, np.asarray(ordinary.images), np.asarray(ordinary.codes)), index)
        for how, images in {"drawn": drawn, "edited": edited}.items():
            readings = [read(images) for read in judges]
            seen = [np.mean((codes[:, male] == sex) & (codes[:, index] == 1)) for codes in readings]
            print(f"samples with Male={sex} and {name}, {how}: {seen[0]:.0%} / {seen[1]:.0%}")
            rows[f"Male={sex}, {name}: {how}"] = images[:16]
    cg.grid(rows).save(out / "samples.png")


def draw_photographs(model, folder, path):
    """The labels are read from the photographs, and descendants follow."""
    model = model.replace(crop=CROP, source_side=None)  # the run's own images may have been cropped beforehand
    people = cg.encode(model, sorted(folder.iterdir())[:16], key=KEY)
    rows = {"photographs": people.at_full_size(model)}
    for name in model.graph.names:
        edits = cg.counterfactual(model, people, {name: 1 - people.labels[name]})
        rows[f"{name} reversed"] = edits.at_full_size(model)
    cg.grid(rows).save(path)


def main(workdirs, out, photos):
    out.mkdir(parents=True, exist_ok=True)
    models = [cg.load(workdir) for workdir in workdirs]
    dataset = pipeline.run_dataset(workdirs[0])
    real = RealImages.of(dataset)
    embed = Features(load_dinov2("facebook/dinov2-small"), SIDE).patches
    judges = judge_of(workdirs[0], dataset).read, fit_probe(models[0].encoding, embed, real, n=REAL_IMAGES).read
    training = real.rare_values_first(models[0].labels)[:REAL_IMAGES]
    observed = Observed(embed(real.pixels[training]), real.codes[training], training)
    for workdir, model in zip(workdirs, models, strict=True):
        print(f"{workdir}\n{scores(model, real, observed, embed, judges).round(2).to_string()}", flush=True)
        if photos:
            draw_photographs(model, photos, out / f"{workdir.name}.png")
    report_edited_samples(models[0], judges, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdirs", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--photos", type=Path)
    main(**vars(parser.parse_args()))
