"""Sharing jobs among the kept threads."""

import multiprocessing
import threading
import time

import pytest

from linrank.progress import concurrently, track
from linrank.runtime import parallel_map


def meet_in_pairs():
    """Finishes only if two jobs really run at once."""
    barrier = threading.Barrier(2, timeout=30)
    return sorted(parallel_map(lambda _: barrier.wait(), range(2), 2))


def test_results_keep_their_order_when_jobs_share_out_jobs():
    def row(a):
        return parallel_map(lambda b: a * b, range(20), 3)

    assert parallel_map(row, range(20), 3) == [[a * b for b in range(20)] for a in range(20)]


def test_the_earliest_error_is_raised_and_later_jobs_are_dropped():
    second_failed, begun = threading.Event(), []

    def fail(job):
        begun.append(job)
        if job == 0:
            second_failed.wait(30)
        second_failed.set()
        raise IndexError(job)

    with pytest.raises(IndexError, match="0"):
        parallel_map(fail, range(50), 2)
    assert sorted(begun) == [0, 1]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_gets_threads_of_its_own():
    assert meet_in_pairs() == [0, 1]
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply(meet_in_pairs) == [0, 1]


def test_an_interrupted_job_stops_those_beside_it():
    begun, ended, steps = threading.Event(), threading.Event(), []

    def interrupted():
        begun.wait(30)
        raise KeyboardInterrupt

    def long():
        try:
            with track("Training", None) as advance:
                begun.set()
                for step in range(3000):
                    advance(1), steps.append(step), time.sleep(0.01)
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        concurrently([interrupted, long], n_jobs=2)
    assert ended.wait(60)
    assert len(steps) < 3000
