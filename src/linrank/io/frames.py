"""Tables that go through Polars: data frames, columnar files, JSON and CSV."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Table, listed, same_names
from linrank.features.spellings import GLANCE, BadCell, decimal_mark, present
from linrank.features.types import column_of, infer_spec
from linrank.features.types.base import COLUMN_TYPES, Sample
from linrank.io import tables
from linrank.io.containers import Advance, unheard
from linrank.io.parts import Batch, Part, chunk_rows
from linrank.io.tables import ColumnError, RawTable, resolve
from linrank.progress import track
from linrank.runtime import parallel_map, pl

_SAMPLE_ROWS = 50_000
_SAMPLE_CELLS = 4_000_000
_SEARCH_CELLS = 100_000_000  # How far to look for a column's first values.
_CHUNK_BYTES = 1 << 27  # Long cells make for chunks of fewer rows.

Parts = Sequence[tuple[Part, dict[str, str]]]  # Each comes with its folders' columns.
Batches = Iterator[tuple[Part, Batch]]


class Frames(RawTable):
    """Parts with the same columns, one after another."""

    def __init__(self, parts: Parts, paths: Sequence[Any], origin: str, n_jobs: int | None) -> None:
        self._parts, self.paths, self.origin, self._n_jobs = parts, paths, origin, n_jobs
        self._filled: set[Part] = set()
        self._sampled: _Pass | None = None
        first, keys = parts[0]
        self.names, self.headerless = list(dict.fromkeys([*first.names, *keys])), first.headerless
        for part, keys in parts[1:]:
            own = [*part.names, *keys]
            odd = [name for name in self.names if not same_names(name, own)]
            odd += [name for name in own if not same_names(name, self.names)]
            if odd:
                raise InputError(
                    f"{part.origin} and {first.origin} do not both have the columns "
                    f"{listed(odd)}; give files that match"
                )

    def infer(self, name: str, kind: str | None = None) -> ColumnSpec:
        sample = self._samples[name]
        if sample.is_empty():
            sample = self._late_samples[name]
        rest = (batch.frame[name] for _, batch in _batches(self._parts, [name]))
        try:
            values = Sample(sample, self._decimal_mark, rest)
            declared = None if kind else self._parts[0][0].declared.get(name)
            return _declared_spec(values, declared) if declared else infer_spec(values, kind)
        except InputError as error:
            raise ColumnError.of(name, f"{self.origin}: {error}") from None

    def with_parts(self, change: Callable[[Part], Part]) -> Frames:
        parts = [(change(part), keys) for part, keys in self._parts]
        return Frames(parts, self.paths, self.origin, self._n_jobs)

    def holds_values(self, name: str) -> bool:
        values = self._samples[name]
        numbers = Sample(
            values.to_physical() if values.dtype == pl.Duration else values, None, ()
        ).numbers
        return numbers is not None and len(np.unique(numbers)) > 2

    def holds_lists(self, name: str, typed: bool = False) -> bool:
        values = self._samples[name]
        if typed or values.dtype != pl.String:
            return isinstance(values.dtype, pl.List | pl.Array)
        return COLUMN_TYPES["tags"].detect(Sample(values.head(GLANCE), None, ())) is not None

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        found = {spec: names[0] for spec in specs if (names := same_names(spec.name, self.names))}
        waiting: list[Table] = []
        rows = 0
        with track("Reading", sum(part.size for part, _ in self._parts)) as advance:
            for table in self._tables(found, advance):
                rows += table.n_rows
                waiting.append(table)
                # Small files share a chunk.
                cells = sum(each.n_rows for each in waiting) * len(found)
                if len(self._parts) == 1 or 2 * cells >= tables.CHUNK_CELLS:
                    yield Table.concatenate(waiting)
                    waiting = []
        if waiting or not rows:
            nothing = Table(0, {spec.name: column_of([], spec) for spec in found})
            yield Table.concatenate(waiting or [nothing])

    def paths_with_rows(self) -> list[Any]:
        parts = zip(self.paths, self._parts, strict=False)
        return [path for path, (part, _) in parts if part in self._filled]

    def text_batches(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        batches = _batches(self._parts, [resolve(name, self) for name in names])
        return (frame for _, (frame, _) in batches)

    def locate(self, row: int) -> str:
        for _, batch in _batches(self._parts, self.names[:1]):
            if row < batch.frame.height:
                return batch.locate(row)
            row -= batch.frame.height
        return self.origin

    def _tables(self, found: dict[ColumnSpec, str], advance: Advance) -> Iterator[Table]:
        start, current, readings = 0, None, {}
        for part, frame in _gathered(self._read(list(found.values()) or self.names[:1], advance)):
            if part is not current:  # Each file may spell numbers and dates in its own way.
                self._filled.add(part)
                current, mark = part, decimal_mark(frame) if part.regional else "."
                readings = {
                    spec: COLUMN_TYPES[spec.kind].for_file(frame[name], spec, mark)
                    for spec, name in found.items()
                    if frame[name].dtype == pl.String
                }
            jobs = [(frame[name], readings.get(spec, spec)) for spec, name in found.items()]
            try:
                n_jobs = self._n_jobs if frame.height > 10_000 else 1
                columns = parallel_map(
                    lambda job: COLUMN_TYPES[job[1].kind].parse(*job), jobs, n_jobs
                )
            except BadCell as error:
                place = self.locate(start + error.row)
                raise ColumnError.of(error.column, f"{place}: {error}") from None
            yield Table(frame.height, {s.name: c for s, c in zip(found, columns, strict=True)})
            start += frame.height

    def _read(self, names: list[str], advance: Advance) -> Batches:
        """If all columns are wanted, the pass that sampled them goes on."""
        sampled, self._sampled = self._sampled, None
        if sampled is None or set(names) != set(self.names):
            sampled = _Pass(self._parts, names)
        return sampled.finish(advance)

    @cached_property
    def _samples(self) -> dict[str, pl.Series]:
        """The values in the first rows."""
        rows = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(self.names))
        sampled = _Pass(self._parts, self.names)
        samples = _first_values(sampled.begin(), self.names, rows)
        self._sampled = sampled
        return samples

    @cached_property
    def _late_samples(self) -> dict[str, pl.Series]:
        """The first values of the columns that start empty, as one added to a running log does."""
        empty = [name for name, sample in self._samples.items() if sample.is_empty()]
        return _first_values(_batches(self._parts, empty), empty, _SEARCH_CELLS // len(self.names))

    @cached_property
    def _decimal_mark(self) -> str | None:
        return decimal_mark(self._samples.values()) if self._parts[0][0].regional else "."


class _Pass:
    """One pass over the parts, whose first batches may be given twice.

    A part may read on another thread, so its progress waits here for the caller's.
    """

    def __init__(self, parts: Parts, names: Sequence[str]) -> None:
        self._given: deque[tuple[Part, Batch]] = deque()
        self._progress: deque[float] = deque()
        self._batches = _batches(parts, names, self._progress.append)

    def begin(self) -> Batches:
        for each in self._batches:
            self._given.append(each)
            yield each

    def finish(self, advance: Advance) -> Batches:
        while each := self._given.popleft() if self._given else next(self._batches, None):
            while self._progress:
                advance(self._progress.popleft())
            yield each


def _batches(parts: Parts, names: Sequence[str], advance: Advance = unheard) -> Batches:
    """Batches that have just these columns."""
    for part, keys in parts:
        available = [*part.names, *keys]
        own = {name: same_names(name, available)[0] for name in names}
        stored = [name for name in own.values() if name in part.names]
        for frame, locate in part.batches(stored, advance):
            columns = {k: pl.repeat(text, frame.height, eager=True) for k, text in keys.items()}
            columns |= frame.to_dict()
            yield part, Batch(pl.DataFrame({n: columns[key] for n, key in own.items()}), locate)


def _first_values(batches: Batches, names: Sequence[str], rows: int) -> dict[str, pl.Series]:
    samples = {name: pl.Series(name) for name in names}
    for _, (frame, _) in batches:
        for series in frame.head(rows):
            sample, values = samples[series.name], present(series)
            if sample.is_empty() or sample.dtype == values.dtype:
                sample = values if sample.is_empty() else pl.concat([sample, values])
                samples[series.name] = sample.head(_SAMPLE_ROWS)
        rows -= frame.height
        if rows <= 0 or sum(map(pl.Series.estimated_size, samples.values())) > _CHUNK_BYTES:
            break
    return samples


def _declared_spec(sample: Sample, declared: str) -> ColumnSpec:
    """By RecBole's types. Its times are floats too."""
    if declared == "float":
        spec = infer_spec(sample, None)
        spec = spec if spec.kind == "time" else infer_spec(sample, "number")
    elif declared == "token":
        spec = infer_spec(sample, "category")
    elif declared == "float_seq" and COLUMN_TYPES["vector"].detect(sample):
        spec = infer_spec(sample, "vector")
    else:
        spec = replace(infer_spec(sample, "tags"), separator=" ")
    return replace(spec, reason=f"declared as {declared}")


def _gathered(batches: Batches) -> Iterator[tuple[Part, pl.DataFrame]]:
    """The batches of each part, joined or cut to the size of a chunk."""
    for (part, _), alike in groupby(batches, lambda each: (each[0], each[1].frame.schema)):
        held = pl.DataFrame()
        for _, (frame, _) in alike:
            held = pl.concat([held, frame]) if held.height else frame
            rows = chunk_rows(frame.width)
            while held.height >= rows or held.estimated_size() > _CHUNK_BYTES:
                yield part, held.head(rows)
                held = held.slice(rows) if held.height > rows else pl.DataFrame()
        if held.height:
            yield part, held
