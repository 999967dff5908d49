import numpy as np
import pytest

from causalgan_jax.labels.kinds import Continuous


@pytest.mark.parametrize(
    ("spread", "code", "text"),
    [
        (2, 5, "5"),
        (2, 5.12345, "5.123"),
        (21_000, 55_663.2, "55660"),
        (3, 55_663.2, "55663.2"),
        (0.27, 2020.95, "2020.95"),
        (0.001, -0.00002, "-0.00002"),
        (1, 0, "0"),
        (1e-9, 3e-9, "3e-09"),
        (1, np.inf, "inf"),
    ],
)
def test_a_numbers_digits_follow_the_labels_spread(spread, code, text):
    assert Continuous("x", code, spread, code, code).text(np.float32(code)) == text
