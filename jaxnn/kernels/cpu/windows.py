"""Gathering the windows of tiles, a block of tiles at a time."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from jaxnn.kernels.xla import materialize, take
from jaxnn.receptive_fields import ReceptiveFields

# Numbers gathered from windows at a time: to stay in one core's cache, or to be worth sharing out.
_OWN_BLOCK, _SHARED_BLOCK = 2**17, 2**20


def with_windows(
    product: Callable[..., Array], tiles: tuple[Any, ...], windows: ReceptiveFields, x: Array
) -> Array:
    """product(*a tile's arrays, its window of x as (entries, examples)), for all tiles."""
    _, channels, examples = x.shape
    if len(windows) > 1:  # they overlap, so x is read many times
        x = materialize(x.reshape(-1, examples)).reshape(x.shape)

    def multiply(_: None, *arrays: Any) -> tuple[None, Array]:
        *own, reads = arrays
        return None, product(*own, take(x, reads).reshape(len(reads), -1, examples))

    return in_blocks(multiply, None, tiles, windows, channels * examples)[1]


def in_blocks(
    step: Callable, carry: Any, tiles: tuple[Array, ...], windows: ReceptiveFields, depth: int
) -> Any:
    """lax.scan of step(carry, *tiles, their windows' positions), a block at a time."""
    busy = jax.sharding.get_abstract_mesh().size > 1  # the other cores have work of their own
    numbers = _OWN_BLOCK if busy else _SHARED_BLOCK
    count, most = len(windows), max(1, numbers // (windows.size * depth))
    if count <= most:
        return step(carry, *tiles, windows.get_input_indices())
    block = max(size for size in range(1, most + 1) if count % size == 0)
    blocks = jax.tree.map(
        lambda a: a.reshape(-1, block, *a.shape[1:]), (*tiles, windows.get_input_indices())
    )
    carry, results = lax.scan(lambda carry, a: step(carry, *a), carry, blocks)
    return carry, jax.tree.map(lambda a: a.reshape(count, *a.shape[2:]), results)
