"""The GPU from the command line, and the manual's page."""

import csv
from pathlib import Path

import pytest
from manual import ROOT, run_page
from numpy.testing import assert_allclose

from linrank import defaults


def test_the_page_runs(linrank_command, tmp_path_factory):
    run_page(ROOT / "docs" / "gpu.md", tmp_path_factory.mktemp("no-files"), linrank_command)


def test_a_model_trained_and_updated_on_the_gpu_serves_on_the_cpu(linrank_command, monkeypatch):
    pytest.importorskip("polars")
    monkeypatch.setattr(defaults, "FEWEST_BATCHES", 4)
    for name, users in (("log.csv", range(8)), ("next.csv", range(4, 12))):
        rows = (f"u{user},{item},{int(item == 'b')}\n" for user in users for item in "abc")
        Path(name).write_text("user,item,click\n" + "".join(rows))
    roles = "--label", "click", "--user", "user", "--item", "item"
    on_gpu = "--epochs", 2, "--device", "cuda"
    linrank_command("train", "log.csv", *roles, "--holdout", 0, *on_gpu, "-o", "first")
    linrank_command("update", "first", "next.csv", *on_gpu, "-o", "second")

    def scores(device):
        printed = linrank_command("predict", "second", "next.csv", "--device", device).out
        return [float(row["score"]) for row in csv.DictReader(printed.splitlines())]

    on_cpu = scores("cpu")
    assert_allclose(scores("cuda"), on_cpu, atol=1e-5)
    assert min(on_cpu[1::3]) > max(on_cpu[0::3] + on_cpu[2::3])
