"""Target leakage in a log of positives: columns that tell a logged row from a sampled negative.

A negative can copy the user and the context, and take an item's columns from the catalogue.
A column that describes the purchase itself, such as its amount, has no value for one.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linrank import defaults
from linrank.features.catalog import Catalog
from linrank.features.columns import ColumnSpec, Table
from linrank.features.history import id_keys
from linrank.progress import logger
from linrank.training.catalogs import Specs
from linrank.training.dataset import Dataset
from linrank.training.local import LocalLog

_SAMPLE_ROWS = 50_000
_CALENDAR = re.compile(r"(?<![a-z])(hour|weekday|day_?of_?week|dow|weekend|month)(?![a-z])", re.I)


def drop_leaking_columns(
    log: Dataset, names: Sequence[str], catalogs: dict[str, Catalog], specs: Specs
) -> list[str]:
    """Those of ``names`` that could leak. They are marked in ``specs``, and leave ``catalogs``."""
    holders = {name: catalog for catalog in catalogs.values() for name in catalog.table.columns}

    def safe(rows: LocalLog) -> tuple[list[str], list[str]]:
        sample = rows.whole().table
        return (
            [n for n in names if n not in holders and _is_context(sample, specs[n])],
            [n for n in names if n in holders and _describes(holders[n], sample, n)],
        )

    context, stored = log.gather(safe, _SAMPLE_ROWS)
    dropped = [name for name in names if name not in context + stored]
    for name in dropped:
        specs[name] = replace(specs[name], reason="dropped: it could give the label away")
    for role, catalog in catalogs.items():
        kept = [name for name in catalog.table.columns if name not in dropped]
        catalogs[role] = replace(catalog, table=catalog.table.select(kept))
    if dropped:
        logger.warning(
            f"Dropped, as they could give the label away: {', '.join(dropped)}. Put an "
            "item's own, such as its price, in --items. To keep one that describes the visit, "
            "give its kind, as with --numeric."
        )
    if context:
        logger.warning(
            f"Kept as context, which a ranking must be given: {', '.join(context)}. "
            "If one is known only once the item is chosen, add it to --ignore."
        )
    return dropped


def _describes(catalog: Catalog, sample: Table, name: str) -> bool:
    """An amount is nearly always the price, yet its exceptions describe the purchase."""
    sample = sample.take(np.flatnonzero(id_keys(sample, catalog.id_column)))
    logged = sample[name].keys()
    stored = catalog.table[name].take(catalog.rows_of(sample[catalog.id_column])).keys()
    unusual = len(logged) - np.unique(logged, return_counts=True)[1].max(initial=0)
    return bool(np.count_nonzero(logged != stored) < defaults.MOST_PURCHASE_EXCEPTIONS * unusual)


def _is_context(sample: Table, spec: ColumnSpec) -> bool:
    """A few labels, such as devices; a flag; or a part of the calendar."""
    if spec.kind == "number" and np.isin(np.nan_to_num(sample[spec.name].values), (0, 1)).all():
        return True
    if spec.kind != "category" and not (spec.kind == "number" and _CALENDAR.search(spec.name)):
        return False
    return len(np.unique(sample[spec.name].keys())) <= defaults.MOST_CONTEXTS
