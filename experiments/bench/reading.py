"""Time `read_table` on text files of several formats and sizes, beside `pandas.read_csv`."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jaxnn
from experiments.bench.timing import measure_process, print_header, print_row, time_functions

ROW_COUNTS = 1_000, 100_000, 1_000_000
GERMAN_CSV = {"sep": ";", "decimal": ","}


def generate_numbers(row_count: int, column_count: int = 20) -> pd.DataFrame:
    """Return a table of standard normal values."""
    values = np.random.default_rng(0).normal(size=(row_count, column_count))
    return pd.DataFrame(values).add_prefix("x")


def generate_mixed_types(row_count: int) -> pd.DataFrame:
    """Return numbers with missing values, counts, two categorical columns and a date."""
    rng = np.random.default_rng(1)
    frame = generate_numbers(row_count, 8).round(3)
    return frame.mask(rng.random(frame.shape) < 0.05).assign(
        count=rng.poisson(20, row_count),
        region=rng.choice(["north", "south", "east", "west"], row_count),
        shop=rng.choice([f"shop {index}" for index in range(500)], row_count),
        day=np.datetime64("2015-01-01") + rng.integers(3000, size=row_count),
    )


def generate_time_series(row_count: int) -> pd.DataFrame:
    """Return numbers with a distinct timestamp in every row."""
    timestamps = pd.date_range("2020", periods=row_count, freq="min")
    return generate_numbers(row_count, 8).round(3).assign(at=timestamps)


# The generator, the title above the header, and the options of both `to_csv` and `read_csv`.
FORMATS: dict[str, tuple[Callable[[int], pd.DataFrame], str, dict[str, str]]] = {
    "20 numbers, 6 decimals": (lambda row_count: generate_numbers(row_count).round(6), "", {}),
    "20 numbers, 17 digits": (generate_numbers, "", {}),
    "Title, categories, missing values, dates": (generate_mixed_types, "Sales by shop\n\n", {}),
    "The same, with ; and decimal commas": (generate_mixed_types, "Umsatz\n\n", GERMAN_CSV),
    "A timestamp in every row": (generate_time_series, "", {}),
}


def measure_memory_ratio(path: Path) -> float:
    """Return the extra peak memory of reading `path`, divided by the size of its arrays."""
    peak_mib = measure_process("-m", __name__, path).peak_mib
    baseline_mib = measure_process("-m", __name__).peak_mib
    array_bytes = sum(column.nbytes for column in jaxnn.read_table(path).columns.values())
    return (peak_mib - baseline_mib) * 2**20 / array_bytes


def main() -> None:
    columns = "jaxnn, s", "pandas, s", "Ratio", "Peak memory / arrays"
    print_header("Reading", "File", "Rows", *columns)
    for label, (generate_table, title, options) in FORMATS.items():
        for row_count in ROW_COUNTS:
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, "table.csv")
                path.write_text(title + generate_table(row_count).to_csv(index=False, **options))
                readers = {
                    "jaxnn": partial(jaxnn.read_table, path),
                    "pandas": partial(pd.read_csv, path, skiprows=title.count("\n"), **options),
                }
                seconds = time_functions(readers)
                memory_ratio = measure_memory_ratio(path) if row_count == max(ROW_COUNTS) else ""
            time_ratio = seconds["jaxnn"] / seconds["pandas"]
            print_row(label, f"{row_count:,}", *seconds.values(), time_ratio, memory_ratio)


if __name__ == "__main__":  # the subprocess of `measure_memory_ratio`; a small file is the baseline
    jaxnn.read_table(sys.argv[1] if sys.argv[1:] else Path(jaxnn.__path__[0], "data/concrete.csv"))
