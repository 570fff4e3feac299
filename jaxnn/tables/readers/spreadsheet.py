"""Read the rows of the sheet that contains a workbook's table. This runs in a subprocess."""

import itertools
import re
import zipfile
from collections import Counter
from datetime import date, datetime, time, timedelta
from pathlib import Path
from xml.etree import ElementTree

import python_calamine as calamine
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from jaxnn.errors import InputError, format_option
from jaxnn.formatting import format_list
from jaxnn.storage.parser_process import ZIP_ERRORS
from jaxnn.tables.schema import UNEVALUATED_FORMULA

type Rows = dict[int, list]  # by line number

MAX_CELL_COUNT = 30_000_000

_FORMULA = (  # captures the column, the line, and the stored value
    rb'<c r="([A-Z]{1,3})(\d+)"(?![^>]*t="str")[^>]*><f(?:[^>]*/>|[^<]*</f>)(?:<v>([^<]*))?'
)
_ISO_DURATION = re.compile(r"-?P(?:(\d{1,6})D)?T(\d{1,7})H(?:(\d\d?)M)?(?:(\d\d?(?:\.\d+)?)S)?")
_SERIAL_EPOCHS = {1900: datetime(1899, 12, 31), 1904: datetime(1904, 1, 1)}  # of Excel's dates
_UNIT_FORMAT_IDS = {"5", "6", "7", "8", "9", "10", "42", "44"}  # Excel's currency and percent
# Excludes a quoted % and a comma that scales by 1,000: their text would parse as another number.
_UNIT_FORMAT = r'(?!.*[0#],[^0#])([^"\\]*%[^"]*|[^%]*["$€£¥₹][^%]*)'


def read_sheet(path: Path, name: str | None) -> tuple[Rows, list[tuple], set[int]]:
    """Read the sheet `name` of the workbook `path`, or by default its only visible data sheet.

    Return rows by line, merged (first line, last line, column) ranges, and columns with a unit.
    """
    is_ods = path.suffix.lower() == ".ods"  # calamine cannot read its merged cells
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheet = _select_sheet(book, name, has_merges=not is_ods)
        if sheet.height * sheet.width > MAX_CELL_COUNT:
            raise InputError(f"The sheet spans over {MAX_CELL_COUNT:,} cells: save it as CSV.")
        top, left = sheet.start or (0, 0)
        rows: Rows = dict(enumerate(sheet.to_python(), top + 1))
        xml = _read_sheet_xml(path, sheet.name)
        unit_counts = _count_unit_formats(path, xml)
        _mark_unevaluated_formulas(path, xml, rows, left)
    except (CalamineError, ElementTree.ParseError, *ZIP_ERRORS) as error:
        raise InputError(f"The file is truncated, locked or not a workbook ({error}).") from None

    _unify_times(rows, is_ods)
    unit_columns = set()
    for letters, count in unit_counts.items():
        j = _parse_column_letters(letters) - left
        cells = (row[j] for row in rows.values() if 0 <= j < len(row))
        if 2 * count > sum(type(cell) in (int, float) for cell in cells):
            unit_columns.add(j)
    ranges = () if is_ods else sheet.merged_cell_ranges
    merged = [(first + 1, last + 1, column - left) for (first, column), (last, _) in ranges]
    return rows, merged, unit_columns


def _select_sheet(book: CalamineWorkbook, name: str | None, has_merges: bool) -> CalamineSheet:
    infos = [info for info in book.sheets_metadata if info.typ == calamine.SheetTypeEnum.WorkSheet]
    if name is not None and name not in (names := [info.name for info in infos]):
        raise InputError(f"There is no sheet {name!r}, only: {format_list(names)}.")
    visible = (info for info in infos if info.visible == calamine.SheetVisibleEnum.Visible)
    names = [name] if name else [info.name for info in visible]
    sheets = [book.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names]
    sheets = [sheet for sheet in sheets if sheet.height]
    sheets = [sheet for sheet in sheets if _has_numbers(sheet)] or sheets  # ignore sheets of notes
    if len(sheets) > 1:
        choices = format_list(sheet.name for sheet in sheets)
        raise InputError(f"Several sheets have data. Select by {format_option('sheet')}: {choices}")
    if not sheets:
        raise InputError("The workbook is empty, or only hidden sheets have data.")
    return sheets[0]


