"""Text, vectors and weighted tags, from each source and through a model's life."""

import json
from datetime import UTC, datetime

import described_shop as shop
import numpy as np
import numpy_scorer
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import kinds_of
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

import linrank
from linrank import FeatureEncoder, InputError, Ranker
from linrank.features.columns import ColumnSpec, Vectors
from linrank.features.tallies import VectorSample
from linrank.features.types import column_of
from linrank.features.types.base import COLUMN_TYPES
from linrank.features.types.text import words_of
from linrank.features.vocabulary import Text, Vocabulary
from linrank.io.sources import open_table
from linrank.serve.messages import PredictRequest, RankRequest, parse
from linrank.serve.service import Service, TooLargeError


def words(text):
    return set(words_of(Vocabulary.of(Text.of([text]))).cell(0))


def entries(encoder, source):
    """Each row, as a mapping from its features' names to their values."""
    names = encoder.get_feature_names_out()
    return [
        {names[i]: round(float(x), 5) for i, x in zip(row.indices, row.data, strict=True)}
        for row in encoder.transform(source)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Toy Story 2 (1999), TOY", {"toy", "story", "2", "1999"}),
        ("红茶杯，ＭＵＧ杯", {"红", "茶", "杯", "红茶", "茶杯", "mug"}),
        ("ÉTÉ❤️Кофе e\u0301te\u0301 हिंदी", {"ete", "кофе", "हिंदी"}),
        (" ?! ", {""}),
    ],
)
def test_words(text, expected):
    assert words(text) == expected


@given(st.text() | st.text("aZ1 ,红茶ア한กÉȺİ😀"))
def test_words_are_those_of_the_format_page(text):
    assert words(text) == (set(numpy_scorer.words(text)) or {""})


def test_english_text_is_encoded_as_by_scikit_learn(data):
    titles = pl.read_csv(data / "movielens-small" / "movies.csv")["title"]
    titles = titles.filter(~titles.str.contains("[^ -~]|_")).to_list()
    encoder = FeatureEncoder(text=["t"], min_count=1)
    peer = TfidfVectorizer(token_pattern=r"\w+", binary=True, use_idf=False)
    ours, theirs = encoder.fit_transform({"t": titles}), peer.fit_transform(titles)
    order = [peer.vocabulary_[name[2:]] for name in encoder.get_feature_names_out()[1:]]
    assert len(order) == theirs.shape[1]
    assert abs(ours[:, 1:] - theirs[:, order]).max() < 1e-6


def test_chinese_captions_tell_their_category(data):
    path = data / "kuairec" / "kuairec_caption_category.csv"
    videos = pl.read_csv(path, infer_schema=False).drop_nulls("caption")
    rows = videos.select("caption", food=pl.col("first_level_category_name") == "美食").drop_nulls()
    ranker = Ranker("lr", label="food", text="caption", holdout=0).fit(rows[:7000])
    assert roc_auc_score(rows[7000:]["food"], ranker.predict(rows[7000:])) > 0.85


@pytest.mark.parametrize("helps", [True, False])
def test_a_title_is_always_shown_and_is_learnt_from_if_it_helps(helps):
    log, items = shop.tables(n_items=2000)
    items = items.select("item", pl.col("title") if helps else pl.col("title").shuffle(0))
    ranker = Ranker("lr", **shop.ROLES).fit(log.drop("tastes"), items=items)
    assert ("title" in ranker.model.schema.features) == helps
    assert ranker.rank(1, [7])[0].shown == {"title": items["title"][7]}
    new = [{"item": "new", "title": "红色 lamp"}, {"item": "newer", "title": "台灯 ２４ｃｍ"}]
    first, second = ranker.rank(1, new)
    assert (first.item == "newer" and first.score > second.score + 0.2) == helps
    assert {first.shown["title"], second.shown["title"]} == {each["title"] for each in new}


def test_titles_are_tried_beside_families_and_history():
    log, items = shop.tables(n_items=2000)
    log = log.drop("tastes").with_columns(time=1_700_000_000 + 60 * pl.int_range(pl.len()))
    options = {"time": "time", "history": True, "rank": 4, "solver": "sgd", "epochs": 5}
    ranker = Ranker("auto", **shop.ROLES, **options).fit(log, items=items.select("item", "title"))
    assert "title" in ranker.model.schema.features
    assert [each["auc"] > 0.65 for each in ranker.model.training["comparison"]] == [True] * 3


