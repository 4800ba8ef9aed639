"""Each container, written by its own library, holds the rows that were put in."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet
import pytest
import xlsxwriter
from reading import read

from linrank import Ranker
from linrank.errors import InputError
from linrank.io import containers, json_lines, lines
from linrank.io.sources import open_table

ROWS = {
    "user_id": ["007", "7", "17"] * 20,
    "city": ["Oslo", "北京市", "Bern"] * 20,
    "price": [1.5, None, 1200.25] * 20,
}
RECORDS = pa.table(ROWS).to_pylist()
CSV = ("user_id,city,price\n" + "007,Oslo,1.5\n7,北京市,\n17,Bern,1200.25\n" * 20).encode()


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(mode, **members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def saved(write, rows=ROWS, **options):
    write(pa.table(rows), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def workbook(*rows):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"default_date_format": "d/m/yy"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    return buffer.getvalue()


PACKED = {
    "bz2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zstd": pa.compress(CSV, "zstd", asbytes=True),
    "zstd in two frames": b"".join(pa.compress(x, "zstd", True) for x in (CSV[:99], CSV[99:])),
    "lz4": pa.compress(CSV, "lz4", asbytes=True),
    "zip": zipped(**{"README.txt": "Clicks", "a/log.csv": CSV, "__MACOSX/a/._log.csv": "x"}),
    "zip of gzip": zipped(log=gzip.compress(CSV)),
    "tar.gz": tarred("w:gz", README=b"Clicks", **{"./log.csv": CSV}),
    "tar.xz": tarred("w:xz", log=CSV),
    "feather": saved(pyarrow.feather.write_feather, chunksize=7),
    "orc": saved(pyarrow.orc.write_table),
    "zipped parquet": zipped(log=saved(pyarrow.parquet.write_table)),
    "JSON array": json.dumps(RECORDS).encode(),
    "indented JSON, gzipped": gzip.compress(json.dumps(RECORDS, indent=2).encode()),
    "xlsx": workbook(["Clicks in March"], [], ROWS, *zip(*ROWS.values(), strict=True)),
}


@pytest.mark.parametrize("form", PACKED)
def test_a_container_holds_its_rows(write, small_pieces, form):
    assert read(write(PACKED[form], "log")) == ROWS


@pytest.mark.parametrize("form", PACKED)
def test_a_container_that_was_cut_short_is_refused(write, form):
    with pytest.raises(InputError, match=r"cannot be read|not a whole"):
        read(write(PACKED[form][: len(PACKED[form]) * 3 // 4], "log"))


def test_a_workbook_has_dates_and_row_numbers(write):
    day = datetime(2024, 2, 1, 9, 30)
    found = read(write(workbook(["at", "n"], [day, 3])))
    assert found == {"at": [day.replace(tzinfo=UTC).timestamp()], "n": [3]}
    with pytest.raises(InputError, match="line 104: column 'n' has 'many'"):
        read(write(workbook([], [], ["x", "n"], *(["a", n] for n in range(100)), ["b", "many"])))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped(users=CSV, items=CSV), r"zip archive of 2 data files \(users, items\)"),
        (zipped(**{"content.xml": "<a/>"}), "an OpenDocument file"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(CSV)))), "packed over 3 times"),
        (pickle.dumps(ROWS), "a Python pickle"),
        (gzip.compress(b"Obj\x01\x04\x14avro.codec"), "an Avro file"),
        (b'{"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}', "one JSON object"),
        (b"1 |user u9 |item i10\n-1 |user u6 |item i5\n", "Vowpal Wabbit"),
        (b"1 2.0 'first|f height:1.5 red\n0 | price:.23 age:.05\n", "Vowpal Wabbit"),
        (b"0 user_9:1 item_1:1\n1 user_2:1 item_6:1\n", "Vowpal Wabbit"),
    ],
    ids=range(9),
)
def test_what_is_not_read_is_named(write, content, cause):
    with pytest.raises(InputError, match=cause):
        read(write(content))


@pytest.mark.parametrize(
    "text", ["1 | a | b\n0 | c | d\n", "1|Toy Story|x\n", "1,09:30:00,10:15\n"]
)
def test_tables_that_resemble_other_formats(write, text):
    assert list(read(write(text))) == ["c0", "c1", "c2"]


@pytest.mark.parametrize("pack", [lzma.compress, lambda data: zipped(log=data)])
def test_unpacking_is_bounded(write, monkeypatch, pack):
    monkeypatch.setattr(containers, "FREE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="limit of 500 times its size"):
        read(write(pack(b"a,b\n" + b"1,1\n" * 1_000_000)))


def test_a_json_array_is_bounded(write, monkeypatch):
    monkeypatch.setattr(json_lines, "MAX_ARRAY_BYTES", 1000)
    with pytest.raises(InputError, match=r"limit of .* for a JSON array"):
        read(write(PACKED["JSON array"]))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "last",
    [{}, {"b": "x}, {y"}, {"b": "x},"}, {"late": 1}, {"b": None}, {"c": {"d": 1}}, {"a": "7"}],
)
def test_a_long_json_array_holds_what_python_reads(write, indent, last):
    records = [{"a": n % 9, "b": f'b"{n % 5}'} for n in range(4000)]
    records.append(records[0] | last)
    flat = [*records[:-1], records[0] | {"c.d": 1}] if "c" in last else records
    text = json.dumps(records, indent=indent)
    assert read(write(text)) == read(flat)
    with pytest.raises(InputError, match="not a whole JSON array"):
        read(write(text[: text.rfind("{", 0, -100)]))


def test_a_file_that_was_sampled_is_read_whole_each_time(write, monkeypatch):
    monkeypatch.setattr(lines, "PIECE_BYTES", 50_000)
    raw = open_table(write("a,b\n" + "".join(f"{n},{n % 3}\n" for n in range(90_000))))
    specs = [raw.infer(name, "number") for name in "ab"]
    first, second, narrow = raw.read(specs), raw.read(specs), raw.read(specs[:1])
    for table in first, second, narrow:
        assert table["a"].values.tolist() == list(range(90_000))


NESTED = [
    {"y": 1, "style": {"size": "S", "box": {"kg": 1.5}}, "cast": [{"name": "A"}, {"name": "B"}]},
    {"y": 0, "style": None, "cast": []},
    {"y": 1, "style": {"size": "M"}, "cast": [{"name": "B"}]},
] * 4


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(json.dumps, NESTED)),
        json.dumps(NESTED),
        saved(pyarrow.parquet.write_table, pa.Table.from_pylist(NESTED)),
    ],
    ids=["lines", "array", "parquet"],
)
def test_objects_are_flattened(write, content):
    path = write(content)
    assert read(path) == {
        "y": [1, 0, 1] * 4,
        "style.size": ["S", "", "M"] * 4,
        "style.box.kg": [1.5, None, None] * 4,
        "cast.name": [["A", "B"], [""], ["B"]] * 4,
    }
    ranker = Ranker("lr", label="y", ignore=["style"], holdout=0).fit(path)
    assert ranker.model.schema.features == ["cast.name"]


def test_maps_and_late_fields_are_reported(write, small_pieces, caplog):
    records = [{"a": {"b": 1}, "words": {f"w{n}": 1 for n in range(101)}}] * 9
    records.append({"a": {"b": 2, "c": 3}})
    assert read(write("\n".join(map(json.dumps, records)))) == {"a.b": [1] * 9 + [2]}
    assert "'words' is left out" in caplog.text
    assert "line 10 has the key 'a.c'" in caplog.text


def test_a_long_json_array_keeps_a_late_key_however_it_is_spaced(write):
    records = [{"user": "a long name" * 3}] * 3000 + [{"user": "u", "promo": "x"}]
    assert read(write(json.dumps(records, separators=(", ", " : "))))["promo"][-1] == "x"
