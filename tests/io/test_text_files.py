"""Files as people save them: each reads as its clean twin does, or is refused at its line."""

import csv
import gzip
import io
import json

import chardet
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reading import read, values_of

from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Schema
from linrank.io import delimited, lines
from linrank.io.sources import listed_ids, open_table

IS_OLD_CHARDET = int(chardet.__version__.split(".")[0]) < 7
REFUSED_BY_OLD_CHARDET = pytest.mark.xfail(IS_OLD_CHARDET, reason="chardet 5", raises=InputError)
MISREAD_BY_OLD_CHARDET = pytest.mark.xfail(IS_OLD_CHARDET, reason="chardet 5 lacks it")
HEAD = "user_id,city,price,click\n"
BODY = '007,"Washington, DC",1.5,1\n7,北京市,,0\n17,Oslo,1200.25,1\n'
CLEAN = HEAD + BODY
TWIN = {
    "user_id": ["007", "7", "17"],
    "city": ["Washington, DC", "北京市", "Oslo"],
    "price": [1.5, None, 1200.25],
    "click": [1, 0, 1],
}
CATEGORIES = [ColumnSpec(name, "category") for name in "abc"]


def respelled(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(csv.reader(CLEAN.splitlines()))
    return text.getvalue()


SAVED = {
    "clean": CLEAN,
    "semicolons": respelled(delimiter=";"),
    "tabs": respelled(delimiter="\t"),
    "Ctrl-A": respelled(delimiter="\x01"),
    "double colons": respelled(delimiter="\t").replace("\t", "::"),
    "bars": respelled(delimiter="|"),
    "all quoted": respelled(quoting=csv.QUOTE_ALL),
    "decimal commas": respelled(delimiter=";").replace("1.5", "1,5").replace("1200.", "1.200,"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "space after the separator": CLEAN.replace(",", ", ").replace(",  DC", ", DC"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": respelled(delimiter="\t").encode("utf-16"),
    "GBK": CLEAN.encode("gbk"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Clicks in March\n\n" + CLEAN,
    "padded title": "Clicks in March,,,\nExported,2024,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + respelled(delimiter=";"),
    "blank rows": "\n" + CLEAN.replace("0\n", "0\n\n   \n") + "\n",
    "rows of separators": CLEAN + ",,,\n,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEAD + BODY.replace("\n", ",\n"),
    "header again": CLEAN.replace("0\n", "0\n" + HEAD),
    "index column": "," + HEAD + "".join(f"{n},{x}\n" for n, x in enumerate(BODY.splitlines())),
    "n/a": CLEAN.replace(",,", ",n/a,"),
    "question mark": CLEAN.replace(",,", ", ?,"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_reads_as_its_clean_twin(write, form, request):
    if form == "GBK":
        request.applymarker(REFUSED_BY_OLD_CHARDET)
    assert read(write(SAVED[form])) == TWIN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
def test_text_far_down_a_file_is_decoded(write, small_pieces, encoding):
    cities = ["Oslo"] * 50 + ["北京市上海市"] * 50
    text = "a,b\n" + "".join(f"{city},1\n" for city in cities)
    assert read(write(text.encode(encoding)))["a"] == cities


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gbk", ["北京市", "上海市", "广州市"]),
        ("gbk", ["男", "女"] * 20 + ["王喆", "—", "阿·卜"]),
        ("big5", ["我們的故事", "台北的天空", "這是一個好地方"]),
        ("euc-kr", ["서울특별시", "우리들의 이야기", "행복한 사람"]),
        pytest.param(
            "shift_jis",
            ["これは日本の映画です", "ありがとう", "東京の夜"],
            marks=REFUSED_BY_OLD_CHARDET,
        ),
        pytest.param(
            "cp1250", ["Książka", "Ręcznik", "Żelazko", "Świeca"], marks=MISREAD_BY_OLD_CHARDET
        ),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1252", ["Ação", "Ficção", "Drama"]),
        ("cp1252", ["München", "Größe"]),
        ("cp1252", ["Café", "Tea"]),
        ("utf-8", ["GIF89a", "Café"]),
        ("utf-16", ["高雄", "😀"]),
    ],
)
def test_a_few_words_are_enough_to_tell_the_encoding(write, encoding, names):
    text = "a,b\n" + "".join(f"{name},1\n" for name in names * 30)
    assert read(write(text.encode(encoding)))["a"] == names * 30


@pytest.mark.parametrize("piece_bytes", [50, 1 << 20])
def test_a_line_in_another_encoding_is_refused(write, monkeypatch, piece_bytes):
    monkeypatch.setattr(lines, "PIECE_BYTES", piece_bytes)
    text = "a,b\n" + "北京,1\n" * 100
    with pytest.raises(InputError, match="line 102 is not in the file's encoding"):
        read(write(text.encode() + "Zürich,1\n".encode("cp1252")))


GOOD = "a,b,c\n\n" + 'x,"two\nlines",1\n' * 20  # 42 lines


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (b"x,y\n", "should have 3 cells, but has 2"),
        (b"x,y,1,z\n", "should have 3 cells, but has 4"),
        (b'x,"y,1\nx,y,1\n', "opens a quote that never closes"),
        (b'x,"y"z,1\n', "has a quote that does not end its cell"),
        (b"x,y,about 3\n", "column 'c' has 'about 3', which is no number"),
        (b"Total,,20\n", "is a row of totals"),
    ],
)
@pytest.mark.parametrize("piece_bytes", [50, 1 << 20])
def test_a_fault_is_refused_at_its_line(write, monkeypatch, last, cause, piece_bytes):
    monkeypatch.setattr(lines, "PIECE_BYTES", piece_bytes)
    with pytest.raises(InputError, match=f"log.csv, line 43:? {cause}"):
        read(write(GOOD.encode() + last), [*CATEGORIES[:2], ColumnSpec("c", "number")])


def test_rows_are_located_across_files(write, small_pieces):
    raw = open_table([write(GOOD, "1.csv"), write("Title\n" + GOOD, "2.csv")])
    places = [raw.locate(row).rpartition("/")[2] for row in (0, 19, 20, 39)]
    assert places == ["1.csv, line 3", "1.csv, line 41", "2.csv, line 4", "2.csv, line 42"]


def test_text_that_starts_as_zlib_does(write):
    assert read(write("a,b\nx^,1\n")) == {"a": ["x^"], "b": [1]}


def test_a_quote_within_a_cell_is_text(write):
    assert read(write('a,b\n5" screen,x\n7,y\n6" screen,z\n'))["a"] == [
        '5" screen',
        "7",
        '6" screen',
    ]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(*[st.text('xé ,;"\n\r', max_size=6)] * 2), max_size=25),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(write, small_pieces, rows, separator):
    rows = [("p", "q")] * 30 + rows
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([(1, b, c) for b, c in rows])
    found = read(write(text.getvalue()), CATEGORIES, names=list("abc"))
    for name, cells in zip("bc", zip(*rows, strict=True), strict=True):
        assert [x.replace("\r", "") for x in found[name]] == [
            x.strip().replace("\r", "") for x in cells
        ]


def test_a_file_with_no_header(write):
    criteo = write("0\t\t\t\t68fd1e64\t\n1\t5\t-1\t\t80e26c9b\t12345678\n0\t\t3\t2\t\tfb936136\n")
    found = read(criteo)
    assert list(found) == [f"c{number}" for number in range(6)]
    assert (found["c0"], found["c4"]) == ([0, 1, 0], ["68fd1e64", "80e26c9b", ""])
    assert read(write("p,x,s\ne,x,s\np,b,s\n"))["c0"] == ["p", "e", "p"]
    assert read(write("1 20 3.5\n2 21 4\n"))["c2"] == [3.5, 4]
    assert read(write(BODY), names=list(TWIN)) == TWIN
    assert read(write("u,c,p,y\n" + BODY), names=list(TWIN)) == TWIN


def test_a_headerless_file_one_column_short_lacks_the_label(write):
    schema = Schema({}, [], label="c1", header=["c0", "c1", "c2"], headerless=True)
    assert read(write("5,x\n6,y\n"), schema=schema) == {"c0": [5, 6], "c2": ["x", "y"]}
    with pytest.raises(InputError, match="has 4 columns, where the training file had 3"):
        open_table(write("5,1,x,x\n"), schema=schema)


def test_a_short_first_row_is_not_taken_for_a_title(write):
    with pytest.raises(InputError, match="line"):
        read(write("1,2\n" + "1,2,3,4,5\n" * 5))


def test_columns_may_be_reordered_extra_or_in_another_case(write):
    specs = [ColumnSpec("city", "category"), ColumnSpec("price", "number")]
    assert read(write("PRICE ,x,City\n2,y,3\n"), specs) == {"city": ["3"], "price": [2]}


def test_several_files_globs_and_folders(write, tmp_path):
    write("a;b\n1,5;x\n", "days/day_2.csv")
    write("B,A\ny,2.5\n", "days/day_10.csv")
    write("", "days/_SUCCESS")
    for source in tmp_path / "days", tmp_path / "days" / "day_*.csv", tmp_path / "**" / "*.csv":
        assert read(source) == {"a": [1.5, 2.5], "b": ["x", "y"]}
    with pytest.raises(InputError, match="do not both have the columns b, c"):
        open_table([tmp_path / "days", write("a,c\n1,2\n")])


def test_a_partitioned_folder_gives_its_columns(tmp_path):
    frame = pl.DataFrame({"price": [1.5, 2.5, 3.5], "shop_id": ["007", "a/b", None]})
    frame.write_parquet(tmp_path / "run=1", partition_by="shop_id")
    for path in (tmp_path / "run=1").rglob("*.parquet"):
        pl.read_parquet(path).select("price").write_parquet(path.with_suffix(".new"))
        path.unlink()
    found = read(tmp_path / "run=1")
    assert list(found) == ["price", "shop_id"]
    assert dict(zip(*found.values(), strict=True)) == {1.5: "007", 2.5: "a/b", 3.5: ""}


@pytest.mark.parametrize("form", ["csv", "parquet", "ndjson", "frame"])
def test_chunks_are_bounded_and_in_order(tmp_path, small_pieces, form):
    source = frame = pl.DataFrame({"a": range(95), "b": [f"v{n % 7}" for n in range(95)]})
    if form != "frame":
        getattr(frame, f"write_{form}")(source := tmp_path / "log")
    chunks = list(open_table(source).chunks([ColumnSpec("a", "number"), CATEGORIES[1]]))
    assert [chunk.n_rows for chunk in chunks] == [20, 20, 20, 20, 15]
    for name in "ab":
        assert [x for chunk in chunks for x in values_of(chunk)[name]] == frame[name].to_list()


def test_json_lines(write, small_pieces):
    records = [{"id": 17, "tags": ["é", 2], "x": 1}, {"x": 2.5, "id": "17"}, {"id": 17.0}] * 3
    records.append({"id": 2**70 + 1, "tags": "a|b", "x": float("nan")})
    specs = [ColumnSpec("id", "category"), ColumnSpec("tags", "tags"), ColumnSpec("x", "number")]
    assert read(write("\n".join(map(json.dumps, records))), specs) == {
        "id": ["17"] * 9 + [str(2**70 + 1)],
        "tags": [["é", "2"], [""], [""]] * 3 + [["a", "b"]],
        "x": [1, 2.5, None] * 3 + [None],
    }


def test_json_lines_faults(write, small_pieces, caplog):
    head = '{"a": 1}\n' * 50 + "\n"
    with pytest.raises(InputError, match="line 52 is not a whole JSON object"):
        read(write(head + '{"a": 1'))
    late = write(head + '{"a": 1, "b": 2}')
    assert read(late) == {"a": [1] * 51}
    assert "line 52 has the key 'b'" in caplog.text
    with pytest.raises(InputError, match="line 52 has the key 'b'"):
        read(late, schema=Schema({"b": CATEGORIES[1]}, ["b"]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "is empty"),
        (b"a,b,a\n1,2,3\n", "has 2 columns named 'a'"),
        (b"PK\x03\x04\x14\x00", "cannot be read"),
        (b'[{"a": 1}', "is not a whole JSON array"),
        (b"PAR1 cut short", "cannot be read"),
        (gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
        (",".join(f"c{n}" for n in range(10_001)), "passes the limit of 10,000 columns"),
    ],
    ids=range(7),
)
def test_a_file_is_refused_for_its_true_cause(write, content, cause):
    with pytest.raises(InputError, match=cause):
        read(write(content))


def test_limits_on_lines_and_tags(write, monkeypatch, small_pieces):
    with pytest.raises(InputError, match=r"line 3: column 'a' has .* limit of 10,000 tags"):
        read(write("a,b\nx|y,1\n" + "|".join(map(str, range(10_001))) + ",1\n"))
    for module in lines, delimited:
        monkeypatch.setattr(module, "MAX_LINE_BYTES", 1000)
    with pytest.raises(InputError, match="line 3 passes the limit"):
        read(write("a,b\n1,2\n" + "x" * 2000 + ",1\n"))


def test_a_list_of_ids(write):
    assert listed_ids(write("007\r\n\r\n北京\r\n".encode("utf-16")), "item") == ["007", "北京"]
    assert listed_ids(write("Item\n007\n"), "item") is None


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("adult/adult.data", 32_561),
        ("adult/adult.test", 16_281),
        ("bank/bank-full.csv", 45_211),
        ("kuairec/item_categories.csv", 10_728),
        ("kuairec/kuairec_caption_category.csv", 10_728),
        ("kuairec/user_features.csv", 7_176),
        ("movielens-small/movies.csv", 9_742),
        ("movielens-small/ratings.csv", 100_836),
        ("open-bandit/item_context.csv", 34),
        ("open-bandit/men.csv.gz", 10_000),
    ],
)
def test_real_files_hold_what_pandas_finds(data, name, rows):
    import pandas as pd

    raw = open_table(data / name)
    table = raw.read([ColumnSpec(column, "category") for column in raw.names])
    expected = pd.read_csv(
        data / name,
        sep=";" if "bank" in name else ",",
        header=None if "adult" in name else 0,
        skiprows=int(name == "adult/adult.test"),
        lineterminator="\n",
        dtype=str,
        na_filter=False,
    )
    assert table.n_rows == len(expected) == rows
    for column, (_, cells) in zip(raw.names, expected.items(), strict=True):
        strings = pd.Series(table[column].values.strings())[table[column].codes]
        cells = cells.str.strip(" \r\t\n").str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
        assert strings.tolist() == cells.tolist()
