"""Hiding the ids that a model trained some time before would not have known.

The features for unseen ids are then learnt from ones that were new, as they will be in use, and
not just from ones that were rare.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.features.columns import Categories, Schema, Table
from linrank.features.history import AGE, FIRST_SEEN, ITEM, USER, History, times_of
from linrank.features.vocabulary import Text, Vocabulary, merge
from linrank.kernels.rows import Doubles
from linrank.training.dataset import Dataset
from linrank.training.history.replay import extent_of
from linrank.training.requests import first_times

SeenFor = Callable[[Table], Doubles]  # The seconds since each row's id first came, or NaN.


def without_new_ids(log: Dataset, schema: Schema, history: History) -> Dataset:
    def by_history(subject: str) -> SeenFor:
        return lambda table: table[subject].values[:, FIRST_SEEN] + table[AGE].values[:, 0]

    subjects = {schema.item: ITEM, schema.user: USER}
    seen_for = {name: by_history(subject) for name, subject in subjects.items() if name}
    return _hidden(log, schema, seen_for, history.begin, history.span)


def without_new_items(log: Dataset, schema: Schema) -> Dataset:
    """For a log that has no history."""
    if schema.item is None or schema.time is None:
        return log
    firsts = first_times(log, [schema.item], schema)
    seen_for = {schema.item: lambda table: times_of(table, schema) - firsts(table)}
    return _hidden(log, schema, seen_for, *extent_of(log, schema))


def _hidden(
    log: Dataset, schema: Schema, seen_for: Mapping[str, SeenFor], begin: float, span: float
) -> Dataset:

    def hide(table: Table) -> Table:
        model_ages = (
            table.draws(schema.request or [str(schema.time)]) * defaults.OLDEST_MODEL * span
        )
        # At the log's start, every id seems new.
        settled, columns = times_of(table, schema) - (begin + defaults.SETTLING * span), {}
        for name, seconds in seen_for.items():
            is_new = ~(seconds(table) >= np.minimum(model_ages, settled)) & (settled > 0)
            columns[name] = hidden(table[name], is_new)
        return table.with_columns(columns)

    return log.map(hide)


def hidden(ids: Categories, where: NDArray[np.bool_]) -> Categories:
    """With an id that no input can spell in these rows."""
    values, (recoding, (unknown,)) = merge([ids.values, Vocabulary.of(Text.of([" "]))])
    return Categories(values, np.where(where, unknown, recoding[ids.codes]))
