"""A value means the same in every source, and each row of a source is read once."""

import io
import os
import signal
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from shop import ROLES, make_shop

from linrank import InputError, LinrankError, Ranker

LOG, USERS, ITEMS = make_shop(600)
QUICK = ["--label", "click", "--model", "lr", "--holdout", 0]
MOMENTS = [datetime(2024, 1, 26, hour, 30, tzinfo=timezone(timedelta(hours=2))) for hour in (3, 12)]
UUIDS, DECIMALS = [UUID(int=7), UUID(int=2**100)], [Decimal("0E-9"), Decimal("5.000000000")]


@pytest.mark.parametrize(
    ("option", "texts", "values", "dtype"),
    [
        ("categorical", list(map(str, UUIDS)), UUIDS, pa.uuid()),
        ("tags", list(map(str, UUIDS)), [[each] for each in UUIDS], pa.list_(pa.uuid())),
        ("categorical", ["0", "5"], DECIMALS, pa.decimal128(20, 9)),
        ("categorical", ["0", "5"], DECIMALS, pa.decimal256(50, 9)),
        ("numeric", ["0", "5"], DECIMALS, pa.decimal256(50, 9)),
        (
            "timestamps",
            [f"{m:%d/%m/%Y %H:%M:%S}+02:00" for m in MOMENTS],
            MOMENTS,
            pa.timestamp("us", "+05:30"),
        ),
        (
            "timestamps",
            [f"{m:%Y-%m-%d %H:%M}+0200" for m in MOMENTS],
            MOMENTS,
            pa.timestamp("ns", "GMT+8"),
        ),
    ],
)
def test_a_value_means_the_same_everywhere(option, texts, values, dtype, tmp_path):
    ranker = Ranker("lr", label="y", holdout=0, **{option: "x"})
    expected = ranker.fit({"x": texts * 20, "y": [0, 1] * 20}).predict({"x": texts})
    assert expected[0] < 0.2 < 0.8 < expected[1]
    uuids = pa.array([each.bytes for each in UUIDS], pa.uuid())  # PyArrow 18 takes only bytes.
    if option == "tags":
        column = pa.ListArray.from_arrays([0, 1, 2], uuids)
    else:
        column = uuids if dtype == uuids.type else pa.array(values, dtype)
    unused = pa.array(DECIMALS, pa.decimal256(50, 9)), pa.array([0, 1], pa.timestamp("s", "GMT+8"))
    table = pa.table([column, *unused], ["x", "amount", "at"])
    pq.write_table(table, tmp_path / "rows")
    requests = ([{"x": each} for each in cells] for cells in (texts, values))
    for rows in table, tmp_path / "rows", {"x": values}, *requests:
        assert_allclose(ranker.predict(rows), expected)


def test_a_pandas_column_may_have_a_fixed_offset():
    import pandas as pd

    log = pd.DataFrame(
        {"at": pd.to_datetime(["2024-01-26 00:10+05:30", "2024-01-26 09:10+05:30"] * 20)}
    )
    ranker = Ranker("lr", label="y", holdout=0).fit(log.assign(y=[0, 1] * 20))
    assert ranker.predict(
        [{"at": "2024-01-25 18:40"}, {"at": "2024-01-26 03:40"}]
    ).round().tolist() == [0, 1]


@pytest.mark.parametrize("text", ["a,b\nx,1\n,\n\nz,2\n", "a\nx\n\nz\n", 'a\nx\n""\nz\n'])
def test_a_row_of_empty_cells_keeps_its_place(text, tmp_path):
    ranker = Ranker("lr", label="y").fit({"a": ["x", "z"] * 30, "y": [0, 1] * 30})
    (tmp_path / "rows.csv").write_text(text)
    expected = ranker.predict([{"a": "x"}, {"a": None}, {"a": "z"}])
    assert_allclose(ranker.predict(tmp_path / "rows.csv"), expected)


def test_kept_columns_come_through_as_text(linrank_command, monkeypatch):
    from linrank.io import tables

    ids = ["007", "=1+1", "17.0", "-5", *map(str, range(596))]
    LOG.with_columns(row=pl.Series(ids)).write_csv("log.csv")
    linrank_command("train", "log.csv", *QUICK, "--ignore", "row", "-o", "m")
    monkeypatch.setattr(tables, "CHUNK_CELLS", 500)
    plain, kept = (
        pl.read_csv(
            io.StringIO(linrank_command("predict", "m", "log.csv", *words).out), infer_schema=False
        )
        for words in ([], ["--keep", "ROW,user", "--keep", "item"])
    )
    assert kept.equals(
        plain.select(row=pl.Series(ids).replace("=1+1", "'=1+1"))
        .hstack(LOG[["user", "item"]])
        .hstack(plain)
    )
    assert (
        "no column 'nope'"
        in linrank_command("predict", "m", "log.csv", "--keep", "nope", fails=True).err
    )


