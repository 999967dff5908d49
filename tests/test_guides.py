"""Each guide's code, run as it stands. Only the training is cut short."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import causalgan_jax as cg
from causalgan_jax.main import main

GUIDES = Path(__file__).parents[1] / "docs" / "guides"
# A block whose first line is a comment such as `# mine.py` is that file's content.
BLOCK = r"(?ms)^```(python|sh)\n(?:# (\w+\.py)\n)?(.*?)^```"
BRIEF = {"data.size": 16, "controller.steps": 300, "gan.steps": 2, "gan.width": 4, "gan.batch_size": 8}
BRIEF |= {"encoder.steps": 0, "evaluation.judge_steps": 0}


@pytest.fixture
def follow(tiny_run, tmp_path, monkeypatch):
    """Runs a guide's blocks in turn, and returns the names that they defined."""
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/demo").symlink_to(tiny_run)

    def follow(guide):
        names, text = {}, (GUIDES / f"{guide}.md").read_text()
        for language, file, code in re.findall(BLOCK, text):
            if file:
                Path(file).write_text(code)
            elif language == "python":
                exec(code, names)
            for _, *words in map(shlex.split, code.splitlines()) if language == "sh" else ():
                brief = [f"--config.{key}={value}" for key, value in BRIEF.items()] if words[0] == "train" else []
                assert main(words + brief) == 0
        return names

    return follow


def test_estimating_an_effect(follow):
    _, low, high = follow("effect")["e"]
    assert 0.13 < low < 0.2 < high < 0.27


@pytest.mark.filterwarnings("ignore:The model sees only")  # it is not trained
def test_auditing_a_classifier(follow):
    change = follow("audit")["result"].change
    assert change["total"] == pytest.approx(change["direct"] + change["indirect"]) and change["direct"] != 0


def test_making_a_balanced_data_set(follow):
    follow("balance")
    for folder in ("balanced", "more"):
        table = pd.read_csv(f"{folder}/labels.csv")
        assert table.Male.mean() == pytest.approx(0.5, abs=0.07)
        assert table.groupby("Male").Wearing_Lipstick.mean().tolist() == pytest.approx([0.47, 0.47], abs=0.1)


def test_doubting_a_graph(follow, capsys):
    follow("doubt")
    assert "fits worse" in capsys.readouterr().out
    assert cg.probability(cg.load("reversed"), {"Male": 1}, do={"Wearing_Lipstick": 1}) < 0.03


@pytest.mark.slow
def test_a_folder_shaped_like_chexpert(follow, capsys):
    random, rows = np.random.default_rng(0), []
    for patient, study in np.ndindex(120, 2):
        view, finding = random.choice(["Frontal", "Lateral"]), random.choice(["1.0", "0.0", "-1.0", ""])
        name, batch = f"patient{patient:05}/study{study + 1}/view1_{view.lower()}.jpg", patient // 40
        path = Path(f"chexpert/CheXpert-v1.0 batch {batch + 2} (train {batch + 1})/{name}")
        path.parent.mkdir(parents=True)
        Image.fromarray(np.tile(np.uint8(np.arange(39) * random.uniform(2, 6)), (32, 1))).save(path)
        sex = "Unknown" if patient == 0 else ["Female", "Male"][patient % 2]
        rows.append({"Path": f"CheXpert-v1.0/train/{name}", "Sex": sex, "Age": 20 + patient // 2})
        rows[-1] |= {"Frontal/Lateral": view, "No Finding": "", "Pleural Effusion": finding}
    table = pd.DataFrame(rows)
    (first := Path("chexpert/CheXpert-v1.0 batch 1 (validate & csv)")).mkdir()
    table.to_csv(first / "train.csv", index=False)
    follow("chexpert")
    assert set(pd.read_csv("women/labels.csv").Sex) == {"Female"} and "indirect" in capsys.readouterr().out
    certain = table["Pleural Effusion"][table["Pleural Effusion"] != "-1.0"]
    drawn = cg.sample(cg.load("runs/chest"), n=4000, images=False).labels["Pleural Effusion"]
    assert np.mean(drawn) == pytest.approx(np.mean(certain == "1.0"), abs=0.03)
