import numpy as np
import pytest
from PIL import Image

import jaxnn
from jaxnn.images.readers.image_files import read_image


def test_image_over_pixel_limit_raises(tmp_path):
    Image.new("1", (9_500, 9_500)).save(tmp_path / "huge.png")
    net = jaxnn.Network((4, 4), [jaxnn.Dense(2)])
    with pytest.raises(jaxnn.InputError, match="too large"):
        jaxnn.Classifier(net, ()).predict(tmp_path / "huge.png")


def test_jpeg_of_200_megapixels_is_read_and_pillow_limit_is_restored(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("L", (16_000, 12_500), 128).save(tmp_path / "phone.jpg")
    np.testing.assert_array_equal(read_image(tmp_path / "phone.jpg", (4, 4)), np.full((4, 4), 128))
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_data_set_of_multi_frame_files_raises(tmp_path, colour_images, suffix):
    first, second = map(Image.fromarray, colour_images[:2])
    for name in "ab":
        (tmp_path / name).mkdir()
        first.save(tmp_path / name / f"0.{suffix}", save_all=True, append_images=[second])
    with pytest.raises(jaxnn.InputError, match="several pages or frames"):
        jaxnn.load_mnist(tmp_path)


def test_16_bit_white_is_zero_tiff_is_inverted(tmp_path):
    pixels = np.uint16([[0, 1000], [40_000, 65_535]])
    Image.fromarray(pixels).save(tmp_path / "image.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(read_image(tmp_path / "image.tif", None), 65_535 - pixels)


def test_12_bit_values_in_16_bit_colour_raise(tmp_path, rng):
    for name in "ab":
        (tmp_path / name).mkdir()
        pixels = rng.integers(4096, size=(4, 4, 3)).astype(">u2")
        (tmp_path / name / "0.ppm").write_bytes(b"P6 4 4 65535\n" + pixels.tobytes())
    with pytest.raises(jaxnn.InputError, match="16-bit colour"):
        jaxnn.load_mnist(tmp_path)
