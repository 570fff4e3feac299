"""`ImageSet`, and the conversion of arrays in any common layout to the one that training takes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.errors import InputError
from jaxnn.formatting import with_compact_repr
from jaxnn.images.readers.image_encoding import ImageEncoding, infer_encoding, infer_scale
from jaxnn.images.readers.layout import infer_layout

_MAX_CLASSES = 10_000
type _Splits = dict[str, np.ndarray]  # the training array, then the test array if there is one


class _Arrays(NamedTuple):
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray


@with_compact_repr
class ImageSet(_Arrays):
    """A tuple of four arrays. Those from `load_mnist` are uint8 images and labels from 0.

    Args:
        train_images: Pixels on any scale, of shape (n, height, width) or with channels last.
        train_labels: An integer, a class name or a one-hot row per image.
        test_images: Like `train_images`. If None, training holds out a sixth of each class.
        test_labels: Like `train_labels`, for `test_images`.
        names: The class names, in the order of their indices.
        channel_axis: 1 or -1, if the channels of 4-D images are first or last. It is needed
            only if their shape is ambiguous.
    """

    names: Sequence[str]  # the class names, if the classes are not just numbered
    channel_axis: int | None
    scale: ImageEncoding | None = None  # how the original images were converted
    notes: tuple[str, ...] = ()  # what the reader excluded or changed

    def __new__(
        cls,
        train_images: ArrayLike,
        train_labels: ArrayLike,
        test_images: ArrayLike | None = None,
        test_labels: ArrayLike | None = None,
        *,
        names: Sequence[str] = (),
        channel_axis: int | None = None,
    ) -> Self:
        data = tuple.__new__(cls, (train_images, train_labels, test_images, test_labels))
        vars(data).update(names=names, channel_axis=channel_axis)
        return data

    def _replace(self, **changes: object) -> Self:
        values: dict = self._asdict() | vars(self) | changes
        metadata: dict = {key: values.pop(key) for key in ("scale", "notes") if key in values}
        data = type(self)(**values)
        vars(data).update(metadata)
        return data

    __replace__ = _replace  # the inherited one would drop the metadata

    @property
    def classes(self) -> int:
        return len(self.names) or int(max(self.train_labels.max(), self.test_labels.max())) + 1

    def hold_out(self, count: int) -> Self:
        """Test on the last `count` training images, or a stratified sample if those are biased.

        Copies of an image stay together, so the number of test images can differ from `count`.
        """
        labels = self.train_labels
        if not 0 < count < len(labels):
            raise InputError(f"Cannot hold out {count:,} of {len(labels):,} training images.")
        expected = np.bincount(labels) * count / len(labels)
        actual = np.bincount(labels[-count:], minlength=len(expected))
        is_sorted = (np.diff(labels) != 0).sum() < 2 * (expected > 0).sum()
        is_biased = is_sorted or (abs(actual - expected) > 4.5 * np.sqrt(expected) + 1).any()
        return self._split_rows(count, is_stratified=bool(is_biased))

    def transpose_images(self) -> Self:
        """Swap the rows and the columns of every image."""
        train_images, test_images = (images.swapaxes(1, 2).copy() for images in self[::2])
        layout = self.scale and self.scale.layout and self.scale.layout.transpose_images()
        data = self._replace(train_images=train_images, test_images=test_images)
        return data.update_encoding(layout=layout)

    def update_encoding(self, **changes: object) -> Self:
        """Record `changes` to the fields of `scale`."""
        return self._replace(scale=replace(self.scale or ImageEncoding(), **changes))  # type: ignore[arg-type]

    def _split_rows(self, count: int, is_stratified: bool) -> Self:
        """Make about `count` training images the test set, each with all of its copies."""
        images, labels = self[:2]
        group_by_hash: dict[int, int] = {}
        hashes = (hash(image.tobytes()) for image in images)
        groups = np.array([group_by_hash.setdefault(key, len(group_by_hash)) for key in hashes])
        notes = self.notes
        if len(group_by_hash) <= len(np.unique(labels)) < len(labels):
            notes += ("Each class is one repeated image, so the test images are training images.",)
            groups = np.arange(len(labels))
        _, first_rows, sizes = np.unique(groups, return_index=True, return_counts=True)
        classes = labels[first_rows]
        order = _get_stratified_order(classes) if is_stratified else np.arange(len(sizes))[::-1]
        # The only image of a class, and one with too many copies, are better kept for training.
        penalties = 2 * (np.bincount(classes)[classes] == 1) + (sizes > count)
        order = order[np.argsort(penalties[order], kind="stable")]
        is_test = np.isin(groups, order[: max(1, (sizes[order].cumsum() <= count).sum())])
        data = self._replace(train_images=images[~is_test], train_labels=labels[~is_test])
        return data._replace(test_images=images[is_test], test_labels=labels[is_test], notes=notes)


def _get_stratified_order(labels: np.ndarray) -> np.ndarray:
    """Return a reproducible row order, of which any prefix has the same fraction of each class."""
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
    class_sizes = np.bincount(labels)
    ranks = np.arange(len(labels)) - (np.cumsum(class_sizes) - class_sizes)[labels[order]]
    return order[np.argsort((ranks + 0.5) / class_sizes[labels[order]], kind="stable")]


def standardize_image_set(data: ImageSet) -> ImageSet:
    """Validate and convert the user's `data`, as if it had been read from a file."""
    arrays = {name: array for name, array in data._asdict().items() if array is not None}
    images = data.train_images
    layout = data.scale and data.scale.layout
    is_converted = getattr(images, "dtype", None) == np.uint8 and data.channel_axis is None
    if layout and is_converted and images.shape[1:] == layout.image_shape:
        # A second inference would stretch a dark subset, and lose the original encoding.
        converted = build_image_set(arrays, data.names, data.notes, is_converted=True)
        return converted._replace(scale=data.scale)
    return build_image_set(arrays, data.names, data.notes, data.channel_axis)


