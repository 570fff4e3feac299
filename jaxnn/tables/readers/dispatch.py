"""Read a table from a file: choose the parser, locate the header, and convert the columns."""

import dataclasses
import os
import re
from pathlib import Path

import numpy as np

from jaxnn.config import build_config
from jaxnn.errors import InputError, format_option, warn_excluded
from jaxnn.formatting import format_list
from jaxnn.storage.matfile import read_mat
from jaxnn.storage.npz import PathLike, read_arrays
from jaxnn.storage.parser_process import run_in_subprocess
from jaxnn.tables.readers.array_files import convert_variables
from jaxnn.tables.readers.cells import MAX_CELL_COUNT, Grid, format_cell
from jaxnn.tables.readers.dataframe import as_table, read_parquet
from jaxnn.tables.readers.header import HeaderInfo, find_header
from jaxnn.tables.readers.row_classifier import RowClassifier
from jaxnn.tables.readers.spreadsheet import read_sheet
from jaxnn.tables.readers.type_inference import convert_cells, describe_skipped_lines
from jaxnn.tables.schema import (
    ReadOptions,
    Table,
    TableSchema,
    deduplicate_names,
    resolve_name,
    validate_options,
)

type _ParsedFile = tuple[Grid, HeaderInfo, RowClassifier]

BUNDLED_TABLE = Path(__file__).parents[2] / "data" / "concrete.csv"
BUNDLED_TARGET = "strength_mpa"

_WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_ARRAY_SUFFIXES = ".parquet", ".pq", ".mat", ".npz"


def read_table(path: PathLike, *, expected: TableSchema | None = None, **options: object) -> Table:
    """Read the data rows and columns of a file. Options are needed only if it is ambiguous.

    Args:
        path: A delimited text file (optionally gzipped), workbook, Parquet, .mat or .npz file.
        expected: `model.expected`, to read the file as the model's training table was read.
        sheet: The name of the worksheet to read.
        encoding: The text encoding, such as "cp1251". Detected by default.
        sep: The column separator: one character, "tab" or "space".
        decimal: The decimal separator: "." or ",".
        date_order: The field order of dates such as 01/02/03: "dmy", "mdy" or "ymd".
        first_year: The first of the 100 years that two-digit years denote.
        header: Whether the first row contains the column names. Detected by default.
        totals: Whether to skip summary rows, such as totals and means. True by default.
        skip: Line numbers to skip.
        na: Additional missing values, such as -200. "none" keeps sentinel values as numbers.
        text: Columns to read as categories, by name or 1-based number.
        drop: Columns to exclude, by name or 1-based number.
    """
    path = Path(os.path.expanduser(path))
    config = build_config(ReadOptions, options)
    try:
        table = _read_file(path, config, expected)
    except UnicodeError as error:
        hint = f"Specify {format_option('encoding')}, unless it is truncated or mixes encodings."
        raise InputError(f"{path} cannot be decoded ({error}). {hint}") from None
    except MemoryError:
        raise InputError(f"{path} is too large for the available memory.") from None
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    # Padding has no content, and the notes on `skip` and `drop` start with "Excluded".
    notes = [note for note in table.notes if re.match("Skipped (?!empty (rows|unnamed))", note)]
    if notes:
        warn_excluded(" ".join([f"{path}:", *notes]))
    return table


def _read_file(path: Path, options: ReadOptions, schema: TableSchema | None) -> Table:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        validate_options(options, "workbooks", schema)
        return _to_table(_parse_workbook(path, options, schema), options, schema)
    if suffix not in _ARRAY_SUFFIXES:
        validate_options(options, "text files", schema)
        return _read_delimited(path, options, schema)
    validate_options(options, f"{suffix} files", schema)
    if read_variables := {".mat": read_mat, ".npz": read_arrays}.get(suffix):
        return convert_variables(read_variables(path, MAX_CELL_COUNT), options, schema)
    return as_table(run_in_subprocess(read_parquet, path, memory_factor=None), options, schema)


def _read_delimited(path: Path, options: ReadOptions, schema: TableSchema | None) -> Table:
    # CleverCSV and chardet are slow to import.
    from jaxnn.storage.text_decoding import open_as_utf8
    from jaxnn.tables.readers.delimited import TEXT_TYPE, DelimitedFile, infer_conversion

    with open_as_utf8(path, options.encoding) as stream:
        file = DelimitedFile(stream, options.sep)
        classifier = RowClassifier(file.sample_rows, file.separator, options.na)
        stream.seek(0)
        header = find_header(file.iter_rows(stream), classifier, options, schema)
        names = deduplicate_names(header.names)
        if schema:
            text_names = schema.find_text_columns(names, has_header=bool(header.line))
        else:
            text_names = [resolve_name(key, names) for key in options.text]
        is_text = np.isin(names, text_names).tolist()  # in these, 007 must not become 7
        conversion, decimal = infer_conversion(classifier, is_text, options.decimal)
        is_pair = file.separator == "," and len(names) == 2 and not (header.line or options.sep)
        has_point = decimal == "." or (schema and schema.decimal == ".")
        if is_pair and schema and len(schema.layouts[0]) == 1 and not has_point:
            hint = f"Specify {format_option('sep', ',')} or {format_option('sep', 'tab')}."
            raise InputError(f"This could be two columns, or one with decimal commas. {hint}")

        def read_body() -> Table:
            grid = file.read_grid(header.end, conversion)
            grid.decimal = decimal
            grid.separator = file.separator
            return _to_table((grid, header, classifier), options, schema)

        table = read_body()
        # The sample may have shown only numbers in a column that proves to be a category.
        categories = {name for name, dtype in table.kinds.items() if dtype.name == "category"}
        types = conversion.column_types
        conversion.column_types = types | {
            str(j): TEXT_TYPE for j, name in enumerate(names) if name in categories
        }
        return table if conversion.column_types == types else read_body()


