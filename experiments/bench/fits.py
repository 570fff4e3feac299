"""Time fitting a new table and predicting 10,000 rows, beside CatBoost at its defaults."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from catboost import CatBoostRegressor

import jaxnn
from experiments.bench import timing
from experiments.bench.tables import generate_friedman
from jaxnn.tables.readers.dispatch import BUNDLED_TABLE, BUNDLED_TARGET

WARMUP_SIZES = (500, 7), (3_000, 11)  # fill the compilation cache, with shapes that are not timed
SYNTHETIC_SIZES = (300, 5), (1_000, 8), (1_500, 60), (4_000, 14), (12_000, 20)

type Case = tuple[str, pd.DataFrame | Path, str, str | None]  # name, table, target, group


def generate_cases(sizes: tuple[tuple[int, int], ...]) -> Iterator[Case]:
    """Yield a synthetic table for each (rows, columns) in `sizes`."""
    for row_count, column_count in sizes:
        x, y = generate_friedman(row_count, column_count)
        frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
        yield f"{row_count:,} × {column_count}", frame, "y", None


def load_cases(suite: Path) -> Iterator[Case]:
    """Yield each table in the directory `suite`."""
    for name, entry in json.loads((suite / "index.json").read_text()).items():
        yield name, suite / name / "train.csv.gz", entry["target"], entry["group"]


def encode_datetimes(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace each datetime column of `frame` by its day number, weekday, month and day."""
    encoded = {}
    for name, times in frame.select_dtypes("datetime").items():
        encoded[name] = (times - pd.Timestamp(0)) / pd.Timedelta(days=1)
        for component in "weekday", "month", "day":
            encoded[f"{name} {component}"] = getattr(times.dt, component)
    return frame.assign(**encoded)


def time_table(table: pd.DataFrame | Path, target: str, group: str | None) -> dict[str, float]:
    """Return the seconds that jaxnn and CatBoost take to fit `table` and to predict."""
    frame = pd.DataFrame(jaxnn.read_table(table).columns) if isinstance(table, Path) else table
    frame = frame.dropna(subset=target)
    x = frame.drop(columns=[target, group] if group else [target])
    peer_x = encode_datetimes(x)
    categorical_columns = list(peer_x.select_dtypes(exclude="number"))
    peer = CatBoostRegressor(verbose=0, allow_writing_files=False, cat_features=categorical_columns)

    jax.clear_caches()  # as in a new process: only the cache on disk remains
    start_time = time.perf_counter()
    model = jaxnn.fit(table, target, group=group)
    seconds = {"fit": time.perf_counter() - start_time}
    seconds["peer fit"] = timing.time_call(peer.fit, peer_x, frame[target])

    sample = x.sample(10_000, replace=True, random_state=0)
    peer_sample = peer_x.sample(10_000, replace=True, random_state=0)
    predictors: dict[str, timing.Call] = {
        "mean": lambda: model.mean(sample),
        "peer mean": lambda: peer.predict(peer_sample),
        "intervals": lambda: model.predict(sample),
    }
    return seconds | timing.time_functions(predictors, rounds=3)


def compare_first_command() -> timing.SummaryRow:
    """Time `jaxnn regress` with an empty compilation cache, beside a CatBoost script."""
    script = (
        f"import catboost, pandas; x = pandas.read_csv({str(BUNDLED_TABLE)!r}); "
        f"y = x.pop({BUNDLED_TARGET!r}); catboost.CatBoostRegressor().fit(x, y).save_model('m')"
    )
    seconds = timing.measure_process("-m", "jaxnn", "regress").exit_seconds
    peer_seconds = timing.measure_process("-c", script).exit_seconds
    label = "`jaxnn regress` on 1,030 rows, nothing cached"
    return timing.format_summary_row(label, seconds, peer_seconds, "A CatBoost script")


def main(suite: Path | None) -> list[timing.SummaryRow]:
    for _, frame, target, _ in generate_cases(WARMUP_SIZES):
        jaxnn.fit(frame, target)
    columns = "Fit, s", "CatBoost", "Mean of 10,000, ms", "CatBoost", "With intervals"
    timing.print_header("Tables, in order, with one compilation cache", "Table", *columns)
    results = []
    cases = load_cases(suite) if suite else generate_cases(SYNTHETIC_SIZES)
    for name, table, target, group in cases:
        seconds = time_table(table, target, group)
        results.append(seconds)
        milliseconds = (1000 * seconds[stage] for stage in ("mean", "peer mean", "intervals"))
        timing.print_row(name, seconds["fit"], seconds["peer fit"], *milliseconds)

    def summarize_stage(label: str, stage: str) -> timing.SummaryRow:
        times = pd.DataFrame(results)[[stage, f"peer {stage}"]].to_numpy()
        median, peer_median = np.median(times, axis=0)
        ratio = np.median(times[:, 0] / times[:, 1])
        label = f"{label}, median of {len(results)} tables"
        return timing.format_summary_row(label, median, peer_median, "CatBoost", ratio)

    prediction_row = summarize_stage("Predicting 10,000 rows", "mean")
    return [summarize_stage("Fitting", "fit"), compare_first_command(), prediction_row]
