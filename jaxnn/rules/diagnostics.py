"""Comparison of the hand-written gradient, or of a rule's update, with the true gradient."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.errors import InputError
from jaxnn.networks import Loss, Network, Params, Weights, as_params
from jaxnn.networks.layer_operations import get_batch_shape
from jaxnn.rules.autodiff import autodiff
from jaxnn.rules.backprop import backprop
from jaxnn.rules.learner import Learner, RuleState, validate_learner


def check_gradients(
    net: Network, params: Params, x: ArrayLike, y: ArrayLike, loss: Loss
) -> tuple[float, ...]:
    """Return each layer's largest difference between `backward` and jax.grad, in float64.

    It is relative to the layer's largest gradient, and about 1e-15 for correct derivatives.
    A value above 1e-8, or NaN, means an incorrect derivative in this layer or a later one.

    Args:
        net, params, x: As for `forward`.
        y: The targets, shaped like the output.
        loss: The loss to differentiate.
    """
    if not isinstance(loss, Loss):
        raise InputError(f"`loss` must be a Loss; got {loss!r}. To check a rule, use `alignment`.")
    get_batch_shape(x, net.input_shape)  # rejects uint8, before the conversion hides it
    with jax.enable_x64(True):
        batch = (np.asarray(x, float), np.asarray(y, float))
        # Blank pixels and zero biases put neurons exactly on a kink, where either slope is valid.
        params = tuple(Weights(np.array(w, float), np.array(b, float) + 1e-9) for w, b in params)
        manual = _compute_grads(net, params, batch, loss, backprop)
        automatic = _compute_grads(net, params, batch, loss, autodiff)
    return tuple(map(_compute_relative_difference, manual, automatic, strict=True))


@jax.jit(static_argnames=("net", "loss", "rule"))
def alignment(
    net: Network,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    loss: Loss,
    rule: Learner,
    feedback: RuleState = None,
) -> Array:
    """Return each layer's angle between a rule's weight update and the gradient, in degrees.

    Below 90, the rule descends the loss. An update of zero counts as 90.

    Args:
        net, params, x, y, loss: As for `check_gradients`.
        rule: The rule to compare with backpropagation.
        feedback: The rule's state, such as record.state.learner. The default is its initial
            state, except that feedback weights must be passed.
    """
    validate_learner(rule)
    # New feedback weights would say nothing about a network that was trained with others.
    if feedback is None and rule.backward_pass is None:
        feedback = rule.create_state(net, as_params(params), jax.random.key(0))
    rule_grads = _compute_grads(net, params, (x, y), loss, rule, feedback)
    true_grads = _compute_grads(net, params, (x, y), loss, backprop)
    return jnp.degrees(jnp.stack(list(map(_compute_angle, rule_grads, true_grads, strict=True))))


@jax.jit(static_argnames=("net", "loss", "rule"))
def _compute_grads(
    net: Network, params: Params, batch: tuple, loss: Loss, rule: Learner, state: RuleState = None
) -> Params:
    x, y = map(jnp.asarray, batch)
    if not get_batch_shape(x, net.input_shape):
        x, y = jax.tree.map(lambda example: example[None], (x, y))
    return rule.run_step(net, as_params(params), state, x, y, loss, jax.random.key(0))[0]


def _compute_relative_difference(actual: Weights, expected: Weights) -> float:
    pair = np.array([np.append(*actual), np.append(*expected)])  # JAX's max could drop a NaN
    return float(np.abs(pair[0] - pair[1]).max() / (np.abs(pair).max() or 1))


def _compute_angle(update: Weights, gradient: Weights) -> Array:
    """Return 2 arctan(‖u − g‖ / ‖u + g‖) for unit u and g: unlike arccos, accurate near 0."""
    u = _normalize_weights(update.w)
    g = _normalize_weights(gradient.w)
    angle = 2 * jnp.arctan2(jnp.linalg.norm(u - g), jnp.linalg.norm(u + g))
    return jnp.where(u.any(), angle, jnp.pi / 2)


def _normalize_weights(w: Array) -> Array:
    norm = jnp.linalg.norm(w)
    return w / jnp.where(norm > 0, norm, 1)
