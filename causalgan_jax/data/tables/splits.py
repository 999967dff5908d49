"""Which rows are held out. A column that may be the split is either understood or refused, and never ignored."""

import os
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from causalgan_jax.data.images.decoding import has_image_suffix
from causalgan_jax.data.tables.cells import truth, value_of
from causalgan_jax.data.tables.table import Table, distinct_texts, row_texts, words_in
from causalgan_jax.errors import DataError, did_you_mean
from causalgan_jax.labels.names import canonical

SPLIT_TITLES = frozenset({"split", "splits", "partition"})
TRAINING_SPLITS = frozenset({"train", "training", "trn", "tr", "trainval"})
HELD_OUT_SPLITS = frozenset(
    {"valid", "validation", "validate", "validating", "val", "va", "dev", "devel", "development", "tune", "tuning"}
    | {"calibration", "test", "testing", "tst", "te", "eval", "evaluate", "evaluation"}
    | {"holdout", "heldout", "held", "hold"}
)
MAX_SPLITS = 20

# Words that suggest a split wherever they stand. Abbreviations such as TR and VA may be places.
_TRAIN = "train(?:ing|val)?"
_TEST = "test(?:ing)?|hold_?out|held_?out"
_PLAIN_WORD = re.compile(rf"(?:{_TRAIN}|{_TEST}|val|valid|validation|dev|eval)(?:set)?(?![a-z])", re.IGNORECASE)
# Titles of yes/no columns. `is_train` says what yes means; `training` or `test` may be a treatment or a result.
_CLEAR_FLAG = re.compile(rf"(?:is|in|for)_(?:(?P<train>{_TRAIN})|{_TEST})(?:_(?:set|split|img|image|data))?")
_FLAG = re.compile(rf"(?:(?:is|in|for)_)?(?:{_PLAIN_WORD.pattern}_?)+(?:set|img|image|data|flag)?")
_VAGUE_TITLES = ("set", "subset", "dataset", "data_set", "usage", "fold")


class Split(NamedTuple):
    held_out: Bool[np.ndarray, " rows"]
    origin: str  # in words, or "" if there is no split


def is_held_out(name: str) -> bool | None:
    """None for a name that is no split's.

    >>> [is_held_out(name) for name in ("train_val", "PublicTest", "not_train", "train+test", "1")]
    [False, True, True, None, None]
    """
    words = {word.removesuffix("set") for word in words_in(name)}
    if words & {"no", "not", "non"}:
        return True if words & TRAINING_SPLITS else None
    if words & TRAINING_SPLITS:
        return None if words & {"test", "testing"} else False
    return True if words & HELD_OUT_SPLITS else None


def may_hold_split(title: str, cells: Sequence[str]) -> bool:
    """Whether a column's title and first cells leave it possible that it is the split."""
    is_blank = not "".join(cells).strip()
    return _has_split_title(title) or is_blank or any(map(_has_plain_word, set(cells)))


def read_split(table: Table, names: Sequence[str], setting: str) -> Split:
    """Follows `data.split`. If that is empty, the split is in a column that is no label, or else in the paths."""
    no_split = Split(np.zeros(len(table), bool), "")
    if setting:
        return no_split if canonical(setting) == "none" else _by_setting(table, setting)
    columns = table.other_columns(names)
    candidates = [column for column in columns if _is_split(column)]
    candidates = [column for column in candidates if canonical(column.name) == "split"] or candidates
    splits = [_by_column(table, column) for column in candidates]
    splits = splits or [split for column in columns if (split := _by_paths(table, column))]
    for other in splits[1:]:
        if not np.array_equal(other.held_out, splits[0].held_out):
            raise DataError(
                f"{table.name} has two splits that differ, in {splits[0].origin} and in {other.origin}: "
                "set data.split to the name of the right column."
            )
    return splits[0] if splits else no_split


def held_out_by_path(paths: Sequence[str]) -> list[bool | None]:
    """The split that each path's folders name, below those that all paths share, or that begins its file's name."""
    paths = [path.replace("\\", "/") for path in paths]
    shared = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071
    places = []
    for path in paths:
        *folders, name = path[shared:].split("/")
        prefix = name.partition(".")[0].rstrip("0123456789") if _PLAIN_WORD.match(name) else ""
        places.append((*folders, prefix))
    sides = {name: is_held_out(name) for name in set().union(*places) if _has_plain_word(name)}
    if False not in sides.values():
        # With no training split beside them, `Val_Kilmer/` and `test_tube.png` are ordinary names.
        sides = {name: side for name, side in sides.items() if _PLAIN_WORD.fullmatch("".join(words_in(name)))}
    return [next((sides[name] for name in place if name in sides), None) for place in places]


def _has_plain_word(text: str) -> bool:
    words = words_in(text)
    return any(map(_PLAIN_WORD.fullmatch, ["".join(words), *words]))


def _has_split_title(title: str) -> bool:
    words = words_in(title)
    name = "_".join(words)
    return bool(SPLIT_TITLES.intersection(words) or name in _VAGUE_TITLES or _FLAG.fullmatch(name))


