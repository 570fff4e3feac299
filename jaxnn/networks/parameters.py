"""Parameters, as a tuple with one (w, b) per layer, and stacks of them for several runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from chex import ArrayTree
from jax import Array

from jaxnn.errors import InputError
from jaxnn.formatting import with_compact_repr
from jaxnn.networks.network import Network, validate_memory


@with_compact_repr
class Weights(NamedTuple):
    """One layer's parameters, as JAX or NumPy arrays.

    Args:
        w: (neurons, fan-in). A row holds only the weights that exist: source after source,
            each in (row, column, channel) order.
        b: (neurons,), the biases.
    """

    w: chex.Array
    b: chex.Array


type Params = tuple[Weights, ...]


@jax.jit(static_argnames="net")
def init(net: Network, key: Array) -> Params:
    """Return zero biases, and normal weights with mean 0.

    Args:
        net: The network. Each layer's `init` sets its standard deviation.
        key: A random key, such as jax.random.key(0).
    """
    validate_memory(net, copies=4)
    # One draw for all layers compiles faster than one per layer.
    return init_from_normals(net, jax.random.normal(as_key(key), (net.parameter_count,)))


def init_from_normals(net: Network, normals: chex.Array) -> Params:
    """Return initial parameters from `net.parameter_count` standard `normals`."""
    params = []
    for layer, (rows, fan_in) in zip(net.layers, net.weight_shapes, strict=True):
        std = layer.init(fan_in, rows) if callable(layer.init) else layer.init
        w = float(std) * normals[: rows * fan_in].reshape(rows, fan_in)
        params.append(Weights(w, w.__array_namespace__().zeros(rows, w.dtype)))
        normals = normals[w.size :]
    return tuple(params)


def init_runs(net: Network, seeds: Sequence[int] | np.ndarray) -> tuple[Params, Array]:
    """Return stacked parameters and keys, to train several runs at once.

    Args:
        net: The network.
        seeds: One per run, which starts from init(net, jax.random.key(seed)).
    """
    validate_memory(net, copies=4 * len(seeds))
    keys = [jax.random.key(int(seed)) for seed in seeds]
    return stack([init(net, key) for key in keys]), stack(keys)


@jax.jit
def update(params: Params, grads: Params, rate: float) -> Params:
    """Take one step of gradient descent: params − rate · grads.

    Args:
        params: The current parameters.
        grads: Their gradient. For an optimizer's updates, use optax.apply_updates instead.
        rate: The learning rate.
    """
    expected = get_shapes(params)
    if get_shapes(grads) != expected:
        raise InputError(f"`grads` must have shapes {expected}; got {get_shapes(grads)}.")
    return jax.tree.map(lambda p, g: p - rate * g, as_params(params), as_params(grads))


@jax.jit(static_argnames="net")
def to_dense(net: Network, params: Params) -> tuple[Array, ...]:
    """Return each layer's full (neurons, source neurons) matrix, with zeros outside the fields.

    Args:
        net, params: The network and its parameters.
    """
    validate_params(net, params)
    return tuple(
        jnp.hstack([connection.to_dense(w[:, columns]) for _, connection, columns in inputs])
        for inputs, (w, _) in zip(net.layer_inputs, params, strict=True)
    )


def stack(trees: Sequence[ArrayTree]) -> ArrayTree:
    """Combine pytrees into one, whose arrays have a new first axis of runs.

    Args:
        trees: One per run, all with the same structure and shapes.
    """
    return map_arrays(lambda *arrays: np.stack(arrays), *trees)


def pick(tree: ArrayTree, run: object) -> ArrayTree:
    """Select one run of a stacked pytree.

    Args:
        tree: A pytree whose arrays have a first axis of runs.
        run: The index of the run, or any other NumPy index.
    """
    return jax.tree.map(lambda array: array[run], tree)


def map_arrays(function: Callable[..., chex.Array], *trees: ArrayTree) -> ArrayTree:
    """Apply jax.tree.map, with random keys passed to `function` as their integer data."""

    def map_leaf(*arrays: Array) -> chex.Array:
        if not is_key(arrays[0]):
            return function(*arrays)
        key_data = function(*map(jax.random.key_data, arrays))
        return jax.random.wrap_key_data(key_data, impl=jax.random.key_impl(arrays[0]))

    return jax.tree.map(map_leaf, *trees)


def as_params(layers: ArrayTree) -> Params:
    """Convert any sequence of (w, b) pairs, such as an edited list, to `Params`."""
    return tuple(Weights(*layer) for layer in layers)


def get_shapes(params: Params) -> list[tuple[tuple[int, ...], ...]]:
    if not isinstance(params, tuple | list):
        raise InputError(f"Expected one (w, b) per layer; got {type(params).__name__}.")
    return [tuple(map(jnp.shape, () if layer is None else layer)) for layer in params]


def is_stacked(params: Params) -> bool:
    """Return whether the arrays of `params` have a first axis of runs."""
    return {len(shapes[0]) for shapes in get_shapes(params) if shapes} == {3}


def validate_params(net: Network, params: Params, runs: tuple[int, ...] = ()) -> None:
    """Raise `InputError` unless `params` has the shapes of `net`, after the leading axes `runs`."""
    actual = get_shapes(params)
    expected = [((*runs, rows, fan_in), (*runs, rows)) for rows, fan_in in net.weight_shapes]
    if actual != expected:
        raise InputError(f"`params` must have shapes {expected}, as from `init`; got {actual}.")


def is_key(value: object) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def as_key(key: Array) -> Array:
    """Return `key` as a typed key array. It may be raw data from jax.random.PRNGKey."""
    if is_key(key):
        return key
    if getattr(key, "dtype", None) != jnp.uint32 or not key.ndim:
        raise InputError(f"`key` must be jax.random.key(seed), not a seed; got {key!r}.")
    return jax.random.wrap_key_data(key)
