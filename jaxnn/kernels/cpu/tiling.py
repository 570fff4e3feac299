"""How to cut a map into tiles.

Neighbouring fields overlap, so the fields of a small *tile* of positions all lie in
one small *window* of the source. With zeros where a neuron does not reach, a tile
is an ordinary matrix on its window. A tile of the whole map is the masked matrix;
a tile of one position wastes no arithmetic. The best size lies in between.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxnn.kernels.xla import LANES
from jaxnn.receptive_fields import FieldAxis, ReceptiveFields, combine_indices, make_covering_axis

# Examples whose windows are gathered together. Rows of a power of two collide in the cache.
_CHUNK = 272
_MOST_TERMS = 100  # a longer sum is slow to compile when written out


class Tiling(NamedTuple):
    """Tiles of equal size. One that hangs over the edge repeats the last position."""

    members: np.ndarray  # (tiles, tile): the positions in each tile
    places: np.ndarray  # (positions,): where each stands in members.ravel()
    windows: ReceptiveFields  # one per tile
    thin: bool  # tiles of one neuron, written out as in `thin.py`
    chunk: int  # the most examples to take at a time


class _Cut(NamedTuple):
    """A tiling of one axis."""

    members: np.ndarray
    windows: FieldAxis


@functools.lru_cache(maxsize=64)
def best_tiling(
    fields: ReceptiveFields, channels_in: int, channels_out: int, examples: int, thin: bool = True
) -> Tiling:
    """The tiling with the lowest estimated time. `thin` permits that kind."""
    thin &= channels_out == 1 and fields.size * channels_in <= _MOST_TERMS
    chunk = examples if examples <= 2 * _CHUNK else _CHUNK
    chunks = math.ceil(examples / chunk)
    neurons = fields.input_size * channels_in + len(fields) * channels_out

    def nanoseconds(cuts: tuple[_Cut, _Cut]) -> float:
        """The rates were measured on a CPU with AVX-512. Only their ratios matter."""
        rows, columns = cuts
        windows = ReceptiveFields(rows.windows, columns.windows)
        height = rows.members.shape[1] * columns.members.shape[1] * channels_out
        entries = len(windows) * windows.size * channels_in
        among_zeros = windows.size > fields.size
        placing = entries * height * (0.2 + 0.5 / channels_in if among_zeros else 0.05)
        if len(windows) == 1:  # one matrix, on the examples as they lie
            return placing + entries * height * examples / 230

        if thin and height == 1:
            products = entries * (examples + LANES) / 70
        else:  # multiplying in whole registers, and gathering the windows
            products = entries * ((height + -height % LANES) * (examples + 8) / 140 + examples / 14)
        transposing = neurons * examples * (0.6 if min(channels_in, channels_out) < 8 else 0.1)
        return 4_000 + chunks * (3_000 + placing) + products + transposing

    choices = itertools.product(_cuts(fields.rows), _cuts(fields.columns))
    rows, columns = min(choices, key=nanoseconds)
    members = combine_indices(rows.members, columns.members, len(fields.columns))
    _, places = np.unique(members, return_index=True)
    windows = ReceptiveFields(rows.windows, columns.windows)
    if len(windows) == 1:
        return Tiling(members, places, windows, thin=False, chunk=examples)
    return Tiling(members, places, windows, thin and members.shape[1] == 1, chunk)


def _cuts(axis: FieldAxis) -> list[_Cut]:
    count, starts, cuts = len(axis), np.array(axis.starts), []
    for tile in sorted({min(size, count) for size in (1, 2, 3, 4, 6, 8, 16, 32, count)}):
        members = np.arange(count + -count % tile).clip(max=count - 1).reshape(-1, tile)
        first, last = starts[members[:, 0]], starts[members[:, -1]]
        cuts.append(_Cut(members, make_covering_axis(axis.input_size, first, last + axis.size)))
    return cuts
