"""An audit's `by` and `target`, each a label of the graph or a column of the table that `encode` was given."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from causalgan_jax.data.tables.cells import Column, Value, read_columns, truth, value_of
from causalgan_jax.data.tables.columns import MAX_INFERRED_NUMBER_CATEGORIES, names_classes
from causalgan_jax.data.tables.derived import with_derived
from causalgan_jax.errors import DataError, QueryError, did_you_mean
from causalgan_jax.labels.names import canonical, position
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.samples import Samples
from causalgan_jax.queries.tables import table_of_records

MISSING = "missing"  # the subgroup of empty cells

Truth = Float[np.ndarray, " n"]  # 1 for yes, 0 for no, and NaN where it is not known


def subgroups_of(model: Model, people: Samples, names: Sequence[str]) -> list[pd.Series]:
    """For each name, everyone's value or quartile."""
    subgroups = []
    for name in names:
        if name in people.labels:
            label = model.labels[position(name, model.graph.names)]
            values = people.to_dataframe()[label.name]
            is_measured = not label.discrete and values.nunique() > 4
        else:
            values = _values(_column(model, people, name))
            has_many_numbers = values.dtype.kind == "f" and values.nunique() > MAX_INFERRED_NUMBER_CATEGORIES
            is_measured = has_many_numbers and not names_classes(name)
            values = values.convert_dtypes()  # so that site 3 is not shown as 3.0
        subgroups.append(_with_missing(pd.qcut(values.astype(float), 4, duplicates="drop") if is_measured else values))
    return subgroups


def truth_of(model: Model, people: Samples, target: str | Mapping[str, Any]) -> Truth:
    """Whether each individual has the target. What the model only read from a photograph is not known."""
    if not isinstance(target, str) and not (isinstance(target, Mapping) and len(target) == 1):
        raise QueryError(f'target={target!r} cannot work: give one name, or one name and value, as {{"view": "AP"}}.')
    name, positive = (target, None) if isinstance(target, str) else next(iter(target.items()))
    if name in people.labels:
        result = _truth_of_label(model, people, position(name, model.graph.names), positive)
    else:
        result = _truth_of_column(_column(model, people, name), positive)
    if np.isnan(result).all():
        raise QueryError(f"No photograph was given a value of {name}: error rates need a table with the true values.")
    return result


def _truth_of_label(model: Model, people: Samples, index: int, positive: Any) -> Truth:
    label = model.labels[index]
    if not label.discrete:
        raise QueryError(f"The target {label.name} is a measurement: add a yes/no column to the table, and name that.")
    if positive is None and getattr(label, "categories", ()) != (0, 1):
        raise _not_yes_or_no(label.name, label.text(1))
    codes = people.codes if people.origin is None else people.origin.codes
    is_positive = np.asarray(codes)[:, index] == label.code(1 if positive is None else positive)
    if people.sources is None or people.sources.is_given is None:
        return is_positive.astype(float)
    return np.where(np.asarray(people.sources.is_given)[:, index], is_positive, np.nan)


def _truth_of_column(column: Column, positive: Any) -> Truth:
    values = list(column.counts)
    sides = {value: side for value in values if (side := truth(value)) is not None}
    # Beside 0, tables use -1 for "uncertain".
    is_yes_or_no = len(sides) == len(values) and not (0.0 in values and -1.0 in values)
    if positive is None:
        if not is_yes_or_no:
            raise _not_yes_or_no(column.name, max(map(column.spelling, values)))
        return column.codes(sides)
    wanted = value_of(str(positive))
    if is_yes_or_no and truth(wanted) is not None:
        return column.codes({value: side == truth(wanted) for value, side in sides.items()})
    if values and wanted not in values:
        cure = did_you_mean(str(positive), map(column.spelling, values))
        raise QueryError(f"{column.name} is never {positive!r}: {cure}")
    return column.codes({value: value == wanted for value in values})


def _not_yes_or_no(name: str, example: str) -> QueryError:
    return QueryError(
        f"The values of {name} are not just yes and no: name the one that means yes, as "
        f"target={{{name!r}: {example!r}}} or --target=NAME=VALUE."
    )


def _column(model: Model, people: Samples, name: str) -> Column:
    """A column of the photographs' table, read by the rules of the training table."""
    if people.sources is None or not np.asarray(people.sources.records).any():
        cure = did_you_mean(str(name), model.graph.names)
        raise QueryError(f"Unknown label {name!r}, and other columns need photographs with their table: {cure}")
    table = table_of_records(people.sources.records)
    title = next((title for title in table.all_titles if canonical(title) == canonical(name)), name)
    try:
        table = with_derived(table, [title], {})
    except DataError as error:
        raise QueryError(f"{name!r} is not in the graph, and {error}") from None
    return read_columns(table, [title], model.conventions)[0]


def _values(column: Column) -> pd.Series:
    """Numbers if all cells are numbers, and otherwise words as the table spells them."""
    are_numbers = all(isinstance(value, float) for value in column.counts)
    shown: dict[Value | None, Value] = {
        value: value if are_numbers else column.spelling(value) for value in column.counts
    }
    return pd.Series([shown.get(column.values[at]) for at in column.positions], name=column.name)


def _with_missing(values: pd.Series) -> pd.Series:
    """Grouping would silently drop the rows without a value."""
    if not values.isna().any():
        return values
    categories = values.astype("category")
    if MISSING not in categories.cat.categories:
        categories = categories.cat.add_categories(MISSING)
    return categories.fillna(MISSING)
