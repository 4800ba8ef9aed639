"""``parse_text.py PEER FILE THREADS``: how long a peer takes to read libsvm or libffm text."""

import json
import sys
import time

peer, path, threads = sys.argv[1], sys.argv[2], int(sys.argv[3])

if peer == "xLearn":
    # It has no call that only reads, so the suite takes the time from this run's log.
    import xlearn

    model = xlearn.create_linear()
    model.setTrain(path)
    model.setQuiet()
    model.fit({"task": "binary", "epoch": 1, "nthread": threads}, f"{path}.model")
    sys.exit()

if peer == "Snap ML":
    from snapml.io import load_svmlight_file
else:
    from sklearn.datasets import load_svmlight_file

started = time.perf_counter()
matrix, _ = load_svmlight_file(path)
print(json.dumps({"seconds": time.perf_counter() - started, "rows": matrix.shape[0]}))
