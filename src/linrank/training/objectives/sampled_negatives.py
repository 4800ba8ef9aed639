"""Learning from a log of positives only, against negatives drawn from the catalogue.

Item i is drawn with a chance q(i) that follows its popularity, since popular items are the ones
that compete for the top. The log-odds of a logged row against a drawn one are then
log p(i | user) − log q(i), up to a constant, so adding log q(i) to the item's weight leaves a
score that ranks by p(i | user). This is noise-contrastive estimation (Gutmann and Hyvärinen, 2010).
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from linrank import defaults
from linrank.config import Config, Settings
from linrank.evaluation.retrieval import Requests, Retrieved, means
from linrank.features.catalog import Catalog
from linrank.features.columns import ColumnSpec, Table, mixed
from linrank.features.encoding import Encoding, FieldGroups, TableEncoding, id_features
from linrank.features.history import NOBODY, id_keys, times_of
from linrank.features.target import LabelledRows
from linrank.features.types.stand_in import StandInField
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Doubles, Positions
from linrank.metrics.per_user import DEFAULT_K
from linrank.models.family import FAMILIES, Weights
from linrank.models.model import Model
from linrank.progress import logger
from linrank.solvers.epochs import AveragedLearner, Learner, Notes
from linrank.solvers.online import OnlineLearner
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.selection import walk
from linrank.solvers.sgd import beside, fit_online
from linrank.solvers.shared_negatives import ItemSampler, SharedNegativesLearner, draw
from linrank.training.catalogs import Specs
from linrank.training.dataset import Chunks, Dataset, Encoded, PreparedLog
from linrank.training.history.new_ids import hidden
from linrank.training.history.replay import Replay
from linrank.training.local import LocalLog
from linrank.training.new_items import with_stand_in, words_tell
from linrank.training.objectives.pointwise import Objective

_SAMPLE_ROWS = 50_000
_CALENDAR = re.compile(r"(?<![a-z])(hour|weekday|day_?of_?week|dow|weekend|month)(?![a-z])", re.I)


class _Method(NamedTuple):
    """A way to pass over positives, and the defaults that suit it."""

    problem: Problem
    kind: Callable[[Problem, Settings, Fit | None], Learner]
    rate: float
    passes: int
    trial_passes: int
    n_rows: int

    def filled(self, settings: Settings) -> Settings:
        affordable = defaults.MOST_POSITIVES_VISITS // self.n_rows
        return replace(settings, early_stopping=False).filled(
            rank=FAMILIES[settings.model].online.positives_rank,
            epochs=min(self.passes, max(defaults.FEWEST_POSITIVES_EPOCHS, affordable)),
            learning_rate=self.rate
            * (defaults.PLAIN_SGD_SHARE if settings.optimizer == "sgd" else 1),
            factor_l2=defaults.BLIND_PENALTY,
            init_stdev=0.1,
        )

    def fit(
        self,
        settings: Settings,
        start: Fit | None = None,
        watch: Callable[[int, Weights], Notes | None] | None = None,
    ) -> Fit:
        def averaged(problem: Problem, chosen: Settings, start: Fit | None) -> Learner:
            return AveragedLearner(
                beside(problem.examples, self.kind)(problem, chosen, start), watch
            )

        return fit_online(self.problem, settings, start, averaged)


class SampledNegatives(Objective):
    """``data`` holds the positives. The encoded rows add one draw of negatives to them."""

    name, examples_per_row = "sampled_negatives", 1 + defaults.NEGATIVES

    @classmethod
    def prepared(
        cls, data: PreparedLog, config: Config, has_trial: bool
    ) -> tuple[Objective, Replay | None]:
        users = data.catalogs["user"]
        if n_guests := int(users.log_counts[:-1][~users.ids.filled].sum()):
            logger.warning(
                f"{n_guests:,} rows have no user. They count for what sells, as no one's."
            )
        return cls(data, config), None

    def helpful_columns(self, models: Sequence[Model]) -> Sequence[ColumnSpec]:
        """Titles serve items that have no id yet, which held-out rankings cannot measure."""
        return [spec for spec in self.data.optional if any(words_tell(m, spec) for m in models)]

    @staticmethod
    def drop_columns(
        log: Dataset, names: Sequence[str], catalogs: dict[str, Catalog], specs: Specs
    ) -> list[str]:
        """Those that would leak the label. They are marked in ``specs``, and leave ``catalogs``.

        A negative can copy the user and the context, and take an item's columns from the catalogue.
        A column that describes the purchase itself, such as its amount, has no value for one.
        """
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

    def positives(self, log: Dataset) -> Dataset:
        """With their weights tempered, so that a few heavy rows cannot drown the others."""
        usual, mean = self._usual_weights

        def tempered(rows: LabelledRows, _: int) -> LabelledRows:
            if rows.weights is None:
                return rows
            return replace(rows, weights=np.log1p(rows.weights / usual) / mean)

        return log.changed(tempered)

    def masked(self, log: Dataset, is_update: bool = False) -> Dataset:
        """Rows with no user are strangers', and teach what a new user takes."""
        user = str(self.data.schema.user)

        def hide(table: Table) -> Table:
            is_guest = id_keys(table, user) == NOBODY
            return (
                table.with_columns({user: hidden(table[user], is_guest)})
                if is_guest.any()
                else table
            )

        return log.map(hide)

    @cached_property
    def _usual_weights(self) -> tuple[float, float]:
        """The median weight, and the mean of the tempered ones."""
        stride = 1 + self.data.log.n_rows // _SAMPLE_ROWS

        def some(rows: LabelledRows) -> list[Doubles]:
            weights = np.ones(1) if rows.weights is None else rows.weights
            return [weights[weights > 0][::stride].copy()]

        (weights,) = self.data.log.collect([], some)
        usual = float(np.median(weights)) if len(weights) else 1.0
        return usual, float(np.log1p(weights / usual).mean()) if len(weights) else 1.0

    @cached_property
    def repeat_share(self) -> float:
        """Of some users' rows after their first visit, those with an item from an earlier one.

        With no times, any row may be a repeat.
        """
        schema, one_in = self.data.schema, 1 + self.data.log.n_rows // (4 * _SAMPLE_ROWS)
        user, item = str(schema.user), str(schema.item)

        def some(rows: LabelledRows) -> list[Any]:
            table, users = rows.table, rows.table.keys([user])
            is_chosen = (users % one_in == 0) & (id_keys(table, user) != NOBODY)
            columns = users, table.keys([user, item]), times_of(table, schema)
            return [each[is_chosen] for each in columns]

        users, pairs, times = self.data.log.collect([], some)
        if np.isnan(times).all():
            return 1 - _n_distinct(pairs) / len(pairs) if len(pairs) else 0.0
        order = np.lexsort((times, users))
        users, pairs, times = users[order], pairs[order], times[order]
        is_first = np.r_[True, np.diff(users) != 0]
        visits = np.cumsum(is_first | np.r_[True, np.diff(times) > defaults.VISIT_GAP])
        is_later = visits > np.maximum.accumulate(visits * is_first)
        n_later = _n_distinct(mixed(visits[is_later]) + pairs[is_later])
        n_repeats = _n_distinct(mixed(visits) + pairs) - _n_distinct(pairs)
        return n_repeats / max(n_later, 1)

    def examples(self, log: Dataset, seed: int) -> Dataset:
        """Each row, and copies of it with other items, which may be ones that the user has had.

        Logged and drawn items alike take their columns from the catalogue, so none can leak.
        """
        items, copies, chances = self.data.catalogs["item"], self.examples_per_row, self.chances

        def with_negatives(rows: LabelledRows, number: int) -> LabelledRows:
            n_rows = rows.table.n_rows
            random = np.random.default_rng([seed, number])
            drawn = draw(chances, defaults.NEGATIVES * n_rows, random)
            chosen = np.concatenate([items.rows_of(rows.table[items.id_column]), drawn])
            sources = np.tile(np.arange(n_rows), copies)
            kept = rows.table.select(rows.table.columns.keys() - items.with_ids.columns.keys())
            described = items.with_ids.select(rows.table.columns).take(chosen)
            return LabelledRows(
                kept.take(sources).with_columns(described.columns),
                (np.arange(len(sources)) < n_rows).astype(np.float64),
                None if rows.weights is None else rows.weights[sources],
            )

        return self.positives(log).changed(with_negatives, copies * log.n_rows)

    def solve(self, encoded: Encoded, settings: Settings, start: Fit | None) -> Fit:
        """Online, each epoch meets new negatives. Other solvers have the one draw."""
        if settings.solver not in ("auto", "sgd") or settings.device != "cpu":
            return super().solve(encoded, settings, start)
        encoded.problem.check(settings)
        method = self._method(encoded, settings)
        chosen = method.filled(settings)
        if not settings.early_stopping or self.validation is None:
            return method.fit(chosen, start)
        assert chosen.epochs is not None
        epochs = settings.epochs or min(chosen.epochs, method.trial_passes)
        untrained = Weights("lr", "binary", np.zeros(1), np.zeros((encoded.encoding.n_features, 1)))
        model = self.of_positives(self.data.model(encoded.encoding, untrained), is_trial=True)
        held = self.validation.holding(
            lambda rows: Requests(model, rows.whole().table, DEFAULT_K, defaults.TRIAL_REQUESTS)
        )

        def watch(epoch: int, weights: Weights) -> Notes | None:
            """Log loss turns up while rankings still improve, so the history is of NDCG."""
            if epoch not in (1, epochs // 2, epochs):
                return None
            weights = self.corrected(weights, encoded.encoding)
            return {
                "ndcg": held(lambda requests: means(requests.by_request(weights)))["ndcg"] or 0.0
            }

        def trial(penalty: float | None) -> Fit:
            return method.fit(replace(chosen, epochs=epochs, factor_l2=penalty), watch=watch)

        penalty = chosen.factor_l2
        if settings.factor_l2 is None and chosen.rank:
            n_requests = held(lambda requests: requests.counts["measured"])
            fit, penalty = best_penalty(trial, n_requests, chosen.epochs / epochs)
        else:
            fit = trial(penalty)
        history = [each for each in fit.history if "ndcg" in each]
        return replace(
            fit,
            settings=replace(fit.settings, epochs=chosen.epochs, factor_l2=penalty),
            history=history,
        )

    def corrected(self, weights: Weights, encoding: Encoding, sign: int = 1) -> Weights:
        """With log q added to the items' weights."""
        features = id_features(encoding, self.data.catalogs["item"])
        if features is None:
            return weights
        chances, fields = self.chances, encoding.feature_fields
        own = fields == fields[features[0]]
        sums, counts = (np.bincount(features, a, len(fields))[own] for a in (chances, chances > 0))
        usual = np.maximum(sums / counts.clip(1), chances[chances > 0].min())
        linear = weights.linear.copy()
        linear[own, 0] += sign * np.log(usual * len(chances))
        return replace(weights, linear=linear)

    def finished(self, model: Model, is_trial: bool) -> Model:
        return with_stand_in(self.of_positives(model, is_trial), model.weights.rank)

    @staticmethod
    def unfinished(model: Model) -> Model:
        *fields, last = cast(TableEncoding, model.encoding).fields
        is_stand_in = isinstance(last, StandInField)
        return model.shortened(len(fields), model.weights.rank) if is_stand_in else model

    def of_positives(self, model: Model, is_trial: bool) -> Model:
        seen = self.data.log.seen(self.data.catalogs) if is_trial else None
        if (
            features := id_features(model.encoding, users := self.data.catalogs["user"])
        ) is not None:
            for array in model.weights.linear, model.weights.blocks.swapaxes(0, 1):
                array[features[:-1][~users.ids.filled]] = array[
                    features[-1]
                ]  # No user is any user.
        keeps_seen = self.repeat_share >= defaults.KEPT_REPEATS
        return replace(model, positives_only=True, seen=seen, keeps_seen=keeps_seen)

    @staticmethod
    def score(model: Model, chunks: Chunks, config: Config) -> Retrieved:
        return Retrieved.of(model, chunks, config)

    @classmethod
    def measure(
        cls, model: Model, log: Dataset, config: Config, was_learnt: bool
    ) -> dict[str, Any]:
        if was_learnt:  # Rankings leave out these very rows.
            return {"rows": log.n_rows}
        config, most = replace(config, device="cpu"), defaults.TRIAL_REQUESTS
        return log.gather(lambda rows: cls.score(model, rows, config).summary(most=most))

    def held_out_loss(self, summary: dict[str, Any]) -> float:
        return -float(summary["ndcg"] or 0)

    @cached_property
    def chances(self) -> Doubles:
        """That each row of the items' catalogue is drawn.

        One that nobody has had is not: it may be new, and would be learnt as unwanted.
        """
        items = self.data.catalogs["item"]
        counts, were_had = items.log_counts, items.log_counts > 0
        mass = counts + were_had * (defaults.EVEN_DRAWS * counts.sum() / max(were_had.sum(), 1))
        if items.id_column not in self.data.schema.features:  # No weight could undo an uneven draw.
            mass = (np.arange(len(counts)) < items.listed) | were_had
        return np.asarray(mass / mass.sum())

    def sampler(self, groups: FieldGroups) -> ItemSampler:
        return ItemSampler(groups.item.transform(self.data.catalogs["item"].with_ids), self.chances)

    def sharing(
        self,
        encoded: Encoded,
        groups: FieldGroups,
        schedule: tuple[float, int, int],
        place_in_time: Callable[[LabelledRows], Any] = lambda rows: 0.0,
    ) -> _Method:
        """The method whose examples are requests, which share their negatives."""
        items, log = self.data.catalogs["item"], self.positives(self.masked(self.data.log))

        def labelled(rows: LabelledRows, _: int) -> LabelledRows:
            labels = items.rows_of(rows.table[items.id_column]) + place_in_time(rows)
            return replace(rows, labels=labels)

        examples, _ = log.changed(labelled).examples(groups.request, self.config)
        problem = replace(encoded.problem, examples=examples, validation=None)
        kind = partial(SharedNegativesLearner, self.sampler(groups))
        return _Method(problem, kind, *schedule, log.n_rows)

    def _method(self, encoded: Encoded, settings: Settings) -> _Method:
        """A score that splits between request and item can share negatives. Others need rows."""
        encoding, n_rows = encoded.encoding, self.data.log.n_rows
        assert isinstance(encoding, TableEncoding)
        groups = FieldGroups.of(encoding, self.data.catalogs["item"].with_ids.columns.keys())
        if FAMILIES[settings.model].shares_negatives and not groups.mixed.numbers:
            return self.sharing(encoded, groups, defaults.SHARED_NEGATIVES)
        redrawn = _Redrawn(self, encoding, self.examples_per_row * n_rows)
        problem = replace(encoded.problem, examples=redrawn, validation=None)
        return _Method(problem, OnlineLearner, *defaults.WHOLE_ROWS, n_rows)


@dataclass(frozen=True, eq=False)
class _Redrawn:
    """An ``ExampleSource`` of whole rows, whose negatives are new in every epoch."""

    objective: SampledNegatives
    encoding: Encoding
    n_rows: int
    mean_label = 1 / SampledNegatives.examples_per_row

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        objective = self.objective
        config = replace(objective.config, seed=int(random.integers(1 << 62)))
        log = objective.examples(objective.masked(objective.data.log), config.seed)
        return log.examples(self.encoding, config)[0].chunks(random)


def best_penalty(
    trial: Callable[[float], Fit], n_requests: int, lengthening: float
) -> tuple[Fit, float]:
    """The best trial, and the penalty for a fit with ``lengthening`` times a trial's epochs.

    Trials walk in doublings while NDCG improves, and a parabola through the best three gives the
    peak. The fewer the requests, the noisier that is, and the nearer it stays to the first penalty.
    """
    first, steps = defaults.FIRST_PENALTY, defaults.PENALTY_DOUBLINGS
    best, place, losses = walk(
        lambda step, _: trial(first * 2.0**step),
        lambda fit: -fit.history[-1]["ndcg"],
        steps,
        len(steps),
    )
    below, above = (losses.get(place + way, losses[place]) - losses[place] for way in (-1, 1))
    offset = (below - above) / (2 * (below + above)) if below and above else 0
    doublings = (place + offset) * n_requests / (n_requests + defaults.DOUBTFUL_REQUESTS)
    return best, float(f"{first * 2.0**doublings * lengthening**defaults.LONGER_FIT_POWER:.2g}")


def _n_distinct(keys: Positions) -> int:
    return len(KeyIndex(keys).keys)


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
