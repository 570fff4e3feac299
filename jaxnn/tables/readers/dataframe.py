"""Convert data frames, Parquet files and arrays to tables, preserving declared column types."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxnn.errors import InputError, format_option
from jaxnn.tables.readers import cells
from jaxnn.tables.readers.cells import Cells, format_cell
from jaxnn.tables.readers.type_inference import convert_cells
from jaxnn.tables.schema import (
    ColumnType,
    ReadOptions,
    Table,
    TableSchema,
    deduplicate_names,
    validate_options,
)


def as_table(data: object, options: ReadOptions, schema: TableSchema | None = None) -> Table:
    """Convert `data`: a `Table`, a pandas, polars or Arrow frame, a dictionary or an array."""
    if isinstance(data, Table) and not schema and options == ReadOptions():
        return data
    source = data if isinstance(data, Table) else Table({})
    data = source.columns or data
    if schema and schema.has_header and source.has_header and source.empty_names:
        data = dict.fromkeys(source.empty_names, np.full(len(source), np.nan)) | source.columns
    header, columns = _to_columns(data, schema)
    lengths = {len(column.codes) for column in columns}
    if len(lengths) != 1:
        raise InputError(f"All columns must have the same length; got {sorted(lengths)}.")
    has_header = header is not None and source.has_header
    validate_options(options, "frames or arrays", schema)
    if options.header not in (None, has_header):
        option = format_option("header", options.header)
        raise InputError(f"{option} applies to text files and workbooks, not to frames or arrays.")
    names = deduplicate_names(map(str, header or [""] * len(columns)))
    if source.kinds:
        for j, name in enumerate(names):
            columns[j] = dataclasses.replace(columns[j], dtype=source.kinds.get(name))
    order = source.order or tuple(names)
    if schema and not (has_header and (schema.has_header or order in schema.layouts)):
        renames = dict(zip(order, schema.get_layout(len(order)), strict=True))
        names = [renames[name] for name in names]
        order = tuple(renames.values())

    table = convert_cells(dict(zip(names, columns, strict=True)), options, schema)
    return dataclasses.replace(
        table,
        order=order,
        lines=source.lines,
        notes=(*source.notes, *table.notes),
        empty_names=source.empty_names,
        has_header=has_header,
        decimal=table.decimal or source.decimal,
        na=(*source.na, *table.na),
        default_targets=source.default_targets,
    )


def read_parquet(path: Path) -> pa.Table:
    """Read `path`, with its pandas index only if that is named. This runs in a subprocess."""
    import pyarrow.parquet

    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            cells.validate_cell_count(file.metadata.num_rows * file.metadata.num_columns)
            table = file.read()
    except pa.ArrowException as error:
        raise InputError(f"The file is truncated or not Parquet ({error}).") from None
    metadata = table.schema.pandas_metadata or {}
    for index in metadata.get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None:  # a range is stored as its bounds
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == table.num_rows:
                table = table.append_column(str(index["name"]), pa.array(values))
    for column in metadata.get("columns", ()):
        name = column.get("field_name")
        if str(column.get("numpy_type")).startswith("period[") and name in table.column_names:
            times = _convert_periods(name, table[name].cast("int64"), column["numpy_type"])
            table = table.set_column(table.column_names.index(name), name, times)
    index_names = [name for name in table.column_names if name.startswith("__index_level_")]
    return table.drop_columns(index_names)


def _convert_periods(name: str, ordinals: pa.ChunkedArray, dtype: str) -> pa.Array:
    try:
        import pandas
    except ImportError:
        raise InputError(f"Column {name!r} has the type {dtype}, which requires pandas.") from None
    values = ordinals.fill_null(pandas.NaT.value).to_numpy()
    return pa.array(pandas.arrays.PeriodArray(values, dtype=dtype).to_timestamp())


def _to_columns(data: object, schema: TableSchema | None) -> tuple[Sequence | None, list[Cells]]:
    """Return the column names of `data`, or None if it has none, and its columns."""
    index = getattr(data, "index", ()) if hasattr(data, "iloc") else ()
    if schema and getattr(data, "ndim", None) == 1 and schema.kinds.keys() & set(index):
        data = data.to_dict()  # type: ignore[attr-defined]  # one row of a pandas frame
    if isinstance(data, Mapping):
        return list(data), list(map(_to_cells, data.values()))
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data.column_names, list(map(_to_cells, data.columns))
    if hasattr(type(data), "collect"):
        raise InputError("The data frame is lazy: call its collect() first.")
    if hasattr(data, "columns"):
        indexer: Any = getattr(data, "iloc", data)
        return list(data.columns), [_to_cells(indexer[:, j]) for j in range(len(data.columns))]
    array = _to_array(data)
    if array.dtype.names:
        return array.dtype.names, [_to_cells(array[name]) for name in array.dtype.names]
    if array.ndim not in (1, 2):
        raise InputError(f"A table must have one row per example; got shape {array.shape}.")
    if array.ndim == 1:  # one column, or one row if the model has several inputs
        array = array[None] if schema and len(schema.layouts[0]) > 1 else array[:, None]
    return None, list(map(_to_cells, array.T))


def _to_array(data: object) -> np.ndarray:
    """Convert `data` to an array, without turning the numbers in a list of mixed types to text."""
    try:
        array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    except ValueError:
        raise InputError("All rows must have the same length.") from None
    return (
        np.array(data, object) if isinstance(data, Sequence) and array.dtype.kind == "U" else array
    )


def _to_cells(values: object) -> Cells:
    dtype = getattr(values, "dtype", None)
    array: Any = getattr(values, "array", values)  # of a pandas series
    if hasattr(values, "to_arrow") and hasattr(values, "to_list"):  # polars
        if str(dtype) in ("Object", "Int128", "UInt128"):  # Arrow has no such types
            return cells.from_objects(values.to_list())
        values = values.to_arrow()
    elif hasattr(dtype, "freq"):  # pandas periods, each read as its start
        values = array.to_timestamp()
    elif hasattr(dtype, "categories"):  # a pandas categorical, whose levels may mix types
        codes = pa.array(array.codes, mask=array.codes < 0)
        values = pa.DictionaryArray.from_arrays(codes, [*map(format_cell, array.categories)])
    elif hasattr(dtype, "na_value") and not hasattr(dtype, "fill_value"):  # pandas extension types
        values = pa.array(values)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if not isinstance(values, pa.Array):
        column = _from_numpy(np.ma.array(_to_array(values), ndmin=1))
        if column.is_time and isinstance(values, np.ndarray):
            # NumPy cannot record a zone, and `Table.columns` holds zoned times so, in UTC.
            return dataclasses.replace(column, dtype=ColumnType("time", has_zone=None))
        return column
    if pa.types.is_dictionary(values.type):
        labels = pa.array(map(format_cell, values.dictionary.to_pylist()), "string")
        column = cells.from_arrow(pa.DictionaryArray.from_arrays(values.indices, labels))
        return dataclasses.replace(column, dtype=ColumnType("category"))
    if values.type in (pa.string(), pa.large_string()):
        return cells.from_arrow(values.dictionary_encode())
    if pa.types.is_integer(values.type):
        return _from_numpy(np.ma.array(values.fill_null(0), mask=np.asarray(values.is_null())))
    column = _from_numpy(np.ma.asarray(values.to_numpy(zero_copy_only=False)))
    if getattr(values.type, "tz", None):
        return dataclasses.replace(column, dtype=ColumnType("time", has_zone=True))
    return column


def _from_numpy(array: np.ma.MaskedArray) -> Cells:
    if array.ndim != 1 or array.dtype.kind == "c":
        actual = f"{array.dtype} of shape {array.shape}"
        raise InputError(f"A column must be a vector of real numbers, text or times; got {actual}.")
    if array.dtype.kind == "M":
        elapsed = array.filled(np.datetime64("NaT", "us")) - np.datetime64(0, "us")
        return cells.from_numbers(elapsed / np.timedelta64(1, "us"), cells.NAIVE_TIME_TYPE)
    if array.dtype.kind == "m":
        seconds = array.filled(np.timedelta64("NaT", "s")) / np.timedelta64(1, "s")
        return cells.from_numbers(seconds, cells.DURATION_TYPE)
    if array.dtype.kind in "ui" and abs(array.filled(0)).max(initial=0) > 2**53:
        return cells.from_objects(array.astype(str).tolist())  # a float would round such ids
    if array.dtype.kind in "uif":
        return cells.from_numbers(np.ma.filled(array.astype(float, copy=False), np.nan))
    return cells.from_objects(array.tolist())
