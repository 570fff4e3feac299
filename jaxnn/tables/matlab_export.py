"""Export a regression model for MATLAB and Octave."""

import itertools
import re
import string
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.errors import InputError, format_option
from jaxnn.formatting import escape_control_characters
from jaxnn.networks import pick
from jaxnn.storage.matfile import write_mat
from jaxnn.storage.npz import PathLike, open_atomic
from jaxnn.tables.categories import normalize_category
from jaxnn.tables.encoding import InputColumn, Term
from jaxnn.tables.ensemble import ACTIVATION_FORMULAS, Ensemble
from jaxnn.tables.model import Regression
from jaxnn.tables.readers.cells import format_cell
from jaxnn.tables.readers.number_parsing import MISSING_TOKENS, parse_missing_codes
from jaxnn.tables.schema import BOOLEAN_WORDS, TableSchema

_TERM_FORMULAS = {
    "line": "{x}",
    "clip": "min(max({x}, {a}), {b}) + 0 * {x}",  # the last term propagates NaN
    "asinh": "asinh(({x} - {a}) / {b})",
    "wave": "sin(2 * pi * ({x} / {a} + {b}))",
    "daily": "sin(2 * pi * (floor({x}) / {a} + {b}))",
    "gap": "isnan({x})",
}

_RESERVED_NAMES = """break case catch classdef continue do else elseif end for function global if
    otherwise parfor persistent return spmd switch try until while arguments enumeration events
    methods properties _try_catch _unwind_protect unwind_protect unwind_protect_cleanup
    NaN Inf pi true false nargin nargout single uint8 native2unicode"""


def write_parameters(path: PathLike, model: Regression) -> None:
    """Write the weights and scaling of a single-network `model` to the .mat file `path`."""
    ensemble = model.ensembles[0]
    if len(model.ensembles) > 1 or ensemble.size > 1:
        raise InputError(
            "A .mat file holds a single network, but this model is an ensemble. Export it to a .m "
            f"file, or fit with {format_option('recipe', 'classic')} or "
            f"{format_option('recipe', 'lm')}."
        )
    inputs = model.encoding.inputs
    variables = {
        "parameters": [(w[0].astype(float), b[0].astype(float)) for w, b in ensemble.params],
        "activations": [layer.activation.name for layer in ensemble.net.layers],
        "input_names": [name for column in inputs for name in _get_feature_names(column)],
        "tables": [(col.name, list(col.categories), col.table) for col in inputs if col.categories],
        "input_mean": model.encoding.scaling.mean,
        "input_std": model.encoding.scaling.std,
        "target_names": list(model.encoding.targets),
        "target_centre": model.encoding.scaling.centre,
        "target_scale": model.encoding.scaling.scale,
        "usage": "X has the features in input_names, and a category's are its row of tables. "
        "With one example per column: A = (X - input_mean) ./ input_std; for each layer "
        "k, A = f(parameters{k, 1} * A + parameters{k, 2}) with f from activations{k}; "
        "then Y = A .* target_scale + target_centre.",
    }
    write_mat(path, variables)


def write_function(path: PathLike, model: Regression) -> None:
    """Write any `model` to the .m file `path`, as one function of the raw inputs."""
    template = Path(__file__).with_name("matlab_export.m.in").read_text("utf-8")
    _validate_function_name(Path(path).stem, template)
    inputs = model.encoding.inputs
    functions: list[str] = []
    text = string.Template(template).substitute(
        {name: _format_matrix(value) for name, value in _collect_arrays(model).items()},
        name=Path(path).stem,
        inputs=_format_comment([_describe_input(column, model.expected) for column in inputs]),
        targets=_format_comment(model.encoding.targets),
        input_rows="\n  ".join(_format_input(column, model.expected) for column in inputs),
        features=", ...\n  ".join(_format_features(col, j) for j, col in enumerate(inputs, 1)),
        members=_add_members(model.ensembles, functions),
        scale_members=_add_members(model.intervals.nets, functions),
    )
    with open_atomic(path) as file:
        file.write((text + "".join(functions)).encode("ascii", "backslashreplace"))


def _validate_function_name(name: str, template: str) -> None:
    """Reject a `name` that is a keyword, or that would shadow a function that the file calls."""
    formulas = [*_TERM_FORMULAS.values(), *(code for _, code in ACTIVATION_FORMULAS.values())]
    reserved = _RESERVED_NAMES.split() + re.findall(r"(\w+)\(", " ".join([template, *formulas]))
    is_reserved = name in reserved or name.removeprefix("end") in reserved  # Octave has endif
    if is_reserved or not re.fullmatch(r"(?!net_\d+$)[A-Za-z]\w{0,62}", name, re.ASCII):
        raise InputError(
            f"MATLAB cannot call a function named {name!r}. The file name must be a letter, then "
            "letters, digits or underscores, and not a keyword or a built-in function."
        )


def _collect_arrays(model: Regression) -> dict[str, ArrayLike]:
    """Map each numeric placeholder of the template to its value in `model`."""
    multipliers, z_squared = model.intervals.get_multipliers(0.9)
    return {
        "missing_codes": parse_missing_codes(model.expected.na),
        "input_low": [column.low for column in model.encoding.inputs],
        "input_high": [column.high for column in model.encoding.inputs],
        "had_missing": [column.had_missing for column in model.encoding.inputs],
        "feature_mean": model.encoding.scaling.mean,
        "feature_std": model.encoding.scaling.std,
        "soft_clip_thresholds": model.encoding.soft_clip_thresholds,
        "target_centre": model.encoding.scaling.centre,
        "target_scale": model.encoding.scaling.scale,
        "whitening": model.domain.whitening,
        "centres": model.domain.centres,
        "scales": model.intervals.scales.ravel(),
        "max_log_scale": model.intervals.max_log_scale.ravel(),
        "prediction_transform": model.intervals.prediction_transform,
        "reference_variance": model.intervals.reference_variance,
        "typical_distance": model.intervals.typical_distance,
        "edge_widening": model.intervals.edge_widening,
        "multipliers": multipliers,
        "z_squared": z_squared,
        "forecast_origin": model.forecast_origin,
        "bounds": model.bounds,
    }


