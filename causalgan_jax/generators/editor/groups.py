"""The editor's training examples: groups of images with about the same labels, which all get the same edit."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int, UInt8

from causalgan_jax.labels.kinds import Label

GROUP_SIZE = 4
GROUPS = 2**15  # in an epoch
ROUNDS = 128  # in each of which the rows are sorted anew, for one label
MAX_ROWS = 20_000  # in a round
BINS = 8  # of equal counts, which stand for a numeric label's values
SEVERAL_SHARE = 0.35  # of the groups take all the labels of another real row, and not only one
CANDIDATES = 4  # for that row, of which the most similar is taken
UNKNOWN = -1  # the bin of a gap


class Examples(NamedTuple):
    """One epoch of the training images."""

    pixels: UInt8[np.ndarray, "images side side channels"]  # of all images
    images: Int[np.ndarray, " n"]  # the place of each example in `pixels`
    codes: Float32[np.ndarray, "n labels"]  # NaN for a gap
    filled: Float32[np.ndarray, "n labels"]  # with the gaps drawn from the controller
    people: Int[np.ndarray, " n"] | None = None  # equal for the images of one person


class Groups(NamedTuple):
    members: Int[np.ndarray, "groups size"]  # among the examples
    wanted: Float32[np.ndarray, "groups labels"]  # the new value of each label, or NaN where it stays


def drawn_groups(labels: tuple[Label, ...], codes: Float32[np.ndarray, "n labels"], seed: int) -> Groups:
    """Every label is edited equally often, and from each of its values equally often."""
    random = np.random.default_rng(seed)
    bins = np.stack([_binned(label, column) for label, column in zip(labels, codes.T, strict=True)], axis=1)
    editable = np.flatnonzero((bins != UNKNOWN).any(0))
    edited = np.resize(editable, max(ROUNDS, len(editable))).tolist()
    rounds = [_round(codes, bins, index, GROUPS // len(edited), random) for index in edited]
    return Groups(*map(np.concatenate, zip(*rounds, strict=True)))


def _round(
    codes: Float32[np.ndarray, "n labels"],
    bins: Int[np.ndarray, "n labels"],
    index: int,
    count: int,
    random: np.random.Generator,
) -> Groups:
    """Groups that edit one label. Sorted by it and then by the others, neighbouring rows have about the same labels."""
    shuffled = random.permutation(len(bins))
    rows = shuffled[np.argsort(bins[shuffled, index] == UNKNOWN, kind="stable")[:MAX_ROWS]]
    rows = rows[np.lexsort([*random.permutation(bins[rows].T), bins[rows, index]])]
    values, starts, sizes = np.unique(bins[rows, index], return_index=True, return_counts=True)

    old = random.integers(len(values), size=count)
    first = random.integers(sizes[old].clip(GROUP_SIZE) - GROUP_SIZE + 1)
    members = rows[starts[old, None] + (first[:, None] + np.arange(GROUP_SIZE)) % sizes[old, None]]
    own_bins = bins[members[:, 0]]

    # The new value is any other known one, as a real row has it.
    is_old = np.arange(len(values)) == old[:, None]
    preference = random.random(is_old.shape) - is_old - 2 * (values == UNKNOWN)
    new = preference.argmax(1)[:, None]
    candidates = rows[starts[new] + random.integers(sizes[new], size=(count, CANDIDATES))]
    differences = (bins[candidates] != own_bins[:, None]).sum(2)
    donors = candidates[np.arange(count), differences.argmin(1)]

    changes = (bins[donors] != own_bins) & (random.random((count, 1)) < SEVERAL_SHARE)
    changes[:, index] = True
    return Groups(members, np.where(changes, codes[donors], np.float32(np.nan)))


def _binned(label: Label, column: Float32[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    is_known = ~np.isnan(column)
    if not label.discrete and is_known.any():
        column = np.searchsorted(np.quantile(column[is_known], np.arange(1, BINS) / BINS), column)
    return np.where(is_known, column, UNKNOWN).astype(np.int32)
