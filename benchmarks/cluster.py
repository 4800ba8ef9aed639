"""A Spark session on this machine's loopback, and matrices as DataFrames of vectors."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

import linrank


@contextmanager
def local_session(master="local[2]", **settings):
    """Executors run this Python, with this linrank. The JVM has ended when the block has."""
    import pyspark
    from pyspark.sql import SparkSession

    os.environ["PYSPARK_PYTHON"], os.environ["SPARK_LOCAL_IP"] = sys.executable, "127.0.0.1"
    os.environ["SPARK_SCALA_VERSION"] = "2.13"  # local-cluster would look for a source tree's.
    with tempfile.TemporaryDirectory(prefix="linrank-spark-") as folder:
        # local-cluster writes its executors' logs under SPARK_HOME.
        os.environ["SPARK_HOME"] = folder
        for part in ("bin", "jars", "python"):
            Path(folder, part).symlink_to(Path(pyspark.__file__).parent / part)
        defaults = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "FATAL",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.warehouse.dir": folder,
            "spark.sql.files.openCostInBytes": "1g",  # A partition for each file.
            "spark.executorEnv.PYTHONPATH": str(Path(linrank.__file__).parents[1]),
        }
        session = SparkSession.builder.master(master).config(map=defaults | settings).getOrCreate()
        try:
            yield session
        finally:
            gateway = pyspark.SparkContext._gateway
            session.stop()
            gateway.shutdown()
            gateway.proc.stdin.close()
            gateway.proc.wait()
            pyspark.SparkContext._gateway = pyspark.SparkContext._jvm = None


def vector_frame(session, folder, matrix, partitions=2, **columns):
    """``features``, ``row`` and these columns, read from a file in ``folder`` per partition."""
    from pyspark.ml.linalg import VectorUDT
    from pyspark.sql.pandas.types import from_arrow_schema

    matrix = sparse.csr_array(matrix).sorted_indices()
    n_rows, offsets = matrix.shape[0], matrix.indptr.astype(np.int32)
    parts = {
        "type": np.zeros(n_rows, np.int8),
        "size": np.full(n_rows, matrix.shape[1], np.int32),
        "indices": pa.ListArray.from_arrays(offsets, matrix.indices.astype(np.int32)),
        "values": pa.ListArray.from_arrays(offsets, matrix.data.astype(np.float64)),
    }
    others = pa.table({"row": np.arange(n_rows), **columns})
    table = others.append_column("features", pa.StructArray.from_arrays(parts.values(), parts))
    path = Path(tempfile.mkdtemp(dir=folder))
    for number, rows in enumerate(np.array_split(np.arange(n_rows), partitions)):
        pq.write_table(table.take(rows), path / f"{number:04}.parquet")
    reader = session.read.schema(from_arrow_schema(others.schema).add("features", VectorUDT()))
    return reader.parquet(str(path))
