"""What a model is made of, as plain data."""

import math
from typing import Any

import numpy as np

from linrank.errors import check_range
from linrank.features.encoding import TableEncoding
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
        "strongest": _strongest(model, top),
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
    if model.training.get("loss") == "listwise":
        line += ", on a listwise loss"
    return f"{line}. Its scores only order items." if model.positives_only else f"{line}."


def describe_columns(model: Model) -> list[dict[str, Any]]:
    """Each column's kind and why, how many features it gives, and whose it is remembered as."""
    encoding, schema = model.encoding, model.schema
    sizes = dict.fromkeys(schema.features, encoding.n_features)
    crosses = []
    if isinstance(encoding, TableEncoding):
        sizes = dict.fromkeys(schema.features, 0)
        for field in encoding.fields:
            if field.parents:
                crosses.append(_entry(field.name, "cross", "as asked", field.size))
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


def _strongest(model: Model, top: int) -> list[dict[str, Any]]:
    linear, task = model.weights.linear, model.target.task
    entries = []
    for position in np.argsort(-np.abs(linear), axis=None, kind="stable")[:top]:
        feature, output = divmod(int(position), linear.shape[1])
        weight = float(linear[feature, output])
        entry: dict[str, Any] = {"feature": model.encoding.feature_name(feature), "weight": weight}
        if task == "multiclass":
            entry["class"] = model.target.classes[output]
        if task != "regression" and not model.positives_only:
            entry["odds_ratio"] = math.exp(min(weight, 700))
        entries.append(entry)
    return entries
