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
    TransientError,
)

if TYPE_CHECKING:
    from causalgan_jax.analysis.audit import audit
    from causalgan_jax.analysis.effect import effect, mediation
    from causalgan_jax.analysis.explanation import explain
    from causalgan_jax.analysis.graphs import compare_graphs, with_graph
    from causalgan_jax.config import get_config
    from causalgan_jax.evaluation.counterfactuals import score_edits
    from causalgan_jax.image_model import ImageModel
    from causalgan_jax.model.definition import Model
    from causalgan_jax.model.file import load, save
    from causalgan_jax.pipeline import evaluate, train
    from causalgan_jax.queries.abduction import encode
    from causalgan_jax.queries.counterfactuals import counterfactual
    from causalgan_jax.queries.grids import grid
    from causalgan_jax.queries.own_generator import with_generator
    from causalgan_jax.queries.questions import condition, intervene, probability, sample
    from causalgan_jax.queries.rendering import render
    from causalgan_jax.queries.samples import Samples
    from causalgan_jax.queries.sweeps import sweep

__version__ = "0.3.0"

__all__ = [
    "CausalGanError",
    "CausalGanWarning",
    "ConfigError",
    "DataError",
    "EstimateWarning",
    "GraphError",
    "ImageModel",
    "Model",
    "QueryError",
    "RunError",
    "Samples",
    "TransientError",
    "audit",
    "compare_graphs",
    "condition",
    "counterfactual",
    "effect",
    "encode",
    "evaluate",
    "explain",
    "get_config",
    "grid",
    "intervene",
    "load",
    "mediation",
    "probability",
    "render",
    "sample",
    "save",
    "score_edits",
    "sweep",
    "train",
    "with_generator",
    "with_graph",
]

# Imported on first use, so that `--help` does not wait for JAX and sampling does not wait for Orbax.
_HOMES = {
    "image_model": ["ImageModel"],
    "queries.own_generator": ["with_generator"],
    "config": ["get_config"],
    "model.definition": ["Model"],
    "model.file": ["load", "save"],
    "queries.abduction": ["encode"],
    "pipeline": ["evaluate", "train"],
    "queries.questions": ["condition", "intervene", "probability", "sample"],
    "queries.counterfactuals": ["counterfactual"],
    "queries.rendering": ["render"],
    "queries.samples": ["Samples"],
    "queries.grids": ["grid"],
    "queries.sweeps": ["sweep"],
    "analysis.effect": ["effect", "mediation"],
    "evaluation.counterfactuals": ["score_edits"],
    "analysis.audit": ["audit"],
    "analysis.explanation": ["explain"],
    "analysis.graphs": ["compare_graphs", "with_graph"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
