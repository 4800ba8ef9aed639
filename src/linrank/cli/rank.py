"""``linrank rank``."""

from typing import TYPE_CHECKING, Annotated

from linrank.cli.output import print_json, print_table
from linrank.cli.parameters import AsJson, ModelFile, column_values, option
from linrank.errors import InputError
from linrank.heap import skip_last_collection
from linrank.progress import log

if TYPE_CHECKING:
    from linrank.ranker.ranking import Ranking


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
    from linrank.model.model import read_model
    from linrank.model.storage import unchanged
    from linrank.ranker.ranking import Ranks

    skip_last_collection()
    with unchanged(model):
        loaded = read_model(model, mapped=True)
        ranks, schema = Ranks(loaded), loaded.schema
        if user is None and schema.user is not None:
            raise InputError("say whom to rank for, with --user ID")
        columns = column_values(context)
        for name in columns:
            if name.casefold() not in map(str.casefold, schema.features):
                log.warning("The model does not use %r, so that context changes nothing.", name)
        ranking = ranks.rank(user, candidates, columns, top, exclude_seen)
    if ranking.unknown_user:
        log.warning("User %r is unknown: not in the training log, so ranked as a new user.", user)
    if as_json:
        flag = {"unknown_user": True} if ranking.unknown_user else {}
        print_json(
            [each.shown | {"item": each.item, "score": each.score} | flag for each in ranking]
        )
    else:
        print_ranking(ranking)


def print_ranking(ranking: "Ranking") -> None:
    shown = list(ranking[0].shown) if ranking else []
    rows = ([n, each.item, each.score, *each.shown.values()] for n, each in enumerate(ranking, 1))
    print_table(["#", "item", "score", *shown], rows)
