"""`jaxnn predict` writes text unchanged, and applies or rejects each option."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxnn
from jaxnn.storage.table_writer import write_table

CLASSIFIER_PATH = Path(__file__).parents[1] / "saved" / "classifier-2.npz"
FRAME = pd.DataFrame({"x": np.arange(60) * 0.618 % 1}).eval("y = x ** 2")


@pytest.fixture(scope="module")
def model():
    return jaxnn.fit(FRAME, "y", recipe="lm", hidden=3, epochs=10)


@pytest.fixture(autouse=True)
def input_files(cli, model):
    jaxnn.save("m.npz", model)
    FRAME.to_csv("t.csv", index=False)


def test_id_named_like_output_column_gets_distinct_name(cli):
    FRAME.assign(y_input=1).to_csv("t.csv", index=False)
    output = cli("predict", "m.npz", "t.csv", "--id", "y", "y_input").out
    assert output.splitlines()[0] == "y_input,y_input (2),y,y_low,y_high,extrapolated"


def test_piped_output_keeps_ids_in_any_code_page(cli, monkeypatch):
    ids = ["Łódź", "a\tb", "two\nlines", "a\\tb", "x\u202ey"]
    FRAME[:5].assign(city=ids).to_parquet("t.parquet")
    stdout = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    monkeypatch.setattr(sys, "stdout", stdout)
    cli("predict", "m.npz", "t.parquet", "--id", "city")
    rows = csv.reader(io.StringIO(stdout.buffer.getvalue().decode(), newline=""))
    assert [row[0] for row in rows] == ["city", *ids]


def test_terminal_output_escapes_control_characters(cli, monkeypatch):
    FRAME[:1].assign(city="a\x1b[2J").to_parquet("t.parquet")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "a\\x1b[2J" in cli("predict", "m.npz", "t.parquet", "--id", "city").out


def test_id_too_long_for_workbook_fails_and_writes_no_file(cli):
    FRAME[:2].assign(note=["short", "a" * 40_000]).to_parquet("t.parquet")
    error = cli("predict", "m.npz", "t.parquet", "--id", "note", "--out", "p.xlsx", status=2).err
    assert "Row 2 has a text of over 32,767 characters" in error
    assert not Path("p.xlsx").exists()


@pytest.mark.parametrize("dtype", [object, str])
def test_text_is_never_written_as_formula(dtype):
    columns = [("id", np.array([np.str_("=1+1"), "caf\udce9"], dtype))]
    write_table(Path("p.xlsx"), columns)
    write_table(Path("p.csv"), columns)
    cells = [(cell.data_type, cell.value) for cell in openpyxl.load_workbook("p.xlsx").active["A"]]
    assert cells == [("s", "id"), ("s", "=1+1"), ("s", "caf\\udce9")]
    assert Path("p.csv").read_text() == "id\n'=1+1\ncaf\\udce9\n"


def test_level_sets_interval_and_defaults_to_90_percent(cli, model):
    for flags, level in ([], 0.9), (["--level", "0.5"], 0.5):
        frame = pd.read_csv(io.StringIO(cli("predict", "m.npz", "t.csv", *flags).out))
        np.testing.assert_allclose(frame["y_low"], model.predict(FRAME, level).low)


@pytest.mark.parametrize(
    "flags", ["--level 0.9", "--id a", "--explain", "--sheet a", "--no-header", "--na 0"]
)
def test_table_option_with_image_model_is_rejected(cli, flags):
    error = cli("predict", CLASSIFIER_PATH, "a.png", *flags.split(), status=2).err
    assert f"{flags} is for tables" in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--text x", "--text"),
        ("--drop x", "--drop"),
        ("--sheet a", "--sheet"),
        ("--level 0", "between 0 and 1"),
        ("--out p.tsv", ".csv or an .xlsx"),
    ],
)
def test_inapplicable_option_with_table_model_is_rejected(cli, flags, message):
    assert message in cli("predict", "m.npz", "t.csv", *flags.split(), status=2).err
