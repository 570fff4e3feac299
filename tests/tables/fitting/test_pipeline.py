import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.errors import use_flag_syntax
from jaxnn.tables.fitting.config import FitConfig
from jaxnn.tables.fitting.cross_validation import assign_folds, compute_group_ids
from jaxnn.tables.fitting.dataset import build_dataset
from jaxnn.tables.fitting.stacking import solve_convex_weights
from jaxnn.tables.reports.importance import compute_importance
from jaxnn.tables.reports.text import format_report
from jaxnn.tables.schema import ReadOptions


def make_samples(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (row_count, 3))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] ** 2 + 0.1 * rng.normal(size=row_count)


X, Y = make_samples(300)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(y=Y)


def fit_small_model(x, y=None, **options):
    return jaxnn.fit(x, y, recipe="lm", epochs=60, **options)


def make_dataset(frame, **options):
    return build_dataset(frame, None, FitConfig(**options), ReadOptions())


@pytest.mark.parametrize(("recipe", "max_rmse"), [("auto", 0.13), ("lm", 0.14), ("classic", 0.2)])
def test_recipe_is_accurate_and_calibrated_on_new_rows(recipe, max_rmse):
    model = jaxnn.fit(X, Y, recipe=recipe)
    x, y = make_samples(2000, seed=1)
    prediction = jaxnn.predict(model, x)
    scores = model.report["validation"]["y"]
    rmse = np.sqrt(np.mean((prediction.mean - y) ** 2))
    assert rmse < max_rmse
    assert 0.8 * rmse < scores["model"]["rmse"] < 1.4 * rmse
    assert scores["linear"]["rmse"] > 1.4 * rmse
    assert 0.84 < np.mean((prediction.low < y) & (y < prediction.high)) < 0.97
    assert prediction.extrapolated.mean() < 0.02
    assert jaxnn.predict(model, [[0, 0, 0], [0, 0, 2.5]]).extrapolated.tolist() == [False, True]
    rmse_increase = compute_importance(model).rmse_increase
    assert rmse_increase[:2].min() > 0.5
    assert rmse_increase[2] < 0.1
    assert "no better" not in format_report(model.report)


@pytest.mark.slow
def test_large_table_gets_deeper_members_that_reach_the_noise_floor():
    model = jaxnn.fit(*make_samples(2100))
    assert max(len(member["hidden"]) for member in model.report["members"]) == 3
    x, y = make_samples(2000, seed=1)
    prediction = model.predict(x)
    assert np.std(prediction.mean - y) < 0.106  # the noise is 0.1
    assert 0.87 < np.mean((prediction.low < y) & (y < prediction.high)) < 0.93


def test_classic_recipe_matches_manual_gradient_descent():
    model = jaxnn.fit(X, Y, recipe="classic", epochs=1, learning_rate=1e-20)
    net = model.ensembles[0].net
    is_training = ~np.isin(Y, model.held_out.actual[:, 0])
    assert net == jaxnn.mlp(3, [32, 16, 1])
    assert is_training.sum() == 240

    x = X[is_training]
    x = (x - x.mean(0)) / x.std(0, ddof=1)
    y = Y[is_training, None]
    y = (y - y.min()) / np.ptp(y) * 1.8 - 0.9
    params = jaxnn.pick(model.ensembles[0].params, 0)
    for _ in range(20):
        trace = jaxnn.forward(net, params, x)
        grads = jaxnn.backward(net, params, x, trace, 2 * (trace[-1].post - y))
        params = jaxnn.update(params, grads, 0.1)
    fitted = jaxnn.pick(jaxnn.fit(X, Y, recipe="classic", epochs=20).ensembles[0].params, 0)
    for actual, expected in zip(fitted, params, strict=True):
        np.testing.assert_allclose(actual.w, expected.w, atol=1e-5)


