"""Live events, through real servers and a real Redis on loopback."""

import copy
import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from hashlib import sha256
from threading import Event

import httpx
import numpy as np
import polars as pl
import psutil
import pytest
import varied_shop
from feed import DAY, EARLIER, FEED, LATER, ROLES
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linrank
from benchmarks.server import REDIS, Client, Redis, message, serving, wait_for
from linrank import InputError, Ranker
from linrank.io.events import open_event_log
from linrank.io.events.log import Batch, Mark, Posting
from linrank.serve.following import Follower
from linrank.serve.metrics import Metrics
from linrank.serve.service import Service
from linrank.training.history.following import check, steps

END = int(EARLIER["ts"].max())
ROW = {"ts": END + 1, "user": "u1", "item": "i50", "click": 1}
PROBE = [{"user": f"u{n % 40}", "item": f"i{n}"} for n in range(40, 72)]
OPTIONS = ROLES | {"solver": "sgd", "epochs": 3, "holdout": 0}


@pytest.fixture(scope="module")
def trained():
    items = [{"item": f"i{n}", "brand": f"b{n % 3}", "title": f"Story {n}"} for n in range(60)]
    return Ranker(**OPTIONS, history=True).fit(EARLIER, items=items)


@pytest.fixture
def redis(tmp_path):
    if REDIS is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
    with Redis(tmp_path) as running:
        yield running


@pytest.fixture(params=["sqlite", "redis"])
def place(request, tmp_path):
    return request.getfixturevalue("redis").url if request.param == "redis" else tmp_path / "events"


