import jax
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from jaxnn import Distort, Distortion

KEY = np.zeros(2, np.uint32)


def make_distort(**magnitudes):
    identity = {"turn": 0, "stretch": 0, "shear": 0, "shift": 0, "elastic": 0}
    return Distort(Distortion(**identity | magnitudes))


def test_zero_distortion_only_scales_pixels(mnist):
    images = mnist.train_images[:21]
    np.testing.assert_allclose(jax.jit(make_distort())(KEY, images), images / 255)


def test_rotation_matches_scipy(mnist):
    images = mnist.train_images[:16]
    distort = make_distort(turn=0.1)
    rows = distort.sample_positions(KEY, 1, 28, 28)[0].reshape(28, 28)
    angle = np.arctan(rows[0, 1] - rows[0, 0])
    # The rotation is exact to first order in its angle, which leaves a zoom of 1 / cos.
    matrix = Rotation.from_euler("x", -angle).as_matrix() / [1, np.cos(angle), np.cos(angle)]
    center = np.array([0, 13.5, 13.5])
    offset = center - matrix @ center
    expected = ndimage.affine_transform(images / 255, matrix, offset, order=1, mode="nearest")
    assert np.abs(expected - images / 255).max() > 0.5
    np.testing.assert_allclose(jax.jit(distort)(KEY, images), expected, atol=1e-4)


@pytest.mark.parametrize(("shape", "warp_count"), [((35, 9, 13), 3), ((16, 12, 7, 3), 1)])
def test_elastic_warp_matches_scipy_interpolation(rng, shape, warp_count):
    images = rng.integers(256, size=shape, dtype=np.uint8)
    distort = make_distort(elastic=0.1)
    positions = np.asarray(distort.sample_positions(KEY, warp_count, *shape[1:3]))
    displacements = positions[..., 0].reshape(2, *shape[1:3]) - np.indices(shape[1:3])
    assert displacements.std() > 0.5
    assert np.abs(np.diff(displacements, 2)).max() > 0.1  # The warp is not affine.

    for index, warped in enumerate(jax.jit(distort)(KEY, images)):
        image = np.atleast_3d(images[index]) / 255
        coordinates = positions[..., index // 16]
        for channel in range(image.shape[2]):
            plane = image[..., channel]
            expected = ndimage.map_coordinates(plane, coordinates, order=1, mode="nearest")
            actual = np.atleast_3d(warped)[..., channel].ravel()
            np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_mirror_flips_about_half_of_the_images(rng):
    images = rng.integers(256, size=(320, 20, 20, 3), dtype=np.uint8)
    actual = jax.jit(make_distort(mirror=True))(KEY, images) * 255
    is_unchanged = np.isclose(actual, images, atol=0.01).all((1, 2, 3))
    is_flipped = np.isclose(actual, images[:, :, ::-1], atol=0.01).all((1, 2, 3))
    assert (is_unchanged ^ is_flipped).all()
    assert 0.2 < is_flipped.mean() < 0.8


def test_erase_replaces_one_square_per_image(rng):
    images = rng.integers(256, size=(320, 20, 20, 3), dtype=np.uint8)
    actual = jax.jit(make_distort(erase=0.4))(KEY, images) * 255
    erased_counts = (abs(actual - images) > 0.01).any(3).sum((1, 2))
    assert erased_counts.max() == 64
    assert erased_counts.min() >= 16
