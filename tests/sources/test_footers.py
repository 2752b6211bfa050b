"""What a columnar file says of its rows without holding it: statistics, and pandas' index."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from streampr import InputError, replay
from streampr.sources import arrow

IDS = [UUID(int=number) for number in (1, 2, 3, 2**127)]
SECOND = datetime(2026, 3, 1)


@pytest.mark.parametrize(
    ("values", "kind", "literal"),
    [
        ([id.bytes for id in IDS], pa.uuid(), f"'{IDS[1]}'"),
        ([id.bytes for id in IDS], pa.binary(16), f"'{IDS[1]}'"),
        ([b"ja", b"jk", b"jz", b"zz"], pa.binary(2), "'6a6b'"),
        ([b"ab", b"a\xff", b"b", b"c"], pa.binary(), r"'a\xff'"),
        ([Decimal(number) for number in (9, 10, 11, 200)], pa.decimal128(5, 0), "10"),
        ([Decimal(f"{number}.1") for number in (-9, 0, 11, 20)], pa.decimal128(5, 1), "0.1"),
        (np.float16([-1, 0.5, 2, 3]), pa.float16(), "0.5"),
        ([1, 2**63, 2**63 + 1, 2**64 - 1], pa.uint64(), str(2**63)),
        ([1, 2**31, 2**31 + 1, 2**32 - 1], pa.uint32(), str(2**31)),
        (["a", "b", "é", "😀"], pa.string(), "'b'"),
        (["1", "10.0", "2", "3"], pa.string(), "10"),
        ([date(2026, 3, day) for day in (1, 2, 3, 4)], pa.date64(), "'2026-03-02'"),
        ([time(hour) for hour in (1, 2, 3, 4)], pa.time32("s"), "'02:00:00'"),
        ([SECOND + timedelta(day) for day in range(4)], pa.timestamp("s"), "'2026-03-02'"),
    ],
)
@pytest.mark.parametrize("group_rows", [1, 3])
def test_statistics_drop_no_row_that_matches(folder, values, kind, literal, group_rows):
    table = pa.table({"label": [1] * 4, "score": [1, 2, 3, 4], "c": pa.array(values, kind)})
    pq.write_table(table, "log", row_group_size=group_rows)
    assert replay("log", where=f"c = {literal}").curve().thresholds.tolist() == [2]
    assert replay("log", where=f"c <> {literal}").curve().thresholds.tolist() == [4, 3, 1]


WRITERS = {
    "parquet": lambda table: pq.write_table(table, "log", row_group_size=4),
    "feather": lambda table: pyarrow.feather.write_feather(table, "log", chunksize=4),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("ids", [range(100, 110), range(30, 0, -3)])
def test_an_index_of_consecutive_numbers_is_a_column(folder, monkeypatch, kind, ids):
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", 3)
    frame = pd.DataFrame({"label": 1, "score": list(ids)}, pd.RangeIndex.from_range(ids, "id"))
    table = pa.Table.from_pandas(frame)
    assert "id" not in table.column_names
    WRITERS[kind](table)
    assert replay("log", where="id = score").rows == 10
    last = replay("log", where=f"score = {ids[-1]}", by="id")  # Earlier row groups are skipped.
    assert list(last) == [ids[-1]]
    labels = pd.DataFrame({"id": ids, "label": np.arange(10) < 3})
    assert replay("log", labels=labels, id="id").curve().positives == 3


@pytest.mark.parametrize("kind", WRITERS)
def test_an_index_that_no_longer_fits_the_rows_is_no_column(folder, kind):
    frame = pd.DataFrame({"label": 1, "score": 0.5}, pd.RangeIndex(10, name="id"))
    WRITERS[kind](pa.Table.from_pandas(frame)[3:])
    assert replay("log").rows == 7
    with pytest.raises(InputError, match='no column "id"'):
        replay("log", where="id > 4")
