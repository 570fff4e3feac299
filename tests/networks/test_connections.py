import jax
import numpy as np
import pytest
from jax import lax

import jaxnn
from jaxnn import Dense, Local, Network


@pytest.mark.parametrize(("side", "stride", "channels"), [(7, 1, ()), (4, 2, (5,))])
def test_shared_map_matches_convolution(rng, float64, side, stride, channels):
    layer = Local((side, side, *channels), field=3, shared=True, activation=jaxnn.identity)
    net = Network((9, 9, 2), [layer])
    channel_count = np.prod(channels, dtype=int)
    params = (jaxnn.Weights(rng.normal(size=(channel_count, 18)), rng.normal(size=channel_count)),)
    x = rng.normal(size=(6, 9, 9, 2))
    delta = rng.normal(size=(6, *layer.shape))

    def apply_convolution(params):
        kernel = params[0].w.reshape(-1, 3, 3, 2).transpose(0, 3, 1, 2)
        maps = lax.conv(x.transpose(0, 3, 1, 2), kernel, (stride, stride), "VALID")
        return (maps.transpose(0, 2, 3, 1) + params[0].b).reshape(delta.shape)

    trace = jaxnn.forward(net, params, x)
    np.testing.assert_allclose(trace[0].post, apply_convolution(params), atol=1e-12)
    (actual,) = jaxnn.backward(net, params, x, trace, delta)
    (expected,) = jax.grad(lambda params: (apply_convolution(params) * delta).sum() / 6)(params)
    np.testing.assert_allclose(np.append(*actual), np.append(*expected), atol=1e-12)


def test_shared_maps_with_skips_pass_gradient_check_and_round_trip(rng, tmp_path):
    layers = [
        Local((5, 4, 3), field=3, shared=True),
        Local((2, 2, 2), field=3, sources=(0, 1), shared=True),
        Dense(3, sources=(1, 2)),
    ]
    net = Network((7, 6), layers)
    params = jaxnn.init(net, jax.random.key(0))
    x = rng.random((5, 7, 6))
    assert net.weight_shapes[:2] == ((3, 9), (2, 36))
    assert "shared" in repr(net)
    assert max(jaxnn.check_gradients(net, params, x, np.eye(5, 3), jaxnn.cross_entropy)) < 1e-10
    jaxnn.save(tmp_path / "model.npz", jaxnn.Classifier(net, params))
    assert jaxnn.load(tmp_path / "model.npz").net == net
