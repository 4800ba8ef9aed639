import re

import numpy as np
import polars as pl
import pytest
from feed import EARLIER, LATER, ROLES

from linrank import Ranker
from linrank.report import write_report

FIELDS = "Against the baselines", "Field importance", "Strongest weights"
CLASSES, PAIRS = ("ROC", "Precision-recall", "Calibration"), "Field interactions"


@pytest.fixture(scope="module")
def log():
    a, b = np.random.default_rng(0).integers(3, size=(2, 900))
    return pl.DataFrame({"a": a, "b": b, "click": (a == b) * 1, "grade": np.array([*"xyz"])[a]})


@pytest.mark.parametrize(
    ("model", "options", "rows", "expected"),
    [
        ("ffm", {"label": "click"}, None, [*FIELDS, *CLASSES, "Learning curve", PAIRS]),
        ("fm", {"label": "grade"}, None, [*FIELDS[1:], *CLASSES, "Learning curve", PAIRS]),
        ("lr", {"label": "a", "holdout": 0}, None, [*FIELDS[1:], "Errors", "Calibration"]),
        ("fm", {"label": "click"}, 1, ["Strongest weights", "Learning curve"]),
    ],
    ids=["binary", "classes", "regression", "one row"],
)
def test_each_task_gets_the_sections_that_apply(log, tmp_path, model, options, rows, expected):
    ranker = Ranker(model, solver="sgd", epochs=3, **options).fit(log)
    scored = ranker.scored(log[:rows])
    write_report(tmp_path / "page.html", ranker.model, scored, scored.summary())
    page = (tmp_path / "page.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page) == ["Metrics", *expected]
    assert not re.search(r"\bnan\b", re.sub('src="[^"]*"', "", page))


def test_requests_baselines_and_named_items_come_before_any_chart(tmp_path):
    items = [{"item": f"i{number}", "title": f"Story <{number}>"} for number in range(80)]
    ranker = Ranker("lr", **ROLES, history=False, solver="sgd").fit(EARLIER, items=items)
    scored = ranker.scored(LATER)
    write_report(tmp_path / "page.html", ranker.model, scored, summary := scored.summary())
    lead = (tmp_path / "page.html").read_text().split("<img")[0]
    bars = lead.split("Against the baselines")[1].split("</section>")[0]
    for measured in summary, summary["baselines"]["popularity"]:
        for name in "auc", "ndcg", "mrr":
            assert f"{measured['requests'][name]:.4f}" in bars
    assert f"Story &lt;{ranker.inspect()['items'][0]['item'][1:]}&gt;" in lead
    assert not re.search(r"\bu\d+\b", lead)


def test_the_report_does_not_overwrite_its_input(linrank_command, tmp_path, log):
    log.write_csv(tmp_path / "log.csv")
    refused = linrank_command("evaluate", "model", "log.csv", "--report", "log.csv", fails=True)
    assert "is an input" in refused.err
