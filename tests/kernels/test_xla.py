import jax
import numpy as np

import jaxnn
from jaxnn.kernels import xla
from jaxnn.training.sharding import RunMesh


def test_unknown_xla_option_is_detected():
    assert not xla._is_option_supported("xla_cpu_no_such_option", 512)
    assert xla._is_option_supported("xla_cpu_enable_fast_math", False)


def test_gpu_products_use_highest_precision_unless_overridden(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    net = jaxnn.Network((5, 4), [jaxnn.Local((3, 3, 2), field=2), jaxnn.Dense(7)])
    params = jaxnn.init(net, jax.random.key(0))
    x = np.ones((3, 5, 4), np.float32)

    def compute_gradient(params):
        trace = jaxnn.forward(net, params, x)
        return jaxnn.backward(net, params, x, trace, trace[-1].post)

    jaxpr = str(jax.make_jaxpr(compute_gradient)(params))
    assert jaxpr.count("dot_general") == 5
    assert jaxpr.count("precision=(Precision.HIGHEST") == 5
    with jax.default_matmul_precision("tensorfloat32"):
        assert "HIGHEST" not in str(jax.make_jaxpr(compute_gradient)(params))


def train_small_net(**options):
    net = jaxnn.mlp(2, [1])
    key = jax.random.key(0)
    x = np.ones((4, 2))
    options |= {"loss": jaxnn.squared_error, "optimizer": jaxnn.adam(), "batch_size": 2}
    return list(jaxnn.train(net, jaxnn.init(net, key), x, x[:, :1], key=key, **options))


def test_custom_rule_products_use_highest_precision_in_training():
    def step(net, params, state, x, y, loss, key):
        jaxpr = str(jax.make_jaxpr(lambda matrix: matrix.T @ matrix)(x))
        return params, state, {"is_highest": jax.numpy.asarray("HIGHEST" in jaxpr)}

    (record,) = train_small_net(epochs=1, rule=jaxnn.Learner("custom", step))
    assert record.metrics["is_highest"].all()


def test_state_is_transferred_to_devices_once(monkeypatch):
    transfers = []
    original_shard = RunMesh.shard_runs

    def record_transfer(mesh, tree):
        transfers.append(tree)
        return original_shard(mesh, tree)

    monkeypatch.setattr(RunMesh, "shard_runs", record_transfer)
    monkeypatch.setattr("jaxnn.training.loop._count_epochs_per_call", lambda *_: 1)
    train_small_net(epochs=3)
    # After the state, only each epoch's row order is transferred.
    assert [isinstance(tree, tuple) for tree in transfers] == [True, False, False, False]
