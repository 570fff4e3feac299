import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn.training import loop, sharding

NET = jaxnn.mlp(3, [5, 2])
LOSS = jaxnn.squared_error
SGD = optax.sgd(0.1)
X, Y = np.split(np.random.default_rng(0).normal(size=(50, 5)).astype("float32"), [3], axis=1)


def make_params(seed=0):
    return jaxnn.init(NET, jax.random.key(seed))


def add_noise(key, x):
    return x + jax.random.normal(key, x.shape)


def train_net(params=None, **overrides):
    options = {"optimizer": SGD, "epochs": 3, "batch_size": 20, "key": jax.random.key(1)}
    return jaxnn.train(NET, params or make_params(), X, Y, **{"loss": LOSS} | options | overrides)


def test_each_epoch_is_a_new_permutation_of_the_rows():
    first, second = loop.shuffle_rows(np.arange(50), np.uint32([0, 1]), range(2), 20)
    assert sorted(first) == list(range(50))
    assert sorted(second) == list(range(50))
    assert (first != second).any()


@pytest.mark.parametrize("rule", [jaxnn.backprop, jaxnn.autodiff], ids=str)
def test_train_matches_manual_gradient_descent(rule):
    params = make_params()
    seed = np.asarray(jax.random.key_data(jax.random.key(1)))
    value_and_grad = jax.jit(jax.value_and_grad(lambda p, x, y: LOSS(jaxnn.outputs(NET, p, x), y)))
    orders = loop.shuffle_rows(np.arange(50), seed, range(3), 20)
    for epoch, (record, order) in enumerate(zip(train_net(rule=rule), orders, strict=True), 1):
        total_loss = 0
        for rows in np.split(order, [20, 40]):
            loss, grads = value_and_grad(params, X[rows], Y[rows])
            params = jaxnn.update(params, grads, 0.1)
            total_loss += float(loss) * len(rows)
        assert record.epoch == epoch
        assert record.loss == pytest.approx(total_loss / 50, rel=1e-5)
        chex.assert_trees_all_close(record.params, params, atol=1e-6)


def test_later_epochs_do_not_recompile(compilations, monkeypatch):
    monkeypatch.setattr(loop, "_count_epochs_per_call", lambda *_: 1)
    records = train_net(optimizer=optax.sgd(0.123), epochs=4)
    next(records)
    assert compilations
    compilations.clear()
    assert len(list(records)) == 3
    assert not compilations


def test_resumed_run_equals_uninterrupted_run():
    options = {"optimizer": jaxnn.adam(0.01), "rule": jaxnn.kp, "prepare": add_noise, "epochs": 5}
    uninterrupted = list(train_net(**options))
    resumed = list(train_net(state=uninterrupted[1].state, **options))
    assert [record.epoch for record in resumed] == [3, 4, 5]
    chex.assert_trees_all_equal(resumed[-1].state, uninterrupted[-1].state)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.noisy_sgd(0.1, key=0),
        optax.lbfgs(),
        optax.contrib.sophia(0.01),
        optax.MultiSteps(SGD, 2),
        optax.contrib.sam(SGD, optax.sgd(0.01)),
    ],
    ids=["key in state", "line search", "Hessian", "class instance", "no extra arguments"],
)
def test_optimizer_with_nonstandard_interface_lowers_loss(optimizer):
    first, *_, last = train_net(list(make_params()), optimizer=optimizer, batch_size=50)
    assert last.loss < first.loss


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_key_of_any_implementation_determines_the_run(impl):
    def compute_final_loss(key):
        *_, last = train_net(key=key, rule=jaxnn.fa, prepare=add_noise)
        return last.loss

    loss = compute_final_loss(jax.random.key(0, impl=impl))
    assert compute_final_loss(jax.random.key(0, impl=impl)) == loss
    assert compute_final_loss(jax.random.key(1, impl=impl)) != loss
    assert (compute_final_loss(jax.random.PRNGKey(0)) == loss) == (impl != "rbg")


def test_diverged_run_is_flagged_and_other_runs_finish():
    params, keys = jaxnn.init_runs(NET, [0, 0])
    *_, stacked = train_net(params, key=keys, optimizer=optax.sgd, rates=[np.inf, 0.1])
    *_, single = train_net(key=keys[1])
    assert stacked.epoch == 3
    assert stacked.diverged.tolist() == [True, False]
    chex.assert_trees_all_close(jaxnn.pick(stacked.params, 1), single.params, atol=1e-6)


def test_float32_params_keep_their_dtype_with_x64_enabled():
    params = make_params()
    with jax.enable_x64(True):
        *_, last = train_net(params, rule=jaxnn.kp, prepare=lambda key, x: x.astype(float))
    chex.assert_trees_all_equal_dtypes(last.params, params)


