"""What a network computes. Start reading at `passes.py`.

A `Network` is a frozen specification, its parameters are a pytree, and everything else is a
pure function of the two. The terms, throughout:

    source        what a layer reads: 0 is the input, and k is the k-th layer
    connection    the synapses from one source into one layer
    pre, post     a layer's weighted sums before its activation, and its output
    delta         ∂loss/∂post, for each example
    error         ∂loss/∂pre, for each example, which many textbooks call δ
    slope         the derivative of an activation or a loss
"""

from jaxnn.networks.activations import Activation
from jaxnn.networks.layers import Dense, Local
from jaxnn.networks.losses import Loss
from jaxnn.networks.network import Network
from jaxnn.networks.parameters import Params, Weights, as_params, init, pick, stack, validate_params
from jaxnn.networks.passes import Trace, backward, forward
