"""The classic route: svmlight files, logistic regression, and then a factorization machine.

    python examples/classic.py TRAIN TEST

It was a script for scikit-learn and fastFM. Only the import of the two models is linrank's.
"""

import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
from sklearn.datasets import load_svmlight_files
from sklearn.metrics import accuracy_score, f1_score, recall_score, roc_auc_score

from linrank import LogisticRegression, als


def report(name, labels, scores, decisions):
    print(
        f"{name}: AUC {roc_auc_score(labels, scores):.4f}, "
        f"accuracy {accuracy_score(labels, decisions):.4f}, "
        f"recall {recall_score(labels, decisions):.4f}, F1 {f1_score(labels, decisions):.4f}"
    )


def main(train_path, test_path):
    # Loaded together, the files get the same number of columns.
    X_train, y_train, X_test, y_test = load_svmlight_files([train_path, test_path])
    y_train, y_test = y_train > 0, y_test > 0
    parts = {"train": (X_train, y_train), "test": (X_test, y_test)}

    lr = LogisticRegression(penalty="l2", C=1000, solver="lbfgs", max_iter=500)
    lr.fit(X_train, y_train)
    for name, (X, y) in parts.items():
        report(f"LR {name}", y, lr.predict_proba(X)[:, 1], lr.predict(X))
    print("First weights:", lr.coef_[0, :5].round(4))
    print("Intercept:", lr.intercept_.round(4))
    print(f"Zero weights: {np.mean(lr.coef_ == 0):.1%}")

    with tempfile.TemporaryDirectory() as folder:
        joblib.dump(lr, Path(folder) / "lr.joblib")
        reloaded = joblib.load(Path(folder) / "lr.joblib")
    report("LR reloaded", y_test, reloaded.predict_proba(X_test)[:, 1], reloaded.predict(X_test))

    fm = als.FMRegression(n_iter=1000, init_stdev=0.1, rank=10, l2_reg_w=0.0, l2_reg_V=0.0)
    fm.fit(X_train, y_train)
    for name, (X, y) in parts.items():
        scores = fm.predict(X)
        report(f"FM {name}", y, scores, scores > 0.5)


if __name__ == "__main__":
    main(*sys.argv[1:])
