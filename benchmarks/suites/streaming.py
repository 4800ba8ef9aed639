"""The whole way from a CSV file to a saved model, and what streaming costs in accuracy."""

import json

from benchmarks.clicklog import clicklog
from benchmarks.harness import LINRANK, Result, run_peer, run_process, scratch

ROWS = 2_000_000


def run():
    train, test = (part.frame() for part in clicklog(ROWS + 100_000).split(ROWS))
    with scratch() as folder:

        def train_on(name, *options):
            words = "train", folder / name, "--label", "click", "-o", folder / "model", *options
            return run_process(*LINRANK, *words)

        def test_auc():
            words = "evaluate", folder / "model", folder / "test.csv", "--json"
            return json.loads(run_process(*LINRANK, *words).output)["auc"]

        test.write_csv(folder / "test.csv")
        train.write_csv(folder / "small.csv")
        train_on("test.csv", "--stream")  # Compiles what is needed.

        ours = train_on("small.csv")
        note = f"default options, AUC {test_auc():.4f}"
        for peer in ("xlearn", "modern-fm"):
            theirs = run_peer("xlearn", "onehot_pipeline", folder / "small.csv", 2, peer)
            name = f"pandas, OneHotEncoder, {peer}"
            yield Result(
                "CSV to saved FM, 2 million rows", ours.seconds, name, theirs.seconds, "s", 5, note
            )

        yield Result("The same, cores busy", ours.cores_busy, unit="cores", target=1.8)

        aucs = []
        for mode in ("--no-stream", "--stream"):
            train_on("small.csv", "--solver", "sgd", mode)
            aucs.append(test_auc())
        note = f"in memory {aucs[0]:.4f}, streamed {aucs[1]:.4f}"
        gap = abs(aucs[0] - aucs[1])
        yield Result(
            "Streamed against in memory",
            gap,
            unit="AUC",
            target=0.002,
            note=note,
            lower_is_better=True,
        )
