"""Whether the files that a history has counted are still where they were, and as they were.

`resume.py` asks this of the counted files that tonight does not list. If such a file is still *in
place*, a new file cannot be that file after a move or a change. `resume.py` defines the terms.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pyarrow import fs

from streampr.accumulators.counted import CountedFile, Stamp, wholes_of
from streampr.inputs.errors import InputError
from streampr.sources.contents import digest_of
from streampr.sources.files import File
from streampr.sources.filesystems import modified_at
from streampr.sources.finding import SearchRecord, find_files
from streampr.sources.log import Log


def stamp_of(file: File) -> Stamp:
    """Return what shows, without reading a file, that it has not changed."""
    return Stamp(
        path=file.identity + file.part,
        size=file.size,
        modified=file.modified,
        deletions=file.deletions,
    )


class Whereabouts:
    """Looks for counted files where they last were.

    Its methods are only for records that none of tonight's listed files has been recognised as.
    """

    def __init__(self, listed: Sequence[File], log: Log) -> None:
        self._log = log
        self._listed_paths = {stamp_of(file).path for file in listed}
        self._partly_listed_paths = {
            whole for path in self._listed_paths for whole in wholes_of(path)
        }
        """The paths of the files, such as `a.db`, of which a table or a sheet is listed."""
        remote_stores = [file.filesystem for file in listed if file.is_remote]
        self._remote_stores: list[fs.FileSystem] = remote_stores[:1]
        """The store of the first remote file, if any. A stamp does not say which store it is in."""
        self._files_by_path: dict[str, dict[Stamp, File]] = {}
        """The cache of `_files_at`."""

    def is_in_place(self, record: CountedFile) -> bool:
        """Say whether a counted file is still untouched at any of the paths where it was seen."""
        return any(self._is_untouched(stamp, record.table) for stamp in record.stamps)

    def find_file(self, record: CountedFile) -> File | None:
        """Return a counted file, to be read as it was, or None if it is no longer in place."""
        for stamp in record.stamps:
            file = self._files_at(record.table or stamp.path).get(stamp)
            if file is None:
                continue
            if record.table is not None:  # The table has given the file its partition's keys.
                return file
            return replace(file, columns=replace(file.columns, constants=record.keys))
        return None

    def stamp_if_only_touched(self, record: CountedFile) -> Stamp | None:
        """Return the new stamp of a counted file that still has its path and its contents."""
        if record.table is not None or record.contents.digest is None:
            return None
        for old_stamp in record.stamps:
            if self._is_listed(old_stamp.path):
                continue
            for new_stamp, file in self._files_at(old_stamp.path).items():
                # A table or a sheet may be unchanged in a file whose size has changed.
                may_be_equal = new_stamp.size == old_stamp.size or file.member is not None
                with suppress(InputError):  # A table may have been dropped from its file.
                    if may_be_equal and digest_of(file) == record.contents.digest:
                        return new_stamp
        return None

    def _is_listed(self, path: str) -> bool:
        """Say whether tonight lists a path, a part of the file there, or the file it is part of."""
        if path in self._partly_listed_paths:
            return True
        return not self._listed_paths.isdisjoint([path, *wholes_of(path)])

    def _is_untouched(self, stamp: Stamp, table: str | None) -> bool:
        """Say whether a file, perhaps of a Delta or Iceberg table, still has this stamp."""
        if self._is_listed(stamp.path):  # It would have been recognised if it were untouched.
            return False
        stores = self._stores_for(stamp.path)
        if not stores:  # It is in an object store that this run cannot reach, so it is trusted.
            return True
        if table is not None:
            return stamp in self._files_at(table)

        # Asking the store is quicker than opening the file. `#[0, 1]` names some row groups.
        path_of_whole = stamp.path.rpartition("#[")[0] or stamp.path
        for store in stores:
            with suppress(OSError):
                info = store.get_file_info(path_of_whole)
                modified = modified_at(store, info)
                if info.is_file and info.size == stamp.size and modified == stamp.modified:
                    return True
        # Some stamps, such as that of a table in a SQLite file, are known only from `find_files`.
        return stamp in self._files_at(stamp.path)

    def _stores_for(self, path: str) -> list[fs.FileSystem]:
        """Return the stores that a stamp's path may be in. A local file's path is absolute."""
        if Path(path).is_absolute():
            return [*self._remote_stores, fs.LocalFileSystem()]
        return self._remote_stores

    def _files_at(self, path: str) -> dict[Stamp, File]:
        """Return, by their stamps, the live files of a table or the one file at a path."""
        if path not in self._files_by_path:
            files_by_stamp = {}
            for store in self._stores_for(path):
                with suppress(InputError):
                    log = Log.of((), self._log.given | {"filesystem": store})
                    files = find_files(path, log, SearchRecord())
                    files_by_stamp.update({stamp_of(file): file for file in files})
            self._files_by_path[path] = files_by_stamp
        return self._files_by_path[path]
