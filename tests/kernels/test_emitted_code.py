"""The code that LLVM emits for AMD's Zen 3, on which masked stores, gathers and scatters are slow.

One process uses the kernels, and lists the types that it gave them. Another compiles those for
Zen 3 and runs none, so this holds on any x86-64 machine.
"""

import gc
import os
import pickle
import platform
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from linrank import Ranker
from linrank.kernels.jit import kernel

SLOW = re.compile(r"\bvp?(?:gather|scatter)\w+|\bvp?maskmov\w+(?=\s+%[xy]mm)")
# NEON has no masks at all, so LLVM would branch on each lane of one that a kernel asks for.
MASKED = re.compile(r"llvm\.masked\.\w+")


@kernel
def masked_on_purpose(values, out):
    for place in range(len(values)):
        if values[place] > 0:
            out[place] = values[place]


def use_the_kernels():
    from shop import ROLES, make_shop

    log, users, items = make_shop(3000)
    context = log.select("ts", "device").row(0, named=True)
    for model, options in (
        ("lr", {"solver": "sgd"}),
        ("fm", {"solver": "sgd", "rank": 10}),
        ("fm", {"solver": "sgd", "rank": 40}),
        ("fm", {"solver": "sgd", "time": "ts", "history": True}),
        ("fm", {"solver": "mcmc"}),
        ("ffm", {"rank": 3}),
    ):
        ranker = Ranker(model, **ROLES, **options, epochs=2, holdout=0).fit(log, users, items)
        ranker.warm().rank("u1", context=context, top=3)
        ranker.rank_all(top=3, context=context)
    sides = {"user": ROLES["user"], "item": ROLES["item"]}
    Ranker("fm", **sides, positives_only=True, rank=10, epochs=1).fit(log.select(sides.values()))
    masked_on_purpose(*np.ones((2, 64), np.float32))


def list_kernels(path):
    use_the_kernels()
    used = [each for each in gc.get_objects() if isinstance(each, Dispatcher) and each.signatures]
    called = [each for each in used if each.targetoptions.get("nogil")]
    listing = [(each.__module__, each.__name__, each.signatures) for each in called]
    Path(path).write_bytes(pickle.dumps(listing))


def compile_kernels(path):
    found = {}
    for module, name, signatures in pickle.loads(Path(path).read_bytes()):
        dispatcher, found[name] = getattr(import_module(module), name), set()
        for signature in signatures:
            dispatcher.compile(signature)
            found[name] |= set(SLOW.findall(dispatcher.inspect_asm(signature)))
    Path(path).write_bytes(pickle.dumps(found))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="compiles for x86-64")
def test_no_kernel_has_a_masked_store_gather_or_scatter_on_zen_3(tmp_path):
    zen_3 = {"NUMBA_CPU_NAME": "znver3", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    folders = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    for step, variables in ("list_kernels", {}), ("compile_kernels", zen_3):
        command = [sys.executable, __file__, step, tmp_path / "kernels"]
        subprocess.run(command, env=os.environ | variables | {"PYTHONPATH": folders}, check=True)
    found = pickle.loads((tmp_path / "kernels").read_bytes())
    assert {"train_batches", "train_pairs", "step_blocks", "add_scores", "add_dots"} <= set(found)
    assert found.pop("masked_on_purpose")
    assert {name: slow for name, slow in found.items() if slow} == {}


def test_no_kernel_asks_for_a_mask():
    folder = Path(import_module("linrank.kernels").__file__).parent
    assert [path.name for path in folder.rglob("*.py") if MASKED.search(path.read_text())] == []


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
