"""On a run of the demo: does an audit catch a planted shortcut, and do our samples help a classifier's worst group?

pip install scikit-learn && python benchmarks/classifiers.py --workdir=DIR

The classifiers are logistic regressions on the pixels. The drawing code gives the true answers.
"""

import argparse
import collections

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression

import causalgan_jax as cg
from causalgan_jax.data import demo

ROWS, SIDE = 4000, 32


def flat(images):
    return np.asarray(images, np.float32).reshape(len(images), -1) / 255


def trained(images, targets, weights=None):
    model = LogisticRegression(C=0.05, max_iter=1000).fit(flat(images), targets, weights)
    return lambda images: model.predict_proba(flat(images))[:, 1]


def report_audits(model):
    """Two classifiers of smiles, each audited for every label."""
    labels, looks = demo.demo_people(ROWS, seed=1)
    others, other_looks = demo.demo_people(1024, seed=2)
    photos = cg.encode(model, demo.draw_faces(others, other_looks, SIDE), others, key=jax.random.key(0))
    pairs = {}
    for name in labels:
        # The direct change holds the other labels where the first value puts them.
        held = cg.counterfactual(model, photos.replace(images=None), {name: 0}).labels
        pairs[name] = [demo.draw_faces(held | {name: np.full(1024, value)}, other_looks, SIDE) for value in (0, 1)]
    print("| Smiling is Male in | label | people | true direct change | found | true flips | found |")
    covered = collections.defaultdict(list)
    for agreement in (0.97, 0.5):
        smiling = np.where(np.random.default_rng(0).random(ROWS) < agreement, labels["Male"], 1 - labels["Male"])
        classifier = trained(demo.draw_faces(dict(labels) | {"Smiling": smiling}, looks, SIDE), smiling)
        for name, pair in pairs.items():
            before, after = map(classifier, pair)
            change, flips = np.mean(after - before), np.mean((after > 0.5) != (before > 0.5))
            for people, samples in (("generated", None), ("photographs", photos)):
                found = cg.audit(model, classifier, name, samples=samples).loc["direct"]
                covered[f"the change, for {people}"].append(found.low <= change <= found.high)
                covered[f"the flips, for {people}"].append(found.flipped_low <= flips <= found.flipped_high)
                if samples is not None:
                    covered["the generator's error"].append(
                        found.error_low <= found.change - change <= found.error_high
                    )
                print(
                    f"| {agreement:.0%} | {name} | {people} | {change:+.4f} "
                    f"| {found.change:+.4f} ({found.low:+.4f} to {found.high:+.4f}) | {flips:.3f} "
                    f"| {found.flipped:.3f} ({found.flipped_low:.3f} to {found.flipped_high:.3f}) |",
                    flush=True,
                )
    for what, hits in covered.items():
        print(f"The interval covers {what}, in {sum(hits)} of {len(hits)}")


def report_worst_groups(model):
    labels, looks = demo.demo_people(ROWS, seed=demo.SEED)
    others, other_looks = demo.demo_people(500, seed=2)
    images = demo.draw_faces(labels, looks, SIDE)
    print("| worst group's accuracy | real images | reweighted | with our samples | with ours, reweighted |")
    for name in ("Wearing_Lipstick", "Mustache"):
        ours = cg.sample(model, cut=[f"Male -> {name}"], n=ROWS, key=jax.random.key(0))
        both = np.concatenate([images, ours.images])
        male, target = (np.concatenate([labels[key], ours.labels[key]]).astype(int) for key in ("Male", name))
        cells = []
        for count in (ROWS, 2 * ROWS):
            groups = (2 * male + target)[:count]
            for weights in (None, count / 4 / np.bincount(groups)[groups]):
                classifier, scores = trained(both[:count], target[:count], weights), []
                for sex, value in np.ndindex(2, 2):
                    group = dict(others) | {"Male": np.full(500, sex), name: np.full(500, value)}
                    scores.append(np.mean((classifier(demo.draw_faces(group, other_looks, SIDE)) > 0.5) == value))
                cells.append(f"{min(scores):.1%}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    model = cg.load(parser.parse_args().workdir)
    report_audits(model)
    report_worst_groups(model)


if __name__ == "__main__":
    main()
