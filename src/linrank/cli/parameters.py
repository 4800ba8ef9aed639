"""Arguments and options that several commands share."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from linrank.errors import InputError
from linrank.files import check_destination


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
    columns: dict[str, str] = {}
    for text in context or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--context {text} has no value; write it as COL=VALUE")
        if name.strip().casefold() in map(str.casefold, columns):
            raise InputError(f"--context gives {name.strip()!r} twice; give it once")
        columns[name.strip()] = value
    return columns


def check_output(path: Path, *sources: Any, model: Path | None = None) -> None:
    """Refuse to write over any file that the sources name, by a path, a glob or a folder."""
    from linrank.tables.sources import list_files

    files = (list_files(source) for source in sources if source and path.exists())
    check_destination(path, [model, *(file for found in files for file, _ in found)])


class Command(TyperCommand):
    """Refuses a repeated option that takes one value, of which only the last would count."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple:
                names = " or ".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{names} is given {count} times; give it once")
        return super().parse_args(ctx, args)
