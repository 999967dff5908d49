"""The labels of a generated batch. Some are drawn under a random do(), to reach combinations that the data lacks."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.shapes import Codes
from causalgan_jax.generators.shared.recipe import Setup
from causalgan_jax.labels.balance import RARE_VALUE
from causalgan_jax.labels.encoding import Encoding, thinned
from causalgan_jax.labels.pairs import lacking_pairs
from causalgan_jax.labels.support import distinct_rows
from causalgan_jax.stage import Batch, stream

EVERY = 4  # one generated example in so many is intervened on
LABELS_SET = 2  # in such an example; with two, rare pairs such as woman and mustache come up often
COMMON_ROWS = 2048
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
    encoding = setup.generator.encoding
    keys = stream(batch.keys, 1)
    intervened = batch.positions % EVERY == 0

    # The labels with the highest random priority are set.
    priority = jax.vmap(lambda key: jax.random.uniform(key, (len(encoding.labels),)))(stream(keys, 0))
    highest, _ = jax.lax.top_k(priority, min(LABELS_SET, priority.shape[1]))
    is_set = (priority >= highest[:, -1:]) & intervened[:, None]
    values = jax.vmap(encoding.random_codes, in_axes=(0, None))(stream(keys, 1), mean_features[0])
    drawn = setup.draw_labels(batch.frozen.controller, stream(keys, 2), values, is_set)
    codes = jnp.where(intervened[:, None], drawn, batch.data["codes"])

    rows = _rows(len(keys))
    nearby = neighbours(encoding, common, codes[rows])
    is_uncommon = (nearby[0] != codes[rows]).any(1)
    off_support = intervened.at[rows].min(is_uncommon)  # the minimum of booleans is their conjunction

    changed = jax.nn.one_hot(priority.argmax(1)[rows], codes.shape[1]) * intervened[rows, None]
    other_codes = jax.vmap(encoding.other_codes)(stream(batch.keys[rows], 3), codes[rows])
    paired_codes = jnp.where(changed, other_codes, codes[rows])
    return FakeLabels(codes, intervened, off_support, nearby, changed, paired_codes)


def common_rows(encoding: Encoding, codes: Table) -> Table:
    """A sample of the rows with no pair of values that the table all but lacks, or of the half with the fewest.

    It is repeated to a fixed length, so that another sample compiles no other step.
    """
    rows = thinned(codes)
    present = np.asarray(encoding.features(rows))[:, encoding.discrete]
    indicators = np.concatenate([present, 1 - present], axis=1)
    lacking_in_row = (indicators @ lacking_pairs(indicators) * indicators).sum(1)
    rows = rows[lacking_in_row <= np.median(lacking_in_row)]
    rows, _ = distinct_rows(rows[:: math.ceil(len(rows) / COMMON_ROWS)])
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
    differs = jnp.stack([encoding.features(codes) != features for codes in labels.neighbours])
    lacks = differs & encoding.discrete[None, None]
    value_shares = jnp.where(features > 0, mean_features, 1 - mean_features)
    lacked_shares = jnp.where(lacks.any(0), value_shares, 1)
    rarest = lacked_shares.argmin(1)
    has_leader = (lacked_shares.min(1) < RARE_VALUE) & jnp.asarray(is_broad)[encoding.owner][rarest]
    has_rarest = ~jnp.take_along_axis(lacks, rarest[None, :, None], axis=2)[..., 0]
    return has_leader[None] & has_rarest


def _rows(n: int) -> slice:
    return slice(None, None, math.gcd(n, EVERY))