def test_report_warns_if_model_does_not_beat_a_baseline():
    noise = np.random.default_rng(1).normal(size=300)
    noise_report = jaxnn.fit(X, noise).report
    assert noise_report["validation"]["y"]["model"]["r2"] < 0.02
    assert "no better than the mean" in format_report(noise_report)
    linear_report = jaxnn.fit(X, X[:, 0] + 0.1 * noise).report
    assert "no better than the linear fit" in format_report(linear_report)


def test_member_report_has_stable_keys():
    expected = """name method hidden activation steps batch_size learning_rate muon_rate scale_rate
        first_muon decay stiffening lasso limited curved whitening knots most_knots step_height
        bumps most_rows most_noise weight rmse"""
    assert list(fit_small_model(X, Y).report["members"][0]) == expected.split()


def test_stacking_weights_cancel_errors_and_exclude_diverged_member():
    errors = np.random.default_rng(0).normal(size=(50, 1))
    weights = solve_convex_weights(np.stack([errors, -3 * errors, np.nan * errors]))
    np.testing.assert_allclose(weights[:, 0], [0.75, 0.25, 0], atol=1e-6)


def test_predictions_are_invariant_to_units():
    x = np.column_stack([X[:, :2], np.arange(300) % 100])
    rescaled_x = x * [1e-12, 1e12, 1] + [0, 0, 1.7e9]
    expected = fit_small_model(x, Y).predict(x).mean
    actual = fit_small_model(rescaled_x, 1e6 * Y + 1e9).predict(rescaled_x).mean
    np.testing.assert_allclose((actual - 1e9) / 1e6, expected, atol=1e-3)


def test_targets_of_different_scales_are_both_fitted():
    y = np.column_stack([1e-3 * Y, 1e6 * X[:, 2] ** 2])
    model = fit_small_model(X, y)
    residuals = y - model.predict(X).mean
    assert (residuals.std(0) < 0.2 * y.std(0)).all()
    validation = model.report["validation"]
    assert [scores["model"]["rmse"] > 1 for scores in validation.values()] == [False, True]
    assert fit_small_model(X, Y[:, None]).predict(X[0]).low.shape == (1, 1)


