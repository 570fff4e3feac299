"""The three products of one layer, from which any learning rule can be built.

Internally each example is a column, as in the equations. The public functions validate their
arguments, and take and return one example per row, shaped as in a trace.
"""

import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxnn.connections import Downstream, Upstream
from jaxnn.errors import InputError, validate_range
from jaxnn.kernels import select_kernel, use_full_precision
from jaxnn.networks.layers import Shape
from jaxnn.networks.network import LayerInputs, Network
from jaxnn.networks.parameters import Weights

type BySource[T] = Sequence[T] | Mapping[int, T]


@use_full_precision()
def apply_weights(inputs: LayerInputs, weights: Weights, posts: BySource[Upstream]) -> Downstream:
    """W · posts + b"""
    w, b = weights
    terms = []
    for source, connection, columns in inputs:
        terms.append(select_kernel(connection).apply(w[:, columns], posts[source]))
    return sum(terms, jnp.tile(b, len(terms[0]) // len(b))[:, None])  # a shared b is repeated


@use_full_precision()
def propagate_error(inputs: LayerInputs, w: Array, error: Downstream) -> dict[int, Upstream]:
    """Wᵀ · error, by source"""
    return {
        source: select_kernel(connection).send_back(w[:, columns], error)
        for source, connection, columns in inputs
    }


@use_full_precision()
def sum_gradients(inputs: LayerInputs, error: Downstream, posts: BySource[Upstream]) -> Weights:
    """∂W = error · postsᵀ and ∂b = Σ error, over the examples"""
    dw = []
    for source, connection, _ in inputs:
        dw.append(select_kernel(connection).weight_gradient(error, posts[source]))
    return Weights(jnp.hstack(dw), error.sum(axis=1).reshape(-1, len(dw[0])).sum(axis=0))


@jax.jit(static_argnames=("net", "k"))
def weighted_sums(net: Network, k: int, weights: Weights, posts: BySource[ArrayLike]) -> Array:
    """Return a layer's `pre`: W · post of its sources + b.

    Args:
        net: The network.
        k: The index of the layer in `params`.
        weights: Shaped like `params[k]`.
        posts: The output of each source: [x, *(activity.post for activity in trace)].
    """
    w, b = weights
    _validate_layer(net, k, w=w, b=b)
    batch_shape, columns = _gather_sources(net, k, posts, w.dtype)
    pre = apply_weights(net.layer_inputs[k], weights, columns)
    return to_rows(pre, batch_shape, net.layers[k].shape)


@jax.jit(static_argnames=("net", "k"))
def send_back(net: Network, k: int, w: Array, error: ArrayLike) -> dict[int, Array]:
    """Return {source: Wᵀ · error}, each shaped like that source's `post`.

    Args:
        net, k: As for `weighted_sums`.
        w: Shaped like `params[k].w`.
        error: Shaped like the layer's `pre`.
    """
    _validate_layer(net, k, w=w)
    batch_shape = get_batch_shape(error, net.layers[k].shape, "error")
    deltas = propagate_error(net.layer_inputs[k], w, to_columns(error, batch_shape, w.dtype))
    return {s: to_rows(delta, batch_shape, net.shapes[s]) for s, delta in deltas.items()}


@jax.jit(static_argnames=("net", "k"))
def weight_gradient(net: Network, k: int, error: ArrayLike, posts: BySource[ArrayLike]) -> Weights:
    """Return the means over examples of error · postᵀ, where weights exist, and of error.

    Args:
        net, k, posts: As for `weighted_sums`.
        error: Shaped like the layer's `pre`.
    """
    _validate_layer(net, k)
    dtype = jnp.result_type(error, float)
    batch_shape, columns = _gather_sources(net, k, posts, dtype)
    if get_batch_shape(error, net.layers[k].shape, "error") != batch_shape:
        raise InputError(f"`error` must have the batch shape of `posts`, {batch_shape}.")
    error = to_columns(error, batch_shape, dtype) / math.prod(batch_shape)
    return sum_gradients(net.layer_inputs[k], error, columns)


def get_batch_shape(array: ArrayLike, example_shape: Shape, name: str = "x") -> Shape:
    """Return (n,) if `array` has n examples, or () for a single one. Examples may be flat."""
    if getattr(array, "dtype", None) == jnp.uint8:
        raise InputError(f"`{name}` has dtype uint8. For raw pixels, divide by 255 first.")
    shape = jnp.asarray(array).shape
    valid_shapes = (example_shape, (math.prod(example_shape),))
    if shape in valid_shapes:
        return ()
    if shape[1:] in valid_shapes and shape[0] > 0:
        return shape[:1]
    raise InputError(f"`{name}` must have one example of {example_shape} per row; got {shape}.")


def to_columns(array: ArrayLike, batch_shape: Shape, min_dtype: DTypeLike) -> Array:
    """Return `array` as (neurons, examples), with at least the precision of `min_dtype`."""
    array = jnp.asarray(array)
    return array.astype(jnp.result_type(array, min_dtype)).reshape(math.prod(batch_shape), -1).T


def to_rows(columns: Array, batch_shape: Shape, example_shape: Shape) -> Array:
    return columns.T.reshape(*batch_shape, *example_shape)


def _gather_sources(
    net: Network, k: int, posts: BySource[ArrayLike], min_dtype: DTypeLike
) -> tuple[Shape, dict[int, Array]]:
    """Return the batch shape, and the `posts` that layer `k` reads, as columns."""
    sources = [item.source for item in net.layer_inputs[k]]
    if isinstance(posts, list | tuple):
        posts = dict(enumerate(posts))
    if not isinstance(posts, Mapping) or not posts.keys() >= set(sources):
        raise InputError(f"`posts` must have the sources {sources}: list x, then each `post`.")
    shapes = {get_batch_shape(posts[s], net.shapes[s], f"posts[{s}]") for s in sources}
    if len(shapes) > 1:
        raise InputError(f"All `posts` must have the same batch shape; got {sorted(shapes)}.")
    batch_shape = shapes.pop()
    return batch_shape, {s: to_columns(posts[s], batch_shape, min_dtype) for s in sources}


def _validate_layer(net: Network, k: int, **arrays: Array) -> None:
    validate_range("`k`", k, -len(net.layers), len(net.layers) - 1)
    for name, array in arrays.items():
        expected = net.weight_shapes[k] if name == "w" else net.weight_shapes[k][:1]
        actual = getattr(array, "shape", type(array).__name__)
        if actual != expected:
            raise InputError(f"`{name}` must match params[{k}].{name}, {expected}; got {actual}.")
