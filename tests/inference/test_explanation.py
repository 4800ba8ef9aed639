import json
from itertools import combinations_with_replacement

import numpy as np
import pytest
import reference

from linrank import Ranker
from linrank.features.types import table_of
from linrank.inference.explanation import influence

TAGS = ["x", "y", "z", "w"]


def records(n_rows=600, seed=0):
    """``click`` follows whether a and b agree, ``amount`` follows c, and d is noise."""
    random = np.random.default_rng(seed)
    return [
        {
            **{name: f"{name}{value}" for name, value in zip("abcd", row, strict=True)},
            "tags": list(random.choice(TAGS, random.integers(1, 4), replace=False)),
            "click": int(row[0] == row[1]),
            "amount": 3.0 * row[2] + random.normal(),
            "size": ["small", "medium", "large"][row[0] + row[2]],
        }
        for row in random.integers(2, size=(n_rows, 4))
    ]


def fitted(kind, label, **options):
    others = {"click", "amount", "size"} - {label}
    options = {"solver": "sgd", "epochs": 20, "init_stdev": 0.2, "holdout": 0} | options
    return Ranker(kind, label=label, ignore=list(others), **options).fit(records())


@pytest.mark.parametrize(
    ("kind", "label"),
    [("lr", "click"), ("fm", "click"), ("ffm", "click"), ("fm", "amount"), ("fm", "size")],
)
def test_each_term_is_what_the_equation_says(kind, label):
    ranker, rows = fitted(kind, label, cross=["a,tags"]), records(8, seed=1)
    model = ranker.model
    encoding, names = model.encoding, model.encoding.field_names
    encoded = model.encode(model.table_of(rows, model.schema.features))
    matrix = np.zeros((len(rows), encoding.n_features))
    matrix[encoded.row_numbers(), encoded.features] = encoded.dense_values()
    bias, linear, vectors = reference.parts(model.weights)
    predicted = ranker.predict(rows).reshape(len(rows), -1)

    for x, chances, found in zip(matrix, predicted, ranker.explain(rows), strict=True):
        output = chances.argmax()
        own = None if vectors is None else vectors[output]

        def pairs(*fields, x=x, own=own):
            kept = x * np.isin(encoding.feature_fields, fields)
            return reference.score(kept, 0, 0 * x, own, model.weights.fields)

        expected = {"intercept": bias[output]}
        expected |= {encoding.feature_name(i): x[i] * linear[output, i] for i in np.flatnonzero(x)}
        for f, g in combinations_with_replacement(range(len(names)), 2):
            if value := pairs(f) if f == g else pairs(f, g) - pairs(f) - pairs(g):
                expected[f"{names[f]} × {names[g]}"] = value
        values = {each["name"]: each["value"] for each in found["contributions"]}
        assert values == pytest.approx(expected, abs=1e-5)
        assert sum(values.values()) == pytest.approx(found["score"], abs=1e-12)
        whole = reference.score(x, bias[output], linear[output], own, model.weights.fields)
        assert found["score"] == pytest.approx(whole, abs=1e-5)
        assert found["prediction"] == pytest.approx(chances[output])
        assert found.get("class") == (model.target.classes[output] if label == "size" else None)


def test_terms_beyond_the_top_are_added_into_one():
    ranker, row = fitted("fm", "click"), records(1)[0]
    (whole,), (cut,) = ranker.explain(row), ranker.explain(row, top=2)
    assert [each["kind"] for each in cut["contributions"]][::3] == ["intercept", "rest"]
    assert cut["contributions"][:3] == whole["contributions"][:3]
    assert cut["contributions"][1]["name"] == "a × b"
    assert cut["score"] == pytest.approx(whole["score"], abs=1e-12)


def sample_of(model):
    return table_of(records(), [model.schema.columns[name] for name in model.schema.features])


@pytest.mark.parametrize("kind", ["fm", "ffm"])
def test_influence_finds_the_planted_pair(kind):
    model = fitted(kind, "click").model
    fields, pairs = influence(model, sample_of(model))
    assert min(fields[:2]) > 3 * max(fields[2:])
    assert pairs[0, 1] == pairs[1, 0] > 3 * pairs[2:].max()


def test_a_field_that_acts_alone_has_no_interactions():
    model = fitted("fm", "amount").model
    model.weights.factors[model.encoding.feature_fields != 2] = 0.5  # The same for every value.
    table = sample_of(model)
    fields, pairs = influence(model, table)
    assert pairs[2, :4].max() < 1e-4
    assert fields[2] > 1


def test_the_command_explains_a_libsvm_file(linrank_command, tmp_path):
    lines = [f"{n % 2} {1 + n % 2}:0.5 {3 + n % 3}:2" for n in range(60)]
    (tmp_path / "rows.svm").write_text("\n".join([*lines, "1"]))
    linrank_command("train", "rows.svm", "-o", "model", "--solver", "sgd")
    scores = np.array(linrank_command("predict", "model", "rows.svm").out.split()[1:], float)
    found = json.loads(linrank_command("explain", "model", "rows.svm", "--json").out)
    sums = np.array([sum(term["value"] for term in row["contributions"]) for row in found])
    assert 1 / (1 + np.exp(-sums)) == pytest.approx(scores, abs=1e-5)
    shown = linrank_command("explain", "model", "rows.svm")
    assert shown.out.count("intercept") == 5
    assert "--first" in shown.err
    assert "first" in linrank_command("explain", "model", "rows.svm", "--first", 0, fails=True).err
