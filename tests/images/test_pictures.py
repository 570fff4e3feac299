import jax
import numpy as np
import pytest

import jaxnn
from jaxnn import Dense, Local, Network
from jaxnn.images import field_plots, pictures


@pytest.mark.parametrize("shared", [False, True])
def test_deep_unit_projection_equals_jacobian_of_linear_network(shared):
    options = {"activation": jaxnn.identity, "shared": shared}
    first = Local((5, 5, 2), field=3, **options)
    second = Local((3, 3, 2), field=2, sources=(0, 1), **options)
    net = Network((9, 9, 3), [first, second])
    params = jaxnn.init(net, jax.random.key(0))
    expected = jax.jacobian(lambda x: jaxnn.outputs(net, params, x))(np.zeros((9, 9, 3)))
    actual = field_plots._project_units(net, 1, [np.asarray(w) for w, _ in params], np.arange(18))
    np.testing.assert_allclose(actual, expected.reshape(18, 9, 9, 3), atol=1e-6)


@pytest.mark.parametrize(("decay", "formula"), [(1, "W − W₀"), (0.3, "W − 0.3 W₀"), (0, "W")])
def test_fields_subtract_decayed_initial_weights_in_color(decay, formula):
    net = Network((6, 6, 3), [Local((2, 2), field=3), Dense(2)])
    initial = jaxnn.init(net, jax.random.key(0))
    trained = initial[0]._replace(w=decay * initial[0].w + np.tile([0.1, 0, 0], 9)), initial[1]
    (ax,) = pictures.fields(net, trained, initial).axes
    np.testing.assert_allclose(ax.images[0].get_array()[0, 0], [1, 0.5, 0.5], atol=1e-5)
    assert ax.get_title().startswith(f"Layer 1: {formula}\n")


def test_learning_curve_has_percent_mean_band_and_distinct_color_per_name():
    error_counts = np.array([[[40, 20], [60, 40]]]) * np.arange(1, 9)[:, None, None]
    (ax,) = pictures.learning_curve(error_counts, list("abcdefgh"), total=1000).axes
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [5, 3])
    assert len({line.get_color() for line in ax.lines}) == 8
    assert len(ax.collections) == 8


def test_misclassified_images_cover_all_classes_with_names():
    labels = np.repeat([0, 1, 2], 100)
    figure = pictures.wrong_guesses(np.zeros((300, 4, 4)), labels, 2 - labels, 6, list("abc"))
    assert [text.get_text() for text in figure.axes[0].texts] == ["a\n→ c"] * 3 + ["c\n→ a"] * 3
