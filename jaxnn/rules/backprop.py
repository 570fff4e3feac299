"""Backpropagation (Rumelhart, Hinton and Williams 1986), and variants of its backward pass."""

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxnn.errors import InputError
from jaxnn.networks import Loss, Network, Params, Trace, as_params, forward, passes
from jaxnn.rules import learner
from jaxnn.rules.learner import Backward, Init, Learner, RuleState, StepResult


def make_two_pass_rule(name: str, backward_pass: Backward, init: Init | None = None) -> Learner:
    """Return the rule whose step is the forward pass, followed by `backward_pass`."""

    def step(
        net: Network, params: Params, state: RuleState, x: Array, y: Array, loss: Loss, key: Array
    ) -> StepResult:
        trace = forward(net, params, x)
        output = trace[-1].post
        grads = backward_pass(net, params, x, trace, loss.delta(output, y), state)
        return grads, state, {"loss": loss(output, y)}

    parallel_step = learner.DataParallelStep(learner.with_batch_padding(step))
    return Learner(name, parallel_step, init, backward_pass=backward_pass)


backprop = make_two_pass_rule(
    "backprop", lambda net, p, x, trace, delta, _: passes.backward(net, p, x, trace, delta)
)


@jax.jit(static_argnames=("net", "rule"))
def backward(
    net: Network,
    params: Params,
    x: ArrayLike,
    trace: Trace,
    delta: ArrayLike,
    *,
    rule: Learner | None = None,
    feedback: RuleState = None,
) -> Params:
    """Return the gradient of the mean loss, shaped like `params`. See `networks/passes.py`.

    Args:
        net, params, x: As for `forward`.
        trace: forward(net, params, x).
        delta: Each example's ∂loss/∂output, such as loss.delta(trace[-1].post, y).
        rule: A rule whose backward pass replaces backpropagation, such as `fa`.
        feedback: The feedback weights of `rule`, from `init_feedback` or a training state.
    """
    if rule is None and feedback is None:
        return passes.backward(net, params, x, trace, delta)
    passes.validate_trace(net, params, x, trace, delta)
    if not isinstance(rule, Learner):
        raise InputError(f"`rule` must be a Learner, and `feedback` requires one; got {rule!r}.")
    if rule.backward_pass is None:
        raise InputError(f"{rule} has no separate backward pass. Pass rule={rule} to `train`.")
    return rule.backward_pass(net, as_params(params), x, trace, delta, feedback)