def test_frames_files_and_arrays_give_equal_predictions(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv")
    expected = fit_small_model(X, Y).predict(X).mean
    for x, y in (
        (FRAME, "Y"),
        (FRAME, FRAME.y),
        (pl.DataFrame(FRAME.to_dict("list")), None),
        (tmp_path / "t.csv", 5),
    ):
        np.testing.assert_allclose(fit_small_model(x, y).predict(x).mean, expected, atol=1e-9)


def test_lazy_frame_raises_but_column_named_collect_does_not():
    assert "collect" in make_dataset(FRAME.rename(columns={"a": "collect"})).inputs
    with pytest.raises(InputError, match="(?i)lazy"):
        make_dataset(pl.LazyFrame(FRAME.to_dict("list")))


def test_predict_matches_columns_by_name():
    model = fit_small_model(FRAME)
    reordered = FRAME[["c", "a", "b"]].rename(columns=str.upper).assign(note="about 5")
    np.testing.assert_array_equal(model.predict(reordered).mean, model.predict(X).mean)
    with pytest.raises(InputError, match="needs the column b"):
        model.predict(FRAME.drop(columns="b"))
    with pytest.raises(InputError, match="takes 3"):
        model.predict(X[:, :2])


def test_categories_and_missing_values_are_fitted_and_noted():
    levels = np.resize(["Oak", " oak ", "pine"], 300)
    frame = FRAME.assign(c=levels, y=Y + np.resize([0, 0, 5], 300))
    frame.loc[:4, "a"] = np.nan
    frame.loc[5:6, "y"] = np.nan
    model = fit_small_model(frame)
    assert "Rows excluded for a missing target: 2." in model.report["notes"]
    assert "Missing values by column: a (5)." in model.report["notes"]
    prediction = model.predict(
        {
            "a": [0, 0, 0, None, 0],
            "b": [0, 0, 0, 0, None],
            "c": ["OAK", "Pine ", "elm", "oak", "oak"],
        }
    )
    assert prediction.mean[1] - prediction.mean[0] == pytest.approx(5, abs=0.3)
    assert prediction.extrapolated.tolist() == [False, False, True, False, True]
    assert np.isfinite(prediction.mean).all()


def test_levels_differing_in_case_stay_separate_if_targets_differ():
    levels = np.arange(300) % 4
    x = {"a": X[:, 0], "metal": np.array(["CO", "Co", "Fe", "FE"])[levels]}
    model = fit_small_model(x, 9 * X[:, 0] + (levels == 1) + 0.1 * X[:, 1])
    prediction = model.predict({"a": [0] * 4, "metal": ["CO", "Co", "FE", "fe"]})
    np.testing.assert_allclose(prediction.mean, [0, 1, 0, 0], atol=0.1)
    assert "In 'metal', read 'FE' as 'Fe'." in model.report["notes"]
    assert not prediction.extrapolated.any()


def test_predict_matches_alternative_spellings_of_levels(tmp_path):
    x = {"hot": X[:, 0] > 0, "site": np.resize([101, 205], 300), "cold": 1 * (X[:, 1] > 0)}
    model = fit_small_model(x, 10 * x["hot"] + x["site"] + x["cold"], text="site")
    path = tmp_path / "new.csv"
    path.write_text("hot,site,cold\nWAHR,101.0,TRUE\n0,205.0,FALSE\n")
    for rows in path, np.array([[True, 101, 1], [False, 205, 0]]):
        prediction = model.predict(rows)
        assert prediction.mean == pytest.approx([112, 205], abs=0.1)
        assert not prediction.extrapolated.any()


def test_text_option_makes_numeric_column_categorical(tmp_path):
    FRAME.assign(c=np.resize([10, 20, 35], 300)).to_csv(tmp_path / "t.csv", index=False)
    model = fit_small_model(tmp_path / "t.csv", text="c")
    assert model.encoding.inputs[2].categories == ("10", "20", "35")
    assert model.predict([[0, 0, 20], [0, 0, 25]]).extrapolated.tolist() == [False, True]


def test_uninformative_columns_are_excluded_with_notes():
    uninformative = {
        "No": np.arange(1, 301),
        "part_id": np.arange(300) * 7 % 300 + 5000,
        "name": [f"sample {index}" for index in range(300)],
        "level": 14.62,
    }
    dataset = make_dataset(FRAME.assign(**uninformative))
    assert list(dataset.inputs) == ["a", "b", "c"]
    for name in uninformative:
        assert f"Excluded {name!r}" in " ".join(dataset.notes)
    assert "No" in make_dataset(FRAME.assign(**uninformative), keep=("No",)).inputs


def test_undeclared_sentinel_value_raises():
    frame = FRAME.assign(c=np.where(np.arange(300) % 50, X[:, 2], -999))
    with pytest.raises(InputError, match="'c' has -999 in 6 rows.*na='-999'.*na='none'"):
        fit_small_model(frame)
    assert fit_small_model(frame, na="none").encoding.scaling.std[2] > 50
    model = fit_small_model(frame, na=-999)
    assert model.predict([0, 0, -999]).mean == model.predict([0, 0, np.nan]).mean
    assert "c" in make_dataset(FRAME.assign(c=np.resize([-200, -100, 0, 100], 300))).inputs


def test_duplicate_rows_and_groups_stay_in_one_fold():
    frame = pd.concat([FRAME, FRAME])
    fold = assign_folds(compute_group_ids(make_dataset(frame).inputs, None), 5, seed=0)
    np.testing.assert_array_equal(fold[:300], fold[300:])
    assert set(np.bincount(fold)) == {120}

    dataset = make_dataset(frame.assign(batch=np.arange(600) // 5), group="batch")
    fold = assign_folds(compute_group_ids(dataset.inputs, dataset.groups), 5, seed=0)
    np.testing.assert_array_equal(fold[:300], fold[300:])
    assert not fold.reshape(-1, 5).std(1).any()
    assert "batch" not in dataset.inputs


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:2], Y[:2], "at least 8 rows"),
        (X[:5], Y[:5], "at least 8 rows"),
        (X, np.full(300, 0.1), "constant"),
        (X.T, Y, "each sample is a row"),
        (FRAME.rename(columns={"y": "z"}), None, "`y`.*a, b, c, z"),
        (FRAME, "yy", "Did you mean 'y'"),
        (FRAME.assign(y="high"), "y", "must be numeric; got 'high'"),
        (np.where(X > 1.9, np.inf, X), Y, "not a finite number"),
        (np.ones((300, 2)), Y, "No input column remains.*constant"),
    ],
)
def test_invalid_data_raises(x, y, message):
    with pytest.raises(InputError, match=message):
        jaxnn.fit(x, y)


