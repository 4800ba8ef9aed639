"""The column types, a file for each, and reading values by them."""

from collections.abc import Mapping, Sequence
from typing import Any

from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Table
from linrank.features.spellings import BadCell
from linrank.features.types.base import COLUMN_TYPES, Sample

# isort: split
# Later ones win.
from linrank.features.types import number, category, text, tags, weighted, vector, time  # noqa: F401, I001
from linrank.features.types import latest, rates, stand_in  # noqa: F401

Record = Mapping[str, Any]


def infer_spec(sample: Sample, kind: str | None) -> ColumnSpec:
    """How to read a column: as the first type that recognises it, unless its kind is given."""
    if kind is not None:
        return COLUMN_TYPES[kind].spec(sample, "as asked")
    reasons = ((each, each.detect(sample)) for each in reversed(COLUMN_TYPES.values()))
    return next(each.spec(sample, reason) for each, reason in reasons if reason)


def column_of(values: Sequence[Any], spec: ColumnSpec) -> Any:
    """Read Python values as a column of the spec's kind."""
    column_type = COLUMN_TYPES[spec.kind]
    try:
        return column_type.parse_values(values, spec)
    except BadCell as error:
        raise InputError(str(error)) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"column {spec.name!r} takes {column_type.takes} ({str(error)[:100]}); "
            "correct the value, or leave it empty"
        ) from error


def table_of(records: Sequence[Record], specs: Sequence[ColumnSpec]) -> Table:
    """The specs' columns. A key that a record lacks is a missing value."""
    columns = {
        spec.name: column_of([record.get(spec.name) for record in records], spec) for spec in specs
    }
    return Table(len(records), columns)
