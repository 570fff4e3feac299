"""Fit the encoding of each input column, and the scale and bounds of each target."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.arrays import subsample_rows
from jaxnn.tables import encoding
from jaxnn.tables.categories import find_level_indices, get_levels
from jaxnn.tables.encoding import Columns, Encoding, InputColumn, Scaling, Term
from jaxnn.tables.schema import is_missing

_SOFT_CLIP_THRESHOLD = 3.0  # standard deviations
_MAX_ONE_HOT_LEVELS = 24
_CYCLES = ("wave", 1, 4), ("daily", 7, 3), ("wave", 365.2425, 4)  # operation, days, harmonics


def fit_encoding(
    inputs: Columns, targets: Columns, recipe: str, time: str | None, normalized: np.ndarray
) -> Encoding:
    """Fit the encoding for `recipe`. Target encoding uses the `normalized` targets."""
    columns = []
    statistics = []
    for name, values in inputs.items():
        if values.dtype == object:
            column = _fit_categorical_column(name, values, normalized)
        else:
            column = _fit_numeric_column(name, values, recipe == "auto", is_time=name == time)
        columns.append(column)
        statistics += _fit_feature_scaling(column, values, soft_clip=recipe == "auto")
    mean, std, thresholds = np.array(statistics, float).T

    fit_scale = _fit_tanh_range if recipe == "classic" else compute_mean_and_std
    center, scale = np.array([fit_scale(y[~np.isnan(y)]) for y in targets.values()], float).T
    return Encoding(
        inputs=tuple(columns),
        targets=tuple(targets),
        scaling=Scaling(mean=mean, std=std, centre=center, scale=scale),
        soft_clip_thresholds=thresholds,
    )


def _fit_tanh_range(y: np.ndarray) -> tuple[float, float]:
    """Return the center and scale that map the range of `y` onto ±0.9."""
    return ((y.min() + y.max()) / 2, np.ptp(y) / 1.8 or 1) if len(y) else (0, 1)


def _fit_feature_scaling(column: InputColumn, values: np.ndarray, soft_clip: bool) -> list[tuple]:
    """Return (mean, std, soft-clip threshold) for each feature of `column`."""
    statistics = []
    features = encoding.compute_features([column], column.to_array(values)[:, None])
    for index, feature in enumerate(features.T):
        mean, std = compute_mean_and_std(feature)
        threshold = _SOFT_CLIP_THRESHOLD if soft_clip else np.inf
        # The linear-only feature is clipped only beyond the training range; a time trend, never.
        if index == 0 and column.has_linear_only_feature:
            max_score = np.nanmax(abs(feature - mean), initial=0) / std
            threshold = np.inf if column.terms[1].operation == "clip" else max(threshold, max_score)
        if (column.categories or is_missing(values).any()) and np.isin(feature, (0, 1)).all():
            std = 0.5  # standardizing would inflate the indicator of a rare level
        statistics.append((mean, std, threshold))
    return statistics


def _fit_categorical_column(name: str, values: np.ndarray, y: np.ndarray) -> InputColumn:
    """One-hot encode `values`. With many levels, only the frequent ones, and target-encode all."""
    levels = np.array(get_levels(values), object)
    indices = find_level_indices(list(levels), values)
    counts = np.bincount(indices[indices >= 0], minlength=len(levels))
    is_target_encoded = len(levels) > _MAX_ONE_HOT_LEVELS
    if is_target_encoded:  # the encoding of a single row would be its target
        order = frequent = np.flatnonzero(counts > 1)
    else:  # rare levels come last, beyond `high`, so they count as extrapolated
        is_frequent = _has_support(counts, len(values))
        frequent = np.flatnonzero(is_frequent)
        order = np.r_[frequent, np.flatnonzero(~is_frequent)]
    missing_count = is_missing(values).sum()
    had_missing = bool(_has_support(missing_count, len(values)))
    column = InputColumn(name=name, low=0, high=len(frequent) - 1, had_missing=had_missing)
    column = dataclasses.replace(column, categories=tuple(levels[order]))

    table_rows = np.arange(len(order) + 2)[:, None]  # the levels, "missing" and "unknown"
    if is_target_encoded:
        counts = np.append(counts[order], missing_count)
        top = np.argsort(-counts, kind="stable")[:_MAX_ONE_HOT_LEVELS]
        one_hot = 1.0 * (table_rows == np.sort(top[counts[top] >= 20]))
        indices = column.get_table_rows(column.to_array(values))
        table = np.hstack([one_hot, _fit_target_encoding(indices, len(order) + 1, y)])
    else:
        table = 1.0 * (table_rows == np.arange(len(order) + (missing_count > 0)))
        table[table.shape[1] :] = np.nan
    return dataclasses.replace(column, table=table)


def _fit_numeric_column(name: str, column: np.ndarray, is_auto: bool, is_time: bool) -> InputColumn:
    values = encoding.to_days(column)
    known = values[~np.isnan(values)]
    low, high = map(float, (known.min(), known.max()) if len(known) else (0, 0))
    mean, std = compute_mean_and_std(known)
    terms = [Term("line")]
    if column.dtype.kind == "M" or (is_time and is_auto):
        # A network's trend stops at the end of the data. Only the linear member extrapolates it.
        terms = [*terms, Term("clip", low, high)] if is_auto else [Term("clip", low, high)]
        if column.dtype.kind == "M":
            terms += _select_fourier_terms(np.unique(known))
    elif is_auto and (transform := fit_skew_transform(known)):
        terms.append(transform)
    elif is_auto and abs(known - mean).max(initial=0) > (_SOFT_CLIP_THRESHOLD + 0.5) * std:
        terms.append(Term("line"))
    if len(known) < len(values):
        terms.append(Term("gap"))
    margin = encoding.RANGE_MARGIN * (high - low)
    had_missing = bool(_has_support(len(values) - len(known), len(values)))
    return InputColumn(
        name=name, low=low - margin, high=high + margin, had_missing=had_missing, terms=tuple(terms)
    )


def _has_support(count: ArrayLike, row_count: int) -> np.ndarray:
    """Return whether `count` rows of a level suffice to validate its prediction intervals."""
    return np.asarray(count) >= min(5, row_count / 50)


def _select_fourier_terms(days: np.ndarray) -> list[Term]:
    """Return harmonics of each cycle (day, week, year) that `days` sample at several phases."""
    terms = []
    for operation, period, max_order in _CYCLES:
        phases = (np.floor(days) if operation == "daily" else days) % period // (period / 28)
        if np.ptp(days) > 0.9 * period:
            order = min(max_order, len(np.unique(phases)) // 2, len(days) // 20 + 1)
            for harmonic in range(1, order + 1):
                terms += [Term(operation, period / harmonic, phase) for phase in (0, 0.25)]
    return [term for term in terms if np.ptp(term(days)) > 0.1]


def compute_mean_and_std(values: np.ndarray) -> tuple[float, float]:
    """Ignore NaN in `values` and divide by n − 1, as MATLAB does. A constant gets a std of 1."""
    values = values[~np.isnan(values)]
    if len(values) < 2 or not (unit := np.ptp(values)):
        return (values[0] if len(values) else 0), 1
    return values.mean(), unit * (values / unit).std(ddof=1)  # squares of 1e200 would overflow


def fit_skew_transform(values: np.ndarray) -> Term | None:
    """Return the asinh that makes `values` closest to normal, or None if none is needed."""
    from scipy.special import ndtri

    values = subsample_rows(values, 2000)
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) < 6:
        return None
    mass = counts / counts.sum()
    ranks = np.cumsum(mass) - mass / 2
    normal = ndtri(ranks) - mass @ ndtri(ranks)

    def compute_misfit(term: Term) -> float:  # 1 − r² of the normal quantile plot
        x = term(levels)
        x = (x - mass @ x) / np.ptp(x)
        return 1 - (mass @ (x * normal)) ** 2 / (mass @ x**2) / (mass @ normal**2)

    identity_misfit = compute_misfit(Term("line"))
    if identity_misfit < 0.1:
        return None
    candidates = []
    # A logarithm from either end, from the median towards both ends, or from zero.
    for origin in levels[0], levels[-1], levels[np.searchsorted(ranks, 0.5) - 1], 0:
        widths = np.quantile(abs(levels[levels != origin] - origin), [0.01, 0.1, 0.3, 0.6, 0.9])
        candidates += [Term("asinh", float(origin), float(width)) for width in widths]
    best = min(candidates, key=compute_misfit)
    return best if compute_misfit(best) < 0.7 * identity_misfit else None


def _fit_target_encoding(levels: np.ndarray, level_count: int, y: np.ndarray) -> np.ndarray:
    """Return each level's mean of `y`, shrunk towards 0, and a last row of zeros for level −1.

    The shrinkage is the ratio of the variances within and between levels, as for a random
    effect. `y` is centered, and NaN where it must not be used.
    """
    table = np.zeros((level_count + 1, y.shape[1]))
    for index, values in enumerate(y.T):
        is_used = (levels >= 0) & ~np.isnan(values)
        sizes = np.bincount(levels[is_used], minlength=level_count)
        sums = np.bincount(levels[is_used], values[is_used], level_count)
        explained = (sums**2 / sizes.clip(1)).sum()
        seen_count = (sizes > 0).sum()
        within = ((values[is_used] ** 2).sum() - explained) / max(sizes.sum() - seen_count, 1)
        between = (explained - seen_count * within) / max(sizes.sum(), 1)
        table[:-1, index] = sums / (sizes + np.clip(within / max(between, 1e-9), 0.1, 100))
    return table


def encode_out_of_fold(
    levels: np.ndarray, level_count: int, y: np.ndarray, fold: np.ndarray, training: np.ndarray
) -> np.ndarray:
    """Target-encode each row from only the `training` rows of the other folds."""
    encoded = np.empty(y.shape)
    for in_fold in (fold == index for index in np.unique(fold)):
        visible = np.where((training & ~in_fold)[:, None], y, np.nan)
        encoded[in_fold] = _fit_target_encoding(levels, level_count, visible)[levels[in_fold]]
    return encoded


def normalize_targets(actual: np.ndarray) -> np.ndarray:
    """Return `actual` (rows, targets; NaN if missing) with no skew, mean 0 and std 1."""
    columns = []
    for y in actual.T:
        if transform := fit_skew_transform(y):
            y = transform(y)
        mean, std = compute_mean_and_std(y)
        columns.append((y - mean) / std)
    return np.column_stack(columns)


def infer_link_limits(actual: np.ndarray) -> np.ndarray:
    """Return (2, targets) limits of a logistic link for targets concentrated near 0, else NaN."""
    limits = np.full((2, actual.shape[1]), np.nan)
    for index, y in enumerate(actual.T):
        y = y[~np.isnan(y)]
        z = (y - y.mean()) / np.ptp(y)
        is_skewed = np.mean(z**3) > 0.9 * np.mean(z**2) ** 1.5 and y.min() < y.mean() / 2
        is_capped = _is_saturated(y)
        if y.min() >= 0 and (is_skewed or (is_capped and _is_saturated(-y) and y.min() == 0)):
            limits[:, index] = 0, y.max() * (1 if is_capped else 3)
    return limits


def infer_bounds(actual: np.ndarray, rows: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return (2, targets) bounds that the data supports, and infinity elsewhere.

    Zero is a bound if values concentrate near it, or stay far from it, or if residuals like
    those of the held-out `rows` would have crossed it. So are 1 and 100, for proportions.
    """
    bounds = np.outer([-np.inf, np.inf], np.ones(actual.shape[1]))
    has_link = infer_link_limits(actual)[0] == 0
    for index, (y, mean) in enumerate(zip(actual.T, predicted.T, strict=True)):
        residuals = np.sort((y[rows] - mean)[~np.isnan(y[rows])])
        y = y[~np.isnan(y)]
        if y.min() < 0:
            continue
        ceiling = 1 if y.max() <= 1 else 100
        # The expected numbers of values beyond each bound, if it were no bound.
        scale = len(y) / max(len(residuals), 1) / len(predicted)
        below = scale * np.sum(residuals.searchsorted(-mean))
        above = scale * np.sum(len(residuals) - residuals.searchsorted(ceiling - mean))
        is_zero_inflated = y.min() == 0 and _is_saturated(-y)
        if has_link[index] or is_zero_inflated or y.min() > np.ptp(y) / 4 or below > 2:
            bounds[0, index] = 0
        if y.max() <= ceiling and above > 3:
            bounds[1, index] = ceiling
    return bounds


def _is_saturated(y: np.ndarray) -> bool:
    """Return whether the largest value of `y` is far more frequent than the next."""
    top_count = (y == y.max()).sum()
    return top_count >= max(3, len(y) / 100) and top_count > 3 * np.sum(y == y[y < y.max()].max())
