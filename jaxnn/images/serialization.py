"""The file schema of a classifier, and its migrations.

Every key of the file is spelled out here, so that renaming a field cannot change the format.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxnn.images.classifier import Classifier
from jaxnn.images.readers.image_encoding import ImageEncoding
from jaxnn.images.readers.layout import Layout
from jaxnn.networks import Activation, serialization, validate_params

type Header = dict[str, Any]

_LAYOUT_KEYS = ("shape", "axes", "is_batch_last")
_ENCODING_KEYS = (
    "black",
    "white",
    "extremes",
    "is_uint8",
    "accepts_unit_range",
    "background",
    "file_shape",
    "first_label",
)


def serialize_classifier(model: Classifier) -> tuple[Header, dict[str, np.ndarray]]:
    """Convert `model` to the JSON header and the named arrays of its file."""
    validate_params(model.net, model.params)
    encoding = None
    if model.scale:
        layout = model.scale.layout
        encoding = {key: getattr(model.scale, key) for key in _ENCODING_KEYS}
        encoding["layout"] = layout and {key: getattr(layout, key) for key in _LAYOUT_KEYS}
    header = {
        "kind": "classifier",
        "net": serialization.serialize_network(model.net),
        "preparation": model.preparation,
        "names": list(map(str, model.names)),
        "encoding": encoding,
    }
    return header, serialization.serialize_params(model.params)


def deserialize_classifier(
    header: Header, arrays: Mapping[str, np.ndarray], activations: Iterable[Activation]
) -> Classifier:
    """Build a classifier from the `header` and `arrays` of a file of any format version."""
    if header["version"] <= 2:
        header = _migrate_header(header)
    net = serialization.deserialize_network(header["net"], activations)
    params = serialization.deserialize_params(net, arrays)
    validate_params(net, params)
    encoding = None
    if entries := header["encoding"]:
        layout = entries["layout"] and Layout(**_read_fields(entries["layout"], _LAYOUT_KEYS))
        encoding = ImageEncoding(**_read_fields(entries, _ENCODING_KEYS), layout=layout)
    return Classifier(net, params, header["preparation"], tuple(header["names"]), encoding)


def _read_fields(entries: Header, keys: Iterable[str]) -> Header:
    values = {key: entries[key] for key in keys}
    return {key: tuple(item) if isinstance(item, list) else item for key, item in values.items()}


def _migrate_header(header: Header) -> Header:
    """Version 2 stores only the pixel scale, and version 1 neither that nor class names."""
    encoding: Header | None = None
    if header.get("scale"):
        black, white = header["scale"]
        encoding = {
            "extremes": None,
            "background": None,
            "layout": None,
            "black": black,
            "white": white,
            "is_uint8": black >= 0 and 1 < white < 255,  # it may have been
            "accepts_unit_range": black >= 0 and white > 2,
            "file_shape": [],
            "first_label": 0,
        }
    return {"names": []} | header | {"encoding": encoding}
