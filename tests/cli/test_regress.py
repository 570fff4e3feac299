"""`jaxnn regress`, and predictions with the model that it saves."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxnn

FAST_FLAGS = ["--recipe", "lm", "--epochs", 60, "--no-plots", "--out", "out"]


def run_predict(cli, *arguments):
    header, *rows = csv.reader(cli("predict", "out/model.npz", *arguments).out.splitlines())
    return header, np.array(rows, float)


def test_default_table_writes_report_and_figures(cli):
    output = cli("regress", "--recipe", "classic", "--json")
    report = json.loads(output.out)
    assert report == json.loads(Path("runs/regress-001/report.json").read_text())
    assert 4 < report["validation"]["strength_mpa"]["model"]["rmse"] < 6.5
    assert "1,030 rows and 9 columns" in output.err
    assert len(list(Path("runs/regress-001").glob("*.png"))) == 5


def test_special_characters_in_names_stay_text_from_file_to_prediction(cli):
    frame = pd.DataFrame({'a"b': np.arange(60) * 0.618 % 1, "$x^$": ["it's", "Elm"] * 30})
    frame["=cmd()"] = frame['a"b'] ** 2 + (frame["$x^$"] == "Elm")
    frame.to_csv("t.csv", sep=";", decimal=",", index=False)
    flags = [flag for flag in FAST_FLAGS if flag != "--no-plots"]
    summary = cli("regress", "t.csv", "--target", "=cmd()", "--test", "t.csv", *flags).out
    assert "=cmd()" in summary
    assert "of 60 test rows" in summary

    header, rows = run_predict(cli, "t.csv")
    assert header == ["'=cmd()", "'=cmd()_low", "'=cmd()_high", "extrapolated"]
    np.testing.assert_array_equal(rows.T, jaxnn.predict(jaxnn.load("out/model.npz"), frame))
    np.testing.assert_allclose(rows[:, 0], frame["=cmd()"], atol=0.02)

    # The model's decimal comma disambiguates 0,500, but a file's own separator takes precedence.
    for text in '$X^$;"a""b"\nelm;0,500\n', '"a""b",extra,$x^$\n0.5,about 3,elm\n':
        Path("new.csv").write_text(text)
        assert run_predict(cli, "new.csv")[1][:, 0] == pytest.approx([1.25], abs=0.02)
    extrapolated_by_text = {",\n": [1], "NA,NA\n": [1], "0.5,elm\n,\n0.5,oak\n": [0, 1, 1]}
    for text, expected in extrapolated_by_text.items():
        Path("new.csv").write_text('"a""b",$x^$\n' + text)
        assert run_predict(cli, "new.csv")[1][:, 3].tolist() == expected

    error = cli("predict", "out/model.npz", "t.csv", "--out", "t.csv", status=2).err
    assert "not a file of" in error
    assert not cli("predict", "out/model.npz", "t.csv", "--out", "p.csv").out
    assert len(pd.read_csv("p.csv")) == 60


def test_columns_without_header_are_matched_by_position(cli, rng):
    x = rng.random((60, 2))
    np.savetxt("t.txt", np.column_stack([x[:, 0] - 2 * x[:, 1], x]))
    np.savetxt("inputs.txt", x)
    np.savetxt("short.txt", x[:, 0])
    cli("regress", "t.txt", "--target", 1, *FAST_FLAGS)
    np.testing.assert_array_equal(run_predict(cli, "inputs.txt")[1], run_predict(cli, "t.txt")[1])
    assert "takes 2" in cli("predict", "out/model.npz", "short.txt", status=2).err


def test_list_flags_accumulate_and_do_not_consume_file_arguments(cli, rng):
    pd.DataFrame(rng.random((30, 5)), columns=[*"abcde"]).to_csv("t.csv", index=False)
    flags = ["--drop", "a", "--target", "d", "--drop=b", "--target", "e", "--na", -999, "t.csv"]
    report = json.loads(cli("regress", *flags, *FAST_FLAGS, "--json").out)
    assert report["inputs"] == ["c"]
    assert list(report["validation"]) == ["d", "e"]
    assert len(run_predict(cli, "t.csv", "--na", -999, -1, "t.csv")[1]) == 60

    Path("t.csv").rename("table")
    assert "is a file" in cli("regress", "--na", -999, "table", status=2).err
    assert "t.csv" in cli("regress", "--na", -999, "t.csv", status=2).err


def test_test_table_of_another_format_gets_no_options_of_the_training_file(cli, rng):
    frame = pd.DataFrame(rng.random((40, 3)), columns=[*"aby"])
    frame.to_csv("t.csv", sep=";", index=False)
    frame.drop(columns="b").to_parquet("test.parquet")
    flags = ["--sep", ";", "--encoding", "utf-8", "--no-totals", "--skip", 3, "--drop", "b"]
    output = cli("regress", "t.csv", "--test", "test.parquet", *flags, *FAST_FLAGS)
    assert "of 40 test rows" in output.out


def test_divergence_writes_no_model(cli):
    flags = ["--recipe", "classic", "--learning-rate", 1000, "--epochs", 200, "--out", "out"]
    assert "--learning-rate" in cli("regress", *flags, status=2).err
    assert not Path("out").exists()


def test_summary_of_many_columns_and_targets_fits_in_24_lines(cli, rng):
    frame = pd.DataFrame(rng.random((60, 14)) * 1e5).add_prefix("y")
    frame = frame.assign(**{f"c{k}": rng.choice(["a", "b", ""], 60) for k in range(20)})
    frame.assign(**{f"same{k}": 1 for k in range(30)}).to_csv("t.csv", index=False)
    output = cli("regress", "t.csv", "--target", "y0", "y1", "y2", "--hidden", 1, *FAST_FLAGS)
    assert len((output.out + output.err).splitlines()) <= 24
    assert "e+" not in output.out
    assert Path("out/report.html").read_text("utf-8").count("constant") == 30


@pytest.mark.slow
@pytest.mark.parametrize("command", ["regress", "mnist"])
def test_repeated_command_compiles_nothing(command, tmp_path, write_idx, few_digits):
    data_flags = ["--data", write_idx(tmp_path / "data", few_digits)] if command == "mnist" else []
    cache_directory = tmp_path / "compiled"

    def run_and_list_cache():
        subprocess.run(
            [sys.executable, "-m", "jaxnn", command, "--epochs", "1", *data_flags],
            cwd=tmp_path,
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache_directory)},
            check=True,
        )
        return {path.name: path.stat().st_mtime_ns for path in cache_directory.glob("*/*")}

    first_entries = run_and_list_cache()
    assert first_entries
    assert run_and_list_cache() == first_entries
