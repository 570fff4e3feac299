"""Read data sets that are stored as arrays: .npz and .mat files, IDX files and CIFAR-10 batches."""

import gzip
import io
import math
import pickle
import pickletools
import re
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxnn.errors import InputError
from jaxnn.images.digit_preprocessing import is_mnist_preprocessed
from jaxnn.images.readers.image_set import ImageSet, build_image_set
from jaxnn.resources import get_memory_limit
from jaxnn.storage import matfile, npz

BUNDLED_MNIST = Path(__file__).parents[2] / "data" / "mnist"
IDX_NAME = re.compile(r"(\w[\w-]*-)?(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?", re.I)
_LABELS = "y|labels?|targets?"
_NAMES = re.compile(r"((class|label|target)_?)?names|classes", re.I)
_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CIFAR_RECORD_SIZE = 1 + 3 * 32 * 32  # bytes: the label, then the red, green and blue planes


def read_variables(path: Path) -> ImageSet:
    """Read the .npz or .mat file at `path`, and identify its arrays by their names."""
    is_mat = path.name.lower().endswith(".mat")
    variables = matfile.read_mat(path) if is_mat else npz.read_arrays(path, get_memory_limit() // 8)
    keys = _find_split_keys(variables, "train|training", "")
    if len(variables) in (2, 4) and all(key.startswith("arr_") for key in variables):  # unnamed
        keys = sorted(variables, key=lambda key: _is_label_array(variables[key]))
        keys = keys[::2] + keys[1::2]  # each image array is followed by its labels
    if not keys:
        raise InputError(f"{path} lacks x_train and y_train, or x and y; got {list(variables)}.")
    keys += _find_split_keys(variables, "test|testing", "val|valid|validation")
    if object_keys := [key for key in keys if variables[key] is None]:
        raise InputError(f"{object_keys[0]} in {path} contains objects: save numbers or strings.")
    arrays = {f"{key} in {path}": variables[key] for key in keys}

    # An array with one name per image lists the files, not the classes.
    name_keys = [key for key in variables if np.size(variables[key]) < np.size(variables[keys[1]])]
    name_keys = [key for key in name_keys if _NAMES.fullmatch(key) and variables[key] is not None]
    class_names = variables[name_keys[0]] if name_keys else ()
    keys += name_keys[:1] + [_find_key(variables, split, _LABELS) for split in ("train", "test")]
    unused_keys = ", ".join(key for key in variables if key not in keys)
    data = build_image_set(arrays, class_names, [f"Excluded {unused_keys}."] if unused_keys else [])
    if not is_mat:
        return data
    data = data.transpose_images() if _is_transposed(data, variables) else data
    labels = np.union1d(data.train_labels, data.test_labels)
    if data.names or labels.tolist() != list(range(1, len(labels) + 1)):
        return data
    # MATLAB counts from 1.
    data = data._replace(train_labels=data.train_labels - 1, test_labels=data.test_labels - 1)
    return data._replace(names=tuple(map(str, labels))).update_encoding(first_label=1)


def _find_split_keys(keys: Iterable[str], *splits: str) -> list[str]:
    """Return the image key and the label key of the first of `splits` that has both in `keys`."""
    for split in splits:
        image_key = _find_key(keys, split, "x|images?|imgs?|data|inputs?|features|pixels")
        # The course's file has both integer "answers" and one-hot "labels".
        label_key = _find_key(keys, split, "answers") or _find_key(keys, split, _LABELS)
        if image_key and label_key:
            return [image_key, label_key]
    return []


def _find_key(keys: Iterable[str], split: str, content: str) -> str:
    pattern = re.compile(rf"({split})_?(set_?)?({content})|({content})_?({split})", re.I)
    return next(filter(pattern.fullmatch, keys), "")


def _is_label_array(array: np.ndarray) -> bool:
    is_vector = np.ndim(array) < 2 or (array.ndim == 2 and array.size in array.shape)
    return is_vector or (array.ndim == 2 and bool(np.all(array.sum(1) == 1)))  # one-hot rows


def _is_transposed(data: ImageSet, variables: dict[str, np.ndarray]) -> bool:
    """Return whether `variables` were flattened by column, as in MATLAB, but not in every file."""
    if "batch_label" in variables:  # CIFAR-10's download for MATLAB
        return False
    if not is_mnist_preprocessed(data.train_images):
        sizes = data.train_images.size, data.train_images.size + data.test_images.size
        return any(np.ndim(array) == 2 and array.size in sizes for array in variables.values())
    mnist = read_idx_directory(BUNDLED_MNIST)
    means = [mnist.test_images[mnist.test_labels == digit].mean(0) for digit in range(10)]
    templates = np.stack(means)[data.train_labels[:500] % 10]
    images = data.train_images[:500]
    return (images.swapaxes(1, 2) * templates).sum() > (images * templates).sum()


def read_idx_directory(directory: Path) -> ImageSet:
    """Read the IDX files in `directory`: images and labels, for training and optionally testing."""
    paths: dict[str, Path] = {}
    prefixes = set()
    for path in sorted(directory.iterdir()):
        if (match := IDX_NAME.fullmatch(path.name)) and path.is_file():
            prefixes.add(match[1])
            paths.setdefault(f"{match[2]}-{match[3]}".lower().replace("test", "t10k"), path)
    if len(prefixes) > 1:
        raise InputError(f"{directory} has {len(prefixes)} data sets: give each its own directory.")
    stems = ["train-images", "train-labels"]
    if paths.keys() - stems:
        stems += ["t10k-images", "t10k-labels"]
    if missing := [stem for stem in stems if stem not in paths]:
        raise InputError(f"{directory} has no file {missing[0]}-idx*-ubyte, gzipped or not.")
    data = build_image_set({str(paths[stem]): read_idx(paths[stem]) for stem in stems})
    is_emnist = paths[stems[0]].name.lower().startswith("emnist")  # stored column by column
    return data.transpose_images() if is_emnist else data


def read_idx(path: Path) -> np.ndarray:
    """Parse `path`: two zero bytes, a type code, the number of axes, the shape, the values."""
    with path.open("rb") as raw:
        # Detect gzip by content: browsers decompress a download and keep .gz in its name.
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            magic, type_code, ndim = struct.unpack(">HBB", file.read(4))
            if magic or type_code not in _IDX_DTYPES or not 1 <= ndim <= 4:
                raise ValueError("it has no IDX header")
            shape = struct.unpack(f">{ndim}I", file.read(4 * ndim))
            byte_count = math.prod(shape) * np.dtype(_IDX_DTYPES[type_code]).itemsize
            if not 0 < byte_count <= 2**32:
                raise ValueError(f"its shape {shape} is empty or over the limit of 4 GiB")
            content = file.read(byte_count + 1)  # so that a file that is too long fails too
            return np.frombuffer(content, _IDX_DTYPES[type_code]).reshape(shape).copy()
        except (ValueError, struct.error, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is truncated or corrupt ({error}): get a new copy.") from None


def read_cifar(directory: Path) -> ImageSet:
    """Read the binary, pickled or MATLAB CIFAR-10 batches in `directory`."""
    arrays = {}
    for pattern in "data_batch_*", "test_batch*":
        if batches := list(map(_read_cifar_batch, sorted(directory.glob(pattern)))):
            rows, labels = map(np.concatenate, zip(*batches, strict=True))
            arrays[str(directory / pattern)] = rows.reshape(-1, 3, 32, 32)
            arrays[f"The label array of {directory / pattern}"] = labels
    if (path := directory / "batches.meta.txt").exists():
        return build_image_set(arrays, path.read_text("utf-8", "replace").split())
    paths = sorted(directory.glob("batches.meta*"))
    return build_image_set(arrays, _read_cifar_arrays(paths[0], "label_names") if paths else ())


def _read_cifar_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    if path.suffix == ".bin":
        records = np.fromfile(path, np.uint8)
        if records.size and records.size % _CIFAR_RECORD_SIZE == 0:
            return records.reshape(-1, _CIFAR_RECORD_SIZE)[:, 1:], records[::_CIFAR_RECORD_SIZE]
    else:
        rows, labels = _read_cifar_arrays(path, "data", "labels")
        if rows.dtype == np.uint8 and rows.shape == (labels.size, _CIFAR_RECORD_SIZE - 1):
            return rows, labels.ravel()
    raise InputError(f"{path} is truncated, or not a CIFAR-10 batch: get a new copy.")


def _read_cifar_arrays(path: Path, *keys: str) -> list[np.ndarray]:
    content = path.read_bytes()
    try:
        batch: dict = matfile.read_mat(path) if path.suffix == ".mat" else _load_pickle(content)
        return [np.asarray(batch[key if key in batch else key.encode()]) for key in keys]
    except Exception as error:  # pickle has no common exception for invalid files
        raise InputError(f"{path} is truncated, or not a CIFAR-10 file ({error}).") from None


def _load_pickle(content: bytes) -> dict:
    # The unpickler allocates what a length or a memo index claims. `genops` checks the lengths.
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > len(content):
            raise pickle.UnpicklingError(f"memo index {argument} is out of range")
    return _RestrictedUnpickler(io.BytesIO(content), encoding="bytes").load()


class _NumpyStub:
    """Replaces a NumPy constructor in a pickle, and only records its arguments and state."""

    def __init__(self, *arguments: object) -> None:
        self.arguments: tuple[Any, ...] = arguments

    def __setstate__(self, state: tuple[object, ...]) -> None:
        if len(state) == 5:  # an array's state; that of a dtype is longer
            _, shape, dtype, is_fortran, content = state
            self.arguments = content, dtype, shape, "F" if is_fortran else "C"

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        content, dtype_stub, shape, order = self.arguments
        return np.frombuffer(content, dtype_stub.arguments[0]).reshape(shape, order=order)


class _RestrictedUnpickler(pickle.Unpickler):
    """A pickle can name any function to have it called. This unpickler imports none."""

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("_codecs", "encode"):  # how Python 3 pickles bytes for Python 2
            return lambda text, _: text.encode("latin-1")
        if re.fullmatch(r"numpy.*:(_reconstruct|_frombuffer|ndarray|dtype)", f"{module}:{name}"):
            return _NumpyStub
        raise pickle.UnpicklingError(f"it would call {module}.{name}")
