"""The adapter between the training loop and optax optimizers, and learning rate schedules."""

import functools
import inspect
from collections.abc import Callable

import optax
from chex import ArrayTree
from jax import Array

from jaxnn.errors import InputError
from jaxnn.networks import Params

# An optimizer, or a function of one run's entry in `rates` that returns one.
type Optimizer = optax.GradientTransformation | Callable[[ArrayTree], optax.GradientTransformation]


def resolve_optimizer(optimizer: Optimizer, rate: Array | None) -> optax.GradientTransformation:
    return optimizer(rate) if callable(optimizer) else optimizer


def compute_updates(
    optimizer: optax.GradientTransformation,
    grads: Params,
    state: optax.OptState,
    params: Params,
    loss: Array,
    compute_loss: Callable[[Params], Array],
) -> tuple[Params, optax.OptState]:
    """Return the updates and the next `state`. Line searches and Hessian methods use the loss."""

    def evaluate_loss(params: Params, obj_fn: object = None) -> Array:
        return compute_loss(params)  # a line search requires it to accept every other keyword

    grads = optax.tree.cast_like(grads, params)
    extras = {"value": loss, "grad": grads, "value_fn": evaluate_loss, "obj_fn": compute_loss}
    accepted = inspect.signature(optimizer.update).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in accepted.values()):
        extras = {name: value for name, value in extras.items() if name in accepted}
    try:
        updates, state = optimizer.update(grads, state, params, **extras)
    except (AttributeError, TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"`optimizer` failed: {error}. It receives only the mean gradient, the parameters and "
            "the loss. That excludes optax.lookahead (two sets of parameters), contrib.dpsgd "
            "(per-example gradients) and contrib.sam in its opaque mode."
        ) from error
    return optax.tree.cast_like(updates, params), state


@functools.cache  # equal arguments return the same function, which then compiles once
def with_schedule(
    optimizer: Callable[..., optax.GradientTransformation],
    steps: int | None = None,
    warmup: float = 0.0,
) -> Callable[[Array], optax.GradientTransformation]:
    """Return `optimizer` as a function of one run's (rate,) or (rate, weight decay).

    Given `steps` and `warmup`, the rate is the peak of a one-cycle schedule.
    """

    def make_optimizer(rates: Array) -> optax.GradientTransformation:
        peak = rates[0]
        decay = {"weight_decay": rates[1]} if len(rates) > 1 else {}
        if steps is None:
            return optimizer(peak, **decay)
        return optimizer(lambda step: peak * make_one_cycle_schedule(steps, warmup)(step), **decay)

    return make_optimizer


def make_one_cycle_schedule(steps: int, warmup: float) -> optax.Schedule:
    """Rise from 0 to 1 over the fraction `warmup` of `steps`, then fall to 0 along a cosine."""
    schedule = optax.warmup_cosine_decay_schedule(0, 1, warmup * steps, steps)
    return lambda step: schedule(step + 0.5)  # at mid-step, so that no step has a rate of 0
