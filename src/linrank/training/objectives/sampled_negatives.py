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
from linrank.evaluation.retrieval import Requests, Retrieved
from linrank.features.catalog import Catalog
from linrank.features.columns import ColumnSpec, Table
from linrank.features.encoding import Encoding, FieldGroups, TableEncoding, id_features
from linrank.features.target import LabelledRows
from linrank.kernels.rows import Doubles
from linrank.metrics.per_user import DEFAULT_K
from linrank.models.family import FAMILIES, Weights
from linrank.models.model import Model
from linrank.progress import logger
from linrank.solvers.epochs import AveragedLearner, Learner, Notes
from linrank.solvers.online import OnlineLearner
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.selection import walk
from linrank.solvers.sgd import fit_online
from linrank.solvers.shared_negatives import ItemSampler, SharedNegativesLearner, draw
from linrank.training.catalogs import Specs
from linrank.training.dataset import Chunks, Dataset, Encoded
from linrank.training.local import LocalLog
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

    def fit(
        self,
        settings: Settings,
        start: Fit | None = None,
        watch: Callable[[int, Weights], Notes | None] | None = None,
    ) -> Fit:
        def averaged(problem: Problem, chosen: Settings, start: Fit | None) -> Learner:
            return AveragedLearner(self.kind(problem, chosen, start), watch)

        return fit_online(self.problem, settings, start, averaged)


