"""How the user's images map to a network's input: decided in training, repeated at prediction."""

import math
from dataclasses import dataclass

import numpy as np

from jaxnn.errors import InputError
from jaxnn.images.readers.layout import Layout

_MAX_MAGNITUDE = 1e30  # so that no step overflows in float32


@dataclass(frozen=True, kw_only=True)
class ImageEncoding:
    """The decisions about a data set. The defaults are those of a hand-built `Classifier`."""

    black: float = 0
    white: float = 255
    extremes: tuple[float, float] | None = None  # of the pixels, or None if they are unknown
    is_uint8: bool = False  # whether the training pixels had that dtype
    accepts_unit_range: bool = True  # whether no training image could be taken for one in [0, 1]
    layout: Layout | None = None
    background: int | None = None  # the grey level behind transparent pixels
    file_shape: tuple[int, ...] = ()  # the median height and width of the training files
    first_label: int = 0  # the user's label for class 0

    def to_uint8(self, pixels: np.ndarray) -> np.ndarray:
        """Map `pixels` from the training scale to integers in [0, 255]."""
        if pixels.dtype == np.uint8 and (self.black, self.white) == (0, 255):
            return pixels
        return np.rint(255 * self._normalize_pixels(pixels)).astype(np.uint8)

    def to_unit_range(self, images: np.ndarray) -> np.ndarray:
        """Map a batch of `images` to [0, 1]. An image's result never depends on the others."""
        rows = images.reshape(len(images), -1)
        peaks = np.maximum(rows.max(1), -rows.min(1).astype(float))
        scale = f"Pixels must be from {self.black:g} to {self.white:g}, as in training, or uint8"
        scale += ", or floats from 0 to 1" if self.accepts_unit_range else ""
        message = f"{scale}; got {images.dtype} from {rows.min():g} to {rows.max():g}."
        if not peaks.max() < _MAX_MAGNITUDE:
            raise InputError(message)
        is_standard = self._is_standard_scale(rows, peaks)
        is_standard = is_standard[peaks > 0] if peaks.any() else is_standard  # 0 fits any scale
        if is_standard.any() and not is_standard.all():
            raise InputError(f"{message} Some images seem to be on another scale than the others.")
        low, high = self.extremes or (self.black, self.white)
        if is_standard.any():
            divisor = 1 if images.dtype.kind in "bf" else 255
            pixels = images / np.float32(divisor)
            low, high = (0, divisor) if self.extremes or divisor > 1 else (-math.inf, math.inf)
            is_ambiguous = divisor > 1 and self.black >= 0 and peaks.max() <= self.white < 255
        else:
            # Training keeps 8 bits per pixel.
            normalized = self._normalize_pixels(images)
            pixels = np.rint(255 * normalized) / np.float32(255) if self.extremes else normalized
            is_ambiguous = images.dtype != np.uint8 and self.white > 2 and peaks.max() <= 1
        if is_ambiguous and low >= 0 and peaks.any():
            raise InputError(f"{message} They are too dark to tell which scale they are on.")
        margin = 0.5 if (low, high) == (0, 1) else (high - low) / 10  # floats may have added noise
        if ((rows < low - margin) | (rows > high + margin)).mean(1).max() > 0.03:
            raise InputError(message)
        return pixels

    def _is_standard_scale(self, rows: np.ndarray, peaks: np.ndarray) -> np.ndarray:
        """Return which `rows` are not on the training scale, but bytes, or floats in [0, 1]."""
        if rows.dtype.kind in "bf" and self.accepts_unit_range:
            if self == ImageEncoding():  # a hand-built network may take any small numbers
                return peaks < 32
            has_fraction = (rows != np.rint(rows)).any(1)
            is_noisy = has_fraction & (peaks < min(2, self.white / 8))
            return (peaks <= 1) | is_noisy | ((rows.min(1) < 0) & (peaks < min(32, self.white / 8)))
        if rows.dtype == np.uint8 and not self.is_uint8:
            return np.full(len(rows), True)
        if rows.dtype.kind in "iu" and self.white < 255:
            return peaks > max([1.5 * self.white, *(self.extremes or ())])
        return np.full(len(rows), False)

    def _normalize_pixels(self, pixels: np.ndarray) -> np.ndarray:
        normalized = (pixels - np.float32(self.black)) / (self.white - self.black)
        return normalized.astype(np.float32).clip(0, 1)


def infer_encoding(splits: list[np.ndarray], layout: Layout) -> ImageEncoding:
    """Return the encoding of the images in `splits`, of which the first is the training set."""
    train = splits[0]
    black, white = infer_scale(train)
    accepts_unit_range = black >= 0 and white > 2
    if accepts_unit_range and train.dtype.kind == "f":
        peaks = train.max(tuple(range(1, train.ndim)))
        accepts_unit_range = bool(1 not in peaks and (train == np.rint(train)).all())
    return ImageEncoding(
        black=black,
        white=white,
        extremes=(
            min(black, *(float(images.min()) for images in splits)),
            max(white, *(float(images.max()) for images in splits)),
        ),
        is_uint8=train.dtype == np.uint8,
        accepts_unit_range=accepts_unit_range,
        layout=layout,
        background=0 if np.median(train[:, 0]) < black + (white - black) / 8 else 255,
    )


def infer_scale(pixels: np.ndarray) -> tuple[float, float]:
    """Return black and white: 0 and a standard white that `pixels` approach, or their range."""
    low = float(pixels.min())
    high = float(pixels.max())
    if not high - low + abs(low) < _MAX_MAGNITUDE:
        raise InputError(f"Pixels must be finite and below {_MAX_MAGNITUDE}; got {low} to {high}.")
    for white in 1, 255, 4095, 65535:
        if low >= 0 and white / 4 < high <= white and (white == 255 or not _is_narrow(low, high)):
            return 0, white
    # Use quantiles, so that a few hot pixels do not darken all others.
    sample = pixels[:: max(1, min(pixels.size // 2**22, len(pixels) // 100))].astype(float)
    bottom, top = np.quantile(sample, [1e-4, 1 - 1e-4], method="nearest").tolist()
    black = bottom if _is_narrow(bottom, top) else min(0, bottom)
    return black, top if top > black else max(high, black + 1)


def _is_narrow(low: float, high: float) -> bool:
    """Return whether 8 bits from 0 to `high` would leave few levels above `low`."""
    return 0.75 * high < low < high
