"""Convert the arguments of `fit` to validated inputs, targets and sample weights."""

from dataclasses import dataclass, replace

import numpy as np

from jaxnn.errors import InputError, format_option, warn_excluded
from jaxnn.formatting import format_list
from jaxnn.tables import schema
from jaxnn.tables.categories import get_levels
from jaxnn.tables.encoding import Columns, to_days
from jaxnn.tables.fitting.config import FitConfig
from jaxnn.tables.fitting.cross_validation import hash_rows
from jaxnn.tables.fitting.feature_selection import describe_degeneracy, select_inputs
from jaxnn.tables.fitting.outliers import mask_outliers
from jaxnn.tables.readers.dataframe import as_table
from jaxnn.tables.reports.text import BINARY_TARGET_MESSAGE
from jaxnn.tables.schema import ReadOptions, Table, TableSchema, normalize_name

MIN_ROW_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The rows that have at least one target and a positive weight."""

    inputs: Columns
    targets: tuple[str, ...]
    actual: np.ndarray  # (rows, targets), with NaN for a missing value
    recorded: np.ndarray  # the same, before outliers were masked
    lines: np.ndarray
    location_label: str  # what `lines` counts: "line" or "row"
    weights: np.ndarray
    groups: np.ndarray | None
    time: str | None  # the column that orders rows for forecasting
    times: np.ndarray  # its values as numbers; NaN without that column
    has_vector_target: bool  # whether the target is a vector
    input_schema: TableSchema
    test_schema: TableSchema  # includes the targets
    notes: list[str]


def build_dataset(
    x: object, y: object, config: FitConfig, options: ReadOptions, weight: object = None
) -> Dataset:
    """Select and clean the rows and columns of `x`. `y` and `weight` are as in `fit`."""
    _validate_index_order(x, "y", y)
    _validate_index_order(x, "weight", weight)
    for name, value in vars(options).items() if isinstance(x, Table) else ():
        if name not in ("na", "text", "drop") and value != getattr(ReadOptions, name):
            raise InputError(f"x is already parsed: pass {format_option(name)} to read_table.")
    table = as_table(x, options)
    targets, flat = _resolve_targets(table, y, options)
    group = None if config.group is None else table.resolve_column(config.group)
    weight_name = None if config.weight is None else table.resolve_column(config.weight)
    time = _resolve_time(table, config.time)
    for option, column in ("group", group), ("time", time):
        if column in targets:
            raise InputError(f"{format_option(option, column)} must not name a target.")
    weights = _convert_weights(table.columns[weight_name] if weight_name else weight, len(table))

    rows, row_notes = _select_rows(targets, weights)
    targets = {name: values[rows] for name, values in targets.items()}
    groups = table.columns[group][rows] if group else None
    reserved = {*targets, group, weight_name}
    inputs = {name: values[rows] for name, values in table.columns.items() if name not in reserved}
    keep = list(map(table.resolve_column, config.keep))
    inputs, input_notes, counter_notes = select_inputs(
        table, inputs, targets, groups, {time, *keep}
    )
    if unusable := [name for name in keep if name not in inputs]:
        raise InputError(
            f"{format_option('keep', unusable[0])} cannot be an input: it is constant, text that "
            "differs in every row, a target, the group or the weight."
        )
    notes = [*table.notes, *row_notes, *input_notes, *counter_notes]
    if not inputs:
        raise InputError(" ".join(["No input column remains.", *notes]))

    lines = (np.arange(1, len(table) + 1) if table.lines is None else table.lines)[rows]
    label = "row" if table.lines is None else "line"
    masked, sentinels, outlier_notes = mask_outliers(inputs, targets, table.na, lines, label)
    for note in *row_notes, *input_notes, *outlier_notes:  # the readers warn of their own
        warn_excluded(note)
    inputs = {name: masked[name] for name in inputs}
    input_schema = TableSchema(
        kinds={name: table.kinds[name] for name in inputs},
        has_header=table.has_header,
        layouts=(tuple(name for name in table.order if name not in (*targets, weight_name)),),
        decimal=table.decimal,
        na=table.na + sentinels,
    )
    number_type = schema.ColumnType(name="number")
    types = {name: table.kinds.get(name, number_type) for name in (*inputs, *targets)}
    shape = f"{len(table):,} rows and {len(table.order)} columns"
    summary = f"Read {shape}. Target: {format_list(targets)}."
    summary += " Rows are weighted." if np.ptp(weights) else ""
    times = inputs.get(time, table.columns[time][rows]) if time else np.full(len(lines), np.nan)
    return Dataset(
        inputs=inputs,
        targets=tuple(targets),
        actual=np.column_stack([masked[name] for name in targets]),
        recorded=np.column_stack(list(targets.values())),
        lines=lines,
        location_label=label,
        weights=weights[rows],
        groups=groups,
        time=time,
        times=to_days(times),
        has_vector_target=flat,
        input_schema=replace(input_schema, layouts=(*input_schema.layouts, table.order)),
        test_schema=replace(input_schema, kinds=types, layouts=(table.order,), keep_all_rows=False),
        # The terminal shows only the first notes, so those on outliers come early.
        notes=[summary, *outlier_notes, *notes, *_summarize_inputs(inputs)],
    )


def merge_duplicate_rows(dataset: Dataset) -> Dataset:
    """Merge the equal rows of `dataset` and sum their weights. The result is sorted by hash."""
    hashes = hash_rows([*dataset.inputs.values(), *dataset.actual.T])
    _, rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    is_merged = len(rows) == len(hashes) and (dataset.weights == 1).all()
    if is_merged or len(np.unique(hash_rows(dataset.inputs.values()))) < MIN_ROW_COUNT:
        return dataset
    return replace(
        dataset,
        inputs={name: values[rows] for name, values in dataset.inputs.items()},
        weights=np.bincount(inverse, dataset.weights),
        groups=None if dataset.groups is None else dataset.groups[rows],
        **{name: getattr(dataset, name)[rows] for name in ("actual", "recorded", "lines", "times")},
    )


def _validate_index_order(x: object, name: str, argument: object) -> None:
    """Reject a permuted index: rows are paired by position, but pandas would pair them by label."""
    x_index, index = (getattr(value, "index", None) for value in (x, argument))
    if x_index is None or index is None or not (hasattr(x, "iloc") and hasattr(argument, "iloc")):
        return
    if len(x_index) == len(index) and not x_index.equals(index) and set(x_index) == set(index):
        raise InputError(
            f"x and {name} have the same index in different orders. Pass {name}.loc[x.index] to "
            f"pair them by label, or {name}.to_numpy() to pair them by position."
        )


def _resolve_targets(table: Table, y: object, options: ReadOptions) -> tuple[Columns, bool]:
    """Return the target columns that `y` names or contains, and whether `y` is one vector."""
    if y is None:
        matches = [name for name in table.columns if normalize_name(name) in ("y", "target")]
        names = table.default_targets or (matches if len(matches) == 1 else ())
        y = names[0] if len(names) == 1 else names
    flat = isinstance(y, str | int | np.integer)
    keys = [str(y)] if flat else y
    if isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys):
        targets: Columns = {name: table.columns[name] for name in map(table.resolve_column, keys)}
    else:
        targets, flat = _convert_targets(table, y, options)
    if not targets:
        option = format_option("y", flag="target")
        raise InputError(f"Specify the target column with {option}: {format_list(table.columns)}.")

    for name, values in targets.items():
        if values.dtype == object and len(set(map(normalize_name, set(values))) - {""}) == 2:
            raise InputError(BINARY_TARGET_MESSAGE.format(name))
        if values.dtype != float:
            raise InputError(f"The target {name!r} must be numeric; got {str(max(values))!r}.")
    return targets, flat


def _convert_targets(table: Table, y: object, options: ReadOptions) -> tuple[Columns, bool]:
    """Convert an array or frame `y` to columns whose names do not collide with `table`'s."""
    y_table = as_table(y, ReadOptions(na=options.na, decimal=options.decimal))
    if len(y_table) != len(table):
        raise InputError(f"x has {len(table):,} rows and y {len(y_table):,}: each sample is a row.")
    names = [name if y_table.has_header else f"y{name}" for name in y_table.columns]
    flat = np.asarray(y).ndim == 1
    if flat:
        names = [str(getattr(y, "name", None) or "y")]
    targets: dict[str, np.ndarray] = {}
    for name, values in zip(names, y_table.columns.values(), strict=True):
        # y may be a column of x, as in fit(frame, frame["price"]), or only share its name.
        if name in table.columns and values.tobytes() != table.columns[name].tobytes():
            name = schema.deduplicate_names([*table.columns, *targets, name])[-1]
        targets[name] = values
    return targets, flat


