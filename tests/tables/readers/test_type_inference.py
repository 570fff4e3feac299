import numpy as np
import pandas as pd
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.tables.schema import ColumnType, TableSchema


@pytest.fixture
def read_column(read_text):
    """A function that writes `cells` as column a of a file, and reads that column."""

    def write_and_read(cells, separator=";", **options):
        rows = [f"{cell}{separator}{k * k % 7}" for k, cell in enumerate(cells)]
        return read_text("\n".join([f"a{separator}b", *rows]), **options).columns["a"]

    return write_and_read


def make_schema(column_type):
    return TableSchema(kinds={"a": column_type}, layouts=[("a",)])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1248 CC", "998 CC", "", "2179 CC"], [1248, 998, np.nan, 2179]),
        (["74 bhp", "0", "bhp", "103.52 bhp", "88.5 bhp"], [74, 0, np.nan, 103.52, 88.5]),
        (["-$1,200.50", "$3", "$-4"], [-1200.5, 3, -4]),
        (["(1.5)", "2.5-", "３．５", "(4)"], [-1.5, -2.5, 3.5, -4]),
        (["12,5 m2", "80 m2"], [12.5, 80]),
        (["−1,5", "1 200,25", "1,5D2"], [-1.5, 1200.25, 150]),
    ],
)
def test_numbers_with_units_and_sign_variants_are_parsed(read_column, cells, values):
    np.testing.assert_array_equal(read_column(cells), values)


def test_percent_and_currency_are_parsed_and_missing_percent_raises(read_text):
    table = read_text("wet;cost\n1,5%;903,55 €\n;1.200,00 €\n12,5 %;-7,00 €\n")
    np.testing.assert_allclose(table.columns["wet"], [0.015, np.nan, 0.125])
    assert table.columns["cost"].tolist() == [903.55, 1200, -7]
    with pytest.raises(InputError, match="Line 3, column 'wet': '2'"):
        read_text("wet,cost\n1.5%,1\n2,2\n3%,3\n")  # 2 could be 2% or 200%


@pytest.mark.parametrize(
    "cells",
    [
        ["1Fam"] * 30 + ["2fmCon", "Duplex"],
        ["1Story"] * 20 + ["2Story"] * 10 + ["1.5Fin", "SLvl"],
        [f"{k}.5 kmpl" for k in range(40)] + ["17.3 km/kg"],
        ["0", "1", "2", "0", "1", "3+"] * 9,
        ["NA", "EU"] * 9,
        ["Na", "K", "Ca"] * 9,
        [f"Oct {k}" for k in range(1, 29)],
        ["2009-10", "2010-11", "2011-12", "2012-13"],
        ["70:30", "50:50", "10:20"] * 9,
        ["10-10-10", "20-10-5", "15-15-15"] * 9,
    ],
    ids=lambda cells: cells[-1],
)
def test_codes_resembling_numbers_or_dates_are_categories(read_column, cells):
    assert read_column(cells).tolist() == cells


def test_text_and_drop_options_select_columns(read_text):
    text = "drive,color,y\n2wd, Red ,1\n4wd,None,2\n4wd,NA,3\n"
    assert read_text(text, text="drive").columns["drive"].tolist() == ["2wd", "4wd", "4wd"]
    assert read_text(text, drop="drive").columns["color"].tolist() == ["Red", "None", ""]


def test_na_among_words_is_missing(read_column):
    assert read_column(["MALE", "FEMALE", "NA"] * 3).tolist() == ["MALE", "FEMALE", ""] * 3


def test_word_among_measurements_raises(read_column):
    with pytest.raises(InputError, match="Line 42, column 'a': 'about 5 mm' is not a number in mm"):
        read_column([f"{k}.5 mm" for k in range(40)] + ["about 5 mm"])


def test_na_option_matches_numbers_with_units_and_dates(read_column):
    assert np.isnan(read_column(["-999%", "12%"], na=-999)).tolist() == [True, False]
    assert np.isnat(read_column(["1.1.1900", "13.1.2014"], na="1.1.1900")).tolist() == [True, False]


def test_text_option_preserves_leading_zeros(read_column):
    assert read_column(["007", "7", "010"], text="a").tolist() == ["007", "7", "010"]


@pytest.mark.parametrize(
    "text",
    [
        "a;b\n1.000;0,00\n1.027;1,37\n1.054;2,74\n",
        "a\tb\n753\t6\n7.662\t4\n2.699\t4\n",
        "a;b\n1,250;0.5\n2,500;1.75\n",
    ],
)
def test_possible_thousands_separator_raises(read_text, text):
    with pytest.raises(InputError, match="'a'.*ambiguous.*decimal="):
        read_text(text)


def test_three_decimal_digits_without_integers_are_decimals(read_column):
    assert read_column(["1.234", "12.500", "7.662"], "\t").tolist() == [1.234, 12.5, 7.662]


