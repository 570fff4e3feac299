"""Typed tables, the schema and options by which they are read, and column name matching."""

import difflib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from jaxnn.config import validate_choices
from jaxnn.errors import InputError, format_option
from jaxnn.formatting import format_list

MAX_COLUMN_COUNT = 20_000
UNEVALUATED_FORMULA = "=a formula with no value: open the workbook and save it"

# As spreadsheets write them in several languages.
_TRUE = "true wahr vrai verdadero verdadeiro vero waar prawda sant"
_FALSE = "false falsch faux falso onwaar fałsz falskt"
BOOLEAN_WORDS = dict.fromkeys(_TRUE.split(), "1") | dict.fromkeys(_FALSE.split(), "0")

_OPTION_SOURCES = {
    "sheet": ["workbooks"],
    "encoding": ["text files"],
    "sep": ["text files"],
    "skip": ["text files", "workbooks"],
}


class ColumnType(NamedTuple):
    """The data type of a column, and its format in the source."""

    name: Literal["number", "category", "time"]
    unit: str | None = ""  # of a number, such as "mm" or "%". None accepts any unit.
    order: str | None = None  # of day, month and year, if the format is ambiguous
    na_is_category: bool = False
    has_zone: bool | None = None  # whether times have a zone, and so are in UTC. None accepts both.
    first_year: int | None = None  # of the 100 years that two-digit years denote, if any occur
    duration: str | None = None  # "mm:ss" or "h:mm:ss", if the numbers are durations in seconds


