"""Sharding of independent runs, and of their batches, over the devices of all processes.

If there are spare cores, each takes a shard of every batch, and their gradients are averaged.
XLA parallelises one large matrix product, but not the many small ones of a map with channels.
"""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from chex import ArrayTree
from jax import Array, lax
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnn import kernels
from jaxnn.networks import Local, Network
from jaxnn.networks.losses import BUILT_IN_LOSSES, Loss
from jaxnn.networks.parameters import map_arrays, pick
from jaxnn.rules.learner import DataParallelStep, Learner, StepResult

type RunFunction = Callable[[ArrayTree, ArrayTree], ArrayTree]  # of (one run's slice, shared)

_PER_RUN = PartitionSpec("runs")
_REPLICATED = PartitionSpec()
_MIN_SHARD_SIZE = 64  # examples
_MIN_SHARD_WORK = 2**24  # synapses times examples, to outweigh the communication


class RunMesh:
    """Distributes `count` runs of `net` evenly over the devices, with `batch_shards` per run."""

    def __init__(
        self, net: Network, count: int, sequential: bool = False, batch_shards: int = 1
    ) -> None:
        devices = jax.devices()
        runs_per_device = math.ceil(count / len(devices))
        if jax.process_count() == 1:  # with several processes, all devices must participate
            devices = devices[: math.ceil(count / runs_per_device) * batch_shards]
        self.count = count
        self.mesh = Mesh(np.reshape(devices, (-1, batch_shards)), ("runs", "batch"))
        self.slot_count = runs_per_device * self.mesh.shape["runs"]
        # The runs on a device are vectorised, unless one mapnet already fills a CPU core's cache.
        has_maps = any(isinstance(layer, Local) for layer in net.layers)
        fills_cache = has_maps and devices[0].platform == "cpu"
        self.sequential = sequential or runs_per_device == 1 or fills_cache
        self.concurrent_runs = self.mesh.shape["runs"] if self.sequential else count

    def map(self, function: RunFunction, per_run: ArrayTree, shared: ArrayTree) -> ArrayTree:
        """Evaluate function(one run's slice of `per_run`, `shared`) for all runs, in one call.

        Every process receives the results as stacked NumPy arrays. Equal functions compile once.
        """
        return self.fetch_runs(self.call(function, self.shard_runs(per_run), shared))

    def replicate(self, shared: ArrayTree) -> ArrayTree:
        """Copy `shared`, which all runs read, to every device."""
        return self._copy_to_devices(shared, _REPLICATED)

    def shard_runs(self, per_run: ArrayTree) -> ArrayTree:
        """Copy each run's slice of `per_run` to its device. Unused slots repeat runs."""
        if self.slot_count > self.count:
            per_run = pick(per_run, np.arange(self.slot_count) % self.count)
        return self._copy_to_devices(per_run, _PER_RUN)

    def call(self, function: RunFunction, per_run: ArrayTree, shared: ArrayTree) -> ArrayTree:
        """Like `map`, but the arguments and the results are on the devices."""
        return _compile_runs(function, self.mesh, self.sequential)(per_run, shared)

    def fetch_runs(self, per_run: ArrayTree) -> ArrayTree:
        """Copy `per_run` to the host: the inverse of `shard_runs`."""
        if jax.process_count() > 1:
            per_run = map_arrays(lambda array: process_allgather(array, tiled=True), per_run)
        return map_arrays(lambda array: np.asarray(array)[: self.count], jax.device_get(per_run))

    def compile(self, function: RunFunction, one_run: ArrayTree, shared: ArrayTree) -> None:
        """Compile `function` ahead of `map`, from the shapes and dtypes of `one_run`."""
        sharding = NamedSharding(self.mesh, _PER_RUN)

        def add_run_axis(leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            shape = (self.slot_count, *leaf.shape)
            return jax.ShapeDtypeStruct(shape, leaf.dtype, sharding=sharding)

        per_run = jax.tree.map(add_run_axis, one_run)
        _compile_runs(function, self.mesh, self.sequential).lower(per_run, shared).compile()

    def _copy_to_devices(self, tree: ArrayTree, spec: PartitionSpec) -> ArrayTree:
        sharding = NamedSharding(self.mesh, spec)

        def copy_array(array: np.ndarray) -> Array:
            array = np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
            return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

        return map_arrays(copy_array, tree)


@functools.lru_cache(maxsize=64)
def _compile_runs(function: RunFunction, mesh: Mesh, sequential: bool) -> jax.stages.Wrapped:
    @jax.shard_map(mesh=mesh, in_specs=(_PER_RUN, _REPLICATED), out_specs=_PER_RUN, check_vma=False)
    def map_runs(per_run: ArrayTree, shared: ArrayTree) -> ArrayTree:
        if sequential:
            return lax.map(lambda run: function(run, shared), per_run)
        return jax.vmap(lambda run: function(run, shared))(per_run)

    return kernels.jit(map_runs)


def count_batch_shards(net: Network, rule: Learner, run_count: int, batch_size: int) -> int:
    """Return the number of cores that should share each batch: a divisor of `batch_size`."""
    is_single_cpu_host = jax.default_backend() == "cpu" and jax.process_count() == 1
    if not is_single_cpu_host or not isinstance(rule.step, DataParallelStep):
        return 1
    work = 0
    for layer, (_, fan_in) in zip(net.layers, net.weight_shapes, strict=True):
        if math.prod(layer.shape[2:]) > 1:  # a map with channels
            work += math.prod(layer.shape) * fan_in * batch_size
    cores_per_run = jax.device_count() // run_count
    limit = min(cores_per_run, batch_size // _MIN_SHARD_SIZE, work // _MIN_SHARD_WORK)
    return max((count for count in range(1, limit + 1) if batch_size % count == 0), default=1)


def run_sharded_step(
    step: Callable[[Array, Array, Loss], StepResult],
    x: Array,
    y: Array,
    loss: Loss,
    batch_shards: int,
) -> StepResult:
    """Run `step` on this device's shard of `x` and `y`, and average over the `batch_shards`."""
    if batch_shards == 1 or len(x) % batch_shards:
        return step(x, y, loss)
    index = lax.axis_index("batch")
    x = x.reshape(batch_shards, -1, *x.shape[1:])[index]
    y = y.reshape(batch_shards, -1, *y.shape[1:])[index]
    if loss not in BUILT_IN_LOSSES:  # it may compare the examples, so it must see all of them
        loss = Loss(loss.name, _with_whole_batch(loss.value), _with_whole_batch(loss.slope))
    grads, state, metrics = step(x, y, loss)
    grads, metrics = lax.pmean((grads, metrics), "batch")
    return grads, state, metrics


def _with_whole_batch(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Make `function` read the rows of all shards, and return those of this device's shard."""

    def apply_gathered(output: Array, y: Array) -> Array:
        result = function(*lax.all_gather((output, y), "batch", tiled=True))
        return lax.dynamic_slice_in_dim(result, lax.axis_index("batch") * len(y), len(y))

    return apply_gathered