def build_image_set(
    arrays: Mapping[str, ArrayLike],
    class_names: ArrayLike = (),
    notes: Sequence[str] = (),
    channel_axis: int | None = None,
    is_converted: bool = False,
) -> ImageSet:
    """Convert `arrays`, in the order of `ImageSet`'s fields. Their keys name them in errors."""
    keys = list(arrays)
    if len(keys) % 2:
        raise InputError(f"Images and labels must come in pairs; got {', '.join(keys)}.")
    raw_labels = {key: _parse_labels(key, np.asarray(arrays[key])) for key in keys[1::2]}
    labels, names = _encode_labels(raw_labels, _to_strings(np.ravel(class_names)).tolist())
    images = {}
    for key, label_key in zip(keys[::2], keys[1::2], strict=True):
        images[key] = _parse_images(key, arrays[key], label_key, len(raw_labels[label_key]))
    channel_axis = -1 if is_converted and images[keys[0]].ndim == 4 else channel_axis
    layout = infer_layout(keys[0], images[keys[0]], len(labels[0]), channel_axis)
    splits = list(map(layout.convert_input, list(images.values())[1:]))
    splits.insert(0, layout.to_images(images[keys[0]]))
    if splits[-1].shape != (len(labels[-1]), *layout.image_shape):
        shapes = (f"{key} has shape {array.shape}" for key, array in images.items())
        raise InputError(f"{', but '.join(shapes)}.")
    _validate_same_scale(dict(zip(images, splits, strict=True)))
    scale = ImageEncoding() if is_converted else infer_encoding(splits, layout)
    if len(np.unique(labels[0])) < 2:
        raise InputError(f"{keys[1]} has only one class.")

    notes = list(notes)
    if unseen := np.setdiff1d(labels[-1], labels[0]).tolist():
        notes.append(f"No training image has the class {names[unseen[0]] if names else unseen[0]}.")
    if (scale.black, scale.white) not in ((0, 1), (0, 255)):
        notes.append(f"Pixels of {scale.black:g} are taken as black, {scale.white:g} as white.")
    pixels = [np.ascontiguousarray(scale.to_uint8(split)) for split in splits]
    data = ImageSet(pixels[0], labels[0], pixels[-1], labels[-1], names=tuple(names))
    data = data._replace(scale=scale, notes=tuple(notes))
    if len(splits) == 2:
        return data
    data = data._split_rows(math.ceil(len(labels[0]) / 6), is_stratified=True)
    note = (
        f"With no test set, {len(data.test_labels):,} images are held out: a sixth of each class."
    )
    return data._replace(notes=(*data.notes, note))


