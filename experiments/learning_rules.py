"""Compare the test errors of the learning rules and three controls on a locally connected net.

    python experiments/learning_rules.py [--data PATH] [--runs 2] [--rows fa dfa]

Handwriting is not augmented. Photographs are shifted, and mirrored if that preserves the classes.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tyro

import jaxnn
from jaxnn.images.recipe_selection import is_handwriting, is_mirror_symmetric

# There are no skip connections, through which the output layer could bypass a rule.
HANDWRITING_RECIPE = jaxnn.Recipe(
    epochs=15,
    batch_size=128,
    learning_rate=0.006,
    maps=((8, 32, 0.25), (4, 64, 0.5)),
    warmup=0.05,
    weight_decay=0.05,
    smoothing=0.05,
)
PHOTO_RECIPE = replace(
    HANDWRITING_RECIPE,
    learning_rate=0.005,
    batch_size=240,
    optimizer="muon",
    maps=((9, 24, 0.25), (4, 48, 3)),
    activation="silu",
    centre=True,
)

RULE_NAMES = "backprop", "fa", "dfa", "kp", "sign", "local", "dtp", "pc"
# The keywords of `train_mnist`, for each row of the output.
OVERRIDES: dict[str, dict[str, Any]] = {
    **{name: {"rule": name} for name in RULE_NAMES},
    # No error reaches the hidden layers, so only the readout learns. Decay would shrink them to 0.
    "frozen": {"rule": jaxnn.Rule("frozen", lambda w, feedback: 0 * w), "weight_decay": 0.0},
    "dense": {"maps": (), "dense": (512, 512), "learning_rate": 0.002},
    "shared": {"shared": True},
}


def main(data: Path | None = None, runs: int = 2, rows: tuple[str, ...] = tuple(OVERRIDES)) -> None:
    """Train `runs` seeds of each rule or control in `rows`, on `data` or else on MNIST."""
    jaxnn.use_cores()
    images = jaxnn.load_mnist(data)
    recipe = HANDWRITING_RECIPE
    if not is_handwriting(images.train_images):
        mirror = is_mirror_symmetric(images.train_images, images.train_labels)
        shifts = jaxnn.Distortion(turn=0, stretch=0, shear=0, shift=0.04, elastic=0, mirror=mirror)
        recipe = replace(PHOTO_RECIPE, distortion=shifts)

    print("| Row | Test error | Test errors by seed | Angles of the hidden layers | Seconds |")
    print("|---|---|---|---|---|")
    for name in rows:
        result = jaxnn.train_mnist(images, recipe=recipe, runs=runs, **OVERRIDES[name])
        error_counts = result.wrong[:, -1]
        hidden_angles = result.angles[:, -1, :-1].mean(0)
        cells = (
            name,
            f"{error_counts.mean() / len(images.test_labels):.2%}",
            ", ".join(map(str, error_counts)),
            ", ".join(f"{angle:.0f}°" for angle in hidden_angles),
            f"{result.seconds:.0f}",
        )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
