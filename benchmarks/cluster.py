"""A Spark session on this machine's loopback, and matrices as DataFrames of vectors."""

import json
import os
import socket
import subprocess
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
    # local-cluster would look for a source tree's.
    os.environ["SPARK_SCALA_VERSION"] = "2.12" if pyspark.__version__ < "4" else "2.13"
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


@contextmanager
def connect_session(**settings):
    """A client of a real Spark Connect server, which runs in another process."""
    from pyspark.sql import SparkSession

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings |= {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
    }
    command = [sys.executable, "-m", __name__, json.dumps(settings)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as server:
        assert "ready\n" in server.stdout, "the server did not start"
        session = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
        try:
            yield session
        finally:
            session.stop()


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


if __name__ == "__main__":  # The server of ``connect_session``, which ends when its input does.
    with local_session(**json.loads(sys.argv[1])):
        print("ready", flush=True)
        sys.stdin.read()
