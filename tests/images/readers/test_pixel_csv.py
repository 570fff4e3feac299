import numpy as np
import pandas as pd
import pytest

import jaxnn
from jaxnn.errors import ExclusionWarning


@pytest.mark.parametrize("options", [{}, {"header": False}, {"sep": ";"}, {"index": True}], ids=str)
@pytest.mark.parametrize("label_index", [0, 784])
def test_train_and_test_tables_round_trip(tmp_path, digits, options, label_index):
    for name, (images, labels) in {"my_train": digits[:2], "my_test": digits[2:]}.items():
        frame = pd.DataFrame(images.reshape(-1, 784)).add_prefix("pixel")
        frame.insert(label_index, "label", labels)
        frame.to_csv(tmp_path / f"{name}.csv", **{"index": False} | options)
    np.testing.assert_equal(jaxnn.load_mnist(tmp_path), digits)


@pytest.mark.parametrize("is_planar", [True, False])
def test_colour_rows_are_read_and_unlabelled_test_table_is_excluded(
    tmp_path, colour_images, labels, class_names, sort_examples, is_planar
):
    pixels = np.moveaxis(colour_images, 3, 1) if is_planar else colour_images
    frame = pd.DataFrame(pixels.reshape(30, -1)).add_prefix("p")
    frame.to_csv(tmp_path / "test.csv", index=False)
    frame.assign(species=class_names[labels]).to_csv(tmp_path / "train.csv", index=False)
    data = jaxnn.load_mnist(tmp_path)
    examples = sorted(sort_examples(*data[:2]) + sort_examples(*data[2:]))
    assert examples == sort_examples(colour_images, labels)
    assert data.names == tuple(class_names)
    assert "no labels" in data.notes[0]


def test_class_named_none_is_not_a_missing_value(tmp_path, rng):
    frame = pd.DataFrame(rng.integers(256, size=(30, 16))).add_prefix("p")
    frame.assign(label=["none", "scratch", "dent"] * 10).to_csv(tmp_path / "data.csv", index=False)
    assert jaxnn.load_mnist(tmp_path).names == ("dent", "none", "scratch")


def test_id_column_is_dropped_and_columns_are_matched_by_name(tmp_path, digits):
    pixels = pd.DataFrame(digits.train_images.reshape(-1, 784)).add_prefix("p")
    labelled = pixels.assign(label=digits.train_labels)
    labelled.to_csv(tmp_path / "train.csv", index=False)
    pixels.rename_axis("id").to_csv(tmp_path / "test.csv")
    (tmp_path / "outputs").mkdir()
    assert jaxnn.load_mnist(tmp_path).classes == 10

    labelled.iloc[:, ::-1].to_csv(tmp_path / "test.csv", index=False)
    np.testing.assert_equal(jaxnn.load_mnist(tmp_path)[2:], digits[:2])

    pd.DataFrame(np.c_[digits.train_labels, pixels]).to_csv(tmp_path / "train.csv", index=False)
    data = jaxnn.load_mnist(tmp_path / "train.csv")
    assert len(data.train_labels) + len(data.test_labels) == 120


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    "names", [("NA", "cat"), ("None", "null", "one"), ("10k", "20k"), ("5%", "9%"), ("-", "x")]
)
def test_class_names_stay_as_written(tmp_path, rng, names, has_header):
    frame = pd.DataFrame(rng.integers(256, size=(36, 16))).add_prefix("p")
    frame.insert(0, "label", np.resize(names, 36))
    frame.to_csv(tmp_path / "data.csv", index=False, header=has_header)
    data = jaxnn.load_mnist(tmp_path / "data.csv")
    assert data.names == names
    assert len(data.train_labels) + len(data.test_labels) == 36


@pytest.mark.parametrize(
    ("label_index", "has_names", "word", "statistic"),
    [
        (0, False, "Total", "sum"),
        (0, True, "Total", "sum"),
        (0, False, "", "sum"),
        (196, True, "Average", "mean"),
        (196, False, "Total", "sum"),
    ],
)
def test_summary_row_is_excluded_with_warning(
    tmp_path, digits, label_index, has_names, word, statistic
):
    frame = pd.DataFrame(digits.train_images[:, ::2, ::2].reshape(-1, 196), dtype=float).add_prefix(
        "p"
    )
    frame.loc[120] = frame.agg(statistic)
    labels = [f"d{label}" if has_names else label for label in digits.train_labels]
    frame.insert(label_index, "label", [*labels, word])
    frame.to_csv(tmp_path / "data.csv", index=False)
    with pytest.warns(ExclusionWarning, match="summary rows"):
        data = jaxnn.load_mnist(tmp_path / "data.csv")
    assert data.classes == 10
    assert len(data.train_labels) + len(data.test_labels) == 120


@pytest.mark.parametrize("name", ["trainval.csv", "train_test.csv"])
def test_only_table_is_not_also_test_set(tmp_path, rng, labels, name):
    frame = pd.DataFrame(rng.integers(256, size=(30, 16))).add_prefix("p")
    frame.assign(label=labels).to_csv(tmp_path / name, index=False)
    assert len(jaxnn.load_mnist(tmp_path).train_labels) == 25
