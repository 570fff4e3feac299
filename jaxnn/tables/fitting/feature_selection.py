"""Exclude input columns that held-out rows show to be useless, and reject possible leaks."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator

import numpy as np

from jaxnn.arrays import subsample_rows
from jaxnn.errors import InputError, format_option
from jaxnn.formatting import format_list
from jaxnn.tables.categories import find_variant_spellings
from jaxnn.tables.encoding import Columns
from jaxnn.tables.fitting.cross_validation import assign_folds, compute_group_ids
from jaxnn.tables.fitting.encoders import encode_out_of_fold, normalize_targets
from jaxnn.tables.fitting.screening import expand_inputs, has_held_out_gain, select_terms
from jaxnn.tables.schema import Table, is_missing


def select_inputs(
    table: Table, inputs: Columns, targets: Columns, groups: np.ndarray | None, keep: Container
) -> tuple[dict[str, np.ndarray], list[str], list[str]]:
    """Return the useful `inputs`, notes on exclusions and merges, and notes on row counters."""
    reasons = {name: describe_degeneracy(values) for name, values in inputs.items()}
    columns = {name: values for name, values in inputs.items() if not reasons[name]}
    # The columns of a bare array were chosen deliberately, and are matched by position.
    is_screened = table.has_header or table.lines is not None
    numeric = {name: x for name, x in columns.items() if x.dtype == float and name not in keep}
    ids = _find_id_candidates(numeric) if is_screened else []
    merges = {}
    if categorical := [name for name, values in columns.items() if values.dtype == object]:
        y = normalize_targets(np.column_stack(list(targets.values())))
        residuals = _compute_linear_residuals(inputs, np.nan_to_num(y))
        for name in categorical:
            columns[name], merges[name] = _merge_spellings(name, columns, residuals)
        non_ids = {name: values for name, values in columns.items() if name not in ids}
        reasons.update(_filter_categories(non_ids, np.hstack([y, residuals]), groups, keep))
        columns = {name: values for name, values in columns.items() if not reasons[name]}

    for name in ids:  # one at a time, so that one of two equivalent columns remains
        if len(columns) > 1 and not any(
            _is_useful(name, columns, target, groups) for target in targets.values()
        ):
            del columns[name]
            hint = f"{format_option('keep', name)} overrides this"
            reasons[name] = f"its distinct integers add nothing on held-out rows ({hint})"
    for name in numeric if table.has_header else ids:
        for target_name, target in targets.items():
            if (
                name in columns
                and len(columns) > 1
                and _is_suspected_leak(name, columns, target, ids)
            ):
                raise InputError(
                    f"Column {name!r} is a copy of the target {target_name!r}, or numbers its "
                    f"sorted values. Pass {format_option('keep', name)} if it is known before the "
                    f"target, as in a sweep or calibration, or else {format_option('drop', name)}."
                )

    notes = [f"Excluded {name!r}: {reason}." for name, reason in reasons.items() if reason]
    for name, spellings in merges.items():
        if spellings and name in columns:
            notes.append(f"In {name!r}, read {format_list(spellings, 5)}.")
    counter_notes = [
        f"Using {name!r}, which counts the rows but helps on held-out rows. If new rows have no "
        f"comparable number, pass {format_option('drop', name)}."
        for name in ids
        if name in columns and len(columns) > 1 and _is_sorted(columns[name])
    ]
    return columns, notes, counter_notes


def describe_degeneracy(values: np.ndarray) -> str | None:
    """Return "empty" or "constant" if `values` carry no information, and otherwise None."""
    known = values[~is_missing(values)]
    if not len(known):
        return "empty"
    if values.dtype == object:
        return "constant" if len(set(values)) == 1 else None
    known = known.astype(float)
    is_constant = np.ptp(known) <= 4 * np.spacing(np.abs(known).max())
    return "constant" if is_constant and len(values) - len(known) < 3 else None  # NaN is a signal


def _compute_linear_residuals(inputs: Columns, y: np.ndarray) -> np.ndarray:
    """Return the residuals of regressing `y` on the first complete numeric `inputs`."""
    numeric = [x for x in inputs.values() if x.dtype == float and not np.isnan(x).any()]
    design = np.column_stack([np.ones(len(y)), *numeric[: min(20, len(y) // 10)]])
    return y - design @ np.linalg.lstsq(design, y)[0]


def _merge_spellings(name: str, inputs: Columns, y: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the input `name` with one spelling per level, and the replacements.

    AA and aa stay distinct if a t-test separates the means or slopes of their held-out residuals.
    """
    if not (variants := find_variant_spellings(inputs[name])):
        return inputs[name], []
    fold = np.random.default_rng(0).integers(6, size=len(y))
    factors = [np.ones(len(y))]
    for values in [values for key, values in inputs.items() if key != name][:20]:
        ranks = np.unique(values, return_inverse=True)[1]
        bins = (ranks / (ranks.max() + 1) * len(y) ** 0.5).astype(int)
        y = y - encode_out_of_fold(bins, bins.max() + 1, y, fold, fold >= 0)
        factors.append(ranks - ranks.mean())
    indices = defaultdict(list)
    for index, spelling in enumerate(inputs[name]):
        indices[spelling].append(index)

    column = inputs[name].copy()
    replacements = []
    for variant, level in variants.items():
        rows = np.array(indices[variant] + indices[level][:: len(indices[level]) // 2000 + 1])
        is_variant = np.arange(len(rows)) < len(indices[variant])
        x = (is_variant - is_variant.mean()) * [x[rows] for x in factors[: len(rows) // 10 + 1]]
        residuals = y[rows] - y[rows].mean(0)
        r2 = (x @ residuals) ** 2 / (np.outer((x**2).sum(1), (residuals**2).sum(0)) + 1e-9)
        if (r2 * (len(rows) - 2) <= 3.5**2 * (1 - r2) + 1e-9).all():
            column[indices[variant]] = level
            replacements.append(f"{variant!r} as {level!r}")
    return column, replacements


def _find_id_candidates(inputs: Columns) -> list[str]:
    """Return the `inputs` of distinct integers. A small or wide table has many by chance."""
    integers = {name: x for name, x in inputs.items() if (x == x.round()).all()}
    distinct = {name: x for name, x in integers.items() if len(np.unique(x)) == len(x)}
    is_rare = len(distinct) <= 4
    return [name for name, x in distinct.items() if _is_sorted(x) or (is_rare and len(x) >= 50)]


def _is_sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return min((steps > 0).sum(), (steps < 0).sum()) <= 0.03 * np.count_nonzero(steps)


def _is_useful(name: str, inputs: Columns, target: np.ndarray, groups: np.ndarray | None) -> bool:
    """Return whether the input `name` helps to predict `target` on held-out rows."""
    rows = subsample_rows(np.flatnonzero(~np.isnan(target)), 2000)
    others = {key: values[rows] for key, values in inputs.items()}
    column = others.pop(name)
    y = normalize_targets(target[rows, None])[:, 0]
    # A column that is unrelated to the row order may also predict the target on its own.
    contexts = [others] if _is_sorted(column) else [others, {name: 0 * column}]
    groups = None if groups is None else groups[rows]
    return any(has_held_out_gain(column, context, y, groups) for context in contexts)


def _is_suspected_leak(name: str, inputs: Columns, target: np.ndarray, ids: Container) -> bool:
    """Return whether the input `name` may have been computed from `target`, or by sorting it."""
    rows = np.flatnonzero(~np.isnan(inputs[name] + target))
    rows = subsample_rows(rows, 20_000 if name in ids else 2000)
    rows = rows[inputs[name][rows].argsort()]
    y = target[rows]
    if not (_is_affine_copy(inputs[name][rows], y) or (name in ids and _is_sorted(y))):
        return False
    # A sweep moves the target in similar steps, and no other input explains it. Sorted samples
    # have exponential spacings, of which the relative differences are uniform from 0 to 1.
    steps = abs(np.diff(y))
    differences = np.ma.divide(abs(np.diff(steps)), steps[1:] + steps[:-1]).filled(1)
    others = {key: values[rows] for key, values in inputs.items() if key != name}
    terms = expand_inputs(others, len(y))
    _, residuals = select_terms(terms, normalize_targets(y[:, None])[:, 0], len(y))
    return residuals.var() < 0.5 or differences.mean() > 0.5 - 0.8 / len(y) ** 0.5


def _is_affine_copy(values: np.ndarray, target: np.ndarray) -> bool:
    """Return whether `values` are `target` in other units, up to rounding."""
    if len(values) < 8 or len(np.unique(target)) < 3 or not np.ptp(values):
        return False
    pair = values, target
    x, y = (column / np.ptp(column) - (column / np.ptp(column)).mean() for column in pair)
    rounding_error = sum(_find_resolution(column) / np.ptp(column) for column in pair)
    return abs(y - x * (x @ y) / (x @ x)).max() < min(0.75 * rounding_error, 0.01) + 1e-6


def _find_resolution(values: np.ndarray) -> float:
    return next((10.0**-power for power in range(12) if np.all(values.round(power) == values)), 0)


def _filter_categories(
    inputs: Columns, y: np.ndarray, groups: np.ndarray | None, keep: Container
) -> Iterator[tuple[str, str]]:
    """Yield (name, reason) for the high-cardinality `inputs` that do not predict `y`."""
    max_levels = max(min(10, len(y) / 2), min(len(y) / 10, 200))
    level_counts = {}
    non_unique = dict(inputs)
    for name, values in inputs.items():
        counts = Counter(values if values.dtype == object else ())
        if len(counts) > 4 and all(count == 1 for level, count in counts.items() if level):
            del non_unique[name]
        if name not in non_unique or (len(counts) > max_levels and name not in keep):
            level_counts[name] = len(counts)
    if level_counts:
        fold = assign_folds(compute_group_ids(non_unique or inputs, groups), 6, seed=0)
        for name, count in level_counts.items():
            if name not in non_unique or not _is_predictive(inputs[name], y, fold):
                yield name, f"its {count:,} levels do not predict held-out rows"


def _is_predictive(column: np.ndarray, y: np.ndarray, fold: np.ndarray) -> bool:
    """Return whether the out-of-fold target encoding of `column` significantly predicts any `y`."""
    levels, indices = np.unique(column, return_inverse=True)
    encoded = encode_out_of_fold(indices, len(levels), y, fold, np.ones(len(y), bool))
    agreement = np.array([np.bincount(indices, row) for row in np.nan_to_num(encoded * y).T])
    return bool((agreement.sum(1) > 1.7 * np.sqrt((agreement**2).sum(1))).any())
