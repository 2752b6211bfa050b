"""Which table a file lies in, found with few requests to an object store."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

from pyarrow import fs

from streampr.inputs.errors import InputError
from streampr.sources.files import is_remote
from streampr.sources.tables import iceberg
from streampr.sources.tables.formats import FORMATS, ICEBERG, Format, Table

Tables = dict[tuple[str, str], Table | None]
"""What each path has turned out to be, by that path and the name of a format.

It lasts through the names of one log, and so also records which files were named whole or in part.
"""

_MOST_LOOKS = 6
"""pyarrow reads a file in 5 requests, and streampr in 4. So many more make twice pyarrow's."""


class TableFinder:
    """Looks for tables in the folders that one search has listed, and in the folders above."""

    def __init__(
        self, store: fs.FileSystem, start: str, shown: Callable[[str], str], tables: Tables
    ) -> None:
        """Take what the real paths of the search start with, and how to show one in a message."""
        self._store = store
        self._start = start
        self._shown = shown
        self._tables = tables
        self._is_remote = is_remote(store)
        self.listed_folders: Collection[str] | None = None
        """Of an object store, those from the start down, once it is listed."""

    def table_of(self, path: str) -> Table | None:
        """Return the table in whose root the file at a real path lies, if there is one."""
        roots = self._possible_roots(path)
        unknown = [
            (folder, kind)
            for folder, kind in roots
            if (folder, kind.name) not in self._tables and not self._is_searched(folder)
        ]
        # A folder may be long to list, but one listing then answers for every format.
        lists_folders = self._is_remote and len(unknown) > _MOST_LOOKS
        for folder, kind in roots:
            if (folder, kind.name) not in self._tables:
                self._look_at(folder, kind, lists_folders)
            if table := self._tables[folder, kind.name]:
                return table
        return None

    def tables_of(self, paths: Collection[str]) -> dict[str, Table | None]:
        """Return the table that each of the listed files belongs to, if it belongs to one.

        An Iceberg table may write its metadata and its data to any folders, in its root or not.
        """
        versions = {path.rpartition("/")[0]: path for path in paths if is_version(path)}
        by_metadata: dict[str, Table] = {}
        for folder, path in versions.items():
            around = _owner_of(path, by_metadata.values()) or self.table_of(path)
            # A table of another format has no `folders`, and may keep Iceberg's record of itself.
            if around and (folder in around.folders or not around.folders):
                continue
            if table := self.table_in(folder):
                if table.root in by_metadata:
                    cause = f"Several folders hold metadata of {table.name}."
                    raise InputError(cause, iceberg.NAME_THE_VERSION)
                self._tables[table.root, ICEBERG.name] = by_metadata[table.root] = table
        owners = {path: self.table_of(path) for path in paths}
        tables = {table.root: table for table in owners.values() if table} | by_metadata
        scattered = [table for table in tables.values() if table.folders]
        return {path: table or _owner_of(path, scattered) for path, table in owners.items()}

    def table_in(self, folder: str, named: str | None = None) -> Table | None:
        """Return the Iceberg table whose metadata is in a folder, as the `named` file has it."""
        kind = ICEBERG._replace(read=partial(iceberg.snapshot_in, named=named))
        return kind.open(self._store, folder, self._shown)

    def _possible_roots(self, path: str) -> list[tuple[str, Format]]:
        """Return the folders that could be a table's root, from the nearest, with the format."""
        roots, folder = [], path
        while folder := folder.rpartition("/")[0]:
            is_searched, below = self._is_searched(folder), path[len(folder) + 1 :]
            roots += [(folder, k) for k in FORMATS if is_searched or k.layout.fullmatch(below)]
        return roots

    def _is_searched(self, folder: str) -> bool:
        return f"{folder}/".startswith(self._start)

    def _look_at(self, folder: str, kind: Format, lists_folder: bool) -> None:
        record, is_searched = f"{folder}/{kind.record}", self._is_searched(folder)
        try:
            if is_searched and self.listed_folders is not None:
                exists = record in self.listed_folders
            elif lists_folder:
                names = {info.base_name for info in self._inside(folder) if not info.is_file}
                self._tables |= {(folder, k.name): None for k in FORMATS if k.record not in names}
                exists = kind.record in names
            elif self._is_remote:  # Asking for a folder's type takes a store several requests.
                exists = bool(self._inside(record))
            else:
                exists = self._store.get_file_info(record).type == fs.FileType.Directory
        except NotADirectoryError:
            exists = False
        except OSError as error:  # Credentials often reach no higher than the path that is given.
            if is_searched or not re.search("denied|forbidden", repr(error), re.IGNORECASE):
                raise
            exists = False
        table = kind.open(self._store, folder, self._shown) if exists else None
        # A folder that holds only the metadata of a table is not its root.
        self._tables[folder, kind.name] = table if table and table.root == folder else None

    def _inside(self, folder: str) -> list[fs.FileInfo]:
        return list(self._store.get_file_info(fs.FileSelector(folder, allow_not_found=True)))


def is_version(path: str) -> bool:
    """Say whether a file is named as the metadata of an Iceberg table is."""
    return iceberg.VERSION.fullmatch(path.rpartition("/")[2]) is not None


def _owner_of(path: str, tables: Iterable[Table]) -> Table | None:
    """Return the table that has written a file. Its folders may also hold other logs."""
    for table in tables:
        is_inside = any(path.startswith(f"{folder}/") for folder in table.folders)
        if path in table.files or (is_inside and iceberg.ANY_FILE.fullmatch(path)):
            return table
    return None
