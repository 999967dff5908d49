"""Does a classifier depend on a label, and by which path?"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image

from causalgan_jax.analysis.audit import intervals
from causalgan_jax.analysis.audit.heads import Reading, checked_outputs, read_outputs
from causalgan_jax.arrays.shapes import Codes, Pixels
from causalgan_jax.errors import QueryError, warn
from causalgan_jax.image_model import ImageModel
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.names import position
from causalgan_jax.log import LOG
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.counterfactuals import counterfactual
from causalgan_jax.queries.keys import split_key
from causalgan_jax.queries.questions import sample
from causalgan_jax.queries.samples import Samples
from causalgan_jax.queries.tables import groups_of_files
from causalgan_jax.stage import Tree

BLOCK, PHOTO_BLOCK = 256, 16  # images that the classifier gets at once: at the model's size, and at their own
PHOTO_BLOCK_BYTES = 2**26  # large photographs come in smaller batches
SPILL_FRACTION = 0.1  # a pixel's change is spill if its mean is below this fraction of the largest
MIN_SPILL_AREA = 0.5  # with less of the picture left alone, spill cannot be told from the label's own effect
MIN_SEEN = 0.5  # with fewer edits seen, the pairs cannot clear a classifier
MIN_FREEDOM = 10  # degrees of freedom; with fewer, an estimate rests on a handful of people

WORLDS = ("before", "direct", "after")
PATHS = {"total": (0, 2), "direct": (0, 1), "indirect": (1, 2)}  # the worlds that each compares

Classifier = Callable[[np.ndarray], Any]
Rows = Int[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class Worlds:
    """The individuals, and their labels in each of `WORLDS`. Images are drawn when they are asked for."""

    model: Model
    people: Samples
    index: int  # of the audited label
    codes: Float[np.ndarray, "worlds n labels"]
    key: Array

    def draw(self, rows: Rows) -> list[Samples]:
        people = self.people[rows]
        latent = people.image_noise
        if latent is None:
            latent = rendering.draw_latents(self.model, split_key(self.key).images, rows)
        # All go through the model, even with unchanged labels, so that a pair differs by the labels alone.
        return [
            people.replace(
                codes=codes, image_noise=latent, images=rendering.draw_images(self.model, latent, codes, people.origin)
            )
            for codes in self.codes[:, rows]
        ]


class Audit(pd.DataFrame):
    """The table that `audit` returns, with `individuals` and `pairs` behind it."""

    individuals: pd.DataFrame = None
    _worlds: Any = None

    def pairs(self, rows: Any = None) -> dict[str, Samples]:
        """These rows of `individuals` in each world, for `grid`. By default, the 8 with the largest direct change."""
        if rows is None:
            rows = (self.individuals.score_direct - self.individuals.score_before).abs().nlargest(8).index
        drawn = self._worlds.draw(np.atleast_1d(np.arange(len(self.individuals))[rows]))
        return dict(zip(WORLDS, drawn, strict=True))

    def __repr__(self) -> str:
        return self.to_string(float_format="{:.3g}".format)


def audit(
    params: Model,
    classifier: Classifier,
    label: str,
    *,
    values: Sequence[Any] | None = None,
    samples: Samples | None = None,
    groups: Any = None,
    by: str | Sequence[str] = (),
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
        values: `(before, after)`. By default a binary label's two, or a numeric one's mean less and plus its spread.
        samples: the individuals. Encoded photographs reach the classifier at their own size. By default `n` are drawn.
        groups: for each of the `samples` its patient or person, by which the intervals are clustered. By default
            these are found as in training, in the table or the paths that `encode` was given.
        by: labels whose factual values define subgroups. A continuous one is split at its quartiles.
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
        `attrs["limits"]` says, and the log shows, how the outputs were read and how far the generator limits this.
    """
    if params.image_model is None or (samples is not None and getattr(samples, "images", None) is None):
        raise QueryError("An audit needs images: give a model with a generator, and samples that have them.")
    if threshold is not None and not np.isfinite(threshold):
        raise QueryError(f"threshold={threshold} cannot work: give a finite number.")
    index, key = position(label, params.graph.names), jax.random.key(0) if key is None else key
    pair = _two_values(params.labels[index], values)
    people = sample(params, n=n, key=key, images=False) if samples is None else samples
    groups = pd.factorize(np.asarray(_groups_of(people) if groups is None else groups), use_na_sentinel=False)[0]
    if len(groups) != len(people) or len(np.unique(groups)) < 2:
        raise QueryError("An interval needs two individuals or more, and `groups` one entry for each.")
    subgroups = _subgroups(people, [by] if isinstance(by, str) else by)
    bare = people.replace(images=None)
    start, end = (np.asarray(counterfactual(params, bare, {label: value}).codes) for value in pair)
    direct = np.where(np.arange(start.shape[1]) == index, end, start)
    worlds = Worlds(params, people, index, np.stack([start, direct, end]), key)

    outputs, seen = _classify_all(worlds, classifier, output)
    reading = read_outputs(np.stack(list(outputs.values())), output, threshold)
    scores = dict(zip(outputs, reading.scores, strict=True))
    summarise = functools.partial(_summary, worlds, reading, scores, groups)
    if subgroups:
        members = pd.Series(np.arange(len(people))).groupby(subgroups, observed=True)
        tables = {value: summarise(rows.to_numpy()) for value, rows in members}
        result = Audit(pd.concat(tables, names=[*(column.name for column in subgroups), None]))
    else:
        result = Audit(summarise(np.arange(len(people))))

    result._worlds, result.individuals = worlds, people.to_record(factual=False)
    for kind, found in (("score", reading.scores), ("decision", reading.decisions)):
        for world, column in zip(WORLDS, () if found is None else found, strict=False):
            result.individuals[f"{kind}_{world}"] = column
    spill = float(np.mean(scores["spill"] - scores["before"])) if "spill" in scores else math.nan
    limits = _limits(params.labels[index].name, reading, spill, seen, result, groups)
    result.attrs = {"threshold": reading.threshold, "spill": spill, "edits_seen": seen, "limits": limits}
    LOG.info(limits)
    if seen is not None and seen < MIN_SEEN and "error" not in result:
        warn(
            f"The model sees only {seen:.0%} of its own edits of {params.labels[index].name}, so this audit "
            "understates the change and cannot clear a classifier: audit held-out photographs, to measure that error."
        )
    return result