def _parse_workbook(path: Path, options: ReadOptions, schema: TableSchema | None) -> _ParsedFile:
    rows, merges, unit_columns = run_in_subprocess(
        read_sheet, path, options.sheet, memory_factor=50
    )
    tail = [row for row in rows.values() if row.count("") < len(row)][-100:]
    classifier = RowClassifier([list(map(format_cell, row)) for row in tail], None, options.na)
    text_rows = ((line, list(map(format_cell, row))) for line, row in rows.items())
    header = find_header(text_rows, classifier, options, schema)
    last_line = max(rows)
    rows = {line: row for line, row in rows.items() if line > header.end}
    for first, last, column in merges:  # a merged cell applies to each of its rows
        for line in range(first + 1, min(last, last_line) + 1):
            if first in rows and 0 <= column < len(rows[line]):
                rows[line][column] = rows[first][column]
    grid = Grid(header.end + 1, last_line, len(header.names))
    grid.write_rows(rows.items())
    grid.merge_blocks()
    grid.unit_columns = unit_columns
    return grid, header, classifier


def _to_table(parsed: _ParsedFile, options: ReadOptions, schema: TableSchema | None) -> Table:
    grid, header, classifier = parsed
    keep_all_rows = bool(schema and schema.keep_all_rows)
    mask = classifier.find_data_rows(grid, header.names, keep_all_rows)
    is_skipped = ~mask & (grid.row_lengths > 0)
    empty_count = is_skipped[grid.empty_rows].sum()
    is_skipped[grid.empty_rows] = False
    listed_rows = _find_listed_rows(grid, options.skip)
    mask[listed_rows] = is_skipped[listed_rows] = False
    if not mask.any():
        raise InputError("There are no rows of data.")
    classifier.validate_row_lengths(grid, mask)

    skipped = np.append(np.array(header.skipped_lines, int), grid.lines[is_skipped])
    notes = [describe_skipped_lines("lines that are not data", skipped)] if len(skipped) else []
    if empty_count:
        notes.append(f"Skipped empty rows: {empty_count:,} in total.")
    if options.skip:
        lines = format_list(map(str, options.skip), 10)
        notes.append(f"Excluded lines {lines}: listed in {format_option('skip')}.")

    span = slice(mask.argmax(), len(mask) - mask[::-1].argmax())
    rows = span if mask[span].all() else mask  # a slice avoids a copy
    columns = {}
    empty_names = []
    for j, name in enumerate(header.names):
        cells = grid.columns.pop(0).select_rows(rows)
        # With few rows, a column that the model requires may well be empty.
        if not (schema and name) and cells.is_empty(slice(99)).all() and cells.is_empty().all():
            empty_names.append(name or str(j + 1))
        else:
            columns[j] = cells
    if empty_names:
        label = "empty" if set(empty_names) & set(header.names) else "empty unnamed"
        notes.append(f"Skipped {label} columns: {format_list(empty_names, 10)}.")

    if schema and not (header.line and schema.has_header):
        names = schema.get_layout(len(columns))
    else:
        names = deduplicate_names(header.names[j] for j in columns)
    grid.lines = grid.lines[rows]
    table = convert_cells(dict(zip(names, columns.values(), strict=True)), options, schema, grid)
    for name, j in zip(names, columns, strict=True):  # a CSV export of the sheet includes the unit
        dtype = table.kinds.get(name)
        if j in grid.unit_columns and dtype and dtype.name == "number" and not dtype.unit:
            table.kinds[name] = dtype._replace(unit=None)
    notes += table.notes
    has_header = bool(header.line or schema)
    return dataclasses.replace(
        table, notes=(*notes,), has_header=has_header, empty_names=(*empty_names,)
    )


def _find_listed_rows(grid: Grid, skip: tuple[int, ...]) -> np.ndarray:
    """Return the indices of the rows that contain the lines `skip`. A row may span several."""
    last_line = int(grid.lines[-1])
    for line in skip:
        if line not in range(1, last_line + 1):
            limits = f"line numbers from 1 to {last_line:,}"
            raise InputError(f"{format_option('skip')} must be {limits}; got {line!r}.")
    indices = np.array(skip, int) - grid.lines[0]
    row_ends = np.flatnonzero(grid.row_lengths >= 0) if skip else indices
    return row_ends[np.searchsorted(row_ends, indices[indices >= 0])]
