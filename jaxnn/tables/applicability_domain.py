"""The applicability domain: a row can be in range for every input, yet far from all data."""

from dataclasses import dataclass

import numpy as np

from jaxnn.arrays import subsample_rows
from jaxnn.formatting import with_compact_repr
from jaxnn.tables.encoding import ArrayT

_MIN_CLUSTER_SIZE = 8  # so that a saved centre discloses no training row


@with_compact_repr
@dataclass(frozen=True, kw_only=True)
class Domain:
    """A union of unit balls around cluster centres, in whitened feature space."""

    whitening: np.ndarray  # (features, axes)
    centres: np.ndarray  # (centres, axes)

    def compute_distance(self, x: ArrayT) -> ArrayT:
        """Return the distance from each row of the features `x` to the nearest centre."""
        squared_distances = _compute_squared_distances(x @ self.whitening, self.centres)
        return squared_distances.min(1).clip(1e-12) ** 0.5


def _compute_squared_distances(points: ArrayT, centres: np.ndarray) -> ArrayT:
    return (points**2).sum(1, keepdims=True) - 2 * points @ centres.T + (centres**2).sum(1)


def fit_domain(x: np.ndarray, is_used: np.ndarray, rng: np.random.Generator) -> Domain:
    """Fit a domain by k-means to the distinct rows of `x`, on the features where `is_used`."""
    x = subsample_rows(x, 10_000).astype(float)
    # With few rows, a full set of axes would disclose them, and underestimate some variances.
    rank = is_used.sum() if is_used.sum() <= min(64, len(x) / 3) else min(32, len(x) // 4)
    used_whitening = compute_whitening(x[:, is_used], ridge=0.01 + rank / len(x), max_rank=rank)
    whitening = np.zeros((len(is_used), used_whitening.shape[1]))
    whitening[is_used] = used_whitening

    points = np.unique(x @ whitening, axis=0)
    centres = points[rng.permutation(len(points))[: np.clip(len(points) // 40, 1, 32)]]
    for _ in range(10):
        nearest = _compute_squared_distances(points, centres).argmin(1)
        clusters = np.flatnonzero(np.bincount(nearest) >= min(_MIN_CLUSTER_SIZE, len(points)))
        centres = np.array([points[nearest == cluster].mean(0) for cluster in clusters])
    distances = Domain(whitening=whitening, centres=centres).compute_distance(x)
    radius = 1.15 * np.quantile(distances, 0.99, method="higher")
    return Domain(whitening=whitening / radius, centres=centres / radius)


def compute_principal_axes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances, descending, and the axes, as columns, of the centred rows `x`."""
    x = x.astype(float)
    if len(x) < x.shape[1]:
        _, singular_values, axes = np.linalg.svd(x, full_matrices=False)
        return singular_values**2 / len(x), axes.T
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    return variances[::-1].clip(0), axes[:, ::-1]


def compute_whitening(x: np.ndarray, ridge: float, max_rank: int) -> np.ndarray:
    """Return M such that `x` · M has identity covariance, on at most `max_rank` principal axes.

    `ridge` is added to each variance, so that an axis of near-zero variance is not amplified.
    """
    variances, axes = compute_principal_axes(subsample_rows(x, 20_000))
    scales = np.where(variances > 1e-8 - ridge / 100, (variances + ridge) ** -0.5, 0)
    return (axes * scales)[:, :max_rank] if max_rank < x.shape[1] else axes * scales @ axes.T
