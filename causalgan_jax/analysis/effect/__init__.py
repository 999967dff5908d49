"""How much a change of one label does to another, through which mediators, and how sure that is."""

from causalgan_jax.analysis.effect.effects import effect, mediation

__all__ = ["effect", "mediation"]
