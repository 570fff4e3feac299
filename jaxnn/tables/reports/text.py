"""Render a report as text for the terminal, or as HTML from the templates."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

from jaxnn.formatting import escape_control_characters, format_number
from jaxnn.tables.reports.schema import FitReport, Scores

if TYPE_CHECKING:
    import jinja2

BINARY_TARGET_MESSAGE = (
    "The target {!r} is binary, but jaxnn fits continuous targets. Use a classifier, such as "
    "scikit-learn's LogisticRegression."
)
BASELINE_LABELS = {"model": "this model", "linear": "linear baseline", "mean": "mean baseline"}
_MAX_NOTES = 7
_MAX_TARGETS = 8
_HEADER = f"{'RMSE':>30}{'MAE':>12}{'R²':>9}"


def format_notes(notes: Sequence[str]) -> str:
    """Format the first of the `notes` on what was read and excluded, one per line."""
    if len(notes) > _MAX_NOTES:
        hidden_count = len(notes) - _MAX_NOTES + 1
        notes = [*notes[: _MAX_NOTES - 1], f"{hidden_count} more notes will be in report.html."]
    return "\n".join(map(escape_control_characters, notes))


def format_report(entries: Mapping[str, object]) -> str:
    """Format `entries`, a `FitReport` with any additional keys, as `jaxnn regress` prints it."""
    report = cast(FitReport, entries)
    targets = list(report["validation"])
    method = "Cross-validation" if report["folds"] > 1 else "Holdout validation"
    lines = [f"Recipe {report['settings']['recipe']}. {method} on {report['validated_on']:,} rows."]
    if forecast := report.get("forecast_of"):
        lines.append(
            f"For later times, see 'forecasting': the last {forecast['rows']:,} rows by "
            f"{forecast['column']}, predicted from the earlier rows."
        )
    if len(targets) <= 2:
        for target, width in zip(targets, report["interval_width"], strict=True):
            lines += _format_target(report, target, width)
    else:
        lines += ["", _HEADER]
        for target in targets[:_MAX_TARGETS]:
            lines.append(_format_scores(target, report["validation"][target]["model"]))
            other_rows = list(_collect_scores(report, target).items())[len(BASELINE_LABELS) :]
            lines += [_format_scores(f"  {label}", scores) for label, scores in other_rows]
            lines += [f"    {warning}" for warning in _collect_warnings(report, target)]
        lines.append(f"report.html has all {len(targets):,} targets, with their baselines.")
    return "\n".join(map(escape_control_characters, lines))


def _format_target(report: FitReport, target: str, interval_width: float) -> list[str]:
    unit = report["units"][target]
    lines = ["", f"{target}, in {unit}" if unit and unit != "%" else target, _HEADER]
    lines += [_format_scores(*row) for row in _collect_scores(report, target).items()]
    lines.append(f"  90% prediction intervals: median width {format_number(interval_width)}")
    if test := report.get("test"):
        lines[-1] += ", coverage {covered:.0%} of {rows:,} test rows".format_map(test[target])
    return lines + [f"  {warning}" for warning in _collect_warnings(report, target)]


def _format_scores(label: str, scores: Scores) -> str:
    r2 = "" if scores["r2"] is None else f"{scores['r2']:.4f}"
    errors = f"{format_number(scores['rmse']):>12}{format_number(scores['mae']):>12}"
    return f"  {label:16}{errors}{r2:>9}"


def _collect_scores(report: FitReport, target: str) -> dict[str, Scores]:
    """Return the rows of the score table of `target`, by label."""
    rows = {label: report["validation"][target][key] for key, label in BASELINE_LABELS.items()}
    if "forecast" in report:
        rows["forecasting"] = report["forecast"][target]["model"]
    if test := report.get("test"):
        rows["test table"] = test[target]
    return rows


def _collect_warnings(report: FitReport, target: str) -> list[str]:
    """List the reasons in `report` not to use the model for `target`."""
    rmse = {key: scores["rmse"] for key, scores in report["validation"][target].items()}
    warnings = []
    if target in report.get("yes_or_no", ()):
        warnings.append(BINARY_TARGET_MESSAGE.format(target))
    if rmse["model"] > 0.98 * rmse["mean"]:
        warnings.append("The model is no better than the mean: it found no signal in the inputs.")
    elif rmse["model"] > 0.98 * rmse["linear"] - 1e-5 * rmse["mean"]:
        warnings.append("The model is no better than the linear fit used as a baseline.")
    return warnings


def render_html(template_name: str, **variables: object) -> str:
    """Render the template `template_name`. Jinja escapes every value of `variables`."""
    return _create_environment().get_template(template_name).render(variables)


@functools.cache
def _create_environment() -> jinja2.Environment:
    import jinja2

    loader = jinja2.PackageLoader(__package__, "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.globals.update(collect_scores=_collect_scores, collect_warnings=_collect_warnings)
    environment.filters.update(number=format_number, printable=escape_control_characters)
    return environment
