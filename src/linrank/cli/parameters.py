"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from linrank.errors import InputError


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def _limit_polars(threads: int | None) -> int | None:
    """Polars takes its number of threads from the environment, when it is imported."""
    if threads is not None and threads > 0:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    return threads


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that train wrote.")]
DataFiles = Annotated[
    list[str],
    typer.Argument(metavar="DATA...", help="CSV, TSV, Parquet, JSON Lines, libsvm or libffm."),
]
AsJson = Annotated[bool, option("Print one JSON value.", None, "--json")]
Threads = Annotated[
    int | None,
    typer.Option(
        help="Threads to use; by default, every core.", metavar="N", callback=_limit_polars
    ),
]
Device = Annotated[str | None, option("cpu (the default) or cuda.", "NAME")]
Weight = Annotated[str | None, option("The column of row weights.", "COL")]
NegativeRate = Annotated[float | None, option("The share of negatives that DATA kept.", "SHARE")]
ForServing = Annotated[bool, option("Save without what only updates need.", None, "--for-serving")]


def column_names(options: list[str] | None) -> list[str]:
    """The names from an option that may be repeated, and may list several with commas."""
    return [name.strip() for each in options or [] for name in each.split(",")]


def column_values(context: list[str] | None) -> dict[str, str]:
    """The columns from ``--context COL=VALUE``, which may be repeated."""
    columns = {}
    for text in context or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--context {text} has no value; write it as COL=VALUE")
        columns[name.strip()] = value
    return columns
