"""Arguments and options that several commands share."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, ClassVar

import typer
from typer.core import TyperCommand

import linrank
from linrank.config import Config, Names
from linrank.errors import InputError
from linrank.files import check_destination, place

_WIDEST_OPTION = 23  # A longer one gets a line of its own, so that the texts have room.

ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file, as saved by train.")
]
DataFiles = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...", help="Files, folders or globs: CSV, Parquet, JSON, libsvm and more."
    ),
]


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def _limit_polars(threads: int | None) -> int | None:
    """Polars takes its number of threads from the environment, when it is imported."""
    if threads is not None and threads > 0:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    return threads


ExcludeSeen = Annotated[
    bool | None,
    option(
        "Leave out, or keep, the items that the user has in the log; by default, as train chose.",
        None,
        "--exclude-seen/--include-seen",
    ),
]
AsJson = Annotated[bool, option("Print the result as JSON.", None, "--json")]
ForServing = Annotated[
    bool, option("Save a smaller file, without the optimiser's state.", None, "--for-serving")
]


def column_names(options: list[str] | None) -> list[str]:
    """The names from an option that may be repeated, and may list several with commas."""
    return [name.strip() for each in options or [] for name in each.split(",")]


def column_values(context: list[str] | None, flag: str = "--context") -> dict[str, str]:
    """The columns from an option such as ``--context COL=VALUE``, which may be repeated."""
    columns: dict[str, str] = {}
    for text in context or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{flag} {text} has no value; write it as COL=VALUE")
        if name.strip().casefold() in map(str.casefold, columns):
            raise InputError(f"{flag} gives {name.strip()!r} twice; give it once")
        columns[name.strip()] = value
    return columns


def check_output(path: Path, *sources: Any, model: Path | None = None) -> None:
    """Refuse to write over any file that the sources name, by a path, a glob or a folder."""
    from linrank.io.sources import list_files

    files = (list_files(source) for source in sources if source and place(path).is_file())
    check_destination(path, [model, *(file for found in files for file, _ in found)])


def load_ranker(path: Path, options: dict[str, Any]) -> "linrank.Ranker":
    """Open a model, and take out of ``options`` those that ``linrank.load`` uses."""
    names = "threads", "device", "separator", "encoding"
    return linrank.load(path, **{name: options.pop(name) for name in names})


class Command(TyperCommand):
    """Its help is plain text, since drawing Typer's own panels takes a slow import."""

    panels: ClassVar[dict[str, str]] = {}  # Under each title, the names of its options.

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *self._arguments()]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = (each for each in self.get_params(ctx) if each.param_type_name == "option")
        records = {each.name: each.get_help_record(ctx) for each in options}
        panels: dict[str, list[Any]] = {"Arguments": list(self._arguments().items())}
        for title, names in self.panels.items():
            panels[title] = [records.pop(name) for name in names.split()]
        panels["Other options" if self.panels else "Options"] = list(records.values())
        for title, rows in panels.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=_WIDEST_OPTION)

    def _arguments(self) -> dict[str, str]:
        arguments: Any = (each for each in self.params if each.param_type_name == "argument")
        return {each.metavar: each.help or "" for each in arguments}  # Old Typer may lose it.

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated option that takes one value, of which only the last would count."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple:
                names = " or ".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{names} is given {count} times; give it once")
        return super().parse_args(ctx, args)


def with_options(*names: str) -> Callable[[Any], Any]:
    """Give a command these options of the configuration, or all, in place of its ``**options``."""

    def decorate(command: Any) -> Any:
        *own, _ = signature(command).parameters.values()
        for each in (each for part in reversed(Config.__bases__) for each in fields(part)):
            if each.metadata.get("help") and (not names or each.name in names):
                own.append(_parameter(each))
        command.__signature__ = Signature(own)
        return command

    return decorate


def _parameter(setting: Any) -> Parameter:
    name = "threads" if setting.name == "n_jobs" else setting.name
    flag = f"--{name.replace('_', '-')}"
    flag += f"/--no-{flag[2:]}" if setting.type == bool | None else ""
    kind = list[str] if setting.type in (Names, Names | None) else setting.type
    shown = option(setting.metadata["help"], setting.metadata["shown"] or None, flag)
    shown.callback = _limit_polars if name == "threads" else None
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, shown]
    )
