"""The geometry of receptive fields. Positions in a map are indexed in row-major order."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class FieldAxis:
    """Fields along one axis: field i spans `size` of the `input_size` inputs, from `starts[i]`."""

    input_size: int
    size: int
    starts: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.starts)

    def compute_coverage(self) -> np.ndarray:
        """Return a mask of the inputs that lie in at least one field."""
        return np.isin(np.arange(self.input_size), np.add.outer(self.starts, np.arange(self.size)))

    def transpose_fields(self) -> FieldAxis:
        """Return an axis with one field per input, which spans all readers of that input."""
        inputs = np.arange(self.input_size)
        starts = np.searchsorted(self.starts, inputs - self.size, side="right")
        stops = np.searchsorted(self.starts, inputs, side="right")
        return make_covering_axis(len(self), starts, stops)


def make_uniform_axis(input_size: int, count: int, size: int) -> FieldAxis:
    """Space `count` fields of `size` evenly from edge to edge, without padding.

    Field i starts at floor(i · (input_size − size) / (count − 1) + 1/2), and a single field
    is centred. Integer arithmetic makes halves round up exactly.

    >>> make_uniform_axis(input_size=28, count=3, size=7).starts
    (0, 11, 21)
    """
    last_start = input_size - size
    if count == 1:
        return FieldAxis(input_size, size, ((last_start + 1) // 2,))
    starts = tuple((2 * i * last_start + count - 1) // (2 * (count - 1)) for i in range(count))
    return FieldAxis(input_size, size, starts)


def make_covering_axis(input_size: int, starts: np.ndarray, stops: np.ndarray) -> FieldAxis:
    """Return the smallest fields of equal size that cover each range(starts[i], stops[i])."""
    size = int((stops - starts).max())
    return FieldAxis(input_size, size, tuple(np.minimum(starts, input_size - size).tolist()))


def compute_field_size(fraction: float, input_size: int) -> int:
    """Return ceil(fraction · input_size), where 0.28 · 25 is 7 and not 7.000000000000001."""
    return max(1, math.ceil(round(fraction * input_size, 9)))


@dataclass(frozen=True)
class ReceptiveFields:
    """The rectangular receptive field of every position in a map."""

    rows: FieldAxis
    columns: FieldAxis

    def __len__(self) -> int:
        return len(self.rows) * len(self.columns)

    @property
    def size(self) -> int:
        """The number of positions in one field."""
        return self.rows.size * self.columns.size

    @property
    def input_size(self) -> int:
        """The number of positions in the input map."""
        return self.rows.input_size * self.columns.input_size

    def get_input_indices(self, channels: int = 1) -> np.ndarray:
        """Return each position's input indices, with shape (positions, size · `channels`)."""
        rows = np.add.outer(self.rows.starts, np.arange(self.rows.size))
        column_starts = np.multiply(self.columns.starts, channels)
        columns = np.add.outer(column_starts, np.arange(self.columns.size * channels))
        return combine_indices(rows, columns, self.columns.input_size * channels)

    def compute_coverage(self) -> np.ndarray:
        """Return a mask of the input positions that lie in at least one field."""
        return np.outer(self.rows.compute_coverage(), self.columns.compute_coverage())

    def find_slots(self, position: np.ndarray, input_position: np.ndarray) -> np.ndarray:
        """Return each pair's index in the flattened input indices, or −1 if it is not connected."""
        row, column = np.divmod(position, len(self.columns))
        i, j = np.divmod(input_position, self.columns.input_size)
        i = i - np.array(self.rows.starts, np.int32)[row]
        j = j - np.array(self.columns.starts, np.int32)[column]
        is_connected = (i >= 0) & (i < self.rows.size) & (j >= 0) & (j < self.columns.size)
        return np.where(is_connected, position * self.size + i * self.columns.size + j, -1)

    def transpose_fields(self) -> ReceptiveFields:
        """Return one field per input position, which spans all readers of that position."""
        return ReceptiveFields(self.rows.transpose_fields(), self.columns.transpose_fields())


def combine_indices(rows: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    """Pair each group of `rows` with each group of `columns`, as flat indices into a map."""
    indices = rows[:, None, :, None] * width + columns[None, :, None, :]
    return indices.reshape(len(rows) * len(columns), -1).astype(np.int32)
