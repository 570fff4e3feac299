"""The classic recipe in JAX, Flax and PyTorch, without jaxnn's layers.

    python -m experiments.bench.peers masked_jax     trains for ten epochs

Imports are local, so that a timed process loads only the framework that it uses.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import jaxnn

if TYPE_CHECKING:
    import jax
    import optax

type State[P] = tuple[P, optax.OptState]

STEPS_PER_EPOCH = 600
FIELD_STARTS = np.floor(np.arange(28) * 21 / 27 + 0.5)
AXIS_MASK = np.abs(np.arange(28) - FIELD_STARTS[:, None] - 3) <= 3
MASK = np.kron(AXIS_MASK, AXIS_MASK).astype(np.float32)  # (outputs, inputs)


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """A stateful training run. Each call of `train_epoch` runs `step_count` steps."""

    train_epoch: Callable[[], object]
    count_test_errors: Callable[[], int]
    step_count: int = STEPS_PER_EPOCH


def initialize_masked_params() -> list[np.ndarray]:
    """Return [w1, b1, w2, b2, w3, b3] with He initialization, and zeros outside the fields."""
    rng = np.random.default_rng(0)
    matrices = [rng.normal(0, (2 / 49) ** 0.5, MASK.shape) * MASK for _ in range(2)]
    matrices.append(rng.normal(0, (2 / 1568) ** 0.5, (10, 1568)))
    params = []
    for w in matrices:
        params += [w.astype(np.float32), np.zeros(len(w), np.float32)]
    return params


def build_jax_trainer[P](
    data: jaxnn.ImageSet,
    params: P,
    apply: Callable[[P, jax.Array], jax.Array],
    masks: object = None,
    step_count: int = STEPS_PER_EPOCH,
) -> Trainer:
    """Train `apply(params, x)` in one `scan` per epoch, with jaxnn's compiler options.

    `masks` is a pytree like `params` that multiplies the gradients.
    """
    import jax
    import optax
    from jax import Array

    from jaxnn.kernels import jit

    rng = np.random.default_rng(0)
    optimizer = optax.adam(0.001)
    state = params, optimizer.init(params)
    arrays = (jax.device_put(array.reshape(len(array), -1)) for array in data)
    train_images, train_labels, test_images, test_labels = arrays

    def compute_loss(params: P, images: Array, labels: Array) -> Array:
        residual = jax.nn.softmax(apply(params, images / 255)) - jax.nn.one_hot(labels[:, 0], 10)
        return (residual**2).sum(1).mean() / 2

    @functools.partial(jit, donate_argnums=0)
    def run_steps(state: State[P], x: Array, y: Array, batches: Array, masks: object) -> State[P]:
        def step(state: State[P], rows: Array) -> tuple[State[P], None]:
            params, optimizer_state = state
            grads = jax.grad(compute_loss)(params, x[rows], y[rows])
            if masks:  # faster than masking the weights: a weight that starts at 0 stays at 0
                grads = jax.tree.map(jax.numpy.multiply, grads, masks)
            updates, optimizer_state = optimizer.update(grads, optimizer_state)
            return (optax.apply_updates(params, updates), optimizer_state), None

        return jax.lax.scan(step, state, batches)[0]

    @jit
    def count_errors(params: P, images: Array, labels: Array) -> Array:
        chunks = images.reshape(-1, 500, 784)
        predictions = jax.lax.map(lambda chunk: apply(params, chunk / 255).argmax(1), chunks)
        return (predictions.ravel() != labels.ravel()).sum()

    def train_epoch() -> State[P]:
        nonlocal state
        batches = rng.permutation(60_000).reshape(STEPS_PER_EPOCH, 100)[:step_count]
        state = run_steps(state, train_images, train_labels, batches, masks)
        return state  # for the timer to block on

    return Trainer(
        train_epoch=train_epoch,
        count_test_errors=lambda: int(count_errors(state[0], test_images, test_labels)),
        step_count=step_count,
    )


def build_masked_jax_trainer(data: jaxnn.ImageSet) -> Trainer:
    """Train masked dense matrices on `data`, in JAX."""
    import jax
    import jax.numpy as jnp

    def apply(params: list[jax.Array], x: jax.Array) -> jax.Array:
        w1, b1, w2, b2, w3, b3 = params
        map1 = jnp.log1p(jax.nn.relu(x @ w1.T + b1))
        map2 = jnp.log1p(jax.nn.relu(map1 @ w2.T + b2))
        return jnp.hstack([map1, map2]) @ w3.T + b3

    mask = jnp.asarray(MASK > 0)
    masks = [mask, True, mask, True, True, True]
    return build_jax_trainer(data, jax.device_put(initialize_masked_params()), apply, masks)


def build_flax_conv_local_trainer(data: jaxnn.ImageSet) -> Trainer:
    """Train `ConvLocal` layers on `data`, for ten steps per call.

    Flax cannot express the course's field positions, so it pads. The weight count is the same.
    """
    import jax
    import jax.numpy as jnp
    from flax import linen

    class Mapnet(linen.Module):
        @linen.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            initializer = linen.initializers.he_normal(batch_axis=(0, 1))
            maps = [x.reshape(-1, 28, 28, 1)]
            for _ in range(2):
                pre = linen.ConvLocal(1, (7, 7), kernel_init=initializer)(maps[-1])
                maps.append(jnp.log1p(linen.relu(pre)))
            return linen.Dense(10)(jnp.hstack([post.reshape(len(x), -1) for post in maps[1:]]))

    params = Mapnet().init(jax.random.key(0), jnp.zeros((1, 784)))
    return build_jax_trainer(data, params, Mapnet().apply, step_count=10)


def build_masked_torch_trainer(data: jaxnn.ImageSet) -> Trainer:
    """Train masked dense matrices on `data`, in eager PyTorch with fused Adam."""
    import torch
    from torch.nn.functional import linear, one_hot

    device = "cuda" if torch.cuda.is_available() else "cpu"
    arrays = initialize_masked_params()
    params = [torch.tensor(array, device=device, requires_grad=True) for array in arrays]
    optimizer = torch.optim.Adam(params, 0.001, fused=True)
    mask = torch.tensor(MASK, device=device)
    tensors = (torch.tensor(array, device=device) for array in data)
    train_images, train_labels, test_images, test_labels = tensors
    targets = one_hot(train_labels.long()).float()

    def apply(images: torch.Tensor) -> torch.Tensor:
        map1 = linear(images.flatten(1) / 255, *params[0:2]).relu().log1p()
        map2 = linear(map1, *params[2:4]).relu().log1p()
        return linear(torch.hstack([map1, map2]), *params[4:6])

    def train_epoch() -> float:
        for rows in torch.randperm(60_000, device=device).view(STEPS_PER_EPOCH, 100):
            optimizer.zero_grad()
            loss = (apply(train_images[rows]).softmax(1) - targets[rows]).square().sum() / 200
            loss.backward()
            for w in params[0], params[2]:
                w.grad *= mask
            optimizer.step()
        return loss.item()

    def count_test_errors() -> int:
        with torch.no_grad():
            return int((apply(test_images).argmax(1) != test_labels).sum())

    return Trainer(train_epoch=train_epoch, count_test_errors=count_test_errors)


if __name__ == "__main__":
    trainer = globals()[f"build_{sys.argv[1]}_trainer"](jaxnn.load_mnist())
    for epoch in range(1, 11):
        trainer.train_epoch()
        print(f"epoch {epoch}: {trainer.count_test_errors()} test errors", flush=True)
