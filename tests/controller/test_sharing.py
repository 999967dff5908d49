"""Saving a model of format 2 again."""

import jax
import numpy as np
from scipy import stats

import causalgan_jax as cg
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.graph import read_graph
from causalgan_jax.labels.kinds import Binary, Count
from causalgan_jax.labels.scale import Scale


def test_its_rare_values_go_and_its_answers_stay(tmp_path):
    values = 0.0, 1.0, 2.0, 3.0, 4.0, 9.0, 23.0, 137.0
    counts = 500, 300, 100, 60, 30, 8, 1, 1
    labels = Binary("a"), Count("visits", 1.2, 4.6, 0, 137, Scale(values, values, counts, tuple(range(8)))), Binary("y")
    controller = Controller(read_graph("a -> visits -> y"), labels, 4)
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(controller.init, jax.random.key(0))
    old = cg.Model(controller, jax.tree.map(lambda leaf: np.float32(0.2 * random.normal(size=leaf.shape)), shapes))
    cg.save(old, tmp_path)
    new = cg.load(tmp_path)
    assert not {9, 23, 137} & {new.labels[1].high, *new.labels[1].scale.lows, *new.labels[1].scale.highs}
    before, after = (cg.sample(model, n=4096, key=jax.random.key(0)).codes for model in (old, new))
    assert stats.ks_2samp(before[:, 1], after[:, 1]).statistic < 0.015
    assert (before[:, 2] == after[:, 2]).mean() > 0.99
