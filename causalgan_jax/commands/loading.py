"""The model that a command works on, and the user's code that its flags name."""

import os
import pkgutil
import sys
from types import SimpleNamespace
from typing import Any

from causalgan_jax.errors import ConfigError
from causalgan_jax.image_model import ImageModel
from causalgan_jax.model.definition import Model
from causalgan_jax.model.file import load


def load_model(flags: SimpleNamespace) -> Model:
    """The model in `--workdir`, with the class that `--image_model` names if it has an image model of the user's."""
    if not flags.image_model:
        return load(flags.workdir)
    model_class = imported("image_model", flags.image_model)
    if not (isinstance(model_class, type) and issubclass(model_class, ImageModel)):
        raise ConfigError(f"--image_model={flags.image_model} is not a subclass of ImageModel: name the model's class.")
    return load(flags.workdir, image_models=[model_class])


def imported(flag: str, name: str) -> Any:
    """The object that a flag names as `module:name`. The module may be in the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # the user's own code, which may raise anything
        raise ConfigError(
            f"--{flag}={name} cannot be imported ({type(error).__name__}: {error}): give MODULE:NAME, such as "
            "mine:NAME for mine.py in this folder."
        ) from None
