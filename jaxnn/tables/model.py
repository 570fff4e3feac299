"""A regression model: its predictions and intervals, for tables and as a JAX function."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn import kernels, resources
from jaxnn.errors import InputError, format_option
from jaxnn.formatting import format_list, format_number, with_compact_repr
from jaxnn.tables.applicability_domain import Domain
from jaxnn.tables.encoding import ArrayT, Encoding
from jaxnn.tables.ensemble import MAX_NUMPY_ROWS, Ensemble, predict_ensemble
from jaxnn.tables.intervals import Intervals
from jaxnn.tables.readers.dataframe import as_table
from jaxnn.tables.readers.dispatch import read_table
from jaxnn.tables.reports.schema import FitReport
from jaxnn.tables.reports.text import render_html
from jaxnn.tables.schema import ReadOptions, TableSchema

PREDICTION_FIELDS = ("mean", "low", "high", "distance")


@with_compact_repr
class Prediction(NamedTuple):
    """The predicted `mean` and the prediction interval [`low`, `high`], in target units."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    extrapolated: np.ndarray  # (rows,): whether the row lies outside the training data


@with_compact_repr
@dataclass(frozen=True, kw_only=True)
class OutOfFoldPredictions:
    """The validation rows, each predicted by the members that did not train on it."""

    lines: np.ndarray  # line numbers in the file, or row numbers from 1
    raw: np.ndarray  # (rows, inputs)
    x: np.ndarray  # (rows, features)
    fold: np.ndarray
    recorded: np.ndarray  # the targets as read, including outliers
    actual: np.ndarray  # the targets as fitted: NaN if missing or an outlier
    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray
    training_losses: dict[str, np.ndarray]  # the training losses of each member type


@dataclass(frozen=True, kw_only=True, repr=False)
class Regression:
    """The model that `fit` returns. `report` holds its settings and validation scores."""

    encoding: Encoding
    ensembles: tuple[Ensemble, ...]
    intervals: Intervals
    domain: Domain
    bounds: np.ndarray  # (2, targets): predictions are clipped to these, which may be infinite
    forecast_origin: np.ndarray  # (inputs,): a row with a larger raw number is a forecast
    expected: TableSchema  # how to read the tables to predict
    has_vector_target: bool  # predictions have no target axis, because the target was a vector
    report: FitReport
    held_out: OutOfFoldPredictions | None = None  # the user's data, so it is never saved

    def __getstate__(self) -> dict[str, object]:
        """Pickle what `save` stores: `held_out` contains the training rows."""
        return vars(self) | {"held_out": None}

    def __repr__(self) -> str:
        size = sum(ensemble.size for ensemble in self.ensembles)
        rmses = [format_number(row["model"]["rmse"]) for row in self.report["validation"].values()]
        return (
            f"Regression of {format_list(self.encoding.targets, 5)} on {len(self.encoding.inputs)} "
            f"columns: {size} {'nets' if size > 1 else 'net'}, "
            f"validation RMSE {format_list(rmses, 5)}"
        )

    def _repr_html_(self) -> str:
        return render_html("notebook.html", report=self.report)

    @property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """The levels of each categorical input. A level's raw number is its index."""
        return {item.name: item.categories for item in self.encoding.inputs if item.categories}

    def raw(self, rows: object) -> np.ndarray:
        """Convert a table to the raw numbers (rows, inputs) that `as_function` takes.

        Args:
            rows: Any table that `predict` accepts.
        """
        if isinstance(rows, str | os.PathLike):
            table = read_table(rows, expected=self.expected)
        else:
            table = as_table(rows, ReadOptions(), self.expected)
        return self.encoding.to_array(
            table.select_columns(column.name for column in self.encoding.inputs)
        )

    def predict(self, rows: object, level: float = 0.9) -> Prediction:
        """Predict the mean and a prediction interval for each row.

        Args:
            rows: A file path, a `Table`, a data frame, a dictionary of columns or an array.
            level: The nominal coverage of the prediction intervals.
        """
        batches = _map_batches(lambda raw: self.apply(raw, level), self.raw(rows))
        mean, low, high, distance = map(np.concatenate, zip(*batches, strict=True))
        return Prediction(mean=mean, low=low, high=high, extrapolated=distance > 1)

    def mean(self, rows: object) -> np.ndarray:
        """Return `predict(rows).mean`, without the cost of the intervals.

        Args:
            rows: Any table that `predict` accepts.
        """

        def predict_batch(raw: np.ndarray) -> np.ndarray:
            outputs, _ = predict_ensemble(self.ensembles, self.encoding.encode(raw))
            return self.to_target_units(outputs)

        return self.drop_target_axis(np.concatenate(_map_batches(predict_batch, self.raw(rows))))

    def unfamiliar(self, rows: object) -> list[str]:
        """Return the names of the inputs that are outside their training range in any row.

        Args:
            rows: Any table that `predict` accepts.
        """
        is_outside = (self.encoding.compute_extrapolation_scores(self.raw(rows)) > 1).any(0)
        return [self.encoding.inputs[index].name for index in np.flatnonzero(is_outside)]

    def apply(self, raw: ArrayT, level: float) -> list[ArrayT]:
        """Compute the `PREDICTION_FIELDS` at `level`, as a pure function of `raw`."""
        validate_level(level)
        x = self.encoding.encode(raw)
        mean, variance = predict_ensemble(self.ensembles, x)
        distance = self.domain.compute_distance(x)
        is_forecast = (raw > self.forecast_origin).any(axis=1)
        scales = self.intervals.compute_scales(x, mean)
        widths = self.intervals.compute_half_widths(scales, variance, distance, is_forecast, level)
        fields = [mean, mean - widths[0], mean + widths[1]]
        fields = [self.drop_target_axis(self.to_target_units(outputs)) for outputs in fields]
        range_score = self.encoding.compute_extrapolation_scores(raw).max(1)
        return fields + [raw.__array_namespace__().maximum(distance, range_score)]

    def to_target_units(self, outputs: ArrayT) -> ArrayT:
        """Convert network `outputs` to target units, clipped to `bounds`."""
        return self.encoding.decode(outputs).clip(*self.bounds)

    def drop_target_axis(self, values: ArrayT) -> ArrayT:
        """Drop the last axis of `values` if the model has a vector target."""
        return values[..., 0] if self.has_vector_target else values


