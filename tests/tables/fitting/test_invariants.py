"""Seeded property tests of a fit: options, warnings, splits and row-wise predictions."""

import dataclasses
import inspect
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.errors import ExclusionWarning
from jaxnn.tables import Regressor, estimator
from jaxnn.tables.fitting import pipeline
from jaxnn.tables.fitting.config import FitConfig, select_recipes
from jaxnn.tables.fitting.dataset import build_dataset
from jaxnn.tables.fitting.fold_data import make_folds
from jaxnn.tables.schema import ReadOptions

OPTION_VALUES = {
    "hidden": (7,),
    "epochs": 3,
    "learning_rate": 0.003,
    "time": "year",
    "weight": "w",
    "group": "site",
    "keep": "row",
    "seed": 1,
    "random_state": 1,
    "na": 2003,
    "text": "site",
    "drop": "a",
    "sheet": "data",
    "sep": ";",
    "encoding": "cp1251",
    "decimal": ",",
    "date_order": "dmy",
    "first_year": 1930,
    "header": False,
    "totals": False,
    "skip": 3,
}
FIT_KEYWORDS = [*vars(FitConfig()), *vars(ReadOptions())]


def make_frame(seed=0, row_count=200):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "row": np.arange(row_count),
            "a": rng.normal(size=row_count),
            "year": rng.integers(2000, 2020, row_count),
            "site": rng.integers(40, size=row_count),
            "w": rng.uniform(0.1, 3, row_count),
        }
    )
    return frame.assign(y=np.sin(frame.a) + frame.w * rng.normal(size=row_count) / 5)


def resolve_training_run(dataset, config):
    """Replace `fit_dataset`: serialize the arrays and recipes that it would train on."""
    data = make_folds(dataset, config)
    recipes = select_recipes(config, len(data.y), data.x.shape[2], data.y.shape[1])
    arrays = data.x, data.y, data.weights, data.training
    return pickle.dumps([repr(recipes), *(array.tobytes() for array in arrays)])


@pytest.mark.parametrize("recipe", ["auto", "classic", "lm"])
@pytest.mark.parametrize("interface", ["fit", "Regressor"])
def test_every_keyword_changes_the_training_run_or_raises(interface, recipe, monkeypatch, tmp_path):
    frame = make_frame()
    frame.to_csv(tmp_path / "t.csv", index=False)
    table = jaxnn.read_table(tmp_path / "t.csv")
    for module in pipeline, estimator:
        monkeypatch.setattr(module, "fit_dataset", resolve_training_run)

    def resolve_options(**options):
        if interface == "fit":
            return jaxnn.fit(table, **options)
        return Regressor(**options).fit(frame.drop(columns="y"), frame.y).model_

    parameters = inspect.signature(jaxnn.fit).parameters.values()
    names = {*FIT_KEYWORDS, *(item.name for item in parameters if item.kind == item.KEYWORD_ONLY)}
    values = OPTION_VALUES | {"recipe": "classic" if recipe == "lm" else "lm"}
    default = resolve_options(recipe=recipe)
    assert resolve_options(recipe=recipe) == default
    for name in sorted(names if interface == "fit" else Regressor().get_params()):
        try:
            assert resolve_options(**{"recipe": recipe, name: values[name]}) != default, name
        except InputError as error:
            assert name in str(error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "constant"}, "keep='constant' cannot be an input"),
        ({"keep": "name"}, "keep='name' cannot be an input"),
        ({"keep": "y"}, "keep='y' cannot be an input"),
        ({"keep": "site", "group": "site"}, "keep='site' cannot be an input"),
        ({"keep": "w", "weight": "w"}, "keep='w' cannot be an input"),
        ({"keep": "a", "drop": "a"}, "'a' is required, but it is dropped"),
        ({"group": "y"}, "group='y' must not name a target"),
        ({"time": "y"}, "time='y' must not name a target"),
        ({"time": "constant"}, "time='constant' needs 3 distinct times"),
        ({"group": ""}, "no column ''"),
        ({"weight": 0}, "no column '0'"),
    ],
)
def test_option_that_cannot_apply_raises(options, message):
    frame = make_frame().assign(constant=1, name=[f"part {index}x" for index in range(200)])
    with pytest.raises(InputError, match=message):
        jaxnn.fit(frame, "y", **options)


def test_unknown_keyword_message_lists_all_keywords():
    with pytest.raises(InputError, match="Unknown option 'target'") as error:
        jaxnn.fit(make_frame(), target="y")
    assert set(FIT_KEYWORDS) <= set(re.findall(r"\w+", str(error.value)))


def test_report_has_only_the_settings_that_ran():
    frame = make_frame()
    report = jaxnn.fit(frame, recipe="lm", hidden=3, epochs=2, weight=frame.w).report
    settings = [
        (item["hidden"], item["steps"], item["learning_rate"]) for item in report["members"]
    ]
    assert settings == [([], 0, None), ([3], 2, None)]
    assert "weighted" in report["notes"][0]


