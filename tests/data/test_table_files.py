"""Tables as people save them, and as we write them."""

import csv
import io
import re
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from etils import epath
from hypothesis import given, settings
from hypothesis import strategies as st

from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.load import read_dataset
from causalgan_jax.data.tables import table as table_module
from causalgan_jax.data.tables.table import write_table
from causalgan_jax.errors import DataError

quickly = settings(max_examples=50, deadline=None, derandomize=True, database=None)

NAMES = ["Wearing_Hat", "age"]
CODES = [[1, 20.5], [0, 31.25], [1, 47]]
CLEAN = "file,Wearing_Hat,age\na.png,1,20.5\nb.png,0,31.25\nc.png,1,47\n"
FORMS = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Wearing_Hat and age by photo\nExported today,,\n\n" + CLEAN,
    "german": "sep=;\nfile;WEARING HAT;Age\na.png;Yes;20,5\nb.png;no;31,25\nc.png;YES;47\n",
    "celeba": "3\nWearing_Hat age \na.png  1 20.5\nb.png -1 31.25\nc.png  1\t47\n",
    "quoted": '"note","wearing hat",age,note\n"a, ""b""\nc",TRUE,"20,5",x\n,False,"31,25",\n,true,47,?\n',
    "numpy": "#\t" + CLEAN.replace(",", "\t"),
    "joined": CLEAN.replace("b.png", "file,Wearing_Hat,age\nb.png"),
    "lists": "signs,age\nWearing_Hat|Scarf,20.5\nScarf,31.25\nwearing hat,47\n",
    "floats": "Wearing_Hat,age\n1.0,2.05e1\n0.0,+31.25\n1.0,47.\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(form, load, tmp_path):
    (tmp_path / "t.csv").write_bytes(FORMS[form].encode())
    assert load(NAMES, labels=tmp_path / "t.csv", with_images=False).codes.tolist() == CODES


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_tables(suffix, load, tmp_path):
    pd.read_csv(io.StringIO(CLEAN)).to_csv(path := tmp_path / f"t.csv.{suffix}", index=False)
    assert load(NAMES, labels=path, with_images=False).codes.tolist() == CODES


def test_two_stray_quotes_do_not_swallow_rows(load, tmp_path):
    (tmp_path / "t.csv").write_text('x,note\n0,a\n1,"b\n0,c\n1,d\n0,e"\n1,f\n')
    with pytest.raises(DataError, match=r"opens in row 3 .* closes in row 6"):
        load(["x"], labels=tmp_path / "t.csv", with_images=False)


def test_other_formats(load, paint, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN)).assign(box=[[1, 2]] * 3)
    frame.set_index("file").to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frame.drop(columns="box").to_stata(tmp_path / "t.dta", value_labels={"Wearing_Hat": {0: "no", 1: "yes"}})
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("labels")
    old_book = xlwt.Workbook()
    old_book.add_sheet("notes").write(0, 0, "Read me first")
    old_sheet = old_book.add_sheet("labels")
    for number, row in enumerate([["Our photos"], [], ["file", *NAMES], *frame.iloc[:, :3].to_numpy().tolist()]):
        sheet.append(row)
        for place, cell in enumerate(row):
            old_sheet.write(number, place, cell)
    old_book.save(tmp_path / "t.xls")
    book.save(tmp_path / "t.xlsx")
    images = paint(tmp_path / "images", {"a.png": 1, "b.png": 2, "c.png": 3})
    for suffix in ("parquet", "jsonl", "xlsx", "xls", "dta"):
        data = load(NAMES, labels=tmp_path / f"t.{suffix}", images=images)
        assert data.codes.tolist() == CODES
        assert data.images.pixels[:, 0, 0, 0].tolist() == [1, 2, 3]


def test_parquet_keeps_the_classes_and_the_order_that_pandas_declared(load, tmp_path):
    grades = pd.Categorical(["low", "high", "mid", "low"] * 5, ["low", "mid", "high"], ordered=True)
    pd.DataFrame({"room": pd.Categorical(range(20)), "grade": grades}).to_parquet(tmp_path / "t.parquet")
    room, grade = load(["room", "grade"], labels=tmp_path / "t.parquet", with_images=False).labels
    assert (room.kind, grade.kind, grade.categories) == ("categorical", "ordinal", ("low", "mid", "high"))


