"""Feature attribution by integrated gradients (Sundararajan, Taly and Yan 2017).

The features move in a straight line from their training means to the row's values. A feature's
contribution is its change times the mean derivative of the output along that path.

On each segment of the path, backpropagation uses every neuron's *secant*, Δpost / Δpre, instead
of its derivative (Shrikumar, Greenside and Kundaje 2017). The chain rule is exact for secants,
so the contributions sum to the change in the output for any number of segments.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn import kernels
from jaxnn.arrays import pad_to_multiple
from jaxnn.formatting import with_compact_repr
from jaxnn.networks import Network, Params, forward
from jaxnn.networks.layer_operations import send_back
from jaxnn.tables.ensemble import apply_output_link, predict_ensemble
from jaxnn.tables.model import Regression, validate_regression

_SEGMENT_COUNT = 4
_BATCH_SIZE = 128


@with_compact_repr
class Explanation(NamedTuple):
    """Attributions in target units: baseline + contributions.sum(1) is the predicted mean."""

    baseline: np.ndarray  # the prediction with all features at their training means
    contributions: np.ndarray  # (rows, inputs), then targets if the prediction has that axis


def explain(model: Regression, rows: object) -> Explanation:
    """Attribute each row's prediction to the inputs, relative to that of an average row.

    Args:
        model: A regression model. `model.report["inputs"]` is the order of the contributions.
        rows: Any table that `predict` accepts.

    >>> from jaxnn import fit
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> model = fit(x, 10 + 3 * x[:, 0] - x[:, 1], recipe="lm")
    >>> baseline, (first, second) = explain(model, [[0, 0], [0.5, 0.5]])
    >>> (second - first).round(2).tolist()
    [1.5, -0.5]
    """
    validate_regression(model, "explain")
    x = model.encoding.encode(model.raw(rows))
    offsets = [features.start for features in model.encoding.get_feature_slices()]
    batches = pad_to_multiple(x, _BATCH_SIZE).reshape(-1, _BATCH_SIZE, x.shape[1])
    totals = np.zeros((len(batches), _BATCH_SIZE, len(offsets), len(model.encoding.targets)))
    with jax.enable_x64(True):
        attribute = kernels.jit(_compute_attributions, static_argnames="net")
        for batch, total in zip(batches, totals, strict=True):
            by_feature = sum(
                group.weight * np.asarray(attribute(group.net, group.params, group.limits, batch))
                for group in model.ensembles
            )
            total[:] = np.add.reduceat(by_feature, offsets, axis=1)
    attributions = totals.reshape(-1, *totals.shape[2:])[: len(x)]

    # Where a target bound clips a prediction, all its contributions shrink by the same factor.
    baseline_output, _ = predict_ensemble(model.ensembles, np.zeros((1, x.shape[1])))
    baseline = model.to_target_units(baseline_output[0])
    output_change = attributions.sum(1)
    target_change = model.to_target_units(baseline_output + output_change) - baseline
    scale = np.tile(model.encoding.scaling.scale, (len(x), 1))
    np.divide(target_change, output_change, out=scale, where=abs(output_change) > 1e-9)
    contributions = model.drop_target_axis(attributions * scale[:, None])
    return Explanation(baseline=model.drop_target_axis(baseline), contributions=contributions)


def _compute_attributions(net: Network, params: Params, limits: Array, x: Array) -> Array:
    """Return (rows, features, outputs) for `x`, averaged over the members stacked in `params`."""
    path = jnp.vstack([x * step / _SEGMENT_COUNT for step in range(_SEGMENT_COUNT + 1)])
    layers = range(len(net.layers))

    def compute_secant(function: Callable[[Array], Array], pre: Array) -> Array:
        post, derivative = jax.jvp(function, (pre,), (jnp.ones_like(pre),))
        post_change = post[len(x) :] - post[: -len(x)]
        pre_change = pre[len(x) :] - pre[: -len(x)]
        return jnp.where(abs(pre_change) > 1e-7, post_change / pre_change, derivative[len(x) :])

    def compute_member(member: Params) -> Array:
        trace = forward(net, member, path)
        secants = [compute_secant(net.layers[k].activation, trace[k].pre) for k in layers]
        link_secant = compute_secant(lambda y: apply_output_link(y, *limits), trace[-1].post)

        def propagate_output(one_hot: Array) -> Array:
            deltas = {len(trace): link_secant * one_hot}
            for k in reversed(layers):
                error = deltas[k + 1] * secants[k]
                for source, delta in send_back(net, k, member[k].w, error).items():
                    deltas[source] = deltas.get(source, 0) + delta
            return x * deltas[0].reshape(_SEGMENT_COUNT, *x.shape).mean(0)

        return jax.lax.map(propagate_output, jnp.eye(link_secant.shape[1]))

    return jnp.moveaxis(jax.lax.map(compute_member, params).mean(0), 0, 2)
