"""Text, vectors and weighted tags, beside scikit-learn's vectorisers."""

import numpy as np
import polars as pl
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

from benchmarks.harness import DATA, Result, median_seconds
from linrank import FeatureEncoder, Ranker

CHARACTERS = {"analyzer": "char", "ngram_range": (1, 2)}


def labelled_texts():
    """Each set's name, its texts, a label that they bear on, and scikit-learn's options for it."""
    films = pl.read_csv(DATA / "movielens-small" / "movies.csv")
    yield "MovieLens titles", films["title"], films["genres"].str.contains("Horror"), {}
    sold = pl.read_parquet(DATA / "online-retail" / "onlineretail.parquet")
    goods = sold.drop_nulls("Description").group_by("Description", maintain_order=True)
    goods = goods.agg(pl.col("UnitPrice").median())
    yield "Online Retail descriptions", goods["Description"], goods["UnitPrice"] > 2, {}
    videos = pl.read_csv(DATA / "kuairec" / "kuairec_caption_category.csv", infer_schema=False)
    videos = videos.drop_nulls(["caption", "first_level_category_name"])
    is_food = videos["first_level_category_name"] == "美食"
    yield "KuaiRec captions", videos["caption"], is_food, CHARACTERS


def race(job, ours, peers):
    """Against the fastest of the peers."""
    times = {name: median_seconds(work) for name, work in peers.items()}
    name = min(times, key=times.get)
    return Result(job, median_seconds(ours), name, times[name], target=2)


def text_results(name, texts, labels, options):
    table, strings = pl.DataFrame({"text": texts, "y": labels}), texts.to_list()
    peers = {
        kind.__name__: lambda kind=kind: kind(**options).fit_transform(strings)
        for kind in (CountVectorizer, HashingVectorizer)
    }
    encoder, job = FeatureEncoder(text=["text"]), f"Encode {len(texts):,} {name}"
    yield race(job, lambda: encoder.fit_transform(table.select("text")), peers)

    is_test = np.arange(len(table)) % 5 == 4
    train, test = table.filter(~is_test), table.filter(is_test)
    ours = Ranker("lr", label="y", text=["text"]).fit(train).predict(test)
    vectoriser = TfidfVectorizer(min_df=2, **options)
    peer = LogisticRegressionCV(cv=3, scoring="neg_log_loss", max_iter=300)
    peer.fit(vectoriser.fit_transform(train["text"]), train["y"])
    theirs = peer.decision_function(vectoriser.transform(test["text"]))
    ours, theirs = (roc_auc_score(test["y"], scores) for scores in (ours, theirs))
    yield Result(f"LR on {name}", ours, "TF-IDF and LR", theirs, "AUC")


def run():
    for each in labelled_texts():
        yield from text_results(*each)

    random = np.random.default_rng(0)
    tags, weights = random.zipf(1.3, (100_000, 8)) % 5000, random.random((100_000, 8)).round(3)
    cells = ["|".join(map("t{}:{}".format, *row)) for row in zip(tags, weights, strict=True)]

    def as_dicts():
        pairs = ((item.split(":") for item in cell.split("|")) for cell in cells)
        return DictVectorizer().fit_transform({t: float(w) for t, w in row} for row in pairs)

    table = pl.DataFrame({"tags": cells})
    job = "Encode 100,000 lists of 8 weighted tags"
    yield race(job, lambda: FeatureEncoder().fit_transform(table), {"DictVectorizer": as_dicts})

    vectors = random.standard_normal((50_000, 384), np.float32)
    frame = pl.DataFrame({"vector": vectors})
    peers = {"PCA": lambda: PCA(64).fit_transform(frame["vector"].to_numpy())}
    job = "Encode 50,000 embeddings of 384 numbers"
    yield race(job, lambda: FeatureEncoder().fit_transform(frame), peers)
