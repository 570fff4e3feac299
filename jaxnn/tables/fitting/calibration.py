"""Fit conformal prediction intervals to the ensemble's out-of-fold residuals.

Arrays named `scales` are (2, rows, targets): the residual scale below and above the prediction.
"""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from jaxnn.arrays import pad_to_multiple, subsample_rows
from jaxnn.networks import Loss, Network, Params, Weights, backward, forward
from jaxnn.rules.learner import Learner, RuleState, StepResult
from jaxnn.tables.applicability_domain import Domain
from jaxnn.tables.ensemble import Ensemble, predict_ensemble, predict_out_of_fold
from jaxnn.tables.fitting.config import MemberRecipe
from jaxnn.tables.fitting.fold_data import OutOfFoldBatch
from jaxnn.tables.fitting.members import build_network, make_ensemble, train_runs
from jaxnn.tables.intervals import LEVELS, Intervals, compute_prediction_features

_TAIL = 0.05  # the tail probability that each side is trained for
_MAX_MISCOVERAGE_RATIO = 1.3  # of any stratum, relative to the nominal rate
_MIN_SCALE_NET_ROWS = 60
_SCALE_NET = MemberRecipe(
    name="scales", method="muon", hidden=(32, 32), activation="silu", learning_rate=0.01
)


def calibrate_intervals(
    members: list[Ensemble], domain: Domain, batch: OutOfFoldBatch, mean: np.ndarray, rng: Generator
) -> tuple[Intervals, np.ndarray]:
    """Return intervals around the predicted `mean`, and out-of-fold 90% half-widths for `batch`."""
    residuals = batch.y - mean
    low = mean.min(0)
    unit = (np.quantile(mean, 0.1, axis=0) - low).clip(1e-6)
    transform = np.array([low, mean.max(0), unit, np.log((mean - low) / unit + 1).mean(0)])
    nets: tuple[Ensemble, ...] = ()
    log_scales = np.zeros((2, *residuals.shape))
    fold = np.unique(batch.calibration_fold, return_inverse=True)[1]
    if len(mean) >= _MIN_SCALE_NET_ROWS and fold.any():
        features = np.hstack([batch.x, compute_prediction_features(mean, transform)])
        seeds = rng.integers(2**31, size=fold.max() + 1)
        nets, log_scales = _fit_scale_nets(features, residuals, fold, seeds)
    max_log_scale = np.quantile(log_scales, 0.995, axis=1) + 0.7
    factors = np.exp(np.minimum(log_scales, max_log_scale[:, None]))
    base_scales = _fit_base_scales(residuals, factors)
    scales = base_scales[:, None] * factors
    scores = compute_conformal_quantiles(residuals, scales)
    scores = np.maximum(scores, compute_stratified_quantiles(residuals, scales, mean))

    x = subsample_rows(batch.x, 2000)
    scale = subsample_rows(scales.mean(0), 2000)
    average, variance = predict_ensemble(members, x)
    # The residuals are those of one fold's members. Averaging the folds removes their variance.
    other_fold = subsample_rows(np.roll(fold, 1), 2000) % members[0].size
    deviations = predict_out_of_fold(members, x, other_fold) - average
    mean_score = (abs(np.nan_to_num(subsample_rows(residuals, 2000))) / scale).mean(0).clip(1e-30)
    shrinkage = np.sqrt(1 - (((abs(deviations) / scale).mean(0) / mean_score) ** 2).clip(max=0.3))
    distance = np.quantile(domain.compute_distance(x), 0.75, method="higher")
    intervals = Intervals(
        scales=base_scales,
        nets=nets,
        prediction_transform=transform,
        scores=np.stack([shrinkage * scores] * 2),
        reference_variance=np.quantile(variance / scale**2, 0.9, axis=0),
        typical_distance=distance.clip(max=0.87),
        max_log_scale=max_log_scale,
        extra_variance_weight=np.array(1),
        edge_widening=np.array(1.5),
    )
    return intervals, scales * intervals.get_multipliers(0.9)[0][0] / shrinkage


