"""Values that can be read in two ways. Each is refused with the setting for either reading."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float32

from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.images.decoding import has_image_suffix
from causalgan_jax.data.tables.cells import Column, Value, truth, value_of
from causalgan_jax.data.tables.derived import list_items
from causalgan_jax.errors import DataError
from causalgan_jax.labels.kinds import Binary, Continuous, Label, Ordinal

_UNKNOWN_WORDS = re.compile(
    r"unk(nown)?|uncertain|unsure|unclear|missing|refused|un(specified|determined)"
    r"|(not|don.?t)_(known?|available|recorded|reported|specified|stated)"
)
# The codes that surveys and registries use for "refused", "not asked" and "not known".
_UNKNOWN_NUMBERS = re.compile(r"-[189]|-?(77+|88+|9+[789](\.9+)?)")
_MAX_LISTED = 100  # values that a message spells out
_MIN_NONZERO_VALUES = 5
_MIN_ONE_HOT_ROWS = 20  # in fewer, columns exclude each other by chance


def looks_unknown(value: Value) -> bool:
    if isinstance(value, str):
        return bool(_UNKNOWN_WORDS.fullmatch(value))
    return bool(_UNKNOWN_NUMBERS.fullmatch(f"{value:.12g}"))


def blank_advice(column: Column) -> str:
    return f" If a blank means no, add '{column.name}=0' to data.blank." if column.blanks() else ""


def refuse_ambiguous_words(column: Column, conventions: Conventions) -> None:
    """For a column of words, before its kind is inferred: file names, `NA` as a code, and words that differ in case."""
    name = column.name
    words = [value for value in column.counts if isinstance(value, str) and truth(value) is None]
    is_mostly_words = 2 * sum(column.counts[word] for word in words) > column.counts.total()
    if name in dict(conventions.listed) or not is_mostly_words:
        return
    if all(map(has_image_suffix, words)):
        raise DataError(
            f"{name} holds file names, such as {column.spelling(words[0])[:60]!r}, and the image is not a label: "
            "take it out of the graph, since the image depends on every label anyway."
        )
    merged = sorted(map(column.spelling, column.counts))
    if "NA" in column.texts and "na" not in map(value_of, conventions.missing_texts(name)):
        rows = int(np.array([text == "NA" for text in column.texts])[column.positions].sum())
        is_common = 4 * rows >= len(column.positions)
        is_among_abbreviations = any(re.fullmatch("[A-Z]{2,5}", word) for word in merged)
        if is_common or is_among_abbreviations:
            raise DataError(
                f"{name} has {column.tally()}, and 'NA' in {rows:,}. If that means 'not known', add '{name}=NA' to "
                f"data.missing; if it is a value, such as North America, add {_listing(name, [*merged, 'NA'])}."
            )
    for word in words:
        spellings = sorted({re.sub(r"[\s_]+", " ", text) for text in column.spellings[word]})
        if not _is_one_word(spellings):
            apart = sorted({text for value in column.counts for text in column.spellings[value]})
            raise DataError(
                f"{name} has {spellings[0]!r} and {spellings[1]!r}, which differ only in case. To keep them apart, add "
                f"{_listing(name, apart)}; to take them for one value, add {_listing(name, merged)}."
            )


def refuse_ambiguous_labels(
    columns: Sequence[Column],
    labels: Sequence[Label],
    codes: Float32[np.ndarray, "rows labels"],
    conventions: Conventions,
) -> None:
    """Checks the labels, once their kinds are known, for codes that mean "not known", lists and one-hot columns."""
    yes_no = [at for at, label in enumerate(labels) if _is_yes_no(label)]
    with_zero = sum(0.0 in columns[at].counts for at in yes_no)
    with_minus_one = sum(-1.0 in columns[at].counts for at in yes_no)
    for column, label in zip(columns, labels, strict=True):
        # A declared kind accepts the values of classes. For a quantity it leaves open what 999 means.
        accepted = dict(conventions.listed if _is_quantity(label) else conventions.kinds)
        if label.name in accepted or "" in conventions.missing_texts(label.name):
            continue
        if _is_yes_no(label):
            # CelebA writes -1 for no in every column. CheXpert writes it for "uncertain", beside 0 and blanks.
            may_be_uncertain = with_zero > with_minus_one or (with_minus_one == 1 and column.blanks() > 0)
            if may_be_uncertain and -1.0 in column.counts:
                raise _may_mean_unknown(column, label, -1.0)
        elif (suspect := _suspected_unknown(column, label)) is not None:
            raise _may_mean_unknown(column, label, suspect)
        if items := list_items([column.spelling(value) for value in column.counts if isinstance(value, str)]):
            raise DataError(
                f"The cells of {label.name} are lists. Name its items in the graph, each as a binary label "
                f"({', '.join(items[:12])}); or add '{label.name}={label.kind}' to data.types to make each "
                "combination a category."
            )
    flags = [at for at in yes_no if labels[at].name not in dict(conventions.kinds)]
    _refuse_one_hot([labels[at].name for at in flags], codes[:, flags])


def _is_yes_no(label: Label) -> bool:
    """Whether it is binary, with no categories of its own such as "cat" and "dog"."""
    return label == Binary(label.name)


def _is_quantity(label: Label) -> bool:
    return isinstance(label, Continuous | Ordinal)


def _may_mean_unknown(column: Column, label: Label, value: Value) -> DataError:
    name = label.name
    text = column.spelling(value)
    for_all = f", or '{text}' for every label" if value else ""  # 0 is also every binary label's no
    keep = f"'{name}=' to data.missing" if _is_quantity(label) else f"'{name}={label.kind}' to data.types"
    return DataError(
        f"{name} is {text!r} in {column.counts[value]:,} of {len(column.positions):,} rows. If that means 'not known', "
        f"add '{name}={text}' to data.missing{for_all}; if it is a value like the others, "
        f"add {keep}.{blank_advice(column) if _is_yes_no(label) else ''}"
    )


def _listing(name: str, values: Sequence[str]) -> str:
    shown = "|".join(values) if len(values) <= _MAX_LISTED else f"{'|'.join(values[:3])}|...|{values[-1]}"
    return f"'{name}={Binary.kind if len(values) == 2 else 'categorical'}:{shown}' to data.types"


def _is_one_word(spellings: Sequence[str]) -> bool:
    """Male, male and MALE are one word. A and a, or AaBb and AABB, may be different classes."""
    word = spellings[0]
    usual = {word.lower(), word.upper(), word.capitalize(), word.title()}
    return len(spellings) == 1 or (len(word) > 2 and usual.issuperset(spellings))


def _suspected_unknown(column: Column, label: Label) -> Value | None:
    """A word for "not known", or one of the usual codes for it that lies far from the column's other numbers."""
    suspects = [value for value in column.counts if looks_unknown(value)]
    others = [value for value in column.counts.keys() - suspects if isinstance(value, float)]
    low = min(others, default=-np.inf)
    high = max(others, default=np.inf)
    for value in sorted(suspects, key=lambda value: -column.counts[value]):
        if isinstance(value, str):
            return value
        # A long tail may end in one 99, but seldom in several.
        margin = (high - low) * (0.25 if column.counts[value] > 1 else 2)
        is_far = value > high + margin or value < min(low - margin, -1)
        if value < 0 <= low or is_far:
            return value
    return 0.0 if _is_quantity(label) and _has_stray_zeros(column) else None


