"""Building rows out of fields, each of which gives every row one slot or a list of slots."""

import numpy as np

from linrank.kernels.jit import kernel
from linrank.kernels.rows import Codes, Positions, Rows, entries, set_value, value_at


@kernel
def place_single(slots: Codes, shift: int, start: int, ends: Positions, out: Rows) -> None:
    """Append ``slots[row] + shift`` to the rows from ``start`` on, which now end at ``ends``."""
    for step in range(len(ends)):
        target = np.uintp(ends[step])
        out.features[target] = slots[np.uintp(start + step)] + shift
        set_value(out, target, np.float32(1))
        ends[step] += 1


@kernel
def place_lists(lists: Rows, shift: int, start: int, ends: Positions, out: Rows) -> None:
    """The same for a field that gives each row a list."""
    for step in range(len(ends)):
        for entry in entries(lists, start + step):
            out.features[ends[step]] = lists.features[entry] + shift
            set_value(out, ends[step], value_at(lists, entry))
            ends[step] += 1


@kernel
def merge_repeats(rows: Rows, places: Positions) -> None:
    """In place, drop entries with a negative feature, and add up a feature's repeats in a row.

    ``places`` is scratch space: −1 for each feature.
    """
    kept = start = 0
    for row in range(len(rows.offsets) - 1):
        row_start, stop = kept, rows.offsets[row + 1]
        for entry in range(start, stop):
            feature, value = rows.features[entry], value_at(rows, entry)
            if feature < 0:
                continue
            if places[feature] >= row_start:
                set_value(rows, places[feature], value_at(rows, places[feature]) + value)
            else:
                places[feature] = kept
                rows.features[kept] = feature
                set_value(rows, kept, value)
                kept += 1
        rows.offsets[row + 1], start = kept, stop
