"""The structure of `Regression.report` and report.json. Per-target entries are keyed by name."""

from typing import NotRequired, TypedDict


class Scores(TypedDict):
    rmse: float
    mae: float
    r2: float | None  # None for a constant target
    rows: NotRequired[int]  # this key and the next two exist only for a test table
    covered: NotRequired[float]  # the coverage of the 90% prediction intervals
    extrapolated: NotRequired[int]


class MemberSummary(TypedDict):  # also has the member's hyperparameters
    name: str
    weight: list[float]  # the stacking weight, by target
    rmse: list[float]


class ColumnSummary(TypedDict):
    kind: str
    values: str  # the range or the levels
    gaps: int  # the number of missing values


class ForecastSummary(TypedDict):
    column: str
    rows: int
    ahead: float  # the horizon, in the raw units of `column`


class ImportanceGroup(TypedDict):
    label: str
    rise: float  # the RMSE increase when the group's inputs are permuted together
    inputs: dict[str, float]  # each input's part of `rise`


class Effect(TypedDict):
    input: str
    kind: str
    alone: bool  # the other inputs are held fixed; otherwise they vary as in the data
    at: list[float] | list[str]  # the grid of input values
    rows: list[float]  # the fraction of the rows at each grid value
    mean: list[float]
    spread: list[float]  # the standard deviation over the members


class FitReport(TypedDict):
    settings: dict[str, object]
    notes: list[str]
    rows: int
    place: str  # what locates a row in the source: "line" or "row"
    inputs: list[str]
    columns: dict[str, ColumnSummary]
    units: dict[str, str | None]
    yes_or_no: list[str]  # the binary targets
    validated_on: int
    folds: int
    validation: dict[str, dict[str, Scores]]  # by target, then "model", "linear" or "mean"
    interval_width: list[float]  # the median at 90% coverage, by target
    members: list[MemberSummary]
    seconds: float
    forecast: NotRequired[dict[str, dict[str, Scores]]]
    forecast_of: NotRequired[ForecastSummary]
    test: NotRequired[dict[str, Scores] | None]  # added by `jaxnn regress`
    importance: NotRequired[dict[str, list[ImportanceGroup]]]  # only in report.json
    effects: NotRequired[dict[str, list[Effect]]]  # only in report.json
