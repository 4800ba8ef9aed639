"""``linrank rank``, ``similar``, ``predict`` and ``explain``."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import linrank
from linrank.cli.output import print_json, print_json_list, print_table, say
from linrank.cli.parameters import (
    AsJson,
    DataFiles,
    ExcludeSeen,
    ModelFile,
    check_output,
    column_names,
    column_values,
    load_ranker,
    option,
    with_options,
)
from linrank.errors import InputError
from linrank.files import replacing, writing
from linrank.progress import logger

_ROWS_SHOWN, _TERMS_SHOWN = 5, 10
_CONDITION = re.compile(r"(.+?)(!=|>=|<=|=)(.*)", re.DOTALL)
_TESTS = {"=": "in", "!=": "not", ">=": "min", "<=": "max"}

CandidatesFile = Annotated[
    str | None, option("A table of items, or one id per line; by default, every item.", "FILE")
]
Top = Annotated[int, option("How many items to list; by default 10.", "N")]
Excluded = Annotated[list[str] | None, option("Items to leave out.", "ID,...")]
Conditions = Annotated[
    list[str] | None, option("Keep only items with this value; also !=, >= and <=.", "COL=VALUE")
]
Limits = Annotated[list[str] | None, option("Keep at most N items per value of COL.", "COL=N")]


@with_options("n_jobs")
def rank(
    model: ModelFile,
    user: Annotated[str | None, option("The user's id; by default, a new user.", "ID")] = None,
    all_users: Annotated[bool, option("Write every user's list.", None, "--all-users")] = False,
    output: Annotated[
        Path | None,
        option("For --all-users: a CSV or Parquet file to write.", "FILE", "--output", "-o"),
    ] = None,
    candidates: CandidatesFile = None,
    context: Annotated[
        list[str] | None, option("Context, such as device=phone.", "COL=VALUE")
    ] = None,
    top: Top = 10,
    recent: Annotated[
        list[str] | None, option("Items viewed in this visit, oldest first.", "ID,...")
    ] = None,
    exclude_seen: ExcludeSeen = None,
    exclude: Excluded = None,
    where: Conditions = None,
    max_per: Limits = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """List the best items for one user, or for every user."""
    from linrank.inference.companions import recent_rows
    from linrank.inference.query import Query

    if all_users and (user is not None or as_json):
        raise InputError("--all-users writes a table of everyone; drop it, or --user and --json")
    if output is not None:
        if not all_users:
            raise InputError("--output is for everyone's lists; add --all-users, or drop it")
        check_output(output, candidates, model=model)
    rules = _rules(exclude, where, max_per)
    rules["recent"] = column_names(recent) or None
    query = Query(user, candidates, column_values(context), top, exclude_seen, **rules)
    if all_users:
        _write_lists(_lists(model, query, options["threads"]), output)
        return
    with _opened(model, query, options["threads"]) as ranks:
        ranking = ranks.rank(query)
        for name in query.recent or []:
            if not len(recent_rows(name, ranks.model, ranks.items)):
                logger.warning("Item %r is unknown, so it changes nothing.", name)
    if ranking.unknown_user and user is not None:
        logger.warning(
            "User %r is unknown: not in the training log, so ranked as a new user.", user
        )
    _show(ranking, as_json)


def similar(
    model: ModelFile,
    item: Annotated[str | None, option("The item's id.", "ID")] = None,
    column: Annotated[
        list[str] | None, option("An attribute, to describe a new item.", "COL=VALUE")
    ] = None,
    candidates: CandidatesFile = None,
    top: Top = 10,
    exclude: Excluded = None,
    where: Conditions = None,
    max_per: Limits = None,
    as_json: AsJson = False,
) -> None:
    """List the items that are most similar to a given one."""
    from linrank.inference.query import Query

    if item is None and not column:
        raise InputError("say which item, with --item ID, or describe it with --column COL=VALUE")
    query = Query(candidates=candidates, top=top, **_rules(exclude, where, max_per))
    with _opened(model, query) as ranks:
        ranking = ranks.similar(
            {ranks.items.id_column: item} | column_values(column, "--column"), query
        )
    _show(ranking, as_json)


@contextmanager
def _opened(model: Path, query: Any, threads: int | None = None) -> Iterator[Any]:
    # Not through Ranker, which would import all that training needs.
    from linrank.inference.query import checked_context
    from linrank.inference.ranking import ItemRanker
    from linrank.models.model import read_model
    from linrank.storage import unchanged

    with unchanged(model):
        loaded = read_model(model, mapped=True)
        ranks, used = ItemRanker(loaded, threads), set(loaded.inputs) - {loaded.schema.position}
        for name in sorted(checked_context(loaded, query.context).keys() - used):
            logger.warning("The model does not use %r, so that context changes nothing.", name)
        yield ranks


def _rules(
    exclude: list[str] | None, where: list[str] | None, max_per: list[str] | None
) -> dict[str, Any]:
    conditions: dict[str, dict[str, Any]] = {}
    for text in where or []:
        if not (found := _CONDITION.fullmatch(text)):
            raise InputError(
                f"--where {text} is no condition; after the column, write =, !=, >= or <="
            )
        name, test, value = found[1].strip(), _TESTS[found[2]], found[3]
        tests = conditions.setdefault(name, {})
        if test in ("in", "not"):
            tests.setdefault(test, []).append(value)
        elif tests.setdefault(test, value) != value:
            raise InputError(f"--where gives {name}{found[2]} twice; give it once")
    limits = column_values(max_per, "--max-per")
    return {
        "exclude": column_names(exclude) or None,
        "where": conditions,
        "max_per": {name: int(n) if n.strip().isdecimal() else n for name, n in limits.items()},
    }


def _lists(model: Path, query: Any, threads: int | None) -> Iterator[Any]:
    """The model's file is checked before the last table is done with, so before any is kept."""
    from linrank.inference.lists import all_lists

    with _opened(model, query, threads) as ranks:
        yield from all_lists(ranks, None, query)


