"""Split a dataset into runs, and encode it for each run without leakage."""

import itertools
from dataclasses import dataclass

import numpy as np

from jaxnn.arrays import subsample_rows
from jaxnn.errors import InputError, format_option
from jaxnn.tables.encoding import Encoding, InputColumn
from jaxnn.tables.fitting import encoders
from jaxnn.tables.fitting.config import FitConfig
from jaxnn.tables.fitting.cross_validation import assign_folds, compute_group_ids
from jaxnn.tables.fitting.dataset import MIN_ROW_COUNT, Dataset

_MAX_HELD_OUT_ROWS = 100_000  # scoring more would not change the metrics


@dataclass(frozen=True, kw_only=True)
class OutOfFoldBatch:
    """Held-out rows, each encoded for the run that held it out."""

    rows: np.ndarray
    run: np.ndarray
    calibration_fold: np.ndarray  # `run`, or with a single fold a further split by group
    x: np.ndarray
    y: np.ndarray  # NaN where missing
    weights: np.ndarray

    def compute_errors(self, outputs: np.ndarray) -> np.ndarray:
        """Return the errors of `outputs`, scaled so that their squares sum to the weighted loss."""
        return (outputs - np.nan_to_num(self.y)) * np.sqrt(self.weights)


@dataclass(frozen=True, kw_only=True)
class FoldData:
    """The standardized training data. Each member type is trained once per run."""

    dataset: Dataset
    encoding: Encoding
    x: np.ndarray  # (runs or 1, rows, features)
    y: np.ndarray  # (rows, targets)
    weights: np.ndarray  # like y, and 0 where y is missing
    limits: np.ndarray  # (2, targets), of the output link
    training: np.ndarray  # (runs, rows), boolean
    held_out: np.ndarray  # likewise
    fold_count: int  # the first runs are the folds, and any others are forecasts
    group_ids: np.ndarray  # (rows,): rows with different ids are independent
    operations: np.ndarray  # (features,): that of its term, "indicator" or "target_encoding"
    is_linear_only: np.ndarray  # (features,): the next feature is its transformed form

    def get_held_out(self, runs: range) -> OutOfFoldBatch:
        """Return the rows that `runs` hold out."""
        rows, run = subsample_rows(np.argwhere(self.held_out[runs].T), _MAX_HELD_OUT_ROWS).T
        run = run + runs.start
        x = self.x[run % len(self.x), rows]
        y = np.where(self.weights[rows] > 0, self.y[rows], np.nan)
        fold = run if self.fold_count > 1 else self.group_ids[rows] % 4
        weights = self.weights[rows]
        return OutOfFoldBatch(rows=rows, run=run, calibration_fold=fold, x=x, y=y, weights=weights)


def make_folds(dataset: Dataset, config: FitConfig) -> FoldData:
    """Split and encode `dataset`. The encoding is fitted on the rows that some fold trains on."""
    actual = dataset.actual
    group_ids = compute_group_ids(dataset.inputs, dataset.groups)
    if config.recipe == "auto":  # an ensemble has one member per fold
        fold = assign_folds(group_ids, 6 if len(actual) <= 15_000 else 4, config.seed)
        folds = [fold == index for index in range(fold.max() + 1)]
    else:  # a single network holds out one fold of five
        fold = assign_folds(group_ids, 5, config.seed)
        folds = [fold == 0]
    splits = [(~mask, mask) for mask in folds] + _make_forecast_splits(dataset.times)
    if config.time is not None and dataset.time and len(splits) == len(folds):
        option = format_option("time", dataset.time)
        raise InputError(f"{option} needs 3 distinct times, and {MIN_ROW_COUNT} rows to train on.")
    training, held_out = np.stack(splits, axis=1)

    seen = training[: len(folds)].any(0)
    normalized = encoders.normalize_targets(actual)
    inputs = {name: values[seen] for name, values in dataset.inputs.items()}
    targets = dict(zip(dataset.targets, actual[seen].T, strict=True))
    encoding = encoders.fit_encoding(inputs, targets, config.recipe, dataset.time, normalized[seen])
    scaling = encoding.scaling
    operations, is_linear_only = _describe_features(encoding)
    return FoldData(
        dataset=dataset,
        encoding=encoding,
        x=_encode_runs(encoding, encoding.to_array(dataset.inputs), normalized, fold, training),
        y=np.nan_to_num((actual - scaling.centre) / scaling.scale),
        weights=dataset.weights[:, None] / dataset.weights.mean() * ~np.isnan(actual),
        limits=np.nan_to_num((encoders.infer_link_limits(actual) - scaling.centre) / scaling.scale),
        training=training,
        held_out=held_out,
        fold_count=len(folds),
        group_ids=group_ids,
        operations=operations,
        is_linear_only=is_linear_only,
    )


def _make_forecast_splits(times: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (training, held-out) masks that predict the last two fifths of `times` in turn."""
    distinct = np.unique(times[~np.isnan(times)])
    if len(distinct) < 3:
        return []
    origins = np.unique(distinct[[3 * len(distinct) // 5, 4 * len(distinct) // 5]])
    return [
        (times < start, (times >= start) & (times < stop))
        for start, stop in itertools.pairwise([*origins, np.inf])
        if (times < start).sum() >= MIN_ROW_COUNT
    ]


def _encode_runs(
    encoding: Encoding, raw: np.ndarray, y: np.ndarray, fold: np.ndarray, training: np.ndarray
) -> np.ndarray:
    """Encode `raw` so that no row leaks its own `y`, and no run sees beyond its `training` rows."""
    run_features: dict[int, list[np.ndarray]] = {}
    slices = encoding.get_feature_slices()
    for column, values, features in zip(encoding.inputs, raw.T, slices, strict=True):
        if _is_target_encoded(column):
            levels = column.get_table_rows(values)
            count = len(column.categories) + 1
            runs = [encoders.encode_out_of_fold(levels, count, y, fold, mask) for mask in training]
            for offset in range(-y.shape[1], 0):
                run_features[features.stop + offset] = [encoded[:, offset] for encoded in runs]
        for index, term in enumerate(column.terms, features.start):
            if term.operation == "clip":
                ends = [np.nanmax(values, where=mask, initial=term.a) for mask in training]
                run_features[index] = [values.clip(term.a, end) for end in ends]

    x = encoding.encode(raw).astype(np.float32)[None]
    if run_features:
        x = x.repeat(len(training), axis=0)
    for index, runs in run_features.items():
        centered = np.array(runs) - encoding.scaling.mean[index]
        x[:, :, index] = np.nan_to_num(centered / encoding.scaling.std[index])
    return x


def _is_target_encoded(column: InputColumn) -> bool:
    return bool(column.table.size) and not np.isnan(column.table[-1]).any()


def _describe_features(encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Return `FoldData.operations` and `FoldData.is_linear_only`."""
    operations = []
    is_linear_only = []
    for column in encoding.inputs:
        operations += [term.operation for term in column.terms] or [
            "indicator"
        ] * column.feature_count
        if _is_target_encoded(column):
            operations[-len(encoding.targets) :] = ["target_encoding"] * len(encoding.targets)
        is_linear_only += [
            i == 0 and column.has_linear_only_feature for i in range(column.feature_count)
        ]
    return np.array(operations), np.array(is_linear_only)
