import jax
import numpy as np
import pytest

from causalgan_jax.arrays.resizing import resize

MAPS = np.random.default_rng(0).normal(size=(2, 6, 5, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("side", "method", "antialias"), [(5, "linear", True), (3, "linear", False), (9, "cubic", True)]
)
def test_resizing_gives_what_jax_does(side, method, antialias):
    expected = jax.image.resize(MAPS, (2, side, side, 3), method, antialias)
    np.testing.assert_allclose(resize(MAPS, side, method, antialias=antialias), expected, atol=1e-5)
