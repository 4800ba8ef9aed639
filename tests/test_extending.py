"""A column type and a loss that are defined here alone train, save and rank like any other."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linrank
from linrank import FMClassifier, InputError, Ranker
from linrank.features.columns import Numbers
from linrank.features.types.base import COLUMN_TYPES, ColumnType, Field
from linrank.kernels.jit import implements
from linrank.kernels.losses import to_residuals
from linrank.storage import stored
from linrank.training.objectives.pointwise import OBJECTIVES, Objective


@stored("colour field")
@dataclass(frozen=True)
class ColourField(Field):
    """The strongest of red, green and blue."""

    column: str
    size = 4

    def encode(self, column):
        return np.nan_to_num(column.values + 1).astype(np.int32)

    def describe(self, index):
        return ["none", "red", "green", "blue"][index]


class Hinge(NamedTuple):
    """max(0, 1 − yz), for y of ±1."""

    outputs: int = 1


@implements(to_residuals, Hinge)
def _hinge(loss, scores, label):
    sign = 2 * label - 1
    scores[0] = -sign if sign * scores[0] < 1 else 0


@pytest.fixture
def extended():
    class ColourType(ColumnType):
        kind = "colour"

        def detect(self, sample):
            is_colour = sample.text is not None and sample.text.str.contains("^#.{6}$").all()
            return "hexadecimal" if is_colour else None

        def parse(self, series, spec):
            strongest = [np.argmax([*bytes.fromhex(c[1:])]) if c else np.nan for c in series]
            return Numbers(np.array(strongest, float))

        def fields(self, spec, tally, options):
            return [ColourField(spec.name)]

    class HingeObjective(Objective):
        name, loss = "hinge", Hinge()

    yield
    del COLUMN_TYPES[ColourType.kind], OBJECTIVES[HingeObjective.name]


def test_a_new_column_type_and_loss_train_and_rank(extended, tmp_path):
    random = np.random.default_rng(0)
    colours = random.integers(256, size=(300, 3))
    items = {"item": range(300), "colour": [f"#{bytes(each.tolist()).hex()}" for each in colours]}
    user, item = random.integers(12, size=9000), random.integers(300, size=9000)
    log = {"user": user, "item": item, "click": colours.argmax(axis=1)[item] == user % 3}
    roles = {"label": "click", "user": "user", "item": "item"}
    Ranker("fm", **roles, loss="hinge", pair_rates=False).fit(log, items=items).save(
        tmp_path / "model"
    )

    ranker = linrank.load(tmp_path / "model").update({n: v[:500] for n, v in log.items()})
    kinds = {column["name"]: column["kind"] for column in ranker.inspect()["columns"]}
    assert (kinds["colour"], ranker.report["loss"]) == ("colour", "hinge")
    new = [
        {"item": f"new {n}", "colour": c} for n, c in enumerate(["#e01020", "#10e020", "#1020e0"])
    ]
    assert [ranker.rank(user, new)[0].item for user in range(3)] == ["new 0", "new 1", "new 2"]
    (terms,) = ranker.explain({"user": 0, **new[0]})
    assert "colour=red" in [each["name"] for each in terms["contributions"]]
    # Log loss would push separable rows' scores on and on. This loss lets them rest just past ±1.
    margins = np.abs([each["score"] for each in ranker.explain(log, top=1, first=500)])
    assert_allclose(np.median(margins), 1.2, atol=0.3)


def test_a_message_names_an_option_as_its_caller_does(linrank_command):
    log = {"x": [1, 2] * 30, "y": ["a", "b"] * 30}
    with pytest.raises(InputError, match="say with `positive` which"):
        Ranker(label="y").fit(log)
    with pytest.raises(InputError, match=r"^max_iter is 0"):
        FMClassifier(max_iter=0).fit(np.eye(2), [0, 1])
    with pytest.raises(InputError, match=r"^learning_rate is -1"):
        Ranker(learning_rate=-1)
    words = "train", "log.csv", "-o", "m", "--learning-rate", -1
    assert "error: --learning-rate is -1" in linrank_command(*words, fails=True).err
