"""Permutation importance: the increase in validation RMSE when an input is shuffled (Breiman 2001).

Permuting an input that others nearly determine would create impossible rows, on which the error
is meaningless. Such collinear inputs are permuted as a group, and the increase is apportioned.
"""

from dataclasses import dataclass

import numpy as np

from jaxnn.tables.ensemble import predict_out_of_fold
from jaxnn.tables.fitting.evaluation import compute_rmse
from jaxnn.tables.model import Regression, get_held_out
from jaxnn.tables.reports.schema import ImportanceGroup

_COLLINEAR_R2 = 0.9  # the R² of an input on the others above which it is grouped with them


@dataclass(frozen=True, kw_only=True)
class Importance:
    group_ids: np.ndarray  # (inputs,): equal for collinear inputs
    rmse_increase: np.ndarray  # (inputs, targets): each input's part of its group's RMSE increase

    def rank_groups(self, names: list[str], target: int) -> list[ImportanceGroup]:
        """List the groups, and their inputs by `names`, by descending importance for `target`."""
        increases = self.rmse_increase[:, target]
        order = np.argsort(-increases, kind="stable")
        groups = []
        for group_id in np.argsort(-np.bincount(self.group_ids, increases), kind="stable"):
            inputs = {names[j]: increases[j] for j in order[self.group_ids[order] == group_id]}
            label = " and ".join(inputs)
            if len(inputs) > 2:
                label = f"{next(iter(inputs))} and {len(inputs) - 1:,} correlated inputs"
            groups.append(ImportanceGroup(label=label, rise=sum(inputs.values()), inputs=inputs))
        return groups


def compute_importance(model: Regression) -> Importance:
    """Compute the permutation importance of each input of `model`, on its validation rows."""
    held_out = get_held_out(model)
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(held_out.x))[:2000]
    is_numeric = [bool(column.terms) for column in model.encoding.inputs]
    offsets = [features.start for features in model.encoding.get_feature_slices()]
    z = _normalize_columns(held_out.x[rows][:, offsets] * is_numeric)
    group_ids = _group_collinear_columns(z)
    feature_groups = group_ids.repeat([column.feature_count for column in model.encoding.inputs])

    candidates = np.arange(group_ids.max() + 1)
    if len(candidates) > 1000:  # each costs a full pass, so keep only the most correlated
        correlations = abs(z.T @ _normalize_columns(held_out.predicted[rows])).max(1)
        candidates = np.argsort(-np.bincount(group_ids, correlations))[:100]
    rows = rows[: max(200, 30_000 // len(candidates))]
    x = held_out.x[rows]
    actual = held_out.actual[rows]

    def predict_rows(features: np.ndarray) -> np.ndarray:
        folds = np.resize(held_out.fold[rows], len(features))
        return model.to_target_units(predict_out_of_fold(model.ensembles, features, folds))

    baseline = predict_rows(x)
    increases = np.zeros((len(group_ids), actual.shape[1]))
    permuted = x[rng.permutation(len(x))]
    for batch in np.array_split(candidates, 1 + len(candidates) * x.size // 2**23):
        features = np.vstack([np.where(feature_groups == k, permuted, x) for k in batch])
        for k, predicted in zip(batch, np.split(predict_rows(features), len(batch)), strict=True):
            fractions = _compute_fractions(z[: len(x), group_ids == k], baseline - predicted)
            increase = compute_rmse(actual, predicted) - compute_rmse(actual, baseline)
            increases[group_ids == k] = fractions * increase
    return Importance(group_ids=group_ids, rmse_increase=increases)


def _group_collinear_columns(z: np.ndarray) -> np.ndarray:
    """Return a group id for each column of `z`, shared with the columns that determine it."""
    from scipy.sparse import coo_array, csgraph

    neighbour_count = min(64, len(z) // 10, z.shape[1] - 1)
    edges = [(0, 0)]
    for start in range(0, z.shape[1], 256):
        for j, correlations in enumerate(z[:, start : start + 256].T @ z, start):
            neighbours = np.argsort(-abs(correlations))
            neighbours = neighbours[neighbours != j][:neighbour_count]
            r = correlations[neighbours]
            gram = z[:, neighbours].T @ z[:, neighbours] + 1e-4 * np.eye(neighbour_count)
            coefficients = np.linalg.solve(gram, r)
            if coefficients @ r > _COLLINEAR_R2:
                edges += [(j, k) for k in neighbours[(abs(coefficients) > 0.3) | (r**2 > 0.8)]]
    graph = coo_array((np.ones(len(edges)), np.transpose(edges)), (z.shape[1],) * 2)
    return csgraph.connected_components(graph, directed=False)[1]


def _compute_fractions(z: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Apportion `change` to the columns of `z`, by its squared correlation with each, whitened.

    Of all uncorrelated bases, this one is the closest to the inputs (Zuber and Strimmer 2011).
    """
    u, singular_values, vt = np.linalg.svd(z, full_matrices=False)
    is_kept = singular_values > 1e-4 * singular_values[0]
    squares = (vt[is_kept].T @ (u[:, is_kept].T @ _normalize_columns(change))) ** 2 + 1e-12
    return squares / squares.sum(0)


def _normalize_columns(x: np.ndarray) -> np.ndarray:
    """Give each column of `x` mean 0 and norm 1, so that dot products are correlations."""
    x = x - x.mean(0, dtype=float)
    x /= abs(x).max(0).clip(1e-300)
    return x / np.linalg.norm(x, axis=0).clip(1)
