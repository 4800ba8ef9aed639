"""Each container and dialect, from the file to numbered chunks, beside pandas' reader for it."""

import bz2
import lzma
import zipfile
from functools import partial
from statistics import median

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.orc

from benchmarks.harness import Result, scratch, timed
from linrank.config import Config
from linrank.io.containers import File
from linrank.io.lines import PIECE_BYTES, as_utf8
from linrank.io.sources import open_log
from linrank.io.tables import column_specs

ROWS = 1_000_000
SHOWN = 10


def log_of(rows):
    random = np.random.default_rng(0)
    ids = {"user_id": 50_000, "item_id": 5_000, "city": 300}
    columns = {name: random.integers(0, size, rows) for name, size in ids.items()}
    columns |= {"price": random.gamma(2, 9, rows).round(2), "click": random.integers(0, 2, rows)}
    return pl.DataFrame(columns).with_columns(city=pl.format("town{}", "city"))


def read(path, **options):
    raw = open_log(path, Config(n_jobs=2, **options))
    return sum(chunk.n_rows for chunk in raw.chunks(list(column_specs(raw, {}).values())))


def compare(job, path, load, **options):
    """The median of three rounds, taken in turn; or one, if it is slow."""

    def theirs():
        return len(load(path).apply(lambda column: column.factorize()[0]))

    n_rows, rounds = read(path, **options), []
    while len(rounds) < 3 and sum(map(sum, rounds)) < 1.5:
        seconds, counted = timed(theirs)
        assert counted == n_rows
        rounds.append((timed(partial(read, path, **options))[0], seconds))
    ours, peer = map(median, zip(*rounds, strict=True))
    job, note = f"{job}, {n_rows:,} rows", floor(path, job)
    return Result(job, ours, "pandas, with factorize", peer, target=2, note=note)


def floor(path, job):
    """The time of a step that linrank leaves to a library, and cannot do without."""
    file = File(path, "big5" if job == "Big5" else None)
    if file.is_packed:
        step, work = "unpacking", lambda: sum(map(len, file.blocks(PIECE_BYTES)))
    elif file.encoding:
        step, work = "decoding", lambda: sum(map(len, as_utf8(file)))
    elif job == "Ctrl-A":
        step = "splitting cells"
        work = partial(pl.read_csv, path, separator="\x01", infer_schema=False)
    else:
        return ""
    return f"{step} alone takes {timed(work)[0]:.3f} s"


def text_files(log):
    """Each job's bytes, and the options of ``read_csv`` for them."""
    text = log.write_csv().encode()
    yield "CSV", text, {}
    yield "CSV, bzip2", bz2.compress(text), {"compression": "bz2"}
    yield "CSV, xz", lzma.compress(text, preset=1), {"compression": "xz"}
    yield "Ctrl-A", text.replace(b",", b"\x01"), {"sep": "\x01"}
    yield "::", text.replace(b",", b"::"), {"sep": "::", "engine": "python"}
    yield "Big5", text.replace(b"town", "台北市".encode("big5")), {"encoding": "big5"}
    tabs = text.replace(b",", b"\t")
    yield "TSV, bare quotes", tabs.replace(b"town1", b'"town1'), {"sep": "\t", "quoting": 3}
    quoted = log.write_csv(quote_style="non_numeric").encode()
    yield "CSV, backslashes", quoted.replace(b"town1", b'town\\"1'), {"escapechar": "\\"}


def expanded(path):
    frame = pd.read_parquet(path).explode("item_id")
    pairs = zip(frame["item_id"], frame["click"], strict=True)
    return frame.assign(click=[item in clicked for item, clicked in pairs])


def nested(path):
    frame = pd.read_json(path, lines=True)
    return frame.join(pd.json_normalize(frame.pop("item")))


def run():
    log = log_of(ROWS)
    with scratch() as folder:
        path = folder / "log"
        for job, content, options in text_files(log):
            path.write_bytes(content)
            yield compare(job, path, partial(pd.read_csv, **options))
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("log.csv", log.write_csv())
        yield compare("CSV, zip", path, partial(pd.read_csv, compression="zip"))
        path.write_bytes(pa.compress(log.write_csv().encode(), "zstd"))
        yield compare("CSV, zstd", path, lambda p: pd.read_csv(pa.input_stream(p, "zstd")))
        log.write_ipc(path, compat_level=pl.CompatLevel.oldest())
        yield compare("Feather", path, pd.read_feather)
        pyarrow.orc.write_table(log.to_arrow(compat_level=pl.CompatLevel.oldest()), path)
        yield compare("ORC", path, pd.read_orc)
        log.write_json(path)
        yield compare("JSON array", path, pd.read_json)
        log.select("user_id", "click", item=pl.struct("item_id", "price")).write_ndjson(path)
        yield compare("Nested JSON Lines", path, nested)
        requests = log.group_by(request=pl.int_range(ROWS) // SHOWN).agg(
            pl.first("user_id", "city"), "item_id", click=pl.col("item_id").head(1)
        )
        requests.write_parquet(path)
        yield compare("Impression lists", path, expanded, item="item_id", label="click")
        log.head(ROWS // 10).write_excel(path := folder / "log.xlsx")
        yield compare("xlsx", path, pd.read_excel)
