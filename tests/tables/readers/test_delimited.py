import contextlib
import csv

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import jaxnn
from jaxnn import InputError
from jaxnn.tables.readers import delimited

FORMATTERS = {
    "float": lambda k, decimal: f"{k / 7:.4f}".replace(".", decimal),
    "integer": lambda k, decimal: str(k % 90),
    "missing": lambda k, decimal: ["", "NA", "#NV", f"{k}{decimal}5", f"-{k}", f"{k}e-2"][k % 6],
    "unit": lambda k, decimal: f"{k}{decimal}25 mm",
    "thousands": lambda k, decimal: f"{k % 9 + 1}'{k % 1000:03}{decimal}5",
    "words": lambda k, decimal: ["oak", " elm", "# 2 oil", "", "Total"][k % 5],
    "iso": lambda k, decimal: str(np.datetime64("2020-01-01T00:00") + np.timedelta64(61 * k, "m")),
    "dates": lambda k, decimal: f"{k % 15 + 13}.{k % 12 + 1}.2021",
}


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(list(FORMATTERS)), min_size=1, max_size=4),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ",")]),
    st.sampled_from(["", "Trial 7\n\n", "# logger 3\n"]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(0, 2**31),
)
def test_large_file_parsed_by_arrow_matches_excerpt_parsed_by_csv(
    tmp_path_factory, formats, separators, title, newline, seed
):
    separator, decimal = separators
    rng = np.random.default_rng(seed)
    formats = ["float", *formats]
    rows = []
    for values in rng.integers(10**4, size=(3000, len(formats))).tolist():
        pairs = zip(formats, values, strict=True)
        rows.append(separator.join(FORMATTERS[name](value, decimal) for name, value in pairs))
    header = separator.join(f"{name}_{j}" for j, name in enumerate(formats))
    start = int(rng.integers(2950))

    def read_rows(rows):
        path = tmp_path_factory.getbasetemp() / "generated.csv"
        path.write_bytes((title + "\n".join([header, *rows, ""])).replace("\n", newline).encode())
        return jaxnn.read_table(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_MIN_BLOCK_SIZE", 2**11)
        large = read_rows([*rows[:1500], "# a pause", *rows[1500:]])
        patch.setattr(delimited.DelimitedFile, "_parse_with_arrow", lambda *_: None)
        excerpt = read_rows(rows[start : start + 50])
    assert len(large) == 3000
    assert large.kinds == excerpt.kinds
    assert large.lines[-1] == 3002 + title.count("\n")
    for name, values in excerpt.columns.items():
        np.testing.assert_array_equal(large.columns[name][start : start + 50], values, strict=True)


def test_large_file_reports_invalid_line_and_reads_multiline_cells(read_text):
    rows = [f"{k / 8},{k % 7},ok" for k in range(150_000)]
    with pytest.raises(InputError, match="Line 100002, column 'a': 'about 5'"):
        read_text("\n".join(["a,b,c", *rows[:100_000], "about 5,1,ok", *rows[100_000:]]))
    table = read_text("\n".join(["a,b,c", *rows[:50_000]]).replace("ok", '"two\nlines"'))
    assert len(table) == 50_000
    assert set(table.columns["c"]) == {"two\nlines"}


NUMBER = st.floats(-1e9, 1e9).map(lambda value: f"{value:.4f}")


@settings(max_examples=60)
@given(
    st.integers(2, 5).flatmap(lambda n: st.lists(st.tuples(*[NUMBER] * n), min_size=2, max_size=4)),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), (",", ",")]),
    st.booleans(),
)
def test_generated_tables_round_trip(tmp_path_factory, rows, separators, header):
    path = tmp_path_factory.getbasetemp() / "generated.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separators[0])
        if header:
            writer.writerow("abcde"[: len(rows[0])])
        writer.writerows([cell.replace(".", separators[1]) for cell in row] for row in rows)
    table = jaxnn.read_table(path)
    np.testing.assert_array_equal(np.transpose(list(table.columns.values())), np.float64(rows))


@settings(max_examples=300)
@given(st.text('a1,;.# \t\n"-é', max_size=40).map(str.encode) | st.binary(max_size=30))
def test_arbitrary_bytes_give_table_or_input_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "arbitrary.csv"
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        table = jaxnn.read_table(path)
        assert {len(column) for column in table.columns.values()} == {len(table)}
        assert len(table) > 0


@pytest.mark.parametrize("separator", [",", "\t"])
def test_unpaired_quotes_spanning_rows_raise(read_text, separator):
    lines = [f"{k},{k * k % 7}," + ('"' if k in (3, 9) else "ok") for k in range(20)]
    with pytest.raises(InputError, match="Line 5 opens a quote"):
        read_text("\n".join(["a,b,remark", *lines]).replace(",", separator))


def test_quoted_cell_may_span_lines(read_text):
    table = read_text('a,b,remark\n1,2,"two,\nlines"\n3,5,5" pipe\n4,1,ok\n')
    assert table.columns["remark"].tolist() == ["two,\nlines", '5" pipe', "ok"]
