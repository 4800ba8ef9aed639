"""``linrank evaluate`` and ``linrank inspect``."""

from pathlib import Path
from typing import Annotated, Any

import linrank
from linrank.cli.output import print_columns, print_json, print_metrics, print_table, say, size_text
from linrank.cli.parameters import (
    AsJson,
    DataFiles,
    ModelFile,
    check_output,
    load_ranker,
    option,
    with_options,
)
from linrank.files import place
from linrank.progress import logger


@with_options("weight", "negative_rate", "separator", "encoding", "n_jobs", "device")
def evaluate(
    model: ModelFile,
    data: DataFiles,
    report: Annotated[Path | None, option("Also write a page of charts.", "FILE.html")] = None,
    k: Annotated[
        int, option("The depth of NDCG and recall; by default 10.", "N", "-k", "--k")
    ] = 10,
    delay: Annotated[
        str | None, option("Replay: each row is known this long after its time.", "10m")
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Measure a model on labelled rows, or a model of positives only on more positives."""
    if report is not None:
        check_output(report, data, model=model)
        from linrank.report import write_report

    ranker = load_ranker(model, options)
    scored = ranker.scored(
        data, weight=options["weight"], negative_rate=options["negative_rate"], delay=delay
    )
    summary = scored.summary(k)
    if as_json:
        print_json(summary)
    else:
        print_metrics({"all": summary})
    if report is not None:
        write_report(report, ranker.model, scored, summary)
        logger.info("Wrote %s.", report)


def inspect(
    model: ModelFile,
    top: Annotated[int, option("How many weights to show; by default 20.", "N")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show a model's columns, intercept, strongest weights and size."""
    from linrank.inference.inspection import summary_line

    ranker = linrank.load(model)
    facts = ranker.inspect(top)
    facts["file_bytes"] = place(model).stat().st_size
    if as_json:
        print_json(facts)
        return
    intercepts = ", ".join(f"{bias:.4f}" for bias in ranker.model.weights.bias)
    say(summary_line(ranker.model))
    say(f"Size: {size_text(facts['file_bytes'])}, with {facts['features']:,} features")
    say(f"Intercept: {intercepts}")
    say(f"Zero weights: {facts['zero_share']:.1%} of the linear weights")
    say()
    print_columns(facts["columns"])
    if strongest := facts["strongest"]:
        say()
        print_table(
            [key.replace("_", " ") for key in strongest[0]], ([*e.values()] for e in strongest)
        )
