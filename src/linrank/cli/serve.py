"""``linrank serve`` and ``linrank trim``."""

from contextlib import closing
from typing import Annotated, Any

import typer

from linrank.cli.output import say
from linrank.cli.parameters import ModelFile, option
from linrank.errors import InputError


def serve(
    model: ModelFile,
    host: Annotated[
        str | None, option("The address to listen on; by default 127.0.0.1.", "ADDRESS")
    ] = None,
    port: Annotated[
        int | None, option("The port; by default 8000. 0 picks a free one.", "N")
    ] = None,
    workers: Annotated[
        int | None, option("The number of worker processes; by default 1.", "N")
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            "--token",
            envvar="LINRANK_TOKEN",
            metavar="SECRET",
            help="The bearer token to require. Prefer the variable, since ps shows options.",
        ),
    ] = None,
    no_token: Annotated[
        bool, option("Require no token, even on a public address.", None, "--no-token")
    ] = False,
    max_candidates: Annotated[
        int | None, option("The limit on candidates or rows per request; by default 10,000.", "N")
    ] = None,
    max_body: Annotated[
        int | None, option("The limit on a request's size; by default 4,000,000.", "BYTES")
    ] = None,
    events: Annotated[
        str | None,
        typer.Option(
            "--events",
            envvar="LINRANK_EVENTS",
            metavar="FILE|URL",
            help="Accept POST /events, and log them to this SQLite file or redis:// address.",
        ),
    ] = None,
) -> None:
    """Serve a model over HTTP.

    It answers POST /rank, /similar and /predict, and reloads MODEL whenever that file changes.
    """
    from linrank.serve.running import run
    from linrank.serve.settings import ServerSettings

    given: dict[str, Any] = {
        "host": host,
        "port": port,
        "workers": workers,
        "token": token,
        "token_waived": no_token,
        "max_candidates": max_candidates,
        "max_body": max_body,
        "events": events,
    }
    run(model, ServerSettings(**{name: each for name, each in given.items() if each is not None}))


def trim(
    model: ModelFile,
    events: Annotated[str, typer.Argument(metavar="EVENTS", help="A server's event log.")],
) -> None:
    """Delete the logged events that a model has already learnt.

    Servers may keep running meanwhile.
    """
    from linrank.io.events import open_event_log
    from linrank.models.model import read_model
    from linrank.training.history.following import learnt_position

    with closing(open_event_log(events)) as log:
        head = log.head()
        position = learnt_position(read_model(model), head)
        if head.mark.position and not position:
            raise InputError(f"{model} has learnt nothing from {log}; run `linrank update` first")
        say(f"Deleted {log.trim(position):,} batches from {log}.")
