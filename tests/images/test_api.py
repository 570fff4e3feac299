import json

import chex
import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jaxnn
from jaxnn import InputError

NET = jaxnn.Network((7, 7), [jaxnn.Local((4, 4, 2), field=3), jaxnn.Dense(10)])


@pytest.fixture(scope="module")
def data(few_digits):
    arrays = (array[:, 2::4, 2::4] if array.ndim == 3 else array for array in few_digits)
    return jaxnn.ImageSet(*(array[:300] for array in arrays))


def compute_noisy_gradients(net, params, key, x, y, loss, _):
    key, noise_key = jax.random.split(key)
    trace = jaxnn.forward(net, params, x)
    delta = loss.delta(trace[-1].post, y) + 0.1 * jax.random.normal(noise_key, y.shape)
    grads = jaxnn.backward(net, params, x, trace, delta)
    return grads, key, {"norm": optax.tree.norm(grads), "bias": list(params[1].b[:2])}


NOISY_RULE = jaxnn.Learner("noisy", compute_noisy_gradients, init=lambda net, params, key: key)


def flip_images(key, pixels):
    return pixels[:, ::-1]


def test_train_mnist_matches_train_with_same_arguments(data):
    params = jaxnn.init(NET, jax.random.key(9))
    optimizer = optax.sgd(0.1, momentum=0.5)
    options = {"params": params, "loss": jaxnn.squared_error, "optimizer": optimizer, "epochs": 2}
    result = jaxnn.train_mnist(data, NET, prepare=flip_images, seed=3, **options)
    x = flip_images(None, data.train_images) / 255
    y = np.eye(10)[data.train_labels]
    *_, expected = jaxnn.train(NET, x=x, y=y, batch_size=100, key=jax.random.key(3), **options)
    chex.assert_trees_all_close(result.models[0].params, expected.params, atol=1e-5)


def test_dense_network_writes_all_figures(data, tmp_path):
    jaxnn.train_mnist(data, jaxnn.Network((7, 7), [jaxnn.Dense(10)]), epochs=1, out=tmp_path)
    assert len(list(tmp_path.glob("*.png"))) == 5


def test_run_starts_from_init_of_its_seed(data):
    result = jaxnn.train_mnist(data, NET, seed=5, runs=2, epochs=1, optimizer=optax.set_to_zero())
    chex.assert_trees_all_equal(result.models[1].params, jaxnn.init(NET, jax.random.key(6)))


def test_optimizer_factory_receives_each_learning_rate(data):
    options = {"net": NET, "epochs": 1, "validate": 100}
    sweep = jaxnn.train_mnist(data, optimizer=optax.sgd, learning_rate=[0.1, 0.5], **options)
    expected = jaxnn.train_mnist(data, optimizer=optax.sgd(0.5), **options)
    chex.assert_trees_all_close(sweep.models[1].params, expected.models[0].params, atol=1e-6)


