"""``linrank evaluate``, ``linrank compare`` and ``linrank inspect``."""

from pathlib import Path
from typing import Annotated, Any

import typer

import linrank
from linrank import defaults
from linrank.cli.output import print_columns, print_json, print_metrics, print_table, say, size_text
from linrank.cli.parameters import (
    AsJson,
    DataFiles,
    ExcludeSeen,
    ModelFile,
    check_output,
    load_ranker,
    option,
    with_options,
)
from linrank.evaluation.summaries import difference_table, interval_remark, verdict_remarks
from linrank.files import place
from linrank.progress import logger

WORSE = 3  # The exit status. Bad input gives 1, and a mistyped command 2.

Report = Annotated[Path | None, option("Also write an HTML report with charts.", "FILE.html")]
Depth = Annotated[int, option("The k of NDCG@k and recall@k; by default 10.", "N", "-k", "--k")]
Delay = Annotated[
    str | None, option("Add each row to the history this long after its time.", "10m")
]
measuring = with_options("weight", "negative_rate", "separator", "encoding", "n_jobs", "device")


@measuring
def evaluate(
    model: ModelFile,
    data: DataFiles,
    report: Report = None,
    k: Depth = 10,
    delay: Delay = None,
    exclude_seen: ExcludeSeen = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Print a model's metrics on test rows, beside baselines."""
    if report is not None:
        check_output(report, data, model=model)
        from linrank.report import write_report

    ranker = load_ranker(model, options)
    rates = {name: options[name] for name in ("weight", "negative_rate")}
    scored = ranker.scored(data, delay=delay, exclude_seen=exclude_seen, **rates)
    summary = scored.summary(k)
    if as_json:
        print_json(summary)
    else:
        print_metrics({"all": summary})
    if report is not None:
        write_report(report, ranker.model, scored, summary)
        logger.info("Wrote %s.", report)


@measuring
def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The model in use.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The model that would replace it.")],
    data: DataFiles,
    metric: Annotated[
        str | None, option("The deciding metric; by default ranking quality, then loss.", "NAME")
    ] = None,
    tolerance: Annotated[
        float, option(f"A relative change to ignore; by default {defaults.TOLERANCE}.", "SHARE")
    ] = defaults.TOLERANCE,
    force: Annotated[
        bool, option("Accept rows that one model trained on.", None, "--force")
    ] = False,
    report: Report = None,
    k: Depth = 10,
    delay: Delay = None,
    exclude_seen: ExcludeSeen = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Check whether a new model is worse than an old one.

    It scores both on the same rows, prints each difference with a 95% confidence interval, and
    exits with status 3 if the new model is clearly worse.
    """
    if report is not None:
        for model in old, new:
            check_output(report, data, model=model)
        from linrank.report import write_comparison

    before, after = load_ranker(old, dict(options)), load_ranker(new, options)
    options |= {"metric": metric, "tolerance": tolerance, "force": force, "k": k, "delay": delay}
    comparison = linrank.compare(before, after, data, exclude_seen=exclude_seen, **options)
    if as_json:
        print_json(comparison)
    else:
        print_table(*difference_table(comparison))
        for sentence in interval_remark(comparison), "", *verdict_remarks(comparison):
            say(sentence)
    if report is not None:
        write_comparison(report, comparison)
        logger.info("Wrote %s.", report)
    if comparison["verdict"] == "worse":
        raise typer.Exit(WORSE)


def inspect(
    model: ModelFile,
    top: Annotated[int, option("The number of lines per table; by default 20.", "N")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show a model's feature importance, largest weights and size."""
    from linrank.inference.inspection import summary_line, weight_table

    ranker = linrank.load(model)
    facts = ranker.inspect(top)
    facts["file_bytes"] = place(model).stat().st_size
    if as_json:
        print_json(facts)
        return
    intercepts = ", ".join(f"{bias:.4f}" for bias in ranker.model.weights.bias)
    say(summary_line(ranker.model))
    say()
    if facts["importance"]:
        print_table(["field", "importance"], [*facts["importance"].items()][: top or None])
        say()
    for entries in filter(None, [facts["items"], facts["strongest"]]):
        print_table(*weight_table(entries))
        say()
    print_columns(facts["columns"])
    say()
    say(f"Size: {size_text(facts['file_bytes'])}, with {facts['features']:,} features")
    say(f"Intercept: {intercepts}")
    say(f"Zero weights: {facts['zero_share']:.1%} of the linear weights")
