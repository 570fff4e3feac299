import numpy as np
import pytest

from jaxnn.training.muon import compute_polar_factor, muon


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e10])
def test_orthogonalization_keeps_singular_vectors_and_equalizes_values(rng, shape, scale):
    u, _, vt = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    gradient = scale * u * np.geomspace(1, 0.03, 8) @ vt
    projected = u.T @ np.asarray(compute_polar_factor(np.float32(gradient))) @ vt.T
    singular_values = np.diag(projected)
    np.testing.assert_allclose(projected, np.diag(singular_values), atol=1e-4)
    assert singular_values.min() > 0.6
    assert singular_values.min() < singular_values.max()
    assert singular_values.max() < 1.25


def test_update_opposes_gradient_and_is_zero_for_zero_gradient(rng):
    grads = {"random": np.float32(rng.normal(size=(6, 9))), "zero": np.zeros((3, 4), "float32")}
    optimizer = muon(0.1)
    updates, _ = optimizer.update(grads, optimizer.init(grads))
    assert (updates["random"] * grads["random"]).sum() < 0
    assert not updates["zero"].any()
