"""Time many simultaneous runs, and large maps."""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import jaxnn
from experiments.bench.timing import measure_process, print_header, print_row, time_call


def start_training(
    net: jaxnn.Network,
    x: np.ndarray,
    labels: np.ndarray,
    batch_size: int,
    epochs: int,
    rule: jaxnn.Learner = jaxnn.backprop,
) -> Iterator[jaxnn.Epoch]:
    """Train `net` from seed 0 with Adam and cross-entropy. A uint8 `x` is scaled in each step."""
    key = jax.random.key(0)
    return jaxnn.train(
        net,
        jaxnn.init(net, key),
        x,
        np.eye(10)[labels],
        loss=jaxnn.cross_entropy,
        optimizer=jaxnn.adam(),
        epochs=epochs,
        batch_size=batch_size,
        key=key,
        rule=rule,
        prepare=(lambda key, pixels: pixels / 255) if x.dtype == np.uint8 else None,
    )


def time_steady_epochs(run_counts: tuple[int, ...]) -> np.ndarray:
    """Return the seconds of an epoch and its test pass, for each of `run_counts`."""
    data = jaxnn.load_mnist()

    def time_training(epochs: int) -> np.ndarray:
        results = (jaxnn.train_mnist(data, runs=count, epochs=epochs) for count in run_counts)
        return np.array([result.seconds for result in results])

    time_training(1)  # compiles
    # The difference cancels the set-up and the first epoch.
    return np.median([(time_training(6) - time_training(1)) / 5 for _ in range(3)], axis=0)


def report_many_runs() -> None:
    """Print the time per run for one run and for many, and the speedup over one."""
    run_counts = 1, (8 if jax.default_backend() == "cpu" else 64)
    epoch_seconds = time_steady_epochs(run_counts)
    columns = "Steady epoch, s", "Ratio", "First command, s", "Ratio", "Cached command, s", "Ratio"
    print_header("Many classic runs: time per run, and throughput", "Runs", *columns)
    seconds_per_run = {}
    for run_count, seconds in zip(run_counts, epoch_seconds, strict=True):
        command = "-m", "jaxnn", "mnist", "--no-plots", "--runs", run_count
        with tempfile.TemporaryDirectory() as cache:
            cold_seconds = measure_process(*command, cache=Path(cache)).exit_seconds
            warm_seconds = measure_process(*command, cache=Path(cache)).exit_seconds
        seconds_per_run[run_count] = np.array([seconds, cold_seconds, warm_seconds]) / run_count
        speedups = seconds_per_run[1] / seconds_per_run[run_count]
        print_row(run_count, *np.column_stack([seconds_per_run[run_count], speedups]).flat)


def time_large_maps(side: int) -> tuple[float, float, int]:
    """Return the seconds until epoch 1 ends, those of a later step, and the parameter count."""
    start_time = time.perf_counter()
    layer = jaxnn.Local((side, side), field=7)
    net = jaxnn.Network((side, side), [layer, layer, jaxnn.Dense(10)])
    step_count = 60
    x = np.random.default_rng(0).integers(256, size=(step_count * 32, side, side), dtype=np.uint8)
    records = start_training(net, x, np.arange(len(x)) % 10, epochs=6, batch_size=32)
    next(records)
    first_epoch_seconds = time.perf_counter() - start_time
    epoch_seconds = float(np.median([time_call(next, records) for _ in range(5)]))
    return first_epoch_seconds, epoch_seconds / step_count, net.parameter_count


def main() -> None:
    report_many_runs()
    columns = "Build, compile and first epoch, s", "Step, ms", "ns per weight", "Peak MiB"
    print_header("Two large maps, 7×7 fields, 32 examples", "Side", "Weights", *columns)
    for side in 71, 224:
        first_epoch_seconds, step_seconds, weight_count = time_large_maps(side)
        peak_mib = measure_process("-m", "experiments.bench.scale", side).peak_mib
        step_cells = 1000 * step_seconds, 1e9 * step_seconds / weight_count
        print_row(side, f"{weight_count:,}", first_epoch_seconds, *step_cells, round(peak_mib))


if __name__ == "__main__":  # the subprocess whose memory `main` measures
    time_large_maps(int(sys.argv[1]))
