"""Telling a file's format from its content."""

import re
from typing import Literal

from linrank.errors import InputError
from linrank.io.containers import File
from linrank.io.lines import HEAD_BYTES, as_utf8, head_of

Format = Literal[
    "parquet", "feather", "orc", "xlsx", "json", "jsonl", "libsvm", "libffm", "delimited"
]

_BINARY: dict[bytes, Format] = {
    rb"PAR1": "parquet",
    rb"ARROW1\0": "feather",
    rb"(?s)ORC.{0,40}?[\0-\x08]": "orc",  # A header may start with ORCID.
}
_UNREAD = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook",
    rb"Obj\x01": "an Avro file",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"Rar!\x1a": "a RAR archive",
    rb"\x1f\x9d": "packed by Unix's compress",
    rb"\xff\x06\0\0sNaPpY|\x82SNAPPY": "compressed with Snappy",
    rb"SQLite format 3\0": "an SQLite database",
    rb"(?s).{8}DUCK[\0-\xff]\0": "a DuckDB database",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80(?:[\x04\x05]\x95|[\x02\x03][]c}(])": "a Python pickle",
    rb"RD[XA]\d\n|X\n\0\0\0": "an R data file",
    rb"MATLAB \d\.\d MAT": "a MATLAB file",
    rb"FEA1": "a Feather file of version 1",
    rb"(?s)\xff\xff\xff\xff..\0\0": "an Arrow stream",
    rb"SEQ[\x04-\x06]": "a Hadoop sequence file",
    rb"\s*\[\s*\[": "a JSON array of arrays",
    rb"%PDF-": "a PDF document",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype|html)": "an XML or HTML document",
    rb"(?im)(?:%.*\s+)*@relation\s": "an ARFF file",
    rb"%%MatrixMarket": "a Matrix Market file",
    rb"version https://git-lfs": "a Git LFS pointer, not the data",
}
_SPARSE_LINE = re.compile(
    rb"^[ \t]*+(?:[^\s#:;]++[ \t]++)?(?:qid:\d+[ \t]+)?\d+:(\d+:)?[^\s:,;]+(?:\s|$)", re.M
)
_NUMBER = rb"[-+]?[\d.]++(?:[eE][-+]?\d++)?"
_COMMA_LINE = re.compile(rb"(?:%b,)?(?:\d++:(\d++:)?%b(?:,|$))++" % (_NUMBER, _NUMBER))
_CLOCK_LINE = re.compile(rb"(?:[^:,]*+,)?(?:\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:,|$))++")
# A label, perhaps a weight and a tag, and a namespace; or named features with no namespace.
_VOWPAL_LINE = re.compile(
    rb"(?:[-+\d.:,]++ ++){0,3}(?:'[^\s|]*+ ?|(?<= )\w++(?=\|.*:))?\|"
    rb"(?:[^\s|]++ ++[^\s|].*| ++[^\s|]++ ++[^\s|][^|]*+| ++[^\s|:]++:%b)"
    rb"|%b(?: ++[A-Za-z_][^\s:]*+:%b)++" % (_NUMBER, _NUMBER, _NUMBER)
)
_LINES_JUDGED = 20


def file_format(file: File, separator: str | None = None) -> Format:
    """Text that holds a ``separator`` that was asked for is a table, whatever else it resembles."""
    if file.is_workbook:
        return "xlsx"
    for mark, name in _BINARY.items():
        if re.match(mark, file.magic):
            return name
    for mark, what in _UNREAD.items():
        if re.match(mark, file.magic):
            raise InputError(f"{file} is {what}; save its rows as CSV or Parquet")
    # Before looking for lines: an array may be one long one.
    if re.match(rb'\s*\[\s*\{\s*"', next(as_utf8(file, size=HEAD_BYTES), b"")):
        return "json"
    head = head_of(file)
    if re.match(rb"(?:(?://|```).*\s+)?\{", head):
        return "jsonl"
    if b"\0" in head.partition(b"\n")[0]:
        raise InputError(f"{file} is not text; save it as CSV or Parquet, or give --encoding")
    if separator and separator.strip() and separator.encode() in head:
        return "delimited"
    line = _SPARSE_LINE.search(head, 0, HEAD_BYTES)
    # Before the first entry, a libsvm file has only comments and bare labels.
    if (
        line
        and re.fullmatch(rb"(?:\s*+(?:#.*+|qid:|[-+.\deE]++))*+\s*+", head[: line.start()])
        and not re.search(rb"\d[-/]\d", line[0].split()[0])
    ):
        return "libffm" if line[1] else "libsvm"
    if entries := comma_separated_entries(head):
        return entries
    if all(map(_VOWPAL_LINE.fullmatch, _first_lines(head))):
        raise InputError(
            f"{file} is Vowpal Wabbit text; write it as libsvm, with numbers for its features, "
            "or as a table with a column of tags for each namespace"
        )
    return "delimited"


def comma_separated_entries(head: bytes) -> Format | None:
    """xLearn's way of writing libsvm and libffm. A table of times of day is not that."""
    lines = _first_lines(head)
    found = [match for match in map(_COMMA_LINE.fullmatch, lines) if match]
    if len(found) < len(lines) or b"," not in head or all(map(_CLOCK_LINE.fullmatch, lines)):
        return None
    return "libffm" if found[0][1] else "libsvm"


def _first_lines(head: bytes) -> list[bytes]:
    return [line.strip() for line in head.split(b"\n", _LINES_JUDGED)[:-1] if line.strip()]
