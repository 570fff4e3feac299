"""Time commands as processes, from launch to exit."""

import statistics
import tempfile
from pathlib import Path

import pandas as pd

import jaxnn
from experiments.bench.timing import measure_process, print_header, print_row
from experiments.uci import build_peer_models
from jaxnn.tables.readers.dispatch import BUNDLED_TABLE, BUNDLED_TARGET

PLOT_SCRIPT = """import matplotlib.pyplot as plt
for _ in range(4): plt.figure(); plt.plot([1]); plt.savefig('figure')"""


def report_training_commands() -> None:
    """Print the time and memory of `jaxnn mnist` and of its peers."""
    print_header("Ten classic epochs, as a process", "", "First output, s", "Exit, s", "Peak MiB")
    commands = {
        "jaxnn, first run": ["jaxnn", "mnist", "--no-plots"],
        "jaxnn, cached": ["jaxnn", "mnist", "--no-plots"],
        "jaxnn, cached, with plots": ["jaxnn", "mnist"],
        "JAX, masked matrices": ["experiments.bench.peers", "masked_jax"],
        "PyTorch, masked matrices": ["experiments.bench.peers", "masked_torch"],
    }
    with tempfile.TemporaryDirectory() as jaxnn_cache:
        for label, command in commands.items():
            cache = Path(jaxnn_cache) if command[0] == "jaxnn" else None
            stats = measure_process("-m", *command, cache=cache)
            print_row(label, stats.first_line_seconds, stats.exit_seconds, round(stats.peak_mib))


def report_short_commands(directory: Path) -> None:
    """Print the time of each short command beside a minimal program without jaxnn."""
    row_path = directory / "row.csv"
    model_path = directory / "model.npz"
    peer_model_path = str(directory / "model.cbm")
    x = pd.read_csv(BUNDLED_TABLE)
    y = x.pop(BUNDLED_TARGET)
    x[:1].to_csv(row_path, index=False)
    jaxnn.save(model_path, jaxnn.fit(x, y))
    build_peer_models()["CatBoost"].fit(x, y).save_model(peer_model_path)
    catboost_script = (
        "import catboost, pandas; model = catboost.CatBoostRegressor().load_model"
        f"({peer_model_path!r}); print(model.predict(pandas.read_csv({str(row_path)!r})))"
    )

    def time_command(*arguments: object) -> float:
        samples = (measure_process(*arguments, cache=directory / "cache") for _ in range(5))
        return statistics.median(stats.exit_seconds for stats in samples)

    print_header("Short commands", "", "jaxnn, s", "Peer", "Peer, s")
    seconds = time_command("-m", "jaxnn", "--help")
    print_row("`--help`", seconds, "`pip --help`", time_command("-m", "pip", "--help"))

    seconds = time_command("-c", "import jaxnn; jaxnn.train")
    peer_seconds = time_command("-c", "import jax, optax")
    print_row("Import `jaxnn.train`", seconds, "Import jax and optax", peer_seconds)

    seconds = time_command("-m", "jaxnn", "predict", model_path, row_path)
    peer_seconds = time_command("-c", catboost_script)
    print_row("`predict`, one row", seconds, "CatBoost and pandas", peer_seconds)

    fit_command = "-m", "jaxnn", "regress", "--recipe", "lm"
    seconds = time_command(*fit_command) - time_command(*fit_command, "--no-plots")
    peer_seconds = time_command("-c", PLOT_SCRIPT)
    print_row("The four plots of a fit", seconds, "Four minimal matplotlib plots", peer_seconds)


def main() -> None:
    report_training_commands()
    with tempfile.TemporaryDirectory() as directory:
        report_short_commands(Path(directory))