def _convert_weights(weight: object, row_count: int) -> np.ndarray:
    weights = np.ones(row_count) if weight is None else np.asarray(weight)
    option = format_option("weight")
    if weights.shape != (row_count,) or weights.dtype.kind not in "buif":
        raise InputError(f"{option} needs {row_count} numbers; got {weights.dtype}{weights.shape}.")
    if len(invalid := weights[~np.isfinite(weights) | (weights < 0)]):
        raise InputError(f"{option} must be finite and non-negative; got {invalid[0]}.")
    if not weights.any():
        raise InputError(f"{option} is zero for every row.")
    return weights.astype(float)


def _select_rows(targets: Columns, weights: np.ndarray) -> tuple[np.ndarray | slice, list[str]]:
    """Return the rows with a target and a positive weight, and notes on the other rows."""
    has_target = np.any([~np.isnan(values) for values in targets.values()], axis=0)
    is_used = has_target & (weights > 0)
    for name, values in targets.items():
        known = values[is_used & ~np.isnan(values)]
        if len(known) < MIN_ROW_COUNT:
            raise InputError(
                f"The target {name!r} needs at least {MIN_ROW_COUNT} rows with a value; "
                f"got n_samples={len(known)}."
            )
        if describe_degeneracy(known):
            raise InputError(f"The target {name!r} is constant: every value is {known[0]:g}.")
    counts = {"a missing target": (~has_target).sum(), "zero weight": (has_target & ~is_used).sum()}
    notes = [f"Rows excluded for {cause}: {count:,}." for cause, count in counts.items() if count]
    return slice(None) if is_used.all() else is_used, notes


def _resolve_time(table: Table, time: str | None) -> str | None:
    """Return the column that `time` names, by default the first column of dates."""
    if time is None:
        for name, column_type in table.kinds.items():
            # A time of day without a date falls on the first day of 1970.
            if column_type.name == "time" and (abs(to_days(table.columns[name]) - 0.5) > 0.5).any():
                return name
    if time is None or str(time).lower() == "none":
        return None
    name = table.resolve_column(time)
    if table.columns[name].dtype == object:
        raise InputError(f"{format_option('time', name)} is a text column, not dates or numbers.")
    return name


def _summarize_inputs(inputs: Columns) -> list[str]:
    """Return one note on the categorical `inputs`, and one on missing values."""
    level_counts = {name: len(get_levels(values)) for name, values in inputs.items()}
    missing_counts = {name: schema.is_missing(values).sum() for name, values in inputs.items()}
    notes = []
    for topic, counts in ("Category levels", level_counts), ("Missing values", missing_counts):
        if items := [f"{name} ({count:,})" for name, count in counts.items() if count]:
            notes.append(f"{topic} by column: {format_list(items, 4)}.")
    return notes
