"""Read pixel CSVs: one image per row, with its label in the first or the last column."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxnn.arrays import subsample_rows
from jaxnn.errors import InputError
from jaxnn.images.readers.image_set import ImageSet, build_image_set
from jaxnn.images.readers.layout import infer_square_shape
from jaxnn.tables.schema import ColumnType, Table, TableSchema

_LABEL = re.compile(r"labels?|class(es)?|digit|letter|character|category|target|y", re.I)
_ID = re.compile(r"(image|img|row)?_?(id|index)|(file|image)_?(name|path)?|path|unnamed.*", re.I)


def select_tables(paths: list[Path]) -> list[Path]:
    """Return the only table in `paths`, or those with "train" and "test" or "val" in the name."""
    train = [path for path in paths if "train" in path.name.lower()]
    others = [path for path in paths if path not in train]
    test = [path for path in others if "test" in path.name.lower()]
    test = test or [path for path in others if "val" in path.name.lower()]
    if len(train or paths) > 1 or len(test) > 1:
        raise InputError(f"{paths[0].parent} has {len(paths)} tables: keep one train and one test.")
    return train + test if train else paths


def read_pixel_tables(train_path: Path, test_path: Path | None = None) -> ImageSet:
    """Read the table at `train_path`, and that at `test_path` if it has labels."""
    notes: list[str] = []
    columns = _read_columns(train_path, notes)
    label = _find_label_column(columns, train_path)
    arrays = _to_arrays(columns, label, str(train_path))
    test_columns = _read_columns(test_path, notes) if test_path else {}
    if test_path and len(test_columns) == len(columns) - 1:
        notes.append(f"Excluded {test_path.name}: it has no labels.")
    elif test_path:
        if test_columns.keys() == columns.keys():
            test_columns = {name: test_columns[name] for name in columns}
        else:
            label = _find_label_column(test_columns, test_path)
        arrays |= _to_arrays(test_columns, label, f"the test table {test_path}")
    data = build_image_set(arrays, notes=notes)
    is_emnist = train_path.name.lower().startswith("emnist")  # stored column by column
    return data.transpose_images() if is_emnist else data


def _to_arrays(columns: dict[str, np.ndarray], label: str, source: str) -> dict[str, np.ndarray]:
    """Return the pixels and the labels in `columns`, keyed as `build_image_set` expects."""
    pixels = {name: values for name, values in columns.items() if name != label}
    for name, values in pixels.items():
        if values.dtype != float or np.isnan(values).any():
            raise InputError(f"The pixel column {name} of {source} has text or missing values.")
    images = np.array(list(pixels.values()), np.float32).T
    return {source: images, f"Column {label} of {source}": columns[label]}


def _read_columns(path: Path, notes: list[str]) -> dict[str, np.ndarray]:
    """Read the table at `path`, without summary rows, or a first column that is a row id."""
    from jaxnn.tables.readers.summary_rows import find_summary_rows

    table = _read_table(path)
    notes += table.notes
    columns = dict(table.columns)
    # The first pixels are often constant, and would match any summary, so test the most varied.
    by_variety = sorted(columns.values(), key=lambda values: -len(set(subsample_rows(values, 100))))
    if rows := find_summary_rows([values for values in by_variety if values.dtype.kind in "fO"]):
        notes.append(f"Excluded summary rows of {path.name}, such as totals: {len(rows):,}.")
        columns = {name: np.delete(values, rows) for name, values in columns.items()}
    name, values = next(iter(columns.items()))
    if rows:
        with contextlib.suppress(ValueError):  # a word such as "Total" made this column text
            columns[name] = values.astype(float)
    can_be_id = _ID.fullmatch(name) or infer_square_shape(len(columns) - 2)
    if can_be_id and len(set(values)) == len(values):
        del columns[name]
    return columns


def _read_table(path: Path) -> Table:
    """Read all rows at `path`. Class names such as NA or 10k stay as they are written."""
    from jaxnn.tables.readers.dispatch import read_table

    try:
        table = read_table(path, totals=False, na="none")
    except InputError:
        with contextlib.suppress(InputError):  # 0, 1, 2, … is ambiguous, but here a header
            table = read_table(path, totals=False, na="none", header=True)
            if set(table.columns) >= set(map(str, range(1, len(table.columns) - 2))):
                return table
        with contextlib.suppress(InputError):  # a last row has a word such as "Total"
            table = read_table(path, na="none", text=1)
            if all(map(str.isdecimal, next(iter(table.columns.values()))[:-1])):
                return table
        raise
    for name, kind in table.kinds.items():
        if (
            kind.unit
            or kind.name == "time"
            or (kind.name == "category" and "" in table.columns[name])
        ):
            kinds = table.kinds | {name: ColumnType("category")}
            schema = TableSchema(
                kinds=kinds, layouts=[table.order], keep_all_rows=False, ids=[name]
            )
            written = read_table(path, expected=schema, totals=False, header=table.has_header)
            return replace(table, columns=table.columns | dict(written.ids))
    return table


def _find_label_column(columns: dict[str, np.ndarray], path: Path) -> str:
    names = list(columns)
    if len(names) < 5 or not infer_square_shape(len(names) - 1):
        raise InputError(f"{path} has {len(names):,} columns, not 1 label and n×n or n×n×3 pixels.")
    for name in names:
        if _LABEL.fullmatch(name) or columns[name].dtype == object:
            return name
    first_score = _score_label_column(columns[names[0]], columns[names[1]])
    last_score = _score_label_column(columns[names[-1]], columns[names[-2]])
    if max(first_score, last_score) <= 1.5 * min(first_score, last_score):
        raise InputError(f"The label column of {path} could be first or last: name it 'label'.")
    return names[0] if first_score > last_score else names[-1]


def _score_label_column(values: np.ndarray, neighbour: np.ndarray) -> float:
    """Score `values` low if they are pixels: similar to `neighbour`, or nearly constant."""
    diversity = 1 - np.unique(values, return_counts=True)[1].max() / len(values)
    score = (values % 1 == 0).all() * diversity * abs(values - neighbour).mean()
    return score / (values.std() + neighbour.std() + 1e-30)
