"""Learning from a log of positives only, against negatives drawn from the catalogue.

Item i is drawn with a chance q(i) that follows its popularity, since popular items are the ones
that compete for the top. The log-odds of a logged row against a drawn one are then
log p(i | user) − log q(i), up to a constant, so adding log q(i) to the item's weight leaves a
score that ranks by p(i | user). This is noise-contrastive estimation (Gutmann and Hyvärinen, 2010).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.model.catalog import Catalog
from linrank.model.columns import Table
from linrank.model.encoding import Encoding, TableEncoding
from linrank.model.fields import as_rows
from linrank.model.model import Model
from linrank.model.seen import Seen
from linrank.model.weights import Weights
from linrank.ranker.encoded import encode_log
from linrank.ranker.learning import Course
from linrank.ranker.logs import LabelledRows, Log
from linrank.ranker.options import Options
from linrank.ranker.preparation import PreparedLog
from linrank.ranker.remembering import seen_items
from linrank.ranker.retrieval import summarize_catalog
from linrank.solvers import Examples, Fit, Problem, Settings
from linrank.solvers.averaging import AveragedLearner
from linrank.solvers.batch import filled
from linrank.solvers.passes import MIN_VALIDATION_ROWS
from linrank.solvers.sgd import fit_sgd
from linrank.tables.counting import Census, encode_census

NEGATIVES = 4  # For each positive.
_EVEN_SHARE = 0.1  # Of the draws, so that items which nobody has had are learnt too.
_RANKS = {"lr": None, "fm": 64, "ffm": 16}
_PENALTIES = 0.04, 0.02, 0.01, 0.005  # Sparse logs need the first; tried until one does worse.
_BLIND_PENALTY = 0.03
TRIAL_REQUESTS, _TRIAL_PASSES = 2000, 12
_MOST_PASSES, _FEWEST_PASSES, _MOST_VISITS = 30, 3, 300_000_000


def draw_chances(prepared: PreparedLog) -> Doubles:
    """q, for each row of the items' catalogue."""
    items = prepared.catalogs["item"]
    listed = np.arange(len(items.log_counts)) < items.listed
    if items.id_column not in prepared.schema.features:  # No weight could undo an uneven draw.
        drawn = listed | (items.log_counts > 0)
        return np.asarray(drawn / drawn.sum())
    mass = items.log_counts + listed * (_EVEN_SHARE * items.log_counts.sum() / max(items.listed, 1))
    return np.asarray(mass / mass.sum())


def with_negatives(log: Log, items: Catalog, chances: Doubles, seed: int) -> Log:
    """Each row, and copies of it with other items. A copy may hold an item that the user has had.

    Logged and drawn items alike take their columns from the catalogue, so none can tell them apart.
    """

    def read() -> Iterator[LabelledRows]:
        random = np.random.default_rng(seed)
        for rows in log:
            n_rows = rows.table.n_rows
            draws = random.multinomial(NEGATIVES * n_rows, chances)
            drawn = random.permutation(np.repeat(np.arange(len(chances)), draws))
            chosen = np.concatenate([items.rows_of(rows.table[items.id_column]), drawn])
            sources = np.tile(np.arange(n_rows), 1 + NEGATIVES)
            kept = rows.table.select(rows.table.columns.keys() - items.with_ids.columns.keys())
            described = items.with_ids.select(rows.table.columns).take(chosen)
            yield LabelledRows(
                kept.take(sources).with_columns(described.columns),
                (np.arange(len(sources)) < n_rows).astype(np.float64),
                None if rows.weights is None else rows.weights[sources],
            )

    return Log((1 + NEGATIVES) * log.n_rows, read)


