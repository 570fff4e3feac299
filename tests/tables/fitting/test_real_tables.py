"""Fits with dates, categories, missing values, skew, outliers, duplicates and weights."""

import importlib
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.tables.fitting.calibration import compute_stratified_quantiles
from jaxnn.tables.fitting.config import FitConfig
from jaxnn.tables.fitting.dataset import build_dataset
from jaxnn.tables.fitting.outliers import detect_outliers
from jaxnn.tables.intervals import LEVELS
from jaxnn.tables.readers.dispatch import BUNDLED_TABLE, BUNDLED_TARGET
from jaxnn.tables.reports.text import format_report
from jaxnn.tables.schema import ReadOptions


def fit_small_model(x, y=None, epochs=60, **options):
    return jaxnn.fit(x, y, recipe="lm", epochs=epochs, **options)


def make_dataset(table):
    return build_dataset(table, "y", FitConfig(), ReadOptions())


def is_covered(prediction, actual):
    return (prediction.low <= actual) & (actual <= prediction.high)


def get_r2(model, predictor="model"):
    return model.report["validation"]["y"][predictor]["r2"]


@pytest.fixture(scope="module")
def sales():
    """900 days with a weekly cycle, a yearly cycle and a random walk."""
    rng = np.random.default_rng(0)
    days = np.arange(900)
    y = 20 * (days % 7 > 4) + 15 * np.sin(days / 58.13) + rng.normal(0, 0.7, 900).cumsum()
    dates = np.datetime64("2020-01-06") + days.astype("m8[D]")
    return pd.DataFrame({"day": dates, "y": y + rng.normal(100, 2, 900)})


@pytest.mark.slow
def test_date_column_gives_cycles_and_wider_forecast_intervals(sales):
    model = jaxnn.fit(sales[:780])
    assert get_r2(model) > 0.92
    assert "forecast" in format_report(model.report)
    validation_rmse = model.report["validation"]["y"]["model"]["rmse"]
    assert model.report["forecast"]["y"]["model"]["rmse"] > 1.5 * validation_rmse

    past = model.predict(sales[:780])
    future = model.predict(sales[780:])
    assert is_covered(future, sales.y[780:]).mean() >= 0.8
    assert not future.extrapolated.any()
    assert (future.high - future.low).mean() > 1.5 * (past.high - past.low).mean()
    assert model.predict({"day": ["2023-01-01"]}).extrapolated.all()


def test_time_option_selects_or_disables_forecast_column(sales):
    assert "forecast" not in fit_small_model(sales, time="none", epochs=2).report
    table = {"year": 1950 + np.arange(70), "y": np.sqrt(np.arange(70))}
    model = fit_small_model(table, time="year")
    assert model.report["forecast_of"] == {"column": "year", "rows": 14, "ahead": 14}
    assert model.predict({"year": [2030, 2040]}).extrapolated.tolist() == [False, True]


def test_daily_cycle_is_learned_from_timestamps(rng):
    times = np.datetime64("2024-03-01T00") + rng.integers(24 * 20, size=300).astype("m8[h]")
    is_daytime = abs(times.astype(int) % 24 - 12) < 6
    assert get_r2(fit_small_model({"at": times, "y": 1.0 * is_daytime})) > 0.9


def test_duplicate_rows_do_not_inflate_validation_r2(rng):
    x = np.repeat(rng.normal(size=(60, 5)), 4, 0)
    y = np.repeat(rng.normal(size=60), 4)
    assert get_r2(fit_small_model(x, y + rng.normal(0, 0.05, 240))) < 0.2


def test_few_distinct_inputs_are_validated_on_replicates(rng):
    wood = np.resize(["oak", "elm"], 60)
    assert get_r2(fit_small_model({"wood": wood}, (wood == "oak") + rng.normal(0, 0.05, 60))) > 0.9


def make_skewed_samples(row_count, seed):
    """Return the inputs, a log-normal target, and its true conditional mean."""
    x1, x2, noise = np.random.default_rng(seed).normal(size=(3, row_count))
    true_mean = np.exp(4 + 1.3 * x1 + 0.8 * x2)
    return {"a": x1, "dose": 10 ** (2 * x2)}, true_mean * np.exp(0.2 * noise - 0.02), true_mean


@pytest.fixture(scope="module")
def skewed_model():
    x, y, _ = make_skewed_samples(500, 0)
    return jaxnn.fit(x, y)


