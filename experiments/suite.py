"""Evaluate jaxnn on a directory of real tables, relative to CatBoost's recorded scores.

    python experiments/suite.py DIR [--tables ames pol] [--origins]

Each table is DIR/NAME/train.csv.gz and test.csv.gz. DIR/index.json maps NAME to a `TableEntry`.
"""

import json
import time
from pathlib import Path
from typing import TypedDict

import numpy as np
import tyro

import jaxnn


class TableEntry(TypedDict):
    """The target and group columns of a table, and CatBoost's scores on its test set."""

    target: str
    group: str | None
    catboost_rmse: float
    catboost_interval_score: float


def compute_interval_score(y: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    """Return the mean Winkler score of the 90% intervals [`low`, `high`] for the targets `y`."""
    return float(np.mean(high - low + 20 * np.maximum(low - y, y - high).clip(0)))


def print_row(*cells: object) -> None:
    """Print `cells` as a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def evaluate_test_sets(directory: Path, entries: dict[str, TableEntry]) -> None:
    """Fit each table of `entries` in `directory`, and print its test error and coverage."""
    ratio_columns = "RMSE ratio", "Interval score ratio"
    print_row("Table", "Rows", "RMSE", *ratio_columns, "Coverage", "Worst quintile", "Fit, s")
    print_row(*["---"] * 8)
    rmse_ratios = []
    score_ratios = []
    worst_coverages = []
    for name, entry in entries.items():
        start_time = time.perf_counter()
        model = jaxnn.fit(directory / name / "train.csv.gz", entry["target"], group=entry["group"])
        seconds = time.perf_counter() - start_time

        test_path = directory / name / "test.csv.gz"
        y = jaxnn.read_table(test_path).columns[entry["target"]]
        mean, low, high, _ = model.predict(test_path)
        rmse = np.sqrt(np.mean((mean - y) ** 2))
        rmse_ratios.append(rmse / entry["catboost_rmse"])
        score_ratios.append(compute_interval_score(y, low, high) / entry["catboost_interval_score"])

        is_covered = (low <= y) & (y <= high)
        quintile_cell = ""
        if len(y) >= 1000 and not entry["group"]:
            quintiles = np.array_split(is_covered[mean.argsort()], 5)
            worst_coverages.append(min(quintile.mean() for quintile in quintiles))
            quintile_cell = f"{worst_coverages[-1]:.0%}"

        score_cells = f"{rmse:.5g}", f"{rmse_ratios[-1]:.3f}", f"{score_ratios[-1]:.3f}"
        coverage_cells = f"{is_covered.mean():.0%}", quintile_cell
        print_row(name, model.report["rows"], *score_cells, *coverage_cells, f"{seconds:.0f}")
    print(
        f"\nRMSE ratio to CatBoost: median {np.median(rmse_ratios):.3f},",
        f"worst {max(rmse_ratios):.3f}.",
        f"Interval score ratio: median {np.median(score_ratios):.3f}.",
        f"Coverage in the worst quintile: {min(worst_coverages, default=np.nan):.1%}.",
    )


def evaluate_rolling_origins(directory: Path, entries: dict[str, TableEntry]) -> None:
    """Fit the first 55%, 70% and 85% of each training set's dates, and predict the next 15%."""
    print_row("Table", "Coverage by origin", "Overall coverage", "Extrapolated")
    print_row(*["---"] * 4)
    for name, entry in entries.items():
        columns = jaxnn.read_table(directory / name / "train.csv.gz").columns
        times = next((values for values in columns.values() if values.dtype.kind == "M"), None)
        if times is None:
            continue
        dates = np.unique(times[~np.isnat(times)])
        covered_masks = []
        extrapolated_masks = []
        for fraction in 0.55, 0.7, 0.85:
            origin = dates[round(fraction * (len(dates) - 1))]
            end = dates[round((fraction + 0.15) * (len(dates) - 1))]
            is_future = (times > origin) & (times <= end)
            past = {column: values[times <= origin] for column, values in columns.items()}
            future = {column: values[is_future] for column, values in columns.items()}
            prediction = jaxnn.fit(past, entry["target"], group=entry["group"]).predict(future)
            y = future[entry["target"]]
            covered_masks.append((prediction.low <= y) & (y <= prediction.high))
            extrapolated_masks.append(prediction.extrapolated)
        print_row(
            name,
            ", ".join(f"{mask.mean():.0%}" for mask in covered_masks),
            f"{np.concatenate(covered_masks).mean():.0%}",
            f"{np.concatenate(extrapolated_masks).mean():.0%}",
        )


def main(directory: Path, /, tables: tuple[str, ...] = (), origins: bool = False) -> None:
    """Evaluate `tables` in `directory` on their test sets, or with `origins` as forecasts."""
    jaxnn.use_cores()
    index = json.loads((directory / "index.json").read_text())
    entries = {name: index[name] for name in tables or index}
    if origins:
        evaluate_rolling_origins(directory, entries)
    else:
        evaluate_test_sets(directory, entries)


if __name__ == "__main__":
    tyro.cli(main)