@dataclass(frozen=True, eq=False)
class PositivesCourse(Course):
    """``prepared`` holds the positives, and ``problem`` adds one draw of negatives to them."""

    held_out: Log | None = None

    @classmethod
    def begin(cls, prepared: PreparedLog, options: Options, validation: Log | None = None) -> Self:
        census = Census(prepared.schema, options.features, options.settings.n_jobs)
        tables = _drawn(prepared, prepared.log, options.settings.seed).tables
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
        mixed = replace(prepared, log=_drawn(prepared, prepared.log, seed))
        drawn = None if validation is None else _drawn(prepared, validation, seed + 1)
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
        problem = replace(self.problem, examples=_Redrawn(self, log), validation=None)
        chosen = _with_defaults(settings, problem)
        if not settings.early_stopping or unseen is None:
            return fit_sgd(problem, chosen, start, AveragedLearner)

        brief = replace(chosen, epochs=settings.epochs or min(chosen.epochs or 1, _TRIAL_PASSES))
        seen, requests = seen_items(log, self.prepared.catalogs), unseen.whole().table
        searching = settings.factor_l2 is None and settings.model != "lr"
        best = None
        for penalty in _PENALTIES if searching else [chosen.factor_l2]:
            fit = self._trial(problem, seen, requests, replace(brief, factor_l2=penalty))
            if best is not None and fit.history[-1]["ndcg"] <= best.history[-1]["ndcg"]:
                break
            best = fit
        assert best is not None
        return replace(best, settings=replace(best.settings, epochs=chosen.epochs))

    def _trial(self, problem: Problem, seen: Seen | None, unseen: Table, settings: Settings) -> Fit:
        """A fit whose history is held-out NDCG: log loss turns up while rankings still improve."""
        prepared, history, last = self.prepared, [], settings.epochs or 1
        parts = prepared.schema, prepared.target, self.encoding
        users, items = prepared.catalogs["user"], prepared.catalogs["item"]

        def watch(passes: int, weights: Weights) -> None:
            if passes in (1, last // 3, last):
                model = Model(*parts, self.as_served(weights), users, items, seen=seen)
                ndcg = summarize_catalog(model, unseen, most=TRIAL_REQUESTS)["ndcg"]
                history.append({"epoch": passes, "ndcg": ndcg or 0.0})

        fit = fit_sgd(problem, settings, None, partial(AveragedLearner, watch=watch))
        return replace(fit, history=history)

    def _shifted(self, weights: Weights, sign: int) -> Weights:
        """With log q added to the items' weights, or taken from them."""
        items, encoding = self.prepared.catalogs["item"], self.encoding
        assert isinstance(encoding, TableEncoding)
        if items.id_column not in encoding.field_names:
            return weights
        number = encoding.field_names.index(items.id_column)
        slots = as_rows(encoding.slots(items.with_ids, [number])[number]).features
        chances, size = draw_chances(self.prepared), encoding.fields[number].size
        means = np.bincount(slots, chances, size) / np.bincount(slots, minlength=size).clip(1)
        shifts = np.log(np.maximum(means, chances[chances > 0].min()) * len(chances))
        linear = weights.linear.copy()
        linear[encoding.starts[number] : encoding.starts[number + 1], 0] += sign * shifts
        return replace(weights, linear=linear)


@dataclass(frozen=True, eq=False)
class _Redrawn:
    """An ``ExampleSource`` whose negatives are new on every pass."""

    course: Course
    log: Log

    @property
    def n_rows(self) -> int:
        return (1 + NEGATIVES) * self.log.n_rows

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        course, seed = self.course, int(random.integers(1 << 62))
        running = course.options.settings.n_jobs, course.options.log.stream
        log = _drawn(course.prepared, self.log, seed)
        return encode_log(log, course.encoding, seed, *running)[0].chunks(random)


def _drawn(prepared: PreparedLog, log: Log, seed: int) -> Log:
    return with_negatives(log, prepared.catalogs["item"], draw_chances(prepared), seed)


def _with_defaults(settings: Settings, problem: Problem) -> Settings:
    passes = min(_MOST_PASSES, max(_FEWEST_PASSES, _MOST_VISITS // problem.examples.n_rows))
    return filled(
        settings,
        rank=_RANKS[settings.model],
        epochs=passes,
        learning_rate=None if settings.optimizer == "sgd" else 0.3,
        factor_l2=_BLIND_PENALTY,
        init_stdev=0.1,
    )
