"""Time training maps with channels, beside gathered patches in JAX and in PyTorch.

The peers store activity as (positions, channels, examples), gather all fields with one
constant index, and compute one batched product per layer. All three use Adam.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import SupportsFloat

import jax
import numpy as np
import optax
from jax import Array

import jaxnn
from experiments.bench import timing
from experiments.bench.scale import start_training
from jaxnn import kernels
from jaxnn.connections import LocalConnection
from jaxnn.images.building import build_network
from jaxnn.images.config import PHOTO_RECIPES, RECIPES
from jaxnn.networks.parameters import Params

STEP_COUNT = 20
BATCH_SIZE = 256
WIDE_RECIPE = jaxnn.Recipe(1, BATCH_SIZE, maps=((14, 32, 6), (6, 64, 4)), activation="silu")
NETWORKS = {
    "`fast`, 28×28": build_network(RECIPES["fast"], (28, 28), 10),
    "`best`, 28×28": build_network(RECIPES["best"], (28, 28), 10),
    "`best`, 32×32×3": build_network(PHOTO_RECIPES["best"], (32, 32, 3), 10),
    "14×14×32 and 6×6×64 on 32×32×3": build_network(WIDE_RECIPE, (32, 32, 3), 10),
}

type Epoch = Callable[[], SupportsFloat]  # runs STEP_COUNT steps, and returns their mean loss
type State = tuple[optax.Params, optax.OptState]


def to_patch_layout(net: jaxnn.Network, params: Params) -> tuple[list[np.ndarray], ...]:
    """Return each map's gather indices, and [w, b, w, b, …] with a first axis of positions."""
    field_indices = []
    for inputs in net.layer_inputs[:-1]:
        assert isinstance(inputs[0].connection, LocalConnection)
        field_indices.append(inputs[0].connection.fields.get_input_indices())
    weights = []
    for position_count, layer in zip([*map(len, field_indices), 1], params, strict=True):
        channels = len(layer.b) // position_count
        weights += [np.reshape(array, (position_count, channels, -1)) for array in layer]
    return field_indices, weights


def build_jax_epoch(net: jaxnn.Network, params: Params, x: np.ndarray, y: np.ndarray) -> Epoch:
    """Train `net` from `params` on images `x` and labels `y`, in one `scan` per epoch."""
    field_indices, initial_weights = to_patch_layout(net, params)
    optimizer = optax.adam(0.001)
    state = initial_weights, optimizer.init(initial_weights)
    images, labels = jax.device_put((x.reshape(len(x), -1), y))

    def compute_loss(weights: list[Array], images: Array, labels: Array) -> Array:
        post = (images.T / 255).reshape(math.prod(net.input_shape[:2]), -1, BATCH_SIZE)
        for indices, w, b in zip(field_indices, weights[::2], weights[1::2], strict=False):
            post = jax.nn.silu(w @ post[indices].reshape(len(indices), -1, BATCH_SIZE) + b)
        logits = weights[-2][0] @ post.reshape(-1, BATCH_SIZE) + weights[-1][0]
        return optax.softmax_cross_entropy_with_integer_labels(logits.T, labels).mean()

    @functools.partial(kernels.jit, donate_argnums=0)
    def run_steps(state: State, x: Array, y: Array, batches: Array) -> tuple[State, Array]:
        def step(state: State, rows: Array) -> tuple[State, Array]:
            weights, optimizer_state = state
            loss, grads = jax.value_and_grad(compute_loss)(weights, x[rows], y[rows])
            updates, optimizer_state = optimizer.update(grads, optimizer_state)
            return (optax.apply_updates(weights, updates), optimizer_state), loss

        return jax.lax.scan(step, state, batches)

    def train_epoch() -> SupportsFloat:
        nonlocal state
        batches = np.random.permutation(len(x)).reshape(STEP_COUNT, BATCH_SIZE)
        state, losses = run_steps(state, images, labels, batches)
        return np.mean(np.asarray(losses))

    return train_epoch


def build_torch_epoch(net: jaxnn.Network, params: Params, x: np.ndarray, y: np.ndarray) -> Epoch:
    """Train `net` from `params` on images `x` and labels `y`, eagerly with fused Adam."""
    import torch
    from torch.nn.functional import cross_entropy, silu

    device = "cuda" if torch.cuda.is_available() else "cpu"
    index_arrays, weight_arrays = to_patch_layout(net, params)
    field_indices = [torch.tensor(array.ravel(), device=device) for array in index_arrays]
    weights = [torch.tensor(np.array(array), device=device) for array in weight_arrays]
    optimizer = torch.optim.Adam([tensor.requires_grad_() for tensor in weights], 0.001, fused=True)
    images = torch.tensor(x, device=device).flatten(1)
    labels = torch.tensor(y, device=device)

    def step(rows: torch.Tensor) -> torch.Tensor:
        post = images[rows].T.contiguous() / 255
        post = post.view(math.prod(net.input_shape[:2]), -1, BATCH_SIZE)
        for indices, w, b in zip(field_indices, weights[::2], weights[1::2], strict=False):
            patches = post.index_select(0, indices).view(len(w), -1, BATCH_SIZE)
            post = silu(torch.baddbmm(b, w, patches))
        logits = torch.addmm(weights[-1][0], weights[-2][0], post.view(-1, BATCH_SIZE))
        optimizer.zero_grad()
        loss = cross_entropy(logits.T, labels[rows])
        loss.backward()
        optimizer.step()
        return loss.detach()

    def train_epoch() -> float:
        batches = torch.randperm(len(x), device=images.device).view(STEP_COUNT, BATCH_SIZE)
        return torch.stack([step(rows) for rows in batches]).mean().item()

    return train_epoch


def time_steps(net: jaxnn.Network) -> dict[str, float]:
    """Return the seconds of one training step of `net`, by implementation."""
    rng = np.random.default_rng(0)
    params = jax.device_get(jaxnn.init(net, jax.random.key(0)))
    x = rng.integers(256, size=(STEP_COUNT * BATCH_SIZE, *net.input_shape), dtype=np.uint8)
    y = rng.integers(10, size=len(x))
    records = start_training(net, x, y, BATCH_SIZE, epochs=100)
    epochs: dict[str, Epoch] = {"jaxnn": lambda: next(records).loss}
    epochs["JAX"] = build_jax_epoch(net, params, x, y)
    epochs["PyTorch"] = build_torch_epoch(net, params, x, y)
    for loss, next_loss in itertools.pairwise(float(epoch()) for epoch in epochs.values()):
        np.testing.assert_allclose(loss, next_loss, rtol=0.1)  # all must train the same network
    epoch_seconds = timing.time_functions(epochs, rounds=5)
    return {name: seconds / STEP_COUNT for name, seconds in epoch_seconds.items()}


def main() -> list[timing.SummaryRow]:
    timing.print_header(f"A step of {BATCH_SIZE} images, ms", "Net", "jaxnn", "JAX", "PyTorch")
    summary = []
    for name, net in NETWORKS.items():
        seconds = time_steps(net)
        timing.print_row(name, *(1000 * value for value in seconds.values()))
        peer = "JAX" if seconds["JAX"] <= seconds["PyTorch"] else "PyTorch"
        times = seconds["jaxnn"], seconds[peer]
        summary.append(timing.format_summary_row(f"A step of {name}", *times, f"{peer}, patches"))
    return summary
