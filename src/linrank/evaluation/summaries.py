"""Summaries of metrics as a table and some sentences, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any

Summary = Mapping[str, Any]


def metric_table(summaries: Mapping[str, Summary]) -> tuple[list[str], list[list[Any]]]:
    """A header, and a line for each set of rows, with its parts or its baseline below it."""
    lines: list[tuple[str, Summary]] = []
    titles = {}
    for name, summary in summaries.items():
        lines.append((name, summary))
        if summary.get("new_users", {}).get("rows"):
            lines += [(f"  {part} users", summary[f"{part}_users"]) for part in ("known", "new")]
        if "popularity" in summary:
            lines.append(("  by popularity", summary["popularity"]))
            titles["recall"] = f"recall@{summary['users']['k']}"
        if "users" in summary:
            titles["ndcg"] = f"ndcg@{summary['users']['k']}"
    keys = dict.fromkeys(
        key
        for _, line in lines
        for key, value in line.items()
        if not isinstance(value, dict | list)
    )
    header = ["", *(titles.get(key, key) for key in keys)]
    return header, [[name, *map(line.get, keys)] for name, line in lines]


def remarks(summary: Summary) -> Iterator[str]:
    """What the table leaves out: whom the per-user metrics rest on, and calibration."""
    users = summary.get("users", {})
    if "popularity" in summary:
        yield (
            f"The catalogue was ranked for {users['measured']:,} of {users['requests']:,} "
            f"requests, a request being a user in one context. Left out: {users['repeats']:,} "
            "rows with an item that the user had in training."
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
