"""The command `jaxnn mnist`. It imports JAX only after the flags are validated."""

import dataclasses
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import numpy as np
import tyro

from jaxnn.cli import console
from jaxnn.errors import InputError, validate_range
from jaxnn.formatting import escape_control_characters, format_list
from jaxnn.images import config as image_config
from jaxnn.images.config import BEST_EPOCH_TARGET, FIRST_EPOCH_TARGET, ExperimentConfig
from jaxnn.storage.output_directory import lock_output_directory

if TYPE_CHECKING:
    from jaxnn.images.experiment import Experiment, Result


def _build_flag(option: dataclasses.Field) -> tuple[str, object, None]:
    """Declare `option` with the default None, so that a resumed run can tell that it is unset."""
    default = " ".join(option.default) if isinstance(option.default, tuple) else str(option.default)
    if option.name in image_config.RECIPE_OPTIONS or not default:
        default = "from the recipe"
    flag = tyro.conf.arg(help=option.metadata["help"], help_behavior_hint=f"(default: {default})")
    return option.name, Annotated[cast(type, option.type) | None, flag], None


_Flags: Any = dataclasses.make_dataclass("Flags", map(_build_flag, image_config.OPTIONS))
_Flags.__doc__ = "The experiment, and overrides of its recipe."


@dataclass(frozen=True, kw_only=True)
class HostOptions:
    """To distribute the runs over several processes, start each with the same settings."""

    coordinator: Annotated[str | None, tyro.conf.arg(metavar="HOST:PORT")] = None
    """Address on which process 0 listens."""
    processes: int = 1
    """Number of processes."""
    process: int = 0
    """Index of this process. Process 0 prints and writes the results."""


@dataclass(frozen=True, kw_only=True)
class MnistCommand:
    """Train a mapnet on MNIST or on other images."""

    settings: _Flags
    output: console.OutputOptions
    hosts: HostOptions
    resume: console.Switch = False
    """Continue from the checkpoint in --out."""

    def run(self) -> None:
        """Train, and on process 0, print and write the results."""
        out = self.output.out and self.output.out.expanduser()
        config = ExperimentConfig(out=out, resume=self.resume, no_plots=self.output.no_plots)
        config = config.with_options(vars(self.settings))
        validate_range("--processes", self.hosts.processes, 1)
        validate_range("--process", self.hosts.process, 0, self.hosts.processes - 1)
        if (self.hosts.processes > 1) != (":" in (self.hosts.coordinator or "")):
            raise InputError("--coordinator HOST:PORT and --processes above 1 require each other.")
        if self.hosts.process > 0:
            return self._run_process(config, out)
        with lock_output_directory(out, "mnist", self.resume) as directory:
            return self._run_process(config, directory)

    def _run_process(self, config: ExperimentConfig, root: Path | None) -> None:
        from jaxnn.images.readers.dispatch import load_mnist

        load_images = functools.cache(load_mnist)
        with ThreadPoolExecutor() as executor:  # Fill the cache while JAX is imported.
            executor.submit(load_images, config.data, config.size)
            from jaxnn import runtime
            from jaxnn.images import checkpoint, runner
        if self.hosts.coordinator:
            console.redirect_native_stdout()
        runtime.initialize_runtime(self.hosts.coordinator, self.hosts.processes, self.hosts.process)
        experiments = runner.prepare_experiments(config, root, load_images)
        starts = [item.restored.epoch_count if item.restored else 0 for item in experiments]
        if self.hosts.coordinator:
            fingerprints = list(map(checkpoint.compute_fingerprint, experiments))
            runtime.validate_process_agreement(repr((fingerprints, starts, experiments[0].recipe)))
        if self.hosts.process > 0 or not root:
            runner.run_experiments(experiments, None)
            return

        console.print_notice(_format_setup(experiments[0]))
        if self.resume:
            console.print_notice(f"Resuming after epoch {', '.join(map(str, starts))}.")
        try:
            with console.show_progress("Training") as set_progress:

                def log_epoch(experiment: Experiment, result: Result) -> None:
                    self.output.print_result(_format_epoch(experiment, result))
                    set_progress(result.epoch_count / experiment.recipe.epochs)

                results, failures, report = runner.run_experiments(experiments, root, log_epoch)
        except KeyboardInterrupt:
            console.print_notice(f"To resume: jaxnn mnist --resume --out {root}")
            raise
        lines = [f"{name:9}{message}" for name, message in failures.items()]
        if len(experiments) > 1:
            lines += _format_comparison(json.loads(report)["comparison"])
        else:
            lines += _format_summary(experiments[0], *results.values())
        self.output.print_result("\n".join(lines))
        self.output.print_completion(root, report)


