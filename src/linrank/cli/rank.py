"""``linrank rank``, ``predict`` and ``explain``."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import linrank
from linrank.cli.output import print_json, print_json_list, print_table, say
from linrank.cli.parameters import (
    AsJson,
    DataFiles,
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
from linrank.runtime import skip_last_collection

_ROWS_SHOWN, _TERMS_SHOWN = 5, 10


def rank(
    model: ModelFile,
    user: Annotated[str | None, option("The user's id.", "ID")] = None,
    candidates: Annotated[
        str | None, option("A table of items, or an id a line; by default, all.", "FILE")
    ] = None,
    context: Annotated[list[str] | None, option("A column of the request.", "COL=VALUE")] = None,
    top: Annotated[int, option("How many to show; by default 10.", "N")] = 10,
    exclude_seen: Annotated[
        bool | None,
        option(
            "Leave out what the user has had; the default if trained on positives only.",
            None,
            "--exclude-seen/--include-seen",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Order candidates for a user, best first."""
    # Not through Ranker, which would import all that training needs.
    from linrank.inference.ranking import ItemRanker
    from linrank.models.model import read_model
    from linrank.storage import unchanged

    skip_last_collection()
    with unchanged(model):
        loaded = read_model(model, mapped=True)
        ranks, schema = ItemRanker(loaded), loaded.schema
        if user is None and schema.user is not None:
            raise InputError("say whom to rank for, with --user ID")
        columns = column_values(context)
        for name in columns:
            if name.casefold() not in (
                each.casefold() for each in loaded.inputs if each != schema.position
            ):
                logger.warning("The model does not use %r, so that context changes nothing.", name)
        ranking = ranks.rank(user, candidates, columns, top, exclude_seen)
    if ranking.unknown_user:
        logger.warning(
            "User %r is unknown: not in the training log, so ranked as a new user.", user
        )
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
        list[str] | None, option("Columns to pass through, such as ids.", "COL,...")
    ] = None,
    **options: Any,
) -> None:
    """Write a column `score`, with a line for each row, in order."""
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
        int | None, option("Rows to explain; by default 5, or all as JSON.", "N")
    ] = None,
    top: Annotated[int | None, option("Terms to name; by default 10, or all as JSON.", "N")] = None,
    as_json: AsJson = False,
) -> None:
    """Show each row's score as a sum over its features and pairs of fields."""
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
