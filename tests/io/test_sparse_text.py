"""The libsvm and libffm parser, against an obvious reference, scikit-learn, and damaged text."""

import gzip
import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from linrank import Ranker
from linrank.errors import InputError
from linrank.io import tables
from linrank.io.containers import File
from linrank.io.sources import open_table
from linrank.io.sparse_text import SparseText
from linrank.kernels.libsvm import FIELD_BITS

NUMBER = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("sparse") / "rows.txt"


def rows_of(raw):
    """Each row's label, keys and values."""
    table = raw.read([raw.infer(name) for name in raw.names])
    keys, rows = table["features"].indices, table["features"].rows
    assert len(set(keys.tolist())) == len(keys)
    cuts = rows.offsets[1:-1]
    entries = zip(
        np.split(keys[rows.features], cuts), np.split(rows.dense_values(), cuts), strict=True
    )
    return [(float(table["label"].cell(n)), k.tolist(), v) for n, (k, v) in enumerate(entries)]


def reference(text, with_fields):
    """The rows, or the numbers of the faulty lines."""
    rows, faults = [], []
    for number, line in enumerate(text.split(b"\n"), 1):
        try:
            if tokens := re.findall(rb"[^\0- ]+", line.partition(b"#")[0]):
                rows.append(reference_row(tokens, with_fields))
        except ValueError:
            faults.append(number)
    return rows, faults


def reference_row(tokens, with_fields):
    def number(token):
        if not re.fullmatch(NUMBER, token) or abs(float(token)) > float(np.finfo(np.float32).max):
            raise ValueError
        return float(token)

    keys, values = [], []
    for token in (token for token in tokens[1:] if not re.fullmatch(rb"qid:\d+", token)):
        *parts, value = token.split(b":")
        if len(parts) != 1 + with_fields or not all(map(bytes.isdigit, parts)):
            raise ValueError
        field, index = int(parts[0]), int(parts[-1])
        key = index << FIELD_BITS | field if with_fields else index
        if key >= 2**63 or (with_fields and field >= 2**FIELD_BITS):
            raise ValueError
        if np.float32(number(value)) != 0:
            keys.append(key), values.append(number(value))
    if len(set(keys)) < len(keys):
        raise ValueError
    return number(tokens[0]), keys, values


def check(path, text, with_fields, threads=1):
    """Whether the text is valid. Either way, the parser must agree with the reference."""
    path.write_bytes(text)
    raw = SparseText([File(path)], "rows", "libffm" if with_fields else "libsvm", threads)
    expected, faults = reference(text, with_fields)
    if faults or not expected:
        with pytest.raises(InputError, match="|".join(rf"line {n}\b" for n in faults) or "no rows"):
            rows_of(raw)
        return False
    for (label, keys, values), row in zip(rows_of(raw), expected, strict=True):
        assert (label, keys) == (pytest.approx(row[0], rel=1e-14, abs=1e-290), row[1]), text
        np.testing.assert_allclose(values, np.float32(row[2]), rtol=2e-7, atol=2e-45)
    return True


numbers = st.builds(
    str.format,
    st.sampled_from(["{!r}", "{:.0f}", "{:+.3f}", "{:.8f}", "{:.12E}", "{:.30f}", "1"]),
    st.floats(-1e38, 1e38) | st.floats(-100, 100),
)
indices = st.integers(0, 200) | st.integers(0, 2**25) | st.integers(0, 2**51 - 1)
entries = st.lists(st.tuples(st.integers(0, 4095), indices, numbers), unique_by=lambda e: e[1])
endings = st.sampled_from(["\n", " \n", "\r\n", " # 1:2 note\n", "\n\n# note\n"])
lines = st.tuples(numbers, st.sampled_from([" ", "\t", "  ", " qid:3 "]), entries, endings)


@given(st.lists(lines, min_size=1, max_size=6), st.booleans(), st.sampled_from([1, 2]))
def test_valid_text_is_read_as_written(path, lines, with_fields, threads):
    form = "{0}:{1}:{2}" if with_fields else "{1}:{2}"
    text = "".join(
        gap.join([label, *(form.format(*entry) for entry in row)]) + end
        for label, gap, row, end in lines
    )
    assert check(path, text.encode(), with_fields, threads)


