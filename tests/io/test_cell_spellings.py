"""Lists, times, prices and missing ids, as logs spell them within a cell."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from reading import kinds_of, read

import linrank
from linrank import Ranker
from linrank.errors import InputError
from linrank.io.sources import open_table

COLOURS = ["red", "tan", "pink", "grey", "blue", "teal", "lime", "gold"]
LISTS = [random.Random(n).sample(COLOURS, 1 + n % 3) for n in range(200)]
CLICKS = [int("red" in tags) for tags in LISTS]


def fit(columns, **options):
    return Ranker("lr", label="y", holdout=0, **options).fit(columns | {"y": CLICKS})


@pytest.mark.parametrize("mark", [" ", ",", ", ", ";", "^", "、", "\x02"])
def test_lists_are_recognised(mark):
    assert read({"x": [mark.join(tags) for tags in LISTS]})["x"] == LISTS


@pytest.mark.parametrize(
    "spell",
    [" ".join, "/".join, " + ".join, lambda x: str(np.array(x)), lambda x: f"{{{','.join(x)}}}"],
)
def test_a_saved_model_splits_files_and_requests_alike(tmp_path, spell):
    cells = list(map(spell, LISTS))
    fit({"x": cells}, tags=["x"]).save(tmp_path / "m")
    ranker, expected = linrank.load(tmp_path / "m"), fit({"x": LISTS}).predict({"x": LISTS})
    for rows in {"x": cells}, [{"x": cell} for cell in cells], {"x": LISTS}:
        np.testing.assert_allclose(ranker.predict(rows), expected, rtol=1e-5)


def test_names_places_and_titles_are_not_lists():
    pairs = [(a, b) for a in COLOURS for b in COLOURS]
    columns = {
        "name": [f"{a} {b}" for a, b in pairs],
        "place": [f"{a}ton, {b.upper()}" for a, b in pairs],
        "title": [" ".join([*LISTS[n], f"word{n}"]) for n in range(len(pairs))],
    }
    assert set(kinds_of(columns).values()) == {"category"}


def test_a_tag_may_hold_a_space():
    cells = ["Science Fiction;Film Noir", "Film Noir", "Drama"]
    assert read({"x": cells}, [open_table({"x": cells}).infer("x", "tags")]) == {
        "x": [cell.split(";") for cell in cells]
    }


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("hour", "%y%m%d%H"),
        ("hour", "%Y%m%d%H"),
        ("date", "%y%m%d"),
        ("ts", "%y%m%d%H%M"),
        ("ts", "%Y%m%d%H%M"),
        ("log_time", "%Y%m%d%H%M%S"),
    ],
)
def test_compact_times(name, form):
    cells = [
        (datetime(2020, 2, 20) + n * timedelta(seconds=9973)).strftime(form) for n in range(200)
    ]
    times = [datetime.strptime(cell, form).replace(tzinfo=UTC) for cell in cells]
    for values in cells, list(map(int, cells)):
        assert read({name: values})[name] == [time.timestamp() for time in times]
    ranker = fit({name: cells})
    expected = ranker.predict({name: times})
    np.testing.assert_allclose(
        ranker.predict([{name: cell} for cell in cells]), expected, rtol=1e-6
    )


def test_seconds_that_fit_a_compact_form_and_times_that_do_not():
    seconds = list(range(1410210000, 1410210060))
    assert read({"ts": seconds})["ts"] == seconds
    assert kinds_of({"hour": list(range(24))}) == {"hour": "number"}
    ranker = fit({"hour": [14102100 + n % 24 for n in range(200)]})
    for rows in {"hour": [14023100]}, [{"hour": 14102124}]:
        with pytest.raises(InputError, match="no time"):
            ranker.predict(rows)


def test_prices(write):
    assert read({"p": ["$3.99", "$1,200.50", "-$2", "US$ 4", "n/a"]})["p"] == [
        3.99,
        1200.5,
        -2,
        4,
        None,
    ]
    assert read(write("p;q\n3,99 €;12元\n1.200,50 €;¥7\n")) == {"p": [3.99, 1200.5], "q": [12, 7]}
    assert kinds_of({"p": ["$", "$$", "$$$"]}) == {"p": "category"}
    ranker = fit({"p": [f"${1 + 5 * y}.99" for y in CLICKS]})
    assert ranker.predict([{"p": "$6.99"}]) == ranker.predict([{"p": 6.99}]) > 0.5


def test_marks_for_missing_users_are_no_users():
    users = [["NA", "null", "\\N", None][n % 4] if y else "Nan" for n, y in enumerate(CLICKS)]
    ranker = fit({"user": users, "country": ["NA", "NO"] * 100}, user="user")
    assert set(ranker.model.users.ids.strings()) == {"", "Nan"}
    rows = [{"user": user, "country": "NA"} for user in (None, "NA", "None")]
    assert len(set(ranker.predict(rows))) == 1
    assert read({"country": ["NA", "NO"]})["country"] == ["NA", "NO"]


def test_a_label_for_each_row_is_refused():
    log = {"x": LISTS[:60], "y": [f"order {n}" for n in range(60)]}
    with pytest.raises(InputError, match="has 60 labels in 60 rows"):
        Ranker("lr", label="y").fit(log)
