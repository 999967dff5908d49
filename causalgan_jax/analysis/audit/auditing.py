"""`audit`: its arguments, its result, and the limits that it states."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from causalgan_jax.analysis.audit.classifying import Classifier, classify_worlds
from causalgan_jax.analysis.audit.heads import Reading, is_never_given, read_outputs, require_finite
from causalgan_jax.analysis.audit.subgroups import Truth, subgroups_of, truth_of
from causalgan_jax.analysis.audit.summary import error_rates, summarise
from causalgan_jax.analysis.audit.worlds import Rows, Worlds
from causalgan_jax.errors import QueryError, warn
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.names import position
from causalgan_jax.labels.people import People
from causalgan_jax.log import LOG
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.questions import sample
from causalgan_jax.queries.samples import Samples
from causalgan_jax.queries.tables import groups_of_files

MIN_SEEN = 0.5  # with fewer edits seen, the pairs cannot clear a classifier


class Audit(pd.DataFrame):
    """The table that `audit` returns, with `individuals`, `rates` and `pairs` behind it."""

    individuals: pd.DataFrame = None
    rates: pd.DataFrame | None = None
    _worlds: Any = None

    def pairs(self, rows: Any = None) -> dict[str, Samples]:
        """These rows of `individuals` in each world, for `grid`. By default, the 8 with the largest direct change."""
        if rows is None:
            direct_change = self.individuals.score_direct - self.individuals.score_before
            rows = direct_change.abs().nlargest(8).index
        return self._worlds.draw(np.atleast_1d(np.arange(len(self.individuals))[rows]))

    def __repr__(self) -> str:
        tables = [self] if self.rates is None else [self, self.rates]
        return "\n\n".join(table.to_string(float_format="{:.3g}".format) for table in tables)


def audit(
    params: Model,
    classifier: Classifier,
    label: str,
    *,
    values: Sequence[Any] | None = None,
    samples: Samples | None = None,
    groups: Any = None,
    by: str | Sequence[str] = (),
    target: str | Mapping[str, Any] | None = None,
    paths: bool = False,
    output: int | str | None = None,
    n: int = 1024,
    threshold: float | None = None,
    key: Array | None = None,
) -> Audit:
    """The change that a label makes in a classifier's score, for the same individuals (Pearl, 2001).

    With `before` and `after` the label's two values, and M the other labels as each value brings them about:

        total    = score(after, M(after))  - score(before, M(before))
        direct   = score(after, M(before)) - score(before, M(before))
        indirect = total - direct

    Args:
        params: a model with a generator.
        classifier: uint8 images `[n, height, width, channels]` -> probabilities, log-probabilities, logits or plain
            scores, one for each image or one for each image and class; or predicted classes.
        label: its name.
        values: `(before, after)`. By default a binary label's two, or one standard deviation below and above a
            numeric label's mean.
        samples: the individuals. Encoded photographs reach the classifier at their own size. By default `n` are drawn.
        groups: for each of the `samples` its patient or person, by which the intervals are clustered. By default
            these are found as in training, in the table or the paths that `encode` was given.
        by: labels, or columns of the table that `encode` was given, whose factual values define subgroups.
            A measurement is split at its quartiles.
        target: the label or column that the classifier predicts, for error rates. Unless its values mean yes and no,
            name the one that means yes: `{"view": "AP"}`.
        paths: adds a row `through LABEL` for each child of the label. The children respond one after another, in
            the graph's order, and a row is the further change from that child and all that it causes.
            These changes add up to `indirect`.
        output: the class to audit: its column, or its value if the classifier returns classes. By default the
            second of two.
        n: how many to draw.
        threshold: above which the decision is yes. By default it follows from the kind of output.
        key: a JAX key. Without one, every call gives the same result.

    Returns:
        A DataFrame with rows `total`, `direct` and `indirect`, for each subgroup if there are any. It has the mean
        `change` with a 95% interval from `low` to `high`, and the fraction of decisions `flipped`. With photographs,
        `observed` is the change estimated from the unedited ones, and the generator's `error` is `change` less that.
        Those three have 95% intervals too, such as `flipped_low` to `flipped_high`.
        Its `individuals` has everyone's labels, scores and decisions, and `grid(result.pairs())` shows their images.
        With a `target`, its `rates` has each subgroup's `accuracy`, `true_positive_rate` and `false_positive_rate`
        on the unedited images, with 95% intervals.
        `attrs["limits"]` says, and the log shows, how the outputs were read and how far the generator limits this.
    """
    if params.image_model is None or (samples is not None and getattr(samples, "images", None) is None):
        raise QueryError("An audit needs images: give a model with a generator, and samples that have them.")
    require_finite(threshold)
    if key is None:
        key = jax.random.key(0)
    index = position(label, params.graph.names)
    values = _two_values(params.labels[index], values)
    people = sample(params, n=n, key=key, images=False) if samples is None else samples
    groups = _checked_groups(people, groups)
    subgroups = subgroups_of(params, people, [by] if isinstance(by, str) else by)
    truth = None if target is None else truth_of(params, people, target)
    worlds = Worlds.of(params, people, index, values, key, by_child=paths)

    outputs, edits_seen = classify_worlds(worlds, classifier, output, with_factual=truth is not None)
    sets = list(outputs)
    stacked = np.stack(list(outputs.values()))
    if is_never_given(stacked, output):
        raise QueryError(f"The classifier never gave the class {output!r}: check output=.")
    reading = read_outputs(stacked, output, threshold)
    scores = dict(zip(sets, reading.scores, strict=True))
    summarise_rows = functools.partial(summarise, worlds, sets, reading, groups)
    result = Audit(_for_each_subgroup(summarise_rows, subgroups, len(people)))
    result._worlds = worlds
    result.individuals = _individuals(people, subgroups, truth, sets, reading)
    if truth is not None:
        decisions = reading.require_decisions()[sets.index("factual")]
        rates_of_rows = functools.partial(error_rates, truth, decisions, groups)
        result.rates = _for_each_subgroup(rates_of_rows, subgroups, len(people))

    name = params.labels[index].name
    spill = float(np.mean(scores["spill"] - scores["before"])) if "spill" in scores else math.nan
    limits = _limits(name, reading, spill, edits_seen, result, groups)
    if truth is not None:
        limits += f" {_limits_of_rates(people, truth)}"
    result.attrs = {"threshold": reading.threshold, "spill": spill, "edits_seen": edits_seen, "limits": limits}
    LOG.info(limits)
    if edits_seen is not None and edits_seen < MIN_SEEN and "error" not in result:
        warn(
            f"The model sees only {edits_seen:.0%} of its own edits of {name}, so this audit "
            "understates the change and cannot clear a classifier: audit held-out photographs, to measure that error."
        )
    return result


def _two_values(label: Label, values: Sequence[Any] | None) -> Sequence[Any]:
    if values is None and len(label.typical_codes()) == 2:
        return label.values(np.array(label.typical_codes())).tolist()
    if not isinstance(values, tuple | list) or len(values) != 2:
        raise QueryError(f"An audit compares two values of {label.name}: give values=(before, after).")
    return values


def _checked_groups(people: Samples, groups: Any) -> People:
    """The groups that the user gave, or else those of the photographs, numbered from 0."""
    if groups is None:
        groups = _groups_of(people)
    numbers, distinct = pd.factorize(np.asarray(groups), use_na_sentinel=False)
    if len(numbers) != len(people) or len(distinct) < 2:
        raise QueryError("An interval needs two individuals or more, and `groups` one entry for each.")
    return numbers


def _groups_of(people: Samples) -> People:
    """The photographs' patients, by their table or else their paths. Anyone else is a group of their own."""
    rows = np.arange(len(people))
    if people.sources is None:
        return rows
    groups = np.asarray(people.sources.groups)  # negative where the patient is not known
    if (groups < 0).all() and all(paths := people.sources.paths()):
        groups = groups_of_files(paths)
    return np.where(groups < 0, -1 - rows, groups)


