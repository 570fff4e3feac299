"""The passes and their CPU kernels, compared with masked dense matrices and with jax.grad."""

import contextlib
import functools
import math
from fractions import Fraction
from unittest import mock

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import jaxnn
from jaxnn import Dense, InputError, Local, Network, kernels
from jaxnn.connections import DenseConnection, LocalConnection
from jaxnn.kernels.cpu import connections, tiling, windows
from jaxnn.networks.activations import BUILT_IN_ACTIVATIONS

SMALL_NET = Network(
    (6, 5), [Local((4, 5), field=3), Local((3, 2, 3), field=2), Dense(4, sources=(1, 2))]
)


def draw_params(net, seed=0):
    rng = np.random.default_rng(seed)
    return tuple(
        jaxnn.Weights(rng.normal(size=shape) / np.sqrt(shape[1]), rng.normal(size=shape[0]) / 4)
        for shape in net.weight_shapes
    )


def build_mask(layer, source_shape):
    """Return which entries of the dense matrix exist, from the course's formula alone."""
    if isinstance(layer, Dense):
        return np.ones((layer.size, math.prod(source_shape)), bool)
    axis_masks = []
    for axis in 0, 1:
        input_size = source_shape[axis]
        count = layer.shape[axis]
        if layer.field:
            size = layer.field[axis]
        else:
            size = math.ceil(Fraction(str(layer.fraction)) * input_size)
        offsets = [Fraction(i, count - 1) for i in range(count)] if count > 1 else [Fraction(1, 2)]
        starts = [math.floor(offset * (input_size - size) + Fraction(1, 2)) for offset in offsets]
        distances = np.arange(input_size) - np.array(starts)[:, None]
        axis_masks.append((distances >= 0) & (distances < size))
    channel_mask = np.ones((math.prod(layer.shape[2:]), math.prod(source_shape[2:])), bool)
    return np.kron(np.kron(*axis_masks), channel_mask)


def run_masked_forward(net, params, x):
    """Return the output computed with masked dense matrices, and those matrices."""
    posts = [x.reshape(len(x), -1)]
    matrices = []
    for k, (layer, (w, b)) in enumerate(zip(net.layers, params, strict=True)):
        sources = layer.sources or (k,)
        mask = np.hstack([build_mask(layer, net.shapes[source]) for source in sources])
        matrices.append(jnp.zeros(mask.shape).at[np.nonzero(mask)].set(w.ravel()))
        inputs = jnp.hstack([posts[source] for source in sources])
        posts.append(layer.activation(inputs @ matrices[-1].T + b))
    return posts[-1].reshape(len(x), *net.shapes[-1]), tuple(matrices)


def compute_small_output(params, x):
    return jaxnn.forward(SMALL_NET, params, x)[-1].post


def compute_small_masked_output(params, x):
    return run_masked_forward(SMALL_NET, params, x)[0]


def compute_manual_grads(net, loss, params, x, y):
    trace = jaxnn.forward(net, params, x)
    return jaxnn.backward(net, params, x, trace, loss.delta(trace[-1].post, y))


def assert_close(actual, expected):
    chex.assert_tree_all_finite((actual, expected))
    chex.assert_trees_all_close(actual, expected, rtol=1e-9, atol=1e-12, strict=True)


def assert_matches_masked(net, batch_size, loss=jaxnn.squared_error):
    rng = np.random.default_rng(1)
    params = draw_params(net)
    x = rng.normal(size=(batch_size, *net.input_shape))
    y = rng.normal(size=(batch_size, *net.shapes[-1]))

    def compute_masked_loss(params):
        output, matrices = run_masked_forward(net, params, x)
        return loss(output, y), (output, matrices)

    def compute_actual(params):
        output = jaxnn.forward(net, params, x)[-1].post
        return compute_manual_grads(net, loss, params, x, y), (output, jaxnn.to_dense(net, params))

    with jax.enable_x64(True):
        expected = jax.jit(jax.grad(compute_masked_loss, has_aux=True))(params)
        assert_close(jax.jit(compute_actual)(params), expected)


