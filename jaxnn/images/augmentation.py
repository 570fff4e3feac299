"""Augmentation and normalization: uint8 pixels to network input, inside the compiled step."""

import itertools
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn import kernels
from jaxnn.arrays import pad_to_multiple, subsample_rows
from jaxnn.images.config import Distortion
from jaxnn.networks import Network, Params, Weights
from jaxnn.training.step import Prepare

_GROUP_SIZE = 16  # Images in a group share one warp, which makes resampling cheap.


def scale_pixels(key: Array, pixels: Array) -> Array:
    """Divide `pixels` by 255. `key` is unused."""
    return pixels.astype(jnp.float32) / 255


@dataclass(frozen=True)
class Distort:
    """A `prepare` that scales pixels, then warps them: affine plus elastic (Simard et al. 2003).

    Args:
        distortion: The magnitudes of the random warp. Each 16 images share one warp.
    """

    distortion: Distortion

    def __call__(self, key: Array, pixels: Array) -> Array:
        count, height, width = pixels.shape[:3]
        groups = pad_to_multiple(scale_pixels(key, pixels), _GROUP_SIZE)
        groups = groups.reshape(-1, _GROUP_SIZE, height, width, pixels[0, 0, 0].size)
        positions = self.sample_positions(key, len(groups), height, width)
        warped = kernels.resample_images(groups, positions)
        if self.distortion.erase:  # DeVries and Taylor 2017
            centers = jax.random.uniform(jax.random.fold_in(key, 1), (2, len(groups), 1, 1, 1, 1))
            grid = (np.indices((height, width)) + 0.5) / np.reshape([height, width], (2, 1, 1))
            distances = abs(grid[:, None, None, :, :, None] - centers)
            is_erased = (distances < self.distortion.erase / 2).all(0)
            warped = jnp.where(is_erased, groups[0].mean((0, 1, 2)), warped)
        return warped.reshape(-1, *pixels.shape[1:])[:count]

    def sample_positions(self, key: Array, count: int, height: int, width: int) -> Array:
        """Draw `count` warps. Return each pixel's source row and column, as (2, pixels, count)."""
        std = self.distortion
        sides = np.array([height, width])[:, None]
        grid = np.indices((height, width)).reshape(2, -1)
        y, x = (grid + 0.5) / sides - 0.5
        zero = 0 * x

        # Each mode is a displacement field (dy, dx). A warp is a random combination of the modes.
        modes = [(std.turn * x, -std.turn * y), (zero, std.shear * y)]
        modes += [(std.stretch * y, zero), (zero, std.stretch * x)]
        modes += [(zero + std.shift, zero), (zero, zero + std.shift)]
        spacing = 1 / (std.knots - 1)
        for knot_y, knot_x in itertools.product(np.linspace(-0.5, 0.5, std.knots), repeat=2):
            gaussian = std.elastic * np.exp(-((y - knot_y) ** 2 + (x - knot_x) ** 2) / spacing**2)
            modes += [(gaussian, zero), (zero, gaussian)]

        basis = np.moveaxis(np.array(modes) * sides, 0, -1).astype(np.float32)
        coefficients = jax.random.normal(key, (len(modes), count), jnp.float32)
        rows, columns = grid[..., None].astype(np.float32) + basis @ coefficients
        is_flipped = std.mirror and jax.random.bernoulli(jax.random.fold_in(key, 2), shape=(count,))
        return jnp.stack([rows, jnp.where(is_flipped, width - 1 - columns, columns)])


@dataclass(frozen=True, kw_only=True)
class Preprocessor:
    """The `prepare` of an experiment: `augment`, then normalization.

    If all inputs are positive, a step moves all weights of a unit in one direction, and can
    deactivate it permanently. Normalization is affine, so it folds into the saved weights:

        W · (x − mean) · gain + b  =  (gain · W) · x + (b − gain · W · mean)
    """

    augment: Prepare  # returns floats from 0 to 1, or uint8
    mean: tuple[float, ...] = (0.0,)  # per channel
    gain: float = 1.0

    def __call__(self, key: Array, pixels: Array) -> Array:
        x = self.augment(key, pixels)
        return self.normalize_pixels(scale_pixels(key, x) if x.dtype == jnp.uint8 else x)

    def normalize_pixels(self, x: Array) -> Array:
        """Return (x − mean) · gain."""
        is_identity = self.mean == (0.0,) and self.gain == 1
        return x if is_identity else (x - np.array(self.mean, np.float32)) * np.float32(self.gain)

    def fit_normalization(self, images: np.ndarray) -> Self:
        """Estimate `mean` and `gain` from uint8 `images`."""
        pixels = subsample_rows(images, 2000).reshape(-1, images[0, 0, 0].size) / 255
        mean = pixels.mean(0).round(3)
        std = max(float((pixels - mean).std()), 0.01)
        return replace(self, mean=tuple(mean.tolist()), gain=round(1 / std, 1))

    def fold_params(self, net: Network, params: Params) -> Params:
        """Convert `params`, stacked or not, from normalized to unnormalized inputs of `net`."""
        layers = []
        for inputs, (w, b) in zip(net.layer_inputs, params, strict=True):
            for columns in (item.weight_columns for item in inputs if item.source == 0):
                mean = np.resize(self.mean, columns.stop - columns.start)
                w = np.array(w)
                w[..., columns] *= self.gain
                b = b - w[..., columns] @ mean.astype(w.dtype)
            layers.append(Weights(w, b))
        return tuple(layers)

    def unfold_params(self, net: Network, params: Params) -> Params:
        """Invert `fold_params`."""
        mean = tuple(-self.gain * value for value in self.mean)
        return replace(self, mean=mean, gain=1 / self.gain).fold_params(net, params)
