"""Choosing a solver and its penalty, from the data's shape and from held-out rows."""

import math
from dataclasses import replace

from linrank.progress import log
from linrank.solvers.batch import filled
from linrank.solvers.dispatch import fit
from linrank.solvers.mcmc import FEWEST_SWEEPS, sweep_work, why_not_mcmc
from linrank.solvers.passes import validation_loss, with_validation
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.settings import Settings

# Work is counted in visits to an entry, so that no choice depends on the clock.
_AMPLE_SWEEP = 1_500_000  # Up to here, a chain runs long enough to need no rival.
_LARGEST_SWEEP = 7_000_000
_SMALL_LOG = 7_000_000  # Entries.
_SGD_WORK = 200_000_000
_SGD_PASSES = 2, 40
_SEARCH_WORK = 60_000_000
_SOLVES = 2, 8

_SHORT_ROW = 12  # Entries. With more, a short chain is slower than SGD to find the pairs.
_BOLD_L2 = 0.015
_CAUTIOUS_L2, _LEAST_CAUTIOUS_L2 = 0.01, 0.15  # The first is for each of a row's entries.
_CAUTIOUS_PASSES = 5
_LUCK = 0.2  # Over the root of the rows: about the standard error of a relative gain.
_L2_STEP = 2.5
_SEARCH_TOL = 1e-2


