"""Keeping the compiler's own time and memory down. On a CPU it needs more memory than the step that it compiles."""

import ctypes
import platform
from typing import Any

import jax


def options() -> dict[str, Any]:
    """JAX 0.10 still has XLA's earlier CPU code generator, which takes half the time and memory."""
    if jax.default_backend() == "cpu" and jax.__version_info__ < (0, 11):
        return {"xla_cpu_use_fusion_emitters": False}
    return {}


def release_memory() -> None:
    """Hands the system what the compiler has freed, which glibc would keep for the life of the process."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
