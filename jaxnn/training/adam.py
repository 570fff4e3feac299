"""Adam (Kingma and Ba 2015), written by hand."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array


class AdamState(NamedTuple):
    step: Array
    mean: optax.Updates  # of the gradient, shaped like the parameters
    mean_square: optax.Updates


def adam(
    rate: optax.ScalarOrSchedule = 0.001,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float | Array = 0.0,
) -> optax.GradientTransformation:
    """Return Adam as an optax optimizer, whose updates are added to θ. At step t, with gradient g:

        m ← β₁ m + (1 − β₁) g           m̂ = m / (1 − β₁ᵗ)
        v ← β₂ v + (1 − β₂) g²          v̂ = v / (1 − β₂ᵗ)
        θ ← θ − rate · (m̂ / (√v̂ + ε) + weight_decay · θ)

    Args:
        rate: The learning rate, or a function of the number of steps taken that returns it.
        b1, b2: β₁ and β₂, the decay rates of the two moments.
        eps: ε, which prevents division by zero.
        weight_decay: Decoupled from the gradient, as in AdamW (Loshchilov and Hutter 2019).

    >>> optimizer = adam(0.1)
    >>> theta = jnp.ones(1)
    >>> updates, state = optimizer.update(2 * theta, optimizer.init(theta))
    >>> round(float((theta + updates)[0]), 4)
    0.9
    """

    def init(params: optax.Params) -> AdamState:
        zeros = jax.tree.map(jnp.zeros_like, jax.tree.map(_promote_to_float32, params))
        return AdamState(jnp.zeros((), jnp.int32), zeros, zeros)

    def update(
        grads: optax.Updates, state: AdamState, params: optax.Params = None
    ) -> tuple[optax.Updates, AdamState]:
        t = state.step + 1
        g = jax.tree.map(_promote_to_float32, grads)
        m = jax.tree.map(lambda m, g: b1 * m + (1 - b1) * g, state.mean, g)
        v = jax.tree.map(lambda v, g: b2 * v + (1 - b2) * g**2, state.mean_square, g)

        def compute_direction(m: Array, v: Array) -> Array:
            return (m / (1 - b1**t)) / (jnp.sqrt(v / (1 - b2**t)) + eps)

        direction = jax.tree.map(compute_direction, m, v)
        if params is not None or weight_decay:
            direction = jax.tree.map(lambda d, theta: d + weight_decay * theta, direction, params)
        step_size = rate(state.step) if callable(rate) else rate
        updates = jax.tree.map(lambda d: -step_size * d, direction)
        return optax.tree.cast_like(updates, grads), AdamState(t, m, v)

    return optax.GradientTransformation(init, update)


def _promote_to_float32(array: Array) -> Array:
    """In float16, ε and the square of a small gradient would underflow to 0."""
    return jnp.asarray(array, jnp.result_type(array, jnp.float32))
