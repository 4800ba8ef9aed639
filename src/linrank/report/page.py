"""What the report says, section by section. ``page.html`` lays it out."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from linrank.errors import import_extra
from linrank.evaluation.comparison import is_loss
from linrank.evaluation.pointwise import Scored
from linrank.evaluation.retrieval import Retrieved
from linrank.evaluation.summaries import (
    compared_parts,
    difference_table,
    interval_remark,
    metric_table,
    metric_title,
    number_text,
    remarks,
    verdict_remarks,
)
from linrank.features.columns import Table
from linrank.files import PathLike, replacing
from linrank.inference.explanation import influence
from linrank.inference.inspection import describe, summary_line, weight_table
from linrank.metrics.pointwise import METRICS, curves
from linrank.models.model import Model
from linrank.report import charts

_MOST_FIELDS = 16
_STRONGEST_WEIGHTS = 12
_ORDERS = "request auc", "ndcg@", "mrr", "recall@", "auc"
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
    metrics = metric_table({"all": summary})
    sections = [
        _Section("Metrics", " ".join(remarks(summary)), table=metrics, wide=True),
        *_against_baselines(*metrics),
        *(_workings(model, scored.sample) if summary["rows"] else []),
        *(_accuracy(model, scored, summary) if isinstance(scored, Scored) else []),
        *_learning(model),
    ]
    sections.sort(key=lambda each: each.heat_map is not None)  # Last, as it would break a row.
    advice = model.training.get("advice", [])
    _write(path, "evaluation", sections, headlines=[summary_line(model)], advice=advice)


def write_comparison(path: PathLike, comparison: Mapping[str, Any]) -> None:
    """``comparison`` is what ``linrank.compare`` gave."""
    table = difference_table(comparison)
    sections = [
        *_gains(comparison),
        _Section("Differences", interval_remark(comparison), table=table, wide=True),
    ]
    verdict, *advice = verdict_remarks(comparison)
    headlines = [f"Old: {comparison['old']}", f"New: {comparison['new']}"]
    words = {"headlines": headlines, "verdict": (comparison["verdict"], verdict), "advice": advice}
    _write(path, "comparison", sections, **words)


def _write(path: PathLike, subject: str, sections: list[_Section], **words: Any) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    text = pages.get_template("page.html").render(
        words, title=f"linrank {subject}", sections=sections, number_text=number_text
    )
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", "replace")


def _gains(comparison: Mapping[str, Any]) -> Iterator[_Section]:
    for title, part in compared_parts(comparison).items():
        intervals = {}
        for metric, each in part["metrics"].items():
            if each["verdict"] and each["old"]:
                changes = np.array([each["difference"], each["low"], each["high"]])
                gains = changes * (-100 if is_loss(metric) else 100) / each["old"]
                intervals[metric_title(metric, comparison)] = gains, each["verdict"]
        if intervals:
            note = f"{part['rows']:,} rows. To the right of the dashed line is better."
            heading = "All rows" if title == "all" else title.capitalize()
            yield _Section(heading, note, charts.gains(intervals))


def _against_baselines(header: list[str], lines: list[list[Any]]) -> Iterator[_Section]:
    """Bars for the metrics of order, from the lines of the table of metrics."""
    rivals = [line for line in lines[1:] if not line[0].endswith("users")]
    bars = []
    for column, title in enumerate(header):
        scores = {"this model": lines[0][column]} | {r[0].strip(): r[column] for r in rivals}
        if rivals and title.startswith(_ORDERS) and None not in scores.values():
            for place, (name, score) in enumerate(scores.items()):
                bar = {"percent": 100 * score / (max(scores.values()) or 1), "is_rival": place > 0}
                bars.append([None if place else title, name, score, bar])
    if bars:
        note = "How well the rows are ordered, by the model and by rules that need none."
        yield _Section("Against the baselines", note, table=(["metric", "", "", ""], bars))


def _accuracy(model: Model, scored: Scored, summary: Mapping[str, Any]) -> Iterator[_Section]:
    if "calibration" not in summary:  # No row has any weight.
        return
    if model.target.task == "regression":
        chart = charts.errors(scored.predictions - scored.labels, scored.weights)
        yield _Section("Errors", "How far predictions fall from the labels.", chart)
    else:
        yield from _curves(model, scored)
    if len(bins := summary["calibration"]["bins"]) > 1:
        note = "Rows in tenths by prediction. The dashed line is ideal."
        yield _Section("Calibration", note, charts.calibration(bins))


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


def _learning(model: Model) -> Iterator[_Section]:
    """The first curve that training drew, if any has more than one point."""
    history = model.training.get("history", [])
    for metric in [*METRICS, "ndcg", "mrr"]:
        if len(points := {each["epoch"]: each[metric] for each in history if metric in each}) > 1:
            note = "Measured in training, on rows that were held out."
            yield _Section("Learning curve", note, charts.learning(metric, points))
            return
    for key, name in _CONVERGENCE.items():
        points = {each["epoch"]: each[key] for each in history if 0 < each.get(key, 0) < np.inf}
        if len(points) > 1:
            note = "This solver works towards an optimum, and needs no held-out rows to stop."
            yield _Section("Learning curve", note, charts.learning(name, points, "log"))
            return


def _workings(model: Model, sample: Table) -> Iterator[_Section]:
    names, (fields, pairs) = model.encoding.field_names, influence(model, sample)
    chosen = np.argsort(-fields, kind="stable")[:_MOST_FIELDS]
    cut = f" The first {len(chosen)} of {len(names)} fields." if len(chosen) < len(names) else ""
    if len(names) > 1 and fields.any():
        bars = [
            [names[n], float(fields[n]), {"percent": 100 * fields[n] / fields.max()}]
            for n in chosen
        ]
        yield _Section(
            "Field importance",
            f"How far each field moves the score on these rows, as a standard deviation.{cut}",
            table=(["field", "importance", ""], bars),
        )
    facts = describe(model, _STRONGEST_WEIGHTS)
    if facts["items"]:
        note = "The items whose own weights move the score most, whoever the user is."
        yield _Section("Strongest items", note, table=weight_table(facts["items"]))
    if facts["strongest"]:
        note = "The largest linear weights, other than those of ids, before any interaction."
        yield _Section("Strongest weights", note, table=weight_table(facts["strongest"]))
    if pairs is not None and pairs.any():
        yield _Section(
            "Field interactions",
            f"How far two fields move the score beyond their separate effects.{cut}",
            heat_map=([names[n] for n in chosen], pairs[np.ix_(chosen, chosen)]),
            wide=True,
        )
