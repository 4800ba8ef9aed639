"""Updating a trained model with new rows, without training it again on the old ones."""

import time
from collections.abc import Container
from contextlib import closing
from dataclasses import asdict, replace
from typing import NamedTuple, cast

import numpy as np

from linrank import defaults
from linrank.config import Config, Settings
from linrank.errors import InputError
from linrank.evaluation.pointwise import Scored
from linrank.features.catalog import LatestRows, build_catalog
from linrank.features.columns import Schema, require
from linrank.features.encoding import Encoding, TableEncoding, id_features
from linrank.features.fitting import Counts
from linrank.features.target import LabelledRows
from linrank.inference.prediction import open_rows, with_weight
from linrank.io.events import named_log
from linrank.io.tables import Source
from linrank.kernels.rows import Positions
from linrank.kernels.text import ABSENT
from linrank.models.family import Weights
from linrank.models.model import Model, take_state
from linrank.progress import logger
from linrank.solvers.problem import Fit
from linrank.solvers.resuming import is_online, resumed
from linrank.storage import Arrays
from linrank.training.baselines import as_baseline, popularity_of
from linrank.training.catalogs import catalog_from_log, with_catalogs
from linrank.training.dataset import Encoded, PreparedLog
from linrank.training.fitting import encode, learn
from linrank.training.history.dating import dated, has_own_times, without_guesses
from linrank.training.history.following import unlearnt_rows
from linrank.training.history.observing import with_revised
from linrank.training.history.replay import Replay
from linrank.training.local import LocalLog, LocalReader
from linrank.training.objectives import objective_of
from linrank.training.objectives.pointwise import Objective
from linrank.training.pipeline import importance_in
from linrank.training.side_tables import read_fresh

_MOST_DIGESTS = 100_000


def update(
    old: Model, source: Source, sides: dict[str, Source], config: Config, force: bool
) -> Model:
    """``config`` holds what was asked for this update; what it leaves open is the old model's."""
    if (events := named_log(source)) is not None:
        with closing(events):
            if config.weight not in (None, old.schema.weight):
                raise InputError("events have the model's own weight column; drop --weight")
            old, log = unlearnt_rows(old, events, force)
        # A server is sent whole traffic, and its catalogues have had what the rows said of ids.
        config = replace(config, negative_rate=config.negative_rate or 1)
        reading = _Reading(old.schema, log, [], [])
    elif source is None and not sides:
        raise InputError("there is nothing to update with; give new rows, --users or --items")
    else:
        reading = _read(old, source, config, force, may_be_empty=bool(sides))
    if not reading.log.n_rows:
        return _with_sides(old, sides)
    return _updated(old, reading, sides, _inherited(old, config), force)


class _Reading(NamedTuple):
    schema: Schema
    log: LocalLog
    digests: list[str]
    stored: Container[str]  # The columns whose latest values the catalogues are to take.


def _updated(
    old: Model, reading: _Reading, sides: dict[str, Source], config: Config, force: bool
) -> Model:
    started, schema, log = time.perf_counter(), reading.schema, reading.log
    history = old.history
    if history is not None:
        log, history = dated(log, schema, history)
        history = without_guesses(history, log, schema)
    data, log = _prepare(old, reading._replace(log=log), sides)
    replay, unlearnt = None, log
    if history is not None:
        replay = Replay(log, data.schema, config, history, skips_known=has_own_times(log))
        unlearnt = replay.joined(log, replay.frozen(log))  # The rows may have been observed.
    kind = objective_of(old)
    scored = kind.score(old, unlearnt, config)
    del unlearnt
    if not force and schema.label is not None:
        _check_label_mean(old, scored)
    before = scored.summary()
    del scored
    whole, old = old, kind.unfinished(old)
    if "feature_counts" not in (state := old.optimizer_state):
        state = _guessed_counts(old, kind) | state
    counts = Counts(old.schema, config, log.count, config.n_jobs)
    encoding, sources = counts.grow(old.encoding, state, state["feature_ages"])
    if old.weights.family.is_field_aware and encoding.field_names != old.encoding.field_names:
        raise InputError("the new rows have fields that this FFM lacks; train a new model")
    weights, state = _carried_weights(old, encoding, sources), _carried_state(state, sources)
    start = Fit(weights, Settings.among(old.training["settings"]), state=state)
    if old.popularity is not None:
        data = replace(data, popularity=popularity_of(data, config, old.popularity))
    if replay is not None:
        log = replay.joined(log, replay.mixed_ages(config.seed))
        data = replace(data, log=log, history=replay.history())
    if data.schema.weight is not None and not is_online(start):
        data = replace(data, log=_with_mean_weight_of_one(log))
    objective = kind.updating(whole, data, config)
    with encode(objective, encoding) as (encoded, _):
        model = _learn(objective, encoded, counts, start, old.training["rows"])
    if fallback := old.training.get("fallback"):
        logger.warning(
            f"This model is the {fallback} baseline, now refreshed; train again for better."
        )
        model = as_baseline(model, fallback)
    n_new = int(np.count_nonzero(sources == ABSENT))
    report = {
        "rows": old.training["rows"] + log.n_rows,
        "digests": [*old.training["digests"], *data.digests][-_MOST_DIGESTS:],
        "updates": old.training.get("updates", 0) + 1,
        "before": before,
        "importance": importance_in(model, log),
        "new_features": n_new,
        "dropped_features": old.encoding.n_features + n_new - encoding.n_features,
        "seconds": time.perf_counter() - started,
    }
    if "events" in old.training:
        report["events"] = old.training["events"]
    seen = log.seen(data.catalogs, old.seen_pairs(model.catalogs))
    schema = replace(model.schema, request=old.schema.request)
    model = replace(model, schema=schema, seen=seen, keeps_seen=old.keeps_seen)
    return replace(model, training=model.training | report)


