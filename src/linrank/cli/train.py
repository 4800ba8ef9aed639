"""``linrank train`` and ``linrank update``."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

import linrank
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


@with_options()
def train(
    data: DataFiles,
    output: Annotated[Path, option("Where to save the model.", "MODEL", "--output", "-o")],
    users: Annotated[SideTables, option("A table of users, joined by id.", "FILE")] = None,
    items: Annotated[SideTables, option("A table of items, joined by id.", "FILE")] = None,
    validation: Annotated[
        list[str] | None, option("Later rows to choose and measure on, and not learn.", "FILE")
    ] = None,
    for_serving: ForServing = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Learn from a log, report on held-out rows, and save a model that has seen every row."""
    check_output(output, data, users, items, validation)
    for name in (each.name for each in fields(Config) if "kind" in each.metadata):
        options[name] = column_names(options[name])
    ranker = linrank.Ranker(options.pop("model") or Config.model, **options)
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
    users: Annotated[SideTables, option("A fresh table of users.", "FILE")] = None,
    items: Annotated[SideTables, option("A fresh table of items.", "FILE")] = None,
    force: Annotated[
        bool, option("Learn from rows that would be refused.", None, "--force")
    ] = False,
    for_serving: ForServing = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Report how a model does on new rows, and then learn from them."""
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