def test_stacked_runs_match_single_runs():
    keys = jax.random.split(jax.random.key(5), 3)
    rates = [0.01, 0.02, 0.03]
    rows = np.arange(30) + np.array([[0], [10], [20]])
    params = jaxnn.stack([make_params(seed) for seed in range(3)])
    *_, stacked = train_net(params, key=keys, optimizer=optax.sgd, rates=rates, rows=rows)
    for run in range(3):
        options = {"key": keys[run], "rates": rates[run], "rows": rows[run]}
        *_, single = train_net(make_params(run), optimizer=optax.sgd, **options)
        chex.assert_trees_all_close(jaxnn.pick(stacked.params, run), single.params, atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"optimizer": optax.sgd(np.inf)}, "diverged in epoch 1"),
        ({"optimizer": optax.lookahead(SGD, 5, 0.5)}, "optax.lookahead"),
        ({"state": (np.ones(2),)}, "`state` must match"),
        ({"rule": "fa"}, "Learner"),
        ({"key": 0}, "not a seed"),
        ({"epochs": 0}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"optimizer": jaxnn.adam}, "rates="),
    ],
)
def test_invalid_argument_raises(overrides, message):
    with pytest.raises(jaxnn.InputError, match=message):
        list(train_net(**overrides))


@pytest.mark.parametrize("rule", [jaxnn.backprop, jaxnn.kp, jaxnn.pc], ids=str)
def test_sharded_batches_match_single_device(monkeypatch, rng, rule):
    net = jaxnn.Network((4, 4), [jaxnn.Local((3, 3, 2), field=2), jaxnn.Dense(2)])
    key = jax.random.key(0)
    params = jaxnn.init(net, key)
    x = rng.random((131, 4, 4))  # the last batch has 3 examples, and cannot be sharded
    y = rng.random((131, 2))
    options = {"loss": LOSS, "optimizer": SGD, "rule": rule, "key": key, "batch_size": 128}
    (expected,) = jaxnn.train(net, params, x, y, epochs=1, **options)

    monkeypatch.setattr(sharding, "_MIN_SHARD_WORK", 1)
    assert sharding.count_batch_shards(net, rule, 1, 128) == 2
    assert sharding.count_batch_shards(net, rule, 2, 128) == 1
    assert sharding.count_batch_shards(net, jaxnn.dtp, 1, 128) == 1  # it uses batch statistics
    (actual,) = jaxnn.train(net, params, x, y, epochs=1, **options)
    chex.assert_tree_all_finite(actual.params)
    chex.assert_trees_all_close(actual, expected, atol=1e-5)


@pytest.mark.parametrize("epochs", [1, 2])
def test_resume_without_remaining_epochs_raises(epochs):
    *_, record = train_net(epochs=2)
    with pytest.raises(jaxnn.InputError, match="`epochs` is the total, including the 2"):
        next(train_net(state=record.state, epochs=epochs))


def test_diverged_flag_survives_resume():
    net = jaxnn.Network((1,), [jaxnn.Dense(1)])
    x = np.ones((4, 1), np.float32)
    params = (jaxnn.Weights(np.float32([[[9]], [[1]]]), np.zeros((2, 1), np.float32)),)
    # The loss is infinite only in the first epoch of run 0, and the parameters stay finite.
    loss = jaxnn.Loss(
        "capped", lambda v, y: jnp.where(v > 6, jnp.inf, v**2).sum(-1), lambda v, y: 2 * v
    )
    options = {"loss": loss, "optimizer": SGD, "epochs": 3, "batch_size": 4}
    options["key"] = jaxnn.init_runs(net, [0, 1])[1]
    first = next(jaxnn.train(net, params, x, 0 * x, **options))
    *_, last = jaxnn.train(net, params, x, 0 * x, state=first.state, **options)
    assert last.diverged.tolist() == [True, False]


@pytest.mark.parametrize("loss", [jaxnn.cross_entropy, jaxnn.softmax_squared_error], ids=str)
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.ones((50, 1)), "one output per class"),
        (np.eye(3)[np.arange(50) % 3, :2], "class probabilities"),
        (2 * np.eye(2)[np.arange(50) % 2] - 1, "class probabilities"),
    ],
)
def test_softmax_loss_with_invalid_targets_raises(loss, y, message):
    net = jaxnn.mlp(3, [y.shape[1]])
    key = jax.random.key(0)
    options = {"loss": loss, "optimizer": SGD, "epochs": 1, "batch_size": 10, "key": key}
    with pytest.raises(jaxnn.InputError, match=message):
        next(jaxnn.train(net, jaxnn.init(net, key), X, y, **options))


def test_kp_does_not_decay_frozen_layer():
    is_frozen = (jaxnn.Weights(True, True), jaxnn.Weights(False, False))
    optimizer = optax.selective_transform(SGD, freeze_mask=is_frozen)
    *_, record = train_net(rule=jaxnn.kp, optimizer=optimizer)
    np.testing.assert_array_equal(record.params[0].w, make_params()[0].w)
    assert not np.array_equal(record.params[1].w, make_params()[1].w)