@pytest.mark.parametrize("with_fields", [False, True])
def test_damaged_text_is_read_rightly_or_refused_at_its_line(path, monkeypatch, with_fields):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 32)
    clean = b"1 qid:4 3:1 12:-0.25 7:1e-3 # x\n-1 12345678:2.5 3:1\n+1\n0.5 123456789012:.5 9:0\n"
    if with_fields:
        clean = re.sub(rb" (\d)(\d*):", rb" \1:\1\2:", clean)
    scraps = [
        *(bytes([byte]) for byte in b"0123456789:::..-+eE #\n\t\0,qx"),
        b"9" * 19,
        b"nan",
        b"",
    ]
    draw, valid = random.Random(0), 0
    for _ in range(600):
        text = bytearray(clean)
        for _ in range(draw.randint(1, 3)):
            start = draw.randrange(len(text))
            text[start : start + draw.choice([0, 1, 1, 4])] = draw.choice(scraps)
        valid += check(path, bytes(text), with_fields)
    assert 60 < valid < 540


def test_an_index_may_stand_in_two_fields(path):
    assert check(path, b"1 0:5:1 0:6:1\n0 1:5:1 0:5:2\n", with_fields=True)


def test_a_very_long_line(path):
    text = "1 " + " ".join(f"{index}:1" for index in range(200_000, 0, -1)) + "\n0 1:2"
    path.write_bytes(gzip.compress(text.encode(), 1))
    assert [row[1] for row in rows_of(open_table(path))] == [list(range(200_000, 0, -1)), [1]]


def test_a_huge_index_makes_a_small_model(path):
    path.write_text("1 0:1 9000000000000000000:1\n0 5:1\n" * 10)
    ranker = Ranker("lr", holdout=0).fit(path)
    assert ranker.model.weights.n_features <= 4
    assert (np.diff(ranker.predict(path)[:2]) < 0).all()


def test_chunks_are_bounded_and_rows_are_located(path, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 100)
    path.write_text("# note\n" + "1 1:1 2:1 3:1\n\n" * 100)
    raw = open_table(path)
    sizes = [chunk["features"].rows.n_entries for chunk in raw.chunks([raw.infer("features")])]
    assert (sum(sizes), max(sizes) <= 100) == (300, True)
    assert raw.locate(99) == f"{path}, line 200"


@pytest.mark.parametrize(
    "name",
    [
        *(f"libsvm/{name}" for name in ("a9a", "a9a.t", "dna.scale", "dna.scale.t")),
        "libsvm/sample_libsvm_data.txt",
        "libsvm/sample_multiclass_classification_data.txt",
        "svmlight-fixtures/svmlight_classification.txt",
    ],
)
def test_real_files_hold_what_scikit_learn_finds(data, name):
    matrix, labels = load_svmlight_file(data / name, zero_based=True, dtype=np.float32)
    matrix.eliminate_zeros()
    found, keys, values = zip(*rows_of(open_table(data / name)), strict=True)
    assert list(found) == labels.tolist()
    assert np.cumsum(list(map(len, keys))).tolist() == matrix.indptr[1:].tolist()
    np.testing.assert_array_equal(np.concatenate(keys), matrix.indices)
    np.testing.assert_array_equal(np.concatenate(values), matrix.data)


@pytest.mark.parametrize(
    ("name", "cause"), [("invalid", "1: 'python'"), ("multilabel", "2: '1,0'")]
)
def test_real_faulty_files(data, name, cause):
    with pytest.raises(InputError, match=f"line {cause} is not a label"):
        rows_of(open_table(data / "svmlight-fixtures" / f"svmlight_{name}.txt"))


def test_qids_are_a_column_but_no_feature(tmp_path):
    path, qids = tmp_path / "ranked.txt", [str(10**17 * (row // 4) + 3) for row in range(800)]
    path.write_text("".join(f"{n % 2} qid:{q} {n % 7}:1 # doc\n" for n, q in enumerate(qids)))
    raw = open_table(path)
    column = raw.read([raw.infer("qid", "category")])["qid"]
    assert raw.names == ["label", "features", "qid"]
    assert [column.cell(row) for row in range(len(qids))] == qids