def fit_auto(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    is_online = settings.optimizer or settings.learning_rate or settings.forgetting
    if is_online or start is not None:
        chosen = fit(problem, replace(settings, solver="sgd"), start)
    elif settings.device == "cuda":
        chosen = _fit_online(problem, settings)
    elif settings.model == "lr" and isinstance(problem.examples, Examples):
        chosen = _fit_linear(problem, replace(settings, solver="exact"))
    else:
        chosen = _fit_pairs(problem, settings)
    log.info("Chose %s.", describe(chosen.settings))
    return chosen


def describe(settings: Settings) -> str:
    """The solver and its main choices, in the words of the options that would repeat them."""
    online = ["rank", "epochs", "learning_rate", *["factor_l2"] * (settings.model != "lr")]
    names = {"exact": ["l2"], "mcmc": ["rank", "epochs"]}.get(settings.solver, online)
    names += ["forgetting"] * bool(settings.forgetting)
    values = {name.replace("_", " "): getattr(settings, name) for name in names}
    listed = ", ".join(f"{name} {value:g}" for name, value in values.items() if value is not None)
    return f"the {settings.solver} solver for {settings.model.upper()}, with {listed}"


def _fit_pairs(problem: Problem, settings: Settings) -> Fit:
    """Gibbs sampling where a long chain is affordable, SGD where none is, and between, both."""
    sampling = replace(settings, solver="mcmc")
    few_passes = settings.epochs is not None and settings.epochs < FEWEST_SWEEPS
    if few_passes or why_not_mcmc(problem, settings, None):
        return _fit_online(problem, settings)
    work = sweep_work(problem, settings.rank)
    affordable = work <= _LARGEST_SWEEP
    if affordable and (work <= _AMPLE_SWEEP or problem.row_length <= _SHORT_ROW):
        return fit(problem, sampling)
    split = with_validation(problem, settings)
    best = _fit_online(split, settings)
    if affordable and split.validation is not None:
        best = _best(split, fit(split, sampling), best, clearly=True)
    if split.examples is problem.examples or not _is_small(problem):
        return best
    # A log of this size misses the rows that were held out.
    return replace(fit(problem, best.settings), history=best.history)


def _fit_online(problem: Problem, settings: Settings) -> Fit:
    """SGD that forgets rare features. In case pairs only overfit, it may try them held down."""
    problem, length = with_validation(problem, settings), problem.row_length
    passes = _within(_SGD_WORK / (problem.examples.n_rows * length), _SGD_PASSES)
    if problem.validation is None:
        passes = min(passes, max(2, round(100 / length)))
    bold = replace(settings, solver="sgd")
    if problem.validation is not None or problem.n_features > problem.examples.n_rows / 100:
        bold = filled(bold, epochs=passes)
    if not settings.l1:
        # A row's rare features together can tell it from any other, the more so the more it has.
        bold = replace(bold, forgetting=round(min(length, 40) ** 2 / 16, 1))
    if settings.model != "fm" or settings.factor_l2 is not None or bold.epochs == 1:
        return fit(problem, bold)
    first = fit(problem, replace(bold, factor_l2=_BOLD_L2))
    if problem.validation is None or not (_is_small(problem) or first.settings.epochs == 1):
        return first
    cautious = _fit_cautiously(problem, bold, may_lengthen=settings.epochs is None)
    return _best(problem, cautious, first, clearly=True)


def _fit_cautiously(problem: Problem, settings: Settings, may_lengthen: bool) -> Fit:
    """SGD with the pairs held down, which comes close to LR."""
    length = problem.row_length
    penalty = _rounded(max(_CAUTIOUS_L2 * length, _LEAST_CAUTIOUS_L2))
    stopped = fit(problem, replace(settings, factor_l2=penalty))
    is_early = (stopped.settings.epochs or 1) < _CAUTIOUS_PASSES
    if not (is_early and may_lengthen and length > _SHORT_ROW and _is_small(problem)):
        return stopped
    # Long rows forget enough to only gain from more passes, so a few rows stopped it by chance.
    longer = fit(problem, replace(stopped.settings, epochs=_CAUTIOUS_PASSES))
    return replace(longer, history=stopped.history)


def _fit_linear(problem: Problem, settings: Settings) -> Fit:
    """Walk from a guess at l2 while the held-out rows improve, each solve starting at the last."""
    if settings.l2 is not None:
        return fit(problem, settings)
    examples, length = problem.examples, problem.row_length
    assert isinstance(examples, Examples)
    # The guess is that a row's entries share equally in a score of about unit size.
    l2 = min(length, 50) * (1.2 if problem.task == "regression" else 0.6)
    # A weight of n stands for n rows, which need no more penalty than one does.
    l2 *= 1 if examples.weights is None else min(1, float(examples.weights.mean()))
    problem = with_validation(problem, settings)
    if problem.validation is None:
        return fit(problem, replace(settings, l2=_rounded(l2)))

    def solve(l2: float, start: Fit | None) -> Fit:
        return fit(problem, replace(filled(settings, tol=_SEARCH_TOL), l2=_rounded(l2)), start)

    best, step = solve(l2, None), _L2_STEP
    for attempt in range(_within(_SEARCH_WORK / (examples.n_rows * length), _SOLVES) - 1):
        rival = solve(l2 * step, best)
        if _best(problem, best, rival) is rival:
            best, l2 = rival, l2 * step
        elif attempt == 0:
            step = 1 / step
        else:
            break
    return replace(best, settings=replace(best.settings, tol=settings.tol))


def _best(problem: Problem, first: Fit, second: Fit, clearly: bool = False) -> Fit:
    """The second only if it does better on the held-out rows: if ``clearly``, by more than luck."""
    assert problem.validation is not None
    margin = clearly * _LUCK / math.sqrt(problem.validation.n_rows)
    losses = [validation_loss(f.weights, problem.validation, f.settings) for f in (first, second)]
    return second if losses[1] + margin * abs(losses[1]) < losses[0] else first


def _is_small(problem: Problem) -> bool:
    """Whether one more fit by SGD is cheap."""
    return problem.examples.n_rows * problem.row_length <= _SMALL_LOG


def _within(amount: float, bounds: tuple[int, int]) -> int:
    return min(max(math.ceil(amount), bounds[0]), bounds[1])


def _rounded(l2: float) -> float:
    return float(f"{min(l2, 1e30):.2g}")
