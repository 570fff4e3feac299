"""One reference table must read the same in every file format and layout."""

import gzip
import struct
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xlwt

import jaxnn
from jaxnn import InputError

NAMES = ["T °C", "load", "y"]
ROWS = [
    [20.5, 1200, 3.25],
    [21.5, 900, 4.5],
    [19.25, 15000, 2.75],
    [23.0, 1100, 5.5],
    [18.5, 70, 1.0],
]
HEADER = "T °C,load,y\n"
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
CSV = HEADER + BODY
SPACED = BODY.replace(",", "   ")
EUROPEAN = CSV.replace(",", ";").replace(".", ",")


def assert_reference_table(table, names=NAMES):
    assert list(table.columns)[-3:] == list(names)
    np.testing.assert_array_equal(np.transpose(list(table.columns.values())[-3:]), ROWS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings_are_detected(read_text, encoding, newline):
    assert_reference_table(read_text(CSV.replace("\n", newline), encoding))


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", "\t"),
        CSV.replace(",", " | "),
        CSV.replace(",", ", ").rstrip(),
        '"T °C" load\ty\n' + SPACED,
        EUROPEAN,
        EUROPEAN.replace("1200", "1.200").replace("15000", "15 000"),
        CSV.replace("1200", '"1,200"'),
        "# " + CSV,
    ],
    ids=[
        "tabs",
        "pipes",
        "padded",
        "spaces",
        "decimal commas",
        "European thousands",
        "thousands",
        "savetxt",
    ],
)
def test_column_and_decimal_separators_are_detected(read_text, text):
    assert_reference_table(read_text(text))


@pytest.mark.parametrize(
    "text",
    [
        "Kiln trials, 2024\n\n" + CSV,
        "Kiln trials,,\nRuns:,5,\n,,\n" + CSV,
        '# a 3" probe, new\n' + HEADER + "# first day\n" + BODY + "#22,1,1\n",
        HEADER + "°C,kN,MPa\n" + BODY,
        HEADER + "[degrees],[force],\n" + BODY,
        HEADER + BODY.replace("\n", "\n,,\n", 2) + ",,\n,,\n",
        "".join(f",{line},,\n" for line in CSV.splitlines()),
        CSV + "Total,18270,17\n",
        CSV + "102.75,18270,17\n",
        CSV + "\nSource: our own records\n",
        CSV.replace("\n19", "\n" + HEADER + "19"),
    ],
    ids=[
        "title",
        "settings",
        "comments",
        "units",
        "brackets",
        "rows",
        "columns",
        "total",
        "sums",
        "note",
        "concatenated",
    ],
)
def test_non_data_lines_and_columns_are_skipped_with_note(read_text, text):
    table = read_text(text)
    assert_reference_table(table)
    assert "Skipped" in table.notes[0]


@pytest.mark.parametrize(
    "title", ["Operator:,Bob,\n\n", "Inputs,,Output\n", "sep=,\n", "Test 3, May\n"]
)
def test_short_names_below_title_are_not_a_unit_row(read_text, title):
    assert_reference_table(read_text(title + "Temp,Flow,y\n" + BODY), ["Temp", "Flow", "y"])


def test_commas_in_footer_or_header_do_not_affect_separator(read_text):
    text = EUROPEAN + EUROPEAN.partition("\n")[2] * 7 + "\n" + "Notiz, im Labor, trocken\n" * 8
    assert len(read_text(text)) == 40
    assert list(read_text("L, mm;m, kg\n1,5;2,5\n2,5;3,7\n").columns) == ["L, mm", "m, kg"]


def test_absent_commented_and_r_style_headers_are_detected(read_text):
    assert_reference_table(read_text(BODY), "123")
    assert_reference_table(read_text("# a b c\n" + SPACED), "abc")
    assert_reference_table(read_text("# a b c\n" + BODY), "abc")
    assert_reference_table(read_text("# nothing but a remark\n" + SPACED), "123")
    assert_reference_table(read_text("Trial 7\n2 of 3 done\n\nData: a b c\n" + SPACED), "abc")
    numbered = "".join(f'"r{k}" {line}\n' for k, line in enumerate(SPACED.splitlines()))
    assert_reference_table(read_text('"a" "b" "c"\n' + numbered), "abc")
    assert_reference_table(read_text("a,a,\n" + BODY), ["a", "a (2)", "3"])


def test_numeric_first_row_requires_header_option(read_text):
    with pytest.raises(InputError, match="header=True or header=False"):
        read_text("0,1,2\n" + BODY)
    assert_reference_table(read_text("0,1,2\n" + BODY, header=True), "012")
    assert len(read_text("0,1,2\n" + BODY, header=False)) == 6
    assert_reference_table(read_text("400,410,y\n" + BODY, header=True), ["400", "410", "y"])


