"""Parse dates and times identically on every platform, which `strptime` does not.

Cells that differ only in their digits share a template, such as 00/00/0000. Each template is
matched once, and NumPy then reads the digits of all cells at the matched offsets.
"""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxnn.tables.readers.number_parsing import match_pattern

DAY = 86_400e6  # in microseconds
DATE_ORDERS = ("dmy", "mdy", "ymd")
# Without `first_year`, a two-digit year is accepted only if it falls in this range.
DEFAULT_YEARS = range(1969, 2037)

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}
_MONTH = "|".join(f"{name}|{name[:3]}" for name in _MONTHS.split()) + "|sept"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_YEAR = r"(?:(?P<year>\d{4})|(?P<short_year>\d\d))"
_ZONE = (
    r"(?: ?(?P<zone>z|utc|gmt|(?:\+|(?P<west>-))(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?))?"
)
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d{0,12})?)?"
    rf"(?: ?(?:(?P<am>am)|(?P<pm>pm)))?{_ZONE}"
)
_DATES = (  # the meaning of `first`, and of the two fields after it, depends on the date order
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",
    r"(?P<first>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})",
    r"(?P<first>\d\d?)/(?P<month>\d\d?)/(?P<short_year>\d\d)",
    r"(?P<first>\d\d)-(?P<month>\d\d)-(?P<short_year>\d\d)",
    r"(?P<first>\d\d)(?P<dot>\.)(?P<month>\d\d)\.(?P<short_year>\d\d)",
    rf"{_WEEKDAY}(?P<day>\d\d?)[-. /]*(?P<month_name>{_MONTH})[-., /]*{_YEAR}",
    rf"{_WEEKDAY}(?P<month_name>{_MONTH})\.? (?P<day>\d\d?)[, ][-. /]*{_YEAR}",
    rf"(?P<month_name>{_MONTH})(?:[-. /]*(?P<year>\d{{4}})|-(?P<short_year>\d\d))",
)
_FORMATS = (
    *(rf"{date}(?:(?:t|,? +){_CLOCK})?" for date in _DATES),
    _CLOCK,
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)t(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)"
    + _ZONE,
)
_ANY_FORMAT = re.sub(r"\?P<\w+>", "?:", "|".join(_FORMATS))
NAME_PREFIX = rf"(?i:{_MONTH}|mon|tue|wed|thu|fri|sat|sun)"  # of the times that start with a letter
_MARKER_GROUPS = {"zone", "west", "am", "pm", "dot"}  # these are 1 if present


class Fields(dict[str, np.ndarray]):
    """The integer fields of cells, by group name in `_FORMATS`: -1 if a cell lacks the field."""

    def __init__(self, cell_count: int) -> None:
        self.absent = np.full(cell_count, -1, np.int32)

    def __missing__(self, name: str) -> np.ndarray:
        return self.absent

    def select_rows(self, mask: np.ndarray) -> Fields:
        fields = Fields(mask.sum())
        fields.update({name: values[mask] for name, values in self.items()})
        return fields


def extract_fields(texts: pa.Array) -> Fields:
    """Split `texts` into integer fields. The result is empty if no text has a time format."""
    texts = pc.ascii_lower(texts)
    is_match = match_pattern(texts, _ANY_FORMAT)
    fields = Fields(len(texts))
    if not is_match.any():
        return fields
    texts = texts.filter(is_match)
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(texts)).astype(np.intp)
    data = np.frombuffer(data_buffer, np.uint8)
    digits = data - np.uint8(ord("0"))
    masked = pa.py_buffer(data - digits * (digits < 10))
    templates = pa.StringArray.from_buffers(len(texts), offset_buffer, masked).dictionary_encode()
    indices = templates.indices.to_numpy().astype(np.intp)

    # By field and template: the offset of the digits, their count, and the value without digits.
    spans = defaultdict[str, np.ndarray](
        lambda: np.tile([[0], [0], [-1]], len(templates.dictionary))
    )
    for index, template in enumerate(templates.dictionary.to_pylist()):
        match = next(filter(None, (re.fullmatch(pattern, template) for pattern in _FORMATS)))
        for name, text in match.groupdict().items():
            if text and name == "month_name":
                spans["month"][2, index] = _MONTH_NUMBERS[text[:3]]
            elif text and name in _MARKER_GROUPS:
                spans[name][2, index] = 1
            elif text:
                spans[name][:, index] = match.start(name), len(text), 0
    for name, span in spans.items():
        starts, lengths, values = span.take(indices, axis=1)
        starts += offsets
        for k in range(span[1].max()):
            values = np.where(
                k < lengths, 10 * values + digits[k:].take(starts, mode="clip"), values
            )
        fields[name] = fields.absent.copy()
        fields[name][is_match] = values * 10 ** (6 - lengths) if name == "fraction" else values
    return fields


