"""The `jaxnn predict` command."""

import dataclasses
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tyro

from jaxnn.cli.console import Switch, print_notice
from jaxnn.errors import InputError, format_option
from jaxnn.formatting import escape_control_characters, format_list
from jaxnn.storage import table_writer
from jaxnn.storage.table_writer import NamedColumns
from jaxnn.tables.schema import ReadOptions, deduplicate_names

if TYPE_CHECKING:
    from jaxnn.models import Classifier, Regression

_IMAGE_HEADER = ["input", "label", "probability"]


@dataclasses.dataclass(frozen=True)
class PredictCommand:
    """Apply a saved model to tables or images, and print CSV."""

    model: tyro.conf.Positional[Path]
    """A model.npz."""
    inputs: tyro.conf.Positional[tuple[Path, ...]]
    """Tables for a regression model; image files or directories for a classifier."""
    reading: ReadOptions
    out: Path | None = None
    """A .csv or .xlsx file to write instead of standard output."""
    level: float | None = None
    """The nominal coverage of the prediction intervals. Default: 0.9."""
    id: tuple[str, ...] = ()
    """Columns of the table to copy unchanged to the start of the output."""
    explain: Switch = False
    """Add a baseline, and each input's contribution to the prediction."""

    def run(self) -> None:
        if not self.inputs:
            raise InputError("No inputs: after the model, list the tables or images to predict.")
        if self.out:
            table_writer.is_workbook(self.out)  # rejects an unsupported suffix before any work
        from jaxnn import models, runtime

        runtime.initialize_runtime()
        model = models.load(self.model)
        if isinstance(model, models.Classifier):
            columns = self._predict_images(model)
        else:
            columns = _concatenate_rows([self._predict_table(model, path) for path in self.inputs])
        names, arrays = zip(*columns, strict=True)
        columns = list(zip(deduplicate_names(names), arrays, strict=True))
        if not self.out:
            _print_csv(table_writer.format_csv(columns))
        elif self.out.exists() and not _is_prediction_file(self.out, columns):
            raise InputError(f"--out {self.out} exists, and is not a file of such predictions.")
        else:
            table_writer.write_table(self.out, columns)

    def _predict_images(self, model: Classifier) -> NamedColumns:
        for name in "level", "id", "explain", *vars(self.reading):
            config = self.reading if name in vars(self.reading) else self
            if (value := getattr(config, name)) != getattr(type(config), name):
                option = format_option(name, value)
                raise InputError(f"{option} is for tables, but {self.model} is for images.")
        from jaxnn.images.readers.image_files import image_files

        notes: list[str] = []
        paths = []
        for path in self.inputs:
            paths += image_files(path, notes) if path.is_dir() else [str(path)]
        for note in notes:
            print_notice(escape_control_characters(note))
        prediction = model.predict(paths)
        labels = prediction.label.astype(object) if len(model.names) else prediction.label
        probabilities = prediction.probability.astype(str).astype(float)  # without spurious digits
        columns = (np.array(paths, object), labels, probabilities)
        return list(zip(_IMAGE_HEADER, columns, strict=True))

    def _predict_table(self, model: Regression, path: Path) -> NamedColumns:
        from jaxnn.tables.attribution import explain
        from jaxnn.tables.readers.dispatch import read_table

        schema = dataclasses.replace(model.expected, ids=self.id)
        table = read_table(path, expected=schema, **vars(self.reading))
        *estimates, extrapolated = model.predict(table, 0.9 if self.level is None else self.level)
        print_notice(" ".join([f"Read {len(table):,} rows of {path}.", *table.notes]))
        if extrapolated.any():
            cause = format_list(model.unfamiliar(table), 10) or "an unusual combination of values"
            print_notice(f"Extrapolated rows: {extrapolated.sum():,}, because of: {cause}.")

        targets = model.encoding.targets
        names = _make_table_header(targets)
        columns = list(np.stack(estimates, axis=-1).reshape(len(table), -1).T)
        columns.append(extrapolated.astype(int))
        if self.explain:
            baselines, contributions = explain(model, table)
            by_target = contributions.reshape(len(table), -1, len(targets)).T
            for target, baseline, by_input in zip(targets, baselines.flat, by_target, strict=True):
                names.append(f"{target}_baseline")
                names += [f"{target}_from_{column.name}" for column in model.encoding.inputs]
                columns += [np.full(len(table), baseline), *by_input]
        ids = [(name + "_input" * (name in names), values) for name, values in table.ids]
        return [*ids, *zip(names, columns, strict=True)]


def _print_csv(text: str) -> None:
    """Escape control characters for a terminal. A pipe or a file gets `text` as exact UTF-8."""
    if sys.stdout.isatty():
        text = "\n".join(map(escape_control_characters, text.split("\n")))
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    sys.stdout.write(text)


def _concatenate_rows(tables: Sequence[NamedColumns]) -> NamedColumns:
    return [
        (name, np.concatenate([table[index][1] for table in tables]))
        for index, (name, _) in enumerate(tables[0])
    ]


def _is_prediction_file(path: Path, columns: NamedColumns) -> bool:
    """Return whether `path` is empty or has predictions, so that `columns` may replace it."""
    if not path.is_file() or not path.stat().st_size:
        return path.is_file()
    header = table_writer.read_header(path) or []
    new_header = [table_writer.escape_formula(name) for name, _ in columns]
    return header in (new_header, _make_table_header(header[:-1:3]), _IMAGE_HEADER)


def _make_table_header(targets: Sequence[str]) -> list[str]:
    names = [target + suffix for target in targets for suffix in ("", "_low", "_high")]
    return [*names, "extrapolated"]
