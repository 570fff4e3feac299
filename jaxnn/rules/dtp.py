"""Difference target propagation (Lee, Zhang, Fischer and Bengio 2015).

What propagates backward is a *target* for each layer's output. A layer f has a learned inverse
g on the same connections, and assigns its source the target

    target of the source = post of the source + g(target) − g(post)

The difference cancels the inverse's error. Each layer then descends its local loss,
‖post − target‖² / 2. As in the paper, only the output layer propagates a gradient. A source
with several readers sums their corrections.

The inverses here are linear, g(h) = Vᵀ · (h − mean h) + c, so the difference is Vᵀ times the
residual, post − target. Each learns by Adam to invert its layer on noisy activity:

    ‖g(f(source + noise)) − (source + noise)‖² / 2
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxnn.networks import Loss, Network, Params, forward
from jaxnn.networks.layer_operations import send_back, weight_gradient, weighted_sums
from jaxnn.rules.learner import Learner, StepResult


class Inverse(NamedTuple):
    v: Array  # shaped like the layer's w
    c: dict[int, Array]  # by source


class Inverses(NamedTuple):
    params: dict[int, Inverse]  # by layer index, for hidden layers that read a hidden layer
    optimizer: optax.OptState


def target_propagation(noise: float = 0.3, inverse_rate: float = 0.001) -> Learner:
    """Return the rule `dtp`, with these settings.

    Args:
        noise: Its standard deviation, relative to the root mean square of a source's activity.
        inverse_rate: The learning rate of the inverses.
    """
    optimizer = optax.adam(inverse_rate, b2=0.99)

    def init(net: Network, params: Params, key: Array) -> Inverses:
        inverses = {}
        for k, (w, _) in enumerate(params[:-1]):
            sources = [item.source for item in net.layer_inputs[k] if item.source > 0]
            if sources:
                c = {source: jnp.zeros(net.shapes[source], w.dtype) for source in sources}
                inverses[k] = Inverse(jnp.zeros_like(w), c)
        return Inverses(inverses, optimizer.init(inverses))

    def step(
        net: Network, params: Params, state: Inverses, x: Array, y: Array, loss: Loss, key: Array
    ) -> StepResult:
        trace = forward(net, params, x)
        posts = [x, *(activity.post for activity in trace)]
        residuals = {len(params): loss.delta(posts[-1], y)}  # by source
        grads: Params = ()
        for k in reversed(range(len(params))):
            error = residuals[k + 1] * net.layers[k].activation.slope(trace[k].pre)
            grads = (weight_gradient(net, k, error, posts), *grads)
            corrections = {}
            if k == len(params) - 1:
                corrections = send_back(net, k, params[k].w, error)
            elif k in state.params:  # g(post) − g(target)
                corrections = send_back(net, k, state.params[k].v, residuals[k + 1])
            for source, correction in corrections.items():
                residuals[source] = residuals.get(source, 0) + correction

        inverse_grads = {}
        metrics = {"loss": loss(posts[-1], y)}
        for k, inverse in state.params.items():
            noisy_posts = list(posts)
            for index, source in enumerate(inverse.c):
                subkey = jax.random.fold_in(key, k + index * len(params))
                noisy_posts[source] = _add_noise(posts[source], noise, subkey)
            result = _compute_inverse_gradient(net, k, params, inverse, noisy_posts)
            inverse_grads[k], metrics[f"inverse_{k}"] = result
        updates, optimizer_state = optimizer.update(inverse_grads, state.optimizer)
        return grads, Inverses(optax.tree.add(state.params, updates), optimizer_state), metrics

    return Learner("dtp", step, init)


def _add_noise(post: Array, scale: float, key: Array) -> Array:
    noise = jax.random.bits(key, post.shape, jnp.uint8) / 73.9 - 1.725  # mean 0, variance 1
    return post + scale * jnp.sqrt(jnp.mean(post**2)) * noise.astype(post.dtype)


def _compute_inverse_gradient(
    net: Network, k: int, params: Params, inverse: Inverse, posts: list[Array]
) -> tuple[Inverse, Array]:
    """Return the gradient of the loss of `inverse`, and the fraction of variance unexplained."""
    h = net.layers[k].activation(weighted_sums(net, k, params[k], posts))
    h = h - h.mean(axis=0)
    reconstructions = send_back(net, k, inverse.v, h)
    residuals = {s: reconstructions[s] + c - posts[s] for s, c in inverse.c.items()}
    dv, _ = weight_gradient(net, k, h, {0: jnp.zeros_like(posts[0]), **residuals})
    dc = {source: residual.mean(axis=0) for source, residual in residuals.items()}
    variance = sum(posts[source].var(axis=0).sum() for source in residuals)
    squared_error = sum((residual**2).mean(axis=0).sum() for residual in residuals.values())
    return Inverse(dv, dc), jnp.divide(squared_error, variance + 1e-30)


dtp = target_propagation()