def _validate_same_scale(images: _Splits) -> None:
    """Raise `InputError` unless the test `images` are on the scale of the training `images`."""
    scales = {key: infer_scale(pixels) for key, pixels in images.items()}
    black, white = next(iter(scales.values()))
    test_key, (test_black, test_white) = scales.copy().popitem()
    margin = (white - black) / 10
    sample = images[test_key][:1000]
    is_outside = (sample < black - margin) | (sample > white + margin)
    if test_white - min(test_black, black) < margin or is_outside.mean() > 0.03:
        texts = (f"{key} has black={low:g}, white={high:g}" for key, (low, high) in scales.items())
        raise InputError(f"{', but '.join(texts)}: rescale one.")


def _parse_labels(key: str, labels: np.ndarray) -> np.ndarray:
    """Convert `labels` to a vector of integers or of strings."""
    is_numeric = labels.dtype.kind in "buif"
    if labels.size and labels.size in labels.shape:
        labels = labels.ravel()
        if is_numeric and np.isfinite(labels).all() and (labels == np.round(labels * 1.0)).all():
            return labels.astype(np.int64)
        if labels.dtype.kind in "OSU" and "" not in (strings := _to_strings(labels)):
            return strings
    elif is_numeric and labels.ndim == 2 and labels.size and np.isin(labels, (0, 1)).all():
        for axis in 1, 0:  # one-hot rows, or columns
            if (labels.sum(axis) == 1).all():
                return labels.argmax(axis)
    raise InputError(f"{key} must be labels: an integer, a name or a one-hot row per image.")


def _to_strings(values: np.ndarray) -> np.ndarray:
    """Convert `values` to stripped strings, which are empty for missing values."""
    if values.dtype == object:  # in a MATLAB cell array, each string is itself an array
        cells = [next(iter(np.ravel(cell)), "") for cell in values]
        values = np.array(["" if cell is None or cell != cell else cell for cell in cells])
    values = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    return np.char.strip(values.astype(str))


def _encode_labels(labels: _Splits, names: list[str]) -> tuple[list[np.ndarray], list[str]]:
    """Return the class indices of each split in `labels`, and the class names."""
    splits = list(labels.values())
    classes, indices = np.unique(np.concatenate(splits), return_inverse=True)
    strings = list(map(str, classes))
    # A string such as "2019" is a class name, not an index.
    index_limit = _MAX_CLASSES if classes.dtype.kind == "i" else max(100, 2 * len(classes))
    if classes.dtype.kind != "i" and set(strings) <= set(names):
        indices = np.array(list(map(names.index, strings)))[indices]
    elif all(re.fullmatch("0|[1-9][0-9]*", text) and int(text) < index_limit for text in strings):
        indices = classes.astype(int)[indices]
        if indices.min() > 0 and indices.max() == len(names):
            indices -= 1  # MATLAB counts from 1
        if names and indices.max() >= len(names):
            raise InputError(f"There are {len(names)} class names, but a label {indices.max()}.")
    elif names:
        raise InputError(f"The label {min(set(strings) - set(names))!r} is not a class name.")
    elif unseen := set(map(str, splits[-1])) - set(map(str, splits[0])):
        raise InputError(f"{list(labels)[-1]} has the class {min(unseen)!r}, unseen in training.")
    else:
        names = strings
    if len(names) > _MAX_CLASSES:
        raise InputError(f"There are {len(names):,} classes, and the limit is {_MAX_CLASSES:,}.")
    return np.split(indices.astype(np.int32), list(map(len, splits[:-1]))), names


def _parse_images(key: str, values: ArrayLike, label_key: str, count: int) -> np.ndarray:
    """Convert `values` to an array that has `count` images along its first or last axis."""
    if isinstance(values, list | tuple) and len(set(map(np.shape, values))) > 1:
        raise InputError(f"{key} has images of several sizes: save them in class directories.")
    images = np.asarray(values)
    if images.ndim not in (2, 3, 4) or images.dtype.kind not in "buif" or not images.size:
        raise InputError(f"{key} must be images; got {images.dtype} of shape {images.shape}.")
    if count not in (len(images), images.shape[-1]):
        raise InputError(f"{key} has {len(images):,} images, but {label_key} {count:,} labels.")
    return images
