"""Going on from a trained model with a new log."""

import time
from collections.abc import Container
from dataclasses import asdict, replace

import numpy as np

from linrank.errors import InputError
from linrank.kernels.keys import ABSENT
from linrank.kernels.rows import Positions
from linrank.model.catalog import Catalog
from linrank.model.columns import Table
from linrank.model.encoding import TableEncoding
from linrank.model.model import Model, require
from linrank.model.schema import Schema
from linrank.model.seen import RowPairs
from linrank.model.storage import Arrays
from linrank.model.weights import Weights, take_rows
from linrank.progress import log as remarks
from linrank.ranker.inputs import open_rows, with_weight
from linrank.ranker.intake import Intake
from linrank.ranker.learning import Course
from linrank.ranker.logs import LabelledRows, Log
from linrank.ranker.options import Options
from linrank.ranker.partial import id_features
from linrank.ranker.positives import PositivesCourse
from linrank.ranker.preparation import PreparedLog
from linrank.ranker.remembering import joined, read_side, remember, seen_items
from linrank.ranker.scoring import Scored, score_rows
from linrank.solvers import Fit, Settings
from linrank.solvers.contrast import NEGATIVES
from linrank.solvers.resuming import is_online, resumed
from linrank.tables.counting import Census
from linrank.tables.growing import Grown, grow
from linrank.tables.joining import open_side
from linrank.tables.sources import RawTable, Source, same_names

_MOST_DIGESTS = 100_000
_FEW_ROWS = 200  # Latent vectors from fewer are noise, which one pass cannot undo.
_FARTHEST_ODDS, _STANDARD_ERRORS = 2, 4


def update(
    old: Model, source: Source, sides: dict[str, Source], options: Options, force: bool
) -> Model:
    """``options`` holds what was asked for this update; what it leaves open is the old model's."""
    started = time.perf_counter()
    options = _inherited(old, options)
    prepared = _prepare(old, source, sides, options, force)
    n_jobs, device = options.settings.n_jobs, options.settings.device
    scored = score_rows(old, prepared.log, n_jobs, options.log.rate, device)
    if not force and isinstance(scored, Scored):
        _check_rate(old, scored)
    before = scored.summary()
    del scored

    state = old.optimizer_state
    if "feature_counts" not in state:
        state = _guessed_tallies(old) | state
    census = Census(old.schema, options.features, n_jobs)
    grown = grow(old.encoding, census, prepared.log.tables, state, state["feature_ages"])
    if old.weights.kind == "ffm" and grown.encoding.field_names != old.encoding.field_names:
        raise InputError("the new rows have fields that this FFM lacks; train a new model")
    start = Fit(
        _carried_weights(old, grown),
        Settings(**old.training["settings"]),
        state=_carried_state(state, grown.sources),
    )
    if prepared.schema.weight is not None and not is_online(start):
        prepared = replace(prepared, log=_with_mean_weight_of_one(prepared.log))
    kind = PositivesCourse if old.positives_only else Course
    course = kind.of(prepared, options, census, grown.encoding)
    model = _learn(course, start, old.training["rows"])

    n_new = int(np.count_nonzero(grown.sources == ABSENT))
    report = {
        "rows": old.training["rows"] + prepared.log.n_rows,
        "digests": [*old.training["digests"], *prepared.digests][-_MOST_DIGESTS:],
        "updates": old.training.get("updates", 0) + 1,
        "before": before,
        "new_features": n_new,
        "dropped_features": old.encoding.n_features + n_new - grown.encoding.n_features,
        "seconds": time.perf_counter() - started,
    }
    seen = seen_items(prepared.log, prepared.catalogs, _earlier_pairs(old, model))
    return replace(model, training=model.training | report, seen=seen)


