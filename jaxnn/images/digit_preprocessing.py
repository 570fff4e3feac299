"""MNIST's preprocessing: a light digit on black, scaled to 20×20, its mass centred in 28×28."""

import numpy as np

from jaxnn.errors import InputError

_IMAGE_SIDE = 28
_BOX_SIDE = 20


def is_mnist_preprocessed(images: np.ndarray) -> bool:
    """Return whether nearly all `images` have MNIST's shape, bounding box and centre of mass."""
    if images.shape[1:] not in ((_IMAGE_SIDE, _IMAGE_SIDE), (_IMAGE_SIDE, _IMAGE_SIDE, 1)):
        return False
    return bool(np.mean([_is_centred_digit(image.squeeze()) for image in images[:200]]) >= 0.9)


def _is_centred_digit(image: np.ndarray) -> bool:
    fills_box = image.any() and 0 <= _BOX_SIDE - max(_crop_to_mask(image, image > 0).shape) <= 6
    return bool(fills_box and np.abs(_compute_centring_shift(image)).max() <= 0.6)


def preprocess_digit(grey: np.ndarray) -> np.ndarray:
    """Convert `grey`, a drawing or photograph of one digit in [0, 1], to MNIST's format."""
    from scipy import ndimage

    for image in grey, 1 - grey:
        if image.shape == (_IMAGE_SIDE, _IMAGE_SIDE) and _is_centred_digit(image):
            return image

    foreground = _subtract_background(_resize_image(grey, min(max(grey.shape), 640)))
    # Drop small and distant components, but keep a detached stroke such as the bar of a 5.
    components, count = ndimage.label(foreground > 0.3, np.ones((3, 3)))
    areas = np.bincount(components.ravel())[1:]
    interior = tuple(slice(side // 12, side - side // 12) for side in foreground.shape)
    is_interior = np.bincount(components[interior].ravel(), minlength=count + 1)[1:] > areas / 4
    if is_interior.any():
        areas[~is_interior] = 0  # a component along the border is a frame or the desk
    largest = components == areas.argmax() + 1
    radius = max(_crop_to_mask(largest, largest).shape) / 2
    nearby = components[ndimage.distance_transform_edt(~largest) < radius]
    is_stroke = np.isin(np.arange(1, count + 1), nearby) & (areas >= areas.max() / 20)
    mask = np.append(False, is_stroke)[components]

    # At four times the final size, dilate a thin line to MNIST's stroke width.
    digit = _crop_to_mask(foreground * ndimage.binary_dilation(mask), mask)
    digit = _resize_image(digit, 4 * _BOX_SIDE)
    strokes = np.pad(digit > 0.4 * digit.max(), 1)
    stroke_width = 4 * ndimage.distance_transform_edt(strokes)[strokes].mean() - 2
    growth = round(8 - stroke_width)
    if growth > 0:
        digit = ndimage.grey_dilation(np.pad(digit, (growth // 2, (growth + 1) // 2)), growth + 1)
    digit = _resize_image(digit, _BOX_SIDE)

    padding = _IMAGE_SIDE - np.array(digit.shape)
    offset = np.rint(_compute_centring_shift(digit)).astype(int).clip(0, padding)
    return np.pad(digit / digit.max(), np.transpose([offset, padding - offset]))


def _subtract_background(grey: np.ndarray) -> np.ndarray:
    """Return the contrast, in [0, 1], of `grey` with a background that can be unevenly lit."""
    # Fit a quadratic surface in (u, v), and refit it to the pixels with small residuals.
    v, u = np.indices(grey.shape).reshape(2, -1) / max(grey.shape)
    basis = np.stack([u**0, u, v, u * u, u * v, v * v], axis=1)
    residual = grey.ravel() - np.median(np.r_[grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    for _ in range(5):
        is_inlier = abs(residual) <= max(abs(residual).max() / 5, np.quantile(abs(residual), 0.2))
        coefficients = np.linalg.lstsq(basis[is_inlier][::3], grey.ravel()[is_inlier][::3])[0]
        residual = grey.ravel() - basis @ coefficients

    contrast = residual * np.sign((residual**3).sum())  # dark on light, or light on dark
    if contrast.max() < 0.05:
        raise InputError("The image is blank: it contains no digit.")
    stroke_contrast = np.quantile(contrast[contrast > contrast.max() / 2], 0.7)
    return ((contrast / stroke_contrast - 0.15) / 0.85).clip(0, 1).reshape(grey.shape)


def _resize_image(image: np.ndarray, longer_side: int) -> np.ndarray:
    from PIL import Image

    height, width = (max(1, round(side * longer_side / max(image.shape))) for side in image.shape)
    source = Image.fromarray(image.astype(np.float32))
    return np.asarray(source.resize((width, height), Image.Resampling.HAMMING))


def _crop_to_mask(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(mask)
    return image[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def _compute_centring_shift(image: np.ndarray) -> np.ndarray:
    # Not ndimage.center_of_mass: every training run calls this, and would have to import SciPy.
    centre = np.average(np.indices(image.shape).reshape(2, -1), 1, image.ravel().astype(float))
    return _IMAGE_SIDE / 2 - centre
