"""A trained image classifier: its predictions and its MATLAB export."""

import math
import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxnn.errors import InputError, warn_excluded
from jaxnn.formatting import with_compact_repr
from jaxnn.images.digit_preprocessing import preprocess_digit
from jaxnn.images.readers import image_files
from jaxnn.images.readers.image_encoding import ImageEncoding
from jaxnn.networks import Network, passes
from jaxnn.networks.parameters import Params, to_dense
from jaxnn.storage.matfile import write_mat
from jaxnn.storage.npz import PathLike

_PIXEL_ORDER = (
    "Pixels, and the neurons of every map, go row by row, channels fastest: "
    "x = (reshape(permute(image, [3 2 1]), [], 1) - black) / (white - black), "
    "clipped to [0, 1]. The image is layer 1. "
    "parameters{k, 1} and {k, 2} are W and b of layer k + 1, which reads the layers "
    "sources{k}, stacked in that order. Output 1 is class 0."
)


@with_compact_repr
class ClassPrediction(NamedTuple):
    """For each image: the most probable class, its probability, and those of all classes."""

    label: np.ndarray  # the class name, or its index if the classes have no names
    probability: np.ndarray
    probabilities: np.ndarray


class Classifier(NamedTuple):
    """An image classifier.

    Args:
        net, params: A network from pixels in [0, 1] to one score per class, and its parameters.
        preparation: For image files. "digit" crops, scales and centers as in MNIST. "resize"
            only resizes to the input shape.
        names: The class names, if any.
        scale: The layout, pixel scale and background of the training images. If None, integers
            are divided by 255, and floats are used as they are, unless they are bytes too.
    """

    net: Network
    params: Params
    preparation: Literal["digit", "resize"] = "resize"
    names: Sequence[str] = ()
    scale: ImageEncoding | None = None

    def __repr__(self) -> str:
        return f"Classifier, preparation {self.preparation!r}. {self.net}"

    @property
    def _encoding(self) -> ImageEncoding:
        return self.scale or ImageEncoding()

    def predict(self, images: object) -> ClassPrediction:
        """Classify `images`: a file, a list or a directory of files, or an array."""
        if isinstance(images, str | os.PathLike) and os.path.isdir(images):
            notes: list[str] = []
            images = image_files.image_files(images, notes)
            for note in notes:
                warn_excluded(note)
        if isinstance(images, str | os.PathLike):
            pixels = self._read_pixels(images)
        elif isinstance(images, Sequence) and all(isinstance(x, str | os.PathLike) for x in images):
            pixels = np.array([self._read_pixels(path) for path in images])
        else:
            pixels = self._convert_array(np.asarray(images))

        scores = passes.outputs(self.net, self.params, pixels)
        scores = scores.reshape(*scores.shape[: -len(self.net.shapes[-1])], -1)
        probabilities = np.asarray(jax.nn.softmax(scores))
        label = probabilities.argmax(-1)
        if self._encoding.first_label:
            label += self._encoding.first_label
        elif len(self.names):
            unnamed = map(str, range(len(self.names), scores.shape[-1]))
            label = np.array([*self.names, *unnamed])[label]
        return ClassPrediction(label, probabilities.max(-1), probabilities)

    def _convert_array(self, array: np.ndarray) -> np.ndarray:
        shape = self.net.input_shape
        size = math.prod(shape)
        if array.dtype.kind not in "buif" or not array.size or array.size % size:
            raise InputError(f"Expected images of shape {shape}; got {array.dtype}{array.shape}.")
        if layout := self._encoding.layout:
            array = layout.convert_input(array)
            if array.shape[-len(layout.shape) :] == layout.image_shape:  # the network may be flat
                array = array.reshape(array.shape[: -len(layout.shape)] + shape)
        return self._encoding.to_unit_range(array.reshape(-1, size)).reshape(array.shape)

    def _read_pixels(self, path: PathLike) -> np.ndarray:
        encoding = self._encoding
        shape = encoding.layout.image_shape if encoding.layout else self.net.input_shape
        if len(shape) == 1 or shape[2:] not in ((), (1,), (3,)):
            raise InputError(f"This model takes arrays of shape {shape}, not image files.")
        is_digit = self.preparation == "digit"
        if is_digit and encoding.file_shape:  # Files like those of training are not preprocessed.
            image = image_files.read_image(path, None, grey=True)
            is_dark = np.median(image) < (encoding.black + encoding.white) / 2
            is_digit = not (is_dark and image.shape[:2] == encoding.file_shape)
        image = image_files.read_image(path, None if is_digit else shape[:2], shape[2:] != (3,))
        background = encoding.background
        if is_digit or background is None:
            background = image_files.choose_background([image])
        try:
            if image_files.is_faint(image, background):
                raise InputError(f"It is invisible on the model's background, grey {background}.")
            image = image_files.fill_background(image, background)
            if (encoding.extremes or (0, encoding.white))[1] <= 255 and image.max() > 2**14:
                image = np.rint(image / 257).astype(np.int32)  # 16 bits, for an 8-bit model
            pixels = encoding.to_unit_range(image[None])[0]
            pixels = preprocess_digit(pixels) if is_digit else pixels
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return np.broadcast_to(np.atleast_3d(pixels), (*shape, 1)[:3]).reshape(self.net.input_shape)

    def write_mat(self, path: PathLike) -> None:
        """Write dense matrices to `path`, in the course's layout of one example per column."""
        net = self.net
        sources = [np.array([item.source for item in inputs]) for inputs in net.layer_inputs]
        sizes = np.array([math.prod(shape) for shape in net.shapes])
        max_size = max(sizes[1:] * [sizes[indices].sum() for indices in sources])
        if max_size > 2**28:
            raise InputError(f"A dense matrix of {max_size:,} entries is too large to export.")
        matrices = [np.asarray(w, float) for w in to_dense(net, self.params)]
        layers = zip(matrices, self.params, strict=True)
        variables = {
            "parameters": [(w, np.resize(b, len(w)).astype(float)) for w, (_, b) in layers],
            "sources": [indices[None] + 1.0 for indices in sources],
            "activations": [layer.activation.name for layer in net.layers],
            "shapes": [np.array([shape], float) for shape in net.shapes],
            "pixel_order": _PIXEL_ORDER,
            "black": float(self._encoding.black),
            "white": float(self._encoding.white),
        }
        if len(self.names):
            variables["class_names"] = list(self.names)
        write_mat(path, variables)
