"""Train each member type, once per run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.random import Generator, default_rng

from jaxnn.arrays import pad_to_multiple, subsample_rows
from jaxnn.errors import InputError, format_option
from jaxnn.networks import backward, forward
from jaxnn.networks.activations import BUILT_IN_ACTIVATIONS
from jaxnn.networks.layers import Dense, xavier
from jaxnn.networks.losses import Loss, squared_error
from jaxnn.networks.network import Network, mlp, validate_memory
from jaxnn.networks.parameters import Params, Weights, init_from_normals, stack
from jaxnn.rules.learner import Learner, RuleState, StepResult
from jaxnn.tables.applicability_domain import compute_principal_axes
from jaxnn.tables.ensemble import Ensemble, apply_output_link, predict_out_of_fold
from jaxnn.tables.fitting.config import FitConfig, MemberRecipe, select_recipes
from jaxnn.tables.fitting.feature_maps import fit_feature_map
from jaxnn.tables.fitting.fold_data import FoldData, OutOfFoldBatch
from jaxnn.tables.fitting.optimizer import make_optimizer
from jaxnn.training.levenberg_marquardt import levenberg_marquardt
from jaxnn.training.loop import train

_MAX_EPOCHS = 12  # with muon: the number of shuffles, and of points on the learning curve
_PENALTIES = np.geomspace(1e-12, 1e3, 46)  # of the ridge regression

type Progress = Callable[[float], None]


@dataclass(frozen=True, kw_only=True)
class Member:
    """One trained member type."""

    recipe: MemberRecipe
    ensemble: Ensemble  # one network per run
    losses: np.ndarray  # the learning curve
    outputs: np.ndarray  # out of fold

    def with_weight(self, weight: np.ndarray) -> Member:
        return replace(self, ensemble=replace(self.ensemble, weight=weight))


def train_members(
    config: FitConfig, data: FoldData, batch: OutOfFoldBatch, rng: Generator, progress: Progress
) -> list[Member]:
    """Train the member types in order, adapting each to the lowest error on `batch` so far."""
    recipes = select_recipes(config, len(data.y), int(sum(~data.is_linear_only)), data.y.shape[1])

    def report_progress(fraction: float) -> None:
        progress((index - 1 + fraction) / (len(recipes) - 1))  # the linear member takes no time

    members = []
    noise = 1.0
    for index in range(len(recipes)):
        seeds = rng.integers(2**31, size=len(data.training))
        recipe = recipes[index].adapt_to_noise(noise)
        if noise <= recipe.max_noise:
            ensemble, losses = _train_member(recipe, data, seeds, report_progress)
            outputs = predict_out_of_fold([ensemble], batch.x, batch.run)
            members.append(Member(recipe=recipe, ensemble=ensemble, losses=losses, outputs=outputs))
            mse = (batch.compute_errors(outputs) ** 2).sum(0) / batch.weights.sum(0).clip(1e-9)
            noise = min(noise, float(np.sqrt(mse.min())))
    return members


def _train_member(
    recipe: MemberRecipe, data: FoldData, seeds: np.ndarray, progress: Progress
) -> tuple[Ensemble, np.ndarray]:
    """Return one network per seed, and their learning curve."""
    row_count, target_count = data.y.shape
    limits = data.limits * recipe.output_link
    if recipe.method == "ridge":
        net = Network(data.x.shape[2:], [Dense(target_count)])
        return make_ensemble(net, (_fit_ridge(data),), limits), np.ones(target_count)

    feature_map = fit_feature_map(data, recipe)
    # If the runs see different features, each gets a copy of the rows.
    copy_count = max(len(data.x), len(feature_map.projection))
    max_rows = min(recipe.max_rows, 2**26 // (copy_count * feature_map.projection.shape[1]))
    sample: np.ndarray | slice = slice(None)
    if row_count > max_rows:
        sample = default_rng(seeds).permutation(row_count)[:max_rows]
    x = feature_map(data.x[:, sample])
    target, weight, low, high = np.broadcast_arrays(data.y[sample], data.weights[sample], *limits)
    y = np.tile(np.stack([target, weight, low, high], 1, dtype=np.float32), (copy_count, 1, 1))
    rows = []
    for run, mask in enumerate(data.training):
        shuffled = default_rng(seeds[run]).permutation(np.flatnonzero(mask[sample]))
        rows.append(shuffled + run % copy_count * len(target))
    x = x.reshape(len(y), -1)
    net = build_network(recipe, x.shape[1], target_count)

    if recipe.method == "lm":
        target, weight, _, _ = y.swapaxes(0, 1)
        params = _draw_params(net, seeds)
        params, losses, _ = levenberg_marquardt(
            net, params, x, target, rows=rows, iterations=recipe.steps, weights=weight
        )
        losses = np.median(losses, axis=0)
    else:
        params, losses = train_runs(recipe, net, _WEIGHTED_BACKPROP, (x, y), rows, seeds, progress)
        # A tanh output cannot overflow. It saturates or oscillates, and does worse than the mean.
        is_oscillating = recipe.method == "descent" and losses[-1] > 1.2 * min(losses)
        is_unstable = is_oscillating or recipe.learning_rate >= 1
        if np.isnan(losses[-1]) or (is_unstable and losses[-1] > 1.5 * data.y.var(0).sum()):
            option = format_option("learning_rate")
            raise InputError(f"Training diverged. Set {option} below {recipe.learning_rate:g}.")
    return make_ensemble(*feature_map.fold_into(net, params), limits), losses


def _compute_gradients(
    net: Network, params: Params, state: RuleState, x: Array, y: Array, loss: Loss, key: Array
) -> StepResult:
    """Backpropagate weighted errors. Axis 1 of `y` holds the target, its weight and its limits.

    Omitting the derivative of the output link gives the likelihood of a count or a proportion,
    whose optimal prediction is still the mean.
    """
    target, weight, low, high = y.swapaxes(0, 1)
    trace = forward(net, params, x)
    mean = apply_output_link(trace[-1].post, low, high)
    grads = backward(net, params, x, trace, weight * loss.delta(mean, target))
    return grads, state, {"loss": loss(jnp.sqrt(weight) * mean, jnp.sqrt(weight) * target)}


_WEIGHTED_BACKPROP = Learner("weighted", _compute_gradients)


def make_ensemble(net: Network, params: Params, limits: np.ndarray | float = 0.0) -> Ensemble:
    """Wrap stacked `params` as an ensemble of weight 1. `limits` of 0 mean no output link."""
    weight = np.ones(net.shapes[-1])
    return Ensemble(net=net, params=params, weight=weight, limits=limits * np.stack([weight] * 2))


def build_network(recipe: MemberRecipe, input_size: int, output_size: int) -> Network:
    """Return the multilayer perceptron that `recipe` specifies."""
    if recipe.method == "descent":
        return mlp(input_size, [*recipe.hidden, output_size])
    activation = next(item for item in BUILT_IN_ACTIVATIONS if item.name == recipe.activation)
    hidden_init = xavier if recipe.method == "lm" else _compute_lecun_std
    output_init = xavier if recipe.method == "lm" else _compute_output_std
    hidden = [Dense(size, activation=activation, init=hidden_init) for size in recipe.hidden]
    return Network((input_size,), [*hidden, Dense(output_size, init=output_init)])


def _compute_lecun_std(fan_in: int, fan_out: int) -> float:
    return fan_in**-0.5


def _compute_output_std(fan_in: int, fan_out: int) -> float:
    return 0.3 * fan_in**-0.5  # small, so that the initial prediction is near the mean


def _draw_params(net: Network, seeds: np.ndarray) -> Params:
    """Like `init_runs`, but in NumPy, which compiles nothing for a new shape."""
    validate_memory(net, copies=4 * len(seeds))
    draws = (default_rng(seed).standard_normal(net.parameter_count, "f") for seed in seeds)
    return stack([init_from_normals(net, normals) for normals in draws])


def train_runs(
    recipe: MemberRecipe,
    net: Network,
    rule: Learner,
    arrays: tuple[np.ndarray, np.ndarray],
    rows: Sequence[np.ndarray],
    seeds: np.ndarray,
    progress: Progress = lambda fraction: None,
) -> tuple[Params, np.ndarray]:
    """Train one run per seed on its `rows` of `arrays`. Return stacked params and mean losses."""
    optimizer: Callable[[Array], optax.GradientTransformation] = optax.sgd
    rates = np.full(len(rows), recipe.learning_rate)
    epochs = recipe.steps
    batch_size = epoch_size = max(map(len, rows))
    if recipe.method == "muon":
        # Splits differ in size. Cycling through each until an epoch is full equalizes them,
        # and amortizes the shuffle of a small table.
        batch_size = recipe.batch_size
        epochs = max(1, min(_MAX_EPOCHS, recipe.steps * batch_size // epoch_size))
        batch_count = math.ceil(recipe.steps / epochs)
        epoch_size = batch_count * batch_size
        optimizer = make_optimizer(epochs * batch_count, recipe.first_muon)
        # These are traced, so recipes that differ only in them share one compiled loop.
        learning_rates = recipe.learning_rate * np.array([1, recipe.muon_rate, recipe.scale_rate])
        rates = np.tile([*learning_rates, recipe.decay, recipe.lasso], (len(rows), 1))

    # Unread padding rows round up the shapes, so that a new table seldom compiles a new loop.
    size = len(arrays[0])
    padded_size = max(2048, 2 ** math.ceil(math.log2(size))) if size < 2**17 else size
    records = train(
        net,
        _draw_params(net, seeds),
        *(pad_to_multiple(array, padded_size) for array in arrays),
        loss=squared_error,
        rule=rule,
        optimizer=optimizer,
        rates=rates,
        rows=np.stack([np.resize(run_rows, epoch_size) for run_rows in rows]),
        epochs=epochs,
        batch_size=batch_size,
        key=stack([jax.random.key(int(seed)) for seed in seeds]),
    )
    losses = []
    for record in records:
        losses.append(record.loss.mean())
        progress(record.epoch / epochs)
    return record.params, np.array(losses)


def _fit_ridge(data: FoldData) -> Weights:
    """Return each run's ridge coefficients, averaged over penalties by held-out likelihood."""
    b = np.zeros((len(data.training), data.y.shape[1]))
    w = np.zeros((*b.shape, data.x.shape[2]))
    for target, (y, weights) in enumerate(zip(data.y.T, data.weights.T, strict=True)):
        paths = []
        losses = np.zeros(len(_PENALTIES))
        for run, masks in enumerate(zip(data.training, data.held_out, strict=True)):
            indices = (np.flatnonzero(mask & (weights > 0)) for mask in masks)
            train, test = (subsample_rows(rows, 200_000) for rows in indices)
            x = data.x[run % len(data.x)]
            slopes, intercepts = _solve_path(x[train].astype(float), y[train], weights[train])
            paths.append((slopes, intercepts))
            losses += weights[test] @ (x[test] @ slopes + intercepts - y[test, None]) ** 2

        # With few independent rows no single penalty is certain, so average over them.
        group_count = data.group_ids.max() + 1
        posterior = (losses.min().clip(1e-300) / losses.clip(1e-300)) ** (group_count / 2)
        posterior /= posterior.sum()
        w[:, target] = [slopes @ posterior for slopes, _ in paths]
        b[:, target] = [intercepts @ posterior for _, intercepts in paths]
    return Weights(w, b)


def _solve_path(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the ridge slopes (features, penalties) and the intercepts (penalties,)."""
    if not len(x):
        return np.zeros((x.shape[1], len(_PENALTIES))), np.zeros(len(_PENALTIES))
    weights = weights / weights.sum()
    x_mean = weights @ x
    x = x - x_mean
    variances, axes = compute_principal_axes(x * np.sqrt(weights * len(x))[:, None])
    covariances = axes.T @ (x.T @ (weights * (y - weights @ y)))
    slopes = axes @ (covariances[:, None] / (variances[:, None] + _PENALTIES))
    return slopes, weights @ y - x_mean @ slopes
