"""Faster subclasses of the reference connections, with the same results."""

from collections.abc import Callable

from jax import Array

from jaxnn import connections as reference
from jaxnn.connections import Connection, Downstream, SharedConnection, Upstream, WeightMatrix
from jaxnn.kernels import xla
from jaxnn.kernels.cpu import chunks, thin, tiles
from jaxnn.kernels.cpu.tiling import best_tiling

_MAX_CHUNK_ACTIVATIONS = 2**21  # neurons times examples


def select_kernel(connection: Connection) -> Connection:
    """Return the fastest implementation of `connection`, which may be `connection` itself."""
    if not xla.is_compiling_for_cpu():
        return connection
    if isinstance(connection, SharedConnection):
        return SharedConnection(LocalKernel(**vars(connection.local)))
    kernel_types = {reference.DenseConnection: DenseKernel, reference.LocalConnection: LocalKernel}
    kernel_type = kernel_types.get(type(connection))
    return kernel_type(**vars(connection)) if kernel_type else connection


def map_in_chunks(
    function: Callable[[Array], Array], x: Array, connections: list[Connection], neuron_count: int
) -> Array:
    """Return function(x) as flat rows, in chunks that the `connections` need not split again."""
    chunk_size = max(256, _MAX_CHUNK_ACTIVATIONS // neuron_count)
    for kernel in map(select_kernel, connections):
        kernel = kernel.local if isinstance(kernel, SharedConnection) else kernel
        if isinstance(kernel, LocalKernel):
            chunk_size = min(chunk_size, kernel.get_chunk_size(len(x)))

    def apply_to_columns(x: Array) -> Array:
        return function(x.T).reshape(x.shape[1], -1).T

    return chunks.joined(apply_to_columns, x.reshape(len(x), -1).T, chunk_size).T


class DenseKernel(reference.DenseConnection):
    def send_back(self, w: WeightMatrix, error: Downstream) -> Upstream:
        return (thin.returned_sums if self._is_thin(error) else xla.matmul_transpose_a)(w, error)

    def weight_gradient(self, error: Downstream, x: Upstream) -> WeightMatrix:
        return (thin.pairs if self._is_thin(error) else xla.matmul_transpose_b)(error, x)

    def _is_thin(self, error: Downstream) -> bool:
        """Return whether this is a readout of a few classes from a large map, on a small batch."""
        return len(error) <= 12 and self.fan_in >= 512 and thin.FEWEST <= error.shape[1] <= 128


class LocalKernel(reference.LocalConnection):
    def apply(self, w: WeightMatrix, x: Upstream) -> Downstream:
        def apply_tiled(w: Array, x: Array) -> Array:
            w = self._reshape_weights(w)

            def apply_chunk(x: Array) -> Array:
                y = tiles.weighted_sums(self.fields, w, self._reshape_source(x))
                return y.reshape(-1, x.shape[1])

            return chunks.joined(apply_chunk, x, self.get_chunk_size(x.shape[1]))

        def apply_for_autodiff(w: Array, x: Array) -> Array:
            # Differentiating many chunks costs as much as a dense matrix that is 1/16 full.
            has_many_chunks = self.get_chunk_size(x.shape[1]) < x.shape[1] / 8
            if has_many_chunks and self.source_size <= 16 * self.fan_in and w.size <= 2**18:
                return self.to_dense(w) @ x
            return apply_tiled(w, x)

        return chunks.absorbing_vmap(apply_tiled, apply_for_autodiff)(w, x)

    def send_back(self, w: WeightMatrix, error: Downstream) -> Upstream:
        def propagate_chunk(error: Array) -> Array:
            weights = self._reshape_weights(w)
            delta = tiles.returned_sums(self.fields, weights, self._split_positions(error))
            return delta.reshape(-1, error.shape[1])

        return chunks.joined(propagate_chunk, error, self.get_chunk_size(error.shape[1]))

    def weight_gradient(self, error: Downstream, x: Upstream) -> WeightMatrix:
        def sum_chunk(error: Array, x: Array) -> Array:
            error = self._split_positions(error)
            dw = tiles.outer_products(self.fields, error, self._reshape_source(x))
            return dw.reshape(-1, self.fan_in)

        return chunks.summed(sum_chunk, error, x, self.get_chunk_size(x.shape[1]))

    def get_chunk_size(self, batch_size: int) -> int:
        return best_tiling(self.fields, self.channels_in, self.channels_out, batch_size).chunk

    def _reshape_weights(self, w: Array) -> Array:
        return w.reshape(len(self.fields), self.channels_out, -1, self.channels_in)

    def _reshape_source(self, x: Array) -> Array:
        return x.reshape(self.fields.input_size, self.channels_in, -1)
