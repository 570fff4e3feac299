"""An .npz is rejected from its headers, before any array is allocated."""

import io
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.storage import npz

MODEL_PATH = Path(__file__).parents[1] / "saved" / "regression-2.npz"


def format_header(descr, shape):
    buffer = io.BytesIO()
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


def test_pickled_array_anywhere_in_model_raises(tmp_path):
    with np.load(MODEL_PATH) as archive:
        arrays = dict(archive)
    for name in [*arrays, "extra"]:
        np.savez(tmp_path / "model.npz", **arrays | {name: np.array([print], object)})
        with pytest.raises(InputError, match=f"'{name}' is a pickled array"):
            jaxnn.load(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("read_file", "members"),
    [
        (jaxnn.load, [format_header("<f8", (2**25,))]),
        (jaxnn.load, [format_header("<U40000000", ())]),
        (jaxnn.load, [format_header("<f8", (2**23,))] * 4),
        (jaxnn.load, [format_header("<f8", (2**25,)), format_header("<f8", (-(2**25),))]),
        (jaxnn.read_table, [format_header("|V0", (2**40,))]),
        (npz.read_arrays, [format_header("|u1", (2**50,))]),
    ],
    ids=["numbers", "text", "several", "negative", "zero_width", "over_memory"],
)
def test_oversized_arrays_raise_before_allocation(tmp_path, read_file, members):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for index, member in enumerate(members):
            archive.writestr(f"x{index}.npy", member)
    with pytest.raises(InputError, match="exceeds the limit"):
        read_file(tmp_path / "a.npz")


def test_oversized_header_is_not_decompressed(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        length = (2**25).to_bytes(4, "little")
        archive.writestr("x.npy", np.lib.format.magic(2, 0) + length + bytes(2**25))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="corrupt"):
            npz.read_arrays(tmp_path / "a.npz")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
