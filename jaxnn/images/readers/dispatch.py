"""Detect the format of a labelled image data set, and call its reader."""

import itertools
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from jaxnn.errors import InputError, format_option, validate_range, warn_excluded
from jaxnn.images.readers import array_files, directory_listing as listing, pixel_csv
from jaxnn.images.readers.class_directories import read_class_directories
from jaxnn.images.readers.image_set import ImageSet
from jaxnn.storage.npz import PathLike

_TABLE_SUFFIXES = ".csv", ".tsv", ".csv.gz", ".parquet"
_ARCHIVE_SUFFIXES = ".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2"


def load_mnist(path: PathLike | None = None, size: int | None = None) -> ImageSet:
    """Load labelled images. The `notes` of the result list what was excluded or changed.

    Args:
        path: A directory or archive of class directories, IDX files, pixel CSVs or CIFAR-10
            batches; or one pixel CSV, .npz or .mat file. The default is the bundled MNIST.
        size: The longer side, in pixels, to which images in class directories are resized.
    """
    validate_range(format_option("size"), size, 1, 4096)
    if path == "":
        raise InputError(f"{format_option('path', path, flag='data')} is empty.")
    data = _read_path(Path(os.path.expanduser(path or array_files.BUNDLED_MNIST)), size)
    for note in data.notes:
        if note.startswith(("Excluded", "Skipped")):
            warn_excluded(note)
    return data


def _read_path(path: Path, size: int | None) -> ImageSet:
    name = path.name.lower()
    if path.is_dir():
        return _read_directory(path, size)
    if not path.exists():
        raise InputError(f"There is no file or directory {path}.")
    if name.endswith(_ARCHIVE_SUFFIXES):
        return _read_archive(path, size)
    _validate_no_size(size, path)
    if name.endswith((".npz", ".mat")):
        return array_files.read_variables(path)
    if name.endswith(_TABLE_SUFFIXES):
        return pixel_csv.read_pixel_tables(path)
    raise InputError(f"{path} is not a directory, an archive, a pixel CSV, an .npz or a .mat file.")


def _read_directory(directory: Path, size: int | None) -> ImageSet:
    children = listing.list_subdirectories(directory)
    children = [path for path in children if any(listing.iter_files(path))]
    names = [name for name in os.listdir(directory) if listing.is_input(directory, name)]
    tables = [directory / name for name in names if name.lower().endswith(_TABLE_SUFFIXES)]
    roots = [directory] if len(children) > 1 else filter(listing.list_subdirectories, children)
    if any(map(array_files.IDX_NAME.fullmatch, names)):
        data = array_files.read_idx_directory(directory)
    elif any(directory.glob("data_batch_*")):
        data = array_files.read_cifar(directory)
    elif tables and not any(listing.iter_images(*roots)):  # else they describe image files
        data = pixel_csv.read_pixel_tables(*pixel_csv.select_tables(tables))
    elif len(children) == 1 or [path.name for path in children] == ["processed", "raw"]:
        return _read_directory(children[-1], size)  # `directory` only wraps the data set
    else:
        return read_class_directories(directory, size)
    _validate_no_size(size, directory)
    return data


def _read_archive(path: Path, size: int | None) -> ImageSet:
    with tempfile.TemporaryDirectory() as root:
        try:
            if path.suffix.lower() == ".zip":
                with zipfile.ZipFile(path) as zip_file:
                    _validate_extracted_size(path, (item.file_size for item in zip_file.filelist))
                    zip_file.extractall(root)
            else:
                with tarfile.open(path) as tar_file:
                    _validate_extracted_size(path, (item.size for item in tar_file))
                    tar_file.extractall(root, filter="data")  # writes nothing outside `root`
            return _read_directory(Path(root), size)
        except InputError as error:
            raise InputError(str(error).replace(root, str(path))) from None
        except lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError:
            raise InputError(f"{path} is truncated or corrupt: get a new copy.") from None


def _validate_extracted_size(path: Path, sizes: Iterable[int]) -> None:
    """Raise `InputError` as soon as the member `sizes` of the archive `path` exceed the limit."""
    free_size = shutil.disk_usage(tempfile.gettempdir()).free
    limit = min(max(2**28, 100 * path.stat().st_size), free_size // 2)
    totals = itertools.accumulate(max(size, 4096) for size in sizes)  # a file takes a disk block
    if any(total > limit for total in totals):
        raise InputError(f"{path} expands to over the limit of {limit:,} bytes: extract it first.")


def _validate_no_size(size: int | None, path: Path) -> None:
    if size:
        raise InputError(f"{format_option('size', size)} needs image files, but {path} has arrays.")
