"""Ensemble predictions: the weighted mean and variance of the members' outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxnn import kernels
from jaxnn.arrays import pad_to_multiple
from jaxnn.formatting import with_compact_repr
from jaxnn.networks import Network, Params, Weights, pick
from jaxnn.tables.encoding import ArrayT

MAX_NUMPY_ROWS = 4096
_JAX_BATCH_SIZE = 1024

# Each activation that a regression recipe uses, as a NumPy function and as MATLAB code.
ACTIVATION_FORMULAS = {
    "identity": (lambda z: z, "Z"),
    "tanh": (lambda z: np.tanh(z), "tanh(Z)"),
    "relu": (lambda z: np.maximum(z, 0), "max(Z, 0)"),
    "silu": (lambda z: z / (1 + np.exp(np.minimum(-z, 700))), "Z ./ (1 + exp(-Z))"),
}


@with_compact_repr
@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """A group of members with one architecture."""

    net: Network
    params: Params  # stacked by member
    weight: np.ndarray  # (outputs,): the stacking weight of the members' average
    limits: np.ndarray  # (2, outputs): `low` and `high` of `apply_output_link`

    @property
    def size(self) -> int:
        return len(self.params[0].w)

    def select_member(self, index: int) -> Ensemble:
        params = pick(self.params, slice(index, index + 1))
        return Ensemble(net=self.net, params=params, weight=self.weight, limits=self.limits)


def apply_output_link(output: ArrayT, low: ArrayT, high: ArrayT) -> ArrayT:
    """Map `output` by a logistic curve from `low` < 0 to `high` > 0; by the identity if `low` = 0.

    The curve passes through 0. Far below `high` it is exponential, so effects multiply.
    """
    xp = output.__array_namespace__()
    floor = xp.where(low < 0, low, -1)
    ceiling = xp.where(low < 0, high, 1)
    fraction = xp.exp(-xp.logaddexp(0, xp.log(-ceiling / floor) - output))
    return xp.where(low == 0, output, floor + (ceiling - floor) * fraction)


def predict_ensemble(ensembles: Sequence[Ensemble], x: ArrayT) -> tuple[ArrayT, ArrayT]:
    """Return the mean and variance over all members of `ensembles`, for the features `x`."""
    return compute_moments(ensembles, predict_members(ensembles, x))


def compute_moments(ensembles: Sequence[Ensemble], values: ArrayT) -> tuple[ArrayT, ArrayT]:
    """Return the mean and variance of `values` (members, rows, outputs), by stacking weight."""
    weights = np.array([[group.weight / group.size] for group in ensembles])
    weights = weights.repeat([group.size for group in ensembles], axis=0)
    mean = (values * weights).sum(0)
    return mean, ((values - mean) ** 2 * weights).sum(0)


def predict_members(ensembles: Sequence[Ensemble], x: ArrayT) -> ArrayT:
    """Return the outputs (members, rows, outputs) of `ensembles` for the features `x`.

    Up to `MAX_NUMPY_ROWS` rows run in NumPy, in float64: that compiles nothing, and is smooth
    enough for an optimizer's finite differences. More run in JAX, in each network's precision.
    """
    return x.__array_namespace__().concat([_predict_group(group, x) for group in ensembles])


def _predict_group(group: Ensemble, x: ArrayT) -> ArrayT:
    first, *later = group.params
    if later and all((array == array[0]).all() for array in first):  # a shared soft-bin layer
        first = Weights(first.w[:1], first.b[:1])
    params = (first, *later)

    if not isinstance(x, np.ndarray):
        outputs = _run_forward(group.net, params, x)
    elif len(x) <= MAX_NUMPY_ROWS or not later:
        batches = np.array_split(x.astype(float), len(x) // 256 + 1)
        outputs = np.hstack([_run_forward(group.net, params, batch) for batch in batches])
    else:
        with jax.enable_x64(True):
            forward = kernels.jit(_run_forward, static_argnames="net")
            params = jax.device_put(params)
            padded = pad_to_multiple(x.astype(later[0].w.dtype), _JAX_BATCH_SIZE)
            batches = np.split(padded, len(padded) // _JAX_BATCH_SIZE)
            outputs = np.hstack([forward(group.net, params, rows) for rows in batches], dtype=float)
    outputs = outputs[:, : len(x)]
    return apply_output_link(outputs, *group.limits) if group.limits.any() else outputs


def _run_forward(net: Network, params: Params, x: ArrayT) -> ArrayT:
    """Run `forward` for stacked dense layers, in NumPy or JAX. A stack of one is broadcast."""
    xp = x.__array_namespace__()
    posts: list[np.ndarray | jax.Array] = [x[None]]
    for layer, inputs, (w, b) in zip(net.layers, net.layer_inputs, params, strict=True):
        shape: tuple[int, int] = max(len(posts[item.source]) for item in inputs), len(x)
        sources = [
            xp.broadcast_to(posts[item.source], (*shape, posts[item.source].shape[2]))
            for item in inputs
        ]
        pre = xp.concat(sources, axis=2) @ w.mT + b[:, None]
        activation = ACTIVATION_FORMULAS[layer.activation.name][0] if xp is np else layer.activation
        posts.append(activation(pre))
    return xp.asarray(posts[-1])


def predict_out_of_fold(
    ensembles: Sequence[Ensemble], x: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """Predict each row of `x` with the member of each of `ensembles` that held out its `fold`."""
    outputs = np.empty((len(x), *ensembles[0].net.shapes[-1]))
    for k in np.unique(fold):
        members = [group.select_member(k) for group in ensembles]
        outputs[fold == k], _ = predict_ensemble(members, x[fold == k])
    return outputs
