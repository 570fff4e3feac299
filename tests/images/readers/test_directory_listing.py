"""jaxnn's output inside a data directory must not change the data set."""

import json
import shutil
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxnn
from jaxnn.images import image_files


@pytest.fixture(scope="module")
def outputs(tmp_path_factory, digits):
    """Return a directory with one output directory for each job type and state."""
    root = tmp_path_factory.mktemp("outputs")
    net = jaxnn.Network((28, 28), [jaxnn.Local((2, 2), field=14), jaxnn.Dense(10)])
    jaxnn.train_mnist(digits, net, rule=["backprop", "fa"], epochs=1, out=root / "comparison")
    shutil.copytree(root / "comparison/fa", root / "finished")

    x = np.random.default_rng(0).normal(size=(40, 2))
    jaxnn.write_report(root / "report", jaxnn.fit(x, x.sum(1), recipe="lm", epochs=2))

    (root / "interrupted").mkdir()
    shutil.copy(root / "finished/checkpoint.npz", root / "interrupted")
    (root / "locked").mkdir()
    (root / "locked/.lock").touch()
    return root


@pytest.fixture(params=["comparison", "finished", "report", "interrupted", "locked"])
def output(request, outputs):
    return outputs / request.param


@pytest.fixture
def write_classes(colour_images, labels, class_names, write_class_directories):
    return lambda root: write_class_directories(root, colour_images, class_names[labels])


def assert_output_is_ignored(root, output, destination):
    expected = jaxnn.load_mnist(root)
    shutil.copytree(output, root / destination, dirs_exist_ok=True)
    actual = jaxnn.load_mnist(root)
    np.testing.assert_equal(actual, expected)
    assert actual.names == expected.names
    assert actual.notes == expected.notes


@pytest.mark.parametrize("destination", ["runs/mnist-001", "results", "train", ".", "ant", "ant/x"])
def test_output_among_classes_is_ignored(tmp_path, monkeypatch, write_classes, output, destination):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path)
    expected_paths = image_files(".")
    assert_output_is_ignored(Path(), output, destination)
    notes = []
    assert image_files(".", notes) == expected_paths
    assert notes == []


@pytest.mark.parametrize("destination", ["runs/mnist-001", "test_run", "train", "val/results"])
def test_output_among_splits_is_ignored(tmp_path, write_classes, output, destination):
    write_classes(tmp_path / "train")
    write_classes(tmp_path / "val")
    assert_output_is_ignored(tmp_path, output, destination)


@pytest.mark.parametrize("destination", ["runs/mnist-001", ".", "MNIST", "MNIST/raw"])
def test_output_beside_wrapped_idx_is_ignored(tmp_path, digits, write_idx, output, destination):
    write_idx(tmp_path / "MNIST/raw", digits)
    assert_output_is_ignored(tmp_path, output, destination)


@pytest.mark.parametrize("destination", ["runs/mnist-001", "."])
def test_output_beside_pixel_csv_is_ignored(tmp_path, rng, labels, output, destination):
    frame = pd.DataFrame(rng.integers(256, size=(30, 16))).add_prefix("p")
    frame.assign(label=labels).to_csv(tmp_path / "data.csv", index=False)
    assert_output_is_ignored(tmp_path, output, destination)


def test_run_with_predictions_and_empty_runs_directory_are_ignored(
    tmp_path, digits, write_idx, outputs
):
    write_idx(tmp_path / "MNIST", digits)
    shutil.copytree(outputs / "finished", tmp_path / "results")
    (tmp_path / "results/predictions.csv").write_text("input,label,probability\n")
    (tmp_path / "runs").mkdir()
    np.testing.assert_equal(jaxnn.load_mnist(tmp_path), digits)


def test_class_named_runs_is_loaded(tmp_path, colour_images, labels, write_class_directories):
    write_class_directories(tmp_path, colour_images, np.array(["jumps", "runs", "walks"])[labels])
    assert jaxnn.load_mnist(tmp_path).names == ("jumps", "runs", "walks")


def test_user_images_in_output_directory_are_listed(tmp_path, colour_images, outputs):
    shutil.copytree(outputs / "finished", tmp_path, dirs_exist_ok=True)
    Image.fromarray(colour_images[0]).save(tmp_path / "inputs.png")  # the name of a figure
    matplotlib.image.imsave(tmp_path / "spectrogram.png", colour_images[1])
    assert [Path(path).name for path in image_files(tmp_path)] == ["inputs.png", "spectrogram.png"]


def test_figure_beside_third_party_report_is_listed(tmp_path, colour_images):
    (tmp_path / "report.json").write_text(json.dumps({"versions": {"python": "3.14"}}, indent=1))
    matplotlib.image.imsave(tmp_path / "fields.png", colour_images[0])
    assert image_files(tmp_path) == [str(tmp_path / "fields.png")]
