"""Fit and validate a regression model, stage by stage."""

import os
import time
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jaxnn.config import build_config
from jaxnn.formatting import to_json_value
from jaxnn.networks import pick
from jaxnn.tables.applicability_domain import fit_domain
from jaxnn.tables.ensemble import predict_out_of_fold
from jaxnn.tables.fitting.calibration import calibrate_intervals, compute_conformal_quantiles
from jaxnn.tables.fitting.config import FitConfig
from jaxnn.tables.fitting.dataset import Dataset, build_dataset
from jaxnn.tables.fitting.encoders import infer_bounds
from jaxnn.tables.fitting.evaluation import build_report, compare_to_baselines
from jaxnn.tables.fitting.fold_data import FoldData, OutOfFoldBatch, make_folds
from jaxnn.tables.fitting.members import Member, Progress, train_members
from jaxnn.tables.fitting.stacking import fit_stacking_weights
from jaxnn.tables.model import OutOfFoldPredictions, Regression, get_held_out
from jaxnn.tables.readers.dispatch import read_table
from jaxnn.tables.schema import ReadOptions

_FORECAST_MARGIN = 1.3  # two past periods seldom include the worst case of the next


def fit(
    x: object,
    y: object = None,
    *,
    recipe: str = "auto",
    seed: int = 0,
    weight: object = None,
    **options: object,
) -> Regression:
    """Fit a regression model in the user's units, and validate it.

    Args:
        x: An array with one row per sample, a pandas or polars frame, a `Table` or a path.
        y: The target values, or the name or names of columns of `x`. By default, the column
            named "y" or "target".
        recipe: "auto", an ensemble that needs no tuning; "classic"; or "lm".
        seed: The random seed for the splits and the initial weights.
        weight: The sample weights, as an array or the name of a column.
        **options: The keywords of `read_table`, such as `drop` and `na`, and these:
            `hidden`, `epochs` and `learning_rate` override those of the recipe.
            `time` names the column that orders rows for forecasting, or is "none".
            `group` names a column whose rows stay on one side of each split.
            `keep` names columns to use even if they seem useless, or a copy of the target.

    >>> x = np.linspace(-3, 3, 200)
    >>> model = fit(x, np.sin(x), recipe="lm")
    >>> model.predict([0.5, 9.0]).extrapolated.tolist()
    [False, True]
    """
    read_names = vars(ReadOptions())
    read_keywords = {name: options.pop(name) for name in read_names if name in options}
    read_options = build_config(ReadOptions, read_keywords)
    if isinstance(weight, str | int):
        options["weight"] = str(weight)
        weight = None
    config = build_config(FitConfig, {"recipe": recipe, "seed": seed, **options}, read_names)
    if isinstance(x, str | os.PathLike):
        x = read_table(x, **vars(read_options))
        read_options = ReadOptions(na=read_options.na)  # for a separate y
    return fit_dataset(build_dataset(x, y, config, read_options, weight), config)


def fit_dataset(
    dataset: Dataset, config: FitConfig, progress: Progress = lambda fraction: None
) -> Regression:
    """Fit and validate a model of `dataset`. `progress` receives the completed fraction."""
    start_time = time.perf_counter()
    rng = np.random.default_rng(config.seed)
    data = make_folds(dataset, config)
    batch = data.get_held_out(range(data.fold_count))
    members = train_members(config, data, batch, rng, progress)
    weights, mean = fit_stacking_weights(np.array([member.outputs for member in members]), batch)
    members = list(map(Member.with_weight, members, weights, strict=True))
    model = _build_model(data, batch, members, mean, rng)
    report = build_report(data, batch, members, get_held_out(model))
    if len(data.training) > data.fold_count:
        model, forecast_report = evaluate_forecast(model, data, members)
        report |= forecast_report
    report = {"settings": vars(config), **report, "seconds": time.perf_counter() - start_time}
    return replace(model, report=to_json_value(report))  # the same as after saving and loading


def _build_model(
    data: FoldData, batch: OutOfFoldBatch, members: list[Member], mean: np.ndarray, rng: Generator
) -> Regression:
    """Fit the bounds, applicability domain and intervals to `mean`, the prediction of `batch`."""
    dataset = data.dataset
    encoding = data.encoding
    folds = slice(data.fold_count)
    ensembles = [member.ensemble for member in members if member.ensemble.weight.any()]
    ensembles = [replace(ensemble, params=pick(ensemble.params, folds)) for ensemble in ensembles]
    bounds = infer_bounds(dataset.actual, batch.rows, encoding.decode(mean))
    # The domain omits time, which always advances, and categories, which are checked one by one.
    is_numeric = ~data.is_linear_only & np.isin(data.operations, ["line", "asinh"])
    is_time = np.concat(
        [[item.name == dataset.time] * item.feature_count for item in encoding.inputs]
    )
    domain = fit_domain(data.x[0][data.training[folds].any(0)], is_numeric & ~is_time, rng)
    intervals, (below, above) = calibrate_intervals(ensembles, domain, batch, mean, rng)
    held_out = OutOfFoldPredictions(
        lines=dataset.lines[batch.rows],
        raw=encoding.to_array({name: x[batch.rows] for name, x in dataset.inputs.items()}),
        x=batch.x,
        fold=batch.run,
        recorded=dataset.recorded[batch.rows],
        actual=dataset.actual[batch.rows],
        predicted=encoding.decode(mean).clip(*bounds),
        low=encoding.decode(mean - below).clip(*bounds),
        high=encoding.decode(mean + above).clip(*bounds),
        training_losses={member.recipe.name: member.losses for member in members},
    )
    return Regression(
        encoding=encoding,
        ensembles=tuple(ensembles),
        intervals=intervals,
        domain=domain,
        bounds=bounds,
        forecast_origin=np.full(len(encoding.inputs), np.inf),
        expected=dataset.input_schema,
        has_vector_target=dataset.has_vector_target,
        report={},  # type: ignore[typeddict-item]  # fit_dataset adds it
        held_out=held_out,
    )


def evaluate_forecast(
    model: Regression, data: FoldData, members: list[Member]
) -> tuple[Regression, dict[str, object]]:
    """Return `model` calibrated for later rows, and a report on the last forecast run."""
    dataset = data.dataset
    ensembles = [member.ensemble for member in members if member.ensemble.weight.any()]
    scores = model.intervals.scores.copy()
    for run in range(data.fold_count, len(data.training)):
        batch = data.get_held_out(range(run, run + 1))
        outputs = predict_out_of_fold(ensembles, batch.x, batch.run)
        scales = model.intervals.compute_scales(batch.x, outputs)
        # Forecast errors are autocorrelated, so calibrate on the worst period.
        quantiles = compute_conformal_quantiles(batch.y - outputs, scales)
        scores[1] = np.maximum(scores[1], _FORECAST_MARGIN * quantiles)

    # Times up to the validated horizon do not count as extrapolated.
    origin = float(np.nanmax(dataset.times))
    horizon = origin - float(dataset.times[data.training[-1]].max())
    inputs = tuple(
        replace(column, high=origin + horizon) if column.name == dataset.time else column
        for column in model.encoding.inputs
    )
    model = replace(
        model,
        encoding=replace(model.encoding, inputs=inputs),
        intervals=replace(model.intervals, scores=scores),
        forecast_origin=np.where([name == dataset.time for name in dataset.inputs], origin, np.inf),
    )
    metrics = compare_to_baselines(data, batch, members[0], model.to_target_units(outputs))
    period = {"column": dataset.time, "rows": len(outputs), "ahead": horizon}
    return model, {"forecast": metrics, "forecast_of": period}
