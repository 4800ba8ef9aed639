"""The baseline: LR and FM as they are usually written in Keras, from its stock layers."""

import keras
from keras import layers, ops


def _head(linear, vectors):
    score = ops.sum(linear, axis=1)
    if vectors is not None:
        pairs = ops.square(ops.sum(vectors, axis=1)) - ops.sum(ops.square(vectors), axis=1)
        score += 0.5 * ops.sum(pairs, axis=1, keepdims=True)
    return layers.Dense(1, "sigmoid", kernel_initializer="ones")(score)


def embedding_model(n_features, n_fields, rank):
    """One Embedding for the weights, and one for the vectors, with linrank's optimiser settings."""
    ids = keras.Input((n_fields,), dtype="int32")
    linear = layers.Embedding(n_features, 1, "zeros")(ids)
    noise = keras.initializers.RandomNormal(stddev=0.01, seed=0)
    vectors = layers.Embedding(n_features, rank, noise)(ids) if rank else None
    model = keras.Model(ids, _head(linear, vectors))
    optimizer = keras.optimizers.Adagrad(0.05, 1e-6, epsilon=0)
    model.compile(optimizer, "binary_crossentropy", steps_per_execution=32)
    return model


def export_lookup_fm(vocabularies, edges, rank, folder):
    """An FM with a StringLookup or Discretization, and Embeddings, for each column."""
    inputs, linear, vectors = {}, [], []
    for name, values in (vocabularies | edges).items():
        is_text = name in vocabularies
        inputs[name] = keras.Input((), dtype="string" if is_text else "float32", name=name)
        encode = (
            layers.StringLookup(vocabulary=values) if is_text else layers.Discretization(values)
        )
        slots = encode(inputs[name])
        linear.append(layers.Embedding(len(values) + 1, 1)(slots))
        vectors.append(layers.Embedding(len(values) + 1, rank)(slots))
    model = keras.Model(inputs, _head(ops.stack(linear, axis=1), ops.stack(vectors, axis=1)))
    model.export(str(folder), verbose=False)
