"""On a run of the demo: does an audit catch a planted shortcut, and do our samples help a classifier's worst group?

pip install scikit-learn && python benchmarks/classifiers.py --workdir=DIR

The classifiers are logistic regressions on the pixels. The drawing code gives the true answers.
"""

import argparse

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
    labels, looks = demo.demo_people(ROWS, seed=1)
    others, other_looks = demo.demo_people(1024, seed=2)
    women, men = (demo.draw_faces(dict(others) | {"Male": np.full(1024, male)}, other_looks, SIDE) for male in (0, 1))
    photos = cg.encode(model, demo.draw_faces(others, other_looks, SIDE), others)
    for agreement in (0.97, 0.5):
        smiling = np.where(np.random.default_rng(0).random(ROWS) < agreement, labels["Male"], 1 - labels["Male"])
        classifier = trained(demo.draw_faces(dict(labels) | {"Smiling": smiling}, looks, SIDE), smiling)
        truth = np.mean(classifier(men) - classifier(women))
        print(f"Trained where Smiling is Male in {agreement:.0%}. The true direct change is {truth:+.3f}")
        for title, samples in (("generated", None), ("photographs", photos)):
            found = cg.audit(model, classifier, "Male", samples=samples)
            print(f"{title}:\n{found.round(3)}\n{found.attrs['limits']}", flush=True)


def report_worst_groups(model):
    labels, looks = demo.demo_people(ROWS, seed=demo.SEED)
    others, other_looks = demo.demo_people(500, seed=2)
    images = demo.draw_faces(labels, looks, SIDE)
    print("| worst group's accuracy | real images | reweighted | with our samples | with ours, reweighted |")
    for name in ("Wearing_Lipstick", "Mustache"):
        ours = cg.sample(model, cut=[f"Male -> {name}"], n=ROWS)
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
