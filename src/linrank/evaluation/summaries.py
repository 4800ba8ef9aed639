"""Summaries of metrics as a table and some sentences, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any

Summary = Mapping[str, Any]


_THRESHOLDED = "accuracy", "precision", "recall", "f1"
_PARTS = {"all": "all", "new_users": "new users", "new_items": "new items"}
_BASELINES = {"constant": "  a constant", "popularity": "  recent popularity"}
_BASELINES |= {"best_sellers": "  recent best sellers", "buy_again": "  buy again"}


def number_text(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if 1e-9 < abs(value) < 5e-5:  # With rare clicks, so small a difference may be a real one.
        return f"{value:.0e}"
    return f"{value:.4f}" if abs(value) < 1e6 else f"{value:.4g}"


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
            f"requests, a request being a user in one context. "
            f"{'Counted' if users.get('with_repeats') else 'Left out'}: {users['repeats']:,} "
            "rows with an item that the user had in training."
            + (f" Left out: {users['no_user']:,} with no user." if users.get("no_user") else "")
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


def compared_parts(comparison: Summary) -> dict[str, Summary]:
    """The sets of rows, by their titles."""
    return {title: comparison[key] for key, title in _PARTS.items() if key in comparison}


def difference_table(comparison: Summary) -> tuple[list[str], list[list[Any]]]:
    """A header, and a line for each metric of each set of rows."""
    lines = []
    for title, part in compared_parts(comparison).items():
        heading = [title, part["rows"]]
        if not part["metrics"]:
            lines.append(heading + [None] * 7)
        for metric, each in part["metrics"].items():
            numbers = (each[key] for key in ("old", "new", "difference", "low", "high"))
            word = {None: "too few", "level": ""}.get(each["verdict"], each["verdict"])
            lines.append([*heading, metric_title(metric, comparison), *numbers, word])
            heading = ["", None]
    return ["", "rows", "metric", "old", "new", "difference", "from", "to", ""], lines


def metric_title(metric: str, comparison: Summary) -> str:
    has_depth = metric in ("ndcg", "recall")
    return f"{metric}@{comparison['k']}" if has_depth else metric.replace("_", " ")


def interval_remark(comparison: Summary) -> str:
    return (
        f"Differences are new minus old, with {comparison['confidence']:.0%} intervals over "
        f"{comparison['over']}. New users and items are those that the old model has not learnt."
    )


def verdict_remarks(comparison: Summary) -> list[str]:
    """The verdict, and then what is worse though it did not decide."""
    word, metric = comparison["verdict"], comparison["metric"]
    found, title = comparison["all"]["metrics"][metric], metric_title(metric, comparison)
    judgement = "neither clearly better nor clearly worse" if word == "level" else f"clearly {word}"
    sentences = [
        f"The new model is {judgement}: {title} goes from {found['old']:.4f} to {found['new']:.4f}."
    ]
    for rows, part in compared_parts(comparison).items():
        worse = [name for name, each in part["metrics"].items() if each["verdict"] == "worse"]
        if worse and word != "worse":
            titles = ", ".join(metric_title(name, comparison) for name in worse)
            sentences.append(
                f"For {'all rows' if rows == 'all' else rows}, it is worse in {titles}."
            )
    return sentences
