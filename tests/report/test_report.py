import re

import numpy as np
import polars as pl
import pytest

from linrank import Ranker
from linrank.report import write_report


@pytest.fixture(scope="module")
def log():
    a, b = np.random.default_rng(0).integers(3, size=(2, 900))
    return pl.DataFrame({"a": a, "b": b, "click": (a == b) * 1, "grade": np.array([*"xyz"])[a]})


@pytest.mark.parametrize(
    ("model", "options", "rows", "expected"),
    [
        ("ffm", {"label": "click"}, None, ["ROC", "Precision-recall", "Calibration"]),
        ("fm", {"label": "grade"}, None, ["ROC", "Precision-recall", "Calibration"]),
        ("lr", {"label": "a", "holdout": 0}, None, ["Errors", "Calibration"]),
        ("fm", {"label": "click"}, 1, ["ROC and precision-recall", "Calibration"]),
    ],
    ids=["binary", "classes", "regression", "one row"],
)
def test_each_task_gets_the_sections_that_apply(log, tmp_path, model, options, rows, expected):
    ranker = Ranker(model, solver="sgd", epochs=3, **options).fit(log)
    scored = ranker.scored(log[:rows])
    write_report(tmp_path / "page.html", ranker.model, scored, scored.summary())
    page = (tmp_path / "page.html").read_text()
    workings = ["Learning curve", "Field importance", "Strongest weights", "Field interactions"]
    assert re.findall("<h2>(.*?)</h2>", page) == ["Metrics", *expected, *workings]
    assert not re.search(r"\bnan\b", re.sub('src="[^"]*"', "", page))


def test_the_report_does_not_overwrite_its_input(linrank_command, tmp_path, log):
    log.write_csv(tmp_path / "log.csv")
    refused = linrank_command("evaluate", "model", "log.csv", "--report", "log.csv", fails=True)
    assert "is an input" in refused.err
