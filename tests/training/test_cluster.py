import os
import socket
import subprocess
import sys

import jax
import pytest

from causalgan_jax.errors import ConfigError
from causalgan_jax.training.cluster import join_cluster

PREFIXES = ("SLURM_", "TPU_", "MEGASCALE_", "CAUSALGAN_CLUSTER", "JAX_LOCAL_DEVICE_IDS")
COORDINATOR = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1234", "JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "1"}
NAMED = {
    "coordinator_address": "127.0.0.1:1234",
    "num_processes": 2,
    "process_id": 1,
    "cluster_detection_method": "deactivate",
}
SLURM, GKE = {"cluster_detection_method": "slurm"}, {"cluster_detection_method": "gketpu"}
TASK_PER_NODE = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2"}


@pytest.fixture
def join(monkeypatch):
    """Calls `join_cluster` with the given variables, and returns the calls that JAX received."""
    for name in [name for name in os.environ if name.startswith((*PREFIXES, *COORDINATOR))]:
        monkeypatch.delenv(name)
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **arguments: calls.append(arguments))
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: bool(calls))

    def join(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        join_cluster()
        return calls

    before = jax.config.jax_enable_preemption_service
    jax.config.update("jax_enable_preemption_service", True)
    yield join
    jax.config.update("jax_enable_preemption_service", before)
    jax.config.update("jax_enable_compilation_cache", True)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"},
        {"SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "1"},
        {"TPU_WORKER_HOSTNAMES": "localhost", "TPU_WORKER_ID": "0"},
        COORDINATOR | {"JAX_NUM_PROCESSES": "1", "JAX_PROCESS_ID": "0"},
        TASK_PER_NODE | {"CAUSALGAN_CLUSTER": "off"},
    ],
    ids=["laptop", "batch script", "one task", "one TPU host", "one process", "switched off"],
)
def test_a_lone_process_starts_no_detection(join, variables):
    assert join(variables) == []
    assert jax.config.jax_enable_preemption_service


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (COORDINATOR, NAMED),
        (COORDINATOR | TASK_PER_NODE | {"CAUSALGAN_CLUSTER": "auto"}, NAMED),
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2"}, SLURM),
        (TASK_PER_NODE, SLURM | {"local_device_ids": []}),
        (TASK_PER_NODE | {"JAX_LOCAL_DEVICE_IDS": "0,1"}, SLURM),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, GKE),
        ({"TPU_PROCESS_ADDRESSES": "a:8471,b:8471"}, GKE),
        ({"TPU_WORKER_HOSTNAMES": "a", "MEGASCALE_NUM_SLICES": "2"}, GKE),
        ({"CAUSALGAN_CLUSTER": "auto"}, {}),
    ],
)
def test_one_of_several_joins_once_and_keeps_its_signals(join, variables, expected):
    join(variables)
    [call] = join(variables)
    assert call.pop("heartbeat_timeout_seconds") <= 60
    assert call.pop("shutdown_timeout_seconds") <= 60
    assert call == expected
    assert not jax.config.jax_enable_preemption_service


def test_a_runtime_that_the_user_started_is_left_alone(join):
    jax.distributed.initialize(process_id=3)
    assert join({"JAX_PROCESS_ID": "3"}) == [{"process_id": 3}]
    assert jax.config.jax_enable_preemption_service


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1234"}, "set JAX_NUM_PROCESSES and JAX_PROCESS_ID"),
        (COORDINATOR | {"JAX_COORDINATOR_ADDRESS": "127.0.0.1"}, "HOST:PORT"),
        (COORDINATOR | {"JAX_NUM_PROCESSES": "two"}, "whole number"),
        (COORDINATOR | {"JAX_PROCESS_ID": "2"}, "from 0"),
        ({"CAUSALGAN_CLUSTER": "aut"}, "did you mean 'auto'"),
    ],
)
def test_a_badly_described_cluster_is_refused(join, variables, complaint):
    with pytest.raises(ConfigError, match=complaint):
        join(variables)


def test_joining_after_jax_was_used_is_explained(monkeypatch):
    jax.devices()
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    for name, value in (COORDINATOR | {"CAUSALGAN_CLUSTER": ""}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=r"join_cluster\(\) first"):
        join_cluster()


PEER = """
import os, signal
import numpy as np
from causalgan_jax.errors import CausalGanError, ConfigError
from causalgan_jax.stage import Stage
from causalgan_jax.training.cluster import join_cluster
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.loop import Job, Loop

def refuse(state, step):
    raise ConfigError("refusé\\nby host " + os.environ["JAX_PROCESS_ID"])

heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
join_cluster()
join_cluster()
if os.environ["JAX_PROCESS_ID"] == "1":
    signal.raise_signal(signal.SIGTERM)
try:
    stage = Stage(lambda key: {"x": np.zeros(())}, lambda state, batch: (state, {}))
    feed = Feed.of_table({"x": np.zeros(4)}, 4, seed=0)
    Loop(0, checkpoint_every=2, log_every=2).run(Job("idle", stage, feed, 10**9, 1, publish=refuse))
except CausalGanError as error:
    print(ascii(str(error)), "signals:", len(heard))
"""


@pytest.mark.slow
def test_two_real_processes_share_a_failed_save_keep_sigterm_and_exit():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    shared = {
        "JAX_PLATFORMS": "cpu",
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": "2",
        "CAUSALGAN_CLUSTER": "",
    }
    peers = [
        subprocess.Popen(
            [sys.executable, "-c", PEER],
            env=os.environ | shared | {"JAX_PROCESS_ID": index},
            stdout=subprocess.PIPE,
            text=True,
        )
        for index in "01"
    ]
    try:
        outputs = [peer.communicate(timeout=120)[0] for peer in peers]
    finally:
        for peer in peers:
            peer.kill()
            peer.communicate()
    assert [peer.returncode for peer in peers] == [0, 0]
    for signals, output in enumerate(outputs):
        assert rf"'refus\xe9\nby host 0' signals: {signals}" in output
