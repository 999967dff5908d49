"""One name for each kind of array. JAX's and NumPy's arrays both serve."""

from typing import TypeAlias

import numpy as np
from jaxtyping import Array, Float, UInt8

Pixels: TypeAlias = UInt8[Array | np.ndarray, "n side side channels"]  # images as they are stored
Pictures: TypeAlias = Float[Array, "n side side channels"]  # images as networks see them, from -1 to 1
Codes: TypeAlias = Float[Array, "n labels"]  # a category's position, or a continuous value
Features: TypeAlias = Float[Array, "n features"]  # labels as networks see them
ImageNoise: TypeAlias = Float[Array, "n noise"]
LabelNoise: TypeAlias = Float[Array, "n labels noise"]
