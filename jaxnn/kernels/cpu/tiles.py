"""The arithmetic of local connections, arranged for speed; `tiling.py` has the idea."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxnn.kernels.cpu import thin
from jaxnn.kernels.cpu.tiling import Tiling, best_tiling
from jaxnn.kernels.cpu.windows import in_blocks, with_windows
from jaxnn.kernels.xla import is_identity_index, matmul_transpose_a, take
from jaxnn.receptive_fields import ReceptiveFields

type Map = Float[Array, "positions channels examples"]
type FieldWeights = Float[Array, "positions channels field source_channels"]


def weighted_sums(fields: ReceptiveFields, w: FieldWeights, x: Map) -> Map:
    """Each neuron's weights times its field of x."""
    tiling = best_tiling(fields, x.shape[1], w.shape[1], x.shape[2])
    return (_thin_sums if tiling.thin else _matrix_sums)(fields, w, x)


def _matrix_sums(fields: ReceptiveFields, w: FieldWeights, x: Map) -> Map:
    tiling = best_tiling(fields, x.shape[1], w.shape[1], x.shape[2], thin=False)
    y = with_windows(jnp.matmul, (_matrices(fields, tiling, w),), tiling.windows, x)
    return take(y.reshape(tiling.members.size, -1, x.shape[2]), tiling.places)


_thin_sums = jax.custom_jvp(thin.weighted_sums, nondiff_argnums=(0,))


@_thin_sums.defjvp
def _thin_tangent(fields: ReceptiveFields, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """jax.grad would make a scatter of every written-out term, so it is shown the matrices."""
    _, tangent = jax.jvp(functools.partial(_matrix_sums, fields), primals, tangents)
    return _thin_sums(fields, *primals), tangent


def returned_sums(fields: ReceptiveFields, w: FieldWeights, error: Map) -> Map:
    """For each neuron upstream: the errors of its readers, times their weights on it."""
    (_, channels_out, _, channels_in), examples = w.shape, error.shape[2]
    reverse = fields.transpose_fields()  # from upstream, the connections form fields as well
    if best_tiling(reverse, channels_out, channels_in, examples).thin:
        slots = fields.find_slots(
            reverse.get_input_indices(), np.arange(fields.input_size)[:, None]
        )
        return _thin_sums(reverse, _fetch(w, slots).swapaxes(1, 3), error)

    def add_block(total: Array, matrices: Array, error: Array, reads: Any) -> Any:
        entries = matmul_transpose_a(matrices, error).reshape(reads.size, -1)
        if is_identity_index(reads, fields.input_size):
            return entries, None
        return total.at[reads.ravel()].add(entries, mode="promise_in_bounds"), None

    tiling = best_tiling(fields, channels_in, channels_out, examples, thin=False)
    members, places, windows, *_ = tiling
    # A position that is repeated to fill a tile must be counted once.
    first = places[members] == np.arange(members.size).reshape(members.shape)
    error = jnp.where(first[..., None, None], take(error, members), 0)
    tiles = _matrices(fields, tiling, w), error.reshape(len(members), -1, examples)
    total = jnp.zeros((fields.input_size, channels_in * examples), jnp.result_type(w, error))
    total, _ = in_blocks(add_block, total, tiles, windows, channels_in * examples)
    return total.reshape(fields.input_size, channels_in, examples)


def outer_products(fields: ReceptiveFields, error: Map, x: Map) -> FieldWeights:
    """For each connection: error downstream times x upstream, summed over examples."""
    (_, channels_out, examples), channels_in = error.shape, x.shape[1]
    tiling = best_tiling(fields, channels_in, channels_out, examples, examples >= thin.FEWEST)
    if tiling.thin:
        return thin.outer_products(fields, error, x)

    members, places, windows, *_ = tiling
    error = take(error, members).reshape(len(members), -1, examples)
    # Small windows are faster on the left of the product, but leave its result turned.
    turned = len(windows) > 1 and examples >= 32
    if windows.size > fields.size:
        dw = _connected_pairs(fields, tiling, error, x, turned and channels_in == 1)
    elif turned:
        dw = with_windows(lambda a, b: _all_pairs(b, a), (error,), windows, x).mT
    else:
        dw = with_windows(_all_pairs, (error,), windows, x)
    return take(dw.reshape(members.size, channels_out, -1, channels_in), places)


def _all_pairs(a: Array, b: Array) -> Array:
    """Within each tile: every row of a with every row of b, summed over examples."""
    return jnp.einsum("tin,tjn->tij", a, b)


def _connected_pairs(
    fields: ReceptiveFields, tiling: Tiling, error: Array, x: Map, turned: bool
) -> Array:
    """Of a tile's neurons and its window's entries, the pairs that have a weight."""
    (members, _, windows, *_), height, channels = tiling, error.shape[1], x.shape[1]
    slots = windows.find_slots(
        np.arange(len(members))[:, None, None], fields.get_input_indices()[members]
    )
    slots = (slots % windows.size).repeat(height // members.shape[1], axis=1)
    neurons = np.arange(height)[:, None]
    index = slots * height + neurons if turned else neurons * windows.size + slots

    def connected(error: Array, index: Array, window: Array) -> Array:
        pairs = _all_pairs(window, error) if turned else _all_pairs(error, window)
        tile_starts = np.arange(len(index))[:, None, None] * height * windows.size
        return take(pairs.reshape(-1, channels), tile_starts + index)

    return with_windows(connected, (error, index.astype(np.int32)), windows, x)


def _matrices(fields: ReceptiveFields, tiling: Tiling, w: FieldWeights) -> Array:
    """(tiles, neurons of a tile, entries of its window), zero where they do not connect."""
    members, _, windows, *_ = tiling
    slots = fields.find_slots(members[:, :, None], windows.get_input_indices()[:, None, :])
    w = _fetch(w, slots.reshape(members.size, -1))
    return w.reshape(len(members), -1, windows.size * w.shape[3])


def _fetch(w: FieldWeights, slots: np.ndarray) -> FieldWeights:
    """Other weights made from w: a (position, field) table of its slots, −1 for zero."""
    positions, channels_out, field, channels_in = w.shape
    if slots.shape[1] == field and is_identity_index(slots, positions * field):
        return w
    rows = np.arange(w.size // channels_in, dtype=np.int32).reshape(positions, channels_out, field)
    index = np.where(slots[..., None] < 0, rows.size, rows[slots // field, :, slots % field])
    with_zero = jnp.pad(w.reshape(-1, channels_in), [(0, 1), (0, 0)])
    return take(with_zero, index.swapaxes(1, 2))
