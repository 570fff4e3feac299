"""The NumPy and JAX paths of ensemble prediction."""

import numpy as np
import pytest

import jaxnn
from jaxnn.tables.ensemble import ACTIVATION_FORMULAS, Ensemble, predict_members


@pytest.mark.parametrize("first_layer_indices", [[0, 0], [0, 1]], ids=["shared", "distinct"])
@pytest.mark.parametrize("name", ACTIVATION_FORMULAS)
def test_numpy_forward_pass_matches_forward(name, first_layer_indices, rng, float64):
    hidden = jaxnn.Dense(5, sources=(0, 1), activation=getattr(jaxnn, name))
    net = jaxnn.Network((3,), [jaxnn.Dense(4, activation=jaxnn.tanh), hidden, jaxnn.Dense(2)])
    params = tuple(
        jaxnn.Weights(rng.normal(size=(2, *shape)), rng.normal(size=(2, shape[0])))
        for shape in net.weight_shapes
    )
    for array in params[0]:  # members with soft bins share the first layer
        array[:] = array[first_layer_indices]
    ensemble = Ensemble(net=net, params=params, weight=np.ones(2), limits=np.zeros((2, 2)))
    x = rng.normal(size=(7, 3))
    expected = [jaxnn.forward(net, jaxnn.pick(params, k), x)[-1].post for k in range(2)]
    np.testing.assert_allclose(predict_members([ensemble], x), expected, atol=1e-12)


def test_large_batch_in_jax_matches_small_batch_in_numpy(rng):
    x = rng.normal(size=(300, 3))
    model = jaxnn.fit(x, np.exp(x[:, 0]) + (x[:, 1] > 0) + rng.normal(size=300) / 3)
    assert any(len(ensemble.net.layers) == 4 for ensemble in model.ensembles)  # has soft bins
    small_batch = model.predict(x)
    large_batch = model.predict(np.tile(x, (20, 1)))
    np.testing.assert_allclose(np.array(large_batch)[:, -300:], small_batch, rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(model.mean(x), small_batch.mean)

    # In float64, an optimizer can take finite differences.
    steps = np.array([[1e-8, 0, 0], [1e-5, 0, 0]])
    derivatives = (model.mean(steps) - model.mean(0 * steps)) / steps[:, 0]
    assert derivatives[0] == pytest.approx(derivatives[1], rel=1e-3)
