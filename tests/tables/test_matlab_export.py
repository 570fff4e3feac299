"""An exported .m function gives what `predict` gives, or raises an error."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import jaxnn
from jaxnn import InputError

ROW_COUNT = 60
TIMES = pd.date_range("2024-01-30", periods=ROW_COUNT, freq="h")
INVALID_TIMES = ["2024-02-30", "2024-13-01", "2024-01-31 25:00", "2024-01-31 10:00 x", "noon"]
OTHER_TIMES = ["2024-01-31 6:00 PM", "2024-01-31 06:00 PM", "24-01-31", "18:00", "2024-01-31 24:00"]
NAIVE_TIMES = ["2024-01-31", "2024-01-31 18:00", "2024-01-31T18:00:30.5"]
ZONED_TIMES = ["2024-01-31T18:00:00Z", "2024-01-31 18:00:00+09:00", "2024-01-31T08:00:00-00:30"]

# By name: the training values, the cells that must be read, and the cells that may raise.
COLUMNS = {
    "Größe": ([0.5, 1.25, 2, 3.5, np.nan], [0.7, 40, np.nan, "", "NA"], ["1.5", "1:30", np.inf]),
    "load": (np.arange(ROW_COUNT) ** 1.5, [3, -2, np.nan], ["2024-01-31", "12%", "-"]),
    "木": (
        ["樫", "Föhre", "red oak", "Strasse", ""],
        ["樫", "Föhre", " RED_oak.", "elm", "", "n/a"],
        ["FÖHRE", "Straße", "red\u00a0oak", "#DIV/0!", "ｒｅｄ oak"],
    ),
    "part": (["7", "101", "1234567", "other"], ["007", "101.0", 101, 1234567, 8, "Other"], []),
    "region": (["EU", "US", "APAC"], ["eu", "NA", "?"], ["none"]),
    "turbo": ([True, False], [True, 0, "FALSE", "wahr", "1"], []),
    "lap": (["15:00", "21:30", "44:10", "31:05"], [1290], ["21:30", "0:21:30", "2024-01-31"]),
    "day": (["13/01/98", "25/03/99", "30/06/01"], ["1999-03-25"], ["25/03/99", "99-03-25"]),
    "time": (
        TIMES,
        [*NAIVE_TIMES, ""],
        [*ZONED_TIMES, *OTHER_TIMES, *INVALID_TIMES, 20240131],
    ),
    "zoned": (
        TIMES.tz_localize("America/Denver"),
        [*ZONED_TIMES, ""],
        [*NAIVE_TIMES, *OTHER_TIMES, *INVALID_TIMES],
    ),
}

needs_octave = pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")


def run_octave(program, directory):
    (directory / "program.m").write_text(program, "utf-8")
    command = ["octave-cli", "--norc", "--no-history", "program.m"]
    process = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def fit_model(names, rng, **options):
    columns = {name: pd.Series(COLUMNS[name][0]) for name in names}
    indices = {name: rng.permutation(ROW_COUNT) % len(columns[name]) for name in names}
    frame = pd.DataFrame({name: columns[name].array[indices[name]] for name in names})
    y = sum(index / index.std() for index in indices.values()) + rng.normal(0, 0.1, ROW_COUNT)
    text = [name for name in names if name == "part"]
    return jaxnn.fit(frame, y, recipe="lm", hidden=3, epochs=10, keep=names, text=text, **options)


def format_literal(cell):
    return f"'{cell}'" if isinstance(cell, str) else str(cell).lower()


@needs_octave
@pytest.mark.parametrize(
    "names",
    [["Größe", "load"], ["木", "part", "region", "turbo"], ["time"], ["zoned"], list(COLUMNS)],
    ids=["numbers", "categories", "time", "zoned_time", "mixed"],
)
def test_exported_function_matches_predict_or_raises(tmp_path, rng, names):
    model = fit_model(names, rng)
    jaxnn.export(tmp_path / "f.m", model)
    cases = []
    for name in names:
        _, required_cells, optional_cells = COLUMNS[name]
        for index, cell in enumerate(required_cells + optional_cells):
            row = {key: rng.choice(np.array(COLUMNS[key][1], object)) for key in names}
            cases.append((row | {name: cell}, index < len(required_cells)))
    program = ""
    for row, _ in cases:
        cells = ", ".join(map(format_literal, row.values()))
        program += f"try, [y, low, high, out] = f({{{cells}}}); "
        program += "printf('%.17g ', y, low, high, out); catch, printf('error'); end; disp('');\n"

    for (row, is_required), line in zip(cases, run_octave(program, tmp_path), strict=True):
        if line == "error":
            assert not is_required, row
        else:
            expected = np.ravel(model.predict({name: [cell] for name, cell in row.items()}))
            actual = np.array(line.split(), float)
            np.testing.assert_allclose(actual, expected, atol=1e-6, err_msg=str(row))


@needs_octave
def test_level_code_is_exact_and_skips_missing_codes(tmp_path, rng):
    model = fit_model(["part"], rng, na="1234568")
    jaxnn.export(tmp_path / "f.m", model)
    assert "1234567 = 1234567, 7 = 7, 1234569 = other" in (tmp_path / "f.m").read_text()
    actual = run_octave("printf('%.17g\\n', f([1234569; 1234568]))", tmp_path)
    np.testing.assert_allclose(np.array(actual, float), model.mean({"part": ["other", ""]}))


@needs_octave
def test_mat_export_keeps_non_ascii_text(tmp_path, rng):
    frame = pd.DataFrame({"Größe": rng.random(ROW_COUNT), "木": ["樫", "🌲 fir"] * 30})
    model = jaxnn.fit(frame, frame["Größe"] + (frame["木"] == "樫"), recipe="lm", epochs=10)
    for _ in range(2):  # the second export reads the first
        jaxnn.export(tmp_path / "f.mat", model)
    program = "load f.mat; printf('%s\\n', input_names{1}, tables{1, 1}, tables{1, 2}{:})"
    assert run_octave(program, tmp_path) == ["Größe", "木", "樫", "🌲 fir"]


@needs_octave
def test_every_octave_keyword_is_rejected_as_function_name(tmp_path, rng):
    model = fit_model(["load"], rng)
    for name in ["pi", *run_octave("printf('%s\\n', iskeyword(){:})", tmp_path)]:
        with pytest.raises(InputError, match="cannot call"):
            jaxnn.export(tmp_path / f"{name}.m", model)


@pytest.mark.parametrize("name", ["f.m", "f.mat"])
def test_load_of_export_names_the_cause(tmp_path, rng, name):
    jaxnn.export(tmp_path / name, fit_model(["load"], rng))
    with pytest.raises(InputError, match="MATLAB file. An export cannot be loaded"):
        jaxnn.load(tmp_path / name)
