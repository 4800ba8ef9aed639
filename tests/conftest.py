import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of real files, which lies beside the checkout."""
    if not DATA.is_dir():
        reason = "the real files are not in ../shared/data"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    return DATA


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def linrank_command(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, in a scratch folder. It must succeed unless told."""
    from linrank.cli import main
    from linrank.progress import logger

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logger, "handlers", [])

    def run(*words, fails=False):
        monkeypatch.setattr(sys, "argv", ["linrank", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code or 0
        outcome = (
            Outcome(1, out, f"{err}{code}\n") if isinstance(code, str) else Outcome(code, out, err)
        )
        assert bool(outcome.code) == fails, outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def manual_folder(data, tmp_path_factory):
    """What the manual's examples assume: the demo's output, and MovieLens."""
    from linrank.cli.demo import demo

    folder = tmp_path_factory.mktemp("manual")
    demo(folder / "linrank-demo")
    for name in ("ratings.csv", "movies.csv"):
        shutil.copyfile(data / "movielens-small" / name, folder / name)
    return folder
