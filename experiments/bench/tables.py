"""Time fitting and predicting synthetic tables of many sizes."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import root_mean_squared_error

import jaxnn
from experiments.bench.timing import measure_process, print_header, print_row, time_functions
from experiments.uci import build_peer_models
from jaxnn.tables import Regressor

SIZES = (20, 1), (1_000, 8), (1_000, 20), (2_000, 500), (10_000, 20), (50_000, 20), (10**6, 20)


def generate_friedman(row_count: int, column_count: int, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Return x and y of Friedman's first problem, with unit noise. Only five columns affect y."""
    rng = np.random.default_rng(seed)
    x = rng.random((row_count, column_count)).round(6)
    x1, x2, x3, x4, x5 = x[:, np.arange(5) % column_count].T
    signal = 10 * np.sin(np.pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5
    return x, signal + rng.normal(size=row_count)


def report_table_size(row_count: int, column_count: int, directory: Path) -> None:
    """Print the cost and test RMSE of `jaxnn regress` and CatBoost, with files in `directory`."""
    x, y = generate_friedman(row_count, column_count)
    test_x, test_y = generate_friedman(2000, column_count, seed=1)
    path = directory / "table.csv"
    header = ",".join([*(f"x{index}" for index in range(column_count)), "y"])
    np.savetxt(path, np.column_stack([x, y]), "%.6f", ",", header=header, comments="")

    stats = measure_process("-m", "jaxnn", "regress", path, "--out", directory / "out")
    model = jaxnn.load(directory / "out" / "model.npz")
    assert isinstance(model, jaxnn.Regression)
    rmse = root_mean_squared_error(test_y, model.mean(test_x))

    peer = build_peer_models()["CatBoost"]
    start_time = time.perf_counter()
    peer_rmse = root_mean_squared_error(test_y, peer.fit(x, y).predict(test_x))
    peer_seconds = time.perf_counter() - start_time
    label = f"{row_count:,} × {column_count}"
    print_row(label, stats.exit_seconds, round(stats.peak_mib), rmse, peer_seconds, peer_rmse)


def main() -> None:
    columns = "First command, s", "Peak MiB", "RMSE", "CatBoost fit, s", "RMSE"
    print_header("Tables", "Size", *columns)
    for row_count, column_count in SIZES:
        with tempfile.TemporaryDirectory() as directory:
            report_table_size(row_count, column_count, Path(directory))

    print_header("Estimators on 1,000 × 8", "", "Fit, s", "One row, ms", "10,000 rows, ms")
    x, y = generate_friedman(1000, 8)
    test_x, _ = generate_friedman(10_000, 8)
    for name, model in {"jaxnn": Regressor(), **build_peer_models()}.items():
        fit_seconds = time_functions({"fit": partial(model.fit, x, y)}, rounds=1)["fit"]
        calls = {count: partial(model.predict, test_x[:count]) for count in (1, 10_000)}
        milliseconds = (1000 * seconds for seconds in time_functions(calls).values())
        print_row(name, fit_seconds, *milliseconds)
