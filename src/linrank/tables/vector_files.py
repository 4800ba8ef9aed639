"""Writing vectors as Parquet."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from linrank.kernels.rows import Floats


def write_vectors(
    batches: Iterable[tuple[Sequence[str | None], Floats]], width: int, path: Path
) -> None:
    """Write ids and their vectors, as the columns ``id`` and ``vector``, a batch at a time."""
    schema = pa.schema({"id": pa.string(), "vector": pa.list_(pa.float32(), width)})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for ids, vectors in batches:
            lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write_table(pa.table([pa.array(ids, pa.string()), lists], schema=schema))
