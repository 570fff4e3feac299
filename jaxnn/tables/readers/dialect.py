"""Choose the delimiter, quote and escape of a text file, by CleverCSV's consistency measure."""

import re

from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from jaxnn.errors import InputError, format_option

# A line and its continuations in any candidate dialect, so that a sample has only whole cells.
RECORD = re.compile(
    r"""(?:[^"'\\\n]+|\\.|(?<![^,;\t| \n])(?:"(?:[^"\\]+|\\.)*+"|'(?:[^'\\]+|\\.)*+')+|[^\n])++""",
    re.DOTALL,
)
# An escape, and a single quote that starts a cell. Either may first occur late in a file.
RARE_SYNTAX = {"\\": r"""\\["',;\t| \r\n]""", "'": r"'(?<![^,;:\t| \n]')"}
_NUMBER = r"[-+]?[.,]?\d[\d.,]*+(?:[eEdD][-+]?\d+)?"
# A delimiter is a candidate if a third of the records match its pattern.
_DELIMITER_PATTERNS = {
    ",": rf"\A(?!{_NUMBER}(?<!,)(?:[ ;\t|]+{_NUMBER})+\Z)[^,]*,",  # not only decimal commas
    **{char: re.escape(char) for char in ";\t|"},
    " ": rf"""^["']?{_NUMBER}["']? | ["']?{_NUMBER}["']?(?!\S)""",  # fixed-width numbers
}


def detect_dialect(
    records: list[str], rare: dict[str, list[str]], sep: str | None
) -> SimpleDialect:
    """Return the best candidate for `records` and those with `RARE_SYNTAX`. `sep` is the delimiter.

    Left open, the candidates would include / as an escape, and no quote if the sample has none.
    """
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(sep), sep)
    if delimiter is not None and not re.fullmatch(r"""[^"'\\\r\n\0]""", delimiter):
        choices = "one character, 'tab' or 'space'"
        raise InputError(f"{format_option('sep')} must be {choices}; got {sep!r}.")
    body = records[len(records) // 2 :][-50:]  # the first half may be a preamble
    body = body[-max(2, 2**12 * len(body) // sum(map(len, body))) :]
    rows = [_simplify_text(record) for record in [records[0], *body]]
    delimiters = ""
    for char, pattern in _DELIMITER_PATTERNS.items():
        delimiters += char * (3 * sum(bool(re.search(pattern, row)) for row in rows) > len(rows))
    delimiters = delimiter or delimiters or "\t"

    rows += rows[1:] * (20 // len(rows))  # to outweigh the header
    sample = "\n".join(rows + [_simplify_text(row) for group in rare.values() for row in group])
    sample = sample[: 2**16]  # below the limit of CleverCSV on the size of a cell
    quotes = ['"', "'"] if _can_quote("\n".join(rare.get("'", [])), delimiters) else ['"']
    quotes.sort(key=lambda quote: -len(re.findall(f"[\n{re.escape(delimiters)}]{quote}", sample)))
    scores: dict[SimpleDialect, float] = {}  # their order breaks ties
    for escape in _list_escapes(sample, delimiters) if "\\" in rare else [""]:
        text = re.sub(r"\\\r?\n", "_", sample) if escape else sample  # CleverCSV would end the row
        dialects = [SimpleDialect(char, quote, escape) for char in delimiters for quote in quotes]
        results = ConsistencyDetector().compute_consistency_scores(text, dialects)
        scores |= {dialect: results[dialect].Q or 0 for dialect in dialects}
    return max(scores, key=scores.__getitem__)


def _can_quote(text: str, delimiters: str) -> bool:
    """Return whether `text` has cells in single quotes, and none such as 'Gala' apple."""
    ends = re.escape(delimiters) + r"\r\n"
    quoted = re.findall(
        rf"(?s)(?<![^{ends} ])'(?:[^'\\]|\\.|'')*+'( *(?:[{ends}]|\Z))?(?=(.?))", text
    )
    return bool(quoted) and all(end or not following for end, following in quoted)


def _list_escapes(text: str, delimiters: str) -> list[str]:
    """Return the candidate escape characters for `text`. The first wins a tie."""
    escaped = set(re.findall(r"(?s)\\(.)", text))
    if not escaped & {'"', "'"} and any(map(str.isalnum, escaped)):
        return [""]  # a path: a writer that escapes would have doubled its backslashes
    return ["\\", ""] if escaped & {'"', "'", *delimiters} else ["", "\\"]


def _simplify_text(text: str) -> str:
    """Remove padding, and equalize the digits: CleverCSV types each distinct cell only once."""
    text = re.sub(r""" (?<=[,;\t|] )(?=["'])""", "", re.sub("  +", " ", text.strip(" \r")))
    return text.translate(str.maketrans("023456789\0", "1" * 10))
