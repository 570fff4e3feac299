import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Dense, InputError, Learner, Local, Network

NET = Network((5, 5), [Local((4, 4, 2), field=3), Dense(3, sources=(0, 1))])
X = np.random.default_rng(0).random((50, 5, 5), np.float32)
Y = np.eye(3)[np.arange(50) % 3]


def train_rule(rule, **overrides):
    options = {"optimizer": optax.sgd(0.1), "epochs": 3, "batch_size": 20, "rule": rule}
    options |= {"params": jaxnn.init(NET, jax.random.key(0)), "key": jax.random.key(1)}
    return list(jaxnn.train(NET, x=X, y=Y, loss=jaxnn.cross_entropy, **options | overrides))


def run_custom_step(net, params, state, x, y, loss, key):
    """Run backpropagation through the public layer products only."""
    posts = [x]
    pres = []
    for k, layer in enumerate(net.layers):
        pres.append(jaxnn.weighted_sums(net, k, params[k], posts))
        posts.append(layer.activation(pres[k]))
    deltas = {len(params): loss.delta(posts[-1], y)}
    grads = []
    for k in reversed(range(len(params))):
        error = deltas[k + 1] * net.layers[k].activation.slope(pres[k])
        grads.insert(0, jaxnn.weight_gradient(net, k, error, posts))
        for source, term in jaxnn.send_back(net, k, params[k].w, error).items():
            deltas[source] = deltas.get(source, 0) + term
    return grads, state, {"examples": len(x), "pixels": x.sum(), "draw": jax.random.uniform(key)}


def run_noisy_step(net, params, state, x, y, loss, key):
    next_key, noise_key = jax.random.split(state["key"])
    x = x + 0.1 * jax.random.normal(noise_key, x.shape)
    grads, _, metrics = run_custom_step(net, params, None, x, y, loss, key)
    return grads, {"key": next_key, "steps": state["steps"] + 1}, metrics


def clip_negative_weights(params, updates, state):
    return [(jnp.maximum(w, 0), b) for w, b in params], state


CUSTOM_RULE = Learner("custom", run_custom_step)
STATEFUL_RULE = Learner(
    "stateful",
    run_noisy_step,
    lambda net, params, key: {"key": key, "steps": 0},
    clip_negative_weights,
)


def test_custom_backpropagation_matches_built_in_rule():
    for actual, expected in zip(train_rule(CUSTOM_RULE), train_rule(jaxnn.backprop), strict=True):
        chex.assert_trees_all_close(actual.params, expected.params, atol=1e-6)
        chex.assert_trees_all_close(actual.loss, expected.loss, atol=1e-6)
    assert jaxnn.alignment(NET, actual.params, X, Y, jaxnn.cross_entropy, CUSTOM_RULE).max() < 0.01


def test_step_receives_unpadded_batches_and_distinct_keys():
    records = train_rule(CUSTOM_RULE)
    for record in records:
        assert record.metrics["examples"].tolist() == [20, 20, 10]
        assert record.metrics["pixels"].sum() == pytest.approx(X.sum())
    assert len(np.unique([record.metrics["draw"] for record in records])) == 9


def test_step_and_prepare_receive_different_keys():
    def step(net, params, state, x, y, loss, key):
        return params, state, {"is_same_key": x[0, 0, 0] == jax.random.uniform(key)}

    rule = Learner("probe", step)
    records = train_rule(rule, prepare=lambda key, x: 0 * x + jax.random.uniform(key))
    assert not records[0].metrics["is_same_key"].any()


def test_rule_state_is_carried_and_resumed_and_after_runs_last():
    first, _, last = train_rule(STATEFUL_RULE)
    assert last.state.learner["steps"] == 9
    assert all(w.min() == 0 for w, _ in last.params)
    resumed = train_rule(STATEFUL_RULE, state=first.state)[-1]
    chex.assert_trees_all_equal(resumed.params, last.params)
    assert jaxnn.alignment(NET, first.params, X, Y, jaxnn.cross_entropy, STATEFUL_RULE).max() < 45


def test_stacked_runs_have_separate_states_and_metrics():
    params, keys = jaxnn.init_runs(NET, [4, 5, 6])
    stacked = train_rule(STATEFUL_RULE, params=params, key=keys)[-1]
    single = train_rule(STATEFUL_RULE, params=jaxnn.pick(params, 2), key=keys[2])[-1]
    actual = jaxnn.pick((stacked.params, stacked.metrics), 2)
    chex.assert_trees_all_close(actual, (single.params, single.metrics), rtol=1e-4)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda net, params, *_: params, "must return"),
        (lambda net, params, *_: (params[::-1], None, {}), "grads of shapes"),
        (lambda net, params, *_: (params, 1.0, {}), "state of invalid must stay None"),
        (lambda net, params, state, x, *_: (params, None, {"x": x}), "take its mean"),
    ],
)
def test_invalid_step_result_raises(step, message):
    with pytest.raises(InputError, match=message):
        train_rule(Learner("invalid", step))


def test_after_without_state_in_result_raises():
    with pytest.raises(InputError, match=r"return \(params, state\)"):
        train_rule(Learner("invalid", run_custom_step, after=lambda params, *_: params))
