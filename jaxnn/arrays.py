"""Padding and subsampling of arrays."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jax import Array


def pad_to_multiple[A: (np.ndarray, Array)](
    array: A, multiple: int, axis: int = 0, fill: int = 0
) -> A:
    """Append `fill` to `array` until its length along `axis` is a multiple of `multiple`."""
    pad_widths = [(0, 0)] * array.ndim
    pad_widths[axis] = (0, -array.shape[axis] % multiple)
    return array.__array_namespace__().pad(array, pad_widths, constant_values=fill)


def subsample_rows(array: np.ndarray, max_rows: int) -> np.ndarray:
    """Return a view of at most `max_rows` evenly spaced rows of `array`."""
    return array[:: len(array) // max_rows + 1]
