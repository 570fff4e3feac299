"""Every argument of `train_mnist` is applied or rejected, and a resume accepts no change."""

import dataclasses
import inspect
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.images import runner
from jaxnn.images.config import OPTIONS

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 6, 6), np.uint8)
LABELS = np.arange(60) % 2
ARRAYS = IMAGES[:48], LABELS[:48], IMAGES[48:], LABELS[48:]
DATA = jaxnn.ImageSet(*ARRAYS)
DISTORTION = jaxnn.Distortion(turn=0.1, stretch=0, shear=0, shift=0.1, elastic=0)
RECIPE = jaxnn.Recipe(2, 12, maps=((2, 1, 3),), dense=(3,), distortion=DISTORTION)


def make_net(**fields):
    return jaxnn.Network((6, 6), [jaxnn.Local((2, 2), field=3, **fields), jaxnn.Dense(2)])


def make_params(value, net=None):
    shapes = (net or make_net()).weight_shapes
    return [(np.full(shape, value, "f4"), np.zeros(shape[0], "f4")) for shape in shapes]


def make_activation(gain):
    return jaxnn.Activation("own", lambda v: gain * v, lambda v: jnp.full_like(v, gain))


def make_loss(gain):
    return jaxnn.Loss("own", lambda v, y: gain * (v * y).sum(-1), lambda v, y: gain * y)


def make_prepare(offset):
    return lambda key, pixels: pixels / 255 + offset


def make_rule(gain):
    return jaxnn.Rule("own", lambda w, feedback: gain * w)


# For each keyword, pairs of values that must give different experiments. All functions of a
# keyword have the same name and source, and differ only in their closures.
VALUE_PAIRS = {
    "data": [(DATA, jaxnn.ImageSet(255 - ARRAYS[0], *ARRAYS[1:]))],
    "net": [(make_net(), make_net(init=0.1))],
    "recipe": [("classic", "fast"), (RECIPE, dataclasses.replace(RECIPE, smoothing=0.1))],
    "rule": [("backprop", "fa"), (make_rule(1), make_rule(2))],
    "optimizer": [("adam", "muon"), (optax.sgd(0.1), optax.sgd(0.2)), (optax.sgd, optax.sign_sgd)],
    "params": [(make_params(0.1), make_params(0.2))],
    "loss": [("cross_entropy", "squared_error"), (make_loss(1), make_loss(2))],
    "activation": [("relu", "tanh"), (make_activation(1), make_activation(2))],
    "prepare": [(make_prepare(0.1), make_prepare(0.2))],
    "size": [(4, 5)],
    "learning_rate": [(0.1, 0.2), ([0.1, 0.2], [0.1, 0.3])],
    "seed": [(0, 1)],
    "runs": [(1, 2)],
    "validate": [(0, 12)],
    "epochs": [(2, 1)],
    "batch_size": [(12, 6)],
    "maps": [((2, 1, 3), (2, 1, 4))],
    "dense": [(3, 4)],
    "warmup": [(0.1, 0.2)],
    "weight_decay": [(0, 0.1)],
    "smoothing": [(0, 0.1)],
    "distort": [(0, 1)],
    "skip": [(False, True)],
    "shared": [(False, True)],
    "centre": [(False, True)],
}
OUTPUT_KEYWORDS = {"out", "resume", "no_plots"}  # tested with the output directory
*PARAMETERS, _ = inspect.signature(jaxnn.train_mnist).parameters
KEYWORDS = sorted({*PARAMETERS, *(option.name for option in OPTIONS)})
CONTEXTS = {
    "plain": {},
    "net": {"net": make_net()},
    "optimizer": {"optimizer": optax.sgd(0.1)},
    "factory": {"optimizer": optax.adamw},
    "functions": {"prepare": make_prepare(0), "loss": make_loss(3), "rule": make_rule(3)},
    "no maps": {"maps": ()},
    "no hidden layers": {"maps": (), "dense": ()},
    "no augmentation": {"recipe": dataclasses.replace(RECIPE, distortion=None)},
}


class TrainingStarted(Exception):
    pass


def resolve_experiment(**options):
    """Return the experiment that `train_mnist` would train."""

    def raise_experiment(experiments, directory):
        raise TrainingStarted(experiments[0])

    with pytest.MonkeyPatch.context() as patch, pytest.raises(TrainingStarted) as raised:
        patch.setattr(runner, "run_experiments", raise_experiment)
        jaxnn.train_mnist(**{"data": DATA, "recipe": RECIPE, **options})
    return raised.value.args[0]


