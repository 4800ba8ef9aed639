"""What workers are sent after each round of events."""

import multiprocessing

import numpy as np
from numpy.testing import assert_array_equal

from linrank.serve.snapshots import Receiver, Snapshot


def test_lasting_arrays_are_sent_once_and_the_others_are_let_go():
    ours, theirs = multiprocessing.Pipe()
    receiver, snapshot = Receiver(theirs), None
    weights, runs, addresses = np.arange(100_000), [], set()
    for number in range(100):
        runs.append(np.full(10, number))
        value = {"weights": weights, "prepared": np.full(5000, number)}
        snapshot = Snapshot([value, runs], snapshot, is_continued=True)
        if number % 3 == 0:  # A busy worker misses some.
            snapshot.send(ours)
            found, found_runs = receiver.receive()
            assert_array_equal(found["prepared"], value["prepared"])
            assert_array_equal(found_runs, runs)
            addresses.add(found["weights"].ctypes.data)
    assert_array_equal(found["weights"], weights)
    assert len(addresses) == 1
    assert len(receiver._mapped) == 2  # The weights', and this round's.
