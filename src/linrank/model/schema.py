"""How a model reads its tables: each column's kind, and the columns with a role."""

from dataclasses import dataclass, field
from typing import Literal

from linrank.model.storage import stored

Kind = Literal["category", "number", "tags", "time", "indexed", "shown"]

# The columns of a table read from libsvm or libffm text.
INDEXED_LABEL, INDEXED_FEATURES = "label", "features"


@stored("column")
@dataclass(frozen=True)
class ColumnSpec:
    """A column's kind, and why. A ``shown`` column, such as a title, is text and no feature."""

    name: str
    kind: Kind
    reason: str = ""
    # A date's form, for strptime; any time of day may follow. None is ISO 8601, or a count.
    time_format: str | None = None
    decimal: str | None = None  # The decimal mark, if the training file had numbers here.


@stored("schema")
@dataclass(frozen=True)
class Schema:
    columns: dict[str, ColumnSpec]
    features: list[str]  # The columns that the encoding draws on.
    label: str | None = None
    user: str | None = None
    item: str | None = None
    time: str | None = None
    weight: str | None = None
    header: list[str] = field(default_factory=list)  # The training log's columns, in order.
    headerless: bool = False
    sparse_format: Literal["libsvm", "libffm"] | None = None
