"""Noticing what is likely to be a mistake in how a model was asked for."""

from collections.abc import Callable

import numpy as np

from linrank import defaults
from linrank.features.columns import Categories, Numbers
from linrank.features.encoding import TableEncoding
from linrank.features.target import LabelledRows
from linrank.features.types.category import CategoryField
from linrank.kernels.rows import Doubles
from linrank.models.model import Model

_ENOUGH_ROWS = 50
_ENOUGH_CHANGES = 10
_NEARLY_ALL = 0.95


def advise(model: Model, read_sample: Callable[[], LabelledRows], n_rows: int) -> list[str]:
    """A sentence for each likely mistake, judged on a sample of a training log of ``n_rows``."""
    encoding, schema = model.encoding, model.schema
    if not isinstance(encoding, TableEncoding):
        return []
    advice = []
    if _ignores_the_user(model, encoding):
        advice.append(
            "LR without a cross of a user's column with an item's gives every user the same order. "
            "Use --model fm, or add --cross."
        )
    if n_rows < _ENOUGH_ROWS:
        return advice
    sample = read_sample()
    sample = sample.take(np.random.default_rng(0).permutation(sample.table.n_rows))
    table, labels = sample.table, sample.labels
    fields = {field.column: field for field in encoding.fields if type(field) is CategoryField}
    for name in schema.features:
        column, has_role = table[name], name in (schema.user, schema.item, schema.position)
        if name in fields and _is_unique(column, fields[name], n_rows):
            remedy = "Check that it is the right column" if has_role else "Add it to --ignore"
            advice.append(f"Column {name!r} is unique per row, so it teaches nothing. {remedy}.")
        elif not has_role and _leaks(column, labels, model.target.task):
            advice.append(
                f"Column {name!r} all but equals the label, so the metrics may flatter the model. "
                "If it is not known before the outcome, add it to --ignore."
            )
        elif schema.columns[name].kind == "number" and _counts_rows(column, n_rows):
            advice.append(
                f"Column {name!r} is unique per row, as a row number is. Add it to --ignore."
            )
    return advice


def _ignores_the_user(model: Model, encoding: TableEncoding) -> bool:
    if (
        model.weights.rank
        or model.history
        or model.items is None
        or model.target.task == "multiclass"
    ):
        return False
    of_item = {model.items.id_column, *model.items.table.columns}
    crosses = [
        encoding.columns_of(number) for number, field in enumerate(encoding.fields) if field.parents
    ]
    return not any(columns & of_item and columns - of_item for columns in crosses)


def _is_unique(column: Categories, field: CategoryField, n_rows: int) -> bool:
    """Honest ids seldom repeat in a sample of a large log, so the field's full count has a say."""
    if np.count_nonzero(column.counts()) < _NEARLY_ALL * len(column.codes):
        return False
    uncommon = np.mean(field.encode(column) == 0)
    return bool(uncommon >= _NEARLY_ALL or field.size >= _NEARLY_ALL * n_rows)


def _counts_rows(column: Numbers, n_rows: int) -> bool:
    values = np.sort(column.values)
    if not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    return bool((steps >= 1).all() and not (steps % 1).any() and steps.sum() <= 2 * n_rows)


def _leaks(column: object, labels: Doubles, task: str) -> bool:
    """Whether rows that are neighbours by this column have far closer labels than random ones do.

    This is Chatterjee's (2021) coefficient: near 1 for any function of the column, and near 0
    for a column that is merely unique. The rows must be in random order.
    """
    if not isinstance(column, Categories | Numbers):
        return False
    # Codes follow the file's order, which may follow the label; keys do not.
    keys = column.values if isinstance(column, Numbers) else column.keys()

    def change(ordered: Doubles) -> float:
        steps = np.diff(ordered)
        return float(steps @ steps if task == "regression" else np.count_nonzero(steps))

    if np.count_nonzero(np.diff(labels)) < _ENOUGH_CHANGES:
        return False
    return 1 - change(labels[np.argsort(keys)]) / change(labels) >= defaults.LEAKING[task]
