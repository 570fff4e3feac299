"""A model under JAX transformations, and the attribution of its predictions."""

from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnn
from jaxnn import InputError


@pytest.fixture(scope="module")
def columns():
    rng = np.random.default_rng(0)
    return {
        "at": np.datetime64("2024-01-01T00") + rng.integers(8 * 500, size=300).astype("m8[3h]"),
        "dose": np.where(rng.random(300) < 0.1, np.nan, rng.lognormal(0, 2, 300)),
        "shop": rng.choice(["north", "south", ""], 300),
        "speed": rng.uniform(0, 2, 300),
    }


@pytest.fixture(scope="module")
def model(columns):
    is_noon = columns["at"].astype(int) % 24 == 12
    y = np.exp(columns["speed"] + is_noon + (columns["shop"] == "north"))
    return jaxnn.fit(columns, np.column_stack([y, np.log(y)]), epochs=60)


@pytest.fixture(scope="module")
def rows(columns, model):
    """Raw numbers whose first three rows are extrapolated."""
    raw = model.raw(columns)[:40]
    raw[0, 3] = 9  # out of range
    raw[1, 2] = -1  # an unknown level
    raw[2, 3] = np.nan  # never missing in training
    return raw


def predict_raw(model, raw, level):
    columns = dict(zip(model.report["inputs"], raw.T, strict=True))
    levels = np.array([*model.categories["shop"], "", "new"])
    columns["shop"] = levels[np.nan_to_num(raw[:, 2], nan=2).astype(int)]
    return model.predict(columns, level)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_as_function_matches_predict(model, rows, dtype, tolerance):
    expected = predict_raw(model, rows, 0.8)
    with jax.enable_x64(dtype == "float64"):
        for field in "mean", "high":
            actual = jaxnn.as_function(model, field, level=0.8)(rows)
            assert actual.dtype == dtype
            np.testing.assert_allclose(actual, getattr(expected, field), tolerance, tolerance)
        distance = np.asarray(jaxnn.as_function(model, "distance")(rows))
    np.testing.assert_array_equal(distance > 1, expected.extrapolated)
    assert expected.extrapolated[:3].all()


@pytest.mark.parametrize("field", ["low", "distance"])
def test_gradients_with_missing_values_match_finite_differences(model, rows, field, float64):
    function = jaxnn.as_function(model, field)
    gradients = jax.jit(jax.vmap(jax.grad(lambda row: function(row).sum())))(rows)
    chex.assert_tree_all_finite(gradients)
    assert not gradients[np.isnan(rows)].any()
    assert gradients[0, 3] != 0

    step = np.array([0, 0, 0, 1e-6])
    differences = (function(rows + step) - function(rows - step)).reshape(len(rows), -1).sum(1)
    np.testing.assert_allclose(gradients[:, 3], differences / 2e-6, rtol=1e-4, atol=1e-5)


def test_version_1_model_has_finite_jacobians():
    model = jaxnn.load(Path(__file__).parents[1] / "saved" / "regression-1.npz")
    row = jnp.zeros(len(model.encoding.inputs))
    for field in "mean", "low", "distance":
        chex.assert_tree_all_finite(jax.jacobian(jaxnn.as_function(model, field))(row))


def test_invalid_arguments_raise_errors_that_name_them(model):
    with pytest.raises(InputError, match="in this order: at, dose, shop, speed"):
        jaxnn.as_function(model)(np.zeros(3))
    with pytest.raises(InputError, match="one of mean, low, high, distance; got 'upper'"):
        jaxnn.as_function(model, "upper")
    with pytest.raises(InputError, match="`level` must be between 0 and 1; got 90"):
        jaxnn.as_function(model, level=90)
    with pytest.raises(InputError, match="must be the result of fit.*got a Network"):
        jaxnn.explain(jaxnn.mapnet(), [[1]])


def test_contributions_sum_to_the_prediction(columns, model):
    speed = np.append(columns["speed"][:-1], -30)  # its prediction is clipped at zero
    table = columns | {"speed": speed}
    baseline, contributions = jaxnn.explain(model, table)
    assert baseline.shape == (2,)
    assert contributions.shape == (300, 4, 2)
    expected = model.predict(table).mean
    np.testing.assert_allclose(baseline + contributions.sum(1), expected, atol=1e-7)


def test_contributions_match_closed_form(rng):
    """An additive term is attributed to its input, and a product equally to both factors."""
    x = rng.uniform(-1, 1, (600, 5))
    x -= x.mean(0)
    x1, x2, x3, x4, _ = x.T
    model = jaxnn.fit(x, 7 + 3 * x1 + x2**2 + 2 * x3 * x4, recipe="lm", hidden=14, epochs=150)
    baseline, contributions = jaxnn.explain(model, x)
    assert baseline == pytest.approx(7, abs=0.03)
    expected = [3 * x1, x2**2, x3 * x4, x3 * x4, np.zeros(600)]
    np.testing.assert_allclose(contributions.T, expected, atol=0.06)
