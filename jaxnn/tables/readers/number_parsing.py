"""Parse numbers, units, durations and missing values, with Arrow's linear-time regexes."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NULL_REPRS = {"NaN", "nan", "NaT", "<NA>", "NULL", "null"}
MISSING_TOKENS = {"", "NA", "na", "N/A", "n/a", "#N/A", "?", *_NULL_REPRS}
# Also missing in a numeric column, where case is ignored.
MISSING_NUMBERS = {"-", "--", "–", "—", ".", "none", "missing", "n.a.", "n.a", "-nan", "\\n"}
_SHEET_ERROR = r"#(?:[^\s\d]\S*[!?]|N/?[A-Z.]{1,3})"  # in any language: #DIV/0!, #NV
_SHEET_ERROR_REGEX = re.compile(_SHEET_ERROR)
_GROUPING = " '’\u00a0\u202f"  # thousands separators that are valid with either decimal separator
_THOUSANDS = {".": ",", ",": "."}  # by decimal separator
_SIGN = "[-+−–]?"
_ACCOUNTING_NEGATIVE = r"^(?:\((.*)\)|(.*\d)-)$", r"-\1\2"  # rewrites (12) and 12- as -12

_DIGITS = {
    decimal: rf"(?:(?:[1-9]\d{{0,2}}(?:[{thousands}{_GROUPING}]\d{{3}})+|\d+)(?:[{decimal}]\d*)?"
    rf"|[{decimal}]\d+)(?:[eEdD][-+]?\d+)?"
    for decimal, thousands in _THOUSANDS.items()
}
_UNIT = r"(?:[^\d\s/:.,_+=()-][^\s\d_]{0,9})?(?:[^\d\s/:,_+=(-]|m[23])"
_QUANTITY = re.compile(
    rf"{_SIGN}(?:([$€£¥₹])[\s]?{_SIGN})?(?:{_DIGITS['.']}|{_DIGITS[',']})(?:[\s]*({_UNIT}))?"
)
# Arrow's \d and \s match only ASCII.
_UNICODE_QUANTITY = _QUANTITY.pattern.replace(r"\d", r"\p{Nd}").replace(r"\s", r"\s\p{Zs}")
_DURATION = (
    r"(?:(?P<days>-?\d{1,9}) days?,? \+?)?(?P<sign>-?)"
    r"(?:(?P<hours>\d{1,9}):(?P<minutes>[0-5]\d)|(?P<leading_minutes>\d{1,9}))"
    r":(?P<seconds>[0-5]\d(?:[.,]\d+)?)"
)


def is_missing_token(cell: str) -> bool:
    cell_key = cell.casefold()
    is_listed = cell_key in MISSING_TOKENS or cell_key in MISSING_NUMBERS
    return is_listed or bool(_SHEET_ERROR_REGEX.fullmatch(cell))


def parse_unit(cell: str) -> str | None:
    """Return the unit of a `cell` such as 36.7 mm or $12: "" if it has none, None if no number."""
    match = _QUANTITY.fullmatch(re.sub(*_ACCOUNTING_NEGATIVE, cell) if cell[-1:] in ")-" else cell)
    return None if not match or all(match.groups()) else match[1] or match[2] or ""


def is_number(cell: str) -> bool:
    return parse_unit(cell) == ""


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return the mask of the `texts` that match `pattern` in full."""
    return pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def match_missing(texts: pa.Array, tokens: Iterable[str], ignore_case: bool = False) -> np.ndarray:
    """Return the mask of the `texts` that are spreadsheet errors or are in `tokens`."""
    pattern = "|".join([_SHEET_ERROR, *map(re.escape, tokens)])
    return match_pattern(texts, f"(?i:{pattern})" if ignore_case else pattern)


def match_missing_number(texts: pa.Array, na: Iterable[str]) -> np.ndarray:
    """Return the mask of the `texts` that are missing values among numbers or times."""
    return match_missing(texts, {*MISSING_TOKENS, *MISSING_NUMBERS, *na}, ignore_case=True)


