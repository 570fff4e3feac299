"""The forward pass, and backpropagation (Rumelhart, Hinton and Williams 1986) written by hand.

For each layer, with W standing for all of its connections:

    forward     pre = W · post of its sources + b
                post = f(pre)

    backward    error = delta ⊙ f′(pre)
                ∂W = error · (post of its sources)ᵀ
                ∂b = Σ error, over the examples
                delta of each source += Wᵀ · error

It starts from the output's delta / n, which makes every sum over n examples a mean.
"""

import functools
import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn import kernels
from jaxnn.errors import InputError
from jaxnn.formatting import with_compact_repr
from jaxnn.networks import layer_operations as ops
from jaxnn.networks.layer_operations import get_batch_shape
from jaxnn.networks.network import Network
from jaxnn.networks.parameters import Params, Weights, as_params, is_stacked, validate_params


@with_compact_repr
class Activity(NamedTuple):
    """One layer's entry in a trace.

    Args:
        pre, post: Its weighted sums and its outputs, both (examples, *layer.shape).
    """

    pre: Array
    post: Array


type Trace = tuple[Activity, ...]


@jax.jit(static_argnames="net")
def forward(net: Network, params: Params, x: ArrayLike) -> Trace:
    """Return the trace: the `Activity` of every layer. The output is trace[-1].post.

    Args:
        net: The network.
        params: Its parameters.
        x: One example per row, or a single example. Examples may be flat.
    """
    validate_params(net, params)
    batch_shape = ops.get_batch_shape(x, net.input_shape)
    posts = [ops.to_columns(x, batch_shape, jnp.result_type(params[0][0]))]
    trace = []

    for layer, inputs, weights in zip(net.layers, net.layer_inputs, params, strict=True):
        pre = ops.apply_weights(inputs, weights, posts)
        post = layer.activation(pre)

        posts.append(post)
        trace.append(Activity(*(ops.to_rows(v, batch_shape, layer.shape) for v in (pre, post))))
    return tuple(trace)


@jax.jit(static_argnames="net")
def backward(net: Network, params: Params, x: ArrayLike, trace: Trace, delta: ArrayLike) -> Params:
    """Return the gradient of the mean loss. `jaxnn.backward` documents the arguments."""
    batch_shape = validate_trace(net, params, x, trace, delta)
    dtype = jnp.result_type(params[0][0])
    to_columns = functools.partial(ops.to_columns, batch_shape=batch_shape, min_dtype=dtype)
    posts = [to_columns(x), *(to_columns(activity.post) for activity in trace)]
    deltas = {len(net.layers): to_columns(delta) / math.prod(batch_shape)}  # by source
    grads: list[Weights] = []

    for k in reversed(range(len(net.layers))):  # params[k] belongs to source k + 1
        error = deltas[k + 1] * net.layers[k].activation.slope(to_columns(trace[k].pre))
        grads.insert(0, ops.sum_gradients(net.layer_inputs[k], error, posts))

        w, _ = params[k]
        hidden_inputs = [item for item in net.layer_inputs[k] if item.source > 0]  # x cannot learn
        for source, term in ops.propagate_error(hidden_inputs, w, error).items():
            deltas[source] = deltas.get(source, 0) + term

    chex.assert_trees_all_equal_shapes(tuple(grads), as_params(params))
    return tuple(grads)


def validate_trace(
    net: Network, params: Params, x: ArrayLike, trace: Trace, delta: ArrayLike
) -> tuple[int, ...]:
    """Raise `InputError` unless the arguments of `backward` match. Return the batch shape."""
    batch_shape = ops.get_batch_shape(x, net.input_shape)
    validate_params(net, params)
    shapes = [(*batch_shape, *layer.shape) for layer in net.layers]
    if not isinstance(trace, tuple | list) or [item.pre.shape for item in trace] != shapes:
        raise InputError(f"`trace` must be forward(net, params, x), with shapes {shapes}.")
    if jnp.shape(delta) != shapes[-1]:
        raise InputError(f"`delta` must match the output, {shapes[-1]}; got {jnp.shape(delta)}.")
    return batch_shape


@jax.jit(static_argnames="net")
def outputs(net: Network, params: Params, x: ArrayLike) -> Array:
    """Return forward(net, params, x)[-1].post, for a whole data set, in bounded memory.

    Args:
        net, params, x: As for `forward`. Stacked `params` give an output for each run.
    """
    if is_stacked(params):
        return jax.lax.map(lambda run_params: outputs(net, run_params, x), params)

    def compute_output(x: ArrayLike) -> Array:
        return forward(net, params, x)[-1].post

    if not get_batch_shape(x, net.input_shape):
        return compute_output(x)
    connections = [item.connection for inputs in net.layer_inputs for item in inputs]
    rows = kernels.map_in_chunks(compute_output, jnp.asarray(x), connections, net.neuron_count)
    return rows.reshape(-1, *net.shapes[-1])


@jax.jit(static_argnames="net")
def count_wrong(net: Network, params: Params, x: ArrayLike, labels: ArrayLike) -> Array:
    """Count the misclassified examples: those whose largest output is not at their label.

    Args:
        net, params, x: As for `forward`. Stacked `params` give a count for each run.
        labels: The class index of each example.
    """
    if is_stacked(params):
        return jax.lax.map(lambda run_params: count_wrong(net, run_params, x, labels), params)
    batch_shape = get_batch_shape(x, net.input_shape)
    labels = jnp.asarray(labels)
    if labels.shape != batch_shape:
        raise InputError(f"`labels` must be indices of shape {batch_shape}; got {labels.shape}.")
    scores = outputs(net, params, x).reshape(*batch_shape, -1)
    return jnp.sum((scores.argmax(-1) != labels) | jnp.isnan(scores).any(-1))
