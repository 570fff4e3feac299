import os
import subprocess
import sys

import pytest

from jaxnn import runtime


def test_use_cores_tolerates_corrupt_cache_and_keeps_user_settings_and_files(tmp_path):
    program = "import jax, jaxnn; jaxnn.use_cores(); print(jax.device_count(), jax.numpy.exp(0.))"
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "XLA_FLAGS": "--xla_force_host_platform_device_count=5",
        "JAX_PLATFORMS": "cpu",
    }
    (tmp_path / "user_file").touch()
    for _ in range(2):
        command = [sys.executable, "-c", program]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (process.returncode, process.stdout, process.stderr) == (0, "5 1.0\n", "")
        cache_entries = list(tmp_path.glob("*/*"))
        assert cache_entries
        for path in cache_entries:
            path.write_bytes(b"corrupt")
    assert (tmp_path / "user_file").exists()


def test_cache_pruning_keeps_newest_nonempty_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "_MAX_CACHE_BYTES", 10)
    sizes = {"empty": 0, "new": 5, "older": 5, "oldest": 5}
    for age, (name, size) in enumerate(sizes.items()):
        path = tmp_path / name
        path.write_bytes(bytes(size))
        os.utime(path, (0, path.stat().st_mtime - 10 * age))
    runtime._prune_cache(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"new", "older"}


def test_cache_pruning_handles_subdirectories(tmp_path):
    (tmp_path / "autotune").mkdir()
    paths = [tmp_path / "autotune" / "entry", tmp_path / "entry"]
    for path in paths:
        path.write_bytes(b"expired")
        os.utime(path, (0, 0))
    runtime._prune_cache(tmp_path)
    assert [path.exists() for path in paths] == [False, False]


@pytest.mark.parametrize(("task_count", "expected_method"), [(2, "deactivate"), (8, None)])
def test_slurm_task_keeps_all_gpus_unless_host_is_shared(monkeypatch, task_count, expected_method):
    calls = []
    monkeypatch.setenv("SLURM_NNODES", "2")
    monkeypatch.setenv("SLURM_NTASKS", str(task_count))
    monkeypatch.setattr("jax.distributed.initialize", lambda *args, **kwargs: calls.append(kwargs))
    runtime.initialize_runtime("localhost:7000", task_count, 0)
    assert calls[0]["cluster_detection_method"] == expected_method
