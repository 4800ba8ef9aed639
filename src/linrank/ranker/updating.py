"""Going on from a trained model with a new log."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.kernels.keys import ABSENT
from linrank.kernels.rows import Positions
from linrank.model.catalog import Catalog
from linrank.model.encoding import TableEncoding
from linrank.model.model import Model, require
from linrank.model.seen import RowPairs
from linrank.model.storage import Arrays
from linrank.model.weights import Weights, take_rows
from linrank.progress import log as remarks
from linrank.ranker.inputs import open_rows, with_weight
from linrank.ranker.intake import Intake
from linrank.ranker.learning import Course
from linrank.ranker.logs import Log
from linrank.ranker.options import Options
from linrank.ranker.positives import PositivesCourse
from linrank.ranker.preparation import PreparedLog
from linrank.ranker.remembering import joined, read_side, remember, seen_items
from linrank.ranker.scoring import score_rows
from linrank.solvers import Fit, Settings
from linrank.solvers.resuming import resumed
from linrank.tables.counting import Census
from linrank.tables.growing import Grown, grow
from linrank.tables.sources import Source, open_table

_MOST_DIGESTS = 100_000


def update(
    old: Model, source: Source, sides: dict[str, Source], options: Options, force: bool
) -> Model:
    """``options`` holds what was asked for this update; what it leaves open is the old model's."""
    started = time.perf_counter()
    options = _inherited(old, options)
    prepared = _prepare(old, source, sides, options, force)
    rate, n_jobs = options.log.negative_rate or 1, options.settings.n_jobs
    before = score_rows(old, prepared.log, n_jobs, rate, options.settings.device).summary()

    state = old.optimizer_state
    ages = state.get("feature_ages", np.zeros(old.encoding.n_features, np.int32))
    census = Census(old.schema, options.features, n_jobs)
    grown = grow(old.encoding, census, prepared.log.tables, state, ages)
    if old.weights.kind == "ffm" and grown.encoding.field_names != old.encoding.field_names:
        raise InputError("the new rows have fields that this FFM lacks; train a new model")
    kind = PositivesCourse if old.positives_only else Course
    course = kind.of(prepared, options, census, grown.encoding)
    carried = _carried_state(old, grown.sources)
    start = Fit(_carried_weights(old, grown), Settings(**old.training["settings"]), state=carried)
    start, settings = resumed(start, course.problem, options.settings, carried["feature_counts"])
    model, _ = course.learn(settings, start)

    if start.state is not carried:
        # The next update derives its steps from the counts again.
        kept = {n: a for n, a in model.optimizer_state.items() if n not in start.state}
        training = model.training | {"settings": old.training["settings"]}
        model = replace(model, training=training, optimizer_state=kept)
    tallies = {
        "feature_counts": carried["feature_counts"] + course.counts.astype(np.float32),
        "feature_ages": np.where(course.counts > 0, 0, carried["feature_ages"] + 1),
    }
    report = {
        "rows": old.training["rows"] + prepared.log.n_rows,
        "digests": [*old.training["digests"], *prepared.digests][-_MOST_DIGESTS:],
        "updates": old.training.get("updates", 0) + 1,
        "before": before,
        "new_features": int(np.count_nonzero(grown.sources == ABSENT)),
        "dropped_features": old.encoding.n_features
        - int(np.count_nonzero(grown.sources != ABSENT)),
        "seconds": time.perf_counter() - started,
    }
    return replace(
        model,
        training=model.training | report,
        optimizer_state=model.optimizer_state | tallies,
        seen=seen_items(prepared.log, prepared.catalogs, _earlier_pairs(old, model)),
    )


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
    schema = old.schema
    if options.log.weight not in (None, schema.weight):
        schema = with_weight(schema, options.log.weight)
    raw = open_rows(source, schema, options.settings.n_jobs)
    intake = Intake(raw, list(schema.columns.values()), old.target.column)
    if not force and not set(intake.digests).isdisjoint(old.training["digests"]):
        raise InputError(f"the model has learnt from {raw.origin} already; --force learns it again")
    log = intake.labelled(old.target, schema.weight)
    present = next(iter(log.tables)).columns
    held = {"user": old.users, "item": old.items}
    for role in sides.keys() - {role for role, catalog in held.items() if catalog is not None}:
        raise InputError(f"the model has no {role} column to join --{role}s on; train a new one")
    stored = [name for catalog in old.catalogs for name in catalog.table.columns]
    needed = [*schema.features, *(catalog.id_column for catalog in old.catalogs), schema.weight]
    require(filter(None, needed), [*present, *stored])
    catalogs = {
        role: _refreshed(old, catalog, role, log, list(present), sides.get(role))
        for role, catalog in held.items()
        if catalog is not None
    }
    return PreparedLog(
        schema, old.target, joined(log, catalogs, schema.features), catalogs, intake.digests
    )


def _refreshed(
    old: Model, catalog: Catalog, role: str, log: Log, present: list[str], side: Source
) -> Catalog:
    specs, table = old.schema.columns, None
    if side is not None:
        raw = open_table(side)
        names = {name.casefold(): name for name in raw.names}
        found = {
            names[spelling.casefold()]: specs[stored]
            for stored in catalog.table.columns
            for spelling in (stored.removeprefix(f"{role}_"), stored)
            if spelling.casefold() in names
        }
        table = read_side(raw, specs[catalog.id_column], found)
    roles = {role: catalog.id_column} | ({"time": old.schema.time} if old.schema.time else {})
    remembered = [name for name in catalog.table.columns if name in present]
    return remember(log, role, roles, remembered, table, specs, catalog)


def _carried_weights(old: Model, grown: Grown) -> Weights:
    """A new value starts from its field's shared slot, which has stood for it so far."""
    sources, fields = grown.sources, grown.encoding.feature_fields
    if isinstance(old.encoding, TableEncoding):
        sources = np.where(sources == ABSENT, old.encoding.starts[fields], sources)
    return old.weights.take(sources, fields)


def _carried_state(old: Model, sources: Positions) -> Arrays:
    """State whose name starts with ``feature_`` has a row for each feature."""
    n_features, fields = old.encoding.n_features, old.encoding.feature_fields
    guesses: dict[str, Any] = {  # For a model that was saved for serving.
        "feature_counts": (old.training["rows"] / np.bincount(fields)[fields]).astype(np.float32),
        "feature_ages": np.zeros(n_features, np.int32),
    }
    state = {
        name: take_rows(array, sources) if name.startswith("feature_") else array
        for name, array in (guesses | old.optimizer_state).items()
    }
    if "feature_scales" in state:
        state["feature_scales"][sources == ABSENT] = 1
    return state


def _earlier_pairs(old: Model, new: Model) -> list[RowPairs]:
    """The items that users had before, as rows of the new catalogues."""
    if old.seen is None:
        return []
    moves = [
        b.rows_of(a.with_ids[a.id_column]) for a, b in zip(old.catalogs, new.catalogs, strict=True)
    ]
    users, items = old.seen.pairs()
    return [(moves[0][users], moves[1][items])]