def test_missing_target_error_names_the_flag_in_flag_syntax():
    with use_flag_syntax(), pytest.raises(InputError, match="--target.*a, b, c, z"):
        make_dataset(FRAME.rename(columns={"y": "z"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "best"}, "`recipe`.*'best'"),
        ({"recipe": "lm", "learning_rate": 0.1}, "omit learning_rate=0.1"),
        ({"hidden": (8, 0)}, "`hidden`.*got 0"),
        ({"epochs": 0}, "`epochs`.*got 0"),
        ({"seed": -1}, "`seed`.*got -1"),
    ],
)
def test_invalid_config_raises_on_construction(options, message):
    with pytest.raises(InputError, match=message):
        FitConfig(**options)


def test_ten_rows_give_finite_predictions():
    assert np.isfinite(jaxnn.fit(X[:10], Y[:10]).predict(X)[:3]).all()


@pytest.mark.slow
def test_two_relevant_inputs_among_a_hundred_are_learned():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (900, 100))
    y = np.sin(3 * x[:, 0]) + 2 * x[:, 1] ** 2 + rng.normal(0, 0.1, 900)
    residuals = y[400:] - jaxnn.fit(x[:400], y[:400]).predict(x[400:]).mean
    assert residuals.std() < 0.4  # 0.8 for a linear fit


def test_target_with_permuted_index_raises():
    frame = pd.DataFrame({"a": np.arange(20.0) ** 2, "b": np.arange(20.0)})
    with pytest.raises(InputError, match="different orders"):
        jaxnn.fit(frame[["a"]], frame["b"][::-1])


def test_single_column_with_decimal_commas_is_not_split(tmp_path):
    x = np.linspace(0, 3, 40)
    model = jaxnn.fit({"x": x, "y": 2 * x}, recipe="lm", epochs=20)
    path = tmp_path / "new.csv"
    path.write_text("1,5\n2,25\n0,75\n")
    with pytest.raises(InputError, match="sep.{1,2}tab"):
        model.predict(path)
    table = jaxnn.read_table(path, expected=model.expected, sep="tab")
    np.testing.assert_allclose(model.predict(table).mean, [3, 4.5, 1.5], atol=0.05)


@pytest.mark.parametrize("decimal", [None, ","])
def test_floats_in_object_column_keep_their_values(decimal):
    mixed = np.array([1.125, None, "2", 2.375] * 3, object)
    model = jaxnn.fit({"a": mixed, "y": np.arange(12.0)}, recipe="lm", epochs=2, decimal=decimal)
    assert model.encoding.scaling.mean[0] < 2.4
    assert not model.predict({"a": mixed}).extrapolated.any()


def test_table_of_different_shape_triggers_no_compilation(rng, compilations):
    for row_count, column_count in (300, 6), (90, 7):
        compilations.clear()
        x = rng.normal(size=(row_count, column_count))
        jaxnn.fit(x, x[:, 0] + rng.normal(size=row_count)).predict(x)
    assert not compilations
