"""Carrying an edit over from the generator's reconstruction of a photograph to the photograph itself."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from causalgan_jax.arrays.shapes import Pictures

BLUR = 1 / 40  # of the image's side
# Each is a range of the reconstruction's change at a pixel, for pictures from -1 to 1.
RESIDUAL_FADES = 0.06, 0.2  # below it the residual is kept whole, and above it dropped
CHANGE_COUNTS = 0.015, 0.05  # below it a change is taken for spill and dropped, and above it kept whole
PEAK_FRACTION = 1 / 3  # of a faint edit's largest change, above which it is kept whole


def without_spill(before: Pictures, after: Pictures, *, keep_faint: bool = False) -> Pictures:
    """`after`, put back as it was wherever the change is faint.

    With `keep_faint`, an edit that is faint everywhere, such as a small step in a number, keeps its strongest part.
    """
    change = _smooth_size(after - before)
    if keep_faint:
        peak = change.max((1, 2, 3), keepdims=True)
        change *= jnp.maximum(1, CHANGE_COUNTS[1] / (PEAK_FRACTION * peak + 1e-9))
    return before + _ramp(change, *CHANGE_COUNTS) * (after - before)


def carry_over(photos: Pictures, before: Pictures, after: Pictures) -> Pictures:
    """The edited reconstruction plus the residual, which is what the generator missed of the photograph.

    Where the edit acts, the residual holds the detail of the old mouth or glasses, and would show as a ghost.
    So there it fades out.
    """
    kept_fraction = 1 - replaced_fraction(jax.lax.stop_gradient(after - before))
    return after + kept_fraction * (photos - before)


def replaced_fraction(change: Float[ArrayLike, "n side side channels"]) -> Float[Array, "n side side 1"]:
    """How much of the old detail gives way to a change, at each pixel."""
    return _ramp(_smooth_size(change), *RESIDUAL_FADES)


def _smooth_size(change: Float[ArrayLike, "n side side channels"]) -> Float[Array, "n side side 1"]:
    return blur(jnp.abs(change).mean(-1, keepdims=True))


def _ramp(size: Float[Array, "n side side 1"], low: float, high: float) -> Float[Array, "n side side 1"]:
    return jnp.clip((size - low) / (high - low), 0, 1)


def blur(maps: Float[Array, "n side side c"]) -> Float[Array, "n side side c"]:
    """A Gaussian blur."""
    grid = np.arange(maps.shape[1]) / maps.shape[1]
    weights = jax.nn.softmax(-0.5 * np.square((grid[:, None] - grid) / BLUR))
    return jnp.einsum("ai,bj,nijc->nabc", weights, weights, maps)
