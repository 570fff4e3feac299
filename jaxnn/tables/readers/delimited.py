"""Parse delimited text into cells: with Arrow in bulk, and with `csv` where Arrow fails."""

import contextlib
import csv
import io
import itertools
import re
import statistics
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxnn.errors import InputError
from jaxnn.tables.readers.cells import Grid, from_arrow
from jaxnn.tables.readers.dialect import RARE_SYNTAX, RECORD, detect_dialect
from jaxnn.tables.readers.number_parsing import count_decimal_votes, is_missing_token, is_number
from jaxnn.tables.readers.row_classifier import NumberedRows, Row, RowClassifier

TEXT_TYPE = pa.dictionary(pa.int32(), pa.string())
_SCAN_BLOCK_SIZE = 100_000  # from 128 KiB, the allocator maps new pages for every block
_MIN_BLOCK_SIZE = 2**14  # a block that Arrow rejects is bisected down to this many bytes
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?")


class UnclosedQuoteError(InputError):
    """A block of lines ends inside a quoted cell."""


class DelimitedFile:
    """A seekable UTF-8 file, with its dialect, and `sample_rows` from below any preamble."""

    def __init__(self, file: BinaryIO, separator: str | None) -> None:
        self.file = file
        filled = (line for line in file if line.strip(b" \t,;|\r\n"))
        lines = list(itertools.islice(filled, 3))
        lines += itertools.islice(filled, min(2000, 3 * 2**20 // (file.tell() + 1)))
        records = RECORD.findall(b"".join(lines[:1] + lines[1:][-300:]).decode("utf-8-sig"))
        if not records:
            raise InputError("The file is empty.")
        self.line_counts, rare_records = _scan_file(file)
        dialect = detect_dialect(records, rare_records, separator)
        self.dialect = dialect.to_csv_dialect()
        self.separator = self.dialect.delimiter
        self.quote = str(self.dialect.quotechar)
        self.escape = self.dialect.escapechar
        self.word_count = statistics.mode(len(record.split()) for record in records[-100:])
        rows = self._parse_lines(io.StringIO("\n".join(records[-100:]), newline=None), 0)
        self.sample_rows = [row for _, _, row in rows if row != ["\0"]]

    def iter_rows(self, stream: BinaryIO, line_offset: int = 0) -> NumberedRows:
        """Yield (line number, row) from `stream`, which starts after `line_offset` lines."""
        texts = (line.decode().removeprefix("\ufeff") for line in stream)
        for number, lines, row in self._parse_lines(texts, line_offset):
            if len(lines) > 1 and self._has_unpaired_quote(lines, row):
                start = number - len(lines) + 1
                raise UnclosedQuoteError(f"Line {start} opens a quote that spans other rows.")
            if row != ["\0"]:
                yield number, row

    def read_grid(self, skip_count: int, conversion: pa.csv.ConvertOptions) -> Grid:
        """Parse all but the first `skip_count` lines, with the column types of `conversion`."""
        width = len(conversion.column_types)
        grid = Grid(skip_count + 1, max(self.line_counts.values()), width)
        lock = threading.Lock()

        def parse_block(lines: range, block: bytes) -> None:
            table = self._parse_with_arrow(block, conversion)
            rows = slice(lines.start - skip_count, lines.stop - skip_count)
            if table and (indices := self._locate_rows(table, rows)) is not None:
                grid.row_lengths[indices] = width
                grid.write_block(indices, (from_arrow(column.chunk(0)) for column in table.columns))
                return
            halves = list(_iter_blocks(io.BytesIO(block), len(block) // 2, lines.start, self.quote))
            if len(halves) > 1 and len(block) > _MIN_BLOCK_SIZE:
                list(itertools.starmap(parse_block, halves))
            else:
                grid.write_rows(self.iter_rows(io.BytesIO(block), lines.start))

        def read_block(start: int, end: int) -> None:
            with lock:
                self.file.seek(start)
                block = self.file.read(end - start)
            parse_block(range(self.line_counts[start], self.line_counts[end]), block)

        self.file.seek(0)
        start = sum(map(len, itertools.islice(self.file, skip_count)))
        self.line_counts[start] = skip_count
        ends = [offset for offset in self.line_counts if offset > start]
        ends = ends[:: -max(min(len(ends) // 8, 32), width // 20, 1)][::-1]
        try:
            with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
                list(pool.map(read_block, [start, *ends], ends))
        except UnclosedQuoteError:  # a block may have started inside a cell
            self.file.seek(start)
            grid = Grid(skip_count + 1, max(self.line_counts.values()), width)
            grid.write_rows(self.iter_rows(self.file, skip_count))
        grid.merge_blocks()
        return grid

    def _parse_with_arrow(self, block: bytes, conversion: pa.csv.ConvertOptions) -> pa.Table | None:
        """Return None if `block` violates the types, or `csv` would parse its quotes otherwise."""
        quote_count = _count_quotes(block, self.quote)
        padded_quote = f"{self.separator} {self.quote}".encode()
        if quote_count % 2 or (quote_count and self.separator != " " and padded_quote in block):
            return None
        if self.separator == " " and any(gap in block for gap in (b"  ", b"\t", b" \n", b"\n ")):
            if re.search(rb"\s\s|[\t\n]", b"_".join(block.split(self.quote.encode())[1::2])):
                return None
            block = b"\n".join(b" ".join(line.split()) for line in block.split(b"\n"))
        names = [str(j) for j in range(len(conversion.column_types))]
        reading = pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**30)
        quote = self.quote if quote_count else False  # Arrow is faster without quoting
        parsing = pa.csv.ParseOptions(quote_char=quote, escape_char=self.escape or False)
        parsing.delimiter = self.separator if self.separator.isascii() else "\x1f"
        with contextlib.suppress(pa.ArrowInvalid):
            table = pa.csv.read_csv(pa.py_buffer(block), reading, parsing, conversion)
            is_unclosed = len(table) and str(table.column(-1)[-1]).endswith("\n")
            return None if is_unclosed else table.combine_chunks()
        return None

    def _locate_rows(self, table: pa.Table, lines: slice) -> slice | np.ndarray | None:
        """Return the `lines` on which the rows of `table` end, or None if that needs `csv`."""
        if len(table) == lines.stop - lines.start:
            return lines
        heights = np.ones(len(table), np.int32)
        number_pattern = r"\d{0}[^ ]|{0}-?\d".format(re.escape(self.separator))  # an enclosed row
        for column in (column.chunk(0) for column in table.columns):
            if pa.types.is_dictionary(column.type):
                texts = column.dictionary
                counts = pc.count_substring(texts, "\n").to_numpy()
                heights += counts[column.indices.to_numpy()]
                widths = pc.count_substring(texts, self.separator).to_numpy() + 1
                suspects = texts.filter((widths >= table.num_columns) & (counts > 0))
                if pc.any(pc.match_substring_regex(suspects, number_pattern)).as_py():
                    return None
        ends = lines.start + heights.cumsum()
        return ends - 1 if ends[-1] == lines.stop else None

    def _parse_lines(
        self, lines: Iterable[str], number: int
    ) -> Iterator[tuple[int, list[str], Row]]:
        """Yield each row's last line number, lines and cells. The last row is a sentinel."""
        row_lines: list[str] = []

        def record_line(line: str) -> str:
            is_aligned = self.separator == " " and not row_lines
            row_lines.append(self._normalize_aligned(line) if is_aligned else line)
            return row_lines[-1]

        try:
            recorded = map(record_line, itertools.chain(lines, ["\0"]))
            for row in csv.reader(recorded, self.dialect, skipinitialspace=True):
                number += len(row_lines)
                yield number, row_lines, [cell.strip() for cell in row]
                row_lines = []
        except csv.Error as error:
            raise UnclosedQuoteError(f"Line {number + 1}: {error}. Is a quote unclosed?") from None

    def _normalize_aligned(self, line: str) -> str:
        """Remove the padding of fixed-width text. Quote cells with spaces, such as Flow (l/s)."""
        if line.count(self.quote) % 2 or (self.escape and self.escape in line):
            return line.lstrip()
        line = line.replace("\t", "  ").strip()
        cells = re.split(r"  +", line)
        has_spaces = len(line.split()) > self.word_count == len(cells)
        if has_spaces and self.quote not in line and not line.startswith("#"):
            return " ".join(self.quote + cell + self.quote for cell in cells)
        return line

    def _has_unpaired_quote(self, lines: list[str], row: Row) -> bool:
        """Test whether the `lines` of `row` are malformed, or would be rows without the quotes."""
        try:
            next(csv.reader(lines, self.dialect, skipinitialspace=True, strict=True))
        except csv.Error:
            return True
        splits = [line.replace(self.quote, "").split(self.separator) for line in lines]
        if self.separator == " " or not len(splits[0]) == len(row) > 1:
            return False
        shapes = [[(is_number(cell.strip()), cell[:1] == " ") for cell in row] for row in splits]
        return shapes[0] in shapes[1:] and any(is_numeric for is_numeric, _ in shapes[0])


def infer_conversion(
    classifier: RowClassifier, is_text: list[bool], decimal: str | None
) -> tuple[pa.csv.ConvertOptions, str | None]:
    """Choose the types that Arrow can parse safely. Also return `decimal`, or the detected one."""
    sample = [cell for j in classifier.numeric_columns for cell in classifier.columns[j]]
    votes, _ = count_decimal_votes(pa.array(sample, "string"))
    if not decimal and any(votes.values()):
        decimal = max(votes, key=votes.__getitem__)
    point = decimal or ("." if classifier.separator == "," else None)
    number = re.compile(rf"[-+]?(\d*[{point}])?\d+\.?([eE][-+]?\d+)?" if point else r"-?\d+")
    candidates = {number: pa.float64() if point else pa.int64(), _ISO_TIME: pa.timestamp("us")}
    nulls = {"", "NA", "NaN"}
    nulls |= {cell for cell in sample if not cell[-1:].isdigit() and is_missing_token(cell)}

    types = {str(j): TEXT_TYPE for j in range(len(is_text))}
    for j in classifier.filled_columns:
        if j < len(is_text) and not is_text[j]:
            cells = [cell for cell in classifier.columns[j] if cell not in nulls]
            for pattern, arrow_type in candidates.items():
                if sum(bool(pattern.fullmatch(cell)) for cell in cells) > 0.9 * len(cells):
                    types[str(j)] = arrow_type
    conversion = pa.csv.ConvertOptions(
        column_types=types, null_values=[*nulls, *classifier.na], decimal_point=decimal or "."
    )
    return conversion, decimal


def _scan_file(file: BinaryIO) -> tuple[dict[int, int], dict[str, list[str]]]:
    """Return line counts by byte offset, and the first records with each of `RARE_SYNTAX`."""
    file.seek(0)
    line_counts = {}
    rare = {}
    for lines, block in _iter_blocks(file, _SCAN_BLOCK_SIZE, 0, '"'):
        line_counts[file.tell()] = lines.stop
        for char, pattern in RARE_SYNTAX.items():
            if char not in rare and ord(char) in block and re.search(pattern.encode(), block):
                records = RECORD.findall(block.decode("utf-8-sig"))
                rare[char] = [row for row in records if re.search(pattern, row + "\n")][:10]
    return line_counts, rare


def _iter_blocks(
    file: BinaryIO, size: int, start: int, quote: str
) -> Iterator[tuple[range, bytes]]:
    """Yield (line indices, block). A block of `size` bytes is extended to pair each `quote`."""
    while block := file.read(size) + file.readline():
        parts = [block]
        quote_count = _count_quotes(block, quote)
        while quote_count % 2 and len(parts) < 100:  # or the quote is literal, as in 5" pipe
            parts.append(file.readline())
            quote_count += _count_quotes(parts[-1], quote)
        block = b"".join(parts)
        lines = range(start, start + _count_char(block, "\n") + (block[-1:] != b"\n"))
        yield lines, block
        start = lines.stop


def _count_quotes(block: bytes, quote: str) -> int:
    if ord(quote) not in block:
        return 0
    return _count_char(re.sub(rb"\\.", b"", block) if b"\\" in block else block, quote)


def _count_char(block: bytes, char: str) -> int:
    """Count as `bytes.count` does, but several times faster."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(char)))
