"""Infer the type of each column from all of its distinct values, and build the table."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxnn.errors import InputError, format_option
from jaxnn.formatting import format_list
from jaxnn.tables import schema
from jaxnn.tables.readers import conversion, datetime_parsing, number_parsing
from jaxnn.tables.readers.cells import Cells, Grid
from jaxnn.tables.readers.number_parsing import match_pattern
from jaxnn.tables.readers.summary_rows import find_summary_rows
from jaxnn.tables.schema import ColumnType, ReadOptions, Table, TableSchema

type Columns = dict[str, Cells]

_MAX_CODE = 20  # among words, the integers up to this one are labels, not measurements
_TYPED_PREFIX = rf"(?:\PL|{datetime_parsing.NAME_PREFIX})"  # of every number and time
_COMPACT_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
_RATIO = r"\d+:\d|(?:1|\d*[05]):[1-9]\d*[05]"  # 70:30 or 1:100
_SEASON = r"\d{4}[-/]\d\d"  # 2012-13
_CODE = r"(?:1?\d|20)(?:\.0)?|\d+\+|\d?\pL[\pL\d]*"  # 0 to 20, 3+ or one word


def convert_cells(
    cells: Columns, options: ReadOptions, expected: TableSchema | None, source: Grid | None = None
) -> Table:
    """Convert `cells` to a table. If they are from a file, `source` has its lines and format."""
    lines = source.lines if source else None
    table = _convert_columns(cells, options, expected, source)
    notes = table.notes
    if lines is not None and options.totals and not (expected and expected.keep_all_rows):
        tested = [table.columns[name] for name in table.kinds if table.kinds[name].name != "time"]
        if tested and (totals := find_summary_rows(tested)):
            label = f"summary rows ({format_option('totals', False)} keeps them)"
            rows = np.delete(np.arange(len(lines)), totals)
            cells = {name: column.select_rows(rows) for name, column in cells.items()}
            table = _convert_columns(cells, options, expected, source)  # labels must not set types
            notes = (*table.notes, describe_skipped_lines(label, lines[totals]))
            lines = lines[rows]
    for name, dtype in table.kinds.items():
        values = table.columns[name]
        if dtype.name != "category" and np.isinf(values).any():
            index = int(np.isinf(values).argmax())
            location = f"Row {index + 1}" if lines is None else f"Line {lines[index]}"
            reason = conversion.describe_invalid(cells[name], index, dtype, bool(expected))
            raise InputError(f"{location}, column {name!r}: {reason}")
        table.columns[name] = values.astype("datetime64[us]") if dtype.name == "time" else values
    id_names = [schema.resolve_name(key, table.order) for key in expected.ids] if expected else []
    ids = tuple((name, conversion.convert_ids(cells[name])) for name in id_names)
    return dataclasses.replace(table, lines=lines, notes=notes, ids=ids)


def describe_skipped_lines(label: str, lines: np.ndarray) -> str:
    """Return a note that lists the skipped `lines` as ranges."""
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
    ranges = (f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"Skipped {label}: {format_list(ranges, 10)}."


def _convert_columns(
    cells: Columns, options: ReadOptions, expected: TableSchema | None, source: Grid | None
) -> Table:
    """Return a table in which times are microseconds, and invalid cells are infinite."""
    na = (*options.na, *(expected.na if expected else ()))
    names = tuple(cells)
    notes: list[str] = []
    if expected:
        matches = schema.match_required_names(expected.kinds, names)
        dtypes = {actual: expected.kinds[name] for name, actual in matches.items()}
        cells = {name: cells[name].deduplicate_texts() for name in dtypes}
    else:
        cells = {name: column.deduplicate_texts() for name, column in cells.items()}
        dtypes, notes = _infer_types(cells, options)
    trained = expected.decimal if expected else None
    detected: str | None = options.decimal
    decimal = detected or trained or "."
    if source and not detected:
        numeric = {name: cells[name] for name in dtypes if dtypes[name].name == "number"}
        detected, decimal = _infer_decimal(numeric, dtypes, source, trained)

    columns = {}
    is_csv = bool(source and source.separator)
    for name, dtype in dtypes.items():
        if dtype.name == "number":
            # In a text file, 20 could be 20% or 2,000%, and seconds or minutes.
            is_strict = not expected or (is_csv and (dtype.unit == "%" or bool(dtype.duration)))
            columns[name] = conversion.convert_numbers(cells[name], dtype, decimal, na, is_strict)
        elif dtype.name == "time":
            if expected and dtype.order != "HMS":
                dtype = dtype._replace(order=options.date_order or dtype.order)
            dtype = dtype._replace(first_year=options.first_year or dtype.first_year)
            columns[name] = conversion.convert_times(cells[name], dtype, na, bool(source))
        else:
            columns[name] = conversion.convert_categories(cells[name], dtype.na_is_category, na)
    return Table(columns, dtypes, order=names, notes=(*notes,), decimal=detected, na=na)


def _infer_types(cells: Columns, options: ReadOptions) -> tuple[dict[str, ColumnType], list[str]]:
    text_names = [schema.resolve_name(key, list(cells)) for key in options.text]
    dropped = [schema.resolve_name(key, list(cells)) for key in options.drop]
    notes = [f"Excluded {name!r}: listed in {format_option('drop')}." for name in dropped]
    dtypes = {}
    for name, column in cells.items():
        if name in dropped:
            continue
        is_known = np.zeros(1, bool)
        if column.has_text:
            is_known = ~number_parsing.match_missing_number(column.texts, options.na)
        dtype, reason = (None, "") if name in text_names else _infer_type(column, is_known, options)
        if reason:
            notes.append(f"Read {name!r} as text, as it mixes {reason}.")
        if dtype and dtype.name == "time":
            dtype = _infer_time_format(name, column, dtype, is_known, options)
        dtypes[name] = dtype or _infer_category(column.texts.filter(is_known), options)
    return dtypes, notes


def _infer_type(
    cells: Cells, is_known: np.ndarray, options: ReadOptions
) -> tuple[ColumnType | None, str]:
    """Return the type of `cells`, or None for text, and a description of any mixture in the text.

    `is_known` masks the `cells.texts` that are not missing values. Each distinct value counts once.
    """
    if cells.dtype and not (cells.is_time and is_known.any()):
        return cells.dtype, ""
    if options.date_order == "ymd" and _has_compact_dates(cells, is_known, options):
        return ColumnType("time", order="ymd", has_zone=False), ""
    if not is_known.any():
        return ColumnType("number"), ""
    texts = cells.texts.filter(is_known)
    numbers = np.unique(cells.numbers[~np.isnan(cells.numbers)])
    if not (len(numbers) or match_pattern(texts, _TYPED_PREFIX + ".*").any()):
        return None, ""
    if pc.index(texts, schema.UNEVALUATED_FORMULA).as_py() >= 0:
        return ColumnType("number"), ""  # so that the formula raises
    units = number_parsing.extract_units(texts)
    unit_counts = Counter(units.tolist())
    has_words = unit_counts.pop(None, 0) > 0 or cells.is_time
    if len(unit_counts) == 1 and not (has_words or (units[0] and numbers.any())):
        return ColumnType("number", units[0]), ""

    # Count the distinct values that each type accepts. Zero is valid in any unit.
    parsed = number_parsing.parse_numbers(texts.filter(units == ""), ".")
    if not cells.is_time:
        numbers = np.setdiff1d(numbers, parsed)
        unit_counts[""] += len(numbers)
    zero_count = match_pattern(texts, r"0(\.0*)?").sum() + (numbers == 0).sum()
    counts = {
        ColumnType("number", unit): unit_counts[unit] + zero_count * bool(unit)
        for unit in sorted({"", *unit_counts})
    }
    if not match_pattern(texts, _RATIO).all():
        counts[ColumnType("time")] = _count_times(cells, is_known) + len(numbers) * cells.is_time
        durations = texts.filter(number_parsing.match_durations(texts))
        duration = "h:mm:ss" if match_pattern(durations, ".*:.*:.*").all() else "mm:ss"
        counts[ColumnType("number", duration=duration)] = len(durations)
    dtype = max(counts, key=counts.__getitem__)
    invalid_count = len(texts) + len(numbers) - counts[dtype]
    if not invalid_count:
        return dtype, ""
    if not counts[dtype] or match_pattern(texts, _SEASON).all():
        return None, ""
    if dtype.unit and len(other_units := unit_counts.keys() - {""}) > 1:
        return None, "" if has_words else f"units: {format_list(sorted(other_units), 5)}"

    # The other values are errors, and are rejected later, unless they are codes or the majority.
    are_codes = np.isin(np.append(numbers, parsed), range(-_MAX_CODE, _MAX_CODE + 1)).all()
    are_codes &= dtype == ColumnType("number") or match_pattern(texts, _CODE).all()
    are_codes &= not match_pattern(texts, "(?i)inf(inity)?").any() and dtype.name == "number"
    if counts[dtype] > _MAX_CODE:  # many malformed numbers, such as 1,23,456, are not words
        invalid_count = min(invalid_count, match_pattern(texts, r"(?s).*\pL.*").sum())
    if are_codes or invalid_count >= counts[dtype]:
        return None, "" if dtype.unit else "words with numbers or dates"  # 1Fam is itself a word
    return dtype, ""


def _has_compact_dates(cells: Cells, is_known: np.ndarray, options: ReadOptions) -> bool:
    """Test whether all values of `cells` are dates such as 20240131."""
    codes = number_parsing.parse_missing_codes(options.na)
    numbers = np.setdiff1d(cells.numbers[~np.isnan(cells.numbers)], codes)
    texts = pa.concat_arrays([cells.texts.filter(is_known), pa.array(numbers).cast("string")])
    return len(texts) > 0 and bool(match_pattern(texts, _COMPACT_DATE).all())


def _count_times(cells: Cells, is_known: np.ndarray) -> int:
    """Count the known `cells.texts` that are valid times in some date order."""
    is_valid = ~is_known
    for order in (*datetime_parsing.DATE_ORDERS, "HMS") if cells.time_fields else ():
        if not is_valid.all():
            is_valid |= np.isfinite(datetime_parsing.compute_times(cells.time_fields, order, 2000))
    return int((is_valid & is_known).sum())


def _infer_category(texts: pa.Array, options: ReadOptions) -> ColumnType:
    """Return the type of the known `texts`. NA is a level if they are all codes such as EU."""
    are_codes = len(texts) > 0 and match_pattern(texts, "[A-Z]{2,5}").all()
    booleans = "(?i)" + "|".join(schema.BOOLEAN_WORDS)
    is_level = are_codes and "NA" not in options.na and not match_pattern(texts, booleans).any()
    return ColumnType("category", na_is_category=bool(is_level))


def _infer_time_format(
    name: str, cells: Cells, dtype: ColumnType, is_known: np.ndarray, options: ReadOptions
) -> ColumnType:
    """Add the date order, century and time zone of `cells` to `dtype`, or raise if ambiguous."""
    if not is_known.any():
        return dtype
    fields = cells.time_fields.select_rows(is_known)
    texts = cells.texts.filter(is_known)
    orders = datetime_parsing.find_date_orders(fields, options.date_order)
    if len(orders) > 1:
        choices = " or ".join(format_option("date_order", order) for order in orders)
        hint = f"Specify {choices}, or {format_option('text')} if these are not dates."
        example = texts[int(np.argmax(fields["first"] >= 0))].as_py()
        raise InputError(f"Column {name!r}: the date {example!r} is ambiguous. {hint}")
    order = orders[0] if orders else options.date_order

    # The years 37 to 68 are in the past if the column continues after 1968 and ends before 2020.
    years = datetime_parsing.get_short_years(fields, order)
    default = datetime_parsing.DEFAULT_YEARS
    is_outside = (years >= default.stop % 100) & (years < default.start % 100)
    first_year = options.first_year or (default.start if (years >= 0).any() else None)
    if is_outside.any() and not options.first_year:
        first_year = default.stop - 100
        if years.max() < default.start % 100 or ((years >= 20) & (years < first_year % 100)).any():
            example = texts[int(is_outside.argmax())].as_py()
            hint = f"Specify the earliest year, as in {format_option('first_year', 1930)}."
            raise InputError(f"Column {name!r}: the century of {example!r} is ambiguous. {hint}")
    has_zone = bool((fields["zone"] > 0).any())
    return ColumnType("time", order=order, has_zone=has_zone, first_year=first_year)


def _infer_decimal(
    columns: Columns, dtypes: dict[str, ColumnType], source: Grid, trained: str | None
) -> tuple[str | None, str]:
    """Return the decimal separator detected in `source` or `columns`, and the one to use."""
    names = [name for name in columns if columns[name].has_text]
    texts = {key: number_parsing.strip_unit(columns[key].texts, dtypes[key].unit) for key in names}
    evidence = {name: number_parsing.count_decimal_votes(texts[name]) for name in texts}
    total_votes = sum((Counter(votes) for votes, _ in evidence.values()), Counter[str]())
    detected = source.decimal or max(total_votes, key=total_votes.__getitem__, default=None)
    implied = {";": ",", ",": "."}.get(source.separator or "")
    trained = trained if implied in (None, trained) else None  # the model's, if plausible here
    decimal = detected or trained or "."
    if decimal == trained or decimal == implied == ".":
        return detected, decimal

    # A column with only values like 1.234 must agree. Beside integers, they suggest thousands.
    for name, (votes, example) in evidence.items():
        if example and not any(votes.values()):
            has_integers = match_pattern(texts[name], r"-?[1-9]\d{0,2}").any()
            has_integers |= (abs(columns[name].numbers) > 0).any()
            is_decimal = decimal in example and (detected or not (has_integers or implied))
            is_thousands = decimal not in example and detected and has_integers
            if not (is_decimal or is_thousands):
                hint = f"Specify {format_option('decimal', '.')} or {format_option('decimal', ',')}"
                raise InputError(f"Column {name!r}: the number {example} is ambiguous. {hint}")
    return detected, decimal