def _map_batches[T](function: Callable[[np.ndarray], T], raw: np.ndarray) -> list[T]:
    """Apply `function` in parallel to batches of `raw` that are just large enough for JAX."""
    if len(raw) <= 2 * MAX_NUMPY_ROWS:
        return [function(raw)]
    with ThreadPoolExecutor(resources.get_cpu_count()) as pool:
        return list(pool.map(function, np.array_split(raw, len(raw) // (MAX_NUMPY_ROWS + 1))))


def validate_level(level: float) -> None:
    """Raise `InputError` unless the coverage `level` is strictly between 0 and 1."""
    if not 0 < level < 1:
        raise InputError(f"{format_option('level')} must be between 0 and 1; got {level}.")


def validate_regression(model: object, function_name: str) -> None:
    """Raise `InputError`, on behalf of `function_name`, unless `model` is a `Regression`."""
    if not isinstance(model, Regression):
        raise InputError(
            f"`model` of {function_name} must be the result of fit, or an estimator's model_; "
            f"got a {type(model).__name__}."
        )


def get_held_out(model: Regression) -> OutOfFoldPredictions:
    """Return the out-of-fold predictions of `model`, or raise `InputError` if it was loaded."""
    if model.held_out is None:
        raise InputError("A saved `model` has no training rows: pass the model that fit returned.")
    return model.held_out


def as_function(
    model: Regression, field: str = "mean", level: float = 0.9
) -> Callable[[ArrayLike], Array]:
    """Return a pure function from raw inputs to a prediction, for `jit`, `grad` and `vmap`.

    The function takes (inputs,) or (n, inputs), in the order of `model.report["inputs"]`. A
    category is its index in `model.categories`, a time is days since 1970, and NaN is missing.
    `model.raw(rows)` converts any table to such an array.

    Args:
        model: A regression model.
        field: "mean"; "low" or "high", the bounds of the prediction interval; or "distance"
            from the training data, which is over 1 where a row is extrapolated.
        level: The nominal coverage of the prediction interval.

    >>> from jaxnn import fit
    >>> x = jnp.linspace(-3, 3, 200)
    >>> square = as_function(fit(x, x**2, recipe="lm"))
    >>> round(float(jax.grad(square)(jnp.array([1.5]))[0]), 1)
    3.0
    """
    validate_regression(model, "as_function")
    validate_level(level)
    if field not in PREDICTION_FIELDS:
        raise InputError(f"`field` must be one of {format_list(PREDICTION_FIELDS)}; got {field!r}.")
    names = [column.name for column in model.encoding.inputs]

    @jax.jit
    @kernels.use_full_precision()
    def predict_batch(raw: Array) -> Array:
        raw = jnp.where(jnp.isnan(raw), jnp.nan, raw)  # a missing value's derivative is then 0
        return model.apply(raw, level)[PREDICTION_FIELDS.index(field)]

    def predict_field(inputs: ArrayLike) -> Array:
        raw = jnp.asarray(inputs, float)
        if raw.ndim not in (1, 2) or raw.shape[-1] != len(names):
            raise InputError(
                f"`inputs` has shape {raw.shape}, but the model takes ({len(names)},) or "
                f"(n, {len(names)}), in this order: {format_list(names)}."
            )
        return predict_batch(raw) if raw.ndim == 2 else predict_batch(raw[None])[0]

    return predict_field
