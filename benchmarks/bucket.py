"""A run and its data in an emulated bucket: two hosts, readers and a rival meanwhile, and then random kills.

python benchmarks/bucket.py [--kills=20]
"""

import argparse
import collections
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import safetensors.numpy
from emulator import emulated_bucket
from faults import SETTINGS

ROOT = Path(__file__).parents[1]
# After each kill the next trainer waits for the lease, so that is shortened.
IMPATIENT = (
    "from causalgan_jax import main; from causalgan_jax.files import lock; lock.LEASE_SECONDS = 3; main.program()"
)


def upload(bucket):
    import pandas as pd
    from etils import epath

    from causalgan_jax import sheets
    from causalgan_jax.data import demo

    labels, looks = demo.demo_people(200, seed=0)
    names = [f"{number}.png" for number in range(200)]
    for name, image in zip(names, demo.draw_faces(labels, looks, 16), strict=True):
        epath.Path(f"{bucket}/data/{name}").write_bytes(sheets.png(sheets.picture(image)))
    epath.Path(f"{bucket}/data/labels.csv").write_text(pd.DataFrame(labels).assign(file=names).to_csv(index=False))


def flags(bucket, name, **changes):
    settings = SETTINGS | {"data.path": f"{bucket}/data"} | changes
    return [f"--workdir={bucket}/{name}", *(f"--config.{key}={value}" for key, value in settings.items())]


def command(*words):
    return subprocess.run([sys.executable, "-m", "causalgan_jax.main", *words], capture_output=True, text=True)


def together(bucket, scratch):
    from causalgan_jax.training.run_folder import RunFolder

    run, words = RunFolder(f"{bucket}/pair"), flags(bucket, "pair", **{"gan.steps": 10**6, "checkpoint_every": 50})
    with open(scratch / "log", "w") as log:
        pair = subprocess.Popen(
            [ROOT / "launch" / "local.sh", "2", *words], env=os.environ | {"PYTHON": sys.executable}, stderr=log
        )
    try:
        while len(run.checkpoints("gan").steps()) < 2:
            assert pair.poll() is None, (scratch / "log").read_text()
            time.sleep(1)
        first = run.checkpoints("gan").steps()[-1]
        for reader in (["sample", f"--out={scratch / 'out'}"], ["evaluate", "--n=50"]):
            done = command(*reader, words[0])
            assert done.returncode == 0, done.stderr
        rival = command(*words)
        assert rival.returncode == 1 and "Another trainer" in rival.stderr, rival.stderr
    finally:
        pair.terminate()
        status = pair.wait()
    assert status == 143, (scratch / "log").read_text()
    last = run.checkpoints("gan").steps()[-1]
    print(
        f"Two hosts went from step {first} to {last} while sample and evaluate ran and a rival was refused", flush=True
    )


def killed(bucket, kills):
    from causalgan_jax.files.paths import as_path, files_below

    def start(name, every):
        words = [sys.executable, "-c", IMPATIENT, *flags(bucket, name, checkpoint_every=every)]
        return subprocess.Popen(words, stderr=subprocess.PIPE, text=True)

    def finished(process, name):
        log = process.communicate()[1]
        assert process.returncode == 0, log
        return safetensors.numpy.load(as_path(f"{bucket}/{name}/model.safetensors").read_bytes())

    def saved(name):
        folder = as_path(f"{bucket}/{name}/checkpoints")
        return set(files_below(folder)) if folder.exists() else set()

    expected, rng, phases, runs = finished(start("whole", 1000), "whole"), random.Random(0), collections.Counter(), 0
    while phases.total() < kills:
        before, process = saved(name := f"broken{runs}"), start(name, 1)
        while process.poll() is None and saved(name) <= before:
            time.sleep(0.2)
        try:
            process.wait(rng.uniform(0, 1.5))
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
            files = saved(name)
            unsealed = any("/".join([*file.split("/")[:2], "checksums.json"]) not in files for file in files)
            phases["with a checkpoint half written or half removed" if unsealed else "between saves"] += 1
            continue
        np.testing.assert_equal(finished(process, name), expected)
        runs += 1
    np.testing.assert_equal(finished(start(f"broken{runs}", 1000), f"broken{runs}"), expected)
    print(f"{kills} kills in {runs + 1} runs, each of which ended bit-identical to the unbroken run: {dict(phases)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    # gcsfs reads the emulator's variables when it is imported, so nothing that uses it is imported earlier.
    with emulated_bucket() as bucket, tempfile.TemporaryDirectory() as scratch:
        upload(bucket)
        together(bucket, Path(scratch))
        killed(bucket, kills)


if __name__ == "__main__":
    main()
