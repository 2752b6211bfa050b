"""Reads logs from files, tables, data frames and streams, as batches of Arrow columns.

A `Log` (log.py) says what to read. `find_partitions` (partitions.py) turns it into partitions, such
as the files of a folder, and each partition yields `RawBatch` objects (raw_batches.py). The values
in a raw batch are still as the source wrote them: `streampr.columns` checks and converts them.
"""
