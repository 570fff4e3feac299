"""Run experiments, and read and write their output directory.

In a comparison of rules, each rule has a subdirectory, and the summary goes above those.
"""

import dataclasses
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from jaxnn.errors import InputError, format_option
from jaxnn.images import building, checkpoint
from jaxnn.images.config import OPTIONS, ExperimentConfig
from jaxnn.images.experiment import Experiment, Result, initialize_runs, make_models, train_epochs
from jaxnn.images.readers.dispatch import ImageSet, load_mnist
from jaxnn.images.serialization import serialize_classifier
from jaxnn.storage import npz, output_directory as output
from jaxnn.storage.output_directory import CHECKPOINT

type Callback = Callable[[Experiment, Result], None]
_FIGURES = ["learning_curve", "fields", "responses", "confusion", "wrong_guesses"]


def prepare_experiments(
    config: ExperimentConfig, root: Path | None, load_images: Callable[..., ImageSet] = load_mnist
) -> list[Experiment]:
    """Build an experiment per rule of `config`. On resume, read the checkpoints in `root`."""
    if config.resume and root and (root / CHECKPOINT).exists():
        config = checkpoint.restore_config(root / CHECKPOINT, config)
    elif config.resume and not (config.custom or config.explicit_options):
        raise InputError(f"{root} has no checkpoint: omit {format_option('resume', True)}.")
    data = config.custom.get("data") or load_images(config.data, config.size)
    experiments = [building.build_experiment(config, data, name) for name in config.rule]
    for index, experiment in enumerate(experiments):
        path = root and _get_directory(root, experiment) / CHECKPOINT
        if config.resume and path and path.exists():
            restored = checkpoint.restore_result(path, experiment)
            experiments[index] = dataclasses.replace(experiment, restored=restored)
    return experiments


def run_experiments(
    experiments: list[Experiment], root: Path | None, callback: Callback = lambda *_: None
) -> tuple[dict[str, Result], dict[str, str], str]:
    """Train `experiments`, call `callback` after each epoch, and write to `root`, if not None.

    The caller locks `root`. Return the results and error messages by rule, and the JSON report.
    """
    results = {}
    failures = {}
    with ExitStack() as locks:
        if root:
            _lock_directories(root, experiments, locks)
        for experiment in experiments:
            result = experiment.restored
            epochs = _train_and_save(experiment, root) if root else train_epochs(experiment)
            try:
                for result in epochs:
                    callback(experiment, result)
            except InputError as error:  # The other rules continue.
                failures[experiment.rule.name] = str(error)
            if result and experiment.rule.name not in failures:
                results[experiment.rule.name] = result
    if not results:
        if root and len(experiments) > 1 and not any(root.glob(f"*/{CHECKPOINT}")):
            (root / CHECKPOINT).unlink()
        raise InputError(failures[experiments[0].rule.name])
    if root and len(experiments) > 1:
        _write_comparison(root, experiments[0], results, failures)
    return results, failures, (root / "report.json").read_text().rstrip() if root else ""


def _lock_directories(root: Path, experiments: list[Experiment], locks: ExitStack) -> None:
    """Before any training, lock the subdirectories and reject files that would be overwritten."""
    config = experiments[0].config
    directories = [_get_directory(root, experiment) for experiment in experiments]
    if len({path.name.casefold() for path in directories}) < len(directories):
        raise InputError(f"The names in {format_option('rule', config.rule)} share a directory.")
    for directory, experiment in zip(directories, experiments, strict=True):
        if config.is_comparison:
            locks.enter_context(output.lock_output_directory(directory, "mnist", config.resume))
        names = _list_models("initial", experiment) + _list_models("model", experiment)
        output.validate_writable(directory, names + _list_reports(config, _FIGURES))
    if config.is_comparison:
        output.validate_writable(root, _list_reports(config, ["learning_curve"]))
        checkpoint.save_checkpoint(root, checkpoint.build_header(config), None, [])


