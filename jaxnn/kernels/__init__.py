"""The same arithmetic, arranged for XLA on a CPU. Nothing here changes a result.

The rest of jaxnn uses only these names, and can be read with their reference forms:

    select_kernel(connection)       connection
    map_in_chunks(f, x, …)          f(x)
    resample_images(images, …)      scipy.ndimage.map_coordinates, with order=1
    take(a, index)                  a[index]
    compute_gram(a)                 a.T @ a
    matmul_transpose_b(a, b)        a @ b.T
    log1p(v), jit(f)                jnp.log1p(v), jax.jit(f)
    use_full_precision()            no effect on a CPU

On an accelerator, and under `jax.disable_jit()`, the reference connections run.
"""

from jaxnn.kernels.cpu.connections import map_in_chunks, select_kernel
from jaxnn.kernels.xla import (
    LANES,
    compute_gram,
    is_compiling_for_cpu,
    jit,
    log1p,
    matmul_transpose_b,
    resample_images,
    take,
    use_full_precision,
)
