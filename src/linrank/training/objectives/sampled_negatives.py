"""Learning from a log of positives only, against negatives drawn from the catalogue.

Item i is drawn with a chance q(i) that follows its popularity, since popular items are the ones
that compete for the top. The log-odds of a logged row against a drawn one are then
log p(i | user) − log q(i), up to a constant, so adding log q(i) to the item's weight leaves a
score that ranks by p(i | user). This is noise-contrastive estimation (Gutmann and Hyvärinen, 2010).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from linrank import defaults
from linrank.config import Config, Settings
from linrank.evaluation.retrieval import Requests, Retrieved, means
from linrank.features.columns import ColumnSpec, Table
from linrank.features.encoding import Encoding, FieldGroups, TableEncoding, id_features
from linrank.features.history import NOBODY, id_keys
from linrank.features.target import LabelledRows
from linrank.features.types.stand_in import StandInField
from linrank.kernels.rows import Doubles
from linrank.metrics.per_user import DEFAULT_K
from linrank.models.family import FAMILIES, Weights
from linrank.models.model import Model
from linrank.progress import logger
from linrank.solvers.epochs import Notes
from linrank.solvers.online import OnlineLearner
from linrank.solvers.problem import Examples, Fit
from linrank.solvers.shared_negatives import ItemSampler, SharedNegativesLearner, draw
from linrank.training.dataset import Chunks, Dataset, Encoded, PreparedLog
from linrank.training.history.new_ids import hidden
from linrank.training.history.replay import Replay
from linrank.training.objectives.pointwise import Objective
from linrank.training.positives.leakage import drop_leaking_columns
from linrank.training.positives.new_items import with_stand_in, words_help
from linrank.training.positives.passes import Passes, best_penalty
from linrank.training.positives.repeats import repeat_share

_SAMPLE_ROWS = 50_000


class SampledNegatives(Objective):
    """``data`` holds the positives. The encoded rows add one draw of negatives to them."""

    name, examples_per_row = "sampled_negatives", 1 + defaults.NEGATIVES
    drop_columns = staticmethod(drop_leaking_columns)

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
        return [spec for spec in self.data.optional if any(words_help(m, spec) for m in models)]

    def positives(self, log: Dataset) -> Dataset:
        """With their weights on a log scale, so that a few heavy rows cannot drown the others."""
        usual, mean = self._usual_weights

        def tempered(rows: LabelledRows, _: int) -> LabelledRows:
            if rows.weights is None:
                return rows
            return replace(rows, weights=np.log1p(rows.weights / usual) / mean)

        return log.changed(tempered)

    def masked(self, log: Dataset, is_update: bool = False) -> Dataset:
        """Rows with no user id train the out-of-vocabulary user, who stands for new ones."""
        user = str(self.data.schema.user)

        def hide(table: Table) -> Table:
            if not (is_guest := id_keys(table, user) == NOBODY).any():
                return table
            return table.with_columns({user: hidden(table[user], is_guest)})

        return log.map(hide)

    @cached_property
    def _usual_weights(self) -> tuple[float, float]:
        """The median weight, and the mean of the tempered ones."""
        stride = 1 + self.data.log.n_rows // _SAMPLE_ROWS

        def some(rows: LabelledRows) -> list[Doubles]:
            weights = np.ones(1) if rows.weights is None else rows.weights
            return [weights[weights > 0][::stride].copy()]

        (weights,) = self.data.log.collect(some)
        usual = float(np.median(weights)) if len(weights) else 1.0
        return usual, float(np.log1p(weights / usual).mean()) if len(weights) else 1.0

    @cached_property
    def repeat_share(self) -> float:
        return repeat_share(self.data.log, self.data.schema)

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
        passes = self._passes(encoded, settings)
        chosen = passes.filled(settings)
        if not settings.early_stopping or self.validation is None:
            return passes.fit(chosen, start)
        assert chosen.epochs is not None
        epochs = passes.trial_epochs(settings)
        untrained = Weights("lr", "binary", np.zeros(1), np.zeros((encoded.encoding.n_features, 1)))
        model = self.of_positives(self.data.model(encoded.encoding, untrained), is_trial=True)
        held = self.validation.holding(
            lambda rows: Requests(model, rows.whole().table, DEFAULT_K, defaults.TRIAL_REQUESTS)
        )

        def watch(epoch: int, weights: Weights) -> Notes | None:
            """Log loss turns up while rankings still improve, so the learning curve is of NDCG."""
            if epoch not in (1, epochs // 2, epochs):
                return None
            weights = self.corrected(weights, encoded.encoding)
            ndcg = held(lambda requests: means(requests.by_request(weights)))["ndcg"]
            return {"ndcg": ndcg or 0.0}

        def trial(penalty: float | None) -> Fit:
            return passes.fit(replace(chosen, epochs=epochs, factor_l2=penalty), watch=watch)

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
        """The model marked as one of positives, in which a blank user id is an unseen one."""
        users = self.data.catalogs["user"]
        if (features := id_features(model.encoding, users)) is not None:
            blank, unseen = features[:-1][~users.ids.filled], features[-1]
            for array in model.weights.linear, model.weights.blocks.swapaxes(0, 1):
                array[blank] = array[unseen]
        seen = self.data.log.seen(self.data.catalogs) if is_trial else None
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
        """q: the probability that each row of the items' catalogue is drawn as a negative.

        An item that nobody has had never is: it may be new, and would be learnt as unwanted.
        """
        items = self.data.catalogs["item"]
        counts, were_had = items.log_counts, items.log_counts > 0
        mass = counts + were_had * (defaults.EVEN_DRAWS * counts.sum() / max(were_had.sum(), 1))
        if items.id_column not in self.data.schema.features:  # No weight could undo an uneven draw.
            mass = (np.arange(len(counts)) < items.listed) | were_had
        return np.asarray(mass / mass.sum())

    def sampler(self, groups: FieldGroups) -> ItemSampler:
        return ItemSampler(groups.item.transform(self.data.catalogs["item"].with_ids), self.chances)

    def shared_negatives(
        self,
        encoded: Encoded,
        groups: FieldGroups,
        schedule: defaults.Schedule,
        place_in_time: Callable[[LabelledRows], Any] = lambda rows: 0.0,
    ) -> Passes:
        """Passes whose examples are requests, which share their negatives within a batch."""
        items, log = self.data.catalogs["item"], self.positives(self.masked(self.data.log))

        def labelled(rows: LabelledRows, _: int) -> LabelledRows:
            labels = items.rows_of(rows.table[items.id_column]) + place_in_time(rows)
            return replace(rows, labels=labels)

        examples, _ = log.changed(labelled).examples(groups.request, self.config)
        problem = replace(encoded.problem, examples=examples, validation=None)
        kind = partial(SharedNegativesLearner, self.sampler(groups))
        return Passes(problem, kind, schedule, log.n_rows)

    def _passes(self, encoded: Encoded, settings: Settings) -> Passes:
        """A score that splits between request and item can share negatives. Others need rows."""
        encoding, n_rows = encoded.encoding, self.data.log.n_rows
        assert isinstance(encoding, TableEncoding)
        groups = FieldGroups.of(encoding, self.data.catalogs["item"].with_ids.columns.keys())
        if FAMILIES[settings.model].shares_negatives and not groups.mixed.numbers:
            return self.shared_negatives(encoded, groups, defaults.SHARED_NEGATIVES)
        redrawn = _Redrawn(self, encoding, self.examples_per_row * n_rows)
        problem = replace(encoded.problem, examples=redrawn, validation=None)
        return Passes(problem, OnlineLearner, defaults.WHOLE_ROWS, n_rows)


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