def _for_each_subgroup(table_of: Callable[[Rows], pd.DataFrame], subgroups: list[pd.Series], n: int) -> pd.DataFrame:
    """The subgroups' tables, one below the other. Without subgroups, the table of all `n` individuals."""
    if not subgroups:
        return table_of(np.arange(n))
    members = pd.Series(np.arange(n)).groupby(subgroups, observed=True)
    tables = {subgroup: table_of(rows.to_numpy()) for subgroup, rows in members}
    names = [column.name for column in subgroups]
    return pd.concat(tables, names=[*names, None])


def _individuals(
    people: Samples, subgroups: list[pd.Series], truth: Truth | None, sets: Sequence[str], reading: Reading
) -> pd.DataFrame:
    """Of the table's other columns, only those that the audit used are shown."""
    table = people.to_record(factual=False)
    shown = [name for name in sets if name != "spill" and (name != "factual" or truth is not None)]
    for name in shown:
        table[f"score_{name}"] = reading.scores[sets.index(name)]
    if reading.decisions is not None:
        for name in shown:
            table[f"decision_{name}"] = reading.decisions[sets.index(name)]
    label_names = {label.name for label in people.schema}
    added = [column for column in subgroups if column.name not in label_names]
    if truth is not None:
        added.append(pd.Series(truth, name="truth"))
    for column in added:
        table[f"{column.name}_column" if column.name in table else column.name] = column
    return table


def _limits_of_rates(people: Samples, truth: Truth) -> str:
    if people.origin is None:
        return "The error `rates` are those on generated images, which may not show their labels: audit photographs."
    known = np.count_nonzero(~np.isnan(truth))
    return f"The error `rates` are those on the {known:,} of {len(truth):,} unedited photographs whose target is known."


def _limits(name: str, reading: Reading, spill: float, seen: float | None, table: pd.DataFrame, groups: People) -> str:
    parts = [f"The outputs were read as {reading.head}."]
    if math.isnan(spill):
        parts.append(f"The generator's spill is unknown: {name} changes most of the picture, or none of it.")
    else:
        parts.append(f"The generator's spill alone moves the score by {spill:+.3g}.")
    if seen is None:
        parts.append(f"The model cannot read {name} from an image, so missed edits were not counted.")
    else:
        too_few = ", which is too few for its pairs to clear a classifier" if seen < MIN_SEEN else ""
        parts.append(f"The model's own encoder sees {seen:.0%} of the edits of {name}{too_few}.")
    parts.append(f"The intervals cover the choice of these {groups.max() + 1:,} people, and not the generator's error.")
    if table.low.isna().any():
        parts.append("A subgroup of one person has no interval.")
    if "error" not in table:
        parts.append("To measure that error, audit a few hundred held-out photographs, with samples= or --held_out.")
    elif table.error.isna().any():
        parts.append(
            "`observed` and `error` are NaN where the photographs cannot tell the change: at most one person has "
            "one of the values compared, or another label always goes with it."
        )
    return " ".join(parts)
