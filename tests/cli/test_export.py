"""`jaxnn export`, with the exported files run in Octave."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

import jaxnn
from jaxnn.tables.ensemble import ACTIVATION_FORMULAS

SAVED_MODELS = Path(__file__).parents[1] / "saved"

needs_octave = pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")


def run_octave(program):
    process = subprocess.run(["octave-cli", "--eval", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return np.array(process.stdout.split(), float)


@pytest.fixture(scope="module")
def ensemble_model():
    frame = pd.DataFrame({'a"b': np.arange(60) * 0.618 % 1, "$x^$": ["it's", "Elm"] * 30})
    frame["=cmd()"] = frame['a"b'] ** 2 + (frame["$x^$"] == "Elm")
    return jaxnn.fit(frame, "=cmd()")


@needs_octave
@pytest.mark.parametrize("name", ACTIVATION_FORMULAS)
def test_matlab_activation_formula_matches_activation(name, float64):
    _, formula = ACTIVATION_FORMULAS[name]
    actual = run_octave(f"Z = [-800 -2 0 0.5 800]; printf('%.17g ', {formula})")
    expected = getattr(jaxnn, name)(np.array([-800, -2, 0, 0.5, 800]))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@needs_octave
def test_exported_function_matches_predict(cli, ensemble_model):
    jaxnn.save("model.npz", ensemble_model)
    cli("export", "model.npz", "strength.m")
    rows = {'a"b': [0.3, np.nan, 0.9], "$x^$": ["ELM", "it's", "oak"]}
    expected = np.ravel(ensemble_model.predict(rows))
    for x in "{0.3, 'ELM'; NaN, 'it''s'; 0.9, 'oak'}", "[0.3 1; NaN 2; 0.9 NaN]":
        actual = run_octave(f"[y, lo, hi, ex] = strength({x}); printf('%.17g ', y, lo, hi, ex)")
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@needs_octave
def test_numeric_and_boolean_levels_keep_their_values_as_codes(cli, rng):
    x = {"cylinders": rng.choice([3, 4, 8], 60), "turbo": rng.random(60) < 0.5, "a": rng.random(60)}
    model = jaxnn.fit(x, x["cylinders"] + 5 * x["turbo"], text="cylinders", recipe="lm", epochs=20)
    jaxnn.export("engine.m", model)
    rows = {"cylinders": [3, 4, 8], "turbo": [True, False, True], "a": [0.5, 0.5, 7]}
    expected = model.predict(rows)
    assert model.unfamiliar(rows) == ["a"]
    for x in "[3 true .5; 4 false .5; 8 true 7]", "{'3', true, .5; 4, 'FALSE', .5; 8, 1, 7}":
        actual = run_octave(f"[y, ~, ~, out] = engine({x}); printf('%.17g ', y, out)")
        np.testing.assert_allclose(actual, [*expected.mean, 0, 0, 1], atol=1e-9)


@needs_octave
def test_exported_function_is_ascii_and_matches_table_columns_by_name(cli, rng):
    x = {
        "温度": rng.random(60),
        "Größe (m)": rng.random(60),
        "wood": rng.choice(["樫", "Föhre"], 60),
    }
    model = jaxnn.fit(x, x["温度"] + 5 * (x["wood"] == "樫"), recipe="lm", epochs=20)
    jaxnn.export("drag.m", model)
    assert Path("drag.m").read_bytes().isascii()

    # Octave has no table class, so this stub provides the parts that the export uses.
    Path("table.m").write_text("""classdef table
        properties, Properties; cells; end
        methods
          function t = table(names, cells)
            t.Properties = struct('VariableNames', {names}); t.cells = cells;
          end
          function cells = table2cell(t), cells = t.cells; end
        end
        end""")
    names = "{'Wood', 'id', matlab.lang.makeValidName('Größe (m)'), '温度'}"
    actual = run_octave(f"printf('%.17g', drag(table({names}, {{'樫', 'x', 0.2, 0.7}})))")
    expected = model.predict({"温度": [0.7], "Größe (m)": [0.2], "wood": ["樫"]})
    np.testing.assert_allclose(actual, expected.mean, atol=1e-9)


@needs_octave
def test_exported_parameters_match_predict(cli, rng):
    x = rng.random((60, 2))
    model = jaxnn.fit(x, x.prod(1), recipe="classic", epochs=20)
    jaxnn.save("model.npz", model)
    cli("export", "model.npz", "net.mat")
    actual = run_octave("""load net.mat; A = ([0.2; 0.7] - input_mean) ./ input_std;
        for k = 1:3, A = tanh(parameters{k, 1} * A + parameters{k, 2}); end
        printf('%.17g', A .* target_scale + target_centre)""")
    np.testing.assert_allclose(actual, model.predict([0.2, 0.7]).mean, atol=1e-9)


def test_mapnet_exports_dense_matrices(cli, rng):
    model = jaxnn.load(SAVED_MODELS / "classifier-1.npz")
    jaxnn.export("net.mat", model)
    variables = scipy.io.loadmat("net.mat")
    image = rng.random(model.net.input_shape)
    posts = [image.reshape(-1, 1)]
    for (w, b), (sources,) in zip(variables["parameters"], variables["sources"], strict=True):
        pre = w @ np.vstack([posts[int(source) - 1] for source in sources.ravel()]) + b
        posts.append(np.log1p(pre.clip(0)))
    np.testing.assert_allclose(pre[:, 0], jaxnn.outputs(model.net, model.params, image), atol=1e-5)


@pytest.mark.parametrize(("model_type", "suffix"), [("classifier", ".mat"), ("regression", ".m")])
def test_export_overwrites_only_an_earlier_export(cli, model_type, suffix):
    scipy.io.savemat("existing.mat", {"X": np.eye(3)})
    Path("existing.m").write_text("x = 1")
    model_path = SAVED_MODELS / f"{model_type}-1.npz"
    existing_path = Path(f"existing{suffix}")
    content = existing_path.read_bytes()
    assert "not an earlier export" in cli("export", model_path, existing_path, status=2).err
    assert existing_path.read_bytes() == content
    cli("export", model_path, f"exported{suffix}")
    cli("export", model_path, f"exported{suffix}")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.mat", "is an ensemble"),
        ("my-net.m", "cannot call"),
        ("a.txt", ".mat"),
        ("tanh.m", "built-in function"),
    ],
)
def test_unsupported_export_fails_and_writes_no_file(cli, ensemble_model, name, message):
    jaxnn.save("model.npz", ensemble_model)
    assert message in cli("export", "model.npz", name, status=2).err
    assert not Path(name).exists()
