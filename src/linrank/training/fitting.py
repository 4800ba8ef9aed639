"""One fit: from an objective's examples to a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from linrank.config import Settings
from linrank.features.encoding import Encoding, IndexEncoding, TableEncoding
from linrank.features.fitting import Counts
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Positions
from linrank.models.family import Weights
from linrank.models.model import Model
from linrank.runtime import trim_heap
from linrank.solvers.problem import Fit
from linrank.training.dataset import Encoded
from linrank.training.history.replay import history_fields
from linrank.training.objectives.pointwise import Objective
from linrank.training.rates import rated


@contextmanager
def encode(
    objective: Objective, encoding: Encoding | None = None
) -> Iterator[tuple[Encoded, Counts]]:
    """The objective's examples as sparse rows, by this encoding or else by one fitted to them."""
    data, config, validation = objective.data, objective.config, objective.validation
    examples = objective.examples(data.log, config.seed)
    counts = Counts(data.schema, config, examples.count, config.n_jobs)
    validation = validation and objective.examples(validation, config.seed + 1)
    is_update = encoding is not None
    if encoding is None:
        encoding = counts.fit()
        fields = objective.own_fields(counts)
        fields += [] if data.history is None else history_fields(data.history, examples)
        if fields:
            encoding = TableEncoding([*cast(TableEncoding, encoding).fields, *fields])
    examples = objective.masked(examples, is_update)
    by_columns = encoding
    if rates := rated(encoding, examples, config):
        encoding, by_columns, examples = rates.encoding, rates.by_columns, rates.log
        validation = validation and validation.map(rates.joined)
    with examples.encode(by_columns, data, config, validation) as encoded:
        yield encoded._replace(encoding=encoding), counts


class Draws(NamedTuple):
    """Where a trial's MCMC chains stopped. Going on from there spares the final fit its burn-in."""

    encoding: Encoding
    weights: Sequence[Weights]

    def given_to(self, encoded: Encoded) -> Encoded:
        if (
            not self.weights
            or (sources := _matching_features(encoded.encoding, self.encoding)) is None
        ):
            return encoded
        draws = [each.take(sources, None) for each in self.weights]
        return encoded._replace(problem=replace(encoded.problem, draws=draws))


def _matching_features(new: Encoding, old: Encoding) -> Positions | None:
    """For each feature, the one that stands for about the same in an encoding of fewer rows."""
    if isinstance(new, IndexEncoding) or isinstance(old, IndexEncoding):
        index = KeyIndex(cast(IndexEncoding, old).keys)
        return index.find(cast(IndexEncoding, new).keys).astype(np.int64)
    sources, numbers = [], {name: number for number, name in enumerate(old.field_names)}
    for field in new.fields:
        number = numbers.get(field.name)
        if number is None or (places := field.places_in(old.fields[number])) is None:
            return None
        sources.append(old.starts[number] + places)
    return np.concatenate(sources)


def learn(
    objective: Objective,
    encoded: Encoded,
    settings: Settings,
    start: Fit | None = None,
    counts: Counts | None = None,
) -> tuple[Model, Fit]:
    """A model that can be updated or, without ``counts``, a trial's.

    Its weights are corrected for sampling. Those of ``start`` and of the fit are as learnt.
    """
    trim_heap()
    config, encoding = objective.config, encoded.encoding
    fit = objective.solve(encoded, settings, start)
    if start is None:
        _fill_untrained(fit.weights, encoding, encoded.feature_counts > 0)
    state = {}
    if counts is not None:
        state = fit.state | counts.waiting(encoding)
        state["feature_counts"] = encoded.feature_counts.astype(np.float32)
        state["feature_ages"] = np.zeros(encoding.n_features, np.int32)
    training = {
        "settings": asdict(fit.settings),
        "history": fit.history,
        "loss": objective.name,
        "negative_rate": config.negative_rate or 1.0,
        "min_count": config.min_count,
        "max_values": config.max_values,
        "digests": objective.data.digests,
    }
    weights = objective.corrected(fit.weights, encoding)
    model = objective.data.model(encoding, weights, training=training, optimizer_state=state)
    return objective.finished(model, is_trial=counts is None), fit


def _fill_untrained(weights: Weights, encoding: Encoding, trained: np.ndarray) -> None:
    """Give a feature that no row trained, as an out-of-vocabulary one may be, its field's mean."""
    if not isinstance(encoding, TableEncoding):
        return
    for field, (start, stop) in zip(encoding.fields, pairwise(encoding.starts), strict=True):
        used = trained[start:stop]
        if used.any() and not used.all():
            for array in (weights.linear, weights.blocks.swapaxes(0, 1)):
                part = array[start:stop]
                part[~used] = 0
                if not field.is_dense:  # Its mean is zero.
                    part[~used] = part.sum(axis=0, dtype=np.float64) / used.sum()
