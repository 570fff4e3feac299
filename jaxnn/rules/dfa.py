"""Direct feedback alignment (Nøkland 2016).

The output's error goes straight to every hidden layer, through a fixed random matrix B:

    delta of a hidden layer = Bᵀ · error of the output
"""

import math

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxnn.networks import Dense, Network, Params, Trace, init
from jaxnn.networks.layer_operations import get_batch_shape, to_columns, to_rows, weight_gradient
from jaxnn.rules.backprop import make_two_pass_rule
from jaxnn.rules.fa import Feedback, validate_feedback


def _propagate_directly(
    net: Network, params: Params, x: ArrayLike, trace: Trace, delta: ArrayLike, feedback: Feedback
) -> Params:
    validate_feedback("dfa", feedback, _get_feedback_shapes(net))
    batch_shape = get_batch_shape(x, net.input_shape)
    posts = [x, *(activity.post for activity in trace)]
    pres = [to_columns(activity.pre, batch_shape, float) for activity in trace]
    slopes = [layer.activation.slope(pres[k]) for k, layer in enumerate(net.layers)]
    output_error = to_columns(delta, batch_shape, float) * slopes[-1]
    errors = [(b.T @ output_error) * slopes[k] for k, b in enumerate(feedback or ())]
    return tuple(
        weight_gradient(net, k, to_rows(error, batch_shape, net.layers[k].shape), posts)
        for k, error in enumerate([*errors, output_error])
    )


def _draw_feedback(net: Network, params: Params, key: Array) -> Feedback:
    """Draw each B like the weights of a dense readout of its hidden layer."""
    feedback = []
    for k, (output_size, size) in enumerate(_get_feedback_shapes(net)):
        (readout,) = init(Network((size,), [Dense(output_size)]), jax.random.fold_in(key, k))
        feedback.append(readout.w.astype(params[0].w.dtype))
    return tuple(feedback)


def _get_feedback_shapes(net: Network) -> list[tuple[int, int]]:
    *hidden_sizes, output_size = map(math.prod, net.shapes[1:])
    return [(output_size, size) for size in hidden_sizes]


dfa = make_two_pass_rule("dfa", _propagate_directly, _draw_feedback)
