"""Separators, quoting, encodings and headers as published data sets have them."""

import csv
import io

import numpy as np
import pytest
from reading import kinds_of, read

import linrank
from linrank import Ranker
from linrank.config import FileOptions
from linrank.errors import InputError
from linrank.features.columns import ColumnSpec
from linrank.io import lines
from linrank.io.containers import File
from linrank.io.sources import open_table

TITLES = ['The "Blue" Door', '12"', '"Heroes', "plain", 'a 7" single', '"Odd Bob" Quartet', "a;b"]
LOG = [{"user": u, "item": i, "y": int(i % 2 == u % 2)} for u in range(8) for i in range(6)]
BOTH_SIZES = pytest.mark.parametrize("piece_bytes", [30, 1 << 20])


def titles_in(path):
    return read(path, [ColumnSpec("title", "category")])["title"]


def fit(log=LOG, items=None, **options):
    ranker = Ranker("lr", label="y", user="user", item="item", holdout=0, **options)
    return ranker.fit(log, items=items)


def stored(ranker, name):
    items = ranker.model.items
    return {key: items.table[name].cell(row) for row, key in enumerate(items.ids.strings())}


@BOTH_SIZES
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_quotes_escaped_by_backslashes(write, monkeypatch, separator, piece_bytes):
    monkeypatch.setattr(lines, "PIECE_BYTES", piece_bytes)
    titles, text = [*TITLES, 'a\\b "c"'], io.StringIO()
    dialect = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL}
    rows = [("id", "title", "year"), *((n, title, 1990) for n, title in enumerate(titles))]
    csv.writer(text, delimiter=separator, **dialect).writerows(rows)
    assert titles_in(write(text.getvalue())) == titles


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_long_file_with_backslashes_is_read_back(write, monkeypatch, separator):
    monkeypatch.setattr(lines, "PIECE_BYTES", 5000)
    random, text = np.random.default_rng(0), io.StringIO()
    titles = ["a" + "".join(cell) + '"z' for cell in random.choice(list('\\",b '), (4000, 6))]
    dialect = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_NONNUMERIC}
    rows = [("id", "title", "year"), *((n, title, 1990) for n, title in enumerate(titles))]
    csv.writer(text, delimiter=separator, **dialect).writerows(rows)
    assert titles_in(write(text.getvalue())) == titles


def test_a_closing_quote_opens_no_cell(write):
    assert titles_in(write('id,title,x\n1,"a,",b\\"c"\n2,"\\"d",e\n')) == ["a,", '"d']


def test_a_backslash_may_end_a_quoted_cell(write):
    text = 'id,title,x\n1,"C:\\dir\\","y"\n2,5" disk,z\n3,"{""a"": ""\\""""}",z\n'
    assert titles_in(write(text)) == ["C:\\dir\\", '5" disk', '{"a": "\\""}']


def test_quotes_that_are_not_doubled_are_not_dropped(write):
    with pytest.raises(InputError, match="line 3 has a quote that does not end its cell"):
        titles_in(write('id,title\n1,x\n2,"The "Blue" Door"\n'))


@BOTH_SIZES
@pytest.mark.parametrize("separator", ["\t", "\x01", "::", "|"])
def test_bare_quotes_stand_as_they_are(write, monkeypatch, separator, piece_bytes):
    monkeypatch.setattr(lines, "PIECE_BYTES", piece_bytes)
    rows = [("id", "title", "year"), *((str(n), title, "1990") for n, title in enumerate(TITLES))]
    assert titles_in(write("".join(f"{separator.join(row)}\n" for row in rows))) == TITLES


def test_a_quoted_cell_may_hold_a_long_separator(write):
    assert titles_in(write('id::title::y\n1::"a::b"::2\n2::c::3\n')) == ["a::b", "c"]
    assert read(write("1,fe80::1\n2,fe80::2\n"))["c1"] == ["fe80::1", "fe80::2"]


@pytest.mark.parametrize(("typed", "separator"), [("~~", "~~"), ("\\x02", "\x02"), ("§", "§")])
def test_a_separator_is_kept_for_later_files(write, tmp_path, typed, separator):
    rows = [LOG[0], *(map(str, row.values()) for row in LOG)]
    path = write("".join(f"{separator.join(row)}\n" for row in rows))
    fit(path, write("item,kind\n1,a\n2,a\n", "items.csv"), separator=typed).save(tmp_path / "m")
    expected = fit(items={"item": [1, 2], "kind": ["a", "a"]}).predict(LOG)
    np.testing.assert_allclose(linrank.load(tmp_path / "m").predict(path), expected, rtol=1e-6)


@pytest.mark.parametrize("encoding", ["gbk", "big5", "utf-16-le", "utf-8"])
def test_an_encoding_that_is_named(write, encoding):
    path = write("a,b\n女,1\n臺北,2\n".encode(encoding))
    assert read(path, options=FileOptions(encoding=encoding))["a"] == ["女", "臺北"]


