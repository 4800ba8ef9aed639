"""Logs that come in many chunks and spill to disk, made small by lowering the limits."""

import os
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from shop import ROLES, make_shop

from benchmarks.clicklog import clicklog
from linrank import LinrankError, Ranker
from linrank.estimators.matrices import rows_of
from linrank.io import spool, tables
from linrank.training import local


def lower_the_limits(monkeypatch, chunk_cells):
    monkeypatch.setattr(tables, "CHUNK_CELLS", chunk_cells)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1)


def test_chunks_and_spilling_change_nothing(monkeypatch):
    log, users, items = make_shop()
    log = log.join(users.drop("email"), "user").sample(fraction=1, shuffle=True, seed=0)
    options = {**ROLES, "time": "ts", "cross": ["device,tags"], "solver": "sgd", "epochs": 3}
    whole = Ranker("fm", **options).fit(log, items=items)
    predictions, metrics = whole.predict(log), whole.evaluate(log)
    lower_the_limits(monkeypatch, 2500)
    chunked = Ranker("fm", **options).fit(log, items=items)
    assert_array_equal(chunked.predict(log), predictions)
    assert chunked.evaluate(log) == metrics
    assert chunked.report["holdout"] == whole.report["holdout"]


@pytest.mark.parametrize("order", ["click", "f7"])
def test_a_sorted_log_streams_as_well_as_it_trains_in_memory(order, monkeypatch):
    train, test = (part.frame() for part in clicklog(70_000, 8, 300).split(50_000))
    options = {"label": "click", "categorical": train.columns[1:], "solver": "sgd"}
    in_memory = Ranker("fm", **options).fit(train).evaluate(test)["auc"]
    lower_the_limits(monkeypatch, 50_000)
    monkeypatch.setattr(local, "MOST_ENTRIES_IN_MEMORY", 100_000)
    monkeypatch.setattr(local, "BUCKET_ENTRIES", 100_000)
    streamed = Ranker("fm", **options).fit(train.sort(order)).evaluate(test)["auc"]
    assert in_memory > 0.75
    assert streamed == pytest.approx(in_memory, abs=0.004)


def test_a_streamed_pass_has_every_row_once():
    parts = [clicklog(1000, 3, 20, seed) for seed in range(3)]
    rows = [
        local.Examples(rows_of(p.matrix()), 1000.0 * n + np.arange(1000))
        for n, p in enumerate(parts)
    ]
    chunks = list(local.ShuffledExamples(rows, 4, seed=0).chunks(np.random.default_rng(0)))
    whole = local.joined(chunks)
    order = np.argsort(whole.labels)
    assert_array_equal(whole.labels[order], np.arange(3000))
    assert_array_equal(
        whole.rows.take(order).features, np.concatenate([p.ids for p in parts]).ravel()
    )
    assert all(1300 < chunk.labels.mean() < 1700 for chunk in chunks)


def test_a_bad_label_in_a_late_chunk_is_named_by_its_line(monkeypatch, tmp_path):
    lower_the_limits(monkeypatch, 100)
    (tmp_path / "log.csv").write_text("a,y\n" + "x,1\nz,0\n" * 400 + "x,\n")
    with pytest.raises(LinrankError, match=r"log\.csv, line 802"):
        Ranker("lr", label="y").fit(tmp_path / "log.csv")


def test_spilled_arrays_come_back_as_they_were_even_if_a_reader_changed_them(monkeypatch):
    monkeypatch.setattr(spool, "_BYTES_WORTH_MAPPING", 1000)
    items = [(np.arange(size), "name", np.ones((size, 3), "f4")) for size in (0, 7, 5000, 300)]
    kept = spool.Spool(memory_bytes=0)
    for item in items:
        kept.append(item)
        kept[len(kept) - 1][0][:] = -1
    np.testing.assert_equal(list(kept), items)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_full_disk_while_spilling_says_what_to_do(monkeypatch):
    with open("/dev/full", "r+b", buffering=0) as full:  # noqa: PTH123
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: full)
        with pytest.raises(LinrankError, match=r"No space left.*TMPDIR"):
            spool.Spool(memory_bytes=0).append(np.zeros(10_000))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_the_old_model_and_no_other_file(how, tmp_path):
    clicklog(30_000, 30, 100).frame().write_csv(tmp_path / "log.csv")
    (tmp_path / "model").write_bytes(b"the old model")
    words = (
        "train log.csv --label click -o model --solver sgd --stream --holdout 0 --epochs 1000000"
    )
    # It says when the passes begin, so that the signal meets the kernels.
    script = (
        "from linrank.cli import main; from linrank.solvers.online import OnlineLearner as L; "
        "run = L.run_epoch; L.run_epoch = lambda *a: run(*a) or print(flush=True); main()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, *words.split()],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"\n"
        time.sleep(0.05)
        process.send_signal(how)
        _, errors = process.communicate(timeout=120)
    assert process.returncode != 0
    assert b"Traceback" not in errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "model"]
    assert (tmp_path / "model").read_bytes() == b"the old model"
