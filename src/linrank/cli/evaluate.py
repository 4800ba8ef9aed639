"""``linrank evaluate``."""

from pathlib import Path
from typing import Annotated

from linrank.cli.output import print_json, print_metrics
from linrank.cli.parameters import (
    AsJson,
    DataFiles,
    Device,
    ModelFile,
    NegativeRate,
    Threads,
    Weight,
    check_output,
    option,
)
from linrank.progress import log


def evaluate(
    model: ModelFile,
    data: DataFiles,
    report: Annotated[Path | None, option("Also write a page of charts.", "FILE.html")] = None,
    k: Annotated[
        int, option("The depth of NDCG and recall; by default 10.", "N", "-k", "--k")
    ] = 10,
    weight: Weight = None,
    negative_rate: NegativeRate = None,
    threads: Threads = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on labelled rows, or a model of positives only on more positives."""
    if report is not None:
        check_output(report, data, model=model)
        from linrank.report import write_report

    from linrank.ranker.ranker import load

    ranker = load(model, threads=threads, device=device)
    rate = 1.0 if negative_rate is None else negative_rate
    scored = ranker.scored(data, weight=weight, negative_rate=rate)
    summary = scored.summary(k)
    if as_json:
        print_json(summary)
    else:
        print_metrics({"all": summary})
    if report is not None:
        write_report(report, ranker.model, scored, summary)
        log.info("Wrote %s.", report)
