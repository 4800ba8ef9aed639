import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from linrank import FeatureEncoder

TABLE = pd.DataFrame({"city": ["Oslo", "Rome"] * 20, "age": np.arange(40) // 20 + 30.5})


@parametrize_with_checks([FeatureEncoder()])
def test_scikit_learn_check(estimator, check):
    check(estimator)


def test_in_a_pipeline():
    pipeline = make_pipeline(FeatureEncoder(cross=[("city", "age")]), LogisticRegression())
    either = (TABLE.city == "Oslo") ^ (TABLE.age > 31)
    assert cross_val_score(pipeline, TABLE, either, cv=[(range(0, 40, 3), range(40))]) == [1]


def test_arrays_go_by_position():
    encoder = FeatureEncoder().fit(TABLE)
    expected = encoder.transform(TABLE).toarray()
    assert encoder.feature_names_in_.tolist() == ["city", "age"]
    for rows in TABLE.to_numpy(), TABLE.to_numpy().tolist():
        np.testing.assert_array_equal(encoder.transform(rows).toarray(), expected)
        np.testing.assert_array_equal(clone(encoder).fit_transform(rows).toarray(), expected)
    assert clone(encoder).fit(TABLE.to_numpy()).kinds_ == {"x0": "category", "x1": "number"}


def test_pickling_and_names():
    columns = make_column_transformer((FeatureEncoder(), ["city"]), sparse_threshold=0).fit(TABLE)
    columns = pickle.loads(pickle.dumps(columns))
    row = columns.transform(TABLE[1:2])[0]
    assert "Rome" in columns.get_feature_names_out()[row.argmax()]


def test_a_missing_column_is_named():
    with pytest.raises(ValueError, match="age"):
        FeatureEncoder().fit(TABLE).transform(TABLE[["city"]])
