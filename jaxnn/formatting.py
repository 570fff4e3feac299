"""Convert numbers, lists and records to text that is safe to print, and to JSON values."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

# Control characters, line separators, bidirectional overrides and lone surrogates.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Escape every character of `text` that a terminal would interpret."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def format_list(items: Iterable[str], max_items: int = 40) -> str:
    """Join the first `max_items` of `items` with commas, and count the rest."""
    escaped = [escape_control_characters(item) for item in items]
    text = ", ".join(escaped[:max_items])
    if len(escaped) > max_items:
        text += f" and {len(escaped) - max_items:,} more"
    return text


def format_number(value: float | None, digits: int = 3) -> str:
    """Round `value` to `digits` significant digits. None and NaN give an empty string.

    >>> [format_number(value) for value in (27_149.5, 3.14159, 0.000_033_4, 1e-12)]
    ['27,100', '3.14', '0.0000334', '1e-12']
    """
    if value is None or math.isnan(value):
        return ""
    rounded = f"{value:.{digits}g}"
    if not 1e-7 <= abs(value) < 1e13:
        return rounded
    decimals = digits - 1 - math.floor(math.log10(abs(float(rounded))))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def format_value(value: float | str) -> str:
    """Format a cell of a user's table. A year gets no thousands separator."""
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return ""
    return f"{value:,.10g}" if abs(value) >= 1e4 else f"{value:.6g}"


def to_json_value(value: object) -> Any:  # noqa: ANN401
    """Convert `value` to JSON types. NaN and infinity become None, and other objects text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else str(value)


def with_compact_repr[T: type](record_type: T) -> T:
    """Give a NamedTuple or dataclass a one-line repr, with large arrays as dtype and shape."""

    def format_record(record: object) -> str:
        fields = record._asdict() if hasattr(record, "_asdict") else vars(record)
        items = (f"{name}={_format_field(value)}" for name, value in fields.items())
        return f"{type(record).__name__}({', '.join(items)})"

    record_type.__repr__ = format_record  # type: ignore[method-assign, assignment]
    return record_type


def _format_field(value: object) -> str:
    if hasattr(value, "dtype") and (shape := getattr(value, "shape", ())):
        if isinstance(value, np.ndarray) and value.size <= 6:
            return " ".join(np.array2string(value, precision=4, separator=", ").split())
        return f"{value.dtype}{list(shape)}"
    text = str(value)
    return text if len(text) <= 40 and "\n" not in text else "…"
