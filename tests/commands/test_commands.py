import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import causalgan_jax as cg
from causalgan_jax import pipeline
from causalgan_jax.commands.assignments import assignment, names
from causalgan_jax.commands.flags import parse
from causalgan_jax.config import PRESETS, to_flat
from causalgan_jax.data import demo
from causalgan_jax.errors import Interrupted, TransientError
from causalgan_jax.labels.kinds import Binary
from causalgan_jax.main import main

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--config=configs/none.py", "no config file"),
        ("--config=celba", "did you mean 'celeba'"),
        ("--config.gan.step=3", "did you mean 'gan.steps'"),
        ("--config.gan.steps=many", "whole number"),
        ("--config.gan.steps=-1", "out of range"),
        ("--config.gan.steps", "Missing value for flag --config.gan.steps"),
        ("--config.gan.recipe=mosaic", "choose from default, vae, local"),
        ("--config.data.flip=maybe", "config.data.flip"),
        ("--noconfig.gan.steps", "noconfig.gan.steps"),
        ("--config.gan.recipe=papr", "did you mean 'paper'"),
        ("--config.gan.batch_size=33", "2 devices cannot share gan.batch_size=33"),
        ("--config.data.labels=none.csv", "none.csv"),
        ("--config.graph=Male->Mustashe", "did you mean 'Mustache'"),
        ("--config.graph=Male->Young->Male", "cycle"),
        ("smaple", "did you mean 'sample'"),
        ("sample --out=out", "required: --workdir"),
        ("sample --workdir={run} --out=out --count=3", "unrecognized arguments: --count=3"),
        ("sample --workdir={run} --out=out --seed=-1", "--seed"),
        ("sample --workdir={run} --out=out extra", "unrecognized arguments: extra; see causalgan sample --help"),
        ("sample --workdir --out=out", "--workdir: expected one argument"),
        ("sample --workdir=none --out=out", "no model in none"),
        ("sample --workdir={run} --out=out --do=Mustache=2", "Mustache cannot be '2'"),
        ("sample --workdir={run} --out=out --do=Mustach=1", "did you mean 'Mustache'"),
        ("sample --workdir={run} --out=out --do=Mustache", "LABEL=VALUE"),
        ("sample --workdir={run} --out={run}", "not empty"),
        ("query --workdir={run} --event=Male=1 --do=Young=1 --given=Young=0", "only one of do and given"),
        ("query --workdir={run} --event=Male", "for example, Male=1"),
        ("query --workdir={run} --event=Male=1 --image_model=absent:Mine", "No module named 'absent'"),
        ("query --workdir={run} --event=Male=1 --image_model=json:loads", "not a subclass of ImageModel"),
        ("edit --workdir={run} --image=none.jpg --do=Male=1 --out=out.png", "none.jpg"),
        ("edit --workdir={run} --image={run}/run.json --do=Male=1 --out=out.png", "run.json"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing_behind(words, message, tiny_run, tmp_path, capsys):
    assert main(words.format(run=tiny_run).split()) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--config.gan.steps 7 --config celeba", {"gan.steps": 7, "gan.width": 96}),
        ("--config=celeba --config.data.crop=None --config.gan.learning_rate=none", {"data.crop": None}),
        ("--config.data.flip False --config.profile=TRUE", {"data.flip": False, "profile": True}),
        ("--config.gan.augment --noconfig.data.flip --workdir w", {"gan.augment": True, "data.flip": False}),
        ("--config.encoder.steps=3 --config.gan.learning_rate 1e-3", {"encoder.steps": 3, "gan.learning_rate": 1e-3}),
        ("--config.seed=1 --config.seed=2 --config.data.path=12", {"seed": 2, "data.path": "12"}),
        ("--config=a:b/own.py --config.graph=1,2 --config.data.types=a=binary", {"graph": "1,2", "seed": 5}),
    ],
)
def test_the_spellings_of_settings(words, expected):
    Path("a:b").mkdir()
    Path("a:b/own.py").write_text("def get_config(): return {'seed': 5, 'graph': {'x': []}}")
    assert expected.items() <= to_flat(parse(words.split()).settings).items()


