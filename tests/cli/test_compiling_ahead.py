import psutil
import pytest

from linrank.cli.compile import compiling_ahead
from linrank.cli.rehearsal import rehearse_ahead
from linrank.config import Config
from linrank.kernels.jit.cache import on_first_compile
from linrank.kernels.solvers.online import train_batches


@pytest.mark.parametrize(("n_jobs", "expected"), [(1, 0), (2, 1)])
def test_a_second_process_lives_from_the_first_compile_to_the_end_of_the_run(n_jobs, expected):
    def started():
        return set(psutil.Process().children()) - before

    before = set(psutil.Process().children())
    with compiling_ahead(Config(n_jobs=n_jobs)):
        assert not started()
        for listener in on_first_compile:
            listener()
        assert len(started()) == expected
    assert not started()
    assert not on_first_compile


@pytest.mark.parametrize(
    ("options", "model", "loss"),
    [
        ({}, "Fm", "Logistic"),
        ({"model": "lr", "task": "multiclass"}, "Linear", "Softmax"),
        ({"model": "auto", "request": "page"}, "Ffm", "ListLogistic"),
    ],
)
def test_it_compiles_the_training_loop_that_was_asked_for(options, model, loss):
    """That process is silent, so only this would show its errors."""
    rehearse_ahead(Config(**options))
    compiled = [
        [each.instance_class.__name__ for each in types[:2]] for types in train_batches.signatures
    ]
    assert [model, loss] in compiled
