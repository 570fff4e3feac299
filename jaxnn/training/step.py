"""The compiled part of training: a step, an epoch of steps, and a series of epochs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxnn import kernels
from jaxnn.errors import InputError
from jaxnn.formatting import with_compact_repr
from jaxnn.networks import Loss, Network, Params, forward
from jaxnn.rules.learner import Learner, Metrics, RuleState, StepResult
from jaxnn.training.optimizers import Optimizer, compute_updates, resolve_optimizer
from jaxnn.training.sharding import run_sharded_step

type Prepare = Callable[[Array, Array], Array]
type Examples = tuple[Array, Array]  # x and y
type StepOutput = tuple[State, tuple[Array, Metrics]]
type EpochOutput = tuple[State, Array, Metrics]


@with_compact_repr
class State(NamedTuple):
    """Everything that training carries from one step to the next."""

    epoch: Array  # the number of completed epochs
    params: Params
    optimizer: optax.OptState
    learner: RuleState
    diverged: chex.Array  # whether the loss or the parameters have ever been non-finite


class Run(NamedTuple):
    """The values that differ between runs that train together."""

    state: State
    key: Array
    rate: chex.Array | None
    rows: chex.Array  # indices of examples; for a `Trainer`, (epochs, examples) in training order


@dataclass(frozen=True)
class Trainer:
    """The static settings of runs that train together. Equal trainers compile once."""

    net: Network
    loss: Loss
    optimizer: Optimizer
    rule: Learner
    prepare: Prepare | None
    batch_size: int
    batch_shards: int = 1

    def init_state(self, params: Params, key: Array, rate: Array | None) -> State:
        optimizer_state = resolve_optimizer(self.optimizer, rate).init(params)
        rule_state = jax.tree.map(jnp.asarray, self.rule.create_state(self.net, params, key))
        return State(jnp.int32(0), params, optimizer_state, rule_state, jnp.bool(False))

    def step(self, state: State, x: Array, y: Array, key: Array, rate: Array | None) -> StepOutput:
        """Return the state after one batch, the loss before the update, and the rule's metrics."""
        if self.prepare:
            x = self.prepare(key, x)

        def compute_loss(params: Params) -> Array:
            return self.loss(forward(self.net, params, x)[-1].post, y)

        def run_rule(x: Array, y: Array, loss: Loss) -> StepResult:
            subkey = jax.random.fold_in(key, 2**31)
            return self.rule.run_step(self.net, params, state.learner, x, y, loss, subkey)

        params = state.params
        grads, rule_state, metrics = run_sharded_step(run_rule, x, y, self.loss, self.batch_shards)
        loss = metrics["loss"].mean() if "loss" in metrics else compute_loss(params)

        optimizer = resolve_optimizer(self.optimizer, rate)
        updates, optimizer_state = compute_updates(
            optimizer, grads, state.optimizer, params, loss, compute_loss
        )
        params = optax.apply_updates(params, updates)
        params, rule_state = self.rule.run_after(params, updates, rule_state)

        params = _cast_like(state.params, params, f"The parameters from {self.rule}")
        rule_state = _cast_like(state.learner, rule_state, f"The state of {self.rule}")
        state = state._replace(params=params, optimizer=optimizer_state, learner=rule_state)
        return state, (loss, metrics)

    def run_epoch(self, state: State, rows: Array, run: Run, data: Examples) -> EpochOutput:
        """Return the state after one pass over `rows`, the mean loss, and each step's metrics."""
        x, y = data

        def run_batch(state: State, rows_and_key: tuple[Array, Array]) -> StepOutput:
            rows, key = rows_and_key
            return self.step(state, kernels.take(x, rows), kernels.take(y, rows), key, run.rate)

        state = state._replace(epoch=state.epoch + 1)
        count, remainder = divmod(len(rows), self.batch_size)
        keys = jax.random.split(jax.random.fold_in(run.key, state.epoch), count + bool(remainder))
        batches = rows[: count * self.batch_size].reshape(count, self.batch_size)
        state, records = lax.scan(run_batch, state, (batches, keys[:count]))
        losses, metrics = records
        total_loss = losses.sum() * self.batch_size

        if remainder:  # a smaller last batch
            state, (loss, last_metrics) = run_batch(state, (rows[-remainder:], keys[-1]))
            total_loss += loss * remainder
            metrics = jax.tree.map(_append_metric, metrics, last_metrics)
        return state, total_loss / len(rows), metrics

    def __call__(self, run: Run, data: Examples) -> tuple[State, EpochOutput]:
        """Return the final state, and the stacked output of each epoch in `run.rows`."""

        def scan_epoch(state: State, rows: Array) -> tuple[State, EpochOutput]:
            output = self.run_epoch(state, rows, run, data)
            return output[0], output

        return lax.scan(scan_epoch, run.state, run.rows)


def _append_metric(history: Array, value: Array) -> Array:
    if value.shape != history.shape[1:]:
        raise InputError(f"A metric's shape, {value.shape}, depends on the batch: take its mean.")
    return jnp.concatenate([history, value[None]])


def _cast_like(old: chex.ArrayTree, new: chex.ArrayTree, label: str) -> chex.ArrayTree:
    """Cast `new` to the float precision of `old`. A compiled loop can carry no other change."""

    def cast_leaf(old: Array, new: Array) -> Array:
        return jnp.asarray(new, old.dtype if jnp.issubdtype(old.dtype, jnp.floating) else None)

    def format_types(tree: chex.ArrayTree) -> chex.ArrayTree:
        return jax.tree.map(lambda leaf: f"{jnp.asarray(leaf).dtype}{list(jnp.shape(leaf))}", tree)

    if jax.tree.structure(old) == jax.tree.structure(new):  # type: ignore[operator]
        new = jax.tree.map(cast_leaf, old, new)
    if format_types(old) != format_types(new):
        raise InputError(f"{label} must stay {format_types(old)}; got {format_types(new)}.")
    return new
