"""Real processes on loopback, and other numbers of devices."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import chex
import jax
import numpy as np
import pytest

import causalgan_jax as cg
from causalgan_jax.config import to_flat
from causalgan_jax.training.run_folder import RunFolder

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def trainers(config, workdir, *, hosts, devices):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = [f"--config.{key}={value}" for key, value in to_flat(config).items() if value is not None]
    command = [sys.executable, "-m", "causalgan_jax.main", f"--workdir={workdir}", *flags]
    shared = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    shared["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # no cache serves these processes, and they run briefly
    shared |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": str(hosts)}
    processes = [subprocess.Popen(command, env=os.environ | shared | {"JAX_PROCESS_ID": str(i)}) for i in range(hosts)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def statuses(processes):
    return [process.wait(timeout=300) for process in processes]


def assert_same_model(ours, theirs):
    chex.assert_trees_all_close(ours.controller_params, theirs.controller_params, atol=0.02)
    # Adam turns a gradient near zero into a full step of either sign, so a few weights may differ.
    gaps = jax.tree.map(lambda a, b: np.abs(a - b).ravel(), ours.image_weights, theirs.image_weights)
    assert np.quantile(np.concatenate(jax.tree.leaves(gaps)), 0.95) < 1e-3


def test_two_hosts_of_two_devices_stop_together_resume_and_match_one_host(config, tiny_model, tmp_path, capfd):
    run, steps = RunFolder(tmp_path / "run"), config.gan.steps
    config.checkpoint_every = 250
    with trainers(config, run.path, hosts=2, devices=2) as processes:
        while not run.has_started("controller") and processes[0].poll() is None:
            time.sleep(0.02)
        processes[1].send_signal(signal.SIGTERM)
        assert statuses(processes) == [128 + signal.SIGTERM] * 2
    assert capfd.readouterr().err.count("To continue: python -m causalgan_jax.main") == 2
    assert run.checkpoints("gan").steps() != [steps]
    with trainers(config, run.path, hosts=2, devices=2) as processes:
        assert statuses(processes) == [0, 0]
    assert_same_model(cg.load(run.path), tiny_model)


def test_a_checkpoint_continues_alike_on_another_number_of_devices(config, tiny_run, tmp_path):
    config.gan.steps += 4
    here, there = (shutil.copytree(tiny_run, tmp_path / name) for name in ("here", "there"))
    with trainers(config, there, hosts=1, devices=1) as processes:
        expected = cg.train(config, here)
        assert statuses(processes) == [0]
    assert_same_model(cg.load(there), expected)
