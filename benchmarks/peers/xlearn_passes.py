"""xLearn on libffm files: MODEL TRAIN TEST THREADS EPOCHS RANK. Its own log times each pass."""

import sys

import xlearn

kind, train, test, threads, epochs, rank = sys.argv[1:]
model = {"lr": xlearn.create_linear, "fm": xlearn.create_fm, "ffm": xlearn.create_ffm}[kind]()
model.setTrain(train)
if test != "-":
    model.setValidate(test)
model.disableNorm()  # Its row normalisation takes FM down to LR's accuracy.
model.disableEarlyStop()
options = {"lr": 0.05, "init": 0.1, "lambda": 0.002, "k": int(rank), "epoch": int(epochs)}
model.fit({"task": "binary", "metric": "auc", "nthread": int(threads), **options}, f"{train}.model")
