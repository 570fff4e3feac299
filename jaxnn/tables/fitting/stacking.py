"""Weight the member types by their out-of-fold errors."""

import numpy as np

from jaxnn.tables.fitting.fold_data import OutOfFoldBatch


def fit_stacking_weights(outputs: np.ndarray, batch: OutOfFoldBatch) -> tuple[np.ndarray, ...]:
    """Return the (members, targets) weights of `outputs`, and the stacked prediction of `batch`."""
    runs = np.unique(batch.run)
    if len(runs) == 1:  # a single network: the linear member is only a baseline
        return np.outer([0, 1], np.ones(batch.y.shape[1])), outputs[1]
    errors = batch.compute_errors(outputs)
    stacked = np.empty(outputs.shape[1:])
    for in_fold in (batch.run == run for run in runs):
        weights = solve_convex_weights(errors[:, ~in_fold])  # fitted on the other folds
        stacked[in_fold] = (weights[:, None] * outputs[:, in_fold]).sum(0)
    return solve_convex_weights(errors), stacked


def solve_convex_weights(errors: np.ndarray) -> np.ndarray:
    """Return (members, targets) weights that sum to 1 and minimize the combined `errors`."""
    from scipy.optimize import nnls

    columns = []
    for matrix in np.moveaxis(np.nan_to_num(errors, nan=1e9), 2, 0):
        # Downweight the few rows on which the members disagree widely, or those would dominate.
        spread = matrix.std(0)
        matrix = matrix / (spread / (np.quantile(spread, 0.9) or np.inf)).clip(1)
        # The constraint Σ weights = 1, as one more equation, shrinks all weights equally.
        matrix = matrix / (np.linalg.norm(matrix, axis=1).min() or 1)
        rhs = np.append(np.zeros(matrix.shape[1]), 1)
        weights, _ = nnls(np.vstack([matrix.T, np.ones(len(matrix))]), rhs)
        weights[weights < 0.02 * weights.sum()] = 0  # not worth the prediction time
        columns.append(weights / weights.sum())
    return np.transpose(columns)
