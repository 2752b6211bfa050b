"""What the reader of each format of table returns: the live files of one version of a table."""

import re
from typing import NamedTuple

from streampr.inputs.arrays import Indices
from streampr.sources.raw_batches import InheritedColumns


class LiveFile(NamedTuple):
    """What a table's record says about one of its current data files."""

    columns: InheritedColumns | None = None
    """The file's partition values, and the table's names for its columns.

    It is None if the partition values are to be read from folder names, as outside a table.
    """
    deleted: Indices | None = None
    """The rows, counted from 1, that the table has marked as deleted."""


class TableVersion(NamedTuple):
    """One version of a table, which the formats call a snapshot."""

    version: int
    files: dict[str, LiveFile]
    """The live files, by their paths in the table's file system."""
    root: str | None = None
    """The table's top folder, if its record says where that is."""
    folders: tuple[str, ...] = ()
    """The folders of its record and its data, if the format lets them lie outside the root."""


def path_in_store(location: str) -> str:
    """Return a URI that a table has recorded as the path that a file system of Arrow's takes.

    >>> [path_in_store(uri) for uri in ("s3a://lake/t", "file:/t", "hdfs://host:9000/t", "/t")]
    ['lake/t', '/t', '/t', '/t']
    """
    # These schemes lose their host, and the slash before a drive of Windows, as in file:/C:/t.
    path = re.sub(r"^(file|hdfs|viewfs):(//[^/]*)?(/(?=[A-Za-z]:))?", "", location)
    # An object store keeps its bucket. Azure writes that as container@account.
    return re.sub(r"^\w+://([^/@]*)(@[^/]*)?", r"\1", path)
