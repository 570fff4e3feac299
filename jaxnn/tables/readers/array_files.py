"""Convert the named variables of a .mat or .npz file to a table."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from jaxnn.errors import InputError
from jaxnn.formatting import format_list
from jaxnn.tables.readers.dataframe import as_table
from jaxnn.tables.schema import ReadOptions, Table, TableSchema, deduplicate_names

_OBJECT_HINT = "Python objects and MATLAB tables or strings are unreadable; use writetable or CSV."


def convert_variables(
    variables: Mapping[str, object], options: ReadOptions, schema: TableSchema | None
) -> Table:
    """Convert the `variables` that have one entry per example to columns: y, or X1, X2, …"""
    matrices = {name: _to_matrix(value) for name, value in variables.items()}
    arrays = {name: array for name, array in matrices.items() if array is not None}
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "buif"}
    if not numeric:
        raise InputError(f"No variable is numeric: {format_list(variables)}. {_OBJECT_HINT}")
    target = next((name for name in numeric if name.lower() in ("y", "target")), "")
    count = _count_examples(numeric, target, schema)
    is_transposed = bool(target) and len(numeric[target]) != count
    text_sizes = {name: array.size for name, array in arrays.items() if name not in numeric}

    names: list[str] = []
    columns: list[np.ndarray] = []
    targets: tuple[str, ...] = ()
    used = set()
    for name, array in sorted(arrays.items(), key=lambda item: item[0] == target):  # y is last
        if count not in array.shape:
            continue
        if len(array) != count or (is_transposed and array.shape[1] == count):
            array = array.T
        width = array.shape[1]
        labels = [f"{name}{j + 1}" for j in range(width)] if width > 1 else [name]
        label_variables = [key for key, size in text_sizes.items() if size == width != count]
        if len(label_variables) == 1 and width > 1:  # a list of column names
            labels = arrays[label_variables[0]].ravel().tolist()
            used.add(label_variables[0])
        if name == target:
            targets = tuple(labels)
        names += labels
        columns += list(array.T)
        used.add(name)

    # A single matrix is matched by position, unless it has the name of a required column.
    if schema and len(numeric) == 1 and not set(schema.kinds) & {*names, *numeric}:
        names = list(schema.get_layout(len(names)))
    table = as_table(dict(zip(deduplicate_names(names), columns, strict=True)), options, schema)
    notes = []
    if unused := [name for name in variables if name not in used]:
        hint = f" {_OBJECT_HINT}" if any(value is None for value in variables.values()) else ""
        notes = [f"Skipped variables without one value per example: {format_list(unused)}.{hint}"]
    return dataclasses.replace(table, notes=(*notes, *table.notes), default_targets=targets)


def _count_examples(arrays: dict[str, np.ndarray], target: str, schema: TableSchema | None) -> int:
    """Return the length of the axis that `target` shares with the inputs, or the longest one."""
    inputs = [array for name, array in arrays.items() if name != target] or [arrays[target]]
    shape = max(inputs, key=np.size).shape
    if target:
        count = max(set(arrays[target].shape) & set(shape), default=0)
        if not count or (count == 1 and not schema):
            raise InputError(f"{target} has shape {arrays[target].shape}, but the inputs {shape}.")
        return count
    if schema and len(arrays) == 1:
        if shape[0] == shape[1] > 1:
            raise InputError("A square matrix could have examples in rows or columns: add a y.")
        for count, width in shape, shape[::-1]:
            if width in map(len, schema.layouts):
                return count
    return max(shape)


def _to_matrix(value: object) -> np.ndarray | None:
    """Return `value` as a 2-D array of numbers or text, or None if it is, say, a struct."""
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    is_text = (hasattr(cell, "dtype") and cell.dtype.kind == "U" for cell in array.flat)
    if array.dtype == object and all(is_text):  # a MATLAB cell array
        array = np.array(["".join(cell.flat) for cell in array.flat]).reshape(array.shape)
    if array.dtype.kind not in "buifUS" or array.ndim > 2 or not array.size:
        return None
    return array.reshape(-1, 1) if array.ndim < 2 else array
