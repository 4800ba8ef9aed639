"""Choosing a solver and its penalty, from the data's shape and from held-out rows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from linrank import defaults
from linrank.config import Settings
from linrank.models.family import FAMILIES
from linrank.progress import logger
from linrank.solvers.exact import fit_exact
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.selection import (
    best_of,
    side_by_side,
    validation_loss,
    validator,
    walk,
    with_validation,
)
from linrank.solvers.sgd import fit_sgd
from linrank.solvers.sweeps.mcmc import fit_mcmc, sweep_work, why_not_mcmc


def fit_auto(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    is_online = settings.optimizer or settings.learning_rate or settings.forgetting
    if is_online or start is not None:
        return fit_sgd(problem, settings, start)
    if settings.device != "cpu" or problem.loss is not None:
        return _fit_online(problem, settings)
    if "exact" in FAMILIES[settings.model].solvers and isinstance(problem.examples, Examples):
        return _fit_linear(problem, replace(settings, solver="exact"))
    return _fit_pairs(problem, settings)


def announce(settings: Settings) -> None:
    """Log the solver and its main choices, in the words of the options that would repeat them."""
    online = ["rank", "epochs", "learning_rate", *["factor_l2"] * bool(settings.rank)]
    names = {"exact": ["l2"], "mcmc": ["rank", "epochs"]}.get(settings.solver, online)
    names += ["forgetting"] * bool(settings.forgetting)
    values = {name.replace("_", " "): getattr(settings, name) for name in names}
    listed = ", ".join(f"{name} {value:g}" for name, value in values.items() if value is not None)
    logger.info(f"Chose the {settings.solver} solver for {settings.model.upper()}, with {listed}.")


def _fit_pairs(problem: Problem, settings: Settings) -> Fit:
    """Gibbs sampling where a long chain is affordable, SGD where none is, and between, both."""
    sampling = replace(settings, solver="mcmc")
    few_passes = settings.epochs is not None and settings.epochs < defaults.FEWEST_SWEEPS
    if (
        "mcmc" not in FAMILIES[settings.model].solvers
        or few_passes
        or why_not_mcmc(problem, settings, None)
    ):
        return _fit_online(problem, settings)
    work = sweep_work(problem, settings.rank)
    affordable = work <= defaults.LARGEST_SWEEP
    is_ample = affordable and (
        work <= defaults.AMPLE_SWEEP or problem.row_size <= defaults.SHORT_ROW
    )
    if problem.drifts:
        affordable = problem.in_memory(settings).rows.n_entries <= defaults.MCMC_DRIFT_ENTRIES
    elif is_ample:
        return fit_mcmc(problem, sampling)
    split = with_validation(problem, settings)
    best = _fit_online(split, settings)
    if affordable and split.validation is not None:
        best = _clearly_best(split, fit_mcmc(split, sampling), best)
    if split.examples is problem.examples or not _is_small(problem):
        return best
    # A log of this size misses the rows that were held out.
    refit = fit_sgd if best.settings.solver == "sgd" else fit_mcmc
    return replace(refit(problem, best.settings), history=best.history)


def _fit_online(problem: Problem, settings: Settings) -> Fit:
    """SGD that forgets rare features. In case pairs only overfit, it may try them held down."""
    problem, length = with_validation(problem, settings), problem.row_length
    passes = _within(defaults.SGD_WORK / (problem.examples.n_rows * length), defaults.SGD_PASSES)
    if problem.drifts:  # Most entries are of a few features, which are soon learnt.
        work = problem.examples.n_rows * (sample := problem.sample()).rows.n_entries / sample.n_rows
        passes = _within(defaults.HISTORY_WORK / work, defaults.HISTORY_PASSES)
    elif problem.validation is None:
        passes = min(passes, max(2, round(defaults.BLIND_WORK / problem.row_size)))
    light = replace(settings, solver="sgd")
    if (
        problem.drifts
        or problem.validation is not None
        or problem.n_features > problem.examples.n_rows / 100
    ):
        light = light.filled(epochs=passes)
    if not settings.l1:
        light = replace(light, forgetting=defaults.forgetting(problem.row_size))
    light_l2 = FAMILIES[settings.model].online.trial_factor_l2
    if problem.drifts and settings.epochs is None:  # So few passes differ by less than the noise.
        light = replace(light, early_stopping=False)
    if light_l2 is not None and problem.drifts:
        least, most = defaults.HISTORY_FACTOR_L2
        penalty = defaults.HISTORY_PRIOR / problem.examples.n_rows
        light = light.filled(factor_l2=_rounded(min(max(penalty, least), most)))
    if light_l2 is None or light.factor_l2 is not None or light.epochs == 1:
        return fit_sgd(problem, light)
    fit_light = partial(_fit_penalised, problem, penalty=light_l2)
    fit_strong = partial(_fit_strongly_penalised, problem, may_lengthen=settings.epochs is None)
    if problem.validation is None:
        return fit_light(light)
    if _is_small(problem):
        first, strong = side_by_side([fit_light, fit_strong], problem, light)
    elif (first := fit_light(light)).settings.epochs == 1:
        strong = fit_strong(light)
    else:
        return first
    return _clearly_best(problem, strong, first)


def _fit_penalised(problem: Problem, settings: Settings, penalty: float) -> Fit:
    return fit_sgd(problem, replace(settings, factor_l2=penalty))


def _fit_strongly_penalised(problem: Problem, settings: Settings, may_lengthen: bool) -> Fit:
    """SGD with the pairs held down, which comes close to LR."""
    length = problem.row_size
    penalty = _rounded(max(defaults.STRONG_L2_PER_ENTRY * length, defaults.LEAST_STRONG_L2))
    stopped = _fit_penalised(problem, settings, penalty)
    is_early = (stopped.settings.epochs or 1) < defaults.STRONG_L2_EPOCHS
    if not (is_early and may_lengthen and length > defaults.SHORT_ROW and _is_small(problem)):
        return stopped
    # Long rows forget enough to only gain from more passes, so a few rows stopped it by chance.
    longer = fit_sgd(problem, replace(stopped.settings, epochs=defaults.STRONG_L2_EPOCHS))
    return replace(longer, history=stopped.history)


def _fit_linear(problem: Problem, settings: Settings) -> Fit:
    """Walk from a guess at l2 while the held-out rows improve, each solve starting at the last."""
    if settings.l2 is not None:
        return fit_exact(problem, settings)
    examples, length = problem.in_memory(settings), problem.row_length
    squares = np.square(problem.sample().rows.dense_values(), dtype=float).mean() * length
    entries = min(problem.row_size, max(squares, 1), defaults.MOST_L2_ENTRIES)
    guess = entries * defaults.FIRST_L2_PER_ENTRY[problem.task]
    # A weight of n stands for n rows, which need no more penalty than one does.
    guess *= 1 if examples.weights is None else min(1, float(examples.weights.mean()))
    problem = with_validation(problem, settings)
    if (loss_of := validator(problem, settings)) is None:
        return fit_exact(problem, replace(settings, l2=_rounded(guess)))

    def solve(step: int, start: Fit | None) -> Fit:
        l2 = _rounded(guess * defaults.L2_STEP**step)
        return fit_exact(problem, replace(settings.filled(tol=defaults.SEARCH_TOL), l2=l2), start)

    most = _within(defaults.SEARCH_WORK / (examples.n_rows * length), defaults.SOLVES)
    best, _, _ = walk(solve, lambda fit: loss_of(fit.weights), range(-most, most), most)
    return replace(best, settings=replace(best.settings, tol=settings.tol))


def _clearly_best(problem: Problem, first: Fit, second: Fit) -> Fit:
    """The second only if it does better on the held-out rows by about a standard error."""
    rows = problem.validation
    assert rows is not None
    margin = defaults.GAIN_DEVIATION / math.sqrt(rows.n_rows)
    return best_of(
        [first, second], lambda fit: validation_loss(fit.weights, rows, fit.settings), margin
    )


def _is_small(problem: Problem) -> bool:
    """Whether one more fit by SGD is cheap."""
    return problem.examples.n_rows * problem.row_length <= defaults.SMALL_LOG


def _within(amount: float, bounds: tuple[int, int]) -> int:
    return min(max(math.ceil(amount), bounds[0]), bounds[1])


def _rounded(l2: float) -> float:
    return float(f"{min(l2, 1e30):.2g}")
