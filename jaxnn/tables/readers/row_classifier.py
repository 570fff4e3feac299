"""Classify rows as data, header, comment or footer.

Most rules derive from one test: in the numeric columns, data has numbers and a header has words.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from jaxnn.errors import InputError, format_option
from jaxnn.tables.readers.cells import Grid
from jaxnn.tables.readers.number_parsing import is_missing_token, is_number, parse_unit
from jaxnn.tables.schema import deduplicate_names

type Row = Sequence[str]
type NumberedRows = Iterator[tuple[int, Row]]  # with the line on which each row ends

_UNIT_LABEL = re.compile(
    r"[\[(].*[\])]|\S{0,4}[°%µ²³^]\S{0,4}|\w{1,4}/\w{1,4}|-+|units?|K|h|min|sec|days?|years?"
    r"|[kMGmcn]?(m|g|s|Pa|N|W|Wh|V|A|J|Hz|l|L)|deg ?[CF]?|rad|bar|psi|ppm|rpm|dB|ft|lbs?|USD|EUR"
)


class RowClassifier:
    """Classifies a row by comparing it with `sample_rows`, which end with rows of data."""

    def __init__(
        self, sample_rows: Sequence[Row], separator: str | None, na: Sequence[str]
    ) -> None:
        rows = [row for row in sample_rows if any(row)]
        if not rows:
            raise InputError("The file is empty.")
        if 2 * sum(bool(re.match(r"#\w", row[0])) for row in rows) < len(rows):  # else row names
            rows = [row for row in rows if not row[0].startswith("#")] or rows
        rows = rows[len(rows) // 2 :][-40:]
        self.separator = separator
        self.na = na
        length_counts = Counter(map(len, rows))
        self.width = max(length_counts, key=lambda length: (length_counts[length], length))
        deduplicate_names([""] * self.width)  # checks the limit on columns
        median_filled = sorted(map(_count_filled, rows))[len(rows) // 2]
        rows = [row for row in rows if 2 * _count_filled(row) > median_filled]
        self.columns = list(itertools.zip_longest(*rows, fillvalue=""))[: self.width]
        self.filled_columns = [j for j, column in enumerate(self.columns) if any(column)] or [0]
        self.numeric_columns = {}  # the accepted units, by column index
        for j in self.filled_columns:
            units = Counter(map(parse_unit, itertools.filterfalse(self.is_na, self.columns[j])))
            if 2 * units[None] <= units.total():
                self.numeric_columns[j] = set(units) - {None} | {""}

    def is_na(self, cell: str) -> bool:
        return cell in self.na or is_missing_token(cell)

    def count_tokens(self, row: Row) -> tuple[int, int]:
        """Count the numbers and the words that `row` has in the numeric columns."""
        cells = [(row[j], units) for j, units in self.numeric_columns.items() if j < len(row)]
        matches = [parse_unit(cell) in units for cell, units in cells if not self.is_na(cell)]
        return sum(matches), len(matches) - sum(matches)

    def is_comment(self, row: Row, max_words: int = 0) -> bool:
        """Test whether `row` starts with # and is not data with a label such as "# 2 oil"."""
        if not row or not row[0].startswith("#") or is_missing_token(row[0]):
            return False
        numbers, words = self.count_tokens(row)
        if 0 in self.numeric_columns or not row[0].strip("#"):
            return not (len(row) == self.width and numbers > 0 and words <= max_words)
        if len(row) > 1 and re.fullmatch(r"# ?\d\S*", row[0]):  # an id
            return False
        is_label = any(row[1:]) or " " not in row[0]
        return not (len(row) == self.width and (numbers > 0 or (is_label and not words)))

    def is_full(self, row: Row) -> bool:
        """Test whether most cells of `row` are filled. The first, above row names, need not be."""
        if self.is_comment(row) or (self.separator == " " and abs(len(row) - self.width) > 1):
            return False
        lacks_first = len(row) == self.width - 1 or not any(row[self.filled_columns[0] :][:1])
        filled_count = _count_filled(row) + lacks_first
        return 2 * filled_count > len(self.filled_columns) and not is_separator_line(row)

    def is_data(self, row: Row) -> bool:
        """Test whether `row` is data, allowing for missing and invalid cells."""
        if self.is_comment(row) or (self.separator == " " and len(row) != self.width):
            return False
        numbers, words = self.count_tokens(row)
        has_na = any(cell and cell != "-" and self.is_na(cell) for cell in row)
        return numbers >= words and (numbers > 0 or has_na) and not is_separator_line(row)

    def is_valid_data(self, row: Row) -> bool:
        is_numeric = bool(self.numeric_columns) and not self.count_tokens(row)[1]
        return is_numeric and self.is_data(row) and self.is_full(row)

    def is_header(self, row: Row) -> bool:
        numbers, words = self.count_tokens(row)
        return self.is_full(row) and (words > numbers or not self.numeric_columns)

    def is_unit_row(self, row: Row) -> bool:
        matches = [bool(_UNIT_LABEL.fullmatch(cell)) for cell in row if cell]
        numbers, _ = self.count_tokens(row)
        has_units = any(row[j] for j in self.numeric_columns if j < len(row)) and not numbers
        return has_units and 2 * sum(matches) >= len(matches) and not self.is_data(row)

    def is_invalid_data(self, row: Row) -> bool:
        """Test whether a `row` with words is still data: it has a number or a repeated value."""
        pairs = zip(row, self.columns, strict=False)
        has_known_value = any(cell and cell in column for cell, column in pairs)
        has_repeat = has_known_value or len(set(row) - {""}) < _count_filled(row)
        return self.count_tokens(row)[0] > 0 or (has_repeat and not self.is_unit_row(row))

    def is_footer(self, row: Row) -> bool:
        """Test whether `row` is prose, a separator line or unevaluated formulas."""
        numbers, words = self.count_tokens(row)
        if self.separator == " ":
            is_prose = words > 0 and sum(map(is_number, row)) < len(self.numeric_columns)
            return is_separator_line(row) or (is_prose and len(row) != self.width)
        filled = [j for j, cell in enumerate(row) if cell and cell[0] != "="]
        is_label = filled in ([], self.filled_columns[:1]) and len(self.filled_columns) > 1
        return is_separator_line(row) or (is_label and not numbers and not self.is_data(row))

    def find_data_rows(self, grid: Grid, names: Row, keep_all_rows: bool) -> np.ndarray:
        """Return a mask of `grid` without empty rows, comments, footers and repeats of `names`."""
        mask = np.ones(len(grid.lines), bool)
        mask[grid.empty_rows] = False

        # For speed, only the candidate rows are classified individually.
        first_index = self.filled_columns[0]
        column = grid.columns[first_index]
        rows = column.find_rows(pc.starts_with(column.texts, "#"))
        if self.numeric_columns and first_index not in self.numeric_columns:
            rows = rows[np.isnan(grid.columns[min(self.numeric_columns)].numbers[rows])]  # unparsed
        mask[rows] = [not self.is_comment(grid.get_row(i), max_words=keep_all_rows) for i in rows]
        for i in column.find_rows(pc.equal(column.texts, names[first_index] or "\n")):
            if grid.get_row(i) == names[: int(grid.row_lengths[i])]:  # as in concatenated files
                mask[i] = keep_all_rows
                for cells in grid.columns:
                    cells.codes[i] = 0
                    cells.numbers[i] = np.nan

        rows = np.flatnonzero(mask)
        while len(rows) > 1 and self.is_footer(last_row := grid.get_row(int(rows[-1]))):
            is_adjacent = len(last_row) >= self.width and rows[-1] == rows[-2] + 1
            if keep_all_rows and is_adjacent and not is_separator_line(last_row):
                break  # an example that has only its name
            mask[rows[-1]] = False
            rows = rows[:-1]

        if keep_all_rows:  # restore the rows of empty cells, up to the end of the data
            min_length = self.width if self.width > 1 else 0  # an empty line is one empty cell
            empty_rows = grid.empty_rows[grid.row_lengths[grid.empty_rows] >= min_length]
            end = rows[-1] + 1 if len(rows) else len(mask)
            mask[empty_rows[empty_rows < end]] = True
            if end == len(mask) - 1 and end in empty_rows:  # several would be padding
                mask[end] = grid.row_lengths[end] > 0
        return mask

    def validate_row_lengths(self, grid: Grid, mask: np.ndarray) -> None:
        """Raise `InputError` if a row in `mask` may have its values in the wrong columns."""
        width = min_length = grid.width
        rows = np.flatnonzero((grid.row_lengths != width) & mask)
        if len(rows) and self.separator != " ":  # some programs omit trailing empty cells
            min_length = 0
            for j in self.numeric_columns:
                if j < width and (grid.columns[j].is_empty() & mask).sum() <= 1 + mask.sum() // 50:
                    min_length = j + 1
        lengths = grid.row_lengths[rows].clip(min=1)
        rows = rows[(lengths > width) | (lengths < min_length)]
        if len(rows):
            actual = f"Line {grid.lines[rows[0]]} has {grid.row_lengths[rows[0]]} cells"
            hint = f"Give each missing value a cell, such as NA, or use {format_option('skip')}."
            raise InputError(f"{actual}, but the table has {width} columns. {hint}")


def is_separator_line(row: Row) -> bool:
    return any(row) and all(re.fullmatch(r"[-=_+:]{3,}|", cell) for cell in row)


def _count_filled(row: Row) -> int:
    return sum(map(bool, row))
