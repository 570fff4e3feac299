"""Time functions and processes, and print the results as Markdown tables."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jax
import psutil

type Call = Callable[[], object]
type SummaryRow = tuple[str, str, str, str, str]  # label, jaxnn's time, peer, its time, ratio


def time_call(function: Callable[..., object], *arguments: object) -> float:
    """Return the seconds that one call of `function(*arguments)` takes."""
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def time_functions[K](functions: Mapping[K, Call], rounds: int = 7) -> dict[K, float]:
    """Return the median seconds of each of `functions` over `rounds` calls, after a warm-up call.

    The calls are interleaved, so that drift in the machine's speed affects all functions equally.
    """
    seconds: dict[K, list[float]] = {name: [] for name in functions}
    for _ in range(rounds + 1):
        for name, function in functions.items():
            start_time = time.perf_counter()
            jax.block_until_ready(function())
            seconds[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(samples[1:]) for name, samples in seconds.items()}


@dataclass(frozen=True, kw_only=True)
class ProcessStats:
    """The times from launch to the first line of stdout and to exit, and the peak RSS."""

    first_line_seconds: float
    exit_seconds: float
    peak_mib: float


def measure_process(*arguments: object, cache: Path | None = None) -> ProcessStats:
    """Run `python *arguments`. `cache` is the compilation cache; the default is an empty one."""
    with tempfile.TemporaryDirectory() as working_directory:
        environment = {
            "JAX_COMPILATION_CACHE_DIR": str(cache or working_directory),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=working_directory,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        with process, ThreadPoolExecutor() as pool:
            peak_mib = pool.submit(_measure_peak_mib, process)
            assert process.stdout
            process.stdout.readline()
            first_line_seconds = time.perf_counter() - start_time
            process.communicate()
            exit_seconds = time.perf_counter() - start_time
    if process.returncode:
        raise RuntimeError(f"Python exited with status {process.returncode}; {arguments=}.")
    return ProcessStats(
        first_line_seconds=first_line_seconds, exit_seconds=exit_seconds, peak_mib=peak_mib.result()
    )


def _measure_peak_mib(process: subprocess.Popen[bytes]) -> float:
    """Poll the resident set size of `process` until it exits, and return the maximum."""
    peak_bytes = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        monitor = psutil.Process(process.pid)
        while process.returncode is None:
            peak_bytes = max(peak_bytes, monitor.memory_info().rss)
            time.sleep(0.02)
    return peak_bytes / 2**20


def format_summary_row(
    label: str, seconds: float, peer_seconds: float, peer: str, ratio: float | None = None
) -> SummaryRow:
    """Compare jaxnn's `seconds` with `peer_seconds`. `ratio` defaults to their quotient."""
    ratio = ratio or seconds / peer_seconds
    ratio_text = f"{1 / ratio:.2f}× as fast" if ratio < 1 else f"{ratio:.2f}× its time"
    return label, _format_duration(seconds), peer, _format_duration(peer_seconds), ratio_text


def _format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds > 0.3 else f"{1000 * seconds:.3g} ms"


def print_header(title: str, *columns: str) -> None:
    """Print `title` as a heading, and `columns` as the header of a table."""
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    """Print `cells` as a table row, with floats rounded to three significant digits."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
