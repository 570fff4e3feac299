"""The training loop, for any network, loss, optimizer and learning rule."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.errors import InputError, validate_range
from jaxnn.formatting import with_compact_repr
from jaxnn.networks import Loss
from jaxnn.networks.losses import validate_targets
from jaxnn.networks.network import TRAINING_COPIES, Network, validate_memory
from jaxnn.networks.parameters import Params, as_key, as_params, pick, stack, validate_params
from jaxnn.rules.backprop import backprop
from jaxnn.rules.learner import Learner, validate_learner
from jaxnn.training.fingerprint import clear_stale_traces, list_calls
from jaxnn.training.optimizers import Optimizer
from jaxnn.training.sharding import RunMesh, count_batch_shards
from jaxnn.training.step import Prepare, Run, State, Trainer


@with_compact_repr
class Epoch(NamedTuple):
    """The record of one epoch of training, in NumPy arrays.

    Args:
        epoch: Its number, counted from 1.
        params: The parameters at its end.
        loss: The mean loss of its examples, each before the update from its batch.
        state: Pass it to `train` to resume from here.
        metrics: The rule's metrics, with one entry per step.
    """

    epoch: int
    params: Params
    loss: np.ndarray
    state: State
    metrics: dict[str, np.ndarray]

    @property
    def diverged(self) -> np.ndarray:
        """For each run, whether its loss or its parameters are no longer finite."""
        return np.isnan(self.loss)


def train(
    net: Network,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    *,
    loss: Loss,
    optimizer: Optimizer,
    epochs: int,
    batch_size: int,
    key: Array,
    rule: Learner = backprop,
    prepare: Prepare | None = None,
    state: State | None = None,
    rates: ArrayLike | None = None,
    rows: ArrayLike | None = None,
) -> Iterator[Epoch]:
    """Train on reshuffled minibatches, and yield a record after each epoch.

    Nothing runs until the first record is requested. One compiled call runs an epoch, or
    several short ones. If every run diverges, `InputError` is raised.

    Args:
        net, params: The network and its initial parameters.
        x, y: Inputs and targets, with one example per row.
        loss: The loss to minimise.
        optimizer: An optax optimizer or, with `rates`, a function of a rate that returns one.
        epochs: The total number of epochs, including those of `state`.
        batch_size: If it does not divide the number of examples, the last batch is smaller.
        key: Determines the shuffles, and the keys for `rule` and `prepare`. An array of keys
            trains that many runs at once, on all devices. `params`, `rates`, `rows` and the
            records then have a first axis of runs.
        rule: Computes the gradient that `optimizer` receives.
        prepare: prepare(key, batch of x) scales or augments the inputs, inside the step.
        state: An earlier record's, to resume from. Its parameters replace `params`.
        rates: Each run's learning rate, or its array of hyperparameters.
        rows: The indices of each run's training examples. The default is all.
    """
    x, y = validate_examples(x, y)
    keys = as_key(key)
    params = as_params(params)
    validate_range("`epochs`", epochs, 1)
    validate_range("`batch_size`", batch_size, 1)
    validate_learner(rule)
    if not isinstance(loss, Loss):
        raise InputError(f"`loss` must be a Loss, such as jaxnn.squared_error; got {loss!r}.")
    if not hasattr(optimizer, "update" if rates is None else "__call__"):
        raise InputError(
            "Pass optimizer=adam(0.001), or optimizer=adam together with rates=; "
            f"got a {type(optimizer).__name__} and rates={rates}."
        )

    rates = None if rates is None else np.asarray(rates, float)
    indices = np.arange(len(x))[slice(None) if rows is None else np.asarray(rows)]
    indices = np.broadcast_to(indices, keys.shape + indices.shape[-1:])
    validate_targets(loss, y if rows is None else y[np.unique(indices)])
    is_single_run = keys.ndim == 0
    if is_single_run:
        params, state, keys, rates, indices = stack([(params, state, keys, rates, indices)])
    if any(array.shape[:1] != keys.shape for array in jax.tree.leaves((params, rates))):
        raise InputError(f"`params` and `rates` must stack {len(keys)} runs, one per key.")
    validate_params(net, params, runs=keys.shape)

    batch_size = int(min(batch_size, indices.shape[1]))
    batch_shards = count_batch_shards(net, rule, len(keys), batch_size)
    mesh = RunMesh(net, len(keys), batch_shards=batch_shards)
    validate_memory(net, TRAINING_COPIES * len(keys), examples=mesh.concurrent_runs * batch_size)
    trainer = Trainer(net, loss, optimizer, rule, prepare, batch_size, batch_shards)
    calls = list_calls(trainer, pick((params, keys, rates), 0), x[:batch_size], y[:batch_size])
    clear_stale_traces(calls.values())
    if state is None:
        state = _initialize_states(trainer, params, keys, rates)
    else:
        expected = _initialize_states.eval_shape(trainer, params, keys, rates)
        if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, expected):
            raise InputError("`state` must match the net, optimizer, rule and number of runs.")
        if epochs <= np.max(state.epoch):
            raise InputError(
                f"`epochs` is the total, including the {np.max(state.epoch)} that `state` has "
                f"completed, so it must be larger; got {epochs}."
            )

    for record in _run_epochs(trainer, mesh, Run(state, keys, rates, indices), (x, y), int(epochs)):
        yield Epoch(record.epoch, *pick(record[1:], 0)) if is_single_run else record


def _run_epochs(
    trainer: Trainer, mesh: RunMesh, runs: Run, data: tuple[np.ndarray, np.ndarray], epochs: int
) -> Iterator[Epoch]:
    """Yield the records of the stacked `runs`, whose states stay on the devices between calls."""
    data = mesh.replicate(data)
    seeds = np.asarray(jax.random.key_data(runs.key))
    epochs_per_call = _count_epochs_per_call(trainer.net, runs.rows.shape[1], len(seeds), epochs)
    has_diverged = np.array(runs.state.diverged)
    state, keys, rates = mesh.shard_runs((runs.state, runs.key, runs.rate))

    for start in range(int(np.asarray(runs.state.epoch)[0]), epochs, epochs_per_call):
        indices = range(start, start + epochs_per_call)
        pairs = zip(runs.rows, seeds, strict=True)
        order = np.stack([shuffle_rows(*pair, indices, trainer.batch_size) for pair in pairs])
        state, history = mesh.call(trainer, Run(state, keys, rates, mesh.shard_runs(order)), data)
        history = mesh.fetch_runs(history)

        for offset, epoch in enumerate(range(start + 1, min(indices.stop, epochs) + 1)):
            epoch_state, loss, metrics = pick(history, np.s_[:, offset])
            for array in jax.tree.leaves((loss, epoch_state.params)):
                has_diverged |= ~np.isfinite(array).reshape(len(seeds), -1).all(axis=1)
            if has_diverged.all():
                raise InputError(
                    f"Training diverged in epoch {epoch}: the loss is no longer finite. "
                    "Lower the learning rate, or check the data for NaN."
                )
            loss = np.where(has_diverged, np.nan, loss)
            epoch_state = epoch_state._replace(diverged=has_diverged.copy())
            yield Epoch(epoch, epoch_state.params, loss, epoch_state, metrics)


def shuffle_rows(rows: np.ndarray, seed: np.ndarray, epochs: range, batch_size: int) -> np.ndarray:
    """Return a permutation of `rows` for each of the `epochs`. A full batch is not shuffled.

    It depends only on `seed` and the epoch, so a resumed run matches an uninterrupted one.
    It uses NumPy, as JAX's permutation sorts and must be compiled.
    """
    if batch_size >= len(rows):
        return np.tile(rows.astype("int32"), (len(epochs), 1))
    return np.array([np.random.default_rng([*seed, k]).permutation(rows) for k in epochs], "int32")


def validate_examples(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return `x` and `y` as NumPy arrays, which must have the same number of rows."""
    x = np.asarray(x)
    y = np.asarray(y)
    if not x.size or x.ndim < 2 or x.shape[:1] != y.shape[:1]:
        raise InputError(f"`x` and `y` need one row per example; got shapes {x.shape}, {y.shape}.")
    return x, y


@jax.jit(static_argnames="trainer")
def _initialize_states(trainer: Trainer, params: Params, keys: Array, rates: Array | None) -> State:
    return jax.vmap(trainer.init_state)(params, keys, rates)


def _count_epochs_per_call(net: Network, example_count: int, run_count: int, epochs: int) -> int:
    """Return enough epochs to amortise the cost of a call, but few enough to store their states."""
    time_limit = 2**30 // (net.parameter_count * example_count)
    memory_limit = 2**21 // (run_count * (net.parameter_count + example_count))
    call_count = math.ceil(epochs / max(1, min(time_limit, memory_limit)))
    return math.ceil(epochs / call_count)