def test_flags_take_a_space_or_an_equals_sign_and_may_repeat():
    flags = parse(["sample", "--workdir", "a b", "--do", "x=-1", "--do=y=2", "--n", "3", "--out=-"])
    assert (flags.workdir, flags.do, flags.given, flags.n, flags.out) == ("a b", ["x=-1", "y=2"], [], 3, "-")


@pytest.mark.parametrize(("words", "shown"), [("-h", "explore"), ("edit --help", "--refine"), ("--config=x -h", "KEY")])
def test_help_is_no_mistake(words, shown, capsys):
    assert main(words.split()) == 0
    assert shown in capsys.readouterr().out


def test_an_unknown_key_set_in_python_is_a_value_error(config, tmp_path):
    config.gan.stpes = 5
    with pytest.raises(ValueError, match=r"did you mean 'gan\.steps'"):
        cg.train(config, tmp_path)


def test_help_does_not_wait_for_jax():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "causalgan_jax.main", "--help"], capture_output=True
    )
    assert b"explore" in done.stdout
    assert not re.search(rb"\| +(jax|numpy)\b", done.stderr)


def test_a_copy_of_the_template_may_give_its_graph_as_a_dict(tmp_path):
    template = (ROOT / "configs" / "custom.py").read_text()
    (tmp_path / "mine.py").write_text(template.replace('graph = ""', 'graph = {"a": [], "b": ["a"]}'))
    settings = to_flat(parse([f"--config={tmp_path}/mine.py"]).settings)
    assert settings == to_flat(cg.get_config("custom")) | {"graph": {"a": [], "b": ["a"]}}


def test_labels_join_with_commas_and_values_may_hold_one():
    assert assignment(["a=1, b = x,y", "c=1..2"]) == {"a": "1", "b": "x,y", "c": "1..2"}


def test_a_name_may_hold_an_equals_sign_or_a_comma():
    labels = [Binary(name) for name in ("BMI", "BMI>=30", "pain, severe", "income")]
    found = assignment(["bmi>=30=1,pain, severe=0,BMI=2,income=>=50"], labels)
    assert found == {"bmi>=30": "1", "pain, severe": "0", "BMI": "2", "income": ">=50"}
    assert names(["pain, severe,BMI>=30", "x, y"], labels) == ["pain, severe", "BMI>=30", "x", "y"]
    with pytest.raises(cg.QueryError, match="for example, BMI>=30=1"):
        assignment(["BMI>=30"], labels)


def test_individuals_get_a_fresh_seed_and_estimates_a_fixed_one():
    def seeds(words):
        return {parse([*words.split(), "--workdir=w"]).seed for _ in range(3)}

    assert len(seeds("sample --out=o")) == len(seeds("edit --image=i --do=a=1 --out=o")) == 3
    assert (
        seeds("query --event=a=1")
        == seeds("effect --event=a --change=b=0,1")
        == seeds("sample --out=o --seed=0")
        == {0}
    )


@pytest.mark.parametrize(
    ("error", "status", "shown"),
    [
        (KeyError("connection timed out"), 1, "Traceback"),
        (AssertionError(), 1, "Traceback"),
        (PermissionError("503"), 1, "permissions"),
        (MemoryError(), 1, "gan.batch_size"),
        (ConnectionResetError(), 75, "the same command again"),
        (TransientError("The bucket is down."), 75, "error: The bucket is down."),
        (Interrupted(15), 143, "with all progress saved"),
        (Interrupted(2, "judge"), 130, "without saving the latest steps of the judge"),
    ],
)
def test_the_exit_status_follows_from_the_type_of_the_error(error, status, shown, monkeypatch, capsys):
    def fail(*_):
        raise error

    monkeypatch.setattr(pipeline, "train", fail)
    assert main([]) == status
    assert shown in capsys.readouterr().err


def test_without_a_config_a_run_keeps_its_settings(tiny_run, monkeypatch):
    configs = []
    monkeypatch.setattr(pipeline, "train", lambda config, workdir: configs.append(config))
    for words in ([f"--workdir={tiny_run}"], [f"--workdir={tiny_run}", "--config=demo"], ["--workdir=new"]):
        assert main([*words, "--config.gan.steps=9"]) == 0
    assert [(config.gan.width, config.gan.steps) for config in configs] == [(4, 9), (16, 9), (16, 9)]


