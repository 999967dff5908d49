"""The format of a run folder, and the migrations that bring earlier formats up to it.

A migration works in memory, on what was read. Opening an old run changes none of its files.
"""

from etils import epath

from causalgan_jax.errors import RunError

FORMAT = 4
MODEL_FILE = "model.safetensors"
RECORD_FILE = "run.json"


def require_known_format(version: int, path: epath.Path) -> None:
    if version > FORMAT:
        raise RunError(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade causalgan-jax.")