def _learn(
    objective: Objective, encoded: Encoded, counts: Counts, start: Fit, old_rows: int
) -> Model:
    """The model after the new rows, with its features' counts and ages brought up to date."""
    old_counts, ages = start.state["feature_counts"], start.state["feature_ages"]
    asked = objective.config.settings
    had_few_rows = old_rows < min(defaults.FEW_ROWS, objective.data.log.n_rows / 2)
    if start.weights.rank and had_few_rows and not asked.epochs:
        logger.info("The model had only %d rows, so it is fitted afresh.", old_rows)
        settings = replace(start.settings, epochs=None, early_stopping=True, device="cpu")
        settings = replace(settings, seed=asked.seed, n_jobs=asked.n_jobs)
        model, _ = learn(objective, encoded, settings, None, counts)
        state = model.optimizer_state
    else:
        learnt = replace(start, weights=objective.corrected(start.weights, encoded.encoding, -1))
        learnt, settings = resumed(learnt, encoded.problem, asked, old_counts)
        model, _ = learn(objective, encoded, settings, learnt, counts)
        state = model.optimizer_state
        if not is_online(start):  # The next update derives its steps from the counts again.
            state = {name: array for name, array in state.items() if name not in learnt.state}
            model = replace(model, training=model.training | {"settings": asdict(start.settings)})
    totals = {
        "feature_counts": old_counts + encoded.feature_counts.astype(np.float32),
        "feature_ages": np.where(encoded.feature_counts > 0, 0, ages + 1),
    }
    n_added = model.encoding.n_features - len(ages)  # By the objective, after the fit.
    state |= {name: np.pad(each, (0, n_added)) for name, each in totals.items()}
    return replace(model, optimizer_state=state)


def _check_label_mean(old: Model, scored: Scored) -> None:
    """Refuse rows whose labels are far from the predictions: they are likely to be broken."""
    task, n_rows, weights = old.target.task, len(scored.labels), scored.weights
    # Whole weights are counts, as are those that make up for sampled negatives.
    rows = n_rows if weights is None or (weights % 1).any() else max(n_rows, weights.sum())
    predictions = scored.predictions.reshape(n_rows, -1)
    for output, predicted in enumerate(predictions.T):
        labels = scored.labels == output if task == "multiclass" else scored.labels
        expected, found = (float(np.average(each, weights=weights)) for each in (predicted, labels))
        if task == "regression":
            variance = float(np.average((labels - predicted) ** 2, weights=weights))
            is_far = (found - expected) ** 2 > defaults.FARTHEST_BIAS * variance
        else:
            variance = max(expected * (1 - expected), found * (1 - found))
            odds = sorted([found * (1 - expected), expected * (1 - found)])
            is_far = odds[1] > defaults.FARTHEST_ODDS * odds[0]
        noise = variance * (1 / rows + 1 / (old.training["rows"] * rows / n_rows))
        if is_far and (found - expected) ** 2 > defaults.STANDARD_ERRORS**2 * noise:
            what = "mean label" if task == "regression" else "rate"
            of_class = f" of {old.target.classes[output]!r}" if task == "multiclass" else ""
            raise InputError(
                f"the new rows' {what}{of_class} is {found:.3g}, where the model predicts "
                f"{expected:.3g}; check their labels and --negative-rate, or give --force"
            )


def _with_mean_weight_of_one(log: LocalLog) -> LocalLog:
    """Steps are sized by features' counts of rows, so a usual row must weigh 1."""
    mean = sum(np.sum(rows.weights) for rows in log if rows.weights is not None) / log.n_rows

    def scaled(rows: LabelledRows) -> LabelledRows:
        return rows if rows.weights is None else replace(rows, weights=rows.weights / mean)

    return LocalLog(log.n_rows, lambda: map(scaled, log))


