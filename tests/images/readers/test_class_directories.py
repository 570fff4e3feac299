import shutil

import chex
import numpy as np
import pytest

import jaxnn
from jaxnn import InputError


@pytest.mark.parametrize(
    ("test_name", "archive_format"),
    [("test", "zip"), ("Val", "gztar"), ("digits_testing", "gztar")],
)
def test_wrapped_or_archived_splits_round_trip(
    tmp_path, digits, write_class_directories, sort_examples, test_name, archive_format
):
    root = tmp_path / "root"
    write_class_directories(root / "set/train", *digits[:2], ("png", "BMP", "tif", "pgm"))
    write_class_directories(root / "set" / test_name, *digits[2:])
    archive = shutil.make_archive(tmp_path / "archive", archive_format, root)
    for data in map(jaxnn.load_mnist, (root, archive)):
        assert sort_examples(*data[:2]) == sort_examples(*digits[:2])
        assert sort_examples(*data[2:]) == sort_examples(*digits[2:])
        assert data.names == ()
        assert data.notes == ()


def test_mixed_sizes_and_invalid_files_without_test_split_add_notes(
    tmp_path, colour_images, labels, write_class_directories
):
    images = [
        image.repeat(3 + index % 2, 0).repeat(5 + index % 3, 1)
        for index, image in enumerate(colour_images)
    ]
    names = np.array(["train", "bus", "car"])[labels]  # "train" is a class here, not a split
    write_class_directories(tmp_path, images, names, ("jpg", "png", "webp", "gif"))
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for name in "bus/._0.jpg", "bus/notes.txt", "car/Thumbs.db", "car/invalid.png", "labels.csv":
        (tmp_path / name).write_text("a,b")

    data = jaxnn.load_mnist(tmp_path)
    assert data.names == ("bus", "car", "train")
    assert data.train_images.shape == (25, 19, 32, 3)
    assert sorted(np.bincount(data.test_labels)) == [1, 2, 2]
    assert "Resized to 19×32; `size` sets the longer side." in data.notes
    assert "5 images are held out" in " ".join(data.notes)
    excluded = f"bus/notes.txt, car/invalid.png, {tmp_path.name}/labels.csv"
    assert f"Excluded files that are not readable images: {excluded}." in data.notes
    chex.assert_trees_all_equal(data, jaxnn.load_mnist(tmp_path))
    assert jaxnn.load_mnist(tmp_path, size=64).train_images.shape[2] == 64


def test_empty_class_directory_adds_note(tmp_path, colour_images, labels, write_class_directories):
    write_class_directories(tmp_path, colour_images, labels)
    (tmp_path / "empty").mkdir()
    assert "Excluded the directory empty: it has no images." in jaxnn.load_mnist(tmp_path).notes


def test_class_only_in_test_split_raises(
    tmp_path, colour_images, labels, class_names, write_class_directories
):
    write_class_directories(tmp_path / "train", colour_images, class_names[labels % 2])
    write_class_directories(tmp_path / "test", colour_images, class_names[labels])
    with pytest.raises(InputError, match="élan"):
        jaxnn.load_mnist(tmp_path)


@pytest.mark.parametrize(
    "splits",
    [
        ("trainingSet", "TestData"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train", "val", "train_aug"),
    ],
)
def test_split_directories_are_not_classes(
    tmp_path, colour_images, labels, write_class_directories, splits
):
    for split in splits:
        write_class_directories(tmp_path / split, colour_images, 2019 + labels)
    data = jaxnn.load_mnist(tmp_path)
    assert data.names == ("2019", "2020", "2021")
    assert len(data.test_labels) == 30


def test_class_named_train_includes_subdirectories_and_symlinks(
    tmp_path, colour_images, labels, write_class_directories
):
    directories = np.array(["bus", "train/steam", "train/diesel"])[labels]
    write_class_directories(tmp_path / "set", colour_images, directories)
    write_class_directories(tmp_path, colour_images[:6], ["external"] * 6)
    (tmp_path / "set/bus/external").symlink_to(tmp_path / "external")
    (tmp_path / "set/bus/cycle").symlink_to(tmp_path / "set/bus")
    data = jaxnn.load_mnist(tmp_path / "set")
    assert data.names == ("bus", "train")
    assert np.bincount(np.r_[data.train_labels, data.test_labels]).tolist() == [16, 20]


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_archive_over_limit_raises_before_extraction(
    tmp_path, monkeypatch, colour_images, labels, write_class_directories, archive_format
):
    write_class_directories(tmp_path / "set", colour_images, labels)
    archive = shutil.make_archive(tmp_path / "archive", archive_format, tmp_path / "set")
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.delattr("zipfile.ZipFile.extractall")
    monkeypatch.delattr("tarfile.TarFile.extractall")
    with pytest.raises(InputError, match="limit of 50,000 bytes"):
        jaxnn.load_mnist(archive)


def test_size_over_memory_limit_raises_before_decoding(
    tmp_path, monkeypatch, colour_images, labels, write_class_directories
):
    write_class_directories(tmp_path, colour_images, labels)
    monkeypatch.setattr("jaxnn.images.readers.class_directories.get_memory_limit", lambda: 2**28)
    monkeypatch.delattr("jaxnn.images.readers.image_files.read_image")
    with pytest.raises(InputError, match="30 images of 2048×2048.*`size`"):
        jaxnn.load_mnist(tmp_path, size=2048)
