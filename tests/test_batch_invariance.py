"""An example's result depends on that example alone, and a loss sees exactly its batch."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn.training import sharding

KEY = jax.random.key(0)
SOFTPLUS = jaxnn.Activation("softplus", jax.nn.softplus, jax.nn.sigmoid)
ACTIVATIONS = [jaxnn.relog, jaxnn.tanh, jaxnn.silu, SOFTPLUS]


def make_random_network(rng):
    def draw_activation():
        return ACTIVATIONS[rng.integers(len(ACTIVATIONS))]

    input_shape = (*rng.integers(4, 8, 2), rng.integers(1, 4))
    shape = (*rng.integers(2, 5, 2), rng.integers(1, 4))
    local = jaxnn.Local(shape, field=3, activation=draw_activation(), shared=rng.random() < 0.3)
    hidden = jaxnn.Dense(5, activation=draw_activation())
    return jaxnn.Network(input_shape, [local, hidden, jaxnn.Dense(4, sources=(1, 2))])


@pytest.mark.parametrize(("seed", "dtype"), [*enumerate(["float32", "float64", "int32", "bool"])])
def test_output_is_same_singly_in_batch_and_in_chunks(monkeypatch, seed, dtype):
    monkeypatch.setattr("jaxnn.kernels.cpu.connections._MAX_CHUNK_ACTIVATIONS", 1)  # 256 rows
    rng = np.random.default_rng(seed)
    net = make_random_network(rng)
    params = jaxnn.init(net, KEY)
    x = (3 * rng.normal(size=(1001, *net.input_shape))).round().astype(dtype)
    rows = np.append(rng.integers(len(x), size=20), len(x) - 1)

    expected = np.stack([jaxnn.outputs(net, params, x[row]) for row in rows])
    in_batch = jaxnn.forward(net, params, x[rows])[-1].post
    in_chunks = np.asarray(jaxnn.outputs(net, params, x))[rows]
    np.testing.assert_allclose(in_batch, expected, atol=1e-4)
    np.testing.assert_allclose(in_chunks, expected, atol=1e-4)


def compute_contrastive_loss(output, y):
    """The other rows of the batch are the negatives, so any extra or missing row changes it."""
    return optax.softmax_cross_entropy(output @ y.T, jnp.eye(len(output)))


CONTRASTIVE = jaxnn.Loss(
    "contrastive",
    compute_contrastive_loss,
    jax.grad(lambda output, y: compute_contrastive_loss(output, y).sum()),
)


@pytest.mark.parametrize(
    ("loss", "rule", "batch_size"),
    [
        (CONTRASTIVE, jaxnn.autodiff, 100),
        (CONTRASTIVE, jaxnn.backprop, 134),
        (jaxnn.squared_error, jaxnn.backprop, 134),
    ],
    ids=str,
)
def test_step_equals_gradient_of_whole_batch(monkeypatch, rng, loss, rule, batch_size):
    monkeypatch.setattr(sharding, "_MIN_SHARD_WORK", 1)
    net = jaxnn.Network((4, 4), [jaxnn.Local((2, 2, 2), field=3), jaxnn.Dense(4)])
    params = jaxnn.init(net, KEY)
    x = rng.normal(size=(batch_size, 4, 4)).astype(np.float32)
    y = rng.normal(size=(batch_size, 4)).astype(np.float32)
    options = {"loss": loss, "rule": rule, "optimizer": optax.sgd(1.0), "batch_size": batch_size}
    record = next(jaxnn.train(net, params, x, y, epochs=1, key=KEY, **options))

    value, grads = jax.value_and_grad(lambda p: loss(jaxnn.outputs(net, p, x), y))(params)
    assert record.loss == pytest.approx(float(value), rel=1e-5)
    chex.assert_trees_all_close(record.params, jaxnn.update(params, grads, 1.0), atol=1e-5)


@pytest.mark.parametrize(
    ("value", "slope"),
    [
        (jax.nn.softmax, jnp.ones_like),
        (lambda v: v - v.mean(0), jnp.ones_like),
        (jnp.tanh, lambda v: v / jnp.abs(v).max()),
    ],
)
def test_activation_that_is_not_elementwise_raises(value, slope):
    activation = jaxnn.Activation("mixing", value, slope)
    net = jaxnn.Network((4,), [jaxnn.Dense(3, activation=activation)])
    with pytest.raises(jaxnn.InputError, match="'mixing' must be elementwise"):
        jaxnn.outputs(net, jaxnn.init(net, KEY), np.ones((5, 4)))
