"""Recipes and experiment options. No JAX import, so that the CLI validates them at once."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, cast

from jaxnn import rules
from jaxnn.config import build_config, validate_choices
from jaxnn.errors import InputError, format_option, validate_range

if TYPE_CHECKING:
    import jaxnn
    from jaxnn.networks import Params
    from jaxnn.training.optimizers import Optimizer
    from jaxnn.training.step import Prepare

# The course's targets: at most 400 errors after epoch 1, and under 160 in the best epoch.
FIRST_EPOCH_TARGET = 400
BEST_EPOCH_TARGET = 160


@dataclass(frozen=True)
class Distortion:
    """The standard deviations of a random warp. Lengths are fractions of the image side.

    Args:
        turn: Rotation, in radians.
        stretch, shear, shift: Scaling along each axis, horizontal shear, and translation.
        elastic, knots: The displacement of each control point, and their number per side.
        mirror: Whether to flip half of the images horizontally.
        erase: The side of a square to erase.
    """

    turn: float
    stretch: float
    shear: float
    shift: float
    elastic: float
    knots: int = 5
    mirror: bool = False
    erase: float = 0.0

    def __post_init__(self) -> None:
        validate_choices(self)
        validate_range("`knots`", self.knots, 2)

    def scale_by(self, factor: float) -> Self:
        """Multiply every magnitude by `factor`."""
        names = "turn", "stretch", "shear", "shift", "elastic", "erase"
        return replace(self, **{name: factor * getattr(self, name) for name in names})


def _add_flag[T](help_text: str, default: T | object = dataclasses.MISSING) -> T:
    """Declare a field that is both a CLI flag and a keyword of `train_mnist`."""
    return cast(T, dataclasses.field(default=default, metadata={"help": help_text}))


@dataclass(frozen=True)
class Recipe:
    """A network architecture and its hyperparameters.

    Args:
        epochs, batch_size: The number of passes over the training set, and of images per step.
        loss, activation, optimizer: The name of each, as in `jaxnn mnist --help`.
        maps: The (side, channels, field) of each local layer.
        dense: The sizes of the hidden dense layers that follow the maps.
        skip, shared: Whether the output reads every hidden layer, and maps share their weights.
        warmup: The fraction of the steps in which the rate rises. None keeps it constant.
        weight_decay, smoothing: Decoupled weight decay, and label smoothing.
        centre: Whether to standardize the pixels for training.
        distort: A factor on the magnitudes of `distortion`.
        learning_rate: The constant rate, or with `warmup`, the peak of the schedule.
        distortion: The augmentation, if any.
        steps: If a data set gives fewer steps, the batches shrink and the epochs increase.
    """

    epochs: int = _add_flag("Number of passes over the training set.")
    batch_size: int = _add_flag("Number of images per step.")
    learning_rate: float = 0.001
    loss: Literal["softmax_squared_error", "cross_entropy", "squared_error"] = _add_flag(
        "Loss function. The course uses softmax_squared_error.", "cross_entropy"
    )
    maps: tuple[tuple[int, int, float], ...] = _add_flag(
        "For each map: its side (0 for the image's), channel count, and receptive field, in "
        "pixels or as a fraction (up to 1) of its input. Empty for dense layers only.",
        (),
    )
    dense: tuple[int, ...] = _add_flag("Sizes of the hidden layers after the maps.", ())
    warmup: float | None = _add_flag("Fraction of the steps for learning rate warmup.", None)
    weight_decay: float = _add_flag("Decoupled weight decay, as in AdamW.", 0.0)
    smoothing: float = _add_flag("Label smoothing.", 0.0)
    distortion: Distortion | None = None
    distort: float = _add_flag("Scale factor of the augmentation. 0 disables it.", 1.0)
    activation: Literal["relog", "relu", "silu", "tanh", "identity"] = _add_flag(
        "Activation of the hidden layers.", "relu"
    )
    skip: bool = _add_flag("Connect every hidden layer to the output layer.", False)
    shared: bool = _add_flag("Share weights across positions, as in a convolution.", False)
    centre: bool = _add_flag("Normalize pixels to mean 0 and standard deviation 1.", False)
    optimizer: Literal["adam", "optax-adam", "muon"] = _add_flag("Optimizer.", "adam")
    steps: int = 0

    def __post_init__(self) -> None:
        validate_choices(self)
        validate_range(format_option("epochs"), self.epochs, 1, 10**6)
        validate_range(format_option("batch_size"), self.batch_size, 1)
        validate_range(format_option("learning_rate"), self.learning_rate, 1e-30, 3e38)
        validate_range(format_option("steps"), self.steps, 0)
        validate_range(format_option("warmup"), self.warmup, 0, 0.99)
        validate_range(format_option("weight_decay"), self.weight_decay, 0)
        validate_range(format_option("smoothing"), self.smoothing, 0, 0.99)
        validate_range(format_option("distort"), self.distort, 0, 100)
        for spec in self.maps:
            if not spec[2] > 0 or (spec[2] > 1 and spec[2] % 1):
                raise InputError(
                    f"{format_option('maps')} takes a side, a channel count and a field per map. "
                    f"The field is an integer number of pixels or a fraction up to 1; got {spec}."
                )

    def adapt_to_size(self, image_count: int) -> Self:
        """Use smaller batches and more epochs if `image_count` gives fewer than `steps` steps."""
        if not self.steps or self.epochs * image_count >= self.steps * self.batch_size:
            return self
        batch_size = max(32, self.epochs * image_count // self.steps // 16 * 16)
        batch_size = min(batch_size, self.batch_size)
        epochs = math.ceil(self.steps / math.ceil(image_count / batch_size))
        epochs = min(max(epochs, self.epochs), max(60, 2 * self.epochs))
        learning_rate = float(f"{self.learning_rate * (batch_size / self.batch_size) ** 0.5:.3g}")
        return replace(self, batch_size=batch_size, epochs=epochs, learning_rate=learning_rate)


_CLASSIC = Recipe(
    epochs=10,
    batch_size=100,
    learning_rate=0.001,
    loss="softmax_squared_error",
    maps=((0, 1, 0.25), (0, 1, 0.25)),
    activation="relog",
    skip=True,
)
_FAST = Recipe(
    epochs=6,
    batch_size=240,
    learning_rate=0.006,
    maps=((8, 24, 0.25), (3, 48, 0.5)),
    warmup=0.05,
    weight_decay=0.1,
    smoothing=0.05,
    distortion=Distortion(turn=0.08, stretch=0.05, shear=0.05, shift=0.02, elastic=0.013),
    activation="silu",
    centre=True,
    optimizer="muon",
    steps=1000,
)
_BEST = replace(
    _FAST,
    epochs=110,
    batch_size=480,
    learning_rate=0.01,
    maps=((13, 12, 0.125), (11, 16, 3), (5, 32, 3), (3, 64, 3), (1, 192, 3)),
    weight_decay=0.2,
    distortion=Distortion(turn=0.12, stretch=0.08, shear=0.08, shift=0.03, elastic=0.027),
    steps=5000,
)
_FAST_PHOTO = replace(
    _FAST,
    learning_rate=0.01,
    maps=((14, 12, 0.18), (6, 24, 4), (2, 48, 4)),
    distortion=Distortion(turn=0, stretch=0.03, shear=0, shift=0.03, elastic=0),
)
_BEST_PHOTO = replace(
    _BEST,
    epochs=48,
    maps=((15, 16, 0.125), (13, 16, 3), (6, 32, 3), (4, 48, 3), (2, 64, 3)),
    weight_decay=0.15,
    distortion=Distortion(turn=0, stretch=0.05, shear=0, shift=0.05, elastic=0, erase=0.3),
)

RECIPES = {"classic": _CLASSIC, "fast": _FAST, "best": _BEST}  # for handwriting
PHOTO_RECIPES = {"classic": _CLASSIC, "fast": _FAST_PHOTO, "best": _BEST_PHOTO}


class CustomObjects(TypedDict, total=False):
    """The arguments of `train_mnist` that are Python objects, and not options."""

    data: jaxnn.ImageSet
    recipe: Recipe
    net: jaxnn.Network
    params: Params
    loss: jaxnn.Loss
    activation: jaxnn.Activation
    prepare: Prepare
    optimizer: Optimizer
    rule: dict[str, jaxnn.Learner]


@dataclass(frozen=True, kw_only=True)
class ExperimentConfig:
    """All arguments of one `train_mnist` call or CLI command. Set options by `with_options`."""

    recipe: Literal["classic", "fast", "best"] = _add_flag(
        "Network and hyperparameters.", "classic"
    )
    data: Path | None = _add_flag(
        "Data set in place of MNIST: class directories, IDX, CSV, CIFAR-10, .npz or .mat.", None
    )
    size: int | None = _add_flag("Resize image files to this longer side.", None)
    rule: tuple[rules.Name, ...] = _add_flag("Learning rules to compare.", ("backprop",))
    learning_rate: tuple[float, ...] = _add_flag("Several are compared on a validation split.", ())
    seed: int = _add_flag("Seed of the first run. Later runs increment it.", 0)
    runs: int = _add_flag("Number of seeds per learning rate.", 1)
    validate: int | None = _add_flag("Evaluate on this many held-out training images.", None)
    # Every option that the user set, including those that override fields of the recipe.
    explicit_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    custom: CustomObjects = dataclasses.field(default_factory=CustomObjects)
    out: Path | None = None
    resume: bool = False
    no_plots: bool = False

    def __post_init__(self) -> None:
        validate_choices(self)
        for name in "rule", "learning_rate":
            values = self.explicit_options.get(name)
            if values is not None and not 0 < len(set(values)) == len(values):
                raise InputError(f"{format_option(name)} takes distinct values; got {values}.")
        for name in "data", "out":
            if getattr(self, name) == "":
                raise InputError(f"{format_option(name)} must be a path; got ''.")
        if self.resume and not self.out:
            raise InputError(f"{format_option('resume', True)} requires {format_option('out')}.")
        validate_range(format_option("seed"), self.seed, 0)
        validate_range(format_option("runs"), self.runs, 1, 10_000)
        validate_range(format_option("validate"), self.validate, 0)
        for rate in self.learning_rate:
            validate_range(format_option("learning_rate"), rate, 1e-30, 3e38)
        self.override_recipe(RECIPES[self.recipe])  # Validates the overrides.

    @property
    def is_comparison(self) -> bool:
        return len(self.rule) > 1

    def with_options(self, options: Mapping[str, object], other_names: Iterable[str] = ()) -> Self:
        """Apply `options`, in which None means unset. `other_names` is as in `build_config`."""
        values = vars(build_config(_Options, options, other_names))
        explicit = {name: value for name, value in values.items() if value is not None}
        changes = {name: explicit[name] for name in explicit.keys() - RECIPE_OPTIONS}
        return replace(self, explicit_options=explicit, **changes)

    def override_recipe(self, recipe: Recipe) -> Recipe:
        """Replace the fields of `recipe` that were set as options."""
        names = self.explicit_options.keys() & RECIPE_OPTIONS
        return replace(recipe, **{name: self.explicit_options[name] for name in names})

    def find_unused_settings(self, recipe: Recipe) -> set[str]:
        """Return the names of the settings that have no effect. Reject any that the user set."""
        custom = self.custom
        is_rate_fixed = "optimizer" in custom and not callable(custom["optimizer"])
        depth = len(recipe.maps) + len(recipe.dense)
        conflicts = [
            ("data" in custom, "size", "an ImageSet is not resized"),
            ("net" in custom, "maps dense activation skip shared", "`net` defines the layers"),
            ("prepare" in custom, "distort distortion", "`prepare` replaces the augmentation"),
            ("optimizer" in custom, "weight_decay", "`optimizer` defines it: set it there"),
            (is_rate_fixed, "learning_rate warmup", "`optimizer` has a fixed rate: pass a factory"),
            (recipe.shared and not recipe.maps, "shared", "there are no maps"),
            (depth == 0, "activation", "there are no hidden layers"),
            (recipe.skip and depth < 2, "skip", "there are fewer than two hidden layers"),
            (recipe.distort and not recipe.distortion, "distort", "there is no augmentation"),
        ]
        reasons = {name: why for holds, names, why in conflicts if holds for name in names.split()}
        for name, value in {**self.explicit_options, **custom}.items():
            if name in reasons:
                raise InputError(f"Cannot apply {format_option(name, value)}, as {reasons[name]}.")
        return set(reasons)


RECIPE_OPTIONS = {field.name for field in fields(Recipe) if field.metadata}
OPTIONS = [field for field in fields(ExperimentConfig) + fields(Recipe) if field.metadata]
_Options = dataclasses.make_dataclass("Options", [(f.name, f.type, None) for f in OPTIONS])
