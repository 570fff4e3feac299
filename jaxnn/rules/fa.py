"""Feedback alignment (Lillicrap et al. 2016), and other rules that replace the backward weights.

`backward` uses the weights only to propagate error. With other weights B,

    delta of each source += Bᵀ · error

In feedback alignment B is random and fixed, and the forward weights come to align with it.
"""

from collections.abc import Callable, Sequence

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxnn.errors import InputError
from jaxnn.networks import Network, Params, Trace, Weights, backward, init
from jaxnn.rules.backprop import make_two_pass_rule
from jaxnn.rules.learner import Learner, RuleState, validate_learner

type Feedback = tuple[Array, ...]  # one matrix B per layer


def Rule(name: str, weights: Callable[[Array, Array], Array]) -> Learner:
    """Return the rule that propagates each layer's error through B = weights(w, feedback).

    Args:
        name: Identifies the rule in reports.
        weights: Computes B from the layer's w and a fixed random `feedback` matrix. All three
            have the same shape, as `backward` applies the transpose.

    >>> sign_symmetry = Rule("sign", lambda w, feedback: jax.numpy.sign(w) * abs(feedback))
    """

    def propagate_feedback(
        net: Network, params: Params, x: ArrayLike, trace: Trace, delta: ArrayLike, state: RuleState
    ) -> Params:
        if state is None and not _is_feedback_used(weights, params[0].w):
            state = params
        feedback = [getattr(item, "w", item) for item in state or ()]  # `Params` are accepted too
        matrices = [weights(w, matrix) for (w, _), matrix in zip(params, feedback, strict=False)]
        validate_feedback(name, matrices, net.weight_shapes)
        replaced = tuple(Weights(matrices[k], b) for k, (_, b) in enumerate(params))
        return backward(net, replaced, x, trace, delta)

    return make_two_pass_rule(name, propagate_feedback, _draw_feedback)


def _is_feedback_used(weights: Callable[[Array, Array], Array], w: Array) -> bool:
    """Return whether `weights` uses its second argument. If not, feedback is optional."""
    jaxpr = jax.make_jaxpr(weights)(w, w).jaxpr
    operands = [variable for equation in jaxpr.eqns for variable in equation.invars]
    return jaxpr.invars[1] in (*operands, *jaxpr.outvars)


def _draw_feedback(net: Network, params: Params, key: Array) -> Feedback:
    return tuple(w.astype(params[0].w.dtype) for w, _ in init(net, key))


fa = Rule("fa", lambda w, feedback: feedback)


@jax.jit(static_argnames=("net", "rule"))
def init_feedback(net: Network, key: Array, rule: Learner = fa) -> RuleState:
    """Return a rule's initial state: for most, feedback weights drawn like forward weights.

    Args:
        net, key: As for `init`.
        rule: The rule whose state to initialize.
    """
    validate_learner(rule)
    return rule.create_state(net, init(net, key), key)


def validate_feedback(name: str, feedback: Sequence[Array] | None, shapes: Sequence[tuple]) -> None:
    """Raise `InputError` unless the `feedback` weights of the rule `name` have these `shapes`."""
    actual = tuple(getattr(matrix, "shape", None) for matrix in feedback or ())
    if actual != tuple(shapes):
        raise InputError(
            f"The rule {name} requires `feedback` of shapes {tuple(shapes)}; got {actual or None}. "
            "Pass record.state.learner, or new weights from init_feedback(net, key, rule)."
        )
