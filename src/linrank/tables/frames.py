"""Tables that go through Polars: data frames, Parquet, JSON Lines and CSV."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from linrank.errors import InputError
from linrank.model.columns import Table
from linrank.model.records import column_of
from linrank.model.schema import ColumnSpec, Kind, Schema
from linrank.progress import track
from linrank.tables import sources
from linrank.tables.conversion import convert
from linrank.tables.delimited import read_delimited
from linrank.tables.inference import infer_spec
from linrank.tables.sources import Format, RawTable, Source
from linrank.threads import parallel_map


class Frame(RawTable):
    """A ``RawTable`` in memory."""

    def __init__(self, frame: pl.DataFrame, origin: str, headerless: bool = False) -> None:
        self._frame, self.origin, self.headerless = frame, origin, headerless
        self.names = frame.columns

    def infer(self, name: str, kind: Kind | None = None) -> ColumnSpec:
        return infer_spec(self._frame[name], kind)

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        rows = max(1, sources.CHUNK_CELLS // max(1, len(self.names)))
        for start in range(0, max(1, self._frame.height), rows):
            yield Frame(self._frame.slice(start, rows), self.origin)._convert(specs)

    def _convert(self, specs: Sequence[ColumnSpec]) -> Table:
        folded = {name.casefold(): name for name in self.names}
        found = {
            spec: spec.name if spec.name in self.names else folded.get(spec.name.casefold())
            for spec in specs
        }
        jobs = [(self._frame[name], spec) for spec, name in found.items() if name is not None]
        with track("Reading", len(jobs)) as advance:

            def read_column(job: tuple[pl.Series, ColumnSpec]) -> Any:
                series, spec = job
                column = convert(series, spec, self.origin)
                advance(1)
                return column

            columns = parallel_map(read_column, jobs, None if self._frame.height > 10_000 else 1)
        named = {spec.name: column for (_, spec), column in zip(jobs, columns, strict=True)}
        return Table(self._frame.height, named)


def read_files(
    paths: Sequence[Path], file_format: Format, names: Sequence[str] | None, schema: Schema | None
) -> Frame:
    frames: list[pl.DataFrame] = []
    headerless = False
    for path in paths:
        try:
            if file_format == "parquet":
                frame = pl.read_parquet(path, glob=False)
            elif file_format == "jsonl":
                frame = pl.read_ndjson(path, infer_schema_length=None)
            else:
                frame, headerless = read_delimited(path, names, schema)
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"{path} cannot be read ({cause}); correct it or export it again"
            ) from error
        if frames and set(frame.columns) != set(frames[0].columns):
            raise InputError(f"{path} has other columns than {paths[0]}; give files that match")
        frames.append(frame.select(frames[0].columns) if frames else frame)
    return Frame(pl.concat(frames, how="vertical_relaxed"), ", ".join(map(str, paths)), headerless)


def frame_of(source: Source) -> Frame:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(source, pandas.DataFrame):
        if source.columns.has_duplicates:
            raise InputError("the table has two columns of one name; rename one")
        source = dict(source.items())
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        keys = dict.fromkeys(key for row in source for key in row)
        source = {key: [row.get(key) for row in source] for key in keys}
    if isinstance(source, Mapping):
        source = [_series(str(name), values) for name, values in source.items()]
    try:
        return Frame(pl.DataFrame(source), "the table")
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"a {type(source).__name__} cannot be read as a table ({error}); "
            "give a path, or a pandas, Polars or Arrow table"
        ) from error


def _series(name: str, values: Any) -> pl.Series:
    """A column of Python values. One that mixes types, such as 17 and "17", becomes text."""
    try:
        return pl.Series(name, values, nan_to_null=True)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        values = list(values)
        is_tags = any(isinstance(value, list | tuple | set) for value in values)
        column = column_of(values, ColumnSpec(name, "tags" if is_tags else "category"))
        return pl.Series(name, [column.cell(row) for row in range(len(values))])
