"""The figures of a fit. Each function returns a matplotlib figure."""

from collections.abc import Sequence

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from jaxnn.arrays import subsample_rows
from jaxnn.formatting import format_value
from jaxnn.plotting import BLUE, GREY, NotebookFigure, create_figure, format_label, set_log_scale
from jaxnn.tables.model import OutOfFoldPredictions, Regression, get_held_out
from jaxnn.tables.reports.effects import MAX_PLOTTED_TARGETS, compute_influence
from jaxnn.tables.reports.schema import Effect, FitReport, ImportanceGroup

_LIGHT_ORANGE = "#F5D7BF"
_LIGHT_BLUE = "#A9CFE5"
_MAX_BARS = 20


def learning_curve(model: Regression) -> NotebookFigure:
    """Plot the training RMSE of each member type, and its final validation RMSE.

    Args:
        model: A model as `fit` returned it.
    """
    curves = get_held_out(model).training_losses
    scale = model.encoding.scaling.scale
    unit = scale[0] if len(scale) == 1 else 1
    figure, (ax,) = create_figure(6, 4)
    for member in model.report["members"][1:]:  # the linear member has no curve
        rmse = np.sqrt(curves[member["name"]] / len(scale)) * unit
        progress = np.arange(1, len(rmse) + 1) * (1 if len(curves) == 1 else 100 / len(rmse))
        (line,) = ax.plot(progress, rmse, label=member["name"], lw=1.4)
        validation_rmse = np.sqrt(np.mean((member["rmse"] / scale) ** 2)) * unit
        ax.plot(progress[-1], validation_rmse, "D", color=line.get_color())
    ax.plot([], [], "D", color=GREY, label="final validation RMSE")
    ax.legend(frameon=False)
    name = format_label(model.encoding.targets[0]) if len(scale) == 1 else "the scaled targets"
    ax.set_xlabel("Epoch" if len(curves) == 1 else "Training progress, %")
    ax.set_ylabel(f"Training RMSE of {name}")
    set_log_scale(ax)
    return figure


def predicted(model: Regression) -> NotebookFigure:
    """Plot the predicted against the actual targets of the validation rows.

    Args:
        model: A model as `fit` returned it.
    """
    held_out = get_held_out(model)
    figure, axes = _create_target_grid(model, 4.6, 4.4)
    for k, ax in enumerate(axes):
        rows = _select_rows(held_out, k)
        actual = held_out.actual[rows, k]
        _plot_points(ax, actual, held_out.predicted[rows, k])
        limits = [actual.min(initial=np.inf), actual.max(initial=-np.inf)]
        ax.plot(limits, limits, color=GREY, lw=0.8)
        ax.set_xlabel(f"Actual {format_label(model.encoding.targets[k])}")
        ax.set_ylabel("Predicted, on validation rows")
    return figure


def residuals(model: Regression) -> NotebookFigure:
    """Plot the validation residuals with their 90% prediction intervals, and label the largest.

    Args:
        model: A model as `fit` returned it.
    """
    held_out = get_held_out(model)
    figure, axes = _create_target_grid(model, 6.4, 4.2)
    for k, ax in enumerate(axes):
        rows = _select_rows(held_out, k)
        mean = held_out.predicted[rows, k]
        residual = held_out.actual[rows, k] - mean
        ax.axhline(0, color=GREY, lw=0.8)
        _plot_points(ax, mean, residual, zorder=3)
        ax.set_ylim(ax.get_ylim())  # so that one wide interval cannot flatten the points
        low, high = (bound[rows, k] - mean for bound in (held_out.low, held_out.high))
        label = "90% prediction intervals"
        ax.vlines(mean, low, high, _LIGHT_ORANGE, lw=2, label=label, rasterized=True)
        locations = [f" {model.report['place']} {line}" for line in held_out.lines[rows]]
        _add_point_labels(ax, mean, residual, locations)
        ax.set_xlabel(f"Predicted {format_label(model.encoding.targets[k])}")
        ax.set_ylabel("Residual (actual − predicted)")
        ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return figure


def inputs(model: Regression, influence: FitReport | None = None) -> NotebookFigure:
    """Plot the permutation importance of the inputs.

    Args:
        model: A model as `fit` returned it.
        influence: The parsed report.json, to avoid recomputing its `importance`.
    """
    importance = (influence or compute_influence(model))["importance"]
    targets = model.encoding.targets[:MAX_PLOTTED_TARGETS]
    bars = [_make_bars(importance[target]) for target in targets]
    figure, axes = _create_target_grid(model, 6.4, 1.2 + 0.24 * max(map(len, bars)))
    for ax, target, target_bars in zip(axes, targets, bars, strict=True):
        labels, lengths, colours = zip(*target_bars[::-1], strict=True)
        ax.barh(range(len(labels)), lengths, color=colours, tick_label=labels)
        ax.set(xlabel="Permutation importance (RMSE increase)", title=format_label(target))
        ax.margins(y=0.02)
        _set_decimal_ticks(ax.xaxis)
    return figure


