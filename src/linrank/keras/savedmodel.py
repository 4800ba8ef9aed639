"""A model as a SavedModel of stock ops, which takes raw columns and gives ``score``."""

import json
import keyword
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from linrank.files import PathLike
from linrank.folders import adding_to
from linrank.keras.equations import Tensor
from linrank.keras.scorer import Scorer
from linrank.model.encoding import IndexEncoding
from linrank.model.model import Model
from linrank.ranker.ranker import Ranker

# A server takes a folder with the last of these for a whole model.
_ENTRIES = "variables", "assets", "assets.extra", "fingerprint.pb", "saved_model.pb"
_DESCRIPTION = "assets.extra/linrank.json"


class _Input(NamedTuple):
    column: str
    dtype: str
    shape: list[None]


_FORMS: dict[str, tuple[str, list[None]]] = {
    "category": ("string", [None]),
    "number": ("float64", [None]),
    "time": ("int64", [None]),
    "tags": ("string", [None, None]),
}


def export_savedmodel(ranker: Ranker, folder: PathLike) -> dict[str, Any]:
    """Write a SavedModel, and return its description, which is also in ``assets.extra``.

    The signature ``serving_default`` takes every column that the model uses. If the model stores
    columns per user or item, ``by_id`` looks those up, and takes the ids and the rest.
    """
    model = ranker.model
    signatures = _signatures(model)
    description = {
        "model": model.weights.kind,
        "task": model.target.task,
        "classes": model.target.classes if model.target.task == "multiclass" else None,
        "signatures": {
            signature: {name: each._asdict() for name, each in inputs.items()}
            for signature, inputs in signatures.items()
        },
    }
    with adding_to(folder, _ENTRIES) as draft, tf.device("CPU"):
        scorer = Scorer(model)
        traced = {name: _trace(scorer, inputs) for name, inputs in signatures.items()}
        try:
            tf.saved_model.save(scorer, str(draft), traced)
        except tf.errors.OpError as error:
            raise OSError(error.message.rpartition("; ")[2].partition(" [Op:")[0]) from error
        (draft / _DESCRIPTION).parent.mkdir()
        text = json.dumps(description, indent=2, ensure_ascii=False)
        (draft / _DESCRIPTION).write_text(text + "\n", "utf-8")
    return description


def _trace(scorer: Scorer, inputs: dict[str, _Input]) -> Any:
    def score(**given: Tensor) -> dict[str, Tensor]:
        return {"score": scorer({inputs[name].column: each for name, each in given.items()})}

    specs = {name: tf.TensorSpec(each.shape, each.dtype, name) for name, each in inputs.items()}
    return tf.function(score, autograph=False).get_concrete_function(**specs)


def _signatures(model: Model) -> dict[str, dict[str, _Input]]:
    """Each signature's inputs, by name."""
    if isinstance(model.encoding, IndexEncoding):
        dtypes = {"indices": "int64", "values": "float32"}
        dtypes |= {"fields": "int64"} if model.encoding.with_fields else {}
        return {
            "serving_default": {n: _Input(n, dtype, [None, None]) for n, dtype in dtypes.items()}
        }
    features = model.schema.features
    stored = {
        name: catalog.id_column
        for catalog in model.catalogs
        for name in catalog.table.select(features).columns
    }
    names = _input_names(list(dict.fromkeys([*features, *stored.values()])))
    taken = {"serving_default": features}
    if stored:
        taken["by_id"] = [name for name in names if name not in stored]
    return {
        signature: {names[c]: _Input(c, *_FORMS[model.schema.columns[c].kind]) for c in columns}
        for signature, columns in taken.items()
    }


def _input_names(columns: Sequence[str]) -> dict[str, str]:
    """A name for each column that TensorFlow accepts: its own, wherever it can be.

    Names must differ by more than their letter case.
    """
    names: dict[str, str] = {}
    used = set()
    for column in sorted(columns, key=lambda column: not _is_usable(column)):
        stem = column if _is_usable(column) else "_".join(re.findall(r"[A-Za-z0-9]+", column))
        name = stem = stem if _is_usable(stem) else f"column_{stem}".rstrip("_")
        count = 1
        while name.lower() in used:
            count += 1
            name = f"{stem}_{count}"
        used.add(name.lower())
        names[column] = name
    return {column: names[column] for column in columns}


def _is_usable(name: str) -> bool:
    is_reserved = keyword.iskeyword(name.lower()) or name == "self"
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not is_reserved
