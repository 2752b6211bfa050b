"""An index of consecutive numbers, of which pandas saves only the start, the stop and the step."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa


class RangeIndex(NamedTuple):
    name: str
    values: range

    def added_to(self, batches: Iterable[pa.RecordBatch], start: int) -> Iterator[pa.RecordBatch]:
        """Yield consecutive batches with the index as a column. They begin at a row, from 0."""
        for batch in batches:
            values = self.values[start : start + len(batch)]
            column = np.arange(len(values), dtype=np.int64) * values.step + values.start
            yield batch.append_column(self.name, pa.array(column))
            start += len(batch)


def range_index_in(schema: pa.Schema) -> RangeIndex | None:
    """Return the index that a schema's metadata describes, if it has a name that no column has.

    Arrow keeps that metadata when rows are dropped, so it holds only if the lengths are equal.
    """
    with suppress(LookupError, TypeError, ValueError, OverflowError):  # Any other kind of index.
        [index] = json.loads(schema.metadata[b"pandas"])["index_columns"]
        values = range(index["start"], index["stop"], index["step"])
        name = index["name"]
        if name is not None and str(name) not in schema.names and len(values):
            return RangeIndex(str(name), values)
    return None
