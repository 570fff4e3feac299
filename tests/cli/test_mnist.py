import contextlib
import errno
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import chex
import filelock
import numpy as np
import pytest
from PIL import Image

import jaxnn

COMMAND = [sys.executable, "-m", "jaxnn", "mnist"]


@pytest.fixture(scope="module")
def digits_directory(tmp_path_factory, write_idx, few_digits):
    return write_idx(tmp_path_factory.mktemp("digits"), few_digits)


@pytest.fixture(scope="module")
def base_flags(tmp_path_factory, write_idx, mnist):
    """Flags for a short run on 7×7 digits, whose batches all have the same size."""
    arrays = [array[:1200, 2::4, 2::4] if array.ndim == 3 else array[:1200] for array in mnist]
    return ["--data", str(write_idx(tmp_path_factory.mktemp("small"), arrays)), "--no-plots"]


def read_report(directory):
    return json.loads(Path(directory, "report.json").read_text())


def test_run_prints_error_counts_and_writes_files(cli, digits_directory, few_digits):
    stdout = cli("mnist", "--data", digits_directory, "--epochs", 2).out
    directory = Path("runs/mnist-001")
    ((_, error_count),) = read_report(directory)["wrong"]
    assert f"epoch  2: {error_count:4} misclassified" in stdout
    prediction = jaxnn.predict(jaxnn.load(directory / "model.npz"), few_digits.test_images)
    assert (prediction.label != few_digits.test_labels).sum() == error_count
    assert error_count < 150
    assert len(list(directory.glob("*.png"))) == 5

    Image.fromarray(255 - few_digits.test_images[0]).save("a,b.png")
    header, row = cli("predict", directory / "model.npz", "a,b.png").out.splitlines()
    assert header == "input,label,probability"
    assert row.startswith(f'"a,b.png",{prediction.label[0]},')


def test_loss_depends_on_seed_but_not_on_implementation_or_run_count(cli, base_flags):
    def get_losses(*flags):
        return json.loads(cli("mnist", *base_flags, "--json", *flags).out)["loss"]

    expected = get_losses()
    assert get_losses() == expected
    assert get_losses("--seed", 1) != expected
    library_losses = get_losses("--rule", "autodiff", "--optimizer", "optax-adam")
    np.testing.assert_allclose(library_losses, expected, rtol=1e-4)
    np.testing.assert_allclose(get_losses("--runs", 3)[:1], expected, rtol=1e-4)


def test_learning_rates_are_compared_on_validation_split(cli, base_flags):
    flags = "--learning-rate", 0.01, 0.001, "--runs", 2, "--rule", "fa", "--json", "--out", "out"
    report = json.loads(cli("mnist", *base_flags, *flags).out)
    assert report["counted_on"] == "validation"
    assert report["counted"] == 200
    assert report["trained_on"] == 1000
    assert report["learning_rates"] == [0.001, 0.001, 0.01, 0.01]
    assert report["seeds"] == [0, 1, 0, 1]
    angles = np.array(report["angles"])
    assert angles.shape == (4, 10, 3)
    assert angles[..., :2].min() > 1
    assert angles[..., 2].max() < 1
    assert len(list(Path("out").glob("model-?.npz"))) == 4


@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT])
def test_interrupted_run_resumes_to_same_parameters(cli, base_flags, stop_signal):
    flags = [*base_flags, "--epochs", "150"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *flags, "--out", "out"], **pipes) as process:
        assert process.stdout.readline().startswith("epoch  1")
        process.send_signal(stop_signal)
        assert "Traceback" not in process.communicate()[1]
    assert not Path("out/model.npz").exists()

    assert "--resume" in cli("mnist", *flags, "--out", "out", status=2).err
    assert "seeds" in cli("mnist", *flags, "--out", "out", "--resume", "--seed", 1, status=2).err
    assert "Resuming" in cli("mnist", "--out", "out", "--resume", "--no-plots").err
    cli("mnist", *flags, "--out", "reference")
    expected = jaxnn.load("reference/model.npz").params
    chex.assert_trees_all_equal(jaxnn.load("out/model.npz").params, expected)


