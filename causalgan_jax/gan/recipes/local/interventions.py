"""The labels of a generated batch. Some are drawn under a random do(), to reach combinations that the data lacks."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.shapes import Codes
from causalgan_jax.gan.recipe import Setup
from causalgan_jax.labels.balance import RARE_VALUE
from causalgan_jax.labels.encoding import Encoding, thinned
from causalgan_jax.labels.support import distinct_rows
from causalgan_jax.stage import Batch, stream

EVERY = 4  # one generated example in so many is intervened on
LABELS_SET = 2  # in such an example; with two, rare pairs such as woman and mustache come up often
COMMON_ROWS = 2048
RARE_PAIR = 0.05  # two values are a rare pair below this fraction of their count under independence
COVER_WEIGHT = 10  # of a label that the first neighbour gets wrong, in the choice of the second

Table = Float[np.ndarray, "rows labels"]


class FakeLabels(NamedTuple):
    codes: Codes
    intervened: Bool[Array, " n"]
    off_support: Bool[Array, " n"]  # intervened, and not one of the table's common rows
    # The rest is given only for `rows`, which include all intervened examples, however the batch is split over devices.
    neighbours: Float[Array, "2 rows labels"]
    changed: Float[Array, "rows labels"]  # one-hot: a label that do() set; all zero if the example is not intervened
    paired_codes: Float[Array, "rows labels"]  # the same labels, with another value for that one

    @property
    def rows(self) -> slice:
        return _rows(len(self.codes))


def fake_labels(setup: Setup, batch: Batch, mean_features: Float[Array, "1 features"], common: Table) -> FakeLabels:
    """The other examples take the real batch's labels, so the discriminator gains nothing from label frequencies."""
    encoding, keys = setup.generator.encoding, stream(batch.keys, 1)
    intervened, rows = batch.positions % EVERY == 0, _rows(len(keys))
    priority = jax.vmap(lambda key: jax.random.uniform(key, (len(encoding.labels),)))(stream(keys, 0))
    is_set = priority >= jax.lax.top_k(priority, min(LABELS_SET, priority.shape[1]))[0][:, -1:]
    values = jax.vmap(encoding.random_codes, in_axes=(0, None))(stream(keys, 1), mean_features[0])
    drawn = setup.draw_labels(batch.frozen.controller, stream(keys, 2), values, is_set & intervened[:, None])
    codes = jnp.where(intervened[:, None], drawn, batch.data["codes"])

    nearby = neighbours(encoding, common, codes[rows])
    off_support = intervened.at[rows].min((nearby[0] != codes[rows]).any(1))
    changed = jax.nn.one_hot(priority.argmax(1)[rows], codes.shape[1]) * intervened[rows, None]
    others = jax.vmap(encoding.other_codes)(stream(batch.keys[rows], 3), codes[rows])
    return FakeLabels(codes, intervened, off_support, nearby, changed, jnp.where(changed, others, codes[rows]))


def common_rows(encoding: Encoding, codes: Table) -> Table:
    """A sample of the rows that have no rare pair of values or, if most rows have one, of the half with the fewest.

    It is repeated to a fixed length, so that another sample compiles no other step.
    """
    rows = thinned(codes)
    present = np.asarray(encoding.features(rows))[:, encoding.discrete]
    indicators = np.concatenate([present, 1 - present], axis=1)
    counts = indicators.T @ indicators
    is_rare = counts < RARE_PAIR * np.outer(counts.diagonal(), counts.diagonal()) / len(rows)
    rare_pairs = (indicators @ is_rare * indicators).sum(1)
    rows = rows[rare_pairs <= np.median(rare_pairs)]
    rows = distinct_rows(rows[:: math.ceil(len(rows) / COMMON_ROWS)])[0]
    return np.resize(rows, (COMMON_ROWS, rows.shape[1]))


def neighbours(encoding: Encoding, common: Table, codes: Codes) -> Float[Array, "2 n labels"]:
    """The nearest common row, and the nearest that has the values which the first lacks.

    For a bald woman they are a woman with hair and a bald man. For a common row, both are that row.
    """
    distances = jnp.abs(encoding.features(codes)[:, None] - encoding.features(common)[None])
    first = distances.sum(2).argmin(1)
    missed = jnp.take_along_axis(distances, first[:, None, None], axis=1)
    second = (distances * (1 + COVER_WEIGHT * missed)).sum(2).argmin(1)
    return jnp.asarray(common)[jnp.stack([first, second])]


def leaders(
    encoding: Encoding,
    mean_features: Float[Array, "1 features"],
    is_broad: Bool[Array, " labels"],
    labels: FakeLabels,
) -> Bool[Array, "2 rows"]:
    """Marks the neighbour with the rarest value that the other lacks, if that is a rare value of a broad label.

    The data cannot show what such a value does to features that never occur with it. Bald men have no long hair to
    lose, so a bald woman would keep hers. She must take after the bald man, and differ only as the labeler demands.
    """
    features = encoding.features(labels.codes[labels.rows])
    lacks = (
        jnp.stack([encoding.features(codes) != features for codes in labels.neighbours]) & encoding.discrete[None, None]
    )
    shares = jnp.where(lacks.any(0), jnp.where(features > 0, mean_features, 1 - mean_features), 1)
    rarest = shares.argmin(1)
    leads = (shares.min(1) < RARE_VALUE) & jnp.asarray(is_broad)[encoding.owner][rarest]
    return leads[None] & ~jnp.take_along_axis(lacks, rarest[None, :, None], axis=2)[..., 0]


def _rows(n: int) -> slice:
    return slice(None, None, math.gcd(n, EVERY))
