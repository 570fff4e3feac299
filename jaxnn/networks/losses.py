"""Losses, each with its derivative with respect to the network's output."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.errors import InputError


@dataclass(frozen=True, repr=False)
class Loss:
    """A loss, defined by two functions of (output, target) with one example per row.

    Two axes mean (examples, outputs), so a single output map needs a first axis of length 1.

    Args:
        name: Identifies the loss in reports.
        value: Returns the loss of each example.
        slope: Returns each example's ∂loss/∂output.

    >>> l1 = Loss("l1", lambda v, y: abs(v - y).sum(-1), lambda v, y: jnp.sign(v - y))
    """

    name: str
    value: Callable[[Array, Array], Array]
    slope: Callable[[Array, Array], Array]

    def __call__(self, output: ArrayLike, target: ArrayLike) -> Array:
        """Return the loss of `output` against `target`, averaged over the examples."""
        return self.each(output, target).mean()

    def each(self, output: ArrayLike, target: ArrayLike) -> Array:
        """Return the loss of each example of `output` against `target`."""
        return self.value(*map(_flatten_examples, _cast_pair(output, target)))

    def delta(self, output: ArrayLike, target: ArrayLike) -> Array:
        """Return each example's ∂loss/∂`output` for `target`, from which `backward` starts."""
        output, target = _cast_pair(output, target)
        slope = self.slope(_flatten_examples(output), _flatten_examples(target))
        return slope.reshape(output.shape)

    def __repr__(self) -> str:
        return self.name


def _cast_pair(output: ArrayLike, target: ArrayLike) -> tuple[Array, Array]:
    output = jnp.asarray(output)
    target = jnp.asarray(target)
    if output.shape != target.shape:
        raise InputError(
            f"`output` and `target` must have the same shape; got {output.shape} and "
            f"{target.shape}. Class labels need jax.nn.one_hot, and a single target y[:, None]."
        )
    dtype = jnp.result_type(output, target, float)  # integers would overflow
    return output.astype(dtype), target.astype(dtype)


def _flatten_examples(batch: Array) -> Array:
    return batch.reshape(len(batch), -1) if batch.ndim > 2 else batch


def _validate_scores(v: Array) -> Array:
    if v.shape[-1] < 2:
        raise InputError(
            "A softmax loss requires one output per class, also for two classes: the softmax of "
            f"a single output is always 1. Got `output` of shape {v.shape}."
        )
    return v


def _compute_brier(v: Array, target: Array) -> Array:
    """L = eᵀe / 2, half the Brier score, where y = softmax(v) and e = y − target."""
    e = jax.nn.softmax(_validate_scores(v)) - target
    return (e**2).sum(-1) / 2


def _compute_brier_slope(v: Array, target: Array) -> Array:
    """∂L/∂v = y ⊙ (e − Σ y ⊙ e)."""
    y = jax.nn.softmax(_validate_scores(v))
    e = y - target
    return y * (e - (y * e).sum(-1, keepdims=True))


softmax_squared_error = Loss("softmax_squared_error", _compute_brier, _compute_brier_slope)

squared_error = Loss("squared_error", lambda v, y: ((v - y) ** 2).sum(-1), lambda v, y: 2 * (v - y))

# L = −Σ y log softmax(v), so ∂L/∂v = softmax(v) − y for a target y that sums to 1.
cross_entropy = Loss(
    "cross_entropy",
    lambda v, y: -(y * jax.nn.log_softmax(_validate_scores(v))).sum(-1),
    lambda v, y: jax.nn.softmax(_validate_scores(v)) * y.sum(-1, keepdims=True) - y,
)


BUILT_IN_LOSSES = (softmax_squared_error, squared_error, cross_entropy)


def validate_targets(loss: Loss, y: np.ndarray) -> None:
    """Raise `InputError` if `loss` compares class probabilities, and `y` does not hold them."""
    if loss not in (softmax_squared_error, cross_entropy) or y.ndim < 2:
        return
    rows = y.reshape(len(y), -1)
    is_invalid = (rows < 0).any(axis=1) | ~rows.any(axis=1)
    if is_invalid.any():
        raise InputError(
            f"{loss} requires rows of class probabilities in `y`; got {rows[is_invalid][0]}. "
            "jax.nn.one_hot returns zeros for a label outside range(num_classes)."
        )


def mse(predicted: ArrayLike, actual: ArrayLike) -> Array:
    """Return the mean squared error over all examples and outputs, as a scalar.

    Args:
        predicted, actual: The outputs and the targets, with the same shape.
    """
    predicted, actual = _cast_pair(predicted, actual)
    return jnp.mean((predicted - actual) ** 2)