def _learn(course: Course, start: Fit, old_rows: int) -> Model:
    """The model after the course's rows, with its features' counts and ages brought up to date."""
    counts, ages = start.state["feature_counts"], start.state["feature_ages"]
    asked, new_rows = course.options.settings, course.prepared.log.n_rows
    if start.weights.rank and old_rows < min(_FEW_ROWS, new_rows / 2) and not asked.epochs:
        remarks.info("The model had only %d rows, so it is fitted afresh.", old_rows)
        fresh = Settings(start.weights.kind, rank=start.weights.rank)
        model, _ = course.learn(
            replace(fresh, seed=asked.seed, n_jobs=asked.n_jobs, device=asked.device)
        )
        state = model.optimizer_state
    else:
        learnt = replace(start, weights=course.as_learnt(start.weights))
        learnt, settings = resumed(learnt, course.problem, asked, counts)
        model, _ = course.learn(settings, learnt)
        state = model.optimizer_state
        if not is_online(start):  # The next update derives its steps from the counts again.
            state = {name: array for name, array in state.items() if name not in learnt.state}
            model = replace(model, training=model.training | {"settings": asdict(start.settings)})
    tallies = {
        "feature_counts": counts + course.counts.astype(np.float32),
        "feature_ages": np.where(course.counts > 0, 0, ages + 1),
    }
    return replace(model, optimizer_state=state | tallies)


def _check_rate(old: Model, scored: Scored) -> None:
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
            is_far = (found - expected) ** 2 > variance / 2
        else:
            variance = max(expected * (1 - expected), found * (1 - found))
            odds = sorted([found * (1 - expected), expected * (1 - found)])
            is_far = odds[1] > _FARTHEST_ODDS * odds[0]
        noise = variance * (1 / rows + 1 / (old.training["rows"] * rows / n_rows))
        if is_far and (found - expected) ** 2 > _STANDARD_ERRORS**2 * noise:
            what = "mean label" if task == "regression" else "rate"
            of_class = f" of {old.target.classes[output]!r}" if task == "multiclass" else ""
            raise InputError(
                f"the new rows' {what}{of_class} is {found:.3g}, where the model predicts "
                f"{expected:.3g}; check their labels and --negative-rate, or give --force"
            )


def _with_mean_weight_of_one(log: Log) -> Log:
    """Steps are sized by features' counts of rows, so a usual row must weigh 1."""
    mean = sum(np.sum(rows.weights) for rows in log if rows.weights is not None) / log.n_rows

    def scaled(rows: LabelledRows) -> LabelledRows:
        return rows if rows.weights is None else replace(rows, weights=rows.weights / mean)

    return Log(log.n_rows, lambda: map(scaled, log))


def _inherited(old: Model, options: Options) -> Options:
    rate = options.log.negative_rate
    if rate is None and (rate := old.training["negative_rate"]) != 1:
        remarks.warning(f"Using the model's negative rate of {rate:g}; --negative-rate changes it.")
    limits = {name: old.training[name] for name in ("min_count", "max_values")}
    return replace(
        options,
        log=replace(options.log, negative_rate=rate),
        features=replace(options.features, **limits),
    )


def _prepare(
    old: Model, source: Source, sides: dict[str, Source], options: Options, force: bool
) -> PreparedLog:
    schema, weight = old.schema, options.log.weight
    if weight is not None:
        if weight in (schema.user, schema.item, schema.time):
            raise InputError(f"{weight!r} has another role; put row weights in their own column")
        schema = with_weight(schema, weight)
    by_role = {"user": old.users, "item": old.items}
    held = {role: catalog for role, catalog in by_role.items() if catalog is not None}
    for role in sides.keys() - held.keys():
        raise InputError(f"the model has no {role} column to join --{role}s on; train a new one")
    raw = open_rows(source, schema, options.settings.n_jobs)
    intake = Intake(raw, list(schema.columns.values()), old.target.column)
    if not force and not set(intake.digests).isdisjoint(old.training["digests"]):
        raise InputError(f"the model has learnt from {raw.origin} already; --force learns it again")
    log = intake.labelled(old.target, schema.weight)
    present = next(iter(log.tables)).columns
    if schema.weight is not None and schema.weight not in present:
        raise InputError(
            f"{raw.origin} lacks the weight column {schema.weight!r}; "
            "add it, or name another with --weight"
        )
    ids = [catalog.id_column for catalog in old.catalogs]
    stored = [name for catalog in old.catalogs for name in catalog.table.columns]
    require(dict.fromkeys([*ids, *schema.features]), [*present, *stored])
    catalogs = {
        role: _refreshed(schema, role, catalog, log, present, sides.get(role))
        for role, catalog in held.items()
    }
    log = joined(log, catalogs, schema.features)
    return PreparedLog(schema, old.target, log, catalogs, intake.digests)