def find_date_orders(fields: Fields, requested: str | None) -> list[str]:
    """Return the orders that parse the most cells, or [] if the order has no effect.

    The candidates are `requested`, or by default `DATE_ORDERS`, and HMS for times as in 18.30.00.
    """
    is_ambiguous = fields["first"] >= 0
    if not is_ambiguous.any():
        return []
    orders = [requested] if requested else list(DATE_ORDERS)
    has_dots = (fields["dot"] > 0).any()
    first = np.unique(fields["first"][is_ambiguous])
    last = np.unique(fields["short_year"][is_ambiguous])
    if not requested and first.max() <= 31 and len(first) >= len(last):
        orders.remove("ymd")  # years vary less than days
    if not requested and has_dots:
        orders.remove("mdy")
    candidates = [*orders, "HMS"] if has_dots else orders
    times = {order: compute_times(fields, order, 2000) for order in candidates}
    counts = {order: np.isfinite(times[order]).sum() for order in candidates}
    best = [order for order in orders if counts[order] == max(counts.values())] or ["HMS"]
    are_equivalent = all(np.array_equal(times[order], times[best[0]]) for order in best[1:])
    return [] if are_equivalent and len(best) > 1 else best


def get_short_years(fields: Fields, order: str | None) -> np.ndarray:
    """Return the two-digit year of each cell under `order`, or -1 if it has none."""
    if order not in ("ymd", "HMS"):
        return fields["short_year"]
    is_moved = (fields["first"] >= 0) & (fields["short_year"] >= 0)
    return np.where(is_moved, fields["first"] if order == "ymd" else -1, fields["short_year"])


def compute_times(fields: Fields, order: str | None, first_year: int | None) -> np.ndarray:
    """Return microseconds since 1970, in UTC if zoned, and infinity for an invalid cell.

    Args:
        fields: The result of `extract_fields`.
        order: The order of ambiguous fields. If None, all orders that parse a cell must agree.
        first_year: The start of the 100 years that two-digit years denote.
    """
    is_ambiguous = fields["first"] >= 0
    if order is None and is_ambiguous.any():
        times = np.array([compute_times(fields, order, first_year) for order in DATE_ORDERS])
        earliest = times.min(axis=0)
        return np.where(((times == earliest) | np.isinf(times)).all(axis=0), earliest, np.inf)

    year, month, day = (fields[name] for name in ("year", "month", "day"))
    hour, minute, second = (fields[name] for name in ("hour", "minute", "second"))
    triple = fields["first"], month, fields["short_year"]
    if order == "HMS":
        is_clock = (fields["dot"] > 0) & (hour < 0)
        hour, minute, second = np.where(is_clock, triple, (hour, minute, second))
        month = np.select([is_clock, is_ambiguous], [-1, 0], month)  # absent, or invalid
    elif is_ambiguous.any():
        named = dict(zip(order or "dmy", triple, strict=True))
        month = np.where(is_ambiguous, named["m"], month)
        day = np.where(is_ambiguous, named["d"].clip(min=0), day)
    if (short_years := get_short_years(fields, order)).max() >= 0:
        years = range(first_year, first_year + 100) if first_year else DEFAULT_YEARS
        expanded = years.start + (short_years - years.start) % 100
        year = np.where((short_years >= 0) & (expanded < years.stop), expanded, year)
    days = np.where((month < 0) & (hour >= 0), 0, _count_days(year, month, day))
    return days * DAY + _count_microseconds(hour, minute, second, fields)


def _count_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the days since 1970, or infinity. A `day` of -1 is the first of the month."""
    months = 12 * (year - 1970) + month - 1
    calendar = np.arange(months.min(), months.max() + 2).astype("M8[M]").astype("M8[D]").view("i8")
    index = (months - months.min()).astype(np.intp)
    days = calendar[index] + abs(day) - 1
    is_valid = (year > 0) & (month >= 1) & (month <= 12) & (day != 0) & (days < calendar[index + 1])
    is_valid &= (day > 0) | ((year >= 1000) & (year < 3000))  # 4500-10 is a code
    return np.where(is_valid, days, np.inf)


def _count_microseconds(
    hour: np.ndarray, minute: np.ndarray, second: np.ndarray, fields: Fields
) -> np.ndarray:
    """Return the time since midnight UTC, or infinity. 24:00 is the next midnight."""
    is_pm = fields["pm"] > 0
    is_12_hour = is_pm | (fields["am"] > 0)
    is_valid = (minute < 60) & (second <= 60) & ~(is_12_hour & (hour > 12))
    is_valid &= (fields["zone_hour"] < 24) & (fields["zone_minute"] < 60)
    hour = np.where(is_12_hour & (hour == 12), 0, hour.clip(min=0)) + 12 * is_pm
    seconds = 3600 * hour + 60 * minute.clip(min=0) + second.clip(min=0)
    local = 1e6 * seconds + fields["fraction"].clip(min=0)
    offset = 60 * fields["zone_hour"].clip(min=0) + fields["zone_minute"].clip(min=0)
    return np.where(is_valid & (local <= DAY), local + 60e6 * (offset * fields["west"]), np.inf)
