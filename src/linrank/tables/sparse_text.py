"""libsvm and libffm files, as a table of a label and the row's entries."""

import threading
from collections.abc import Iterator, Sequence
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
from linrank.model.records import text_of
from linrank.model.schema import INDEXED_FEATURES, INDEXED_LABEL, ColumnSpec, Kind
from linrank.model.vocabulary import KeyIndex
from linrank.progress import track
from linrank.tables import sources
from linrank.tables.sources import RawTable, open_bytes
from linrank.threads import parallel_map, thread_count

_BLOCK_BYTES = 1 << 21
_BLOCKS_PER_THREAD = 8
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
        self, paths: Sequence[Path], sparse_format: Literal["libsvm", "libffm"], n_jobs: int | None
    ) -> None:
        self.origin = ", ".join(map(str, paths))
        self.names = [INDEXED_LABEL, INDEXED_FEATURES]
        self.headerless = False
        self.sparse_format: Literal["libsvm", "libffm"] | None = sparse_format
        self._paths, self._n_jobs = paths, n_jobs
        self._scratch = threading.local()

    def infer(self, name: str, kind: Kind | None = None) -> ColumnSpec:
        return ColumnSpec(name, "indexed" if name == INDEXED_FEATURES else "category")

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        blocks: list[Block] = []
        for block in self.blocks():
            if sum(len(each.keys) for each in blocks) >= sources.CHUNK_CELLS and len(block.labels):
                yield self._table(blocks, specs)
                blocks = []
            blocks.append(block)
        yield self._table(blocks, specs)

    def _table(self, blocks: list[Block], specs: Sequence[ColumnSpec]) -> Table:
        index = KeyIndex()
        blocks = [block._replace(keys=index.add(block.keys)[0]) for block in blocks]
        if not sum(len(block.labels) for block in blocks):
            raise InputError(f"{self.origin} has no rows; give a file with rows")
        features = np.concatenate([block.keys for block in blocks])
        values = None
        if any(block.values is not None for block in blocks):
            values = np.concatenate([_dense_values(block) for block in blocks])
        offsets = offsets_of(np.concatenate([block.lengths for block in blocks]))
        rows = without_repeats(Rows(offsets, features, values), len(index.keys))
        if rows.n_entries < len(features):
            row = int(np.argmax(np.diff(offsets) < np.concatenate([b.lengths for b in blocks])))
            raise InputError(f"{self.origin}: data row {row + 1} has an index twice; keep one")
        labels = _label_column(np.concatenate([block.labels for block in blocks]))
        columns = {INDEXED_LABEL: labels, INDEXED_FEATURES: Indexed(index.keys, rows)}
        return Table(rows.n_rows, columns).select(spec.name for spec in specs)

    def blocks(self) -> Iterator[Block]:
        """The files' lines, parsed and checked, in order."""
        with track("Reading", sum(path.stat().st_size for path in self._paths)) as advance:
            for path in self._paths:
                pieces = _whole_lines(path)
                while batch := list(
                    islice(pieces, _BLOCKS_PER_THREAD * thread_count(self._n_jobs))
                ):
                    yield from parallel_map(self._parse, batch, self._n_jobs)
                    advance(sum(len(piece.text) for piece in batch))

    def _parse(self, piece: "_Piece") -> Block:
        text, with_fields = piece.text, self.sparse_format == "libffm"
        # An entry takes at least four bytes, and a line two. Reusing the space keeps it in cache.
        room = len(text) // 2 + 2
        if room > len(getattr(self._scratch, "parsed", [[]])[0]):
            kinds: Any = np.float64, np.int64, np.int64, np.float32
            self._scratch.parsed = libsvm.Parsed(*(np.empty(2 * room, kind) for kind in kinds))
        out = self._scratch.parsed
        data = np.frombuffer(text, np.uint8)
        rows, fault, where = libsvm.parse_lines(data, 0, len(text) - PADDING, with_fields, out)
        if fault != libsvm.FINE:
            raise _refusal(piece, fault, where, with_fields)
        count = out.offsets[rows]
        values = None if (out.values[:count] == 1).all() else out.values[:count].copy()
        lengths = np.diff(out.offsets[: rows + 1])
        return Block(out.labels[:rows].copy(), lengths, out.keys[:count].copy(), values)


class _Piece(NamedTuple):
    path: Path
    start: int  # In bytes.
    text: bytearray  # Whole lines, then padding.


def _whole_lines(path: Path) -> Iterator[_Piece]:
    with open_bytes(path) as file:
        start = 0
        while text := bytearray(file.read(_BLOCK_BYTES)):
            text += file.readline()
            length = len(text)
            if not start and text.startswith(b"\xef\xbb\xbf"):
                text[:3] = b"   "
            text += b"\n" + bytes(PADDING)
            yield _Piece(path, start, text)
            start += length


def _refusal(piece: _Piece, fault: int, where: int, with_fields: bool) -> InputError:
    with open_bytes(piece.path) as file:
        line, left = 1, piece.start + where
        while left and (text := file.read(min(left, _BLOCK_BYTES))):
            line, left = line + text.count(b"\n"), left - len(text)
    token = piece.text[where : where + 60].split()[0].decode(errors="replace")
    form, bits = (
        ("field:index:value", 63 - libsvm.FIELD_BITS) if with_fields else ("index:value", 63)
    )
    advice = _FAULTS[fault].format(form=form, bits=bits)
    return InputError(f"{piece.path}, line {line}: {token!r} {advice}")


def _dense_values(block: Block) -> Floats:
    return np.ones(len(block.keys), np.float32) if block.values is None else block.values


def _label_column(labels: Doubles) -> Categories:
    codes, firsts = KeyIndex().add((labels + 0.0).view(np.int64))
    distinct = Categories.of(text_of(labels[firsts].tolist()))
    return Categories(distinct.values, distinct.codes[codes])
