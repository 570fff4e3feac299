import numpy as np
import pytest

from jaxnn.images.recipe_selection import is_handwriting, is_mirror_symmetric


@pytest.fixture
def backgrounds(rng):
    return rng.integers(150, size=(1500, 4, 4, 3)).repeat(7, 1).repeat(7, 2)


def test_is_handwriting_accepts_digits_and_rejects_textures(mnist, backgrounds):
    assert is_handwriting(mnist.train_images[:1500])
    assert is_handwriting(255 - mnist.train_images[:1500])
    assert not is_handwriting(backgrounds)


def test_is_mirror_symmetric_accepts_only_randomly_flipped_digits(mnist, backgrounds, rng):
    images = np.uint8(np.maximum(backgrounds, mnist.train_images[:1500, ..., None]))
    labels = mnist.train_labels[:1500]
    flipped = np.where(rng.random((1500, 1, 1, 1)) < 0.5, images, images[:, :, ::-1])
    assert is_mirror_symmetric(flipped, labels)
    assert not is_mirror_symmetric(images, labels)
    assert not is_mirror_symmetric(images[:40], labels[:40])
