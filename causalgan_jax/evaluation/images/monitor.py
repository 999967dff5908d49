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
IMAGES = 256
PROBE_IMAGES = 4096
RIDGE = 0.3  # of the mean variance of a pixel

# The sliced Wasserstein distance.
PATCH_SIDE = 5
PATCHES = 32  # from each image
DIRECTIONS = 64

COLLAPSED = 0.3  # of the real variety
WORSE = 1.5  # times the best distance
PATIENCE = 3  # measures in a row that must be worse


class Monitor:
    def __init__(self, dataset: Dataset, run: RunFolder) -> None:
        self._dataset = dataset
        self._run = run

    def watch(self, model: Model, step: int, is_last: bool) -> Callable[[], None]:
        """Draws pictures, and returns a function that measures them without a device."""
        before = read_history(self._run.logs, "monitor").query("step < @step")
        if not is_last and step < max(before.step, default=0) + MIN_STEPS:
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
        if step < MIN_STEPS:  # so young a generator has little variety in any case
            return
        cure = f"Lower gan.learning_rate, or use {self._run.path / BEST}, of step {best.step:,.0f}."
        if now["variety"] < COLLAPSED:
            warn(f"The generator has collapsed: its pictures vary {now['variety']:.0%} as much as real ones. {cure}")
        elif history.distance[-PATIENCE:].min() > WORSE * best.distance:
            warn(f"The pictures are getting worse: distance {now['distance']:.2f}, from {best.distance:.2f}. {cure}")

    @functools.cached_property
    def _measures(self) -> "ProxyMeasures":
        images = self._dataset.images
        assert images is not None
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(~images.held_out))[:PROBE_IMAGES]
        codes = self._dataset.filled[images.rows[chosen]]
        blocks = np.array_split(chosen, 1 + len(chosen) // IMAGES)
        small = np.concatenate([thumbnails(images.pixels[block]) for block in blocks])
        return ProxyMeasures(Encoding(self._dataset.labels), codes, small, images.pixels[np.resize(chosen, IMAGES)])


class Pairs(NamedTuple):
    """Generated images, and the same individuals with one label changed."""

    drawn: Pixels
    changed: Pixels
    features: Float[np.ndarray, "n features"]
    other_features: Float[np.ndarray, "n features"]


class ProxyMeasures:
    """Compares the `real` images with ones generated for their labels, which are the first rows of `codes`."""

    def __init__(self, encoding: Encoding, codes: np.ndarray, small: Float[np.ndarray, "n dim"], real: Pixels) -> None:
        self._encoding = encoding
        self._codes = np.resize(codes, (len(real), codes.shape[1]))
        self._real = real

        features = np.asarray(encoding.features(codes), np.float64)
        features = features - features.mean(0)
        small = small - small.mean(0)
        self._effects = np.linalg.lstsq(features, small, rcond=1e-4)[0]
        residuals = small - features @ self._effects
        covariance = residuals.T @ residuals / len(residuals)
        # Fisher's discriminant for each label, given the others.
        ridge = (RIDGE * covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance))
        self._probes = np.linalg.solve(covariance + ridge, self._effects.T)

    def draw(self, model: Model) -> Pairs:
        """The labels take turns to be changed."""
        codes = self._codes
        rows = np.arange(len(codes))
        other_codes = codes.copy()
        for index, label in enumerate(model.labels):
            is_its_turn = rows % len(model.labels) == index
            other_codes[is_its_turn, index] = another_value(label, codes[is_its_turn, index])
        noise = rendering.draw_latents(model, jax.random.key(7), rows)
        return Pairs(
            drawn=np.asarray(rendering.draw_images(model, noise, codes)),
            changed=np.asarray(rendering.draw_images(model, noise, other_codes)),
            features=np.asarray(self._encoding.features(codes)),
            other_features=np.asarray(self._encoding.features(other_codes)),
        )

    def measure(self, pairs: Pairs) -> dict[str, float]:
        label_change = pairs.other_features - pairs.features
        probes = label_change @ self._probes.T
        drawn_effect = ((thumbnails(pairs.changed) - thumbnails(pairs.drawn)) * probes).sum(1)
        real_effect = (label_change @ self._effects * probes).sum(1)

        def unexplained_std(pixels: Pixels) -> float:
            return (thumbnails(pixels) - pairs.features @ self._effects).var(0).sum() ** 0.5

        return {
            "distance": sliced_distance(self._real, pairs.drawn),
            "obedience": float(np.mean(drawn_effect > real_effect / 4)),
            "variety": float(unexplained_std(pairs.drawn) / max(unexplained_std(self._real), 1e-6)),
        }


def sliced_distance(real: Pixels, drawn: Pixels) -> float:
    """The sliced Wasserstein distance of patches at each scale (after Karras et al., 2018), in standard deviations."""
    random = np.random.default_rng(0)
    distances = []
    both: Any = np.stack([real, drawn]).astype(np.float32)
    while (side := both.shape[2] // 2 * 2) >= 8:
        both = both[:, :, :side, :side]
        halved = (both[:, :, ::2, ::2] + both[:, :, 1::2, ::2] + both[:, :, ::2, 1::2] + both[:, :, 1::2, 1::2]) / 4
        detail = both - halved.repeat(2, 2).repeat(2, 3) if side >= 16 else both

        windows = np.lib.stride_tricks.sliding_window_view(detail, (PATCH_SIDE, PATCH_SIDE), (2, 3))
        images = np.repeat(np.arange(len(real)), PATCHES)
        down, across = random.integers(side - PATCH_SIDE + 1, size=(2, len(images)))
        patches: Any = windows[:, images, down, across].reshape(2, len(images), -1)

        directions = random.normal(size=(1, DIRECTIONS, patches.shape[2]))
        of_real, of_drawn = np.sort(directions @ patches.swapaxes(1, 2), axis=2)
        distances.append(np.abs(of_real - of_drawn).mean() / max(of_real.std(1).mean(), 1e-6))
        both = halved
    return float(np.mean(distances))
