"""Plot the learned weights of each unit, projected into the pixels of the input."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from numpy.typing import NDArray

from jaxnn.connections import DenseConnection, SharedConnection
from jaxnn.errors import InputError
from jaxnn.networks import Dense, Network, Params
from jaxnn.plotting import NotebookFigure, create_figure

_MAX_PANEL_PIXELS = 230  # More field pixels across one panel would be too small to read.


def fields(net: Network, params: Params, initial: Params | None = None) -> NotebookFigure:
    """Plot the weights of each map by position, or of the first layer if there are no maps.

    A deeper unit is projected into the input through the matrices of the layers below.

    Args:
        net, params: The network and its parameters.
        initial: The parameters before training, to plot the change.
    """
    if len(net.input_shape) == 1:
        raise InputError(f"`net` must take images; got input shape {net.input_shape}.")
    maps = [k for k, layer in enumerate(net.layers) if not isinstance(layer, Dense)][:4] or [0]
    weights = [np.asarray(w) for w, _ in params]
    formulas = ["W"] * len(params)
    for k, (initial_w, _) in enumerate(initial or ()):
        weights[k], formulas[k] = _remove_initial(weights[k], np.asarray(initial_w))
    figure, axes = create_figure(6.2 * len(maps), 7, columns=len(maps))
    for ax, k in zip(axes, maps, strict=True):
        units, description = _select_units(net, k, weights[k])
        patches = _crop_projections(net, k, weights, units.ravel())
        patches = patches.reshape(*units.shape, *patches.shape[1:])
        _draw_patches(ax, patches, is_rgb=net.input_shape[2:] == (3,))
        is_deep = any(item.source for item in net.layer_inputs[k])
        suffix = ", projected into the input" if is_deep else ""
        ax.set_title(f"Layer {k + 1}: {formulas[k]}{suffix}\n{description}")
    return figure


def _remove_initial(w: NDArray, w0: NDArray) -> tuple[NDArray, str]:
    """Subtract the least-squares multiple of `w0`. After weight decay, all of it adds noise."""
    factor = round(float(np.clip(np.vdot(w, w0) / (np.vdot(w0, w0) or 1), 0, 1)), 1)
    return w - factor * w0, {0.0: "W", 1.0: "W − W₀"}.get(factor, f"W − {factor} W₀")


def _select_units(net: Network, k: int, w: NDArray) -> tuple[NDArray, str]:
    """Return the (rows, columns, channels) unit indices to plot for layer `k`, and a subtitle."""
    layer = net.layers[k]
    norms = np.linalg.norm(w, axis=1)
    patch_side = max(_crop_projections(net, k, [], np.array([0])).shape[1:3])
    patches_per_row = max(2, min(_MAX_PANEL_PIXELS // patch_side, 32))
    if isinstance(layer, Dense) or layer.shared:
        units = np.argsort(-norms, kind="stable")[: min(patches_per_row, 8) ** 2]
        return units[None, None], f"{len(units)} of {len(w):,} kernels, by descending norm"

    height, width, channels = (*layer.shape, 1)[:3]
    top_count = min(channels, 9 if patches_per_row >= 12 else 4)
    max_side = min(14, patches_per_row // math.ceil(math.sqrt(top_count)))
    rows = np.linspace(0, height - 1, min(height, max_side)).round().astype(int)
    columns = np.linspace(0, width - 1, min(width, max_side)).round().astype(int)
    units = np.arange(len(w)).reshape(height, width, channels)[rows][:, columns]
    order = np.argsort(-norms[units], kind="stable")[..., :top_count]
    prefix = f"{len(rows)}×{len(columns)} of " if max_side < max(height, width) else ""
    suffix = f", top {top_count} of {channels} channels by norm" if top_count < channels else ""
    return np.take_along_axis(units, order, 2), f"{prefix}{height}×{width} positions{suffix}"


def _crop_projections(net: Network, k: int, weights: list[NDArray], units: NDArray) -> NDArray:
    """Return (units, height, width, channels): the projections, cropped to receptive fields."""
    ones = [np.ones(shape, np.float32) for shape in net.weight_shapes[: k + 1]]
    in_field = _project_units(net, k, ones, units) != 0
    images = _project_units(net, k, weights or ones, units)
    crops = []
    for mask in np.any(in_field, (2, 3)), np.any(in_field, (1, 3)):
        start = mask.argmax(1)
        size = (mask.shape[1] - mask[:, ::-1].argmax(1) - start).max()
        crops.append(np.minimum(start, mask.shape[1] - size)[:, None] + np.arange(size))
    return images[np.arange(len(units))[:, None, None], crops[0][:, :, None], crops[1][:, None]]


def _project_units(net: Network, k: int, weights: list[NDArray], units: NDArray) -> NDArray:
    """Multiply the rows `units` of layer `k` by the matrices below. SciPy avoids compilation."""
    from scipy.sparse import csr_array

    one_hot = np.ones(len(units), np.float32), (np.arange(len(units)), units)
    projections = {k + 1: csr_array(one_hot, (len(units), math.prod(net.shapes[k + 1])))}
    for j in (j for j in reversed(range(k + 1)) if j + 1 in projections):
        for item in net.layer_inputs[j]:
            matrix = weights[j][:, item.weight_columns]
            connection = item.connection
            if not isinstance(connection, DenseConnection):
                local = connection.local if isinstance(connection, SharedConnection) else connection
                indices = local.input_indices
                row_starts = np.arange(len(indices) + 1) * matrix.shape[1]
                entries = np.resize(matrix, indices.size), indices.ravel(), row_starts
                matrix = csr_array(entries, (len(indices), local.source_size))
            product = csr_array(projections[j + 1] @ matrix)
            projections[item.source] = projections.get(item.source, 0) + product
    return projections[0].toarray().reshape(len(units), *net.input_shape[:2], -1)


def _draw_patches(ax: Axes, patches: NDArray, is_rgb: bool) -> None:
    """Draw `patches` of shape (rows, columns, units, height, width, channels)."""
    patches = patches if is_rgb else patches.mean(5, keepdims=True)
    peaks = abs(patches).max((3, 4, 5), keepdims=True)
    patches = patches / np.maximum(peaks, np.median(peaks) / 2 + 1e-30)  # Dead units stay faint.

    planes = np.moveaxis(patches, 5, 0)
    pixels_per_row = planes.shape[2] * math.ceil(math.sqrt(planes.shape[3])) * planes.shape[5]
    zoom = max(2, 800 // pixels_per_row)  # Upsample, so that the margins are thin.
    positions = make_mosaic(make_grid(planes.repeat(zoom, 4).repeat(zoom, 5)), margin=2)
    image = np.moveaxis(make_mosaic(positions, margin=5 if planes.shape[3] == 1 else 8), 0, 2)
    if is_rgb:
        ax.imshow(np.nan_to_num(image / 2 + 0.5, nan=1))
    else:
        ax.imshow(image[..., 0], colormaps["RdBu_r"].with_extremes(bad="0.55"), vmin=-1, vmax=1)
    ax.set_axis_off()
    legend = "Grey is zero" if is_rgb else "Red is positive, blue negative"
    ax.text(0.5, -0.01, f"{legend}; scaled per unit", transform=ax.transAxes, ha="center", va="top")


def make_grid(patches: NDArray) -> NDArray:
    """Arrange `patches` (..., n, height, width) as (..., rows, columns, height, width)."""
    *batch, count, height, width = patches.shape
    columns = math.ceil(math.sqrt(count))
    padding = np.full((*batch, -count % columns, height, width), np.nan)
    return np.concatenate([patches, padding], -3).reshape(*batch, -1, columns, height, width)


def make_mosaic(patches: NDArray, margin: int = 1) -> NDArray:
    """Join a grid of `patches` into one image, with `margin` NaN pixels between them."""
    pad_widths = [(0, 0)] * (patches.ndim - 2) + [(0, margin)] * 2
    padded = np.pad(patches, pad_widths, constant_values=np.nan)
    *batch, rows, columns, height, width = padded.shape
    image = padded.swapaxes(-2, -3).reshape(*batch, rows * height, columns * width)
    return image[..., :-margin, :-margin]
