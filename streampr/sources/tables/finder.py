"""Finding the table that a file lies in, with few requests to an object store.

`sources/finding.py` makes a `TableFinder` for each path or pattern that the user gives. A table's
root may be a folder that this search has listed anyway, or a folder above it, as when the user
names one partition of a table. Each look at a folder above costs a request, so the finder looks
only where a file's path fits a format, and remembers every answer.
"""

import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

from pyarrow import fs

from streampr.inputs.errors import InputError
from streampr.sources.filesystems import is_remote
from streampr.sources.tables import iceberg
from streampr.sources.tables.formats import FORMATS, ICEBERG, Format, Table

Tables = dict[tuple[str, str], Table | None]
"""By a path and the name of a format, the table whose root is there, or None if there is none.

All the searches for one log share it, and `sources/finding.py` also records in it which files were
named whole or in part.
"""

_MAX_SINGLE_LOOKS = 6
"""The most requests for single record folders, for one file, before folders are listed instead.

pyarrow reads a file in 5 requests, and streampr in 4. With 6 more, streampr makes twice pyarrow's.
"""


class TableFinder:
    """Looks for tables in the folders that one search has listed, and in the folders above."""

    def __init__(
        self, store: fs.FileSystem, start: str, show_path: Callable[[str], str], tables: Tables
    ) -> None:
        self._store = store
        self._start = start
        """The prefix that all the real paths of the search have."""
        self._show_path = show_path
        """Returns a real path as messages should show it."""
        self._tables = tables
        self._is_remote = is_remote(store)
        self.listed_folders: Collection[str] | None = None
        """The folders from the start down, once the search has listed them in an object store."""

    def table_of(self, path: str) -> Table | None:
        """Return the nearest table in whose root the file at a real path lies, if there is one."""
        possible_roots = self._possible_roots(path)
        requests_needed = sum(
            1
            for folder, table_format in possible_roots
            if (folder, table_format.name) not in self._tables and not self._is_searched(folder)
        )
        # A folder may be long to list, but one listing then answers for every format.
        by_listing = self._is_remote and requests_needed > _MAX_SINGLE_LOOKS
        for folder, table_format in possible_roots:
            key = (folder, table_format.name)
            if key not in self._tables:
                self._tables[key] = self._open_if_root(folder, table_format, by_listing)
            if table := self._tables[key]:
                return table
        return None

    def tables_of(self, paths: Collection[str]) -> dict[str, Table | None]:
        """Return, for each file that the search has listed, the table that it belongs to or None.

        An Iceberg table may write its metadata and its data to any folders, in its root or not.
        """
        tables_by_metadata = self._open_by_metadata_files(paths)
        enclosing_tables = {path: self.table_of(path) for path in paths}
        tables_by_root = {table.root: table for table in enclosing_tables.values() if table}
        tables_by_root |= tables_by_metadata
        iceberg_tables = [table for table in tables_by_root.values() if table.folders]
        return {
            path: enclosing_table or _find_writer(path, iceberg_tables)
            for path, enclosing_table in enclosing_tables.items()
        }

    def table_in(self, folder: str, named: str | None = None) -> Table | None:
        """Return the Iceberg table whose metadata files are in a folder, if there are any.

        Its version is that of the metadata file called `named`, or else the latest.
        """
        from_metadata_folder = ICEBERG._replace(read=partial(iceberg.snapshot_in, named=named))
        return from_metadata_folder.open(self._store, folder, self._show_path)

    def _open_by_metadata_files(self, paths: Collection[str]) -> dict[str, Table]:
        """Return, by root, the Iceberg tables whose metadata is among the files but not in place.

        A table with its metadata in the usual folder is left to `table_of`.
        """
        # One metadata file stands for its folder.
        metadata_files = {path.rpartition("/")[0]: path for path in paths if is_version(path)}
        tables_by_root: dict[str, Table] = {}
        for folder, path in metadata_files.items():
            owner = _find_writer(path, tables_by_root.values()) or self.table_of(path)
            # A table of another format has no `folders`, and may keep Iceberg's record of itself.
            if owner and (folder in owner.folders or not owner.folders):
                continue
            table = self.table_in(folder)
            if table is None:
                continue
            if table.root in tables_by_root:
                cause = f"Several folders hold metadata of {table.name}."
                raise InputError(cause, iceberg.NAME_THE_VERSION)
            tables_by_root[table.root] = table
            self._tables[table.root, ICEBERG.name] = table
        return tables_by_root

    def _possible_roots(self, path: str) -> list[tuple[str, Format]]:
        """Return each folder above a file that could be a root, with a format, nearest first."""
        roots = []
        folder = path.rpartition("/")[0]
        while folder:
            is_searched = self._is_searched(folder)
            path_from_root = path[len(folder) + 1 :]
            for table_format in FORMATS:
                if is_searched or table_format.data_paths.fullmatch(path_from_root):
                    roots.append((folder, table_format))
            folder = folder.rpartition("/")[0]
        return roots

    def _is_searched(self, folder: str) -> bool:
        """Say whether a folder is where the search starts, or lies below that."""
        return f"{folder}/".startswith(self._start)

    def _open_if_root(self, folder: str, table_format: Format, by_listing: bool) -> Table | None:
        """Return the table of this format whose root is the folder, if there is one."""
        try:
            has_record = self._has_record(folder, table_format, by_listing)
        except NotADirectoryError:
            return None
        except OSError as error:
            # Credentials often reach no higher than the user's path.
            is_denied = re.search("denied|forbidden", repr(error), re.IGNORECASE)
            if is_denied and not self._is_searched(folder):
                return None
            raise
        if not has_record:
            return None
        table = table_format.open(self._store, folder, self._show_path)
        # A folder that holds only the metadata of a table is not its root.
        return table if table and table.root == folder else None

    def _has_record(self, folder: str, table_format: Format, by_listing: bool) -> bool:
        """Say whether a folder holds a format's record folder.

        With `by_listing`, also remember which other formats the listing rules out.
        """
        record = f"{folder}/{table_format.record_folder}"
        if self._is_searched(folder) and self.listed_folders is not None:
            return record in self.listed_folders
        if by_listing:
            subfolders = {info.base_name for info in self._list_folder(folder) if not info.is_file}
            for any_format in FORMATS:
                if any_format.record_folder not in subfolders:
                    self._tables[folder, any_format.name] = None
            return table_format.record_folder in subfolders
        if self._is_remote:  # Asking for a folder's type takes a store several requests.
            return bool(self._list_folder(record))
        return bool(self._store.get_file_info(record).type == fs.FileType.Directory)

    def _list_folder(self, folder: str) -> list[fs.FileInfo]:
        return list(self._store.get_file_info(fs.FileSelector(folder, allow_not_found=True)))


def is_version(path: str) -> bool:
    """Say whether a file is named as the metadata file of a version of an Iceberg table is."""
    name = path.rpartition("/")[2]
    return iceberg.VERSION.fullmatch(name) is not None


def _find_writer(path: str, tables: Iterable[Table]) -> Table | None:
    """Return the Iceberg table that has written a file, whether or not the file is still live.

    A table's folders may also hold other logs, so the file's name has to be Iceberg's too.
    """
    for table in tables:
        is_inside = any(path.startswith(f"{folder}/") for folder in table.folders)
        if path in table.files or (is_inside and iceberg.ANY_FILE.fullmatch(path)):
            return table
    return None
