"""Pair rates: target encoding for pairs of columns. Finding the pairs, and counting their rows.

A row must not see its own label. Nor may it see all the others': a model that has learnt a pair's
total would take their sum from it, and so read the label. So, as in a history, each row sees only
the rows before it, here in a random order (Prokhorenkova et al., 2018).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from linrank import defaults
from linrank.config import Config
from linrank.features.columns import Statistics, Table
from linrank.features.encoding import Encoding, TableEncoding
from linrank.features.target import LabelledRows
from linrank.features.timeline import grouped
from linrank.features.types.cross import pair_up
from linrank.features.types.knots import KnotField
from linrank.features.types.rates import NUMBERS, RateField, statistics
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Codes, Doubles, Positions, Rows
from linrank.models.model import Model
from linrank.runtime import parallel_map, spans
from linrank.training.dataset import Dataset, PreparedLog
from linrank.training.local import LocalLog

Pair = tuple[str, str]  # Of fields' names.


def may_have_rates(data: PreparedLog, config: Config) -> bool:
    """With a time or requests, rows are not alike in any order, and a history does this job."""
    schema = data.schema
    is_default = config.solver == "auto" and config.model != "lr" and not config.crosses()
    return (
        (is_default if config.pair_rates is None else config.pair_rates)
        and isinstance(data.log, LocalLog)
        and data.log.n_rows <= defaults.MOST_RATE_ROWS
        and schema.label is not None
        and data.target.outputs == 1
        and not (schema.time or schema.request or schema.weight or schema.sparse_format)
    )


def promising_pairs(model: Model, kept: LocalLog, held: LocalLog, n_jobs: int | None) -> list[Pair]:
    """Those whose rates in the kept rows best explain the model's errors on the held-out ones.

    Pairs with the most cells come first, since a model can learn a few cells by itself. The search
    ends with a batch that has nothing to offer.
    """
    encoding = cast(TableEncoding, model.encoding)
    rows = held.sample(defaults.VALIDATION_ROWS).whole()
    plain = [number for number, field in enumerate(encoding.fields) if not field.parents]
    own = encoding.indices(rows.table, plain, n_jobs)
    predicted = model.predict(rows.table, n_jobs)
    errors = rows.labels - predicted
    errors -= errors.mean()
    is_binary = model.target.task == "binary"
    variances = predicted * (1 - predicted) if is_binary else np.full(len(errors), errors.var())
    prior = float(rows.labels.mean())
    mean_edges = float(rows.labels.std()) * np.array(defaults.PAIR_MEAN_EDGES)
    sizes = np.diff(encoding.starts).astype(float)
    pairs = [
        pair
        for pair in combinations((n for n in plain if not isinstance(own[n], Rows)), 2)
        if encoding.columns_of(pair[0]) != encoding.columns_of(pair[1])
    ]
    pairs.sort(key=lambda pair: -sizes[list(pair)].prod())
    (labels,), indices = kept.collect(lambda rows: [rows.labels]), dict[int, Codes]()

    def evidence(pair: tuple[int, int]) -> float:
        """χ², of the errors among rows with like statistics."""
        index = KeyIndex()
        codes, _ = index.add(pair_up(*(own[n] for n in pair))[0])
        found = index.find(pair_up(*(indices[n] for n in pair))[0]) + 1
        sums = [np.bincount(found, each, 1 + len(index.keys))[1 + codes] for each in (None, labels)]
        means = statistics(np.column_stack(sums), prior).values[:, 1]
        cells = (1 + len(mean_edges)) * np.digitize(sums[0], defaults.PAIR_COUNT_EDGES)
        cells += np.digitize(means - prior, mean_edges) * (sums[0] > 0)
        # A lone large error would otherwise pass for a pattern.
        noise = np.maximum(*(np.bincount(cells, each) for each in (variances, errors**2)))
        return float(np.sum(np.bincount(cells, errors) ** 2 / (noise + 1e-300)))

    found: dict[tuple[int, int], float] = {}
    for span in spans(min(len(pairs), defaults.MOST_PAIRS_TRIED), defaults.PAIRS_IN_A_BATCH):
        batch = pairs[slice(*span)]
        indices |= _indices(encoding, kept, set().union(*batch) - indices.keys(), n_jobs)
        found |= zip(batch, amounts := parallel_map(evidence, batch, n_jobs), strict=True)
        if max(amounts) < defaults.PAIR_EVIDENCE:
            break
    if max(found.values(), default=0) < defaults.PAIR_EVIDENCE:
        return []
    best, names = sorted(found, key=found.__getitem__, reverse=True), encoding.field_names
    return [(names[left], names[right]) for left, right in best[: defaults.MOST_RATES]]


class Rated(NamedTuple):
    """``encoding`` has counted a log, whose rows must therefore be encoded in another way."""

    encoding: TableEncoding
    log: LocalLog  # With a column for each rate: what the rows before had.

    @property
    def by_columns(self) -> TableEncoding:
        """The same features, with the rates read from such columns."""
        fields = self.encoding.fields
        return TableEncoding([f.knots if isinstance(f, RateField) else f for f in fields])

    def joined(self, table: Table) -> Table:
        """Other rows, with such columns. They see the whole log."""
        fields = [field for field in self.encoding.fields if isinstance(field, RateField)]
        indices = self.encoding.indices(table, {n for field in fields for n in field.parents})
        keys = (pair_up(*(indices[n] for n in field.parents))[0] for field in fields)
        return table.with_columns(
            {f.name: statistics(f.sums_of(k), f.prior) for f, k in zip(fields, keys, strict=True)}
        )


def rated(encoding: Encoding, log: Dataset, config: Config) -> Rated | None:
    """Add the log to the encoding's rates, if it has any, or to new ones for the chosen pairs."""
    if not (isinstance(encoding, TableEncoding) and isinstance(log, LocalLog)):
        return None
    names, fields = encoding.field_names, list(encoding.fields)
    pairs = [pair for pair in config.rated_pairs if {*pair} <= {*names}]
    if not pairs and not any(isinstance(field, RateField) for field in fields):
        return None
    (amounts,) = log.collect(lambda rows: [_amounts(rows)])
    prior, nothing = float(amounts[:, 1].mean()), (np.zeros(0, np.int64), np.zeros((0, 2)))
    for pair in pairs:
        unfitted = KnotField(f"rate({', '.join(pair)})", None)
        fields.append(RateField(unfitted, prior, *nothing, list(map(names.index, pair))))
    rates = {n: field for n, field in enumerate(fields) if isinstance(field, RateField)}
    parents = {number for field in rates.values() for number in field.parents}
    indices = _indices(encoding, log, parents, config.n_jobs)
    order = np.random.default_rng(config.seed).permutation(log.n_rows)

    def count(field: RateField) -> tuple[RateField, Statistics]:
        keys, _ = pair_up(*(indices[number] for number in field.parents))
        column = statistics(field.sums_of(keys) + _sums_before(keys, amounts, order), field.prior)
        if field.knots.knots is None:
            sample = column.values[~np.isnan(column.values[:, 0])]
            layout = {"names": NUMBERS, "is_sparse": True}
            knots = KnotField.at_quantiles(field.name, sample, defaults.RATE_KNOTS, **layout)
            field = replace(field, knots=knots)
        return field.added(keys, amounts, config.max_values), column

    columns = {}
    counted = parallel_map(count, rates.values(), config.n_jobs)
    for number, (field, columns[field.name]) in zip(rates, counted, strict=True):
        fields[number] = field

    def read() -> Iterator[LabelledRows]:
        start = 0
        for rows in log:
            places = np.arange(start, start := start + rows.table.n_rows)
            own = Table(log.n_rows, columns).take(places).columns
            yield replace(rows, table=rows.table.with_columns(own))

    return Rated(TableEncoding(fields), LocalLog(log.n_rows, read))


def _amounts(rows: LabelledRows) -> Doubles:
    """What each row adds to its pair's sums: nothing, if it has no weight."""
    counts = np.ones(len(rows.labels)) if rows.weights is None else np.sign(rows.weights)
    return np.column_stack([counts, counts * rows.labels])


def _sums_before(keys: Positions, amounts: Doubles, order: Positions) -> Doubles:
    """For each row, those of the rows with its key that come earlier in this order."""
    codes, firsts = KeyIndex().add(keys[order])
    by_key, offsets = grouped(codes, len(firsts))
    ordered = amounts.take(order[by_key], 0)
    running, sums = np.cumsum(ordered, axis=0) - ordered, np.empty_like(amounts)
    sums[order[by_key]] = running - running.take(offsets[codes[by_key]], 0)
    return sums


def _indices(
    encoding: TableEncoding, log: LocalLog, numbers: set[int], n_jobs: int | None
) -> dict[int, Codes]:
    """Those of every row, for fields that give it one."""

    def extract(rows: LabelledRows) -> Sequence[object]:
        return list(encoding.indices(rows.table, sorted(numbers), n_jobs).values())

    return dict(zip(sorted(numbers), log.collect(extract), strict=True))