def test_a_streamed_flat_log_gives_the_same_features():
    log, items = shop.tables()
    log, options = log.join(items, on="item"), {"label": "click", "text": "title", "holdout": 0}
    held, streamed = (
        Ranker("lr", **options, solver="sgd", epochs=1, stream=stream).fit(log)
        for stream in (False, True)
    )
    assert np.corrcoef(held.predict(log), streamed.predict(log))[0, 1] > 0.95
    assert held.inspect()["columns"] == streamed.inspect()["columns"]


def test_a_title_that_is_named_in_show_is_not_tried():
    log, items = shop.tables(n_items=2000)
    ranker = Ranker("lr", **shop.ROLES, show="title", ignore="look,sound,tastes")
    assert ranker.fit(log, items=items).model.schema.features == ["user", "item"]


def test_a_users_text_is_never_shown():
    log, _ = shop.tables()
    log = log.with_columns(bio=pl.format("likes {}", "user"))
    ranker = Ranker("lr", **shop.ROLES, text="bio", ignore="tastes", holdout=0).fit(log)
    assert "bio" in ranker.model.schema.features
    assert ranker.rank(1, top=1)[0].shown == {}


VECTORS = [[0.5, -1.25, 3.0], None, [1e-3, 2.5, 0.0], [0.75, 1.5, -2.5]]


def spelled(form):
    return [each and form(each) for each in VECTORS]


@pytest.mark.parametrize(
    "cells",
    [
        spelled(json.dumps),
        spelled(lambda each: str(np.array(each))),
        spelled(lambda each: " ".join(map(str, each))),
        spelled(lambda each: "{" + ",".join(map(str, each)) + "}"),
        ["NA" if each is None else each for each in spelled(lambda v: "|".join(map(str, v)))],
        spelled(lambda each: np.array(each, np.float32)),
        spelled(lambda each: list(map(str, each))),
        pl.Series(VECTORS, dtype=pl.Array(pl.Float32, 3)),
        np.array([each or [np.nan] * 3 for each in VECTORS]),
    ],
)
def test_a_vector_is_the_same_however_it_is_written(cells):
    encoder = FeatureEncoder().fit({"v": VECTORS})
    expected = entries(encoder, {"v": VECTORS})
    assert expected[1] == {"v=(missing)": 1}
    assert kinds_of({"v": cells}) == {"v": "vector"}
    assert entries(encoder, {"v": cells}) == expected
    column = column_of(list(cells), encoder.schema_.columns["v"])
    assert [column.cell(row) for row in range(4)] == spelled(lambda v: np.float32(v).tolist())


@pytest.mark.parametrize(
    "cells",
    [[[1, 2], [3, 4]], [[1.0, 2.0], [3.0, 4.0]], [[0.5], [0.5, 1.5]], ["1.5|a|b", "2.5|c|d"]],
)
def test_other_lists_stay_tags(cells):
    assert kinds_of({"v": cells}) == {"v": "tags"}


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("[0.5, 1.5]", "of length 2"),
        ("[0.5, ..., 1.5]", "not all are finite"),
        ("[0.5, nan, 1.5]", "not all are finite"),
        ("[0.5, 1e39, 1.5]", "not all are finite"),
        ("a b c", "not all are finite"),
        ("0,5;1", "decimal commas"),
    ],
)
def test_a_bad_vector_is_refused_with_its_line(tmp_path, cell, cause):
    pl.DataFrame({"v": ["[0.5, 1.5, 2.5]"] * 30 + [cell], "k": 1}).write_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match=f"line 32: column 'v' .* {cause}"):
        FeatureEncoder().fit(tmp_path / "t.csv")
    with pytest.raises(InputError, match="'v' takes a list of numbers"):
        column_of([cell], ColumnSpec("v", "vector", length=3))


@pytest.mark.parametrize(("length", "mean", "scale"), [(100, 7, 1), (100, 0, 1e30), (1100, 0, 1)])
def test_long_vectors_become_their_main_components(length, mean, scale):
    random = np.random.default_rng(0)
    vectors = scale * (random.normal(size=(500, length)) * 0.9 ** np.arange(length) + mean)
    vectors[:, -1] = 1e9 * mean  # It never varies, and must cost the others no digits.
    ours = FeatureEncoder(vectors="v").fit_transform({"v": vectors}).toarray()[:, 1:]
    theirs = PCA(64, svd_solver="full").fit_transform(vectors)
    theirs /= np.sqrt(np.square(theirs).sum(axis=1).mean())
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-3)


def test_numbers_in_text_are_those_that_python_reads():
    random = np.random.default_rng(0)
    numbers = random.normal(size=(300, 4)) * 10.0 ** random.integers(-30, 30, (300, 4))
    cells = ["[{!r}, {:.3f};{:+E}|{:.30f}]".format(*row) for row in numbers.tolist()]
    cells += ["(.5 5. -0 1e0)", "[nan, NaN, -nan, nan]", "[NA]", "[]"]
    spec = ColumnSpec("v", "vector", length=4)
    column = open_table({"v": cells}).read([spec])["v"]
    expected = column_of([*cells[:-2], None, None], spec)
    np.testing.assert_array_equal(column.values[column.codes], expected.values[expected.codes])


