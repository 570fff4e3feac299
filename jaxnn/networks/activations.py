"""Activation functions, each with its derivative."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn import kernels
from jaxnn.errors import InputError


@dataclass(frozen=True, repr=False)
class Activation:
    """An elementwise function f and its derivative.

    Args:
        name: Identifies the activation in printed networks and in model files.
        value: f(v), where v is a layer's weighted sums.
        slope: f′(v).

    >>> softplus = Activation("softplus", jax.nn.softplus, jax.nn.sigmoid)
    """

    name: str
    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]

    def __call__(self, v: ArrayLike) -> Array:
        if self not in BUILT_IN_ACTIVATIONS:
            _validate_elementwise(self)
        return self.value(jnp.asarray(v))

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str | tuple[object, ...]:
        if self in BUILT_IN_ACTIVATIONS:  # by name, as lambdas cannot be pickled
            return self.name
        return Activation, (self.name, self.value, self.slope)


@functools.lru_cache(maxsize=64)
def _validate_elementwise(activation: Activation) -> None:
    """Reject a function that mixes elements, which would be other examples' or padding."""
    v = np.linspace(-3, 4, 35, dtype=np.float32).reshape(5, 7)
    for function in (activation.value, activation.slope):
        with jax.core.eval_context():  # outside any enclosing trace
            together = np.ravel(np.asarray(jax.jit(function)(v)))
            separately = np.ravel(np.asarray(jax.jit(jax.vmap(function))(v.reshape(-1, 1, 1))))
        if not np.allclose(together, separately, rtol=1e-4, atol=1e-6, equal_nan=True):
            raise InputError(
                f"The activation {activation.name!r} must be elementwise, but an element's result "
                "depends on other elements. For a softmax, use the loss cross_entropy."
            )


def _compute_relog(v: Array) -> Array:
    """max(0, sgn(v) · log(1 + |v|)), which is log(1 + v) above zero."""
    # relu has derivative 0 at 0, where blank pixels lie; maximum(v, 0) has derivative 1/2.
    return kernels.log1p(jax.nn.relu(v))


def _compute_silu_slope(v: Array) -> Array:
    sigmoid = jax.nn.sigmoid(v)
    return sigmoid * (1 + v * (1 - sigmoid))


relog = Activation("relog", _compute_relog, lambda v: jnp.where(v > 0, 1 / (1 + abs(v)), 0))
tanh = Activation("tanh", jnp.tanh, lambda v: 1 - jnp.tanh(v) ** 2)
relu = Activation("relu", jax.nn.relu, lambda v: jnp.where(v > 0, jnp.ones_like(v), 0))
identity = Activation("identity", lambda v: v, jnp.ones_like)
silu = Activation("silu", jax.nn.silu, _compute_silu_slope)

BUILT_IN_ACTIVATIONS = (relog, tanh, relu, identity, silu)