def test_run_killed_in_first_epoch_resumes_with_saved_options(cli, base_flags, monkeypatch):
    def simulate_kill(*args, **kwargs):
        raise SystemExit(137)

    flags = [*base_flags, "--rule", "fa", "--seed", 3, "--epochs", 2, "--json"]
    with monkeypatch.context() as patch:
        patch.setattr("jaxnn.training.loop.train", simulate_kill)
        cli("mnist", *flags, "--out", "out", status=137)
    resumed = json.loads(cli("mnist", "--resume", "--out", "out", "--json", "--no-plots").out)
    expected = json.loads(cli("mnist", *flags).out)
    assert resumed["seeds"] == [3]
    assert resumed["loss"] == expected["loss"]
    assert "no checkpoint" in cli("mnist", "--resume", "--out", "other", status=2).err


def test_resume_treats_flag_with_default_value_as_explicit(cli, base_flags):
    cli("mnist", *base_flags, "--seed", 3, "--epochs", 1, "--out", "out")
    assert "seeds" in cli("mnist", "--resume", "--out", "out", "--seed", 0, status=2).err


def test_diverged_learning_rate_does_not_stop_other_runs(cli, base_flags):
    flags = "--learning-rate", 0.001, 1e38, "--epochs", 2, "--out", "out"
    stdout = cli("mnist", *base_flags[:2], *flags).out
    assert "diverged in epoch 1" in stdout
    assert "Rate 0.001: " in stdout
    report = read_report("out")
    assert report["diverged"] == [False, True]
    assert report["loss"][1] == [None, None]
    assert [path.name for path in Path("out").glob("model*")] == ["model-0.npz"]


def test_run_succeeds_on_file_system_without_chmod(cli, base_flags, monkeypatch):
    def raise_permission_error(*args, **kwargs):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "chmod", raise_permission_error)
    cli("mnist", *base_flags, "--epochs", 2, "--out", "out")
    assert Path("out/model.npz").exists()


@contextlib.contextmanager
def start_two_processes(*flags):
    """Start process 0 with two devices, and process 1 with one."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    command = [*COMMAND, *flags, "--coordinator", address, "--processes", "2", "--process"]
    inherited = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    processes = []
    try:
        for index, device_count in enumerate(["2", "1"]):
            env = inherited | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": device_count}
            processes.append(
                subprocess.Popen([*command, str(index)], stdout=subprocess.PIPE, env=env)
            )
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.slow
def test_two_processes_match_single_process(cli, base_flags):
    flags = [*base_flags, "--runs", "3", "--epochs", "2", "--json"]
    with start_two_processes(*flags) as processes:
        leader_stdout, worker_stdout = (process.stdout.read() for process in processes)
        assert [process.wait(120) for process in processes] == [0, 0]
    assert not worker_stdout
    assert len(list(Path("runs").iterdir())) == 1
    expected = json.loads(cli("mnist", *flags).out)
    np.testing.assert_allclose(json.loads(leader_stdout)["loss"], expected["loss"], rtol=1e-4)


@pytest.mark.slow
def test_sigterm_stops_distributed_process(cli, base_flags):
    with start_two_processes(*base_flags, "--runs", "3", "--epochs", "1000000") as (leader, _):
        assert leader.stdout.readline().startswith(b"epoch")
        leader.terminate()
        assert leader.wait(30) == -signal.SIGTERM


def test_host_name_resolving_to_loopback_is_rejected(cli, base_flags, monkeypatch):
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "127.0.1.1")
    monkeypatch.setattr("jax.distributed.initialize", None)
    monkeypatch.setattr("jaxnn.cli.console.redirect_native_stdout", lambda: None)
    output = cli("mnist", *base_flags, "--coordinator", "first:7000", "--processes", 2, status=2)
    assert "/etc/hosts" in output.err


def test_output_directory_is_reusable_after_all_rules_diverge(cli, base_flags):
    arguments = "mnist", *base_flags, "--rule", "backprop", "fa", "--epochs", 1, "--out", "out"
    assert "diverged" in cli(*arguments, "--learning-rate", 1e38, status=2).err
    cli(*arguments, "--no-plots")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epochs", 0], "--epochs"),
        (["--runs", 10**9], "--runs"),
        (["--learning-rate", "nan"], "--learning-rate"),
        (["--learning-rate", 1e38], "diverged"),
        (["--validate", 5000], "hold out"),
        (["--data", "missing"], "missing"),
        (["--resume"], "--out"),
        (["--processes", 2], "--coordinator"),
    ],
)
def test_invalid_flag_exits_with_message_and_writes_nothing(cli, base_flags, flags, message):
    assert message in cli("mnist", *base_flags, *flags, status=2).err
    assert not list(Path().glob("runs/*"))


def test_locked_or_occupied_output_directory_is_rejected(cli, base_flags):
    with filelock.FileLock("out/.lock"):
        assert "Another command" in cli("mnist", *base_flags, "--out", "out", status=2).err
    Path("out/model.npz").write_text("user content")
    assert "already holds model.npz" in cli("mnist", *base_flags, "--out", "out", status=2).err
    assert Path("out/model.npz").read_text() == "user content"


def test_help_shows_defaults_of_unset_flags(cli):
    text = "".join(filter(str.isascii, cli("mnist", "--help").out))
    for default in "classic", "backprop", "0", "1", "from the recipe":
        assert f"(default: {default})" in " ".join(text.split())


def test_help_invalid_flags_and_import_avoid_heavy_modules():
    program = """
