"""The `jaxnn regress` command."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from jaxnn.cli.console import OutputOptions, print_notice, show_progress
from jaxnn.storage.output_directory import lock_output_directory, validate_writable
from jaxnn.tables.fitting.config import FitConfig
from jaxnn.tables.reports.text import format_notes, format_report
from jaxnn.tables.schema import ReadOptions


@dataclass(frozen=True)
class RegressCommand:
    """Fit a model to a table, validate it, and save it."""

    settings: FitConfig
    reading: ReadOptions
    output: OutputOptions
    table: tyro.conf.Positional[Path | None] = None
    """Text, .gz, .xlsx, .xls, .ods, .parquet, .mat or .npz. Default: the bundled concrete table."""
    target: tuple[str, ...] = ()
    """The columns to predict, by name or by number from 1."""
    test: Path | None = None
    """A separate table on which to score the fitted model."""

    def run(self) -> None:
        plots = not self.output.no_plots
        with lock_output_directory(self.output.out, "regress", plots=plots) as directory:
            summary, report_json = self._fit_and_save(directory)
        self.output.print_result(summary)
        self.output.print_completion(directory, report_json)

    def _fit_and_save(self, directory: Path) -> tuple[str, str]:
        """Write all files to `directory`. Return the terminal summary and the JSON report."""
        from jaxnn.tables.fitting.dataset import build_dataset
        from jaxnn.tables.readers.dispatch import BUNDLED_TABLE, BUNDLED_TARGET, read_table

        targets = self.target or (() if self.table else (BUNDLED_TARGET,))
        y = targets[0] if len(targets) == 1 else targets or None
        table = read_table(self.table or BUNDLED_TABLE, **vars(self.reading))
        dataset = build_dataset(table, y, self.settings, ReadOptions())
        print_notice(format_notes(dataset.notes))

        from jaxnn import models, runtime
        from jaxnn.tables.fitting.evaluation import get_test_targets, score_table
        from jaxnn.tables.fitting.pipeline import fit_dataset
        from jaxnn.tables.reports.writer import write_report_files

        if self.test:  # validate it first, so that an error in it wastes no training
            is_same_format = self.table and self.table.suffix == self.test.suffix
            options = vars(self.reading) | {"skip": ()} if is_same_format else {}
            test_table = read_table(self.test, expected=dataset.test_schema, **options)
            get_test_targets(test_table, dataset.targets)

        runtime.initialize_runtime()
        with show_progress("Fitting") as progress:
            model = fit_dataset(dataset, self.settings, progress)
        validate_writable(directory, ["model.npz"])  # it may have appeared during the fit
        models.save(directory / "model.npz", model)

        source = {"table": self.table or BUNDLED_TABLE.name, "reading": vars(self.reading)}
        test_scores = score_table(model, test_table) if self.test else None
        report = {**source, **model.report, "test": test_scores}
        report_json = write_report_files(directory, model, report, not self.output.no_plots)
        return format_report(report), report_json
