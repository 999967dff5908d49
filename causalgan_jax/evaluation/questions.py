"""The causal questions that the evaluation asks of a model."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from causalgan_jax.errors import CausalGanWarning, QueryError
from causalgan_jax.evaluation.graph_fit.cells import Column, Groups, binned_column
from causalgan_jax.labels.kinds import Label
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.counterfactuals import replayed
from causalgan_jax.queries.interventions import Intervention
from causalgan_jax.queries.questions import sample
from causalgan_jax.queries.samples import Samples

POOL = 4096  # samples that are drawn for rejection sampling
BINS = 10  # of a numeric label, for `other_values`

Setting = Mapping[int, Any]  # a label's position -> one code, or one for each individual


def imposed(model: Model, setting: Setting, n: int, *, seed: int, images: bool = True) -> Samples:
    """Samples under do(setting). As counterfactuals of plain samples, all settings share one compiled program."""
    label_key, image_key = jax.random.split(jax.random.key(seed))
    samples = changed(model, sample(model, n=n, key=label_key, images=False), setting)
    return rendering.with_images(model, samples, image_key) if images else samples


def observed(model: Model, setting: Setting, n: int, *, seed: int, images: bool = True) -> Samples | None:
    """Samples given the setting, or None if the model holds it impossible."""
    # Rejection sampling serves common evidence, and needs none of the programs for exact inference.
    label_key, image_key = jax.random.split(jax.random.key(seed))
    pool = jax.device_get(sample(model, n=POOL, key=label_key, images=False))
    agreeing = np.flatnonzero((pool.codes[:, list(setting)] == list(setting.values())).all(1))
    if len(agreeing) >= n:
        samples = pool[agreeing[:n]]
        return rendering.with_images(model, samples, image_key) if images else samples
    with quietly(), contextlib.suppress(QueryError):
        return sample(model, given=assignment(model, setting), n=n, key=jax.random.key(seed), images=images)
    return None


def changed(model: Model, samples: Samples, setting: Setting) -> Samples:
    """The counterfactuals of these samples under do(setting)."""
    with quietly():
        do = Intervention.read(model, assignment(model, setting))
        return replayed(model, samples, do, jax.random.key(0))


def assignment(model: Model, setting: Setting) -> dict[str, Any]:
    """The setting as a user would give it."""
    values = {}
    for index, code in setting.items():
        label = model.labels[index]
        values[label.name] = label.values(np.asarray(code)).tolist()
    return values


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CausalGanWarning)  # the user did not ask these questions
        yield


def another_value(label: Label, codes: Column) -> Column:
    """For each code, one of the label's typical values other than the nearest."""
    typical_codes = np.array(label.typical_codes(), np.float32)
    nearest = np.abs(codes[:, None] - typical_codes).argmin(1)
    offsets = np.random.default_rng(0).integers(1, len(typical_codes), len(codes))
    return typical_codes[(nearest + offsets) % len(typical_codes)]


def other_values(label: Label, column: Column, random: np.random.Generator) -> tuple[Column, Groups, Groups]:
    """Another category, or one of the table's values from another bin. Also gives the old and the new bins."""
    pool = np.array(label.typical_codes(), np.float32)
    if not label.discrete:
        pool = np.union1d(column, pool)
    old_bins = binned_column(label, column, pool, BINS)
    pool_bins = binned_column(label, pool, pool, BINS)
    chosen = np.zeros(len(column), int)
    for old_bin in np.unique(old_bins):
        in_bin = old_bins == old_bin
        chosen[in_bin] = random.choice(np.flatnonzero(pool_bins != old_bin), in_bin.sum())
    return pool[chosen], old_bins, pool_bins[chosen]
