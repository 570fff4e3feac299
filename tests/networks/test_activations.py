import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnn
from jaxnn.networks.activations import BUILT_IN_ACTIVATIONS

EDGE_CASES = np.float32([-1e30, -2, -1, -1e-30, 0, 1e-30, 1e-8, 1e-3, 0.5, 3, 1e7, 1e30])


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_relog_matches_its_formula(transform):
    v = np.append(EDGE_CASES, np.geomspace(1e-9, 1e9, 999, dtype=np.float32))
    expected = np.maximum(0, np.sign(v) * np.log1p(np.abs(np.float64(v))))
    np.testing.assert_allclose(transform(jaxnn.relog)(v), expected, rtol=4e-7)


def test_public_activations_are_all_registered_as_built_in():
    public_values = [getattr(jaxnn, name) for name in jaxnn.__all__]
    activations = {value for value in public_values if isinstance(value, jaxnn.Activation)}
    assert activations == set(BUILT_IN_ACTIVATIONS)


@pytest.mark.parametrize("activation", BUILT_IN_ACTIVATIONS, ids=str)
def test_slope_matches_autodiff(activation):
    actual = activation.slope(jnp.asarray(EDGE_CASES))
    expected = jax.vmap(jax.grad(activation))(EDGE_CASES)
    chex.assert_tree_all_finite((actual, expected))
    chex.assert_trees_all_close(actual, expected, atol=1e-6, strict=True)
