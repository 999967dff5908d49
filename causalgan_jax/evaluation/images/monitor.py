"""Cheap measures of a run at its checkpoints, which need no trained judge and no download."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import warn
from causalgan_jax.evaluation.images.real_images import thumbnails
from causalgan_jax.evaluation.questions import another_value
from causalgan_jax.files.whole import write_whole
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.training.progress import read_history, say
from causalgan_jax.training.run_folder import BEST, RunFolder

MIN_STEPS = 1000  # between measures, which keeps them cheap
IMAGES, PROBE_IMAGES = 256, 4096
PATCH, PATCHES, DIRECTIONS = 5, 32, 64
RIDGE = 0.3  # of the mean variance of a pixel
COLLAPSED = 0.3  # of the real variety
WORSE, PATIENCE = 1.5, 3  # so many times the best distance, at so many measures in a row


class Monitor:
    def __init__(self, dataset: Dataset, run: RunFolder) -> None:
        self._dataset, self._run = dataset, run

    def watch(self, model: Model, step: int) -> Callable[[], None]:
        """Draws pictures, and returns a function that measures them without a device."""
        before = read_history(self._run.logs, "monitor").query("step < @step")
        if step < max(before.step, default=0) + MIN_STEPS:
            return lambda: None
        return functools.partial(self._record, jax.device_get(model), step, before, self._measures.draw(model))

    def _record(self, model: Model, step: int, before: pd.DataFrame, pairs: "Pairs") -> None:
        """Logs the measures, keeps the best model, and warns of a run that goes wrong."""
        now = self._measures.measure(pairs)
        history = pd.DataFrame([*before.to_dict("records"), {"step": step, **now}])
        best = history.loc[(history.distance / history.obedience.clip(lower=0.05)).idxmin()]
        if best.step == step:
            self._run.keep_best(model)
        write_whole(self._run.logs / "monitor.csv", history.to_csv(index=False).encode())
        say(f"Step {step:,}: " + ", ".join(f"{name} {value:.2f}" for name, value in now.items()))
        cure = f"Lower gan.learning_rate, or use {self._run.path / BEST}, of step {best.step:,.0f}."
        if now["variety"] < COLLAPSED:
            warn(f"The generator has collapsed: its pictures vary {now['variety']:.0%} as much as real ones. {cure}")
        elif history.distance[-PATIENCE:].min() > WORSE * best.distance:
            warn(f"The pictures are getting worse: distance {now['distance']:.2f}, from {best.distance:.2f}. {cure}")

    @functools.cached_property
    def _measures(self) -> "ProxyMeasures":
        images = self._dataset.images
        assert images is not None
        places = np.random.default_rng(0).permutation(np.flatnonzero(~images.held_out))[:PROBE_IMAGES]
        codes = self._dataset.filled[images.rows[places]]
        small = np.concatenate(
            [thumbnails(images.pixels[part]) for part in np.array_split(places, 1 + len(places) // 256)]
        )
        return ProxyMeasures(Encoding(self._dataset.labels), codes, small, images.pixels[np.resize(places, IMAGES)])


class Pairs(NamedTuple):
    """Generated images, and the same individuals with one label changed."""

    drawn: Pixels
    changed: Pixels
    features: Float[np.ndarray, "n features"]
    other_features: Float[np.ndarray, "n features"]


class ProxyMeasures:
    """Compares the `real` images with ones generated for their labels, which are the first rows of `codes`."""

    def __init__(self, encoding: Encoding, codes: np.ndarray, small: Float[np.ndarray, "n dim"], real: Pixels) -> None:
        self._encoding, self._codes, self._real = encoding, np.resize(codes, (len(real), codes.shape[1])), real
        features = np.asarray(encoding.features(codes), np.float64)
        features, small = features - features.mean(0), small - small.mean(0)
        self._effects = np.linalg.lstsq(features, small, rcond=1e-4)[0]
        rest = small - features @ self._effects
        spread = rest.T @ rest / len(rest)
        # Fisher's discriminant for each label, given the others.
        ridge = (RIDGE * spread.diagonal().mean() + 1e-6) * np.eye(len(spread))
        self._probes = np.linalg.solve(spread + ridge, self._effects.T)

    def draw(self, model: Model) -> Pairs:
        codes, others, rows = self._codes, self._codes.copy(), np.arange(len(self._codes))
        for index, label in enumerate(model.labels):
            own = rows % len(model.labels) == index
            others[own, index] = another_value(label, codes[own, index])
        noise = rendering.draw_latents(model, jax.random.key(7), rows)
        drawn, changed = (np.asarray(rendering.draw_images(model, noise, own)) for own in (codes, others))
        features, other_features = (np.asarray(self._encoding.features(own)) for own in (codes, others))
        return Pairs(drawn, changed, features, other_features)

    def measure(self, pairs: Pairs) -> dict[str, float]:
        drawn, changed, features, other_features = pairs
        probes = (other_features - features) @ self._probes.T
        moved = ((thumbnails(changed) - thumbnails(drawn)) * probes).sum(1)
        usual = ((other_features - features) @ self._effects * probes).sum(1)
        variety = [(thumbnails(own) - features @ self._effects).var(0).sum() ** 0.5 for own in (drawn, self._real)]
        return {
            "distance": sliced_distance(self._real, drawn),
            "obedience": float(np.mean(moved > usual / 4)),
            "variety": float(variety[0] / max(variety[1], 1e-6)),
        }


def sliced_distance(real: Pixels, drawn: Pixels) -> float:
    """The sliced Wasserstein distance of patches at each scale (after Karras et al., 2018), in standard deviations."""
    random, distances = np.random.default_rng(0), []
    pair: Any = np.stack([real, drawn]).astype(np.float32)
    while (side := pair.shape[2] // 2 * 2) >= 8:
        pair = pair[:, :, :side, :side]
        halved = (pair[:, :, ::2, ::2] + pair[:, :, 1::2, ::2] + pair[:, :, ::2, 1::2] + pair[:, :, 1::2, 1::2]) / 4
        detail = pair - halved.repeat(2, 2).repeat(2, 3) if side >= 16 else pair
        windows = np.lib.stride_tricks.sliding_window_view(detail, (PATCH, PATCH), (2, 3))
        images = np.repeat(np.arange(len(real)), PATCHES)
        down, across = random.integers(side - PATCH + 1, size=(2, len(images)))
        patches: Any = windows[:, images, down, across].reshape(2, len(images), -1)
        ours, theirs = np.sort(random.normal(size=(1, DIRECTIONS, patches.shape[2])) @ patches.swapaxes(1, 2), axis=2)
        distances.append(np.abs(ours - theirs).mean() / max(ours.std(1).mean(), 1e-6))
        pair = halved
    return float(np.mean(distances))
