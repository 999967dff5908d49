"""The demo with most labels hidden: `python benchmarks/few_labels.py --workdir=DIR --judge-from=DEMO_RUN`.

The judge is that of an ordinary run of the demo, which saw every label.
"""

import argparse

import numpy as np
import pandas as pd

import causalgan_jax as cg
from causalgan_jax import pipeline
from causalgan_jax.evaluation.images.obedience import obedience
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.judge.training import obtain_judge
from causalgan_jax.training.loop import Loop
from causalgan_jax.training.plan import default_judge_steps
from causalgan_jax.training.run_folder import RunFolder

HIDDEN = 0.9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--judge-from", required=True)
    flags = parser.parse_args()
    run = RunFolder(flags.judge_from)
    config, graph = run.config(), cg.load(run.path).graph
    dataset, steps = pipeline.prepare(config, graph), default_judge_steps(config.gan.steps)
    judge = obtain_judge(config, dataset, steps, run, Loop(config.seed, steps, steps))

    training = ~dataset.images.held_out
    table = pd.DataFrame(dataset.codes[dataset.images.rows[training]], columns=graph.names)
    table = table.mask(np.random.default_rng(0).random(table.shape) < HIDDEN)
    config.evaluation.judge_steps = 0
    model = cg.train(config, flags.workdir, labels=table, images=dataset.images.pixels[training])
    found = obedience(model, judge.read, RealImages.of(dataset), per_label=400, max_real=400).numbers
    each = ", ".join(f"{name} {entry['generated']:.2f}" for name, entry in found["labels"].items())
    print(f"With {HIDDEN:.0%} of the cells hidden, agreement is {found['mean_agreement']:.3f}: {each}")


if __name__ == "__main__":
    main()
