"""Time a steady epoch of the classic recipe and its test pass, for jaxnn and each peer."""

import jax
import numpy as np

import jaxnn
from experiments.bench import peers, timing


def build_jaxnn_trainer(data: jaxnn.ImageSet) -> peers.Trainer:
    """Train the classic mapnet on `data` with `jaxnn.train`."""
    net = jaxnn.mapnet()
    init_key, train_key = jax.random.split(jax.random.key(0))
    params = jaxnn.init(net, init_key)
    test_images = jax.device_put(data.test_images / np.float32(255))
    records = jaxnn.train(
        net,
        params,
        data.train_images,
        np.eye(10)[data.train_labels],
        loss=jaxnn.softmax_squared_error,
        optimizer=jaxnn.adam(0.001),
        epochs=1000,
        batch_size=100,
        key=train_key,
        prepare=lambda key, pixels: pixels / 255,
    )

    def train_epoch() -> None:
        nonlocal params
        params = next(records).params

    def count_test_errors() -> int:
        return int(jaxnn.count_wrong(net, params, test_images, data.test_labels))

    return peers.Trainer(train_epoch=train_epoch, count_test_errors=count_test_errors)


def time_trainers(trainers: dict[str, peers.Trainer], rounds: int) -> dict[tuple[str, str], float]:
    """Return the median seconds over `rounds`, by trainer name and by "epoch" or "test"."""
    functions = {}
    for name, trainer in trainers.items():
        functions[name, "epoch"] = trainer.train_epoch
        functions[name, "test"] = trainer.count_test_errors
    return timing.time_functions(functions, rounds)


def main() -> list[timing.SummaryRow]:
    data = jaxnn.load_mnist()
    peer = "JAX, masked matrices"
    trainers = {
        "jaxnn": build_jaxnn_trainer(data),
        peer: peers.build_masked_jax_trainer(data),
        "PyTorch, masked matrices": peers.build_masked_torch_trainer(data),
    }
    seconds = time_trainers(trainers, rounds=7)
    slow_trainers = {"Flax ConvLocal": peers.build_flax_conv_local_trainer(data)}
    seconds |= time_trainers(slow_trainers, rounds=1)

    columns = "Epoch, s", "Test pass, s", "Both, × jaxnn", "Test errors after 8 epochs"
    timing.print_header("The classic epoch", "", *columns)
    totals = {}
    for name, trainer in (trainers | slow_trainers).items():
        epoch_seconds = seconds[name, "epoch"] * peers.STEPS_PER_EPOCH / trainer.step_count
        totals[name] = epoch_seconds + seconds[name, "test"]
        if trainer.step_count == peers.STEPS_PER_EPOCH:
            error_cell = str(trainer.count_test_errors())
        else:
            error_cell = f"(timed on {trainer.step_count} steps)"
        ratio = totals[name] / totals["jaxnn"]
        timing.print_row(name, epoch_seconds, seconds[name, "test"], ratio, error_cell)
    label = "The classic epoch and its test pass"
    return [timing.format_summary_row(label, totals["jaxnn"], totals[peer], peer)]
