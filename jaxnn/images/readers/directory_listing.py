"""List the input files in a directory, ignoring hidden files and jaxnn's own output."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from jaxnn.storage.npz import PathLike

_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|tiff?|bmp|gif|webp|p[pgbn]m)\Z", re.I)
_OUTPUT_NAME = re.compile(
    r"(checkpoint|initial|model)(-\d+)?\.npz|report\.(json|html)|held_out\.csv|(learning_curve|"
    r"fields|responses|confusion|wrong_guesses|predicted|residuals|inputs|effects)\.png"
)


def iter_files(directory: PathLike) -> Iterator[str]:
    """Yield the paths of the input files in and below `directory`."""
    visited = {os.path.realpath(directory)}  # symbolic links can form a cycle
    for parent, children, names in os.walk(directory, followlinks=True):
        targets = {os.path.realpath(os.path.join(parent, name)): name for name in sorted(children)}
        unvisited = [name for path, name in targets.items() if path not in visited]
        children[:] = [name for name in unvisited if is_input(parent, name)]
        visited.update(targets)
        yield from (os.path.join(parent, name) for name in names if is_input(parent, name))


def iter_images(*directories: PathLike) -> Iterator[str]:
    """Yield the paths of the input files in and below `directories` that have an image suffix."""
    for directory in directories:
        yield from filter(_IMAGE_SUFFIX.search, iter_files(directory))


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory`, except those with jaxnn's output and no images."""
    paths = [path for path in sorted(directory.glob("*/")) if is_input(directory, path.name)]
    inputs = [path for path in paths if any(iter_images(path)) or not _contains_output(path)]
    # If none remains, the output may lie beside data that are not image files, such as IDX.
    return inputs or [path for path in paths if any(iter_files(path))]


def is_input(directory: str | Path, name: str) -> bool:
    """Return whether the entry `name` of `directory` is neither hidden nor written by jaxnn."""
    if _OUTPUT_NAME.fullmatch(name) and _is_output_directory(directory):
        # A user's image can have the name of a figure that this run did not write.
        return name.endswith(".png") and not _has_signature(Path(directory, name), b"Matplotlib")
    return not name.startswith((".", "__MACOSX")) and name not in ("Thumbs.db", "desktop.ini")


def _contains_output(directory: Path) -> bool:
    return any(_is_output_directory(parent) for parent, _, _ in os.walk(directory))


def _is_output_directory(directory: str | Path) -> bool:
    markers = (Path(directory, name) for name in (".lock", "checkpoint.npz", "model.npz"))
    has_report = _has_signature(Path(directory, "report.json"), b'\n  "jaxnn": "')  # in "versions"
    return has_report or any(map(os.path.exists, markers))


def _has_signature(path: Path, signature: bytes) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and signature in path.read_bytes()
