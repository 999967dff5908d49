"""Decides whether this process is one of several, and if so connects it to the others.

Left to itself, JAX's detection asks cloud metadata servers and waits for peers that may not exist. So the
environment variables are read first, and JAX is called only when they show a cluster.
"""

import os
from typing import Any

import jax

from causalgan_jax.errors import ConfigError, TransientError, did_you_mean

# A host that is silent for this long is considered dead, which ends the others.
HEARTBEAT_SECONDS = 30
# A host that exits waits this long for the rest, then brings them down. It bounds the hang after an
# exception on one host, and means that work done by one host alone must be followed by a barrier.
SHUTDOWN_SECONDS = 60

_COORDINATOR_VARIABLES = ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")


def join_cluster() -> None:
    """Starts JAX's distributed runtime if this process has peers. Call it before any device is used.

    It does nothing on a single machine, or when the runtime is already up.
    """
    if jax.distributed.is_initialized() or (membership := _membership()) is None:
        return
    # The service would swallow SIGTERM, on which the trainer saves and stops.
    jax.config.update("jax_enable_preemption_service", False)
    # Only the first host writes to the cache, and a cached program can deadlock with a peer's fresh one.
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        jax.distributed.initialize(
            **membership, heartbeat_timeout_seconds=HEARTBEAT_SECONDS, shutdown_timeout_seconds=SHUTDOWN_SECONDS
        )
    except jax.errors.JaxRuntimeError as error:
        reason = str(error).partition("\n")[0][:200]
        raise TransientError(f"The hosts could not be connected ({reason}): run the same command again.") from error
    except RuntimeError as error:
        if "must be called before" not in str(error):
            raise
        raise ConfigError(
            "This process is one of several, but JAX was used before they were connected; "
            "call causalgan_jax.training.cluster.join_cluster() first."
        ) from error


def _membership() -> dict[str, Any] | None:
    """How `jax.distributed.initialize` is to find the peers; None if there are none."""
    mode = os.environ.get("CAUSALGAN_CLUSTER", "")
    if mode not in ("", "auto", "off"):
        raise ConfigError(f"CAUSALGAN_CLUSTER={mode!r} is unknown; {did_you_mean(mode, ['auto', 'off'])}")
    if mode == "off":
        return None
    if any(os.environ.get(name) for name in _COORDINATOR_VARIABLES):
        return _named_coordinator()
    if mode == "auto":
        return {}
    # Only srun sets this. SLURM_NTASKS is also set in a batch script, which is a single process.
    if _whole_number("SLURM_STEP_NUM_TASKS") > 1:
        return _slurm_step()
    tpu_hosts = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES", "")
    if "," in tpu_hosts or (tpu_hosts and _whole_number("MEGASCALE_NUM_SLICES") > 1):
        return {"cluster_detection_method": "gketpu"}
    return None


def _named_coordinator() -> dict[str, Any] | None:
    missing = [name for name in _COORDINATOR_VARIABLES if not os.environ.get(name)]
    if missing:
        raise ConfigError(
            f"The cluster is described only in part; set {' and '.join(missing)} too, "
            "or set CAUSALGAN_CLUSTER=off to train alone."
        )
    address = os.environ["JAX_COORDINATOR_ADDRESS"]
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ConfigError(f"JAX_COORDINATOR_ADDRESS={address!r} is no address; write it as HOST:PORT.")
    count = _whole_number("JAX_NUM_PROCESSES")
    index = _whole_number("JAX_PROCESS_ID")
    if index >= count:
        raise ConfigError(
            f"JAX_PROCESS_ID={index} is not below JAX_NUM_PROCESSES={count}; number the processes from 0."
        )
    if count == 1:
        return None
    return {
        "coordinator_address": address,
        "num_processes": count,
        "process_id": index,
        "cluster_detection_method": "deactivate",
    }


def _slurm_step() -> dict[str, Any]:
    alone_on_node = _whole_number("SLURM_STEP_NUM_TASKS") == _whole_number("SLURM_STEP_NUM_NODES")
    if alone_on_node and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        # JAX would give the task one GPU and leave the node's others idle. An empty list sets no limit.
        return {"cluster_detection_method": "slurm", "local_device_ids": []}
    return {"cluster_detection_method": "slurm"}


def _whole_number(name: str) -> int:
    """The variable's value, or 0 if it is not set."""
    text = os.environ.get(name) or "0"
    if not text.isdecimal():
        raise ConfigError(f"{name}={text!r} cannot be read; set it to a whole number.")
    return int(text)
