"""Data frames and arrays, and the files that must give the same columns."""

import os
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.storage import parser_process
from jaxnn.tables.readers.dataframe import as_table
from jaxnn.tables.schema import ReadOptions, TableSchema

FRAME = pd.DataFrame(
    {
        "a": [1.5, np.nan, 3],
        "species": ["oak", "elm", "oak"],
        "day": np.array(["2020-01-02", "2020-03-04", "2021-05-06"], "M8[us]"),
    }
)


def assert_matches_frame(table):
    assert list(table.columns) == list(FRAME)
    for name, values in table.columns.items():
        np.testing.assert_array_equal(values, FRAME[name].to_numpy(), strict=True)


def test_gzip_parquet_and_arrow_match_frame_and_truncation_raises(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv.gz", index=False)
    FRAME.set_axis([5, 7, 6]).to_parquet(tmp_path / "t.parquet")
    for name in "t.csv.gz", "t.parquet":
        path = tmp_path / name
        assert_matches_frame(jaxnn.read_table(path))
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(InputError, match="truncated"):
            jaxnn.read_table(path)
    assert_matches_frame(as_table(pa.table(FRAME), ReadOptions()))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Needs named pipes")
def test_named_pipe_matches_frame(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    threading.Thread(target=path.write_text, args=(FRAME.to_csv(index=False),)).start()
    assert_matches_frame(jaxnn.read_table(path))


def test_byte_limit_applies_to_decompressed_size(tmp_path, monkeypatch):
    pd.concat([FRAME] * 999).to_csv(tmp_path / "t.csv.gz")
    monkeypatch.setattr(parser_process, "MAX_BYTE_COUNT", 9999)
    with pytest.raises(InputError, match="decompresses to over"):
        jaxnn.read_table(tmp_path / "t.csv.gz")


def test_skipped_empty_column_is_missing_values_under_schema(read_text):
    table = read_text("a,species,day\n1,,\n2,,\n")
    schema = TableSchema(kinds=as_table(FRAME, ReadOptions()).kinds)
    _, species, day = as_table(table, ReadOptions(), schema).columns.values()
    assert species.tolist() == ["", ""]
    assert np.isnat(day).all()


def test_npz_object_arrays_are_skipped_with_note(tmp_path):
    path = tmp_path / "t.npz"
    np.savez(path, X=np.eye(5, 2), y=np.arange(5), about=np.array({"by": 1}))
    table = jaxnn.read_table(path)
    assert list(table.columns) == ["X1", "X2", "y"]
    assert "Python objects" in table.notes[0]


TIMES = np.array(["2020-01-02T03:04:05.000006", "NaT"], "M8[us]")
DURATIONS = np.array([90, "NaT"], "m8[s]")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Categorical([101, None]), np.array(["101", ""], object)),
        (pd.Series(["NA", "?"], dtype="category"), np.array(["NA", "?"], object)),
        (pl.Series(["7", None], dtype=pl.Categorical), np.array(["7", ""], object)),
        (pd.Categorical([1, "Rome"]), np.array(["1", "Rome"], object)),
        (pd.arrays.SparseArray([3, np.nan]), [3, np.nan]),
        (pd.Series([3, None], dtype="Int64"), [3, np.nan]),
        (pd.Series([3, pd.NA], dtype=object), [3, np.nan]),
        (np.ma.array([3, -999], mask=[False, True]), [3, np.nan]),
        (np.ma.array(["a", "b"], mask=[False, True]), np.array(["a", ""], object)),
        (DURATIONS, [90, np.nan]),
        (pd.Series(DURATIONS.astype("m8[ns]")), [90, np.nan]),
        (TIMES, TIMES),
        (pd.Series(TIMES).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), TIMES),
        (TIMES.tolist(), TIMES),
        (pa.array(TIMES), TIMES),
        (np.float32([1, -999.9]), [1, np.nan]),
    ],
)
def test_declared_column_type_is_preserved(values, expected):
    table = as_table({"a": values}, ReadOptions(na=("-999.9",)))
    np.testing.assert_array_equal(table.columns["a"], np.asarray(expected), strict=True)