@pytest.fixture(scope="module")
def live(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    trained.save(folder / "model")
    options = "--events", folder / "events", "--workers=2", "--max-candidates=400"
    with (
        serving(folder / "model", *options, "--max-body=40000") as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http,
    ):
        server.http, server.folder = http, folder
        yield server
        assert "Traceback" not in server.log


def write(place, *posts):
    with closing(open_event_log(place, create=True)) as log:
        log.append([Posting(json.dumps(each).encode(), 1) for each in posts])


def in_batches(rows, size=100):
    return [{"rows": batch.to_dicts()} for batch in rows.iter_slices(size)]


def started(ranker, place, folder):
    """The model that a server would answer with, were it started now."""
    ranker.save(folder / "started")
    follower = Follower(str(place), *Metrics.for_processes(1))
    return Ranker.of(follower.first(Service.load(folder / "started")).model)


def held(ranker):
    return sum(map(len, ranker.model.history.runs))


def test_each_worker_scores_as_observe_and_rank_do(live, trained):
    ranker = copy.copy(trained)
    for step, rows in enumerate(LATER[:900].iter_slices(300)):
        items = [
            {"item": f"fresh {step}", "title": "Just in"},
            {"item": "i50", "brand": f"b{step}"},
        ]
        rows = rows.drop("ts") if step == 1 else rows
        for posted in [*in_batches(rows), {"items": items}]:
            position = live.http.post("/events", json=posted).json()["position"]
        ranker.observe(rows, items=items)
        live.catch_up()
        for worker in live.workers():
            worker.suspend()  # So that the other one answers.
            try:
                with Client(live.port) as client:
                    _, body = client.exchange(message("/rank", {"user": "u3", "top": 400}))
            finally:
                worker.resume()
            served = {each.pop("item"): each for each in json.loads(body)["items"]}
            assert client.position == position
            assert served == {
                item: {"score": pytest.approx(score, abs=1e-5)} | shown
                for item, score, shown in ranker.rank("u3")
            }
    assert served["fresh 2"]["title"] == "Just in"
    assert live.metric("events_total") == [900, 0, 6]


def test_answers_name_the_models_file(live):
    name = sha256((live.folder / "model").read_bytes()).hexdigest()[:12]
    posts = {"/rank": {"user": "u1"}, "/predict": {"rows": PROBE}, "/events": {"rows": []}}
    answers = [live.http.post(path, json=body) for path, body in posts.items()]
    for answer in [*answers, live.http.get("/health")]:
        assert (answer.status_code, answer.headers["linrank-model"]) == (200, name)
    assert "/events" in live.http.get("/openapi.json").json()["paths"]


def test_a_retry_counts_once(live):
    def post(body):
        return live.http.post("/events", json=body, headers={"Idempotency-Key": "page 7"})

    before = sum(live.metric("events_total"))
    first, again = post({"rows": [ROW]}).json(), post({"rows": [ROW]}).json()
    assert (first["repeated"], again) == (False, first | {"repeated": True})
    assert post({"rows": [ROW, ROW]}).status_code == 409
    assert sum(live.metric("events_total")) == before + 1


@pytest.mark.parametrize(
    ("body", "headers", "status", "named"),
    [
        ({}, {}, 422, "give rows"),
        ({"row": [ROW]}, {}, 422, "row:"),
        ({"rows": [ROW, 1]}, {}, 422, "rows[1]"),
        ({"rows": [ROW, ROW | {"click": "perhaps"}]}, {}, 422, "rows[1]: column 'click'"),
        ({"rows": [ROW, ROW | {"user": {"a": 1}}]}, {}, 422, "rows[1]: column 'user'"),
        ({"rows": [ROW, ROW | {"ts": "2999-01-01"}]}, {}, 422, "rows[1]: its 'ts' is over a day"),
        ({"rows": [{"user": "u1", "click": 1}]}, {}, 422, "'item'"),
        ({"rows": [{"user": "u1", "item": "i1"}]}, {}, 422, "'click'"),
        ({"rows": [ROW], "items": [{"title": "Whose?"}]}, {}, 422, "items[0]"),
        ({"rows": [ROW] * 401}, {}, 413, "rows"),
        ({"rows": [ROW | {"note": "?" * 40_000}]}, {}, 413, "40,000 bytes"),
        ({"rows": [ROW]}, {"Idempotency-Key": "k" * 256}, 422, "Idempotency-Key"),
        ({"rows": [ROW]}, {"Origin": "https://shop.example"}, 403, "web page"),
        ({"rows": [ROW]}, {"Host": "shop.example"}, 403, "Host"),
        ({"rows": [ROW]}, {"Content-Type": "text/plain"}, 415, "application/json"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_batch_is_refused_as_a_whole(live, body, headers, status, named):
    with closing(open_event_log(live.folder / "events")) as log:
        before, answer = log.head(), live.http.post("/events", json=body, headers=headers)
        assert (answer.status_code, named in answer.json()["detail"]) == (status, True), answer.text
        assert log.head() == before


def test_bodies_that_wait_have_bounded_room(live):
    head = message("/events", b" " * 40_000)[:-40_000]

    def status():
        with Client(live.port) as client:
            return client.exchange(message("/events", {"rows": []}))[0]

    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(Client(live.port)).socket.sendall(head)
        wait_for(lambda: any(live.metric('requests_total{endpoint="events",status="503"')))
        assert live.http.post("/rank", json={"user": "u1"}).status_code == 200
    wait_for(lambda: status() == 200)


def test_a_log_keeps_order_and_keys_through_trimming(place):
    with closing(open_event_log(place, create=True)) as log:
        postings = [Posting(b"%d" % n, 2, f"key {n % 70}", f"d{n}") for n in range(80)]
        receipts = log.append(postings)
        assert receipts[70:] == [(receipts[n].mark, f"d{n}") for n in range(10)]
        assert (head := log.head()).mark == (receipts[69].mark.position, 140)
        assert log.trim(receipts[9].mark.position) == 10
        assert log.append(postings[:1]) == receipts[70:71]
        assert [each.body for each in log.batches(0, head.mark.position)] == [
            each.body for each in postings[10:70]
        ]


def test_update_learns_the_log_once_and_trim_deletes_only_that(trained, place, linrank_command):
    def update():
        return linrank_command("update", "model", place, "-o", "model")

    trained.save("model")
    write(place, *in_batches(LATER[:2000]))
    assert "learnt nothing" in linrank_command("trim", "model", place, fails=True).err
    update()
    from_files = copy.copy(trained).update(LATER[:2000])
    assert_allclose(linrank.load("model").predict(PROBE), from_files.predict(PROBE), atol=1e-6)
    write(place, *in_batches(LATER[2000:]), {"items": [{"item": "fresh", "title": "Just in"}]})
    assert "Deleted 20 batches" in linrank_command("trim", "model", place).out
    update()
    assert "no rows that the model has not learnt" in update().err
    ranker = linrank.load("model")
    assert (held(ranker), ranker.report["rows"]) == (len(FEED), len(FEED))
    assert ranker.rank("u1", ["fresh"])[0].shown == {"title": "Just in"}


@pytest.mark.parametrize("had", ["nothing", "observe", "update from files", "update from the log"])
def test_a_model_replays_and_learns_what_it_has_not_had(trained, had, tmp_path):
    ranker, place = copy.copy(trained), tmp_path / "events"
    write(place, *in_batches(LATER[:1000]))
    if had != "nothing":
        getattr(ranker, had.split()[0])(place if had.endswith("log") else LATER[:1000])
    write(place, *in_batches(LATER[1000:]))
    served = started(ranker, place, tmp_path)
    expected = copy.copy(ranker).observe(LATER[0 if had == "nothing" else 1000 :])
    assert_allclose(served.predict(PROBE), expected.predict(PROBE), atol=1e-5)
    assert held(served) == held(ranker.update(place)) == ranker.report["rows"] == len(FEED)


def test_rows_with_no_time_are_known_by_their_position_through_other_updates(trained, tmp_path):
    write(place := tmp_path / "events", *in_batches(LATER[:1000].drop("ts")))
    ranker = copy.copy(trained).update(place).update(LATER[1000:])
    assert (
        held(started(ranker, place, tmp_path)) == ranker.update(place).report["rows"] == len(FEED)
    )


def test_with_no_history_only_new_items_are_prepared_for(tmp_path):
    Ranker(**OPTIONS, history=False).fit(EARLIER).save(tmp_path / "model")
    follower = Follower(str(place := tmp_path / "events"), *Metrics.for_processes(1))
    services = [follower.first(Service.load(tmp_path / "model"))]
    for new in {"user": "new"}, {"item": "new"}:
        write(place, {"rows": [ROW | new]})
        follower.poll(services.append)
    assert [each.ranks is services[0].ranks for each in services] == [True, True, False]


def test_a_model_with_no_history_takes_items_and_learns_rows_later(tmp_path):
    ranker, place = Ranker(**OPTIONS, history=False).fit(EARLIER), tmp_path / "events"
    write(place, *in_batches(FEED[11_000:]), {"items": [{"item": "fresh"}]})
    ranked = {each.item for each in started(ranker, place, tmp_path).rank("u1", context=ROW)}
    assert ranked == {*FEED["item"], "fresh"}
    assert ranker.update(place).report["rows"] == len(FEED)


def test_batches_of_other_shapes_mix_and_an_unreadable_one_is_skipped(trained, tmp_path):
    place, posts = tmp_path / "events", in_batches(LATER[:600])
    branded = {"rows": [ROW | {"brand": "b9", "ts": END + DAY // 2}]}
    shouted = {"rows": [{key.upper(): value for key, value in ROW.items()}]}
    write(place, posts[0], branded, *posts[1:3], {"rows": [ROW | {"click": "?"}]}, shouted)
    write(place, *posts[3:])
    expected = copy.copy(trained)
    for posted in posts[0], branded, *posts[1:3], shouted, *posts[3:]:
        expected.observe(**posted)
    assert_allclose(started(trained, place, tmp_path).predict(PROBE), expected.predict(PROBE), 1e-4)
    with pytest.raises(InputError, match=r"label '\?'.*force"):
        copy.copy(trained).update(place)
    assert held(copy.copy(trained).update(place, force=True)) == len(EARLIER) + 602


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_model_of_impressions_takes_them_or_their_rows(is_listed, tmp_path):
    def listed(rows):
        clicked = pl.col("item").filter(pl.col("click") == 1).alias("click")
        return rows.group_by("ts", "user", maintain_order=True).agg("item", clicked)

    ranker = Ranker(**OPTIONS, history=True).fit(listed(EARLIER[:4000]))
    rows, place = EARLIER[4000:4500], tmp_path / "events"
    write(place, *(posts := in_batches(listed(rows) if is_listed else rows, 50)))
    check(ranker.model, posts[0])
    served = started(ranker, place, tmp_path)
    assert_allclose(served.predict(PROBE), ranker.observe(rows).predict(PROBE), atol=1e-5)
    assert held(served) == held(ranker.update(place)) == 4500


@pytest.fixture(scope="module")
def varied():
    """A model with every kind of column, a request and a weight."""
    log, users, items = varied_shop.tables()
    log = log.with_columns(weight=1.0, page=pl.int_range(pl.len()) // 3)
    items = items.with_columns(blurb=pl.lit("A fine red thing"), picture=pl.concat_list("item", 1))
    roles = ROLES | {"time": "when", "request": "page", "weight": "weight", "history": True}
    kinds = {"tags": "likes,styles,basket", "text": "blurb", "vectors": "picture", "show": "title"}
    return Ranker(**OPTIONS | roles, **kinds).fit(log, users, items), log.row(-1, named=True)


@settings(max_examples=80)
@given(data=st.data())
def test_whatever_is_acknowledged_can_be_observed(varied, data):
    ranker, row = varied
    odd = [None, True, "", "x", -1, 1e308, 2**70, 10**400, float("nan"), [1, 2.5], {"a": 1}, "\0"]
    cells = st.dictionaries(
        st.sampled_from(list(ranker.model.schema.columns)), st.sampled_from(odd), max_size=1
    )
    key = data.draw(st.sampled_from(["rows", "users", "items"]))
    posted = {key: [row | {"item": "new", "user": "new"} | data.draw(cells), row]}
    with suppress(InputError):
        check(ranker.model, posted)
        batches = [Batch(Mark(), json.dumps(each).encode()) for each in ({"rows": [row]}, posted)]
        *_, last = found = list(steps(ranker.model, batches, ranker.model.history))
        assert [step.fault for step in found] == [None] * len(found)
        scores = Ranker.of(last.model).predict([row, {**row, "item": "new", "user": "new"}])
        assert np.isfinite(scores).all()


def test_other_files_are_not_taken_for_logs_and_passwords_are_not_shown(tmp_path):
    (tmp_path / "notes").write_text("Buy milk.")
    with closing(sqlite3.connect(tmp_path / "orders")) as database:
        database.execute("CREATE TABLE orders (id)")
    for path in tmp_path / "notes", tmp_path / "orders":
        before = path.read_bytes()
        with pytest.raises(InputError, match="is no event log"):
            open_event_log(path, create=True)
        assert path.read_bytes() == before
    assert (
        str(open_event_log("redis://me:secret@127.0.0.1:1/0?stream=a")) == "redis://127.0.0.1:1/0"
    )


@contextmanager
def until_done(work, *arguments):
    """Run ``work(done, each)`` in threads for as long as the block lasts."""
    done = Event()
    with ThreadPoolExecutor(len(arguments)) as pool:
        futures = [pool.submit(work, done, each) for each in arguments]
        try:
            yield
        finally:
            done.set()
    assert [future.result() for future in futures] == [None] * len(arguments)


def test_no_acknowledged_event_is_lost_or_counted_twice(trained, place, tmp_path, request):
    """Rankings and events go on through a swap, and the deaths of a worker, Redis and a server."""
    model, posts = tmp_path / "model", in_batches(LATER, 1)
    trained.save(model)
    sent, ranked, servers, killing = [], [], [], Event()

    def post(done, part):
        for number in range(part, len(posts), 2):
            batch, copies = message("/events", posts[number], f"batch {number}"), 0
            while copies <= (number % 3 == 0):  # As if an acknowledgement had been lost.
                with suppress(OSError), Client(servers[-1].port) as client:
                    status, _ = client.exchange(batch)
                    assert status in (200, 503)
                    copies += status == 200
                done.wait(0.05)
                assert servers[-1].process.poll() is None or not done.is_set()
            sent.append(number)
            if done.is_set():
                return

    def rank(done, user):
        while not done.wait(0.01):
            server, may_fail = servers[-1], killing.is_set()
            try:
                with Client(server.port) as client:
                    assert client.exchange(message("/rank", {"user": user}))[0] == 200
                ranked.append(user)
            except OSError:  # A request dies with the process that was answering it.
                assert may_fail or killing.is_set()

    def go_on(*counts):
        before = [len(each) for each in counts]
        wait_for(lambda: all(len(each) > n + 4 for each, n in zip(counts, before, strict=True)))

    with ExitStack() as stack:

        def start():
            servers.append(stack.enter_context(serving(model, "--events", place, "--workers=2")))

        start()
        with until_done(post, 0, 1), until_done(rank, "u1"):
            go_on(sent, ranked)
            linrank.load(model).update(place, force=True).save(model)
            wait_for(lambda: "Loaded the new" in servers[-1].log)
            if isinstance(place, str):
                redis = request.getfixturevalue("redis")
                redis.kill()
                with Client(servers[-1].port) as client:
                    assert client.exchange(message("/events", {"rows": [ROW]}))[0] == 503
                wait_for(lambda: servers[-1].metric("event_log_up") == [0])
                go_on(ranked)
                redis.start()
                go_on(sent)
            killing.set()
            servers[-1].workers()[0].kill()
            go_on(ranked)
            killing.clear()
            go_on(sent, ranked)
            killing.set()
            for process in [servers[-1].process, *servers[-1].process.children()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            start()
            go_on(sent, ranked)
            killing.clear()
        servers[-1].catch_up()
        with Client(servers[-1].port) as client:
            _, body = client.exchange(message("/predict", {"rows": PROBE}))
        assert not any("Traceback" in server.log for server in servers)
    final = linrank.load(model)
    with closing(open_event_log(place)) as log:
        logged = [json.loads(each.body) for each in log.batches(0, log.head().mark.position)]
    assert sorted(map(posts.index, logged)) == sorted(sent)
    unlearnt = [row for each in logged for row in each["rows"]][held(final) - len(EARLIER) :]
    assert_allclose(json.loads(body)["scores"], final.observe(unlearnt).predict(PROBE), atol=1e-5)


def test_servers_follow_one_stream_and_ask_for_the_token(trained, redis, tmp_path):
    trained.save(tmp_path / "model")
    writer = serving(tmp_path / "model", LINRANK_EVENTS=redis.url, LINRANK_TOKEN="secret")
    other = Follower(redis.url, *Metrics.for_processes(1))
    services = [other.first(Service.load(tmp_path / "model"))]
    with writer as server, httpx.Client(base_url=server.url, trust_env=False) as http:
        for token, status in ("wrong", 401), ("secret", 200):
            headers = {"Authorization": f"Bearer {token}"}
            assert http.post("/events", json={"rows": [ROW]}, headers=headers).status_code == status
    other.poll(services.append)
    assert [held(Ranker.of(each.model)) for each in services] == [len(EARLIER), len(EARLIER) + 1]
