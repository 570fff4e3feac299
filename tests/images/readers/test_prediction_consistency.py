"""Prediction repeats the decisions of training, for each image on its own."""

import contextlib

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.io
from PIL import Image

import jaxnn
from jaxnn import InputError
from jaxnn.images import image_files
from jaxnn.images.readers.image_set import standardize_image_set
from jaxnn.networks import passes

LAYOUTS = {
    "channels_last": lambda x: x,
    "channels_first": lambda x: np.moveaxis(x, 3, 1),
    "interleaved": lambda x: x.reshape(len(x), -1),
    "planar": lambda x: np.moveaxis(x, 3, 1).reshape(len(x), -1),
    "batch_last": lambda x: np.moveaxis(x, 0, 3),
    "flat_batch_last": lambda x: x.reshape(len(x), -1).T,
    "column_major": lambda x: x.reshape(len(x), -1, order="F"),
    "grey": lambda x: x[..., 0],
    "grey_flat": lambda x: x[..., 0].reshape(len(x), -1),
    "grey_channel_first": lambda x: x[:, None, :, :, 0],
}
SCALES = {
    "uint8": lambda x: x,
    "dark_uint8": lambda x: x // 15,
    "int64": np.int64,
    "12_bits": lambda x: np.uint16(x) * 16,
    "bool": lambda x: x > 127,
    "float_bytes": np.float32,
    "float_unit": lambda x: x / 255,
    "float_to_16": lambda x: x / 16,
    "z_scores": lambda x: (x - 120.0) / 70,
    "narrow": lambda x: np.int32(x) + 30_000,
}


@pytest.fixture
def images(colour_images):
    """Return 8×8 RGB images, of which the first three are dark, nearly black and black."""
    images = colour_images[:, :8, :8].copy()
    images[:3] //= np.uint8([10, 128, 255])[:, None, None, None]
    images[2] = 0
    return images


@pytest.fixture
def get_network_input(monkeypatch, tmp_path):
    """Return a function that gives what the saved model for `data` passes to its network."""
    inputs = []

    def record_input(net, params, x):
        inputs.append(np.asarray(x, np.float32))
        return np.zeros((1, 3))

    def predict_pixels(data, source, preparation="resize"):
        net = jaxnn.Network(data.train_images.shape[1:], [jaxnn.Dense(3)])
        params = jaxnn.init(net, jax.random.key(0))
        jaxnn.save(tmp_path / "m.npz", jaxnn.Classifier(net, params, preparation, (), data.scale))
        jaxnn.load(tmp_path / "m.npz").predict(source)
        return inputs.pop()

    monkeypatch.setattr(passes, "outputs", record_input)
    return predict_pixels


def assert_equals_training_input(actual, images):
    np.testing.assert_array_equal(actual, images / np.float32(255), strict=True)


@pytest.mark.parametrize("rescale", SCALES.values(), ids=SCALES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_training_array_gives_training_pixels(images, labels, get_network_input, layout, rescale):
    x = LAYOUTS[layout](rescale(images))
    data = standardize_image_set(jaxnn.ImageSet(x, labels, x, labels))
    assert_equals_training_input(get_network_input(data, x), data.train_images)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("a.npz", "planar"),
        ("a.mat", "column_major"),
        ("a.mat", "batch_last"),
        ("a.csv", "planar"),
        ("emnist.csv", "grey_flat"),
    ],
)
def test_array_of_training_file_gives_training_pixels(
    tmp_path, images, labels, get_network_input, sort_examples, name, layout
):
    x = LAYOUTS[layout](images)
    path = tmp_path / name
    if path.suffix == ".csv":
        pd.DataFrame(x).add_prefix("p").assign(label=labels).to_csv(path, index=False)
    elif path.suffix == ".mat":
        scipy.io.savemat(path, {"x": x, "y": labels})
    else:
        np.savez(path, x=x, y=labels)
    data = standardize_image_set(jaxnn.load_mnist(path))
    actual = np.uint8(np.rint(255 * get_network_input(data, x)))
    assert sort_examples(actual, labels) == sorted(
        sort_examples(*data[:2]) + sort_examples(*data[2:])
    )
    assert_equals_training_input(get_network_input(data, data.test_images), data.test_images)


