"""Keras training and SavedModel scoring, beside the same models made of stock Keras layers.

The suite runs in a process of its own: TensorFlow's copy of LLVM clashes with Triton's.
"""

import json
import sys

import numpy as np

from benchmarks.clicklog import clicklog
from benchmarks.harness import DATA, Result, median_seconds, run_process, scratch


def run():
    process = run_process(sys.executable, "-m", "benchmarks.suites.tensorflow")
    for line in process.output.splitlines():
        if line.startswith('["'):
            yield Result(*json.loads(line))


def accuracy():
    from benchmarks.keras_accuracy import adult, compare, movielens

    for name, read in (("MovieLens", movielens), ("Adult", adult)):
        for kind in ("lr", "fm"):
            ours, native = compare(kind, *read(DATA))
            job = f"{kind.upper()} trained in Keras, {name}"
            yield Result(job, ours, "native SGD", native, "AUC", native - 0.005)


def training():
    for name, log in (
        ("39 fields", clicklog(80_000)),
        ("8 small fields", clicklog(200_000, fields=8, largest=2_000)),
    ):
        for kind, rank in (("lr", 0), ("fm", 16)):
            yield _epoch(f"{kind.upper()} epoch, {name}", log, kind, rank)


def _epoch(job, log, kind, rank):
    import tensorflow as tf
    from sklearn.metrics import roc_auc_score

    from benchmarks.peers.plain_keras import embedding_model
    from linrank.keras import build_model, dataset

    train, test = log.split(len(log.ids) * 4 // 5)
    plain_batches = tf.data.Dataset.from_tensor_slices((train.ids, train.labels)).batch(1024)
    contestants = [
        (
            build_model(kind, len(log.fields)),
            dataset(train.matrix(), train.labels),
            {"features": tf.constant(test.ids), "values": tf.ones(test.ids.shape)},
        ),
        (embedding_model(len(log.fields), log.ids.shape[1], rank), plain_batches, test.ids),
    ]

    def measure(model, batches, held_out):
        batches = batches.cache()

        def epoch():
            model.fit(batches, shuffle=False, verbose=0)

        epoch()
        auc = roc_auc_score(test.labels, model(held_out))
        return median_seconds(epoch, warm_up=False), auc

    (ours, our_auc), (theirs, their_auc) = (measure(*each) for each in contestants)
    note = f"{len(train.ids):,} rows, {len(log.fields):,} features; "
    note += f"AUC after one epoch {our_auc:.4f} and {their_auc:.4f}"
    return Result(job, ours, "Embedding and Adagrad", theirs, "s", 2, note)


def scoring():
    from benchmarks.keras_accuracy import adult

    clicks = clicklog(80_000).frame().rename({"click": "y"})
    yield from _requests("39 id columns", clicks, categorical=clicks.columns[1:])
    yield from _requests("Adult", adult(DATA)[0])


def _requests(name, log, **options):
    import polars as pl
    import tensorflow as tf

    from benchmarks.peers.plain_keras import export_lookup_fm
    from linrank import Ranker
    from linrank.keras import export_savedmodel

    ranker = Ranker("fm", label="y", solver="sgd", epochs=1, holdout=0, **options).fit(log[1000:])
    fields = ranker.model.encoding.fields
    vocabularies = {f.column: f.values.strings() for f in fields if hasattr(f, "values")}
    edges = {f.column: f.edges.tolist() for f in fields if hasattr(f, "edges")}
    with scratch() as folder:
        export_savedmodel(ranker, folder / "ours")
        export_lookup_fm(vocabularies, edges, ranker.model.weights.rank, folder / "theirs")
        _export_idle(vocabularies, edges, folder / "idle")
        models = [tf.saved_model.load(str(folder / each)) for each in ("ours", "theirs", "idle")]
    # The baseline does not trim text, so all are given it trimmed.
    text = log[:1000].select(pl.all().cast(pl.String).str.strip_chars())
    columns = text.cast(dict.fromkeys(edges, pl.Float64))

    def request(model, n_rows):
        signature = model.signatures["serving_default"]
        feed = {
            column: tf.constant(columns[column][:n_rows].to_list(), spec.dtype)
            for column, spec in signature.structured_input_signature[1].items()
        }
        return lambda: signature(**feed)

    for n_rows in (1, 100, 1000):
        requests = [request(model, n_rows) for model in models]
        # In turns, so that a busy moment does not fall on one model alone.
        rounds = [[median_seconds(each, repeats=21) for each in requests] for _ in range(9)]
        ours, theirs, idle = 1000 * np.median(rounds, axis=0)
        job = f"SavedModel FM, {name}, batch of {n_rows:,}"
        note = f"a signature that does nothing is {theirs / idle:.2f}×; "
        note += f"less its {idle:.3f} ms, {(theirs - idle) / (ours - idle):.1f}×"
        yield Result(job, ours, "StringLookup and Embedding", theirs, "ms", 2, note)


def _export_idle(texts, numbers, folder):
    """A SavedModel that ignores its inputs, and so costs only TensorFlow's call."""
    import tensorflow as tf

    dtypes = dict.fromkeys(texts, tf.string) | dict.fromkeys(numbers, tf.float64)
    specs = {name: tf.TensorSpec([None], dtype, name) for name, dtype in dtypes.items()}
    idle = tf.function(lambda **_: {"score": tf.zeros(1)}, autograph=False)
    tf.saved_model.save(tf.Module(), str(folder), idle.get_concrete_function(**specs))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("accuracy", "training", "scoring"):
        for result in globals()[part]():
            print(json.dumps(result), flush=True)
