"""What a table's own record says of its data files."""

import re
from typing import NamedTuple

from streampr.inputs.arrays import Indices
from streampr.sources.raw_batches import InheritedColumns


class LiveFile(NamedTuple):
    columns: InheritedColumns | None = None
    """None where its folders name its keys, as they do outside a table."""
    deleted: Indices | None = None
    """The rows, counted from 1, that the table has marked as deleted."""


class TableVersion(NamedTuple):
    """One version of a table."""

    version: int
    files: dict[str, LiveFile]
    """By path in the table's file system."""
    root: str | None = None
    """Where the table is, if its record says so."""
    folders: tuple[str, ...] = ()
    """Those that it writes its record and its data to, if they may lie outside its root."""


def path_in_store(location: str) -> str:
    """Return a URI that a table has recorded as the path that a file system of Arrow's takes.

    >>> [path_in_store(uri) for uri in ("s3a://lake/t", "file:/t", "hdfs://host:9000/t", "/t")]
    ['lake/t', '/t', '/t', '/t']
    """
    path = re.sub(r"^(file|hdfs|viewfs):(//[^/]*)?(/(?=[A-Za-z]:))?", "", location)
    return re.sub(r"^\w+://([^/@]*)(@[^/]*)?", r"\1", path)  # Azure has container@account.
