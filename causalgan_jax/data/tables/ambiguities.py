"""Values that can be read in two ways. Each is refused with the setting for either reading."""

import re
from collections.abc import Iterator, Sequence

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
_MIN_SPREAD_VALUES = 5
_MIN_ONE_HOT_ROWS = 20  # in fewer, columns exclude each other by chance


def looks_unknown(value: Value) -> bool:
    pattern, text = (_UNKNOWN_WORDS, value) if isinstance(value, str) else (_UNKNOWN_NUMBERS, f"{value:.12g}")
    return bool(pattern.fullmatch(text))


def blank_advice(column: Column) -> str:
    return f" If a blank means no, add '{column.name}=0' to data.blank." if column.blanks() else ""


def refuse_ambiguous_words(column: Column, conventions: Conventions) -> None:
    """For a column of words, before its kind is inferred: file names, `NA` as a code, and words that differ in case."""
    name = column.name
    words = [value for value in column.counts if isinstance(value, str) and truth(value) is None]
    if name in dict(conventions.listed) or 2 * sum(column.counts[word] for word in words) <= column.counts.total():
        return
    if all(map(has_image_suffix, words)):
        raise DataError(
            f"{name} holds file names, such as {column.spelling(words[0])[:60]!r}, and the image is not a label: "
            "take it out of the graph, since the image depends on every label anyway."
        )
    merged = sorted(map(column.spelling, column.counts))
    if "NA" in column.texts and "na" not in map(value_of, conventions.missing_texts(name)):
        rows = int(np.array([text == "NA" for text in column.texts])[column.positions].sum())
        if 4 * rows >= len(column.positions) or any(re.fullmatch("[A-Z]{2,5}", word) for word in merged):
            raise DataError(
                f"{name} has {column.tally()}, and 'NA' in {rows:,}. If that means 'not known', add '{name}=NA' to "
                f"data.missing; if it is a value, such as North America, add {_listing(name, [*merged, 'NA'])}."
            )
    for word in words:
        if not _is_one_word(spellings := sorted({re.sub(r"[\s_]+", " ", text) for text in column.spellings[word]})):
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
    yes_no = [at for at, label in enumerate(labels) if label == Binary(label.name)]
    with_zero, with_minus = (sum(no in columns[at].counts for at in yes_no) for no in (0.0, -1.0))
    for at, (column, label) in enumerate(zip(columns, labels, strict=True)):
        name, is_quantity = label.name, isinstance(label, Continuous | Ordinal)
        # Declaring classes accepts their values. Declaring a number says nothing of 999.
        accepted = dict(conventions.listed if is_quantity else conventions.kinds)
        if name in accepted or "" in conventions.missing_texts(name):
            continue
        # CelebA writes no as -1 throughout. CheXpert writes "uncertain" so, beside 0 and blanks.
        is_uncertain = with_zero > with_minus or (with_minus == 1 and column.blanks() > 0)
        uncertain = [-1.0] if is_uncertain and -1.0 in column.counts else []
        suspects = uncertain if at in yes_no else _unknowns(column, is_quantity)
        for value in suspects:
            text = column.spelling(value)
            keep = f"'{name}=' to data.missing" if is_quantity else f"'{name}={label.kind}' to data.types"
            for_all = f", or '{text}' for every label" if value else ""  # 0 is also every binary label's no
            raise DataError(
                f"{name} is {text!r} in {column.counts[value]:,} of {len(codes):,} rows. If that means 'not known', "
                f"add '{name}={text}' to data.missing{for_all}; if it is a value like the others, "
                f"add {keep}.{blank_advice(column) if at in yes_no else ''}"
            )
        if items := list_items([column.spelling(value) for value in column.counts if isinstance(value, str)]):
            raise DataError(
                f"The cells of {name} are lists. Name its items in the graph, each as a binary label "
                f"({', '.join(items[:12])}); or add '{name}={label.kind}' to data.types to make each "
                "combination a category."
            )
    flags = [at for at in yes_no if labels[at].name not in dict(conventions.kinds)]
    _refuse_one_hot([labels[at].name for at in flags], codes[:, flags])


def _listing(name: str, values: Sequence[str]) -> str:
    shown = "|".join(values) if len(values) <= _MAX_LISTED else f"{'|'.join(values[:3])}|...|{values[-1]}"
    return f"'{name}={Binary.kind if len(values) == 2 else 'categorical'}:{shown}' to data.types"


def _is_one_word(spellings: Sequence[str]) -> bool:
    """Male, male and MALE are one word. A and a, or AaBb and AABB, may be different classes."""
    word = spellings[0]
    usual = {word.lower(), word.upper(), word.capitalize(), word.title()}
    return len(spellings) == 1 or (len(word) > 2 and usual.issuperset(spellings))


def _unknowns(column: Column, is_quantity: bool) -> Iterator[Value]:
    """Words for "not known", and the usual codes for it where they lie far from the column's other numbers."""
    suspects = [value for value in column.counts if looks_unknown(value)]
    others = [value for value in column.counts.keys() - suspects if isinstance(value, float)]
    low, high = min(others, default=-np.inf), max(others, default=np.inf)
    for value in sorted(suspects, key=lambda value: -column.counts[value]):
        # A long tail may end in one 99, but seldom in several.
        margin = (high - low) * (0.25 if column.counts[value] > 1 else 2)
        if isinstance(value, str) or value < 0 <= low or value > high + margin or (value < low - margin and value < -1):
            yield value
    if is_quantity and _has_stray_zeros(column):
        yield 0.0


def _has_stray_zeros(column: Column) -> bool:
    """Whether zeros lie far below all other values, as among heights. Amounts spent reach down to theirs."""
    counts = {value: count for value, count in column.counts.items() if isinstance(value, float) and value}
    if 0.0 not in column.counts or len(counts) < _MIN_SPREAD_VALUES:
        return False
    values = np.array(list(counts))
    mean = np.average(values, weights=list(counts.values()))
    spread = np.sqrt(np.average(np.square(values - mean), weights=list(counts.values())))
    step = np.median(np.diff(np.sort(values)))
    return bool(mean > 3 * spread and values.min() > max(spread, 3 * step))


def _refuse_one_hot(names: Sequence[str], codes: Float32[np.ndarray, "rows flags"]) -> None:
    """As separate labels, the columns of a one-hot code would be drawn with none or several of them set."""
    codes = codes[~np.isnan(codes).any(1)]
    if len(codes) < _MIN_ONE_HOT_ROWS:
        return
    overlap, sizes = codes.T @ codes > 0, codes.sum(0, dtype=float)
    for seed in range(len(names)):
        members, free = [seed], ~overlap[seed] & (sizes > 0)
        while free.any():
            members.append(int(np.argmax(free * sizes)))
            free &= ~overlap[members[-1]]
        found = [names[at] for at in sorted(members)]
        # Two opposite columns may be cause and effect, unless they are named as `pandas.get_dummies` does it.
        are_dummies = len({name.rpartition("_")[0] or name for name in found}) == 1
        if sizes[members].sum() == len(codes) and (len(found) > 2 or are_dummies):
            raise DataError(
                f"Exactly one of {', '.join(found[:12])} is 1 in each row, so these columns are one label. Give it a "
                f"name in the graph in their place, such as 'class', and add {_listing('class', found)}. To keep them "
                "as separate labels, give each the type 'binary' there."
            )
