"""Conversion of networks to JSON and of parameters to named arrays, for model files."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxnn.errors import InputError
from jaxnn.networks.activations import BUILT_IN_ACTIVATIONS, Activation
from jaxnn.networks.layers import Dense, Local, he, xavier
from jaxnn.networks.network import Network
from jaxnn.networks.parameters import Params, Weights

# The file schema is explicit, so that renaming a class or a field cannot silently change it.
_LAYER_TYPES = {"Dense": Dense, "Local": Local}
_LAYER_KEYS = {
    "Dense": ("size", "sources"),
    "Local": ("shape", "fraction", "field", "sources", "shared"),
}
_INITIALIZERS = {"he": he, "xavier": xavier}


def serialize_network(net: Network) -> dict[str, Any]:
    """Return `net` as JSON, with activations by name and a custom `init` by its value."""
    layers = []
    for layer, (rows, fan_in) in zip(net.layers, net.weight_shapes, strict=True):
        name = layer.activation.name
        if any(other.name == name and other != layer.activation for other in BUILT_IN_ACTIVATIONS):
            raise InputError(f"The activation name {name!r} is taken by a built-in one. Rename it.")
        std = float(layer.init(fan_in, rows)) if callable(layer.init) else layer.init
        init = next((key for key, value in _INITIALIZERS.items() if value is layer.init), std)
        type_name = next(key for key, value in _LAYER_TYPES.items() if isinstance(layer, value))
        entries = {key: getattr(layer, key) for key in _LAYER_KEYS[type_name]}
        layers.append(entries | {"kind": type_name, "activation": name, "init": init})
    return {"input_shape": net.input_shape, "layers": layers}


def deserialize_network(
    description: Mapping[str, Any], activations: Iterable[Activation]
) -> Network:
    """Invert `serialize_network`, given any custom `activations` that `description` names."""
    by_name = {activation.name: activation for activation in (*activations, *BUILT_IN_ACTIVATIONS)}
    layers = []
    for entries in description["layers"]:
        name = entries["activation"]
        if name not in by_name:
            raise InputError(
                f"This model uses the custom activation {name!r}. Open it in Python: "
                f"load(path, activations=[{name}])."
            )
        entries = {"shared": False} | entries  # format version 1 has no shared layers
        fields = {key: entries[key] for key in _LAYER_KEYS[entries["kind"]]}
        init = _INITIALIZERS.get(entries["init"], entries["init"])
        layers.append(_LAYER_TYPES[entries["kind"]](**fields, activation=by_name[name], init=init))
    return Network(description["input_shape"], layers)


def serialize_params(params: Params, prefix: str = "") -> dict[str, np.ndarray]:
    """Return the arrays of `params` under the names w0, b0, w1, …, each after `prefix`."""
    arrays = {}
    for k, (w, b) in enumerate(params):
        arrays[f"{prefix}w{k}"] = np.asarray(w)
        arrays[f"{prefix}b{k}"] = np.asarray(b)
    return arrays


def deserialize_params(net: Network, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Params:
    """Invert `serialize_params` for the layers of `net`."""
    indices = range(len(net.layers))
    return tuple(Weights(arrays[f"{prefix}w{k}"], arrays[f"{prefix}b{k}"]) for k in indices)
