"""Time local layers of many shapes, beside a masked matrix and conv_general_dilated_local."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxnn
from experiments.bench.timing import Call, print_header, print_row, time_functions
from jaxnn.networks.parameters import Params

type PeerWeights = list[tuple[Array, Array]]  # (w, b) for each layer


@dataclass(frozen=True, kw_only=True)
class Case:
    """The shapes of a network of two local layers, and of its input."""

    input_shape: tuple[int, ...]
    channels: int  # of both maps
    field: int  # 0 for a field that covers the source
    batch_size: int


@dataclass(frozen=True, kw_only=True)
class Model:
    """An implementation of a network, called as `apply(weights, x, masks)`."""

    apply: Callable[..., Array]
    weights: Params | PeerWeights
    masks: list[Array] | None = None


FIXED_CASES = [
    Case(input_shape=(28, 28, 1), channels=1, field=7, batch_size=1),
    Case(input_shape=(28, 28, 1), channels=1, field=7, batch_size=100),
    Case(input_shape=(28, 28, 1), channels=1, field=7, batch_size=10_000),
    Case(input_shape=(29, 31, 1), channels=1, field=3, batch_size=37),
    Case(input_shape=(11, 97, 1), channels=1, field=5, batch_size=128),
    Case(input_shape=(41, 41, 1), channels=1, field=15, batch_size=64),
    Case(input_shape=(13, 13, 1), channels=1, field=0, batch_size=100),
    Case(input_shape=(23, 23, 1), channels=1, field=0, batch_size=1),
    Case(input_shape=(7, 7, 1), channels=1, field=3, batch_size=1),
    Case(input_shape=(7, 7, 1), channels=1, field=3, batch_size=10_000),
    Case(input_shape=(19, 17, 3), channels=4, field=5, batch_size=50),
    Case(input_shape=(13, 13, 64), channels=64, field=3, batch_size=1),
    Case(input_shape=(13, 13, 64), channels=64, field=3, batch_size=100),
    Case(input_shape=(5, 5, 16), channels=16, field=3, batch_size=10_000),
    Case(input_shape=(16, 16, 64), channels=1, field=5, batch_size=100),
    Case(input_shape=(16, 16, 1), channels=64, field=5, batch_size=100),
]


def sample_cases(count: int, seed: int = 101) -> Iterator[Case]:
    """Yield `count` random cases that nothing was tuned on, small enough for the peers."""
    rng = np.random.default_rng(seed)
    while count:
        height, width = rng.integers(5, 50, 2).tolist()
        input_channels, channels = rng.choice([1, 1, 1, 2, 3, 8, 16, 64], 2).tolist()
        field = int(rng.choice([0, 3, 3, 5, 7, 9, 13]))
        batch_size = int(10 ** rng.uniform(0, 4))
        layer_size = height * width * max(input_channels, channels)
        matrix_cost = layer_size * height * width * channels * max(batch_size, 1000)
        patch_cost = layer_size * field**2 * batch_size
        if 2 * field <= min(height, width) and matrix_cost < 2e10 and patch_cost < 1e8:
            count -= 1
            shape = height, width, input_channels
            yield Case(input_shape=shape, channels=channels, field=field, batch_size=batch_size)


def build_network(case: Case) -> jaxnn.Network:
    """Return the two maps of `case` at stride 1, which is all that the convolution can express."""
    layers = []
    sides = case.input_shape[:2]
    for _ in range(2):
        field = sides
        if case.field:
            field = case.field, case.field
            sides = tuple(side - case.field + 1 for side in sides)
        layers.append(jaxnn.Local((*sides, case.channels), field=field, activation=jaxnn.relu))
    return jaxnn.Network(case.input_shape, layers)


def build_masked_peer(net: jaxnn.Network, params: Params) -> Model:
    """Implement `net` with masked dense matrices."""

    def apply(weights: PeerWeights, x: Array, masks: list[Array]) -> Array:
        x = x.reshape(len(x), -1)
        for (w, b), mask in zip(weights, masks, strict=True):
            x = jax.nn.relu(x @ (w * mask).T + b)
        return x

    matrices = jaxnn.to_dense(net, params)
    weights = [(w, layer.b) for w, layer in zip(matrices, params, strict=True)]
    return Model(apply=apply, weights=weights, masks=[w != 0 for w in matrices])


def build_convolution_peer(net: jaxnn.Network, params: Params, field: int) -> Model:
    """Implement `net` with `conv_general_dilated_local` and square filters of side `field`."""

    def apply(weights: PeerWeights, x: Array, _: None) -> Array:
        for w, b in weights:
            x = jax.lax.conv_general_dilated_local(
                x, w, (1, 1), "VALID", (field, field), dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = jax.nn.relu(x + b)
        return x

    layers = zip(net.shapes[1:], params, strict=True)
    weights = [(w.reshape(*shape, -1).mT, b.reshape(shape)) for shape, (w, b) in layers]
    return Model(apply=apply, weights=weights)


def build_case(case: Case) -> tuple[jaxnn.Network, Params, Array, list[Model]]:
    """Return the network of `case`, its parameters, an input batch, and the equivalent peers."""
    net = build_network(case)
    params = jax.device_put(jaxnn.pick(jaxnn.init_runs(net, [0])[0], 0))
    x = np.random.default_rng(0).random((case.batch_size, *case.input_shape), np.float32)
    peers = [build_masked_peer(net, params)]
    if case.field:
        peers.append(build_convolution_peer(net, params, case.field))
    return net, params, jnp.asarray(x), peers


def make_gradient_function(model: Model) -> Callable[..., object]:
    """Differentiate the sum of the squared outputs of `model` with respect to its weights."""
    return jax.grad(lambda *arguments: (model.apply(*arguments) ** 2).sum())


@jax.jit(static_argnames="net")
def compute_jaxnn_gradient(net: jaxnn.Network, params: Params, x: Array) -> Params:
    """Backpropagate the sum of the squared outputs of `net`."""
    trace = jaxnn.forward(net, params, x)
    return jaxnn.backward(net, params, x, trace, 2 * trace[-1].post)


def compare_with_fastest_peer(jaxnn_call: Call, peer_calls: Sequence[Call]) -> tuple[float, float]:
    """Return the milliseconds of `jaxnn_call`, and their ratio to the fastest of `peer_calls`."""
    # A short trial excludes the slow peers and sets the number of rounds.
    trial_seconds = time_functions(dict(enumerate(peer_calls)), rounds=2)
    min_seconds = min(trial_seconds.values())
    calls = {"jaxnn": jaxnn_call}
    for index, peer_call in enumerate(peer_calls):
        if trial_seconds[index] < 3 * min_seconds:
            calls[f"peer {index}"] = peer_call
    seconds = time_functions(calls, rounds=int(np.clip(0.1 / min_seconds, 5, 300)))
    jaxnn_seconds = seconds.pop("jaxnn")
    return 1000 * jaxnn_seconds, jaxnn_seconds / min(seconds.values())


def time_case(case: Case) -> tuple[float, ...]:
    """Return jaxnn's milliseconds and their ratio for the output, then both for the gradient."""
    net, params, x, peers = build_case(case)
    output_calls = [partial(jax.jit(peer.apply), peer.weights, x, peer.masks) for peer in peers]
    gradient_calls = [
        partial(jax.jit(make_gradient_function(peer)), peer.weights, x, peer.masks)
        for peer in peers
    ]
    return (
        *compare_with_fastest_peer(partial(jaxnn.outputs, net, params, x), output_calls),
        *compare_with_fastest_peer(partial(compute_jaxnn_gradient, net, params, x), gradient_calls),
    )


def main() -> None:
    case_columns = "Input", "Channels", "Field", "Examples"
    time_columns = "Output, ms", "Ratio", "Gradient, ms", "Ratio"
    for title, cases in {"fixed shapes": FIXED_CASES, "random shapes": sample_cases(40)}.items():
        print_header(f"Two local layers, {title}", *case_columns, *time_columns)
        ratios: list[float] = []
        for case in cases:
            shape = "×".join(map(str, case.input_shape))
            results = time_case(case)
            print_row(shape, case.channels, case.field or "all", f"{case.batch_size:,}", *results)
            ratios += results[1::2]
        summary = f"Median ratio {np.median(ratios):.2f}, worst {max(ratios):.2f}"
        print(f"\n{summary}, {sum(ratio > 1.25 for ratio in ratios)} over 1.25.")
