"""Every option of `read_table` is applied or rejected, and every exclusion is a warning."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.io

import jaxnn
from jaxnn import InputError
from jaxnn.errors import ExclusionWarning
from jaxnn.tables.schema import ColumnType, ReadOptions, TableSchema

FRAME = pd.DataFrame(
    {
        "a": [1.25, 7.5, 3.75, 9.125, 2.5, 24.125],  # the last row is the total
        "b": [11.5, 42.25, 23.5, 17.75, 35.5, 130.5],
        "size": ["1.5", "2.25", "4.5", "3.5", "0.75", "12.5"],
        "day": [f"{day}/02/21" for day in range(3, 9)],
        "site": ["Köln", "Bonn"] * 2 + ["Köln", "Summe"],
    }
)
VARIABLES = {name: np.array(column.tolist()) for name, column in FRAME.items()}
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
    "parquet": FRAME.to_parquet,
    "npz": lambda path: np.savez(path, **VARIABLES),
    "mat": lambda path: scipy.io.savemat(path, VARIABLES),
}
OPTION_VALUES = {
    "sheet": "Other",
    "encoding": "cp1251",
    "sep": ";",
    "decimal": ",",
    "date_order": "mdy",
    "first_year": 1900,
    "header": False,
    "totals": False,
    "skip": 3,
    "na": 7.5,
    "text": "a",
    "drop": "a",
}
SCHEMA = TableSchema(kinds={"a": ColumnType("number")}, layouts=[("a",)])


def read_as_strings(path, **options):
    table = jaxnn.read_table(path, **{"date_order": "dmy", "first_year": 2000} | options)
    return {name: list(map(repr, column)) for name, column in table.columns.items()}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_option_changes_result_or_raises(tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    WRITERS[suffix](path)
    baseline = read_as_strings(path)
    ignored_names = []
    for field in dataclasses.fields(ReadOptions):
        try:
            if read_as_strings(path, **{field.name: OPTION_VALUES[field.name]}) == baseline:
                ignored_names.append(field.name)
        except InputError:
            continue
    # Without lines, every row is data, which is what totals=False requests.
    assert ignored_names == ([] if suffix in ("csv", "xlsx") else ["totals"])


@pytest.mark.parametrize("options", [{"drop": "a"}, {"text": "A"}, {"header": False}])
def test_option_that_contradicts_model_raises(read_text, options):
    with pytest.raises(InputError):
        read_text("a\n1.5\n2.5\n", expected=SCHEMA, **options)


def test_training_options_are_accepted_for_file_without_dropped_column(read_text):
    assert len(read_text("a\n1.5\n2.5\n", expected=SCHEMA, drop="id", text="code")) == 2


@pytest.mark.parametrize("line", [0, -1, 5, 10**30])
def test_skip_of_absent_line_raises(read_text, line):
    with pytest.raises(InputError, match=f"`skip` must be line numbers from 1 to 4; got {line}"):
        read_text("a,b\n1,2\n4,3\n7,9\n", skip=line)


@pytest.mark.parametrize("line", [3, 4])
def test_skip_of_any_line_of_multiline_row_removes_row(read_text, line):
    table = read_text('a,note\n1,x\n4,"two\nlines"\n7,y\n', skip=line)
    assert table.columns["a"].tolist() == [1, 7]


def test_skipped_line_is_not_header(read_text):
    assert list(read_text("a,b\nfirst,run\n1,2\n4,3\n7,9\n", skip=2).columns) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Trial 7\n\na,b\n1,2\n4,3\n", "not data: 1"),
        ("a,b\n1,2\n# a remark\n4,3\n\nSource: us\n", "not data: 3, 6"),
        ("a,b,c\n1,,2\n4,,3\n", "empty columns: b"),
        (FRAME.drop(columns="day").to_csv(index=False), "summary rows"),
    ],
)
def test_unrequested_exclusion_warns_once(read_text, text, message):
    with pytest.warns(ExclusionWarning, match=message) as record:
        read_text(text)
    assert len(record) == 1


def test_padding_and_requested_exclusions_do_not_warn(read_text):
    with warnings.catch_warnings(action="error", category=ExclusionWarning):
        table = read_text("\na,b,\n1,2,\n\n,,\n4,3,\n5,8,\n", skip=6, drop="b")
    assert table.columns["a"].tolist() == [1, 5]


@pytest.mark.parametrize("expected", [None, SCHEMA])
@pytest.mark.parametrize("label", ["#{}", "# {}", "#A{}"])
def test_row_with_hash_id_and_missing_value_is_data(read_text, label, expected):
    rows = (f"{label.format(k)},{cell}\n" for k, cell in enumerate(["", 0.1, "", 0.3, 0.8]))
    assert len(read_text("order,a\n" + "".join(rows), expected=expected)) == 5


def test_row_with_hash_id_and_invalid_value_raises(read_text):
    with pytest.raises(InputError, match="Line 4, column 'a'"):
        read_text("order,a\n#1,0.1\n#2,0.5\n#3,lost\n#4,0.4\n#5,0.7\n")


@pytest.mark.parametrize(
    "text", ["grade,y\nA,\nB,1.5\nC,2.5\n", "name,city\nAnn,Rome\nBob,Oslo\nSue,NA\n"]
)
def test_first_rows_without_numbers_are_data(read_text, text):
    assert len(read_text(text)) == 3
