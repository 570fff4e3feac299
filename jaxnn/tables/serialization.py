"""The file schema of a regression model, and its migrations.

Every key of the file is spelled out here, so that renaming a field cannot change the format.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from jaxnn.networks import Activation, serialization
from jaxnn.tables.applicability_domain import Domain
from jaxnn.tables.encoding import Encoding, InputColumn, Scaling, Term
from jaxnn.tables.ensemble import Ensemble
from jaxnn.tables.intervals import LEVELS, Intervals
from jaxnn.tables.model import Regression
from jaxnn.tables.schema import ColumnType, TableSchema

type Header = dict[str, Any]
type Arrays = dict[str, np.ndarray]

# Each table maps a key of the file to a field of the record.
_SCALING_KEYS = {"mean": "mean", "std": "std", "centre": "centre", "scale": "scale"}
_DOMAIN_KEYS = {"whitening": "whitening", "centres": "centres"}
_INTERVAL_KEYS = {
    "sides": "scales",
    "curve": "prediction_transform",
    "scores": "scores",
    "discord": "reference_variance",
    "usual": "typical_distance",
    "most": "max_log_scale",
    "doubting": "extra_variance_weight",
    "edge": "edge_widening",
}
_INPUT_KEYS = {
    "name": "name",
    "low": "low",
    "high": "high",
    "had_gaps": "had_missing",
    "categories": "categories",
}
_SCHEMA_KEYS = {
    "named": "has_header",
    "layouts": "layouts",
    "decimal": "decimal",
    "na": "na",
    "every_row": "keep_all_rows",
    "ids": "ids",
}
_COLUMN_TYPE_KEYS = {
    "name": "name",
    "unit": "unit",
    "order": "order",
    "na_is_category": "na_is_category",
    "has_zone": "has_zone",
    "first_year": "first_year",
    "duration": "duration",
}
_TERM_FIELDS = ("operation", "a", "b")  # a term is stored as a list, in this order


def serialize_regression(model: Regression) -> tuple[Header, Arrays]:
    """Convert `model` to the JSON header and the named arrays of its file."""
    encoding = model.encoding
    intervals = model.intervals
    to_term_list = operator.attrgetter(*_TERM_FIELDS)
    inputs = [
        _to_entries(column, _INPUT_KEYS)
        | {"terms": list(map(to_term_list, column.terms)), "table": None}
        for column in encoding.inputs
    ]
    kinds = model.expected.kinds
    column_types = {name: _to_entries(kinds[name], _COLUMN_TYPE_KEYS) for name in kinds}
    header = {
        "kind": "regression",
        "inputs": inputs,
        "targets": encoding.targets,
        "nets": [serialization.serialize_network(item.net) for item in model.ensembles],
        "interval_nets": [serialization.serialize_network(item.net) for item in intervals.nets],
        "expected": {"kinds": column_types} | _to_entries(model.expected, _SCHEMA_KEYS),
        "flat": model.has_vector_target,
        "report": model.report,
    }
    arrays = {
        **{f"table{k}": item.table for k, item in enumerate(encoding.inputs) if not item.terms},
        **_to_entries(encoding.scaling, _SCALING_KEYS),
        **_to_entries(model.domain, _DOMAIN_KEYS),
        **_to_entries(intervals, _INTERVAL_KEYS),
        "bounds": model.bounds,
        "present": model.forecast_origin,
        "knees": encoding.soft_clip_thresholds,
        **_pack_ensembles("group", model.ensembles),
        **_pack_ensembles("interval", intervals.nets),
    }
    return header, arrays


def deserialize_regression(
    header: Header, arrays: Arrays, activations: Iterable[Activation]
) -> Regression:
    """Build a model from the `header` and `arrays` of a file of any format version."""
    if header["version"] == 1:
        header, arrays = _migrate_version_1(header, arrays)
    if header["version"] <= 2:
        header, arrays = _migrate_version_2(header, arrays)

    encoding = Encoding(
        inputs=tuple(_unpack_input(k, entry, arrays) for k, entry in enumerate(header["inputs"])),
        targets=tuple(header["targets"]),
        scaling=Scaling(**_to_fields(arrays, _SCALING_KEYS)),
        soft_clip_thresholds=arrays["knees"],
    )
    ensembles = _unpack_ensembles("group", header["nets"], arrays, activations)
    _validate_sizes(encoding, ensembles)
    interval_nets = _unpack_ensembles("interval", header["interval_nets"], arrays, activations)
    column_types = {
        name: ColumnType(**_to_fields(entry, _COLUMN_TYPE_KEYS))
        for name, entry in header["expected"]["kinds"].items()
    }
    return Regression(
        encoding=encoding,
        ensembles=ensembles,
        intervals=Intervals(nets=interval_nets, **_to_fields(arrays, _INTERVAL_KEYS)),
        domain=Domain(**_to_fields(arrays, _DOMAIN_KEYS)),
        bounds=arrays["bounds"],
        forecast_origin=arrays["present"],
        expected=TableSchema(kinds=column_types, **_to_fields(header["expected"], _SCHEMA_KEYS)),
        has_vector_target=header["flat"],
        report=header["report"],
    )


def _to_entries(record: object, keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(record, field) for key, field in keys.items()}


def _to_fields(entries: Mapping[str, object], keys: Mapping[str, str]) -> dict[str, Any]:
    return {field: _to_tuples(entries[key]) for key, field in keys.items()}


def _to_tuples(value: object) -> object:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value


def _pack_ensembles(prefix: str, ensembles: Sequence[Ensemble]) -> Arrays:
    arrays: Arrays = {}
    for k, ensemble in enumerate(ensembles):
        arrays |= serialization.serialize_params(ensemble.params, f"{prefix}{k}.")
        arrays[f"{prefix}{k}.weight"] = ensemble.weight
        arrays[f"{prefix}{k}.limits"] = ensemble.limits
    return arrays


def _unpack_ensembles(
    prefix: str, descriptions: list[Header], arrays: Arrays, activations: Iterable[Activation]
) -> tuple[Ensemble, ...]:
    ensembles = []
    for k, description in enumerate(descriptions):
        net = serialization.deserialize_network(description, activations)
        params = serialization.deserialize_params(net, arrays, f"{prefix}{k}.")
        weight = arrays[f"{prefix}{k}.weight"]
        limits = arrays[f"{prefix}{k}.limits"]
        ensembles.append(Ensemble(net=net, params=params, weight=weight, limits=limits))
    return tuple(ensembles)


def _unpack_input(index: int, entry: Header, arrays: Arrays) -> InputColumn:
    fields = _to_fields(entry, _INPUT_KEYS)
    if not entry["terms"]:
        return InputColumn(**fields, table=arrays[f"table{index}"])
    terms = (Term(**dict(zip(_TERM_FIELDS, values, strict=True))) for values in entry["terms"])
    return InputColumn(**fields, terms=tuple(terms))


def _validate_sizes(encoding: Encoding, ensembles: Sequence[Ensemble]) -> None:
    scaling = encoding.scaling
    feature_counts = {ensemble.net.input_shape[0] for ensemble in ensembles}
    feature_counts |= {len(scaling.mean), len(scaling.std)}
    feature_counts.add(sum(column.feature_count for column in encoding.inputs))
    target_counts = {len(scaling.centre), len(scaling.scale), len(encoding.targets)}
    if not ensembles or len(feature_counts) > 1 or len(target_counts) > 1:
        raise ValueError(f"inconsistent counts: {feature_counts} features, {target_counts} targets")


def _migrate_version_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Fill in the entries that a file of version 2 may lack."""
    defaults: Arrays = {"most": np.array(7.0), "doubting": np.array(1), "edge": np.array(0.0)}
    defaults["knees"] = np.full(len(arrays["mean"]), np.inf)
    schema = {"ids": []} | header["expected"]
    schema["kinds"] = {
        name: dict(zip(("name", "unit", "order", "na_is_category"), values, strict=True))
        | {"has_zone": None, "first_year": 1969, "duration": None}
        for name, values in schema["kinds"].items()
    }
    return header | {"expected": schema}, defaults | arrays