def test_skewed_target_gets_unbiased_mean_and_conditional_coverage(skewed_model):
    x, y, true_mean = make_skewed_samples(3000, 1)
    prediction = skewed_model.predict(x)
    assert prediction.low.min() >= 0
    assert np.median(abs(prediction.mean / true_mean - 1)) < 0.1
    in_range = ~prediction.extrapolated
    assert prediction.mean[in_range].sum() == pytest.approx(true_mean[in_range].sum(), rel=0.05)
    order = prediction.mean[in_range].argsort()
    quintiles = np.array_split(is_covered(prediction, y)[in_range][order], 5)
    assert min(quintile.mean() for quintile in quintiles) > 0.8
    assert not any("Outliers" in note for note in skewed_model.report["notes"])  # the tail is real


@pytest.mark.parametrize("level", [0.5, 0.8, 0.99])
def test_interval_coverage_matches_level(skewed_model, level):
    x, y, _ = make_skewed_samples(3000, 1)
    assert is_covered(jaxnn.predict(skewed_model, x, level=level), y).mean() > level - 0.04
    # A single network is calibrated on its own residuals, so its intervals are not conservative.
    single_model = fit_small_model({"a": x["a"]}, np.log(y), epochs=10)
    x, y, _ = make_skewed_samples(3000, 2)
    coverage = is_covered(single_model.predict(x, level), np.log(y)).mean()
    assert coverage == pytest.approx(level, abs=0.04)
    with pytest.raises(InputError, match="level"):
        skewed_model.predict(x, level=100 * level)


def test_empty_input_gives_empty_prediction(skewed_model):
    assert [len(field) for field in skewed_model.predict(np.zeros((0, 2)))] == [0] * 4


def test_zero_inflated_counts_are_never_predicted_negative(rng):
    x = rng.normal(size=400)
    model = fit_small_model({"a": x}, rng.poisson(np.exp(2 * x - 2).clip(max=9)))
    prediction = model.predict(np.linspace(-3, 3, 99))
    assert min(prediction.low.min(), prediction.mean.min()) == 0


def test_stratified_quantiles_limit_miscoverage_with_zero_inflated_residuals(rng):
    mean = np.linspace(0, 1, 4000)[:, None]
    residuals = rng.normal(size=mean.shape) * (mean > 0.6)
    bound = compute_stratified_quantiles(residuals, np.ones((2, *mean.shape)), mean)[LEVELS == 0.9]
    assert 0.11 < (abs(residuals[mean > 0.6]) > bound).mean() < 0.135  # 0.25 without strata


def test_rare_level_or_rare_missing_value_is_extrapolated(rng):
    table = pd.DataFrame(rng.uniform(0, 10, (400, 2)), columns=["a", "b"])
    table["c"] = ["early"] * 2 + ["p", "q"] * 199
    table["y"] = table.a + table.b + (table.c == "q")
    table.loc[10:11, "a"] = np.nan
    table.loc[20:39, "b"] = np.nan
    model = fit_small_model(table, "y")
    assert model.predict(table[:12]).extrapolated[[0, 1, 10, 11]].all()
    assert model.unfamiliar(table[:12]) == ["a", "c"]
    assert model.unfamiliar(table[12:]) == []


def test_point_between_clusters_is_extrapolated_with_wide_interval(rng):
    x = rng.normal(size=(600, 2)) / 4 + rng.choice([-3, 3], (600, 2))
    model = fit_small_model(x, x[:, 0] + x[:, 1] + rng.normal(0, 0.1, 600))
    prediction = model.predict([[3, 3], [0, 0]])
    widths = prediction.high - prediction.low
    assert prediction.extrapolated.tolist() == [False, True]
    assert widths[1] > 10 * widths[0]


@pytest.mark.parametrize("markers", [np.array(["x", ""]), np.array([1, np.nan])])
def test_missingness_is_used_as_feature(rng, markers):
    x1 = rng.uniform(0, 10, 300)
    x2 = rng.uniform(0, 10, 300)
    levels = rng.integers(2, size=300)
    is_censored = rng.random(300) < 0.3
    table = {"a": x1, "b": np.where(is_censored, np.nan, x2), "coated": markers[levels]}
    model = fit_small_model(table, x1 + np.where(is_censored, 20, x2) + 10 * (levels == 0))
    prediction = model.predict({"a": [5, 5], "b": [5, np.nan], "coated": markers})
    assert prediction.mean == pytest.approx([20, 25], abs=0.2)
    assert not prediction.extrapolated.any()


