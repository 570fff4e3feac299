"""Decode image files."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxnn.errors import InputError
from jaxnn.formatting import format_list
from jaxnn.images.readers.directory_listing import iter_files, iter_images
from jaxnn.storage.npz import PathLike

if TYPE_CHECKING:
    import PIL.ImageFile

# Pillow passes some other formats to external programs.
_FORMATS = "JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM"
_MAX_PIXELS = 2**26
_MIN_CONTRAST = 8  # in grey levels; with less, a drawing is invisible on its background
_MAX_SIDE = 1280  # the resolution at which an image is decoded if it is not resized


class ImageHeader(NamedTuple):
    shape: tuple[int, int]  # height and width
    pixel_size: int  # in bytes, after decoding
    is_truncated: bool  # Pillow keeps only the upper byte of 16-bit colour


def image_files(folder: PathLike, notes: list[str] | None = None) -> list[str]:
    """Return the paths of the images in a directory, in the order in which `predict` takes them.

    Args:
        folder: The directory, searched recursively. Hidden files and jaxnn's output are ignored.
        notes: If not None, a note on the files that are not readable images is appended to it.
    """
    images = sorted(filter(read_header, iter_images(folder)))
    if not images:
        raise InputError(
            f"{folder} contains no readable single-frame image ({', '.join(_FORMATS)})."
        )
    if notes is not None:
        notes += describe_excluded_files(set(iter_files(folder)) - set(images))
    return images


def describe_excluded_files(paths: set[str]) -> list[str]:
    """Return a note that names the first few `paths`, or no note if there are none."""
    names = format_list((str(Path(*Path(path).parts[-2:])) for path in sorted(paths)), 3)
    return [f"Excluded files that are not readable images: {names}."] if paths else []


def read_header(path: PathLike) -> ImageHeader | None:
    """Return the header of `path`, or None if it is not an image."""
    with contextlib.suppress(OSError, InputError), _open_image(path) as image:
        is_transposed = "exif" in image.info and image.getexif().get(0x0112, 1) > 4  # Orientation
        has_16_bits = any(re.search(";16[BLN]|65535", str(tile.args)) for tile in image.tile)
        return ImageHeader(
            shape=image.size if is_transposed else image.size[::-1],
            pixel_size=1 if image.mode in ("1", "L") else 4,
            is_truncated=has_16_bits and image.mode[0] not in "IF",
        )
    return None


def read_image(path: PathLike, shape: tuple[int, ...] | None, grey: bool = False) -> np.ndarray:
    """Decode `path` upright, resized to `shape` if set: as uint8, or float32 if over 8 bits.

    An image with transparency has an alpha channel after its grey or RGB channels.
    """
    from PIL import Image, ImageOps

    image: Image.Image
    with _open_image(path) as image:
        image.draft(None, (2 * max(shape) if shape else _MAX_SIDE,) * 2)  # JPEG can skip detail
        if image.width * image.height > _MAX_PIXELS:
            raise Image.DecompressionBombError
        is_inverted = getattr(image, "tag_v2", {}).get(262) == 0  # TIFF's WhiteIsZero
        if is_inverted and image.mode == "F":
            raise ValueError  # black is undefined
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        image = image.convert("RGB") if image.mode == "LAB" else image

    if image.mode[0] in "IF":  # Pillow inverts only up to 8 bits
        pixels = np.asarray(image, np.float32)
        image = Image.fromarray(65535 - pixels if is_inverted else pixels)
    else:
        mode = "L" if grey or image.mode in ("1", "L") else "RGB"
        image = image.convert("RGBA") if image.has_transparency_data else image
        image = image.convert(f"{mode}A" if image.has_transparency_data else mode)
    if not shape or image.size == shape[::-1]:
        return np.asarray(image)
    bounds = image.getextrema() if image.mode == "F" else (0, 255)
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.LANCZOS)).clip(*bounds)


@contextlib.contextmanager
def _open_image(path: PathLike) -> Iterator[PIL.ImageFile.ImageFile]:
    """Open `path` with Pillow, and translate decoding errors to `InputError`."""
    from PIL import Image

    default_limit = Image.MAX_IMAGE_PIXELS
    with open(path, "rb") as file:
        try:
            # Pillow warns above its limit and raises above twice that, before JPEG's reduction.
            Image.MAX_IMAGE_PIXELS = 2 * _MAX_PIXELS
            with warnings.catch_warnings(action="ignore"):
                image = Image.open(file, formats=_FORMATS)
            # A camera's MPO file is a JPEG with previews.
            if image.format == "MPO" or not getattr(image, "is_animated", False):
                yield image
                return
        except OSError, SyntaxError, ValueError, Image.DecompressionBombError:
            raise InputError(f"{path} is truncated, too large, or not an image.") from None
        finally:
            Image.MAX_IMAGE_PIXELS = default_limit
    raise InputError(f"{path} has several pages or frames: save one image per file.")


def choose_background(images: list[np.ndarray]) -> int:
    """Return white, black or grey: the first level on which the fewest `images` are lost."""

    def count_lost(level: int) -> list[int]:
        return [sum(is_faint(x, level, limit) for x in drawings) for limit in (_MIN_CONTRAST, 64)]

    drawings = list(filter(has_alpha, images))
    return min(255, 0, 128, key=count_lost)


def is_faint(image: np.ndarray, background: int, min_contrast: float = _MIN_CONTRAST) -> bool:
    """Return whether `image` is a transparent drawing within `min_contrast` of `background`."""
    if not has_alpha(image) or not np.ptp(image[..., -1]):
        return False
    squares = np.square(image[..., :-1] - np.float32(background)).mean(-1)
    return bool(np.average(squares, weights=image[..., -1]) < min_contrast**2)


def fill_background(image: np.ndarray, background: int) -> np.ndarray:
    """Composite `image` onto the grey level `background`, if it has an alpha channel."""
    if not has_alpha(image):
        return image
    alpha = image[..., -1:] / np.float32(255)
    pixels = np.rint(alpha * image[..., :-1] + (1 - alpha) * background).astype(np.uint8)
    return pixels if pixels.shape[2] == 3 else pixels[..., 0]


def has_alpha(image: np.ndarray) -> bool:
    return image.shape[2:] in ((2,), (4,))
