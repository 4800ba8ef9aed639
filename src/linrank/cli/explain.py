"""``linrank explain``."""

from typing import Annotated

from linrank.cli.output import print_json_list, print_table, say
from linrank.cli.parameters import AsJson, DataFiles, ModelFile, option
from linrank.progress import log

_ROWS_SHOWN, _TERMS_SHOWN = 5, 10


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
    from linrank.ranker.explanation import explanations
    from linrank.ranker.ranker import load

    ranker = load(model)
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
        log.info("These are the first %d rows; --first N shows more.", shown)
