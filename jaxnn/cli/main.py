"""The entry point: parse the arguments, run a command, and report invalid input."""

import _thread
import atexit
import dataclasses
import gc
import io
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

import tyro

from jaxnn.cli.console import discard_output, print_notice
from jaxnn.cli.mnist import MnistCommand
from jaxnn.cli.predict import PredictCommand
from jaxnn.cli.regress import RegressCommand
from jaxnn.config import get_item_type
from jaxnn.errors import ExclusionWarning, InputError, use_flag_syntax

_FILE_NAME = re.compile(
    r".+\.(csv|tsv|txt|dat|data|gz|xlsx|xlsm|xlsb|xls|ods|parquet|pq|mat|npz|png|jpe?g)|/dev/.+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ExportCommand:
    """Write a saved model for MATLAB or Octave."""

    model: tyro.conf.Positional[Path]
    """A model.npz."""
    file: tyro.conf.Positional[Path]
    """FILE.mat for the parameters, or FILE.m for a stand-alone regression function."""

    def run(self) -> None:
        from jaxnn.models import export, load

        export(self.file, load(self.model))


COMMANDS: dict[str, Any] = {
    "mnist": MnistCommand,
    "regress": RegressCommand,
    "predict": PredictCommand,
    "export": ExportCommand,
}


def main() -> None:
    """Run the command in `sys.argv`. Invalid input gives exit status 2."""
    gc.set_threshold(100_000)  # importing and tracing allocate many objects, but little garbage
    sys.unraisablehook = _handle_unraisable_exception
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals without ± or °
    try:
        # Commands print their notes, so the warnings would be duplicates.
        with use_flag_syntax(), warnings.catch_warnings(action="ignore", category=ExclusionWarning):
            _run_command(sys.argv[1:])
        sys.stdout.flush()
        atexit.register(gc.freeze)  # skips a full garbage collection at exit
    except BrokenPipeError:
        discard_output(sys.stdout)
        sys.exit(141)
    except (InputError, OSError, MemoryError) as error:
        print_notice(f"jaxnn: {_format_error(error)}")
        sys.exit(2)
    except KeyboardInterrupt:
        print_notice("Interrupted.")
        sys.exit(130)


def _run_command(arguments: list[str]) -> None:
    if arguments and arguments[0] in COMMANDS:
        arguments = merge_list_flags(arguments, COMMANDS[arguments[0]])
    command = tyro.extras.subcommand_cli_from_dict(
        COMMANDS,
        args=arguments,
        prog="jaxnn",
        description="Train mapnets on images, and fit small networks to tables.",
        config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
    )
    command.run()


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"The input is too large for this machine's memory. {error}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _handle_unraisable_exception(unraisable: sys.UnraisableHookArgs) -> None:
    """Raise again a Ctrl-C that Python discarded during JAX's garbage collection callback."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(unraisable)


def merge_list_flags(arguments: list[str], command_class: type) -> list[str]:
    """Reorder `arguments` so that each list flag occurs once, at the end, with all its values."""
    list_flags = set(_find_list_flags(command_class))
    values_by_flag: dict[str, list[str]] = {}
    result = []
    open_flag = None  # the list flag that takes the next value
    is_first_value = False
    for argument in arguments:
        name, equals, value = argument.partition("=")
        flag = name.replace("_", "-")
        if flag in list_flags:
            values_by_flag.setdefault(flag, []).extend([value] if equals else [])
            open_flag = None if equals else flag
            is_first_value = True
        elif open_flag and _is_list_value(argument, open_flag, is_first_value):
            values_by_flag[open_flag].append(argument)
            is_first_value = False
        else:
            open_flag = None
            result.append(argument)
    for flag, values in values_by_flag.items():
        result += [flag, *values]
    return result


def _is_list_value(argument: str, flag: str, is_first_value: bool) -> bool:
    if argument.startswith("--") or argument == "-h":
        return False
    if _FILE_NAME.fullmatch(argument):
        return is_first_value and not os.path.exists(argument)
    if not is_first_value and os.path.exists(argument) and not os.path.isdir(argument):
        raise InputError(
            f"{argument} is a file, but follows {flag}. Put the file before the flags. "
            f"If it is a value, write {flag}={argument}."
        )
    return True


def _find_list_flags(config_class: type) -> Iterator[str]:
    annotations = get_type_hints(config_class)
    for field in dataclasses.fields(config_class):
        if dataclasses.is_dataclass(annotations[field.name]):
            yield from _find_list_flags(annotations[field.name])
        elif get_item_type(annotations[field.name]):
            yield "--" + field.name.replace("_", "-")
