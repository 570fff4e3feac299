"""A command's standard output, standard error and progress bar."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TextIO

import tyro

Switch = Annotated[bool, tyro.conf.FlagCreatePairsOff]  # a flag without a --no- form


def print_notice(text: str) -> None:
    """Print `text` to standard error."""
    _print_line(text, sys.stderr)


def _print_line(text: str, stream: TextIO) -> None:
    """A reader such as `head` may close `stream`, and the run must still write its files."""
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        discard_output(stream)


def discard_output(stream: TextIO) -> None:
    """Redirect `stream` to the null device."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def redirect_native_stdout() -> None:
    """Send what native code prints to standard error. JAX's distributed runtime logs to stdout."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)


@contextlib.contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar on a terminal. Yield a callback that takes the completed fraction."""
    import rich.console
    import rich.progress

    with rich.progress.Progress(
        console=rich.console.Console(stderr=True, soft_wrap=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(label, total=1)
        yield lambda fraction: bar.update(task, completed=fraction)


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """Where the results go."""

    out: Path | None = None
    """The output directory for the model, the report and the figures. Default: new, in runs/."""
    no_plots: Switch = False
    """Write no figures."""
    json: Switch = False
    """Print only report.json to standard output."""

    def print_result(self, text: str) -> None:
        """Print human-readable results."""
        _print_line(text, sys.stderr if self.json else sys.stdout)

    def print_completion(self, directory: Path, report_json: str) -> None:
        """Print the last lines, once all files in `directory` are written."""
        if self.json:
            _print_line(report_json, sys.stdout)
        print_notice(f"Saved in {directory}")
