"""The format of a run folder, and the migrations that bring earlier formats up to it.

A migration works in memory, on what was read. Opening an old run changes none of its files.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath

from causalgan_jax.errors import RunError
from causalgan_jax.model.migrations import gan

FORMAT = 4
MODEL_FILE = "model.safetensors"
RECORD_FILE = "run.json"


def require_known_format(version: int, path: epath.Path) -> None:
    if version > FORMAT:
        raise RunError(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade causalgan-jax.")


def current_arrays(arrays: dict[str, np.ndarray], shapes: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
    """A checkpoint's arrays, by dotted path, in the present format. Those of the present format pass unchanged.

    `shapes` describes the state that is to be restored, if there is one, by the same paths.
    """
    return gan.current_arrays(arrays, shapes)
