"""``linrank evaluate``."""

from linrank.cli.output import print_json, print_metrics
from linrank.cli.parameters import AsJson, DataFiles, ModelFile, Threads


def evaluate(
    model: ModelFile, data: DataFiles, threads: Threads = None, as_json: AsJson = False
) -> None:
    """Measure a model on labelled rows."""
    from linrank.ranker.ranker import load

    summary = load(model, threads=threads).evaluate(data)
    if as_json:
        print_json(summary)
    else:
        print_metrics({"all": summary})
