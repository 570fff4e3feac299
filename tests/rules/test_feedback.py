import chex
import jax
import numpy as np
import pytest

import jaxnn
from jaxnn import Dense, Local, Network, rules

NET = Network((6, 6), [Local((5, 5), field=3), Local((3, 3, 2), field=2), Dense(3, sources=(1, 2))])
X = np.random.default_rng(0).random((8, 6, 6))
Y = np.eye(3)[np.arange(8) % 3]


@pytest.fixture(scope="module")
def params():
    return jaxnn.init(NET, jax.random.key(0))


def run_backward(params, trace=None, **options):
    return jaxnn.backward(NET, params, X, trace or jaxnn.forward(NET, params, X), Y, **options)


def collect_states(params, rule):
    """Return the states after the first and the last of 11 epochs, which are 20 steps apart."""
    optimizer = jaxnn.adam(0.01, weight_decay=0.1)
    options = {"loss": jaxnn.cross_entropy, "epochs": 11, "batch_size": 4, "rule": rule}
    records = jaxnn.train(NET, params, X, Y, optimizer=optimizer, key=jax.random.key(3), **options)
    first, *_, last = records
    return first.state, last.state


@pytest.mark.parametrize("rule", [jaxnn.fa, jaxnn.kp], ids=str)
def test_forward_weights_as_feedback_equal_backpropagation(params, rule):
    actual = run_backward(params, rule=rule, feedback=[w for w, _ in params])
    chex.assert_trees_all_equal(actual, run_backward(params))


@pytest.mark.parametrize("rule", [jaxnn.fa, jaxnn.dfa], ids=str)
def test_hidden_errors_do_not_depend_on_forward_weights(params, rule):
    trace = jaxnn.forward(NET, params, X)
    other_params = jaxnn.init(NET, jax.random.key(1))
    options = {"rule": rule, "feedback": jaxnn.init_feedback(NET, jax.random.key(2), rule)}
    expected = run_backward(params, trace, **options)
    chex.assert_trees_all_equal(run_backward(other_params, trace, **options), expected)
    assert not np.allclose(run_backward(other_params, trace)[0].w, run_backward(params, trace)[0].w)


def test_dfa_matches_its_equation(params):
    feedback = jaxnn.init_feedback(NET, jax.random.key(2), jaxnn.dfa)
    trace = jaxnn.forward(NET, params, X)
    grads = run_backward(params, rule=jaxnn.dfa, feedback=feedback)
    for k, matrix in enumerate(feedback):
        error = (Y @ matrix) * jaxnn.relog.slope(trace[k].pre).reshape(8, -1)
        chex.assert_trees_all_close(grads[k].b, error.mean(0), atol=1e-6)


@pytest.mark.parametrize(
    "rule", [jaxnn.fa, jaxnn.dfa, jaxnn.Rule("sign", lambda w, b: w * abs(b))], ids=str
)
def test_missing_feedback_raises(params, rule):
    with pytest.raises(jaxnn.InputError, match="init_feedback"):
        run_backward(params, rule=rule)
    with pytest.raises(jaxnn.InputError, match="init_feedback"):
        jaxnn.alignment(NET, params, X, Y, jaxnn.cross_entropy, rule)


def test_type_error_in_custom_rule_is_not_reported_as_missing_feedback(params):
    with pytest.raises(TypeError):
        run_backward(params, rule=jaxnn.Rule("invalid", lambda w, feedback: w + "text"))


@pytest.mark.parametrize("name", rules.NAMES)
def test_get_rule_returns_the_public_learner(name):
    rule = rules.get_rule(name)
    assert isinstance(rule, jaxnn.Learner)
    assert rule.name == name
    assert rule is getattr(jaxnn, name)


def test_feedback_without_rule_raises(params):
    with pytest.raises(jaxnn.InputError, match="`rule` must be a Learner"):
        run_backward(params, feedback=params)


def test_backward_with_rule_that_has_no_backward_pass_raises(params):
    with pytest.raises(jaxnn.InputError, match="pc has no separate backward pass"):
        run_backward(params, rule=jaxnn.pc)


def test_kp_weight_difference_shrinks_at_decay_rate(params):
    first, last = collect_states(params, jaxnn.kp)
    for k in range(3):
        initial_difference = first.params[k].w - first.learner[k]
        final_difference = last.params[k].w - last.learner[k]
        assert np.abs(initial_difference).max() > 0.1
        expected = initial_difference * (1 - 5e-5) ** 20
        np.testing.assert_allclose(final_difference, expected, atol=2e-6)


@pytest.mark.parametrize("rule", [jaxnn.fa, jaxnn.dfa], ids=str)
def test_fixed_feedback_is_unchanged_by_training(params, rule):
    first, last = collect_states(params, rule)
    chex.assert_trees_all_equal(first.learner, last.learner)
    assert not np.allclose(first.params[0].w, last.params[0].w)


def test_negated_weights_need_no_feedback_and_align_at_180_degrees(params):
    rule = jaxnn.Rule("negated", lambda w, feedback: -w)
    angles = jaxnn.alignment(NET, params, X, Y, jaxnn.cross_entropy, rule)
    np.testing.assert_allclose(angles[1:], [180, 0], atol=1e-3)


def test_feedback_is_uncorrelated_with_weights_from_same_key():
    net = jaxnn.mlp(30, [30])
    key = jax.random.key(0)
    w = jaxnn.init(net, key)[0].w
    feedback = jaxnn.init_feedback(net, key)[0]
    assert abs(np.corrcoef(w.ravel(), feedback.ravel())[0, 1]) < 0.2
