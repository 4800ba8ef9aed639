"""``linrank train`` and ``linrank update``."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, ClassVar

import typer

import linrank
from linrank.cli.compile import compiling_ahead
from linrank.cli.output import (
    print_columns,
    print_comparison,
    print_json,
    print_metrics,
    say,
    size_text,
)
from linrank.cli.parameters import (
    AsJson,
    Command,
    DataFiles,
    ForServing,
    ModelFile,
    check_output,
    column_names,
    load_ranker,
    option,
    with_options,
)
from linrank.config import Config
from linrank.files import place

SideTables = list[str] | None


class TrainCommand(Command):
    panels: ClassVar[dict[str, str]] = {
        "Files": "output users items validation",
        "Columns of the log": "label user item time request position weight",
        "Labels": "threshold positive positives_only negative_rate task",
        "Features (column kinds are inferred unless you name them)": "ignore categorical numeric "
        "tags weighted_tags text vectors timestamps show cross min_count max_values bins "
        "history pair_rates",
        "Model and solver": "model rank loss solver epochs metric holdout "
        "l1 l2 factor_l2 optimizer learning_rate forgetting",
        "Reading files": "separator encoding columns user_key item_key expand stream",
    }


@with_options()
def train(
    data: DataFiles,
    output: Annotated[Path, option("Where to save the model.", "MODEL", "--output", "-o")],
    users: Annotated[
        SideTables, option("A table of user attributes, joined by id.", "FILE")
    ] = None,
    items: Annotated[
        SideTables, option("A table of item attributes, joined by id.", "FILE")
    ] = None,
    validation: Annotated[
        list[str] | None, option("Rows to validate on, in place of --holdout.", "FILE")
    ] = None,
    for_serving: ForServing = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Train a model on a log, and save it.

    It validates on held-out rows, prints the metrics, and then refits on every row. Most logs
    need only -o and the names of their columns:

    \b
      linrank train log.csv --label click --user user_id --item item_id \\
          --time time -o model.linrank
    """
    check_output(output, data, users, items, validation)
    for name in (each.name for each in fields(Config) if "kind" in each.metadata):
        options[name] = column_names(options[name])
    ranker = linrank.Ranker(options.pop("model") or Config.model, **options)
    with compiling_ahead(ranker.config):
        ranker.fit(data, users, items, validation).save(output, for_serving)
    if as_json:
        print_json(ranker.report)
    else:
        _print_training(ranker)
        say(f"Saved {place(output)} ({size_text(place(output).stat().st_size)}).")


@with_options(
    "weight", "negative_rate", "epochs", "seed", "separator", "encoding", "n_jobs", "device"
)
def update(
    model: ModelFile,
    output: Annotated[Path, option("Where to save; it may be MODEL.", "MODEL", "--output", "-o")],
    data: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DATA]...", help="Files of new rows, or a server's event log."),
    ] = None,
    users: Annotated[SideTables, option("New or changed user attributes.", "FILE")] = None,
    items: Annotated[
        SideTables, option("The current items, which become the catalogue.", "FILE")
    ] = None,
    force: Annotated[
        bool,
        option("Accept rows that were learnt before, or whose labels look wrong.", None, "--force"),
    ] = False,
    for_serving: ForServing = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Continue training a model on new rows.

    It first prints the model's metrics on those rows, which it has not seen yet.
    """
    from linrank.io.events import is_redis

    check_output(output, [each for each in data or [] if not is_redis(each)], users, items)
    ranker = load_ranker(model, options)
    report = ranker.update(data, users, items, force=force, **options).report
    ranker.save(output, for_serving)
    if as_json:
        print_json(report)
        return
    if "before" in report:
        print_metrics({"before the update": report["before"]})
        say()
    if report["negative_rate"] != 1:
        say(f"Negative rate: {report['negative_rate']:g}.")
    say(f"Features: {report['new_features']:,} new, {report['dropped_features']:,} dropped.")
    say(f"Saved {place(output)} ({size_text(place(output).stat().st_size)}).")


def _print_training(ranker: "linrank.Ranker") -> None:
    from linrank.inference.inspection import describe_columns, summary_line

    print_columns(describe_columns(ranker.model))
    say()
    if "comparison" in ranker.report:
        print_comparison(ranker.report["comparison"])
        say()
    say(summary_line(ranker.model))
    say()
    parts = {"train": "train", "holdout": "held out"}
    if "holdout_live" in ranker.report:
        parts = {"train": "train", "holdout_without_history": "held out, without history"}
        parts |= {"holdout": "held out, history frozen", "holdout_live": "held out, history live"}
    if "validation" in ranker.report:  # The saved model's result, in place of the trial's.
        parts = {
            "validation" if key == "holdout" else key: title.replace("held out", "validation")
            for key, title in parts.items()
        }
    print_metrics(
        {title: ranker.report[key] for key, title in parts.items() if key in ranker.report}
    )
    say()
