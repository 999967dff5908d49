"""Real pairs: two images of one person that differ mainly by their labels, such as one face under two lights."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int

from causalgan_jax.generators.editor.groups import Examples, Groups
from causalgan_jax.generators.editor.terms import Terms

CANDIDATES = 4  # among an image's person's others
TRIED_IMAGES = 2048
THUMBNAIL_SIDE = 16
MIN_IMAGES_FOR_EACH_TERM = 5
MIN_EXPLAINED = 0.5  # of the variance among one person's images. With less, a partner's pose would blur the edits.


class Pairs(NamedTuple):
    partners: Int[np.ndarray, "groups size"]  # among the examples
    paired: Bool[np.ndarray, "groups size"]
    wanted: Float32[np.ndarray, "groups size labels"]  # the partner's labels, or else as the group had them


def real_pairs(terms: Terms, examples: Examples, groups: Groups, seed: int) -> Pairs | None:
    """A partner for each member whose person also appears with another value of a label that its group changes.

    None unless the labels explain most of the differences among one person's images.
    """
    if examples.people is None or _explained(terms, examples) < MIN_EXPLAINED:
        return None
    order = np.argsort(examples.people, kind="stable")
    people = examples.people[groups.members, None]
    first, end = (np.searchsorted(examples.people[order], people, side) for side in ("left", "right"))
    candidates = order[np.random.default_rng(seed).integers(first, end, (*groups.members.shape, CANDIDATES))]

    is_complete = ~np.isnan(examples.codes).any(1)
    differs = examples.codes[candidates] != examples.codes[groups.members, None]
    is_useful = (differs & ~np.isnan(groups.wanted)[:, None, None]).any(3) & is_complete[candidates]
    partners = np.take_along_axis(candidates, is_useful.argmax(2)[..., None], 2)[..., 0]
    paired = is_useful.any(2) & is_complete[groups.members]
    return Pairs(partners, paired, np.where(paired[..., None], examples.codes[partners], groups.wanted[:, None]))


def _explained(terms: Terms, examples: Examples) -> float:
    """The adjusted R^2 of the labels for thumbnails, within people."""
    assert examples.people is not None
    _, rows = np.unique(examples.images, return_index=True)
    rows = rows[~np.isnan(examples.codes[rows]).any(1)]
    rows = rows[np.argsort(examples.people[rows], kind="stable")][:TRIED_IMAGES]
    _, person, counts = np.unique(examples.people[rows], return_inverse=True, return_counts=True)
    freedom = len(rows) - len(counts)
    if freedom < MIN_IMAGES_FOR_EACH_TERM * terms.count:
        return 0

    def within_people(values: np.ndarray) -> np.ndarray:
        values = np.reshape(values, (len(rows), -1)).astype(np.float64)
        means = np.add.reduceat(values, np.cumsum(counts) - counts) / counts[:, None]
        return values - means[person]

    stride = examples.pixels.shape[1] // THUMBNAIL_SIDE
    thumbnails = within_people(examples.pixels[examples.images[rows], ::stride, ::stride])
    design = within_people(np.asarray(terms(examples.codes[rows])))
    residuals = thumbnails - design @ np.linalg.lstsq(design, thumbnails)[0]
    unexplained = (np.square(residuals).sum() + 1) / (np.square(thumbnails).sum() + 1)
    return float(1 - unexplained * freedom / (freedom - terms.count))
