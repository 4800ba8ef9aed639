"""Writing scores and lists as CSV, and lists and vectors as Parquet."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from linrank.errors import InputError
from linrank.features.spellings import spelled
from linrank.files import PathLike, replacing
from linrank.kernels.rows import Doubles, Floats
from linrank.runtime import pl


def score_lines(
    chunks: Iterable[Doubles], classes: Sequence[str], kept: Iterator[pl.DataFrame] | None = None
) -> Iterator[tuple[bytes, int]]:
    """CSV for each chunk of scores, after the ``kept`` columns of its rows; and its rows.

    With several classes: the likeliest one's probability, its name, and every class's.
    """
    names, waiting = list(map(_inert, classes)), pl.DataFrame()
    for number, scores in enumerate(chunks):
        columns = [pl.Series("score", scores if scores.ndim == 1 else scores.max(axis=1))]
        if scores.ndim == 2:
            columns.append(pl.Series("class", names).gather(scores.argmax(axis=1)))
            columns += [pl.Series(f"score_{name}", scores[:, n]) for n, name in enumerate(names)]
        while kept is not None and waiting.height < len(scores):
            waiting = pl.concat([waiting, pl.DataFrame(list(map(_as_cells, next(kept))))])
        if taken := set(waiting.columns) & {column.name for column in columns}:
            raise InputError(f"--keep {taken.pop()} clashes with a column of results; rename it")
        lines = pl.DataFrame([*waiting[: len(scores)], *columns]).write_csv(
            include_header=not number
        )
        yield lines.encode(), len(scores)
        waiting = waiting[len(scores) :]


def write_tables(tables: Iterator[pl.DataFrame], path: PathLike) -> None:
    """Write one or more tables as one file, which appears only once it is whole."""
    ending = Path(path).suffix.lower()
    if ending not in (".csv", ".parquet", ".pq"):
        raise InputError(f"{path} is named as neither format; end its name in .csv or .parquet")
    with replacing(path) as draft, draft.open("wb") as file:
        (write_csv if ending == ".csv" else _write_parquet)(tables, file)


def write_csv(tables: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    for number, table in enumerate(tables):
        cells = [_as_cells(each) if each.dtype == pl.String else each for each in table]
        file.write(pl.DataFrame(cells).write_csv(include_header=not number).encode())
    file.flush()


def _write_parquet(tables: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    with pq.ParquetWriter(file, first.to_arrow().schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.to_arrow())


def _as_cells(series: pl.Series) -> pl.Series:
    if series.dtype.is_nested():
        raise InputError(f"--keep {series.name} holds lists, which CSV cannot; leave it out")
    text = spelled(series).alias(_inert(series.name))
    rows = text.str.contains(r"^[-+=@]|[\x00-\x1f\x7f-\x9f]").arg_true()
    return text.scatter(rows, list(map(_inert, text.gather(rows)))) if len(rows) else text


def _inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, nor a terminal as a command."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)
    return f"'{text}" if re.match(r"[=@]|[-+](?![\d.]+$)", text) else text


def write_vectors(
    batches: Iterable[tuple[Sequence[str | None], Floats]], width: int, path: Path
) -> None:
    """Write ids and their vectors, as the columns ``id`` and ``vector``, a batch at a time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({"id": pa.string(), "vector": pa.list_(pa.float32(), width)})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for ids, vectors in batches:
            lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write_table(pa.table([pa.array(ids, pa.string()), lists], schema=schema))
