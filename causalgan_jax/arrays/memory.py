"""Measuring memory, and refusing early a request that cannot fit in it."""

import ctypes
import platform
import sys
from pathlib import Path

import jax
import psutil

from causalgan_jax.errors import CausalGanError

PROCESS_CGROUP = Path("/proc/self/cgroup")  # names the control group of this process
CGROUPS = Path("/sys/fs/cgroup")  # has a folder for each control group


def require_memory(needed: float, setting: str, error: type[CausalGanError], *, on_device: bool = False) -> None:
    """`needed` is a lower bound in bytes, so what passes may still be too large."""
    limit = memory_limit(on_device=on_device)
    if needed > limit:
        sizes = f"{needed / 2**30:,.1f} GiB of memory, and there are {limit / 2**30:,.1f}"
        raise error(f"{setting} needs at least {sizes}: ask for less.")


def memory_limit(*, on_device: bool) -> int:
    """The bytes that this process may use, or those of one accelerator if it has any."""
    host = min([psutil.virtual_memory().total, *_container_limits()])
    if not on_device:
        return host
    device_statistics = jax.local_devices()[0].memory_stats() or {}
    return device_statistics.get("bytes_limit", host)


def process_memory() -> int:
    """The bytes that this process holds, without the files that it has mapped."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def peak_process_memory() -> int:
    """The most bytes that this process has held so far. On a CPU that is usually while it compiles."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource  # Windows lacks it

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def release_freed_memory() -> None:
    """Hands the system what the compiler has freed, which glibc would keep for the life of the process."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _container_limits() -> list[int]:
    """What Docker, Kubernetes or Slurm allow: the limits of this process's cgroup (version 2) and those above it."""
    if not PROCESS_CGROUP.exists():
        return []
    group = Path(PROCESS_CGROUP.read_text().rpartition("0::/")[2].strip())
    files = [CGROUPS / folder / "memory.max" for folder in (group, *group.parents)]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit.isdigit()]  # a group without a limit has the word "max"
