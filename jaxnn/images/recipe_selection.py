"""Measure the properties of an image set that determine which augmentations suit it."""

import numpy as np

from jaxnn.arrays import subsample_rows


def is_handwriting(images: np.ndarray) -> bool:
    """Return whether `images` are thin strokes on a uniform background, and not photographs."""
    grey = _to_greyscale(subsample_rows(images, 300))
    border = np.concatenate([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], axis=1)
    contrast = abs(grey - np.median(border, axis=1)[:, None, None])
    contrast /= contrast.max((1, 2), keepdims=True) + 1e-9
    side = max(1, round(min(grey.shape[1:]) / 4))
    windows = np.lib.stride_tricks.sliding_window_view(contrast > 0.15, (side, side), (1, 2))
    solid_fraction = windows[:, :: side // 8 + 1, :: side // 8 + 1].all((3, 4)).mean((1, 2))
    return bool(np.median((contrast < 0.1).mean((1, 2))) > 0.4 and np.median(solid_fraction) < 0.06)


def is_mirror_symmetric(images: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether `images` show that each class resembles its mirror image, unlike digits.

    A class's mean edge features must be far closer to their mirror image than to other classes'.
    """
    grey = _to_greyscale(subsample_rows(images, 5000))
    labels = subsample_rows(labels, 5000)
    masks = [labels == label for label in np.flatnonzero(np.bincount(labels) >= 4)]
    if len(masks) < 2:
        return False
    edges = _compute_edge_features(grey)
    antisymmetric = (edges - _compute_edge_features(grey[:, :, ::-1])) / 2
    separation = np.mean([_estimate_squared_mean(edges[mask] - edges.mean(0))[0] for mask in masks])
    asymmetry, noise = np.transpose([_estimate_squared_mean(antisymmetric[mask]) for mask in masks])
    is_mean_symmetric = asymmetry.mean() + noise.mean() / 2 < 0.1 * separation
    return bool(is_mean_symmetric and (asymmetry - noise < 0.15 * separation).all())


def _estimate_squared_mean(rows: np.ndarray) -> tuple[float, float]:
    """Return ‖mean of `rows`‖² without the bias from sampling noise, and that bias."""
    noise = rows.var(0, ddof=1).sum() / len(rows)
    return (rows.mean(0) ** 2).sum() - noise, noise


def _compute_edge_features(grey: np.ndarray) -> np.ndarray:
    """Return the normalized gradient magnitudes of `grey` in 6 directions, in 4×4 cells."""
    padded = np.pad(grey, [(0, 0), (1, 1), (1, 1)], "edge")
    dy = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    dx = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
    offsets = (np.linspace(0, 3, side) - np.arange(4)[:, None] for side in grey.shape[1:])
    row_weights, column_weights = ((1 - abs(offset)).clip(0).astype("f") for offset in offsets)
    angles = np.linspace(0, np.pi, 6, endpoint=False, dtype="f")
    gradients = (abs(np.cos(angle) * dx + np.sin(angle) * dy) for angle in angles)
    pooled = np.stack([row_weights @ gradient @ column_weights.T for gradient in gradients], -1)
    edges = (pooled - pooled.mean(-1, keepdims=True)).reshape(len(grey), -1)
    return edges / (np.linalg.norm(edges, axis=1, keepdims=True) + 1e-9)


def _to_greyscale(images: np.ndarray) -> np.ndarray:
    return images.reshape(*images.shape[:3], -1).mean(3, dtype=np.float32)