@pytest.mark.parametrize("named", ["logs", "logs/*.csv", "**/a.*"])
def test_no_output_goes_over_an_input(named, linrank_command, tmp_path):
    (tmp_path / "logs").mkdir()
    LOG.write_csv("logs/a.csv")
    linrank_command("train", named, *QUICK, "-o", "m")
    for words in (
        ["train", named, *QUICK, "-o"],
        ["update", "m", named, "-o"],
        ["predict", "m", named, "-o"],
        ["evaluate", "m", named, "--report"],
    ):
        assert "is an input" in linrank_command(*words, "logs/a.csv", fails=True).err
    assert pl.read_csv("logs/a.csv").equals(LOG)


@pytest.mark.parametrize(
    ("mark", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
@pytest.mark.parametrize("named", ["", "data", "data/*.parquet"])
def test_a_lake_table_is_not_read_with_its_deleted_rows(mark, kind, named, tmp_path):
    for path in tmp_path / mark, tmp_path / "data" / "part-0.parquet":
        path.parent.mkdir()
        LOG.write_parquet(path)
    with pytest.raises(InputError, match=f"{kind}.* table"):
        Ranker("lr", **ROLES).fit(tmp_path / named)


def test_a_file_that_is_named_twice_is_learnt_once(tmp_path):
    LOG.write_csv(tmp_path / "a.csv")
    (tmp_path / "link.csv").symlink_to(tmp_path / "a.csv")
    assert Ranker("lr", **ROLES).fit([tmp_path, tmp_path / "a.csv"]).report["rows"] == len(LOG)


def test_side_tables_are_joined_or_stacked(linrank_command):
    import linrank

    LOG.write_csv("log.csv")
    ITEMS[["item", "title"]].write_csv("titles.csv")
    ITEMS[["item", "brand"]][:10].write_csv("brands-1.csv")
    ITEMS[["brand", "item"]][10:].reverse().write_csv("brands-2.csv")
    words = ["train", "log.csv", *QUICK, "--item", "item", "--ignore", "ts", "-o", "m"]
    words += ["--items", "titles.csv", "--items", "brands-1.csv", "--items", "brands-2.csv"]
    linrank_command(*words)
    whole = Ranker("lr", label="click", item="item", ignore="ts", holdout=0).fit(
        LOG, items=ITEMS.drop("tags")
    )
    request = {"user": "u1", "device": "phone"}
    ours, expected = (each.rank(None, context=request) for each in (linrank.load("m"), whole))
    assert [(e.item, e.shown) for e in ours] == [(e.item, e.shown) for e in expected]
    ITEMS.write_csv("all.csv")
    assert "two tables have title" in linrank_command(*words, "--items", "all.csv", fails=True).err


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_what_to_do(tmp_path):
    LOG.write_csv(tmp_path / "log.csv")
    ranker = Ranker("lr", **ROLES).fit(tmp_path / "log.csv")
    expected = ranker.predict(LOG[:3])
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            ranker.predict(tmp_path / "log.csv")
        except LinrankError as error:
            os._exit(
                int(
                    "spawn" not in str(error)
                    or not np.allclose(ranker.predict(LOG[:3].to_dicts()), expected)
                )
            )
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_one_rows_spelling_never_changes_anothers_value(tmp_path):
    days = [f"{day}/02/2024 10:00" for day in ("04", "13")]
    (tmp_path / "log.csv").write_text("at,y\n" + f"{days[0]},1\n{days[1]},0\n" * 30)
    ranker = Ranker("lr", label="y").fit(tmp_path / "log.csv")
    with pytest.raises(InputError, match="01/26/2024"):
        ranker.predict([{"at": days[0]}, {"at": "01/26/2024 10:00"}])
    for text in "20240204T100000Z", "2024-02-04T10", "2024-02-04T10:00:00,5":
        for rows in [{"at": text}], {"at": [text]}:
            assert ranker.predict(rows) == ranker.predict({"at": days[0]})