def _inherited(old: Model, config: Config) -> Config:
    rate = config.negative_rate
    if rate is None and (rate := old.training["negative_rate"]) != 1:
        logger.warning(f"Using the model's negative rate of {rate:g}; --negative-rate changes it.")
    limits = {name: old.training[name] for name in ("min_count", "max_values")}
    return replace(config, negative_rate=rate, **limits)


def _read(old: Model, source: Source, config: Config, force: bool, may_be_empty: bool) -> _Reading:
    schema, weight = old.schema, config.weight
    if weight is not None:
        if weight in (schema.user, schema.item, schema.time):
            raise InputError(f"{weight!r} has another role; put row weights in their own column")
        schema = with_weight(schema, weight)
    raw = open_rows([] if source is None else source, schema, config.n_jobs)
    specs = list(schema.columns.values())
    if may_be_empty and not any(chunk.n_rows for chunk in raw.chunks(specs)):
        return _Reading(schema, LocalLog.of([]), [], [])
    reader = LocalReader(raw)
    reader.read(specs, old.target.column)
    if not force and not set(reader.digests).isdisjoint(old.training["digests"]):
        raise InputError(f"the model has learnt from {raw.origin} already; --force learns it again")
    log = reader.labelled(old.target, schema.weight)
    present = next(iter(log)).table.columns
    if schema.weight is not None and schema.weight not in present:
        raise InputError(
            f"{raw.origin} lacks the weight column {schema.weight!r}; "
            "add it, or name another with --weight"
        )
    ids = [catalog.id_column for catalog in old.catalogs]
    stored = [name for catalog in old.catalogs for name in catalog.table.columns]
    require(dict.fromkeys([*ids, *schema.features]), [*present, *stored])
    return _Reading(schema, log, reader.digests, present)


def _prepare(
    old: Model, reading: _Reading, sides: dict[str, Source]
) -> tuple[PreparedLog, LocalLog]:
    schema, log, digests, stored = reading
    if not all(name in next(iter(log)).table for name in schema.request):
        schema = replace(schema, request=[])
    tables, catalogs = {role: read_fresh(old, role, side) for role, side in sides.items()}, {}
    for role, catalog in old.catalogs_by_role.items():
        roles = {role: catalog.id_column} | ({"time": schema.time} if schema.time else {})
        own = [name for name in catalog.table.columns if name in stored]
        catalogs[role] = catalog_from_log(
            log, role, roles, own, tables.get(role), schema.columns, catalog
        )
    log = cast(LocalLog, with_catalogs(log, catalogs, schema.features))
    return PreparedLog(schema, old.target, log, catalogs, digests), log


def _with_sides(old: Model, sides: dict[str, Source]) -> Model:
    """The model with fresh side tables, and no rows to learn."""
    catalogs = {}
    for role, side in sides.items():
        table, catalog = read_fresh(old, role, side), old.catalogs_by_role[role]
        nothing = LatestRows(table.take(none := np.arange(0)).compacted(), np.zeros(0), none)
        catalogs[role] = build_catalog(
            catalog.id_column, nothing, table, old.schema.columns, catalog
        )
    report = {name: value for name, value in old.training.items() if name != "before"}
    report |= {"new_features": 0, "dropped_features": 0}
    return replace(with_revised(old, catalogs), training=report)


def _carried_weights(old: Model, encoding: Encoding, sources: Positions) -> Weights:
    """A new value starts from the out-of-vocabulary feature, which has stood for it so far."""
    fields = encoding.feature_fields
    if isinstance(old.encoding, TableEncoding):
        sources = np.where(sources == ABSENT, old.encoding.starts[fields], sources)
    return old.weights.take(sources, fields)


def _guessed_counts(old: Model, kind: type[Objective]) -> Arrays:
    """Features' counts and ages, for a model that was saved for serving and so has none.

    The catalogues know each id's rows. Any other field's are shared evenly by its features.
    """
    fields = old.encoding.feature_fields
    counts = old.training["rows"] / np.bincount(fields)[fields]
    for catalog in old.catalogs:
        if (features := id_features(old.encoding, catalog)) is not None:
            own = fields == fields[features[0]]
            counts[own] = np.bincount(features, catalog.log_counts, len(fields))[own]
    for number, field in enumerate(getattr(old.encoding, "fields", ())):
        counts[fields == number] *= field.usual_entries
    counts *= kind.examples_per_row
    return {
        "feature_counts": counts.astype(np.float32),
        "feature_ages": np.zeros(len(fields), np.int32),
    }


def _carried_state(state: Arrays, sources: Positions) -> Arrays:
    carried = take_state(state, sources)
    if "feature_scales" in carried:
        carried["feature_scales"][sources == ABSENT] = 1
    return carried