def extract_units(texts: pa.Array) -> np.ndarray:
    """Return the unit of each of `texts`: "" if it has none, and None if it is no number."""
    is_bare = match_pattern(texts, rf"{_SIGN}(?:{_DIGITS['.']}|{_DIGITS[',']})")
    units = np.full(len(texts), None)
    units[is_bare] = ""
    rows = np.flatnonzero(~is_bare)
    texts = texts.take(rows)
    if match_pattern(texts, r".*[-)]").any():
        texts = pc.replace_substring_regex(texts, *_ACCOUNTING_NEGATIVE)
    is_quantity = match_pattern(texts, _UNICODE_QUANTITY)
    # Texts that differ only in their first digits have the same unit.
    prefixes = pc.ascii_ltrim(texts.filter(is_quantity), "0123456789.,-")
    templates = pc.replace_substring_regex(
        prefixes, r"^([$€£¥₹] ?)-?[\d.,]+$", r"\1"
    ).dictionary_encode()
    _, first = np.unique(templates.indices.to_numpy(), return_index=True)
    examples = texts.filter(is_quantity).take(first).to_pylist()
    units[rows[is_quantity]] = np.array([*map(parse_unit, examples)], object)[templates.indices]
    return units


def strip_unit(texts: pa.Array, unit: str | None) -> pa.Array:
    """Remove `unit`, or any unit if None, and normalize the signs."""
    if unit is None:
        pattern = rf"^([-+−–(]*)[$€£¥₹]\pZ?|\pZ*(?:{_UNIT})(\)?)$"
        is_quantity = extract_units(texts).astype(bool)
        texts = pc.if_else(is_quantity, pc.replace_substring_regex(texts, pattern, r"\1\2"), texts)
    elif unit:
        is_inside = match_pattern(texts, rf".*\d{re.escape(unit)}\d.*")  # 5m30 is not 530
        stripped = pc.replace_substring(texts, unit, "", max_replacements=1)
        texts = pc.if_else(is_inside, texts, pc.utf8_trim_whitespace(stripped))
    if not match_pattern(texts, r"[\d.,]*|-[\d.,]+").all():
        texts = pc.replace_substring_regex(texts, r"\p{No}", "!")  # NFKC would turn 10² into 102
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), *_ACCOUNTING_NEGATIVE)
    return texts


def match_durations(texts: pa.Array) -> np.ndarray:
    """Return the mask of the `texts` that are durations: 45:10, 26:00:00 or 2 days 01:30:00."""
    return match_pattern(texts, _DURATION)


def parse_durations(texts: pa.Array, duration_format: str) -> np.ndarray:
    """Parse `texts` to seconds, or infinity. Only `duration_format` mm:ss accepts two fields."""
    groups = pc.extract_regex(texts, f"^{_DURATION}$").flatten()
    days, sign, hours, minutes, leading_minutes, seconds = (
        pc.replace_substring(group.fill_null(""), ",", ".") for group in groups
    )
    terms = [parse_numbers(group, ".") for group in (days, hours, minutes, leading_minutes)]
    days, hours, minutes, leading_minutes = np.nan_to_num(terms, posinf=0)
    total = 3600 * hours + 60 * (minutes + leading_minutes) + parse_numbers(seconds, ".")
    total = 86_400 * days + np.where(match_pattern(sign, "-"), -total, total)
    is_valid = match_pattern(texts, ".*:.*" if duration_format == "mm:ss" else ".*:.*:.*")
    return np.where(is_valid, total, np.inf)


def count_decimal_votes(texts: pa.Array) -> tuple[dict[str, int], str | None]:
    """Count the `texts` that only one decimal separator fits, and find one that both fit."""
    dot, comma = (match_pattern(texts, _SIGN + _DIGITS[decimal]) for decimal in ".,")
    votes = {".": int((dot & ~comma).sum()), ",": int((comma & ~dot).sum())}
    ambiguous = np.flatnonzero(dot & comma & match_pattern(texts, ".*[.,].*"))
    return votes, texts[ambiguous[0]].as_py() if len(ambiguous) else None


def parse_numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    """Parse `texts` with the separator `decimal`. An invalid text becomes infinity."""
    texts = pc.if_else(match_pattern(texts, _SIGN + _DIGITS[decimal]), texts, "inf")
    deletions = dict.fromkeys(_THOUSANDS[decimal] + _GROUPING, "")  # before "," becomes "."
    data = texts.buffers()[2].to_pybytes()
    for old, new in (deletions | {decimal: ".", "−": "-", "–": "-", "d": "e", "D": "e"}).items():
        if old != new and old.encode() in data:
            texts = pc.replace_substring(texts, old, new)
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def parse_missing_codes(na: Iterable[str]) -> list[float]:
    """Return the numbers in `na`, each also rounded as a float32 column would store it."""
    tokens = filter(re.compile(r"[-+]?(\d*[.,])?\d+(e[-+]?\d+)?").fullmatch, na)
    codes = [float(token.replace(",", ".")) for token in tokens]
    return sorted({*codes, *(float(np.float32(code)) for code in codes if abs(code) < 3e38)})
