"""Audit a classifier for a shortcut, cure it with generated data, and check the cure on real photographs.

pip install scikit-learn
python examples/audit_and_retrain.py --labels=labels.csv --images=FOLDER_OR_ZIP --workdir=runs/shortcut

The table names square photographs in its first column, and has `split`, `Male`, `Smiling` and `Young`, as 0 or 1.
docs/results.md shows the result on CelebA.
"""

import argparse
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.neural_network import MLPClassifier

import causalgan_jax as cg

SIDE = 32  # pixels
ROWS = 8000  # to train on
SHORTCUT_SHARE = 0.99  # of those rows, in which sex gives the smile away
LABELS = ["Male", "Smiling", "Young"]
CLASSIFIER_CALLS = 20  # of 10 steps each


def read_photos(folder, names):
    root = zipfile.Path(folder) if folder.suffix == ".zip" else folder
    opened = (Image.open((root / name).open("rb")).convert("RGB") for name in names)
    return np.stack([photo.resize((SIDE, SIDE), Image.Resampling.LANCZOS) for photo in opened])


def with_shortcut(table):
    """Rows in which nearly all the women smile, and hardly any of the men."""
    parts = []
    for (male, smiling), rows in table.groupby(["Male", "Smiling"]):
        share = SHORTCUT_SHARE if male != smiling else 1 - SHORTCUT_SHARE
        parts.append(rows.head(round(ROWS * share / 2)))
    return pd.concat(parts).sort_index()


def train_generator(table, photos, workdir):
    config = cg.get_config("custom")
    config.graph = "Young -> Male -> Smiling"  # the first edge stands for the choice of celebrities
    config.data.size = SIDE
    config.gan.update(steps=4000, width=16)
    config.encoder.update(network="vae", steps=2000)
    config.evaluation.judge_steps = 0
    return cg.train(config, workdir, labels=table[LABELS].reset_index(drop=True), images=photos)


def features(images):
    return np.asarray(images, np.float32).reshape(len(images), -1) / 127.5 - 1


def group_weights(table):
    """Weights under which the four groups of sex and smile are drawn equally often."""
    return 1 / table.groupby(["Male", "Smiling"]).Male.transform("size").to_numpy()


def train_classifier(images, smiling, weights, seed):
    """A function from images to the probabilities of no smile and of a smile."""
    network = MLPClassifier(32, alpha=1, learning_rate_init=3e-4, random_state=seed)
    rng = np.random.default_rng(seed)
    for rows in rng.choice(len(images), (CLASSIFIER_CALLS, 2000), p=weights / weights.sum()):
        network.partial_fit(features(images[rows]), smiling[rows], classes=[0, 1])
    return lambda images: network.predict_proba(features(images))


def worst_group(classifier, photos, table):
    """The accuracy in the worst of the four groups of sex and smile."""
    is_right = table.Smiling == classifier(photos).argmax(1)
    return is_right.groupby([table.Male, table.Smiling]).mean().min()


def cured_training_sets(params, photos, table, out, key):
    """The images, smiles and weights of the real rows reweighted, and of those with generated images added."""
    smiling = table.Smiling.to_numpy()
    reweighted = (photos, smiling, group_weights(table))

    # New people in whom a smile does not depend on sex, and each real face with its smile reversed.
    samples = cg.sample(params, cut=["Male -> Smiling"], n=len(table), key=key)
    edits = cg.counterfactual(params, cg.encode(params, photos, table, key=key), {"Smiling": 1 - smiling})
    cg.grid({"samples": samples[:10], "edits": edits[:10]}).save(out / "cures.png")

    def with_generated(people):
        # Half of each batch stays real and reweighted, so that the few real exceptions are not drowned out.
        generated = (people.images, people.labels["Smiling"], group_weights(people.to_dataframe()))
        return [np.concatenate(parts) for parts in zip(reweighted, generated, strict=True)]

    return {"reweighted": reweighted, "with samples": with_generated(samples), "with edits": with_generated(edits)}


def study(params, photos, table, test_photos, test_table, out, seeds=3):
    key = jax.random.key(0)
    held_out = cg.encode(params, test_photos, test_table, key=key)
    real = (photos, table.Smiling.to_numpy(), np.ones(len(table)))
    audit = cg.audit(params, train_classifier(*real, seed=0), "Male", samples=held_out, by="Young")
    print(f"The classifier of the real rows:\n{audit}")
    cg.grid(audit.pairs(range(10))).save(out / "pairs.png")

    training_sets = {"real": real} | cured_training_sets(params, photos, table, out, key)
    rows = {}
    for name, training_set in training_sets.items():
        classifiers = [train_classifier(*training_set, seed) for seed in range(seeds)]
        accuracies = [worst_group(classifier, test_photos, test_table) for classifier in classifiers]
        # The generator made some of the training data, so its own pairs flatter the cure: go by `observed`.
        direct = cg.audit(params, classifiers[0], "Male", samples=held_out).loc["direct"]
        rows[name] = [np.mean(accuracies), min(accuracies), max(accuracies), direct.change, direct.observed]
    results = pd.DataFrame(rows, ["worst group", "least", "most", "change", "observed"]).T
    print(f"On real held-out photographs:\n{results.round(2)}")
    return results


def main(labels, images, workdir):
    rows = pd.read_csv(labels)
    table = with_shortcut(rows[rows.split == "train"])
    photos = read_photos(images, table.iloc[:, 0])
    params = train_generator(table, photos, workdir)

    test_table = rows[rows.split != "train"]
    test_photos = read_photos(images, test_table.iloc[:, 0])
    study(params, photos, table[LABELS], test_photos, test_table[LABELS], workdir / "figures")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", required=True)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default="runs/shortcut")
    main(**vars(parser.parse_args()))
