"""The kinds of label, and the translation between users' values and stored codes.

A *code* is a float32: the index of a category, or a continuous value in its own units.
"""

import bisect
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from causalgan_jax.errors import QueryError, did_you_mean, warn
from causalgan_jax.labels.names import canonical, visible
from causalgan_jax.labels.scale import Scale

# Words that mean 0 and 1 in any table or query.
FALSE_WORDS = frozenset({"0", "-1", "false", "no"})
TRUE_WORDS = frozenset({"1", "true", "yes"})
LARGEST = float(np.finfo(np.float32).max)
MAX_GROUPS = 40  # discrete labels by which a numeric one's bins are chosen


def _spelling(value: Any) -> str:
    """One spelling for 7, 7.0 and "7"."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return canonical(value)
    return str(int(number)) if number.is_integer() else str(number)


def _as_float32(value: Any) -> Any:
    """A float rounded to float32, as an array of samples holds it. Anything else is returned as it is."""
    return float(np.float32(value)) if isinstance(value, float) and abs(value) < LARGEST else value


@dataclasses.dataclass(frozen=True)
class Categorical:
    """One of a few values: all words, or all numbers."""

    kind: ClassVar[str] = "categorical"
    name: str
    categories: tuple[str, ...] | tuple[float, ...]

    @property
    def width(self) -> int:
        """How many numbers stand for the label at a network's input."""
        return len(self.categories)

    @property
    def discrete(self) -> bool:
        return True

    def code(self, value: Any) -> float:
        """The code of a value as a user gives it."""
        if isinstance(value, str) and visible(value) in self.categories:  # words may differ in case alone
            return float(self.categories.index(visible(value)))
        wanted = _spelling(value)
        spellings = [_spelling(category) for category in self.categories]
        if wanted not in spellings:
            spellings = [_spelling(_as_float32(category)) for category in self.categories]
        if spellings.count(wanted) != 1:
            cure = did_you_mean(str(value), map(str, self.categories))
            raise QueryError(f"{self.name} cannot be {value!r}: {cure}")
        return float(spellings.index(wanted))

    def codes(self, values: Sequence[Any]) -> list[float]:
        known = {value: self.code(value) for value in set(values)}
        return [known[value] for value in values]

    def bounds(self, value: Any) -> tuple[float, float]:
        """The lowest and highest code that agree with a piece of evidence."""
        code = self.code(value)
        return code, code

    def members(self, value: Any) -> list[float] | None:
        """The codes in a set of values, or in a range of numbers. None for a single value."""
        if isinstance(value, set | frozenset):
            return self.codes(list(value))
        ends = _ends(value)
        if ends is None or value in self.categories:
            return None
        low, high = self._code_range(ends)
        return [float(code) for code in range(len(self.categories)) if low <= code <= high]

    def _code_range(self, ends: Sequence[Any]) -> tuple[float, float]:
        """The first and the last code within a range of values."""
        if isinstance(self.categories[0], str):
            raise QueryError(f"The values of {self.name} have no order: give a set of them, such as {{'a', 'b'}}.")
        low, high = _range(self.name, ends)
        return bisect.bisect_left(self.categories, low), bisect.bisect_right(self.categories, high) - 1

    def values(self, codes: Float[np.ndarray, "*n"]) -> np.ndarray:
        """Codes as the user's own words or numbers."""
        return np.asarray(self.categories)[np.asarray(codes).astype(int)]

    def text(self, code: float) -> str:
        return str(self.categories[int(code)])

    def typical_codes(self) -> tuple[float, ...]:
        """The codes at which figures and metrics evaluate the label."""
        return tuple(map(float, range(len(self.categories))))


@dataclasses.dataclass(frozen=True)
class Binary(Categorical):
    """Yes or no, or one of two words such as `female` and `male`."""

    kind: ClassVar[str] = "binary"
    categories: tuple[str, ...] | tuple[float, ...] = (0, 1)

    @property
    def width(self) -> int:
        return 1

    def code(self, value: Any) -> float:
        if self.categories == (0, 1) and _spelling(value) in FALSE_WORDS | TRUE_WORDS:
            return float(_spelling(value) in TRUE_WORDS)
        return super().code(value)


@dataclasses.dataclass(frozen=True)
class Ordinal(Categorical):
    """Categories in rising order, such as mild, moderate and severe."""

    kind: ClassVar[str] = "ordinal"

    def _code_range(self, ends: Sequence[Any]) -> tuple[float, float]:
        if len(ends) != 2 or not isinstance(self.categories[0], str):
            return super()._code_range(ends)
        low = 0 if _is_open(ends[0]) else self.code(ends[0])
        high = math.inf if _is_open(ends[1]) else self.code(ends[1])
        if low > high:
            raise QueryError(f"{ends[0]!r} lies above {ends[1]!r} in {self.name}: give the lower end first.")
        return low, high


