"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that train wrote.")]
DataFiles = Annotated[
    list[str],
    typer.Argument(metavar="DATA...", help="CSV, TSV, Parquet, JSON Lines, libsvm or libffm."),
]
AsJson = Annotated[bool, option("Print one JSON value.", None, "--json")]
Threads = Annotated[int | None, option("Threads to use; by default, every core.", "N")]


def column_names(options: list[str] | None) -> list[str]:
    """The names from an option that may be repeated, and may list several with commas."""
    return [name.strip() for each in options or [] for name in each.split(",")]
