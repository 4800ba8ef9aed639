"""What the report says, section by section. ``page.html`` lays it out."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from linrank.errors import import_extra
from linrank.evaluation.pointwise import Scored
from linrank.evaluation.retrieval import Retrieved
from linrank.evaluation.summaries import metric_table, remarks
from linrank.features.columns import Table
from linrank.files import PathLike, replacing
from linrank.inference.explanation import influence
from linrank.inference.inspection import describe, summary_line
from linrank.metrics.pointwise import METRICS, curves
from linrank.models.model import Model
from linrank.report import charts

_MOST_FIELDS = 16
_STRONGEST_WEIGHTS = 12
_CONVERGENCE = {"loss": "Training loss", "excess": "Gap to the optimum"}


jinja2 = import_extra("jinja2", "plot")


class _Section(NamedTuple):
    title: str
    note: str
    chart: Any = None
    legend: Any = None
    table: Any = None
    heat_map: Any = None
    wide: bool = False


def write_report(
    path: PathLike, model: Model, scored: Scored | Retrieved, summary: Mapping[str, Any]
) -> None:
    """``summary`` holds the metrics of the ``scored`` rows."""
    sections = [
        _Section(
            "Metrics", " ".join(remarks(summary)), table=metric_table({"all": summary}), wide=True
        ),
        *(_accuracy(model, scored, summary) if isinstance(scored, Scored) else []),
        _learning(model),
        *(_workings(model, scored.sample) if summary["rows"] else []),
    ]
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    words = {"headline": summary_line(model), "advice": model.training.get("advice", [])}
    with replacing(path) as draft:
        draft.write_text(
            pages.get_template("page.html").render(words, sections=sections), "utf-8", "replace"
        )


def _accuracy(model: Model, scored: Scored, summary: Mapping[str, Any]) -> Iterator[_Section]:
    if "calibration" not in summary:  # No row has any weight.
        return
    if model.target.task == "regression":
        chart = charts.errors(scored.predictions - scored.labels, scored.weights)
        yield _Section("Errors", "How far predictions fall from the labels.", chart)
    else:
        yield from _curves(model, scored)
    note = "Rows in tenths by prediction. The dashed line is ideal."
    yield _Section("Calibration", note, charts.calibration(summary["calibration"]["bins"]))


def _curves(model: Model, scored: Scored) -> Iterator[_Section]:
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
        yield _Section("ROC and precision-recall", "These rows are all of one class.")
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
        legend = list(zip(drawn, charts.COLOURS, strict=False))
    yield _Section("ROC", notes[0], charts.roc(lines), legend)
    yield _Section("Precision-recall", notes[1], charts.precision_recall(lines), legend)


def _learning(model: Model) -> _Section:
    history = model.training.get("history", [])
    for metric in (name for name in [*METRICS, "ndcg"] if any(name in each for each in history)):
        points = {each["epoch"]: each[metric] for each in history if metric in each}
        note = "Measured in training, on rows that were held out."
        return _Section("Learning curve", note, charts.learning(metric, points))
    for key, name in _CONVERGENCE.items():
        points = {each["epoch"]: each[key] for each in history if 0 < each.get(key, 0) < np.inf}
        if points:
            note = "This solver works towards an optimum, and needs no held-out rows to stop."
            return _Section("Learning curve", note, charts.learning(name, points, "log"))
    return _Section("Learning curve", "Training did not measure held-out rows pass by pass.")


def _workings(model: Model, sample: Table) -> Iterator[_Section]:
    names, (fields, pairs) = model.encoding.field_names, influence(model, sample)
    chosen = np.argsort(-fields, kind="stable")[:_MOST_FIELDS]
    cut = f" The first {len(chosen)} of {len(names)} fields." if len(chosen) < len(names) else ""
    widths = 100 * fields / (fields.max() or 1)
    bars = [[names[n], float(fields[n]), {"percent": widths[n]}] for n in chosen]
    yield _Section(
        "Field importance",
        f"How far each field moves the score on these rows, as a standard deviation.{cut}",
        table=(["field", "spread", ""], bars),
    )
    strongest = describe(model, _STRONGEST_WEIGHTS)["strongest"]
    header = [key.replace("_", " ") for key in strongest[0]]
    yield _Section(
        "Strongest weights",
        "The largest linear weights, before any interaction.",
        table=(header, [[*each.values()] for each in strongest]),
    )
    if pairs is None:
        yield _Section("Field interactions", "LR has none, beyond the crosses among its fields.")
    elif len(names) < 2:
        yield _Section("Field interactions", "The model has one field.")
    else:
        yield _Section(
            "Field interactions",
            f"How far two fields move the score beyond their separate effects.{cut}",
            heat_map=([names[n] for n in chosen], pairs[np.ix_(chosen, chosen)]),
            wide=True,
        )
