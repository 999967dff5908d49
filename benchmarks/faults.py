"""Kills a training again and again at random moments, and checks that it ends as an unbroken one does.

python benchmarks/faults.py [--kills=50]

Every step is followed by a checkpoint, so many kills land inside a save. The first ones land while the image
cache is built. A run that finishes is compared with the unbroken one, and a new run with no cache is begun.
"""

import argparse
import collections
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import safetensors.numpy

SETTINGS = {
    "data.size": 16,
    "controller.steps": 20,
    "controller.batch_size": 64,
    "gan.steps": 30,
    "gan.width": 4,
    "gan.batch_size": 8,
    "encoder.steps": 10,
    "gan.network": "dcgan",  # whose encoder is a stage of its own
    "evaluation.judge_steps": 0,
}


def start(folder, checkpoint_every):
    settings = SETTINGS | {"checkpoint_every": checkpoint_every, "data.cache": folder / "cache"}
    flags = [f"--workdir={folder / 'run'}", *(f"--config.{key}={value}" for key, value in settings.items())]
    folder.mkdir(exist_ok=True)
    with open(folder / "log", "w") as log:
        return subprocess.Popen([sys.executable, "-m", "causalgan_jax.main", *flags], stderr=log)


def files(folder):
    return {os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names if name != "log"}


def phase(folder):
    """Where a killed trainer was, by what it left."""
    stages = sorted((folder / "run" / "checkpoints").glob("*"), key=os.path.getmtime)
    if not stages:
        return "before the first checkpoint" if (folder / "run").exists() else "building the cache"
    saving = any("tmp" in entry.name for entry in stages[-1].iterdir())
    return f"{stages[-1].name.split('-')[0]}, {'inside' if saving else 'outside'} a save"


def weights(folder):
    return safetensors.numpy.load_file(folder / "run" / "model.safetensors")


def require_finished(process, folder, expected=None):
    if process.wait():
        sys.exit(f"A trainer failed:\n{(folder / 'log').read_text()}")
    if expected:
        np.testing.assert_equal(weights(folder), expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills, rng, phases, finished = parser.parse_args().kills, random.Random(0), collections.Counter(), 1
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        require_finished(start(whole, 1000), whole)
        expected = weights(whole)
        while phases.total() < kills:
            before, process = files(broken), start(broken, 1)
            # The clock starts at the first new file: a kill during Python's imports would prove nothing.
            while process.poll() is None and files(broken) <= before:
                time.sleep(0.05)
            try:
                process.wait(rng.uniform(0, 5))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                phases[phase(broken)] += 1
                continue
            require_finished(process, broken, expected)
            finished += 1
            shutil.rmtree(broken)
        require_finished(start(broken, 1000), broken, expected)
    print(f"{kills} kills in {finished} runs, each of which ended bit-identical to the unbroken run")
    print("\n".join(f"  {count:3} {where}" for where, count in sorted(phases.items())))


if __name__ == "__main__":
    main()
