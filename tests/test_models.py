import errno
import json
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.storage import npz

FIXTURES = Path(__file__).parent / "saved"
# The predictions of the code that saved each file.
EXPECTED = json.loads((FIXTURES / "answers.json").read_text())


@pytest.mark.parametrize("model_type", ["classifier", "regression"])
@pytest.mark.parametrize("version", range(1, npz.FORMAT_VERSION + 1))
def test_every_format_version_has_fixture(model_type, version):
    assert f"{model_type}-{version}.npz" in EXPECTED


@pytest.mark.parametrize("name", ["regression-3.npz", "classifier-3.npz"])
def test_load_then_save_preserves_every_key_and_value(name, tmp_path):
    jaxnn.save(tmp_path / name, jaxnn.load(FIXTURES / name))
    actual = npz.read_container(tmp_path / name)
    np.testing.assert_equal(actual, npz.read_container(FIXTURES / name))


@pytest.mark.parametrize("name", ["regression-2-auto.npz", "classifier-2-shared.npz"])
def test_migration_from_version_2_preserves_arrays_and_unchanged_entries(name, tmp_path):
    jaxnn.save(tmp_path / name, jaxnn.load(FIXTURES / name))
    header, arrays = npz.read_container(tmp_path / name)
    old_header, old_arrays = npz.read_container(FIXTURES / name)
    np.testing.assert_equal(arrays, old_arrays)
    for key in old_header.keys() - {"version", "scale", "expected"}:
        assert header[key] == old_header[key]


def test_migration_from_version_2_preserves_column_formats():
    schema = jaxnn.load(FIXTURES / "regression-2-auto.npz").expected
    assert schema.kinds["length"].unit == "mm"
    assert schema.kinds["region"].na_is_category
    assert schema.kinds["day"].order == "dmy"
    assert schema.decimal == ","
    assert "-777" in schema.na


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_model_gives_original_predictions(name, tmp_path):
    loaded = jaxnn.load(FIXTURES / name)
    jaxnn.save(tmp_path / "resaved", loaded)
    for model in (loaded, jaxnn.load(tmp_path / "resaved")):
        prediction = jaxnn.predict(model, EXPECTED[name]["input"])
        for field, expected in EXPECTED[name]["answer"].items():
            if field == "label":
                assert prediction.label.tolist() == expected
            else:
                np.testing.assert_allclose(getattr(prediction, field), expected, rtol=1e-4)
        assert len(repr(model)) < 600


def test_custom_activation_and_initializer_round_trip(tmp_path):
    sine = jaxnn.Activation("sine", jnp.sin, jnp.cos)
    layer = jaxnn.Dense(2, activation=sine, init=lambda fan_in, fan_out: 1 / fan_out)
    net = jaxnn.Network((3,), [layer])
    path = tmp_path / "model.npz"
    jaxnn.save(path, jaxnn.Classifier(net, jaxnn.init(net, jax.random.key(0))))

    with pytest.raises(InputError, match=r"activations=\[sine\]"):
        jaxnn.load(path)
    model = jaxnn.load(path, [sine])
    assert model.net.layers[0].activation == sine
    chex.assert_trees_all_equal(model.params, jaxnn.init(model.net, jax.random.key(0)))


def write_truncated_model(path):
    path.write_bytes((FIXTURES / "regression-1.npz").read_bytes()[:-99])


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (write_truncated_model, "truncated"),
        (lambda path: path.write_text("a,b\n1,2\n"), "not an .npz"),
        (lambda path: np.savez(path, x=np.ones(3)), "not a model"),
        (lambda path: np.savez(path, header=np.array([print], object)), "not a model"),
        (lambda path: npz.write_container(path, {"version": 99}, {}), "newer"),
        (lambda path: npz.write_container(path, {"kind": "regression"}, {}), "corrupt"),
    ],
)
def test_load_of_invalid_file_raises(tmp_path, write_file, message):
    write_file(tmp_path / "model.npz")
    with pytest.raises(InputError, match=message):
        jaxnn.load(tmp_path / "model.npz")


def test_predict_with_estimator_raises_and_names_model_attribute():
    with pytest.raises(InputError, match=r"got Regressor.*estimator\.model_"):
        jaxnn.predict(jaxnn.tables.Regressor(), [[1.0]])


def test_failed_save_keeps_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model.npz"
    path.write_text("old")
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(OSError, match="model.npz"):
        jaxnn.save(path, jaxnn.load(FIXTURES / "classifier-1.npz"))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
