"""Does a classifier depend on a label, and by which path?"""

from causalgan_jax.analysis.audit.auditing import audit

__all__ = ["audit"]
