"""What a model is made of, as plain data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from linrank.errors import check_range
from linrank.features.encoding import TableEncoding, id_features
from linrank.kernels.rows import Positions
from linrank.models.model import Model


def describe(model: Model, top: int) -> dict[str, Any]:
    check_range("top", top, 0, whole=True)
    weights, target = model.weights, model.target
    intercepts = weights.bias.tolist()
    return {
        "model": weights.kind,
        "task": target.task,
        "label": target.column or None,
        "classes": target.classes,
        "positives_only": model.positives_only,
        "history": model.history is not None,
        "request": model.schema.request,
        "rank": weights.rank,
        "features": weights.n_features,
        "weight_bytes": weights.n_bytes,
        "intercept": intercepts if target.task == "multiclass" else intercepts[0],
        "zero_share": float(np.mean(weights.linear == 0)),
        "importance": model.training.get("importance"),
        "items": _strongest_items(model, top),
        "strongest": _strongest(model, _features_without_ids(model), top),
        "columns": describe_columns(model),
        "training": model.training,
    }


def summary_line(model: Model) -> str:
    """The model, what it predicts, and how it was trained, in a sentence."""
    weights, target, settings = model.weights, model.target, model.training.get("settings")
    outcome = target.column
    if model.positives_only:
        outcome = "positives only"
    elif target.threshold is not None:
        outcome += f" ≥ {target.threshold:g}"
    elif target.task == "binary":
        outcome += f" = {' or '.join(target.positives or target.classes[1:])}"
    elif target.task == "multiclass":
        outcome += f" ({len(target.classes)} classes)"
    rank = f" of rank {weights.rank}" if weights.rank else ""
    line = f"{weights.kind.upper()}{rank} for {outcome}"
    if model.history is not None:
        line += ", with history"
    if fallback := model.training.get("fallback"):
        line += f", set to the {fallback} baseline"
    if "trained_in" in model.training:
        line += f", trained in {model.training['trained_in']}"
    elif settings:
        line += f", learnt from {model.training['rows']:,} rows by the {settings['solver']} solver"
        if updates := model.training.get("updates"):
            line += f" and {updates:,} update{'' if updates == 1 else 's'}"
        elif settings["solver"] in ("sgd", "mcmc"):  # For the others, epochs are only a limit.
            line += f" in {settings['epochs']} pass{'' if settings['epochs'] == 1 else 'es'}"
    if not model.positives_only:
        loss = model.training.get("loss", "pointwise")
        return f"{line}." if loss == "pointwise" else f"{line}, on a {loss} loss."
    seen = (
        "keep seen items, as users take them again" if model.keeps_seen else "leave out seen items"
    )
    return f"{line}. Its scores only order items, and its lists {seen}."


def describe_columns(model: Model) -> list[dict[str, Any]]:
    """Each column's kind and why, how many features it gives, and whose it is remembered as."""
    encoding, schema = model.encoding, model.schema
    sizes = dict.fromkeys(schema.features, encoding.n_features)
    crosses = []
    if isinstance(encoding, TableEncoding):
        sizes = dict.fromkeys(schema.features, 0)
        for field in encoding.fields:
            if field.parents:
                crosses.append(_entry(field.name, *field.origin, field.size))
            elif field.column not in sizes:
                crosses.append(_entry(field.name, "history", f"from {schema.time}", field.size))
            else:
                sizes[field.column] += field.size
    holders = {"user": model.users, "item": model.items}
    stored = {name: role for role, held in holders.items() if held for name in held.table.columns}
    columns = [
        _entry(name, spec.kind, spec.reason, sizes.get(name, 0), stored.get(name))
        for name, spec in schema.columns.items()
        if name != schema.label
    ]
    return columns + crosses


def _entry(
    name: str, kind: str, reason: str, features: int, per: str | None = None
) -> dict[str, Any]:
    return {"name": name, "kind": kind, "reason": reason, "features": features, "stored_per": per}


def weight_table(entries: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    """A header and lines, for the strongest items or features."""
    header = [key.replace("_", " ") for key in entries[0]]
    return header, [[*each.values()] for each in entries]


def _strongest_items(model: Model, top: int) -> list[dict[str, Any]]:
    """Each has its id, and a ``name`` if the model keeps a column to show."""
    items = model.items
    if items is None or (features := id_features(model.encoding, items)) is None:
        return []
    rows = np.flatnonzero(features != features[items.unknown])
    shown = [name for name in items.table.columns if model.schema.columns[name].is_shown]
    return [
        ({"name": items.table[shown[0]].cell(rows[place])} if shown else {})
        | {"item": items.ids[rows[place]], **entry}
        for place, entry in _largest_weights(model, features[rows], top)
    ]


def _strongest(model: Model, features: Positions, top: int) -> list[dict[str, Any]]:
    return [
        {"feature": model.encoding.feature_name(features[place]), **entry}
        for place, entry in _largest_weights(model, features, top)
    ]


def _largest_weights(model: Model, features: Any, top: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Places among these features, and their weights. A weight of 0 is never one of them."""
    linear, task = model.weights.linear[features], model.target.task
    for position in np.argsort(-np.abs(linear), axis=None, kind="stable")[:top]:
        place, output = divmod(int(position), linear.shape[1])
        if not (weight := float(linear[place, output])):
            return
        entry: dict[str, Any] = {"weight": weight}
        if task == "multiclass":
            entry["class"] = model.target.classes[output]
        if task != "regression" and not model.positives_only:
            entry["odds_ratio"] = math.exp(min(weight, 700))
        yield place, entry


def _features_without_ids(model: Model) -> Positions:
    """Ids would crowd out the rest. Users' also tell who is in the log, even in a cross."""
    encoding, schema = model.encoding, model.schema
    if not isinstance(encoding, TableEncoding):
        return np.arange(encoding.n_features)
    is_id = [
        name == schema.item or schema.user in encoding.columns_of(number)
        for number, name in enumerate(encoding.field_names)
    ]
    return np.flatnonzero(~np.array(is_id)[encoding.feature_fields])