def _has_stray_zeros(column: Column) -> bool:
    """Whether zeros lie far below all other values, as among heights. Among amounts spent, they do not."""
    counts = {value: count for value, count in column.counts.items() if isinstance(value, float) and value}
    if 0.0 not in column.counts or len(counts) < _MIN_NONZERO_VALUES:
        return False
    values = np.array(list(counts))
    mean = np.average(values, weights=list(counts.values()))
    std = np.sqrt(np.average(np.square(values - mean), weights=list(counts.values())))
    step = np.median(np.diff(np.sort(values)))
    return bool(mean > 3 * std and values.min() > max(std, 3 * step))


def _refuse_one_hot(names: Sequence[str], codes: Float32[np.ndarray, "rows flags"]) -> None:
    """As separate labels, the columns of a one-hot code would be drawn with none or several of them set."""
    codes = codes[~np.isnan(codes).any(1)]
    if len(codes) < _MIN_ONE_HOT_ROWS:
        return
    overlap = codes.T @ codes > 0
    sizes = codes.sum(0, dtype=float)
    for first in range(len(names)):
        # Greedily adds the commonest column that is never 1 together with a member.
        members = [first]
        is_disjoint = ~overlap[first] & (sizes > 0)
        while is_disjoint.any():
            members.append(int(np.argmax(is_disjoint * sizes)))
            is_disjoint &= ~overlap[members[-1]]
        titles = [names[at] for at in sorted(members)]
        # Two opposite columns may be cause and effect, unless they are named as `pandas.get_dummies` does it.
        are_dummies = len({title.rpartition("_")[0] or title for title in titles}) == 1
        if sizes[members].sum() == len(codes) and (len(titles) > 2 or are_dummies):
            raise DataError(
                f"Exactly one of {', '.join(titles[:12])} is 1 in each row, so these columns are one label. Give it a "
                f"name in the graph in their place, such as 'class', and add {_listing('class', titles)}. To keep them "
                "as separate labels, give each the type 'binary' there."
            )
