"""Identify a function by what it computes, including the variables that it closes over.

JAX caches a trace by the identity of the function. In a sweep over a variable that `prepare`
or a loss reads, every call of `train` would therefore use the variable's first value.
"""

import dataclasses
import functools
import gc
import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator

import jax
import numpy as np
import optax
from chex import ArrayTree
from jax import Array
from jax.extend import core

from jaxnn.networks import Params
from jaxnn.networks.parameters import is_key
from jaxnn.training.optimizers import compute_updates, resolve_optimizer
from jaxnn.training.step import Trainer


@dataclasses.dataclass(frozen=True)
class Call:
    """`function(*args)` runs the code of `owner`. Only the shapes and dtypes of `args` matter."""

    owner: Hashable
    function: Callable[..., ArrayTree]
    args: tuple[ArrayTree, ...]

    @property
    def has_user_code(self) -> bool:
        return _contains_user_code(self.owner, set())

    def compute_digest(self) -> str:
        """Hash the program that the call traces to now. The result is stable across processes."""
        traced = jax.jit(lambda *args: self.function(*args)).trace(*self.args)  # a new trace
        digest = hashlib.sha256(traced.lower().as_text().encode())
        for constant in _iter_constants(traced.jaxpr):  # the text omits large ones
            digest.update(np.asarray(constant).tobytes())
        return digest.hexdigest()[:16]


def list_calls(trainer: Trainer, run: ArrayTree, x: ArrayTree, y: ArrayTree) -> dict[str, Call]:
    """Return a call of each function of `trainer`, on one `run` (params, key, rate) and batch."""
    params, key, rate = run
    loss = trainer.loss
    rule = trainer.rule
    prepare = trainer.prepare or (lambda key, x: x)

    def run_optimizer(params: Params, rate: Array) -> ArrayTree:
        optimizer = resolve_optimizer(trainer.optimizer, rate)
        state = optimizer.init(params)
        norm = optax.tree.norm(params)
        return compute_updates(optimizer, params, state, params, norm, optax.tree.norm)

    def run_rule(params: Params, key: Array, x: Array, y: Array) -> ArrayTree:
        state = rule.create_state(trainer.net, params, key)
        result = rule.run_step(trainer.net, params, state, prepare(key, x), y, loss, key)
        return result, rule.run_after(params, *result[:2])

    output = jax.ShapeDtypeStruct((y.shape[0], *trainer.net.shapes[-1]), np.float32)
    calls = {
        "optimizer": Call(trainer.optimizer, run_optimizer, (params, rate)),
        "prepare": Call(trainer.prepare, prepare, (key, x)),
        "loss": Call(loss, lambda v, y: (loss.each(v, y), loss.delta(v, y)), (output, output)),
    }
    for number, layer in enumerate(trainer.net.layers, 1):
        for name in ("value", "slope"):
            function = getattr(layer.activation, name)
            calls[f"layer {number} activation {name}"] = Call(function, function, (output,))
    return calls | {"rule": Call(rule, run_rule, (params, key, x, y))}


def clear_stale_traces(calls: Iterable[Call]) -> None:
    """Clear JAX's caches if any of `calls` computes something else than when it was last seen."""
    for call in calls:
        if call.has_user_code:
            signature = str(jax.tree.map(jax.typeof, call.args))
            digests = _get_digests(call.owner)
            digest = call.compute_digest()
            if digests.setdefault(signature, digest) != digest:
                jax.clear_caches()
                digests[signature] = digest


def _iter_constants(jaxpr: core.Jaxpr) -> Iterator[Array]:
    for constant in jaxpr.consts:
        yield jax.random.key_data(constant) if is_key(constant) else constant
    for inner in core.subjaxprs(jaxpr):
        yield from _iter_constants(inner)


@functools.lru_cache(maxsize=1024)
def _get_digests(owner: Hashable) -> dict[str, str]:
    """Return the last digests of `owner`, by the types of its arguments."""
    return {}


def _contains_user_code(value: object, visited: set[int]) -> bool:
    """Return whether `value` is or refers to a function from outside jaxnn, JAX and optax."""
    is_code = callable(value) or dataclasses.is_dataclass(value)
    if id(value) in visited or not (is_code or isinstance(value, tuple | list | dict)):
        return False
    visited.add(id(value))
    package = getattr(value, "__module__", None) or ""
    if callable(value) and package.partition(".")[0] not in ("jaxnn", "jax", "optax"):
        return True
    if isinstance(value, tuple | list | dict):
        children = list(value.values() if isinstance(value, dict) else value)
    else:
        cells = getattr(value, "__closure__", None) or ()
        children = [*gc.get_referents(*cells), *getattr(value, "__dict__", {}).values()]
    return any(_contains_user_code(child, visited) for child in children)
