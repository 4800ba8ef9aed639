"""The usual way from a CSV file to a saved FM: CSV THREADS PEER.

pandas reads, ``OneHotEncoder`` encodes, and xLearn or modern-fm makes two passes.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder

path, threads, peer = sys.argv[1], int(sys.argv[2]), sys.argv[3]
frame = pd.read_csv(path)
labels = frame.pop("click").to_numpy()
encoder = OneHotEncoder(handle_unknown="ignore", dtype=np.float32)
matrix = encoder.fit_transform(frame)
Path(f"{path}.encoder").write_bytes(pickle.dumps(encoder))

if peer == "xlearn":
    import xlearn
    from sklearn.datasets import dump_svmlight_file

    dump_svmlight_file(matrix, labels, f"{path}.svm")  # In memory, it takes only dense arrays.
    model = xlearn.create_fm()
    model.setTrain(f"{path}.svm")
    model.disableNorm()
    options = {"lr": 0.05, "init": 0.1, "lambda": 0.002, "k": 16, "epoch": 2, "nthread": threads}
    model.fit({"task": "binary", **options}, f"{path}.model")
else:
    from modern_fm import FMClassifier

    model = FMClassifier(n_factors=16, max_iter=2, n_jobs=threads).fit(matrix, labels)
    Path(f"{path}.model").write_bytes(pickle.dumps(model))
