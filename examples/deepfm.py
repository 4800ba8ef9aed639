"""DeepFM (Guo et al., 2017): an MLP over a trained FM's vectors, added to the FM's score.

python examples/deepfm.py ratings.csv movies.csv        # MovieLens
"""

import sys

import keras
import polars as pl

import linrank
from linrank.keras import SparseAdagrad, dataset, inputs, to_layer


def deep_fm(ranker):
    """A Keras model that starts out with the ranker's predictions."""
    rows = inputs()
    scores, vectors = to_layer(ranker, return_vectors=True)(rows)
    hidden = keras.layers.Dense(64, "relu")(keras.layers.Flatten()(vectors))
    hidden = keras.layers.Dense(32, "relu")(hidden)
    deep = keras.layers.Dense(1, kernel_initializer="zeros")(hidden)
    model = keras.Model(rows, keras.layers.Activation("sigmoid")(scores + deep))
    model.compile(SparseAdagrad(0.01), "binary_crossentropy", steps_per_execution=32)
    return model


def main(ratings, movies):
    keras.utils.set_random_seed(0)
    log = pl.read_csv(ratings).drop("timestamp").sample(fraction=1, shuffle=True, seed=0)
    train, test = log[len(log) // 5 :], log[: len(log) // 5]
    ranker = linrank.Ranker(
        "fm", label="rating", threshold=4, user="userId", item="movieId", solver="sgd"
    )
    model = deep_fm(ranker.fit(train, items=movies))

    held_out = dataset(test, ranker=ranker)
    print(f"FM log loss: {model.evaluate(held_out, verbose=0):.4f}")
    model.fit(dataset(train, ranker=ranker, shuffle=True), shuffle=False, verbose=0)
    print(f"DeepFM log loss: {model.evaluate(held_out, verbose=0):.4f}")
    return ranker, model, test


if __name__ == "__main__":
    main(*sys.argv[1:])
