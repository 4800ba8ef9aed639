"""After ``linrank compile``, from an empty cache, the commands compile nothing."""

import platform
import subprocess
import sys

import httpx
import pytest

from benchmarks.server import serving, wait_for
from linrank.cli.shop import write_shop

SHOP = "--users generated-users.csv --items generated-items.csv --user user_id --item item_id"
IN_TIME = "--label click --time time --request request_id --position position"
ANOTHER_PROCESSOR = "haswell" if platform.machine() in ("x86_64", "AMD64") else "generic"


def linrank(words):
    run = subprocess.run([sys.executable, "-m", "linrank", *words.split()], capture_output=True)
    assert run.returncode == 0, run.stderr.decode()


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Lists the cache, to which each compilation adds a file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    write_shop(tmp_path)
    return lambda: {path.name for path in (tmp_path / "cache").rglob("*.nb?")}


def train_rank_and_serve(model, folder):
    linrank(f"train generated-log.csv {SHOP} {IN_TIME} --model {model} -o shop")
    linrank("rank shop --user u7 --context device=phone --top 5")
    with (
        serving(folder / "shop", "--events", folder / "events.db") as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http,
    ):
        request = {"user": "u7", "candidates": ["i1", "new"], "context": {"device": "phone"}}
        event = {"time": "2026-03-30", "user_id": "u7", "item_id": "new", "click": 1}
        position = str(http.post("/events", json={"rows": [event]}).json()["position"])
        wait_for(
            lambda: http.post("/rank", json=request).headers.get("Linrank-Position") == position
        )


def test_every_model_on_this_processor(compiled, tmp_path, data):
    linrank("compile --native")
    before = compiled()
    train_rank_and_serve("auto", tmp_path)
    for name in ("ratings.csv", "movies.csv"):
        (tmp_path / name).symlink_to(data / "movielens-small" / name)
    (tmp_path / "a9a").symlink_to(data / "libsvm" / "a9a")
    movies = "train ratings.csv --items movies.csv --user userId --item movieId -o movies"
    for options in "--label rating --epochs 20", "--positives-only --ignore rating --epochs 1":
        linrank(f"{movies} --time timestamp {options}")
        linrank("rank movies --user 1 --top 5")
    linrank("train a9a --model lr -o adult")
    assert before
    assert compiled() - before == set()


def test_on_another_processor(compiled, tmp_path, monkeypatch):
    linrank("compile --model fm")
    before = compiled()
    monkeypatch.setenv("NUMBA_CPU_NAME", ANOTHER_PROCESSOR)
    train_rank_and_serve("fm", tmp_path)
    assert before
    assert compiled() - before == set()
