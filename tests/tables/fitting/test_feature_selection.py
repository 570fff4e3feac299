"""Which columns are used, excluded or rejected, and which spellings are merged."""

import itertools

import numpy as np
import pandas as pd
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.tables.fitting.config import FitConfig
from jaxnn.tables.fitting.dataset import build_dataset
from jaxnn.tables.schema import ReadOptions

A, B, NOISE = np.random.default_rng(0).uniform(-1, 1, (3, 200))
STEPS = np.arange(1, 201)
SMOOTH = np.sin(3 * A) + A * B + NOISE / 10


def select_columns(table, y="y", **options):
    return build_dataset(table, y, FitConfig(**options), ReadOptions()).inputs


@pytest.mark.parametrize("name", ["depth_m", "id"])
@pytest.mark.parametrize("rows", [STEPS - 1, A.argsort()], ids=["in_order", "reordered"])
@pytest.mark.parametrize(
    "y",
    [
        pytest.param(np.sqrt(STEPS) + A + NOISE / 10, id="trend"),
        pytest.param(SMOOTH + STEPS / 500, id="weak_trend"),
        pytest.param(2 * STEPS + A / 2, id="monotonic"),
        pytest.param(A + (STEPS / 100 - 1) ** 2 + NOISE / 10, id="parabola"),
        pytest.param(A + np.sin(STEPS / 2) + NOISE / 10, id="fast_wave"),
        pytest.param(A + 3 / (1 + ((STEPS - 80) / 5) ** 2) + NOISE / 10, id="resonance"),
        pytest.param(A * (STEPS - 100) + NOISE, id="interaction"),
        pytest.param(A * B * (STEPS - 100) + NOISE, id="three_way_interaction"),
        pytest.param(np.where(STEPS == 9, 1e6, SMOOTH + STEPS / 100), id="outlier"),
    ],
)
def test_swept_input_is_used_under_any_name(name, rows, y):
    frame = pd.DataFrame({name: STEPS, "a": A, "b": B, "y": y})
    assert name in select_columns(frame.iloc[rows])


def test_swept_input_is_used_if_it_affects_only_a_sparse_second_target():
    frame = {
        "step": STEPS,
        "a": A,
        "b": B,
        "y": SMOOTH,
        "z": np.where(B > 0, np.nan, STEPS + 9 * A),
    }
    assert "step" in select_columns(frame, ["y", "z"])


def test_swept_input_is_used_beside_a_nearly_collinear_input():
    assert "step" in select_columns({"step": STEPS, "reading": STEPS + 3 * A, "y": A + NOISE / 10})


@pytest.mark.parametrize("name", ["No", "time"])
@pytest.mark.parametrize("ids", [STEPS, np.cumsum(1 + STEPS % 3), STEPS * 7919 % 100_003])
def test_useless_integers_are_excluded_under_any_name_and_spacing(name, ids):
    assert list(select_columns({name: ids, "a": A, "b": B, "y": SMOOTH})) == ["a", "b"]


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param({"a": STEPS, "y": np.sin(STEPS / 5)}, id="integer_sweep"),
        pytest.param({"a": STEPS / 7, "y": 3 * STEPS}, id="linear_sweep"),
        pytest.param({"a": np.sort(A), "b": B, "y": np.sin(25 * np.sort(A)) + B}, id="sorted"),
        pytest.param({"a": STEPS // 9, "b": STEPS % 9, "y": STEPS // 9 * (STEPS % 9)}, id="grid"),
        pytest.param({"a": A[STEPS // 4], "y": (A + NOISE)[STEPS // 4]}, id="duplicates"),
    ],
)
def test_row_numbers_that_follow_the_other_inputs_are_excluded(columns):
    assert list(select_columns({"row": STEPS - 1, **columns})) == list(columns)[:-1]


def test_excluded_row_numbers_do_not_affect_predictions():
    options = {"recipe": "lm", "epochs": 20}
    inputs = {"a": A, "b": B}
    expected = jaxnn.fit(inputs, SMOOTH, **options).predict(inputs)
    model = jaxnn.fit({"row": STEPS, **inputs}, SMOOTH, **options)
    np.testing.assert_array_equal(model.predict(inputs), expected)
    np.testing.assert_array_equal(model.predict({"row": STEPS + 200, **inputs}), expected)


def test_small_table_keeps_measurements_that_are_distinct_by_chance():
    assert "mass" in select_columns({"mass": (1e5 * B[:20]).round(), "a": A[:20], "y": A[:20] ** 2})


@pytest.mark.parametrize(
    "column",
    [
        pytest.param(SMOOTH.argsort().argsort(), id="ascending"),
        pytest.param((-SMOOTH).argsort().argsort(), id="descending"),
        pytest.param(np.lexsort([SMOOTH, STEPS % 2]).argsort(), id="sorted_in_two_parts"),
        pytest.param((220.462 * SMOOTH).round(1), id="other_units"),
        pytest.param(np.where(A > 0.8, np.nan, SMOOTH), id="partial_copy"),
    ],
)
def test_column_derived_from_target_raises_unless_kept_or_sole_input(column):
    frame = pd.DataFrame({"c": column, "a": A, "y": SMOOTH}).sort_values("c")
    with pytest.raises(InputError, match="keep='c'.*drop='c'"):
        select_columns(frame)
    assert list(select_columns(frame, keep=("c",))) == ["c", "a"]
    assert list(select_columns(frame[["c", "y"]])) == ["c"]


def test_row_numbers_of_evenly_spaced_standards_raise():
    with pytest.raises(InputError, match="keep='row'"):
        select_columns({"row": STEPS, "signal": STEPS + 9 * NOISE, "y": 5 * STEPS})


def test_noisy_measurement_of_target_is_used():
    assert "noisy" in select_columns({"a": A, "noisy": SMOOTH + B / 20, "y": SMOOTH})


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        pytest.param(SMOOTH, {"Co", "Fe"}, id="no_effect"),
        pytest.param(10 * np.sin(4 * A) + 2 * (STEPS % 3 == 0), {"CO", "Co", "Fe"}, id="offset"),
        pytest.param(np.where(STEPS % 3, A, -A) + NOISE / 10, {"CO", "Co", "Fe"}, id="slope"),
    ],
)
def test_spellings_are_merged_only_if_residuals_agree(y, expected):
    metals = np.array(["CO", "Co", "Fe"])[STEPS % 3]
    assert set(select_columns({"a": A, "metal": metals, "y": y})["metal"]) == expected


def test_rare_spelling_with_a_different_target_stays_distinct():
    metals = np.where(STEPS < 3, "CO", np.array(["Co", "Fe"])[STEPS % 2])
    assert "CO" in select_columns({"a": A, "metal": metals, "y": SMOOTH + 9 * (STEPS < 3)})["metal"]


def test_merging_many_spellings_never_compares_the_whole_column_per_level(rng):
    spellings = [f"{stem}{level}x" for level, stem in itertools.product(range(20_000), "aA")]
    table = {"town": np.tile(spellings, 5), "y": rng.normal(size=200_000)}
    assert len(set(select_columns(table, keep=("town",))["town"])) < 21_000


@pytest.mark.parametrize(("keep", "expected_count"), [((), 1), (("id",), 0)])
def test_useful_row_counter_adds_note_unless_kept(keep, expected_count):
    table = {"id": STEPS, "a": A, "y": A + np.sqrt(STEPS) + NOISE}
    notes = build_dataset(table, "y", FitConfig(keep=keep), ReadOptions()).notes
    assert sum("Using 'id', which counts the rows" in note for note in notes) == expected_count
