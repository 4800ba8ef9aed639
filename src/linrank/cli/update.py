"""``linrank update``."""

from pathlib import Path
from typing import Annotated

from linrank.cli.output import print_json, print_metrics, say, size_text
from linrank.cli.parameters import (
    AsJson,
    DataFiles,
    Device,
    ForServing,
    ModelFile,
    NegativeRate,
    Threads,
    Weight,
    check_output,
    option,
)


def update(
    model: ModelFile,
    data: DataFiles,
    output: Annotated[Path, option("Where to save; it may be MODEL.", "MODEL", "--output", "-o")],
    users: Annotated[list[str] | None, option("A fresh table of users.", "FILE")] = None,
    items: Annotated[list[str] | None, option("A fresh table of items.", "FILE")] = None,
    weight: Weight = None,
    negative_rate: NegativeRate = None,
    epochs: Annotated[int | None, option("Passes over the new rows.", "N")] = None,
    force: Annotated[
        bool, option("Learn from rows that the model has had.", None, "--force")
    ] = False,
    for_serving: ForServing = False,
    seed: Annotated[int | None, option("The random seed.", "N")] = None,
    threads: Threads = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Report how a model does on new rows, and then learn from them."""
    check_output(output, data, users, items)

    from linrank.ranker.ranker import load

    ranker = load(model, threads=threads, device=device)
    report = ranker.update(
        data,
        users,
        items,
        weight=weight,
        negative_rate=negative_rate,
        epochs=epochs,
        seed=seed,
        force=force,
    ).report
    ranker.save(output, for_serving)
    if as_json:
        print_json(report)
        return
    print_metrics({"before the update": report["before"]})
    say()
    if report["negative_rate"] != 1:
        say(f"Negative rate: {report['negative_rate']:g}.")
    say(f"Features: {report['new_features']:,} new, {report['dropped_features']:,} dropped.")
    say(f"Saved {output} ({size_text(output.stat().st_size)}).")
