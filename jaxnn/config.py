"""Build and validate config dataclasses, whose fields are both keywords and CLI flags."""

import dataclasses
import inspect
import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Literal, Union, get_args, get_origin

import numpy as np

from jaxnn.errors import InputError, format_option

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_ACCEPTED_TYPES: dict[object, type | UnionType] = {
    NoneType: NoneType,
    int: Integral,
    float: Real,
    str: str,
    Path: str | os.PathLike,
}


def build_config[T: DataclassInstance](
    config_class: type[T], keywords: Mapping[str, object], other_names: Iterable[str] = ()
) -> T:
    """Construct `config_class` from `keywords`. A scalar is accepted for a tuple field.

    `other_names` are the caller's own keywords, for the message about an unknown one.
    """
    fields = {field.name: field for field in dataclasses.fields(config_class)}
    values = {}
    for name, value in keywords.items():
        if name not in fields:
            names = ", ".join(dict.fromkeys([*other_names, *fields]))
            raise InputError(f"Unknown option {name!r}. The options are: {names}.")
        if value is not None or not get_item_type(fields[name].type):
            values[name] = _convert_value(value, fields[name].type)
    config = config_class(**values)
    validate_choices(config)
    return config


def validate_choices(config: DataclassInstance) -> None:
    """Raise `InputError` if a field of `config` has a value that its annotation excludes."""
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        option = format_option(field.name)
        if value is None and field.default is None:
            continue
        if not _matches_type(value, field.type):
            expected = inspect.formatannotation(field.type)
            raise InputError(f"{option} must be {expected}; got {type(value).__name__} {value!r}.")
        choices = _find_type_arguments(field.type, Literal)
        if choices and value not in choices:
            expected = ", ".join(map(repr, choices))
            raise InputError(f"{option} must be one of {expected}; got {value!r}.")


def get_item_type(annotation: object) -> object:
    """Return the item type of a tuple `annotation`, optional or not. Otherwise return None."""
    return next(iter(_find_type_arguments(annotation, tuple)), None)


def _convert_value(value: object, annotation: object) -> object:
    """Convert arrays to Python values, collections to tuples, and numbers to expected strings."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if item_type := get_item_type(annotation):
        items = list(value) if isinstance(value, Iterable) and _is_collection(value) else [value]
        if get_item_type(item_type) and items and not any(map(_is_collection, items)):
            items = [items]  # one row of a tuple of tuples
        return tuple(_convert_value(item, item_type) for item in items)
    is_text = annotation in (str, str | None)  # such as a column, which a number may identify
    return str(value) if is_text and _matches_type(value, float) else value


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _matches_type(value: object, annotation: object) -> bool:
    """Like `isinstance`, but an int is a float, a bool is no number, and a Literal is any str."""
    origin = get_origin(annotation)
    types = get_args(annotation)
    if origin is Union:
        return any(_matches_type(value, member) for member in types)
    if origin is tuple:
        if not isinstance(value, tuple | list):
            return False
        types = types[:1] * len(value) if ... in types else types
        return len(value) == len(types) and all(map(_matches_type, value, types, strict=True))
    if annotation is bool or isinstance(value, bool):
        return annotation is bool and isinstance(value, bool | np.bool_)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return isinstance(value, annotation)
    return isinstance(value, str if origin is Literal else _ACCEPTED_TYPES.get(annotation, object))


def _find_type_arguments(annotation: object, origin: object) -> tuple[object, ...]:
    members = get_args(annotation) if get_origin(annotation) is Union else [annotation]
    return next((get_args(member) for member in members if get_origin(member) is origin), ())
