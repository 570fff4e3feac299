"""The smallest tile: one neuron.

Its matrix has a single row, and matrix libraries are slow on that. Written out
term by term, the same two products each compile to loops over vector registers.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.arrays import pad_to_multiple
from jaxnn.kernels.xla import LANES, materialize, sum_in_loop
from jaxnn.receptive_fields import ReceptiveFields

# Examples for `outer_products`. A shorter loop is unrolled before it is vectorised.
FEWEST = 5 * LANES + 1
_HELD = 28  # weights in one loop, so that each keeps a register of its own

_along = functools.partial(jnp.take, mode="clip")


def weighted_sums(fields: ReceptiveFields, w: Array, x: Array) -> Array:
    """Σ over a field of w · x, for every position and example."""
    rows, columns, (_, channels, examples) = fields.rows, fields.columns, x.shape
    w = materialize(w.reshape(len(rows), len(columns), -1))
    x = materialize(x.reshape(-1, examples)).reshape(rows.input_size, -1, examples)
    tops, lefts = np.array(rows.starts), np.array(columns.starts) * channels
    width = columns.size * channels

    def row_sum(i: int) -> Array:
        row = _along(x[i : i + tops[-1] + 1], tops, 0)  # x[tops + i], all on one index
        terms = (
            lax.index_in_dim(w, i * width + j, axis=2) * _along(row, lefts + j, 1)
            for j in range(width)
        )
        return functools.reduce(jnp.add, terms)

    total, together = jnp.zeros((), x.dtype), max(1, _HELD // width)
    for first in range(0, rows.size, together):
        total = materialize(sum(map(row_sum, range(rows.size)[first : first + together]), total))
    return total.reshape(-1, 1, examples)


def outer_products(fields: ReceptiveFields, error: Array, x: Array) -> Array:
    """Σ over examples of error · x, for every position and place in its field."""
    reads = fields.get_input_indices(channels := x.shape[1])
    return pairs(error, x, reads).reshape(len(fields), 1, -1, channels)


def pairs(error: Array, x: Array, reads: np.ndarray | None = None) -> Array:
    """error · xᵀ, on the rows of x that each row of error `reads`, or on all."""
    examples = x.shape[-1]

    def registers(a: Array) -> list[Array]:
        a = materialize(pad_to_multiple(a.reshape(-1, examples), LANES, axis=1))
        return [a[:, k : k + LANES] for k in range(0, examples, LANES)]

    both = zip(registers(error), registers(x), strict=True)
    terms = (e[:, None] * (a if reads is None else _along(a, reads, 0)) for e, a in both)
    return sum_in_loop(functools.reduce(jnp.add, terms))


def returned_sums(w: Array, error: Array) -> Array:
    """wᵀ · error, for a dense layer of a few neurons."""
    error = materialize(error)
    return functools.reduce(jnp.add, (w[k, :, None] * error[k] for k in range(len(w))))
