"""Locate the header of a table by searching upward from its first valid data row."""

import itertools
import re
from dataclasses import dataclass, replace

from jaxnn.errors import InputError, format_option
from jaxnn.formatting import format_list
from jaxnn.tables.readers.number_parsing import is_number
from jaxnn.tables.readers.row_classifier import NumberedRows, Row, RowClassifier, is_separator_line
from jaxnn.tables.schema import ReadOptions, TableSchema, normalize_name

type Rows = dict[int, Row]  # by line number


@dataclass(frozen=True, kw_only=True)
class HeaderInfo:
    end: int  # the number of the last line above the data
    line: int = 0  # the number of the line with the names, or 0
    names: Row = ()  # `find_header` returns one per column, with "" for an unnamed column
    skipped_lines: tuple[int, ...] = ()  # those up to `end` that have other content


def find_header(
    source: NumberedRows,
    classifier: RowClassifier,
    options: ReadOptions,
    schema: TableSchema | None,
) -> HeaderInfo:
    """Locate the header in `source`. If `options.header` is None, detect whether there is one."""
    rows: Rows = {}
    skip = set(options.skip)
    filled = ((line, row) for line, row in source if any(row) and line not in skip)
    for line, row in itertools.islice(filled, 2000):
        rows[line] = row
        if (not schema or len(rows) > 30) and classifier.is_valid_data(row):
            break
    if not rows:
        raise InputError("There are no rows of data.")
    schema = schema if schema and schema.has_header and options.header is not False else None
    header = _match_schema(rows, classifier, schema) if schema else None
    header = header or _search_header(rows, classifier, options.header)
    has_preamble = any(not classifier.is_comment(rows[line]) for line in rows if line <= header.end)
    if schema and has_preamble and not header.names:
        raise InputError(f"No line has the model's columns: {format_list(schema.layouts[0])}.")
    names = _align_names(list(header.names), classifier) if header.names else []
    names += [""] * (classifier.width - len(names))
    skipped_lines = tuple(line for line in rows if header.line != line <= header.end)
    return replace(header, names=names, skipped_lines=skipped_lines)


def _search_header(rows: Rows, classifier: RowClassifier, has_header: bool | None) -> HeaderInfo:
    valid = (i for i, row in enumerate(rows.values()) if classifier.is_valid_data(row))
    after_full = (i + 1 for i, row in enumerate(rows.values()) if classifier.is_full(row))
    preamble = list(rows)[: next(itertools.chain(valid, after_full, [1]))]
    end = 0
    for previous_line, line in reversed(list(itertools.pairwise([0, *preamble]))):
        row = rows[line]
        if is_separator_line(row) or classifier.is_unit_row(row):
            end = max(end, line)
        if classifier.is_header(row):
            # Below a header, a second row of words is either units or data with invalid cells.
            names = [cell for cell in rows.get(previous_line, ()) if cell]
            is_second = bool(names) and classifier.is_header(rows[previous_line])
            if has_header is False or (is_second and classifier.is_invalid_data(row)):
                continue
            spans = line == previous_line + 1 and len(names) == len(classifier.filled_columns) > 2
            is_unique = len(set(names)) == len(names)
            has_units = is_second and is_unique and (spans or classifier.is_unit_row(row))
            name_line = previous_line if has_units else line
            return HeaderInfo(end=max(end, line), line=name_line, names=rows[name_line])
        if all(classifier.count_tokens(row)) and not classifier.is_data(row):
            break  # prose

    for line in preamble[::-1]:
        if not (classifier.is_data(rows[line]) or classifier.is_full(rows[line])):
            break
        preamble.pop()
    end = max(preamble, default=0)
    line = list(rows)[min(len(preamble), len(rows) - 1)]
    is_sequence = has_header is None and _is_integer_sequence(rows[line])
    if is_sequence and not classifier.count_tokens(rows[line])[1]:
        choices = f"{format_option('header', True)} or {format_option('header', False)}"
        preview = ", ".join(rows[line][:4])
        raise InputError(f"Line {line} ({preview} …) could be a header or data. Specify {choices}.")
    if has_header or is_sequence:
        return HeaderInfo(end=line, line=line, names=rows[line])
    if has_header is None and end and classifier.is_comment(rows[end]):  # as numpy.savetxt writes
        separator = classifier.separator or "\t"
        text = re.sub(r"^#+ *(?=\w)(?!of )", "", separator.join(rows[end]))
        for names in text.split(separator), text.split(","), text.split():
            if len(names) == classifier.width and not any(map(is_number, names)):
                return HeaderInfo(end=end, line=end, names=names)
    return HeaderInfo(end=end)


def _match_schema(rows: Rows, classifier: RowClassifier, schema: TableSchema) -> HeaderInfo | None:
    """Find the header by the names in `schema`, which works even if `rows` have no numbers."""
    required = set(map(normalize_name, schema.kinds))
    numeric = {normalize_name(key) for key in schema.kinds if schema.kinds[key].name == "number"}
    for line, row in rows.items():
        is_commented = classifier.separator == " " and row[0] == "#"
        names = row[1:] if is_commented else [row[0].removeprefix("# "), *row[1:]]
        if required <= set(map(normalize_name, names)):
            next_row = rows.get(line + 1, [])
            pairs = zip(names, next_row, strict=False)
            cells = [cell for name, cell in pairs if normalize_name(name) in numeric]
            has_units = classifier.is_unit_row(next_row) and not all(map(classifier.is_na, cells))
            end = line + 1 if has_units or is_separator_line(next_row) else line
            return HeaderInfo(end=end, line=line, names=names)
    return None


def _is_integer_sequence(row: Row) -> bool:
    """Test whether the numbers in `row` could be names, such as 0, 1, 2 or ascending years."""
    cells = [cell for cell in row if is_number(cell)]
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    steps = {int(right) - int(left) for left, right in itertools.pairwise(cells)}
    is_range = len(steps) == 1 and (len(cells) > 2 or cells == ["0", "1"])
    are_years = all(1900 < int(cell) < 2100 for cell in cells)
    return min(steps, default=0) > 0 and (is_range or are_years)


def _align_names(names: list[str], classifier: RowClassifier) -> list[str]:
    width = classifier.filled_columns[-1] + 1
    if classifier.separator == " " and len(names) == width + 1 and names[0].endswith((":", "%")):
        return names[1:]  # "Data:  y  x"
    # R omits the header of its row names. Between commas, the extra cell may be a split number.
    labels = classifier.columns[0]
    has_row_names = classifier.separator != "," and len(set(labels)) == len(labels) > 1
    has_row_names &= all(map(str.isdecimal, labels)) or 0 not in classifier.numeric_columns
    if len(names) == width - 1 and has_row_names and (width > 2 or _is_integer_sequence(labels)):
        return ["", *names]
    if len(names) < width or (classifier.separator == " " and len(names) > width):
        raise InputError(
            f"The header has {len(names)} names, but the rows have {width} cells. Quote any name "
            f"or number that contains the separator, or set {format_option('sep')}. For a single "
            f"column with decimal commas, specify {format_option('sep', 'tab')}."
        )
    return names[: max([classifier.width, *(j + 1 for j, name in enumerate(names) if name)])]
