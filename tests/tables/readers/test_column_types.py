"""A column's type depends only on its distinct values, and prediction repeats that type."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.tables.readers.dataframe import as_table
from jaxnn.tables.schema import (
    ColumnType,
    ReadOptions,
    TableSchema,
    deduplicate_names,
    match_required_names,
)


def format_day(index, pattern, start="2019-12-13"):
    return format(pd.Timestamp(start) + pd.Timedelta(hours=25 * index), pattern)


# By name: the cell for an index below 200, the deciding cells, and the expected type.
COLUMNS = {
    "number": (lambda k: f"{k / 8}", ["7"], ColumnType("number")),
    "unit": (lambda k: f"{k} mm" if k % 3 else "0", ["7 mm"], ColumnType("number", "mm")),
    "percent": (lambda k: f"{k}.5%", ["7%"], ColumnType("number", "%")),
    "sparse": (lambda k: "NA", ["Gd"], ColumnType("category")),
    "none": (lambda k: "None", ["Fair"], ColumnType("category")),
    "code": (lambda k: str(k % 3), ["3+"], ColumnType("category")),
    "units": (lambda k: f"{k} kmpl", ["7 kmpl", "9 km/kg"], ColumnType("category")),
    "region": (lambda k: "NA", ["EU"], ColumnType("category", na_is_category=True)),
    "laps": (lambda k: f"{k % 24}:{k % 60:02}", ["31:07"], ColumnType("number", duration="mm:ss")),
    "clock": (lambda k: f"{k % 24}:{k % 60:02}", ["7:01"], ColumnType("time", has_zone=False)),
    "iso": (
        lambda k: format_day(k, "%Y-%m-%d"),
        ["2020-01-01"],
        ColumnType("time", has_zone=False),
    ),
    "zoned": (
        lambda k: format_day(k, "%Y-%m-%d %H:%M-07:00"),
        ["2020-01-01T00:00Z"],
        ColumnType("time", has_zone=True),
    ),
    "mdy": (
        lambda k: f"{k % 12 + 1}/{k % 11 + 1}/2020",
        ["1/13/2020"],
        ColumnType("time", order="mdy", has_zone=False),
    ),
    "born": (
        lambda k: f"{k % 12 + 1:02}/03/{50 + k % 19}",
        ["13/03/55", "14/03/84"],
        ColumnType("time", order="dmy", has_zone=False, first_year=1937),
    ),
}


def make_cells(name, rng, row_count):
    """Return the deciding cells of the column `name`, followed by random and missing cells."""
    make_cell, deciding, _ = COLUMNS[name]
    cells = [make_cell(int(k)) if k < 200 else "" for k in rng.integers(230, size=row_count)]
    return np.array([*deciding, *cells[len(deciding) :]], object)


def read_cells(cells, expected=None, **options):
    schema = expected and TableSchema(kinds={"a": expected}, layouts=[("a",)])
    return as_table({"a": cells}, ReadOptions(**options), schema)


@pytest.mark.parametrize("name", COLUMNS)
def test_type_and_values_are_independent_of_row_order_and_subset(read_text, name):
    rng = np.random.default_rng(0)
    _, deciding, expected = COLUMNS[name]
    cells = make_cells(name, rng, 1500)
    values = read_cells(cells).columns["a"]
    for size in 0, 3, 30, 600, 1490:
        others = rng.choice(np.arange(len(deciding), len(cells)), size, replace=False)
        rows = rng.permutation(np.append(others, range(len(deciding))))
        text = "".join(f"{row * 7 % 11}.5,{cells[row]}\n" for row in rows)
        for table in read_cells(cells[rows]), read_text("y,a\n" + text, totals=False):
            assert table.kinds["a"] == expected
            np.testing.assert_array_equal(table.columns["a"], values[rows], strict=True)


@pytest.mark.parametrize("source", ["csv", "xlsx", "parquet", "pandas", "polars", "dict", "array"])
def test_schema_reproduces_training_values_whole_and_by_row(tmp_path, source):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({name: make_cells(name, rng, 12) for name in COLUMNS})
    frame["float"] = rng.integers(999, size=12) / 8
    frame["day"] = pd.Timestamp("2021-03-04") + pd.to_timedelta(rng.integers(999, size=12), "h")
    if source != "xlsx":
        frame["utc"] = frame["day"].dt.tz_localize("Asia/Tokyo")
        frame["elapsed"] = pd.to_timedelta(rng.integers(10**6, size=12), "s")

    def read_rows(rows, schema=None):
        path = tmp_path / f"table.{source}"
        if source in ("csv", "xlsx", "parquet"):
            getattr(rows, f"to_{source}".replace("xlsx", "excel"))(path, index=False)
            return jaxnn.read_table(path, expected=schema)
        converters = {"polars": pl.from_pandas, "array": np.asarray, "pandas": pd.DataFrame}
        data = converters[source](rows) if source in converters else rows.to_dict("list")
        return as_table(data, ReadOptions(), schema)

    trained = read_rows(frame)
    assert [dtype for *_, dtype in COLUMNS.values()] == list(trained.kinds.values())[: len(COLUMNS)]
    schema = TableSchema(
        kinds=trained.kinds,
        has_header=trained.has_header,
        layouts=[trained.order],
        decimal=trained.decimal,
    )
    step = 5 if source in ("xlsx", "parquet") else 1  # each of these reads starts a process
    for rows in slice(None), *(slice(k, k + 1) for k in range(2, 12, step)):
        table = read_rows(frame[rows], schema)
        for name, values in trained.columns.items():
            np.testing.assert_array_equal(table.columns[name], values[rows], name, strict=True)


@pytest.mark.parametrize(
    "pattern",
    ["%d.%m.%Y %H:%M:%S.%f", "%m/%d/%y %I:%M:%S.%f %p", "%a, %d %B %Y %H:%M:%S.%f %z"],
)
def test_formatted_times_match_the_standard_library(pattern):
    rng = np.random.default_rng(2)
    zones = [datetime.timezone(datetime.timedelta(minutes=k)) for k in (-570, 0, 345)]
    times = [
        datetime.datetime.fromtimestamp(seconds, zones[k % 3] if "%z" in pattern else datetime.UTC)
        for k, seconds in enumerate(rng.uniform(0, 2e9, 300))
    ]
    expected = [time.astimezone(datetime.UTC).replace(tzinfo=None) for time in times]
    assert read_cells([format(time, pattern) for time in times]).columns["a"].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["2020-12-31 24:00", "2020-12-31 23:00"], {}, "2021-01-01"),
        (["9999-12-31", "2020-01-01"], {}, "9999-12-31"),
        (["13/03/55", "14/03/84"], {}, "1955-03-13"),
        (["13-Mar-55", "14-Mar-84", "1-May-03"], {}, "1955-03-13"),
        (["13/03/55", "14/03/26"], {"first_year": 2000}, "2055-03-13"),
        ([20220131, 20220201], {"date_order": "ymd"}, "2022-01-31"),
        (["20220131", "NA"], {"date_order": "ymd"}, "2022-01-31"),
        (pd.period_range("2020-04", periods=2, freq="Q"), {}, "2020-04-01"),
    ],
)
def test_time_is_parsed_in_training_and_as_single_row_at_prediction(cells, options, expected):
    table = read_cells(cells, **options)
    assert table.columns["a"][0] == np.datetime64(expected)
    assert read_cells(cells[:1], table.kinds["a"]).columns["a"][0] == np.datetime64(expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/03/55", "14/03/60"], "century.*first_year"),
        (["13/03/99", "14/03/26", "15/03/45"], "century.*first_year"),
        (["2020-01-01 10:00Z", "2020-01-01 11:00"], "with a time zone"),
        (["2020-01-01 24:30", "2020-01-01 11:00", "2020-01-02"], "Row 1"),
        (["12 mm", "14 mm", "15"], "'15' is not a number in mm"),
        (["12 m", "14 m", "5m30"], "'5m30' is not a number in m"),
        (["45:10", "31:07", "45"], "'45' is not a duration"),
        ([*range(100, 130), *(f"1,{k},000" for k in range(10, 99))], "Row 31"),
        (["120", "140", "10²"], "Row 3"),
    ],
)
def test_ambiguous_or_inconsistent_cells_raise(cells, message):
    with pytest.raises(InputError, match=message):
        read_cells(cells)


NAIVE = pd.date_range("2023-06-01", periods=3, freq="h")


@pytest.mark.parametrize(
    ("trained", "cells"),
    [
        (NAIVE.tz_localize("America/Denver"), NAIVE),
        (NAIVE.tz_localize("America/Denver"), ["2023-06-01 10:00"]),
        (NAIVE, NAIVE.tz_localize("America/Denver")),
        (NAIVE, ["2023-06-01 10:00+02:00"]),
        (NAIVE, ["13/02/2023", "01/02/2023"]),
        (NAIVE, ["13-Feb-55"]),
        (NAIVE, [1.7e9]),
        (["26:00:00"], ["25:30"]),
        (["25:31"], pd.to_timedelta(["25:31:00"])),
    ],
)
def test_cells_that_contradict_training_raise(trained, cells):
    with pytest.raises(InputError, match="in training"):
        read_cells(cells, read_cells(trained).kinds["a"])


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["15:00", "45:10", "1:02:03"], [900, 2710, 3723]),
        (["1:10.5", "-0:30"], [70.5, -30]),
        (["26:00:00", "2 days 01:00:00", "-1 days +23:00:00"], [93_600, 176_400, -3600]),
    ],
)
def test_text_durations_are_seconds(cells, seconds):
    assert read_cells(cells).columns["a"].tolist() == seconds


def test_saved_model_keeps_zone_century_and_duration_format(tmp_path, rng):
    data = {name: make_cells(name, rng, 60) for name in ("zoned", "born", "laps")}
    model = jaxnn.fit(data, rng.normal(size=60), recipe="lm", epochs=1, keep=list(data))
    jaxnn.save(tmp_path / "model.npz", model)
    assert jaxnn.load(tmp_path / "model.npz").expected.kinds == {
        name: COLUMNS[name][2] for name in data
    }


def test_summary_label_does_not_make_a_category(read_text):
    table = read_text("run,a,y\n1,20.5,3.25\n2,21.5,4.5\n3,19.25,2.75\nTotal,61.25,10.5\n")
    assert table.columns["run"].tolist() == [1, 2, 3]


def test_parquet_keeps_periods_and_named_range_index(tmp_path):
    months = pd.PeriodIndex(["2020-01", None], freq="M")
    frame = pd.DataFrame({"month": months}, index=pd.RangeIndex(2001, 2003, name="year"))
    frame.to_parquet(tmp_path / "table.parquet")
    table = jaxnn.read_table(tmp_path / "table.parquet")
    assert table.columns["month"].tolist() == [datetime.datetime(2020, 1, 1), None]
    assert table.columns["year"].tolist() == [2001, 2002]


def test_parquet_int96_timestamp_does_not_overflow(tmp_path):
    times = np.array(["9999-12-31"], "M8[us]")
    pa.parquet.write_table(pa.table({"a": times}), tmp_path / "table.parquet", flavor="spark")
    assert jaxnn.read_table(tmp_path / "table.parquet").columns["a"] == times


@pytest.mark.parametrize("dtype", [pl.Object, pl.Int128, pl.UInt128, pl.Decimal])
def test_polars_numbers_of_any_type_are_numbers(dtype):
    assert read_cells(pl.Series([3, 40], dtype=dtype)).columns["a"].tolist() == [3, 40]


@pytest.mark.parametrize(
    "options",
    [{"sep": ";"}, {"sheet": "a"}, {"encoding": "ascii"}, {"skip": (2,)}, {"header": False}],
)
def test_file_option_with_frame_raises(options):
    with pytest.raises(InputError, match=f"{next(iter(options))}=.* applies to .* not to frames"):
        read_cells([1, 2], **options)


@pytest.mark.parametrize("options", [{"encoding": "hex"}, {"encoding": "x"}, {"first_year": 0}])
def test_invalid_read_option_raises(options):
    with pytest.raises(InputError, match=next(iter(options))):
        ReadOptions(**options)


def test_many_names_are_deduplicated_and_matched_in_linear_time():
    names = deduplicate_names(["v"] * 20_000)
    assert names[-1] == "v (20000)"
    assert list(match_required_names(map(str.upper, names), names).values()) == names


def test_one_column_cannot_match_two_required_names():
    with pytest.raises(InputError, match="needs the column A"):
        match_required_names(["a", "A"], ["a"])


@pytest.mark.parametrize("cell", ["1" * 10**6 + "x", "1" * 10**6 + " 1x", "1,111" * 10**5], ids=len)
def test_long_cell_is_classified_in_linear_time(cell):
    assert read_cells([cell, "oak"]).kinds["a"].name == "category"


def test_category_keeps_leading_zeros_when_sample_has_only_numbers(tmp_path):
    codes = ["07", "01"] * 20_000 + ["oak", "ash", "elm"] + ["07"] * 100
    path = tmp_path / "table.csv"
    path.write_text("code,y\n" + "".join(f"{code},{row % 7}.5\n" for row, code in enumerate(codes)))
    assert jaxnn.read_table(path).columns["code"].tolist() == codes


def test_zoned_time_is_accepted_after_numpy_times_and_rejected_after_naive_frame():
    hours = np.arange(30)
    data = {"t": np.datetime64("2024-01-01T00", "s") + hours.astype("m8[h]"), "y": np.sin(hours)}
    options = {"recipe": "lm", "hidden": [2], "epochs": 2, "time": "none"}
    zoned = {"t": ["2024-01-01T18:00+09:00"]}

    model = jaxnn.fit(data, **options)
    assert model.raw(zoned) == model.raw({"t": ["2024-01-01 09:00"]})
    with pytest.raises(jaxnn.InputError, match="without a time zone"):
        jaxnn.fit(pd.DataFrame(data), **options).raw(zoned)
