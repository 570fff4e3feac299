"""Fixed feature maps that ease training, and are folded into the network's weights afterwards.

*Whitening* decorrelates the inputs. Without it, gradient descent is slow to find a small
difference between two correlated inputs.

*Soft bins* let a network follow sharp changes, as trees do. Each input is split at its
quantiles, and every bin gets a tanh that rises across it: a smooth form of the
piecewise-linear encoding of Gorishniy, Rubachev and Babenko (2022).
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from jaxnn.arrays import pad_to_multiple, subsample_rows
from jaxnn.networks import Dense, Network, Params, Weights
from jaxnn.networks.activations import tanh
from jaxnn.tables.applicability_domain import compute_principal_axes, compute_whitening
from jaxnn.tables.fitting.config import MemberRecipe
from jaxnn.tables.fitting.fold_data import FoldData


@dataclass(frozen=True, kw_only=True)
class FeatureMap:
    """[x, bins] · projection − offset, where bins = tanh(slopes · (x[columns] − midpoints))."""

    columns: np.ndarray
    midpoints: np.ndarray
    slopes: np.ndarray
    projection: np.ndarray  # (runs or 1, inputs + bins, features)
    offset: np.ndarray | float = 0.0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map `x` of shape (runs or 1, rows, inputs) to features."""
        bins = np.tanh((x.take(self.columns, axis=2) - self.midpoints) * self.slopes)
        return np.concatenate([x, bins], axis=2) @ self.projection - self.offset

    def fold_into(self, net: Network, params: Params) -> tuple[Network, Params]:
        """Convert `net` and its stacked `params` from reading features to reading inputs."""
        w, b = params[0]
        input_size = self.projection.shape[1] - len(self.columns)
        params = (Weights(w @ self.projection.mT, b - (w * self.offset).sum(-1)), *params[1:])
        if not len(self.columns):
            return Network((input_size,), net.layers), params
        bin_layer = Dense(len(self.columns), activation=tanh)
        layers = [bin_layer, replace(net.layers[0], sources=(0, 1)), *net.layers[1:]]
        bin_w = (self.columns[:, None] == np.arange(input_size)) * self.slopes[:, None]
        bin_b = -self.slopes * self.midpoints
        bins = Weights(np.stack([bin_w] * len(w)), np.stack([bin_b] * len(w)))
        return Network((input_size,), layers), (bins, *params)


def fit_feature_map(data: FoldData, recipe: MemberRecipe) -> FeatureMap:
    """Fit the whitening and the soft bins that `recipe` specifies."""
    from scipy.linalg import block_diag

    x = subsample_rows(data.x[0], 20_000)
    # Of a column with two forms, a network reads either the transformed or the linear one.
    is_used = ~data.is_linear_only
    if not recipe.skew_transform:
        is_transformed = np.roll(data.is_linear_only, 1) & (data.operations != "clip")
        is_used = (is_used | np.roll(is_transformed, -1)) & ~is_transformed
    inputs = np.flatnonzero(is_used)
    is_wide = len(inputs) > len(data.y)
    is_continuous = np.isin(data.operations, ["line", "asinh", "clip", "target_encoding"])
    binned = np.flatnonzero(is_used & is_continuous & (not is_wide))
    binned_count = max(len(binned), 1)
    count = min(recipe.bin_count, max(recipe.max_bins // binned_count, min(4, 512 // binned_count)))
    # A time column carries much information, so it gets four times the bins.
    counts = np.where(data.operations[binned] == "clip", 4 * count, count)
    columns, midpoints, slopes = _fit_soft_bins(x, binned, counts)

    if is_wide:
        projection = _reduce_dimensions(data, inputs)
    else:
        projection = np.eye(len(is_used))[:, inputs]
        if recipe.whitening is not None:
            projection = projection @ compute_whitening(x[:, inputs], recipe.whitening, len(inputs))
        heights = recipe.bin_height * np.eye(len(columns))
        if recipe.differenced_bins:
            heights -= np.roll(heights, 1, axis=0) * (columns[:, None] == columns)
        projection = block_diag(projection, heights).astype(np.float32)[None]
    result = FeatureMap(columns=columns, midpoints=midpoints, slopes=slopes, projection=projection)
    if is_wide or recipe.method != "muon":
        return result
    # Zero features round up the width, so that tables share a compiled loop.
    result = replace(result, projection=pad_to_multiple(projection, 64 if len(columns) else 32, 2))
    return replace(result, offset=result(subsample_rows(x, 2000)[None])[0].mean(0))


def _fit_soft_bins(x: np.ndarray, inputs: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each bin's column, midpoint and slope. A binary input needs no bins."""
    bins = []
    for column, count in zip(inputs, counts, strict=True):
        edges = np.quantile(x[:, column], np.linspace(0, 1, count + 1), method="nearest")
        edges = np.unique(edges.round(3))  # a narrower bin would amplify rounding noise
        if len(edges) > 2:
            for low, high in itertools.pairwise(edges):
                bins.append((column, (low + high) / 2, 2 / (high - low)))
    columns, midpoints, slopes = np.array(bins, np.float32).reshape(-1, 3).T
    return columns.astype(int), midpoints, slopes


def _reduce_dimensions(data: FoldData, inputs: np.ndarray) -> np.ndarray:
    """Project onto the first principal axes, and each run's `inputs` most correlated with y.

    With all the axes, the training rows could be reconstructed from the weights.
    """
    variances, axes = compute_principal_axes(data.x[0][:, inputs])
    count = min(len(data.y) // 4, 24)
    projection = np.zeros((len(data.training), data.x.shape[2], 2 * count), np.float32)
    projection[:, inputs, :count] = axes[:, :count] / np.sqrt(variances[:count].mean())
    for run, mask in enumerate(data.training):
        x = data.x[run % len(data.x)][mask][:, inputs]
        covariances = np.abs((x - x.mean(0)).T @ (data.y * data.weights)[mask]).max(1)
        projection[run, inputs[covariances.argsort()[-count:]], count + np.arange(count)] = 1
    return projection
