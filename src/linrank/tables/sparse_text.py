"""libsvm and libffm files, as a table of a label and the row's entries."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linrank.errors import InputError
from linrank.kernels import libsvm
from linrank.kernels.rows import Doubles, Floats, Positions, Rows, offsets_of
from linrank.kernels.text import PADDING
from linrank.model.columns import Categories, Indexed, Table, without_repeats
from linrank.model.schema import INDEXED_FEATURES, INDEXED_LABEL, ColumnSpec, Kind
from linrank.model.vocabulary import KeyIndex, Text
from linrank.progress import track
from linrank.tables import sources
from linrank.tables.lines import Advance, Piece, pieces, unheard
from linrank.tables.sources import RawTable
from linrank.threads import thread_count

_PIECE_BYTES = 1 << 20  # A piece and its entries stay in the cache.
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
    keys: NDArray[Any]
    values: Floats | None


class SparseText(RawTable):
    def __init__(
        self,
        paths: Sequence[Path],
        origin: str,
        sparse_format: Literal["libsvm", "libffm"],
        n_jobs: int | None,
    ) -> None:
        self.origin, self.sparse_format = origin, sparse_format
        self.names = [INDEXED_LABEL, INDEXED_FEATURES]
        self.paths, self._n_jobs = paths, n_jobs

    def infer(self, name: str, kind: Kind | None = None) -> ColumnSpec:
        return ColumnSpec(name, "indexed" if name == INDEXED_FEATURES else "category")

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        names = [spec.name for spec in specs]
        index, blocks, size = KeyIndex(), list[Block](), 0
        with track("Reading", sum(path.stat().st_size for path in self.paths)) as advance:
            for block in _ahead(self._parse, self._pieces(advance), thread_count(self._n_jobs)):
                if not len(block.labels):
                    continue
                if size >= sources.CHUNK_CELLS:
                    yield _table(blocks, index).select(names)
                    index, blocks, size = KeyIndex(), [], 0
                blocks.append(block._replace(keys=index.add(block.keys)[0]))
                size += len(block.keys) + len(block.labels)
        if not blocks:
            raise InputError(f"{self.origin} has no rows; give a file with rows")
        yield _table(blocks, index).select(names)

    def locate(self, row: int) -> str:
        for piece in self._pieces(unheard):
            lines = _row_lines(piece)
            if row < len(lines):
                return piece.place(lines[row])
            row -= len(lines)
        return self.origin

    def _pieces(self, advance: Advance) -> Iterator[Piece]:
        size = min(_PIECE_BYTES, sources.CHUNK_CELLS)
        for path in self.paths:
            yield from pieces(path, advance, size, padded=True)

    def _parse(self, piece: Piece) -> Block:
        text, with_fields = piece.text, self.sparse_format == "libffm"
        # An entry takes at least four bytes, and a line two.
        lines, entries = len(text) // 2 + 2, len(text) // 4 + 2
        out = libsvm.Parsed(
            labels=np.empty(lines),
            offsets=np.empty(lines, np.int64),
            keys=np.empty(entries, np.int64),
            values=np.empty(entries, np.float32),
        )
        data = np.frombuffer(text, np.uint8)
        rows, fault, where = libsvm.parse_lines(data, 0, len(text) - PADDING, with_fields, out)
        if fault != libsvm.FINE:
            raise _refusal(piece, fault, where, with_fields)
        offsets = out.offsets[: rows + 1]
        keys, values = out.keys[: offsets[-1]], out.values[: offsets[-1]]
        if not libsvm.are_ascending(offsets, keys):
            _refuse_repeats(piece, offsets, keys)
        kept = None if (values == 1).all() else values.copy()
        return Block(out.labels[:rows].copy(), np.diff(offsets), keys, kept)


def _ahead(
    parse: Callable[[Piece], Block], remaining: Iterator[Piece], threads: int
) -> Iterator[Block]:
    """Parse pieces on other threads, while this one reads the file and numbers the keys."""
    if threads == 1:
        yield from map(parse, remaining)
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        pending = deque(pool.submit(parse, piece) for piece in islice(remaining, 2 * threads))
        while pending:
            yield pending.popleft().result()
            pending.extend(pool.submit(parse, piece) for piece in islice(remaining, 1))


def _table(blocks: list[Block], index: KeyIndex) -> Table:
    values = None
    if any(block.values is not None for block in blocks):
        values = np.concatenate([_dense_values(block) for block in blocks])
    offsets = offsets_of(np.concatenate([block.lengths for block in blocks]))
    rows = Rows(offsets, np.concatenate([block.keys for block in blocks]), values)
    labels = _label_column(np.concatenate([block.labels for block in blocks]))
    return Table(rows.n_rows, {INDEXED_LABEL: labels, INDEXED_FEATURES: Indexed(index.keys, rows)})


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
    form, bits = (
        ("field:index:value", 63 - libsvm.FIELD_BITS) if with_fields else ("index:value", 63)
    )
    place = piece.place(piece.text.count(b"\n", 0, where))
    return InputError(f"{place}: {token!r} {_FAULTS[fault].format(form=form, bits=bits)}")


def _dense_values(block: Block) -> Floats:
    return np.ones(len(block.keys), np.float32) if block.values is None else block.values


def _label_column(labels: Doubles) -> Categories:
    codes, firsts = KeyIndex().add((labels + 0.0).view(np.int64))
    distinct = Categories.of(Text.of(list(map(repr, (labels[firsts] + 0.0).tolist()))))
    return Categories(distinct.values, distinct.codes[codes])
