"""Train an experiment: one recipe and one rule, for several seeds and learning rates."""

import functools
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from threading import Thread
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from optax import MaskedNode
from optax.contrib import ScheduleFreeState

from jaxnn.errors import InputError
from jaxnn.formatting import with_compact_repr
from jaxnn.images.augmentation import Preprocessor
from jaxnn.images.classifier import Classifier
from jaxnn.images.config import ExperimentConfig, Recipe
from jaxnn.images.readers.image_set import ImageSet
from jaxnn.networks import Network, Params, Weights, init, losses, parameters, passes, pick
from jaxnn.rules import diagnostics, get_rule
from jaxnn.rules.learner import Learner, RuleState
from jaxnn.training import loop, optimizers, sharding
from jaxnn.training.step import State, Trainer

HISTORY_FIELDS = "wrong", "loss", "angles", "dead"
type History = tuple[dict[str, np.ndarray], dict[str, np.ndarray]]  # those, and the rule's metrics


@with_compact_repr
class Result(NamedTuple):
    """The models and the training history of all runs, ordered by learning rate, then seed."""

    models: list[Classifier]
    rates: np.ndarray  # (runs,)
    seeds: np.ndarray  # (runs,)
    wrong: np.ndarray  # (runs, epochs): the number of misclassified images
    loss: np.ndarray  # (runs, epochs)
    angles: np.ndarray  # (runs, epochs, layers), in degrees from the true gradient
    dead: np.ndarray  # (runs, epochs, layers): the fraction of units with constant output
    seconds: float
    state: State
    metrics: dict[str, np.ndarray]  # (runs, epochs, steps, …) for each metric of the rule
    rule: str
    split: Literal["test", "validation"]  # the images on which `wrong` is counted
    example_count: int  # their number

    @property
    def epoch_count(self) -> int:
        return self.wrong.shape[1]

    @property
    def diverged(self) -> np.ndarray:
        """(runs,): whether the loss or the parameters have become non-finite."""
        return np.isnan(self.loss).any(1)

    def rows(self) -> list[dict[str, str | int | float]]:
        """Return one row per run and epoch, as input for `pandas.DataFrame`.

        `angle_k` and `dead_k` belong to `params[k]`. Metrics are averaged over the epoch's steps.
        """
        run, epoch = np.indices(self.wrong.shape)
        columns = {
            "rule": np.full(run.shape, self.rule),
            "run": run,
            "seed": self.seeds[run],
            "rate": self.rates[run],
            "epoch": epoch + 1,
            "split": np.full(run.shape, self.split),
            "example_count": np.full(run.shape, self.example_count),
            "wrong": self.wrong,
            "loss": self.loss,
            "diverged": np.isnan(self.loss),
        }
        means = {name: steps.mean(2) for name, steps in self.metrics.items() if name != "loss"}
        for name, values in [("angle", self.angles), ("dead", self.dead), *means.items()]:
            for index in np.ndindex(values.shape[2:]):
                label = "_".join(map(str, (name, *index)))
                columns[f"metric_{label}" if label in columns else label] = values[:, :, *index]
        rows = zip(*(column.ravel().tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """What `config` resolves to for one data set and one of its rules."""

    config: ExperimentConfig
    data: ImageSet  # Its test part is the validation split, if there is one.
    validation_size: int
    recipe: Recipe
    unused_settings: set[str]  # such as the fields of `recipe` that a custom object replaces
    net: Network
    rule: Learner
    loss: losses.Loss
    optimizer: optimizers.Optimizer
    hyperparameters: np.ndarray | None  # (runs, …): the argument of `optimizer`, if it takes one
    rates: np.ndarray  # (runs,), NaN if the optimizer has a fixed learning rate
    seeds: np.ndarray  # (runs,)
    prepare: Preprocessor
    preparation: Literal["digit", "resize"]  # as in `Classifier`
    restored: Result | None = None  # from a checkpoint

    @property
    def is_reference_setup(self) -> bool:
        """Whether the course's error targets apply."""
        is_classic = self.config.recipe == "classic" and "recipe" not in self.config.custom
        return is_classic and self.preparation == "digit" and len(self.data.test_labels) == 10_000

    def describe_recipe(self) -> dict[str, object]:
        """Return the fields of `recipe` as they run: None if unused, or without a single value."""
        custom = self.config.custom
        values = asdict(self.recipe) | {"loss": self.loss.name}
        values["learning_rate"] = self.rates[0] if len(set(self.rates)) == 1 else None
        if "activation" in custom:
            values["activation"] = custom["activation"].name
        if "optimizer" in custom:
            values["optimizer"] = None
        if self.config.explicit_options.keys() & {"epochs", "batch_size"}:
            values["steps"] = None
        if not self.recipe.distort:
            values["distortion"] = None
        return values | dict.fromkeys(values.keys() & self.unused_settings)


@dataclass(frozen=True)  # Equal instances compile once.
class Evaluator:
    """Computes one run's test errors, and on a training sample, its angles and dead units."""

    net: Network
    loss: losses.Loss
    rule: Learner
    batch_size: int

    def __call__(self, run: tuple[Params, RuleState], data: tuple[Array, ...]) -> dict[str, Array]:
        params, state = run
        test_x, test_labels, x, y = data
        angles = jnp.zeros(len(params), jnp.float32)
        if self.rule not in map(get_rule, ("backprop", "autodiff")):  # Their angles are 0.
            batch = x[: self.batch_size], y[: self.batch_size]
            angles = diagnostics.alignment(self.net, params, *batch, self.loss, self.rule, state)
        # A unit is dead if its output range is under 1% of the mean range in its layer.
        ranges = [jnp.ptp(layer.post, axis=0) for layer in passes.forward(self.net, params, x)]
        dead = [jnp.mean(layer <= layer.mean() / 100, dtype=jnp.float32) for layer in ranges]
        wrong = passes.count_wrong(self.net, params, test_x, test_labels)
        return {"wrong": wrong, "angles": angles, "dead": jnp.stack(dead)}


def initialize_runs(experiment: Experiment) -> tuple[Params, Array]:
    """Return the stacked initial parameters of `experiment`, for normalized pixels, and keys."""
    net = experiment.net
    params, keys = parameters.init_runs(net, experiment.seeds)
    custom = experiment.config.custom.get("params")
    if custom is None:  # The model starts with the weights of `init`. Biases absorb the mean.
        layers = zip(experiment.prepare.unfold_params(net, params), params, strict=True)
        return tuple(Weights(unfolded.w, original.b) for unfolded, original in layers), keys
    stacked = custom if parameters.is_stacked(custom) else parameters.stack([custom] * len(keys))
    params = parameters.as_params(stacked)
    if len(params[0].w) != len(keys):
        raise InputError(f"`params` must stack {len(keys)} runs; got {len(params[0].w)}.")
    parameters.validate_params(net, params, runs=keys.shape)
    return experiment.prepare.unfold_params(net, params), keys


def get_state_spec(experiment: Experiment) -> State:
    """Return the state of one run of `experiment`, with shapes and dtypes in place of arrays."""
    net = experiment.net
    trainer = Trainer(net, experiment.loss, experiment.optimizer, experiment.rule, None, 1)

    def initialize_state() -> State:
        key = jax.random.key(0)
        return trainer.init_state(init(net, key), key, pick(experiment.hyperparameters, 0))

    return jax.eval_shape(initialize_state)


def train_epochs(experiment: Experiment) -> Iterator[Result]:
    """Train the remaining epochs of `experiment`, and yield the result after each."""
    net = experiment.net
    data = experiment.data
    recipe = experiment.recipe
    result = experiment.restored
    if result and result.epoch_count == recipe.epochs:
        return
    start_time = time.perf_counter() - (result.seconds if result else 0)
    class_count = net.shapes[-1][0]
    targets = np.full((len(data.train_labels), class_count), recipe.smoothing / class_count, "f4")
    targets[np.arange(len(targets)), data.train_labels] += 1 - recipe.smoothing

    mesh = sharding.RunMesh(net, len(experiment.seeds))
    evaluator = Evaluator(net, experiment.loss, experiment.rule, recipe.batch_size)
    sample = np.random.default_rng(0).permutation(len(targets))[:512]
    test_x = experiment.prepare.normalize_pixels(data.test_images / np.float32(255))
    sample_x = experiment.prepare.normalize_pixels(data.train_images[sample] / np.float32(255))
    inputs = mesh.replicate((test_x, data.test_labels, sample_x, targets[sample]))
    # Compile the evaluator on another core while training starts.
    state = get_state_spec(experiment)
    compiler = Thread(target=mesh.compile, args=(evaluator, (state.params, state.learner), inputs))
    compiler.start()

    params, keys = initialize_runs(experiment)
    for epoch in loop.train(
        net,
        params,
        data.train_images,
        targets,
        loss=experiment.loss,
        optimizer=experiment.optimizer,
        rates=experiment.hyperparameters,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        key=keys,
        rule=experiment.rule,
        prepare=experiment.prepare,
        state=result.state if result else None,
    ):
        compiler.join()
        run = compute_evaluation_params(epoch.state), epoch.state.learner
        scores = mesh.map(evaluator, run, inputs)
        history = jax.tree.map(lambda x: x[:, None], (scores | {"loss": epoch.loss}, epoch.metrics))
        if result:
            previous = {name: getattr(result, name) for name in HISTORY_FIELDS}, result.metrics
            history = jax.tree.map(lambda *parts: np.hstack(parts), previous, history)
        result = make_result(experiment, epoch.state, history, time.perf_counter() - start_time)
        yield result


def compute_evaluation_params(state: State) -> Params:
    """Return the stacked parameters to evaluate and save, which are usually `state.params`.

    A schedule-free optimizer (Defazio et al. 2024) trains y = β x + (1 − β) z, and evaluates x.
    """

    def is_schedule_free(node: object) -> bool:
        return isinstance(node, ScheduleFreeState)

    def solve_for_x(beta: np.ndarray, y: np.ndarray, z: np.ndarray | MaskedNode) -> np.ndarray:
        return y if isinstance(z, MaskedNode) else ((y.T - (1 - beta) * z.T) / beta).T

    params = state.params
    for node in filter(is_schedule_free, jax.tree.leaves(state.optimizer, is_schedule_free)):
        if not isinstance(node.z, tuple):
            raise InputError("A schedule-free `optimizer` must not be inside optax.flatten.")
        params = jax.tree.map(functools.partial(solve_for_x, node.b1), params, node.z)
    return params


def make_models(experiment: Experiment, params: Params) -> list[Classifier]:
    """Convert the stacked `params` of `experiment` to classifiers of unnormalized pixels."""
    params = experiment.prepare.fold_params(experiment.net, params)
    metadata = experiment.preparation, experiment.data.names, experiment.data.scale
    return [Classifier(experiment.net, pick(params, k), *metadata) for k in range(len(params[0].w))]


def make_result(experiment: Experiment, state: State, history: History, seconds: float) -> Result:
    """Build the result of `experiment` at `state`, after `seconds` of training."""
    return Result(
        models=make_models(experiment, compute_evaluation_params(state)),
        rates=experiment.rates,
        seeds=experiment.seeds,
        seconds=seconds,
        state=state,
        metrics=history[1],
        rule=experiment.rule.name,
        split="validation" if experiment.validation_size else "test",
        example_count=len(experiment.data.test_labels),
        **{name: history[0][name] for name in HISTORY_FIELDS},
    )
