"""Levenberg-Marquardt with Bayesian regularisation (MacKay 1992; Foresee and Hagan 1997).

With all parameters in one vector θ, residuals e and their Jacobian J, it minimises
F = eᵀe + λ θᵀθ by steps

    θ ← θ − (JᵀJ + (λ + μ) I)⁻¹ (Jᵀe + λ θ)

The damping μ falls after a step that lowers F, and rises after a rejected one. The penalty λ
maximises the evidence: for P parameters and N residuals,

    γ = P − λ trace (JᵀJ + λ I)⁻¹       the effective number of parameters
    λ ← (eᵀe / (N − γ)) / (θᵀθ / γ)     noise variance over prior variance
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.typing import ArrayLike

from jaxnn.arrays import pad_to_multiple
from jaxnn.errors import InputError, validate_range
from jaxnn.kernels import compute_gram, take
from jaxnn.networks import Network, Params, as_params, backward, forward, validate_params
from jaxnn.training.loop import validate_examples
from jaxnn.training.sharding import RunMesh

MAX_PARAMETERS = 5_000  # JᵀJ has the square of this many entries
_CHUNK_SIZE = 256  # examples whose rows of J are in memory at a time


class Solution(NamedTuple):
    """The result of `levenberg_marquardt`. All arrays have a first axis of runs."""

    params: Params
    losses: chex.Array  # the squared error per example after each iteration
    penalty: chex.Array  # λ


def levenberg_marquardt(
    net: Network,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    *,
    rows: Sequence[ArrayLike] | np.ndarray,
    iterations: int,
    penalty: float | None = None,
    weights: ArrayLike = 1,
) -> Solution:
    """Fit several runs of a small network by least squares, in float64.

    Args:
        net, params: The network and its stacked initial parameters, as from `init_runs`.
        x, y: Inputs and targets, with one example per row.
        rows: For each run, the indices of its training examples.
        iterations: The number of steps, including rejected ones.
        penalty: A fixed λ, where 0 is unregularised. By default, λ maximises the evidence.
        weights: Factors of the squared errors, broadcast to the shape of `y`.
    """
    if net.parameter_count > MAX_PARAMETERS:
        raise InputError(
            f"Levenberg-Marquardt takes up to {MAX_PARAMETERS:,} parameters; got "
            f"{net.parameter_count:,}. Use fewer hidden neurons or inputs, or another recipe."
        )
    x, y = validate_examples(x, y)
    if y.shape[1:] != net.shapes[-1]:
        raise InputError(f"Each row of `y` must have shape {net.shapes[-1]}; got {y.shape[1:]}.")
    params = as_params(params)
    validate_params(net, params, runs=(len(rows),))
    validate_range("`iterations`", iterations, 1)
    validate_range("`penalty`", penalty, 0, math.inf)
    chunks = _split_into_chunks([np.asarray(indices) for indices in rows], len(x))
    with jax.enable_x64(True):
        data = (x, y, np.sqrt(np.broadcast_to(weights, y.shape)))
        params, data = jax.tree.map(lambda array: np.asarray(array, float), (params, data))
        # Under vmap, Cholesky factorisations on two CPU devices can deadlock.
        mesh = RunMesh(net, len(rows), sequential=True)
        return mesh.map(_Solver(net, iterations, penalty), (params, chunks), mesh.replicate(data))


def _split_into_chunks(rows: list[np.ndarray], example_count: int) -> np.ndarray:
    """Return `rows` as (runs, chunks, chunk size), padded with −1."""
    if any(run.ndim != 1 or not 0 <= run.max(initial=-1) < example_count for run in rows):
        raise InputError(f"`rows` must have a list of indices below {example_count:,} per run.")
    max_length = max(map(len, rows))
    chunk_count = math.ceil(max_length / _CHUNK_SIZE)
    padded_length = chunk_count * math.ceil(max_length / chunk_count)
    padded = [pad_to_multiple(run, padded_length, fill=-1) for run in rows]
    return np.reshape(padded, (len(rows), chunk_count, -1))


def compute_jacobian(net: Network, params: Params, x: Array) -> Array:
    """Return (examples, outputs, parameters): `backward` from each output of each example."""

    def compute_row(example: Array, delta: Array) -> Array:
        trace = forward(net, params, example)
        return ravel_pytree(backward(net, params, example, trace, delta))[0]

    deltas = jnp.eye(net.shapes[-1][0], dtype=x.dtype)
    return jax.vmap(jax.vmap(compute_row, (None, 0)), (0, None))(x, deltas)


class _Point(NamedTuple):
    theta: Array
    sse: Array  # eᵀe
    curvature: Array  # JᵀJ
    gradient: Array  # Jᵀe
    penalty: Array


def _update_penalty(point: _Point, residual_count: Array) -> _Point:
    identity = jnp.eye(len(point.theta))
    factor = jnp.linalg.cholesky(point.curvature + point.penalty * identity)
    inverse_trace = jnp.sum(solve_triangular(factor, identity, lower=True) ** 2)
    gamma = len(point.theta) - point.penalty * inverse_trace
    noise_variance = point.sse / jnp.maximum(residual_count - gamma, 1)
    estimate = noise_variance / (point.theta @ point.theta / gamma)
    # Change λ by small factors: an early, poor fit resembles noise, and the full estimate
    # would shrink the weights to zero permanently.
    penalty = jnp.nan_to_num(estimate, nan=jnp.inf).clip(point.penalty / 2, point.penalty * 1.2)
    return point._replace(penalty=penalty.clip(1e-10, 1e6))


@dataclass(frozen=True)
class _Solver:
    """The iterations of one run. Equal solvers compile once."""

    net: Network
    iterations: int
    penalty: float | None

    def __call__(self, run: tuple[Params, Array], data: tuple[Array, ...]) -> Solution:
        params, chunks = run
        x, y, root_weights = data
        start, unravel = ravel_pytree(params)
        identity = jnp.eye(len(start))

        def get_scales(rows: Array) -> Array:
            return take(root_weights, rows) * (rows >= 0)[:, None]

        example_count = (chunks >= 0).sum()
        residual_count = (get_scales(chunks.ravel()) > 0).sum()

        def compute_residuals(theta: Array, rows: Array) -> Array:
            output = forward(self.net, unravel(theta), take(x, rows))[-1].post
            return (output - take(y, rows)) * get_scales(rows)

        def compute_point(theta: Array, penalty: Array) -> _Point:
            def add_chunk(sums: tuple, rows: Array) -> tuple[tuple, None]:
                e = compute_residuals(theta, rows).ravel()
                j = compute_jacobian(self.net, unravel(theta), take(x, rows))
                j = (j * get_scales(rows)[..., None]).reshape(len(e), -1)
                return jax.tree.map(jnp.add, sums, (e @ e, compute_gram(j), e @ j)), None

            zeros = (jnp.zeros(()), 0 * identity, 0 * theta)
            (sse, curvature, gradient), _ = lax.scan(add_chunk, zeros, chunks)
            point = _Point(theta, sse, curvature, gradient, penalty)
            return _update_penalty(point, residual_count) if self.penalty is None else point

        def step(carry: tuple[_Point, Array], _: None) -> tuple[tuple[_Point, Array], Array]:
            point, damping = carry
            theta, sse, curvature, gradient, penalty = point
            factor = jnp.linalg.cholesky(curvature + (penalty + damping) * identity)
            trial = theta - cho_solve((factor, True), gradient + penalty * theta)
            trial_sse = lax.map(lambda rows: jnp.sum(compute_residuals(trial, rows) ** 2), chunks)
            accept = trial_sse.sum() + penalty * trial @ trial < sse + penalty * theta @ theta
            point = lax.cond(accept, lambda: compute_point(trial, penalty), lambda: point)
            damping = jnp.where(accept, damping / 3, damping * 4).clip(1e-12, 1e12)
            return (point, damping), point.sse / example_count

        # From this point the step is zero and is accepted, so the first iteration only
        # linearises at the start, and `compute_point` is compiled once.
        penalty = jnp.asarray(0.01 if self.penalty is None else self.penalty, float)
        first = _Point(start, jnp.asarray(jnp.inf, float), 0 * identity, -penalty * start, penalty)
        (last, _), losses = lax.scan(step, (first, jnp.asarray(1.0)), length=self.iterations + 1)
        return Solution(unravel(last.theta), losses[1:], last.penalty)
