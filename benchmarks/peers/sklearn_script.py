"""Logistic regression on a libsvm file, as a scikit-learn script does it: TRAIN MODEL."""

import sys

import joblib
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

X, y = load_svmlight_file(sys.argv[1])
model = LogisticRegression().fit(X, y)
print(roc_auc_score(y, model.decision_function(X)))
joblib.dump(model, sys.argv[2])