def _two_values(label: Label, values: Sequence[Any] | None) -> Sequence[Any]:
    if values is None and len(label.typical_codes()) == 2:
        return label.values(np.array(label.typical_codes())).tolist()
    if not isinstance(values, tuple | list) or len(values) != 2:
        raise QueryError(f"An audit compares two values of {label.name}: give values=(before, after).")
    return values


def _groups_of(people: Samples) -> Rows:
    """The photographs' patients, by their table or else their paths. Anyone else is a group of their own."""
    alone = np.arange(len(people))
    if people.sources is None:
        return alone
    groups = np.asarray(people.sources.groups)
    if (groups < 0).all() and all(paths := people.sources.paths()):
        groups = groups_of_files(paths)
    return np.where(groups < 0, -1 - alone, groups)


def _subgroups(people: Samples, names: Sequence[str]) -> list[pd.Series]:
    table, columns = people.to_dataframe(), []
    for label in (people.schema[position(name, list(table))] for name in names):
        column = table[label.name]
        columns.append(column if label.discrete or column.nunique() <= 4 else pd.qcut(column, 4, duplicates="drop"))
    return columns


def _classify_all(worlds: Worlds, classifier: Classifier, output: Any) -> tuple[dict[str, np.ndarray], float | None]:
    """The outputs in each world, with the `spill` alone and on `real` photographs; and the fraction of edits seen."""
    blocks: list[dict[str, np.ndarray]] = []
    n = len(worlds.people)
    for rows in np.array_split(np.arange(n), math.ceil(n / BLOCK)):
        drawn = worlds.draw(rows)
        images = {world: np.asarray(samples.images) for world, samples in zip(WORLDS, drawn, strict=True)}
        if not blocks:
            change = np.abs(images["direct"].astype(np.int16) - images["before"]).mean((0, 3), keepdims=True)
            is_spill, seen = change < SPILL_FRACTION * change.max(), _edits_seen(worlds, *drawn[:2])
        if is_spill.mean() >= MIN_SPILL_AREA:
            images["spill"] = np.where(is_spill, images["direct"], images["before"])
        if drawn[0].origin is not None:
            images["real"] = np.asarray(drawn[0].origin.photos)
        shown = {name: drawn[0].replace(images=pixels) for name, pixels in images.items()}
        blocks.append({name: _classify(worlds.model, own, classifier, output) for name, own in shown.items()})
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}, seen


def _classify(model: Model, samples: Samples, classifier: Classifier, output: Any) -> Float[np.ndarray, "n outputs"]:
    batches: Iterable[np.ndarray] = [np.array(samples.images)]
    if samples.sources is not None and samples.origin is not None:
        before = np.asarray(samples.origin.photos)
        batches = _batches(samples.sources.edited(model, before, np.asarray(samples.images)))
    return np.concatenate([checked_outputs(classifier(batch), len(batch), output) for batch in batches])


