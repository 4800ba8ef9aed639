"""From a prepared log, through its encoding and a solver, to a model."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from linrank import solvers
from linrank.heap import trim_heap
from linrank.kernels.rows import Positions
from linrank.model.encoding import Encoding, TableEncoding
from linrank.model.model import Model
from linrank.model.weights import Weights
from linrank.ranker.encoded import encode_log
from linrank.ranker.logs import Log
from linrank.ranker.options import Options
from linrank.ranker.preparation import PreparedLog
from linrank.solvers import Examples, Fit, Problem, Settings
from linrank.tables.counting import Census, encode_census
from linrank.tables.growing import waiting_values

_VALIDATION_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Course:
    """An encoded log, which any number of models can learn from."""

    prepared: PreparedLog
    options: Options
    census: Census
    encoding: Encoding
    problem: Problem
    counts: Positions  # [feature]: its rows

    @classmethod
    def begin(cls, prepared: PreparedLog, options: Options, validation: Log | None = None) -> Self:
        census = Census(prepared.schema, options.features, options.settings.n_jobs)
        return cls.of(
            prepared, options, census, encode_census(census, prepared.log.tables), validation
        )

    @classmethod
    def of(
        cls,
        prepared: PreparedLog,
        options: Options,
        census: Census,
        encoding: Encoding,
        validation: Log | None = None,
    ) -> Self:
        seed, n_jobs, target = options.settings.seed, options.settings.n_jobs, prepared.target
        examples, counts = encode_log(prepared.log, encoding, seed, n_jobs, options.log.stream)
        fields = None if prepared.schema.sparse_format == "libsvm" else encoding.feature_fields
        problem = Problem(target.task, encoding.n_features, examples, target.outputs, fields)
        if validation is not None:
            rows, _ = encode_log(validation.sample(_VALIDATION_ROWS), encoding, seed, n_jobs, False)
            assert isinstance(rows, Examples)
            problem = replace(problem, validation=rows)
        return cls(prepared, options, census, encoding, problem, counts)

    def learn(
        self, settings: Settings, start: Fit | None = None, for_updates: bool = True
    ) -> tuple[Model, Fit]:
        """The model's weights are as served; those of ``start`` and of the fit are as learnt."""
        prepared = self.prepared
        trim_heap()
        fit = self.solve(settings, start)
        if start is None:
            fill_untrained(fit.weights, self.encoding, self.counts > 0)
        training = report_of(fit, self.options, prepared.digests)
        state = {}
        if for_updates:
            ages = np.zeros(len(self.counts), np.int32)
            state = fit.state | waiting_values(self.census, self.encoding)
            state |= {"feature_counts": self.counts.astype(np.float32), "feature_ages": ages}
        users, items = prepared.catalogs.get("user"), prepared.catalogs.get("item")
        weights = self.as_served(fit.weights)
        parts = prepared.schema, prepared.target, self.encoding, weights, users, items
        return Model(*parts, training=training, optimizer_state=state), fit

    def as_served(self, weights: Weights) -> Weights:
        """Weights that fit the sampled rows, corrected for the sampling."""
        return with_odds(weights, self.options.log.rate)

    def as_learnt(self, weights: Weights) -> Weights:
        """The inverse of ``as_served``."""
        return with_odds(weights, 1 / self.options.log.rate)

    def solve(self, settings: Settings, start: Fit | None) -> Fit:
        return solvers.fit(self.problem, settings, start)


def report_of(fit: Fit, options: Options, digests: list[str]) -> dict[str, Any]:
    """What an update needs to know of how a model learnt."""
    return {
        "settings": asdict(fit.settings),
        "history": fit.history,
        "negative_rate": options.log.rate,
        "min_count": options.features.min_count,
        "max_values": options.features.max_values,
        "digests": digests,
    }


def with_odds(weights: Weights, factor: float) -> Weights:
    """Keeping a share of the negatives divides the odds by it, which moves only the bias."""
    return weights if factor == 1 else replace(weights, bias=weights.bias + math.log(factor))


def fill_untrained(weights: Weights, encoding: Encoding, trained: np.ndarray) -> None:
    """Give a slot that no row trained, such as an unused shared slot, its field's mean weights."""
    if not isinstance(encoding, TableEncoding):
        return
    for start, stop in zip(encoding.starts[:-1], encoding.starts[1:], strict=True):
        used = trained[start:stop]
        if used.any() and not used.all():
            for array in (weights.linear, weights.feature_factors):
                if array is not None:
                    part = array[start:stop]
                    part[~used] = 0
                    part[~used] = part.sum(axis=0, dtype=np.float64) / used.sum()
