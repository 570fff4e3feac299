"""Figures of an image classifier and its training. Each function returns a matplotlib figure."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from jaxnn import plotting
from jaxnn.errors import InputError
from jaxnn.images.config import BEST_EPOCH_TARGET, FIRST_EPOCH_TARGET
from jaxnn.images.experiment import Experiment, Result
from jaxnn.images.field_plots import fields, make_grid, make_mosaic
from jaxnn.networks import Network, Params, layers, passes
from jaxnn.plotting import BLUE, GREY, ORANGE, NotebookFigure as Figure, create_figure

type Names = Sequence[str]
_COLORS = BLUE, ORANGE, "#009E73", "#CC79A7", "black", "#E6AB02", "#56B4E9", "#7B3294", "#8C564B"


def plot_result(experiment: Experiment, result: Result, initial: Params) -> dict[str, Figure]:
    """Plot the learning curve of `result`, and the first of its models that has not diverged."""
    model = result.models[result.diverged.argmin()]
    images, labels = experiment.data[2:]
    predictions = model._replace(scale=None).predict(images).probabilities.argmax(1)
    figures = {
        "learning_curve": plot_curves(experiment, [result]),
        "responses": responses(model.net, model.params, images[0] / 255, model.names),
        "confusion": confusion(labels, predictions, model.names),
        "wrong_guesses": wrong_guesses(images, labels, predictions, names=model.names),
    }
    if len(model.net.input_shape) > 1:
        figures["fields"] = fields(model.net, model.params, initial)
    return figures


def plot_curves(experiment: Experiment, results: list[Result]) -> Figure:
    """Plot a learning curve per rule and learning rate of `results`, excluding diverged runs."""
    error_counts = []
    names = []
    for result in results:
        for run in np.flatnonzero(~result.diverged):
            labels = [result.rule] if len(results) > 1 else []
            if len(result.seeds) > experiment.config.runs:
                labels.append(f"learning rate {result.rates[run]:g}")
            error_counts.append(result.wrong[run])
            names.append(", ".join(labels))
    course = experiment.is_reference_setup and len(results) == 1
    return learning_curve(error_counts, names, course, total=len(experiment.data.test_labels))


def learning_curve(
    wrong: ArrayLike, names: list[str] | None = None, course: bool = False, total: int | None = None
) -> Figure:
    """Plot the error by epoch. Runs of one name get a mean and a standard deviation band.

    Args:
        wrong: Error counts as (runs, epochs), or a list of those.
        names: A label for each run, or for each item of the list.
        course: Whether to mark the course's two targets for MNIST.
        total: The number of test images, to plot percentages.
    """
    figure, (ax,) = create_figure(6.5, 4)
    unit = 100 / total if total else 1
    errors = np.atleast_2d(wrong) * unit
    if errors.ndim == 3:
        names = np.repeat(names or range(1, len(errors) + 1), errors.shape[1]).tolist()
        errors = np.concatenate(errors)
    names = names or [""] * len(errors)
    if len(names) != len(errors):
        raise InputError(f"`names` must have {len(errors)} items, one per run; got {len(names)}.")
    epochs = np.arange(1, errors.shape[1] + 1)
    marker = "o" if len(epochs) <= 30 else ""
    lines = {}
    for index, name in enumerate(dict.fromkeys(names)):
        runs = errors[np.array(names) == name]
        mean = runs.mean(0)
        color = _COLORS[index % len(_COLORS)]
        line_style = ("-", "--", ":")[index // len(_COLORS) % 3]
        (line,) = ax.plot(epochs, mean, marker + line_style, color=color, ms=3, lw=1.3)
        label = plotting.format_label(str(name))
        if len(runs) > 1:
            std = runs.std(0, ddof=1)
            lower = np.maximum(mean - std, runs.min(0))
            ax.fill_between(epochs, lower, mean + std, color=color, alpha=0.2, lw=0)
            label = label or f"mean ± SD of {len(runs)} runs"
        if label:
            lines[label] = line
    if course:
        for text, count, line_style in [
            ("target: at most {} errors in epoch 1", FIRST_EPOCH_TARGET, "--"),
            ("target: under {} in the best epoch", BEST_EPOCH_TARGET, ":"),
        ]:
            lines[text.format(count)] = ax.axhline(count * unit, color=GREY, ls=line_style, lw=1)
    if lines:
        ncols = 2 if max(map(len, lines)) > 16 else 4
        figure.legend(lines.values(), lines, loc="outside upper center", ncols=ncols, frameon=False)
    if errors.min() > 0:
        plotting.set_log_scale(ax)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="Epoch", ylabel="Error rate, %" if total else "Misclassified images")
    return figure


def responses(net: Network, params: Params, image: NDArray, names: Names = ()) -> Figure:
    """Plot one image, the activations of every map, and the class probabilities.

    Args:
        net, params, image: The network, its parameters, and its input of pixels from 0 to 1.
        names: The class names, if any.
    """
    activations = [np.asarray(activity.post) for activity in passes.forward(net, params, image)]
    maps = [k for k, layer in enumerate(net.layers[:-1]) if isinstance(layer, layers.Local)]
    figure, axes = create_figure(3.2 * (len(maps) + 2), 3.3, columns=len(maps) + 2)
    _draw_image(axes[0], np.reshape(image, net.input_shape) * 255)
    axes[0].set_title("Input")
    for ax, index in zip(axes[1:-1], maps, strict=True):
        channels = np.moveaxis(np.atleast_3d(activations[index]), 2, 0)
        heatmap = ax.imshow(make_mosaic(make_grid(channels)), "magma")
        suffix = f", {len(channels)} channels" if len(channels) > 1 else ""
        ax.set_title(f"Layer {index + 1}{suffix}")
        ax.set_axis_off()
        figure.colorbar(heatmap, shrink=0.7)
    odds = np.exp(activations[-1] - activations[-1].max()).ravel()
    top_classes = np.sort(np.argsort(-odds)[:12])
    axes[-1].barh(range(len(top_classes)), odds[top_classes] / odds.sum(), color=BLUE)
    axes[-1].set_yticks(range(len(top_classes)), [_format_class(k, names) for k in top_classes])
    axes[-1].set(title="Output", xlabel="Probability", xlim=(0, 1), ylim=(len(top_classes), -1))
    return figure


def confusion(labels: NDArray, predictions: NDArray, names: Names = ()) -> Figure:
    """Plot the confusion matrix, with color only off the diagonal.

    Args:
        labels, predictions: The true and the predicted class index of each image.
        names: The class names, if any.
    """
    class_count = int(max(np.max(labels), np.max(predictions), len(names) - 1)) + 1
    counts = np.zeros((class_count, class_count), np.float32)
    np.add.at(counts, (labels, predictions), 1)
    errors = np.ma.masked_array(counts, np.eye(class_count, dtype=bool))
    max_count = float(errors.filled(0).max(initial=1))

    figure, (ax,) = create_figure(7, 6)
    heatmap = ax.imshow(errors, colormaps["Reds"].with_extremes(bad="0.9"), vmin=0, vmax=max_count)
    figure.colorbar(heatmap, label="Misclassified images")
    if class_count <= 16:
        for y, x in np.argwhere(counts).tolist():
            color = "white" if y != x and counts[y, x] > 0.6 * max_count else "black"
            ax.text(x, y, f"{counts[y, x]:.0f}", ha="center", va="center", size=8, color=color)
    if class_count <= 50:
        ticks = [_format_class(index, names) for index in range(class_count)]
        font_size = min(10, 250 / class_count)
        tilt: dict = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(range(class_count), ticks, size=font_size, **tilt if len(names) else {})
        ax.set_yticks(range(class_count), ticks, size=font_size)
    ax.set(xlabel="Predicted class", ylabel="True class")
    return figure


def wrong_guesses(
    images: NDArray, labels: NDArray, predictions: NDArray, limit: int = 60, names: Names = ()
) -> Figure:
    """Plot misclassified images, selected round-robin from the true classes.

    Args:
        images: Pixels from 0 to 1, or to 255.
        labels, predictions: The true and the predicted class index of each image.
        limit: The maximum number of images to plot.
        names: The class names, if any.
    """
    images = np.asarray(images) * (255 if np.max(images) <= 1 else 1)
    labels = np.asarray(labels)
    errors = np.flatnonzero(labels != predictions)
    errors = errors[np.argsort(labels[errors], kind="stable")]
    rank_in_class = np.arange(len(errors)) - np.searchsorted(labels[errors], labels[errors])
    selected = errors[np.sort(np.argsort(rank_in_class, kind="stable")[:limit])]

    column_count = 12
    row_count = max(1, math.ceil(len(selected) / column_count))
    row_height = 1.45 if len(names) else 1.25
    figure, (ax,) = create_figure(9, 0.5 + 0.74 * row_height * row_count)
    for position, index in enumerate(selected):
        row, column = divmod(position, column_count)
        bottom = row_height * (row + 1) - 0.05
        extent = column + 0.04, column + 0.96, bottom, bottom - 0.92
        _draw_image(ax, images[index], extent)
        classes = [_format_class(k, names, 11) for k in (labels[index], predictions[index])]
        caption = ("\n→ " if len(names) else " → ").join(classes)
        ax.text(column + 0.5, bottom - 0.96, caption, ha="center", size=7 if len(names) else 8)
    ax.set(xlim=(0, column_count), ylim=(row_height * row_count, 0))
    ax.set_title(f"{len(selected)} of {len(errors):,} misclassified images (true → predicted)")
    ax.set_axis_off()
    return figure


def _format_class(index: int, names: Names, max_length: int = 20) -> str:
    return plotting.format_label(names[index], max_length) if index < len(names) else str(index)


def _draw_image(ax: Axes, pixels: NDArray, extent: tuple | None = None) -> None:
    pixels = np.atleast_3d(pixels)
    pixels = pixels.clip(0, 255) / 255 if pixels.shape[2] == 3 else pixels.mean(2)
    ax.set_axis_off()
    ax.imshow(pixels, "gray", vmin=0, vmax=255, interpolation="nearest", extent=extent)
