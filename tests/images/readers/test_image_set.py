import contextlib
import copy
import inspect

import numpy as np
import pytest

import jaxnn
from jaxnn.images.readers.image_set import standardize_image_set


@pytest.mark.parametrize("count", [100, 10_000])
def test_hold_out_of_shuffled_labels_takes_last_images(mnist, count):
    expected = mnist.train_images[-count:], mnist.train_labels[-count:]
    np.testing.assert_equal(mnist.hold_out(count)[2:], expected)


def test_hold_out_of_sorted_labels_is_stratified(mnist):
    order = np.argsort(mnist.train_labels[:2000], kind="stable")
    data = jaxnn.ImageSet(mnist.train_images[order], mnist.train_labels[order]).hold_out(400)
    expected = np.bincount(mnist.train_labels[:2000]) / 5
    np.testing.assert_allclose(np.bincount(data.test_labels), expected, atol=1)


@pytest.mark.parametrize(
    ("labels", "message"), [(["a", None, "b"] * 40, "must be labels"), ([3] * 120, "one class")]
)
def test_missing_labels_or_single_class_raise(digits, labels, message):
    with pytest.raises(jaxnn.InputError, match=message):
        jaxnn.train_mnist(jaxnn.ImageSet(digits.train_images, labels))


def test_copy_replace_keeps_metadata(colour_images, labels):
    data = jaxnn.ImageSet(colour_images, labels, names=("ant", "bee", "cow"))
    assert copy.replace(data, train_labels=labels[::-1]).names == data.names


@pytest.mark.parametrize("seed", range(20))
def test_copies_of_image_stay_on_one_side_of_every_split(seed):
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(60), rng.integers(1, 6, 60))
    rows = rng.permutation(rows) if seed % 2 else rows
    images = rng.integers(256, size=(60, 4, 4), dtype=np.uint8)[rows]
    data = standardize_image_set(jaxnn.ImageSet(images, rows // 20))
    for split, count in (data, len(rows) / 6), (data.hold_out(30), 30):
        train_images = {image.tobytes() for image in split.train_images}
        assert train_images.isdisjoint(image.tobytes() for image in split.test_images)
        assert len(split.test_labels) == pytest.approx(count, abs=5)


def describe_result(data):
    return [array.tobytes() for array in data], data.train_images.shape, data.names


@pytest.mark.parametrize("label_type", [int, str])
def test_every_image_set_keyword_changes_result_or_raises(rng, labels, class_names, label_type):
    images = rng.integers(256, size=(30, 4, 6, 3), dtype=np.uint8)
    y = labels if label_type is int else class_names[labels]
    changes = {
        "train_images": images[::-1],
        "train_labels": y[::-1],
        "test_images": images,
        "test_labels": y,
        "names": class_names[::-1].tolist(),
        "channel_axis": 1,
    }
    assert list(changes) == list(inspect.signature(jaxnn.ImageSet).parameters)
    expected = describe_result(standardize_image_set(jaxnn.ImageSet(images, y)))
    for name, value in changes.items():
        data = jaxnn.ImageSet(**{"train_images": images, "train_labels": y, name: value})
        with contextlib.suppress(jaxnn.InputError):
            assert describe_result(standardize_image_set(data)) != expected, name
    with pytest.raises(TypeError, match="test_x"):
        jaxnn.ImageSet(images, y, test_x=images)


def test_every_load_mnist_keyword_changes_result_or_raises(
    tmp_path, colour_images, labels, write_class_directories, write_idx, digits
):
    assert list(inspect.signature(jaxnn.load_mnist).parameters) == ["path", "size"]
    write_class_directories(tmp_path / "files", colour_images, labels)
    assert jaxnn.load_mnist(tmp_path / "files", size=8).train_images.shape == (25, 8, 8, 3)
    for path in None, "", write_idx(tmp_path / "idx", digits):
        with pytest.raises(jaxnn.InputError, match="size=8|path=''"):
            jaxnn.load_mnist(path, size=8)


@pytest.mark.parametrize("shape", [(8, 8, 8), (6, 10, 10), (20, 20, 16)])
def test_volume_raises_unless_channel_axis_is_set(rng, labels, shape):
    images = rng.integers(256, size=(30, *shape), dtype=np.uint8)
    with pytest.raises(jaxnn.InputError, match="volume.*channel_axis"):
        standardize_image_set(jaxnn.ImageSet(images, labels))
    data = standardize_image_set(jaxnn.ImageSet(images, labels, images, labels, channel_axis=1))
    np.testing.assert_array_equal(data.train_images, np.moveaxis(images, 1, 3))
