"""What a column is taken to hold, and that a value means the same wherever it comes from."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reading import kinds_of, read, specs_of, values_of

from linrank.errors import InputError
from linrank.features.columns import Categories, ColumnSpec
from linrank.features.spellings import text_of
from linrank.features.target import decide_target
from linrank.features.types import table_of
from linrank.io import frames
from linrank.io.sources import open_table

CATEGORY = [ColumnSpec("x", "category")]


@pytest.fixture
def column(tmp_path):
    """Writes a file whose column x has these cells."""

    def write(*cells, separator=";", name="x"):
        path = tmp_path / "log.csv"
        rows = [f'"{cell}"{separator}1\n' for cell in cells]
        path.write_text(f"{name}{separator}other\n" + "".join(rows), encoding="utf-8")
        return path

    return write


def requested(values, spec):
    return values_of(table_of([{"x": value} for value in values], [spec]))["x"]


def seconds(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (17, "17"),
        (17.0, "17"),
        (" 17.00 ", "17"),
        (Decimal("17.00"), "17"),
        (-0.0, "0"),
        ("007", "007"),
        (0.1, "0.1"),
        (1e-5, "1e-05"),
        (2**63 - 1, "9223372036854775807"),
        (True, "true"),
        ("FALSE", "false"),
        ("Truest", "Truest"),
        (date(2024, 1, 31), "2024-01-31"),
    ],
)
def test_a_value_is_one_category_from_every_source(tmp_path, value, text):
    frame = pd.DataFrame({"x": pd.Series([value, None], dtype=object), "y": 1})
    frame.to_parquet(tmp_path / "log.parquet")
    records = [{"x": value}, {"x": None}]
    sources = [frame, pl.DataFrame(records), pa.Table.from_pylist(records), records]
    sources += [frame.astype("category"), tmp_path / "log.parquet"]
    if text != "0":  # Text keeps the sign of -0.0.
        frame.to_csv(tmp_path / "log.csv")
        sources.append(tmp_path / "log.csv")
    if text not in ("0", "1e-05"):
        (tmp_path / "log.json").write_text("\n".join(json.dumps(r, default=str) for r in records))
        sources.append(tmp_path / "log.json")
    for source in sources:
        assert read(source, CATEGORY)["x"] == [text, ""], source
    assert requested([value, None], CATEGORY[0]) == [text, ""]


def test_a_column_may_mix_types():
    mixed = [17, "17", 17.0, 2**60 + 1, np.nan, True]
    for source in {"x": mixed}, pd.DataFrame({"x": mixed}):
        assert read(source, CATEGORY)["x"] == ["17", "17", "17", str(2**60 + 1), "", "true"]


def test_an_id_that_a_float_rounded_is_refused(column, tmp_path):
    (tmp_path / "log.json").write_text('{"x": 1}\n{"x": 1.2345678901234568e+17}')
    sources = [{"x": [1.0, 2.0**53]}, {"x": np.float32([1, 2**24])}, tmp_path / "log.json"]
    for source in [*sources, column(1, "1.23457E+17")]:
        with pytest.raises(InputError, match=r"(row 2|line [23]): .* too large to be an exact id"):
            read(source, CATEGORY)
    with pytest.raises(InputError, match="too large to be an exact id"):
        requested([2.0**53], CATEGORY[0])


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", ["1", "2", "n/a", "?"], "number"),
        ("x", ["1", "2", "3", "many"], "category"),
        ("x", ["007", "7"], "category"),
        ("x", [10**15, 10**15 + 1], "category"),
        ("movieId", [1, 2], "category"),
        ("user", [1, 2], "category"),
        ("C14", [1, 2], "number"),
        ("商品类目ID", [3727088, 538442], "category"),
        ("paid", [1, 2], "number"),
        ("created_at", [1_700_000_000_000], "time"),
        ("date", [20240131], "time"),
        ("x", ["a|b", "c"], "tags"),
        ("x", ["[27, 9]", "[]"], "tags"),
        ("x", ["1.2.3", "1.10.4"], "category"),
    ],
)
def test_kinds(column, name, cells, kind):
    assert kinds_of(column(*cells, name=name))[name] == kind


def test_numbered_categories_are_told_from_quantities():
    random = np.random.default_rng(0)
    ranks = random.zipf(1.1, 50_000)
    codes = {
        "dense": random.permutation(100)[ranks % 100],
        "scattered": random.permutation(3_000_000)[ranks % 3_000_000],
        "factorized": pd.factorize(ranks)[0],
    }
    assert set(kinds_of(codes).values()) == {"category"}
    prices = random.lognormal(8, 1, 2000).astype(int)
    quantities = {
        "day": np.arange(50_000) // 100,
        "count": random.lognormal(2, 2, 50_000).astype(int),
        "age": random.normal(40, 12, 50_000).clip(18).astype(int),
        "cents": prices[random.zipf(1.3, 50_000) % 2000],
    }
    assert set(kinds_of(quantities).values()) == {"number"}


def test_kinds_in_real_files(data):
    def named(name, kind):
        return [column for column, found in kinds_of(data / name).items() if found == kind]

    assert named("adult/adult.data", "number") == ["c0", "c2", "c4", "c10", "c11", "c12"]
    assert len(named("bank/bank-full.csv", "number")) == 7
    assert named("kuairec/item_categories.csv", "tags") == ["feat"]
    assert named("kuairec/kuairec_caption_category.csv", "tags") == ["topic_tag"]
    assert named("movielens-small/movies.csv", "tags") == ["genres"]
    assert next(iter(kinds_of(data / "open-bandit/men.csv.gz").items())) == ("timestamp", "time")


@pytest.mark.parametrize("sample_rows", [10, 1000])
def test_text_among_numbers_is_refused_wherever_it_stands(column, monkeypatch, sample_rows):
    monkeypatch.setattr(frames, "_SAMPLE_ROWS", sample_rows)
    with pytest.raises(InputError, match=r"line 52: column 'x' has 'about 3'.*`categorical`"):
        read(column(*range(50), "about 3"))


def test_a_column_that_starts_empty_is_judged_by_later_rows(column, monkeypatch):
    monkeypatch.setattr(frames, "_SAMPLE_ROWS", 10)
    assert read(column(*[""] * 50, 1.5))["x"] == [None] * 50 + [1.5]


def test_decimal_marks(column):
    assert read(column("1.234,5", "2.000", "1\u00a0234,5"))["x"] == [1234.5, 2000, 1234.5]
    assert read(column("1,234", "5", separator=","))["x"] == [1234, 5]
    with pytest.raises(InputError, match="line 2: column 'x' has '1,234'"):
        read(column("1,234", "5"))
    with pytest.raises(InputError, match="'1,5'"):
        read(column("1,5", "2.5"))


def test_a_later_file_keeps_the_decimal_mark_unless_it_shows_another(column):
    spec = specs_of(column("1,5"))["x"]
    assert read(column("1,234"), [spec])["x"] == [1.234]
    assert read(column("1.234"), [spec])["x"] == [1234]
    assert read(column("1.25"), [spec])["x"] == [1.25]
    assert read(column("1.234", separator=","), [spec])["x"] == [1.234]
    assert requested(["1,5", "1.5", 2], spec) == [1.5, 1.5, 2]


def test_labels_may_have_decimal_commas(column):
    spec = open_table(column("4,5", "3")).infer("x", "category")
    assert read(column("4,5", "3,0"), [spec])["x"] == ["4.5", "3"]


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31 21:30:00",
        "2024-01-31T21:30",
        "2024-01-31T21:30:00.000Z",
        "2024-02-01T05:30:00+08:00",
        "2024-01-31 21:30:00 UTC",
        "31/01/2024 21:30",
        "1/31/2024 9:30 PM",
        "1/31/24 21:30",
        "31.01.2024 21:30:00",
        "2024/1/31 21:30",
        "2024年1月31日 21:30",
        "31 Jan 2024 21:30",
        "January 31, 2024 21:30",
        "1706736600",
        "1706736600000",
    ],
)
def test_date_spellings(column, text):
    path = column(text, name="time")
    spec = specs_of(path)["time"]
    assert read(path)["time"] == [seconds(2024, 1, 31, 21, 30)]
    assert values_of(table_of([{"time": text}], [spec]))["time"] == [seconds(2024, 1, 31, 21, 30)]


def test_the_order_of_day_and_month_is_never_guessed(column, monkeypatch):
    with pytest.raises(InputError, match="whether the day or the month comes first"):
        read(column("01/02/2024", "02/02/2024"))
    monkeypatch.setattr(frames, "_SAMPLE_ROWS", 10)
    path = column(*["01/02/2024"] * 50, "13/02/2024")
    spec = specs_of(path)["x"]
    assert read(path)["x"][0] == seconds(2024, 2, 1)
    assert read(column("03/04/2024"), [spec])["x"] == [seconds(2024, 4, 3)]
    assert read(column("03/04/2024", "03/14/2024"), [spec])["x"][0] == seconds(2024, 3, 4)
    assert read(column("2024-03-04"), [spec])["x"] == [seconds(2024, 3, 4)]
    assert requested(["03/04/2024", "2024-04-03"], spec) == [seconds(2024, 4, 3)] * 2
    with pytest.raises(InputError, match="a spreadsheet's day number"):
        read(column("45322"), [spec])


def test_a_spreadsheets_day_numbers_are_remarked_on(column, caplog):
    assert kinds_of(column(45322, 45323, name="order_date"))["order_date"] == "number"
    assert "'order_date' is read as numbers, but looks like a spreadsheet's" in caplog.text


def test_compact_dates(column):
    spec = specs_of(column("20240131", name="date"))["date"]
    assert read({"date": [20240201]}, [spec])["date"] == [seconds(2024, 2, 1)]
    assert table_of([{"date": 20240201}], [spec])["date"].cell(0) == seconds(2024, 2, 1)


def test_tags_from_text_and_from_lists():
    spec = ColumnSpec("x", "tags")
    for cells in ["27|9", ""], ["[27, 9]", "[]"], ["['27', '9']", None], [[27, 9.0, 27], []]:
        assert read({"x": cells}, [spec])["x"] == requested(cells, spec) == [["27", "9"], [""]]
    with pytest.raises(InputError, match="limit of 10,000 tags"):
        requested([list(range(10_001))], spec)


def labels(*values):
    return Categories.of(text_of(values))


PAIRS = [(0, 1), (-1, "+1"), (False, True), ("FALSE", "True"), ("no", "Yes"), (0.0, 1.0)]


@pytest.mark.parametrize(("no", "yes"), PAIRS)
def test_spellings_of_a_binary_label(no, yes):
    target = decide_target("y", labels(yes, no))
    assert target.task == "binary"
    for other_no, other_yes in PAIRS:
        assert target.encode(labels(other_yes, other_no)).tolist() == [1, 0]


@pytest.mark.parametrize("bad", ["maybe", 2, -1, "n/a", None])
def test_a_label_never_seen_in_training_is_refused(bad):
    with pytest.raises(InputError, match="row 3: column 'y' has"):
        decide_target("y", labels(0, 1)).encode(labels(0, 1, bad))


def test_a_stray_label_makes_no_class():
    assert decide_target("y", labels("yes", "no", "n/a")).classes == ["no", "yes"]
    with pytest.raises(InputError, match="has numbers for labels, but also 'oops'"):
        decide_target("y", labels(0, 1, "oops"))


@pytest.mark.parametrize("odd", [0, -7, 2**63 - 1, -(2**63), 2**63, True])
def test_many_integers_are_spelled_as_each_is_alone(odd):
    values = [odd, *range(95, 125)]
    column = Categories.of(text_of(values))
    assert list(map(column.cell, range(len(values)))) == [str(each).lower() for each in values]
