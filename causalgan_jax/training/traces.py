"""Traced programs, kept beside JAX's compilation cache.

That cache is keyed by the traced program, so on its own it leaves every start to trace the step again, which takes
longer than all the rest.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from causalgan_jax.errors import RunError
from causalgan_jax.files.paths import as_path
from causalgan_jax.files.whole import write_whole

LIBRARIES = "jax", "jaxlib", "flax", "optax", "numpy"


def is_enabled() -> bool:
    return bool(jax.config.values["jax_enable_compilation_cache"] and jax.config.values["jax_compilation_cache_dir"])


def traced_once(function: Callable[..., Any], arguments: tuple[Any, ...], description: str) -> Callable[..., Any]:
    """`function` for arguments of these shapes, from the cache if it is there.

    The `description` must tell it from every other function that this source code could have built.
    """
    shapes = [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(arguments)]
    hardware = [device.device_kind for device in jax.devices()]
    key = repr((description, shapes, hardware, sorted(jax.config.values.items()), _code_version()))
    folder = as_path(jax.config.values["jax_compilation_cache_dir"]) / "traces"
    path = folder / hashlib.sha256(key.encode()).hexdigest()
    try:
        content = zlib.decompress(path.read_bytes())  # which also verifies a checksum
    except (OSError, zlib.error):
        exported = jax.export.export(jax.jit(function))(*arguments)
        content = bytes(exported.serialize())
        with contextlib.suppress(RunError):  # a cache that cannot be written only costs time
            write_whole(path, zlib.compress(content))
    return jax.export.deserialize(bytearray(content)).call


@functools.cache
def _code_version() -> tuple[str, ...]:
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest(), *map(importlib.metadata.version, LIBRARIES)
