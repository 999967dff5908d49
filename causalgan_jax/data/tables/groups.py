"""Which rows belong to one patient or person, and so are not independent."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float32, Int

from causalgan_jax.data.tables.cells import MISSING, truth, value_of
from causalgan_jax.data.tables.table import Table, distinct_texts, words_in
from causalgan_jax.data.tables.weights import may_hold_weights
from causalgan_jax.errors import DataError, did_you_mean
from causalgan_jax.labels.names import canonical, visible

_ID = "(?:instance)?(?:u?u?id|no|nr|num|number|code|name|key|identifier|index)"
_PERSONS = "patient|subject|participant|donor|speaker"
_PERSON_TITLE = re.compile(
    rf".*(?:{_PERSONS}|person|individual|animal|mouse|writer|user|celeb){_ID}|(?:id)?(?:{_PERSONS})"
    r"|(?:p|pt|pat|sub|u?subj)id|mrn"
)
_OTHER_TITLE = re.compile(
    rf"id|person|identity|(?:case|study|series|exam|accession|lesion|slide|video|family|household){_ID}"
)
# With no more values than this, a column such as `study_id` or `subject` more likely names a trial or a topic.
_MAX_CATEGORIES = 12
_WORDS_IN_PATHS = ("patient", "subject", "participant", "sub")
# A label is constant within groups if their rows disagree at most this share as often as any two rows do.
_MAX_DISAGREEMENT = 0.1
_MIN_EXPECTED_DISAGREEMENTS = 12  # with fewer, none at all may be chance
_MAX_SEARCHED_ROWS = 200_000

Groups = Int[np.ndarray, " rows"]


def may_hold_groups(title: str) -> bool:
    name = "".join(words_in(title))
    return bool(_PERSON_TITLE.fullmatch(name) or _OTHER_TITLE.fullmatch(name))


def may_be_identifiers(cells: Sequence[str]) -> bool:
    """Whether a column's first cells may be identifiers: they are no fractions, and are many or come in runs."""
    if any(re.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*", cell.strip()) for cell in cells):
        return False
    values = len(set(cells))
    runs = len(list(itertools.groupby(cells)))
    return values > _MAX_CATEGORIES or values == runs


def find_group(table: Table, names: Sequence[str], codes: Float32[np.ndarray, "rows labels"]) -> str:
    """The `data.group` that the table shows: an identifier that repeats and is none of `names`. "" if there is none."""
    return _group_by_title(table, names) or _group_by_labels(table, names, codes)


def _group_by_labels(table: Table, names: Sequence[str], codes: Float32[np.ndarray, "rows labels"]) -> str:
    """The column of many repeated values within which the most labels are constant, and then with the fewest values."""
    candidates = []
    for column in table.other_columns(names):
        title = str(column.name)
        if not _MAX_CATEGORIES < column.nunique() < column.count() or may_hold_weights(title):
            continue
        numbers = pd.to_numeric(column.astype("string"), errors="coerce").to_numpy(float, na_value=np.nan)
        if (numbers[np.isfinite(numbers)] % 1).any():
            continue
        groups = _numbered(column)
        order = np.lexsort([groups, numbers])[:_MAX_SEARCHED_ROWS]
        # A label that is a measurement cut into classes, as `old` is of `age`, is constant within it too.
        may_be_measured = np.isfinite(numbers).any() and np.count_nonzero(np.diff(groups)) > 2 * groups.max()
        constant = sum(_is_constant(groups[order], label[order], may_be_measured) for label in codes.T)
        if constant:
            candidates.append((-constant, groups.max(), title))
    return min(candidates)[-1] if candidates else ""


def _is_constant(groups: Groups, label: Float32[np.ndarray, " rows"], may_be_measured: bool) -> bool:
    """Whether the label agrees within groups far more than chance explains. The rows are sorted by their group."""
    groups = groups[~np.isnan(label)]
    label = label[~np.isnan(label)]
    is_same_group = np.diff(groups) == 0
    differs = np.diff(label) != 0
    shares = np.unique(label, return_counts=True)[1] / max(len(label), 1)
    expected = is_same_group.sum() * (1 - shares @ shares)
    # A class's number beside its name, or a measurement's ranges, say nothing of people.
    is_renaming = len(shares) > np.sum(~is_same_group) and not (label % 1).any()
    is_derived = is_renaming or (may_be_measured and differs.sum() < len(shares))
    is_rare = np.sum(differs & is_same_group) <= _MAX_DISAGREEMENT * expected
    return bool(expected >= _MIN_EXPECTED_DISAGREEMENTS and is_rare and not is_derived)


def _group_by_title(table: Table, names: Sequence[str]) -> str:
    """Of several, persons come before their studies or lesions, and then the one with the fewest groups."""
    candidates = []
    for column in table.other_columns(names):
        if may_hold_groups(title := str(column.name)):
            texts = [text for text in distinct_texts(column)[1] if canonical(text) not in MISSING]
            is_person = bool(_PERSON_TITLE.fullmatch("".join(words_in(title))))
            are_ids = len(texts) > 1 and any(truth(value_of(text)) is None for text in texts)
            is_named_id = is_person and (re.search(r"\d", "".join(texts)) or title.lower().endswith("id"))
            if are_ids and (is_named_id or len(texts) > _MAX_CATEGORIES):
                candidates.append((not is_person, _numbered(column).max() + 1, title))
    for word in _WORDS_IN_PATHS:
        if table.find(word) is None and (ids := _ids_in_paths(table, word)) is not None and ids.nunique() > 1:
            candidates.append((False, ids.nunique(), word))
    return next((name for _, count, name in sorted(candidates) if count < len(table)), "")


def read_groups(table: Table, name: str) -> Groups:
    """A number for each row's group. With no column `name`, it is the word in paths such as `patient00017/`."""
    column = table.find(name)
    if column is None and (column := _ids_in_paths(table, name)) is None:
        raise DataError(f"data.group: {table.name} has no column {name!r}: {did_you_mean(name, table.all_titles)}")
    return _numbered(column)


def refuse_shared_groups(table: Table, name: str, groups: Groups, held_out: Bool[np.ndarray, " rows"]) -> None:
    leaked = held_out & np.isin(groups, groups[~held_out])
    if leaked.any():
        row = int(leaked.argmax())
        other = int(np.argmax(~held_out & (groups == groups[row])))
        raise DataError(
            f"{leaked.sum():,} of {held_out.sum():,} held-out rows share their {name} with a training row, as "
            f"{table.place(row)} does with {table.place(other)}, so held-out scores would be too good. Split the table "
            f"by {name}; set data.split=none to have no split; or set data.group=none if such rows are unrelated."
        )


def refuse_copied_rows(table: Table, name: str, groups: Groups, codes: np.ndarray) -> None:
    """Detection tables have a row for each box, which would count an image once for each of its boxes."""
    _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
    if sizes.min() < sizes.max() and np.array_equal(codes, codes[first[groups]], equal_nan=True):
        raise DataError(
            f"Each {name} in {table.name} has {sizes.min()} to {sizes.max():,} rows that agree in every label. If they "
            "describe one image, as rows for its boxes do, keep one row for each image; if each row is an example of "
            f"its own, set data.group='{name}'."
        )


def _ids_in_paths(table: Table, word: str) -> pd.Series | None:
    start = rf"{re.escape(word)}(?:-[a-z]*|[_ ])?\d"
    in_folder = rf"(?i)(?:^|[/\\])({start}[^/\\]*)[/\\]"
    in_file = rf"(?i)(?:^|[/\\_])({start}[a-z0-9]*)"
    for pattern in (in_folder, in_file):
        for _, column in table.frame.items():
            first = column.iloc[0]
            if isinstance(first, str) and re.search(pattern, first):
                ids = column.astype("string").str.extract(pattern, expand=False)
                if ids.notna().all():
                    return ids
    return None


def _numbered(column: pd.Series) -> Groups:
    """A row whose group is not known is a group of its own."""
    positions, texts = distinct_texts(column)
    identifiers = np.array([visible(text).removesuffix(".0") for text in texts], object)
    numbers, _ = pd.factorize(identifiers)
    is_missing = np.array([canonical(text) in MISSING for text in texts])
    unique_negatives = -1 - np.arange(len(column))
    groups, _ = pd.factorize(np.where(is_missing[positions], unique_negatives, numbers[positions]))
    return groups
