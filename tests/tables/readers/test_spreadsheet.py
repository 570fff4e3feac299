import datetime

import openpyxl
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.errors import use_flag_syntax
from jaxnn.tables.schema import TableSchema


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "old" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_hidden_sheet_is_read_only_by_name(tmp_path):
    path = write_workbook(tmp_path / "b.xlsx", old=[["a"], [1], [2]], new=[["a"], [7]])
    assert jaxnn.read_table(path).columns["a"].tolist() == [7]
    assert jaxnn.read_table(path, sheet="old").columns["a"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("number_format", "csv_cell", "value"),
    [
        ("0%", "24%", 0.24),
        ("0.0%", "0.24", 0.24),
        ('"$"#,##0.00', "$0.24", 0.24),
        ('0" kg"', "24 kg", 24),
        ("General", "24%", None),
        ('0"%"', "24%", None),
        ('0,"k"', "24k", None),
    ],
)
def test_schema_from_sheet_accepts_csv_export_with_units(tmp_path, number_format, csv_cell, value):
    book = openpyxl.Workbook()
    book.active.append([None, "ratio", "y"])
    for k in range(2, 6):
        book.active.append([None, k / 10, k**3])
        book.active.cell(k, 2).number_format = number_format
    book.save(tmp_path / "t.xlsx")
    expected = TableSchema(kinds=jaxnn.read_table(tmp_path / "t.xlsx").kinds)
    path = tmp_path / "t.csv"
    path.write_text(f"ratio,y\n{csv_cell},1\n")
    if value:
        assert jaxnn.read_table(path, expected=expected).columns["ratio"].tolist() == [value]
    else:
        with pytest.raises(InputError, match="as the column was in training"):
            jaxnn.read_table(path, expected=expected)


def test_unevaluated_formulas_raise_except_in_footer(tmp_path):
    rows = [["a", "y"], *([k * k, f"=2*A{k}"] for k in range(2, 9))]
    with pytest.raises(InputError, match="Line 2, column 'y'.*formula"):
        jaxnn.read_table(write_workbook(tmp_path / "b.xlsx", data=rows))
    rows = [["a", "y"], [1, 5], [4, 2], ["=SUM(A2:A3)", "=SUM(B2:B3)"]]
    assert len(jaxnn.read_table(write_workbook(tmp_path / "b.xlsx", data=rows))) == 2


def test_native_dates_and_durations_are_converted(tmp_path):
    book = openpyxl.Workbook()
    days = [datetime.datetime(2020, 1, 2), datetime.datetime(2020, 2, 1, 12)]
    for row in ["a", "duration", "b"], *([day, datetime.timedelta(hours=30), 5] for day in days):
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    table = jaxnn.read_table(tmp_path / "book.xlsx")
    assert table.columns["a"].tolist() == days
    assert table.columns["duration"][0] == 30 * 3600


def test_subprocess_error_uses_option_syntax_of_parent(tmp_path):
    path = write_workbook(tmp_path / "b.xlsx", May=[["a"], [1], [2]], June=[["a"], [3], [4]])
    with pytest.raises(InputError, match="`sheet`: May, June"):
        jaxnn.read_table(path)
    with use_flag_syntax(), pytest.raises(InputError, match="--sheet: May, June"):
        jaxnn.read_table(path)