@st.composite
def generate_networks(draw):
    sides = st.integers(1, 9)
    shapes = st.tuples(sides, sides) | st.tuples(sides, sides, st.integers(1, 3))
    map_count = draw(st.integers(1, 2))
    layers = []
    for k in range(map_count + draw(st.integers(0, 1))):
        sources = draw(st.permutations(sorted({k} | draw(st.sets(st.integers(0, k))))))
        options = {"sources": sources, "activation": draw(st.sampled_from(BUILT_IN_ACTIVATIONS))}
        if k < map_count:
            layers.append(Local(draw(shapes), fraction=draw(st.integers(1, 10)) / 10, **options))
        else:
            layers.append(Dense(draw(sides), **options))
    return Network(draw(shapes), layers)


@contextlib.contextmanager
def select_tile_size(rank, chunk_size=272):
    """Permit only the tile size at index `rank`. By default, a small map is a single tile."""
    list_cuts = tiling._cuts

    def select_cut(axis):
        return list_cuts(axis)[: rank + 1][-1:]

    def clear_caches():
        tiling.best_tiling.cache_clear()
        jax.clear_caches()

    clear_caches()
    with mock.patch.multiple(tiling, _CHUNK=chunk_size, _cuts=select_cut):
        yield
    clear_caches()


@pytest.mark.slow
@settings(max_examples=20)
@given(generate_networks(), st.integers(1, 5), st.sampled_from([0, 1, 2, 9]))
def test_random_networks_match_masked_matrices(net, batch_size, rank):
    with select_tile_size(rank):
        assert_matches_masked(net, batch_size)


@pytest.mark.parametrize("rank", [0, 1, 9])
@pytest.mark.parametrize("batch_size", [83, 211], ids=["one chunk", "overlapping chunks"])
def test_large_batches_match_masked_matrices(rank, batch_size):
    layers = [Local((5, 4), field=3), Local((3, 3), field=2), Local((2, 3, 2), field=2)]
    with select_tile_size(rank, chunk_size=96):
        assert_matches_masked(Network((5, 6, 2), layers), batch_size)


@pytest.mark.parametrize("rank", [0, 1, 9])
def test_cpu_kernels_match_reference_connections(float64, rank):
    rng = np.random.default_rng(rank)

    @jax.jit(static_argnums=0)
    def compute_products(connection, w, x, error):
        return (
            connection.apply(w, x),
            connection.send_back(w, error),
            connection.weight_gradient(error, x),
        )

    with select_tile_size(rank):
        for k, (neuron_count, _) in enumerate(SMALL_NET.weight_shapes):
            source, connection, _ = SMALL_NET.layer_inputs[k][0]
            w = rng.normal(size=(neuron_count, connection.fan_in))
            x = rng.normal(size=(math.prod(SMALL_NET.shapes[source]), 90))
            error = rng.normal(size=(neuron_count, 90))
            kernel = kernels.select_kernel(connection)
            assert type(kernel) is not type(connection)
            expected = compute_products(connection, w, x, error)
            assert_close(compute_products(kernel, w, x, error), expected)


