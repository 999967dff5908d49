"""The memory that there is, and refusing at once a size that cannot fit."""

import ctypes
import platform
from pathlib import Path

import jax
import psutil

from causalgan_jax.errors import CausalGanError

OWN_CGROUP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_memory(needed: float, setting: str, error: type[CausalGanError], *, on_device: bool = False) -> None:
    """`needed` is a lower bound in bytes, so what passes may still be too large."""
    room = memory_limit(on_device=on_device)
    if needed > room:
        sizes = f"{needed / 2**30:,.1f} GiB of memory, and there are {room / 2**30:,.1f}"
        raise error(f"{setting} needs at least {sizes}: ask for less.")


def memory_limit(*, on_device: bool) -> int:
    """The bytes that this process may use, or those of one accelerator if it has any."""
    host = min([psutil.virtual_memory().total, *_container_limits()])
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host) if on_device else host


def process_memory() -> int:
    """The bytes that this process holds, without the files that it has mapped."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def release_freed_memory() -> None:
    """Hands the system what the compiler has freed, which glibc would keep for the life of the process."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _container_limits() -> list[int]:
    """What Docker, Kubernetes or Slurm allow: the limits of this process's cgroup (version 2) and those above it."""
    if not OWN_CGROUP.exists():
        return []
    group = Path(OWN_CGROUP.read_text().rpartition("0::/")[2].strip())
    files = [CGROUPS / folder / "memory.max" for folder in (group, *group.parents)]
    return [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
