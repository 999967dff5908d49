import json
import runpy
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_program_against_the_first_release_gets_its_answers(tmp_path):
    program = runpy.run_path(str(FIXTURES / "format1_program.py"))
    found = program["answers"](FIXTURES / "format1" / "run", tmp_path)
    released = json.loads((FIXTURES / "format1_answers.json").read_text())
    assert found["exact"] == released["exact"]
    assert found["chance"] == pytest.approx(released["chance"], abs=1e-5)
    np.testing.assert_allclose(found["pixels"], released["pixels"], atol=2)
