import numpy as np
import pytest
import scipy.special
from PIL import Image

import jaxnn
from jaxnn.images.readers.image_encoding import ImageEncoding

RESCALINGS = {
    "unit_range": lambda pixels: pixels / 255,
    "slightly_over_1": lambda pixels: pixels / 250,
    "floats_to_255": np.float32,
    "floats_to_16": lambda pixels: pixels / 255 * 16,
    "bytes_to_17": lambda pixels: pixels // 15,
    "12_bits": lambda pixels: np.uint16(pixels / 255 * 4095),
    "narrow_range": lambda pixels: np.uint16(pixels) + 30_000,
    "z_scores": lambda pixels: (pixels - 33.3) / 78.6,
}


@pytest.mark.parametrize("rescale", RESCALINGS.values(), ids=RESCALINGS)
def test_training_scale_is_saved_and_applied_to_arrays_and_files(tmp_path, digits, rescale):
    x_train = digits.train_images[:, 2::4, 2::4] // 15 * 15
    x_test = digits.test_images[:, 2::4, 2::4] // 15 * 15
    data = jaxnn.ImageSet(x_train, digits.train_labels, x_test, digits.test_labels)
    rescaled = data._replace(train_images=rescale(x_train), test_images=rescale(x_test))
    np.savez(tmp_path / "data.npz", **rescaled._asdict())
    np.testing.assert_equal(jaxnn.load_mnist(tmp_path / "data.npz"), data)

    jaxnn.save(tmp_path / "model.npz", jaxnn.train_mnist(rescaled, maps=[], epochs=1).models[0])
    model = jaxnn.load(tmp_path / "model.npz")
    image = rescaled.test_images[0]
    image_path = tmp_path / "image.tif"
    Image.fromarray(np.float32(image) if image.dtype == float else image).save(image_path)
    expected = scipy.special.softmax(jaxnn.outputs(model.net, model.params, x_test[0] / 255))
    for source in image, x_test[0], image_path:
        np.testing.assert_allclose(model.predict(source).probabilities, expected, atol=2e-3)


@pytest.mark.parametrize("rescale", [lambda x: x / 255, lambda x: x * 3.0, lambda x: x - 99.0])
def test_splits_on_different_scales_raise(digits, rescale):
    with pytest.raises(jaxnn.InputError, match="train_images.*white=255.*test_images.*rescale"):
        jaxnn.train_mnist(digits._replace(test_images=rescale(digits.test_images)))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200, -1e39])
def test_non_finite_or_huge_pixel_raises(digits, value):
    images = digits.train_images / 255
    images[0, 0, 0] = value
    with pytest.raises(jaxnn.InputError, match="must be finite"):
        jaxnn.train_mnist(jaxnn.ImageSet(images, digits.train_labels))
    with pytest.raises(jaxnn.InputError, match="Pixels must be"):
        jaxnn.Classifier(jaxnn.mapnet(), ()).predict(images)


def test_hand_built_classifier_uses_small_whole_floats_unchanged(rng):
    images = rng.integers(0, 17, (5, 8, 8)).astype(float)
    np.testing.assert_array_equal(ImageEncoding().to_unit_range(images), images)


def test_dim_float_image_is_on_the_training_scale(rng):
    images = rng.uniform(0, 25.5, (5, 8, 8))
    actual = ImageEncoding(extremes=(0, 255)).to_unit_range(images)
    np.testing.assert_allclose(actual, images / 255, atol=0.5 / 255)


def test_noisy_unit_range_is_accepted_and_standardized_pixels_raise(rng):
    encoding = ImageEncoding(extremes=(0, 255), is_uint8=True)
    images = rng.integers(0, 2, (5, 8, 8)) + rng.normal(0, 0.1, (5, 8, 8))
    np.testing.assert_array_equal(encoding.to_unit_range(images), images)
    with pytest.raises(jaxnn.InputError, match="floats from 0 to 1"):
        encoding.to_unit_range(3.2 * images - 0.4)
