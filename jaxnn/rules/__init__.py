"""Learning rules: each is a `Learner` in a module of the same name. Start at `learner.py`.

This module imports no JAX, so that the command line can list the names without delay.
"""

import importlib
from typing import TYPE_CHECKING, Literal, get_args

from jaxnn.errors import InputError

if TYPE_CHECKING:
    from jaxnn.rules.learner import Learner

Name = Literal["backprop", "autodiff", "fa", "dfa", "kp", "sign", "local", "dtp", "pc"]
NAMES: tuple[str, ...] = get_args(Name)


def get_rule(name: str) -> Learner:
    """Import and return the built-in rule `name`."""
    if name not in NAMES:
        raise InputError(f"There is no rule {name!r}. Pass a Learner, or {', '.join(NAMES)}.")
    return getattr(importlib.import_module(f"{__name__}.{name}"), name)