def test_the_sample_of_vectors_is_the_same_however_it_is_counted():
    random, kind = np.random.default_rng(0), COLUMN_TYPES["vector"]
    distinct = random.normal(size=(200, 3)).round().astype(np.float32)  # With both zeros.
    column = Vectors.of(distinct[random.integers(200, size=900)])
    whole, united = VectorSample(20), VectorSample(20)
    kind.count(whole, column)
    for rows in np.array_split(np.arange(900), 30):
        kind.count(part := VectorSample(20), Vectors.of(column.values[column.codes[rows]]))
        united.absorb(part.export())
    assert len(np.unique(whole.vectors, axis=0)) == 20
    assert united.vectors.tobytes() == whole.vectors.tobytes()


def test_a_model_does_not_share_the_memory_of_its_vectors():
    vectors = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    log = pl.DataFrame({"item": np.arange(300) % 30, "y": vectors[np.arange(300) % 30, 0] > 0})
    items = pl.DataFrame({"item": np.arange(30), "v": vectors})
    ranker = Ranker("lr", label="y", item="item", holdout=0).fit(log, items=items)
    before = ranker.predict(log)
    vectors[:] = 0
    np.testing.assert_array_equal(ranker.predict(log), before)


def test_a_vector_is_one_entry_to_the_penalties_and_a_missing_one_is_the_mean():
    log, items = shop.tables()
    rankers = [
        Ranker("lr", **shop.ROLES, holdout=0).fit(
            log[:300].drop("tastes"), items=items.select(names)
        )
        for names in (["item", "sound"], [pl.col("item"), (pl.col("item") % 2 > 0).alias("odd")])
    ]
    assert len({each.model.training["settings"]["l2"] for each in rankers}) == 1
    mean = rankers[0].model.encoding.fields[-1].mean.tolist()
    rows = [{"user": 1, "item": 1, "sound": sound} for sound in (None, mean)]
    assert np.ptp(rankers[0].predict(rows)) < 1e-6


def test_new_items_are_placed_by_their_vectors():
    log, items = shop.tables()
    old, new = log.filter(pl.col("item") < 100), log.filter(pl.col("item") >= 100)

    def auc(ignore):
        ranker = Ranker("lr", **shop.ROLES, ignore=ignore, holdout=0)
        return ranker.fit(old, items=items).evaluate(new)["auc"]

    assert auc("tastes,title") > auc("tastes,title,look,sound") + 0.1


WEIGHTS = [{"a": 0.6, "b c": -0.3}, {}, {"a": 3.0, "27": 4.0}, {"b c": 0.5}]
WEIGHED = [{"w=a": 0.6, "w=b c": -0.3}, {"w=(missing)": 1}, {"w=a": 0.6, "w=27": 0.8}]
WEIGHED += [{"w=b c": 0.5}]
ITEMS = [[f"{tag}:{weight}" for tag, weight in each.items()] for each in WEIGHTS]
MAPS = pa.array([list(each.items()) for each in WEIGHTS], pa.map_(pa.string(), pa.float32()))


@pytest.mark.parametrize(
    "cells",
    [
        *(WEIGHTS, ITEMS, MAPS, MAPS.to_pylist(), pd.Series(WEIGHTS)),
        *[pl.Series(MAPS)] * hasattr(pl, "Map"),  # From Polars 2.
        pa.concat_arrays([MAPS[2:], MAPS])[2:],
        list(map("|".join, ITEMS)),
        list(map(str, ITEMS)),
        list(map(json.dumps, WEIGHTS)),
    ],
)
def test_weights_are_the_same_however_they_are_written(cells):
    encoder = FeatureEncoder(min_count=1).fit({"w": cells})
    assert entries(encoder, {"w": cells}) == WEIGHED
    column = column_of(WEIGHTS, encoder.schema_.columns["w"])
    assert [column.cell(row) for row in (0, 2)] == [["a:0.6", "b c:-0.3"], ["a:3", "27:4"]]


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "log.parquet"])
def test_weights_from_objects_and_maps_in_files(tmp_path, name):
    rows = [{"w": each, "y": row % 2} for row, each in enumerate(WEIGHTS)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "log.json").write_text(json.dumps(rows))
    pq.write_table(pa.table({"w": MAPS, "y": [0, 1] * 2}), tmp_path / "log.parquet")
    options = {"label": "y", "weighted_tags": "w", "min_count": 1, "holdout": 0}
    ranker = Ranker("lr", **options).fit(tmp_path / name)
    expected = Ranker("lr", **options).fit(rows).predict(rows)
    assert len(set(expected)) == 4
    np.testing.assert_array_equal(ranker.predict(tmp_path / name), expected)