def test_the_published_forms_of_celeba_agree(load, shared_data):
    names = ["5_o_Clock_Shadow", "Male", "Young"]
    truth = pd.read_csv(shared_data / "tables" / "zero_one.csv")[names].to_numpy()
    for path in (shared_data / "tables").iterdir():
        np.testing.assert_array_equal(load(names, labels=path, with_images=False).codes, truth)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"file,Wearing_Hat,age\n", "no rows"),
        ("t.csv", CLEAN.replace("Hat", "Hatt").encode(), "did you mean 'Wearing_Hatt'"),
        ("t.csv", CLEAN.replace("file", "Age").encode(), "two columns of one name, 'Age' and 'age'"),
        ("t.csv", CLEAN.replace("31.25", "31,25").encode(), "Row 3 of"),
        ("t.csv", CLEAN.replace("b.png", '"b.png').encode(), "unclosed quote"),
        ("t.csv", CLEAN.replace("c.png", "a.png").encode(), "and again in row 4"),
        ("t.csv", CLEAN.replace("file,", "no,file,").encode(), "which title belongs to which column"),
        ("t.csv.gz", CLEAN.encode(), "Not a gzipped file"),
        ("t.txt", b"file Wearing_Hat age\na 1 2\nb 3\n", "has 2 cells but the header has 3"),
        ("t.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("t.csv", CLEAN.replace("a.png", "é.png").encode("cp1252"), "not UTF-8"),
        pytest.param("t.csv", b"x" * 2**21, "over a million characters", id="one line"),
        ("t.xlsx", CLEAN.encode(), "not a readable xlsx"),
        ("t.parquet", CLEAN.encode(), "not a readable parquet"),
        ("t.jsonl", b'{"age": 1}\n[2]\n', "Row 2 of"),
        ("t.jsonl", b'{"age": [1], "Wearing_Hat": 1}\n', "lists or records"),
        ("t.dta", CLEAN.encode(), "not a readable Stata file"),
        ("t.dta", b"", "not a readable Stata file"),
        ("t.sav", b"", "is a .sav file"),
        ("t.csv", b"n,Wearing_Hat,age\n" + b"-,1,2\n-,0,3\n" * 60 + b"Total,1,300\n", "'Total' in row 122"),
        ("t.xls", CLEAN.encode(), "not a readable xls"),
        ("t.ods", b"", "give the table as CSV"),
    ],
)
def test_mistakes_get_one_line(name, content, message, load, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=re.escape(message)) as caught:
        load(NAMES, labels=tmp_path / name, with_images=False)
    assert "\n" not in str(caught.value)


def test_the_limit_on_rows(load, tmp_path, monkeypatch):
    monkeypatch.setattr(table_module, "MAX_ROWS", 2)
    (tmp_path / "t.csv").write_text(CLEAN)
    (tmp_path / "long.csv").write_text(CLEAN + "refused,before,this,is,parsed\n" * 200)
    for name in ("t.csv", "long.csv"):
        with pytest.raises(DataError, match="more than 2 rows"):
            load(NAMES, labels=tmp_path / name, with_images=False)


def read_bytes(content, names):
    with tempfile.TemporaryDirectory() as folder:
        path = epath.Path(folder) / "t.csv"
        path.write_bytes(content)
        data = read_dataset(path, names, Conventions(missing=(("", ""),)))
        return data.labels, data.codes


@quickly
@given(
    rows=st.lists(st.tuples(st.booleans(), st.integers(-9999, 9999), st.text('ab ,;"\n\t', max_size=5))),
    delimiter=st.sampled_from(",;\t "),
    words=st.sampled_from([("0", "1"), ("-1", "1"), ("No", "YES"), ("false", "True")]),
    decimal=st.sampled_from(".,"),
    title=st.sampled_from(["", "12\n", "Our labels, second version\n\n"]),
)
def test_any_dialect_reads_back(rows, delimiter, words, decimal, title):
    rows = [(at % 2 == 0, at * 100 + 25, "x") for at in range(4)] + rows
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    writer.writerow(["hat", "note", "age"])
    writer.writerows([words[hat], note, f"{age / 100:.2f}".replace(".", decimal)] for hat, age, note in rows)
    _, codes = read_bytes((title + text.getvalue()).encode(), ["hat", "age"])
    np.testing.assert_array_equal(codes, np.float32([(hat, age / 100) for hat, age, _ in rows]))


@settings(quickly, max_examples=120)
@given(st.sampled_from([b"", b"a,b\n", b"a b\n"]), st.lists(st.sampled_from(list(b'ab01,,; ."\n\n\r\t-\xff'))))
def test_any_bytes_give_labels_or_a_data_error(header, content):
    try:
        _, codes = read_bytes(header + bytes(content), ["a", "b"])
    except DataError as error:
        assert "\n" not in str(error)
    else:
        assert np.isfinite(codes).any(0).all() and not np.isinf(codes).any()


@quickly
@given(st.lists(st.text("=+-@'a,\"", max_size=4).map(lambda start: start + "x"), min_size=4, max_size=4, unique=True))
def test_written_text_is_never_a_formula_and_reads_back(texts):
    name, *words = texts
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "labels.csv"
        write_table(pd.DataFrame({"file": ["1.png", "2.png", "3.png"], name: words, "n": [-1.5, 2, 3]}), path)
        content = path.read_bytes()
    cells = list(csv.reader(io.StringIO(content.decode())))
    assert not any(row[1].startswith(tuple("=+-@")) for row in cells)
    assert cells[1][2] == "-1.5"
    labels, codes = read_bytes(content, [name, "n"])
    assert labels[0].values(codes[:, 0]).tolist() == words
    assert codes[:, 1].tolist() == [-1.5, 2, 3]
