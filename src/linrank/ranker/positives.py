"""Learning from a log of positives only, against negatives drawn from the catalogue.

Item i is drawn with a chance q(i) that follows its popularity, since popular items are the ones
that compete for the top. The log-odds of a logged row against a drawn one are then
log p(i | user) − log q(i), up to a constant, so adding log q(i) to the item's weight leaves a
score that ranks by p(i | user). This is noise-contrastive estimation (Gutmann and Hyvärinen, 2010).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from linrank.metrics.per_user import DEFAULT_K
from linrank.model.encoding import Encoding, TableEncoding
from linrank.model.model import Model
from linrank.model.weights import Weights
from linrank.ranker.encoded import encode_log
from linrank.ranker.learning import Course
from linrank.ranker.logs import LabelledRows, Log
from linrank.ranker.negatives import Redrawn, draw_chances, with_negatives
from linrank.ranker.options import Options
from linrank.ranker.partial import Sides, id_features
from linrank.ranker.penalties import best_penalty
from linrank.ranker.preparation import PreparedLog
from linrank.ranker.remembering import seen_items
from linrank.ranker.retrieval import Requests
from linrank.solvers import Fit, Problem, Settings
from linrank.solvers.averaging import AveragedLearner
from linrank.solvers.batch import filled
from linrank.solvers.contrast import Choices, ContrastLearner
from linrank.solvers.online import OnlineLearner
from linrank.solvers.passes import MIN_VALIDATION_ROWS, Learner
from linrank.solvers.sgd import fit_passes
from linrank.tables.counting import Census, encode_census

TRIAL_REQUESTS = 2000
_RANKS = {"lr": None, "fm": 64, "ffm": 16}
_FEWEST_PASSES, _MOST_VISITS = 3, 60_000_000
_BLIND_PENALTY = 0.025
_PLAIN_SHARE = 0.25  # Of AdaGrad's rate, for steps that never shrink.


class _Method(NamedTuple):
    """A way to pass over positives, and the defaults that suit it."""

    problem: Problem
    kind: Callable[[Problem, Settings, Fit | None], Learner]
    rate: float
    passes: int
    trial_passes: int

    def fit(
        self,
        settings: Settings,
        start: Fit | None = None,
        watch: Callable[[int, Weights], None] | None = None,
    ) -> Fit:
        def averaged(problem: Problem, chosen: Settings, start: Fit | None) -> Learner:
            return AveragedLearner(self.kind(problem, chosen, start), watch)

        return fit_passes(self.problem, settings, start, averaged)


@dataclass(frozen=True, eq=False)
class PositivesCourse(Course):
    """``prepared`` holds the positives, and ``problem`` adds one draw of negatives to them."""

    held_out: Log | None = None

    @classmethod
    def begin(cls, prepared: PreparedLog, options: Options, validation: Log | None = None) -> Self:
        census = Census(prepared.schema, options.features, options.settings.n_jobs)
        tables = with_negatives(prepared, prepared.log, options.settings.seed).tables
        return cls.of(prepared, options, census, encode_census(census, tables), validation)

    @classmethod
    def of(
        cls,
        prepared: PreparedLog,
        options: Options,
        census: Census,
        encoding: Encoding,
        validation: Log | None = None,
    ) -> Self:
        seed = options.settings.seed
        mixed = replace(prepared, log=with_negatives(prepared, prepared.log, seed))
        drawn = None if validation is None else with_negatives(prepared, validation, seed + 1)
        course = super().of(mixed, options, census, encoding, drawn)
        return replace(course, prepared=prepared, held_out=validation)

    def learn(
        self, settings: Settings, start: Fit | None = None, for_updates: bool = True
    ) -> tuple[Model, Fit]:
        model, fit = super().learn(settings, start, for_updates)
        seen = None if for_updates else seen_items(self.prepared.log, self.prepared.catalogs)
        return replace(model, positives_only=True, seen=seen), fit

    def as_served(self, weights: Weights) -> Weights:
        return self._shifted(weights, 1)

    def as_learnt(self, weights: Weights) -> Weights:
        return self._shifted(weights, -1)

    def solve(self, settings: Settings, start: Fit | None) -> Fit:
        """Online, each pass meets new negatives. Other solvers have the one draw."""
        if settings.solver not in ("auto", "sgd") or settings.device != "cpu":
            return super().solve(settings, start)
        log, unseen = self.prepared.log, self.held_out
        if settings.early_stopping and unseen is None:
            held = log.random_mask(settings.validation_fraction, settings.seed)
            if held.sum() >= MIN_VALIDATION_ROWS:
                log, unseen = log.where(~held), log.where(held)
        method = self._method(log, settings)
        chosen = _with_defaults(settings, method, log.n_rows)
        if not settings.early_stopping or unseen is None:
            return method.fit(chosen, start)
        assert chosen.epochs is not None
        passes = settings.epochs or min(chosen.epochs, method.trial_passes)
        requests = self._requests(log, unseen)

        def trial(penalty: float | None) -> Fit:
            return self._trial(method, requests, replace(chosen, epochs=passes, factor_l2=penalty))

        penalty = chosen.factor_l2
        if settings.factor_l2 is None and settings.model != "lr":
            fit, penalty = best_penalty(trial, requests.counts["measured"], chosen.epochs / passes)
        else:
            fit = trial(penalty)
        return replace(fit, settings=replace(fit.settings, epochs=chosen.epochs, factor_l2=penalty))

    def _method(self, log: Log, settings: Settings) -> _Method:
        """An FM whose score splits into two sides shares its negatives. Others need whole rows."""
        items, encoding, options = self.prepared.catalogs["item"], self.encoding, self.options
        assert isinstance(encoding, TableEncoding)
        sides = Sides.of(encoding, items.with_ids.columns.keys())
        if settings.model != "fm" or sides.mixed.numbers:
            problem = replace(self.problem, examples=Redrawn(self.prepared, log, encoding, options))
            return _Method(problem, OnlineLearner, rate=0.3, passes=30, trial_passes=12)

        def with_item_as_label(rows: LabelledRows) -> LabelledRows:
            return replace(rows, labels=items.rows_of(rows.table[items.id_column]).astype(float))

        requests = Log(log.n_rows, lambda: map(with_item_as_label, log))
        running = settings.seed, settings.n_jobs, options.log.stream
        problem = replace(self.problem, examples=encode_log(requests, sides.request, *running)[0])
        choices = Choices(sides.item.transform(items.with_ids), draw_chances(self.prepared))
        kind = partial(ContrastLearner, choices)
        return _Method(problem, kind, rate=0.2, passes=14, trial_passes=6)

    def _requests(self, log: Log, unseen: Log) -> Requests:
        prepared = self.prepared
        users, items = prepared.catalogs["user"], prepared.catalogs["item"]
        untrained = Weights("lr", "binary", np.zeros(1), np.zeros((self.encoding.n_features, 1)))
        parts = prepared.schema, prepared.target, self.encoding, untrained, users, items
        model = Model(*parts, seen=seen_items(log, prepared.catalogs))
        return Requests(model, unseen.whole().table, DEFAULT_K, TRIAL_REQUESTS)

    def _trial(self, method: _Method, requests: Requests, settings: Settings) -> Fit:
        """A fit whose history is held-out NDCG: log loss turns up while rankings still improve."""
        history, last = [], settings.epochs or 1

        def watch(passes: int, weights: Weights) -> None:
            if passes in (1, last // 2, last):
                ndcg = requests.measure(self.as_served(weights))["ndcg"]
                history.append({"epoch": passes, "ndcg": ndcg or 0.0})

        return replace(method.fit(settings, watch=watch), history=history)

    def _shifted(self, weights: Weights, sign: int) -> Weights:
        """With log q added to the items' weights, or taken from them."""
        features = id_features(self.encoding, self.prepared.catalogs["item"])
        if features is None:
            return weights
        chances, fields = draw_chances(self.prepared), self.encoding.feature_fields
        own = fields == fields[features[0]]
        sums, counts = (np.bincount(features, each, len(fields))[own] for each in (chances, None))
        means = np.maximum(sums / counts.clip(1), chances[chances > 0].min())
        linear = weights.linear.copy()
        linear[own, 0] += sign * np.log(means * len(chances))
        return replace(weights, linear=linear)


def _with_defaults(settings: Settings, method: _Method, n_rows: int) -> Settings:
    return filled(
        replace(settings, early_stopping=False),
        rank=_RANKS[settings.model],
        epochs=min(method.passes, max(_FEWEST_PASSES, _MOST_VISITS // n_rows)),
        learning_rate=method.rate * (_PLAIN_SHARE if settings.optimizer == "sgd" else 1),
        factor_l2=_BLIND_PENALTY,
        init_stdev=0.1,
    )
