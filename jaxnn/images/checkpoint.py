"""Save and restore an experiment's progress. The format is not stable across versions."""

import os
import zlib
from pathlib import Path

import jax
import numpy as np
from chex import ArrayTree

from jaxnn.errors import InputError, format_option
from jaxnn.formatting import to_json_value
from jaxnn.images.config import ExperimentConfig
from jaxnn.images.experiment import HISTORY_FIELDS, Experiment, Result, get_state_spec, make_result
from jaxnn.networks.parameters import is_key, pick
from jaxnn.networks.serialization import serialize_network
from jaxnn.storage import npz, output_directory
from jaxnn.training.fingerprint import list_calls
from jaxnn.training.step import State, Trainer


def build_header(config: ExperimentConfig, experiment: Experiment | None = None) -> dict:
    """Describe `experiment`, or without one, the comparison of all rules in `config`."""
    data = config.data and os.path.realpath(os.path.expanduser(config.data))
    rule_names = [experiment.rule.name] if experiment else config.rule
    options = to_json_value({**config.explicit_options, "data": data, "rule": rule_names})
    header = {"kind": "checkpoint", "options": options, "custom": list(config.custom)}
    return header | {"fingerprint": compute_fingerprint(experiment) if experiment else {}}


def save_checkpoint(directory: Path, header: dict, result: Result | None, names: list[str]) -> None:
    """Save `header` and any `result` in `directory`, just before writing the files `names`."""
    arrays = {}
    if result:
        for index, leaf in enumerate(jax.tree.leaves(result.state)):
            arrays[f"state{index}"] = jax.random.key_data(leaf) if is_key(leaf) else leaf
        arrays |= {name: getattr(result, name) for name in HISTORY_FIELDS}
        arrays |= {f"metric{index}": value for index, value in enumerate(result.metrics.values())}
        header = header | {"seconds": result.seconds, "metrics": list(result.metrics)}
    output_directory.write_checkpoint(directory, header, arrays, names)


def restore_config(path: Path, config: ExperimentConfig) -> ExperimentConfig:
    """Fill the options that `config` leaves unset from the checkpoint at `path`."""
    header, _ = npz.read_container(path)
    with npz.translate_format_errors(path):
        if "files" not in header:
            raise InputError("It is not a checkpoint of this version of jaxnn.")
        missing = ", ".join(sorted({*header["custom"]} - {*config.custom}))
        if missing:
            raise InputError(f"The run used custom {missing}. Pass them to train_mnist again.")
        saved_rules = header["options"]["rule"]
        config = config.with_options({**header["options"], **config.explicit_options})
        if set(config.rule) != set(saved_rules):
            option = format_option("rule", saved_rules)
            raise InputError(f"Cannot change the rules of a run or comparison; it has {option}.")
    return config


def restore_result(path: Path, experiment: Experiment) -> Result | None:
    """Return the result at `path`, if any. Reject a checkpoint of another `experiment`."""
    header, arrays = npz.read_container(path)
    fingerprint = compute_fingerprint(experiment)
    with npz.translate_format_errors(path):
        for name, value in fingerprint.items():
            saved = header["fingerprint"].get(name)
            if saved != value:
                reason = " The learning rate schedule depends on it." if name == "epochs" else ""
                raise InputError(f"Cannot resume: {name} was {saved}, and is now {value}.{reason}")
        if not arrays:
            return None
        if arrays["wrong"].shape[1] > experiment.recipe.epochs:
            option = format_option("epochs", experiment.recipe.epochs)
            raise InputError(f"{option} is below the {arrays['wrong'].shape[1]} finished epochs.")

        specs, structure = jax.tree.flatten(get_state_spec(experiment))
        leaves = []
        for index, spec in enumerate(specs):
            leaf: jax.Array | np.ndarray = arrays[f"state{index}"]
            if is_key(spec):
                leaf = jax.random.wrap_key_data(jax.numpy.asarray(leaf), dtype=spec.dtype)
            elif leaf.dtype.kind == "V":  # A dtype that NumPy lacks is stored as raw bytes.
                leaf = leaf.view(spec.dtype)
            leaves.append(leaf)
        state = jax.tree.unflatten(structure, leaves)
        metrics = {name: arrays[f"metric{index}"] for index, name in enumerate(header["metrics"])}
        return make_result(experiment, state, (arrays, metrics), header["seconds"])


def compute_fingerprint(experiment: Experiment) -> dict[str, object]:
    """Return the properties of `experiment` that must not change on resume."""
    recipe = experiment.describe_recipe()
    del recipe["steps"]  # Its effect is in the other fields.
    if recipe["warmup"] is None:
        del recipe["epochs"]  # A constant learning rate allows more epochs.
    data = experiment.data
    state = get_state_spec(experiment)
    fingerprint = {
        "recipe": experiment.config.recipe,
        "rule": experiment.rule.name,
        "seeds": experiment.seeds,
        "learning rates": experiment.rates,
        "validation size": experiment.validation_size,
        **recipe,
        "data checksum": _compute_checksum([*data, repr((data.names, data.scale))]),
        "network checksum": _compute_checksum(repr(serialize_network(experiment.net))),
        "params checksum": _compute_checksum(experiment.config.custom.get("params")),
        "state shape checksum": _compute_checksum(repr(jax.tree.leaves(state))),
    }
    return to_json_value(fingerprint | _hash_custom_functions(experiment, state))


def _compute_checksum(tree: ArrayTree) -> int:
    checksums = [zlib.crc32(np.ravel(leaf).view(np.uint8).data) for leaf in jax.tree.leaves(tree)]
    return zlib.crc32(repr(checksums).encode())


def _hash_custom_functions(experiment: Experiment, state: State) -> dict[str, str]:
    """Hash what the user's functions compute. A built-in one is identified by its name."""
    net = experiment.net
    pixels = experiment.data.train_images[: experiment.recipe.batch_size]
    y = np.zeros((len(pixels), *net.shapes[-1]), np.float32)
    trainer = Trainer(
        net, experiment.loss, experiment.optimizer, experiment.rule, experiment.prepare, len(y)
    )
    run = (state.params, jax.random.key(0), pick(experiment.hyperparameters, 0))
    return {
        f"{name} checksum": call.compute_digest()
        for name, call in list_calls(trainer, run, pixels, y).items()
        if name in experiment.config.custom or call.has_user_code
    }
