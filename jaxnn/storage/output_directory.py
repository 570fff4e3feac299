"""The output directory of a job: its lock, the ownership of its files, and shared writers.

A job writes only files that do not exist, or that its checkpoint lists under "files".
"""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from jaxnn.errors import InputError, format_option
from jaxnn.formatting import to_json_value
from jaxnn.storage import npz

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECKPOINT = "checkpoint.npz"
_MODELS = "model.npz", "model-*.npz"
_REPORTS = "report.json", "report.html", "held_out.csv"
_TABLE_FIGURES = "learning_curve.png", "predicted.png", "residuals.png", "inputs.png", "effects.png"
_RESERVED_FILES = {
    "mnist": (CHECKPOINT, *_MODELS, *_REPORTS),  # and those passed to `validate_writable`
    "regress": (CHECKPOINT, *_MODELS, *_REPORTS, *_TABLE_FIGURES),
    "report": (CHECKPOINT, *_REPORTS, *_TABLE_FIGURES),
}


@contextlib.contextmanager
def lock_output_directory(
    out: npz.PathLike | None, job: str, resume: bool = False, plots: bool = True
) -> Iterator[Path]:
    """Lock and yield `out`, or a new directory in runs/. Reject the reserved files of `job`."""
    import filelock

    directory = Path(os.path.expanduser(out)) if out else _create_numbered_directory(job)
    is_new = not out or not directory.exists()
    hint = f"Change {format_option('folder' if job == 'report' else 'out')}."
    patterns = [name for name in _RESERVED_FILES[job] if plots or not name.endswith(".png")]
    lock_path = directory / ".lock"
    keep_lock = os.path.lexists(lock_path)  # It may be the user's file.
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(lock_path, preserve_lock_file=keep_lock).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another command is using {directory}. {hint}") from None
    except OSError as error:
        raise InputError(f"Cannot write to {directory} ({error.strerror}). {hint}") from None
    with lock:
        try:
            if not (resume and (directory / CHECKPOINT).exists()):
                for path in itertools.chain.from_iterable(map(directory.glob, patterns)):
                    if job == "mnist" and path.name == CHECKPOINT:
                        hint += f" To continue that run, add {format_option('resume', True)}."
                    raise InputError(f"{directory} already holds {path.name}. {hint}")
            yield directory
        finally:
            with contextlib.suppress(OSError):
                if not keep_lock:
                    lock_path.unlink()
                if is_new:
                    directory.rmdir()  # Succeeds only if nothing was written.


def validate_writable(directory: Path, names: Iterable[str]) -> set[str]:
    """Reject any of `names` that exists in `directory` unlisted. Return the checkpoint's list."""
    listed = set()
    with contextlib.suppress(FileNotFoundError), np.load(directory / CHECKPOINT) as archive:
        listed = set(json.loads(str(archive["header"]))["files"])
    for name in names:
        if name not in listed and os.path.lexists(directory / name):
            hint = f"Move it, or change {format_option('out')}."
            raise InputError(f"{directory} already holds {name}, from outside this run. {hint}")
    return listed


def open_output(directory: Path, name: str) -> contextlib.AbstractContextManager[BinaryIO]:
    """Open `name` for an atomic write, unless another program has created it during the job."""
    validate_writable(directory, [name])
    return npz.open_atomic(directory / name)


def write_checkpoint(directory: Path, header: Mapping, arrays: Mapping, names: list[str]) -> None:
    """Write the checkpoint in `directory`, and list `names`, which the job is about to write."""
    files = sorted(validate_writable(directory, names).union(names))
    npz.write_container(directory / CHECKPOINT, {**header, "files": files}, arrays)


def write_report_json(directory: Path, report: Mapping[str, object]) -> str:
    """Write `report` and the library versions to report.json in `directory`. Return the text."""
    from importlib.metadata import version

    versions = {name: version(name) for name in ("jaxnn", "jax", "optax", "numpy")}
    content = {**report, "versions": {"python": sys.version.split()[0], **versions}}
    text = json.dumps(to_json_value(content), indent=1, allow_nan=False)
    with open_output(directory, "report.json") as file:
        file.write(text.encode() + b"\n")
    return text


def write_figures(directory: Path, figures: Mapping[str, Figure]) -> None:
    """Write each of `figures` to NAME.png in `directory`."""
    for name, figure in figures.items():
        with open_output(directory, f"{name}.png") as file:
            figure.savefig(file, format="png", pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")  # Reuse the layout if the figure is drawn again.


def _create_numbered_directory(job: str) -> Path:
    suffixes = [path.name.rpartition("-")[2] for path in Path("runs").glob(f"{job}-*")]
    last_number = max(map(int, filter(str.isdecimal, suffixes)), default=0)
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(last_number + 1):
        directory = Path("runs", f"{job}-{number:03}")
        with contextlib.suppress(FileExistsError):
            directory.mkdir()
            break
    return directory
