"""Each of four rules has a property from its paper, and differs from backpropagation."""

import dataclasses

import chex
import jax
import numpy as np
import pytest

import jaxnn
from jaxnn import Dense, Local, Network, Weights
from jaxnn.rules.dtp import target_propagation
from jaxnn.rules.pc import predictive_coding

NET = Network(
    (7, 7),
    [
        Local((5, 5, 3), field=3, activation=jaxnn.tanh),
        Local((3, 3, 6), field=3, sources=(0, 1), shared=True, activation=jaxnn.tanh),
        Dense(24, sources=(1, 2), activation=jaxnn.tanh),
        Dense(10),
    ],
)
RULES = (jaxnn.sign, jaxnn.local, jaxnn.dtp, jaxnn.pc)
LOSS = jaxnn.cross_entropy


@pytest.fixture(scope="module")
def batch(few_digits):
    x = np.float32(few_digits.train_images[:1024, 2::4, 2::4] / 255)
    y = np.eye(10, dtype=np.float32)[few_digits.train_labels[:1024]]
    return x, y


@pytest.fixture(scope="module")
def params():
    return jaxnn.init(NET, jax.random.key(0))


def run_step(rule, params, batch):
    x, y = batch
    state = rule.create_state(NET, params, jax.random.key(0))
    step = jax.jit(rule.step, static_argnums=(0, 5))
    return step(NET, params, state, x[:32], y[:32], LOSS, jax.random.key(1))


def train_rule(rule, net, params, batch, loss=LOSS, learning_rate=0.005):
    options = {"epochs": 12, "batch_size": 32, "key": jax.random.key(0), "rule": rule}
    optimizer = jaxnn.adam(learning_rate)
    return list(jaxnn.train(net, params, *batch, loss=loss, optimizer=optimizer, **options))


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_rule_trains_hidden_layers_with_updates_that_differ_from_gradient(rule, params, batch):
    def run_with_frozen_readout(*arguments):
        grads, state, metrics = rule.step(*arguments)
        return (*grads[:-1], jax.tree.map(lambda grad: 0 * grad, grads[-1])), state, metrics

    # The local losses are independent of the readout, which must therefore learn as well.
    is_local = rule is jaxnn.local
    learner = rule if is_local else dataclasses.replace(rule, step=run_with_frozen_readout)
    first, *_, last = train_rule(learner, NET, params, batch)
    assert last.loss < 0.6 * first.loss
    angles = jaxnn.alignment(NET, first.params, *batch, LOSS, rule, first.state.learner)
    assert angles[:2].min() > 3
    if not is_local:  # which descends other losses
        assert angles[:2].max() < 88


def test_sign_symmetry_depends_only_on_weight_signs(params, batch, rng):
    x, y = batch
    trace = jaxnn.forward(NET, params, x)
    feedback = jaxnn.init_feedback(NET, jax.random.key(1))

    def compute_grads(transform):
        transformed = tuple(Weights(transform(w), b) for w, b in params)
        return jaxnn.backward(NET, transformed, x, trace, y, rule=jaxnn.sign, feedback=feedback)

    expected = compute_grads(np.sign)
    chex.assert_trees_all_equal(compute_grads(lambda w: w * rng.uniform(0.1, 9, w.shape)), expected)
    assert not np.allclose(compute_grads(np.abs)[0].w, expected[0].w)


def test_local_loss_gradient_is_independent_of_later_layers(params, batch):
    other_params = (*params[:2], *jaxnn.init(NET, jax.random.key(1))[2:])
    grads, *_ = run_step(jaxnn.local, params, batch)
    other_grads, *_ = run_step(jaxnn.local, other_params, batch)
    chex.assert_trees_all_equal(grads[:2], other_grads[:2])
    assert grads[0].w.any()
    assert not np.allclose(grads[2].w, other_grads[2].w)


def test_target_propagation_learns_inverse_of_linear_layer(rng):
    """Through a linear layer W, it propagates W⁻¹ · residual, where the gradient has Wᵀ."""
    net = Network((3,), [Dense(3), Dense(3), Dense(3)])
    w = np.float32([[2, 1, 0], [0, 1, 0], [0, -1, 0.7]])
    identity = np.eye(3, dtype=np.float32)
    params = tuple(Weights(matrix, np.zeros(3, np.float32)) for matrix in (identity, w, identity))
    x, y = rng.normal(size=(2, 2048, 3)).astype(np.float32)
    rule = target_propagation(inverse_rate=0.02)
    loss = jaxnn.squared_error
    state = train_rule(rule, net, params, (x, y), loss, learning_rate=0.0)[-1].state.learner
    grads, *_ = rule.step(net, params, state, x[:1], y[:1], loss, jax.random.key(0))
    np.testing.assert_allclose(w @ grads[0].b, grads[1].b, atol=0.05 * abs(grads[1].b).max())
    assert not np.allclose(grads[0].b, w.T @ grads[1].b, rtol=0.3)


def test_predictive_coding_lowers_energy_and_converges_to_gradient(params, batch):
    with jax.enable_x64(True):
        params, batch = jax.tree.map(np.float64, (params, batch))
        actual, *_ = run_step(predictive_coding(beta=1e-5, steps=400, rate=0.1), params, batch)
        expected, *_ = run_step(jaxnn.backprop, params, batch)
        chex.assert_trees_all_close(actual, expected, atol=1e-3)
    *_, metrics = run_step(jaxnn.pc, *jax.tree.map(np.float32, (params, batch)))
    assert metrics["energy"] < 0.9 * metrics["loss"]


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_rule_without_hidden_layers_equals_delta_rule(rule, batch):
    net = Network((7, 7), [Dense(10)])
    key = jax.random.key(0)
    state = jaxnn.init_feedback(net, key, rule)
    assert jaxnn.alignment(net, jaxnn.init(net, key), *batch, LOSS, rule, state) < 0.1


def test_local_readouts_of_equal_layers_are_independent():
    net = jaxnn.mlp(3, [50, 50, 10])
    first, second = jaxnn.init_feedback(net, jax.random.key(0), jaxnn.local).params
    assert abs(np.corrcoef(first.w.ravel(), second.w.ravel())[0, 1]) < 0.2


def test_dtp_noise_is_independent_for_each_source(monkeypatch):
    keys = []

    def record_key(post, scale, key):
        keys.append(tuple(jax.random.key_data(key).tolist()))
        return post

    monkeypatch.setattr("jaxnn.rules.dtp._add_noise", record_key)
    layers = [jaxnn.Dense(4), jaxnn.Dense(4), jaxnn.Dense(4, sources=(1, 2)), jaxnn.Dense(2)]
    net = jaxnn.Network((3,), layers)
    key = jax.random.key(0)
    params = jaxnn.init(net, key)
    state = jaxnn.dtp.init(net, params, key)
    jaxnn.dtp.step(net, params, state, np.ones((2, 3)), np.ones((2, 2)), jaxnn.squared_error, key)
    assert len(set(keys)) == 3