def get_training_inputs(experiment):
    """Return what training reads from `experiment`, independently of its fingerprint."""
    recipe = experiment.recipe
    optimizer = experiment.optimizer
    if experiment.hyperparameters is not None:  # The optimizer's closure has the schedule.
        optimizer = optimizer, experiment.hyperparameters.tolist()
    arrays = *experiment.data, experiment.seeds, experiment.config.custom.get("params")
    return (
        (experiment.net, experiment.rule, experiment.loss, experiment.prepare, optimizer),
        (recipe.epochs, recipe.batch_size, recipe.smoothing),
        [array.tobytes() for array in jax.tree.leaves(arrays)],
    )


def read_recipe(directory, **options):
    jaxnn.train_mnist(DATA, out=directory, no_plots=True, epochs=1, **options)
    return json.loads((directory / "report.json").read_text())["recipe"]


@pytest.mark.parametrize("context", CONTEXTS)
def test_every_keyword_changes_experiment_or_is_rejected(context):
    for name in sorted(set(KEYWORDS) - OUTPUT_KEYWORDS):
        for pair in VALUE_PAIRS[name]:
            try:
                experiments = [resolve_experiment(**CONTEXTS[context] | {name: v}) for v in pair]
            except InputError as error:
                assert context != "plain" or name == "size", error
                assert "Cannot apply" in str(error)
                continue
            first, second = map(get_training_inputs, experiments)
            assert first != second, name


@pytest.mark.parametrize("value", [object(), [None, 0.1], {"a": 1}])
@pytest.mark.parametrize("name", KEYWORDS)
def test_wrong_type_is_rejected_by_name(name, value):
    with pytest.raises(InputError, match=f"`{name}` must be"):
        resolve_experiment(**{name: value})


def test_unknown_keyword_lists_all_keywords():
    with pytest.raises(InputError, match="'output'") as raised:
        jaxnn.train_mnist(DATA, output="run")
    assert sorted(str(raised.value).rpartition(": ")[2].strip(".").split(", ")) == KEYWORDS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_decay": [0, 0.1]}, "`weight_decay` must be float"),
        ({"learning_rate": [0.1, 0.1]}, "distinct"),
        ({"learning_rate": []}, "distinct"),
        ({"out": ""}, "`out` must be a path"),
        ({"data": ""}, "`data` must be a path"),
        ({"net": "mlp"}, "`net` must be a Network"),
        ({"maps": (), "skip": True}, "fewer than two hidden layers"),
    ],
)
def test_inapplicable_value_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        resolve_experiment(**options)


def test_disabling_absent_feature_is_accepted():
    options = {"recipe": "classic", "maps": (), "shared": False, "skip": False, "distort": 0}
    assert resolve_experiment(**options).net == jaxnn.Network((6, 6), [jaxnn.Dense(2)])


def test_activation_object_equals_its_name():
    expected = resolve_experiment(activation="tanh").net
    assert resolve_experiment(activation=jaxnn.tanh).net == expected


def test_custom_recipe_reaches_its_step_count():
    recipe = resolve_experiment(recipe=dataclasses.replace(RECIPE, steps=40)).recipe
    assert recipe.epochs * 48 / recipe.batch_size == 40


@pytest.mark.parametrize(
    ("validate", "split", "count"), [(None, "validation", 8), (0, "test", 12), (6, "validation", 6)]
)
def test_rows_of_sweep_name_their_split(validate, split, count):
    net = jaxnn.Network((6, 6), [jaxnn.Dense(2)])
    result = jaxnn.train_mnist(DATA, net, learning_rate=[0.1, 0.2], validate=validate, epochs=1)
    assert {(row["split"], row["example_count"]) for row in result.rows()} == {(split, count)}


def test_report_has_null_for_replaced_settings(tmp_path):
    options = {"net": make_net(), "optimizer": optax.sgd(0.1), "prepare": make_prepare(0)}
    recipe = read_recipe(tmp_path, recipe="fast", batch_size=12, **options)
    assert list(recipe) == [field.name for field in dataclasses.fields(jaxnn.Recipe)]
    expected = {"epochs": 1, "batch_size": 12, "loss": "cross_entropy", "smoothing": 0.05}
    assert {k: v for k, v in recipe.items() if v is not None} == expected | {"centre": True}


def test_report_has_values_that_ran(tmp_path):
    options = {"activation": make_activation(1), "learning_rate": 0.02, "batch_size": 500}
    recipe = read_recipe(tmp_path, recipe=RECIPE, distort=0, **options)
    expected = {"activation": "own", "learning_rate": 0.02, "batch_size": 48, "distortion": None}
    assert {name: recipe[name] for name in expected} == expected


@pytest.mark.parametrize("nesting", ["chain", "partition"])
def test_schedule_free_optimizer_is_evaluated_at_its_average(nesting):
    inner = optax.contrib.schedule_free_adamw(0.3)
    optimizer = optax.chain(optax.clip(1), inner)
    if nesting == "partition":
        labels = (jaxnn.Weights("w", "b"),)
        optimizer = optax.partition({"w": inner, "b": optax.sgd(0.1)}, labels)
    net = jaxnn.Network((6, 6), [jaxnn.Dense(2)])
    data = jaxnn.ImageSet(IMAGES, LABELS, IMAGES, LABELS)
    result = jaxnn.train_mnist(data, net, optimizer=optimizer, epochs=3, batch_size=5, runs=2)
    for run, model in enumerate(result.models):
        state = jaxnn.pick(result.state, run)
        z = optax.tree.get(state.optimizer, "z")
        expected = (state.params[0].w - 0.1 * z[0].w) / 0.9
        np.testing.assert_allclose(model.params[0].w, expected, atol=1e-5)
        assert result.wrong[run, -1] == jaxnn.count_wrong(net, model.params, IMAGES / 255, LABELS)


def assert_resume_is_rejected(directory, saved, changed):
    """Write the checkpoint that precedes training with `saved`, and resume with both options."""

    def stop_training(experiment):
        raise TrainingStarted

    options = {"data": DATA, "recipe": RECIPE, "out": directory}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "train_epochs", stop_training)
        for resume in False, True:
            with pytest.raises(TrainingStarted):
                jaxnn.train_mnist(**options | saved, resume=resume)
        with pytest.raises(InputError, match="Cannot resume|Cannot change"):
            jaxnn.train_mnist(**options | saved | changed, resume=True)


@pytest.mark.parametrize("name", sorted(set(KEYWORDS) - OUTPUT_KEYWORDS - {"size"}))
def test_resume_with_changed_keyword_is_rejected(tmp_path, name):
    for index, (saved, changed) in enumerate(VALUE_PAIRS[name]):
        schedule = {"warmup": 0.1} if name == "epochs" else {}
        assert_resume_is_rejected(tmp_path / str(index), {name: saved, **schedule}, {name: changed})


@pytest.mark.parametrize("index", range(4))
def test_resume_with_one_changed_datum_is_rejected(tmp_path, rng, index):
    arrays = [array.copy() for array in ARRAYS]
    arrays[index].flat[rng.integers(arrays[index].size)] ^= 1
    assert_resume_is_rejected(tmp_path, {}, {"data": jaxnn.ImageSet(*arrays)})


@pytest.mark.parametrize(
    ("saved", "changed"),
    [
        ({"data": DATA._replace(names=("a", "b"))}, {"data": DATA._replace(names=("b", "a"))}),
        ({"net": make_net(activation=make_activation(1))}, {"net": make_net()}),
        (
            {"net": make_net(activation=make_activation(1))},
            {"net": make_net(activation=make_activation(2))},
        ),
        ({}, {"prepare": make_prepare(0)}),
        ({"rule": ["backprop", "fa"]}, {"rule": ["dfa", "kp"]}),
    ],
)
def test_resume_with_changed_object_is_rejected(tmp_path, saved, changed):
    assert_resume_is_rejected(tmp_path, saved, changed)


def test_resume_with_changed_array_in_closure_is_rejected(tmp_path, rng):
    offsets = rng.uniform(0, 0.1, (2, 12, 6, 6)).astype("f4")  # too large for JAX to inline
    saved, changed = ({"prepare": make_prepare(offset)} for offset in offsets)
    assert_resume_is_rejected(tmp_path, saved, changed)


def test_resume_with_equal_objects_and_moved_data_equals_uninterrupted_run(tmp_path, write_idx):
    def train_model(data, **options):
        net = make_net(activation=make_activation(2))
        functions = {"loss": make_loss(1), "prepare": make_prepare(0), "rule": make_rule(2)}
        options |= {"optimizer": optax.adam(0.01), "params": make_params(0.1), **functions}
        return jaxnn.train_mnist(data, net, recipe=RECIPE, **options)

    train_model(write_idx(tmp_path / "old", ARRAYS), epochs=1, out=tmp_path / "run", no_plots=True)
    data = (tmp_path / "old").rename(tmp_path / "new")
    expected = train_model(data, epochs=2)
    for _ in range(2):  # The second has no epoch left.
        resumed = train_model(data, epochs=2, out=tmp_path / "run", no_plots=True, resume=True)
        chex.assert_trees_all_equal(resumed.models[0].params, expected.models[0].params)
        np.testing.assert_equal(resumed.rows(), expected.rows())
