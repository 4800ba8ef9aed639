"""No request or connection stalls the server, and no swap is left half done."""

import os
import socket
import tracemalloc
from contextlib import ExitStack

import httpx
import numpy as np
import psutil
from numpy.testing import assert_allclose
from varied_shop import trained

from benchmarks.server import serving, wait_for
from linrank import Ranker

TAGS = [f"t{number}" for number in range(2000)]


def tagged(**options):
    random = np.random.default_rng(0)
    log = {
        "item": random.integers(50, size=4000),
        "query": [TAGS[row % 2000 :][:2] for row in range(4000)],
        "place": random.choice(["a", "b"], 4000),
        "click": random.integers(2, size=4000),
    }
    return Ranker(label="click", item="item", solver="sgd", epochs=2, holdout=0, **options).fit(log)


def test_a_requests_values_are_not_copied_for_each_candidate():
    ranker, context = tagged(), {"query": TAGS, "place": "x" * 50_000}
    candidates = [{"item": 7, "query": ["t1"]}, {"item": 8, "place": "a"}, *[9] * 9998]
    rows = [context | row for row in (*candidates[:2], {"item": 9})]
    ranker.rank(None, candidates[:3], context)
    tracemalloc.start()
    scores = {each.item: each.score for each in ranker.rank(None, candidates, context)}
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose([scores[item] for item in (7, 8, 9)], ranker.predict(rows), atol=1e-5)
    assert peak < 20e6


def started_with(folder, code):
    """The environment of a Python that runs this code first."""
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def test_a_cross_cannot_multiply_a_request_without_limit(tmp_path):
    tagged(cross=["query,item"]).save(tmp_path / "model")
    with serving(tmp_path / "model") as server, httpx.Client(trust_env=False) as http:
        for count, status in (10_000, 413), (10, 200):
            body = {"candidates": [1] * count, "context": {"query": TAGS, "place": "a"}}
            assert http.post(f"{server.url}/rank", json=body).status_code == status


def test_silent_connections_are_dropped_and_lock_nobody_out(tmp_path):
    trained("fm").save(tmp_path / "model")
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))\n"
        "import linrank.serve.connections as c; c.REQUEST_SECONDS = 3"
    )
    with (
        serving(tmp_path / "model", **started_with(tmp_path, code)) as server,
        ExitStack() as stack,
    ):
        address, silent = ("127.0.0.1", httpx.URL(server.url).port), []
        head = b"POST /rank HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"
        with httpx.Client(base_url=server.url, trust_env=False) as http:
            for number in range(300):
                silent.append(stack.enter_context(socket.create_connection(address, timeout=30)))
                silent[-1].sendall(head[: [0, 20, None][number % 3]])
                assert http.get("/health").status_code == 200
        assert httpx.get(f"{server.url}/health", trust_env=False).status_code == 200
        assert [each.recv(1) for each in silent[-3:]] == [b""] * 3
        assert "Traceback" not in server.log


def test_a_swap_after_a_worker_was_replaced_reaches_every_worker(tmp_path):
    trained("fm").save(tmp_path / "model")
    code = "import multiprocessing.reduction as r; r.ACKNOWLEDGE = True"  # As on Python 3.14.
    with serving(tmp_path / "model", "--workers=2", **started_with(tmp_path, code)) as server:

        def listening():
            children = psutil.Process(server.process.pid).children()
            return [c for c in children if any("spawn_main" in word for word in c.cmdline())]

        def models():
            return {
                httpx.get(f"{server.url}/health", trust_env=False).json()["model"]
                for _ in range(10)
            }

        for worker in listening():
            worker.kill()
        wait_for(lambda: server.log.count("starting another") == 2)
        assert (
            httpx.get(f"{server.url}/health", trust_env=False, timeout=60).json()["model"] == "fm"
        )
        trained("ffm").save(tmp_path / "model")
        wait_for(lambda: "Loaded the new" in server.log or "Kept" in server.log)
        wait_for(lambda: models() == {"ffm"})
        assert "Kept" not in server.log