def compute_conformal_quantiles(
    residuals: np.ndarray, scales: np.ndarray, levels: np.ndarray = LEVELS
) -> np.ndarray:
    """Return (levels, targets): the ⌈level (n + 1)⌉-th smallest of n nonconformity scores."""
    columns = []
    for scores in np.maximum(-residuals / scales[0], residuals / scales[1]).T:
        scores = np.sort(np.append(scores[~np.isnan(scores)], 0))
        ranks = np.ceil(levels * len(scores) - 1e-9).astype(int)
        # With too few rows for a level, extrapolate the largest score along an exponential tail.
        tail_factors = (np.log(1 - levels) / -np.log(len(scores) + 1)).clip(1)
        columns.append(scores[ranks.clip(max=len(scores) - 1)] * tail_factors)
    return np.transpose(columns)


def compute_stratified_quantiles(
    residuals: np.ndarray, scales: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    """Return quantiles that limit the miscoverage in each quintile of the predicted `mean`.

    If most targets are exactly 0, those rows are always covered, and the rest are undercovered.
    """
    order = mean.argsort(0)
    levels = (1 - _MAX_MISCOVERAGE_RATIO * (1 - LEVELS)).clip(0)
    count = np.clip(np.isfinite(residuals).sum(0).min() // 400, 1, 5)
    residual_strata = np.array_split(np.take_along_axis(residuals, order, 0), count)
    scale_strata = np.array_split(np.take_along_axis(scales, order[None], 1), count, axis=1)
    strata = zip(residual_strata, scale_strata, strict=True)
    return np.max([compute_conformal_quantiles(*stratum, levels) for stratum in strata], axis=0)


def _fit_base_scales(residuals: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return (2, targets): the multiples of `factors` that exclude `_TAIL` on each side."""
    mean_scores = np.ma.masked_invalid(abs(residuals) / factors).mean(1).filled(1)
    scores = np.where(np.isnan(residuals).all(0), 1, np.stack([-residuals, residuals]) / factors)
    scales = np.nanquantile(scores, 1 - _TAIL, axis=1)
    # With few rows, the asymmetry is uncertain: shrink the two sides towards their mean.
    weight = len(residuals) / (len(residuals) + 100)
    return np.maximum(weight * scales + (1 - weight) * scales.mean(0), 0.1 * mean_scores + 1e-12)


def _fit_scale_nets(
    x: np.ndarray, residuals: np.ndarray, fold: np.ndarray, seeds: np.ndarray
) -> tuple[tuple[Ensemble, ...], np.ndarray]:
    """Return networks whose outputs sum to the log scales, and their out-of-fold log scales.

    One network reads all of `x`, and one only the prediction features in its last columns.
    """
    row_count, target_count = residuals.shape
    gains = min(0.5, 2 / np.sqrt(x.shape[1] - 2 * target_count)), 0
    candidates = [_train_scale_net(x, residuals, fold, seeds, gain) for gain in gains]
    outputs = np.array([predict_out_of_fold([ensemble], x, fold) for ensemble in candidates])
    # The axes become: net, term (size or factor), side, row, target.
    outputs = np.moveaxis(outputs.reshape(2, row_count, 2, 2, target_count), 1, 3).copy()
    weights = _select_mixture(outputs, residuals)

    nets = []
    for ensemble, net_weights in zip(candidates, weights.transpose(1, 2, 0), strict=True):
        if net_weights.any():  # fold the weighted sum of the two terms into the output layer
            mixing = np.hstack([np.diag(np.tile(term, 2)) for term in net_weights]).astype("f")
            *hidden, (w, b) = ensemble.params
            net = build_network(_SCALE_NET, x.shape[1], 2 * target_count)
            nets.append(make_ensemble(net, (*hidden, Weights(mixing @ w, b @ mixing.T))))
    return tuple(nets), np.einsum("tnp,npsrt->srt", weights, outputs).clip(-7, 7)


def _train_scale_net(
    x: np.ndarray, residuals: np.ndarray, fold: np.ndarray, seeds: np.ndarray, gain: float
) -> Ensemble:
    """Train with the input features times `gain`. Each side gets a log size and a log factor."""
    target_count = residuals.shape[1]
    feature_count = x.shape[1] - 2 * target_count
    # A network would fit noise with about as many features as rows.
    inputs = np.arange(feature_count if feature_count > len(x) / 2 else 0, x.shape[1])
    input_scales = np.where(inputs < feature_count, gain, 1).astype(np.float32)
    is_known = ~np.isnan(residuals)
    filled = np.nan_to_num(residuals)
    low_scale, high_scale = _fit_base_scales(residuals, np.ones((2, 1, 1)))
    residual = filled / (abs(filled).sum(0) / is_known.sum(0).clip(1) + 1e-12)
    y = np.stack([residual, filled / -low_scale, filled / high_scale, is_known], 1, dtype="f")
    features = pad_to_multiple(x[:, inputs] * input_scales, 32, axis=1)  # to share a compiled loop
    rows = [np.flatnonzero(fold != index) for index in range(len(seeds))]
    steps = 200 if len(x) <= 2_000 else 1000
    recipe = dataclasses.replace(_SCALE_NET, steps=steps, first_muon=2, decay=0.001)
    net = build_network(recipe, features.shape[1], 3 * target_count)
    (first, *hidden, last), _ = train_runs(recipe, net, _SCALE_LEARNER, (features, y), rows, seeds)

    # Rewrite the first layer to read all of x, and the last to repeat the size for each side.
    w = np.zeros((*first.w.shape[:2], x.shape[1]), np.float32)
    w[..., inputs] = first.w[..., : len(inputs)] * input_scales
    order = np.r_[:target_count, : 3 * target_count]
    params = (Weights(w, first.b), *hidden, Weights(last.w[:, order], last.b[:, order]))
    return make_ensemble(build_network(recipe, x.shape[1], 4 * target_count), params)


def _compute_gradients(
    net: Network, params: Params, state: RuleState, x: Array, y: Array, loss: Loss, key: Array
) -> StepResult:
    """Backpropagate for three log outputs: the residual's size, and each side's factor on it.

    The size follows the Laplace likelihood, which learns from every row. The factors follow a
    smoothed pinball loss, which learns from the tails.
    """
    residual, below, above, weight = y.swapaxes(0, 1)  # the residual over its three base scales
    trace = forward(net, params, x)
    log_size, log_below, log_above = jnp.split(trace[-1].post, 3, axis=1)
    deltas = [1 - (abs(residual) * jnp.exp(-log_size)).clip(max=20)]
    for score, log_factor in (below, log_below), (above, log_above):
        exceedance = jax.nn.sigmoid(5 * (jnp.log(score.clip(1e-20)) - log_size - log_factor))
        deltas.append((_TAIL - exceedance) / _TAIL / 5)
    grads = backward(net, params, x, trace, jnp.hstack([weight * delta for delta in deltas]))
    return grads, state, {"loss": log_size.mean()}


_SCALE_LEARNER = Learner("scales", _compute_gradients)


def _select_mixture(outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the (targets, net, term) weights of `outputs` with the lowest interval score."""
    pairs = (0, 0), (0, 0.5), (0, 1), (0.33, 0.33), (0.5, 0.5), (0.75, 0.25), (1, 0)
    mixtures = np.array(list(itertools.product(pairs, pairs))).swapaxes(1, 2)
    stride = len(residuals) // 5000 + 1
    residuals = residuals[::stride]
    scores = []
    for weights in mixtures:
        factors = np.exp(np.tensordot(weights, outputs[..., ::stride, :], 2).clip(-7, 7))
        scales = _fit_base_scales(residuals, factors)[:, None] * factors
        # The interval score: the width, plus 20 times the distance to a target outside it.
        excess = np.maximum(-residuals - scales[0], residuals - scales[1]).clip(0)
        scores.append(np.nanmean(scales.sum(0) + excess / _TAIL, axis=0))
    return mixtures[np.argmin(scores, axis=0)]
