import jax
import jax.numpy as jnp
import numpy as np

import jaxnn
from jaxnn import Dense, Network


def test_check_gradients_locates_incorrect_slope(rng):
    x = rng.normal(size=(5, 3))

    def check_sine(slope):
        sine = jaxnn.Activation("sine", jnp.sin, slope)
        net = Network((3,), [Dense(4), Dense(4, activation=sine), Dense(2)])
        params = jaxnn.init(net, jax.random.key(0))
        return jaxnn.check_gradients(net, params, x, x[:, :2], jaxnn.squared_error)

    assert max(check_sine(jnp.cos)) < 1e-13
    assert [difference > 0.01 for difference in check_sine(jnp.sin)] == [True, True, False]
    assert np.isnan(check_sine(lambda v: v * jnp.nan)[0])


def test_check_gradients_accepts_either_slope_at_a_kink():
    rectifier = jaxnn.Activation("rectifier", lambda v: jnp.maximum(v, 0), lambda v: 1.0 * (v > 0))
    net = Network((2,), [Dense(3, activation=rectifier), Dense(2)])
    params = jaxnn.init(net, jax.random.key(0))
    x = np.eye(3, 2)
    assert max(jaxnn.check_gradients(net, params, x, x + 1, jaxnn.squared_error)) < 1e-13
