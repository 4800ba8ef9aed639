"""Every workflow, on small generated logs, so that each kernel that it needs gets compiled.

A kernel is compiled for the types that it is given. Those depend on the model, the loss, and on
whether all of a log's values are 1, so the logs come in both kinds.

``cli.compile`` runs this as a process: with a target and models, or with ``ahead`` and options.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from threading import Thread
from typing import Any, cast

import numpy as np

from linrank import defaults, solvers
from linrank.config import Config, Settings, Task
from linrank.errors import InputError
from linrank.kernels.jit import cache, cache_folder
from linrank.kernels.losses import LIST_LOSSES
from linrank.kernels.rows import Rows, offsets_of
from linrank.kernels.simd import LANES
from linrank.models.family import FAMILIES
from linrank.ranker import Ranker, load
from linrank.runtime import collect_seldom, pl
from linrank.solvers.problem import Examples, Problem, random_order

_USERS, _ITEMS, _ROWS, _PAGE = 40, 30, 1200, 4
_LONG_LOG = 24_000, 26  # Rows and fields: enough for threads to share, and for the dual solver.
_IDS = {"user": "user", "item": "item"}
_LABELS: list[dict[str, Any]] = [{"label": "click"}, {"label": "stars", "task": "regression"}]
_CLASSES = {"label": "action"}
_RANKS = {"fm": [LANES, 2 * LANES]}  # One vector of floats, and several.


def rehearse(models: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="linrank-") as scratch:
        folder = Path(scratch)
        for has_values, model in product((False, True), models):
            log, users, items = _write_shop(folder, has_values)
            for options in _ways_to_train(model, has_values):
                ranker = Ranker(model, **_IDS, **options).fit(log, users, items)
                ranker.save(folder / "model")
                _use(load(folder / "model"), log)
        _rehearse_mixed_sides(folder, models)
        random_order(1 << 20, np.random.default_rng(0))
        (path := folder / "quotes.tsv").write_text('a\ty\n"\\"b"\t1\n"c\t0\n')
        Ranker("lr", label="y", holdout=0, l2=1).fit(path)
        for has_values in (False, True):
            Ranker("lr", l2=100).fit(_write_sparse(folder, has_values, has_fields=False))
            path = _write_sparse(folder, has_values)
            for model, solver in product(models, ("sgd", "exact", "mcmc")):
                if solver in FAMILIES[model].solvers:
                    options = {"l2": 100} if solver == "exact" else {"epochs": 2}
                    Ranker(model, solver=solver, threads=2, **options).fit(path).predict(path)


def rehearse_ahead(config: Config) -> None:
    """What a run that has just begun to read its log will likely need."""
    # The run takes the models in their order, so this starts from the other end.
    models = list(reversed(FAMILIES)) if config.model == "auto" else [config.model]
    for model in models:
        _rehearse_solvers(model, config)
    log, _, items = _shop(has_values=True)
    ranker = Ranker(models[0], **_IDS, label="click", time="time", history=True, loss="pointwise")
    ranker.fit(log["time", "user", "item", "click"], items=items["item", "styles"]).rank("u1")


def _rehearse_solvers(model: str, config: Config) -> None:
    """On rows that need no reading or encoding, whose kernels the run is compiling itself."""
    task, features = cast(Task, config.task or "binary"), np.arange(_PAGE, dtype=np.int32)
    rows = Rows(offsets_of(np.ones_like(features)), features, np.full(_PAGE, 0.5, np.float32))
    examples = Examples(rows, np.resize([0.0, 1.0], _PAGE), requests=np.zeros(_PAGE, np.int64))
    problem = Problem(task, _PAGE, examples, 3 if task == "multiclass" else 1, features)
    likely = [name for name in ("mcmc", "exact", "sgd") if name in FAMILIES[model].solvers]
    if config.request and config.loss != "pointwise" and task in LIST_LOSSES:
        loss = LIST_LOSSES[task](defaults.LISTWISE_SHARE[task])
        problem, likely = replace(problem, loss=loss, by_request=True), ["sgd"]
    for solver in likely if config.solver == "auto" else [config.solver]:
        settings = Settings(model, solver, config.rank, epochs=2, optimizer=config.optimizer)
        solvers.fit(problem, settings).weights.scores(rows)


def _rehearse_mixed_sides(folder: Path, models: Sequence[str]) -> None:
    """Positives, where only the users' features have values, or only the items'."""
    log, users, items = _write_shop(folder, has_values=True)
    rows = pl.read_csv(log, columns=["time", "user", "item"])
    for model, sides in product(models, ({"users": users}, {"items": items})):
        for history in (False, True)[: 1 + (model == "fm")]:
            options: dict[str, Any] = {"positives_only": True, "history": history, "epochs": 1}
            Ranker(model, **_IDS, time="time", **options).fit(rows, **sides).warm().rank("u1")


def _ways_to_train(model: str, has_values: bool) -> Iterator[dict[str, Any]]:
    shared: dict[str, Any] = {"time": "time", "history": False, "cross": ["user,device"]}
    if has_values:
        shared["cross"].append("interests,styles")
        shared |= {"text": "title", "vectors": "picture", "weighted_tags": "groups"}
    others = ["time", "click", "stars", "action", "request", "position"]

    def given(**options: Any) -> dict[str, Any]:
        options = shared | options
        return options | {"ignore": [name for name in others if name not in options.values()]}

    tasks = [*_LABELS, *[_CLASSES] * (not FAMILIES[model].is_field_aware)]
    for task, solver in product(tasks, ("auto", "sgd")):
        yield given(**task, solver=solver, loss="pointwise")
    yield given(**_LABELS[0], loss="pointwise", stream=True, epochs=2)
    yield given(**_LABELS[0], time=None, cross=())  # A table, whose rows have no order.
    for rank in _RANKS.get(model, [None]):
        brief = {"rank": rank, "solver": "sgd", "epochs": 2}
        yield given(positives_only=True, cross=(), **brief)
        if model == "fm":  # No other has a history of positives.
            yield given(positives_only=True, cross=(), history=True, rank=rank, epochs=2)
        for task in _LABELS:
            yield given(**task, **brief, loss="pointwise")
            pages = {"request": "request", "position": "position", "history": has_values}
            yield given(**task, **brief, **pages, loss="listwise", cross=())


def _use(ranker: Ranker, log: Path) -> None:
    rows = pl.read_csv(log, n_rows=2 * _PAGE).to_dicts()
    ranker.evaluate(log)
    ranker.predict(rows)
    ranker.predict([dict.fromkeys(rows[0])])
    ranker.explain(rows)
    ranker.inspect()
    if ranker.model.target.task == "multiclass":
        return
    context = {name: value for name, value in rows[0].items() if name in ("device", "interests")}
    ranker.warm().rank("u1", context=context, top=3, exclude_seen=True)
    ranker.rank("new", ["i1", "new", 7], context, exclude=["i2"], max_per={"brand": 1})
    ranker.rank({"user": 1}, [{"item": "new", "brand": "b1"}], context, where={"brand": "b1"})
    ranker.rank(1, np.arange(100), context, top=3)
    with suppress(InputError):  # Not every model takes recent items.
        ranker.rank(None, context=context, top=3, recent=["i1", "i2"])
    ranker.rank_all(top=3, context=context)
    if ranker.model.weights.rank:
        ranker.similar("i1")
    later = pl.read_csv(log).with_columns(pl.col("time") + _ROWS * 600)
    if ranker.model.history is not None:
        with suppress(InputError):  # Positives are not replayed.
            ranker.evaluate(later, delay="10m")
        ranker.observe(later.to_dicts()).rank("u1", context=context, top=3)
    ranker.update(later, epochs=1, force=True)


def _write_shop(folder: Path, has_values: bool) -> list[Path]:
    paths = [folder / f"{name}.csv" for name in ("log", "users", "items")]
    for path, table in zip(paths, _shop(has_values), strict=True):
        table.write_csv(path)
    return paths


def _shop(has_values: bool) -> "list[pl.DataFrame]":
    """A log, its users and its items. Lists are what gives values other than 1."""
    random = np.random.default_rng(0)

    def names(prefix: str, kinds: int, count: int) -> list[str]:
        return [f"{prefix}{number}" for number in random.integers(kinds, size=count)]

    def tags(count: int) -> list[str]:
        return ["|".join(names("t", 9, 3)) for _ in range(count)]

    request, position = np.divmod(np.arange(_ROWS), _PAGE)
    item = random.integers(_ITEMS, size=_ROWS)
    log = {
        "time": 1_700_000_000 + 600 * request,
        "request": request,
        "position": position + 1,
        "user": np.repeat(names("u", _USERS, _ROWS // _PAGE), _PAGE),
        "item": [f"i{number}" for number in item],
        "device": names("device-", 3, _ROWS),
        "click": (random.random(_ROWS) < item / _ITEMS).astype(int),
        "stars": item % 4 + random.integers(2, size=_ROWS),
        "action": names("a", 3, _ROWS),
    }
    users: dict[str, Any] = {"user": [f"u{n}" for n in range(_USERS)], "age": range(_USERS)}
    items: dict[str, Any] = {
        "item": [f"i{n}" for n in range(_ITEMS)],
        "brand": names("b", 4, _ITEMS),
    }
    if has_values:
        log["interests"], items["styles"] = tags(_ROWS), tags(_ITEMS)
        users["groups"] = [f"{group}:0.5" for group in names("g", 3, _USERS)]
        items["price"] = random.lognormal(size=_ITEMS)
        items["title"] = [words.replace("|", " ") for words in tags(_ITEMS)]
        items["picture"] = list(map(str, random.random((_ITEMS, 3)).tolist()))
    return [pl.DataFrame(columns) for columns in (log, users, items)]


def _write_sparse(folder: Path, has_values: bool, has_fields: bool = True) -> Path:
    random, fields = np.random.default_rng(0), range(_LONG_LOG[1])
    features = random.integers(1000, size=_LONG_LOG) + 1000 * np.array(fields)
    values = [0.5 if has_values and field else 1 for field in fields]
    entries = "".join(f" {f'{field}:' * has_fields}%d:{values[field]}" for field in fields)
    path = folder / "log.txt"
    np.savetxt(path, np.column_stack([features[:, 0] % 2, features]), "%d" + entries)
    return path


def _end_with_parent() -> None:
    """Its end of the pipe closes however it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    collect_seldom()
    if (destination := cache_folder(offsets_of)) is None:
        sys.exit("no folder for them is writable; set NUMBA_CACHE_DIR to one")
    if sys.argv[1] == "ahead":
        Thread(target=_end_with_parent, daemon=True).start()
        rehearse_ahead(Config(**json.loads(sys.argv[2])))
    else:
        cache.fill_for(sys.argv[1])
        print(destination)
        rehearse(sys.argv[2:])