def effects(model: Regression, influence: FitReport | None = None) -> NotebookFigure:
    """Plot the effect of each of the most important inputs on the prediction.

    Args:
        model: A model as `fit` returned it.
        influence: The parsed report.json, to avoid recomputing its `effects`.
    """
    by_target = (influence or compute_influence(model))["effects"]
    panels = [(target, effect) for target in by_target for effect in by_target[target]]
    columns = min(3, len(panels) // min(len(by_target), MAX_PLOTTED_TARGETS)) or 1
    rows = -(-len(panels) // columns) or 1
    figure, axes = create_figure(0.8 + 2.8 * columns, 2.9 * rows, rows, columns)
    first_axes: dict[str, Axes] = {}
    for k, (ax, (target, effect)) in enumerate(zip(axes, panels, strict=False)):
        input_index = model.report["inputs"].index(effect["input"])
        _plot_effect(ax, effect, get_held_out(model).raw[:, input_index])
        if first_axes.setdefault(target, ax) is not ax:
            ax.sharey(first_axes[target])
        ax.set_ylabel("" if k % columns else f"Predicted {format_label(target, 24)}")
        ax.tick_params(labelleft=not k % columns, labelsize=8)
        ax.autoscale(axis="y")
        _set_decimal_ticks(ax.yaxis)
    for ax in axes[len(panels) :]:
        ax.remove()
    return figure


def _plot_effect(ax: Axes, effect: Effect, raw: np.ndarray) -> None:
    mean, std = np.array([effect["mean"], effect["spread"]], float)
    label = format_label(effect["input"], 30)
    ax.set_xlabel(label if effect["alone"] else f"{label},\nwith its correlated inputs")
    if effect["kind"] == "category":
        order = np.argsort(mean)
        levels = [format_label(level, 12) or "(missing)" for level in map(str, effect["at"])]
        labels = [f"{levels[k]}, {effect['rows'][k]:.0%}" for k in order]
        ax.errorbar(range(len(mean)), mean[order], std[order], fmt="o", ms=4, color=BLUE)
        ax.set_xticks(range(len(mean)), labels, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_xlim(-0.5, len(mean) - 0.5)
        return

    grid = np.array(effect["at"])
    rug = subsample_rows(raw, 500)
    if effect["kind"] == "time":
        grid = grid.astype("datetime64[s]")
        rug = (86_400 * rug).astype("datetime64[s]")
        locator = dates.AutoDateLocator(minticks=2, maxticks=6)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    else:
        _set_decimal_ticks(ax.xaxis, max_ticks=4)
    ax.fill_between(grid, mean - std, mean + std, color=_LIGHT_BLUE, lw=0)
    ax.plot(grid, mean, ".-" if len(grid) < 8 else "-", color=BLUE)
    ax.set_xlim(ax.get_xlim())
    heights = np.full(len(rug), 0.02)
    ax.plot(rug, heights, "|", c=GREY, alpha=0.25, transform=ax.get_xaxis_transform(), scaley=False)
    ax.margins(y=0.1)


def _make_bars(groups: list[ImportanceGroup]) -> list[tuple[str, float, str]]:
    """Return the label, length and colour of each of `groups`, followed by its leading inputs."""
    bars = []
    max_inputs = max(2, min(_MAX_BARS - len(groups), _MAX_BARS // 2))
    for group in groups[:_MAX_BARS]:
        bars.append((format_label(group["label"], 44), group["rise"], BLUE))
        if len(group["inputs"]) > 1:
            for name, increase in list(group["inputs"].items())[:max_inputs]:
                bars.append((f"of which {format_label(name, 30)}", increase, _LIGHT_BLUE))
    return bars[:_MAX_BARS]


def _plot_points(ax: Axes, x: np.ndarray, y: np.ndarray, zorder: int = 1) -> None:
    ax.scatter(x, y, s=9, color=BLUE, alpha=0.5, linewidths=0, rasterized=True, zorder=zorder)
    _set_decimal_ticks(ax.xaxis)
    _set_decimal_ticks(ax.yaxis)


def _add_point_labels(ax: Axes, x: np.ndarray, y: np.ndarray, labels: Sequence[str]) -> None:
    """Annotate the five points of largest |`y`|, except where `labels` would overlap."""
    labelled: list[int] = []
    for i in np.argsort(-abs(y))[:5]:
        is_distant = (abs(x - x[i]) > np.ptp(x) / 7) | (abs(y - y[i]) > np.ptp(y) / 20)
        if is_distant[labelled].all():
            labelled.append(i)
            ax.annotate(labels[i], (x[i], y[i]), (4, -2), textcoords="offset points", size=8)


def _set_decimal_ticks(axis: Axis, max_ticks: int = 5) -> None:
    """Label `axis` with 250,000, rather than with 2.5 and a separate factor 1e5."""
    axis.set_major_locator(ticker.MaxNLocator(max_ticks, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(lambda value, _: format_value(value + 0.0).replace("-", "−"))


def _create_target_grid(
    model: Regression, width: float, height: float
) -> tuple[NotebookFigure, list[Axes]]:
    count = min(get_held_out(model).actual.shape[1], MAX_PLOTTED_TARGETS)
    rows = -(-count // 2)
    columns = min(count, 2)
    figure, axes = create_figure(width * columns, height * rows, rows, columns)
    for ax in axes[count:]:
        ax.remove()
    return figure, list(axes[:count])


def _select_rows(held_out: OutOfFoldPredictions, target: int) -> np.ndarray:
    """Return the indices of a subsample of `held_out`, and of the largest residuals of `target`."""
    errors = abs(held_out.actual - held_out.predicted)[:, target]
    rows = np.union1d(subsample_rows(np.arange(len(errors)), 4000), np.argsort(-errors)[:10])
    return rows[~np.isnan(errors[rows])]
