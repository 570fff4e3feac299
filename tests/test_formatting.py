import numpy as np

from jaxnn.tables.model import Prediction


def test_repr_shows_values_of_small_arrays_and_shapes_of_large_ones():
    assert "mean=[4.25]" in repr(Prediction(*np.full((4, 1), 4.25)))
    assert "mean=float64[100]" in repr(Prediction(*np.zeros((4, 100))))
