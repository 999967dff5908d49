"""Labels as networks see them: features going in, predictions coming out."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from causalgan_jax.arrays.shapes import Codes, Features
from causalgan_jax.labels.kinds import Continuous, Label

# An error in a continuous label counts from about this many standard deviations.
TOLERANCE = 0.25
MAX_ROWS = 30_000


@dataclasses.dataclass(frozen=True)
class Encoding:
    """One column for a binary label, one standardised for a continuous one, and one for each category.

    The methods gather columns and do not loop over labels, so a compiled program does not grow with their number.
    """

    labels: tuple[Label, ...]

    @functools.cached_property
    def owner(self) -> Int[np.ndarray, " features"]:
        """The label that each column belongs to."""
        return np.repeat(np.arange(len(self.labels)), [label.width for label in self.labels])

    @functools.cached_property
    def first(self) -> Int[np.ndarray, " labels"]:
        """Each label's first column."""
        return np.searchsorted(self.owner, np.arange(len(self.labels)))

    @functools.cached_property
    def discrete(self) -> Bool[np.ndarray, " features"]:
        return np.array([label.discrete for label in self.labels])[self.owner]

    @property
    def width(self) -> int:
        return len(self.owner)

    @functools.partial(jax.jit, static_argnums=0)
    def features(self, codes: Float[ArrayLike, "n labels"]) -> Float[Array, "n features"]:
        columns = jnp.asarray(codes)[:, self.owner]
        category = np.arange(self.width) - self.first[self.owner]
        mean, std = self._scales[:, None, self.owner]
        return jnp.where(self._one_hot[None], columns == category[None], (columns - mean) / std)

    def nll(self, outputs: Float[Array, "n features"], codes: Float[ArrayLike, "n labels"]) -> Float[Array, "n labels"]:
        """The cross-entropy of each label under a network's outputs.

        For a continuous label it is log(1 + (error / TOLERANCE)^2), a Cauchy likelihood: its gradient is
        bounded, so a generator cannot gain without limit by misleading the anti-labeler.
        """
        targets = self.features(codes)
        columns = jnp.where(
            self.discrete[None],
            optax.sigmoid_binary_cross_entropy(outputs, targets),
            jnp.log1p(jnp.square((outputs - targets) / TOLERANCE)),
        )
        nll = columns[:, self.first]
        for label, span in self._categories():
            nll = nll.at[:, label].set(optax.softmax_cross_entropy(outputs[:, span], targets[:, span]))
        return nll

    def known_nll(self, outputs: Features, data: Mapping[str, Array]) -> Float[Array, ""]:
        """The mean NLL of a batch's `codes`, over the cells that are `known`."""
        return (self.nll(outputs, data["codes"]) * data["known"]).mean()

    def predict(self, outputs: Float[ArrayLike, "n features"]) -> Float[Array, "n labels"]:
        """The likeliest codes under a network's outputs."""
        outputs = jnp.asarray(outputs)
        mean, std = self._scales[:, None]
        leading = outputs[:, self.first]
        codes = jnp.where(self.discrete[None, self.first], leading > 0, mean + std * leading)
        for label, span in self._categories():
            codes = codes.at[:, label].set(jnp.argmax(outputs[:, span], axis=1).astype(codes.dtype))
        return codes

    def confidence(self, outputs: Float[ArrayLike, "n features"]) -> Float[Array, "n labels"]:
        """The probability of each code that `predict` gives, and NaN for a numeric label."""
        outputs = jnp.asarray(outputs)
        binary = jax.nn.sigmoid(jnp.abs(outputs[:, self.first]))
        confidence = jnp.where(self.discrete[None, self.first], binary, jnp.nan)
        for label, span in self._categories():
            confidence = confidence.at[:, label].set(jax.nn.softmax(outputs[:, span]).max(axis=1))
        return confidence

    def known_or_predicted(self, outputs: Features, data: Mapping[str, Array]) -> Codes:
        """A batch's `codes` where they are `known`, and elsewhere the likeliest ones under a network's outputs."""
        return jnp.where(data["known"] > 0, data["codes"], self.predict(jax.lax.stop_gradient(outputs)))

    def random_codes(self, key: Array, mean_features: Float[Array, " features"]) -> Float[Array, " labels"]:
        """A random value for every label, for an intervention.

        A binary label gets its rarer value more often, a categorical one any category, and a continuous one
        anything within two standard deviations.
        """
        low, high = np.array([_span(label) for label in self.labels], np.float32).T
        uniform = jax.random.uniform(key, low.shape)
        anywhere = low + uniform * (high - low)
        category = jnp.where(self._one_hot[self.first], jnp.floor(anywhere), uniform > mean_features[self.first])
        return jnp.where(self.discrete[self.first], jnp.minimum(category, high - 1), anywhere)

    def other_codes(self, key: Array, codes: Float[Array, " labels"]) -> Float[Array, " labels"]:
        """Another value for every label: any other category, or anything within two standard deviations."""
        low, high = np.array([_span(label) for label in self.labels], np.float32).T
        uniform = jax.random.uniform(key, low.shape)
        category = (codes + 1 + jnp.floor(uniform * (high - 1))) % np.maximum(high, 1)
        return jnp.where(self.discrete[self.first], category, low + uniform * (high - low))

    def apart(self, first: Codes, second: Codes) -> Float[Array, "n labels"]:
        """How far each label differs: 1 for another category, or for a standard deviation or more."""
        return (jnp.abs(first - second) / self._scales[1:]).clip(0, 1)

    @functools.cached_property
    def _one_hot(self) -> Bool[np.ndarray, " features"]:
        return np.array([label.width > 1 for label in self.labels])[self.owner]

    @functools.cached_property
    def _scales(self) -> Float[np.ndarray, "2 labels"]:
        pairs = [(label.mean, label.spread) if isinstance(label, Continuous) else (0, 1) for label in self.labels]
        return np.array(pairs, np.float32).T

    def _categories(self) -> list[tuple[int, slice]]:
        return [
            (index, slice(self.first[index], self.first[index] + label.width))
            for index, label in enumerate(self.labels)
            if label.width > 1
        ]


def thinned(codes: Float[np.ndarray, "rows labels"]) -> Float[np.ndarray, "fewer labels"]:
    """Evenly spaced rows, enough for an estimate that only steers training."""
    return codes[:: -(-len(codes) // MAX_ROWS)]


def _span(label: Label) -> tuple[float, float]:
    if isinstance(label, Continuous):
        return max(label.low, label.mean - 2 * label.spread), min(label.high, label.mean + 2 * label.spread)
    return 0, len(label.categories)