def _is_split(column: pd.Series) -> bool:
    if canonical(column.name) == "split":
        return True
    words = words_in(str(column.name))
    title = "_".join(words)
    if (pd.api.types.is_numeric_dtype(column) and not _has_split_title(title)) or column.nunique() > MAX_SPLITS:
        return False
    texts = distinct_texts(column)[1]
    filled = [text for text in texts if text]
    if not filled or any(map(_is_path, filled)):
        return False
    is_flag = _FLAG.fullmatch(title) and all(_flag(text) is not None for text in filled)
    if SPLIT_TITLES.intersection(words) or is_flag:
        return True
    sides = {is_held_out(text) for text in filled if _has_plain_word(text)}
    if title in _VAGUE_TITLES:
        is_coded = title != "fold" and len(filled) > 1 and _values(filled) <= {0, 1, 2, 3}
        return bool(sides) or is_coded or None not in map(is_held_out, filled)
    marks_test_rows = len(texts) == 2 and len(filled) == 1 and sides == {True}
    return {True, False} <= sides or marks_test_rows


def _by_column(table: Table, column: pd.Series) -> Split:
    positions, texts = distinct_texts(column)
    words = words_in(str(column.name))
    counts = np.bincount(positions)
    commonest = texts[counts.argmax()]
    sides = list(map(is_held_out, texts))
    # As in CelebA, where 0 trains. With 0 and 1 alone, CUB-200 and others mean the opposite.
    is_numbered = bool(SPLIT_TITLES.intersection(words)) and _values(texts) in ({0}, {0, 2}, {0, 1, 2})
    if flag := _CLEAR_FLAG.fullmatch("_".join(words)):
        yes_means_training = bool(flag["train"])
        sides = [None if yes is None else yes != yes_means_training for yes in map(_flag, texts)]
    elif is_numbered and value_of(commonest) == 0:
        sides = [value_of(text) != 0 for text in texts]
    if None in sides:
        at = sides.index(None)
        tally = ", ".join(f"{texts[each][:30]!r} in {counts[each]:,} rows" for each in np.argsort(-counts)[:4])
        training = [text for text, side in zip(texts, sides, strict=True) if side is False]
        example = "|".join(training or ["0" if is_numbered else commonest])
        place = table.place(np.argmax(positions == at))
        raise DataError(
            f"{column.name!r} looks like the split, but {texts[at][:30]!r} in {place} does not say whether the row is "
            f"for training. It has {tally}. Name the training values: if they are {example!r}, set "
            f"data.split='{column.name}={example}', which holds out the rest. Or set data.split=none to train on all."
        )
    return Split(np.array(sides, bool)[positions], f"the column {column.name!r}")


def _by_paths(table: Table, column: pd.Series) -> Split | None:
    head = [cell for cell in column.iloc[:100] if isinstance(cell, str) and not cell.startswith("http")]
    has_suffixes = any(map(has_image_suffix, head))
    if not (has_suffixes or any(_is_path(cell) or _PLAIN_WORD.match(cell) for cell in head)):
        return None
    paths = row_texts(column)
    # Without a suffix, names of files differ from classes by being distinct, and from sentences by having no spaces.
    if not has_suffixes and (2 * len(set(paths)) <= len(paths) or any(" " in cell for cell in head)):
        return None
    sides = held_out_by_path(paths)
    if True not in sides:
        return None
    if None in sides:
        row = sides.index(None)
        raise DataError(
            f"{paths[sides.index(True)][:80]!r} in {column.name!r} looks held out, but {paths[row][:80]!r} in "
            f"{table.place(row)} names no split: add a 'split' column, or set data.split=none to train on all rows."
        )
    return Split(np.array(sides, bool), f"the paths in {column.name!r}")


def _by_setting(table: Table, setting: str) -> Split:
    title, has_values, listed = setting.partition("=")
    if (column := table.find(title)) is None:
        raise DataError(f"data.split: {table.name} has no column {title!r}: {did_you_mean(title, table.all_titles)}")
    if not has_values:
        if not _is_split(column) and (split := _by_paths(table, column)):
            return split
        return _by_column(table, column)
    positions, texts = distinct_texts(column)
    for text in listed.split("|"):
        if value_of(text.strip()) not in _values(texts):
            raise DataError(
                f"data.split: no row of {table.name} has {text!r} in {title!r}: {did_you_mean(text, texts)}"
            )
    training = _values([text.strip() for text in listed.split("|")])
    sides = np.array([value_of(text) not in training for text in texts])
    return Split(sides[positions], f"the column {column.name!r}")


def _is_path(text: str) -> bool:
    return has_image_suffix(text) or "/" in text.replace("\\", "/").upper().replace("N/A", "")


def _flag(text: str) -> bool | None:
    return {"t": True, "y": True, "f": False, "n": False}.get(text.lower(), truth(value_of(text)))


def _values(texts: Collection[str]) -> set[float | str]:
    return set(map(value_of, texts))
