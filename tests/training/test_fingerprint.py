import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn.training import fingerprint

X, Y = np.split(np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32), [2], axis=1)
KEY = jax.random.key(0)


def make_options(name, get_factor):
    """Return options for `train`, of which the option `name` reads `get_factor()`."""
    activation = jaxnn.Activation(
        "scaled", lambda v: get_factor() * v, lambda v: jnp.full_like(v, get_factor())
    )
    loss = jaxnn.Loss(
        "scaled",
        lambda v, y: get_factor() * ((v - y) ** 2).sum(-1),
        lambda v, y: get_factor() * 2 * (v - y),
    )
    custom = {
        "net": jaxnn.Network((2,), [jaxnn.Dense(3, activation=activation), jaxnn.Dense(1)]),
        "loss": loss,
        "optimizer": optax.chain(jaxnn.adam(lambda step: 0.1 * get_factor())),
        "prepare": lambda key, x: get_factor() * x,
        "rule": jaxnn.Rule("scaled", lambda w, feedback: get_factor() * w),
    }
    defaults = {"net": jaxnn.mlp(2, [3, 1]), "loss": jaxnn.squared_error}
    return defaults | {"optimizer": optax.sgd(0.1), name: custom[name]}


def train_params(options):
    params = jaxnn.init(options["net"], KEY)
    return next(jaxnn.train(params=params, x=X, y=Y, epochs=1, batch_size=8, key=KEY, **options))[1]


@pytest.mark.slow  # it clears JAX's caches, which the other tests share
@pytest.mark.parametrize("name", ["net", "loss", "optimizer", "prepare", "rule"])
def test_train_uses_current_value_of_closure_variable(name):
    factor = 1.0
    options = make_options(name, lambda: factor)
    first = train_params(options)
    factor = 2.0
    second = train_params(options)
    assert not np.allclose(first[0].w, second[0].w)
    chex.assert_trees_all_close(second, train_params(make_options(name, lambda: 2.0)))


def test_digest_depends_on_large_array_in_closure():
    mask = np.zeros(5000, np.float32)
    call = fingerprint.Call(None, lambda x: jax.jit(lambda x: x * mask)(x), (mask,))
    digest = call.compute_digest()
    assert call.compute_digest() == digest
    mask = mask + 1
    assert call.compute_digest() != digest


def test_unchanged_custom_function_is_not_recompiled(compilations):
    options = make_options("prepare", lambda: 3.0)
    train_params(options)
    compilations.clear()
    train_params(options)
    assert not compilations


def test_built_in_functions_are_not_traced_again(monkeypatch):
    monkeypatch.setattr(fingerprint.Call, "compute_digest", None)  # any call raises
    options = {"net": jaxnn.mlp(2, [3, 1]), "loss": jaxnn.squared_error, "rule": jaxnn.kp}
    chex.assert_tree_all_finite(train_params(options | {"optimizer": jaxnn.adam()}))
