"""Train the classic mapnet on MNIST, step by step. Run it as a script, or cell by cell."""

# %% Imports and hyperparameters
import jax
import optax
from jax.typing import ArrayLike

import jaxnn

EPOCHS = 10
BATCH_SIZE = 100
LEARNING_RATE = 0.001

type Params = tuple[jaxnn.Weights, ...]  # one (w, b) per layer

# %% Load the data: one example per row, with uint8 pixels and one-hot targets
data = jaxnn.load_mnist()
train_targets = jax.nn.one_hot(data.train_labels, 10)
test_inputs = data.test_images / 255

# %% Define the network, which equals jaxnn.mapnet(), and initialize its parameters
net = jaxnn.Network(
    (28, 28),
    [
        jaxnn.Local((28, 28), fraction=0.25),  # each neuron has a 7×7 receptive field
        jaxnn.Local((28, 28), fraction=0.25),
        jaxnn.Dense(10, sources=(1, 2)),  # the output layer reads both maps
    ],
)
shuffle_key, init_key = jax.random.split(jax.random.key(0))
params = jaxnn.init(net, init_key)
print(net)

# %% Define one training step. It is a pure function, so all state goes in and comes out.
loss = jaxnn.softmax_squared_error
optimizer = jaxnn.adam(LEARNING_RATE)
optimizer_state = optimizer.init(params)


@jax.jit
def train_step(
    params: Params, optimizer_state: optax.OptState, images: jax.Array, y: ArrayLike
) -> tuple[Params, optax.OptState]:
    """Update `params` and `optimizer_state` on a minibatch of `images` with targets `y`."""
    x = images / 255
    trace = jaxnn.forward(net, params, x)  # the activity of every layer
    delta = loss.delta(trace[-1].post, y)  # ∂loss/∂output, for each example
    grads = jaxnn.backward(net, params, x, trace, delta)
    updates, optimizer_state = optimizer.update(grads, optimizer_state)
    return optax.apply_updates(params, updates), optimizer_state


# %% Compare `backward` with jax.grad. Each layer should differ only by rounding error.
print(jaxnn.check_gradients(net, params, data.train_images[:10] / 255, train_targets[:10], loss))

# %% Train on reshuffled minibatches. jaxnn.train is faster, as it compiles the inner loop too.
for epoch, epoch_key in enumerate(jax.random.split(shuffle_key, EPOCHS), start=1):
    permutation = jax.random.permutation(epoch_key, len(train_targets))
    batch_indices = permutation.reshape(-1, BATCH_SIZE)  # one row per minibatch
    image_batches = data.train_images[batch_indices]
    target_batches = jax.device_get(train_targets[batch_indices])
    for images, targets in zip(image_batches, target_batches, strict=True):
        params, optimizer_state = train_step(params, optimizer_state, images, targets)

    error_count = jaxnn.count_wrong(net, params, test_inputs, data.test_labels)
    print(f"epoch {epoch}: {error_count} test errors")
