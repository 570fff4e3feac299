import chex
import jax
import numpy as np
import pytest

import jaxnn


def test_init_draws_independent_weights_with_each_layer_std():
    params = jaxnn.init(jaxnn.mapnet(), jax.random.key(0))
    params += jaxnn.init(jaxnn.mlp(300, [100]), jax.random.key(1))
    for (w, b), denominator in zip(params, (49, 49, 1568, 400), strict=True):
        assert w.dtype == np.float32
        assert not b.any()
        assert float(w.std()) == pytest.approx(np.sqrt(2 / denominator), rel=0.02)
        assert abs(w.mean()) < 0.03 * w.std()
    assert abs(np.corrcoef(params[0].w.ravel(), params[1].w.ravel())[0, 1]) < 0.02
    assert repr(params[0]) == "Weights(w=float32[784, 49], b=float32[784])"


def test_init_runs_matches_init_for_each_seed():
    net = jaxnn.mlp(3, [4, 2])
    params, keys = jaxnn.init_runs(net, [7, 0])
    chex.assert_trees_all_equal(jaxnn.pick(params, 1), jaxnn.init(net, jax.random.key(0)))
    assert keys[0] == jax.random.key(7)


def test_mlp_weights_have_shape_outputs_by_inputs():
    params = jaxnn.init(jaxnn.mlp(6, [2, 3, 5]), jax.random.key(0))
    for (w, b), shape in zip(params, [(2, 6), (3, 2), (5, 3)], strict=True):
        chex.assert_shape([w, b], [shape, shape[:1]])


def test_update_subtracts_scaled_gradient_and_validates_shapes():
    params = (jaxnn.Weights(np.float32([[1]]), np.float32([2])),)
    assert jax.tree.leaves(jaxnn.update(params, params, 0.25)) == [0.75, 1.5]
    with pytest.raises(jaxnn.InputError, match="`grads` must have shapes"):
        jaxnn.update(params, [(np.ones((1, 1)), np.ones((1, 1)))], 0.25)
