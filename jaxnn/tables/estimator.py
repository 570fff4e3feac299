"""jaxnn's regression as a scikit-learn estimator. Requires the `sklearn` extra."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data

from jaxnn.config import build_config
from jaxnn.errors import InputError
from jaxnn.tables.fitting.config import FitConfig
from jaxnn.tables.fitting.dataset import build_dataset, merge_duplicate_rows
from jaxnn.tables.fitting.pipeline import fit_dataset
from jaxnn.tables.schema import ReadOptions


class Regressor(RegressorMixin, BaseEstimator):
    """`jaxnn.fit` and `jaxnn.predict` for arrays, and frames with text, dates and missing values.

    After fitting, `model_` is the jaxnn model: it has the intervals, and can be saved.

    Args:
        recipe: "auto", an ensemble that needs no tuning; "classic"; or "lm".
        hidden: The hidden layer sizes. By default, the recipe's.
        epochs: The number of epochs, or of iterations for "lm". By default, the recipe's.
        learning_rate: By default, the recipe's.
        na: Additional values that mean "missing", or "none" to keep outliers and sentinels.
        random_state: The seed for the splits and the initial weights, or None for a random one.
        keep: Columns to use even if they seem useless, or a copy of the target.
        drop: Columns to exclude.
    """

    def __init__(
        self,
        recipe: str = "auto",
        hidden: Sequence[int] = (),
        epochs: int | None = None,
        learning_rate: float | None = None,
        na: Sequence[str | float] = (),
        random_state: int | None = 0,
        keep: Sequence[str] = (),
        drop: Sequence[str] = (),
    ) -> None:
        self.recipe = recipe
        self.hidden = hidden
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.na = na
        self.random_state = random_state
        self.keep = keep
        self.drop = drop

    def fit(self, X: object, y: object, sample_weight: object = None) -> Self:
        """Fit `X` to `y`. A row with a `sample_weight` of 3 counts exactly as three such rows."""
        if y is None:
            raise InputError("Regressor requires y to be passed, but the target y is None.")
        if not (hasattr(y, "columns") or hasattr(y, "name")):
            y = check_array(y, input_name="y", ensure_2d=False, dtype=None)
        params = self.get_params()
        options = build_config(ReadOptions, {name: params.pop(name) for name in ("na", "drop")})
        seed = params.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        config = build_config(FitConfig, params | {"seed": int(seed)})
        dataset = build_dataset(self._validate_x(X, reset=True), y, config, options, sample_weight)
        self.model_ = fit_dataset(merge_duplicate_rows(dataset), config)
        return self

    def predict(self, X: object) -> np.ndarray:
        """Return the predicted mean for each row of `X`."""
        check_is_fitted(self)
        return self.model_.mean(self._validate_x(X, reset=False))

    def _validate_x(self, X: object, reset: bool) -> object:
        if hasattr(X, "columns"):  # a frame keeps its column names and types
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags
