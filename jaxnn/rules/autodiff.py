"""The gradient from jax.grad, instead of the hand-written backward pass."""

import jax
from jax import Array

from jaxnn.networks import Loss, Network, Params, forward
from jaxnn.rules.learner import Learner, StepResult, with_batch_padding


def _compute_gradient(
    net: Network, params: Params, state: None, x: Array, y: Array, loss: Loss, key: Array
) -> StepResult:
    value, grads = jax.value_and_grad(lambda p: loss(forward(net, p, x)[-1].post, y))(params)
    return grads, state, {"loss": value}


autodiff = Learner("autodiff", with_batch_padding(_compute_gradient))
