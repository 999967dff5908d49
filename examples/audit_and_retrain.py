"""Audit a classifier for a shortcut, cure it with generated data, and check the cure on real photographs.

pip install scikit-learn
python examples/audit_and_retrain.py --labels=labels.csv --images=FOLDER_OR_ZIP --workdir=runs/shortcut

The table names square photographs in its first column, and has `split`, `Male`, `Smiling` and `Young`, as 0 or 1.
docs/guides/audit.md shows the result on CelebA.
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

SIDE, ROWS, TIED = 32, 8000, 0.99
LABELS = ["Male", "Smiling", "Young"]
CLASSIFIER_CALLS = 20  # of 10 steps each


def read_photos(folder, names):
    root = zipfile.Path(folder) if folder.suffix == ".zip" else folder
    opened = (Image.open((root / name).open("rb")).convert("RGB") for name in names)
    return np.stack([photo.resize((SIDE, SIDE), Image.Resampling.LANCZOS) for photo in opened])


def with_shortcut(table):
    """Rows in which nearly all the women smile, and hardly any of the men."""
    sizes = {True: round(ROWS * TIED / 2), False: round(ROWS * (1 - TIED) / 2)}
    groups = table.groupby(["Male", "Smiling"])
    return pd.concat(rows.head(sizes[male != smiling]) for (male, smiling), rows in groups).sort_index()


def train_generator(table, photos, workdir):
    config = cg.get_config("custom")
    config.graph = "Young -> Male -> Smiling"  # the first edge stands for the choice of celebrities
    config.data.size = SIDE
    config.gan.update(steps=4000, width=16)
    config.encoder.steps = 2000
    config.evaluation.judge_steps = 0
    return cg.train(config, workdir, labels=table[LABELS].reset_index(drop=True), images=photos)


def features(images):
    return np.asarray(images, np.float32).reshape(len(images), -1) / 127.5 - 1


def group_weights(table):
    """Weights under which the four groups of sex and smile are drawn equally often."""
    return 1 / table.groupby(["Male", "Smiling"]).Male.transform("size").to_numpy()


def train_classifier(images, smiling, weights, seed):
    """A function from images to the probabilities of no smile and of a smile."""
    rng, network = np.random.default_rng(seed), MLPClassifier(32, alpha=1, learning_rate_init=3e-4, random_state=seed)
    for rows in rng.choice(len(images), (CLASSIFIER_CALLS, 2000), p=weights / weights.sum()):
        network.partial_fit(features(images[rows]), smiling[rows], classes=[0, 1])
    return lambda images: network.predict_proba(features(images))


def worst_group(classifier, photos, table):
    """The accuracy in the worst of the four groups of sex and smile."""
    is_right = table.Smiling == classifier(photos).argmax(1)
    return is_right.groupby([table.Male, table.Smiling]).mean().min()


def study(params, photos, table, test_photos, test_table, out, seeds=3):
    key, smiling, equal = jax.random.key(0), table.Smiling.to_numpy(), np.ones(len(table))
    held_out = cg.encode(params, test_photos, test_table, key=key)
    audit = cg.audit(params, train_classifier(photos, smiling, equal, 0), "Male", samples=held_out, by="Young")
    print(f"The classifier of the real rows:\n{audit}")
    cg.grid(audit.pairs(range(10))).save(out / "pairs.png")

    # Two cures: new people in whom a smile does not depend on sex, and each real face with its smile reversed.
    samples = cg.sample(params, cut=["Male -> Smiling"], n=len(table), key=key)
    edits = cg.counterfactual(params, cg.encode(params, photos, table, key=key), {"Smiling": 1 - smiling})
    cg.grid({"samples": samples[:10], "edits": edits[:10]}).save(out / "cures.png")
    training_sets = {"real": (photos, smiling, equal), "reweighted": (photos, smiling, group_weights(table))}
    for name, more in {"with samples": samples, "with edits": edits}.items():
        # Half of each batch stays real and reweighted, so that the few real exceptions are not drowned out.
        generated = more.images, more.labels["Smiling"], group_weights(more.to_dataframe())
        training_sets[name] = [
            np.concatenate(parts) for parts in zip(training_sets["reweighted"], generated, strict=True)
        ]

    results = {}
    for name, training_set in training_sets.items():
        classifiers = [train_classifier(*training_set, seed) for seed in range(seeds)]
        accuracies = [worst_group(classifier, test_photos, test_table) for classifier in classifiers]
        # The generator made some of the training data, so its own pairs flatter the cure: go by `observed`.
        direct = cg.audit(params, classifiers[0], "Male", samples=held_out).loc["direct"]
        results[name] = [np.mean(accuracies), min(accuracies), max(accuracies), direct.change, direct.observed]
    results = pd.DataFrame(results, ["worst group", "least", "most", "change", "observed"]).T
    print(f"On real held-out photographs:\n{results.round(2)}")
    return results


def main(labels, images, workdir):
    rows = pd.read_csv(labels)
    table, test_table = with_shortcut(rows[rows.split == "train"]), rows[rows.split != "train"]
    photos, test_photos = (read_photos(images, part.iloc[:, 0]) for part in (table, test_table))
    params = train_generator(table, photos, workdir)
    study(params, photos, table[LABELS], test_photos, test_table[LABELS], workdir / "figures")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", required=True)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default="runs/shortcut")
    main(**vars(parser.parse_args()))
