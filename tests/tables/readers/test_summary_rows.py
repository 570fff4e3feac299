import itertools

import numpy as np
import pandas as pd
import pytest

from jaxnn.tables.readers.summary_rows import find_summary_rows


def make_frame(count=40, seed=0):
    rng = np.random.default_rng(seed)
    x1 = rng.uniform(1, 9, count).round(2)
    x2 = rng.uniform(10, 90, count).round(1)
    y = (2 * x1 + x2 / 10 + rng.normal(0, 0.1, count)).round(2)
    return pd.DataFrame({"c": rng.choice(["u", "v"], count), "a": x1, "b": x2, "y": y})


def format_summary(frame, statistic, label):
    return (
        ",".join([label, *(f"{value:.2f}" for value in frame[["a", "b", "y"]].agg(statistic))])
        + "\n"
    )


def to_csv(frame, header=True):
    return frame.to_csv(index=False, header=header)


@pytest.mark.parametrize("label", ["Total", "Average", "# 2 oil", "Summe"])
def test_data_rows_with_summary_labels_are_kept(read_text, label):
    frame = make_frame()
    frame.loc[[0, 17, 36, 39], "c"] = label
    assert read_text(to_csv(frame)).columns["c"].tolist() == frame.c.tolist()


@pytest.mark.parametrize("count", [12, 40, 7000])
@pytest.mark.parametrize(
    "statistics",
    [
        ["sum"],
        ["mean"],
        ["median"],
        ["min", "max", "std"],
        ["mean", "std", "sem"],
        ["count", "mean", "std", "sum"],
    ],
)
def test_trailing_statistics_are_skipped_with_any_label(read_text, statistics, count):
    frame = make_frame(count)
    text = to_csv(frame) + "".join(
        format_summary(frame, statistic, f"合計{k}") for k, statistic in enumerate(statistics)
    )
    table = read_text(text)
    assert table.columns["y"].tolist() == frame.y.tolist()
    assert f"totals=False keeps them): {count + 2}" in table.notes[0]
    assert len(read_text(text, totals=False)) == count + len(statistics)


@pytest.mark.parametrize(("group_size", "group_count"), [(3, 8), (20, 2), (3000, 3)])
@pytest.mark.parametrize("statistic", ["sum", "mean"])
def test_subtotals_and_grand_total_are_skipped(read_text, group_size, group_count, statistic):
    group_size = min(group_size, 200) if statistic == "mean" else group_size
    frames = [make_frame(group_size, seed) for seed in range(group_count)]
    text = "c,a,b,y\n" + "".join(
        to_csv(frame, header=False) + format_summary(frame, statistic, "u") for frame in frames
    )
    assert (
        len(read_text(text + format_summary(pd.concat(frames), statistic, "all")))
        == group_size * group_count
    )


def test_total_followed_by_data_rows_is_skipped(read_text):
    first = make_frame(20)
    text = (
        to_csv(first) + format_summary(first, "sum", "") + to_csv(make_frame(15, 1), header=False)
    )
    assert len(read_text(text)) == 35


def test_total_with_empty_or_non_sum_cells_is_skipped(read_text):
    frame = make_frame()
    assert len(read_text(to_csv(frame) + f",,,{frame.y.sum():.2f}\n")) == 40
    assert len(read_text(to_csv(frame) + f"u,{frame.a.sum():.2f},12.3,{frame.y.sum():.2f}\n")) == 40


def test_tables_without_summaries_give_no_false_positives():
    steps = np.arange(1.0, 41)
    rng = np.random.default_rng(0)
    design = np.array([*itertools.product([150.0, 200], [1, 3], [10, 30]), [175, 2, 20]])
    tables = [
        [steps, 2.5 * steps, steps / 10],  # 3 = 1 + 2
        [np.array([0.0, 10, 20, 30, 40, 100]) * factor for factor in (1, 0.0523)],
        [2**steps / 10, 2**steps * 0.3],
        [*design.T, rng.normal(50, 5, 9).round(1)],  # ends with its centre point
        [np.repeat(rng.random(20), 2) for _ in range(4)],  # every row twice
        [np.minimum(steps, 30), np.minimum(steps**2, 900)],  # ends at its maximum
        [np.append(rng.integers(1, 6, 99), 5.0) for _ in range(20)],
    ]
    for _ in range(300):
        count = rng.integers(5, 60)
        width = rng.integers(1, 5)
        digits = rng.integers(0, 3)
        tables.append(list(rng.gamma(rng.uniform(0.3, 9), 3, (width, count)).round(digits)))
    assert [k for k, columns in enumerate(tables) if find_summary_rows(columns)] == []
