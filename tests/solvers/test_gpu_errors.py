"""Asking for ``cuda`` where it cannot be had is an error, never a quiet run on the CPU."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from linrank import FMClassifier, FMRegressor, LogisticRegression
from linrank.errors import InputError, MissingExtraError

X, Y = [[1, 0], [0, 1], [1, 1]], [0, 1, 1]


@pytest.fixture
def no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.mark.usefixtures("no_extra")
@pytest.mark.parametrize("estimator", [FMClassifier, FMRegressor, LogisticRegression])
def test_training_names_the_missing_extra(estimator):
    with pytest.raises(MissingExtraError, match=r"torch is not installed.*'gpu' extra"):
        estimator(device="cuda").fit(X, Y)


@pytest.mark.parametrize("solver", ["als", "mcmc"])
def test_a_solver_with_no_gpu_form_is_refused(solver):
    with pytest.raises(InputError, match=f"the {solver} solver does not run on a GPU"):
        FMRegressor(solver=solver, device="cuda").fit(X, Y)


def test_several_classes_are_refused():
    with pytest.raises(InputError, match="two classes or a number"):
        FMClassifier(device="cuda").fit(X, [0, 1, 2])


def test_the_command_line_says_in_one_line_that_there_is_no_gpu(tmp_path):
    (tmp_path / "log.svm").write_text("1 0:1\n0 1:1\n" * 10)
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0"}
    words = ["train", tmp_path / "log.svm", "-o", tmp_path / "model", "--device", "cuda"]
    outcome = subprocess.run(
        [sys.executable, "-m", "linrank", *words], env=environment, capture_output=True, text=True
    )
    has_extra = find_spec("torch") and find_spec("triton")
    assert outcome.returncode
    assert ("no NVIDIA GPU" if has_extra else "'gpu' extra") in outcome.stderr.splitlines()[-1]
    assert "Traceback" not in outcome.stderr
    assert not (tmp_path / "model").exists()
