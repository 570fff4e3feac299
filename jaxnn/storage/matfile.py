"""Read and write MATLAB's .mat files."""

import contextlib
import math
import struct
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxnn.errors import InputError
from jaxnn.storage.npz import PathLike, open_atomic
from jaxnn.storage.parser_process import run_in_subprocess

# The type codes of the Level 5 MAT-file format.
_DATA_TYPES = {"i1": 1, "i4": 5, "u4": 6, "f8": 9, "array": 14, "utf-16le": 17, "utf-32le": 18}
_ARRAY_CLASSES = {"cell": 1, "char": 4, "double": 6}


def read_mat(path: PathLike, max_values: int = 2**31) -> dict[str, Any]:
    """Read up to `max_values` values from `path`. An opaque object, such as a table, is None."""
    # Deflate compresses up to 1,000 bytes into one, and MATLAB stores small doubles as bytes.
    return run_in_subprocess(_parse_mat, Path(path), max_values, memory_factor=20_000)


def _parse_mat(path: Path, max_values: int) -> dict[str, object]:
    from scipy.io import matlab

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        try:
            value_count = 0
            is_level_5 = matlab.matfile_version(file)[0] == 1
            for _, part in matlab.varmats_from_mat(file) if is_level_5 else [("", file)]:
                with contextlib.suppress(TypeError):  # an opaque object has no shape
                    value_count += sum(math.prod(shape) for _, shape, _ in matlab.whosmat(part))
            if value_count <= max_values:
                return {
                    name: None if isinstance(value, matlab.MatlabOpaque) else value
                    for name, value in matlab.loadmat(file, mat_dtype=True).items()
                    if not name.startswith("__")
                }
        except np.exceptions.ComplexWarning:  # SciPy would keep only the real part
            raise InputError(f"{path} contains complex numbers: save their two parts.") from None
        except Exception as error:  # SciPy has no common exception for invalid files
            raise InputError(
                f"{path} is truncated, corrupt or not a .mat file of version 7 or below ({error}). "
                "Save it again in MATLAB or Octave with: save -v7"
            ) from None
    raise InputError(f"{path} exceeds the limit of {max_values:,} values.")


def write_mat(path: PathLike, variables: Mapping[str, object]) -> None:
    """Write `variables` to `path`. SciPy would store text as UTF-8, which Octave truncates."""
    with open_atomic(path) as file:
        file.write(b"MATLAB 5.0 MAT-file, exported by jaxnn".ljust(124) + b"\0\1IM")
        for name, value in variables.items():
            data = zlib.compress(_encode_array(value, name))
            file.write(struct.pack("<II", 15, len(data)) + data)  # a compressed element is unpadded


def _encode_array(value: object, name: str = "") -> bytes:
    """Encode text, numbers (a vector as a column) or a list (as cells; a tuple fills a row)."""
    if isinstance(value, list):
        rows = [item if isinstance(item, tuple) else (item,) for item in value]
        columns = list(zip(*rows, strict=True))
        header = "cell", len(rows), len(columns)
        data = b"".join(_encode_array(cell) for column in columns for cell in column)
    elif isinstance(value, str):
        header = "char", 1, len(value)
        codec = "utf-16le" if max(value, default="") <= "\uffff" else "utf-32le"
        data = _encode_element(codec, value.encode(codec, "replace"))
    else:
        matrix = np.c_[np.asarray(value, "<f8")]
        header = "double", len(matrix), matrix.shape[1]
        data = _encode_element("f8", matrix.tobytes("F"))
    flags = _encode_element("u4", struct.pack("<II", _ARRAY_CLASSES[header[0]], 0))
    shape = _encode_element("i4", struct.pack("<ii", *header[1:]))
    return _encode_element("array", flags + shape + _encode_element("i1", name.encode()) + data)


def _encode_element(data_type: str, data: bytes) -> bytes:
    return struct.pack("<II", _DATA_TYPES[data_type], len(data)) + data + bytes(-len(data) % 8)
