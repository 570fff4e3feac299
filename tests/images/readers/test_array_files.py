import contextlib
import os
import pickle
import struct

import chex
import numpy as np
import pytest
import scipy.io
from hypothesis import given, strategies as st

import jaxnn
from jaxnn import InputError
from jaxnn.images.readers.array_files import read_idx


def test_default_path_loads_bundled_mnist(mnist):
    assert [array.shape for array in mnist] == [
        (60000, 28, 28),
        (60000,),
        (10000, 28, 28),
        (10000,),
    ]
    assert mnist.train_images.dtype == np.uint8
    assert mnist.train_labels[:5].tolist() == [5, 0, 4, 1, 9]


@pytest.mark.parametrize("subdirectory", ["", "raw", "MNIST/raw"])
@pytest.mark.parametrize(("gzipped", "separator"), [(False, "."), (True, "-")])
def test_idx_directory_round_trips(
    tmp_path, write_idx, few_digits, subdirectory, gzipped, separator
):
    write_idx(tmp_path / subdirectory, few_digits, gzipped, separator)
    chex.assert_trees_all_equal(jaxnn.load_mnist(tmp_path), few_digits, strict=True)


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize(
    "corrupt_file",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_text("<html>Not found</html>"),
        lambda path: path.write_bytes(struct.pack(">4I", 0x803, 10**9, 28, 28)),
        lambda path: path.write_bytes(next(path.parent.glob("train-images*")).read_bytes()),
        lambda path: path.write_bytes(next(path.parent.glob("t10k-labels*")).read_bytes()),
    ],
    ids=["missing", "empty", "truncated", "html", "huge_shape", "count_mismatch", "labels"],
)
def test_invalid_idx_file_error_names_file(tmp_path, write_idx, few_digits, gzipped, corrupt_file):
    corrupt_file(next(write_idx(tmp_path, few_digits, gzipped).glob("t10k-images*")))
    with pytest.raises(InputError, match="t10k-images"):
        jaxnn.load_mnist(tmp_path)


@given(st.integers(0, 20), st.binary(max_size=6), st.integers(0, 6))
def test_mutated_idx_file_is_parsed_exactly_or_raises(
    tmp_path_factory, offset, inserted, removed_count
):
    original = struct.pack(">3I", 0x802, 2, 4) + bytes(range(8))
    content = original[:offset] + inserted + original[offset + removed_count :]
    path = tmp_path_factory.getbasetemp() / "mutated.idx"
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        array = read_idx(path)
        assert content[4:] == struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def test_emnist_idx_images_are_transposed(tmp_path, digits, write_idx):
    write_idx(tmp_path, [array.swapaxes(1, 2) if array.ndim == 3 else array for array in digits])
    for path in list(tmp_path.iterdir()):
        path.rename(tmp_path / f"emnist-digits-{path.name}")
    np.testing.assert_equal(jaxnn.load_mnist(tmp_path), digits)


@pytest.mark.parametrize(("order", "divisor"), [("C", 1), ("F", 255)])
def test_course_mat_file_round_trips_in_either_order(tmp_path, few_digits, order, divisor):
    variables = {}
    for split, images, labels in ("TRAIN", *few_digits[:2]), ("TEST", *few_digits[2:]):
        variables[f"{split}_images"] = images.reshape(-1, 784, order=order) / divisor
        variables[f"{split}_labels"] = np.eye(10)[labels]
        variables[f"{split}_answers"] = np.float64(labels[:, None])
    scipy.io.savemat(tmp_path / "MNIST.mat", variables)
    chex.assert_trees_all_equal(jaxnn.load_mnist(tmp_path / "MNIST.mat"), few_digits, strict=True)


@pytest.mark.parametrize("is_cell_array", [True, False])
def test_mat_class_names_are_read(tmp_path, colour_images, labels, class_names, is_cell_array):
    y = class_names.astype(object)[labels] if is_cell_array else labels + 1
    scipy.io.savemat(tmp_path / "data.mat", {"X": colour_images, "y": y, "classes": class_names})
    assert jaxnn.load_mnist(tmp_path / "data.mat").names == tuple(class_names)


def test_keras_npz_round_trips_and_invalid_arrays_raise(tmp_path, few_digits):
    path = tmp_path / "mnist.npz"
    arrays = dict(zip(("x_train", "y_train", "x_test", "y_test"), few_digits, strict=True))
    np.savez(path, **arrays)
    chex.assert_trees_all_equal(jaxnn.load_mnist(path), few_digits)
    np.savez(path, **arrays | {"y_test": arrays["y_test"] - 0.5})
    with pytest.raises(InputError, match="y_test .* an integer"):
        jaxnn.load_mnist(path)
    np.savez(path, x=arrays["x_test"])
    with pytest.raises(InputError, match="lacks x_train"):
        jaxnn.load_mnist(path)


@pytest.mark.parametrize(
    ("keys", "encode_labels"),
    [
        ("train_images train_labels test_images test_labels", lambda y: y[:, None]),
        ("X_train Y_train X_val Y_val", lambda y: np.eye(10)[y]),
        ("trainX trainY testX testY", lambda y: y.astype(str)),
        ("arr_0 arr_2 arr_1 arr_3", lambda y: y * 1.0),
    ],
)
def test_npz_with_common_keys_and_label_encodings_round_trips(
    tmp_path, digits, keys, encode_labels
):
    arrays = (encode_labels(array) if array.ndim == 1 else array for array in digits)
    np.savez(tmp_path / "data.npz", **dict(sorted(zip(keys.split(), arrays, strict=True))))
    data = jaxnn.load_mnist(tmp_path / "data.npz")
    np.testing.assert_equal(data, digits)
    assert data.names == ()


