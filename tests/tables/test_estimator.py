import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxnn.tables import Regressor


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks([Regressor(recipe="lm", hidden=(3,), epochs=30)])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_estimator_in_cross_validated_pipeline_scores_high_r2():
    x = np.random.default_rng(0).uniform(-2, 2, (120, 2))
    pipeline = make_pipeline(StandardScaler(), Regressor(recipe="lm"))
    assert cross_val_score(pipeline, x, x[:, 0] * x[:, 1], cv=3).min() > 0.99


def test_frame_input_preserves_column_names_and_types(rng, tmp_path):
    frame = pd.DataFrame(
        {
            "a": rng.uniform(0, 10, 200),
            "b": rng.uniform(0, 10, 200),
            "hull": rng.choice(["wide", "slim"], 200),
            "day": np.datetime64("2024-01-01") + rng.integers(60, size=200).astype("m8[D]"),
        }
    )
    y = (frame.a + 10 * (frame.hull == "wide") + (frame.day.dt.day_of_week > 4)).rename("drag")
    estimator = Regressor(recipe="lm", epochs=60).fit(frame, y)
    assert estimator.score(frame, y) > 0.99
    assert estimator.model_.encoding.targets == ("drag",)

    path = tmp_path / "reordered.csv"
    frame[["day", "b", "hull", "a"]].to_csv(path, index=False)
    np.testing.assert_allclose(estimator.model_.predict(path).mean, estimator.predict(frame))


def test_sample_weight_gives_weighted_mean():
    x = np.tile(np.linspace(0, 1, 100), 2)[:, None]
    y = x[:, 0] + np.repeat([0, 10], 100)
    weights = np.repeat([9, 1], 100)
    estimator = Regressor(recipe="lm", epochs=30).fit(x, y, sample_weight=weights)
    assert estimator.predict([[0.5]]) == pytest.approx([1.5], abs=0.2)


def test_pickled_estimator_contains_no_training_rows(rng):
    x = rng.uniform(20, 60, (100, 2))
    y = 1000 * x[:, 0] + rng.normal(0, 3000, 100)
    estimator = Regressor(recipe="lm", hidden=(3,), epochs=30).fit(x, y)
    serialized = pickle.dumps(estimator)

    assert not any(value.tobytes() in serialized for value in [*x.ravel(), *y])
    np.testing.assert_array_equal(pickle.loads(serialized).predict(x), estimator.predict(x))
    assert estimator.model_.held_out is not None
