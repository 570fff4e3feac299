"""The rule of Kolen and Pollack (1994): feedback alignment whose feedback weights learn.

W and B get the same update U, and both decay, so their difference converges to zero:

    W ← (1 − decay) (W + U)
    B ← (1 − decay) (B + U)

A layer that the optimizer freezes has U = 0, and does not decay.
"""

import dataclasses

import jax.numpy as jnp

from jaxnn.networks import Params, Weights
from jaxnn.rules.fa import Feedback, fa

DECAY = 5e-5  # small, as it continues while a schedule takes the learning rate to zero


def _apply_decay(params: Params, updates: Params, feedback: Feedback) -> tuple[Params, Feedback]:
    new_params = []
    new_feedback = []
    for (w, b), update, matrix in zip(params, updates, feedback, strict=True):
        factor = jnp.where(update.w.any(), 1 - DECAY, 1)
        new_params.append(Weights(factor * w, b))
        new_feedback.append(factor * (matrix + update.w))
    return tuple(new_params), tuple(new_feedback)


kp = dataclasses.replace(fa, name="kp", after=_apply_decay)
