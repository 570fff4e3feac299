import gzip
import os
import struct

import hypothesis
import jax
import numpy as np
import pytest

import jaxnn
from jaxnn.cli.main import main

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Compilation dominates the run time, so optimize less. XLA_FLAGS="" restores the defaults.
FAST_COMPILATION_FLAGS = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)
os.environ.setdefault("XLA_FLAGS", FAST_COMPILATION_FLAGS)
jax.config.update("jax_num_cpu_devices", 2)  # independent of the machine


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(pytestconfig):
    """A persistent compilation cache for the tests, separate from the user's."""
    directory = str(pytestconfig.cache.mkdir("compiled"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", directory)
        jax.config.update("jax_compilation_cache_dir", directory)
        jaxnn.use_cores()
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def mnist():
    return jaxnn.load_mnist()


@pytest.fixture(scope="session")
def few_digits(mnist):
    counts = (1050, 1050, 333, 333)
    return jaxnn.ImageSet(*(array[:count] for array, count in zip(mnist, counts, strict=True)))


@pytest.fixture(scope="session")
def write_idx():
    def write_files(directory, data, gzipped=False, mark="-"):
        directory.mkdir(parents=True, exist_ok=True)
        names = ("train-images", "train-labels", "t10k-images", "t10k-labels")
        for name, array in zip(names, data, strict=True):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            content = header + np.uint8(array).tobytes()
            path = directory / f"{name}{mark}idx{array.ndim}-ubyte{'.gz' if gzipped else ''}"
            path.write_bytes(gzip.compress(content, 1) if gzipped else content)
        return directory

    return write_files


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in an empty directory, assert its exit status, and return its output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        actual_status = 0
        monkeypatch.setattr("sys.argv", ["jaxnn", *map(str, arguments)])
        try:
            main()
        except SystemExit as error:
            actual_status = error.code
        captured = capsys.readouterr()
        assert actual_status == status, captured.err
        return captured

    return run_command


@pytest.fixture
def compilations():
    """A list that gains one entry for each XLA compilation."""
    events = []

    def record_event(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)
