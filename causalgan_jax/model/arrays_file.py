"""A pytree and a JSON header in one safetensors file, with a checksum of both."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from flax import traverse_util

from causalgan_jax.arrays.tensors import is_tensor, to_numpy, to_tensor
from causalgan_jax.errors import RunError
from causalgan_jax.model.migrations import FORMAT, require_known_format
from causalgan_jax.stage import Tree


def arrays_bytes(tree: Tree, header: dict[str, Any]) -> bytes:
    """The tree may hold dicts, lists, tuples, None, Python scalars and arrays, which all come back as they were.

    So do PyTorch's tensors, but on the CPU.
    """
    flat: dict[str, np.ndarray] = {}
    header = {"format": FORMAT, **header, "tree": _describe(tree, "", flat)}
    header = json.loads(json.dumps(header))  # the checksum is of the header as it will be read
    text = json.dumps(header | {"sha256": _checksum(flat, header)})
    return safetensors.numpy.save(flat, {"causalgan_jax": text})


def read_arrays(path: epath.Path) -> tuple[Tree, dict[str, Any]]:
    """The tree, with NumPy arrays, and the header as it was written."""
    content = path.read_bytes()
    try:
        flat = safetensors.numpy.load(content)
        # The library gives the header of local files only. It is JSON, after eight bytes of length.
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        header = json.loads(metadata["causalgan_jax"])
        require_known_format(header["format"], path)
        # Format 1 had no checksum.
        if (written := header.pop("sha256", None)) != _checksum(flat, header) and (written or header["format"] > 1):
            raise safetensors.SafetensorError("its checksum does not match")
    except (safetensors.SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise RunError(f"{path} is damaged or not ours ({error}): copy it again, or resume its run.") from None
    # Before format 3, a tree was nested dicts, which the arrays' names described.
    tree = _rebuild(header.pop("tree"), flat) if "tree" in header else traverse_util.unflatten_dict(flat, sep="/")
    return tree, header


def _describe(node: Tree, name: str, flat: dict[str, np.ndarray]) -> Any:
    """The node's structure as JSON. Its arrays are added to `flat`, under their paths."""
    if node is None or type(node) in (bool, int, float, str):
        return node
    if isinstance(node, Mapping):
        items = [[_describe(key, "", flat), _describe(child, f"{name}/{key}", flat)] for key, child in node.items()]
        return {"dict": items}
    if type(node) in (list, tuple):
        return {type(node).__name__: [_describe(child, f"{name}/{i}", flat) for i, child in enumerate(node)]}
    if isinstance(node, jax.Array) and jnp.issubdtype(node.dtype, jax.dtypes.prng_key):
        return {"key": _describe(jax.random.key_data(node), name, flat), "impl": str(jax.random.key_impl(node))}
    if is_tensor(node):
        return {"tensor": _describe(to_numpy(node), name, flat)}
    if not hasattr(node, "dtype") or (array := np.array(node, order="C")).dtype.kind in "OSUMm":
        raise TypeError(f"{name.lstrip('/')} is a {type(node).__name__}")
    name = name.lstrip("/") + (f"#{len(flat)}" if name.lstrip("/") in flat else "")
    # safetensors' NumPy interface knows no bfloat16, so such types are stored as their bytes.
    is_plain = array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1
    flat[name] = array if is_plain else array[..., None].view(np.uint8)
    return {"array": name} | ({} if is_plain else {"dtype": array.dtype.name})


def _rebuild(node: Any, flat: dict[str, np.ndarray]) -> Tree:
    match node:
        case {"dict": items}:
            return {_rebuild(key, flat): _rebuild(child, flat) for key, child in items}
        case {"list": children}:
            return [_rebuild(child, flat) for child in children]
        case {"tuple": children}:
            return tuple(_rebuild(child, flat) for child in children)
        case {"key": data, "impl": impl}:
            return jax.random.wrap_key_data(_rebuild(data, flat), impl=impl)
        case {"tensor": array}:
            return to_tensor(_rebuild(array, flat))
        case {"array": name, "dtype": dtype}:
            return flat[name].view(jnp.dtype(dtype))[..., 0]
        case {"array": name}:
            return flat[name]
    return node


def _checksum(flat: dict[str, np.ndarray], header: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(flat.items()):
        digest.update(f"{name} {array.dtype} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
