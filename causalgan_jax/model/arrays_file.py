"""Named arrays with a JSON header, in one safetensors file that notices its own damage."""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from flax import traverse_util

from causalgan_jax.errors import RunError
from causalgan_jax.model.formats import FORMAT, require_known_format
from causalgan_jax.stage import Tree


def arrays_bytes(arrays: Tree, header: dict[str, Any]) -> bytes:
    flat = {key: np.ascontiguousarray(array) for key, array in traverse_util.flatten_dict(arrays, sep="/").items()}
    header = {"format": FORMAT, **header}
    text = json.dumps(header | {"sha256": _checksum(flat, header)})
    return safetensors.numpy.save(flat, {"causalgan_jax": text})


def read_arrays(path: epath.Path) -> tuple[Tree, dict[str, Any]]:
    """The arrays, nested by their names, and the header as it was written."""
    try:
        content = path.read_bytes()
        flat = safetensors.numpy.load(content)
        # The library gives the header of local files only. It is JSON, after eight bytes of length.
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        header = json.loads(metadata["causalgan_jax"])
        require_known_format(header["format"], path)
        # Format 1 had no checksum.
        if (written := header.pop("sha256", None)) != _checksum(flat, header) and (written or header["format"] > 1):
            raise OSError("its checksum does not match")
    except (safetensors.SafetensorError, KeyError, json.JSONDecodeError, OSError) as error:
        raise RunError(f"{path} is damaged or not ours ({error}): copy it again, or resume its run.") from None
    return traverse_util.unflatten_dict(flat, sep="/"), header


def _checksum(flat: dict[str, np.ndarray], header: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(flat.items()):
        digest.update(f"{name} {array.dtype} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
