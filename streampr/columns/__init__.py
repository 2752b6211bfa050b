"""Turns a log's Arrow columns into labels, numbers, keys, times and ids, alike in every format.

`RowReader` (rows.py) takes a `RawBatch` from `streampr.sources`, and returns checked rows for an
accumulator. Each other module reads one kind of column for it.
"""