def _train_and_save(experiment: Experiment, root: Path) -> Iterator[Result]:
    """Yield the result of each epoch once it is saved. After the last, write the final files."""
    directory = _get_directory(root, experiment)
    initial_names = _list_models("initial", experiment)
    header = checkpoint.build_header(experiment.config, experiment)
    result = experiment.restored
    checkpoint.save_checkpoint(directory, header, result, [])
    try:
        for result in train_epochs(experiment):
            if result.epoch_count == 1:
                checkpoint.save_checkpoint(directory, header, None, initial_names)
                models = make_models(experiment, initialize_runs(experiment)[0])
                for name, model in zip(initial_names, models, strict=True):
                    npz.write_container(directory / name, *serialize_classifier(model))
            checkpoint.save_checkpoint(directory, header, result, [])
            yield result
    except InputError:
        if not result:  # Options that fail in the first epoch are not worth resuming.
            (directory / CHECKPOINT).unlink()
        raise

    assert result
    model_names = _list_models("model", experiment)
    names = model_names + _list_reports(experiment.config, _FIGURES)
    checkpoint.save_checkpoint(directory, header, result, names)
    for run in np.flatnonzero(~result.diverged):
        npz.write_container(directory / model_names[run], *serialize_classifier(result.models[run]))
    output.write_report_json(directory, _build_report(experiment, result))
    if not experiment.config.no_plots:
        from jaxnn.images.pictures import plot_result

        initial = make_models(experiment, initialize_runs(experiment)[0])[result.diverged.argmin()]
        output.write_figures(directory, plot_result(experiment, result, initial.params))


def _write_comparison(root: Path, experiment: Experiment, results: dict, failures: dict) -> None:
    names = _list_reports(experiment.config, ["learning_curve"])
    checkpoint.save_checkpoint(root, checkpoint.build_header(experiment.config), None, names)
    rows = [row for result in results.values() for row in _summarize_runs(experiment, result)]
    reports = {name: _build_report(experiment, result) for name, result in results.items()}
    output.write_report_json(root, {"comparison": rows, "failed": failures, "rules": reports})
    if not experiment.config.no_plots:
        from jaxnn.images.pictures import plot_curves

        output.write_figures(root, {"learning_curve": plot_curves(experiment, [*results.values()])})


def _summarize_runs(experiment: Experiment, result: Result) -> Iterator[dict[str, object]]:
    """Yield a row per learning rate of `result`, excluding the diverged runs."""
    for runs in np.arange(len(result.seeds)).reshape(-1, experiment.config.runs):
        runs = runs[~result.diverged[runs]]
        error_rates = result.wrong[runs, -1] / result.example_count
        if len(runs):
            yield {
                "rule": result.rule,
                "rate": result.rates[runs[0]],
                "error": error_rates.mean(),
                "deviation": error_rates.std(ddof=1) if len(runs) > 1 else None,
                "wrong": result.wrong[runs, -1],
                "angles": result.angles[runs, -1, :-1].mean(0),
                "dead": result.dead[runs, -1, :-1].mean(0),
                "seconds": result.seconds,
            }


def _build_report(experiment: Experiment, result: Result) -> dict[str, object]:
    config = experiment.config
    values = vars(config) | dict(config.explicit_options)
    settings = {option.name: values.get(option.name) for option in OPTIONS}
    settings |= {"rule": result.rule, "optimizer": experiment.recipe.optimizer}
    settings |= {name: "own" for name in ("recipe", "optimizer") if name in config.custom}
    return {
        "settings": settings,
        "given_in_python": list(config.custom),
        "recipe": experiment.describe_recipe(),
        "notes": [*experiment.data.notes, *experiment.net.describe_uncovered_inputs()],
        "classes": experiment.data.names or list(range(experiment.net.shapes[-1][0])),
        "parameters": experiment.net.parameter_count,
        "trained_on": len(experiment.data.train_labels),
        "counted_on": result.split,
        "counted": result.example_count,
        "learning_rates": result.rates,
        **{key: getattr(result, key) for key in ("seeds", "diverged", "wrong", "loss", "angles")},
        "dead": result.dead[:, -1, :-1],
        "seconds": result.seconds,
    }


def _get_directory(root: Path, experiment: Experiment) -> Path:
    subdirectory = re.sub(r"\W", "_", experiment.rule.name)
    return root / subdirectory if experiment.config.is_comparison else root


def _list_models(stem: str, experiment: Experiment) -> list[str]:
    run_count = len(experiment.seeds)
    return [f"{stem}-{run}.npz" for run in range(run_count)] if run_count > 1 else [f"{stem}.npz"]


def _list_reports(config: ExperimentConfig, figures: list[str]) -> list[str]:
    return ["report.json", *(f"{name}.png" for name in figures if not config.no_plots)]
