"""Where the kernels' compiler departs from Numba's, a kernel still does what its Python does."""

from itertools import product
from typing import NamedTuple

import numba
import numpy as np
import pytest

from linrank.kernels.jit import NEWEST_KNOWN_NUMBA, inline, kernel


@kernel
def walk(start, stop, step, visited):
    count, value = 0, start
    for value in range(start, stop, step):
        visited[count] = value
        count += 1
    return count, value


@pytest.mark.parametrize("kind", [np.int64, np.int32, np.uint64])
def test_ranges(kind):
    numbers = [0, 1, 2, 7] + [-1, -3] * (kind is not np.uint64)
    for start, stop, step in product(numbers, numbers, numbers[1:]):
        visited, expected = np.zeros(20, np.int64), list(range(start, stop, step))
        count, last = walk(kind(start), kind(stop), kind(step), visited)
        assert visited[:count].tolist() == expected
        assert last == [start, *expected][-1]


@kernel
def shuffle_about(cube, line, first, second):
    cube[first, second, -1] = cube[-1, first, second] + 0.75
    cube[second][0, np.uint8(1)] += line[first]
    line[-2] = cube[np.uint64(2), -2, np.int8(second)]
    line[second] = not line[0]


@pytest.mark.parametrize(
    ("order", "dtype", "line_type"),
    [("C", np.float32, bool), ("C", np.int32, float), ("F", float, int)],
)
def test_indexing(order, dtype, line_type):
    for first, second in product(range(-3, 3), repeat=2):
        cube = np.arange(60).reshape(3, 4, 5).astype(dtype, order=order)
        line = np.arange(6).astype(line_type)
        expected = cube.copy(), line.copy()
        shuffle_about.py_func(*expected, first, second)
        shuffle_about(cube, line, first, second)
        np.testing.assert_equal((cube, line), expected)


class Scaled(NamedTuple):
    values: np.ndarray
    negate: bool
    factors: tuple[float, float]
    nothing: None


@inline
def _pick(scaled, place):
    return scaled.values[place] * scaled.factors[place % 2]


@inline
def _signed(scaled, negate, place):
    return -_pick(scaled, place) if negate else _pick(scaled, place)


@kernel
def add_up(scaled, total):
    for place in range(len(scaled.values)):
        total += _signed(scaled, scaled.negate, place) + max(_pick(scaled, 0), place)
    return total


def test_arguments_reach_inlined_functions():
    for negate, expected in (False, 100 + 28 + 6), (True, 100 - 28 + 6):
        assert add_up(Scaled(np.array([1.0, 2, 3]), negate, (2.0, 10.0), None), 100.0) == expected


def test_other_code_is_compiled_as_ever():
    assert add_up(Scaled(np.ones(1), False, (1.0, 1.0), None), 0.0) == 2
    squares = numba.njit(lambda count: np.array([max(n, 1) ** 2 for n in range(count)]) + 1)
    assert squares(3).tolist() == [2, 2, 5]


def test_the_pinned_numba_gets_the_quicker_compiler():
    """After an upgrade, raise NEWEST_KNOWN_NUMBA if the tests pass with it raised."""
    assert numba.version_info.short <= NEWEST_KNOWN_NUMBA
