"""The built-in image models and their checkpoints in earlier formats."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from causalgan_jax.labels import kinds
from causalgan_jax.model.migrations.labels import coarsened

Json = dict[str, Any]

# As of format 3.
_RENAMED = {r"\.moments\.": ".opt_state.", r"^averaged\.": "ema.", r"^maps\.": "effect_maps."}


def current_arrays(arrays: dict[str, np.ndarray], shapes: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
    """A checkpoint's arrays, by dotted path, in the present format. Those of the present format pass unchanged.

    `shapes` describes the state that is to be restored, if there is one, by the same paths.
    """
    for old, new in _RENAMED.items():
        arrays = {re.sub(old, new, path): array for path, array in arrays.items()}
    # The default recipe of format 1 had an anti-labeler, whose biases came last among the heads', and no effect maps.
    if (head := arrays.get("critics.params.anti_labeler.kernel")) is not None:
        for path in ("critics.params.bias", "critics.opt_state.0.mu.bias", "critics.opt_state.0.nu.bias"):
            arrays[path] = arrays[path][:, : -head.shape[1]]
        arrays = {path: array for path, array in arrays.items() if ".anti_labeler." not in path}
        maps = {path: like for path, like in (shapes or {}).items() if path.startswith("effect_maps.")}
        arrays |= {path: np.zeros(like.shape, like.dtype) for path, like in maps.items()}
    return arrays


def with_described_editor(config: Json) -> Json:
    """Format 3 only said that there was a VAE beside the generator, of the same size and with these settings."""
    if not config.get("has_vae"):
        return config
    editor = config | {
        "network": "vae",
        "architecture": config["architecture"] | {"kernel": 4},
        "noise_size": 128,
        "conditioning": "gated",
    }
    return config | {"editor": editor}


def with_coarse_labels(config: Json) -> Json:
    """Without the exact extremes and rare values that the labels of formats 1 and 2 held."""
    labels = [kinds.to_json(coarsened(kinds.from_json(label))) for label in config["labels"]]
    if "editor" in config:
        config = config | {"editor": with_coarse_labels(config["editor"])}
    return config | {"labels": labels}
