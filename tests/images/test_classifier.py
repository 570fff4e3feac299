import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import jaxnn
from jaxnn.images.config import RECIPES


@pytest.fixture(scope="module")
def result(mnist):
    return jaxnn.train_mnist(mnist, epochs=1)


def test_classic_recipe_meets_first_epoch_target_on_mnist(result, mnist):
    (model,) = result.models
    error_count = result.wrong.item()
    assert model.net == jaxnn.mapnet()
    assert error_count == (jaxnn.predict(model, mnist.test_images).label != mnist.test_labels).sum()
    assert error_count <= 400


def test_rescaled_inverted_shaded_and_transparent_digits_are_classified(result, mnist, tmp_path):
    rng = np.random.default_rng(0)
    paths = []
    for index, pixels in enumerate(mnist.test_images[:40]):
        image = Image.new("L", (320, 240))
        side = rng.integers(60, 200)
        digit = Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)
        image.paste(digit, tuple(rng.integers(0, 240 - side, 2)))
        if index % 4 == 1:
            image = ImageOps.invert(image)
        elif index % 4 == 2:
            shaded = np.linspace(130, 230, 320) * (1 - np.asarray(image) / 400)
            noisy = shaded + rng.normal(0, 3, shaded.shape)
            image = Image.fromarray(np.uint8(noisy)).convert("RGB")
        elif index % 4 == 3:
            image = Image.merge("LA", [Image.new("L", image.size), image])
        paths.append(tmp_path / f"{index}.{'jpg' if index % 4 == 2 else 'png'}")
        image.save(paths[-1])
    assert (jaxnn.predict(result.models[0], paths).label == mnist.test_labels[:40]).sum() >= 37


def test_blank_image_raises_with_file_name(result, tmp_path):
    Image.new("L", (50, 50), 255).save(tmp_path / "blank.png")
    with pytest.raises(jaxnn.InputError, match="blank.png.*no digit"):
        jaxnn.predict(result.models[0], tmp_path / "blank.png")


def test_tightly_cropped_thin_and_cluttered_digits_are_classified(result, tmp_path):
    eight = Image.new("L", (60, 100), 255)
    for box in [0, 0, 59, 55], [0, 44, 59, 99]:
        ImageDraw.Draw(eight).ellipse(box, outline=0, width=13)
    seven = Image.new("L", (400, 400), 230)
    ImageDraw.Draw(seven).line([(100, 100), (220, 100), (140, 300)], fill=0, width=3)
    ImageDraw.Draw(seven).rectangle([0, 385, 399, 399], fill=60)
    for expected, image in (8, eight), (7, seven), (7, ImageOps.expand(seven, 1)):
        image.save(tmp_path / "digit.png")
        assert jaxnn.predict(result.models[0], tmp_path / "digit.png").label == expected


def test_non_digit_images_are_learned_and_only_resized(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    noise = rng.integers(100, size=(300, 9, 13, 3))
    images = np.uint8(noise + 120 * np.eye(3)[labels][:, None, None])
    data = jaxnn.ImageSet(images[:211], labels[:211], images[211:], labels[211:])
    recipe = dataclasses.replace(RECIPES["fast"], maps=((3, 4, 0.5),), batch_size=30)
    result = jaxnn.train_mnist(data, recipe=recipe)
    assert result.wrong[0, -1] == 0

    (model,) = result.models
    Image.fromarray(images[0]).save(tmp_path / "image.png")
    from_file = jaxnn.predict(model, tmp_path / "image.png")
    from_array = jaxnn.predict(model, images[0])
    assert model.preparation == "resize"
    np.testing.assert_array_equal(from_file.probabilities, from_array.probabilities)
