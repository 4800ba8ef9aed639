"""A frozen history as TensorFlow ops: the twin of ``features.history``."""

import numpy as np
import tensorflow as tf

from linrank import defaults
from linrank.features.columns import mixed
from linrank.features.history import (
    AGE,
    ITEM,
    LATEST,
    LATEST_ITEMS,
    NOBODY,
    PAIR,
    USER,
    Events,
    History,
    id_keys,
)
from linrank.features.types.latest import LatestField
from linrank.keras.encoder import NO_TIME, Columns, KeyTable, TextTable, frozen
from linrank.keras.equations import Tensor
from linrank.kernels.history import FAINTEST, LAST, SCALES
from linrank.kernels.rows import Doubles
from linrank.models.model import Model


class HistoryLookup(tf.Module):
    """Ids and perhaps times in, the history's columns out."""

    def __init__(self, model: Model, history: History) -> None:
        super().__init__()
        archived = [] if history.archived_until is None else [history.archived_until]
        moments = np.unique(np.concatenate([[-np.inf], archived, *(r.times for r in history.runs)]))
        self._moments, self._time = frozen(moments), model.schema.time
        catalogs = {USER: model.users, ITEM: model.items}
        held = {subject: each for subject, each in catalogs.items() if each is not None}
        self._columns = {subject: each.id_column for subject, each in held.items()}
        self._ids = TextTable({n: (each.ids, 1) for n, each in enumerate(held.values())})
        keys = {
            s: np.r_[NOBODY, id_keys(each.with_ids, each.id_column)] for s, each in held.items()
        }
        self._keys = {subject: frozen(each) for subject, each in keys.items()}
        self._mixed_users = frozen(mixed(keys[USER])) if USER in keys else None
        self._timelines = [_Timeline(history, subject, moments) for subject in history.half_lives]
        fields = getattr(model.encoding, "fields", ())
        self._latest = [_Latest(history, f, moments) for f in fields if isinstance(f, LatestField)]

    def __call__(self, columns: Columns) -> dict[str, Tensor]:
        rows = {
            subject: tf.maximum(self._ids.find_in(number, columns[name]), 0)
            for number, (subject, name) in enumerate(self._columns.items())
        }
        keys = {subject: tf.gather(self._keys[subject], each) for subject, each in rows.items()}
        if len(keys) == 2:
            keys[PAIR] = tf.gather(self._mixed_users, rows[USER]) + keys[ITEM]
        seconds = tf.zeros_like(next(iter(keys.values()))) + NO_TIME
        seconds = columns.get(self._time or "", seconds)
        times = tf.where(seconds == NO_TIME, np.float64(np.inf), tf.cast(seconds, tf.float64))
        places = tf.searchsorted(self._moments, times, out_type=tf.int64) - 1
        moments = tf.gather(self._moments, places)
        ages = tf.where(seconds == NO_TIME, np.float64(0), times - moments)
        found = {
            each.subject: each(keys[each.subject], places, moments) for each in self._timelines
        }
        for latest in self._latest:
            found[LATEST] = latest(keys[USER], places)
        return found | {AGE: _finite_or_nan(ages)[:, None]}


class _Latest(tf.Module):
    """Each user's last items up to a moment, as the field's indices; then −1."""

    def __init__(self, history: History, field: LatestField, moments: Doubles) -> None:
        super().__init__()
        events = Events.in_order(history.latest_runs)
        users, offsets, times, items, _ = events.take(np.flatnonzero(events.users)).by_user
        codes = np.repeat(np.arange(len(users.keys)), np.diff(offsets))
        self._codes, self._n_moments = KeyTable([(users.keys, 0)]), len(moments)
        self._places = frozen(np.r_[-1, codes * len(moments) + moments.searchsorted(times)])
        self._indices = frozen(np.r_[-1, field.values.index.find(items) + 1].astype(np.int32))

    def __call__(self, keys: Tensor, places: Tensor) -> Tensor:
        first = tf.cast(self._codes.find(keys, -1), tf.int64) * self._n_moments
        last = tf.searchsorted(self._places, first + places, side="right") - 1
        rows = tf.maximum(last[:, None] - tf.range(LATEST_ITEMS), 0)
        is_own = tf.gather(self._places, rows) >= first[:, None]
        return tf.gather(self._indices, tf.where(is_own, rows, 0))


class _Timeline(tf.Module):
    def __init__(self, history: History, subject: str, moments: Doubles) -> None:
        super().__init__()
        timeline, self.subject, self._prior = history.whole(subject), subject, history.prior
        self._rates, self._n_moments = np.tile(1 / history.half_lives[subject], 2), len(moments)
        self._codes, running = KeyTable([(timeline.index.keys, 0)]), timeline.running
        codes = np.repeat(np.arange(len(timeline.index.keys)), np.diff(timeline.offsets))
        # One sorted array finds a key and a moment together. Row 0 is for no event.
        self._places = frozen(np.r_[-1, codes * len(moments) + moments.searchsorted(running.times)])
        self._sums = frozen(np.vstack([np.zeros((1, 2 * SCALES), np.float32), running.sums]))
        self._marks = frozen(np.vstack([np.full((1, 3), -np.inf), running.marks]))

    def __call__(self, keys: Tensor, places: Tensor, moments: Tensor) -> Tensor:
        first = tf.cast(self._codes.find(keys, -1), tf.int64) * self._n_moments
        rows = tf.maximum(tf.searchsorted(self._places, first + places, side="right") - 1, 0)
        rows = tf.where(tf.gather(self._places, rows) >= first, rows, 0)
        elapsed = _finite_or_nan(moments[:, None] - tf.gather(self._marks, rows))
        halvings = elapsed[:, LAST, None] * self._rates.astype(np.float32)
        kept = tf.where(halvings >= -FAINTEST, 0.0, 0.5**halvings)
        counts, labels = tf.split(tf.gather(self._sums, rows) * kept, 2, axis=1)
        means = (labels + defaults.PRIOR_ROWS * self._prior) / (counts + defaults.PRIOR_ROWS)
        return tf.concat([counts, means, elapsed], axis=1)


def _finite_or_nan(seconds: Tensor) -> Tensor:
    return tf.where(tf.math.is_finite(seconds), tf.cast(seconds, tf.float32), np.nan)
