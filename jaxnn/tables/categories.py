"""Match the values of a categorical column to its levels, across spellings."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxnn.tables.schema import BOOLEAN_WORDS, normalize_name


def normalize_category(text: str) -> str:
    """Map `text` to a key that is equal for Oak and OAK, 101 and 101.0, or TRUE, WAHR and 1."""
    text = normalize_name(text)
    return BOOLEAN_WORDS.get(text) or re.sub(r"^0*(\d+)([.,]00?)?$", r"\1", text)


def get_levels(column: np.ndarray) -> list[str]:
    """Return the sorted distinct values of `column` if it is text, else an empty list."""
    levels = set(column) - {""} if column.dtype == object else ()
    return sorted(levels, key=lambda level: (normalize_name(level), level))


def find_level_indices(levels: Sequence[str], column: np.ndarray) -> np.ndarray:
    """Return the index in `levels` of each value of `column`, exact or normalized; else −1."""
    indices = {level: index for index, level in enumerate(levels)}
    if unmatched := set(column) - indices.keys():
        by_key = {normalize_category(level): index for level, index in reversed(indices.items())}
        for value in unmatched:
            indices[value] = by_key.get(normalize_category(value), -1) if value else -1
    return np.fromiter(map(indices.__getitem__, column), int, len(column))


def find_variant_spellings(column: np.ndarray) -> dict[str, str]:
    """Map each variant spelling in `column` to the most frequent one, if several levels remain."""
    by_key: dict[str, str] = {}
    levels = [level for level, _ in Counter(column).most_common() if level]
    pairs = [(level, by_key.setdefault(normalize_category(level), level)) for level in levels]
    return {variant: level for variant, level in pairs if variant != level and len(by_key) > 1}