@dataclass(frozen=True, repr=False)
class Table:
    """Named columns of equal length, as returned by `read_table`.

    Attributes:
        columns: Arrays by name: float64, str or datetime64, with NaN, "" or NaT if missing.
        kinds: The `ColumnType` of each column.
        lines: The line number of each row. None if the source has no lines.
        notes: Messages that list the skipped lines and columns.
    """

    columns: dict[str, np.ndarray]
    kinds: dict[str, ColumnType] = field(default_factory=dict)
    order: tuple[str, ...] = ()  # all column names in source order, including dropped ones
    lines: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    empty_names: tuple[str, ...] = ()  # of the columns that were skipped as empty
    has_header: bool = True  # False if the names are the column numbers
    decimal: str | None = None  # the decimal separator, if it was specified or detected
    na: tuple[str, ...] = ()  # the additional values that were read as missing
    default_targets: tuple[str, ...] = ()  # the columns of a .mat or .npz variable named y
    ids: tuple[tuple[str, np.ndarray], ...] = ()  # (name, unconverted values) of `TableSchema.ids`

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __repr__(self) -> str:
        size = f"{len(self):,} rows and {len(self.columns)} columns"
        return f"Table of {size}: {format_list(self.columns)}"

    def resolve_column(self, key: str | int) -> str:
        """Return the exact name of the column `key`, a name or a 1-based number."""
        name = resolve_name(key, self.order or list(self.columns))
        if name not in self.columns:
            raise InputError(f"Column {name!r} is required, but it is dropped or empty.")
        return name

    def select_columns(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Return the columns that match `names`, keyed by `names`."""
        matches = match_required_names(names, list(self.columns))
        return {name: self.columns[actual] for name, actual in matches.items()}


@dataclass(frozen=True, kw_only=True)
class TableSchema:
    """The columns and formats that a fitted model expects of a new table."""

    kinds: Mapping[str, ColumnType]  # of the required columns
    has_header: bool = True  # whether the training table had a header
    layouts: Sequence[Sequence[str]] = ()  # accepted column orders for a table without a header
    decimal: str | None = None
    na: Sequence[str] = ()
    keep_all_rows: bool = True  # for prediction, where every input row needs an output row
    ids: Sequence[str] = ()  # columns to return unconverted as well

    def get_layout(self, column_count: int) -> Sequence[str]:
        """Return the names to assign by position to `column_count` unnamed columns."""
        for layout in self.layouts:
            if len(layout) == column_count:
                return layout
        layout = self.layouts[0]
        hint = f"The model takes {len(layout)} in this order: {format_list(layout)}."
        raise InputError(f"The table's {column_count} columns lack the model's names. {hint}")

    def find_text_columns(self, names: list[str], has_header: bool) -> list[str]:
        """Return those of a file's column `names` that are categories or ids."""
        categories = [key for key, dtype in self.kinds.items() if dtype.name == "category"]
        text_names = list(_match_names(categories, names).values())
        for key in self.ids:
            keys = names if has_header and self.has_header else self.get_layout(len(names))
            text_names.append(names[keys.index(resolve_name(key, keys))])
        return text_names


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Required only if a file is ambiguous; the error then names the option to set."""

    sheet: str | None = None
    """The name of the worksheet to read."""
    encoding: str | None = None
    """The text encoding, such as cp1251. By default it is detected."""
    sep: str | None = None
    """The column separator: one character, 'tab' or 'space'."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in dates such as 01/02/03. 'ymd' also reads 20240131."""
    first_year: int | None = None
    """The first of the 100 years that two-digit years denote: with 1930, 29 is 2029."""
    header: bool | None = None
    """Whether the first row contains the column names."""
    totals: bool = True
    """Whether to detect and skip summary rows, such as totals and means."""
    skip: tuple[int, ...] = ()
    """Line numbers to skip, below the header."""
    na: tuple[str, ...] = ()
    """Additional missing values, such as -200. 'none' keeps sentinel values as numbers."""
    text: tuple[str, ...] = ()
    """Columns to read as categories, even if they contain numbers or dates."""
    drop: tuple[str, ...] = ()
    """Columns to exclude."""

    def __post_init__(self) -> None:
        validate_choices(self)
        if self.first_year is not None and self.first_year not in range(1, 9901):
            raise InputError(f"{format_option('first_year', self.first_year)} is not a year.")
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except LookupError, TypeError, ValueError:
            option = format_option("encoding", self.encoding)
            raise InputError(f"{option} is not a text encoding, such as utf-8 or cp1251.") from None


def validate_options(options: ReadOptions, source: str, schema: TableSchema | None) -> None:
    """Raise `InputError` if an option does not apply to `source`, or contradicts `schema`."""
    for name, sources in _OPTION_SOURCES.items():
        value = getattr(options, name)
        if source not in sources and value != getattr(ReadOptions, name):
            scope = f"applies to {' and '.join(sources)}, not to {source}"
            raise InputError(f"{format_option(name, value)} {scope}.")
    if schema is None:
        return
    for name, allowed_type in [("drop", None), ("text", "category")]:
        for key in getattr(options, name):
            column = match_name(key, list(schema.kinds))
            if column and schema.kinds[column].name != allowed_type:
                reason = f"the model needs it as a {schema.kinds[column].name}"
                raise InputError(f"{format_option(name, key)}: {reason}.")


def is_missing(column: np.ndarray) -> np.ndarray:
    """Return the mask of missing values in a `column` of a `Table`."""
    return column == "" if column.dtype == object else np.isnan(column)


def normalize_name(text: str) -> str:
    """Normalize the case, whitespace, final period and Unicode form of `text`."""
    words = unicodedata.normalize("NFKC", text).replace("_", " ").split()
    return " ".join(words).casefold().removesuffix(".")


def match_name(query: str, names: Sequence[str]) -> str | None:
    """Find `query` in `names`, exactly or else as the only match after normalization."""
    return query if query in names else _match_names([query], names)[query] or None


def _match_names(queries: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Map each of `queries` to its match in `names` as in `match_name`, or to ""."""
    exact = set(names)
    matches = {query: query if query in exact else "" for query in queries}
    if all(matches.values()):
        return matches
    by_key: dict[str, str] = {}
    for name in exact - matches.keys():
        key = normalize_name(name)
        by_key[key] = "" if key in by_key else name
    return {query: matches[query] or by_key.pop(normalize_name(query), "") for query in matches}


def resolve_name(key: str | int, names: Sequence[str]) -> str:
    """Return the item of `names` that `key` identifies, by name or by 1-based number."""
    key = str(key)
    if name := match_name(key, names):
        return name
    if key.isdecimal() and 1 <= int(key) <= len(names):
        return names[int(key) - 1]
    suggestions = difflib.get_close_matches(key, names, n=1)
    hint = f" Did you mean {suggestions[0]!r}?" if suggestions else ""
    raise InputError(f"There is no column {key!r}.{hint} The columns are: {format_list(names)}.")


def match_required_names(required: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Map each `required` name to its match in `names`, or raise `InputError`."""
    matches = _match_names(required, names)
    if missing := [name for name in matches if not matches[name]]:
        label = f"{'columns' if len(missing) > 1 else 'column'} {format_list(missing)}"
        raise InputError(f"The model needs the {label}; the table has only: {format_list(names)}.")
    return matches


def deduplicate_names(header: Iterable[str]) -> list[str]:
    """Make the names in `header` unique: number the blank ones, and suffix the duplicates."""
    names: dict[str, int] = {}  # with the last suffix that was tried for each
    for number, cell in enumerate(header, 1):
        name = base_name = " ".join(cell.split()) or str(number)
        while name in names:
            names[base_name] += 1
            name = f"{base_name} ({names[base_name]})"
        names[name] = 1
    if len(names) > MAX_COLUMN_COUNT:
        limit = f"the limit of {MAX_COLUMN_COUNT:,}"
        raise InputError(f"{len(names):,} columns exceed {limit}. Each example must be a row.")
    return list(names)
