"""Atomic writes, and the .npz container of a JSON header and named arrays. Nothing is pickled."""

import contextlib
import io
import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from jaxnn.errors import InputError
from jaxnn.resources import get_memory_limit

FORMAT_VERSION = 3
type PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def open_atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` once it is complete and on disk."""
    target = Path(os.path.realpath(path))  # keep a symbolic link, and replace its target
    if os.path.exists(path) and not target.is_file():
        raise InputError(f"{path} is not a regular file: choose another path.")
    temporary = target.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # `target` is new, or the file system has no modes
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_container(path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Write `header` as JSON, and `arrays` under their names, to the .npz file at `path`."""
    text = json.dumps({"format": "jaxnn", "version": FORMAT_VERSION, **header})
    if names := [name for name, array in arrays.items() if np.asarray(array).dtype.hasobject]:
        raise InputError(f"Cannot save {names[0]}: it contains Python objects, not numbers.")
    with open_atomic(path) as file:
        np.savez(file, header=np.array(text), **arrays)


def read_container(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays that `write_container` wrote to `path`."""
    with open(path, "rb") as file:
        if re.match(rb"MATLAB|function .*\n.*exported by jaxnn", file.read(200)):
            raise InputError(f"{path} is a MATLAB file. An export cannot be loaded: use model.npz.")
    # A container is written uncompressed, so it has fewer values than bytes.
    arrays = read_arrays(path, max_values=2**24 + os.path.getsize(path))
    if names := [name for name, array in arrays.items() if array is None]:
        raise InputError(f"{path} is not a model saved by jaxnn: {names[0]!r} is a pickled array.")
    with contextlib.suppress(KeyError, TypeError, RecursionError, json.JSONDecodeError):
        header = json.loads(str(arrays.pop("header")))
        if header["format"] == "jaxnn":
            if header["version"] > FORMAT_VERSION:
                raise InputError(f"{path} has a newer format ({header['version']}): upgrade jaxnn.")
            return header, arrays
    raise InputError(f"{path} contains arrays, but it is not a model saved by jaxnn.")


def read_arrays(path: PathLike, max_values: float = math.inf) -> dict[str, Any]:
    """Read up to `max_values` values from `path`. Object arrays, which can run code, are None."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                sizes = {key: _read_size(archive.zip.open(f"{key}.npy")) for key in archive}  # type: ignore[union-attr]
                value_count = sum(size[0] for size in sizes.values() if size)
                byte_count = sum(size[1] for size in sizes.values() if size)
                if value_count <= max_values and byte_count <= get_memory_limit():
                    return {key: sizes[key] and archive[f"{key}.npy"] for key in archive}
        except Exception as error:  # zipfile and NumPy have no common exception for invalid files
            raise InputError(f"{path} is truncated, corrupt or not an .npz ({error}).") from None
    limit = f"{max_values:,} values" if value_count > max_values else "this machine's memory"
    raise InputError(f"{path} has {value_count:,} values, which exceeds the limit of {limit}.")


def _read_size(npy_file: IO[bytes]) -> tuple[int, int] | None:
    """Return the value and byte counts that `npy_file` declares. A long string is many values."""
    with npy_file:
        prefix = io.BytesIO(npy_file.read(2**14))  # a header may declare a length of 4 GiB
    if np.lib.format.read_magic(prefix) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(prefix)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(prefix)
    size = abs(math.prod(shape))
    return None if dtype.hasobject else (size * max(dtype.itemsize // 8, 1), size * dtype.itemsize)


@contextlib.contextmanager
def translate_format_errors(path: PathLike) -> Iterator[None]:
    """Raise errors from deserializing the contents of `path` as an `InputError` that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is corrupt: an entry is missing or invalid ({error}).") from None
