"""Predict with, save, load and export a model of either type."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import overload

from jaxnn.errors import InputError
from jaxnn.images.classifier import Classifier, ClassPrediction
from jaxnn.images.serialization import deserialize_classifier, serialize_classifier
from jaxnn.networks import Activation
from jaxnn.storage import npz
from jaxnn.storage.matfile import read_mat
from jaxnn.tables import matlab_export
from jaxnn.tables.model import Prediction, Regression
from jaxnn.tables.serialization import deserialize_regression, serialize_regression

Model = Classifier | Regression


@overload
def predict(model: Classifier, x: object) -> ClassPrediction: ...
@overload
def predict(model: Regression, x: object, level: float = 0.9) -> Prediction: ...
def predict(model: Model, x: object, level: float = 0.9) -> ClassPrediction | Prediction:
    """Predict the classes of images, or the targets of a table's rows.

    Args:
        model: A `Classifier` or a `Regression`.
        x: Images as an array, files or a directory; or rows as a file, a data frame or an array.
        level: The coverage of a regression's prediction intervals.
    """
    _validate_model(model)
    return model.predict(x) if isinstance(model, Classifier) else model.predict(x, level)


def save(path: npz.PathLike, model: Model) -> None:
    """Write a model as one .npz file, atomically.

    Args:
        path: The file to write. If writing fails, an existing file is unchanged.
        model: The result of `fit`, one of `train_mnist(...).models`, or a `Classifier`.
    """
    _validate_model(model)
    if isinstance(model, Classifier):
        npz.write_container(path, *serialize_classifier(model))
    else:
        npz.write_container(path, *serialize_regression(model))


def load(path: npz.PathLike, activations: Iterable[Activation] | Activation = ()) -> Model:
    """Load a model that this or an earlier version saved.

    Args:
        path: The .npz file.
        activations: The custom activations that the model uses. The file has only their names.
    """
    if Path(path).is_dir():
        raise InputError(f"{path} is a directory: pass a model file in it, such as model.npz.")
    header, arrays = npz.read_container(path)
    activations = [activations] if isinstance(activations, Activation) else list(activations)
    if header.get("kind") == "checkpoint":
        raise InputError(f"{path} is a checkpoint, not a model: pass model.npz.")
    with npz.translate_format_errors(path):
        if header["kind"] == "classifier":
            return deserialize_classifier(header, arrays, activations)
        return deserialize_regression(header, arrays, activations)


def export(path: npz.PathLike, model: Model) -> None:
    """Write a model for MATLAB and Octave.

    Args:
        path: A .mat file for the parameters, or a .m file for a stand-alone regression function.
            An existing file is replaced only if it is an earlier export.
        model: A `Classifier` or a `Regression`.
    """
    _validate_model(model)
    if Path(path).is_file() and not _is_export(Path(path)):
        raise InputError(f"{path} exists, and is not an earlier export: choose another name.")
    match model, Path(path).suffix.lower():
        case Classifier() as classifier, ".mat":
            classifier.write_mat(path)
        case Regression() as regression, ".mat":
            matlab_export.write_parameters(path, regression)
        case Regression() as regression, ".m":
            matlab_export.write_function(path, regression)
        case _:
            raise InputError(f"Cannot export to {path}: use a .mat file, or .m for regression.")


def _validate_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(
            f"`model` must be a Classifier or a Regression; got {type(model).__name__}. Pass what "
            "fit returns, estimator.model_, result.models[0], or Classifier(net, params)."
        )


def _is_export(path: Path) -> bool:
    if path.suffix.lower() == ".mat":
        with contextlib.suppress(InputError):
            names = read_mat(path).keys()
            return {"parameters", "activations"} <= names and bool({"usage", "pixel_order"} & names)
    with path.open("rb") as file:
        prefix = file.read(200)
    return not prefix or b"exported by jaxnn" in prefix
