"""The start-up script of `make ipython`: MNIST, a network, its parameters and a minibatch."""

import jax
import jax.numpy as jnp  # noqa: F401
import numpy as np  # noqa: F401

import jaxnn

jaxnn.use_cores()
data = jaxnn.load_mnist()
net = jaxnn.mapnet()
params = jaxnn.init(net, jax.random.key(0))
x = data.train_images[:100] / 255
y = jax.nn.one_hot(data.train_labels[:100], 10)

print(f"\n{net}\n")
print("Defined: jaxnn, jax, jnp, np, data, net, params, and a minibatch x, y.")
print("Try: jaxnn.forward(net, params, x)")