class SampledNegatives(Objective):
    """``data`` holds the positives. The encoded rows add one draw of negatives to them."""

    name, examples_per_row = "sampled_negatives", 1 + defaults.NEGATIVES

    @staticmethod
    def drop_columns(
        log: Dataset, names: Sequence[str], catalogs: dict[str, Catalog], specs: Specs
    ) -> list[str]:
        """Those that would leak the label. They are marked in ``specs``, and leave ``catalogs``.

        A negative can copy the user and the context, and take an item's columns from the catalogue.
        A column that describes the purchase itself, such as its amount, has no value for one.
        """
        sample = log.gather(LocalLog.whole, _SAMPLE_ROWS).table
        holders = {name: catalog for catalog in catalogs.values() for name in catalog.table.columns}
        context = [
            name for name in names if name not in holders and _is_context(sample, specs[name])
        ]
        stored = [
            name for name in names if name in holders and _describes(holders[name], sample, name)
        ]
        dropped = [name for name in names if name not in context + stored]
        for name in dropped:
            specs[name] = replace(specs[name], reason="dropped: it could give the label away")
        for role, catalog in catalogs.items():
            kept = [name for name in catalog.table.columns if name not in dropped]
            catalogs[role] = replace(catalog, table=catalog.table.select(kept))
        if dropped:
            logger.warning(
                f"Dropped, as they could give the label away: {', '.join(dropped)}. To keep one "
                "that is known before the item is chosen, give its kind, as with --numeric."
            )
        if context:
            logger.warning(
                f"Kept as context, which a ranking must be given: {', '.join(context)}. "
                "If one is known only once the item is chosen, add it to --ignore."
            )
        return dropped

    def examples(self, log: Dataset, seed: int) -> LocalLog:
        """Each row, and copies of it with other items, which may be ones that the user has had.

        Logged and drawn items alike take their columns from the catalogue, so none can leak.
        """
        items, copies = self.data.catalogs["item"], self.examples_per_row

        def read() -> Iterator[LabelledRows]:
            random = np.random.default_rng(seed)
            for rows in cast(LocalLog, log):
                n_rows = rows.table.n_rows
                drawn = draw(self.chances, defaults.NEGATIVES * n_rows, random)
                chosen = np.concatenate([items.rows_of(rows.table[items.id_column]), drawn])
                sources = np.tile(np.arange(n_rows), copies)
                kept = rows.table.select(rows.table.columns.keys() - items.with_ids.columns.keys())
                described = items.with_ids.select(rows.table.columns).take(chosen)
                yield LabelledRows(
                    kept.take(sources).with_columns(described.columns),
                    (np.arange(len(sources)) < n_rows).astype(np.float64),
                    None if rows.weights is None else rows.weights[sources],
                )

        return LocalLog(copies * log.n_rows, read)

    def solve(self, encoded: Encoded, settings: Settings, start: Fit | None) -> Fit:
        """Online, each epoch meets new negatives. Other solvers have the one draw."""
        if settings.solver not in ("auto", "sgd") or settings.device != "cpu":
            return super().solve(encoded, settings, start)
        encoded.problem.check(settings)
        method = self._method(encoded, settings)
        chosen = _with_defaults(settings, method, self.data.log.n_rows)
        if not settings.early_stopping or self.validation is None:
            return method.fit(chosen, start)
        assert chosen.epochs is not None
        epochs = settings.epochs or min(chosen.epochs, method.trial_passes)
        untrained = Weights("lr", "binary", np.zeros(1), np.zeros((encoded.encoding.n_features, 1)))
        model = self.finished(self.data.model(encoded.encoding, untrained), is_trial=True)
        held = self.validation.gather(LocalLog.whole).table
        requests = Requests(model, held, DEFAULT_K, defaults.TRIAL_REQUESTS)

        def watch(epoch: int, weights: Weights) -> Notes | None:
            """Log loss turns up while rankings still improve, so the history is of NDCG."""
            if epoch not in (1, epochs // 2, epochs):
                return None
            return {
                "ndcg": requests.measure(self.corrected(weights, encoded.encoding))["ndcg"] or 0.0
            }

        def trial(penalty: float | None) -> Fit:
            return method.fit(replace(chosen, epochs=epochs, factor_l2=penalty), watch=watch)

        penalty = chosen.factor_l2
        if settings.factor_l2 is None and chosen.rank:
            fit, penalty = best_penalty(trial, requests.counts["measured"], chosen.epochs / epochs)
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
        sums, counts = (np.bincount(features, each, len(fields))[own] for each in (chances, None))
        means = np.maximum(sums / counts.clip(1), chances[chances > 0].min())
        linear = weights.linear.copy()
        linear[own, 0] += sign * np.log(means * len(chances))
        return replace(weights, linear=linear)

    def finished(self, model: Model, is_trial: bool) -> Model:
        seen = self.data.log.seen(self.data.catalogs) if is_trial else None
        return replace(model, positives_only=True, seen=seen)

    @staticmethod
    def score(model: Model, chunks: Chunks, config: Config) -> Retrieved:
        return Retrieved.of(model, chunks, config)

    @classmethod
    def measure(
        cls, model: Model, log: Dataset, config: Config, was_learnt: bool
    ) -> dict[str, Any]:
        if was_learnt:  # Rankings leave out these very rows.
            return {"rows": log.n_rows}
        scored = log.gather(lambda rows: cls.score(model, rows, replace(config, device="cpu")))
        return scored.summary(most=defaults.TRIAL_REQUESTS)

    def held_out_loss(self, summary: dict[str, Any]) -> float:
        return -float(summary["ndcg"] or 0)

    @cached_property
    def chances(self) -> Doubles:
        """That each row of the items' catalogue is drawn."""
        items = self.data.catalogs["item"]
        listed, counts = np.arange(len(items.log_counts)) < items.listed, items.log_counts
        if items.id_column not in self.data.schema.features:  # No weight could undo an uneven draw.
            mass = listed | (counts > 0)
        else:
            mass = counts + listed * (defaults.EVEN_DRAWS * counts.sum() / max(items.listed, 1))
        return np.asarray(mass / mass.sum())

    def _method(self, encoded: Encoded, settings: Settings) -> _Method:
        """A score that splits between request and item can share negatives. Others need rows."""
        items, encoding, log = (
            self.data.catalogs["item"],
            encoded.encoding,
            cast(LocalLog, self.data.log),
        )
        assert isinstance(encoding, TableEncoding)
        groups = FieldGroups.of(encoding, items.with_ids.columns.keys())
        if not FAMILIES[settings.model].shares_negatives or groups.mixed.numbers:
            redrawn = _Redrawn(self, encoding, self.examples_per_row * log.n_rows)
            return _Method(
                replace(encoded.problem, examples=redrawn, validation=None),
                OnlineLearner,
                *defaults.WHOLE_ROWS,
            )

        def with_item_as_label(rows: LabelledRows) -> LabelledRows:
            return replace(rows, labels=items.rows_of(rows.table[items.id_column]).astype(float))

        requests, _ = LocalLog(log.n_rows, lambda: map(with_item_as_label, log)).examples(
            groups.request, self.config
        )
        kind = partial(
            SharedNegativesLearner, ItemSampler(groups.item.transform(items.with_ids), self.chances)
        )
        return _Method(
            replace(encoded.problem, examples=requests, validation=None),
            kind,
            *defaults.SHARED_NEGATIVES,
        )


@dataclass(frozen=True, eq=False)
class _Redrawn:
    """An ``ExampleSource`` of whole rows, whose negatives are new in every epoch."""

    objective: SampledNegatives
    encoding: Encoding
    n_rows: int
    mean_label = 1 / SampledNegatives.examples_per_row

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        config = replace(self.objective.config, seed=int(random.integers(1 << 62)))
        log = self.objective.examples(self.objective.data.log, config.seed)
        return log.examples(self.encoding, config)[0].chunks(random)


def _with_defaults(settings: Settings, method: _Method, n_rows: int) -> Settings:
    affordable = max(defaults.FEWEST_POSITIVES_EPOCHS, defaults.MOST_POSITIVES_VISITS // n_rows)
    return replace(settings, early_stopping=False).filled(
        rank=FAMILIES[settings.model].online.positives_rank,
        epochs=min(method.passes, affordable),
        learning_rate=method.rate
        * (defaults.PLAIN_SGD_SHARE if settings.optimizer == "sgd" else 1),
        factor_l2=defaults.BLIND_PENALTY,
        init_stdev=0.1,
    )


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


def _describes(catalog: Catalog, sample: Table, name: str) -> bool:
    """An amount is nearly always the price, yet its exceptions describe the purchase."""
    logged = sample[name].keys()
    stored = catalog.table[name].take(catalog.rows_of(sample[catalog.id_column])).keys()
    unusual = len(logged) - np.unique(logged, return_counts=True)[1].max()
    return bool(np.count_nonzero(logged != stored) < defaults.MOST_PURCHASE_EXCEPTIONS * unusual)


def _is_context(sample: Table, spec: ColumnSpec) -> bool:
    """A few labels, such as devices; a flag; or a part of the calendar."""
    if spec.kind == "number" and np.isin(np.nan_to_num(sample[spec.name].values), (0, 1)).all():
        return True
    if spec.kind != "category" and not (spec.kind == "number" and _CALENDAR.search(spec.name)):
        return False
    return len(np.unique(sample[spec.name].keys())) <= defaults.MOST_CONTEXTS
