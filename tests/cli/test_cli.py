"""The command line, on real files and on bad input."""

import json
import os
import shlex
import subprocess
import sys

import polars as pl
import pytest
from shop import make_shop
from sklearn.metrics import roc_auc_score


def test_movielens_from_ratings_to_titles(linrank_command, data):
    folder = data / "movielens-small"
    roles = "--user userId --item movieId --time timestamp --label rating --threshold 4"
    trained = linrank_command(
        "train", folder / "ratings.csv", "--items", folder / "movies.csv", *roles.split(), "-o", "m"
    )
    for words in ("held out", "known users", "new users", "auc", "logloss", "precision", "f1"):
        assert words in trained.out
    ranking = json.loads(linrank_command("rank", "m", "--user", 1, "--top", 10, "--json").out)
    titles = dict(pl.read_csv(folder / "movies.csv").select("movieId", "title").iter_rows())
    assert [each["title"] for each in ranking] == [titles[int(each["item"])] for each in ranking]
    assert len(ranking) == 10
    assert ranking[0]["title"] in linrank_command("rank", "m", "--user", 1).out
    assert "unknown" in linrank_command("rank", "m", "--user", "nobody").err


def test_bank_predictions_are_in_input_order(linrank_command, data, tmp_path):
    bank = data / "bank" / "bank-full.csv"
    linrank_command(
        "train", bank, "--label", "y", "--ignore", "duration", "--model", "lr", "-o", "m"
    )
    linrank_command("predict", "m", bank, "-o", "scores.csv")
    clicked = pl.read_csv(bank, separator=";")["y"] == "yes"
    auc = roc_auc_score(clicked, pl.read_csv(tmp_path / "scores.csv")["score"])
    assert json.loads(linrank_command("evaluate", "m", bank, "--json").out)["auc"] == pytest.approx(
        auc
    )
    assert auc > 0.77
    shown = linrank_command("inspect", "m").out
    for words in ("Intercept", "odds ratio", "poutcome=success", "Zero weights", "Size"):
        assert words in shown


@pytest.mark.parametrize("model", ["lr", "fm"])
@pytest.mark.parametrize(
    ("name", "options", "metric", "floor"),
    [("a9a", [], "auc", 0.9), ("dna.scale", ["--task", "multiclass"], "accuracy", 0.93)],
)
def test_libsvm_files(linrank_command, data, model, name, options, metric, floor):
    linrank_command("train", data / "libsvm" / name, *options, "--model", model, "-o", "m")
    outcome = linrank_command("evaluate", "m", data / "libsvm" / f"{name}.t", "--json")
    assert json.loads(outcome.out)[metric] > floor


def test_every_table_format_gives_the_same_scores(linrank_command, tmp_path):
    log = make_shop(500)[0]
    log.write_csv(tmp_path / "log.csv")
    log.write_csv(tmp_path / "log.tsv", separator="\t")
    log.write_parquet(tmp_path / "log.parquet")
    log.write_ndjson(tmp_path / "log.jsonl")
    outputs = set()
    for name in ("log.csv", "log.tsv", "log.parquet", "log.jsonl"):
        linrank_command("train", name, "--label", "click", "--model", "ffm", "-o", "m")
        linrank_command("predict", "m", name, "-o", "scores.csv")
        outputs.add((tmp_path / "scores.csv").read_text())
    assert len(outputs) == 1


def test_the_demo_prints_commands_that_work(linrank_command):
    shown = linrank_command("demo").out
    assert all(word in shown for word in ("generated", "LR", "FM", "FFM"))
    commands = [
        shlex.split(line)[1:] for line in shown.splitlines() if line.startswith("  linrank ")
    ]
    assert len(commands) >= 2
    for words in commands:
        linrank_command(*words)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("log.csv", "--label which column to predict; log.csv has user, kind, click"),
        ("log.csv --label clik", "no column 'clik'"),
        ("log.csv --label kind", "--positive"),
        ("log.csv --label click --rank 0", "rank is 0"),
        ("log.csv --label click --model tree", "choose one of lr, fm, ffm, auto"),
        ("log.csv --label click --numeric kind", "line 2"),
        ("log.csv --label click --model auto --holdout 0", "raise --holdout"),
        ("absent.csv --label click", "absent.csv"),
        ("classes.svm", "--task"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_model(linrank_command, tmp_path, words, complaint):
    (tmp_path / "log.csv").write_text("user,kind,click\n" + "a,x,1\nb,y,0\n" * 5)
    (tmp_path / "classes.svm").write_text("1 1:1\n2 2:1\n3 3:1\n")
    (tmp_path / "m").write_text("the old model")
    outcome = linrank_command("train", *words.split(), "-o", "m", fails=True)
    assert complaint in outcome.err.splitlines()[-1]
    assert not outcome.out
    assert (tmp_path / "m").read_text() == "the old model"


def test_an_input_is_never_overwritten(linrank_command, tmp_path):
    (tmp_path / "log.csv").write_text("a,y\nx,1\nz,0\n")
    assert (
        "lost"
        in linrank_command("train", "log.csv", "--label", "y", "-o", "log.csv", fails=True).err
    )


def test_users_text_stays_text_in_a_terminal_and_a_spreadsheet(linrank_command, tmp_path):
    rows = "".join(
        f"a\x1b[2J[red]{n % 3},{label}\n" for n, label in enumerate(["=1+1", "@b", "c"] * 9)
    )
    (tmp_path / "log.csv").write_text(f"name,kind\n{rows}")
    linrank_command("train", "log.csv", "--label", "kind", "-o", "m")
    assert "\\x1b[2J[red]0" in linrank_command("inspect", "m").out
    linrank_command("predict", "m", "log.csv", "-o", "scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv")["class"][:3].to_list() == ["'=1+1", "'@b", "c"]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import linrank", "numpy numba"),
        ("import linrank.cli", "numpy numba rich"),
        ("import linrank; linrank.load('m').rank('u1')", "sklearn polars scipy.sparse"),
        ("import linrank; linrank.FMRegressor().fit([[0], [1]], [0, 1])", "polars"),
    ],
)
def test_heavy_libraries_load_only_when_needed(linrank_command, tmp_path, code, unwanted):
    make_shop(200)[0].drop("device", "ts").write_csv(tmp_path / "log.csv")
    roles = "--label click --user user --item item --solver sgd"
    linrank_command("train", "log.csv", *roles.split(), "-o", "m")
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    assert not set(unwanted.split()) & set(loaded)


def test_output_survives_a_closed_pipe_and_a_narrow_encoding(linrank_command, tmp_path):
    (tmp_path / "log.csv").write_text("city,y\n" + "北京,1\nOslo,0\n" * 20_000, "utf-8")
    linrank_command("train", "log.csv", "--label", "y", "--model", "lr", "-o", "m")
    command = [sys.executable, "-m", "linrank"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "predict", "m", "log.csv"], **pipes) as process:
        assert process.stdout.readline() == b"score\n"
        process.stdout.close()
        assert b"error" not in process.stderr.read().lower()
    narrow = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"city=\u5317\u4eac" in subprocess.check_output([*command, "inspect", "m"], env=narrow)
