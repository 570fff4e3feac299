"""A file that `csv.writer` or pandas writes reads back with the same values."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from jaxnn import InputError, read_table
from jaxnn.tables.readers import delimited

LABELS = [
    "oak",
    "New York",
    "O'Brien",
    '5" pipe',
    'a "fair" price',
    "#1",
    "# 2 oil",
    "red, green",
    "a;b",
    "either|or",
    "two\nlines",
    "parts\n# of doors: two",
    "Flat 3\n12, High St, Leeds",
    "a paragraph\n\nand another",
    "https://example.org/",
]
QUOTING_OPTIONS = [
    {},
    {"quoting": csv.QUOTE_ALL},
    {"quoting": csv.QUOTE_NONNUMERIC},
    {"quotechar": "'"},
    {"quotechar": "'", "quoting": csv.QUOTE_NONNUMERIC},
    {"escapechar": "\\", "doublequote": False},
    {"escapechar": "\\", "doublequote": False, "quoting": csv.QUOTE_NONNUMERIC},
    {"escapechar": "\\", "quoting": csv.QUOTE_NONE},
]


def generate_columns(rng):
    """Return one column of numbers, and up to four more of numbers or labels, in any order."""
    row_count = rng.choice([5, 40, 300])
    columns = [rng.normal(0, 50, row_count).round(4)]
    for _ in range(rng.integers(5)):
        labels = rng.choice(["elm", *rng.choice(LABELS, rng.integers(1, 4))], row_count)
        is_label = rng.random(row_count) < rng.choice([0.02, 0.5, 1])
        numbers = rng.normal(0, 50, row_count).round(2)
        columns.append(np.where(is_label, labels, "ash") if rng.random() < 0.7 else numbers)
    rng.shuffle(columns)
    return {f"x{j}": column.tolist() for j, column in enumerate(columns)}


def write_random_dialect(columns, rng):
    delimiter = str(rng.choice([*",,;\t| "]))
    options = {"lineterminator": str(rng.choice(["\n", "\r\n", "\r"]))}
    options |= QUOTING_OPTIONS[rng.integers(len(QUOTING_OPTIONS))]
    if rng.random() < 0.5:
        return pd.DataFrame(columns).to_csv(sep=delimiter, index=rng.random() < 0.5, **options)
    text = io.StringIO(newline="")
    rows = zip(*columns.values(), strict=True)
    csv.writer(text, delimiter=delimiter, **options).writerows([list(columns), *rows])
    return text.getvalue()


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_written_table_round_trips_in_any_dialect(read_text, monkeypatch, first_seed):
    monkeypatch.setattr(delimited, "_MIN_BLOCK_SIZE", 2**9)
    for seed in range(first_seed, first_seed + 100):
        rng = np.random.default_rng(seed)
        expected = generate_columns(rng)
        table = read_text(write_random_dialect(expected, rng))
        actual = {name: table.columns[name].tolist() for name in expected}
        assert actual == expected, f"seed {seed}"


@pytest.mark.parametrize(
    "label", ['"quoted"', "New York", "red, green", "a;b", "two\nlines", '5" pipe']
)
def test_single_text_column_round_trips(read_text, label):
    expected = ["oak", "elm", label, "ash"] * 5
    table = read_text(pd.DataFrame({"name": expected}).to_csv(index=False))
    assert table.columns["name"].tolist() == expected


def test_single_timestamp_column_is_not_split_at_spaces(read_text):
    expected = pd.date_range("2020", periods=9, freq="h")
    table = read_text(pd.DataFrame({"at": expected}).to_csv(index=False))
    np.testing.assert_array_equal(table.columns["at"], expected)


@pytest.mark.parametrize("options", QUOTING_OPTIONS)
def test_only_quoted_cell_far_from_start_is_unquoted(read_text, options):
    frame = pd.DataFrame({"a": np.arange(60_000) / 8, "note": "ok"})
    frame.loc[45_000, "note"] = 'a "fair", low price'
    table = read_text(frame.to_csv(index=False, **options))
    assert table.columns["note"].tolist() == frame.note.tolist()


@pytest.mark.parametrize("label", ["C:\\data\\", "'90s", "5'10\"", "a/", "~5", "rock 'n' roll"])
def test_literal_backslashes_and_apostrophes_are_kept(read_text, label):
    expected = [label, "ok", label] * 10
    rows = "".join(f"{k / 8},{cell},{k * k % 7}\n" for k, cell in enumerate(expected))
    assert read_text("a,note,b\n" + rows).columns["note"].tolist() == expected


def test_sep_option_keeps_detected_quote(read_text):
    table = read_text("a:note\n1.5:'x:y'\n2.5:'z'\n4.5:'u:v'\n", sep=":")
    assert table.columns["note"].tolist() == ["x:y", "z", "u:v"]


def test_multiline_cells_are_parsed_in_bulk_with_their_line_numbers(read_text, monkeypatch):
    monkeypatch.delattr(delimited.Grid, "write_rows")
    rows = "".join(f'{k / 8},"first, line\nsecond\nthird",{k % 7}\n' for k in range(40_000))
    table = read_text("a,note,b\n" + rows)
    np.testing.assert_array_equal(table.lines, 4 + 3 * np.arange(40_000))


def test_comment_with_unclosed_quote_does_not_hide_rows(read_text):
    with pytest.raises(InputError, match="Line 3 opens a quote"):
        read_text('a,note\n1,x\n# see,"below\n2,y\n4,"z"\n7,u\n')


@pytest.mark.parametrize("repeat_count", [1, 40_000])
def test_single_line_over_column_limit_raises(read_text, repeat_count):
    with pytest.raises(InputError, match="columns exceed the limit"):
        read_text("0.125," * (20_000 + 5 * repeat_count) + "1\n")


def test_literal_quote_does_not_end_block_inside_multiline_cell(read_text):
    expected = ["ok"] * 3000
    expected[1400] = '5" pipe'
    expected[1500:1502] = ["two\nlines", '3" pipe']
    cells = (f'"{cell}"' if "\n" in cell else cell for cell in expected)
    # With these lengths, the first block ends just above the multi-line cell.
    rows = [f"{k / 8:0171.3f},{cell}\n" for k, cell in enumerate(cells)]
    assert read_text("a,note\n" + "".join(rows)).columns["note"].tolist() == expected


def test_numbers_only_beyond_last_column_raise(read_text):
    with pytest.raises(InputError, match="cells"):
        read_text("a,b\nx,u\ny,v\nx,u\ny,v\nz,w,1.5\n")


def test_oversized_unclosed_cell_raises(read_text):
    with pytest.raises(InputError, match="quote"):
        read_text('a,b\n1.5,"' + "x" * 200_000 + "\n2.5,y\n")


@pytest.mark.parametrize(
    "cells",
    [
        ["Sales \\ Marketing", "CORP\\ann", "HR"],
        ["Sales \\ Marketing", "R&D", "HR"],
        ["see C:\\runs\\ for more", "C:\\runs\\a", "C:\\runs\\b"],
        ["'Gala' apple", "'Fuji' apple", "Wild"],
        ["'t Hooft", "'s-Hertogenbosch", "Delft"],
        ["José", "Müller", "Sigurðsson", "Peña"],
        ["1", "2", "3", "4", "Not rated"],
        ["-1", "0", "1", "2", ">2"],
    ],
)
def test_literal_text_is_read_unchanged(tmp_path, cells):
    path = tmp_path / "table.csv"
    rows = "".join(f"{cell},{index**2}.5\n" for index, cell in enumerate(cells))
    path.write_text("name,y\n" + rows, "cp1252")
    assert read_table(path).columns["name"].tolist() == cells


@pytest.mark.parametrize("position", [0, 3])
def test_comment_that_ends_in_backslash_does_not_continue(tmp_path, position):
    lines = ["nm,y", "400,1.5", "401,2.5", "402,7.1", "403,3.3", "404,9.2"]
    lines.insert(position, "# saved in D:\\run2\\")
    path = tmp_path / "table.csv"
    path.write_text("\n".join(lines) + "\n")
    assert read_table(path).columns["nm"].tolist() == [400, 401, 402, 403, 404]
