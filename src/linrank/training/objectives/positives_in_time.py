"""Learning from positives that have times, as one FM of two parts.

    z = demand + share × taste

*Demand* has the history's statistics for features, and knows what sells and what a user takes
again. *Taste* has the ids, their columns and the user's latest items. Its negatives are what others
took at about the same time, so it learns how a user differs from them, and nothing of popularity.
The parts have their own features and their own numbers of each latent vector, so they never meet.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from linrank import defaults
from linrank.config import Config, Settings
from linrank.errors import InputError
from linrank.evaluation.retrieval import Requests
from linrank.features.encoding import FieldGroups, TableEncoding
from linrank.features.fitting import Counts
from linrank.features.history import ITEM, LATEST, History, times_of
from linrank.features.target import LabelledRows
from linrank.features.types.base import Field
from linrank.features.types.latest import LatestField
from linrank.kernels.rows import Doubles
from linrank.metrics.per_user import DEFAULT_K
from linrank.models.family import Weights
from linrank.models.model import Model
from linrank.progress import concurrently, logger
from linrank.solvers.problem import Fit
from linrank.solvers.shared_negatives import ItemSampler
from linrank.training.dataset import Dataset, Encoded, PreparedLog
from linrank.training.history.joining import with_history
from linrank.training.history.replay import Replay, replay_of
from linrank.training.local import LocalLog
from linrank.training.objectives.pointwise import Objective
from linrank.training.objectives.sampled_negatives import SampledNegatives
from linrank.training.positives.demand import Demand, fit_demand
from linrank.training.positives.new_items import with_stand_in

_QUANTILES, _SAMPLE_ROWS = 1000, 20_000


class PositivesInTime(SampledNegatives):
    """The log's rows have their users' latest items. The encoding and its fit are taste's."""

    name, examples_per_row = "positives_in_time", 1

    def __init__(
        self, data: PreparedLog, config: Config, validation: Dataset | None = None
    ) -> None:
        super().__init__(replace(data, history=None), config, validation)
        self._given = data.history
        self._demand: Demand | None = None
        self._demand_rows = data.log.n_rows  # That the model had learnt, when demand was fitted.

    @classmethod
    def prepared(
        cls, data: PreparedLog, config: Config, has_trial: bool
    ) -> tuple[Objective, Replay | None]:
        """Without history, it is plain negative sampling. With it, no trial takes it away."""
        plain, _ = SampledNegatives.prepared(data, config, has_trial)
        if obstacle := cls.obstacle(config):
            if config.history:
                raise InputError(f"with --positives-only, --history {obstacle}")
            if config.history is None:
                logger.warning(f"The model has no history, since for positives that {obstacle}.")
            return plain, None
        data, replay = with_history(data, config, by_default=True)
        if replay is None:
            return plain, None
        if config.model == "auto":
            logger.info("Only an FM learns from a history of positives, so no other is tried.")
        return cls(data, replace(config, model="fm")), None

    @classmethod
    def updating(cls, old: Model, data: PreparedLog, config: Config) -> Self:
        """Demand reads the history, so it stays current, and is refitted only as the log grows."""
        objective, fitted_on = cls(data, config), old.training.get("demand_rows", 0)
        objective._demand_rows += old.training["rows"]
        if objective._demand_rows < defaults.DEMAND_GROWTH * fitted_on:
            objective._demand, objective._demand_rows = _demand_in(old), fitted_on
        return objective

    def on(self, data: PreparedLog, **options: Any) -> Self:
        return super().on(replace(data, history=self.history), **options)

    @staticmethod
    def obstacle(config: Config) -> str | None:
        """Why it cannot be used, if it cannot."""
        obstacles = {
            "is for an FM": config.model not in ("fm", "auto"),
            f"is not for the {config.solver} solver": config.solver not in ("auto", "sgd"),
            "does not run on a GPU": config.device != "cpu",
            "takes no --cross": bool(config.crosses()),
            "needs a --rank of 2 or more": config.rank == 1,
        }
        return next(filter(obstacles.get, obstacles), None)

    @cached_property
    def history(self) -> History:
        """After the log. A trial's has none of the held-out rows."""
        return self._given or replay_of(self.data.log, self.data.schema, self.config).history()

    def examples(self, log: Dataset, seed: int) -> Dataset:
        return self.positives(log)

    def own_fields(self, counts: Counts) -> list[Field]:
        if (item := str(self.data.schema.item)) not in counts.tallies:
            return []
        value = 1 / (1 + defaults.LATEST_PER_REPEAT * self.repeat_share)
        return [LatestField(LATEST, item=item, value=value).fitted(counts.tallies, self.config)]

    def solve(self, encoded: Encoded, settings: Settings, start: Fit | None) -> Fit:
        """The fit's ``rank`` is that of both parts."""
        encoded.problem.check(settings)
        if start is not None:
            kept = {name: getattr(start.settings, name) for name in ("rank", "taste_share")}
            settings = replace(settings, **kept)
        encoding, history = cast(TableEncoding, encoded.encoding), self.history
        rank = settings.rank or cast(int, defaults.FM.positives_rank)
        demand_rank = _demand_rank(rank)
        groups = FieldGroups.of(encoding, self.data.catalogs["item"].with_ids.columns.keys())
        passes = self.shared_negatives(encoded, groups, defaults.TASTE, self._place_in_time())
        chosen = passes.filled(settings.filled(factor_l2=defaults.TASTE_FACTOR_L2))
        is_trial = settings.early_stopping and self.validation is not None
        epochs = passes.trial_epochs(settings) if is_trial else chosen.epochs
        own = replace(chosen, epochs=epochs, rank=rank - demand_rank)
        if start is not None and self._demand is not None:
            fit = passes.fit(own, start)
        else:
            demand = history, demand_rank, settings.seed, is_trial, settings.n_jobs
            jobs: Any = partial(passes.fit, own, start), partial(fit_demand, *demand)
            fit, self._demand = concurrently(jobs, settings.n_jobs)
        if (share := settings.taste_share) is None:
            share = self._best_share(encoding, fit.weights) if is_trial else self._guessed_share
        both: dict[str, Any] = {"rank": rank, "epochs": chosen.epochs, "taste_share": share}
        return replace(fit, settings=replace(fit.settings, **both))

    def sampler(self, groups: FieldGroups) -> ItemSampler:
        return super().sampler(groups)._replace(in_time=True)

    def corrected(self, weights: Weights, encoding: Any, sign: int = 1) -> Weights:
        return weights

    def finished(self, model: Model, is_trial: bool) -> Model:
        share = model.training["settings"]["taste_share"]
        both = self._with_demand(self.of_positives(model, is_trial), share)
        both = replace(both, training=both.training | {"demand_rows": self._demand_rows})
        return with_stand_in(both, model.weights.rank, gain=1 / share)

    @staticmethod
    def unfinished(model: Model) -> Model:
        """Its taste alone."""
        names, rank = model.encoding.field_names, model.weights.rank
        taste = model.shortened(names.index(ITEM), rank - _demand_rank(rank))
        weights = taste.weights.scaled(1 / model.training["settings"]["taste_share"])
        weights = replace(weights, bias=np.array([-np.log(defaults.NEGATIVES)]))
        return replace(taste, weights=weights, history=None)

    def _with_demand(self, taste: Model, share: float) -> Model:
        demand = cast(Demand, self._demand)
        weights = replace(taste.weights.scaled(share), bias=demand.bias)
        vectors = np.pad(demand.vectors, [(0, 0), (weights.rank, 0)])
        both = replace(taste, weights=weights, history=self.history)
        return both.extended(demand.fields, demand.linear, vectors)

    @property
    def _guessed_share(self) -> float:
        guess = defaults.TASTE_SHARES[-1] / (1 + defaults.TASTE_PER_REPEAT * self.repeat_share)
        return min(defaults.TASTE_SHARES, key=lambda share: abs(np.log(share / guess)))

    def _best_share(self, encoding: TableEncoding, taste: Weights) -> float:
        """The guess, unless another ranks the held-out rows clearly better."""
        held, schema, end = cast(Dataset, self.validation), self.data.schema, self.history.end
        if held.gather(lambda rows: np.mean(times_of(rows.whole().table, schema) >= end)) < 0.5:
            return self._guessed_share  # Rows from amid the log say nothing of what comes next.
        model = self.of_positives(self.data.model(encoding, taste), is_trial=True)
        none, whole = (self._with_demand(model, share) for share in (0.0, 1.0))
        shares, first = defaults.TASTE_SHARES, none.weights

        def measure(rows: LocalLog) -> Doubles:
            requests = Requests(whole, rows.whole().table, DEFAULT_K, defaults.TRIAL_REQUESTS)
            return np.array(requests.between(first, whole.weights, shares))

        ndcg = held.gather(measure)
        gains = ndcg - ndcg[shares.index(self._guessed_share)]
        if gains.shape[1] < defaults.FEWEST_REQUESTS:
            return self._guessed_share
        errors = gains.std(axis=1) / gains.shape[1] ** 0.5
        sure_gains = gains.mean(axis=1) - defaults.TASTE_ERRORS * errors
        return shares[sure_gains.argmax()] if sure_gains.max() > 0 else self._guessed_share

    def _place_in_time(self) -> Callable[[LabelledRows], Doubles]:
        """The share of the log that is earlier. A row with no time counts as the oldest."""
        stride, schema = 1 + self.data.log.n_rows // _SAMPLE_ROWS, self.data.schema
        (times,) = self.data.log.collect(lambda r: [times_of(r.table, schema)[::stride].copy()])
        times = np.sort(np.nan_to_num(times, nan=-np.inf))
        quantiles = times[np.linspace(0, len(times) - 1, _QUANTILES).astype(int)]

        def place(rows: LabelledRows) -> Doubles:
            own = np.nan_to_num(times_of(rows.table, schema), nan=-np.inf)
            return np.asarray(quantiles.searchsorted(own) / (_QUANTILES + 1))

        return place


def _demand_rank(rank: int) -> int:
    return max(1, min(defaults.DEMAND_RANK, int(defaults.MOST_DEMAND_RANK_SHARE * rank)))


def _demand_in(model: Model) -> Demand:
    model = SampledNegatives.unfinished(model)
    encoding, weights = cast(TableEncoding, model.encoding), model.weights
    start = encoding.starts[first := encoding.field_names.index(ITEM)]
    vectors = weights.blocks[0, start:, weights.rank - _demand_rank(weights.rank) :]
    return Demand(encoding.fields[first:], weights.bias, weights.linear[start:], vectors)
