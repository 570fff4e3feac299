"""The order of the axes in the user's image arrays: flat, planar, channels first or transposed."""

import math
from dataclasses import dataclass, replace

import numpy as np

from jaxnn.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Layout:
    """An image is the user's example, reshaped to `shape` and transposed by `axes`."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    is_batch_last: bool = False  # as in MATLAB

    @property
    def image_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.axes)

    def transpose_images(self) -> Layout:
        return replace(self, axes=(self.axes[1], self.axes[0], *self.axes[2:]))

    def to_images(self, array: np.ndarray) -> np.ndarray:
        """Convert the user's `array` to (n, height, width), or that with channels last."""
        array = np.moveaxis(array, -1, 0) if self.is_batch_last else array
        return array.reshape(-1, *self.shape).transpose(0, *(axis + 1 for axis in self.axes))

    def convert_input(self, array: np.ndarray) -> np.ndarray:
        """Convert an image or a batch in this layout. One of `image_shape` is left as it is."""
        shapes = self.shape, (math.prod(self.shape),)
        if self.is_batch_last and array.shape[:-1] in shapes:
            if array.shape[1:] in shapes:
                raise InputError(f"The images in shape {array.shape} could be first or last.")
            return self.to_images(array)
        if self.image_shape in (array.shape, array.shape[1:]):
            return array
        if array.shape in shapes or array.shape[1:] in shapes:
            images = replace(self, is_batch_last=False).to_images(array)
            return images[0] if array.shape in shapes else images
        return array


def infer_layout(key: str, array: np.ndarray, count: int, channel_axis: int | None) -> Layout:
    """Return the layout of the `count` images in `array`, which errors name as `key`."""
    is_batch_last = len(array) != count
    shape = array.shape[:-1] if is_batch_last else array.shape[1:]
    if channel_axis is not None and (len(shape) < 3 or channel_axis not in (1, -1)):
        raise InputError(f"channel_axis={channel_axis} must be 1 or -1, and {key} have 4 axes.")
    is_flat = len(shape) == 1
    if is_flat and not (shape := infer_square_shape(shape[0])):
        raise InputError(f"{key} has flat images that are not square: save (n, height, width).")
    layout = Layout(shape=shape, axes=tuple(range(len(shape))), is_batch_last=is_batch_last)
    if len(shape) == 2 or channel_axis == -1:
        return layout
    if is_flat:  # Colour is interleaved or planar. The correct layout gives the smoother images.
        planar = replace(layout, shape=(3, *shape[:2]), axes=(1, 2, 0))
        return min(layout, planar, key=lambda item: _compute_variation(item.to_images(array)))
    if channel_axis == 1 or shape[0] <= 4 < shape[2]:
        return replace(layout, axes=(1, 2, 0))
    if shape[2] > 4 and shape[2] >= min(*shape[:2], 16):
        raise InputError(
            f"Each example in {key} has shape {shape}, which could be a volume, or have its "
            "channels first or last: in Python, pass ImageSet(…, channel_axis=1), or -1 for last."
        )
    return layout


def _compute_variation(images: np.ndarray) -> float:
    return sum(abs(np.diff(images[:200] * 1.0, axis=axis)).sum() for axis in (1, 2))


def infer_square_shape(value_count: int) -> tuple[int, ...]:
    """Return the shape of a square grey or RGB image with `value_count` values, or ()."""
    shapes = (math.isqrt(value_count),) * 2, (math.isqrt(value_count // 3),) * 2 + (3,)
    return next((shape for shape in shapes if math.prod(shape) == value_count), ())
