"""Training a model on a log: a trial with rows held out, and then a fit on every row."""

import time
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank import solvers
from linrank.kernels.rows import Rows
from linrank.model.encoding import Encoding, TableEncoding
from linrank.model.model import Model
from linrank.model.weights import Weights
from linrank.ranker.evaluation import measure
from linrank.ranker.options import Options
from linrank.ranker.preparation import LabelledRows, PreparedLog
from linrank.solvers import Examples, Problem, Settings
from linrank.solvers.passes import MIN_VALIDATION_ROWS
from linrank.solvers.problem import held_out_mask
from linrank.tables.counting import fit_encoding

_TRAIN_METRIC_ROWS = 200_000


def train(log: PreparedLog, options: Options) -> Model:
    started = time.perf_counter()
    report: dict[str, Any] = {"rows": log.rows.table.n_rows}
    settings = options.settings
    held = _held_out(log, options)
    if held.any():
        settings, trial = _trial(log, held, options)
        report |= trial
    model = _learn(log, log.rows, replace(settings, early_stopping=False), options)
    if not held.any():
        report["train"] = measure(model, _thinned(log.rows), settings.n_jobs)
    report["seconds"] = time.perf_counter() - started
    return replace(model, training=model.training | report)


def _held_out(log: PreparedLog, options: Options) -> NDArray[np.bool_]:
    """The latest rows if there is a time column, and otherwise random ones."""
    n_rows, share = log.rows.table.n_rows, options.log.holdout
    if log.schema.time is not None:
        held = np.arange(n_rows) >= n_rows - round(n_rows * share)
    else:
        held = held_out_mask(n_rows, share, options.settings.seed)
    return held & ~held.all()


def _trial(
    log: PreparedLog, held: NDArray[np.bool_], options: Options
) -> tuple[Settings, dict[str, Any]]:
    """Fit without the held-out rows. Returns the settings that it chose, and its report."""
    kept, unseen = (log.rows.take(np.flatnonzero(mask)) for mask in (~held, held))
    known = None
    if log.schema.user is not None:
        known = kept.table[log.schema.user].counts()[unseen.table[log.schema.user].codes] > 0
    # Strangers cannot tell how well users are learnt. Where they are the most, the solver stops
    # on random rows of the training part instead.
    telling = len(unseen.labels) >= MIN_VALIDATION_ROWS and (known is None or known.mean() >= 0.5)
    model = _learn(log, kept, options.settings, options, unseen if telling else None)
    n_jobs = options.settings.n_jobs
    report = {
        "history": model.training["history"],
        "train": measure(model, _thinned(kept), n_jobs),
        "holdout": measure(model, unseen, n_jobs, known),
    }
    return replace(Settings(**model.training["settings"]), n_jobs=n_jobs), report


def _learn(
    log: PreparedLog,
    rows: LabelledRows,
    settings: Settings,
    options: Options,
    validation: LabelledRows | None = None,
) -> Model:
    encoding = fit_encoding(rows.table, log.schema, options.features)

    def examples_of(part: LabelledRows) -> Examples:
        return Examples(encoding.transform(part.table, settings.n_jobs), part.labels, part.weights)

    examples = examples_of(rows)
    problem = Problem(
        log.target.task,
        encoding.n_features,
        examples,
        log.target.outputs,
        None if log.schema.sparse_format == "libsvm" else encoding.feature_fields,
        None if validation is None else examples_of(validation),
    )
    fit = solvers.fit(problem, settings)
    _fill_untrained(fit.weights, encoding, examples.rows)
    training = {"settings": asdict(fit.settings), "history": fit.history}
    users, items = log.catalogs.get("user"), log.catalogs.get("item")
    return Model(log.schema, log.target, encoding, fit.weights, users, items, training, fit.state)


def _fill_untrained(weights: Weights, encoding: Encoding, rows: Rows) -> None:
    """Give a slot that no row trained, such as an unused shared slot, its field's mean weights."""
    if not isinstance(encoding, TableEncoding):
        return
    trained = rows.feature_counts(encoding.n_features) > 0
    for start, stop in zip(encoding.starts[:-1], encoding.starts[1:], strict=True):
        used = trained[start:stop]
        if used.any() and not used.all():
            for array in (weights.linear, weights.feature_factors):
                if array is not None:
                    array[start:stop][~used] = array[start:stop][used].mean(
                        axis=0, dtype=np.float64
                    )


def _thinned(rows: LabelledRows) -> LabelledRows:
    """Enough rows to measure the fit on, taken at random from a large log."""
    n_rows = rows.table.n_rows
    if n_rows <= _TRAIN_METRIC_ROWS:
        return rows
    return rows.take(
        np.sort(np.random.default_rng(0).choice(n_rows, _TRAIN_METRIC_ROWS, replace=False))
    )