def test_query_prints_the_number_alone(tiny_run, tiny_model, capsys):
    assert main(["query", f"--workdir={tiny_run}", "--event=male=yes", "--given=Smiling=1"]) == 0
    expected = cg.probability(tiny_model, {"Male": 1}, given={"Smiling": 1})
    assert float(capsys.readouterr().out) == pytest.approx(float(expected), rel=1e-5)


def test_sample_writes_the_librarys_samples_as_a_data_set(tiny_run, tiny_model, capsys, no_trials):
    assert main(["sample", f"--workdir={tiny_run}", "--do=Mustache=1", "--given=Young=0", "--n=520", "--out=out"]) == 0
    key = jax.random.key(int(re.search(r"--seed=(\d+)", capsys.readouterr().err)[1]))
    expected, table = (
        cg.sample(tiny_model, {"Mustache": 1}, {"Young": 0}, n=520, key=key),
        pd.read_csv("out/labels.csv"),
    )
    pd.testing.assert_frame_equal(table.drop(columns="file"), expected.to_dataframe(), check_dtype=False)
    for row in (0, 519):
        np.testing.assert_array_equal(Image.open(f"out/{table.file[row]}"), expected.images[row])
    assert Path("out/sheet.png").exists()
    assert main(["check", "--config.data.path=out", "--config.graph=Male->Smiling"]) == 0
    assert "Images: 520 to train on" in capsys.readouterr().out


def test_edit_takes_a_folder_of_any_sizes(tiny_run, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (300, 200), "red").save("in/wide.jpg")
    Image.new("L", (10, 12), 7).save("in/small.png")
    (tmp_path / "in" / "broken.jpg").write_text("no image")
    words = f"edit --workdir={tiny_run} --image=in --labels=Male=1,Mustache=1 --do=Male=0 --out=out"
    assert main(words.split()) == 0
    out, err = capsys.readouterr()
    assert out.count("Mustache: 1 to 0, through Male -> Mustache") == 2
    assert "broken.jpg" in err
    assert Image.open("out/small.png").getpixel((30, 30)) == (7, 7, 7)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "edits.csv",
        "small.full.png",
        "small.png",
        "wide.full.png",
        "wide.png",
    ]
    with Image.open("out/wide.full.png") as whole:
        assert whole.size == (300, 200)
    assert main(f"edit --workdir={tiny_run} --image=out/wide.full.png --do=Male=0 --out=out/wide.png".split()) == 1
    assert "would replace the input" in capsys.readouterr().err


@pytest.mark.slow
def test_the_walk_through_runs_as_written(tmp_path):
    labels, looks = demo.demo_people(60, seed=1)
    (tmp_path / "photos").mkdir()
    for number, face in enumerate(demo.draw_faces(labels, looks, 40)):
        Image.fromarray(face).save(f"photos/{number}.jpg")
    columns = {
        "photo": [f"{number}.jpg" for number in range(60)],
        "sex": np.array(["female", "male"])[labels["Male"]],
        "age": np.round(20 + 50 * looks[:, 0], 1),
        "hair": np.resize(["dark", "fair", "grey"], 60),
        "glasses": np.resize(["no", "yes", "no", "no"], 60),
    }
    pd.DataFrame(columns).to_csv("people.csv", index=False)
    page = (ROOT / "docs" / "own-data.md").read_text()
    Path("mine.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    quick = [
        "data.size=20",
        "controller.steps=5",
        "controller.width=4",
        "gan.steps=4",
        "gan.width=2",
        "gan.batch_size=4",
    ]
    for command in re.findall(r"^causalgan (.*)", page, re.MULTILINE):
        extra = [f"--config.{setting}" for setting in quick] if "--config=" in command else []
        assert main([*shlex.split(command), *extra]) == 0, command
    assert set(pd.read_csv("grey/labels.csv").hair) == {"grey"}
    with Image.open("grey/images/000000.png") as image:
        assert image.size == (20, 20)
    assert Path("older.png").exists()


def test_the_wheel_holds_the_whole_package(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "causalgan_jax", source / "causalgan_jax", ignore=shutil.ignore_patterns("__pycache__"))
    wanted = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    shutil.copytree(ROOT / "configs", source / "configs")
    wanted |= {f"causalgan_jax/configs/{name}.py" for name in PRESETS}
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").iterdir())) as wheel:
        assert wanted <= set(wheel.namelist())