def _add_members(ensembles: Sequence[Ensemble], functions: list[str]) -> str:
    """Append each member of `ensembles` to `functions`, and return their rows of a cell array."""
    rows = []
    for ensemble in ensembles:
        weight = _format_matrix(ensemble.weight / ensemble.size)
        for member in range(ensemble.size):
            name = f"net_{len(functions) + 1}"
            rows.append(f"@{name}, {weight}, {_format_matrix(ensemble.limits)}")
            code = f"\nfunction A{len(ensemble.params)} = {name}(A0)\n"
            for k, (w, b) in enumerate(pick(ensemble.params, member)):
                sources = "; ".join(f"A{item.source}" for item in ensemble.net.layer_inputs[k])
                _, formula = ACTIVATION_FORMULAS[ensemble.net.layers[k].activation.name]
                code += f"Z = {_format_matrix(w)} * [{sources}] + {_format_matrix(b)}';\n"
                code += f"A{k + 1} = {formula};\n"
            functions.append(code + "end\n")
    return "\n  ".join(rows)


def _format_features(column: InputColumn, number: int) -> str:
    if not column.terms:
        return f"look_up_levels({_format_matrix(column.table)}, raw(:, {number}))"
    return ", ".join(f"({_format_term(term, f'raw(:, {number})')})" for term in column.terms)


def _format_term(term: Term, argument: str) -> str:
    return _TERM_FORMULAS[term.operation].format(x=argument, a=float(term.a), b=float(term.b))


def _get_feature_names(column: InputColumn) -> list[str]:
    if column.terms:
        return [_format_term(term, column.name) for term in column.terms]
    levels = [*column.categories, "", "?"]
    names = []
    for feature in column.table.T:
        rows = np.flatnonzero(feature > 0)
        names.append(column.name + (f"={levels[rows[0]]}" if len(rows) == 1 else ": effect"))
    return names


def _assign_codes(levels: Sequence[str], schema: TableSchema) -> np.ndarray:
    """Assign a distinct number to each of `levels`. Numbers and logicals keep their value."""
    missing_codes = parse_missing_codes(schema.na)
    numbers: dict[float, str] = {}
    for level in sorted(levels, key=len):  # 7 is the code of 7, rather than of 007
        if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d\d)?", key := normalize_category(level), re.ASCII):
            numbers.setdefault(float(key), level)
    codes = {level: number for number, level in numbers.items()}
    start = int(max([0, *(number for number in numbers if number < 1e14)])) + 1
    free_codes = (code for code in itertools.count(start) if code not in missing_codes)
    return np.array([codes[level] if level in codes else next(free_codes) for level in levels])


def _format_input(column: InputColumn, schema: TableSchema) -> str:
    """Format the row of the template's `inputs` that says how to read the text of `column`."""
    dtype = schema.kinds[column.name]
    tokens = MISSING_TOKENS - ({"NA"} if dtype.na_is_category else set()) | {*schema.na} - {"none"}
    codes = _assign_codes(column.categories, schema)
    keys = [*map(normalize_category, column.categories)]
    words = {word: codes[keys.index(key)] for word, key in BOOLEAN_WORDS.items() if key in keys}
    cells = [
        _format_strings([column.name, dtype.name])[1:-1],
        _format_matrix([False, True] if dtype.has_zone is None else dtype.has_zone),
        _format_strings(sorted(tokens)),
        _format_strings(column.categories),
        _format_matrix(codes),
        _format_strings([*keys, *words]),
        _format_matrix([*codes, *words.values()]),
    ]
    return ", ".join(cells)


def _describe_input(column: InputColumn, schema: TableSchema) -> str:
    pairs = zip(_assign_codes(column.categories, schema).tolist(), column.categories, strict=True)
    legend = ", ".join(f"{format_cell(code)} = {level}" for code, level in pairs)
    return f"{column.name} ({legend})" if legend else column.name


def _format_matrix(values: ArrayLike) -> str:
    array = np.atleast_2d(values)
    if not array.size:
        return f"zeros{array.shape}"
    digits = 9 if array.dtype == np.float32 else 17  # enough for an exact round trip
    rows = (" ".join(f"{value:.{digits}g}" for value in row) for row in array.tolist())
    matrix = "[" + "\n  ".join(rows) + "]"
    return f"double(single({matrix}))" if array.dtype == np.float32 else matrix


def _format_comment(names: Sequence[str]) -> str:
    escaped = map(escape_control_characters, names)
    return "\n".join(f"% {number:4}  {name}" for number, name in enumerate(escaped, 1))


def _format_strings(texts: Sequence[str]) -> str:
    """Format `texts` as an ASCII cell array: before R2020a, MATLAB assumes the system encoding."""
    items = []
    for text in texts:
        if text.isascii() and text.isprintable():
            items.append("'" + text.replace("'", "''") + "'")
        else:
            items.append(f"native2unicode(uint8({list(text.encode(errors='replace'))}), 'UTF-8')")
    return "{" + ", ".join(items) + "}"
