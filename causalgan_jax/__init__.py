"""CausalGAN in JAX: images under conditions, interventions and counterfactuals."""

import importlib
from typing import TYPE_CHECKING, Any

from causalgan_jax.errors import (
    CausalGanError,
    CausalGanWarning,
    ConfigError,
    DataError,
    EstimateWarning,
    GraphError,
    QueryError,
    RunError,
)

if TYPE_CHECKING:
    from causalgan_jax.config import get_config
    from causalgan_jax.model.definition import Model
    from causalgan_jax.model.file import load, save
    from causalgan_jax.pipeline import evaluate, train
    from causalgan_jax.queries.photographs import encode
    from causalgan_jax.queries.questions import condition, counterfactual, intervene, probability, sample
    from causalgan_jax.queries.samples import Samples

__all__ = [
    "CausalGanError",
    "CausalGanWarning",
    "ConfigError",
    "DataError",
    "EstimateWarning",
    "GraphError",
    "Model",
    "QueryError",
    "RunError",
    "Samples",
    "condition",
    "counterfactual",
    "encode",
    "evaluate",
    "get_config",
    "intervene",
    "load",
    "probability",
    "sample",
    "save",
    "train",
]

# Imported on first use, so that `--help` does not wait for JAX and sampling does not wait for Orbax.
_HOMES = {
    "config": ["get_config"],
    "model.definition": ["Model"],
    "model.file": ["load", "save"],
    "queries.photographs": ["encode"],
    "pipeline": ["evaluate", "train"],
    "queries.questions": ["condition", "counterfactual", "intervene", "probability", "sample"],
    "queries.samples": ["Samples"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