def _batches(photos: Iterable[Image.Image]) -> Iterator[UInt8[np.ndarray, "n height width channels"]]:
    """Photographs keep their own size, so a batch ends where the size changes."""
    batch: list[np.ndarray] = []
    for photo in photos:
        pixels = np.atleast_3d(np.asarray(photo))
        is_full = len(batch) == PHOTO_BLOCK or (len(batch) + 1) * pixels.nbytes > PHOTO_BLOCK_BYTES
        if batch and (is_full or pixels.shape != batch[0].shape):
            yield np.stack(batch)
            batch = []
        batch.append(pixels)
    yield np.stack(batch)


def _edits_seen(worlds: Worlds, before: Samples, after: Samples) -> float | None:
    """The fraction of pairs in which the image model itself reads the label as changed, if it can read it."""
    model, index = worlds.model, worlds.index
    if not rendering.require_image_model(model).can_read_labels or index not in model.image_columns:
        return None
    read, column = functools.partial(rendering.apply, _read_labels), list(model.image_columns).index(index)
    first, second = (np.asarray(rendering.for_each_row(read, model, s.images))[:, column] for s in (before, after))
    start, end = before.codes[:, index], after.codes[:, index]
    if model.labels[index].discrete:
        return float(np.mean((first == start) & (second == end)))
    return float(np.mean((second - first) * (end - start) > np.square(end - start) / 2))


def _read_labels(image_model: ImageModel, weights: Tree, pixels: Pixels) -> Codes:
    return image_model.read_labels(weights, rendering.pictures_for(image_model, pixels))


def _summary(worlds: Worlds, reading: Reading, scores: dict[str, np.ndarray], groups: Rows, rows: Rows) -> pd.DataFrame:
    """A row for each path, among these individuals."""
    groups = groups[rows]

    def columns(name: str, prefix: str, estimate: intervals.Estimate | None) -> dict[str, float]:
        figures = (np.nan,) * 3 if estimate is None else (estimate.value, *estimate.interval(groups))
        return dict(zip((name, f"{prefix}low", f"{prefix}high"), figures, strict=True))

    table = {}
    for path, (first, second) in PATHS.items():
        change = intervals.mean_estimate(reading.scores[second, rows] - reading.scores[first, rows], groups)
        row = columns("change", "", change) | columns("flipped", "flipped_", None)
        if reading.decisions is not None:
            flips = reading.decisions[first, rows] != reading.decisions[second, rows]
            row["flipped"] = flips.mean()
            row["flipped_low"], row["flipped_high"] = intervals.flip_interval(flips, groups)
        if "real" in scores:
            observed = _observed(worlds, scores["real"], first, second, rows, groups)
            row |= columns("observed", "observed_", observed)
            row |= columns("error", "error_", observed and change.minus(observed))
        table[path] = row | {"n": len(rows)}
    result = pd.DataFrame.from_dict(table, orient="index")
    result[["low", "high"]] = result[["low", "high"]].clip(-reading.largest_change, reading.largest_change)
    return result


def _observed(
    worlds: Worlds, scores: Float[np.ndarray, " n"], first: int, second: int, rows: Rows, groups: Rows
) -> intervals.Estimate | None:
    """The change between two worlds without the generator: by a regression of real photographs' scores on labels.

    The audited label's products with the others are included if the photographs can estimate them.
    """
    assert worlds.people.origin is not None
    encoding = worlds.model.encoding
    codes = np.concatenate([np.asarray(worlds.people.origin.codes)[None], worlds.codes[[first, second]]])
    features = np.asarray(encoding.features(codes.reshape(-1, codes.shape[2])), float).reshape(3, codes.shape[1], -1)
    linear = np.pad(features[:, rows], ((0, 0), (0, 0), (1, 0)), constant_values=1)
    own = features[:, rows][..., encoding.owner == worlds.index]
    products = (own[..., None] * linear[..., None, :]).reshape(3, len(rows), -1)
    plain, interacting = (
        intervals.regression_estimate(design, scores[rows], after - before, groups)
        for design, before, after in (linear, np.concatenate([linear, products], axis=2))
    )
    if plain is None or interacting is None or interacting.freedom < min(MIN_FREEDOM, plain.freedom):
        return plain
    return interacting


def _limits(name: str, reading: Reading, spill: float, seen: float | None, table: pd.DataFrame, groups: Rows) -> str:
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
