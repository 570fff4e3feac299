"""Detect values that are not measurements: sentinels for missing values, and typos."""

import re
from collections.abc import Sequence

import numpy as np

from jaxnn.errors import InputError, format_option
from jaxnn.formatting import format_list
from jaxnn.tables.encoding import Columns, Term, to_days
from jaxnn.tables.fitting.encoders import fit_skew_transform
from jaxnn.tables.schema import normalize_name

_SENTINEL = re.compile(r"-?9{2,}(\.9+)?|-(9(\.9+)?|1|[1-9]00+|7{3,}|8{3,}|3276[78])")


def mask_outliers(
    inputs: Columns, targets: Columns, na: Sequence[str], lines: np.ndarray, location_label: str
) -> tuple[Columns, tuple[str, ...], list[str]]:
    """Return `inputs` and `targets` with outliers set to missing, the sentinels, and notes."""
    columns = {**inputs, **targets}
    if "none" in map(normalize_name, na):
        return columns, (), []
    masks = {}
    for name, values in columns.items():
        if values.dtype == float:
            _validate_no_sentinel(name, values[~np.isnan(values)])
        if values.dtype != object:
            masks[name] = detect_outliers(to_days(values))
    # Typos are isolated. A row that is extreme in several columns is a valid rare case,
    # and a table with outliers in many columns has heavy tails.
    is_isolated = np.sum([*masks.values()], 0) == 1
    is_isolated &= sum(mask.any() for mask in masks.values()) <= max(3, len(masks) / 10)

    sentinels = []
    notes: list[str] = []
    for name, mask in masks.items():
        values = columns[name]
        rows = np.flatnonzero(mask & (is_isolated | (abs(to_days(values)) > 1e30)))
        if not len(rows):
            continue
        spec = "g" if values.dtype == float else ""
        cells = format_list((f"{values[i]:{spec}} in {location_label} {lines[i]}" for i in rows), 5)
        effect = "treated as missing and not scored" if name in targets else "treated as missing"
        hint = f"{format_option('na', 'none')} keeps them"
        notes.insert(0, f"Outliers in {name!r}, {effect}: {cells} ({hint}).")
        levels, counts = np.unique(to_days(values[rows]), return_counts=True)
        sentinels += levels[(counts > 2) & (abs(levels) > 1e6)].tolist()
        columns[name] = values.copy()
        columns[name][rows] = None
    return columns, tuple(map(repr, sentinels)), notes


def detect_outliers(values: np.ndarray) -> np.ndarray:
    """Return a mask of the few `values` beyond a gap wider than the range of all the others.

    Skewed values are compared on a logarithmic scale, where a heavy tail has no such gap.
    """
    is_outlier = np.zeros(len(values), bool)
    for signed in values, -values:
        ordered = np.sort(signed[~np.isnan(signed)])
        if len(ordered) < 20:
            break
        tail_count = max(1, len(ordered) // 100)
        gap_widths = np.diff(ordered)
        # A sentinel may fill many rows, but lies much further out.
        factors = np.where(np.arange(len(gap_widths)) >= len(gap_widths) - tail_count, 1.5, 1e6)
        for index in np.flatnonzero(gap_widths > factors * (ordered[:-1] - ordered[tail_count])):
            if index < len(gap_widths) / 2 or len(np.unique(ordered[: index + 1])) < 10:
                continue
            transform = fit_skew_transform(ordered[tail_count : index + 1]) or Term("line")
            low, high, candidate = transform(ordered[np.array([tail_count, index, index + 1])])
            if candidate - high > 0.6 * (high - low):
                is_outlier |= signed > ordered[index]
                break
    return is_outlier


def _validate_no_sentinel(name: str, values: np.ndarray) -> None:
    """Reject a value such as −999 that is repeated and far from the other `values`."""
    for extreme in values.min(), values.max():
        text = f"{extreme:.10g}"
        if not _SENTINEL.fullmatch(text):
            continue
        others = values[values != extreme]
        levels = np.unique(others)
        count = len(values) - len(others)
        if count < 2 or len(levels) < 3:
            continue
        # On a grid such as 1, 10, 99, wide spacing is normal. −1 is often a real value.
        threshold = np.subtract(*np.quantile(others, [0.75, 0.25])) * (3 if text == "-1" else 0.5)
        if np.abs(levels - extreme).min() > max(threshold, 5 * np.median(np.diff(levels))):
            raise InputError(
                f"Column {name!r} has {text} in {count:,} rows, far from its other values "
                f"({levels[0]:g} to {levels[-1]:g}). Pass {format_option('na', text)} if it means "
                f"missing, or {format_option('na', 'none')} to keep it as a number."
            )
