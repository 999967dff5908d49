"""What a user waits for: `--help`, a second start, and 50,000 samples.

python benchmarks/commands.py --workdir=DIR

DIR is a finished run, which is left as it is.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = [sys.executable, "-m", "causalgan_jax.main"]


def run(*words):
    """Seconds, and peak MiB."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([*PROGRAM, *words], stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{words} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def second_start(workdir):
    """Seconds until one more step has been taken and its sample sheet written."""
    steps = json.loads((workdir / "run.json").read_text())["config"]["gan.steps"] + 1
    # That step is not the run's last, at which the model would also be measured.
    flags = [f"--workdir={workdir}", f"--config.gan.steps={steps + 1}", "--config.checkpoint_every=1"]
    sheet, start = workdir / "figures" / f"step_{steps:07}.png", time.perf_counter()
    with subprocess.Popen([*PROGRAM, *flags], stderr=subprocess.DEVNULL) as trainer:
        while not sheet.exists():
            if trainer.poll() is not None:
                sys.exit("The trainer ended without taking a step.")
            time.sleep(0.05)
        trainer.kill()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    workdir = parser.parse_args().workdir
    print(f"--help: {run('--help')[0]:.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        for n in (5000, 50_000):
            seconds, peak = run("sample", f"--workdir={workdir}", f"--n={n}", f"--out={scratch}/{n}")
            print(f"{n:,} images to disk: {seconds:.0f} s, {peak:.0f} MiB")
        copy = shutil.copytree(workdir, Path(scratch, "run"))
        print(f"a second start, to its first step and sheet: {second_start(copy):.1f} s")


if __name__ == "__main__":
    main()
