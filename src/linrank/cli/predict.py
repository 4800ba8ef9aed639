"""``linrank predict``."""

import sys
from pathlib import Path
from typing import Annotated

from linrank.cli.parameters import DataFiles, ModelFile, Threads, option
from linrank.files import check_destination, replacing
from linrank.progress import log


def predict(
    model: ModelFile,
    data: DataFiles,
    output: Annotated[
        Path | None, option("Where to write; by default, stdout.", "FILE.csv", "--output", "-o")
    ] = None,
    threads: Threads = None,
) -> None:
    """Write a column `score`, with a line for each row, in order."""
    if output is not None:
        check_destination(output, inputs=[model, *data])

    from linrank.ranker.ranker import load
    from linrank.tables.writing import write_scores

    ranker = load(model, threads=threads)
    scores, classes = ranker.predict(data), ranker.model.target.classes
    if output is None:
        write_scores(scores, classes, sys.stdout.buffer)
        return
    with replacing(output) as draft, draft.open("wb") as file:
        write_scores(scores, classes, file)
    log.info("Wrote %s scores to %s.", f"{len(scores):,}", output)
