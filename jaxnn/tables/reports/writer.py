"""Write the report files of a fit: JSON, HTML, held_out.csv and the figures."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxnn.formatting import format_number, format_value
from jaxnn.storage.npz import PathLike
from jaxnn.storage.output_directory import (
    lock_output_directory,
    open_output,
    validate_writable,
    write_figures,
    write_report_json,
)
from jaxnn.storage.table_writer import write_table
from jaxnn.tables.model import OutOfFoldPredictions, Regression, get_held_out, validate_regression
from jaxnn.tables.reports.effects import MAX_PLOTTED_TARGETS, compute_influence, decode_input
from jaxnn.tables.reports.text import render_html
from jaxnn.tables.schema import deduplicate_names

_WORST_ROW_COUNT = 8


def write_report(folder: PathLike, model: Regression) -> None:
    """Write report.html, report.json, held_out.csv and the figures.

    Args:
        folder: The output directory. It must not already contain a report.
        model: A model as `fit` returned it, since a saved model has no validation rows.
    """
    validate_regression(model, "write_report")
    with lock_output_directory(os.fspath(folder), "report") as directory:
        write_report_files(directory, model, model.report, plots=True)


def write_report_files(
    directory: Path, model: Regression, entries: Mapping[str, object], plots: bool
) -> str:
    """Write the files of `model` in `directory`. Return the JSON: `entries` and the influence."""
    influence = compute_influence(model)
    report = {**entries, "importance": influence["importance"], "effects": influence["effects"]}
    json_text = write_report_json(directory, report)
    _write_held_out(directory / "held_out.csv", model)

    figures = {}
    if plots:
        from jaxnn.tables import pictures

        for plot in pictures.learning_curve, pictures.predicted, pictures.residuals:
            figures[plot.__name__] = plot(model)
        figures["inputs"] = pictures.inputs(model, influence)
        figures["effects"] = pictures.effects(model, influence)
        write_figures(directory, figures)
    worst_rows = {}
    for k, target in enumerate(model.encoding.targets[:MAX_PLOTTED_TARGETS]):
        input_names = [effect["input"] for effect in influence["effects"][target][:3]]
        worst_rows[target] = _format_worst_rows(model, k, input_names)
    html = render_html("report.html", report=report, figures=figures, worst_rows=worst_rows)
    with open_output(directory, "report.html") as file:
        file.write(html.encode())
    return json_text


def _write_held_out(path: Path, model: Regression) -> None:
    held_out = get_held_out(model)
    by_suffix = {"": held_out.recorded, "_predicted": held_out.predicted, "_low": held_out.low}
    by_suffix |= {"_high": held_out.high, "_surprise": _normalize_residuals(held_out)}
    columns = [("line", held_out.lines)]
    for k, target in enumerate(model.encoding.targets):
        columns += [(target + suffix, values[:, k]) for suffix, values in by_suffix.items()]
    names = deduplicate_names(name for name, _ in columns)  # a target may be named "line"
    validate_writable(path.parent, [path.name])
    write_table(path, [(name, column[1]) for name, column in zip(names, columns, strict=True)])


def _format_worst_rows(model: Regression, target: int, names: list[str]) -> list[tuple[str, ...]]:
    """Tabulate the largest raw and normalized residuals of `target`, with the inputs `names`."""
    held_out = get_held_out(model)
    errors = abs(held_out.recorded - held_out.predicted)[:, target]
    scores = abs(_normalize_residuals(held_out)[:, target])
    rows = np.union1d(*(np.argsort(-values)[:_WORST_ROW_COUNT] for values in (errors, scores)))
    rows = rows[np.argsort(-errors[rows])][: (~np.isnan(errors[rows])).sum()]

    # Enough digits to distinguish a prediction from the bounds of its interval.
    magnitude = np.median(abs(held_out.predicted[:, target]))
    width = max(model.report["interval_width"][target], 1e-300)
    digits = int(np.log10(1 + magnitude / width).clip(max=9)) + 3
    columns = [
        [model.report["place"].capitalize(), *map(str, held_out.lines[rows])],
        [model.encoding.targets[target], *map(format_value, held_out.recorded[rows, target])],
        ["Predicted", *(format_number(y, digits) for y in held_out.predicted[rows, target])],
        ["Lower bound", *(format_number(y, digits) for y in held_out.low[rows, target])],
        ["Upper bound", *(format_number(y, digits) for y in held_out.high[rows, target])],
        ["|Normalized residual|", *(format_number(z, 3 if z >= 10 else 2) for z in scores[rows])],
    ]
    for name in names:
        index = model.report["inputs"].index(name)
        values = decode_input(model, index, held_out.raw[rows, index])
        columns.append([name, *map(format_value, values)])
    return list(zip(*columns, strict=True))


def _normalize_residuals(held_out: OutOfFoldPredictions) -> np.ndarray:
    """Divide each residual by the half-width on its side: beyond ±1 is outside the interval."""
    residuals = held_out.recorded - held_out.predicted
    half_widths = abs(np.where(residuals > 0, held_out.high, held_out.low) - held_out.predicted)
    widths = held_out.high - held_out.low
    return residuals / np.where(half_widths > 0, half_widths, widths).clip(1e-300)
