"""The effect of an input on the prediction, evaluated only on plausible rows."""

import functools

import numpy as np

from jaxnn.formatting import to_json_value
from jaxnn.tables.ensemble import compute_moments, predict_members
from jaxnn.tables.model import Regression, get_held_out
from jaxnn.tables.reports.importance import compute_importance
from jaxnn.tables.reports.schema import Effect, FitReport

MAX_PLOTTED_TARGETS = 6
_MAX_LEVELS = 10
_MAX_BINS = 20

# A grid of raw numbers, the row count at each, and the predictions (members, grid, targets).
type _Curves = tuple[np.ndarray, np.ndarray, np.ndarray]


def compute_influence(model: Regression) -> FitReport:
    """Return the report of `model` with `importance`, and the `effects` of the leading inputs."""
    result = compute_importance(model)
    compute_cached = functools.cache(functools.partial(_compute_effect, model, result.group_ids))
    is_observed = ~np.isnan(get_held_out(model).raw).all(0)
    max_effects = 6 if len(model.encoding.targets) == 1 else 3
    groups = {}
    effects = {}
    for k, target in enumerate(model.encoding.targets):
        groups[target] = result.rank_groups(model.report["inputs"], k)
        order = np.argsort(-result.rmse_increase[:, k], kind="stable")
        leading = order[is_observed[order]][: max_effects if k < MAX_PLOTTED_TARGETS else 0]
        effects[target] = [compute_cached(index)[k] for index in leading]
    return model.report | to_json_value({"importance": groups, "effects": effects})


def decode_input(model: Regression, index: int, raw: np.ndarray) -> list[float] | list[str]:
    """Convert `raw`, of the input at `index`, back to numbers, levels or ISO 8601 times."""
    column = model.encoding.inputs[index]
    if column.categories:
        return [(*column.categories, "", "(rare)")[row] for row in column.get_table_rows(raw)]
    if model.expected.kinds[column.name].name == "time":
        times = (raw * 86_400).round().astype("datetime64[s]")
        return np.datetime_as_string(times, unit="auto").tolist()
    return raw.tolist()


def _compute_effect(model: Regression, group_ids: np.ndarray, index: int) -> list[Effect]:
    """Compute the effect on each target of the input at `index`, given the collinear groups."""
    column = model.encoding.inputs[index]
    column_type = model.expected.kinds[column.name].name
    is_isolated = column_type != "time" and (group_ids == group_ids[index]).sum() == 1
    raw = np.random.default_rng(0).permutation(get_held_out(model).raw)
    observed = raw[~np.isnan(raw[:, index])]
    if column.categories:
        grid, counts, curves = _compute_partial_dependence(model, raw, index)
    elif is_isolated and len(np.unique(raw[:, index])) > 1:
        grid, counts, curves = _accumulate_local_effects(model, observed[:600], index)
    else:
        grid, counts, curves = _compute_binned_means(model, observed[:4000], index)

    # The spread compares only the shapes of the members' curves, not their offsets.
    scale = model.encoding.scaling.scale
    fractions = counts / counts.sum()
    offsets = (fractions @ curves)[:, None]
    shape, variance = compute_moments(model.ensembles, (curves - offsets) / scale)
    means = (compute_moments(model.ensembles, offsets)[0] + shape * scale).clip(*model.bounds)
    common = {"input": column.name, "kind": column_type, "alone": is_isolated}
    common |= {"at": decode_input(model, index, grid), "rows": fractions}
    pairs = zip(means.T, (np.sqrt(variance) * scale).T, strict=True)
    return to_json_value([common | {"mean": mean, "spread": std} for mean, std in pairs])


def _accumulate_local_effects(model: Regression, raw: np.ndarray, index: int) -> _Curves:
    """Move each row across its own bin only, and sum the mean changes (Apley and Zhu 2020)."""
    values = raw[:, index]
    quantiles = np.linspace(0.005, 0.995, _MAX_BINS + 1)
    grid = np.unique(np.quantile(values, quantiles, method="nearest"))
    grid = grid if len(grid) > 1 else np.unique(values)
    upper = np.searchsorted(grid, values).clip(1, len(grid) - 1)
    low = _predict_with_input(model, raw, index, grid[upper - 1])
    high = _predict_with_input(model, raw, index, grid[upper])
    steps = [(high - low)[:, upper == k].mean(1) for k in range(1, len(grid))]
    curves = np.cumsum([np.zeros_like(steps[0]), *steps], axis=0).swapaxes(0, 1)

    nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, values)
    offsets = (np.where((nearest == upper)[:, None], high, low) - curves[:, nearest]).mean(1)
    return grid, np.bincount(nearest, minlength=len(grid)), curves + offsets[:, None]


def _compute_binned_means(model: Regression, raw: np.ndarray, index: int) -> _Curves:
    """Average the predictions of the rows of `raw` in each quantile bin of the input at `index`."""
    values = raw[:, index]
    ranks = np.searchsorted(np.sort(values), values)
    row_bins = ranks * np.clip(len(raw) // 25, 4, _MAX_BINS) // len(raw)
    bins, counts = np.unique(row_bins, return_counts=True)
    predictions = _predict_with_input(model, raw, index, values)
    grid = np.array([np.median(values[row_bins == k]) for k in bins])
    return grid, counts, np.stack([predictions[:, row_bins == k].mean(1) for k in bins], 1)


def _compute_partial_dependence(model: Regression, raw: np.ndarray, index: int) -> _Curves:
    """Average the predictions with all rows set to each frequent level, missing included."""
    levels, counts = np.unique(raw[~(raw[:, index] < 0), index], return_counts=True)
    top = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    means = [_predict_with_input(model, raw[:128], index, level).mean(1) for level in levels[top]]
    return levels[top], counts[top], np.stack(means, 1)


def _predict_with_input(
    model: Regression, raw: np.ndarray, index: int, values: np.ndarray
) -> np.ndarray:
    """Return each member's predictions for `raw`, with the input at `index` set to `values`."""
    raw = raw.copy()
    raw[:, index] = values
    return model.encoding.decode(predict_members(model.ensembles, model.encoding.encode(raw)))
