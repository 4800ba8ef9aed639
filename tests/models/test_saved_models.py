"""Model files from each format version load, score as they did, and can be updated.

The files in ``fixtures/models`` were trained on generated rows. They stand for users' files, so
they are never written again: a new format version, or a new kind of model, adds its own.
"""

import json
import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open

import linrank
from linrank.storage import FORMAT_VERSION

FILES = sorted((Path(__file__).parents[1] / "fixtures" / "models").glob("*.linrank"))


def test_the_current_format_has_fixtures():
    assert sum(path.name.startswith("v1-") for path in FILES) >= 8
    assert {path.name[:2] for path in FILES} == {f"v{n + 1}" for n in range(FORMAT_VERSION)}


def test_every_stored_class_is_in_some_fixture():
    sources = (path.read_text("utf-8") for path in Path(linrank.__file__).parent.rglob("*.py"))
    declared = {name for text in sources for name in re.findall(r'@stored\(\s*"(.*?)"', text)}
    held = set()
    for path in FILES:
        with safe_open(path, "numpy") as file:
            description = json.loads(file.metadata()["linrank"])["model"]
        held.update(re.findall(r'"type": "(.*?)"', description))
    assert held - {"array", "map"} == declared


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_model_gives_the_scores_that_it_gave(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    rows = expected["rows"]
    if isinstance(rows, str):
        (rows := tmp_path / "rows").write_text(expected["rows"])
    ranker = linrank.load(path)
    assert_allclose(ranker.predict(rows), expected["scores"], rtol=1e-5, atol=1e-6)
    if "ranking" in expected:
        ranking = ranker.rank(**expected["request"])
        assert [[each.item, each.shown] for each in ranking] == expected["ranking"]
    if "ranking_scores" in expected:
        assert_allclose([each.score for each in ranking], expected["ranking_scores"], 1e-5, 1e-6)
    assert ranker.update(rows).report["updates"] == 1
