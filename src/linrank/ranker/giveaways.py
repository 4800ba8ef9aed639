"""Which columns a log of positives only may learn from.

A negative can copy the user and the context, and take an item's columns from the catalogue. A
column that describes the purchase itself, such as its amount, has no value for a negative.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from linrank.model.catalog import Catalog
from linrank.model.columns import Table
from linrank.model.schema import ColumnSpec
from linrank.progress import log as remarks
from linrank.ranker.logs import Log
from linrank.tables.constancy import value_keys

_SAMPLE_ROWS = 50_000
_MOST_CONTEXTS = 50
_MOST_EXCEPTIONS = 0.05
_CALENDAR = re.compile(r"(?<![a-z])(hour|weekday|day_?of_?week|dow|weekend|month)(?![a-z])", re.I)


def drop_giveaways(
    log: Log,
    names: Sequence[str],
    catalogs: dict[str, Catalog],
    specs: dict[str, ColumnSpec],
    asked: Collection[str],
) -> list[str]:
    """Which of the log's own columns to drop. They are marked in ``specs``, and leave ``catalogs``.

    Columns whose kind was ``asked`` for are kept.
    """
    sample = log.sample(_SAMPLE_ROWS).whole().table
    holders = {name: catalog for catalog in catalogs.values() for name in catalog.table.columns}
    dropped = []
    for name in names:
        if name in asked or specs[name].kind == "shown":
            continue
        holder = holders.get(name)
        if not (_describes(holder, sample, name) if holder else _is_context(sample, specs[name])):
            dropped.append(name)
            specs[name] = replace(specs[name], reason="dropped: it could give the label away")
    for role, catalog in catalogs.items():
        kept = [name for name in catalog.table.columns if name not in dropped]
        catalogs[role] = replace(catalog, table=catalog.table.select(kept))
    if dropped:
        remarks.warning(
            f"Dropped, as they could give the label away: {', '.join(dropped)}. To keep one that "
            "is known before the item is chosen, give its kind, as with --numeric."
        )
    stay = [n for n in names if n not in dropped and n not in holders and specs[n].kind != "shown"]
    if stay:
        remarks.warning(
            f"Kept as context, which a ranking must be given: {', '.join(stay)}. "
            "If one is known only once the item is chosen, add it to --ignore."
        )
    return dropped


def _describes(catalog: Catalog, sample: Table, name: str) -> bool:
    """An amount is nearly always the price, yet its exceptions describe the purchase."""
    logged = value_keys(sample[name])
    stored = value_keys(catalog.table[name].take(catalog.rows_of(sample[catalog.id_column])))
    unusual = len(logged) - np.unique(logged, return_counts=True)[1].max()
    return bool(np.count_nonzero(logged != stored) < _MOST_EXCEPTIONS * unusual)


def _is_context(sample: Table, spec: ColumnSpec) -> bool:
    """A few labels, such as devices; a flag; or a part of the calendar."""
    if spec.kind == "number" and np.isin(np.nan_to_num(sample[spec.name].values), (0, 1)).all():
        return True
    if spec.kind != "category" and not (spec.kind == "number" and _CALENDAR.search(spec.name)):
        return False
    return len(np.unique(value_keys(sample[spec.name]))) <= _MOST_CONTEXTS
