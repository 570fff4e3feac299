"""Time a network of two local layers, called directly and under each JAX transformation."""

from functools import partial
from itertools import chain

import jax
import jax.numpy as jnp

import jaxnn
from experiments.bench import shapes
from experiments.bench.timing import Call, SummaryRow, format_summary_row, print_header, print_row

BATCH_SIZES = 1, 100, 10_000


def bind_transformations(model: shapes.Model, x: jax.Array) -> dict[str, Call]:
    """Return a compiled call of `model` on `x` under each transformation, by label."""
    stacked_weights = jax.tree.map(lambda leaf: jnp.stack([leaf] * 4), model.weights)
    calls = {
        "output under `jit`": (model.apply, model.weights, x),
        "`vmap` over examples": (jax.vmap(model.apply, (None, 0, None)), model.weights, x[:, None]),
        "`vmap` over 4 nets": (jax.vmap(model.apply, (0, None, None)), stacked_weights, x),
        "`jax.grad`": (shapes.make_gradient_function(model), model.weights, x),
    }
    return {
        label: partial(jax.jit(function), weights, inputs, model.masks)
        for label, (function, weights, inputs) in calls.items()
    }


def time_interfaces(batch_size: int) -> dict[str, tuple[float, float]]:
    """Return jaxnn's milliseconds and their ratio to the faster peer's, for each interface."""
    case = shapes.Case(input_shape=(28, 28, 1), channels=1, field=7, batch_size=batch_size)
    net, params, x, peers = shapes.build_case(case)
    model = shapes.Model(apply=lambda w, x, _: jaxnn.forward(net, w, x)[-1].post, weights=params)
    jaxnn_calls = bind_transformations(model, x)
    peer_calls = [bind_transformations(peer, x) for peer in peers]

    def run_both_passes() -> object:
        trace = jaxnn.forward(net, params, x)
        return jaxnn.backward(net, params, x, trace, trace[-1].post)

    def compare_call(call: Call, peer_label: str) -> tuple[float, float]:
        return shapes.compare_with_fastest_peer(call, [calls[peer_label] for calls in peer_calls])

    # A direct call returns every layer's activity, whereas the peers return only the output.
    run_forward = partial(jaxnn.forward, net, params, x)
    return {
        "direct `forward`": compare_call(run_forward, "output under `jit`"),
        "direct `forward` and `backward`": compare_call(run_both_passes, "`jax.grad`"),
        **{label: compare_call(call, label) for label, call in jaxnn_calls.items()},
    }


def main() -> list[SummaryRow]:
    results = [time_interfaces(batch_size) for batch_size in BATCH_SIZES]
    columns = chain.from_iterable((f"{batch_size:,}: ms", "Ratio") for batch_size in BATCH_SIZES)
    print_header("28×28 with 7×7 fields, by number of examples", "", *columns)
    for label in results[0]:
        print_row(label, *chain.from_iterable(result[label] for result in results))
    milliseconds, ratio = results[-1]["`jax.grad`"]
    seconds = milliseconds / 1000
    label = "`jax.grad` on 10,000 examples"
    return [format_summary_row(label, seconds, seconds / ratio, "The faster peer")]
