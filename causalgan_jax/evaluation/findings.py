"""What a measure returns: numbers for metrics.json, and the images behind them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from causalgan_jax.arrays.shapes import Pixels

Numbers = dict[str, Any]
Read = Callable[[Pixels], Float[np.ndarray, "n labels"]]  # the codes that a judge sees
Embed = Callable[[Pixels], Float[np.ndarray, "n dim"]]
Sheet = Sequence[tuple[str, Pixels]]  # rows of images, each with its caption

SHOWN = 14  # images in a row of a sheet
# Work that is done for each label stops after this many, in topological order.
MAX_LABELS = 40


class Finding(NamedTuple):
    """The result of one measure."""

    numbers: Any
    sheets: tuple[Sheet, ...] = ()
    private: bool = False  # whether the sheets show real images or edits of them