def test_size_for_array_file_raises_and_names_keyword(tmp_path, digits):
    np.savez(tmp_path / "data.npz", x=digits.train_images, y=digits.train_labels)
    with pytest.raises(InputError, match="^size=14 needs image files"):
        jaxnn.load_mnist(tmp_path / "data.npz", size=14)


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
def test_cifar_batches_round_trip(tmp_path, colour_images, labels, class_names, protocol):
    rows = np.moveaxis(colour_images, 3, 1).reshape(30, -1)
    for index, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        batch_rows = slice(10 * index, 10 * index + 10)
        if protocol:
            batch = {b"data": rows[batch_rows], b"labels": labels[batch_rows].tolist()}
            (tmp_path / name).write_bytes(pickle.dumps(batch, protocol))
        else:
            np.uint8(np.c_[labels, rows][batch_rows]).tofile(tmp_path / f"{name}.bin")
    if protocol:
        metadata = {b"label_names": [name.encode() for name in class_names]}
        (tmp_path / "batches.meta").write_bytes(pickle.dumps(metadata, protocol))
    else:
        (tmp_path / "batches.meta.txt").write_text("\n".join(class_names) + "\n\n", "utf-8")
    data = jaxnn.load_mnist(tmp_path)
    expected = colour_images[:20], labels[:20], colour_images[20:], labels[20:]
    np.testing.assert_equal(data, expected)
    assert data.names == tuple(class_names)


def test_cifar_pickled_by_python_2_round_trips(tmp_path, colour_images, labels):
    class Python2Pickler(pickle._Pickler):
        def save_string(self, text):
            text = text.encode() if isinstance(text, str) else text
            self.write(pickle.BINSTRING + len(text).to_bytes(4, "little") + text)

        dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}

    batch = {"data": np.moveaxis(colour_images, 3, 1).reshape(30, -1), "labels": labels.tolist()}
    for name in "data_batch_1", "test_batch":
        with open(tmp_path / name, "wb") as file:
            Python2Pickler(file, 2).dump(batch)
    expected = colour_images, labels, colour_images, labels
    np.testing.assert_equal(jaxnn.load_mnist(tmp_path), expected)


def test_cifar_pickle_with_function_call_raises_without_calling(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({b"data": DirectoryCreator()}))
    with pytest.raises(InputError, match="would call .*mkdir"):
        jaxnn.load_mnist(tmp_path)
    assert not (tmp_path / "created").exists()


def test_cifar_matlab_download_round_trips(tmp_path, colour_images, labels, class_names):
    rows = np.moveaxis(colour_images, 3, 1).reshape(30, -1)
    for name in "data_batch_1.mat", "test_batch.mat":
        scipy.io.savemat(tmp_path / name, {"data": rows, "labels": labels[:, None]})
    scipy.io.savemat(tmp_path / "batches.meta.mat", {"label_names": class_names.astype(object)})
    data = jaxnn.load_mnist(tmp_path)
    np.testing.assert_equal(data, (colour_images, labels) * 2)
    assert data.names == tuple(class_names)


def test_mat_labels_from_1_add_no_class_and_are_predicted(tmp_path, labels):
    images = np.uint8(255 * np.eye(4)[labels, None] * np.ones((4, 1)))
    images[:, 0, 3] = np.arange(30)
    scipy.io.savemat(tmp_path / "data.mat", {"X": images, "y": labels + 1})
    assert jaxnn.load_mnist(tmp_path / "data.mat").classes == 3
    net = jaxnn.Network((4, 4), [jaxnn.Dense(3)])
    settings = {"epochs": 20, "batch_size": 5, "learning_rate": 0.05}
    (model,) = jaxnn.train_mnist(tmp_path / "data.mat", net, **settings).models
    np.testing.assert_array_equal(model.predict(images).label, labels + 1)


@pytest.mark.parametrize("file_format", ["idx", "gzip", "binary", 2, 5])
def test_mutated_file_raises_only_input_error(tmp_path, rng, write_idx, file_format):
    rows = rng.integers(256, size=(4, 3072), dtype=np.uint8)
    labels = np.arange(4) % 2
    if file_format in ("idx", "gzip"):
        write_idx(tmp_path, (rows[:, :16].reshape(4, 4, 4), labels) * 2, file_format == "gzip")
    elif file_format == "binary":
        np.uint8(np.c_[labels, rows]).tofile(tmp_path / "data_batch_1.bin")
    else:
        batch = {b"data": rows, b"labels": labels.tolist()}
        (tmp_path / "data_batch_1").write_bytes(pickle.dumps(batch, file_format))
        metadata = {b"label_names": [b"ant", b"bee"]}
        (tmp_path / "batches.meta").write_bytes(pickle.dumps(metadata, file_format))
    originals = {path: path.read_bytes() for path in sorted(tmp_path.iterdir())}
    for path in rng.choice(list(originals), 100):
        content = bytearray(originals[path])
        offset = rng.integers(-100, 200) % len(content)  # where the structure is
        content[offset : offset + rng.integers(3)] = rng.bytes(rng.integers(3))
        path.write_bytes(content)
        with contextlib.suppress(InputError):
            jaxnn.load_mnist(tmp_path)
        path.write_bytes(originals[path])
