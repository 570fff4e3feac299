"""Assign rows to cross-validation folds, keeping related rows together."""

from collections.abc import Iterable

import numpy as np

from jaxnn.errors import InputError, format_option
from jaxnn.tables.categories import find_level_indices
from jaxnn.tables.encoding import Columns

_MAX_DESIGN_POINTS = 12  # with so few distinct inputs, the model is used to predict those same ones


def compute_group_ids(inputs: Columns, groups: np.ndarray | None) -> np.ndarray:
    """Give one id to rows that have equal `inputs` or an equal value in `groups`."""
    input_ids = _assign_row_ids(hash_rows(inputs.values()))
    row_count = len(input_ids)
    if input_ids.max() < _MAX_DESIGN_POINTS:
        input_ids = np.arange(row_count)
    if groups is None:
        return input_ids

    from scipy.sparse import coo_array, csgraph

    group_ids = _assign_row_ids(hash_rows([groups]))
    edges = input_ids, group_ids + row_count
    graph = coo_array((np.ones(row_count), edges), (2 * row_count, 2 * row_count))
    joined_ids = _assign_row_ids(csgraph.connected_components(graph, directed=False)[1][input_ids])
    # If all groups share the same inputs, they would form a single component.
    max_size = max(row_count / 4, int(np.bincount(group_ids).max()))
    return joined_ids if np.bincount(joined_ids).max() <= max_size else group_ids


def assign_folds(group_ids: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each row's random fold index. There are no more folds than distinct `group_ids`."""
    sizes = np.bincount(group_ids)
    if len(sizes) < 3:
        raise InputError(f"{format_option('group')} needs at least 3 values; got {len(sizes)}.")
    # Assign groups round-robin by descending size, to balance the fold sizes.
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(sizes))
    ranks = shuffled[np.argsort(-sizes[shuffled], kind="stable")].argsort()
    return rng.permutation(min(fold_count, len(sizes)))[ranks[group_ids] % fold_count]


def hash_rows(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return a 64-bit hash of each row of `columns`."""
    hashes = np.zeros(1, np.uint64)
    for values in columns:
        if values.dtype == object:
            values = find_level_indices(sorted(set(values)), values)
        values = values.astype(float)
        bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
        hashes = (hashes ^ bits) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _assign_row_ids(keys: np.ndarray) -> np.ndarray:
    """Number the distinct `keys` from 0, in order of first appearance."""
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[inverse]
