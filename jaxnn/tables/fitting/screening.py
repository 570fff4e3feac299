"""A cheap regression, to test on held-out rows whether a column adds to the other inputs."""

import itertools

import numpy as np

from jaxnn.tables.encoding import Columns, to_days
from jaxnn.tables.fitting.cross_validation import assign_folds, compute_group_ids


def expand_inputs(inputs: Columns, row_count: int) -> np.ndarray:
    """Return the terms (rows, terms) of `inputs`: a constant, lines, products, then curves."""
    lines = [np.ones(row_count)]
    curves = []
    for values in inputs.values():
        _, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
        x = np.ma.masked_invalid(ranks if values.dtype == object else to_days(values))
        lines.append((x.anom() / abs(x.anom()).max()).filled(0))
        if len(lines) < 25:
            curves += [ranks, *np.cos(np.outer(range(1, 7), np.pi * ranks / len(counts)))]
            curves += [ranks == level for level in np.flatnonzero(counts > 2 + row_count / 50)]
    products = [a * b for a, b in itertools.combinations_with_replacement(lines[1:13], 2)]
    return np.column_stack(lines + products + curves)


def select_terms(terms: np.ndarray, y: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Select `terms` forward, for `y` of `count` independent rows. Also return the residuals."""
    selected = [0]  # the constant
    remainders = np.column_stack([y, terms])  # orthogonal to the selected terms
    while True:
        axis = remainders[:, 1 + selected[-1]]
        remainders -= np.outer(axis, axis @ remainders / (axis @ axis))
        squares = np.einsum("ij,ij->j", remainders, remainders) + 1e-9
        gains = (remainders[:, 0] @ remainders[:, 1:]) ** 2 / squares[1:] / squares[0]
        if gains.max() * count < 2 * np.log(2 * len(gains)) or len(selected) > min(count / 4, 30):
            return terms[:, selected], remainders[:, 0]
        selected.append(int(gains.argmax()))


def has_held_out_gain(
    column: np.ndarray, others: Columns, y: np.ndarray, groups: np.ndarray | None
) -> bool:
    """Return whether a function of `column`, alone or times a term of `others`, lowers the error.

    It must also beat the same function of a decoy: the values of `column`, in the order that
    `others` predict. The row numbers of a file sorted by its inputs are no better than that.
    """
    terms = expand_inputs(others, len(y))
    ranks = column.argsort().argsort()
    # Adjacent duplicates would predict each other, so they share a fold.
    keys = {"inputs": compute_group_ids(others, None), "block": ranks // 16}
    group_ids = compute_group_ids(keys, groups)
    fold = assign_folds(group_ids, 6, seed=0)
    count = compute_group_ids(keys, None).max() + 1
    design, residuals = select_terms(terms, y, count)
    confounders, rank_residuals = select_terms(terms, ranks, count)
    decoy = ranks - rank_residuals + np.random.default_rng(0).random(len(y)) / 1000  # breaks ties
    factors = np.hstack([terms[:, : min(count // 5, 50)], design[:, 1:] - design[:, 1:].mean(0)])
    design = np.hstack([design, confounders])

    def compute_losses(ranks: np.ndarray) -> np.ndarray:
        line = (np.sort(column)[ranks] - column.mean()) / column.std()
        waves = np.cos(np.outer(range(2, min(count // 15 + 3, 10)), np.pi * ranks / len(y)))
        # The residual of the preceding row reveals an effect that is too fast for the waves.
        previous = ranks.argsort()[ranks - 1]
        lagged = ((group_ids != group_ids[previous]) * residuals[previous])[:, None]
        added = [curve[:, None] * factors for curve in (line, *waves)]
        added.append(lagged * factors[previous] * factors)
        return _compute_held_out_losses(design, added, y, fold)

    losses = compute_losses(ranks)
    # A gain must be significant and over 2%. With few rows nothing is significant, so 25% also
    # counts, or 5% for the first term, the plain line.
    limits = 0.02, np.where(np.arange(losses.shape[1]), 0.25, 0.05)
    is_better = np.ones(losses.shape[1], bool)
    baseline = _compute_held_out_losses(design, [np.zeros(len(y))], y, fold)
    for reference in baseline, compute_losses(decoy.argsort().argsort()):
        gains = np.array([np.bincount(group_ids, gain) for gain in (reference - losses).T])
        gains /= reference.sum(0)[:, None] + 1e-9
        is_better &= gains.sum(1) > np.clip(2 * np.linalg.norm(gains, axis=1), *limits)
    return bool(is_better.any())


def _compute_held_out_losses(
    design: np.ndarray, added: list[np.ndarray], y: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """Return the squared errors of least squares on `design` plus each column of `added`."""
    columns = np.column_stack([y, *added])
    errors = np.empty_like(columns[:, 1:])
    for train in (fold != index for index in np.unique(fold)):
        remainders = columns - design @ (np.linalg.pinv(design[train], 1e-10) @ columns[train])
        x = remainders[train, 1:]
        slopes = remainders[train, 0] @ x / (np.einsum("ij,ij->j", x, x) + 1e-9)
        errors[~train] = remainders[~train, :1] - slopes * remainders[~train, 1:]
    return errors**2
