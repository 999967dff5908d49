"""The settings that say how to read a table: `data.types`, `missing`, `blank`, `group` and `split`."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from causalgan_jax.errors import DataError, did_you_mean
from causalgan_jax.labels.kinds import KINDS, Binary, Categorical, Label, Ordinal
from causalgan_jax.labels.names import canonical, position, visible

_ORDER_MARKS = {Ordinal.kind: "<", Categorical.kind: "|", Binary.kind: "|"}


@dataclasses.dataclass(frozen=True)
class Conventions:
    """Labels are named as the graph spells them, and "" stands for all of them."""

    kinds: tuple[tuple[str, str], ...] = ()
    listed: tuple[tuple[str, tuple[str, ...]], ...] = ()  # a label's values, in their order
    missing: tuple[tuple[str, str], ...] = ()
    blank: tuple[tuple[str, str], ...] = ()
    group: str = ""  # "" to look for a patient's identifier, or "none"
    split: str = ""  # "" to look for the split, "none", a column, or "COLUMN=VALUE|VALUE" for the training rows
    fit_rows: str = "all"  # `controller.rows`

    @classmethod
    def of(cls, settings: Any, names: Sequence[str], fit_rows: str = "all") -> "Conventions":
        kinds = []
        listed = []
        for name, text in _pairs("types", settings.types, names):
            if not name:
                raise DataError(f"data.types cannot be read at {text!r}: write it as 'age=continuous'.")
            kind, values = _kind_and_values(text)
            kinds.append((name, kind))
            if values:
                listed.append((name, _listed(name, kind, values)))
        return cls(
            kinds=tuple(kinds),
            listed=tuple(listed),
            missing=tuple(_pairs("missing", settings.missing, names)),
            blank=tuple(_pairs("blank", settings.blank, names)),
            group=settings.group.strip(),
            split=settings.split.strip(),
            fit_rows=fit_rows,
        )

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Conventions":
        missing, blank = (tuple(map(tuple, record.get(key, ()))) for key in ("missing", "blank"))
        texts = {key: record[key] for key in ("group", "split", "fit_rows") if key in record}
        return cls(missing=missing, blank=blank, **texts)

    def to_json(self) -> dict[str, Any]:
        """What a model needs to read another table like its own. Its labels hold the rest."""
        return {key: getattr(self, key) for key in ("missing", "blank", "group", "split", "fit_rows")}

    def columns(self, names: Sequence[str]) -> list[str]:
        """The columns that a reader must keep: these labels, and any that the settings name."""
        named = self.group, self.split.partition("=")[0]
        return [*names, *(title for title in named if canonical(title) not in ("", "none"))]

    def missing_texts(self, name: str) -> list[str]:
        return [text for label, text in self.missing if label in (name, "")]

    def types_setting(self, labels: Sequence[Label]) -> dict[str, str]:
        """The `data.types` that gives these labels again."""
        listed = dict(self.listed)
        return {
            label.name: f"{label.kind}:{_ORDER_MARKS[label.kind].join(listed[label.name])}"
            if label.name in listed
            else label.kind
            for label in labels
        }


def _pairs(key: str, setting: Any, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each (label, text) in the setting `data.KEY`. A list of values is an order in `data.types`."""
    for name, value in _entries(setting):
        try:
            label = names[position(name, names, DataError)] if name.strip() else ""
        except DataError as error:
            raise DataError(f"data.{key}: {error}") from None
        values = value if isinstance(value, list | tuple) else [value]
        texts = [str(each).strip() for each in values]
        if key == "types":
            texts = ["<".join(texts)]
        for text in texts:
            yield label, text


def _entries(setting: Any) -> list[tuple[str, Any]]:
    """The (name, value) pairs of a mapping, of a list of `NAME=VALUE`, or of one text with several of those."""
    if setting is None:
        return []
    if hasattr(setting, "items"):
        return [(str(name), value) for name, value in setting.items()]
    parts = setting if isinstance(setting, list | tuple) else re.split(r"[,;\n]", str(setting))
    partitioned = [str(part).rpartition("=") for part in parts if str(part).strip()]
    return [(name, value) for name, _, value in partitioned]


def _kind_and_values(text: str) -> tuple[str, str]:
    """Splits `KIND` or `KIND:VALUES`. An order such as `low<high` needs no kind."""
    if re.match("[^:]*<", text):
        return Ordinal.kind, text
    kind, _, values = text.partition(":")
    if canonical(kind) not in KINDS:
        raise DataError(f"data.types has the unknown type {text!r}: {did_you_mean(text, KINDS)}")
    return canonical(kind), values


def _listed(name: str, kind: str, text: str) -> tuple[str, ...]:
    values = tuple(map(visible, text.split(_ORDER_MARKS[kind]))) if kind in _ORDER_MARKS else ()
    has_right_length = len(values) == 2 if kind == Binary.kind else len(values) >= 2
    has_repeats = len(set(values)) < len(values)
    if not has_right_length or has_repeats or "" in values:
        raise DataError(
            f"data.types cannot be read at {text!r}: list each value once, as '{name}=ordinal:low<medium<high' "
            f"or '{name}=categorical:AA|Aa|aa'."
        )
    return values