def test_whole_numbers_are_weights_only_if_asked():
    table = {"w": ["size:3|fit:4", "size:3|size:1|fit"]}
    assert kinds_of(table) == {"w": "tags"}
    encoder = FeatureEncoder(weighted_tags=["w"]).fit(table)
    expected = [{"w=size": 0.6, "w=fit": 0.8}, {"w=size": 0.97014, "w=fit": 0.24254}]
    assert entries(encoder, table) == expected


@pytest.mark.parametrize("item", ["a:much", "a:", "a:nan", "a:1e39", "a:0,5"])
def test_a_bad_weight_is_refused_with_its_row(item):
    with pytest.raises(InputError, match=r"row 2: column 'w' .* no finite number"):
        FeatureEncoder(weighted_tags=["w"]).fit({"w": ["a:1|b:2", f"b:1|{item}", "a:2|b:1"]})
    with pytest.raises(InputError, match="'w' takes tags with weights"):
        column_of([[item]], ColumnSpec("w", "weighted tags"))


@pytest.mark.parametrize("kind", ["lr", "fm"])
def test_requests_frames_files_and_the_format_page_agree(tmp_path, kind):
    shop.trained(kind).save(tmp_path / "model")
    ranker, page = linrank.load(tmp_path / "model"), numpy_scorer.load(tmp_path / "model")
    for rows in shop.requests(20 if kind == "fm" else 4), shop.without_stored(shop.requests(4)):
        expected = [numpy_scorer.predict(page, row) for row in rows]
        assert np.std(expected) > 0.05
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for source in rows, pl.DataFrame(rows), pd.DataFrame(rows), tmp_path / "rows.jsonl":
            np.testing.assert_allclose(ranker.predict(source), expected, atol=1e-5)
        ranked = {each.item: each.score for each in ranker.rank("3", rows, {"tastes": None})}
        expected = ranker.predict([row | {"user": "3"} for row in rows])
        np.testing.assert_allclose([ranked[row["item"]] for row in rows], expected, atol=1e-5)


def test_explanations_name_words_dimensions_and_tags():
    row = {"user": 1, "item": 1, "title": "Red 茶杯", "tastes": {"drama": 0.5}}
    (found,) = shop.trained("fm").explain([row])
    names = {each["name"] for each in found["contributions"]}
    assert {"title=red", "title=茶杯", "look=dimension 3", "sound=component 64"} <= names
    assert "tastes=drama" in names
    assert 1 / (1 + np.exp(-found["score"])) == pytest.approx(found["prediction"], abs=1e-5)


def test_an_update_learns_new_words_tags_and_items(tmp_path):
    shop.trained("fm").save(tmp_path / "model")
    log, items = shop.tables()
    fresh = items[1:3].with_columns(item=pl.Series([900, 901]), title=pl.Series(["vase", "花瓶"]))
    rows = [
        {"user": 1, "item": 900 + n % 2, "tastes": {"noir": 0.5}, "click": n % 2} for n in range(60)
    ]
    ranker = linrank.load(tmp_path / "model").update(
        log[:200].to_dicts() + rows, items=fresh, force=True
    )
    encoding = ranker.model.encoding
    assert {"title=vase", "title=花瓶", "tastes=noir"} <= set(
        map(encoding.feature_name, range(encoding.n_features))
    )
    described = [row | item for row, item in zip(rows, fresh.to_dicts(), strict=False)]
    np.testing.assert_allclose(ranker.predict(rows[:2]), ranker.predict(described), atol=1e-6)
    assert ranker.rank(1, [901], {"tastes": None})[0].shown == {"title": "花瓶"}


def test_a_server_takes_each_kind_and_bounds_its_crosses():
    service, rows = Service(shop.trained("lr").model, datetime.now(UTC), "model"), shop.requests(8)
    rows[0]["tastes"] = {"drama": 0.5}
    answer = service.predict(parse(PredictRequest, json.dumps({"rows": rows}).encode()), 100)
    np.testing.assert_allclose(answer.body["scores"], shop.trained("lr").predict(rows), atol=1e-6)
    long = {"title": " ".join(map(str, range(20_000))), "tastes": None}
    with pytest.raises(TooLargeError, match="pairs"):
        service.rank(RankRequest(user=1, context=long), 1000)
