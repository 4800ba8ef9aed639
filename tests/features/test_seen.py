import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from linrank.features.catalog import Seen

chunks = st.lists(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 9))), max_size=6)


def as_arrays(pairs):
    return np.array(pairs, np.int32).reshape(-1, 2).T


@given(chunks, chunks)
def test_chunks_and_later_additions_give_each_users_distinct_items(first, later):
    earlier = Seen.of(map(as_arrays, first))
    seen = Seen.of([earlier.pairs(), *map(as_arrays, later)])
    pairs = {pair for chunk in first + later for pair in chunk}
    for user in range(9):
        assert seen.items_of(user).tolist() == sorted(i for u, i in pairs if u == user)
