"""No data row is lost, and no other row is read as data."""

import numpy as np
import pytest

from jaxnn import InputError
from jaxnn.tables.schema import ColumnType, TableSchema

SCHEMA = TableSchema(kinds=dict.fromkeys("ab", ColumnType("number")), layouts=[("a", "b")])


def test_first_row_with_missing_or_invalid_cells_is_data(read_text):
    later_rows = "Ann,Oslo,1.5\nJoe,Rome,2.7\nSue,Oslo,8.1\nTom,Rome,4\n"
    assert len(read_text("name,city,y\nBob,Rome,\n" + later_rows)) == 5
    assert len(read_text("name,city,y\nBob,Bonn,n.d.\n" + later_rows, na="n.d.")) == 5
    with pytest.raises(InputError, match="Line 2, column 'y'"):
        read_text("name,city,y\nBob,Rome,about 540\n" + later_rows)
    with pytest.raises(InputError, match="header=True"):
        read_text("name,2019,2020\nAnn,1.5,2.5\nJoe,3.1,4.7\n")
    assert len(read_text("id,x,y\n#1,1.5,2\n#2,2.5,7\n#3,3.5,1\n")) == 3


def test_skip_option_removes_lines_by_number(read_text):
    assert read_text("a,b\n1,2\nsee below,3\n4,5\n7,7\n", skip=3).lines.tolist() == [2, 4, 5]


def test_localized_spreadsheet_errors_are_missing_values_not_comments(read_text):
    table = read_text("a,b\n#NV,1\n2,#WERT!\n#¡DIV/0!,3\n4,4\n#NV,6\n")
    assert np.isnan(table.columns["a"]).tolist() == [True, False, True, False, True]


@pytest.mark.parametrize(
    ("body", "row_count"),
    [("A,,\nB,1,2\nC,3,4\nMix 7,,\n", 4), ("B,1,2\nC,3,4\n,,\nSee the notes,,\n", 2)],
)
def test_prediction_keeps_label_only_rows_and_skips_footer(read_text, body, row_count):
    assert len(read_text("id,a,b\n" + body, expected=SCHEMA)) == row_count


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "id,a,b,rating\nk1,1,10,good\nk2,2,20,poor\nk3,3,30,good\nk4,2,20,average\n",
            [1, 2, 3, 2],
        ),
        ("id,a,b\n#101,1,10\n102,2,20\n#103,3,30\n104,2,20\n#105,7,1\n", [1, 2, 3, 2, 7]),
        ("a,b\n1,10\n2,5\n1,15\n4,10\n2,10\n10,50\n", [1, 2, 1, 4, 2, 10]),
        ("city,a,b\nRome,,\n4,1,2\n5,3,4\n", [np.nan, 1, 3]),
        ("kind,a,b\nPartial,1,10\nTotal,2,20\nPartial,3,30\n", [1, 2, 3]),
        ("a,b\n,\n1,2\n# a remark\n,\na,b\n3,4\n", [np.nan, 1, np.nan, np.nan, 3]),
    ],
)
def test_prediction_keeps_every_row_of_cells(read_text, text, expected):
    np.testing.assert_array_equal(read_text(text, expected=SCHEMA).columns["a"], expected)


def test_prediction_keeps_empty_line_of_single_column(read_text):
    schema = TableSchema(kinds={"a": ColumnType("number")}, layouts=[("a",)])
    table = read_text("a\n1\n\n3\n4\n\n", expected=schema)
    np.testing.assert_array_equal(table.columns["a"], [1, np.nan, 3, 4])


@pytest.mark.parametrize("text", ["a,b\n1,5,20\n2,5,30\n", "city,a,b\nRome,1,5,2\n"])
def test_number_split_at_comma_raises_instead_of_adding_row_names(read_text, text):
    with pytest.raises(InputError, match="names, but the rows have"):
        read_text(text, expected=SCHEMA)
