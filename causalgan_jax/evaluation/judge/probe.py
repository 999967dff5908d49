"""The second judge, which shares no layer with the first: a linear probe on DINOv2's patch tokens."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.evaluation.findings import Embed
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.labels.context import fit_offsets
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.logistic import Coefficients, fit_logistic

MAX_IMAGES = 3000
RIDGE = 0.005


@dataclasses.dataclass(frozen=True)
class Probe:
    encoding: Encoding
    embed: Embed
    weights: Float[np.ndarray, "dim features"]
    bias: Float[np.ndarray, "1 features"]
    images: int  # that it was fitted to

    def read(self, pixels: Pixels) -> Float[np.ndarray, "n labels"]:
        """The predicted codes."""
        return np.asarray(self.encoding.predict(self.embed(pixels) @ self.weights + self.bias))


def fit_probe(encoding: Encoding, embed: Embed, real: RealImages, *, n: int) -> Probe:
    """Fitted to up to `n` training images, with the same offsets as the first judge."""
    places = real.rare_values_first(encoding.labels)[: min(n, MAX_IMAGES)]
    codes = real.codes[places]
    offsets = fit_offsets(encoding, codes)(codes)
    features = embed(real.pixels[places])
    mean = features.mean(0)
    scale = features.std(0).clip(1e-6) * features.shape[1] ** 0.5
    fitted = jax.device_get(_fit(encoding, (features - mean) / scale, offsets, codes, real.is_known(places)))
    # The standardisation is folded into the weights and the bias.
    weights = fitted["weights"] / scale[:, None]
    bias = fitted["bias"] - mean @ weights
    return Probe(encoding, embed, weights, bias, len(places))


@functools.partial(jax.jit, static_argnums=0)
def _fit(
    encoding: Encoding, features: Float[Array, "n dim"], offsets: Array, codes: Array, known: Array
) -> Coefficients:
    def nll(params: Coefficients) -> Array:
        logits = features @ params["weights"] + params["bias"] + offsets
        return (encoding.nll(logits, codes) * known).sum()

    return fit_logistic(nll, features.shape[1], encoding.width, ridge=RIDGE, learning_rate=0.1)
