"""The ``linrank`` command: a thin layer on ``Ranker``.

Commands import the library inside their bodies, so that ``--help`` is quick.
"""

import io
import logging
import sys

import typer

from linrank import __version__
from linrank.cli import compile, demo, evaluate, export, rank, serve, train
from linrank.cli.output import printable
from linrank.cli.parameters import Command
from linrank.errors import LinrankError, command_line
from linrank.progress import logger, showing_progress
from linrank.runtime import collect_seldom, share_one_heap, skip_last_collection

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(demo.demo, train.train, evaluate.evaluate, rank.predict, rank.rank, rank.similar),
    *(evaluate.inspect, rank.explain, train.update, evaluate.compare, export.export),
    *(serve.serve, serve.trim),
    compile.compile,
):
    app.command(cls=train.TrainCommand if command is train.train else Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"linrank {__version__}")
        raise typer.Exit


@app.callback()
def linrank(
    context: typer.Context,
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Learn from a log of users, items and clicks, then rank candidates for a user.

    Start with `linrank demo`. For a command's options, give --help after its name.
    """
    if context.invoked_subcommand != "serve":  # A server must not hoard its requests' garbage.
        collect_seldom()


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def main() -> None:
    share_one_heap()
    skip_last_collection()
    logger.handlers = [_Remarks()]
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with showing_progress(), command_line():
            app(prog_name="linrank")
    except BrokenPipeError:
        sys.exit(1)
    except (LinrankError, OSError) as error:
        sys.exit(f"error: {printable(str(error))}")
    except MemoryError:
        sys.exit("error: out of memory; use a lower --rank, a higher --min-count, or fewer rows")
