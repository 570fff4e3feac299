"""The protocol of a learning rule, and two wrappers that speed up its step."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
import numpy as np
from chex import ArrayTree
from jax import Array
from jax.typing import ArrayLike

from jaxnn.arrays import pad_to_multiple
from jaxnn.errors import InputError
from jaxnn.kernels import LANES, is_compiling_for_cpu, take
from jaxnn.networks import Loss, Network, Params, Trace
from jaxnn.networks.parameters import as_params, get_shapes

type RuleState = ArrayTree
type Metrics = dict[str, Array]
type StepResult = tuple[Params, RuleState, Metrics]

type Step = Callable[[Network, Params, RuleState, Array, Array, Loss, Array], StepResult]
type Init = Callable[[Network, Params, Array], RuleState]
type After = Callable[[Params, Params, RuleState], tuple[Params, RuleState]]
type Backward = Callable[[Network, Params, ArrayLike, Trace, ArrayLike, RuleState], Params]


@dataclass(frozen=True, repr=False, eq=False)
class Learner:
    """A learning rule. Its functions must be pure, as they are compiled into the loop.

    Args:
        name: Identifies the rule in reports.
        step: step(net, params, state, x, y, loss, key) returns (grads, state, metrics) for one
            batch. `grads` is shaped like `params`, and goes to the optimizer. `metrics` is a
            dictionary of numbers or arrays to record. If it has the batch's mean loss as
            "loss", the loop saves a forward pass.
        init: init(net, params, key) returns the initial state, any pytree. The default is None.
        after: after(params, updates, state) returns new (params, state), once the optimizer's
            `updates` have been added to `params`.
        backward_pass: For `backward(rule=)`, if the step is a forward and a backward pass.
    """

    name: str
    step: Step
    init: Init | None = None
    after: After | None = None
    _: KW_ONLY
    backward_pass: Backward | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not callable(self.step):
            raise InputError(
                "Learner requires a str `name` and a callable `step`; "
                f"got name={self.name!r}, step={self.step!r}."
            )

    def __repr__(self) -> str:
        return self.name

    def create_state(self, net: Network, params: Params, key: Array) -> RuleState:
        # If `key` drew the parameters, it must not draw them again as feedback weights.
        return self.init(net, params, jax.random.fold_in(key, 0)) if self.init else None

    def run_step(self, net: Network, params: Params, *arguments: ArrayTree) -> StepResult:
        """Call `step`, and validate its result."""
        result = self.step(net, params, *arguments)
        if not isinstance(result, tuple) or len(result) != 3 or not isinstance(result[2], dict):
            raise InputError(f"The `step` of {self} must return (grads, state, dict of metrics).")
        grads, state, metrics = result
        if get_shapes(grads) != get_shapes(params):
            raise InputError(
                f"The `step` of {self} must return grads of shapes {get_shapes(params)}; "
                f"got {get_shapes(grads)}."
            )
        for name, value in metrics.items():
            if isinstance(value, dict):
                raise InputError(f"The metric {name!r} of {self} must be an array; got a dict.")
        return as_params(grads), state, {name: jnp.asarray(metrics[name]) for name in metrics}

    def run_after(
        self, params: Params, updates: Params, state: RuleState
    ) -> tuple[Params, RuleState]:
        """Call `after` if there is one, and validate its result."""
        result = self.after(params, updates, state) if self.after else (params, state)
        is_pair = len(result) == 2 and not hasattr(result[0], "w")  # not the params of two layers
        if not is_pair or get_shapes(result[0]) != get_shapes(params):
            raise InputError(f"The `after` of {self} must return (params, state).")
        return as_params(result[0]), result[1]


def validate_learner(rule: object) -> None:
    if not isinstance(rule, Learner):
        raise InputError(f"`rule` must be a Learner, such as jaxnn.fa; got {rule!r}.")


@dataclass(frozen=True)
class DataParallelStep[**P]:
    """Marks a step that only takes means over the examples, so that a batch may be sharded."""

    step: Callable[P, StepResult]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> StepResult:
        return self.step(*args, **kwargs)


def with_batch_padding(step: Step) -> Step:
    """Make `step` pad its batch to full vector registers, on which CPU loops run fastest.

    The loss never sees the padding, and is 0 there. `step` must learn from the loss alone.
    """

    def run_padded(
        net: Network, params: Params, state: RuleState, x: Array, y: Array, loss: Loss, key: Array
    ) -> StepResult:
        size = len(x)
        if size <= LANES or size % LANES == 0 or not is_compiling_for_cpu():
            return step(net, params, state, x, y, loss, key)
        rows = pad_to_multiple(np.arange(size), LANES)

        def pad_result(function: Callable[[Array, Array], Array]) -> Callable[..., Array]:
            weight = len(rows) / size  # `step` averages over all rows
            return lambda v, y: pad_to_multiple(function(v[:size], y[:size]) * weight, LANES)

        padded_loss = Loss(loss.name, pad_result(loss.value), pad_result(loss.slope))
        return step(net, params, state, take(x, rows), take(y, rows), padded_loss, key)

    return run_padded
