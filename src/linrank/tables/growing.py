"""Growing an encoding with a new log: old values keep their features, and new ones get theirs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.keys import ABSENT
from linrank.kernels.rows import Positions
from linrank.model.columns import Table
from linrank.model.encoding import Encoding, IndexEncoding, TableEncoding
from linrank.model.fields import CategoryField, CodeField, CrossField, Field, TagsField
from linrank.model.schema import INDEXED_FEATURES
from linrank.model.storage import Arrays
from linrank.model.vocabulary import KeyIndex, merge
from linrank.tables.counting import Census
from linrank.tables.tally import Tally


class Grown(NamedTuple):
    encoding: Encoding
    sources: Positions  # [feature]: the feature that it was, or ABSENT if it is new.


def waiting_values(census: Census, encoding: Encoding) -> Arrays:
    """For each field, the keys and counts of the values that have no slot yet; never their text."""
    if isinstance(encoding, IndexEncoding):
        return {}
    waiting, options = {}, census.options
    for field in encoding.fields:
        if isinstance(field, CategoryField | TagsField | CodeField | CrossField):
            tally = census.tallies[field.name]
            counted = tally.common(1, len(tally.keys))
            counted = counted[KeyIndex(_keys(field)).find(tally.keys[counted]) == ABSENT]
            counted = counted[: options.max_values]
            # A value that the cap kept out must come again, which also brings its text.
            counts = np.minimum(tally.counts[counted], options.min_count - 1)
            waiting[f"waiting/{field.name}"] = np.stack([tally.keys[counted], counts])
    return waiting


def grow(
    encoding: Encoding, census: Census, chunks: Iterable[Table], waiting: Arrays, ages: Positions
) -> Grown:
    """Count the chunks into an empty census, and give slots to the values that now earn them.

    At the cap, old values that the chunks lack make room, those of greatest age first.
    """
    if isinstance(encoding, IndexEncoding):
        census.count_columns(chunks)
        tally = census.tallies[INDEXED_FEATURES]
        kept, new = _admit(encoding.keys, ages, tally, 1, census.most_indices)
        keys = np.concatenate([encoding.keys[kept], new])
        origins = np.concatenate([kept, np.full(len(new), ABSENT)])
        return Grown(replace(encoding, keys=keys), origins)

    for field in encoding.fields:
        if isinstance(field, CategoryField | TagsField) and f"waiting/{field.name}" in waiting:
            census.tallies[field.name].add_counted(*waiting[f"waiting/{field.name}"])
    census.count_columns(chunks)
    for field in encoding.fields:
        if isinstance(field, CodeField):
            census.count_codes(field)
            census.pair_tally(field).add_counted(
                *waiting.get(f"waiting/{field.name}", np.zeros((2, 0), np.int64))
            )
    growth = _Growth(encoding, census, ages)
    while len(growth.fields) < len(encoding.fields):
        growth.add_level(chunks, waiting)
    shifted = zip(growth.sources, encoding.starts, strict=False)
    sources = [np.where(slots == ABSENT, ABSENT, slots + start) for slots, start in shifted]
    return Grown(TableEncoding(growth.fields), np.concatenate(sources))


class _Growth:
    """The new fields so far and, for each, the old slot that each of its slots was."""

    def __init__(self, old: TableEncoding, census: Census, ages: Positions) -> None:
        self._old, self._census, self._ages = old, census, ages
        self.fields: list[Field] = []
        self.sources: list[Positions] = []

    def add_level(self, chunks: Iterable[Table], waiting: Arrays) -> None:
        """Grow the next fields, as far as their parents are grown already."""
        level, done = [], len(self.fields)
        for field in self._old.fields[done:]:
            if isinstance(field, CrossField) and max(field.parents) >= done:
                break
            level.append(field)
        if crosses := [field for field in level if isinstance(field, CrossField)]:
            for cross in crosses:
                keys, counts = waiting.get(f"waiting/{cross.name}", np.zeros((2, 0), np.int64))
                keys = self._moved(keys, cross)
                self._census.pair_tally(cross).add_counted(keys[keys >= 0], counts[keys >= 0])
            self._census.count_pairs(chunks, self.fields, crosses)
        for field in level:
            self._add(field)

    def _add(self, field: Field) -> None:
        if not isinstance(field, CategoryField | TagsField | CodeField | CrossField):
            self.fields.append(field)
            self.sources.append(np.arange(field.size))
            return
        options, tally = self._census.options, self._census.tallies[field.name]
        keys = self._moved(field.keys, field) if isinstance(field, CrossField) else _keys(field)
        alive = np.flatnonzero(keys >= 0) if isinstance(field, CrossField) else np.arange(len(keys))
        ages = self._ages[self._old.starts[len(self.fields)] + 1 + alive]
        kept, new = _admit(keys[alive], ages, tally, options.min_count, options.max_values)
        kept = alive[kept]
        if isinstance(field, CrossField | CodeField):
            self.fields.append(replace(field, keys=np.concatenate([keys[kept], new])))
        else:
            values, _ = merge([field.values.take(kept), tally.spell(new)])
            self.fields.append(replace(field, values=values))
        self.sources.append(np.concatenate([[0], kept + 1, np.full(len(new), ABSENT)]))

    def _moved(self, keys: Positions, cross: CrossField) -> Positions:
        """Pairs of old slots as pairs of new ones; negative where either slot is gone."""
        halves = []
        for parent, old_slots in zip(cross.parents, np.divmod(keys, 1 << 32), strict=True):
            sources = self.sources[parent]
            new_slots = np.full(self._old.fields[parent].size, ABSENT)
            new_slots[sources[sources != ABSENT]] = np.flatnonzero(sources != ABSENT)
            halves.append(new_slots[old_slots])
        return np.asarray(halves[0] << 32 | halves[1])


def _admit(
    old_keys: Positions, ages: Positions, tally: Tally, min_count: int, most: int
) -> tuple[Positions, Positions]:
    """The positions of the old keys that stay, and the new keys that join them."""
    places = KeyIndex(old_keys).find(tally.keys)
    common = tally.common(min_count, len(tally.keys))
    idle = np.ones(len(old_keys), bool)
    idle[places[(places != ABSENT) & (tally.counts > 0)]] = False
    new = tally.keys[common[places[common] == ABSENT]][: max(most - np.count_nonzero(~idle), 0)]
    # Among equally stale values, the later ones are the rarer or the less established.
    leaving = min(max(len(old_keys) + len(new) - most, 0), int(idle.sum()))
    staying = np.argsort(np.where(idle, ages + 1, 0), kind="stable")[: len(old_keys) - leaving]
    return np.sort(staying), new


def _keys(field: Any) -> Positions:
    keys: Positions = field.keys if isinstance(field, CrossField | CodeField) else field.values.keys
    return keys
