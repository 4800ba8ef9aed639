"""``linrank predict``."""

import sys
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import Annotated

from linrank.cli.parameters import DataFiles, Device, ModelFile, Threads, option
from linrank.files import check_destination, replacing
from linrank.progress import log


def predict(
    model: ModelFile,
    data: DataFiles,
    output: Annotated[
        Path | None, option("Where to write; by default, stdout.", "FILE.csv", "--output", "-o")
    ] = None,
    threads: Threads = None,
    device: Device = None,
) -> None:
    """Write a column `score`, with a line for each row, in order."""
    if output is not None:
        check_destination(output, inputs=[model, *data])

    from linrank.ranker.ranker import load
    from linrank.tables.writing import write_scores

    ranker = load(model, threads=threads, device=device)
    n_rows = 0
    with ExitStack() as files:
        file = sys.stdout.buffer
        if output is not None:
            file = files.enter_context(files.enter_context(replacing(output)).open("wb"))
        for number, scores in enumerate(ranker.predict_chunks(data)):
            # Through a buffer, since Polars reports a closed pipe as it does any other failure.
            lines = BytesIO()
            write_scores(scores, ranker.model.target.classes, lines, header=number == 0)
            file.write(lines.getbuffer())
            n_rows += len(scores)
    if output is not None:
        log.info("Wrote %s scores to %s.", f"{n_rows:,}", output)
