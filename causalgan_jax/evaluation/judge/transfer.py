"""The classification accuracy score (Ravuri and Vinyals, 2019): train on generated images, and test on real ones.

A mark that only fools a judge teaches a classifier nothing about real images, so it gains nothing here.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.evaluation.findings import MAX_LABELS, Finding
from causalgan_jax.evaluation.graph_fit.cells import CodeTable
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.judge import scores
from causalgan_jax.evaluation.judge.network import Judge, judge_stage
from causalgan_jax.evaluation.judge.training import BATCH_SIZE
from causalgan_jax.labels.context import fit_offsets
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.stage import Batch, Tree, keys_for

MAX_BYTES = 2**30  # of generated images, which are kept in memory
BLOCK = 1024  # images that are drawn at once


def transfer(model: Model, judge: Judge, real: RealImages, *, flip: bool, max_real: int) -> Finding:
    """Trains the judge's network again, with each training image replaced by one generated for its labels."""
    count = min(judge.steps * BATCH_SIZE, MAX_BYTES // real.pixels[0].nbytes)
    codes = real.codes[real.training[:count]]
    pixels = np.empty((len(codes), *real.pixels.shape[1:]), np.uint8)
    for rows in np.array_split(np.arange(len(codes)), math.ceil(len(codes) / BLOCK)):
        latent = rendering.draw_latents(model, jax.random.key(9), rows)
        pixels[rows] = rendering.draw_images(model, latent, codes[rows])
    student = _trained_on(pixels, codes, judge, flip)

    held_out = real.held_out[:max_real]
    seen_by_student = student.read(real.pixels[held_out])
    seen_by_judge = judge.read(real.pixels[held_out])
    is_known = real.is_known(held_out)
    by_label = {}
    for index, label in enumerate(model.labels[:MAX_LABELS]):
        known = is_known[:, index]
        truth = real.codes[held_out[known], index]
        by_label[label.name] = scores.beside_real(
            label, generated=(truth, seen_by_student[known, index]), real=(truth, seen_by_judge[known, index])
        )
    counts = {"generated_images": len(codes), "training_images": len(real.training), "real_images": len(held_out)}
    return Finding({**counts, "labels": by_label})


def _trained_on(pixels: Pixels, codes: CodeTable, like: Judge, flip: bool) -> Judge:
    """On one device, since the first host evaluates alone."""
    offsets = fit_offsets(like.encoding, codes)
    stage = judge_stage(like.classifier, like.encoding, offsets, steps=like.steps, flip=flip, pmean=lambda tree: tree)

    @jax.jit
    def step(state: Tree, number: jax.Array, data: dict[str, jax.Array], frozen: Tree) -> Tree:
        places = jnp.arange(BATCH_SIZE)
        keys = keys_for(jax.random.fold_in(jax.random.key(1), number), places)
        return stage.step(state, Batch(number, places, keys, data, frozen))[0]

    state = jax.jit(stage.init)(jax.random.key(0))
    known = np.ones((BATCH_SIZE, codes.shape[1]), np.float32)
    random = np.random.default_rng(0)
    for number in range(like.steps):
        rows = random.integers(len(codes), size=BATCH_SIZE)
        state = step(state, number, {"pixels": pixels[rows], "codes": codes[rows], "known": known}, stage.frozen)
    return dataclasses.replace(like, params=state["judge"]["params"])
