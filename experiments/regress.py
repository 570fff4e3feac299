"""Train the classic tanh regression network, step by step. Run it as a script, or cell by cell.

The names that start with nn_ are those of the course's MATLAB functions.
"""

# %% Imports and hyperparameters
from importlib.resources import files

import jax
import numpy as np

import jaxnn

EPOCHS = 10_000
LEARNING_RATE = 0.1

type Params = tuple[jaxnn.Weights, ...]  # one (w, b) per layer

# %% Load the data: 8 inputs, and the strength of the concrete in MPa as the target
table = jaxnn.read_table(str(files("jaxnn") / "data" / "concrete.csv"))
values = np.column_stack(list(table.columns.values()))
inputs = values[:, :8]
targets = values[:, 8:]

# %% Split the rows at random: 80% for training, 20% for validation
permutation = np.random.default_rng(0).permutation(len(table))
train_rows, validation_rows = np.split(permutation, [round(0.8 * len(table))])

# %% Standardize the inputs. Only training rows set the scale, so that validation stays unbiased.
input_mean = inputs[train_rows].mean(axis=0)
input_std = inputs[train_rows].std(axis=0, ddof=1)
x = (inputs[train_rows] - input_mean) / input_std

# %% Map the targets to [−0.9, 0.9], because a tanh output lies in (−1, 1)
target_min = targets[train_rows].min()
target_max = targets[train_rows].max()
target_center = (target_min + target_max) / 2
target_scale = (target_max - target_min) / 1.8
y = (targets[train_rows] - target_center) / target_scale

# %% nn_initialize: two hidden layers of 32 and 16 neurons, and one output
net = jaxnn.mlp(8, [32, 16, 1])
params = jaxnn.init(net, jax.random.key(0))
print(net)


# %% Define one epoch: a step of gradient descent on all training rows
def train_epoch(params: Params, _: None) -> tuple[Params, jax.Array]:
    """Return the updated `params`, and the mean squared error before the update."""
    trace = jaxnn.forward(net, params, x)  # nn_forwardprop
    outputs = trace[-1].post
    delta = jaxnn.squared_error.delta(outputs, y)  # dA = 2 (A − Y)
    grads = jaxnn.backward(net, params, x, trace, delta)  # nn_backprop
    params = jaxnn.update(params, grads, LEARNING_RATE)  # nn_update
    return params, jaxnn.mse(outputs, y)


# %% nn_main: `scan` is a compiled loop that carries `params` and stacks each epoch's error
params, mse_history = jax.lax.scan(train_epoch, params, length=EPOCHS)
rmse_history = np.sqrt(mse_history) * target_scale
print("training RMSE every 1,000 epochs:", rmse_history[::1000].round(2))

# %% nn_evaluate: scale the validation inputs in the same way, and convert the outputs to MPa
validation_inputs = (inputs[validation_rows] - input_mean) / input_std
outputs = jaxnn.forward(net, params, validation_inputs)[-1].post
predictions = outputs * target_scale + target_center
validation_rmse = jaxnn.mse(predictions, targets[validation_rows]) ** 0.5
print(f"validation RMSE: {validation_rmse:.2f} MPa")
