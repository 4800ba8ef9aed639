"""Training a model on a log: a trial with rows held out, and then a fit on every row."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from linrank import defaults
from linrank.config import Config, Settings
from linrank.errors import InputError, for_caller
from linrank.evaluation.advice import advise
from linrank.features.encoding import Encoding, TableEncoding
from linrank.features.fitting import Counts
from linrank.io.tables import Source
from linrank.metrics.pointwise import METRICS
from linrank.models.family import FAMILIES, Weights
from linrank.models.model import Model
from linrank.progress import logger
from linrank.runtime import trim_heap
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.selection import best_of
from linrank.training.catalogs import without_rows
from linrank.training.dataset import Dataset, Encoded, Reader
from linrank.training.holdout import hold_out
from linrank.training.objectives import objective_for
from linrank.training.objectives.pointwise import Objective
from linrank.training.preparation import prepare

_COMPARED = *METRICS, "gauc", "ndcg"
_ADVICE_ROWS = 20_000


@dataclass(frozen=True)
class Trial:
    """What a fit without the held-out rows chose, and how it did."""

    settings: Settings
    history: list[dict[str, float]]
    train: dict[str, Any]
    holdout: dict[str, Any]
    seconds: float
    n_bytes: int


def train(reader: Reader, sides: dict[str, Source], config: Config) -> Model:
    data = prepare(reader, sides, config)
    started, settings, n_rows = time.perf_counter(), config.settings, data.log.n_rows
    objective = objective_for(config)(data, config)
    report: dict[str, Any] = {"rows": n_rows}
    if parts := hold_out(data.log, data.schema, config.holdout, config.seed):
        trial, trials = _run_trials(objective, *parts)
        settings = trial.settings
        report |= {"history": trial.history, "train": trial.train, "holdout": trial.holdout}
        if config.model == "auto":
            report["comparison"] = [_compared(each, each is trial) for each in trials]
    elif config.model == "auto":
        raise InputError(
            "there are no held-out rows for --model auto to compare on; raise --holdout"
        )
    with encode(objective) as (encoded, counts):
        model, _ = learn(objective, encoded, replace(settings, early_stopping=False), counts=counts)
    del encoded, counts
    if "train" not in report:
        report["train"] = objective.measure(model, data.log, config, was_learnt=True)
    light = replace(model, optimizer_state={})
    advice = data.log.gather(lambda sample: advise(light, sample.whole, n_rows), _ADVICE_ROWS)
    for sentence in advice:
        logger.warning(sentence)
    report |= {"advice": list(map(for_caller, advice)), "seconds": time.perf_counter() - started}
    return replace(model, training=model.training | report, seen=data.log.seen(data.catalogs))


@contextmanager
def encode(
    objective: Objective, encoding: Encoding | None = None
) -> Iterator[tuple[Encoded, Counts]]:
    """The objective's examples as sparse rows, by this encoding or else by one fitted to them."""
    data, config, validation = objective.data, objective.config, objective.validation
    examples = objective.examples(data.log, config.seed)
    counts = Counts(data.schema, config, examples.count, config.n_jobs)
    validation = validation and objective.examples(validation, config.seed + 1)
    with examples.encode(encoding or counts.fit(), data, config, validation) as encoded:
        yield encoded, counts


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


def _run_trials(whole: Objective, kept: Dataset, held: Dataset) -> tuple[Trial, list[Trial]]:
    """The best trial, and those of all the families that were tried."""
    data, config, catalogs, known = whole.data, whole.config, {}, held.n_rows
    for role, catalog in data.catalogs.items():
        catalogs[role], n_known = without_rows(catalog, held)
        known = n_known if role == "user" else known
    validation: Dataset | None = held
    if 2 * known < held.n_rows:  # New users cannot tell how well users are learnt, or when to stop.
        parts = hold_out(
            kept, replace(data.schema, time=None), config.validation_fraction, config.seed
        )
        kept, validation = parts or (kept, None)
    if validation is not None and validation.n_rows < defaults.MIN_VALIDATION_ROWS:
        validation = None
    objective = type(whole)(replace(data, log=kept, catalogs=catalogs), config, validation)

    def run(settings: Settings) -> Trial:
        started = time.perf_counter()
        model, fit = learn(objective, encoded, settings)
        seconds = time.perf_counter() - started
        on_kept, on_held = (
            objective.measure(model, log, config, log is kept) for log in (kept, held)
        )
        return Trial(fit.settings, fit.history, on_kept, on_held, seconds, fit.weights.n_bytes)

    with encode(objective) as (encoded, _):
        trials = list(map(run, candidates(encoded.problem, config.settings)))
    margin = defaults.LARGER_MODEL_MARGIN
    return best_of(trials, lambda each: objective.held_out_loss(each.holdout), margin), trials


def candidates(problem: Problem, settings: Settings) -> Iterator[Settings]:
    """For the model "auto", each family that suits the problem and the solver, simplest first."""
    if settings.model != "auto":
        yield settings
        return
    for name, family in FAMILIES.items():
        if settings.solver not in ("auto", *family.solvers):
            continue
        objection = family.objection(problem.n_features, problem.fields, settings.rank)
        if objection or family.refusal(problem.task, problem.fields):
            logger.info(
                "Leaving out %s, which %s.", name.upper(), objection or "cannot learn this task"
            )
        else:
            yield replace(settings, model=name, rank=family.online.rank and settings.rank)


def _compared(trial: Trial, is_best: bool) -> dict[str, Any]:
    metrics = {name: value for name, value in trial.holdout.items() if name in _COMPARED}
    names = {"model": trial.settings.model, "solver": trial.settings.solver}
    return names | metrics | {"seconds": trial.seconds, "bytes": trial.n_bytes, "best": is_best}


def _fill_untrained(weights: Weights, encoding: Encoding, trained: np.ndarray) -> None:
    """Give a feature that no row trained, as an out-of-vocabulary one may be, its field's mean."""
    if not isinstance(encoding, TableEncoding):
        return
    for start, stop in zip(encoding.starts[:-1], encoding.starts[1:], strict=True):
        used = trained[start:stop]
        if used.any() and not used.all():
            for array in (weights.linear, weights.blocks.swapaxes(0, 1)):
                part = array[start:stop]
                part[~used] = 0
                part[~used] = part.sum(axis=0, dtype=np.float64) / used.sum()
