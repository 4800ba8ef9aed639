"""Where a feature's weights lie in training changes nothing but the time."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.clicklog import clicklog
from linrank.config import Settings
from linrank.estimators.matrices import rows_of
from linrank.solvers import fit, ownership, parameters
from linrank.solvers.problem import Examples, Problem


@pytest.mark.parametrize("groups", [1, 3])
def test_each_groups_commonest_features_come_first_and_few_others_move(groups):
    counts = np.random.default_rng(0).permutation(10**7 // np.arange(1, 300_001))
    before = ownership.share_features(counts, counts.sum() // 9, groups)
    after = ownership.common_first(before, counts, feature_bytes=4096)
    common = np.argsort(-counts)[:2048]
    assert np.count_nonzero(after.places != before.places) <= 2 * len(common)
    for group in range(groups):
        members, own = before.owners == group, common[before.owners[common] == group]
        places = np.sort(before.places[members])
        assert len(own)
        assert_array_equal(np.sort(after.places[members]), places)
        assert_array_equal(after.places[own], places[: len(own)])


class Halves:
    """Examples that arrive in two chunks."""

    def __init__(self, whole):
        self.whole, self.n_rows, self.mean_label = whole, whole.n_rows, whole.mean_label

    def chunks(self, random):
        return map(self.whole.take, np.array_split(np.arange(self.n_rows), 2))


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
@pytest.mark.parametrize("case", ["validated", "streamed", "resumed", "large values"])
def test_moving_common_features_changes_no_bit(case, kind, n_jobs, monkeypatch):
    train, test = clicklog(25_000, 24, 300).split(22_000)
    scale = 1 + np.arange(len(train.fields), dtype=np.float32) % 5 * (case == "large values")
    examples, held_out = (
        Examples(rows_of(log.matrix().multiply(scale).tocsr()), log.labels.astype(float))
        for log in (train, test)
    )
    problem = Problem("binary", len(train.fields), examples, 1, train.fields.astype(np.int32))
    rank = {"fm": {"rank": 16}, "ffm": {"rank": 4}}.get(kind, {})
    settings = Settings(kind, "sgd", epochs=3, early_stopping=False, n_jobs=n_jobs, **rank)
    start = fit(problem, settings) if case == "resumed" else None
    if case == "validated":
        problem = replace(problem, validation=held_out)
        settings = replace(settings, early_stopping=True, forgetting=100)
    elif case == "streamed":
        problem = replace(problem, examples=Halves(examples))
    in_place, moves = fit(problem, settings, start), []

    def counting_moves(before, *arguments):
        after = ownership.common_first(before, *arguments)
        moves.append(np.count_nonzero(after.places != before.places))
        return after

    monkeypatch.setattr(ownership, "_COMMON_BYTES", 20_000)
    monkeypatch.setattr(ownership, "_FEWEST_COMMON", 1)
    monkeypatch.setattr(parameters, "common_first", counting_moves)
    moved = fit(problem, settings, start)
    assert min(moves) > 50
    assert moved.history == in_place.history
    for name in ("bias", "linear", "factors"):
        assert_array_equal(getattr(moved.weights, name), getattr(in_place.weights, name))
    assert_array_equal(moved.state["feature_slots"], in_place.state["feature_slots"])