def _write_lists(tables: Iterator[Any], output: Path | None) -> None:
    from linrank.io.writing import write_csv, write_tables

    if output is None:
        with writing("the standard output"):
            write_csv(tables, sys.stdout.buffer)
    else:
        write_tables(tables, output)
        logger.info("Wrote every user's list to %s.", output)


def _show(ranking: Any, as_json: bool) -> None:
    if not ranking:
        logger.warning("No item is left to list.")
    if as_json:
        flag = {"unknown_user": True} if ranking.unknown_user else {}
        print_json(
            [each.shown | {"item": each.item, "score": each.score} | flag for each in ranking]
        )
    else:
        print_ranking(ranking)


def print_ranking(ranking: Any) -> None:
    shown = list(ranking[0].shown) if ranking else []
    rows = ([n, each.item, each.score, *each.shown.values()] for n, each in enumerate(ranking, 1))
    print_table(["#", "item", "score", *shown], rows)


@with_options("separator", "encoding", "n_jobs", "device")
def predict(
    model: ModelFile,
    data: DataFiles,
    output: Annotated[
        Path | None, option("Where to write; by default, stdout.", "FILE.csv", "--output", "-o")
    ] = None,
    keep: Annotated[
        list[str] | None, option("Input columns to copy to the output, such as ids.", "COL,...")
    ] = None,
    **options: Any,
) -> None:
    """Score each row, and write the scores as CSV in input order."""
    if output is not None:
        check_output(output, data, model=model)

    from linrank.inference.prediction import open_rows
    from linrank.io.writing import score_lines

    ranker = load_ranker(model, options)
    kept = None
    if keep:
        kept = open_rows(data, ranker.model.schema, ranker.config.n_jobs, True).text_batches(
            column_names(keep)
        )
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
        logger.info("Wrote %s scores to %s.", f"{n_rows:,}", output)


def explain(
    model: ModelFile,
    data: DataFiles,
    first: Annotated[
        int | None, option("Rows to explain; by default 5, or all with --json.", "N")
    ] = None,
    top: Annotated[
        int | None, option("Terms per row; by default 10, or all with --json.", "N")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Break each row's score into the features' contributions."""
    from linrank.inference.explanation import explanations

    ranker = linrank.load(model)
    if as_json:
        print_json_list(explanations(ranker.model, data, top, first))
        return
    shown = _ROWS_SHOWN if first is None else first
    found = ranker.explain(data, _TERMS_SHOWN if top is None else top, shown)
    is_probability = ranker.model.target.task != "regression" and not ranker.model.positives_only
    for number, each in enumerate(found, 1):
        heading = f"Row {number}: score {each['score']:.4f}"
        if is_probability:
            of_class = f" of {each['class']}" if "class" in each else ""
            heading += f", a probability{of_class} of {each['prediction']:.4f}"
        say(heading)
        print_table(
            ["  term", "adds"], ([f"  {c['name']}", c["value"]] for c in each["contributions"])
        )
        say()
    if first is None and len(found) == shown:
        logger.info("These are the first %d rows; --first N shows more.", shown)
