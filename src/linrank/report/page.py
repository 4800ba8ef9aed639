"""What the report says, section by section."""

from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

from linrank.files import PathLike, replacing
from linrank.metrics import METRICS
from linrank.metrics.curves import curves
from linrank.model.columns import Table
from linrank.model.model import Model
from linrank.ranker.explanation import influence
from linrank.ranker.inspection import describe, summary_line
from linrank.ranker.scoring import Retrieved, Scored
from linrank.ranker.summaries import metric_table, remarks
from linrank.report import charts
from linrank.report.markup import table, tag

_MOST_FIELDS = 16
_STRONGEST_WEIGHTS = 12
_CONVERGENCE = {"loss": "Training loss", "excess": "Gap to the optimum"}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(
    path: PathLike, model: Model, scored: Scored | Retrieved, summary: Mapping[str, Any]
) -> None:
    """``summary`` holds the metrics of the ``scored`` rows."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "linrank evaluation"),
        tag("style", (files(__package__) / "style.css").read_text("utf-8")),
    )
    sections = [
        _section(
            "Metrics",
            " ".join(remarks(summary)),
            table(*metric_table({"all": summary})),
            class_="wide",
        ),
        *(_accuracy(model, scored, summary) if isinstance(scored, Scored) else []),
        _learning(model),
        *(_workings(model, scored.sample) if summary["rows"] else []),
    ]
    body = tag(
        "body",
        tag("h1", "linrank evaluation"),
        tag("p", summary_line(model)),
        *(tag("p", each, class_="warning") for each in model.training.get("advice", [])),
        tag("main", *sections),
    )
    page = tostring(tag("html", head, body, lang="en"), "unicode", "html")
    with replacing(path) as draft:
        draft.write_text(f"<!doctype html>\n{page}\n", "utf-8", "replace")


def _section(title: str, note: str, *content: Element, **attributes: str) -> Element:
    return tag("section", tag("h2", title), tag("p", note), *content, **attributes)


def _accuracy(model: Model, scored: Scored, summary: Mapping[str, Any]) -> Iterator[Element]:
    if "calibration" not in summary:  # No row has any weight.
        return
    if model.target.task == "regression":
        chart = charts.errors(scored.predictions - scored.labels, scored.weights)
        yield _section("Errors", "How far predictions fall from the labels.", chart)
    else:
        yield from _curves(model, scored)
    note = "Rows in tenths by prediction. The dashed line is ideal."
    yield _section("Calibration", note, charts.calibration(summary["calibration"]["bins"]))


def _curves(model: Model, scored: Scored) -> Iterator[Element]:
    labels, predictions, weights = scored.labels, scored.predictions, scored.weights
    found = {}
    if model.target.task == "binary":
        found[""] = curves(labels, predictions, weights)
    else:
        for number in np.argsort(-np.bincount(labels.astype(np.intp)))[: len(charts.COLOURS)]:
            name = model.target.classes[number]
            found[name] = curves(labels == number, predictions[:, number], weights)
    drawn = {name: each for name, each in found.items() if each is not None}
    if not drawn:
        yield _section("ROC and precision-recall", "These rows are all of one class.")
        return
    lines = list(drawn.values())
    if model.target.task == "binary":
        notes = [
            "The dashed line is a random order.",
            f"Average precision is {lines[0].average_precision:.4f}. "
            "The dashed line is a random order.",
        ]
        legend = []
    else:
        notes = ["The commonest classes, each against all the others."] * 2
        keys = zip(drawn, charts.COLOURS, strict=False)
        legend = [
            tag("p", *(tag("span", n, class_="key", style=f"border-color: {c}") for n, c in keys))
        ]
    yield _section("ROC", notes[0], charts.roc(lines), *legend)
    yield _section("Precision-recall", notes[1], charts.precision_recall(lines), *legend)


def _learning(model: Model) -> Element:
    history = model.training.get("history", [])
    for metric in (name for name in [*METRICS, "ndcg"] if any(name in each for each in history)):
        points = {each["epoch"]: each[metric] for each in history if metric in each}
        note = "Measured in training, on rows that were held out."
        return _section("Learning curve", note, charts.learning(metric, points))
    for key, name in _CONVERGENCE.items():
        points = {each["epoch"]: each[key] for each in history if 0 < each.get(key, 0) < np.inf}
        if points:
            note = "This solver works towards an optimum, and needs no held-out rows to stop."
            return _section("Learning curve", note, charts.learning(name, points, "log"))
    return _section("Learning curve", "Training did not measure held-out rows pass by pass.")


def _workings(model: Model, sample: Table) -> Iterator[Element]:
    names, (fields, pairs) = model.encoding.field_names, influence(model, sample)
    chosen = np.argsort(-fields, kind="stable")[:_MOST_FIELDS]
    cut = f" The first {len(chosen)} of {len(names)} fields." if len(chosen) < len(names) else ""
    widths = 100 * fields / (fields.max() or 1)
    bars = (
        [names[n], float(fields[n]), tag("div", class_="bar", style=f"width: {widths[n]:.1f}%")]
        for n in chosen
    )
    yield _section(
        "Field importance",
        f"How far each field moves the score on these rows, as a standard deviation.{cut}",
        table(["field", "spread", ""], bars),
    )
    strongest = describe(model, _STRONGEST_WEIGHTS)["strongest"]
    header = [key.replace("_", " ") for key in strongest[0]]
    yield _section(
        "Strongest weights",
        "The largest linear weights, before any interaction.",
        table(header, ([*each.values()] for each in strongest)),
    )
    if pairs is None:
        yield _section("Field interactions", "LR has none, beyond the crosses among its fields.")
    elif len(names) < 2:
        yield _section("Field interactions", "The model has one field.")
    else:
        yield _section(
            "Field interactions",
            f"How far two fields move the score beyond their separate effects.{cut}",
            _heat_map([names[n] for n in chosen], pairs[np.ix_(chosen, chosen)]),
            class_="wide",
        )


def _heat_map(names: list[str], spreads: Any) -> Element:
    def cell(row: int, column: int) -> Element:
        if row == column:
            return tag("td")
        share = spreads[row, column] / (spreads.max() or 1)
        ink = "#fff" if share > 0.7 else "inherit"
        return tag(
            "td",
            format(spreads[row, column], ".2g" if spreads.max() < 0.05 else ".2f"),
            style=f"background: rgb(0 114 178 / {share:.2f}); color: {ink}",
            title=f"{names[row]} × {names[column]}",
        )

    places = range(len(names))
    header = tag("tr", tag("th"), *(tag("th", tag("span", name), scope="col") for name in names))
    rows = (
        tag("tr", tag("th", names[row], scope="row"), *(cell(row, column) for column in places))
        for row in places
    )
    return tag("table", header, *rows, class_="heat")
