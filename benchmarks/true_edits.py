"""On a run of the demo: how near do edits of real pictures come to the true counterfactuals?

python benchmarks/true_edits.py --workdir=DIR [--sheet=FILE.png]

Each label is reversed with the others held. The share left is the edit's distance from the truth, over that of the
picture left alone: 0 is perfect, and 1 is no better than doing nothing.
"""

import argparse

import jax
import numpy as np

import causalgan_jax as cg
from causalgan_jax import sheets
from causalgan_jax.data import demo

PEOPLE, SHOWN = 512, 16


def distance(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int)).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--sheet")
    flags = parser.parse_args()
    model = cg.load(flags.workdir)
    (labels, looks), side = demo.demo_people(PEOPLE, seed=demo.SEED + 1), model.image_model.shape[0]
    pictures = demo.draw_faces(labels, looks, side)
    people = cg.encode(model, pictures, labels, key=jax.random.key(0))
    redrawn = 127.5 * (cg.render(model, people.codes, people.image_noise) + 1)
    print(f"The model redraws a picture to within {distance(redrawn.round(), pictures):.1f} of 255.")
    rows, shares = {"held-out pictures": pictures}, []
    for name in labels:
        new = dict(labels) | {name: 1 - labels[name]}
        edited, true = cg.counterfactual(model, people, new).images, demo.draw_faces(new, looks, side)
        rows[f"{name} reversed"] = edited
        shares.append(distance(edited, true) / distance(pictures, true))
        print(f"{name}: {shares[-1]:.2f} is left, of {distance(pictures, true):.1f}")
    print(f"Share left: mean {np.mean(shares):.3f}, worst {max(shares):.2f}")
    if flags.sheet:
        sheets.sheet([np.asarray(row)[:SHOWN] for row in rows.values()], list(rows)).save(flags.sheet)


if __name__ == "__main__":
    main()
