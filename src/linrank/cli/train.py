"""``linrank train``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    Device,
    ForServing,
    NegativeRate,
    Threads,
    Weight,
    check_output,
    column_names,
    option,
)

if TYPE_CHECKING:
    from linrank.ranker.ranker import Ranker

Text = str | None
Names = list[str] | None
_NAME_LISTS = ("ignore", "categorical", "numeric", "tags", "timestamps", "show")


def train(
    data: DataFiles,
    output: Annotated[Path, option("Where to save the model.", "MODEL", "--output", "-o")],
    label: Annotated[Text, option("The column to predict.", "COL")] = None,
    user: Annotated[Text, option("The column of user ids.", "COL")] = None,
    item: Annotated[Text, option("The column of item ids.", "COL")] = None,
    time: Annotated[Text, option("The column that orders the rows.", "COL")] = None,
    weight: Weight = None,
    users: Annotated[Names, option("A table of users, joined by id.", "FILE")] = None,
    items: Annotated[Names, option("A table of items, joined by id.", "FILE")] = None,
    threshold: Annotated[float | None, option("Labels of X or more are positive.", "X")] = None,
    positive: Annotated[Names, option("A label that ranks first.", "VALUE")] = None,
    positives_only: Annotated[
        bool, option("Every row is a positive, such as a purchase.", None, "--positives-only")
    ] = False,
    negative_rate: NegativeRate = None,
    task: Annotated[Text, option("binary, multiclass or regression.", "TASK", "--task")] = None,
    columns: Annotated[Text, option("Column names, for a file with no header.", "NAMES")] = None,
    ignore: Annotated[Names, option("Columns to leave out.", "COL,...")] = None,
    categorical: Annotated[Names, option("Columns to read as categories.", "COL,...")] = None,
    numeric: Annotated[Names, option("Columns to read as numbers.", "COL,...")] = None,
    tags: Annotated[Names, option("Columns to read as lists of tags.", "COL,...")] = None,
    timestamps: Annotated[
        Names, option("Columns that give an hour and weekday.", "COL,...")
    ] = None,
    show: Annotated[Names, option("Item columns to show, and not learn from.", "COL,...")] = None,
    cross: Annotated[Names, option("Add a cross of columns, or of all pairs.", "A,B|all")] = None,
    min_count: Annotated[int | None, option("Rows a value needs for its own slot.", "N")] = None,
    max_values: Annotated[int | None, option("The most slots for one column.", "N")] = None,
    bins: Annotated[int | None, option("Bins for a column of numbers.", "N")] = None,
    model: Annotated[str, option("lr, fm (the default), ffm or auto.", "NAME")] = "fm",
    solver: Annotated[Text, option("auto (the default), sgd, exact, als or mcmc.", "S")] = None,
    rank: Annotated[int | None, option("The length of a latent vector.", "K")] = None,
    epochs: Annotated[int | None, option("The most passes over the rows.", "N")] = None,
    optimizer: Annotated[Text, option("For sgd: adagrad, sgd or ftrl.", "NAME")] = None,
    learning_rate: Annotated[float | None, option("For sgd: the step size.", "X")] = None,
    l1: Annotated[float | None, option("The L1 penalty on linear weights.", "X")] = None,
    l2: Annotated[float | None, option("The L2 penalty on linear weights.", "X")] = None,
    factor_l2: Annotated[float | None, option("The L2 penalty on latent vectors.", "X")] = None,
    forgetting: Annotated[
        float | None, option("For sgd: a feature in N rows halves between passes.", "N")
    ] = None,
    metric: Annotated[Text, option("What to stop on, such as auc or logloss.", "NAME")] = None,
    holdout: Annotated[float | None, option("Rows to hold out; by default 0.1.", "SHARE")] = None,
    seed: Annotated[int | None, option("The random seed.", "N")] = None,
    threads: Threads = None,
    device: Device = None,
    stream: Annotated[
        bool | None,
        option(
            "Keep the rows on disk; by default, if they are many.", None, "--stream/--no-stream"
        ),
    ] = None,
    for_serving: ForServing = False,
    as_json: AsJson = False,
) -> None:
    """Learn from a log, report on held-out rows, and save a model that has seen every row."""
    options: dict[str, Any] = dict(locals())
    for name in ("data", "output", "users", "items", "for_serving", "as_json"):
        del options[name]
    options |= {name: column_names(options[name]) for name in _NAME_LISTS}
    check_output(output, data, users, items)

    from linrank.ranker.ranker import Ranker

    ranker = Ranker(**options).fit(data, users, items)
    ranker.save(output, for_serving)
    if as_json:
        print_json(ranker.report)
    else:
        print_training(ranker)
        say(f"Saved {output} ({size_text(output.stat().st_size)}).")


def print_training(ranker: "Ranker") -> None:
    from linrank.ranker.inspection import describe_columns, summary_line

    print_columns(describe_columns(ranker.model))
    say()
    if "comparison" in ranker.report:
        print_comparison(ranker.report["comparison"])
        say()
    say(summary_line(ranker.model))
    say()
    parts = {"train": "train", "holdout": "held out"}
    print_metrics(
        {title: ranker.report[key] for key, title in parts.items() if key in ranker.report}
    )
    say()
