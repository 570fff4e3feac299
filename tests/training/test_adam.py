import chex
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn


@pytest.mark.usefixtures("float64")
class TestAdam(chex.TestCase):
    def assert_same_updates(self, optimizer, reference):
        rng = np.random.default_rng(0)
        params = {"w": rng.normal(size=(3, 2)), "b": rng.normal(size=3)}
        state = optimizer.init(params)
        reference_state = reference.init(params)
        update = self.variant(optimizer.update)
        for scale in np.geomspace(1e-9, 10, 30):
            grads = {name: scale * rng.normal(size=array.shape) for name, array in params.items()}
            actual, state = update(grads, state, params)
            expected, reference_state = reference.update(grads, reference_state, params)
            chex.assert_tree_all_finite(actual)
            chex.assert_trees_all_close(actual, expected, rtol=1e-6, strict=True)
            params = optax.apply_updates(params, actual)

    @chex.variants(with_jit=True, without_jit=True)
    def test_updates_match_optax_adam(self):
        self.assert_same_updates(jaxnn.adam(0.001), optax.adam(0.001))

    @chex.variants(with_jit=True, without_jit=True)
    def test_updates_with_schedule_and_decay_match_optax_adamw(self):
        schedule = optax.cosine_decay_schedule(0.1, 40)
        options = {"b1": 0.8, "b2": 0.9, "eps": 1e-6, "weight_decay": 0.1}
        self.assert_same_updates(jaxnn.adam(schedule, **options), optax.adamw(schedule, **options))


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_gradients_give_full_size_updates(dtype):
    params = jnp.ones(3, dtype)
    optimizer = jaxnn.adam(0.001)
    grads = jnp.array([0, 1e-4, -1], dtype)
    updates, _ = optimizer.update(grads, optimizer.init(params), params)
    assert updates.dtype == dtype
    assert updates.tolist() == pytest.approx([0, -0.001, 0.001], abs=1e-5)
