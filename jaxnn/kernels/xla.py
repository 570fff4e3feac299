"""Compiler options, and array operations in the form that XLA compiles best."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

# The floats in a vector register. Loops over examples run fastest on a multiple of it.
LANES = 16

_COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # or half of an AVX-512 register goes unused
    "xla_cpu_copy_insertion_use_region_analysis": True,  # or each step copies its weights
    # A timeout in a collective operation would terminate a process that was only suspended.
    "xla_cpu_collective_call_terminate_timeout_seconds": 10**8,
}


def is_compiling_for_cpu() -> bool:
    """Return whether traced code will be compiled for a CPU, for which the kernels are tuned."""
    return jax.default_backend() == "cpu" and not jax.config.jax_disable_jit


@contextlib.contextmanager
def use_full_precision() -> Iterator[None]:
    """Default to the highest matmul precision. A GPU would round float32 factors to 10 bits."""
    with jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest"):
        yield


@functools.lru_cache(maxsize=64)
def jit(function: Callable[..., object], **jit_options: Any) -> jax.stages.Wrapped:
    """Compile `function` with the compiler options, which only an outermost jit accepts."""
    options = {
        name: value
        for name, value in _COMPILER_OPTIONS.items()
        if _is_option_supported(name, value)
    }
    return jax.jit(use_full_precision()(function), compiler_options=options, **jit_options)


@functools.cache
def _is_option_supported(option: str, value: int) -> bool:
    """Return whether this version of XLA supports `option`. An unknown one fails to compile."""
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


@jax.custom_jvp
def materialize(array: Array) -> Array:
    """Return `array`, computed once and stored in row-major order.

    XLA tends to recompute an array inside each consumer, and to defer a transpose. Both are
    slow where an element is read many times.
    """

    def apply_loop_barrier(array: Array) -> Array:
        # The CPU compiler removes barriers too early, but it cannot fuse across a loop, not
        # even one that never runs.
        condition = lax.optimization_barrier(False)
        return lax.while_loop(lambda c: c[0], lax.optimization_barrier, (condition, array))[1]

    return lax.platform_dependent(array, cpu=apply_loop_barrier, default=lax.optimization_barrier)


materialize.defjvps(lambda tangent, *_: tangent)


def sum_in_loop(array: Array) -> Array:
    """Return array.sum(-1), fused into the loop that computes `array`.

    On a CPU, XLA passes an ordinary sum to a library, for which it stores all of `array`
    first. It does not recognise a sum whose terms are rounded to their existing precision.
    """
    float_info = jnp.finfo(array.dtype)

    def add_term(total: Array, term: Array) -> Array:
        return total + lax.reduce_precision(term, float_info.nexp, float_info.nmant)

    return lax.reduce(array, np.zeros((), array.dtype), add_term, (array.ndim - 1,))


def matmul_transpose_a(a: Array, b: Array) -> Array:
    """Return aᵀ · b. The library takes no transposed left operand, so copy the smaller side."""
    if a.shape[-1] * a.shape[-2] <= b.shape[-1] * (a.shape[-1] + a.shape[-2]):
        return materialize(a.mT) @ b
    return materialize(materialize(b.mT) @ a).mT


def matmul_transpose_b(a: Array, b: Array) -> Array:
    """Return a · bᵀ. The library repacks the right operand, so an `a` of few rows goes there."""
    if len(a) < min(LANES, len(b)):
        return materialize(b @ materialize(a.T)).T
    return materialize(a) @ b.T


def compute_gram(a: Array) -> Array:
    """Return aᵀ · a."""
    a = materialize(a)
    return materialize(a.T) @ a


def log1p(v: Array) -> Array:
    """Return log(1 + v) for v ≥ 0, at twice the speed of jnp.log1p."""
    # The second term restores the rounding error of 1 + v. That matters only near u = 1,
    # where 1 / u is about 2 − u. The abs stops the compiler from cancelling it.
    u = jnp.abs(1 + v)
    return jnp.log(u) + lax.stop_gradient((v - (u - 1)) * (2 - u).clip(0))


def take(array: Array, index: np.ndarray | Array) -> Array:
    """Return array[index], with `index` clipped to its range. An identity index costs nothing."""
    shape = (*index.shape, *array.shape[1:])
    if is_identity_index(index, len(array)):
        return array.reshape(shape)
    # One long row is copied faster than a block, and an axis of length 1 is slow.
    rows = array.reshape(len(array), -1) if array.size > len(array) else array.ravel()
    return jnp.take(rows, index, axis=0, mode="clip").reshape(shape)


def is_identity_index(index: np.ndarray | Array, size: int) -> bool:
    """Return whether `index` is known at trace time to be 0, 1, … `size` − 1."""
    is_candidate = isinstance(index, np.ndarray) and index.size == size
    return is_candidate and np.array_equal(index.ravel(), np.arange(size))


def resample_images(
    images: Float[Array, "groups images height width channels"],
    positions: Float[Array, "2 pixels groups"],
) -> Array:
    """Interpolate `images` bilinearly at the rows and columns in `positions`, clamped to edges."""
    count, group_size, height, width, _ = images.shape
    rows, columns = materialize(positions)

    # A group shares its positions, so one pixel of all its images is gathered as one vector.
    table = images.reshape(count, group_size, height * width, -1)
    table = materialize(table.transpose(2, 0, 3, 1).reshape(height * width * count, -1))

    terms = []
    for i, row_weight in _find_neighbours(rows, height):
        for j, column_weight in _find_neighbours(columns, width):
            weight = (row_weight * column_weight)[..., None]
            terms.append(weight * take(table, (i * width + j) * count + jnp.arange(count)))
    pixels = materialize(sum(terms)).reshape(height * width, count, -1, group_size)
    return pixels.transpose(1, 3, 0, 2).reshape(images.shape)


def _find_neighbours(position: Array, size: int) -> list[tuple[Array, Array]]:
    """Return the (index, weight) on either side of `position`, on an axis of length `size`."""
    position = position.clip(0, size - 1)
    lower = jnp.floor(position).astype(jnp.int32)
    return [(lower, lower + 1 - position), ((lower + 1).clip(max=size - 1), position - lower)]
