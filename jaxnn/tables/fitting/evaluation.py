"""Score a model in the target's units, and build its report. Missing targets are ignored."""

from collections.abc import Sequence

import numpy as np

from jaxnn.errors import InputError
from jaxnn.formatting import format_list, format_value
from jaxnn.tables.encoding import InputColumn
from jaxnn.tables.ensemble import predict_out_of_fold
from jaxnn.tables.fitting.dataset import Dataset
from jaxnn.tables.fitting.fold_data import FoldData, OutOfFoldBatch
from jaxnn.tables.fitting.members import Member
from jaxnn.tables.model import OutOfFoldPredictions, Regression
from jaxnn.tables.schema import Table, is_missing

# The fields of `MemberRecipe` whose key in the report differs from their name.
_RECIPE_KEYS = {
    "decay_exponent": "stiffening",
    "output_link": "limited",
    "skew_transform": "curved",
    "bin_count": "knots",
    "max_bins": "most_knots",
    "bin_height": "step_height",
    "differenced_bins": "bumps",
    "max_rows": "most_rows",
    "max_noise": "most_noise",
}
# The keys whose defaults a method never reads, and which the report gives as None.
_MUON_KEYS = "batch_size", "muon_rate", "most_knots", "step_height"
_UNUSED_KEYS = {"descent": _MUON_KEYS, "lm": (*_MUON_KEYS, "learning_rate")}
_UNUSED_KEYS["ridge"] = (*_UNUSED_KEYS["lm"], "activation")

type Metrics = dict[str, float | None]
type SampleWeights = np.ndarray | float


def build_report(
    data: FoldData, batch: OutOfFoldBatch, members: list[Member], held_out: OutOfFoldPredictions
) -> dict[str, object]:
    """Describe the dataset, the `members`, and the errors of the `held_out` predictions."""
    dataset = data.dataset
    member_reports = []
    for member in members:
        recipe = {_RECIPE_KEYS.get(key, key): value for key, value in vars(member.recipe).items()}
        recipe |= dict.fromkeys(_UNUSED_KEYS.get(member.recipe.method, ()))
        rmse = compute_rmse(held_out.actual, data.encoding.decode(member.outputs), batch.weights)
        member_reports.append(recipe | {"weight": member.ensemble.weight, "rmse": rmse})
    is_binary = (np.isin(dataset.actual, (0, 1)) | np.isnan(dataset.actual)).all(0)
    return {
        "notes": dataset.notes,
        "rows": len(dataset.actual),
        "place": dataset.location_label,
        "inputs": list(dataset.inputs),
        "columns": {item.name: _describe_column(dataset, item) for item in data.encoding.inputs},
        "units": {name: dataset.test_schema.kinds[name].unit for name in dataset.targets},
        "yes_or_no": [dataset.targets[index] for index in np.flatnonzero(is_binary)],
        "validated_on": np.isfinite(held_out.actual).any(1).sum(),
        "folds": data.fold_count,
        "validation": compare_to_baselines(data, batch, members[0], held_out.predicted),
        "interval_width": np.median(held_out.high - held_out.low, axis=0),
        "members": member_reports,
    }


def compare_to_baselines(
    data: FoldData, batch: OutOfFoldBatch, linear: Member, predicted: np.ndarray
) -> dict[str, dict[str, Metrics]]:
    """Score `predicted`, the `linear` member and the training mean on `batch`, for each target."""
    means = [compute_mean(data.dataset.actual[mask], data.weights[mask]) for mask in data.training]
    ensemble = linear.with_weight(np.ones(predicted.shape[1])).ensemble
    baseline = data.encoding.decode(predict_out_of_fold([ensemble], batch.x, batch.run))
    predictions = {"model": predicted, "linear": baseline, "mean": np.array(means)[batch.run]}
    actual = data.dataset.actual[batch.rows]
    scores = {}
    for index, target in enumerate(data.dataset.targets):
        scores[target] = {
            name: compute_metrics(actual[:, index], values[:, index], batch.weights[:, index])
            for name, values in predictions.items()
        }
    return scores


def _describe_column(dataset: Dataset, column: InputColumn) -> dict[str, object]:
    values = dataset.inputs[column.name]
    known = values[~is_missing(values)]
    text = format_list(column.categories, 12)
    if column.terms and len(known):
        ends = np.array([known.min(), known.max()])
        labels = np.datetime_as_string(ends, "auto") if ends.dtype.kind == "M" else ends
        text = " to ".join(map(format_value, labels))
    type_name = dataset.input_schema.kinds[column.name].name
    return {"kind": type_name, "values": text, "gaps": len(values) - len(known)}


def compute_mean(values: np.ndarray, weights: SampleWeights = 1.0) -> np.ndarray:
    """Return the weighted mean of each column of `values`."""
    weights = weights * ~np.isnan(values)
    return (np.nan_to_num(values) * weights).sum(0) / np.maximum(weights.sum(0), 1e-300)


def compute_rmse(
    actual: np.ndarray, predicted: np.ndarray, weights: SampleWeights = 1.0
) -> np.ndarray:
    """Return the weighted root mean squared error of each column of `predicted`."""
    unit = np.nan_to_num(abs(actual - predicted)).max(0, initial=1e-300)  # squares could overflow
    return unit * np.sqrt(compute_mean(((actual - predicted) / unit) ** 2, weights))


def compute_metrics(actual: np.ndarray, predicted: np.ndarray, weights: SampleWeights) -> Metrics:
    """Return the RMSE, MAE and R² of `predicted` for one target."""
    rmse = float(compute_rmse(actual, predicted, weights))
    mae = float(compute_mean(abs(actual - predicted), weights))
    std = float(compute_rmse(actual, compute_mean(actual, weights), weights))
    return {"rmse": rmse, "mae": mae, "r2": 1 - (rmse / std) ** 2 if std > 1e-300 else None}


def get_test_targets(table: Table, targets: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the columns of a test `table` that are named in `targets`."""
    columns = table.select_columns(targets)
    if empty := [name for name, values in columns.items() if np.isnan(values).all()]:
        raise InputError(f"The test table has no value of {empty[0]!r}.")
    return columns


def score_table(model: Regression, table: Table) -> dict[str, Metrics]:
    """Return each target's metrics and interval coverage on a test `table`."""
    prediction = model.predict(table)
    fields = np.reshape([prediction.mean, prediction.low, prediction.high], (3, len(table), -1))
    scores = {}
    for index, (name, actual) in enumerate(get_test_targets(table, model.encoding.targets).items()):
        is_known = ~np.isnan(actual)
        mean, low, high = fields[:, is_known, index]
        scores[name] = compute_metrics(actual[is_known], mean, 1.0) | {
            "rows": int(is_known.sum()),
            "covered": float(np.mean((low <= actual[is_known]) & (actual[is_known] <= high))),
            "extrapolated": int(prediction.extrapolated[is_known].sum()),
        }
    return scores
