"""A table or a view of a SQLite file, read a batch of rows at a time. The file is not changed."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from streampr.inputs.errors import InputError, printable, reason_of
from streampr.sources.members import choose_member
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.schema import FieldPath
from streampr.sources.untyped_rows import raw_batches_of_rows

_TABLES_AND_VIEWS = """
    SELECT name, type, sql FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'
"""
_VERSIONS_AT = 18
_VERSIONS_WITH_WAL = b"\2\2"
"""A file's header has these two bytes at that offset if it uses a write-ahead log."""


def read_sqlite(
    path: Path, wal: Path, member: str | None, context: ReadContext
) -> Iterator[RawBatch]:
    """Yield the rows of a file on the local disk, with those that its write-ahead log commits."""
    try:
        with _connected(path, wal, context) as database:
            yield from _read_table(database, member, context)
    except sqlite3.Error as error:
        reason = printable(reason_of(error))
        raise InputError(f"{context.source} cannot be read by SQLite: {reason}.") from None


@contextmanager
def _connected(path: Path, wal: Path, context: ReadContext) -> Iterator[sqlite3.Connection]:
    """Open a database without writing anything, and raise afterwards if it changed unseen."""
    before = path.stat()
    has_wal = wal.exists()
    with path.open("rb") as file:
        file.seek(_VERSIONS_AT)
        uses_wal = file.read(len(_VERSIONS_WITH_WAL)) == _VERSIONS_WITH_WAL
    # Even a reader would create the log, which a folder may forbid, and would leave it behind.
    mode = "immutable=1" if uses_wal and not has_wal else "mode=ro"
    # Batches are taken by one thread at a time, though not always by the same.
    database = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, check_same_thread=False)
    with closing(database):
        database.execute("PRAGMA trusted_schema = OFF")
        encoding = context.log.format.encoding or "utf-8"
        database.text_factory = partial(str, encoding=encoding, errors="replace")
        yield database
    after = path.stat()
    has_changed = before.st_size != after.st_size or before.st_mtime_ns != after.st_mtime_ns
    if has_changed and not has_wal:
        raise InputError(f"{context.source} was written to while it was read.", "Try again.")


def _read_table(
    database: sqlite3.Connection, member: str | None, context: ReadContext
) -> Iterator[RawBatch]:
    has_rowid = {
        name: kind == "table" and not re.search(r"without\s+rowid", sql, re.IGNORECASE)
        for name, kind, sql in database.execute(_TABLES_AND_VIEWS)
    }

    def columns_if_readable(name: str) -> list[FieldPath]:
        try:
            return _columns_of(database, name)
        except sqlite3.OperationalError:  # It may need a function or a module of its program's.
            if len(has_rowid) == 1:
                raise
            return []

    table = choose_member(context, "table", list(has_rowid), member, columns_if_readable)
    if table is None:
        return
    paths = _columns_of(database, table)
    positions = {role: column.position for role, column in context.resolve(paths).items()}
    # An index that covers the selected columns would give the rows in its own order, and a join by
    # position needs the table's. Only a table with a rowid can be told to use no index.
    query = f"SELECT * FROM {_quoted(table)}"
    if has_rowid[table] and positions:
        names = [str(paths[position][0]) for position in positions.values()]
        selected = ", ".join(map(_quoted, names))
        query = f"SELECT {selected} FROM {_quoted(table)} NOT INDEXED"
        positions = {role: position for position, role in enumerate(positions)}
    numbered_rows = enumerate(database.execute(query), start=1)
    yield from raw_batches_of_rows(numbered_rows, positions, context)


def _columns_of(database: sqlite3.Connection, table: str) -> list[FieldPath]:
    empty = database.execute(f"SELECT * FROM {_quoted(table)} LIMIT 0")
    return [(column[0],) for column in empty.description]


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
