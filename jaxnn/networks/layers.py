"""Layer specifications: frozen, hashable, and validated on construction."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from chex import ArrayTree

from jaxnn.connections import Connection, DenseConnection, LocalConnection, SharedConnection
from jaxnn.errors import InputError, validate_range
from jaxnn.networks.activations import Activation, identity, relog
from jaxnn.receptive_fields import ReceptiveFields, compute_field_size, make_uniform_axis

type Shape = tuple[int, ...]
type InitStd = float | Callable[[int, int], float]


def he(inputs: int, outputs: int) -> float:
    """Return √(2 / inputs), the standard deviation of initial weights of He et al. (2015).

    Args:
        inputs, outputs: As for `xavier`. Only `inputs` is used.
    """
    return math.sqrt(2 / inputs)


def xavier(inputs: int, outputs: int) -> float:
    """Return √(2 / (inputs + outputs)), the standard deviation of Glorot and Bengio (2010).

    Args:
        inputs: The fan-in of one neuron.
        outputs: The number of neurons in the layer.
    """
    return math.sqrt(2 / (inputs + outputs))


@dataclass(frozen=True)
class Dense:
    """A layer whose neurons read all of their sources, flattened and concatenated in order.

    Args:
        size: The number of neurons.
        sources: The sources to read, where 0 is the input. The default is the previous layer.
        activation: Applied to the weighted sums.
        init: The standard deviation of the initial weights, or a function like `he`.
    """

    size: int
    _: KW_ONLY
    sources: Sequence[int] | None = None
    activation: Activation = identity
    init: InitStd = he

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", to_integers("Dense size", self.size, 1)[0])
        _validate_common_fields(self)

    @property
    def shape(self) -> Shape:
        return (self.size,)

    @property
    def weight_rows(self) -> int:
        return self.size

    def build_connection(self, source_shape: Shape) -> Connection:
        return DenseConnection(math.prod(source_shape))


@dataclass(frozen=True)
class Local:
    """A map in which each neuron reads one receptive field of each source, in all channels.

    Args:
        shape: (height, width) or (height, width, channels).
        fraction: The sides of a field, as a fraction of the source's sides.
        field: Instead of `fraction`, the side of a field or its (height, width).
        sources, activation, init: As for `Dense`.
        shared: Whether all positions have the same weights, which gives a convolution.
    """

    shape: Shape
    _: KW_ONLY
    fraction: float | None = None
    field: int | Shape | None = None
    sources: Sequence[int] | None = None
    activation: Activation = relog
    init: InitStd = he
    shared: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", to_integers("Local shape", self.shape, 2, 3))
        validate_range("Each side of a Local shape", max(self.shape), 1, 10**6)
        _validate_common_fields(self)
        if (self.fraction is None) == (self.field is None):
            raise InputError(f"Local needs either `fraction` or `field`, not both; got {self}.")
        if self.fraction is None:
            sides = to_integers("`field`", self.field, 1, 2)
            object.__setattr__(self, "field", (sides[0], sides[-1]))
        elif not 0 < self.fraction <= 1:
            raise InputError(f"`fraction` must be above 0 and at most 1; got {self.fraction}.")

    @property
    def weight_rows(self) -> int:
        """One per neuron, or one per channel if the weights are shared."""
        return math.prod(self.shape[2:] if self.shared else self.shape)

    def build_connection(self, source_shape: Shape) -> Connection:
        if len(source_shape) == 1:
            raise InputError(f"A Local layer reads maps, but its source has shape {source_shape}.")
        map_shape = source_shape[:2]
        if self.fraction is None:
            sides = to_integers("`field`", self.field)
        else:
            sides = tuple(compute_field_size(self.fraction, size) for size in map_shape)
        if sides[0] > map_shape[0] or sides[1] > map_shape[1]:
            raise InputError(f"A field of {sides} does not fit in a source of {map_shape}.")
        axes = map(make_uniform_axis, map_shape, self.shape[:2], sides, strict=True)
        fields = ReceptiveFields(*axes)
        connection = LocalConnection(fields, math.prod(source_shape[2:]), math.prod(self.shape[2:]))
        return SharedConnection(connection) if self.shared else connection


Layer = Dense | Local


def to_integers(name: str, value: ArrayTree, *lengths: int, minimum: int = 1) -> Shape:
    """Convert the argument `name` to a tuple of integers, with one of the `lengths` if any."""
    try:
        integers = tuple(map(operator.index, value if hasattr(value, "__len__") else [value]))
    except TypeError:
        integers = ()
    if not integers or min(integers) < minimum or (lengths and len(integers) not in lengths):
        count = " or ".join(map(str, lengths)) or "one or more"
        raise InputError(f"{name} must be {count} integer(s) of at least {minimum}; got {value!r}.")
    return integers


def _validate_common_fields(layer: Layer) -> None:
    """Validate `activation`, `init` and `sources`, and store `sources` as a hashable tuple."""
    if not isinstance(layer.activation, Activation):
        raise InputError(f"`activation` must be an Activation; got {layer.activation!r}.")
    try:
        std = float(layer.init(100, 10) if callable(layer.init) else layer.init + 0)
    except TypeError, ValueError, AttributeError, IndexError:
        std = math.nan
    if not 0 <= std < math.inf:
        raise InputError(
            "`init` must be the standard deviation of the initial weights, or a function of "
            f"(fan-in, neurons) that returns it, such as he or xavier; got {layer.init!r}."
        )
    if layer.sources is not None:
        sources = to_integers("`sources`", layer.sources, minimum=0)
        if len(set(sources)) < len(sources):
            raise InputError(f"`sources` must not name a source twice; got {sources}.")
        object.__setattr__(layer, "sources", sources)
