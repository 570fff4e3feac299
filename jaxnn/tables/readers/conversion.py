"""Convert cells to a given `ColumnType`. A cell's value depends only on that cell and the type.

A cell that contradicts the type becomes infinity, and a missing one NaN or "".
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from jaxnn.errors import format_option
from jaxnn.tables.readers import number_parsing
from jaxnn.tables.readers.cells import Cells
from jaxnn.tables.readers.datetime_parsing import DAY, compute_times
from jaxnn.tables.readers.number_parsing import match_missing, match_missing_number, match_pattern
from jaxnn.tables.schema import BOOLEAN_WORDS, ColumnType

_PLAIN_NUMBER = ColumnType("number")
_MAX_DAY_COUNT = 3e6  # since 1970: beyond the year 9999


def convert_numbers(
    cells: Cells, dtype: ColumnType, decimal: str, na: Sequence[str], requires_unit: bool
) -> np.ndarray:
    """Return floats. Zero may omit the unit or colons, and so may others unless `requires_unit`."""
    values = cells.numbers
    declared = cells.dtype or _PLAIN_NUMBER
    has_other_unit = declared.unit and dtype.unit not in (None, declared.unit)
    # A spreadsheet converts the text 25:30 to hours and minutes.
    has_other_scale = (dtype.duration, declared.duration) == ("mm:ss", "h:mm:ss")
    if cells.is_time or has_other_unit or has_other_scale:
        values = values + np.inf
    elif requires_unit and (dtype.unit or dtype.duration) and declared == _PLAIN_NUMBER:
        values = np.where(abs(values) > 0, np.inf, values)
    if cells.has_text:
        texts = number_parsing.strip_unit(cells.texts, dtype.unit)
        parsed = number_parsing.parse_numbers(texts, decimal)
        if dtype.unit != "":
            has_unit = np.asarray(pc.match_substring(cells.texts, dtype.unit or "%"))
            if dtype.unit in ("%", None):
                parsed[has_unit] /= 100
            if dtype.unit == "%" or (dtype.unit and requires_unit):
                parsed[~has_unit & (parsed != 0)] = np.inf
        if dtype.duration:
            parsed[requires_unit & (parsed != 0)] = np.inf
            parsed = np.minimum(parsed, number_parsing.parse_durations(texts, dtype.duration))
        invalid = np.flatnonzero(np.isinf(parsed))
        for index in invalid[match_pattern(texts.take(invalid), "(?i)" + "|".join(BOOLEAN_WORDS))]:
            parsed[index] = BOOLEAN_WORDS.get(texts[index].as_py().lower(), np.inf)
        values = _merge_texts(dataclasses.replace(cells, numbers=values, texts=texts), parsed, na)
    codes = number_parsing.parse_missing_codes(na)
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def convert_times(cells: Cells, dtype: ColumnType, na: Sequence[str], is_file: bool) -> np.ndarray:
    """Return microseconds since 1970. A number is invalid in a file, and days in an array."""
    if dtype.order == "ymd" and not cells.is_time:
        cells = cells.format_numbers(cells.numbers > _MAX_DAY_COUNT)
        texts = pc.replace_substring_regex(cells.texts, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        cells = dataclasses.replace(cells, texts=texts)
    values = cells.numbers
    if cells.dtype and cells.is_time:
        is_valid = dtype.has_zone in (None, bool(cells.dtype.has_zone))
        values = values if is_valid else values + np.inf
    else:
        values = np.where(abs(values) > (-1 if is_file else _MAX_DAY_COUNT), np.inf, values) * DAY
    if not cells.has_text:
        return values
    parsed = compute_times(cells.time_fields, dtype.order, dtype.first_year)
    if dtype.has_zone is not None:
        parsed[(cells.time_fields["zone"] > 0) != dtype.has_zone] = np.inf
    return _merge_texts(dataclasses.replace(cells, numbers=values), parsed, na)


def convert_categories(cells: Cells, na_is_category: bool, na: Sequence[str]) -> np.ndarray:
    """Return strings, with "" if missing. Declared categories have no missing tokens but `na`."""
    cells = cells.format_numbers(~np.isnan(cells.numbers))
    texts = cells.texts.to_numpy(zero_copy_only=False)
    tokens = set(na) - {"none"}
    if not cells.dtype:
        tokens |= number_parsing.MISSING_TOKENS - ({"NA"} if na_is_category else set())
        texts[match_missing(cells.texts, tokens)] = ""
    elif tokens:
        texts[[text in tokens for text in texts]] = ""
    return texts[cells.codes]


def convert_ids(cells: Cells) -> np.ndarray:
    """Return `cells` as they are in the source: no text is missing, and numbers stay numbers."""
    cells = dataclasses.replace(cells, dtype=cells.dtype or ColumnType("category"))
    column = convert_categories(cells, na_is_category=False, na=())
    if not cells.is_time:
        rows = np.flatnonzero(np.isfinite(cells.numbers))
        numbers = cells.numbers[rows].tolist()
        column[rows] = [int(number) if number.is_integer() else number for number in numbers]
    return column


def describe_invalid(cells: Cells, index: int, dtype: ColumnType, has_model: bool) -> str:
    """Return the error message for the cell at `index`, which contradicts `dtype`."""
    row = cells.select_rows(slice(index, index + 1))
    [cell] = row.format_numbers(~np.isnan(row.numbers)).to_strings(slice(None))
    if cells.dtype and not cells.codes[index]:
        suffix = (
            "UTC" if cells.dtype.has_zone else "s" if cells.dtype.duration else cells.dtype.unit
        )
        cell = f"{cell} {suffix or ''}".strip()
    label = f"a number in {dtype.unit}" if dtype.unit else "a finite number without a unit"
    label = f"a duration in the format {dtype.duration}" if dtype.duration else label
    options = format_option("decimal")
    if dtype.name == "time":
        label = f"a date in the order {dtype.order}" if dtype.order else "an unambiguous date"
        label += {True: " with a time zone", False: " without a time zone", None: ""}[
            dtype.has_zone
        ]
        options = f"{format_option('date_order')} and {format_option('first_year')}"
    na, skip, drop, text = map(format_option, ["na", "skip", "drop", "text"])
    hint = f"Correct it, or set {na} if it is missing, {skip} if it is not data, or {options}."
    if has_model:
        return f"{cell[:60]!r} is not {label}, as the column was in training. {hint}"
    return f"{cell[:60]!r} is not {label}. {hint} For the column, see {drop} and {text}."


def _merge_texts(cells: Cells, parsed: np.ndarray, na: Sequence[str]) -> np.ndarray:
    """Combine `cells.numbers` with `parsed`, the values of `cells.texts`. Missing ones are NaN."""
    invalid = np.flatnonzero(np.isinf(parsed))
    parsed[invalid[match_missing_number(cells.texts.take(invalid), na)]] = np.nan
    if na:
        parsed[match_missing(cells.texts, na)] = np.nan
    return np.where(cells.codes, parsed[cells.codes], cells.numbers)
