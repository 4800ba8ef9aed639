"""Reading a source into plain Python values, to compare with what it should hold."""

import math

from linrank.io.sources import open_table
from linrank.io.tables import column_specs


def specs_of(source, **options):
    return column_specs(open_table(source, **options), {})


def kinds_of(source):
    return {name: spec.kind for name, spec in specs_of(source).items()}


def values_of(table):
    def plain(cell):
        return None if isinstance(cell, float) and math.isnan(cell) else cell

    rows = range(table.n_rows)
    return {name: [plain(table[name].cell(row)) for row in rows] for name in table.columns}


def read(source, specs=None, **options):
    """With the specs that training would infer, unless some are given."""
    raw = open_table(source, **options)
    return values_of(raw.read(list(specs or column_specs(raw, {}).values())))
