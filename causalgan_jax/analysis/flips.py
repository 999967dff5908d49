"""The search for interventions that flip a classifier's decision for one individual."""

import collections
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from causalgan_jax.labels.kinds import Continuous, Count, Label, Ordinal

GRID = 16  # values of a number that are tried at once, in one direction
MAX_LABELS = 3  # in one intervention
MAX_COMBINATIONS = 256  # of each size above one
MAX_FLIPS = 16  # that are refined and reported

Do = dict[int, float]  # a label's position -> its new code


class Trial(NamedTuple):
    """An intervention, and what the classifier made of it."""

    do: Do
    score: float
    progress: float  # of the score, toward the other decision
    is_flipped: bool


class Search(NamedTuple):
    """`attempt` tries interventions on the individual, whose own codes are `start`."""

    labels: Sequence[Label]
    start: Sequence[float]
    attempt: Callable[[list[Do]], list[Trial]]

    def flips(self, indices: Sequence[int]) -> list[Trial]:
        """The flips that set the fewest of these labels, nearest first."""
        singles = self.attempt([{index: code} for index in indices for code in self._other_codes(index)])
        trials = singles
        for size in range(2, min(MAX_LABELS, len(indices)) + 1):
            if any(trial.is_flipped for trial in trials):
                break
            trials = self.attempt(_combinations(singles, size))
        nearest: dict[frozenset[tuple[int, float]], Trial] = {}
        for trial in self._nearest_first([trial for trial in trials if trial.is_flipped]):
            nearest.setdefault(self._directions(trial.do), trial)
        return self._nearest_first([self._shrunk(trial) for trial in list(nearest.values())[:MAX_FLIPS]])

    def distance(self, do: Do) -> float:
        """Each number counts its standard deviations, each ordinal label its steps, and any other label 1."""
        total = 0.0
        for index, code in do.items():
            label = self.labels[index]
            change = abs(code - self.start[index])
            if isinstance(label, Continuous):
                total += change / label.spread
            else:
                total += change if isinstance(label, Ordinal) else 1
        return total

    def _nearest_first(self, trials: list[Trial]) -> list[Trial]:
        return sorted(trials, key=lambda trial: (self.distance(trial.do), -trial.progress))

    def _other_codes(self, index: int) -> list[float]:
        """Every other category, or a grid from each end of a number's range to the individual's value."""
        label = self.labels[index]
        start = self.start[index]
        if not isinstance(label, Continuous):
            return [code for code in label.typical_codes() if code != start]
        grids = [[end, *_between(label, end, start)] for end in (label.low, label.high)]
        # The ends come first, so that they are the first to be combined if the scores do not tell them apart.
        codes = dict.fromkeys(itertools.chain.from_iterable(itertools.zip_longest(*grids)))
        return [code for code in codes if code is not None and np.float32(code) != np.float32(start)]

    def _directions(self, do: Do) -> frozenset[tuple[int, float]]:
        """Equal for interventions that differ only in how far they move ordered labels."""
        return frozenset(
            (index, code > self.start[index] if isinstance(self.labels[index], Continuous | Ordinal) else code)
            for index, code in do.items()
        )

    def _shrunk(self, flip: Trial) -> Trial:
        """Moves each number in turn back toward the individual's value, as far as the decision stays flipped."""
        for index in flip.do:
            label = self.labels[index]
            unflipped = self.start[index]
            while isinstance(label, Continuous) and (codes := _between(label, unflipped, flip.do[index])):
                for trial in self.attempt([flip.do | {index: code} for code in codes]):
                    if trial.is_flipped:
                        flip = trial
                        break
                    unflipped = trial.do[index]
        return flip


def _between(label: Continuous, first: float, last: float) -> list[float]:
    """Round values strictly between two, in order and within the label's range.

    A count's are whole. Other numbers have steps of at most a hundredth of their standard deviation.
    """
    decimals = 0 if isinstance(label, Count) else 2 - math.floor(math.log10(label.spread))
    ends = np.clip([first, last], label.low, label.high)
    grid = np.linspace(ends[0], ends[1], GRID + 2).round(decimals)
    low, high = np.sort(np.array([first, last], np.float32))
    codes = grid.astype(np.float32)
    is_between = (low < codes) & (codes < high) & (label.low <= codes) & (codes <= label.high)
    return list(dict.fromkeys(grid[is_between].tolist()))


def _combinations(singles: list[Trial], size: int) -> list[Do]:
    """Interventions on `size` labels, from the single ones that made the most progress."""
    by_label = collections.defaultdict(list)
    for trial in sorted(singles, key=lambda trial: -trial.progress):
        by_label[next(iter(trial.do))].append(trial.do)
    # Every label's best value comes before any label's second best.
    moves = [do for tier in itertools.zip_longest(*by_label.values()) for do in tier if do]
    combined = (
        dict(sorted(item for do in (*others, move) for item in do.items()))
        for place, move in enumerate(moves)
        for others in itertools.combinations([do for do in moves[:place] if do.keys() != move.keys()], size - 1)
    )
    return list(itertools.islice((do for do in combined if len(do) == size), MAX_COMBINATIONS))
