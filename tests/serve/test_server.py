"""``linrank serve``, as a real process on loopback."""

import json
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import httpx
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from varied_shop import CONTEXT, ITEMS, trained

from benchmarks.server import Client, message, serving, wait_for
from linrank import InputError, Ranker
from linrank.errors import command_line
from linrank.inference.query import Query
from linrank.serve.settings import ServerSettings

GOOD = {"user": "u1", "candidates": [100, "101", 5], "context": CONTEXT}
TOKEN = "correct-horse"


class Shop:
    """A server, its model's file, and a connection to it."""

    def __init__(self, server, path, http):
        self.server, self.path, self.http = server, path, http

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        (value,) = [s.value for s in samples if (s.name, s.labels) == (f"linrank_{name}", labels)]
        return value

    def after(self, outcome, change):
        """Change the file, and wait until the server has judged it."""
        before = self.metric("model_files_total", outcome=outcome)
        change()
        wait_for(lambda: self.metric("model_files_total", outcome=outcome) > before)

    def use(self, ranker):
        self.after("loaded", lambda: ranker.save(self.path))

    def post(self, path, body):
        answer = self.http.post(path, json=body)
        assert answer.status_code == 200, answer.text
        return answer.json()


def open_shop(folder, *options, headers=None, **variables):
    trained("fm").save(folder / "shop")
    with (
        serving(folder / "shop", *options, **variables) as server,
        httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60) as http,
    ):
        yield Shop(server, folder / "shop", http)
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    yield from open_shop(tmp_path_factory.mktemp("one"), "--max-candidates=50", "--max-body=9000")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two workers, behind a token."""
    headers = {"Authorization": f"Bearer {TOKEN}"}
    folder = tmp_path_factory.mktemp("two")
    yield from open_shop(folder, "--workers=2", headers=headers, LINRANK_TOKEN=TOKEN)


def items_of(ranking):
    return [
        {"item": item, "score": pytest.approx(score, abs=1e-5)} | shown
        for item, score, shown in ranking
    ]


@pytest.mark.parametrize("name", ["lr crossed", "ffm", "ffm crossed", "fm"])
def test_http_rank_and_predict_agree(shop, name):
    ranker = trained(name)
    shop.use(ranker)
    candidates = [100, "101", 102.0, 5, 2**70, {"item": 103, "styles": ["red", "?"], "price": None}]
    context = CONTEXT | {"device": None, "basket": ["jam", "unheard of"]}
    for user in ("u1", "who", {"user": "u2", "likes": "a|d", "age": None}):
        columns = (user if isinstance(user, dict) else {"user": user}) | context
        rows = [columns | (c if isinstance(c, dict) else {"item": c}) for c in candidates]
        scores = ranker.predict(rows)
        assert shop.post("/predict", {"rows": rows}) == {"scores": pytest.approx(scores, abs=1e-5)}
        answer = shop.post("/rank", {"user": user, "candidates": candidates, "context": context})
        assert answer["items"] == items_of(ranker.rank(user, candidates, context))
        assert [each["score"] for each in answer["items"]] == pytest.approx(
            sorted(scores, reverse=True), abs=1e-5
        )
        assert answer.get("unknown_user", False) is (user == "who")


def test_rules_and_similar_items(shop):
    shop.use(ranker := trained("fm"))
    rules = {"top": 3, "exclude": [102], "where": {"styles": "red"}, "max_per": {"brand": 1}}
    assert shop.post("/rank", {"user": "u1", "context": CONTEXT} | rules) == {
        "items": items_of(ranker.rank("u1", context=CONTEXT, **rules))
    }
    assert shop.post("/rank", {"context": CONTEXT, "recent": [101], "top": 3})["items"] == items_of(
        ranker.rank(context=CONTEXT, recent=[101], top=3)
    )
    for item in (101, {"brand": "acme"}):
        expected = items_of(ranker.similar(item, **rules))
        assert shop.post("/similar", {"item": item} | rules) == {"items": expected}
    for body in ({}, {"item": 5}, {"item": 101, "where": {"colour": "red"}}):
        assert shop.http.post("/similar", json=body).status_code == 422
    for key in "where", "max_per":
        refusal = shop.http.post("/rank", json=GOOD | {key: {"colour": 1}}).json()["detail"]
        assert refusal.startswith(f"{key}: items have no column 'colour'")
    assert shop.http.post("/similar", json={"item": 101, "top": 51}).status_code == 413


def test_defaults_and_empty_requests(shop):
    shop.use(trained("fm"))
    best = items_of(trained("fm").rank("u1", context=CONTEXT, top=10))
    assert shop.post("/rank", {"user": "u1", "context": CONTEXT}) == {"items": best}
    assert len(shop.post("/rank", GOOD | {"top": 2})["items"]) == 2
    assert shop.post("/rank", GOOD | {"candidates": []}) == {"items": []}
    assert shop.post("/rank", GOOD | {"user": None})["unknown_user"]
    assert shop.post("/predict", {"rows": []}) == {"scores": []}


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/rank", b"", 422, "body"),
        ("/rank", b'{"user": "\xff"}', 422, "body"),
        ("/rank", b"[" * 5000, 422, "body"),
        ("/rank", b'{"user": 1, "candidates": [NaN]}', 422, "candidates[0]"),
        ("/rank", [], 422, "body"),
        ("/rank", {"candidates": [100], "context": CONTEXT}, 422, "user"),
        ("/rank", GOOD | {"user": ["u1"]}, 422, "user"),
        ("/rank", GOOD | {"user": True}, 422, "user"),
        ("/rank", GOOD | {"candidates": "100"}, 422, "candidates"),
        ("/rank", GOOD | {"candidates": [100, None]}, 422, "candidates[1]"),
        ("/rank", GOOD | {"candidates": [{"price": 1}]}, 422, "candidates"),
        ("/rank", GOOD | {"context": {}}, 422, "'device'"),
        ("/rank", GOOD | {"context": CONTEXT | {"speed": "fast"}}, 422, "'speed'"),
        ("/rank", GOOD | {"top": 0}, 422, "top"),
        ("/rank", GOOD | {"top": "3"}, 422, "top"),
        ("/rank", GOOD | {"candidate": [1]}, 422, "candidate:"),
        ("/rank", GOOD | {"candidates": ITEMS}, 413, "candidates: 60 is over the limit of 50"),
        ("/rank", GOOD | {"candidates": None, "top": 51}, 413, "top"),
        ("/rank", GOOD | {"user": "u" * 9000}, 413, "9,000 bytes"),
        ("/predict", {}, 422, "rows"),
        ("/predict", {"rows": [{}, 1]}, 422, "rows[1]"),
        ("/predict", {"rows": [{"user": "u1"} | CONTEXT]}, 422, "'item'"),
        ("/predict", {"rows": [{}] * 51}, 413, "rows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_request_names_its_field(shop, path, body, status, named):
    answer = shop.http.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert (answer.status_code, named in answer.json()["detail"]) == (status, True), answer.text


any_json = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.just(10**400),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("item"), inner),
    max_leaves=3,
)


@settings(max_examples=120)
@given(st.sampled_from([*CONTEXT, "user", "item", "price", "styles", "title"]), any_json)
def test_no_value_in_any_column_is_a_server_error(shop, name, value):
    row = {"user": "u1", "item": 100} | CONTEXT | {name: value}
    for path, body in [
        ("/predict", {"rows": [row]}),
        ("/rank", GOOD | {"user": row, "context": None}),
        ("/rank", GOOD | {"candidates": [100, row]}),
    ]:
        answer = shop.http.post(path, content=json.dumps(body))
        assert answer.status_code in (200, 422), answer.text
        assert '"score":null' not in answer.text


def test_bodies_of_no_declared_length_are_bounded_and_cut_off_ones_harmless(shop):
    assert shop.http.post("/rank", content=iter([b" " * 5000] * 2)).status_code == 413
    assert shop.http.post("/rank", content=iter([json.dumps(GOOD).encode()])).status_code == 200
    with Client(shop.server.port) as client:
        client.socket.sendall(message("/rank", GOOD)[:-10])
    assert shop.post("/rank", GOOD)["items"]


def test_health_and_the_description(shop):
    shop.use(trained("ffm"))
    health = shop.http.get("/health").json()
    assert (health["status"], health["model"]) == ("ready", "ffm")
    paths = shop.http.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/rank", "/similar", "/predict", "/health", "/metrics"}
    schema = paths["/rank"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert set(schema["properties"]) == set(Query._fields)


def test_bad_files_leave_the_old_model_serving(shop):
    shop.use(trained("fm"))
    expected, whole = shop.post("/rank", GOOD), shop.path.read_bytes()
    no_items = Ranker.of(replace(trained("lr").model, items=None))
    for change in (
        lambda: shop.path.write_bytes(whole[:-100]),
        lambda: shop.path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1])),
        shop.path.unlink,
        lambda: no_items.save(shop.path),
    ):
        shop.after("refused", change)
        assert shop.post("/rank", GOOD) == expected
    assert "wrong checksum" in shop.server.log


def test_without_a_token_only_requests_addressed_to_loopback_are_answered(shop):
    for host, status in [("localhost:80", 200), ("shop.example", 403), ("127.0.0.1.example", 403)]:
        assert shop.http.post("/rank", json=GOOD, headers={"Host": host}).status_code == status


def test_a_token_guards_all_but_health(pair):
    for wrong in ("", "Bearer", "Bearer wrong", f"Basic {TOKEN}", b"Bearer \xe9"):
        headers = {"Authorization": wrong}
        assert pair.http.post("/rank", json=GOOD, headers=headers).status_code == 401
        assert pair.http.post("/predict", json={"rows": []}, headers=headers).status_code == 401
        assert pair.http.get("/metrics", headers=headers).status_code == 401
        assert pair.http.get("/health", headers=headers).status_code == 200
    assert pair.http.get("/openapi.json").json()["security"] == [{"token": []}]
    assert TOKEN not in pair.server.log


def test_metrics_add_up_over_workers(pair):
    counters = [
        ("requests_total", {"endpoint": "rank", "status": "200"}),
        ("request_latency_seconds_count", {"endpoint": "rank"}),
        ("ids_total", {"role": "item"}),
        ("unseen_ids_total", {"role": "item"}),
        ("unseen_ids_total", {"role": "user"}),
    ]
    before = [pair.metric(name, **labels) for name, labels in counters]
    for worker in pair.server.workers():
        worker.suspend()  # So that the other one answers.
        try:
            with httpx.Client(base_url=pair.server.url, trust_env=False) as http:
                http.headers = pair.http.headers
                http.post("/rank", json=GOOD)
                http.post("/rank", json=GOOD | {"top": 0})
                http.post("/predict", json={"rows": [{"user": "who", "item": 100} | CONTEXT]})
        finally:
            worker.resume()
    after = [pair.metric(name, **labels) for name, labels in counters]
    assert np.subtract(after, before).tolist() == [2, 4, 8, 2, 2]
    assert pair.metric("unseen_ids_share", role="item") == after[3] / after[2]


@pytest.mark.parametrize("which", ["shop", "pair"])
def test_swaps_and_bad_files_under_load_fail_no_request(which, request, tmp_path):
    shop, done = request.getfixturevalue(which), Event()
    names = ["ffm", "lr crossed", "fm"]
    expected = [items_of(trained(n).rank("u1", GOOD["candidates"], CONTEXT)) for n in names]
    shop.use(trained("fm"))
    good, bad = (
        message("/rank", body).replace(b"Host:", f"Authorization: Bearer {TOKEN}\r\nHost:".encode())
        for body in (GOOD, b"{")
    )
    latest = {}

    def load(number):
        with Client(shop.server.port) as client:
            while not done.wait(0.005):
                status, body = client.exchange(good)
                assert (status, client.exchange(bad)[0]) == (200, 422)
                latest[number] = expected.index(json.loads(body)["items"])

    def all_answer_with(place):
        return any(each.done() for each in clients) or [*latest.values()] == [place] * 3

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(load, number) for number in range(3)]
        try:
            for place, name in enumerate(names):
                shop.after("refused", lambda: shop.path.write_bytes(b"no model"))
                trained(name).save(tmp_path / "next")
                (shutil.copy if place % 2 else shutil.move)(tmp_path / "next", shop.path)
                wait_for(lambda place=place: all_answer_with(place))
        finally:
            done.set()
    assert [client.exception() for client in clients] == [None] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory maps of Linux")
def test_workers_share_the_weights_and_let_old_ones_go(pair):
    def mapped(worker):
        """Unnamed files in which the worker has copied no page."""
        maps = worker.memory_maps(grouped=False)
        unnamed = [each for each in maps if each.path[0] == "/" and not Path(each.path).exists()]
        return {each.path for each in unnamed if each.perms == "rw-p" and not each.anonymous}

    def all_map_one_file():
        first, second = map(mapped, pair.server.workers())
        return len(first) == 1 and first == second and first

    pair.use(trained("ffm"))
    before = wait_for(all_map_one_file, 20)
    pair.use(trained("fm"))
    assert wait_for(lambda: all_map_one_file() not in (False, before), 20)


def test_a_dead_worker_is_replaced_and_none_outlives_a_killed_supervisor(pair):
    first, second = pair.server.workers()
    first.kill()
    wait_for(lambda: "starting another" in pair.server.log)
    second.suspend()
    try:
        assert httpx.get(f"{pair.server.url}/health", trust_env=False, timeout=60).is_success
    finally:
        second.resume()
    workers = pair.server.workers()
    pair.server.process.kill()

    def ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_for(lambda: all(map(ended, workers)), 30)


def test_models_that_cannot_rank_still_predict_and_ctrl_c_stops_cleanly(tmp_path):
    lines = [f"{n % 3} {n % 3 + 1}:1 {n % 5 + 10}:0.5" for n in range(60)]
    (tmp_path / "rows.svm").write_text("\n".join(lines))
    ranker = Ranker("lr", task="multiclass", solver="sgd", holdout=0).fit(tmp_path / "rows.svm")
    ranker.save(tmp_path / "model")
    with serving(tmp_path / "model") as server, Client(server.port) as client:
        rows = [{"1": 1, "10": 0.5, "77": 2}, {"2": 1, "11": 0.5}]
        answer = json.loads(client.exchange(message("/predict", {"rows": rows}))[1])
        np.testing.assert_allclose(answer["scores"], ranker.predict(tmp_path / "rows.svm")[:2])
        assert answer["classes"] == ["0", "1", "2"]
        assert client.exchange(message("/predict", {"rows": [{"age": 1}]}))[0] == 422
        status, body = client.exchange(message("/rank", GOOD))
        assert (status, b"--item" in body) == (422, True)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0
        assert "Traceback" not in server.log


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_listening_beyond_loopback_needs_a_token_or_a_waiver(host):
    """Only addresses are worked out here; nothing is bound."""
    with command_line(), pytest.raises(InputError, match=r"LINRANK_TOKEN.*--no-token"):
        ServerSettings(host=host).address()
    with pytest.raises(InputError, match="empty"):
        ServerSettings(host=host, token="")
    assert ServerSettings(host=host, token=TOKEN).address()[1] == host
    assert ServerSettings(host=host, token_waived=True).address()[1] == host
    assert ServerSettings().address()[1] == "127.0.0.1"


def test_the_command_refuses_to_start_in_one_line(linrank_command, monkeypatch):
    monkeypatch.delenv("LINRANK_TOKEN", raising=False)
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, named in [
            (["--port", 0], "no model file at absent"),
            (["--port", taken.getsockname()[1]], "another --port"),
            (["--host", "0.0.0.0"], "LINRANK_TOKEN"),
            (["--workers", 0], "--workers"),
        ]:
            (line,) = linrank_command("serve", "absent", *options, fails=True).err.splitlines()
            assert named in line
