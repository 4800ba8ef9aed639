"""Writing CSV."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import polars as pl

from linrank.kernels.rows import Doubles


def write_scores(
    scores: Doubles, classes: Sequence[str], file: IO[bytes], header: bool = True
) -> None:
    """With several classes: the likeliest one's probability, its name, and every class's."""
    columns = [pl.Series("score", scores if scores.ndim == 1 else scores.max(axis=1))]
    if scores.ndim == 2:
        names = [_inert(name) for name in classes]
        columns.append(pl.Series("class", names).gather(scores.argmax(axis=1)))
        columns += [pl.Series(f"score_{name}", scores[:, n]) for n, name in enumerate(names)]
    pl.DataFrame(columns).write_csv(file, include_header=header)


def write_table(columns: dict[str, Any], path: Path) -> None:
    pl.DataFrame(columns).write_csv(path)


def _inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, nor a terminal as a command."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)
    return f"'{text}" if re.match(r"[=@]|[-+](?![\d.]+$)", text) else text