def _format_setup(experiment: Experiment) -> str:
    config = experiment.config
    data = experiment.data
    distortion = experiment.recipe.distortion
    lines = [*data.notes]
    if data.names:
        lines.append(f"Classes: {format_list(data.names, 12)}.")
    lines += experiment.net.describe_uncovered_inputs()
    if distortion and experiment.recipe.distort:
        domain = "handwriting" if distortion.elastic else "photographs"
        flips = "with" if distortion.mirror else "without"
        lines.append(f"Augmentation for {domain}, {flips} horizontal flips.")
    preset = image_config.RECIPES[config.recipe]
    is_modified = config.learning_rate or config.override_recipe(preset) != preset
    suffix = ", modified" if is_modified else ""
    lines.append(
        f"Recipe {config.recipe}{suffix}: {experiment.net.parameter_count:,} parameters, "
        f"{len(data.train_labels):,} training images, {len(data.test_labels):,} "
        f"{'validation' if experiment.validation_size else 'test'} images."
    )
    return "\n".join(map(escape_control_characters, lines))


def _format_epoch(experiment: Experiment, result: Result) -> str:
    counts = np.where(result.diverged, "-", result.wrong[:, -1].astype(str))
    line = f"{result.rule:9}" if experiment.config.is_comparison else ""
    line += f"epoch {result.epoch_count:2}: {' '.join(map('{:>4}'.format, counts))} misclassified"
    line += f"   loss {result.loss[~result.diverged, -1].mean():.4f}   {result.seconds:.1f} s"
    if result.rule not in ("backprop", "autodiff"):
        angles = result.angles[~result.diverged, -1].mean(0)
        line += "   angles " + " ".join(f"{angle:.0f}°" for angle in angles)
    return line


def _format_comparison(rows: list[dict[str, Any]]) -> list[str]:
    lines = [f"\n{'rule':9}{'rate':>8}{'error':>9}{'seconds':>17}   angle and dead units by layer"]
    for row in rows:
        std = "" if row["deviation"] is None else f" ± {100 * row['deviation']:.2f}"
        layers = map("{:3.0f}° {:3.0%}".format, row["angles"], row["dead"], strict=True)
        line = f"{row['rule']:9}{row['rate']:8g}{row['error']:9.2%}{std:9}{row['seconds']:8.0f}"
        lines.append("   ".join([line, *layers]))
    return lines


def _format_summary(experiment: Experiment, result: Result) -> list[str]:
    first, final = result.wrong[:, [0, -1]].T
    best = result.wrong.min(1)
    lines = ["run      rate  seed  epoch 1    best final"]
    for run, (rate, seed) in enumerate(zip(result.rates, result.seeds, strict=True)):
        counts = f"{first[run]:8} {best[run]:7} {final[run]:5}"
        if result.diverged[run]:
            counts = f" diverged in epoch {np.isnan(result.loss[run]).argmax() + 1}: excluded"
        lines.append(f"{run:3} {rate:9g} {seed:5} {counts}")
    total = len(experiment.data.test_labels)
    for rate in np.unique(result.rates[~result.diverged]):
        runs = (result.rates == rate) & ~result.diverged
        mean = final[runs].mean()
        count = f"{mean:.1f} ± {final[runs].std(ddof=1):.1f}" if runs.sum() > 1 else f"{mean:.0f}"
        lines.append(f"Rate {rate:g}: {count} of {total:,} misclassified ({mean / total:.2%}).")
        if experiment.is_reference_setup:
            lines.append(
                f"Course targets: {sum(first[runs] <= FIRST_EPOCH_TARGET)} of {sum(runs)} runs had "
                f"at most {FIRST_EPOCH_TARGET} in epoch 1, and "
                f"{sum(best[runs] < BEST_EPOCH_TARGET)} under {BEST_EPOCH_TARGET} at best."
            )
    return lines
