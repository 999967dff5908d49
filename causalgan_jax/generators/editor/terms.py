"""The terms on which images are regressed: the labels, a curve for each numeric one, and their interactions."""

import dataclasses
import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from causalgan_jax.labels.encoding import Encoding

KNOTS = np.array([-1.3, -0.65, 0, 0.65, 1.3], np.float32)  # where a curve may bend, in standard deviations
MAX_INTERACTIONS = 64
CONSTANT = 0  # the number of the factor that is always 1

Block = list[tuple[int, int]]  # terms that are fitted together, each as the numbers of its two factors


@dataclasses.dataclass(frozen=True)
class Terms:
    """Each term is the product of two *factors*: the constant, a label's feature, or a hinge of a numeric one.

    The labels' own terms come first, in the graph's order. Then come the curves, and last the interactions.
    """

    encoding: Encoding

    def __call__(self, codes: Float[ArrayLike, "n labels"]) -> Float[Array, "n terms"]:
        factors = self.factors(codes)
        return factors[:, self.pairs[0]] * factors[:, self.pairs[1]]

    def factors(self, codes: Float[ArrayLike, "n labels"]) -> Float[Array, "n factors"]:
        features = self.encoding.features(codes)
        n = len(features)
        hinges = jnp.maximum(features[:, ~self.encoding.discrete, None] - KNOTS[None, None], 0)
        return jnp.concatenate([jnp.ones((n, 1)), features, hinges.reshape(n, -1)], axis=1)

    @functools.cached_property
    def pairs(self) -> Int[np.ndarray, "2 terms"]:
        """The two factors of each term."""
        return np.array([pair for block in self._blocks for pair in block]).T

    @functools.cached_property
    def blocks(self) -> list[slice]:
        ends = np.cumsum([0, *map(len, self._blocks)]).tolist()
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @functools.cached_property
    def owner(self) -> Int[np.ndarray, " factors"]:
        """The label of each factor, and -1 for the constant."""
        numeric = self.encoding.owner[~self.encoding.discrete]
        return np.concatenate([[-1], self.encoding.owner, np.repeat(numeric, len(KNOTS))])

    @property
    def count(self) -> int:
        return self.pairs.shape[1]

    @property
    def is_interaction(self) -> Bool[np.ndarray, " terms"]:
        return self.pairs[1] != CONSTANT

    @functools.cached_property
    def _blocks(self) -> list[Block]:
        numbers = np.arange(len(self.owner))
        is_hinge = numbers > self.encoding.width
        labels = range(len(self.encoding.labels))
        lines = [numbers[(self.owner == label) & ~is_hinge] for label in labels]
        curves = [numbers[(self.owner == label) & is_hinge] for label in labels]
        parts = [part for part in lines + curves if len(part)]
        blocks = [list(itertools.product(part, [CONSTANT])) for part in parts]

        # The smallest interactions come first, and among those the ones of the earliest labels in the graph.
        in_order = [(first, second) for later, second in enumerate(parts) for first in parts[:later]]
        crossed = [(first, second) for first, second in in_order if self.owner[first[0]] != self.owner[second[0]]]
        room = MAX_INTERACTIONS
        for first, second in sorted(crossed, key=lambda pair: len(pair[0]) * len(pair[1])):
            room -= len(first) * len(second)
            if room >= 0:
                blocks.append(list(itertools.product(first, second)))
        return blocks
