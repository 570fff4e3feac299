"""Muon (Jordan et al. 2024): momentum, with each layer's update orthogonalized.

A gradient G = U S Vᵀ has a few large singular values, which would dominate the update.
U Vᵀ moves equally far in every direction, so a network needs several times fewer steps.
"""

import math

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxnn import kernels


def muon(rate: float | Array, momentum: float = 0.9) -> optax.GradientTransformation:
    """Return Muon for matrices or stacks of them, with about Adam's step size at this `rate`."""

    def compute_update(g: Array) -> Array:
        if g.ndim > 2:
            return jax.vmap(compute_update)(g)
        return -rate * 0.2 * math.sqrt(max(g.shape)) * compute_polar_factor(g)

    return optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless(lambda grads, _: jax.tree.map(compute_update, grads)),
    )


def compute_polar_factor(g: Array) -> Array:
    """Approximate U Vᵀ by three Newton-Schulz steps: X ← P X, P = a + b A + c A², A = X Xᵀ.

    Each step multiplies small singular values by a, and keeps the others near 1.
    """
    if g.shape[0] > g.shape[1]:
        return compute_polar_factor(g.T).T
    g = g / (abs(g).sum() + 1e-30)  # or the fourth powers below could underflow
    gram = kernels.matmul_transpose_b(g, g)
    bound = jnp.sqrt(jnp.linalg.norm(gram)) + 1e-8  # on the singular values
    identity = jnp.eye(len(g), dtype=g.dtype)

    def step(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # The next A is P A P, so the wide X is not needed until the end.
        gram, product = carry
        p = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        return p @ gram @ p, p @ product

    return jax.lax.fori_loop(0, 3, step, (gram / bound**2, identity / bound))[1] @ g
