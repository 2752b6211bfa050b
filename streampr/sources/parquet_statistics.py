"""Reads the minimum and the maximum of each row group from a Parquet file's footer.

A filter can then skip a row group without decoding it. See `ReadContext.bounds`.
"""

from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streampr.inputs.roles import Role
from streampr.sources.fields import pandas_settings, pick
from streampr.sources.raw_batches import BOUNDS_ROWS
from streampr.sources.schema import Column, FieldPath


class _Leaf(NamedTuple):
    """A column as Parquet stores it. Each field of a struct is a leaf of its own."""

    number: int
    data_type: pa.DataType
    """The type of its values once they are read."""
    keeps_order: bool
    """Whether the values that are read sort as the stored values do."""


class FooterStatistics:
    """What a file's footer says of the wanted columns."""

    def __init__(self, file: pq.ParquetFile, columns: dict[Role, Column]) -> None:
        self._metadata = file.metadata
        leaf_count = file.metadata.num_columns
        number_by_name = {file.schema.column(number).path: number for number in range(leaf_count)}
        no_rows = pa.RecordBatch.from_pylist([], file.schema_arrow)

        self._leaves: dict[Role, _Leaf] = {}
        for role, column in columns.items():
            number = number_by_name.get(leaf_name(column.path))
            # The periods and intervals of pandas are read as text, and stored as numbers.
            if number is not None and not pandas_settings(file.schema_arrow.field(column.path[0])):
                self._leaves[role] = _Leaf(
                    number=number,
                    data_type=pick(no_rows, column.path).type,
                    keeps_order=_keeps_order(file.schema.column(number)),
                )

    def bounds_of(self, group: int) -> dict[Role, pa.Array]:
        """Return the columns of a row group's bounds batch, for the roles that have statistics."""
        row_group = self._metadata.row_group(group)
        bounds = {}
        for role, leaf in self._leaves.items():
            statistics = row_group.column(leaf.number).statistics
            if statistics is None or not statistics.has_null_count:
                continue
            if statistics.null_count == row_group.num_rows:
                bounds[role] = pa.nulls(BOUNDS_ROWS, leaf.data_type)
            elif statistics.has_min_max and leaf.keeps_order:
                # Statistics leave NaN out, so a column of floats may always have missing values.
                may_be_missing = statistics.null_count or pa.types.is_floating(leaf.data_type)
                # The conversion fails if the type is changed on reading. There are then no bounds.
                with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
                    third = None if may_be_missing else statistics.min
                    bounds[role] = pa.array([statistics.min, statistics.max, third], leaf.data_type)
        return bounds


def leaf_name(path: FieldPath) -> str:
    """Return a path as Parquet names it."""
    return ".".join(map(str, path))


def _keeps_order(leaf: pq.ColumnSchema) -> bool:
    """Say whether the values that are read sort as the stored values do.

    UUIDs, decimals, half floats and bytes that need not be UTF-8 do not, as they are converted.
    """
    logical_type = leaf.logical_type.type
    if logical_type == "DECIMAL":
        return False
    holds_bytes = leaf.physical_type in ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")
    return bool(logical_type == "STRING" or not holds_bytes)
