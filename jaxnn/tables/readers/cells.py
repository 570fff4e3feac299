"""Untyped column storage: the intermediate form of every table source."""

import functools
import itertools
import threading
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxnn.errors import InputError
from jaxnn.tables.readers.datetime_parsing import Fields, extract_fields
from jaxnn.tables.schema import ColumnType

MAX_CELL_COUNT = 200_000_000
NAIVE_TIME_TYPE = ColumnType("time", has_zone=False)
DURATION_TYPE = ColumnType("number", duration="h:mm:ss")

# Equal to pa.array([""]), which would import pandas.
_EMPTY_TEXT = pa.StringArray.from_buffers(1, pa.py_buffer(bytes(8)), pa.py_buffer(b""))


@dataclass(frozen=True, kw_only=True)
class Cells:
    """One column. Cell i is `texts[codes[i]]`, or for code 0 `numbers[i]` (NaN if empty).

    Text rules inspect only `texts`, so cells that were parsed as numbers add no cost.
    """

    numbers: np.ndarray
    codes: np.ndarray
    texts: pa.Array
    dtype: ColumnType | None = None  # if the source declares one

    @property
    def has_text(self) -> bool:
        return len(self.texts) > 1

    @property
    def is_time(self) -> bool:
        return self.dtype is not None and self.dtype.name == "time"

    @functools.cached_property
    def time_fields(self) -> Fields:
        return extract_fields(self.texts)

    def deduplicate_texts(self) -> Cells:
        """Return equal cells whose `texts` are distinct, and each used by a row."""
        if not self.has_text:
            return self
        is_used = np.bincount(self.codes, minlength=len(self.texts)) > 0
        is_used[0] = True
        encoded = self.texts.filter(is_used).dictionary_encode()
        codes = encoded.indices.to_numpy()[is_used.cumsum() - 1]
        return replace(self, codes=codes[self.codes], texts=encoded.dictionary)

    def format_numbers(self, mask: np.ndarray) -> Cells:
        """Return cells in which the numbers or times that `mask` selects are text."""
        if not mask.any():
            return self
        levels, inverse = np.unique(self.numbers[mask], return_inverse=True)
        values = levels.astype("datetime64[us]").astype(object) if self.is_time else levels
        texts = pa.concat_arrays([self.texts, pa.array(map(format_cell, values), "string")])
        codes = self.codes.copy()
        codes[mask] = len(self.texts) + inverse
        return replace(self, numbers=np.where(mask, np.nan, self.numbers), codes=codes, texts=texts)

    def select_rows(self, rows: np.ndarray | slice) -> Cells:
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])

    def to_strings(self, rows: np.ndarray | slice) -> list[str]:
        """Format the cells in `rows` as text."""
        texts = self.texts.take(self.codes[rows]).to_pylist()
        pairs = zip(texts, self.numbers[rows].tolist(), strict=True)
        return [text or format_cell(number) for text, number in pairs]

    def find_rows(self, text_mask: pa.Array) -> np.ndarray:
        """Return the indices of the rows whose item of `texts` is true in `text_mask`."""
        mask = text_mask.to_numpy(zero_copy_only=False)
        return np.flatnonzero(mask[self.codes] if mask.any() else [])

    def is_empty(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.isnan(self.numbers[rows]) & (self.codes[rows] == 0)


def format_cell(cell: object) -> str:
    """Format a `cell` of a sheet or a data frame as it would appear in a text file."""
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else repr(float(cell)).removesuffix(".0")
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return "" if cell is None else text.strip()


def from_numbers(numbers: np.ndarray, dtype: ColumnType | None = None) -> Cells:
    codes = np.zeros(len(numbers), np.int32)
    return Cells(numbers=np.asarray(numbers, float), codes=codes, texts=_EMPTY_TEXT, dtype=dtype)


def from_arrow(array: pa.Array) -> Cells:
    """Convert an `array` of dictionary-encoded strings, timestamps or numbers."""
    if pa.types.is_timestamp(array.type):
        return from_numbers(np.asarray(array.cast("int64")), NAIVE_TIME_TYPE)
    if not pa.types.is_dictionary(array.type):
        return from_numbers(np.asarray(array))
    texts = pc.utf8_trim_whitespace(array.dictionary).cast("string")
    codes = np.arange(1, len(texts) + 1, dtype=np.int32) * (pc.binary_length(texts).to_numpy() > 0)
    codes = np.append(codes, np.int32(0))[array.indices.cast("int32").fill_null(-1).to_numpy()]
    texts = pa.concat_arrays([_EMPTY_TEXT, texts])
    return Cells(numbers=np.broadcast_to(np.nan, len(codes)), codes=codes, texts=texts)


def from_objects(values: Sequence[object]) -> Cells:
    """Convert Python `values`: numbers and durations (in seconds) to floats, others to text."""
    if set(map(type, values)) <= {str, type(None)}:
        return from_arrow(pa.array(values, "string").dictionary_encode())
    numbers = np.full(len(values), np.nan)
    codes = [0] * len(values)
    code_by_text = {"": 0}
    dtype = None
    for index, value in enumerate(values):
        is_inexact = isinstance(value, int) and abs(value) > 2**53  # a float would round such ids
        if isinstance(value, Real | Decimal) and not (isinstance(value, bool) or is_inexact):
            numbers[index] = value
        elif hasattr(value, "total_seconds"):
            numbers[index] = value.total_seconds()
            dtype = dtype if np.isnan(numbers[index]) else DURATION_TYPE  # pandas.NaT has no type
        else:
            codes[index] = code_by_text.setdefault(format_cell(value), len(code_by_text))
    texts = pa.array([*code_by_text])
    return Cells(numbers=numbers, codes=np.array(codes, np.int32), texts=texts, dtype=dtype)


class Grid:
    """The cells of a range of lines. Several threads may write its rows, in any order."""

    def __init__(self, first_line: int, last_line: int, width: int) -> None:
        height = last_line + 1 - first_line
        if height <= 0:
            raise InputError("There are no rows of data.")
        validate_cell_count(height * width)
        self.width = width
        self.lines = np.arange(first_line, last_line + 1, dtype=np.int32)
        self.row_lengths = np.full(height, -1, np.int32)  # -1 if no row ends on that line
        self.columns = [from_numbers(np.empty(height)) for _ in range(width)]
        self.unit_columns: Container[int] = ()  # those that a sheet formats as 12% or $12
        self.separator: str | None = None  # of the columns of a text file
        self.decimal: str | None = None  # the separator by which numbers were parsed, if known
        self._text_chunks = [[_EMPTY_TEXT] for _ in range(width)]
        self._text_counts = [0] * width
        self._lock = threading.Lock()

    def write_block(self, rows: slice | np.ndarray, block: Iterable[Cells]) -> None:
        """Store `block`, which has one `Cells` per column, at the indices `rows`."""
        for j, cells in enumerate(block):
            self.columns[j].numbers[rows] = cells.numbers
            if cells.has_text:
                with self._lock:
                    offset = self._text_counts[j]
                    self._text_counts[j] += len(cells.texts) - 1
                    self._text_chunks[j].append(cells.texts[1:])
                self.columns[j].codes[rows] = np.where(cells.codes, cells.codes + offset, 0)
            if cells.dtype:
                self.columns[j] = replace(self.columns[j], dtype=cells.dtype)

    def write_rows(self, numbered_rows: Iterable[tuple[int, Sequence[object]]]) -> None:
        """Store (line number, row) pairs. Empty cells beyond the last column are ignored."""
        width = self.width
        for batch in itertools.batched(numbered_rows, 1 + 200_000 // width, strict=False):
            indices = np.array([line for line, _ in batch]) - self.lines[0]
            lengths = [len(row) if any(row[width:]) else min(len(row), width) for _, row in batch]
            self.row_lengths[indices] = lengths
            columns = itertools.zip_longest([""] * width, *(row[:width] for _, row in batch))
            self.write_block(indices, (from_objects(column[1:]) for column in columns))

    def merge_blocks(self) -> None:
        """Concatenate the texts of all written blocks, and find the `empty_rows`."""
        unwritten = np.flatnonzero(self.row_lengths < 0)
        self.empty_rows = np.flatnonzero(self.row_lengths <= self.width)
        for j, cells in enumerate(self.columns):
            cells.numbers[unwritten] = np.nan
            self.empty_rows = self.empty_rows[cells.is_empty(self.empty_rows)]
            self.columns[j] = replace(cells, texts=pa.concat_arrays(self._text_chunks[j]))

    def get_row(self, index: int) -> list[str]:
        columns = self.columns[: self.row_lengths[index]]
        return [cells.to_strings(slice(index, index + 1))[0] for cells in columns]


def validate_cell_count(count: int) -> None:
    if count > MAX_CELL_COUNT:
        raise InputError(f"The table spans {count:,} cells, over the limit of {MAX_CELL_COUNT:,}.")
