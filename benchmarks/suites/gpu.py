"""Training and scoring on a GPU, against ``torch.compile`` and against linrank on the CPU."""

from importlib.util import find_spec

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks.clicklog import clicklog
from benchmarks.harness import Result, median_seconds, timed
from linrank import FFMClassifier, FFMRegressor, FMClassifier, FMRegressor, LogisticRegression
from linrank.defaults import LARGEST_BATCH
from linrank.estimators.matrices import rows_of
from linrank.runtime import core_count
from linrank.solvers.gpu import GpuLearner
from linrank.solvers.problem import Examples, Problem

ROWS, TEST_ROWS = 4_000_000, 200_000
ACCURACY_GAP = 0.002
CPU = f"linrank on {core_count()} cores"


def run():
    card = _card()
    if card is None:
        print("| Skipped: this needs an NVIDIA GPU and the `gpu` extra | | | | | |")
        return
    train, test = clicklog(ROWS + TEST_ROWS).split(ROWS)
    data = train.matrix(), train.labels, test.matrix(), test.labels
    n_fields = train.ids.shape[1]
    for name, model, vector_shape in (
        ("FM rank 16", FMClassifier(16), (16,)),
        ("FFM rank 4", FFMClassifier(4, fields=train.fields), (n_fields, 4)),
        ("LR", LogisticRegression(early_stopping=True), None),
    ):
        fitted = yield from _against_the_cpu(name, model, *data)
        yield from _passes(name, fitted, data[0], train, vector_shape, card)
        yield _scoring(name, fitted, data[0])
    yield from _other_shapes()


def _card():
    if not (find_spec("torch") and find_spec("triton")):
        return None
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def _against_the_cpu(name, model, X, y, X_test, y_test):
    """Whole fits from host memory, with the defaults of the sgd solver. Returns the GPU's."""
    seconds, quality, fitted = {}, {}, {}
    for device in ("cpu", "cuda"):
        fitted[device] = model = clone(model).set_params(solver="sgd", device=device)
        clone(model).set_params(max_iter=1).fit(X[:50_000], y[:50_000])  # Compiles the kernels.
        seconds[device], _ = timed(lambda model=model: model.fit(X, y))
        if is_classifier(model):
            quality[device] = roc_auc_score(y_test, model.decision_function(X_test))
        else:
            quality[device] = r2_score(y_test, model.predict(X_test))
    passes = f"{len(fitted['cuda'].history_)} passes against {len(fitted['cpu'].history_)}"
    yield Result(f"{name}, whole fit", seconds["cuda"], CPU, seconds["cpu"], note=passes)
    unit, floor = "AUC" if is_classifier(model) else "R²", quality["cpu"] - ACCURACY_GAP
    yield Result(f"{name}, accuracy", quality["cuda"], CPU, quality["cpu"], unit, floor)
    return fitted["cuda"]


def _passes(name, fitted, X, log, vector_shape, card):
    from benchmarks.peers import torch_compile

    examples = Examples(rows_of(X), log.labels.astype(np.float64))
    problem = Problem("binary", X.shape[1], examples, fields=log.fields.astype(np.int32))
    learner = GpuLearner(problem, fitted.settings_)
    first, _ = timed(lambda: learner.run_epoch(lambda rows: None))
    seconds = median_seconds(lambda: learner.run_epoch(lambda rows: None), 5, warm_up=False)
    target = 80 if fitted.settings_.model == "fm" else None
    note = f"{card}; the first pass, which uploads and sorts, takes {first:.2f} s"
    job = f"{name}, data on the device"
    yield Result(job, ROWS / seconds / 1e6, unit="million rows/s", target=target, note=note)
    if vector_shape is None:
        return
    for peer, make_step in (
        ("`torch.compile` of the model", torch_compile.compiled_loss),
        ("`torch.compile` of the whole step, as a CUDA graph", torch_compile.compiled_step),
    ):
        theirs = ROWS * torch_compile.seconds_per_row(make_step, log, vector_shape, LARGEST_BATCH)
        note = f"batches of {LARGEST_BATCH:,}; linrank's first ones are smaller"
        yield Result(f"{name}, one pass", seconds, peer, theirs, target=5, note=note)


def _scoring(name, fitted, X):
    cuda, cpu = (
        median_seconds(lambda device=device: fitted.set_params(device=device).decision_function(X))
        for device in ("cuda", "cpu")
    )
    return Result(f"{name}, scoring from host memory", cuda, CPU, cpu)


def _other_shapes():
    train, test = clicklog(300_000, fields=8, largest=20_000, seed=1).split(200_000)
    data = train.matrix(), train.labels, test.matrix(), test.labels
    yield from _against_the_cpu("FM rank 64, 200,000 rows of 8 fields", FMClassifier(64), *data)

    X, y, fields = _ragged_regression(600_000)
    data = X[:500_000], y[:500_000], X[500_000:], y[500_000:]
    for name, model in (("FM", FMRegressor(10)), ("FFM", FFMRegressor(6, fields=fields))):
        yield from _against_the_cpu(f"{name} regression, ragged real values", model, *data)


def _ragged_regression(n_rows, n_features=2000):
    """Rows of 0 to 40 real values, often several in a field, with labels from a planted FM."""
    random = np.random.default_rng(2)
    rows = np.repeat(np.arange(n_rows), random.integers(41, size=n_rows))
    columns = (n_features * random.random(len(rows)) ** 3).astype(np.int32)
    X = sparse.csr_matrix((random.uniform(-1, 1, len(rows)), (rows, columns)), dtype=np.float32)
    v = random.normal(0, 0.3, (X.shape[1], 4))
    pairs = ((X @ v) ** 2 - X.power(2) @ v**2).sum(axis=1) / 2
    y = X @ random.normal(0, 0.3, X.shape[1]) + pairs + random.normal(0, 0.5, n_rows)
    return X, y, np.arange(X.shape[1]) % 10