import contextlib, sys, jaxnn.cli.main
for flag in "--help", "--epochs=0", "--resume":
    with contextlib.suppress(SystemExit):
        sys.argv[1:] = "mnist", flag
        jaxnn.cli.main.main()
assert "jax" not in sys.modules
import jax
initial_config = dict(jax.config.values)
[getattr(jaxnn, name) for name in jaxnn.__all__]
assert all(jax.config.values[name] == value for name, value in initial_config.items())
assert not {"matplotlib", "PIL", "scipy.io", "clevercsv", "sklearn", "pandas"} & set(sys.modules)
jaxnn.use_cores()  # Raises if any JAX array has been created.
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert len(process.stderr.splitlines()) == 2  # one message per invalid flag


def test_class_directories_are_learned_and_predicted_by_name(cli, rng):
    for index in range(60):
        directory = Path("photos", ("=red", "green", "blue")[index % 3])
        directory.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(120, size=(9 + index % 2, 12, 3)) + 100 * np.eye(3)[index % 3]
        extension = ("png", "jpg")[index % 2]
        Image.fromarray(np.uint8(pixels)).save(directory / f"{index:02}.{extension}")
    Path("photos/green/notes.txt").write_text("hello")
    output = cli("mnist", "--data", "photos", "--recipe", "fast", "--epochs", 9, "--out", "out")
    assert "held out" in output.err
    assert " 0 of 10 misclassified" in output.out

    output = cli("predict", "out/model.npz", "photos")
    rows = [line.split(",") for line in output.out.splitlines()[1:]]
    assert len(rows) == 60
    assert "notes.txt" in output.err
    assert all(Path(path).parent.name == label.lstrip("'") for path, label, _ in rows)


def test_architecture_flags_build_matching_network(cli, base_flags):
    flags = "--maps", 3, 4, 3, "--maps", 2, 2, 0.6, "--dense", 5, "--shared", "--no-skip"
    flags += "--activation", "tanh", "--loss", "cross_entropy"
    cli("mnist", *base_flags, *flags, "--out", "maps")
    layers = [
        jaxnn.Local((3, 3, 4), field=3, activation=jaxnn.tanh, shared=True),
        jaxnn.Local((2, 2, 2), fraction=0.6, activation=jaxnn.tanh, shared=True),
        jaxnn.Dense(5, activation=jaxnn.tanh),
        jaxnn.Dense(10),
    ]
    assert jaxnn.load("maps/model.npz").net == jaxnn.Network((7, 7), layers)
    cli("mnist", "--resume", "--out", "maps", "--epochs", 11, "--no-plots")

    cli("mnist", *base_flags, "--maps", "--dense", 6, "--out", "dense", "--optimizer", "muon")
    assert jaxnn.load("dense/model.npz").net.weight_shapes == ((6, 49), (10, 6))


def test_resumed_comparison_matches_single_rule(cli, base_flags):
    cli("mnist", *base_flags, "--rule", "backprop", "--rule", "fa", "--epochs", 1, "--out", "out")
    stdout = cli("mnist", "--resume", "--out", "out", "--epochs", 2).out
    backprop_row, fa_row = read_report("out")["comparison"]
    expected = json.loads(cli("mnist", *base_flags, "--rule", "fa", "--epochs", 2, "--json").out)
    assert backprop_row["rule"] == "backprop"
    assert fa_row["wrong"] == [expected["wrong"][0][-1]]
    assert f"{fa_row['error']:.2%}" in stdout.splitlines()[-1]
    assert Path("out/learning_curve.png").exists()
    assert Path("out/fa/model.npz").exists()
