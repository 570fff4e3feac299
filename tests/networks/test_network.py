import jax
import pytest

import jaxnn
from jaxnn import Dense, InputError, Local, Network
from jaxnn.receptive_fields import compute_field_size, make_uniform_axis


def test_field_starts_match_the_course():
    expected = "0 1 2 2 3 4 5 5 6 7 8 9 9 10 11 12 12 13 14 15 16 16 17 18 19 19 20 21"
    assert make_uniform_axis(28, 28, 7).starts == tuple(map(int, expected.split()))
    assert make_uniform_axis(28, 3, 7).starts == (0, 11, 21)
    assert make_uniform_axis(28, 1, 7).starts == (11,)


@pytest.mark.parametrize(
    ("fraction", "input_size", "expected"),
    [(0.28, 25, 7), (0.25, 28, 7), (0.25, 29, 8), (5 / 7, 7, 5)],
)
def test_field_size_rounds_up_without_float_error(fraction, input_size, expected):
    assert compute_field_size(fraction, input_size) == expected


def test_mapnet_matches_the_course_architecture():
    local_map = Local([28, 28], fraction=0.25)
    net = Network([28, 28], [local_map, local_map, Dense(10, sources=[1, 2])])
    assert net == jaxnn.mapnet()
    assert hash(net) == hash(jaxnn.mapnet())
    assert net.parameter_count == 94_090
    assert "7×7" in repr(net)
    assert "15,690" in repr(net)


def test_repr_counts_uncovered_pixels():
    net = Network((28, 28), [Local((6, 6, 4), field=4)])
    assert "208 of the 784 pixels are never read" in repr(net)
    assert "never" not in repr(jaxnn.mapnet())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Local((4, 4)), "either `fraction`"),
        (lambda: Local((4, 4), fraction=0.5, field=2), "either `fraction`"),
        (lambda: Local((4, 4), fraction=1.5), "at most 1"),
        (lambda: Local((4,), field=2), "Local shape"),
        (lambda: Local((10**9, 1), field=1), "Local shape"),
        (lambda: Dense(0), "Dense size"),
        (lambda: Dense(2.5), "Dense size"),
        (lambda: Dense(2, sources=(1, 1)), "twice"),
        (lambda: Dense(2, sources=(-1,)), "sources"),
        (lambda: Dense(2, activation=jax.nn.relu), "Activation"),
        (lambda: Network((4, 4), []), "one or more"),
        (lambda: Network((4, 4), [Local((2, 2), field=5)]), "does not fit"),
        (lambda: Network((4, 4), [Dense(4), Local((2, 2), field=1)]), "reads maps"),
        (lambda: Network((4,), [Dense(2, sources=(1,))]), "cannot read source 1"),
        (lambda: Network((4,), [Dense(2), Dense(2, sources=(0,))]), "Nothing reads layer 1"),
    ],
)
def test_invalid_specification_raises(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_network_larger_than_memory_raises_before_allocation():
    net = Network((2000, 2000), [Local((2000, 2000, 64), field=200)])
    with pytest.raises(InputError, match="GiB"):
        jaxnn.init(net, jax.random.key(0))


@pytest.mark.parametrize("init", [jax.nn.initializers.orthogonal(), "he", "1", -1.0, float("nan")])
def test_invalid_init_raises_and_describes_valid_values(init):
    with pytest.raises(jaxnn.InputError, match="`init` must be the standard deviation"):
        jaxnn.Dense(3, init=init)