@dataclasses.dataclass(frozen=True)
class Continuous:
    """A number in the user's units, with the mean, standard deviation and rounded range of the training rows."""

    kind: ClassVar[str] = "continuous"
    name: str
    mean: float
    spread: float  # the standard deviation
    low: float
    high: float
    scale: Scale | None = dataclasses.field(default=None, repr=False)  # None in format 1

    @property
    def width(self) -> int:
        return 1

    @property
    def discrete(self) -> bool:
        return False

    def code(self, value: Any) -> float:
        return self.codes([value])[0]

    def codes(self, values: Sequence[Any]) -> list[float]:
        numbers = [_number(self.name, value, default=math.nan) for value in values]
        for value, number in zip(values, numbers, strict=True):
            if not abs(number) < LARGEST:
                raise QueryError(f"{self.name} cannot be {value!r}: give one finite number.")
        outside = [number for number in numbers if not self.low <= np.float32(number) <= self.high]
        if outside:
            warn(
                f"{self.name}={outside[0]:g} lies outside the observed range, {self.low:g} to {self.high:g}: "
                "the answer is an extrapolation."
            )
        return numbers

    def bounds(self, value: Any) -> tuple[float, float]:
        """A range is a pair or the text `LOW..HIGH`; an end that is None or left out is open."""
        ends = _ends(value)
        if ends is not None:
            return _range(self.name, ends)
        code = self.code(value)
        return code, code

    def members(self, value: Any) -> list[float] | None:
        """The codes in a set of values. None for a single value or a range."""
        if not isinstance(value, set | frozenset):
            return None
        codes = self.codes(list(value))
        self.require_mass(codes)
        return codes

    def has_mass(self, code: float) -> bool:
        return self.scale is not None and self.scale.has_mass(code)

    def require_mass(self, codes: Sequence[float]) -> None:
        """Refuses single values as an event, unless they have a probability of their own."""
        if not all(map(self.has_mass, codes)):
            raise QueryError(
                f"That one value of {self.name} has probability 0: give a range, as (low, high) or LOW..HIGH."
            )

    def values(self, codes: Float[np.ndarray, "*n"]) -> np.ndarray:
        return np.asarray(codes)

    def text(self, code: float) -> str:
        """Four digits, or more where the label varies little for its size, as a date does."""
        if not 1e-6 <= abs(code) < 1e15:
            return f"{code:.4g}"
        digits = max(4, 3 + math.floor(math.log10(abs(code))) - math.floor(math.log10(self.spread)))
        return np.format_float_positional(np.float32(code), digits, fractional=False, trim="-")

    def typical_codes(self) -> tuple[float, ...]:
        """One standard deviation below and above the mean, within the range."""
        return max(self.mean - self.spread, self.low), min(self.mean + self.spread, self.high)


@dataclasses.dataclass(frozen=True)
class Count(Continuous):
    """A whole number, 0 or more."""

    kind: ClassVar[str] = "count"

    def require_mass(self, codes: Sequence[float]) -> None:
        super().require_mass([code for code in codes if not code.is_integer()])

    def text(self, code: float) -> str:
        return f"{code:.8g}"

    def typical_codes(self) -> tuple[float, ...]:
        low, high = super().typical_codes()
        return float(math.floor(low)), float(math.ceil(high))


Label = Binary | Categorical | Ordinal | Continuous | Count
KINDS: dict[str, type[Label]] = {kind.kind: kind for kind in (Binary, Categorical, Ordinal, Count, Continuous)}


def with_scales(
    labels: Sequence[Label], codes: Float[np.ndarray, "rows labels"], weights: Float[np.ndarray, " rows"] | None = None
) -> tuple[Label, ...]:
    """The labels, each numeric one with the statistics of these rows, under any sampling weights. NaN is a gap."""
    discrete = [column for label, column in zip(labels, codes.T, strict=True) if label.discrete]
    groups = [np.nan_to_num(column, nan=-1) for column in discrete[:MAX_GROUPS]]

    def measured(label: Continuous, column: np.ndarray) -> Continuous:
        known = ~np.isnan(column)
        values = column[known].astype(np.float64)
        known_weights = None if weights is None else weights[known]
        scale = Scale.of_column(values, [group[known] for group in groups], weights=known_weights)
        mean = float(np.average(values, weights=known_weights))
        std = math.sqrt(np.average(np.square(values - mean), weights=known_weights))
        return type(label)(label.name, mean, std or 1.0, *scale.limits(values), scale)

    return tuple(
        measured(label, column) if isinstance(label, Continuous) else label
        for label, column in zip(labels, codes.T, strict=True)
    )


def to_json(label: Label) -> dict[str, Any]:
    return {"kind": label.kind, **dataclasses.asdict(label)}


def from_json(record: dict[str, Any]) -> Label:
    def tupled(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

    fields = tupled(record)
    if fields.get("scale"):
        fields["scale"] = Scale(**tupled(fields["scale"]))
    return KINDS[fields.pop("kind")](**fields)


def _ends(value: Any) -> Sequence[Any] | None:
    """The ends of a range, which is a pair or the text `LOW..HIGH`. None for anything else."""
    ends = value.split("..") if isinstance(value, str) and ".." in value else value
    return ends if isinstance(ends, tuple | list) else None


def _range(name: str, ends: Sequence[Any]) -> tuple[float, float]:
    if len(ends) == 2:
        low = _number(name, ends[0], default=-math.inf)
        high = _number(name, ends[1], default=math.inf)
        if low < high:
            return low, high
    raise QueryError(f"{tuple(ends)!r} is no range for {name}: give (low, high) with low below high.")


def _is_open(end: Any) -> bool:
    return end is None or (isinstance(end, str) and not end.strip())


def _number(name: str, value: Any, *, default: float) -> float:
    try:
        return default if _is_open(value) else float(value)
    except (TypeError, ValueError):
        raise QueryError(f"{name} cannot be {value!r}: give one number.") from None
