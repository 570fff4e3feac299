import numpy as np
import pytest
import scipy.io

from jaxnn import InputError
from jaxnn.storage.matfile import read_mat, write_mat


@pytest.mark.parametrize("is_compressed", [False, True])
def test_opaque_object_is_none_and_later_variables_count_toward_limit(tmp_path, is_compressed):
    dtype = [("_TypeSystem", "O"), ("_Class", "O"), ("_ObjectMetadata", "O")]
    record = np.array([("MCOS", "datetime", np.ones((6, 1), np.uint32))], dtype)
    variables = {"start": scipy.io.matlab.MatlabOpaque(record), "X": np.eye(3)}
    scipy.io.savemat(tmp_path / "a.mat", variables, do_compression=is_compressed)
    np.testing.assert_equal(read_mat(tmp_path / "a.mat"), {"start": None, "X": np.eye(3)})
    with pytest.raises(InputError, match="limit of 8 values"):
        read_mat(tmp_path / "a.mat", max_values=8)


def test_version_4_file_is_read(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"X": np.eye(3)}, format="4")
    np.testing.assert_equal(read_mat(tmp_path / "a.mat"), {"X": np.eye(3)})


def test_written_variables_read_back_in_scipy(tmp_path, rng):
    matrix = rng.random((2, 3))
    cells = [("Größe", matrix), ("🌲", ["a", "温度"])]
    write_mat(tmp_path / "a.mat", {"vector": matrix[0], "cells": cells, "empty": []})
    variables = scipy.io.loadmat(tmp_path / "a.mat", spmatrix=False)
    np.testing.assert_array_equal(variables["vector"], matrix[:1].T)
    assert [cell.item() for cell in variables["cells"][:, 0]] == ["Größe", "🌲"]
    np.testing.assert_array_equal(variables["cells"][0, 1], matrix)
    assert [cell.item() for cell in variables["cells"][1, 1][:, 0]] == ["a", "温度"]
    assert variables["empty"].shape == (0, 0)
