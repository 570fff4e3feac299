"""The regression recipes and the options of a fit."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from jaxnn.config import validate_choices
from jaxnn.errors import InputError, format_option, validate_range


@dataclass(frozen=True, kw_only=True)
class MemberRecipe:
    """The architecture and hyperparameters of one member type."""

    name: str
    method: Literal["descent", "muon", "lm", "ridge"]
    hidden: tuple[int, ...] = ()
    activation: str = "tanh"
    steps: int = 0  # epochs for descent, minibatches for muon, iterations for lm
    batch_size: int = 128
    learning_rate: float = 0.02  # with muon, that of Adam: for the biases and the output layer
    muon_rate: float = 1.0  # as a multiple of learning_rate
    scale_rate: float = 0.0  # likewise, for the feature scales
    first_muon: int = 0  # the layers before this index use Adam too
    decay: float = 0.0  # weight decay per step, at the peak of the schedule
    decay_exponent: float = 0.0  # decay grows with this power of the noise
    lasso: float = 0.0  # the group lasso threshold, relative to a typical update
    output_link: bool = False  # keep the output within a skewed or bounded target's limits
    skew_transform: bool = False  # read skewed inputs through their asinh
    whitening: float | None = None  # decorrelate the inputs, with this added to the variances
    bin_count: int = 0  # soft bins per input
    max_bins: int = 192  # over all inputs, provided that each still gets a few
    bin_height: float = 0.5  # relative to a standardized input
    differenced_bins: bool = False  # subtract from each bin the next one
    max_rows: int = 10**9  # a larger table is subsampled
    max_noise: float = 1.0  # above this, the member is skipped

    def adapt_to_noise(self, noise: float) -> MemberRecipe:
        """Scale `decay` by `noise`, the lowest standardized validation RMSE so far."""
        decay = (min(max(noise, 0.1), 0.9) / 0.4) ** self.decay_exponent * self.decay
        if noise < 0.1 and self.activation == "relu":  # its kinks would dominate the error
            return replace(self, activation="silu", decay=decay / 2, lasso=self.lasso / 4)
        return replace(self, decay=decay)


CLASSIC = MemberRecipe(
    name="classic", method="descent", hidden=(32, 16), steps=10_000, learning_rate=0.1
)
LM = MemberRecipe(name="lm", method="lm", hidden=(10,), steps=300, max_rows=50_000)
LINEAR = MemberRecipe(name="linear", method="ridge")


@dataclass(frozen=True, kw_only=True)
class FitConfig:
    """How the model is chosen, trained and validated."""

    recipe: Literal["auto", "classic", "lm"] = "auto"
    """An ensemble that needs no tuning, the course's tanh network, or Levenberg-Marquardt."""
    hidden: tuple[int, ...] = ()
    """The hidden layer sizes. Default: the recipe's."""
    epochs: int | None = None
    """The number of epochs, or of iterations for lm. Default: the recipe's."""
    learning_rate: float | None = None
    """The learning rate. Default: the recipe's."""
    time: str | None = None
    """The column that orders rows for forecasting, or 'none'. Default: the first date column."""
    weight: str | None = None
    """A column of sample weights."""
    group: str | None = None
    """A column, such as a batch or a patient, whose rows stay on one side of each split."""
    keep: tuple[str, ...] = ()
    """Columns to use even if they seem useless on held-out rows, or a copy of the target."""
    seed: int = 0
    """The random seed for the splits and the initial weights."""

    def __post_init__(self) -> None:
        validate_choices(self)
        if self.recipe == "lm" and self.learning_rate is not None:
            option = format_option("learning_rate", self.learning_rate)
            raise InputError(f"Levenberg-Marquardt chooses its own step size: omit {option}.")
        for size in self.hidden:
            validate_range(format_option("hidden"), size, 1, 10**5)
        validate_range(format_option("epochs"), self.epochs, 1, 10**7)
        validate_range(format_option("learning_rate"), self.learning_rate, 1e-30, 3e38)
        validate_range(format_option("seed"), self.seed, 0)


def select_recipes(
    config: FitConfig, row_count: int, feature_count: int, target_count: int
) -> list[MemberRecipe]:
    """Return the recipes to train for `config`. The first is always the linear baseline."""
    if config.recipe != "auto":
        return [LINEAR, _apply_config(LM if config.recipe == "lm" else CLASSIC, config, row_count)]
    recipes = [_apply_config(recipe, config, row_count) for recipe in _make_recipes(row_count)]

    # Levenberg-Marquardt is by far the best on noiseless, smooth data, but only affordable when
    # small. It follows the smooth member, whose error shows whether the data is such.
    width = min(10, (120 if row_count <= 2_000 else 200) // (feature_count + 1 + target_count))
    if width >= 3 and target_count <= 8:
        lm = replace(LM, hidden=(width,), steps=350, max_rows=2400 // target_count, max_noise=0.05)
        recipes.insert(1, replace(lm, steps=150, max_noise=0.25) if row_count <= 2_000 else lm)
    return [LINEAR, *recipes]


def _make_recipes(row_count: int) -> list[MemberRecipe]:
    """Return a recipe for smooth functions, and two with soft bins for thresholds.

    The latter differ only in their features and rates, so they share one compiled loop.
    """
    net = MemberRecipe(name="smooth", method="muon", activation="silu", skew_transform=True)
    if row_count <= 2_000:
        factor = (700 / max(row_count, 100)) ** 0.5  # fewer rows need more weight decay
        net = replace(net, hidden=(64, 64), batch_size=192, learning_rate=0.022, lasso=0.3)
        smooth = replace(net, steps=528, muon_rate=0.75, scale_rate=3, whitening=0.1)
        net = replace(net, activation="relu", steps=480, output_link=True, bin_count=40)
        stepped = replace(net, name="stepped", muon_rate=3, scale_rate=6, decay_exponent=0.75)
        stiff = replace(net, name="stiff", muon_rate=1.7, scale_rate=1, decay_exponent=1)
        return [
            replace(smooth, decay=0.0021 * factor),
            replace(stepped, decay=0.006 * factor),
            replace(stiff, decay=0.036 * factor, lasso=0.6, bin_height=0.2),
        ]
    net = replace(net, hidden=(64,) * 3, steps=1008, batch_size=256, learning_rate=0.024)
    if row_count > 15_000:
        steps = 2400 if row_count <= 150_000 else 9600
        net = replace(net, hidden=(96,) * 3, steps=steps, batch_size=384, learning_rate=0.02)
    factor = (6_000 / row_count) ** 0.5 * 2000 / net.steps
    smooth = replace(net, muon_rate=3.5, scale_rate=2, first_muon=1, whitening=0.01)
    net = replace(net, scale_rate=6, bin_count=64, max_bins=256)
    stepped = replace(net, name="stepped", muon_rate=1.6, lasso=0.6, output_link=True)
    bumpy = replace(net, name="bumpy", muon_rate=0.75, bin_height=1, differenced_bins=True)
    return [
        replace(smooth, decay=0.002 * factor),
        replace(stepped, decay=0.003 * factor, decay_exponent=1),
        replace(bumpy, decay=0.0004 * factor, decay_exponent=1.5),
    ]


def _apply_config(recipe: MemberRecipe, config: FitConfig, row_count: int) -> MemberRecipe:
    if config.epochs:
        batch_count = math.ceil(row_count / recipe.batch_size) if recipe.method == "muon" else 1
        recipe = replace(recipe, steps=config.epochs * batch_count)
    learning_rate = config.learning_rate or recipe.learning_rate
    return replace(recipe, hidden=config.hidden or recipe.hidden, learning_rate=learning_rate)