def test_custom_rule_is_saved_resumed_and_tabulated(data, tmp_path):
    options = {"data": data, "net": NET, "rule": NOISY_RULE, "no_plots": True}
    expected = jaxnn.train_mnist(**options, runs=2, epochs=3)
    jaxnn.train_mnist(**options, runs=2, epochs=1, out=tmp_path)
    with pytest.raises(InputError, match="custom data, net, rule"):
        jaxnn.train_mnist(out=tmp_path, resume=True)
    resumed = jaxnn.train_mnist(**options, epochs=3, out=tmp_path, resume=True)

    assert resumed.rows() == expected.rows()
    saved_model = jaxnn.load(tmp_path / "model-1.npz")
    chex.assert_trees_all_equal(saved_model.params, expected.models[1].params)
    assert json.loads((tmp_path / "report.json").read_text())["settings"]["rule"] == "noisy"

    frame = pd.DataFrame(expected.rows())
    assert list(frame.seed) == [0, 0, 0, 1, 1, 1]
    assert list(frame.epoch) == [1, 2, 3] * 2
    assert list(frame.wrong) == expected.wrong.ravel().tolist()
    assert frame.norm[4] == pytest.approx(expected.metrics["norm"][1, 1].mean())
    assert frame.bias_1[4] == pytest.approx(expected.metrics["bias"][1, 1, :, 1].mean())
    assert frame.angle_0.between(5, 90).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prepare": lambda key, pixels: pixels * 1.0}, "divide by 255"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.2}, "has a fixed rate"),
        ({"prepare": lambda key, pixels: (pixels > 99).astype("uint8")}, "maximum of 0.0039"),
        ({"optimizer": "sgd"}, "`optimizer` must be one of .* got 'sgd'"),
        ({"rule": "hebb"}, "rule.*'hebb'"),
        ({"rule": compute_noisy_gradients}, "Learner"),
        ({"loss": "mse"}, "`loss` must be one of .* got 'mse'"),
        ({"loss": jaxnn.mse}, "must be a Loss"),
        ({"maps": [(3, 2, 2.5)]}, "integer number of pixels"),
        ({"rule": ["fa", "fa"]}, "`rule` takes distinct values"),
        ({"params": ((np.ones((2, 2)), np.ones(2)),)}, r"2, 2\)"),
        ({"resume": True}, "requires `out`"),
        ({"distort": 2}, "distort=2, as there is no augmentation"),
    ],
)
def test_invalid_option_raises_with_its_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        jaxnn.train_mnist(data, NET, **options)


def test_invalid_recipe_raises_on_construction():
    with pytest.raises(InputError, match="`epochs` must be .* got 0"):
        jaxnn.Recipe(epochs=0, batch_size=10)


def test_normalized_run_returns_and_accepts_params_for_unnormalized_pixels(data, tmp_path):
    net = jaxnn.Network((7, 7), [NET.layers[0], jaxnn.Dense(10, sources=(1, 0))])
    result = jaxnn.train_mnist(data, net, centre=True, epochs=20, out=tmp_path, no_plots=True)
    (model,) = result.models
    error_count = jaxnn.count_wrong(net, model.params, data.test_images / 255, data.test_labels)
    assert error_count == result.wrong[0, -1]
    assert error_count < 200

    initial = jaxnn.load(tmp_path / "initial.npz").params
    for actual, expected in zip(initial, jaxnn.init(net, jax.random.key(0)), strict=True):
        np.testing.assert_allclose(actual.w, expected.w, rtol=1e-6)

    options = {"params": model.params, "optimizer": optax.set_to_zero(), "epochs": 1}
    restarted = jaxnn.train_mnist(data, net, centre=True, **options)
    chex.assert_trees_all_close(restarted.models[0].params, model.params, atol=1e-5)


def test_units_with_large_negative_bias_are_counted_as_dead(data):
    hidden, readout = jaxnn.init(NET, jax.random.key(0))
    params = hidden._replace(b=np.repeat(np.float32([-9, 9, 9, 9]), 8)), readout
    noise = np.random.default_rng(0).integers(256, size=(300, 7, 7), dtype=np.uint8)
    options = {"params": params, "optimizer": optax.set_to_zero(), "epochs": 1}
    result = jaxnn.train_mnist(data._replace(train_images=noise), NET, **options)
    assert result.dead[0, 0, 0] == 0.25


def test_diverged_rule_does_not_stop_comparison(data, tmp_path):
    rules = [jaxnn.Rule("broken", lambda w, feedback: w / 0), NOISY_RULE]
    with pytest.warns(match="broken: Training diverged"):
        results = jaxnn.train_mnist(data, NET, rule=rules, epochs=1, out=tmp_path, no_plots=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert list(results) == ["noisy"]
    assert list(report["rules"]) == ["noisy"]
    assert list(report["failed"]) == ["broken"]


def test_comparison_raises_if_all_rules_diverge(data):
    with pytest.raises(InputError, match="diverged"):
        jaxnn.train_mnist(data, NET, rule=["backprop", "fa"], epochs=1, learning_rate=1e38)