@pytest.mark.parametrize("size", [None, 5])
@pytest.mark.parametrize(
    ("suffix", "convert"),
    [
        ("jpg", lambda x: x),
        ("gif", lambda x: x),
        ("png", lambda x: x[..., [0, 0, 0]]),
        ("png", lambda x: x[..., 0] // 8),
        ("png", lambda x: np.uint16(x[..., 0]) * 16),
        ("tif", lambda x: np.float32(x[..., 0]) / 50 - 2),
        ("png", lambda x: x[..., :2]),
        ("png", lambda x: x[..., [0, 0, 0, 1]]),
        ("png", lambda x: x[..., [0, 1, 2, 1]]),
    ],
)
def test_training_files_give_training_pixels(
    tmp_path, images, labels, write_class_directories, get_network_input, suffix, convert, size
):
    for split in "train", "test":
        write_class_directories(tmp_path / split, convert(images), labels, [suffix])
    data = jaxnn.load_mnist(tmp_path, size)
    assert_equals_training_input(get_network_input(data, tmp_path / "train"), data.train_images)


def test_off_centre_training_digit_is_not_preprocessed(
    tmp_path, digits, write_class_directories, get_network_input
):
    for split in "train", "test":
        write_class_directories(tmp_path / split, np.roll(digits[2], 2, 1), digits[3])
    data = jaxnn.load_mnist(tmp_path)
    actual = get_network_input(data, image_files(tmp_path / "train"), "digit")
    assert_equals_training_input(actual, data.train_images)


@pytest.mark.parametrize("training_scale", [*SCALES, None])
def test_image_gives_same_pixels_singly_and_in_batch_or_raises(images, labels, training_scale):
    data = jaxnn.ImageSet(SCALES[training_scale or "uint8"](images[3:]), labels[3:])
    encoding = standardize_image_set(data).scale
    encoding = encoding if training_scale else type(encoding)()
    compared_count = 0
    for rescale in SCALES.values():
        batch = rescale(images)
        for index in range(5):
            with contextlib.suppress(InputError):
                expected = encoding.to_unit_range(batch)[index]
                np.testing.assert_array_equal(encoding.to_unit_range(batch[[index]])[0], expected)
                compared_count += 1
    assert compared_count >= 5


@pytest.mark.parametrize("training_scale", ["uint8", "int64", "12_bits", "float_bytes", "bool"])
@pytest.mark.parametrize("input_scale", ["uint8", "float_unit"])
def test_bytes_and_unit_range_are_accepted(images, labels, training_scale, input_scale):
    data = standardize_image_set(jaxnn.ImageSet(SCALES[training_scale](images[3:]), labels[3:]))
    actual = data.scale.to_unit_range(SCALES[input_scale](images))
    np.testing.assert_allclose(actual, images / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("training_scale", "input_scale"),
    [
        ("uint8", "12_bits"),
        ("uint8", "z_scores"),
        ("float_unit", "float_bytes"),
        ("float_unit", "z_scores"),
        ("float_to_16", "float_unit"),
        ("z_scores", "float_bytes"),
        ("narrow", "int64"),
    ],
)
def test_contradicting_scale_raises(images, labels, training_scale, input_scale):
    data = standardize_image_set(jaxnn.ImageSet(SCALES[training_scale](images[3:]), labels[3:]))
    with pytest.raises(InputError, match="as in training"):
        data.scale.to_unit_range(SCALES[input_scale](images))


@pytest.mark.parametrize(
    ("levels", "background"), [((150, 170), 255), ((150, 250), 0), ((0, 255), 128)]
)
def test_transparent_drawings_share_one_stored_background(
    tmp_path, rng, labels, write_class_directories, get_network_input, levels, background
):
    drawings = np.zeros((30, 8, 8, 2), np.uint8)
    drawings[..., 0] = np.resize(levels, 30)[:, None, None]
    drawings[:, 2:6, 2:6, 1] = 255 * rng.integers(2, size=(30, 4, 4))
    write_class_directories(tmp_path / "set", drawings, labels)
    data = jaxnn.load_mnist(tmp_path / "set")
    assert set(data.train_images[:, 0, 0]) == {background}
    assert set(np.rint(255 * get_network_input(data, tmp_path / "set")[:, 0, 0])) == {background}

    drawings[..., 0] = background
    Image.fromarray(drawings[0]).save(tmp_path / "invisible.png")
    with pytest.raises(InputError, match="invisible.png.*background"):
        get_network_input(data, tmp_path / "invisible.png")
