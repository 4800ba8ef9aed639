import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from linrank.features.types.number import bin_edges


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=60), st.integers(2, 70))
def test_edges_rise_and_leave_no_bin_empty(values, bins):
    distinct, counts = np.unique(values, return_counts=True)
    edges = bin_edges(distinct, counts, bins)
    filled = np.unique(edges.searchsorted(distinct, side="right"))
    assert filled.tolist() == list(range(len(edges) + 1))
    assert len(distinct) > bins or len(edges) == len(distinct) - 1


def test_a_common_value_gets_a_bin_and_the_others_share_the_rest_evenly():
    values = np.concatenate([np.zeros(9000), np.arange(1, 901)])
    edges = bin_edges(*np.unique(values, return_counts=True), 10)
    sizes = np.bincount(edges.searchsorted(values, side="right"))
    assert sizes.tolist() == [9000] + [100] * 9