def test_ambiguous_decimal_separator_requires_decimal_option(read_text):
    text = "a;b\n1,250;3\n2,500;4\n"
    with pytest.raises(InputError, match="decimal='.' or decimal=','"):
        read_text(text)
    assert read_text(text, decimal=",").columns["a"].tolist() == [1.25, 2.5]
    assert read_text(text, decimal=".").columns["a"].tolist() == [1250, 2500]
    assert (
        read_text("a;b\n" + "1,250;3\n" * 700 + "1;0,5\n" + "7;3\n" * 700).columns["a"][0] == 1.25
    )
    assert_reference_table(read_text(CSV.replace(",", "~"), sep="~"))


@pytest.mark.parametrize("token", ["", "NA", "NaN", "?", "n/a", "#DIV/0!", "-200", "absent"])
def test_missing_tokens_become_nan(read_text, token):
    table = read_text(CSV.replace("20.5", token).replace("900", token), na=[-200, "absent"])
    assert np.isnan(list(table.columns.values())).nonzero()[1].tolist() == [0, 1]
    assert len(table) == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("900", "about 540"), "Line 3, column 'load': 'about 540'"),
        (CSV.replace("1200", "about 540"), "Line 2, column 'load': 'about 540'"),
        (CSV.replace("900", "inf"), "Line 3, column 'load': 'inf'"),
        (CSV.replace("900", "9_00"), "Line 3, column 'load'"),
        (CSV.replace("4.5", "4.5 mm"), "Line 3, column 'y': '4.5 mm'"),
        (CSV.replace("900,", ""), "Line 3 has 2 cells"),
        (CSV.replace("900", "9,00"), "Line 3 has 4 cells"),
        (CSV[:-6], "Line 6 has 2 cells"),
        (CSV.replace("900", '"900'), "quote"),
        ("", "empty"),
        (HEADER, "no rows"),
    ],
)
def test_invalid_file_error_names_line_and_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_workbook_with_several_sheets_requires_sheet_option(tmp_path, suffix):
    path = tmp_path / f"book.{suffix}"
    frame = pd.DataFrame(ROWS, columns=NAMES)
    with pd.ExcelWriter(path) as book:
        frame.to_excel(book, sheet_name="May", index=False, startrow=2, startcol=1)
        frame.assign(y=[1.125, "2,5", 3, 4, 5]).to_excel(book, sheet_name="June", index=False)
    with pytest.raises(InputError, match="`sheet`: May, June"):
        jaxnn.read_table(path)
    assert_reference_table(jaxnn.read_table(path, sheet="May"))
    assert jaxnn.read_table(path, sheet="June").columns["y"][:2].tolist() == [1.125, 2.5]


def test_xls_workbook_skips_empty_sheet(tmp_path):
    book = xlwt.Workbook()
    book.add_sheet("Empty")
    sheet = book.add_sheet("Data")
    for (i, j), cell in np.ndenumerate(np.array([NAMES, *ROWS], object)):
        sheet.write(i, j, cell)
    book.save(tmp_path / "book.xls")
    assert_reference_table(jaxnn.read_table(tmp_path / "book.xls"))


@pytest.mark.parametrize("suffix", ["mat", "npz"])
@pytest.mark.parametrize("orient", [np.asarray, np.transpose])
def test_matrices_are_read_in_either_orientation(tmp_path, suffix, orient):
    def save_and_read(**variables):
        path = tmp_path / f"data.{suffix}"
        if suffix == "mat":
            scipy.io.savemat(path, variables)
        else:
            np.savez(path, **variables)
        return jaxnn.read_table(path)

    data = np.array(ROWS)
    assert_reference_table(
        save_and_read(Y=orient(data[:, 2:]), X=orient(data[:, :2]), note=7), ["X1", "X2", "Y"]
    )
    assert_reference_table(save_and_read(X=orient(data), names=np.array(["a", "b", "c"])), "abc")
    assert len(save_and_read(X=orient(np.ones((4, 9))), y=np.arange(4))) == 4


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods", "mat", "npz"])
@pytest.mark.parametrize(
    "content", [b"", b"PK\x03\x04 truncated", b"MATLAB 7.3".ljust(124) + b"\0\2IM"]
)
def test_corrupt_file_error_names_path(tmp_path, suffix, content):
    path = tmp_path / f"broken.{suffix}"
    path.write_bytes(content)
    with pytest.raises(InputError, match="broken.*save -v7" if suffix == "mat" else "broken"):
        jaxnn.read_table(path)


def test_aligned_columns_allow_spaces_and_decimal_commas(read_text):
    assert_reference_table(
        read_text("T (C)   flow (l/s)   y\n" + SPACED), ["T (C)", "flow (l/s)", "y"]
    )
    assert_reference_table(read_text(SPACED.replace(".", ",")), "123")


