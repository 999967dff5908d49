"""The run folder's format, and the one place where earlier formats are brought up to it.

Migrations work on what was read, in memory. Checkpoints and arrays are as format 1 had them.
"""

from typing import Any

from etils import epath

from causalgan_jax.errors import RunError

FORMAT = 2
MODEL_FILE = "model.safetensors"
RECORD_FILE = "run.json"

Json = dict[str, Any]


def require_known_format(version: int, path: epath.Path) -> None:
    if version > FORMAT:
        raise RunError(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade causalgan-jax.")


def current_header(header: Json) -> Json:
    """A model file's header in the present format."""
    if header["format"] == 1:
        generator = header["generator"] and {
            "network": "dcgan",
            "architecture": header["generator"]["architecture"],
            "labels": header["labels"],
            "noise_size": header["generator"]["noise_size"],
            "conditioning": "modulated" if header["generator"]["modulated"] else "input",
        }
        graph = header["graph"] | {"confounders": []}
        return header | {
            "graph": graph,
            "generator": generator,
            "source_side": None,
            "window": None,
            "fit": "crop",
            "conventions": {},
        }
    return header


def current_record(record: Json) -> Json:
    """The content of run.json in the present format."""
    if record["format"] == 1:
        recipe = record["config"].get("gan.recipe", "default")
        return record | {
            "config": record["config"] | {"gan.network": "dcgan"},
            "began_in": 1,
            "recipe": "mosaic" if recipe == "default" else recipe,
        }
    return record
