"""Process-wide JAX configuration. Importing jaxnn changes none of it; these functions do."""

import contextlib
import os
import socket
import time
import warnings
import zlib
from pathlib import Path

import jax
import numpy as np
import platformdirs
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnn.errors import InputError
from jaxnn.resources import get_cpu_count

_MAX_CACHE_BYTES = 2**29
_MAX_CACHE_AGE_SECONDS = 30 * 86_400


def use_cores(count: int | None = None) -> None:
    """Make each CPU core a JAX device, and enable the persistent compilation cache.

    Multiple runs and the members of a regression ensemble then train in parallel.
    Call it before any other use of JAX.

    Args:
        count: The number of CPU devices. By default, the number that you have already
            configured in JAX, or else one for each available core.
    """
    has_xla_flag = "--xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    is_configured = has_xla_flag or jax.config.values["jax_num_cpu_devices"] > 0
    if count or not is_configured:
        try:
            jax.config.update("jax_num_cpu_devices", count or get_cpu_count())
        except RuntimeError:
            raise InputError("JAX is already initialized: call use_cores() first.") from None

    parent = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if jax.config.values["jax_compilation_cache_dir"] == parent:
        # Pruning deletes files, so it needs a directory that only jaxnn uses.
        cache = f"{parent}/compiled-by-jaxnn" if parent else platformdirs.user_cache_dir("jaxnn")
        _prune_cache(Path(cache))
        jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    warnings.filterwarnings("ignore", "Error .* persistent compilation cache")  # costs only time


def _prune_cache(directory: Path) -> None:
    """Delete empty, old and excess entries. All expire, as JAX never replaces a corrupt one."""
    stats = {}
    for parent, _, names in directory.walk():  # XLA's GPU autotuner has a subdirectory
        for name in names:
            with contextlib.suppress(OSError):  # another process may be pruning too
                stats[parent / name] = (parent / name).lstat()
    total_bytes = 0
    for path, stat in sorted(stats.items(), key=lambda item: -item[1].st_mtime):
        total_bytes += stat.st_size
        is_expired = time.time() - stat.st_mtime > _MAX_CACHE_AGE_SECONDS
        if is_expired or not stat.st_size or total_bytes > _MAX_CACHE_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def initialize_runtime(
    coordinator: str | None = None, process_count: int = 1, process_index: int = 0
) -> None:
    """Configure JAX for a command, and join the other processes at `coordinator`, if any."""
    with contextlib.suppress(InputError):  # a running program may have initialized JAX
        use_cores()
    if coordinator:
        _validate_host_addresses(coordinator.rpartition(":")[0])
        jax.config.update("jax_enable_preemption_service", False)  # it would intercept SIGTERM
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_index,
            coordinator_bind_address=coordinator,  # by default, it listens on all interfaces
            # Cluster detection assigns each process one GPU, so use it only on a shared host.
            cluster_detection_method=None if _is_host_shared() else "deactivate",
        )


def _is_host_shared() -> bool:
    """Return whether SLURM or Open MPI has started several processes on one host."""
    names = ("SLURM_NTASKS", "SLURM_NNODES", "OMPI_COMM_WORLD_LOCAL_SIZE")
    task_count, node_count, local_size = (int(os.environ.get(name, 1)) for name in names)
    return task_count > node_count or local_size > 1


def _validate_host_addresses(coordinator_host: str) -> None:
    """Reject a host name that resolves to loopback, as it does by default on Debian and Ubuntu."""
    if coordinator_host in ("localhost", "[::1]") or coordinator_host.startswith("127."):
        return
    for host_name in (coordinator_host, socket.gethostname()):
        with contextlib.suppress(socket.gaierror):
            address = socket.gethostbyname(host_name)
            if address.startswith("127."):
                raise InputError(
                    f"The host name {host_name} resolves to {address}, which no other host can "
                    "reach. Map it to this host's network address in /etc/hosts. If all "
                    "processes are on this host, use --coordinator localhost:PORT."
                )


def validate_process_agreement(fingerprint: str) -> None:
    """Raise `InputError` unless every process passes the same `fingerprint`."""
    if jax.process_count() == 1:
        return
    checksum = np.array([zlib.crc32(fingerprint.encode())], np.uint32)
    # One element per device, because the processes may have different device counts.
    sharding = NamedSharding(Mesh(jax.devices(), ("all",)), PartitionSpec("all"))
    checksums = jax.make_array_from_callback((jax.device_count(),), sharding, lambda _: checksum)
    if (multihost_utils.process_allgather(checksums, tiled=True) != checksum).any():
        raise InputError(
            "The processes differ. Start all with the same settings and data, and with "
            "--resume, the same --out."
        )
