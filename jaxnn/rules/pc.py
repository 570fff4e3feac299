"""Predictive coding (Whittington and Bogacz 2017): the activity relaxes, then the weights learn.

Each hidden layer has free values v, and an error from what its sources predict:

    ε = v − (W · f(v of its sources) + b)

The values start at the forward pass, where every ε is 0, and descend the energy

    E = Σ ‖ε‖² / 2 + β · loss(output, y)
    v ← v − rate · (ε − f′(v) ⊙ Σ Wᵀ · ε of its readers)

in which each neuron needs only its neighbours. A weight then changes by ε · f(v)ᵀ, the product
of the two neurons that it connects. As β → 0 and steps → ∞, this converges to the gradient.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.networks import Loss, Network, Params, forward
from jaxnn.networks.layer_operations import send_back, weight_gradient, weighted_sums
from jaxnn.rules.learner import DataParallelStep, Learner, StepResult


class Nodes(NamedTuple):
    values: list[Array]  # of the hidden layers
    errors: list[Array]  # of all layers. The output's is −β · ∂loss/∂pre
    energy: Array  # of each example


def predictive_coding(beta: float = 1.0, steps: int | None = None, rate: float = 0.2) -> Learner:
    """Return the rule `pc`, with these settings.

    Args:
        beta: β, the reciprocal of the paper's output variance.
        steps: Relaxation steps. Each moves an error one layer; the default is 3 per hidden layer.
        rate: The initial step size of the relaxation.
    """

    def step(
        net: Network, params: Params, state: None, x: Array, y: Array, loss: Loss, key: Array
    ) -> StepResult:
        trace = forward(net, params, x)
        f = [layer.activation for layer in net.layers]
        later_layers = range(1, len(params))  # the first reads only x, so its prediction is fixed

        def compute_posts(values: list[Array]) -> list[Array]:
            return [x, *(f[k](v) for k, v in enumerate(values))]

        def compute_nodes(values: list[Array]) -> Nodes:
            posts = compute_posts(values)
            pres = [trace[0].pre, *(weighted_sums(net, k, params[k], posts) for k in later_layers)]
            errors = [v - pres[k] for k, v in enumerate(values)]
            energy = sum((error**2).reshape(len(x), -1).sum(axis=1) / 2 for error in errors)
            output = f[-1](pres[-1])
            errors.append(-beta * loss.delta(output, y) * f[-1].slope(pres[-1]))
            return Nodes(values, errors, energy + beta * loss.each(output, y))

        def update_values(_: int, carry: tuple[Nodes, Array]) -> tuple[Nodes, Array]:
            """Take one step. An example whose energy would rise rejects it, and halves its rate."""
            nodes, rates = carry
            feedback = [send_back(net, k, params[k].w, nodes.errors[k]) for k in later_layers]
            values = []
            for k, v in enumerate(nodes.values):
                gradient = nodes.errors[k] - f[k].slope(v) * sum(d.get(k + 1, 0) for d in feedback)
                values.append(v - _expand_like(rates, v) * gradient)
            trial = compute_nodes(values)
            accept = trial.energy <= nodes.energy
            nodes = jax.tree.map(
                lambda new, old: jnp.where(_expand_like(accept, new), new, old), trial, nodes
            )
            return nodes, jnp.where(accept, rates, rates / 2)

        first = compute_nodes([activity.pre for activity in trace[:-1]])
        count = 3 * len(first.values) if steps is None else steps
        last, _ = lax.fori_loop(0, count, update_values, (first, jnp.full_like(first.energy, rate)))

        posts = compute_posts(last.values)
        grads = tuple(weight_gradient(net, k, -e / beta, posts) for k, e in enumerate(last.errors))
        return grads, state, {"loss": first.energy.mean() / beta, "energy": last.energy.mean()}

    return Learner("pc", DataParallelStep(step))


def _expand_like(per_example: Array, batch: Array) -> Array:
    return per_example.reshape(-1, *[1] * (batch.ndim - 1))


pc = predictive_coding()
