"""Reading a log once, and keeping it for the passes that follow."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Doubles
from linrank.model.columns import Categories, Table
from linrank.model.schema import ColumnSpec
from linrank.model.target import MAX_CLASSES, Target
from linrank.model.vocabulary import Vocabulary, merge
from linrank.ranker.logs import LabelledRows, Log, labelled
from linrank.tables.constancy import value_keys
from linrank.tables.sources import RawTable
from linrank.tables.spool import Spool

_DIGEST_ROWS = 20_000
_DIGEST_BYTES = 1 << 22


class Intake:
    """A log's parsed chunks, enough of its distinct ``labels`` to tell the task, and ``digests``.

    Two inputs with a digest in common are the same rows, or share a file. ``label`` is empty in
    a log of positives only. ``labels`` is None there, and where they are read as numbers.
    """

    def __init__(self, raw: RawTable, specs: Sequence[ColumnSpec], label: str) -> None:
        self.raw, self.n_rows = raw, 0
        self._chunks: Spool[Table] = Spool()
        self.labels: Categories | None = None
        for chunk in raw.chunks(specs):
            require_label(chunk, label, raw)
            if chunk.n_rows:
                self._chunks.append(chunk)
                self.n_rows += chunk.n_rows
                if label and isinstance(chunk[label], Categories):
                    self._note_labels(chunk[label].compacted().values)
        if not self.n_rows:
            raise InputError(f"{raw.origin} has no rows; give a log with rows")
        self.digests = [self._rows_digest(), *map(_file_digest, raw.paths_with_rows())]

    def labelled(self, target: Target, weight: str | None) -> Log:
        outcomes: Spool[tuple[Doubles, Doubles | None]] = Spool(memory_bytes=1 << 25)
        weighty = False
        for chunk, locate in located(self._chunks, self.raw):
            rows = labelled(chunk, target, weight, locate)
            outcomes.append((rows.labels, rows.weights))
            weighty |= rows.weights is None or bool(rows.weights.any())
        if not weighty:
            raise InputError(f"{self.raw.origin}: every {weight!r} is 0; give some rows a weight")
        chunks = self._chunks
        return Log(
            self.n_rows,
            lambda: (LabelledRows(t, *o) for t, o in zip(chunks, outcomes, strict=True)),
        )

    def _note_labels(self, found: Vocabulary) -> None:
        if self.labels is not None:
            if len(self.labels.values) > 2 * MAX_CLASSES:
                return
            found, _ = merge([self.labels.values, found])
        self.labels = Categories(found, np.arange(len(found), dtype=np.int32))

    def _rows_digest(self) -> str:
        """From the number of rows and the first of them, whatever the file's format."""
        first = self._chunks[0]
        head, digest = first.take(np.arange(min(first.n_rows, _DIGEST_ROWS))), 0
        for name in sorted(head.columns):
            digest = zlib.crc32(value_keys(head[name]).tobytes(), digest)
        return f"{self.n_rows} rows {digest:08x}"


def require_label(chunk: Table, label: str, raw: RawTable) -> None:
    if label and label not in chunk:
        raise InputError(f"{raw.origin} lacks the label column {label!r}; add it")


def located(chunks: Iterable[Table], raw: RawTable) -> Iterator[tuple[Table, Callable[[int], str]]]:
    """Each chunk, with a function that says where in the input one of its rows is."""
    start = 0
    for chunk in chunks:
        yield chunk, lambda row, start=start: raw.locate(start + row)  # type: ignore[misc]
        start += chunk.n_rows


def _file_digest(path: Path) -> str:
    """From the file's size and both its ends."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_DIGEST_BYTES)
        file.seek(max(size - _DIGEST_BYTES, len(head)))
        return f"{size} bytes {zlib.crc32(head + file.read()):08x}"