@pytest.mark.parametrize(
    ("name", "rows", "value"),
    [("y", [17], 314), ("a", [17], 541), ("a", range(17, 27), 9.96921e36)],
)
def test_outlier_is_noted_and_treated_as_missing(rng, tmp_path, name, rows, value):
    clean = pd.DataFrame(rng.uniform(0, 10, (400, 2)), columns=["a", "b"])
    clean["y"] = 20 + 5 * np.sin(clean.a / 2) + clean.b
    corrupt = clean.copy()
    corrupt.loc[rows, name] = value
    corrupt.to_csv(tmp_path / "t.csv", index=False)
    model = fit_small_model(tmp_path / "t.csv")
    assert f"{value:g} in line 19" in model.report["notes"][1]
    assert np.std(model.predict(clean).mean - clean.y) < 0.3
    corrupt.loc[rows, name] = np.nan
    assert get_r2(model) == pytest.approx(get_r2(fit_small_model(corrupt, "y")), abs=1e-3)
    assert model.predict({"a": [200], "b": [5]}).extrapolated.all()


def test_mistyped_year_is_an_outlier(sales):
    dates = sales.day.mask(sales.index == 5, np.datetime64("2202-01-11"))
    dataset = make_dataset(sales.assign(day=dates))
    assert "2202-01-11" in dataset.notes[1]
    assert np.isnan(dataset.times[5])


def test_heavy_tails_rarely_contain_outliers(rng):
    samples = [
        *rng.pareto(1, (50, 500)),
        *rng.lognormal(0, 2, (50, 300)),
        *rng.standard_t(3, (50, 300)),
    ]
    assert sum(detect_outliers(values).any() for values in samples) <= 3


@pytest.mark.parametrize("effect_size", [0, 10])
def test_high_cardinality_column_is_used_only_if_predictive(rng, effect_size, tmp_path):
    shops = np.array([f"shop {first}{second}" for first in "abcdefgh" for second in "abcdefghij"])
    levels = np.arange(400) % 80
    x = rng.uniform(0, 10, 400)
    y = x + rng.normal(0, effect_size, 80)[levels] + rng.normal(0, 1, 400)
    model = fit_small_model({"a": x, "shop": shops[levels]}, y)
    jaxnn.save(tmp_path / "m.npz", model)
    assert ("shop ab" in str(np.load(tmp_path / "m.npz")["header"])) == (effect_size > 0)
    assert get_r2(model) > 0.8


def test_target_encoding_does_not_leak_target(rng):
    table = {"code": [f"c{level}x" for level in rng.integers(300, size=900)], "a": rng.random(900)}
    model = fit_small_model(table, rng.normal(size=900), keep="code")
    assert get_r2(model) < 0.05
    assert get_r2(model, "linear") < 0.05


def test_sparse_target_excludes_no_rows_of_other_targets(rng):
    x1, x2 = rng.uniform(0, 10, (2, 300))
    sparse = np.where(rng.random(300) < 0.85, np.nan, x1 + x2)
    model = fit_small_model({"a": x1, "b": x2, "y": np.sin(x1), "z": sparse}, ["y", "z"])
    assert model.report["rows"] == 300
    np.testing.assert_allclose(model.predict([[5, 5]]).mean, [[np.sin(5), 10]], atol=0.1)


@pytest.mark.parametrize(("recipe", "epochs"), [("lm", 30), ("classic", 500), ("auto", 30)])
def test_weight_column_gives_weighted_mean(rng, recipe, epochs):
    is_upweighted = np.arange(600) % 2
    x = rng.random(600)
    table = {"a": x, "w": 1 + 8 * is_upweighted, "y": x + 10 * (1 - is_upweighted)}
    model = jaxnn.fit(table, weight="w", recipe=recipe, epochs=epochs)
    assert model.predict({"a": [0.5]}).mean == pytest.approx([1.5], abs=0.5)
    with pytest.raises(InputError, match="weight"):
        jaxnn.fit(table, weight=-x)


