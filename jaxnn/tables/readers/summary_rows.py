"""Detect summary rows, such as totals, by a significance test on their numbers, not by labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from jaxnn.arrays import subsample_rows

type Columns = Sequence[np.ndarray]
type Rows = np.ndarray | slice

_SIGNIFICANCE = 1e-4  # a row with a larger p-value is data
_SAMPLE_SIZE = 1000  # rows that suffice to estimate a column's distribution


def _compute_spreads(values: np.ndarray) -> np.ndarray:
    """Return the population std, sample std and standard error of `values`."""
    dof = max(len(values) - 1, 1)
    return np.sqrt(values.var() * np.array([dof, len(values), 1]) / dof)


_STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray | float]] = {
    "sum": np.sum,
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "count": len,
    "spread": _compute_spreads,
    "quartile": lambda values: np.quantile(values, [0.25, 0.5, 0.75]),
}


def find_summary_rows(columns: Columns) -> list[int]:
    """Return the indices of the summary rows. In float `columns`, infinity represents a word."""
    numeric = [column for column in columns if column.dtype == float]
    columns = numeric[:30] + [column for column in columns if column.dtype != float]
    count = len(columns[0])
    # Subtotals of short groups are accepted only if they continue to the end of the table.
    totals = _find_subtotals(columns, min_rows=1)
    if max(totals, default=0) < count - 3 or np.prod([*totals.values()]) > _SIGNIFICANCE**2:
        totals = _find_subtotals(columns, min_rows=5)
        totals = {i: p_value for i, p_value in totals.items() if p_value * count < _SIGNIFICANCE}

    # The rows of a trailing block of statistics are tested jointly.
    tail = [i for i in range(max(3, count - 12), count) if i not in totals]
    for position, start in enumerate(tail):
        statistics = list(_STATISTICS)
        # Each test scans the table, so in a large one a row must first be anomalous.
        if count > 5 * _SAMPLE_SIZE and _compute_rarity(columns, start) > 0.05:
            statistics = ["mean"] if start == tail[-1] else []
        rows = np.setdiff1d(np.arange(start), [*totals]) if totals else slice(start)
        if statistics and _compute_row_p_value(columns, start, rows, statistics):
            block = {i: _compute_row_p_value(columns, i, rows, statistics) for i in tail[position:]}
            matches = {i: p_value for i, p_value in block.items() if p_value}
            has_data = any(_compute_rarity(columns, i) > 0.3 for i in block if i not in matches)
            joint_p_value = np.prod([totals.get(start - 1, 1), *matches.values()])
            if joint_p_value < _SIGNIFICANCE ** (2 if has_data else 1):
                return sorted([*totals, *matches])
    return sorted(totals)


def _find_subtotals(columns: Columns, min_rows: int) -> dict[int, float]:
    """Map each row that is the sum or mean of the rows since the last subtotal to its p-value."""
    numeric = [column for column in columns if column.dtype == float]
    probes = sorted(numeric, key=lambda column: -len(set(_sample_finite(column, 50))))[:3]
    # The sum of very many rows is an outlier. Without one, the first window is enough.
    outliers = (abs(probe) > 3 * abs(_sample_finite(probe)).max(initial=0) for probe in probes)
    has_outlier = min_rows > 1 and any(mask.any() for mask in outliers)
    p_values = {}
    start = 0
    size = _SAMPLE_SIZE
    while probes and start + min_rows < len(probes[0]):
        window = np.array([probe[start : start + size] for probe in probes])
        is_missing = ~np.isfinite(window)
        sums = np.where(is_missing, 0, window).cumsum(1)[:, :-1]
        is_close = abs(window[:, 1:] - sums) < 0.01 * abs(sums)
        head = np.s_[:, :_SAMPLE_SIZE]
        means = sums[head] / (~is_missing[:, :-1][head]).cumsum(1).clip(1)
        is_close[head] |= abs(window[:, 1:][head] - means) < 0.01 * abs(means)
        votes = (is_close | is_missing[:, 1:]).sum(0)
        is_candidate = is_close.any(0) & (votes >= min(2, len(probes)))
        for i in (start + min_rows + np.flatnonzero(is_candidate[min_rows - 1 :])[:50]).tolist():
            p_value = _compute_row_p_value(columns, i, slice(start, i), ["sum", "mean"])
            if p_value and (p_value < 0.1 or i == start + 1):
                p_values[i] = p_value
                start = i + 1
                size = _SAMPLE_SIZE
                break
        else:
            if not has_outlier or start + size >= len(probes[0]):
                break
            size *= 32
    return p_values


def _compute_row_p_value(columns: Columns, i: int, rows: Rows, names: list[str]) -> float | None:
    """Return the p-value of row `i` as one of the statistics `names` of `rows`, if any matches."""
    numeric = [column for column in columns if column.dtype == float and np.isfinite(column[i])]
    if not numeric:
        return None
    p_values: dict[str, list[float]] = {name: [] for name in names}
    # Beside sums that exceed the range of the data, a total may contain a mean or a rate.
    exceeds = [abs(col[i]) > abs(_sample_finite(col[rows])).max(initial=0) for col in numeric]
    max_mismatches = {"sum": (len(numeric) - 1) // 2 if 2 * sum(exceeds) > len(exceeds) else 0}
    for tested_count, column in enumerate(numeric, 1):
        values = column[rows][np.isfinite(column[rows])]
        for name in list(p_values):
            if len(values) and (p_value := _compute_p_value(name, values, column, i)):
                p_values[name].append(p_value)
            elif tested_count - len(p_values[name]) > max_mismatches.get(name, 0):
                del p_values[name]
        if not p_values:
            return None
    if np.all([column[rows] == column[i] for column in numeric], 0).any():
        return 1.0  # a duplicate row is not significant
    # Proportional columns are not independent: they match or mismatch together.
    ratios = np.array([column[rows][:_SAMPLE_SIZE] / (column[i] or 1) for column in numeric])
    ratios = np.nan_to_num(ratios, posinf=0, neginf=0)
    combine = np.maximum if np.allclose(ratios, ratios[0], rtol=0.003) else np.multiply
    # The sum is the primary hypothesis. The others are corrected for multiple comparisons.
    best = min(combine.reduce(p_values[name]) * (1 if name == "sum" else 10) for name in p_values)
    return float(np.clip(best * _compute_rarity(columns, i), 1e-99, 1))


def _compute_p_value(name: str, values: np.ndarray, column: np.ndarray, i: int) -> float | None:
    """Return None unless `column[i]` is the statistic `name` of `values`, to its precision."""
    value = column[i]
    precision = 10.0 ** min(0, int(Decimal(f"{value:.15g}").as_tuple().exponent))
    error = np.abs(_STATISTICS[name](values) - value).min()
    if name == "sum" and precision < 1 and abs(value) > max(1e4 * error, 2.5 * abs(values).max()):
        precision *= len(values) ** 0.5  # its terms may have been rounded too
    if error > precision / 2 + 1e-13 * abs(value):
        return None
    others = np.arange(0, len(column) - 1, (len(column) - 1) // _SAMPLE_SIZE + 1)
    sample = _sample_finite(column[others + (others >= i)])  # without a copy of `column`
    levels = np.unique(sample)
    tie_count = (sample == value).sum()
    if tie_count > 2 or name == "count" or not len(levels):
        return 1.0
    # Null hypothesis: `value` is uniform over the column's range, at its precision or level step.
    step = precision if len(levels) == len(sample) else min(np.diff(levels), default=abs(value))
    step = max(step, 2 * error, 1e-12 * abs(value)) or 1
    uniform = step / (np.ptp([*levels, value]) + step)
    is_outside = not values.min() <= value <= values.max()
    density = np.mean(abs(sample - value) < 5 * step) / 10
    return max(uniform, density) / (1 + is_outside * len(values)) + tie_count / len(sample)


def _compute_rarity(columns: Columns, i: int) -> float:
    """Return the fraction of rows as rare as row `i`: by its label or a non-number."""
    fractions = [1.0]
    for column in columns:
        sample = subsample_rows(column, _SAMPLE_SIZE)
        if column.dtype == object:
            counts = Counter(sample.tolist())
            label_count = counts[column[i]] or 1
            rare_count = sum(count for count in counts.values() if count <= label_count)
            fractions.append((rare_count or 1) / len(sample))
        elif not np.isfinite(column[i]):
            fractions.append((np.sum(~np.isfinite(sample)) or 1) / len(sample))
    return min(fractions)


def _sample_finite(column: np.ndarray, max_rows: int = _SAMPLE_SIZE) -> np.ndarray:
    sample = subsample_rows(column, max_rows)
    return sample[np.isfinite(sample)]
