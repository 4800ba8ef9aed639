from functools import partial

import numpy as np
import polars as pl
import pytest

from benchmarks.cluster import local_session, vector_frame


@pytest.fixture(scope="session")
def spark():
    """Two executor processes, so that all that a cluster must send really is sent."""
    settings = {
        "spark.executor.memory": "600m",
        "spark.locality.wait": "0",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.cores.max": "2",
        "spark.shuffle.io.maxRetries": "0",  # Give up at once on the executor that a test kills.
    }
    with local_session("local-cluster[2,1,1024]", **settings) as session:
        yield session


@pytest.fixture(scope="session")
def vectors(spark, tmp_path_factory):
    """Makes a DataFrame from a matrix, a number of partitions, and other columns."""
    return partial(vector_frame, spark, tmp_path_factory.mktemp("vectors"))


@pytest.fixture(scope="session")
def movielens(data):
    """Training and test rows, with the movies' genres."""
    ratings, movies = (
        pl.read_csv(data / "movielens-small" / f"{n}.csv") for n in ("ratings", "movies")
    )
    rows = ratings.join(movies, on="movieId", maintain_order="left")
    held = np.arange(len(rows)) % 5 == 4
    return rows.filter(~held), rows.filter(held)
