"""The optimizer of the ensemble members: Muon for the hidden weights, and Adam for the rest.

Two additions select the relevant features. Each feature has a learned *scale* that multiplies
all of its weights (Holzmüller et al. 2024). And after each step, the norm of each feature's
weights is reduced by the same threshold, so that a feature without a persistent gradient
stays near zero: the group lasso (Yuan and Lin 2006).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxnn.networks import Params, Weights
from jaxnn.training.adam import adam
from jaxnn.training.muon import muon
from jaxnn.training.optimizers import make_one_cycle_schedule


class _Factors(NamedTuple):
    """The trained variables, or a tree of the same structure."""

    params: Any
    scales: Any  # (features,)

    def to_params(self) -> Params:
        w, b = self.params[0]
        return (Weights(w * self.scales, b), *self.params[1:])


@functools.cache  # equal arguments return the same function, which compiles once
def make_optimizer(steps: int, first_muon: int) -> Callable[[Array], optax.GradientTransformation]:
    """Return an optimizer as a function of a run's rates. Muon starts at layer `first_muon`."""
    schedule = make_one_cycle_schedule(steps, warmup=0.05)

    def assign_labels(factors: _Factors) -> _Factors:
        hidden = range(first_muon, len(factors.params) - 1)
        labels = ["muon" if index in hidden else "adam" for index in range(len(factors.params))]
        return _Factors(tuple(Weights(label, "adam") for label in labels), "scales")

    def bind_rates(rates: Array) -> optax.GradientTransformation:
        adam_rate, muon_rate, scale_rate, decay, lasso = rates
        transforms = {"adam": adam(adam_rate, b2=0.95), "scales": adam(scale_rate, b2=0.95)}
        inner = optax.partition(transforms | {"muon": muon(muon_rate)}, assign_labels)

        def init(params: Params) -> tuple:
            factors = _Factors(params, jnp.ones(params[0].w.shape[1]))
            return jnp.int32(0), factors, inner.init(factors)

        def update(grads: Params, state: tuple, params: Params) -> tuple[Params, tuple]:
            step, factors, inner_state = state
            (factor_grads,) = jax.vjp(_Factors.to_params, factors)[1](grads)
            updates, inner_state = inner.update(factor_grads, inner_state)
            step_size = schedule(step)

            retention = 1 - step_size * decay
            layers = tuple(Weights(retention * w, b) for w, b in factors.params)
            factors = _Factors(layers, jnp.where(scale_rate > 0, retention, 1) * factors.scales)
            factors = optax.tree.add_scale(factors, step_size, updates)
            norms = lasso * step_size * jnp.linalg.norm(updates.params[0].w, axis=0)
            threshold = norms.sum() / (norms > 0).sum().clip(1)  # of the group lasso
            w, b = factors.params[0]
            w *= 1 - jnp.minimum(threshold / jnp.linalg.norm(w, axis=0).clip(1e-30), 1)
            factors = _Factors((Weights(w, b), *factors.params[1:]), factors.scales)
            return optax.tree.sub(factors.to_params(), params), (step + 1, factors, inner_state)

        return optax.GradientTransformation(init, update)

    return bind_rates