def test_linear_baseline_is_stable_with_rare_levels_and_collinear_columns(rng):
    x = rng.lognormal(size=(200, 6))
    columns = [*x.T, x.sum(1) + 50 * (np.arange(200) == 3)]
    table = {f"x{index}": values for index, values in enumerate(columns)}
    for index in range(9):
        table[f"c{index}"] = rng.choice([*"abcd"], 200, p=[0.97, 0.01, 0.01, 0.01])
    model = fit_small_model(table, x.sum(1) + rng.normal(size=200), epochs=1)
    assert get_r2(model, "linear") > 0.5


@pytest.mark.slow
def test_model_of_wide_table_does_not_reveal_training_rows(rng, tmp_path):
    x = rng.normal(size=(40, 600))
    model = jaxnn.fit(x, 5 * x[:, 0] + rng.normal(0, 0.1, 40), epochs=100)
    assert get_r2(model) > 0.3
    jaxnn.save(tmp_path / "m.npz", model)

    # No row may lie in the span of the saved vectors that have one entry per feature.
    rows = model.encoding.encode(x)
    width = rows.shape[1]
    vectors = []
    for array in np.load(tmp_path / "m.npz").values():
        if width in array.shape and np.isfinite(array).all():
            vectors.append(np.moveaxis(array, array.shape.index(width), -1).reshape(-1, width))
    _, singular_values, axes = np.linalg.svd(np.vstack(vectors), full_matrices=False)
    basis = axes[singular_values > 1e-4]
    distances = np.linalg.norm(rows - rows @ basis.T @ basis, axis=1)
    assert (distances / np.linalg.norm(rows, axis=1)).min() > 0.3


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_matlab_export_matches_predict_for_every_column_type(rng, tmp_path):
    shops = np.array([f"s{index}x" for index in range(30)])
    times = np.datetime64("2020-01-01T00") + rng.integers(24 * 500, size=300).astype("m8[h]")
    doses = np.where(rng.random(300) < 0.1, np.nan, rng.lognormal(0, 2, 300))
    levels = rng.integers(30, size=300)
    genes = rng.choice(["AA", "aa", ""], 300)
    table = {"at": times, "dose": doses, "shop": shops[levels], "gene": genes}
    y = np.exp(levels / 8 + (genes == "AA") + rng.normal(0, 0.2, 300))
    model = jaxnn.fit(table, np.column_stack([y, rng.normal(levels)]), epochs=60)
    assert model.intervals.nets
    assert any(ensemble.limits.any() for ensemble in model.ensembles)
    jaxnn.export(tmp_path / "sales.m", model)

    rows = [
        ("2020-03-04 05:00:00", 2.5, "s3x", "AA"),
        ("2021-06-20 17:30:00", np.nan, "S29X", "aa"),
        ("2030-01-01 00:00:00", 1e6, "new", ""),
    ]
    cells = "; ".join(", ".join(map(repr, row)) for row in rows)
    program = f"[y, a, b, out] = sales({{{cells}}}); printf('%.17g ', y, a, b, out)"
    process = subprocess.run(["octave-cli", "--eval", program], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stderr
    expected = model.predict(dict(zip(table, zip(*rows, strict=True), strict=True)))
    assert expected.extrapolated.tolist() == [False, False, True]
    np.testing.assert_allclose(
        np.array(process.stdout.split(), float),
        np.concatenate([field.ravel("F") for field in expected]),
        rtol=1e-7,
        atol=1e-7,
        err_msg=process.stderr.decode(),
    )


@pytest.mark.slow
def test_cement_minimization_returns_plausible_mix(monkeypatch):
    """No tested mix with under 130 kg of cement exceeds 25 MPa at 28 days."""
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "experiments")
    model = jaxnn.fit(BUNDLED_TABLE, BUNDLED_TARGET)
    experiment = importlib.import_module("minimize_cement")
    mix = experiment.find_minimum_cement_mix(model, strength=50, days=28)
    prediction = model.predict([mix])
    assert 130 < mix[0] < 260
    assert prediction.low[0] > 49.9
    assert not prediction.extrapolated[0]

    # No mix with far less cement gets an in-range lower bound above the required strength.
    tested = model.raw(BUNDLED_TABLE)
    mixes = np.random.default_rng(0).uniform(tested.min(0), tested.max(0), (20_000, 8))
    mixes[:, 0] = 105
    mixes[:, 7] = 28
    prediction = model.predict(mixes)
    assert not (prediction.low[~prediction.extrapolated] > 50).any()
