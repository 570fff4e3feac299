import numpy as np
import pytest
from PIL import Image

import jaxnn


@pytest.fixture(scope="session")
def digits(mnist):
    train = mnist.train_images[:120], mnist.train_labels[:120]
    return jaxnn.ImageSet(*train, mnist.test_images[:30], mnist.test_labels[:30])


@pytest.fixture
def colour_images(rng):
    """Return 30 piecewise constant RGB images of 32×32 pixels."""
    blocks = rng.integers(256, size=(30, 8, 8, 3), dtype=np.uint8)
    return blocks.repeat(4, 1).repeat(4, 2)


@pytest.fixture
def labels():
    """Return the class indices of `colour_images`."""
    return np.arange(30) % 3


@pytest.fixture
def class_names():
    return np.array(["ant", "bee", "élan"])


@pytest.fixture
def write_class_directories():
    def write_images(root, images, labels, suffixes=("png",)):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            directory = root / str(label)
            directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / f"{index}.{suffixes[index % len(suffixes)]}")

    return write_images


@pytest.fixture
def sort_examples():
    """Return a function that lists labelled images in an order that can be compared."""

    def sort_by_label(images, labels):
        return sorted(zip(labels.tolist(), (image.tobytes() for image in images), strict=True))

    return sort_by_label
