"""Scores rows with SavedModels, as a client that has TensorFlow and no linrank would.

Reads a JSON list of [folder, signature, rows] from stdin, and prints a list of scores for each.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

NULLS = {"string": "", "float64": np.nan, "int64": np.iinfo(np.int64).min}


def tensor(cells, dtype, shape):
    if shape[-1] is not None:
        return tf.constant([cell or [np.nan] * shape[-1] for cell in cells], dtype)
    if len(shape) == 2:
        return tf.ragged.constant(cells, dtype, ragged_rank=1).to_tensor()
    return tf.constant([NULLS[dtype] if cell is None else cell for cell in cells], dtype)


def score(folder, signature, rows):
    description = json.loads(Path(folder, "assets.extra", "linrank.json").read_text("utf-8"))
    feed = {
        name: tensor([row[each["column"]] for row in rows], each["dtype"], each["shape"])
        for name, each in description["signatures"][signature].items()
    }
    model = tf.saved_model.load(folder)
    scores = model.signatures[signature](**feed)["score"].numpy()
    # TensorFlow Serving loads a model into a session, and feeds it by the signature's names.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        served = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def[signature]
        by_tensor = {served.inputs[name].name: each.numpy() for name, each in feed.items()}
        np.testing.assert_allclose(
            session.run(served.outputs["score"].name, by_tensor), scores, 1e-6
        )
    return scores.tolist()


if __name__ == "__main__":
    sys.modules["linrank"] = None  # Importing it now fails.
    print(json.dumps([score(*job) for job in json.load(sys.stdin)]))
