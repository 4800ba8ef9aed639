"""Printing results. Users' text is never markup, and never moves the terminal."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from linrank.evaluation.summaries import (
    Summary,
    metric_table,
    number_text,
    remarks,
    within_requests,
)

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDEST_CELL = 70


def printable(text: str) -> str:
    """``text`` with control characters spelled out."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    print(printable(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_json_list(values: Iterable[Any]) -> None:
    """One JSON list, with a line for each value, printed as they come."""
    separator = "["
    for value in values:
        print(separator, json.dumps(value, allow_nan=False))
        separator = ","
    print("[]" if separator == "[" else "]")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text is aligned to the left, and numbers to the right."""
    rows = list(rows)
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    numeric = [any(isinstance(row[n], int | float) for row in rows) for n in range(len(header))]
    widths = [max(_width(row[n]) for row in cells) for n in range(len(header))]
    for row in cells:
        gaps = (" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (g + c if right else c + g for c, g, right in zip(row, gaps, numeric, strict=True))
        print("  ".join(padded).rstrip())


def print_metrics(summaries: Mapping[str, Summary]) -> None:
    """A table of these sets of rows, and remarks on the last."""
    print_table(*metric_table(summaries))
    for remark in remarks([*summaries.values()][-1]):
        say(remark)


def print_comparison(models: Sequence[Mapping[str, Any]]) -> None:
    """The models of ``--model auto`` side by side, on the held-out rows."""
    shown = ["auc", "gauc", "ndcg", "logloss", "accuracy", "rmse", "mae"]
    if "requests" in models[0]:
        shown = [*within_requests(models[0]), "logloss", "rmse"]
        models = [{**each, **within_requests(each)} for each in models]
    metrics = [name for name in shown if name in models[0]]
    print_table(
        ["model", "solver", *metrics, "seconds", "weights", ""],
        (
            [
                *(each["model"].upper(), each["solver"], *map(each.get, metrics)),
                *(f"{each['seconds']:.1f}", size_text(each["bytes"]), "kept" * each["best"]),
            ]
            for each in models
        ),
    )


def print_columns(columns: Iterable[Mapping[str, Any]]) -> None:
    print_table(
        ["column", "kind", "features", "why", "stored per"],
        (
            [c["name"], c["kind"], c["features"] or None, c["reason"], c["stored_per"]]
            for c in columns
        ),
    )


def size_text(n_bytes: float) -> str:
    for unit in ("B", "kB", "MB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:.3g} GB"


def _cell(value: Any) -> str:
    if isinstance(value, int | float):
        return number_text(value)
    text = "" if value is None else printable(str(value))
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)
