"""``linrank inspect``."""

from typing import Annotated

from linrank.cli.output import print_columns, print_json, print_table, say, size_text
from linrank.cli.parameters import AsJson, ModelFile, option


def inspect(
    model: ModelFile,
    top: Annotated[int, option("How many weights to show; by default 20.", "N")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show a model's columns, intercept, strongest weights and size."""
    from linrank.ranker.inspection import summary_line
    from linrank.ranker.ranker import load

    ranker = load(model)
    facts = ranker.inspect(top)
    facts["file_bytes"] = model.stat().st_size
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
