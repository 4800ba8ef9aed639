"""libsvm and libffm files, as a table of a label, the row's entries and any ``qid``."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby, islice
from typing import Literal, NamedTuple

import numpy as np

from linrank.errors import InputError
from linrank.features.columns import (
    INDEXED_FEATURES,
    INDEXED_LABEL,
    Categories,
    ColumnSpec,
    Indexed,
    Table,
    without_repeats,
)
from linrank.features.vocabulary import KeyIndex, Text, Vocabulary, intern
from linrank.io import tables
from linrank.io.containers import Advance, File, unheard
from linrank.io.formats import comma_separated_entries
from linrank.io.lines import Piece, head_of, pieces
from linrank.io.tables import INDEXED_REQUEST, RawTable
from linrank.kernels import libsvm
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, Rows, offsets_of
from linrank.kernels.text import PADDING
from linrank.progress import track
from linrank.runtime import read_ahead, thread_count

GROUP_ENDINGS = ".query", ".group"
_QID = re.compile(rb"^[^#\n]*?\bqid:\d", re.M)
_LABEL = re.compile(rb"^[\0- ]*+(?!#|qid:|\d++:|\Z)", re.M)  # What starts a line, and is no entry.
_PIECE_BYTES = 1 << 20  # A piece and its entries stay in the cache.
_DIRECT_INDICES = 1 << 24  # Larger ones are hashed.
_FAULTS = {
    libsvm.BAD_LABEL: "is not a label; start each line with one number",
    libsvm.BAD_ENTRY: "is not an entry; write each as {form}",
    libsvm.BAD_VALUE: "has no finite 32-bit value; correct it",
    libsvm.HUGE_INDEX: "has an index past the limit of 2^{bits}; renumber the features",
    libsvm.HUGE_FIELD: f"has a field past {(1 << libsvm.FIELD_BITS) - 1}; renumber them",
}


class Block(NamedTuple):
    """Parsed lines. ``values`` is None if all are 1."""

    labels: Doubles
    lengths: Positions
    keys: Positions
    values: Floats | None
    requests: Categories | None
    file: File


class _Chunk:
    """Blocks, gathered into a table with room for ``room`` entries."""

    def __init__(self, room: int, with_fields: bool) -> None:
        # Pages are only taken up as they are written.
        self._codes, self._distinct = np.empty(room, np.int32), np.empty(room + 1, np.int64)
        self._by_index = np.zeros(_DIRECT_INDICES, np.int64 if with_fields else np.int32)
        self._shift = libsvm.FIELD_BITS * with_fields
        self._values: Floats | None = None
        self._hashed: KeyIndex | None = None
        self._labels: list[Doubles] = []
        self._lengths: list[Positions] = []
        self._requests: list[Categories] = []
        self._rows = self._entries = self._size = 0

    def has_room(self, block: Block) -> bool:
        return max(self._entries + len(block.keys), self._rows) <= len(self._codes)

    def add(self, block: Block) -> None:
        span = slice(self._entries, self._entries + len(block.keys))
        self._number(block.keys, self._codes[span])
        if self._values is None and block.values is not None:
            self._values = np.empty(len(self._codes), np.float32)
            self._values[: span.start] = 1
        if self._values is not None:
            self._values[span] = 1 if block.values is None else block.values
        self._labels.append(block.labels)
        self._lengths.append(block.lengths)
        if block.requests is not None:
            self._requests.append(block.requests)
        self._rows, self._entries = self._rows + len(block.labels), span.stop

    def table(self) -> Table:
        keys = self._hashed.keys if self._hashed else self._distinct[: self._size].copy()
        values = None if self._values is None else self._values[: self._entries]
        rows = Rows(offsets_of(np.concatenate(self._lengths)), self._codes[: self._entries], values)
        labels = _label_column(np.concatenate(self._labels))
        columns = {INDEXED_LABEL: labels, INDEXED_FEATURES: Indexed(keys, rows)}
        if self._requests:
            columns[INDEXED_REQUEST] = Categories.concatenate(self._requests)
        return Table(self._rows, columns)

    def _number(self, keys: Positions, codes: Codes) -> None:
        if self._hashed is None:
            state = self._shift, self._by_index, self._distinct, self._size
            if (size := libsvm.number_directly(keys, *state, codes)) >= 0:
                self._size = size
                return
            self._hashed = KeyIndex(self._distinct[: self._size])
        codes[:] = self._hashed.add(keys)[0]


class SparseText(RawTable):
    def __init__(
        self,
        files: Sequence[File],
        origin: str,
        sparse_format: Literal["libsvm", "libffm"],
        n_jobs: int | None,
    ) -> None:
        self.origin, self.sparse_format = origin, sparse_format
        self._files, self.paths, self._n_jobs = files, [file.path for file in files], n_jobs
        heads = {file: head_of(file) for file in files}
        self._with_commas = {file for file, head in heads.items() if comma_separated_entries(head)}
        self._with_labels = bool(_LABEL.search(heads[files[0]]))
        self.names = [INDEXED_LABEL] * self._with_labels + [INDEXED_FEATURES]
        with_qids = [file for file, head in heads.items() if _QID.search(head)]
        self._group_files = {
            file: groups
            for file in files
            if file not in with_qids and (groups := _group_file(file)) is not None
        }
        if with_qids or self._group_files:
            self.names.append(INDEXED_REQUEST)

    def infer(self, name: str, kind: str | None = None) -> ColumnSpec:
        return ColumnSpec(name, "indexed" if name == INDEXED_FEATURES else "category")

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        names, chunk = [spec.name for spec in specs if spec.name in self.names], None
        parse = partial(self._parse, with_requests=INDEXED_REQUEST in names)
        with track("Reading", sum(file.size for file in self._files)) as advance:
            blocks = _ahead(
                parse, read_ahead(self._pieces(advance), self._n_jobs), thread_count(self._n_jobs)
            )
            for block in self._grouped(blocks) if INDEXED_REQUEST in names else blocks:
                if not len(block.labels):
                    continue
                if chunk is None or not chunk.has_room(block):
                    if chunk is not None:
                        yield chunk.table().select(names)
                    room = max(tables.CHUNK_CELLS, len(block.keys))
                    chunk = _Chunk(room, self.sparse_format == "libffm")
                chunk.add(block)
        if chunk is None:
            raise InputError(f"{self.origin} has no rows; give a file with rows")
        yield chunk.table().select(names)

    def locate(self, row: int) -> str:
        for piece in self._pieces(unheard):
            lines = _row_lines(piece)
            if row < len(lines):
                return piece.place(lines[row])
            row -= len(lines)
        return self.origin

    def _pieces(self, advance: Advance) -> Iterator[Piece]:
        size = min(_PIECE_BYTES, tables.CHUNK_CELLS)
        for file in self._files:
            for piece in pieces(file, advance, size, padding=PADDING):
                has_commas = file in self._with_commas
                yield piece._replace(text=piece.text.replace(b",", b" ")) if has_commas else piece

    def _grouped(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """With requests from group files, numbered on from one file to the next."""
        first = 0
        for file, own in groupby(blocks, lambda block: block.file):
            if file not in self._group_files:
                yield from own
                continue
            ends, rows = _group_ends(self._group_files[file]), 0
            for block in own:
                groups = ends.searchsorted(rows + np.arange(len(block.labels)), side="right")
                numbers, codes = np.unique(first + groups, return_inverse=True)
                values = Vocabulary.of(Text.of(list(map(str, numbers.tolist()))))
                yield block._replace(requests=Categories(values, codes.astype(np.int32)))
                rows += len(block.labels)
            if rows != ends[-1]:
                raise InputError(
                    f"{self._group_files[file]} counts {ends[-1]:,} rows, but {file} has {rows:,}; "
                    "correct it, or remove it"
                )
            first += len(ends)

    def _parse(self, piece: Piece, with_requests: bool) -> Block:
        text, with_fields = piece.text, self.sparse_format == "libffm"
        # An entry takes at least four bytes, and a line two.
        lines, entries = len(text) // 2 + 2, len(text) // 4 + 2
        out = libsvm.Parsed(
            labels=np.empty(lines),
            offsets=np.empty(lines, np.int64),
            keys=np.empty(entries, np.int64),
            values=np.empty(entries, np.float32),
            qids=np.empty((2, lines), np.int64),
        )
        data = np.frombuffer(text, np.uint8)
        rows, fault, where = libsvm.parse_lines(
            data, 0, len(text) - PADDING, with_fields, self._with_labels, out
        )
        if fault != libsvm.FINE:
            raise _refusal(piece, fault, where, with_fields)
        offsets = out.offsets[: rows + 1]
        keys, values = out.keys[: offsets[-1]], out.values[: offsets[-1]]
        if not libsvm.are_ascending(offsets, keys):
            _refuse_repeats(piece, offsets, keys)
        kept = None if (values == 1).all() else values
        requests = None
        if with_requests:
            requests = Categories(*intern(Text(data.copy(), *out.qids[:, :rows])))
        return Block(out.labels[:rows].copy(), np.diff(offsets), keys, kept, requests, piece.file)


def _group_file(file: File) -> File | None:
    """LightGBM's train.txt.query or XGBoost's train.txt.group, with each request's size."""
    beside = (file.path.with_name(file.path.name + ending) for ending in GROUP_ENDINGS)
    return next((File(path) for path in beside if path.is_file()), None)