def test_unit_rows_group_headers_and_statistics_are_skipped(read_text):
    assert_reference_table(read_text(HEADER + "Celsius,newton,percent\n" + BODY))
    assert_reference_table(read_text(HEADER + "-,-,-\n" + BODY))
    assert_reference_table(read_text("In,In,Out\nm,g,y\n" + BODY), "mgy")
    assert_reference_table(read_text("7d,28d,y\n" + BODY), ["7d", "28d", "y"])
    labeled = "who," + HEADER + "".join(f"#{k}x,{line}\n" for k, line in enumerate(BODY.split()))
    assert_reference_table(read_text(labeled + "Mean,20.55,3654,3.4\nN,5,5,5\n"))
    assert len(read_text(labeled + "Max,5,5,5\n")) == 6
    assert len(read_text(HEADER + "nd,nd,3\n" + BODY, na="nd")) == 6


@pytest.mark.parametrize(
    "text", ["y\n1,5\n2,5\n3,25\n", "a,b\n" + BODY, "a b y\n1.5 2.5\n" + SPACED]
)
def test_header_and_row_length_mismatch_raises(read_text, text):
    with pytest.raises(InputError, match="cells"):
        read_text(text)


def test_subtotals_are_skipped_by_value_not_by_label(read_text):
    lines = [f"{group},{line}" for group, line in zip("NNSSS", BODY.split(), strict=True)]
    lines[2:2] = ["N Total,42,2100,7.75"]
    lines += ["S Total,60.75,16170,9.25", "All,102.75,18270,17"]
    assert_reference_table(read_text("\n".join(["site," + HEADER, *lines])))
    text = "nutrient,a,y\nFat,11,2\nFat total,23,4\nFat,15,6\nFat total,17,8\nSalt,3,1\n"
    assert len(read_text(text)) == 5


def test_vertically_merged_cell_fills_each_row(tmp_path):
    book = openpyxl.Workbook()
    book.active.append([])
    book.active.append([None, "site", *NAMES])
    for site, row in zip("NNSSS", ROWS, strict=True):
        book.active.append([None, site, *row])
    for cells in "B3:B4", "B5:B7":
        book.active.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    table = jaxnn.read_table(tmp_path / "book.xlsx")
    assert_reference_table(table)
    assert "".join(table.columns["site"]) == "NNSSS"


def test_complex_matrix_raises(tmp_path):
    scipy.io.savemat(tmp_path / "data.mat", {"X": np.array(ROWS) + 1j})
    with pytest.raises(InputError, match="complex numbers"):
        jaxnn.read_table(tmp_path / "data.mat")


def write_stray_cell(path):
    book = openpyxl.Workbook()
    book.active["A1"] = 1
    book.active["Z1048576"] = 2
    book.save(path)


def write_oversized_array(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("X.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (25_000_000, 10)}
        np.lib.format.write_array_header_1_0(member, header)


def write_invalid_type_tag(path):
    scipy.io.savemat(path, {"X": np.ones((3, 2))})
    path.write_bytes(
        path.read_bytes().replace(struct.pack("<II", 9, 48), struct.pack("<II", 8, 48))
    )


def write_oversized_sparse_matrix(path):
    scipy.io.savemat(path, {"X": scipy.sparse.eye(10**5, 10**4)})


def write_oversized_gzip(path):
    path.write_bytes(gzip.compress(b"\n" * 10**6 + (b"1," * 999 + b"2\n") * 99))


MALFORMED_FILES = {
    "stray.xlsx": (write_stray_cell, "stray cell"),
    "oversized.npz": (write_oversized_array, "limit"),
    "sparse.mat": (write_oversized_sparse_matrix, "limit"),
    "type.mat": (write_invalid_type_tag, "corrupt|save -v7"),
    "wide.csv.gz": (write_oversized_gzip, "limit"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="Needs a limit on address space")
def test_oversized_and_corrupt_files_raise_within_memory_limit(tmp_path):
    program = """
import re, resource, sys, psutil, jaxnn
jaxnn.read_table(jaxnn.__path__[0] + "/data/concrete.csv")
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 2**29] * 2)
for path, message in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        sys.exit(f"{path} gave {jaxnn.read_table(path)}")
    except jaxnn.InputError as error:
        assert re.search(message, str(error)), error
assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss < 500_000
"""
    arguments = []
    for name, (write, message) in MALFORMED_FILES.items():
        write(tmp_path / name)
        arguments += [tmp_path / name, message]
    process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert process.stderr == b""
    assert process.returncode == 0


@pytest.mark.parametrize(("name", "value"), [("decimal", ";"), ("date_order", "dym")])
def test_invalid_choice_error_names_option_and_value(read_text, name, value):
    with pytest.raises(InputError, match=f"`{name}` must be one of .*; got '{value}'"):
        read_text(CSV, **{name: value})
