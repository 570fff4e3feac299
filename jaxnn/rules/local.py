"""Layer-local losses (Nøkland and Eidnes 2019): no error passes from one layer to another.

Each hidden layer has a separate linear readout, and descends the loss of its prediction:

    prediction = R · dropout(post) + c
    delta of the layer = dropout(Rᵀ · ∂loss/∂prediction)

This is the paper's prediction loss. The readouts are the rule's state, and learn by Adam.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxnn.networks import Loss, Network, Params, Weights, forward
from jaxnn.networks.layer_operations import weight_gradient
from jaxnn.rules.learner import Learner, StepResult


class Readouts(NamedTuple):
    params: list[Weights]  # one per hidden layer
    optimizer: optax.OptState


def local_losses(readout_rate: float = 0.003, dropout: float = 0.25) -> Learner:
    """Return the rule `local`, with these settings.

    Args:
        readout_rate: The learning rate of the readouts.
        dropout: The probability that a neuron is hidden from its readout.
    """
    optimizer = optax.adam(readout_rate, b2=0.99)

    def init(net: Network, params: Params, key: Array) -> Readouts:
        *hidden_sizes, output_size = map(math.prod, net.shapes[1:])
        readouts = []
        for size, subkey in zip(hidden_sizes, jax.random.split(key, len(params)), strict=False):
            r = jax.random.normal(subkey, (output_size, size), jnp.result_type(params[0][0]))
            readouts.append(Weights(0.1 * r / math.sqrt(size), 0 * r[:, 0]))
        return Readouts(readouts, optimizer.init(readouts))

    def step(
        net: Network, params: Params, state: Readouts, x: Array, y: Array, loss: Loss, key: Array
    ) -> StepResult:
        trace = forward(net, params, x)
        posts = [x, *(activity.post for activity in trace)]
        deltas = []
        readout_grads = []
        for k, (r, c) in enumerate(state.params):
            post = posts[k + 1].reshape(len(x), -1)
            uniform = jax.random.bits(jax.random.fold_in(key, k), post.shape, jnp.uint8) / 256
            mask = (uniform >= dropout).astype(post.dtype) / (1 - dropout)
            error = loss.delta((mask * post) @ r.T + c, y.reshape(len(x), -1))
            deltas.append((mask * (error @ r)).reshape(posts[k + 1].shape))
            readout_grads.append(Weights(error.T @ (mask * post) / len(x), error.mean(axis=0)))
        deltas.append(loss.delta(posts[-1], y))

        grads = tuple(
            weight_gradient(net, k, deltas[k] * layer.activation.slope(trace[k].pre), posts)
            for k, layer in enumerate(net.layers)
        )
        updates, optimizer_state = optimizer.update(readout_grads, state.optimizer)
        state = Readouts(optax.tree.add(state.params, updates), optimizer_state)
        return grads, state, {"loss": loss(posts[-1], y)}

    return Learner("local", step, init)


local = local_losses()
