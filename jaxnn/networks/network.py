"""The network specification: a frozen, hashable graph of layers, with its size in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jaxnn import resources
from jaxnn.connections import Connection, DenseConnection
from jaxnn.errors import InputError
from jaxnn.networks.activations import tanh
from jaxnn.networks.layers import Dense, Layer, Local, Shape, to_integers, xavier

TRAINING_COPIES = 12  # of the parameters, per run: gradients, optimizer state and records


class LayerInput(NamedTuple):
    """One connection into a layer, with its source and its columns of the layer's w."""

    source: int
    connection: Connection
    weight_columns: slice


type LayerInputs = Sequence[LayerInput]


@dataclass(frozen=True, repr=False)
class Network:
    """A feedforward graph of layers. The input is source 0, and the k-th layer is source k.

    Args:
        input_shape: The shape of one example: (features,), or a map with or without channels.
        layers: Each reads the previous one, unless it has `sources`. The last is the output.
    """

    input_shape: Shape
    layers: Sequence[Layer]
    layer_inputs: tuple[LayerInputs, ...] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        shape = to_integers("`input_shape`", self.input_shape, 1, 2, 3)
        object.__setattr__(self, "input_shape", shape)
        object.__setattr__(self, "layers", tuple(self.layers))
        if not self.layers or not all(isinstance(layer, Layer) for layer in self.layers):
            raise InputError(f"`layers` must be one or more Dense or Local; got {self.layers}.")
        layer_inputs = tuple(map(self._build_inputs, range(len(self.layers))))
        object.__setattr__(self, "layer_inputs", layer_inputs)
        for source in range(1, len(self.layers)):
            if not self._find_readers(source):
                raise InputError(f"Nothing reads layer {source}: add it to a layer's `sources`.")

    def _build_inputs(self, k: int) -> LayerInputs:
        inputs = []
        column = 0
        for source in self.layers[k].sources or (k,):
            if source > k:
                raise InputError(f"Layer {k + 1} cannot read source {source}, only 0 to {k}.")
            connection = self.layers[k].build_connection(self.shapes[source])
            inputs.append(LayerInput(source, connection, slice(column, column + connection.fan_in)))
            column += connection.fan_in
        return tuple(inputs)

    def _find_readers(self, source: int) -> list[Connection]:
        all_inputs = (item for inputs in self.layer_inputs for item in inputs)
        return [item.connection for item in all_inputs if item.source == source]

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The shape of every source: the input, then each layer."""
        return (self.input_shape, *(layer.shape for layer in self.layers))

    @property
    def weight_shapes(self) -> tuple[tuple[int, int], ...]:
        """Each layer's (neurons, fan-in), or (channels, fan-in) if its weights are shared."""
        pairs = zip(self.layers, self.layer_inputs, strict=True)
        return tuple((layer.weight_rows, inputs[-1].weight_columns.stop) for layer, inputs in pairs)

    @property
    def neuron_count(self) -> int:
        return sum(math.prod(layer.shape) for layer in self.layers)

    @property
    def parameter_count(self) -> int:
        return sum(rows * (fan_in + 1) for rows, fan_in in self.weight_shapes)

    def __hash__(self) -> int:
        return hash(self.input_shape)  # cheap, as every call of a jitted function computes it

    def __repr__(self) -> str:
        table = [
            ("source", "layer", "shape", "reads", "field", "activation", "parameters"),
            ("0", "input", _format_shape(self.input_shape), "", "", "", ""),
        ]
        for k, (layer, inputs) in enumerate(zip(self.layers, self.layer_inputs, strict=True)):
            rows, fan_in = self.weight_shapes[k]
            name = type(layer).__name__ + (", shared" if getattr(layer, "shared", False) else "")
            shape = _format_shape(layer.shape)
            sources = ", ".join(str(item.source) for item in inputs)
            fields = ", ".join(_format_field(item.connection) for item in inputs)
            count = f"{rows * (fan_in + 1):10,}"
            table.append((str(k + 1), name, shape, sources, fields, layer.activation.name, count))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table]
        title = f"Network of {self.parameter_count:,} parameters"
        return "\n".join([title, *lines, *self.describe_uncovered_inputs()])

    def describe_uncovered_inputs(self) -> list[str]:
        """Return a note for each map that has positions outside all receptive fields."""
        notes = []
        for source, shape in enumerate(self.shapes[:-1]):
            is_covered = np.zeros(shape[:2], bool)
            for connection in self._find_readers(source):
                if isinstance(connection, DenseConnection):
                    is_covered[:] = True
                else:
                    is_covered |= connection.fields.compute_coverage()
            if is_covered.any() and not is_covered.all():
                count = f"{(~is_covered).sum():,} of the {is_covered.size:,}"
                unit = f"positions of layer {source}" if source else "pixels"
                notes.append(f"{count} {unit} are never read: they lie between the fields.")
        return notes


def _format_shape(shape: Shape) -> str:
    return "×".join(map(str, shape))


def _format_field(connection: Connection) -> str:
    if isinstance(connection, DenseConnection):
        return "all"
    return _format_shape((connection.fields.rows.size, connection.fields.columns.size))


def mapnet(input_shape: Shape = (28, 28), classes: int = 10) -> Network:
    """Return the classic mapnet: two maps of the image's size, and a readout of both.

    Args:
        input_shape: The shape of one image.
        classes: The number of outputs.
    """
    local_map = Local(input_shape[:2], fraction=0.25)
    return Network(input_shape, [local_map, local_map, Dense(classes, sources=(1, 2))])


def mlp(inputs: int, sizes: Sequence[int]) -> Network:
    """Return the classic regression network: dense layers with tanh, on the output too.

    Args:
        inputs: The number of input features.
        sizes: The number of neurons in each layer, including the output.
    """
    sizes = to_integers("`sizes`", sizes)
    return Network((inputs,), [Dense(size, activation=tanh, init=xavier) for size in sizes])


def validate_memory(net: Network, copies: int, examples: int = 0) -> None:
    """Raise `InputError` unless `copies` of the parameters and a trace of `examples` fit."""
    required = 4 * (copies * net.parameter_count + 4 * examples * net.neuron_count)
    device_stats = jax.local_devices()[0].memory_stats() or {}
    available = device_stats.get("bytes_limit", resources.get_memory_limit())
    # The weights of a layer are indexed with int32.
    if required > available or max(map(math.prod, net.weight_shapes)) >= 2**31:
        raise InputError(
            f"A network of {net.parameter_count:,} parameters is too large: it requires about "
            f"{required / 2**30:,.0f} GiB of memory, of {available / 2**30:,.0f} GiB, and a layer "
            "is limited to 2³¹ weights. Use smaller maps, fields or batches, or fewer runs."
        )
