"""Restores a pandas `RangeIndex` as a column, for the readers of Parquet and Feather.

pandas saves such an index only as a start, a stop and a step in the schema's metadata. If the index
has a name, it may well hold the ids that a join needs.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa


class RangeIndex(NamedTuple):
    """A named index of evenly spaced integers, with one value for each row of the file."""

    name: str
    values: range

    def append_to(self, batches: Iterable[pa.RecordBatch], start: int) -> Iterator[pa.RecordBatch]:
        """Yield consecutive batches with the index as a further column.

        `start` is the position in the file of the first batch's first row, from 0.
        """
        for batch in batches:
            values = self.values[start : start + len(batch)]
            column = np.arange(len(values), dtype=np.int64) * values.step + values.start
            yield batch.append_column(self.name, pa.array(column))
            start += len(batch)


def range_index_in(schema: pa.Schema) -> RangeIndex | None:
    """Return the range index in a schema's metadata, if it has a name that no column has.

    Arrow keeps that metadata when rows are dropped, so the caller must check that the index is as
    long as the file.
    """
    # These errors mean that pandas did not write the file, or that it has another kind of index.
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        [index] = json.loads(schema.metadata[b"pandas"])["index_columns"]
        values = range(index["start"], index["stop"], index["step"])
        name = index["name"]
        if name is not None and str(name) not in schema.names and len(values):
            return RangeIndex(str(name), values)
    return None
