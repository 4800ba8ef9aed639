"""s3:// paths, against a mock on this machine."""

import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import boto3
import numpy as np
import polars as pl
import pytest
from moto.server import ThreadedMotoServer
from reading import read

import linrank
from linrank.errors import InputError, LinrankError, ModelFileError
from linrank.serve.service import Service

LOG = pl.DataFrame({"item": [f"i{n % 5}" for n in range(80)], "y": [n % 5 // 3 for n in range(80)]})


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    settings = {
        **dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], endpoint),
        **dict.fromkeys(["AWS_REGION", "AWS_DEFAULT_REGION"], "us-east-1"),
        **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "dummy"),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1"),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="logs")
        LOG.write_parquet(parquet := io.BytesIO())
        objects = {
            "log.csv.gz": gzip.compress(LOG.write_csv().encode()),
            "days/day=10/part-0": parquet.getvalue(),
            "days/day=2/part-0": parquet.getvalue(),
            "days/_SUCCESS": b"done",
            "lake/part-0.parquet": parquet.getvalue(),
            "lake/_delta_log/0.json": b"{}",
            "bad.csv": b"a,b\n1,2\n3\n4,5\n",
        }
        for key, content in objects.items():
            client.put_object(Bucket="logs", Key=key, Body=content)
        yield client
    server.stop()


def test_objects_prefixes_and_globs(s3):
    rows = LOG.to_dict(as_series=False)
    assert read("s3://logs/log.csv.gz") == read("s3://logs/l*.gz") == rows
    twice = {name: values * 2 for name, values in rows.items()} | {"day": [2] * 80 + [10] * 80}
    assert read("s3://logs/days/") == read("s3://logs/days/*/part-?") == twice


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("s3://logs/none.csv", "there is no file s3://logs/none.csv"),
        ("s3://logs/lake", "is a Delta Lake table"),
        ("s3://logs/bad.csv", "s3://logs/bad.csv, line 3 should have 2 cells"),
    ],
)
def test_faults_name_the_address(s3, path, cause):
    with pytest.raises(InputError, match=cause):
        read(path)


def test_models_are_saved_loaded_and_updated(s3, tmp_path):
    ranker = linrank.Ranker("lr", label="y").fit("s3://logs/log.csv.gz")
    ranker.save(path := "s3://logs/models/m.linrank")
    s3.download_file("logs", "models/m.linrank", str(tmp_path / "copy"))
    for copy in path, tmp_path / "copy":
        np.testing.assert_array_equal(linrank.load(copy).predict(LOG), ranker.predict(LOG))
    assert Service.load(Path(path)).model.schema == ranker.model.schema
    first, second = linrank.load(path), linrank.load(path)
    first.update(LOG[:50]).save(path)
    with pytest.raises(LinrankError, match="was replaced while this update ran"):
        second.update(LOG[:40]).save(path)
    with pytest.raises(ModelFileError, match="no model file at s3://logs/none"):
        linrank.load("s3://logs/none")
    with pytest.raises(InputError, match="bucket s3://absent does not exist"):
        ranker.save("s3://absent/m.linrank")


def test_the_command_line(s3):
    def run(*words):
        command = [sys.executable, "-m", "linrank", *words]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    train = "train", "s3://logs/log.csv.gz", "--label", "y", "--item", "item", "--model", "lr"
    assert "Saved s3://logs/cli.linrank" in run(*train, "-o", "s3://logs/cli.linrank").stdout
    assert json.loads(run("rank", "s3://logs/cli.linrank", "--json").stdout)[0]["item"] in (
        "i3",
        "i4",
    )
    assert "is an input" in run(*train, "-o", "s3://logs/log.csv.gz").stderr
