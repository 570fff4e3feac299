"""The CPU kernels: the products of `jaxnn.connections`, tiled for XLA."""