@pytest.mark.parametrize(
    ("column", "rows", "value", "message"),
    [
        ("row", slice(None), np.arange(200), "Excluded 'row'"),
        ("a", slice(None), 1.0, "Excluded 'a': constant"),
        ("y", [3, 4], np.nan, "missing target: 2"),
        ("w", [3], 0, "zero weight: 1"),
        ("a", [3], 314.0, "314 in row 4"),
        ("wood", [4], "OAK", "'OAK' as 'oak'"),
    ],
)
def test_each_exclusion_is_one_warning_and_one_note(column, rows, value, message):
    frame = make_frame().drop(columns="row").assign(wood=["oak", "elm"] * 100)
    frame.loc[rows, column] = value
    with pytest.warns(ExclusionWarning, match=message) as records:
        dataset = build_dataset(frame, "y", FitConfig(weight="w"), ReadOptions())
    assert len(records) == 1
    assert str(records[0].message) in dataset.notes
    assert records[0].filename == __file__


@pytest.mark.parametrize("seed", range(6))
def test_splits_separate_related_rows_and_reported_errors_match_held_out_rows(seed):
    rng = np.random.default_rng(seed)
    frame = make_frame(seed).drop(columns="row")
    frame = frame.iloc[rng.integers(200, size=300)].reset_index(drop=True)  # with duplicates
    frame["y"] += rng.normal(size=300) / 10
    recipe = ["auto", "lm", "classic"][seed % 3]
    group = "site" if seed % 2 else None
    config = FitConfig(recipe=recipe, epochs=2, time="year", weight="w", group=group, seed=seed)
    data = make_folds(build_dataset(frame, "y", config, ReadOptions()), config)
    assert len(data.training) > data.fold_count
    for run, masks in enumerate(zip(data.training, data.held_out, strict=True)):
        training, held_out = (frame[mask] for mask in masks)
        assert set(training.a).isdisjoint(held_out.a)
        if run >= data.fold_count:
            assert training.year.max() < held_out.year.min()
        elif group:
            assert set(training.site).isdisjoint(held_out.site)

    model = jaxnn.fit(frame, "y", **dataclasses.asdict(config))
    rows = frame.iloc[model.held_out.lines - 1]
    errors = rows.y - model.held_out.predicted[:, 0]
    expected = np.sqrt(np.average(errors**2, weights=rows.w))
    scores = model.report["validation"]["y"]
    linear, *networks = model.report["members"]
    assert rows.index.tolist() == np.flatnonzero(data.held_out[: data.fold_count].any(0)).tolist()
    assert scores["model"]["rmse"] == pytest.approx(expected)
    assert scores["model"]["mae"] == pytest.approx(np.average(abs(errors), weights=rows.w))
    assert linear["rmse"] == pytest.approx([scores["linear"]["rmse"]])
    if recipe != "auto":
        assert networks[0]["rmse"] == pytest.approx([expected])


def make_mixed_frame(row_count, seed, spread):
    rng = np.random.default_rng(seed)
    hours = rng.integers(24 * 400 * spread, size=row_count).astype("m8[h]")
    doses = rng.lognormal(0, spread, row_count)
    return pd.DataFrame(
        {
            "at": (np.datetime64("2020-01-01T00") + hours).astype("M8[s]"),
            "dose": np.where(rng.random(row_count) < 0.1, np.nan, doses),
            "shop": [f"s{level}x" for level in rng.integers(30 * spread, size=row_count)],
            "wood": rng.choice(["oak", "elm", "", "OAK", "007"][: 1 + 2 * spread], row_count),
        }
    )


@pytest.mark.parametrize("recipe", ["auto", "lm"])
def test_prediction_of_a_row_is_independent_of_batch_size_and_input_type(recipe, rng, tmp_path):
    x = make_mixed_frame(300, seed=0, spread=1)
    y = np.exp(x.dose.fillna(0).clip(0, 3) + (x.wood == "oak") + rng.normal(size=300) / 5)
    model = jaxnn.fit(x, y, recipe=recipe, epochs=20, keep="shop")
    frame = make_mixed_frame(8500, seed=1, spread=2)  # enough rows for the threaded path
    expected = np.array(model.predict(frame))

    def write_csv(rows):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        return tmp_path / "rows.csv"

    converters = [
        pd.DataFrame,
        pl.from_pandas,
        write_csv,
        lambda rows: {name: rows[name].to_numpy() for name in rows},
    ]
    for convert in converters:
        for size in *[1] * 8, 2, 300, 4097, 8500:
            rows = rng.permutation(len(frame))[:size]
            actual = model.predict(convert(frame.iloc[rows]))
            np.testing.assert_allclose(actual, expected[:, rows], rtol=1e-4, atol=1e-4 * y.std())