def test_schema_decimal_is_ignored_if_column_separator_contradicts_it(read_text):
    expected = TableSchema(
        kinds=dict.fromkeys("ab", ColumnType("number")), layouts=[("a", "b")], decimal="."
    )
    with pytest.raises(InputError, match="ambiguous"):
        read_text("a;b\n3;1.200\n4;950\n", expected=expected)


@pytest.mark.parametrize(
    ("cells", "expected_first"),
    [
        (["2014-10-13", "2014-10-14 08:00"], "2014-10-13"),
        (["13.10.2014", "1.2.2015"], "2014-10-13"),
        (["10/03/2014", "10/13/2014"], "2014-10-03"),
        (["10/03/14", "13/10/14"], "2014-03-10"),
        (["20141013T000000", "20150225T101500"], "2014-10-13"),
        (["2014/10/13 18:00:00.25", "2014/10/14 18:00:01.5"], "2014-10-13T18:00:00.25"),
        (["10/13/2014 6:05 PM", "10/14/2014 11:00 AM"], "2014-10-13T18:05"),
        (["2014-10-13T02:00:00+02:00", "2014-10-13T05:00:00Z"], "2014-10-13"),
        (["13 Oct 2014", "1 November 2014"], "2014-10-13"),
        (["Oct 13, 2014", "Mon, Nov 3, 2014"], "2014-10-13"),
        (["13-Oct-14", "03-Nov-14"], "2014-10-13"),
        (["10.15.30", "10.16.00"], "1970-01-01T10:15:30"),
        (["2014-10", "2014-11"], "2014-10-01"),
        (["18:30", "7:05:10"], "1970-01-01T18:30"),
    ],
    ids=lambda cells: cells[0],
)
def test_common_datetime_formats_are_parsed(read_column, cells, expected_first):
    times = read_column([*cells, "", "NA"])
    assert times.dtype.kind == "M"
    assert times[0] == np.datetime64(expected_first)
    assert np.isnat(times).tolist() == [False, False, True, True]


def test_date_order_comes_from_data_option_or_schema_or_raises(read_column, read_text):
    cells = ["01/02/2020", "01/03/2020", "01/04/2020"]
    with pytest.raises(InputError, match="date_order='dmy' or date_order='mdy'"):
        read_column(cells)
    assert read_column(cells, date_order="dmy")[0] == np.datetime64("2020-02-01")
    with pytest.raises(InputError, match="'dmy' or date_order='ymd'"):
        read_column([f"21/03/{day:02}" for day in range(1, 20)])
    long_column = cells * 900 + ["01/13/2020"] + cells * 900
    assert read_column(long_column)[0] == np.datetime64("2020-01-02")

    schema = make_schema(read_text("a,b\n13/02/2020,1\n01/03/2020,5\n").kinds["a"])
    assert read_column(cells, expected=schema)[0] == np.datetime64("2020-02-01")
    with pytest.raises(InputError, match="column 'a': '01/13/2020' is not a date in the order dmy"):
        read_column(long_column, expected=schema)
    with pytest.raises(InputError, match="Line 3, column 'a': '31/02/2020'"):
        read_column(["28/02/2020", "31/02/2020", "01/03/2020"])


@pytest.mark.parametrize(
    "template", ["2021-{}-{}T23:00", "2021-{}-{} 23:00-05:30", "2021/{}/{} 1:00Z"]
)
def test_nonexistent_date_raises(read_column, template):
    cells = [template.format(*day) for day in [("01", "31"), ("03", "01"), ("04", "30")] * 9]
    assert not np.isnat(read_column(cells)).any()
    with pytest.raises(InputError, match="Line 29"):
        read_column([*cells, template.format("02", "30")])


@pytest.mark.parametrize(
    ("unit", "cells"),
    [("", ["20%", "50%"]), ("%", ["20", "50"]), ("mm", ["3 cm", "4 cm"]), ("", ["2020-01-01"])],
)
def test_cells_that_contradict_schema_raise(read_column, unit, cells):
    with pytest.raises(InputError, match="column 'a'"):
        read_column(cells, expected=make_schema(ColumnType("number", unit)))


def test_loaded_model_applies_training_column_types(tmp_path, rng):
    lengths = rng.integers(1, 99, 60)
    region = np.resize(["NA", "EU"], 60)
    y = lengths + 50 * (region == "NA")
    frame = pd.DataFrame({"a": [f"{length} mm" for length in lengths], "r": region, "y": y})
    jaxnn.save(tmp_path / "m.npz", jaxnn.fit(frame, recipe="lm", epochs=60))
    model = jaxnn.load(tmp_path / "m.npz")
    path = tmp_path / "new.csv"
    for cell in "30 mm", "30":
        path.write_text(f"a,r\n{cell},NA\n")
        assert model.predict(path).mean == pytest.approx([80], abs=1)
    path.write_text("a,r\n3 cm,NA\n4 cm,EU\n")
    for rows in path, jaxnn.read_table(path):
        with pytest.raises(InputError, match="column 'a'"):
            model.predict(rows)