def _migrate_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Convert from untransformed numbers, one-hot levels, an ellipsoid and a constant width."""
    arrays = dict(arrays)
    target_count = len(header["targets"])
    low, high = (arrays[key] * arrays["std"] + arrays["mean"] for key in ("low", "high"))
    inputs = []
    offset = 0
    for k, entry in enumerate(header["inputs"]):
        if level_count := len(entry["categories"]):
            arrays[f"table{k}"] = np.vstack([np.eye(level_count), [[np.nan] * level_count] * 2])
            inputs.append(entry | {"low": 0, "high": level_count - 1, "terms": []})
        else:
            terms = [["line", 0.0, 0.0]]
            inputs.append(entry | {"low": low[offset], "high": high[offset], "terms": terms})
        offset += level_count or 1

    # Only the 90% half-width was stored. Other levels assume normal residuals.
    z_scores = np.array([NormalDist().inv_cdf(0.5 + level / 2) for level in (*LEVELS, 0.9)])
    arrays |= {f"group{k}.limits": np.zeros((2, target_count)) for k in range(len(header["nets"]))}
    arrays |= {
        "sides": np.stack([arrays["half_width"] / arrays["scale"]] * 2),
        "curve": np.zeros((4, target_count)),
        "scores": np.tile(z_scores[:-1, None] / z_scores[-1], (2, 1, target_count)),
        "whitening": arrays["sphering"],
        "discord": np.zeros(target_count),
        "usual": np.array(0.0),
        "doubting": np.array(0),  # no extra variance, so the width stays constant
        "centres": np.zeros((1, offset)),
        "bounds": np.outer([-np.inf, np.inf], np.ones(target_count)),
        "present": np.full(len(inputs), np.inf),
    }
    schema = {"every_row": True} | header["expected"]
    schema["kinds"] = dict.fromkeys(schema.pop("numbers"), ["number", None, None, False])
    schema["kinds"] |= dict.fromkeys(schema.pop("text"), ["category", "", None, False])
    return header | {"inputs": inputs, "expected": schema, "interval_nets": []}, arrays
