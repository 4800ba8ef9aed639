"""Building rows out of fields, each of which gives every row one slot or a list of slots."""

import numpy as np

from linrank.kernels.jit import kernel
from linrank.kernels.rows import Codes, Positions, Rows, entries, set_value, value_at


@kernel
def place_singles(slots: Codes, shifts: Codes, ends: Positions, out: Rows) -> None:
    """Append ``slots[field, step] + shifts[field]`` to the rows that now end at ``ends[step]``."""
    for step in range(len(ends)):
        for field in range(len(shifts)):
            target = np.uintp(ends[step] + field)
            out.features[target] = slots[field, step] + shifts[field]
            set_value(out, target, np.float32(1))
        ends[step] += len(shifts)


@kernel
def place_lists(lists: Rows, shift: int, start: int, ends: Positions, out: Rows) -> None:
    """The same for one field that gives a list to each row, from row ``start`` on."""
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
