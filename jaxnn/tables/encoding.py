"""The encoding of table columns as network features, and the decoding of outputs.

Every column first becomes raw numbers: a category its level index, a time its days since 1970.
Its features are then a row of a lookup table, or a few terms. From raw numbers on, a model
accepts both NumPy and JAX arrays, and `xp` is the namespace of the array passed.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from jaxnn.formatting import with_compact_repr
from jaxnn.tables.categories import find_level_indices
from jaxnn.tables.schema import is_missing

if TYPE_CHECKING:
    from jax import Array

type Columns = Mapping[str, np.ndarray]
ArrayT = TypeVar("ArrayT", np.ndarray, "Array")

RANGE_MARGIN = 0.02  # the fraction of a column's range by which a value may exceed that range

# Model files store these keys. Whole days and weeks are subtracted before the sine, because
# float32 would lose the phase.
_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "line": lambda xp, x, a, b: x,
    "clip": lambda xp, x, a, b: x.clip(a, b),
    "asinh": lambda xp, x, a, b: xp.asinh((x - a) / b),  # linear near a, logarithmic beyond b
    "wave": lambda xp, x, a, b: xp.sin(2 * np.pi * ((x - xp.floor(x) * (a <= 1)) / a + b)),
    "daily": lambda xp, x, a, b: xp.sin(2 * np.pi * (xp.floor(x) % 7 / a + b)),
    "gap": lambda xp, x, a, b: xp.isnan(x).astype(x.dtype),  # the missing-value indicator
}


class Term(NamedTuple):
    """One feature of a number or a time: a key of `_OPERATIONS` and its two parameters."""

    operation: str
    a: float = 0.0
    b: float = 0.0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _OPERATIONS[self.operation](np, x, self.a, self.b)


@dataclass(frozen=True, kw_only=True)
class InputColumn:
    """The encoding of one column, and its range in the training data."""

    name: str
    low: float  # raw numbers outside [low, high] are extrapolated
    high: float
    had_missing: bool  # missing values were frequent enough not to count as extrapolation
    terms: tuple[Term, ...] = ()
    categories: tuple[str, ...] = ()
    # The features of a category: a row for each level, then missing, then unknown.
    table: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))

    @property
    def feature_count(self) -> int:
        return len(self.terms) or self.table.shape[1]

    @property
    def has_linear_only_feature(self) -> bool:
        """Whether only the linear member reads the first term, and the networks the second."""
        operations = [term.operation for term in self.terms[:2]]
        return operations in (["line", "line"], ["line", "asinh"], ["line", "clip"])

    def to_array(self, column: np.ndarray) -> np.ndarray:
        """Convert `column` to raw numbers: NaN if missing, and −1 for an unknown level."""
        if column.dtype == object:
            return np.where(is_missing(column), np.nan, find_level_indices(self.categories, column))
        return to_days(column)

    def get_table_rows(self, raw: ArrayT) -> ArrayT:
        """Return the row index in `table` of each raw number of `raw`."""
        xp = raw.__array_namespace__()
        indices = xp.where((raw >= 0) & (raw < len(self.categories)), raw, -1)
        return xp.where(xp.isnan(raw), len(self.categories), indices).astype(int)


@with_compact_repr
@dataclass(frozen=True, kw_only=True)
class Scaling:
    """A network reads (feature − mean) / std, and a target is output · scale + centre."""

    mean: np.ndarray
    std: np.ndarray
    centre: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """The transforms of all input and target columns."""

    inputs: tuple[InputColumn, ...]
    targets: tuple[str, ...]
    scaling: Scaling
    soft_clip_thresholds: np.ndarray  # (features,): beyond these, growth is logarithmic

    def get_feature_slices(self) -> list[slice]:
        """Return the slice of the feature axis that belongs to each input."""
        offsets = itertools.accumulate((column.feature_count for column in self.inputs), initial=0)
        return [slice(start, stop) for start, stop in itertools.pairwise(offsets)]

    def to_array(self, columns: Columns) -> np.ndarray:
        """Convert `columns` to raw numbers of shape (rows, inputs)."""
        return np.column_stack([column.to_array(columns[column.name]) for column in self.inputs])

    def encode(self, raw: ArrayT) -> ArrayT:
        """Convert `raw` to standardized features. NaN is imputed with the training mean, 0."""
        xp = raw.__array_namespace__()
        x = (compute_features(self.inputs, raw) - self.scaling.mean) / self.scaling.std
        x = xp.where(xp.isnan(x), 0, x)
        clipped = x.clip(-self.soft_clip_thresholds, self.soft_clip_thresholds)
        return clipped + xp.asinh(2 * (x - clipped)) / 2

    def decode(self, outputs: ArrayT) -> ArrayT:
        """Convert network `outputs` to target units."""
        return outputs * self.scaling.scale + self.scaling.centre

    def compute_extrapolation_scores(self, raw: ArrayT) -> ArrayT:
        """Score each entry of `raw`: over 1 if out of range, a rare level or rarely missing.

        The score of a number rises linearly, from 0 to 1 across the range margin.
        """
        xp = raw.__array_namespace__()
        low, high, had_missing, is_numeric = np.transpose(
            [(item.low, item.high, item.had_missing, bool(item.terms)) for item in self.inputs]
        )
        margin = np.where(high > low, (high - low) * RANGE_MARGIN / (1 + 2 * RANGE_MARGIN), 1)
        excess = xp.maximum(low - raw, raw - high)
        scores = xp.where(is_numeric * (high > low) + (excess > 0), 1 + excess / margin, 0)
        return xp.where(xp.isnan(raw), 2 - 2 * had_missing, scores)


def compute_features[A: (np.ndarray, Array)](inputs: Sequence[InputColumn], raw: A) -> A:
    """Compute the unscaled features (rows, features) of `raw`, in the order of `inputs`."""
    xp = raw.__array_namespace__()
    blocks = []
    positions = []  # of each column of `blocks`: its input, and its offset within that input
    batches = defaultdict(list)  # all terms of one operation are computed in one call
    for index, column in enumerate(inputs):
        for offset, term in enumerate(column.terms):
            batches[term.operation].append((index, offset, term.a, term.b))
        if not column.terms:
            blocks.append(xp.asarray(column.table)[column.get_table_rows(raw[:, index])])
            positions += [(index, offset) for offset in range(column.feature_count)]
    for operation, batch in batches.items():
        indices, _, a, b = map(np.array, zip(*batch, strict=True))
        blocks.append(_OPERATIONS[operation](xp, raw.take(indices, axis=1), a, b))
        positions += [entry[:2] for entry in batch]
    return xp.hstack(blocks).take(np.lexsort(np.transpose(positions)[::-1]), axis=1)


def to_days(column: np.ndarray) -> np.ndarray:
    """Convert a datetime `column` to days since 1970. Return any other column unchanged."""
    if column.dtype.kind != "M":
        return column
    return (column - np.datetime64(0, "D")) / np.timedelta64(1, "D")
