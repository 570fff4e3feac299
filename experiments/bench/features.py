"""Time learning rules, image loading and table reports, at a typical size and at ten times that."""

import dataclasses
import tempfile
import time
from pathlib import Path

import numpy as np
from jax import Array
from PIL import Image

import jaxnn
from experiments.bench.patches import NETWORKS
from experiments.bench.scale import start_training
from experiments.bench.tables import generate_friedman
from experiments.bench.timing import print_header, print_row, time_call, time_functions
from jaxnn import rules
from jaxnn.networks.parameters import Params

IMAGE_COUNTS = 6_000, 60_000
# Rows, numeric columns, and the categories of one more column.
NUMERIC_SIZES = [(2_000, 20, 0), (20_000, 20, 0), (2_000, 200, 0), (2_000, 2_000, 0)]
TABLE_SIZES = [*NUMERIC_SIZES, (5_000, 8, 100), (5_000, 8, 1_000)]


def _compute_gradients(
    net: jaxnn.Network, params: Params, state: None, x: Array, y: Array, loss: jaxnn.Loss, _: Array
) -> tuple[Params, None, dict[str, Array]]:
    """Backpropagate, as the `step` of a user-defined `Learner` would."""
    trace = jaxnn.forward(net, params, x)
    grads = jaxnn.backward(net, params, x, trace, loss.delta(trace[-1].post, y))
    return grads, state, {"loss": loss(trace[-1].post, y)}


def time_step(net: jaxnn.Network, rule: jaxnn.Learner, batch_size: int) -> float:
    """Return the seconds of one training step of `net` under `rule`."""
    x = np.random.default_rng(0).random((5120, 28, 28), np.float32)
    records = start_training(net, x, np.arange(len(x)) % 10, batch_size, epochs=4, rule=rule)
    return time_functions({"epoch": lambda: next(records)}, rounds=3)["epoch"] * batch_size / len(x)


def report_learning_rules() -> None:
    """Print the time of a step under each rule, and with shared weights."""
    print_header("A step of the net of `fast`, ms", "", "128 images", "1,280")
    fast_net = NETWORKS["`fast`, 28×28"]
    shared_layers = [
        dataclasses.replace(layer, shared=True) if isinstance(layer, jaxnn.Local) else layer
        for layer in fast_net.layers
    ]
    cases = {f"`{name}`": (fast_net, getattr(jaxnn, name)) for name in rules.NAMES}
    cases["A user's `Learner`"] = fast_net, jaxnn.Learner("custom", _compute_gradients)
    cases["Shared maps"] = jaxnn.Network(fast_net.input_shape, shared_layers), jaxnn.backprop
    for label, (net, rule) in cases.items():
        print_row(label, *(1000 * time_step(net, rule, batch_size) for batch_size in (128, 1280)))


def report_image_loading(directory: Path) -> None:
    """Print the time to load class directories, which are written under `directory`."""
    print_header("Class directories of 32×32 JPEGs, s", "Images", "`load_mnist`", "A Pillow loop")
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    template_path = directory / "template.jpg"
    Image.fromarray(pixels).save(template_path)
    for image_count in IMAGE_COUNTS:
        root = directory / str(image_count)
        paths = [root / str(index % 10) / f"{index}.jpg" for index in range(image_count)]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(template_path.read_bytes())
        pillow_seconds = time_call(list, (np.asarray(Image.open(path)) for path in paths))
        print_row(f"{image_count:,}", time_call(jaxnn.load_mnist, root), pillow_seconds)


def report_tables(directory: Path) -> None:
    """Print the times of `fit`, `explain` and `write_report`, which writes under `directory`."""
    print_header("Tables, s", "", "`fit`", "`write_report`", "`explain` of 1,000 rows", "Of 10,000")
    for case_index, (row_count, column_count, category_count) in enumerate(TABLE_SIZES):
        label = f"{row_count:,} × {column_count:,}"
        x, y = generate_friedman(row_count, column_count)
        table = {f"x{index}": column for index, column in enumerate(x.T)}
        if category_count:
            label += f", and {category_count:,} categories"
            codes = np.arange(row_count) % category_count
            table["category"] = np.array([f"k{code}" for code in codes])
            y = y + codes % 7
        start_time = time.perf_counter()
        model = jaxnn.fit(table, y)
        seconds = [time.perf_counter() - start_time]
        seconds.append(time_call(jaxnn.write_report, directory / f"report{case_index}", model))
        for sample_size in 1_000, 10_000:
            sample = {name: np.resize(column, sample_size) for name, column in table.items()}
            seconds.append(time_call(jaxnn.explain, model, sample))
        print_row(label, *seconds)


def main() -> None:
    report_learning_rules()
    with tempfile.TemporaryDirectory() as directory:
        report_image_loading(Path(directory))
        report_tables(Path(directory))
