import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.config import build_config
from jaxnn.tables.fitting.config import FitConfig
from jaxnn.tables.schema import ReadOptions


@pytest.mark.parametrize("value", [object(), [object()], {"a": 1}, b"a", 1j, np.ones((2, 2))])
@pytest.mark.parametrize("config_class", [FitConfig, ReadOptions])
def test_wrong_type_is_rejected_by_name_for_every_field(config_class, value):
    for field in dataclasses.fields(config_class):
        with pytest.raises(InputError, match=f"`{field.name}` must be"):
            build_config(config_class, {field.name: value})


@pytest.mark.parametrize(
    ("config_class", "name", "value"),
    [
        (FitConfig, "epochs", 2.5),
        (FitConfig, "epochs", True),
        (FitConfig, "epochs", "3"),
        (FitConfig, "seed", None),
        (FitConfig, "learning_rate", [0.1, 0.2]),
        (FitConfig, "hidden", [8, 0.5]),
        (FitConfig, "time", False),
        (ReadOptions, "header", 0),
        (ReadOptions, "totals", "no"),
        (ReadOptions, "text", True),
    ],
)
def test_similar_type_is_rejected(config_class, name, value):
    with pytest.raises(InputError, match=f"`{name}` must be"):
        build_config(config_class, {name: value})


@pytest.mark.parametrize(
    ("config_class", "name", "value", "expected"),
    [
        (FitConfig, "epochs", np.int64(3), 3),
        (FitConfig, "learning_rate", np.float32(0.5), 0.5),
        (FitConfig, "learning_rate", 1, 1),
        (FitConfig, "hidden", 8, (8,)),
        (FitConfig, "hidden", np.array([8, 4]), (8, 4)),
        (FitConfig, "hidden", None, ()),
        (FitConfig, "group", 2, "2"),
        (ReadOptions, "header", np.True_, True),
        (ReadOptions, "skip", range(2, 4), (2, 3)),
        (ReadOptions, "na", [-200, "?"], ("-200", "?")),
        (ReadOptions, "drop", "name", ("name",)),
        (ReadOptions, "drop", {"name"}, ("name",)),
        (ReadOptions, "drop", pd.Index(["a", "b"]), ("a", "b")),
    ],
)
def test_equivalent_type_is_converted_to_python_value(config_class, name, value, expected):
    actual = getattr(build_config(config_class, {name: value}), name)
    assert repr(actual) == repr(expected)


@pytest.mark.parametrize("maps", [(3, 2, 0.5), [[3, 2, 0.5]], [(np.int64(3), 2, 0.5)]])
def test_rows_are_converted_to_tuple_of_tuples(maps):
    recipe = build_config(jaxnn.Recipe, {"epochs": 1, "batch_size": 1, "maps": maps})
    assert recipe.maps == ((3, 2, 0.5),)


@pytest.mark.parametrize(
    ("name", "value"), [("maps", [(3, 2)]), ("dense", 8), ("distortion", 0.1), ("skip", "no")]
)
def test_constructor_rejects_wrong_type(name, value):
    make_recipe = functools.partial(jaxnn.Recipe, epochs=1, batch_size=1)
    with pytest.raises(InputError, match=f"`{name}` must be"):
        make_recipe(**{name: value})
