"""`train_mnist`: the command `jaxnn mnist` as one call."""

import inspect
import os
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast, overload

from jaxnn import rules
from jaxnn.errors import InputError
from jaxnn.images import runner
from jaxnn.images.config import OPTIONS, ExperimentConfig, Recipe
from jaxnn.images.experiment import Result
from jaxnn.images.readers.image_set import ImageSet, standardize_image_set
from jaxnn.networks import Activation, Loss, Network, Params
from jaxnn.rules.learner import Learner, validate_learner
from jaxnn.storage.npz import PathLike
from jaxnn.storage.output_directory import lock_output_directory
from jaxnn.training import optimizers, step


@overload
def train_mnist(*args: object, rule: str | Learner | None = None, **options: object) -> Result: ...
@overload
def train_mnist(*args: object, rule: list | tuple, **options: object) -> dict[str, Result]: ...
def train_mnist(  # type: ignore[misc]  # The overloads abbreviate all parameters but `rule`.
    data: ImageSet | PathLike | None = None,
    net: Network | None = None,
    *,
    recipe: str | Recipe | None = None,
    rule: str | Learner | Sequence[str | Learner] | None = None,
    optimizer: str | optimizers.Optimizer | None = None,
    params: Params | None = None,
    loss: str | Loss | None = None,
    activation: str | Activation | None = None,
    prepare: step.Prepare | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    no_plots: bool = False,
    **options: object,
) -> Result | dict[str, Result]:
    """Train image classifiers. Return a `Result`, or for a list of rules, one per rule name.

    An argument that cannot take effect, such as `maps` beside `net`, raises `InputError`.

    Args:
        data: A path or an `ImageSet`. The default is MNIST.
        net: Replaces the recipe's network.
        recipe, rule, loss, activation: A name, or a `Recipe`, `Learner`, `Loss` or `Activation`.
        optimizer: A name; an optax optimizer, used as is; or a factory such as `optax.sgd`,
            which is called with the recipe's learning rate or schedule.
        params: The initial parameters of all runs, or if stacked, of each run.
        prepare: `prepare(key, pixels)` replaces the recipe's augmentation. It takes a uint8
            batch, and returns uint8 or floats from 0 to 1.
        out: The directory for models, report, figures and checkpoint. None writes nothing.
        resume: Continue from the checkpoint in `out`. Pass any custom objects again.
        no_plots: Write no figures.
        **options: The other training flags of `jaxnn mnist`, such as `epochs` and `runs`.
    """
    custom: Any = {}
    is_params = isinstance(params, Sequence) and all(isinstance(p, tuple | list) for p in params)
    is_optimizer = callable(optimizer) or hasattr(optimizer, "init")
    arguments: dict[str, tuple[object, bool, str]] = {
        "data": (data, isinstance(data, ImageSet), "a path or an ImageSet"),
        "recipe": (recipe, isinstance(recipe, Recipe), "a Recipe or a name"),
        "net": (net, isinstance(net, Network), "a Network"),
        "params": (params, is_params, "one (w, b) per layer"),
        "loss": (loss, isinstance(loss, Loss), "a Loss or a name"),
        "activation": (activation, isinstance(activation, Activation), "an Activation or a name"),
        "prepare": (prepare, callable(prepare), "a function of (key, pixels)"),
        "optimizer": (optimizer, is_optimizer, "an optax optimizer, a factory or a name"),
    }
    for name, (value, is_valid, expected) in arguments.items():
        if isinstance(value, str | os.PathLike) and name in (option.name for option in OPTIONS):
            options[name] = value
        elif value is not None:
            if not is_valid:
                raise InputError(f"`{name}` must be {expected}; got {type(value).__name__}.")
            custom[name] = standardize_image_set(value) if isinstance(value, ImageSet) else value
    if rule is not None:
        options["rule"] = rule_names = []
        for item in rule if isinstance(rule, list | tuple) else [rule]:
            learner: Any = rules.get_rule(item) if isinstance(item, str) else item
            validate_learner(learner)
            rule_names.append(learner.name)
            if learner.name not in rules.NAMES or learner is not rules.get_rule(learner.name):
                custom.setdefault("rule", {})[learner.name] = learner
    config = ExperimentConfig(custom=custom, out=cast(Path, out), resume=resume, no_plots=no_plots)
    *parameter_names, _ = inspect.signature(train_mnist).parameters
    config = config.with_options(options, parameter_names)

    with lock_output_directory(out, "mnist", resume) if out else nullcontext() as directory:
        experiments = runner.prepare_experiments(config, directory)
        results, failures, _ = runner.run_experiments(experiments, directory)
    for name, message in failures.items():
        warnings.warn(f"Rule {name}: {message}", stacklevel=2)
    is_multiple = isinstance(rule, list | tuple) or len(experiments) > 1
    return results if is_multiple else results[experiments[0].rule.name]
