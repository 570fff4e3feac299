"""Resolve a config and a data set to an experiment: its recipe, network and optimizer."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
import optax
from optax import GradientTransformation

from jaxnn import rules
from jaxnn.errors import InputError
from jaxnn.images.augmentation import Distort, Preprocessor, scale_pixels
from jaxnn.images.config import PHOTO_RECIPES, RECIPES, ExperimentConfig, Recipe
from jaxnn.images.digit_preprocessing import is_mnist_preprocessed
from jaxnn.images.experiment import Experiment
from jaxnn.images.readers.image_set import ImageSet
from jaxnn.images.recipe_selection import is_handwriting, is_mirror_symmetric
from jaxnn.networks import Activation, Params, Weights, activations, losses
from jaxnn.networks.layers import Dense, Layer, Local, Shape
from jaxnn.networks.network import TRAINING_COPIES, Network, validate_memory
from jaxnn.training.adam import adam
from jaxnn.training.muon import muon
from jaxnn.training.optimizers import Optimizer, with_schedule


def build_experiment(config: ExperimentConfig, data: ImageSet, rule_name: str) -> Experiment:
    """Resolve `config` for `data` and the rule `rule_name`."""
    custom = config.custom
    class_count = data.classes
    rates = sorted(map(float, config.learning_rate))
    validation_size = config.validate
    if validation_size is None:  # By default, no learning rate is selected on the test set.
        validation_size = len(data.train_labels) // 6 if len(rates) > 1 else 0
    data = data.hold_out(validation_size) if validation_size else data

    image_count = len(data.train_labels)
    recipe = custom.get("recipe") or _select_recipe(config.recipe, data)
    recipe = config.override_recipe(recipe.adapt_to_size(image_count))
    recipe = replace(recipe, batch_size=min(recipe.batch_size, image_count))
    unused_settings = config.find_unused_settings(recipe)
    shape = data.train_images.shape[1:]
    net = custom.get("net") or build_network(recipe, shape, class_count, custom.get("activation"))
    if len(net.shapes[-1]) > 1 or net.shapes[-1][0] < class_count:
        raise InputError(f"`net` must end in Dense({class_count}); got shape {net.shapes[-1]}.")
    run_rates = np.repeat(rates or [recipe.learning_rate], config.runs)
    validate_memory(net, copies=TRAINING_COPIES * len(run_rates))

    optimizer, hyperparameters = _resolve_optimizer(config, recipe, net, data, run_rates)
    return Experiment(
        config=config,
        data=data,
        validation_size=validation_size,
        recipe=recipe,
        unused_settings=unused_settings,
        net=net,
        rule=custom.get("rule", {}).get(rule_name) or rules.get_rule(rule_name),
        loss=custom.get("loss") or getattr(losses, recipe.loss),
        optimizer=optimizer,
        hyperparameters=hyperparameters,
        rates=run_rates * np.nan if hyperparameters is None else run_rates,
        seeds=np.resize(config.seed + np.arange(config.runs), len(run_rates)),
        prepare=_build_prepare(config, recipe, data.train_images),
        preparation="digit" if is_mnist_preprocessed(data.train_images) else "resize",
    )


def _select_recipe(name: str, data: ImageSet) -> Recipe:
    """Adapt the built-in recipe `name` to the content of `data`."""
    recipe = RECIPES[name]
    if recipe != PHOTO_RECIPES[name] and not is_handwriting(data.train_images):
        recipe = PHOTO_RECIPES[name]
        if recipe.distortion and is_mirror_symmetric(data.train_images, data.train_labels):
            recipe = replace(recipe, distortion=replace(recipe.distortion, mirror=True))
    return recipe


def build_network(
    recipe: Recipe, image_shape: Shape, class_count: int, activation: Activation | None = None
) -> Network:
    """Build the network of `recipe`, from `image_shape` to `class_count` outputs."""
    activation = activation or getattr(activations, recipe.activation)
    layers: list[Layer] = []
    for side, channels, field in recipe.maps:
        shape = (side, side) if side else image_shape[:2]
        shape = shape if channels == 1 else (*shape, channels)
        extent: dict = {"field": int(field)} if field > 1 else {"fraction": field}
        layers.append(Local(shape, **extent, activation=activation, shared=recipe.shared))
    layers += [Dense(size, activation=activation) for size in recipe.dense]
    sources = tuple(range(1, len(layers) + 1)) if recipe.skip and layers else None
    return Network(image_shape, [*layers, Dense(class_count, sources=sources)])


def _build_prepare(config: ExperimentConfig, recipe: Recipe, images: np.ndarray) -> Preprocessor:
    prepare = Preprocessor(augment=config.custom.get("prepare", scale_pixels))
    if "prepare" in config.custom:  # A scale unlike that of the test images would go unnoticed.
        batch = images[: recipe.batch_size]
        max_value = np.abs(jax.jit(prepare)(jax.random.key(0), batch)).max()
        if max_value > 32 or 0 < max_value < batch.max() / 255 / 32:
            raise InputError(
                "`prepare` must return uint8 pixels up to 255, or divide by 255 and return floats "
                f"up to about 1; got a scaled maximum of {max_value:.2g}."
            )
    elif recipe.distortion and recipe.distort:
        prepare = Preprocessor(augment=Distort(recipe.distortion.scale_by(recipe.distort)))
    return prepare.fit_normalization(images) if recipe.centre else prepare


def _resolve_optimizer(
    config: ExperimentConfig, recipe: Recipe, net: Network, data: ImageSet, rates: np.ndarray
) -> tuple[Optimizer, np.ndarray | None]:
    """Return the `optimizer` and `rates` arguments of `train`."""
    custom = config.custom.get("optimizer")
    step_count = recipe.epochs * math.ceil(len(data.train_labels) / recipe.batch_size)
    schedule = (None, 0) if recipe.warmup is None else (step_count, recipe.warmup)
    if custom is None:
        hyperparameters = np.array([(rate, recipe.weight_decay) for rate in rates])
        return with_schedule(_build_optimizer(recipe.optimizer, net), *schedule), hyperparameters
    if callable(custom):
        return with_schedule(custom, *schedule), rates[:, None]
    return custom, None


@functools.cache  # Equal arguments give the same function, so the step compiles once.
def _build_optimizer(name: str, net: Network) -> Callable[..., GradientTransformation]:
    """Return the optimizer `name` for `net`, as a function of learning rate and weight decay."""
    if name != "muon":
        return adam if name == "adam" else optax.adamw

    # Muon treats the channels at each position as one matrix. Adam trains biases and readout.
    labels = (Weights("muon", "adam"),) * (len(net.layers) - 1) + (Weights("adam", "adam"),)
    channel_counts = [math.prod(shape[2:] if len(shape) > 1 else shape) for shape in net.shapes[1:]]

    def split_positions(grads: Params, params: object = None) -> Params:
        layers = zip(grads, channel_counts, strict=True)
        return tuple(Weights(w.reshape(-1, count, w.shape[1]), b) for (w, b), count in layers)

    def merge_positions(updates: Params, params: object) -> Params:
        return tuple(Weights(w.reshape(-1, w.shape[2]), b) for w, b in updates)

    def make_muon(rate: optax.ScalarOrSchedule, weight_decay: float) -> GradientTransformation:
        init, update = optax.chain(
            optax.stateless(split_positions),
            optax.partition({"muon": muon(1.0), "adam": adam(1.0, b2=0.99)}, labels),
            optax.stateless(merge_positions),
            optax.add_decayed_weights(-weight_decay),
            optax.scale_by_learning_rate(rate, flip_sign=False),
        )
        return GradientTransformation(lambda params: init(split_positions(params)), update)

    return make_muon
