"""SGD over a log of positives: its settings, and the search for its L2 penalty."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

from linrank import defaults
from linrank.config import Settings
from linrank.models.family import FAMILIES, Weights
from linrank.solvers.epochs import AveragedLearner, Learner, Notes
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.selection import walk
from linrank.solvers.sgd import beside, fit_online


class Passes(NamedTuple):
    """A problem, the learner that passes over it, and the defaults that suit the two."""

    problem: Problem
    learner: Callable[[Problem, Settings, Fit | None], Learner]
    schedule: defaults.Schedule
    n_positives: int

    def filled(self, settings: Settings) -> Settings:
        affordable = defaults.POSITIVES_WORK // self.n_positives
        rate_share = defaults.PLAIN_SGD_SHARE if settings.optimizer == "sgd" else 1
        return replace(settings, early_stopping=False).filled(
            rank=FAMILIES[settings.model].online.positives_rank,
            epochs=min(self.schedule.epochs, max(defaults.FEWEST_POSITIVES_EPOCHS, affordable)),
            learning_rate=self.schedule.rate * rate_share,
            factor_l2=defaults.BLIND_PENALTY,
            init_stdev=defaults.POSITIVES_INIT_STDEV,
        )

    def trial_epochs(self, asked: Settings) -> int:
        return asked.epochs or min(cast(int, self.filled(asked).epochs), self.schedule.trial_epochs)

    def fit(
        self,
        settings: Settings,
        start: Fit | None = None,
        watch: Callable[[int, Weights], Notes | None] | None = None,
    ) -> Fit:
        def averaged(problem: Problem, chosen: Settings, start: Fit | None) -> Learner:
            return AveragedLearner(
                beside(problem.examples, self.learner)(problem, chosen, start), watch
            )

        return fit_online(self.problem, settings, start, averaged)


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