def _refreshed(
    schema: Schema, role: str, catalog: Catalog, log: Log, present: Container[str], side: Source
) -> Catalog:
    table = (
        None
        if side is None
        else _read_fresh(schema, role, catalog, open_side(side, role, catalog.id_column))
    )
    roles = {role: catalog.id_column} | ({"time": schema.time} if schema.time else {})
    remembered = [name for name in catalog.table.columns if name in present]
    return remember(log, role, roles, remembered, table, schema.columns, catalog)


def _read_fresh(schema: Schema, role: str, catalog: Catalog, raw: RawTable) -> Table:
    """The columns of a side table that the catalogue stores."""
    specs = {}
    for stored in catalog.table.columns:
        spellings = same_names(stored, raw.names)
        # Training puts the role before a name that another table has too.
        if (plain := stored.removeprefix(f"{role}_")) not in catalog.table:
            spellings += same_names(plain, raw.names)
        if spellings:
            specs[spellings[0]] = schema.columns[stored]
    table = read_side(raw, schema.columns[catalog.id_column], specs)
    if not table.n_rows:
        raise InputError(f"{raw.origin} has no rows; give the {role}s, or drop --{role}s")
    return table


def _carried_weights(old: Model, grown: Grown) -> Weights:
    """A new value starts from its field's shared slot, which has stood for it so far."""
    sources, fields = grown.sources, grown.encoding.feature_fields
    if isinstance(old.encoding, TableEncoding):
        sources = np.where(sources == ABSENT, old.encoding.starts[fields], sources)
    return old.weights.take(sources, fields)


def _guessed_tallies(old: Model) -> Arrays:
    """For a model that was saved for serving.

    The catalogues know each id's rows. Any other field's are shared evenly by its features.
    """
    fields = old.encoding.feature_fields
    counts = old.training["rows"] / np.bincount(fields)[fields]
    for catalog in old.catalogs:
        if (features := id_features(old.encoding, catalog)) is not None:
            own = fields == fields[features[0]]
            counts[own] = np.bincount(features, catalog.log_counts, len(fields))[own]
    counts *= 1 + NEGATIVES * old.positives_only
    return {
        "feature_counts": counts.astype(np.float32),
        "feature_ages": np.zeros(len(fields), np.int32),
    }


def _carried_state(state: Arrays, sources: Positions) -> Arrays:
    """State whose name starts with ``feature_`` has a row for each feature."""
    carried = {
        name: take_rows(array, sources) if name.startswith("feature_") else array
        for name, array in state.items()
    }
    if "feature_scales" in carried:
        carried["feature_scales"][sources == ABSENT] = 1
    return carried


def _earlier_pairs(old: Model, new: Model) -> list[RowPairs]:
    """The items that users had before, as rows of the new catalogues."""
    if old.seen is None:
        return []
    user_rows, item_rows = (
        after.rows_of(before.with_ids[before.id_column])
        for before, after in zip(old.catalogs, new.catalogs, strict=True)
    )
    users, items = old.seen.pairs()
    return [(user_rows[users], item_rows[items])]
