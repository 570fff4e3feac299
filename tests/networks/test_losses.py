import chex
import jax
import numpy as np
import pytest

import jaxnn

LOSSES = [jaxnn.squared_error, jaxnn.softmax_squared_error, jaxnn.cross_entropy]


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_delta_matches_per_example_autodiff(loss, float64):
    output, target = np.random.default_rng(0).normal(size=(2, 5, 3))
    chex.assert_trees_all_close(loss.delta(output, target), 5 * jax.grad(loss)(output, target))


def test_loss_values_match_closed_forms():
    logits = np.log([[1.0, 3.0]] * 2)
    y = np.array([[0.0, 1.0]] * 2)
    assert jaxnn.softmax_squared_error(logits, y) == pytest.approx(1 / 16)
    assert jaxnn.cross_entropy(logits, y) == pytest.approx(-np.log(0.75))
    assert jaxnn.squared_error(y + 2, y) == 8
    assert jaxnn.mse(y + 2, y) == 4


@pytest.mark.parametrize("function", [jaxnn.mse, *LOSSES, jaxnn.squared_error.delta])
def test_unequal_shapes_raise_instead_of_broadcasting(function):
    with pytest.raises(jaxnn.InputError, match="same shape"):
        function(np.ones((4, 1)), np.ones(4))