def _group_ends(file: File) -> Positions:
    sizes: list[int] = []
    for piece in pieces(file):
        for number, line in enumerate(piece.text.split(b"\n")):
            if not re.fullmatch(rb"\s*\d{0,9}\s*", line):
                raise InputError(f"{piece.place(number)} is no count of rows; write one a line")
            sizes += map(int, line.split())
    return np.cumsum(sizes or [0])


def _ahead(
    parse: Callable[[Piece], Block], remaining: Iterator[Piece], threads: int
) -> Iterator[Block]:
    """Parse pieces on other threads, while this one numbers the keys."""
    if threads == 1:
        yield from map(parse, remaining)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending = deque(pool.submit(parse, piece) for piece in islice(remaining, 2 * threads))
        while pending:
            yield pending.popleft().result()
            pending.extend(pool.submit(parse, piece) for piece in islice(remaining, 1))


def _row_lines(piece: Piece) -> list[int]:
    """The lines that are neither blank nor only a comment."""
    lines = enumerate(piece.text.split(b"\n"))
    return [number for number, line in lines if re.match(rb"[\0- ]*+[^#]", line)]


def _refuse_repeats(piece: Piece, offsets: Positions, keys: Positions) -> None:
    codes, firsts = KeyIndex().add(keys)
    merged = without_repeats(Rows(offsets.copy(), codes, None), len(firsts))
    for row in np.flatnonzero(merged.offsets < offsets)[:1] - 1:
        raise InputError(f"{piece.place(_row_lines(piece)[row])} has an index twice; keep one")


def _refusal(piece: Piece, fault: int, where: int, with_fields: bool) -> InputError:
    token = re.split(rb"[\0- ]", piece.text[where : where + 60])[0].decode(errors="replace")
    form = "field:index:value" if with_fields else "index:value"
    bits = 63 - libsvm.FIELD_BITS * with_fields
    place = piece.place(piece.text.count(b"\n", 0, where))
    return InputError(f"{place}: {token!r} {_FAULTS[fault].format(form=form, bits=bits)}")


def _label_column(labels: Doubles) -> Categories:
    codes, firsts = KeyIndex().add((labels + 0.0).view(np.int64))
    distinct = Categories.of(Text.of(list(map(repr, (labels[firsts] + 0.0).tolist()))))
    return Categories(distinct.values, distinct.codes[codes])
