"""The exception and the warning about a user's input, and helpers for their messages."""

import contextlib
import os
import shlex
import warnings
from collections.abc import Iterator

# Not a context variable: the worker threads of a command must see it too.
_is_flag_syntax = False


class InputError(ValueError):
    """An invalid argument, flag or file. The message names the cause and the fix."""


class ExclusionWarning(UserWarning):
    """Some rows, columns, values or files of the input were not used."""


def warn_excluded(note: str) -> None:
    """Issue `note` as an `ExclusionWarning`, attributed to the first caller outside jaxnn."""
    warnings.warn(note, ExclusionWarning, skip_file_prefixes=(os.path.dirname(__file__),))


@contextlib.contextmanager
def use_flag_syntax(enabled: bool = True) -> Iterator[None]:
    """Make `format_option` spell options as command-line flags, if `enabled`."""
    global _is_flag_syntax
    previous = _is_flag_syntax
    _is_flag_syntax = enabled
    try:
        yield
    finally:
        _is_flag_syntax = previous


def is_flag_syntax() -> bool:
    """Return whether `format_option` spells options as command-line flags."""
    return _is_flag_syntax


def format_option(name: str, value: object = None, *, flag: str | None = None) -> str:
    """Spell an option as the user would type it: a keyword in Python, a flag in the CLI.

    Args:
        name: The Python keyword.
        value: The value to show, or None for the name alone.
        flag: The name of the flag, if it differs from `name`.

    >>> format_option("date_order", "dmy")
    "date_order='dmy'"
    >>> with use_flag_syntax():
    ...     format_option("date_order", "dmy"), format_option("header", False)
    ('--date-order dmy', '--no-header')
    """
    if not _is_flag_syntax:
        return f"`{name}`" if value is None else f"{name}={value!r}"
    flag = (flag or name).replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    values = value if isinstance(value, list | tuple) else [value]
    return shlex.join([f"--{flag}", *map(str, values)])


def validate_range(
    label: str, value: float | None, minimum: float, maximum: float = 2**31 - 1
) -> None:
    """Raise `InputError` unless `value` is None or lies in [`minimum`, `maximum`].

    `label` names the value in the message. For an option, it is `format_option(name)`.
    """
    if value is not None and not minimum <= value <= maximum:
        raise InputError(f"{label} must be from {minimum:,} to {maximum:,}; got {value}.")
