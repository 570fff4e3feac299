"""Write named columns as CSV or as an .xlsx workbook. In both, text never becomes a formula."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxnn.errors import InputError
from jaxnn.storage.npz import open_atomic

type NamedColumns = Sequence[tuple[str, np.ndarray]]
_FORMULA = re.compile(r"(?![+-][\d.,]+$)[=+\-@\t\r]")


def write_table(path: Path, columns: NamedColumns) -> None:
    """Write `columns` as a workbook if `path` ends in .xlsx, and otherwise as CSV."""
    is_xlsx = is_workbook(path)
    with open_atomic(path) as file:
        file.write(_to_xlsx(columns) if is_xlsx else format_csv(columns).encode())


def is_workbook(path: Path) -> bool:
    """Return whether `path` ends in .xlsx. Raise `InputError` for a format that is not written."""
    if path.suffix.lower() not in (".xlsx", ".csv", ".txt", ""):
        raise InputError(f"Cannot write {path}: the path must be a .csv or an .xlsx file.")
    return path.suffix.lower() == ".xlsx"


def format_csv(columns: NamedColumns) -> str:
    """Return `columns` as CSV text with a header row."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(escape_formula(name) for name, _ in columns)
    writer.writerows(_iter_rows(columns, escape_formula))
    return buffer.getvalue()


def escape_formula(text: str) -> str:
    """Prefix `text` with a quote if a spreadsheet would evaluate it as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def read_header(path: Path) -> list[str] | None:
    """Return the first row of `path`, escaped as in CSV, or None unless it is a single table."""
    if not is_workbook(path):
        with path.open(encoding="utf-8", errors="replace") as file:
            return next(csv.reader([file.readline(2**17)])) or None
    import python_calamine

    try:
        with python_calamine.load_workbook(path) as workbook:
            rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python(nrows=1)
            is_single_table = rows and len(workbook.sheet_names) == 1
            return [escape_formula(str(cell)) for cell in rows[0]] if is_single_table else None
    except python_calamine.CalamineError:
        return None


def _iter_rows(columns: NamedColumns, escape: Callable[[str], str] = str) -> Iterator[tuple]:
    """Yield the rows of `columns`, with `escape` applied to text, and None for NaN."""

    def convert_cell(cell: object) -> object:  # a file name may have lone surrogates
        is_text = isinstance(cell, str)
        return escape(str(cell).encode(errors="backslashreplace").decode()) if is_text else cell

    convert_all = np.frompyfunc(convert_cell, 1, 1)
    arrays = (convert_all(array) if array.dtype.kind in "OU" else array for _, array in columns)
    return zip(*(np.ma.array(array, mask=array != array).tolist() for array in arrays), strict=True)


def _to_xlsx(columns: NamedColumns) -> bytes:
    import xlsxwriter

    if len(columns[0][1]) >= 2**20 or len(columns) > 2**14:
        raise InputError("A workbook is limited to 1,048,575 rows and 16,384 columns: use .csv.")
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, xlsxwriter.worksheet.Worksheet.write_string)  # no formulas
        sheet.write_row(0, 0, [name for name, _ in columns], workbook.add_format({"bold": True}))
        for row_index, row in enumerate(_iter_rows(columns), 1):
            if sheet.write_row(row_index, 0, row):
                raise InputError(f"Row {row_index} has a text of over 32,767 characters: use .csv.")
        sheet.set_column(0, len(columns) - 1, 18)
        sheet.freeze_panes(1, 0)
    return buffer.getvalue()