def _read_member(path: Path, name: str) -> bytes:
    """Return the member `name` of the archive `path`, or an empty XML document if it has none."""
    has_member = zipfile.is_zipfile(path) and zipfile.Path(path, name).is_file()
    return zipfile.Path(path, name).read_bytes() if has_member else b"<none/>"


def _read_sheet_xml(path: Path, name: str) -> bytes:
    """Return the XML of the sheet `name`. Its member name is unrelated to its position."""
    book = ElementTree.fromstring(_read_member(path, "xl/workbook.xml"))
    sheets = (sheet for sheet in book.iterfind("{*}sheets/*") if sheet.get("name") == name)
    ids = [value for sheet in sheets for key, value in sheet.items() if key.endswith("}id")]
    links = ElementTree.fromstring(_read_member(path, "xl/_rels/workbook.xml.rels"))
    target = next((link.get("Target", "") for link in links if link.get("Id") in ids), "")
    return _read_member(path, "xl/" + target.removeprefix("/").removeprefix("xl/"))


def _mark_unevaluated_formulas(path: Path, xml: bytes, rows: Rows, left: int) -> None:
    """Libraries store no value for a formula, or store 0 and request a recalculation."""
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', _read_member(path, "xl/workbook.xml"))
    formulas = re.findall(_FORMULA, xml)
    evaluated_columns = {letters for letters, _, value in formulas if value not in (b"", b"0")}
    for letters, line, value in formulas:
        if not value or (is_stale and letters not in evaluated_columns):
            j = _parse_column_letters(letters) - left
            if 0 <= j < len(row := rows.get(int(line), [])):
                row[j] = row[j] or UNEVALUATED_FORMULA


def _unify_times(rows: Rows, is_ods: bool) -> None:
    """Give one type to each column of times. From 24:00 up, calamine changes a cell's type."""
    for j, column in enumerate(zip(*rows.values(), strict=True)):
        cells = list(map(_parse_duration, column)) if is_ods else column
        types = set(map(type, cells))
        if timedelta in types or (time in types and types & {date, datetime}):
            cells = list(map(_to_elapsed_time, cells))
            if not any(isinstance(cell, date) for cell in cells):
                origin = timedelta() if timedelta in types else datetime(1970, 1, 1)
                for row, cell in zip(rows.values(), cells, strict=True):
                    row[j] = origin + cell if isinstance(cell, timedelta) else cell


def _parse_duration(cell: object) -> object:
    if isinstance(cell, str) and (match := _ISO_DURATION.fullmatch(cell)):
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return timedelta(days, seconds, hours=hours, minutes=minutes) * (-1 if "-" in cell else 1)
    return cell


def _to_elapsed_time(cell: object) -> object:
    """Convert a time of day, or a date at the start of a sheet's calendar, to a duration."""
    if isinstance(cell, time):
        return datetime.combine(date.min, cell) - datetime.min
    if isinstance(cell, date) and cell.year in _SERIAL_EPOCHS and cell.month < 3:
        return datetime.fromisoformat(cell.isoformat()) - _SERIAL_EPOCHS[cell.year]
    return cell


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**k for k, letter in enumerate(reversed(letters))) - 1


def _count_unit_formats(path: Path, xml: bytes) -> Counter[bytes]:
    """Count by column the numbers formatted as 12% or $12, which calamine does not report."""
    root = ElementTree.fromstring(_read_member(path, "xl/styles.xml"))
    format_ids: set[str | None] = {*_UNIT_FORMAT_IDS}
    for element in root.iterfind("{*}numFmts/*"):
        if re.fullmatch(_UNIT_FORMAT, element.get("formatCode", "")):
            format_ids.add(element.get("numFmtId"))
    styles = enumerate(root.iterfind("{*}cellXfs/*"))
    style_ids = b"|".join(b"%d" % i for i, style in styles if style.get("numFmtId") in format_ids)
    pattern = rb'<c r="([A-Z]{1,3})\d+" s="(?:%s)"(?: t="n")?><[fv]' % style_ids
    return Counter(re.findall(pattern, xml) if style_ids else ())


def _has_numbers(sheet: CalamineSheet) -> bool:
    cells = itertools.chain.from_iterable(sheet.iter_rows())
    numbers = (cell for cell in cells if re.fullmatch(r"[-+]?[\d.,]*\d(e\S+)?", str(cell)))
    return len(list(itertools.islice(numbers, 2))) == 2
