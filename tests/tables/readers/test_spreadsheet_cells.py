"""Times, formulas and chart sheets in workbooks."""

import datetime
import zipfile

import numpy as np
import odf.opendocument
import odf.table
import pytest
import xlsxwriter

import jaxnn
from jaxnn import InputError

HOURS = np.array([3, 21.5, 24, 27, 100])
Y = [3, 8, 5, 13, 2]


def write_column(path, values, formats, **options):
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["t", "y"])
        for row, (value, code, y) in enumerate(zip(values, formats, Y, strict=True), 1):
            sheet.write(row, 0, value, book.add_format({"num_format": code}))
            sheet.write(row, 1, y)
    return path


def write_formulas(path, values):
    """Write a chart sheet, a sheet of notes, and then a table with formulas that store `values`."""
    with xlsxwriter.Workbook(path) as book:
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=data!$B$2:$B$6"})
        book.add_chartsheet("chart").set_chart(chart)
        book.add_worksheet("notes").write(0, 0, "Measured by hand")
        sheet = book.add_worksheet("data")
        sheet.write_column(0, 1, ["y", *Y])
        sheet.write(0, 27, "b")
        for row, value in enumerate(values, 1):
            sheet.write_formula(row, 27, f"=B{row + 1}-3", None, value)
    return path


@pytest.mark.parametrize("date_1904", [False, True])
def test_clock_times_past_midnight_continue_into_next_days(tmp_path, date_1904):
    path = write_column(tmp_path / "t.xlsx", HOURS / 24, ["hh:mm"] * 5, date_1904=date_1904)
    elapsed = jaxnn.read_table(path).columns["t"] - np.datetime64("1970-01-01")
    np.testing.assert_array_equal(elapsed / np.timedelta64(1, "h"), HOURS)


def test_clock_times_among_durations_are_seconds(tmp_path):
    path = write_column(tmp_path / "t.xlsx", HOURS / 24, ["h:mm"] * 2 + ["[h]:mm:ss"] * 3)
    np.testing.assert_array_equal(jaxnn.read_table(path).columns["t"], HOURS * 3600)


def test_dates_of_1900_without_clock_times_are_unchanged(tmp_path):
    path = write_column(tmp_path / "t.xlsx", [1, 2, 3, 4, 5], ["yyyy-mm-dd"] * 5)
    assert jaxnn.read_table(path).columns["t"][0] == datetime.datetime(1900, 1, 1)


def test_ods_durations_are_seconds(tmp_path):
    texts = ["PT02H00M01.5S", "PT30H00M00S", "-PT01H30M00S", "P1DT2H", "PT24H00M00S"]
    sheet = odf.table.Table(name="data")
    for text, y in zip(texts, Y, strict=True):
        sheet.addElement(row := odf.table.TableRow())
        row.addElement(odf.table.TableCell(valuetype="time", timevalue=text))
        row.addElement(odf.table.TableCell(valuetype="float", value=y))
    book = odf.opendocument.OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet)
    book.save(tmp_path / "t.ods")
    seconds = jaxnn.read_table(tmp_path / "t.ods", header=False).columns["1"]
    assert seconds.tolist() == [7201.5, 108_000, -5400, 93_600, 86_400]


@pytest.mark.parametrize("placeholder", [0, ""])
def test_formulas_with_placeholder_raise_after_chart_sheet(tmp_path, placeholder):
    with pytest.raises(InputError, match="Line 2, column 'b'.*formula"):
        jaxnn.read_table(write_formulas(tmp_path / "t.xlsx", [placeholder] * 5))


def test_zero_among_evaluated_formulas_is_kept(tmp_path):
    table = jaxnn.read_table(write_formulas(tmp_path / "t.xlsx", [0, 5, 2, 10, -1]))
    assert table.columns["b"].tolist() == [0, 5, 2, 10, -1]


def test_zero_formulas_are_kept_unless_recalculation_is_requested(tmp_path):
    path = write_formulas(tmp_path / "stale.xlsx", [0] * 5)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b' fullCalcOnLoad="1"', b""))
    assert jaxnn.read_table(tmp_path / "t.xlsx").columns["b"].tolist() == [0] * 5


def test_selecting_chart_sheet_raises_and_lists_worksheets(tmp_path):
    with pytest.raises(InputError, match="only: notes, data"):
        jaxnn.read_table(write_formulas(tmp_path / "t.xlsx", Y), sheet="chart")
