"""`jaxnn predict` with a regression model."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxnn

NUMERIC_INPUT = 'a"b'
TARGET = "=cmd()"
FRAME = pd.DataFrame({NUMERIC_INPUT: np.arange(60) * 0.618 % 1, "$x^$": ["it's", "Elm"] * 30})
FRAME[TARGET] = FRAME[NUMERIC_INPUT] ** 2 + (FRAME["$x^$"] == "Elm")


@pytest.fixture(scope="module")
def model():
    return jaxnn.fit(FRAME, TARGET)


@pytest.fixture(autouse=True)
def input_files(cli, model):
    """The model as m.npz and its table as t.csv, in the working directory of `cli`."""
    jaxnn.save("m.npz", model)
    FRAME.to_csv("t.csv", index=False)


@pytest.mark.parametrize("text", ["\nx,y\n1,2\n", "id,y,y_low,y_high,extrapolated\n"])
@pytest.mark.parametrize("name", ["existing.csv", "existing.xlsx"])
def test_out_does_not_overwrite_other_tables(cli, text, name):
    Path(name).write_text(text)
    assert "not a file of" in cli("predict", "m.npz", "t.csv", "--out", name, status=2).err
    assert Path(name).read_text() == text


def test_id_columns_come_first_and_unchanged(cli):
    ids = ["007", "NA", "12345678901234567890", "-5", "1.50", "=1+1"]
    FRAME[:6].assign(No=ids, when="01/02/2020").to_csv("new.csv", index=False)
    output = cli("predict", "m.npz", "--id", "when", "no", NUMERIC_INPUT, "new.csv").out
    dates, numbers, inputs, means, *_ = zip(*csv.reader(output.splitlines()), strict=True)
    assert dates[1:] == ("01/02/2020",) * 6
    assert numbers == ("No", *ids[:5], "'=1+1")
    np.testing.assert_array_equal(np.array(inputs[1:], float), FRAME[NUMERIC_INPUT][:6])
    np.testing.assert_allclose(np.array(means[1:], float), FRAME[TARGET][:6], atol=0.1)
    assert "no column 'part'" in cli("predict", "m.npz", "new.csv", "--id", "part", status=2).err

    FRAME[:2].assign(No=pd.array([2**60 + 1, None], "Int64")).to_parquet("new.parquet")
    output = cli("predict", "m.npz", "new.parquet", "--id", "No").out
    assert [line.split(",")[0] for line in output.splitlines()] == ["No", str(2**60 + 1), ""]


def test_explain_to_workbook_writes_contributions_that_sum_to_the_mean(cli):
    FRAME[:3].assign(No=[17, "008", "+1"]).iloc[:, [0, 1, 3]].to_excel("new.xlsx", index=False)
    for _ in range(2):  # the second run overwrites the first
        cli("predict", "m.npz", "new.xlsx", "--id", "No", "--explain", "--out", "p.xlsx")
    header, *rows = openpyxl.load_workbook("p.xlsx").active.rows
    assert {cell.data_type for cell in header} == {"s"}
    names = [cell.value for cell in header]
    assert names[4:7] == ["extrapolated", "=cmd()_baseline", '=cmd()_from_a"b']
    assert [row[0].value for row in rows] == [17, "008", "+1"]
    for row in rows:
        assert row[1].value == pytest.approx(sum(cell.value for cell in row[5:]))


def test_unsupported_out_suffix_is_rejected(cli):
    assert ".csv or an .xlsx" in cli("predict", "m.npz", "t.csv", "--out", "p.xls", status=2).err