def test_an_encoding_is_not_saved(write, tmp_path):
    text = "user,item,y\n" + "".join(f"{'男女'[n % 2]},{n % 3},{n % 2}\n" for n in range(30))
    legacy, modern = write(text.encode("big5"), "old.csv"), write(text, "new.csv")
    fit(legacy, encoding="big5").save(path := tmp_path / "m")
    expected = fit(modern).predict(modern)
    np.testing.assert_allclose(linrank.load(path).predict(modern), expected)
    np.testing.assert_allclose(linrank.load(path, encoding="big5").predict(legacy), expected)
    with pytest.raises(InputError, match=r"old\.csv, line 2 is not in the file's encoding"):
        fit(legacy, encoding="utf-8")
    with pytest.raises(InputError, match="there is no encoding 'hex'"):
        fit(legacy, encoding="hex")


@pytest.mark.parametrize("line", [2, 50, 60_000])
@pytest.mark.parametrize("word", ["Café", "北京"])
def test_one_bad_byte_in_utf8_is_refused(write, small_pieces, line, word):
    rows = [b"a,b", *[b"plain,1"] * 60_000]
    rows[40_000], rows[line - 1] = f"{word},1".encode(), b"Z\xfcrich,1"
    with pytest.raises(InputError, match=f"line {line} is not in the file's encoding"):
        list(lines.pieces(File(write(b"\n".join(rows)))))


def test_typed_headers(write):
    items = "item:token\tyear:token\tclass:token_seq\tscore_id:float\n" + "".join(
        f"{n}\t{1990 + n if n else 'unknown'}\tred pink{n}\t{n}\n" for n in range(30)
    )
    path = write(items, "toy.item")
    kinds = {"item": "category", "year": "category", "class": "tags", "score_id": "number"}
    assert kinds_of(path) == kinds
    assert stored(fit(items=path), "class")["3"] == ["red", "pink3"]
    assert "year" not in fit(items=path, ignore=["year:token"]).model.schema.features


@pytest.mark.parametrize(
    ("header", "options"), [("id,kind", {}), ("sku,kind", {"item_key": "SKU"})]
)
def test_a_side_table_with_its_own_name_for_ids(write, header, options):
    ranker = fit(items=write(f"{header}\n1,a\n2,a\n3,b\n"), **options)
    assert [stored(ranker, "kind")[key] for key in "123"] == ["a", "a", "b"]
    ranker.update(LOG[:20], items=write(f"{header}\n1,b\n"))
    assert stored(ranker, "kind")["1"] == "b"


def test_faults_in_side_tables_name_their_remedy(write):
    with pytest.raises(InputError, match="name its column of ids with `item_key`"):
        fit(items=write("sku,kind\n1,a\n"))
    rounded = "1,9.78000000001e+12\n2,9.78000000002e+12\n"
    assert stored(fit(items=write("item,isbn\n" + rounded)), "isbn")["2"] == 9780000000020
    with pytest.raises(InputError, match="name 'shop_id' in `ignore`"):
        fit(items=(path := write("item,shop_id\n" + rounded)))
    assert "shop_id" not in fit(items=path, ignore=["shop_id"]).model.schema.features


@pytest.mark.parametrize("field", ["", "0:"], ids=["libsvm", "libffm"])
def test_sparse_text_with_commas_or_no_labels(write, field):
    rows = [[str(n % 2), f"{field}{n % 4}:1", f"{field}{4 + n % 3}:0.5"] for n in range(60)]

    def text(separator, first):
        return write("".join(separator.join(row[first:]) + "\n" for row in rows), "rows.txt")

    ranker = Ranker("lr", holdout=0).fit(text(" ", 0))
    expected = ranker.predict(text(" ", 0))
    assert expected[1] > 0.5 > expected[0]
    for form in (",", 0), (" ", 1), (",", 1):
        np.testing.assert_array_equal(ranker.predict(text(*form)), expected)
    with pytest.raises(InputError, match="lacks the label"):
        ranker.evaluate(text(" ", 1))


def test_group_files_give_requests(write, small_pieces, tmp_path):
    for name in "ab":
        write("1 3:1\n" * 30, name)
        write("4\n25\n1\n", f"{name}.query")
    raw = open_table(tmp_path)
    qids = raw.read([raw.infer("qid")])["qid"]
    expected = np.repeat(list("012345"), [4, 25, 1] * 2).tolist()
    assert [qids.cell(row) for row in range(len(qids))] == expected
    write("4\n25\n", "b.query")
    with pytest.raises(InputError, match=r"b\.query counts 29 rows, but .* has 30"):
        open_table(tmp_path).read([raw.infer("qid")])
