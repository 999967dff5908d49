"""Women with a mustache on the demo, over several seeds: `python benchmarks/demo.py --workdir=DIR`.

The drawing code can make the true picture, which the data lacks. So the judge is scored here as well as the generator.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import causalgan_jax as cg
from causalgan_jax import pipeline
from causalgan_jax.data import demo
from causalgan_jax.evaluation.judge.training import obtain_judge
from causalgan_jax.training.loop import Loop
from causalgan_jax.training.plan import default_judge_steps
from causalgan_jax.training.run_folder import RunFolder

N = 500


def shares_seen(model, judge):
    """How often the judge sees a woman with a mustache: generated and true, then the same without the mustache."""
    male, mustache = (model.graph.names.index(name) for name in ("Male", "Mustache"))
    looks = demo.demo_people(N, seed=demo.SEED + 1)[1]
    for value in (1, 0):
        women = cg.intervene(model, {"Male": 0, "Mustache": value}, n=N, key=jax.random.key(0))
        for pixels in (np.asarray(women.images), demo.draw_faces(women.labels, looks, women.images.shape[1])):
            seen = judge.read(pixels)
            yield np.mean((seen[:, male] == 0) & (seen[:, mustache] == 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(6))
    flags = parser.parse_args()
    print(f"| seed | generated | true pictures | generated control | true control |\n{'| --- ' * 5}|")
    for seed in flags.seeds:
        config, run = cg.get_config("demo"), RunFolder(flags.workdir / f"seed{seed}")
        config.seed = seed
        model, steps = cg.train(config, run.path), default_judge_steps(config.gan.steps)
        judge = obtain_judge(run.config(), pipeline.run_dataset(run.path), steps, run, Loop(seed, steps, steps))
        print(f"| {seed} | {' | '.join(f'{share:.1%}' for share in shares_seen(model, judge))} |", flush=True)


if __name__ == "__main__":
    main()
