"""The three products of backpropagation, for each type of connection from a source to a layer.

    apply              W · x
    send_back          Wᵀ · error
    weight_gradient    error · xᵀ

Each example is a column. These formulas are the reference for `jaxnn.kernels`.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxnn.receptive_fields import ReceptiveFields

type WeightMatrix = Float[Array, "neurons fan_in"]
type Upstream = Float[Array, "source_neurons examples"]
type Downstream = Float[Array, "neurons examples"]
type Connection = DenseConnection | LocalConnection | SharedConnection


@dataclass(frozen=True)
class DenseConnection:
    """Every neuron reads the whole source, so w is the full matrix W."""

    fan_in: int

    def apply(self, w: WeightMatrix, x: Upstream) -> Downstream:
        return w @ x

    def send_back(self, w: WeightMatrix, error: Downstream) -> Upstream:
        return w.T @ error

    def weight_gradient(self, error: Downstream, x: Upstream) -> WeightMatrix:
        return error @ x.T

    def to_dense(self, w: WeightMatrix) -> Array:
        return w


@dataclass(frozen=True)
class LocalConnection:
    """Each neuron reads one receptive field of a map, with weights that no other neuron has.

    W is zero outside the fields, and w stores only the entries inside. All channels at one
    position read the same *patch* of the source. In the subscripts, p is a position, c a
    channel, f an index into the patch, and n an example.
    """

    fields: ReceptiveFields
    channels_in: int
    channels_out: int

    def apply(self, w: WeightMatrix, x: Upstream) -> Downstream:
        """y[p] = w[p] · x[patches[p]]"""
        y = jnp.einsum("pcf,pfn->pcn", self._split_positions(w), x[self.patches])
        return y.reshape(len(w), -1)

    def send_back(self, w: WeightMatrix, error: Downstream) -> Upstream:
        """delta[patches[p]] += w[p]ᵀ · error[p]"""
        terms = jnp.einsum("pcf,pcn->pfn", self._split_positions(w), self._split_positions(error))
        delta = jnp.zeros((self.source_size, error.shape[1]), terms.dtype)
        return delta.at[self.patches].add(terms)

    def weight_gradient(self, error: Downstream, x: Upstream) -> WeightMatrix:
        """dw[p] = error[p] · x[patches[p]]ᵀ"""
        dw = jnp.einsum("pcn,pfn->pcf", self._split_positions(error), x[self.patches])
        return dw.reshape(len(error), -1)

    def to_dense(self, w: WeightMatrix) -> Array:
        zeros = jnp.zeros((len(w), self.source_size), w.dtype)
        return zeros.at[jnp.arange(len(w))[:, None], self.input_indices].set(w)

    def _split_positions(self, array: Array) -> Array:
        return array.reshape(len(self.fields), self.channels_out, -1)

    @property
    def patches(self) -> np.ndarray:
        """(positions, fan_in): the indices of the source neurons that each position reads."""
        return self.fields.get_input_indices(self.channels_in)

    @property
    def input_indices(self) -> np.ndarray:
        """(neurons, fan_in): `patches`, repeated for each channel."""
        return self.patches.repeat(self.channels_out, axis=0)

    @property
    def fan_in(self) -> int:
        return self.fields.size * self.channels_in

    @property
    def source_size(self) -> int:
        return self.fields.input_size * self.channels_in


@dataclass(frozen=True)
class SharedConnection:
    """A convolution: a local connection with one row of w per channel, used at every position."""

    local: LocalConnection

    def apply(self, w: WeightMatrix, x: Upstream) -> Downstream:
        return self.local.apply(self._replicate_weights(w), x)

    def send_back(self, w: WeightMatrix, error: Downstream) -> Upstream:
        return self.local.send_back(self._replicate_weights(w), error)

    def weight_gradient(self, error: Downstream, x: Upstream) -> WeightMatrix:
        """Sum the local gradient over the positions, as all of them use each weight."""
        dw = self.local.weight_gradient(error, x)
        return dw.reshape(len(self.fields), -1, self.fan_in).sum(axis=0)

    def to_dense(self, w: WeightMatrix) -> Array:
        return self.local.to_dense(self._replicate_weights(w))

    def _replicate_weights(self, w: WeightMatrix) -> WeightMatrix:
        return jnp.tile(w, (len(self.fields), 1))

    @property
    def fields(self) -> ReceptiveFields:
        return self.local.fields

    @property
    def fan_in(self) -> int:
        return self.local.fan_in
