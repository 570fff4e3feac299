"""Take a large batch a chunk at a time, so that each chunk stays in the cache.

Examples are columns, but a large batch is kept in rows, where a chunk lies in one
piece. All chunks have one size, so that only one is compiled: the last overlaps the
one before it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.kernels.xla import LANES, materialize

_LARGE = 1000  # examples

type Product = Callable[[Array, Array], Array]


def joined(function: Callable[[Array], Array], x: Array, most: int) -> Array:
    """function(x), if that is one column for each example. `most` is the largest chunk."""
    if x.shape[1] <= most:
        return function(x)
    (count, size), rows = _cut(x.shape[1], most), x.T

    # jax.grad then gathers a chunk again, and does not store what all have gathered.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def of_chunk(rows: Array, k: Array) -> Array:
        return function(_chunk(rows, k * size, size))

    def fill(k: Array, result: Array) -> Array:
        part = materialize(of_chunk(rows, k).T)
        return lax.dynamic_update_slice_in_dim(result, part, k * size, axis=0)

    one = jax.eval_shape(function, _chunk(rows, 0, size))
    return lax.fori_loop(0, count, fill, jnp.zeros((len(rows), one.shape[0]), one.dtype)).T


def summed(function: Product, a: Array, b: Array, most: int) -> Array:
    """function(a, b), if that is a sum over examples of products of a and b."""
    if a.shape[1] <= most:
        return function(a, b)
    (count, size), rows = _cut(a.shape[1], most), (a.T, b.T, jnp.arange(a.shape[1]))

    def term(k: Array | int) -> Array:
        a, b, numbers = (_chunk(r, k * size, size) for r in rows)
        return function(jnp.where(numbers >= k * size, a, 0), b)  # the overlap counts once

    zero = jnp.zeros_like(jax.eval_shape(term, 0))
    return lax.fori_loop(0, count, lambda k, total: total + term(k), zero)


def absorbing_vmap(product: Product, for_autodiff: Product) -> Product:
    """product(w, x), where a vmap over x alone simply makes the batch larger.

    Otherwise vmap's axis comes first, and the examples no longer fill the registers.
    Derivatives are those of `for_autodiff`, which is another form of the same product.
    """
    mapped = jax.custom_batching.custom_vmap(product)

    @mapped.def_vmap
    def under_vmap(count: int, has_axis: list[bool], w: Array, x: Array) -> tuple[Array, bool]:
        if has_axis[0] and x.shape[-1] <= _LARGE:
            return jax.vmap(product, (0, 0 if has_axis[1] else None))(w, x), True
        if has_axis[0]:  # each net has enough to do, so they take turns
            return lax.map(
                lambda k: product(w[k], x[k] if has_axis[1] else x), jnp.arange(count)
            ), True
        y = mapped(w, x.swapaxes(0, 1).reshape(x.shape[1], -1))
        return y.reshape(len(y), count, -1).swapaxes(0, 1), True

    differentiable = jax.custom_jvp(lambda w, x: mapped(w, x))  # jax.grad cannot pass custom_vmap

    @differentiable.defjvp
    def tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
        return differentiable(*primals), jax.jvp(for_autodiff, primals, tangents)[1]

    return differentiable


def _cut(examples: int, most: int) -> tuple[int, int]:
    """How many chunks, and their size: whole registers, with little overlap."""
    count = math.ceil(examples / most)
    return count, min(most, LANES * math.ceil(examples / count / LANES))


def _chunk(rows: Array, start: Array | int, size: int) -> Array:
    """As columns. JAX moves a slice back if it would run past the end."""
    return lax.dynamic_slice_in_dim(rows, start, size).T