def test_accelerator_uses_reference_connections(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(connections, "tiles", None)  # so that any use of a CPU kernel fails
    net = Network((7, 4, 2), [Local((4, 3, 2), field=3), Local((2, 2), field=2), Dense(3)])
    assert_matches_masked(net, 5)


@pytest.mark.parametrize("batch_shape", [(), (5,)])
def test_layer_products_match_dense_matrix(float64, rng, batch_shape):
    net = Network((6, 5), [Local((4, 5, 2), field=3), Local((3, 2, 3), field=2, sources=(1, 0))])
    params = draw_params(net)
    x, hidden, error = (rng.normal(size=(*batch_shape, *shape)) for shape in net.shapes)
    x_rows, hidden_rows, error_rows = (
        array.reshape(math.prod(batch_shape), -1) for array in (x, hidden, error)
    )
    inputs = np.hstack([hidden_rows, x_rows])
    _, (_, matrix) = run_masked_forward(net, params, x_rows)

    pre = jaxnn.weighted_sums(net, 1, params[1], [x, hidden])
    assert_close(pre, (inputs @ matrix.T + params[1].b).reshape(error.shape))

    hidden_delta, x_delta = np.split(error_rows @ matrix, [40], axis=1)
    deltas = jaxnn.send_back(net, 1, params[1].w, error)
    assert_close(deltas, {1: hidden_delta.reshape(hidden.shape), 0: x_delta.reshape(x.shape)})

    dw = (error_rows.T @ inputs / len(inputs))[matrix != 0].reshape(18, -1)
    expected = jaxnn.Weights(dw, error_rows.mean(0))
    assert_close(jaxnn.weight_gradient(net, -1, error, {0: x, 1: hidden}), expected)


@pytest.mark.parametrize(
    ("function", "select_arguments", "message"),
    [
        (jaxnn.weighted_sums, lambda params, posts: (1, params[0], posts), r"params\[1\].w"),
        (jaxnn.weighted_sums, lambda params, posts: (3, params[2], posts), "`k` must be"),
        (jaxnn.weighted_sums, lambda params, posts: (2, params[2], posts[1:]), r"`posts\[1\]`"),
        (jaxnn.weighted_sums, lambda params, posts: (0, params[0], posts[0]), "have the sources"),
        (jaxnn.send_back, lambda params, posts: (2, params[2], posts[3]), r"params\[2\].w"),
        (jaxnn.send_back, lambda params, posts: (2, params[2].w, posts[2]), "`error` must have"),
        (jaxnn.weight_gradient, lambda params, posts: (2, posts[3][:2], posts), "batch shape"),
    ],
)
def test_layer_products_raise_on_mismatched_arrays(function, select_arguments, message):
    posts = [np.ones((3, *shape)) for shape in SMALL_NET.shapes]
    with pytest.raises(InputError, match=message):
        function(SMALL_NET, *select_arguments(draw_params(SMALL_NET), posts))


@pytest.mark.slow
def test_autodiff_and_vmap_through_chunks_match_masked_matrices(float64, rng):
    params = draw_params(SMALL_NET)
    x = rng.normal(size=(37, 6, 5))

    def compute_output_and_grads(function):
        grads = jax.grad(lambda params, x: (function(params, x) ** 2).sum(), (0, 1))(params, x)
        return function(params, x), grads

    expected = compute_output_and_grads(compute_small_masked_output)
    with select_tile_size(0, chunk_size=16):
        for function in (
            compute_small_output,
            jax.vmap(compute_small_output, (None, 0)),
            functools.partial(jaxnn.outputs, SMALL_NET),
        ):
            assert_close(compute_output_and_grads(function), expected)


@pytest.mark.parametrize(
    "net",
    [
        jaxnn.mapnet(),
        Network((13, 17, 2), [Local((11, 7, 3), field=(5, 9)), Local((13, 5, 2), field=(7, 3))]),
        Network((20, 20), [Local((19, 19), field=2), Local((3, 3, 20), field=3), Dense(2)]),
        Network((12, 12), [Local((12, 12), field=12), Local((14, 1), field=11)]),
    ],
    ids=["classic", "non-square", "uncovered inputs", "large fields"],
)
def test_edge_case_networks_match_masked_matrices(net):
    assert_matches_masked(net, 3)


def test_small_readout_of_large_layer_matches_masked_matrices():
    assert_matches_masked(Network((2,), [Dense(512), Dense(3)]), 90)


@pytest.mark.slow
def test_autodiff_over_many_chunks_matches_masked_matrices(float64, rng):
    params = draw_params(SMALL_NET)
    x = rng.normal(size=(150, 6, 5))
    expected = jax.grad(lambda *args: compute_small_masked_output(*args).var(), (0, 1))(params, x)
    with select_tile_size(1, chunk_size=16):
        actual = jax.grad(lambda *args: compute_small_output(*args).var(), (0, 1))(params, x)
    assert_close(actual, expected)


def test_blocks_of_tiles_match_masked_matrices(monkeypatch):
    monkeypatch.setattr(windows, "_SHARED_BLOCK", 700)
    net = Network((11, 12, 2), [Local((10, 9, 2), field=4), Local((7, 8, 3), field=3)])
    with select_tile_size(1):
        assert_matches_masked(net, 7)


@pytest.mark.usefixtures("float64")
class TestBackward(chex.TestCase):
    def assert_matches_autodiff(self, net, loss, params, x, y):
        """Without jit, the passes run eagerly on the reference connections."""
        is_eager = self.variant.type == chex.ChexVariantType.WITHOUT_JIT
        with jax.disable_jit(is_eager):
            kernel = kernels.select_kernel(net.layer_inputs[0][0].connection)
            assert (type(kernel) in (DenseConnection, LocalConnection)) == is_eager
            actual = self.variant(functools.partial(compute_manual_grads, net, loss))(params, x, y)
        expected = jax.grad(lambda params: loss(jaxnn.forward(net, params, x)[-1].post, y))(params)
        assert_close(actual, expected)
        assert all(np.abs(w).max() > 1e-4 for w, _ in actual)

    @chex.variants(with_jit=True, without_jit=True)
    def test_mapnet_with_zero_biases_on_mnist_matches_autodiff(self):
        data = jaxnn.load_mnist()
        net = jaxnn.mapnet()
        params = jaxnn.init(net, jax.random.key(0))
        x = data.train_images[:100] / 255
        y = np.eye(10)[data.train_labels[:100]]
        self.assert_matches_autodiff(net, jaxnn.softmax_squared_error, params, x, y)

    @chex.variants(with_jit=True, without_jit=True)
    def test_mlp_matches_autodiff(self):
        net = jaxnn.mlp(6, [2, 3, 5])
        rng = np.random.default_rng(0)
        x = rng.normal(size=(9, 6))
        y = rng.normal(size=(9, 5))
        self.assert_matches_autodiff(net, jaxnn.squared_error, draw_params(net), x, y)


@select_tile_size(0)
def test_vmap_over_examples_or_params_matches_unmapped_gradient(float64, rng):
    params = draw_params(SMALL_NET)
    x = rng.normal(size=(5, 6, 5))
    y = rng.normal(size=(5, 4))
    compute_grads = functools.partial(compute_manual_grads, SMALL_NET, jaxnn.cross_entropy)
    expected = compute_grads(params, x, y)

    per_example = jax.vmap(compute_grads, (None, 0, 0))(params, x, y)
    assert_close(jax.tree.map(lambda grads: grads.mean(0), per_example), expected)

    stacked = jaxnn.stack([draw_params(SMALL_NET, 1), params])
    per_run = jax.vmap(compute_grads, (0, None, None))(stacked, x, y)
    assert_close(jaxnn.pick(per_run, 1), expected)


@pytest.mark.parametrize("x_axis", [0, None])
def test_vmap_over_params_with_large_batch_matches_masked_matrices(float64, rng, x_axis):
    runs = [draw_params(SMALL_NET, seed) for seed in (0, 1)]
    x = rng.random((2, 1001, 6, 5))
    compute_outputs = jax.vmap(compute_small_output, (0, x_axis))
    actual = compute_outputs(jaxnn.stack(runs), x if x_axis == 0 else x[1])
    assert_close(actual[1], compute_small_masked_output(runs[1], x[1]))


def test_passes_accept_flat_or_single_examples_and_reject_other_inputs(rng):
    params = jaxnn.init(SMALL_NET, jax.random.key(0))
    x = rng.random((3, 6, 5))
    trace = jaxnn.forward(SMALL_NET, params, x)
    assert [activity.pre.shape for activity in trace] == [(3, 4, 5), (3, 3, 2, 3), (3, 4)]
    chex.assert_trees_all_close(jaxnn.forward(SMALL_NET, params, x.reshape(3, 30)), trace)
    single_trace = jaxnn.forward(SMALL_NET, params, x[1])
    chex.assert_trees_all_close(single_trace, jaxnn.pick(trace, 1), atol=1e-6)
    with pytest.raises(InputError, match="divide by 255"):
        jaxnn.forward(SMALL_NET, params, np.uint8(x))
    with pytest.raises(InputError, match="per row"):
        jaxnn.forward(SMALL_NET, params, x.T)
    with pytest.raises(InputError, match="init"):
        jaxnn.forward(SMALL_NET, params[:2], x)
    with pytest.raises(InputError, match="`delta` must match"):
        jaxnn.backward(SMALL_NET, params, x, trace, np.ones(4))


def test_count_wrong_counts_all_examples_of_each_run(rng):
    net = Network((3,), [Dense(3)])
    x = rng.normal(size=(1001, 3))
    labels = rng.integers(3, size=1001)
    params = (jaxnn.Weights(jnp.eye(3), jnp.zeros(3)),)
    assert jaxnn.count_wrong(net, params, x, labels) == (x.argmax(1) != labels).sum()
    stacked = jaxnn.stack([params, jax.tree.map(jnp.negative, params)])
    expected = [(predicted != labels).sum() for predicted in (x.argmax(1), x.argmin(1))]
    assert jaxnn.count_wrong(net, stacked, x, labels).tolist() == expected
    with pytest.raises(InputError, match="`labels` must be indices"):
        jaxnn.count_wrong(net, params, x, np.eye(3)[labels])
