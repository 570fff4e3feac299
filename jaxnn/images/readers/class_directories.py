"""Read a data set that has one directory of image files per class."""

import math
import re
from pathlib import Path

import numpy as np

from jaxnn.arrays import subsample_rows
from jaxnn.errors import InputError, format_option
from jaxnn.images.readers import directory_listing as listing, image_files
from jaxnn.images.readers.image_encoding import infer_scale
from jaxnn.images.readers.image_files import ImageHeader
from jaxnn.images.readers.image_set import ImageSet, build_image_set
from jaxnn.resources import get_memory_limit

_COPY_COUNT = 3  # of the pixels while reading: the decoded files, their stack, and the splits


def read_class_directories(root: Path, size: int | None) -> ImageSet:
    """Read `root`/CLASS, or `root`/train/CLASS beside test or val, with a longer side of `size`."""
    notes: list[str] = []
    splits = _find_splits(root.absolute(), notes)  # so that paths compare equal as strings
    paths = {
        directory: sorted(listing.iter_images(directory))
        for split in splits
        for directory in listing.list_subdirectories(split)
    }
    headers = _sample_headers(splits[0], [paths[key] for key in paths if key.parent == splits[0]])
    file_shape = np.median([header.shape for header in headers], axis=0)
    shape = _choose_shape(file_shape, headers, size, notes)
    count = sum(map(len, paths.values()))
    byte_count = _COPY_COUNT * count * math.prod(shape) * max(item.pixel_size for item in headers)
    if byte_count > get_memory_limit():
        raise InputError(
            f"{count:,} images of {shape[0]}×{shape[1]} need {byte_count / 2**30:,.1f} GiB, more "
            f"than the available memory: set a smaller {format_option('size')}."
        )

    images: dict[str, np.ndarray] = {}
    labels: dict[Path, list[str]] = {split: [] for split in splits}
    for directory, class_paths in paths.items():
        class_images = _read_class(class_paths, shape)
        images |= class_images
        labels[directory.parent] += [directory.name] * len(class_images)
        if not class_images:
            notes.append(f"Excluded the directory {directory.name}: it has no images.")
    for split in splits:
        notes += image_files.describe_excluded_files(set(listing.iter_files(split)) - images.keys())

    train_count = len(labels[splits[0]])
    background = image_files.choose_background(list(images.values())[:train_count])
    pixels = _stack_images([image_files.fill_background(x, background) for x in images.values()])
    if pixels.max() < 64 and any(header.is_truncated for header in headers):
        raise InputError(f"{root} has 16-bit colour images that use few bits: save them as .npz.")
    arrays: dict[str, np.ndarray] = {}
    for split, batch in zip(splits, np.split(pixels, [train_count]), strict=False):
        arrays |= {str(split): batch, f"The label array of {split}": np.array(labels[split])}
    data = build_image_set(arrays, notes=notes, channel_axis=-1 if pixels.ndim == 4 else None)
    data = data.update_encoding(file_shape=tuple(map(int, file_shape)))
    has_alpha = any(map(image_files.has_alpha, images.values()))
    return data.update_encoding(background=background) if has_alpha else data


def _read_class(paths: list[str], shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Decode the readable images in `paths`. If most are not readable, raise the first error."""
    images = {}
    errors = []
    for path in paths:
        try:
            images[path] = image_files.read_image(path, shape)
        except (InputError, OSError) as error:
            errors.append(str(error))
    if len(errors) > len(images):
        raise InputError(f"Most images of a class are not readable. The first: {errors[0]}")
    return images


def _find_splits(root: Path, notes: list[str]) -> list[Path]:
    """Return the training directory of `root`, then the test directory if one has classes."""
    directories = listing.list_subdirectories(root)
    train = _filter_by_word(directories, "train(ing)?")
    train = [path for path in train if path.name.lower() in ("train", "training")] or train
    test = _filter_by_word(directories, "test(ing)?")
    test += _filter_by_word(directories, "val(id|idation)?|dev")
    # "train" can also be one class among others.
    has_other_classes = any(listing.iter_images(*set(directories) - set(train + test)))
    if not train or (has_other_classes and not (test and listing.list_subdirectories(train[0]))):
        return [root]
    if len(train) > 1:
        raise InputError(f"{root} has {len(train)} training directories: name one of them 'train'.")
    splits = train + [path for path in test if path not in train and _has_classes(path)][:1]
    notes += [f"Excluded the directory {path.name}." for path in directories if path not in splits]
    return list(map(_unwrap_directory, splits))


def _filter_by_word(directories: list[Path], word_pattern: str) -> list[Path]:
    """Return the `directories` that have `word_pattern` as a snake_case or camelCase word."""
    boundary = r"(^|$|[\W_]|(?<=[a-z])(?=[A-Z]))"
    pattern = re.compile(rf"{boundary}(?i:({word_pattern})(set|data)?){boundary}")
    return [path for path in directories if pattern.search(path.name)]


def _unwrap_directory(directory: Path) -> Path:
    children = listing.list_subdirectories(directory)
    is_wrapper = len(children) == 1 and listing.list_subdirectories(children[0])
    return _unwrap_directory(children[0]) if is_wrapper else directory


def _has_classes(directory: Path) -> bool:
    children = listing.list_subdirectories(_unwrap_directory(directory))
    return len(children) > 1 and any(listing.iter_images(*children))


def _sample_headers(split: Path, class_paths: list[list[str]]) -> list[ImageHeader]:
    """Return the headers of a sample of `class_paths`, the files of each class in `split`."""
    if sum(map(bool, class_paths)) < 2:
        raise InputError(
            f"{split} contains no data set. Expected a directory of images for each of two or "
            "more classes, IDX files, pixel CSVs or CIFAR-10 batches."
        )
    paths = subsample_rows(np.concatenate(class_paths, dtype=object), 300)
    if not (headers := list(filter(None, map(image_files.read_header, paths)))):
        _read_class(paths.tolist(), (1, 1))  # raises, with the cause
    return headers


def _choose_shape(
    median: np.ndarray, headers: list[ImageHeader], size: int | None, notes: list[str]
) -> tuple[int, ...]:
    """Return the shape in `headers` if it is small and uniform, else their scaled `median`."""
    if not size and len({header.shape for header in headers}) == 1 and median.max() <= 64:
        return headers[0].shape
    factor = (size or min(32, median.max())) / median.max()
    height, width = (max(1, round(side * factor)) for side in median)
    notes.append(f"Resized to {height}×{width}; {format_option('size')} sets the longer side.")
    return height, width


def _stack_images(images: list[np.ndarray]) -> np.ndarray:
    """Stack `images`, in colour only if one has colour, and on the scale of any over 8 bits."""
    has_colour = any(image.ndim == 3 and (image != image[..., :1]).any() for image in images)
    float_images = [image for image in images if image.dtype != np.uint8]
    if 0 < len(float_images) < len(images):
        levels = np.linspace(*infer_scale(np.array(float_images)), num=256, dtype=np.float32)
        images = [levels[image] if image.dtype == np.uint8 else image for image in images]
    if has_colour:
        return np.array([image if image.ndim == 3 else np.dstack([image] * 3) for image in images])
    return np.array([image[..., 0] if image.ndim == 3 else image for image in images])
