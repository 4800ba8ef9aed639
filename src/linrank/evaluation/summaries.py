"""Summaries of metrics as a table and some sentences, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any

Summary = Mapping[str, Any]


_THRESHOLDED = "accuracy", "precision", "recall", "f1"
_BASELINES = {"constant": "  a constant", "popularity": "  recent popularity"}


def metric_table(summaries: Mapping[str, Summary]) -> tuple[list[str], list[list[Any]]]:
    """A header, and a line for each set of rows, with its parts and its baselines below it."""
    lines: list[tuple[str, Summary]] = []
    for name, summary in summaries.items():
        lines.append((name, summary))
        if summary.get("new_users", {}).get("rows"):
            lines += [(f"  {part} users", summary[f"{part}_users"]) for part in ("known", "new")]
        if "popularity" in summary:
            lines.append(("  by popularity", summary["popularity"]))
        lines += [(_BASELINES[key], each) for key, each in summary.get("baselines", {}).items()]
    last = [*summaries.values()][-1]
    k = (last.get("users") or last.get("requests") or {}).get("k")
    titles = {"ndcg": f"ndcg@{k}"} | ({"recall": f"recall@{k}"} if "popularity" in last else {})
    hidden = {"reaches_half"}
    if not last.get("reaches_half", True):
        hidden.update(_THRESHOLDED)
    if "requests" in last:  # The order among all of a user's rows says nothing of any one list.
        hidden.update(["gauc", "ndcg", *_THRESHOLDED])
    cells = [
        {"rows": line["rows"]} | within_requests(line) | dict(line) if "rows" in line else line
        for _, line in lines
    ]
    keys = dict.fromkeys(
        key
        for line in cells
        for key, value in line.items()
        if not isinstance(value, dict | list) and key not in hidden
    )
    header = ["", *(titles.get(key, key) for key in keys)]
    return header, [
        [name, *map(line.get, keys)] for (name, _), line in zip(lines, cells, strict=True)
    ]


def within_requests(summary: Summary) -> dict[str, Any]:
    """The metrics within requests, by their titles."""
    found = summary.get("requests", {})
    titles = {"auc": "request auc", "ndcg": f"ndcg@{found.get('k')}", "mrr": "mrr"}
    return {title: found[name] for name, title in titles.items() if found.get(name) is not None}


def remarks(summary: Summary) -> Iterator[str]:
    """What the table leaves out: whom the per-user metrics rest on, and calibration."""
    users = summary.get("users", {})
    if "popularity" in summary:
        yield (
            f"The catalogue was ranked for {users['measured']:,} of {users['requests']:,} "
            f"requests, a request being a user in one context. Left out: {users['repeats']:,} "
            "rows with an item that the user had in training."
        )
    elif requests := summary.get("requests"):
        yield (
            f"Metrics within requests rest on {requests['measured']:,} of {requests['total']:,}: "
            "those with several labels."
        )
    elif users:
        yield (
            f"Per-user metrics rest on {users['measured']:,} users. Left out, as no order is "
            f"wrong: {users['one_row']:,} with one row, and {users['one_class']:,} with one label."
        )
    if found := summary.get("calibration"):
        yield (
            f"Calibration: {found['predicted']:.4g} predicted, {found['observed']:.4g} observed; "
            f"the mean gap is {found['error']:.2g}."
        )
