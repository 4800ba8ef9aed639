"""``linrank predict``."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from linrank.cli.parameters import (
    DataFiles,
    Device,
    ModelFile,
    Threads,
    check_output,
    column_names,
    option,
)
from linrank.files import replacing, writing
from linrank.progress import log


def predict(
    model: ModelFile,
    data: DataFiles,
    output: Annotated[
        Path | None, option("Where to write; by default, stdout.", "FILE.csv", "--output", "-o")
    ] = None,
    keep: Annotated[
        list[str] | None, option("Columns to pass through, such as ids.", "COL,...")
    ] = None,
    threads: Threads = None,
    device: Device = None,
) -> None:
    """Write a column `score`, with a line for each row, in order."""
    if output is not None:
        check_output(output, data, model=model)

    from linrank.ranker.inputs import open_rows
    from linrank.ranker.ranker import load
    from linrank.tables.writing import score_lines

    ranker = load(model, threads=threads, device=device)
    kept = None
    if keep:
        kept = open_rows(data, ranker.model.schema, threads, True).text_batches(column_names(keep))
    n_rows = 0
    with ExitStack() as files:
        files.enter_context(writing(output or "the standard output"))
        file = sys.stdout.buffer
        if output is not None:
            file = files.enter_context(files.enter_context(replacing(output)).open("wb"))
        for lines, count in score_lines(
            ranker.predict_chunks(data), ranker.model.target.classes, kept
        ):
            file.write(lines)
            file.flush()
            n_rows += count
    if output is not None:
        log.info("Wrote %s scores to %s.", f"{n_rows:,}", output)
