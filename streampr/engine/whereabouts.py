"""Whether the files that a history has counted are still where they were, and as they were."""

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
from streampr.sources.finding import find_files
from streampr.sources.log import Log


def stamp_of(file: File) -> Stamp:
    return Stamp(file.identity + file.part, file.size, file.modified, file.deletions)


class Whereabouts:
    """Looks up the counted files that are not named tonight, where they last were."""

    def __init__(self, listed: Sequence[File], log: Log) -> None:
        self._log = log
        self._listed_paths = {stamp_of(file).path for file in listed}
        self._listed_in_part = {whole for path in self._listed_paths for whole in wholes_of(path)}
        remote = [file.filesystem for file in listed if file.is_remote]
        self._stores: list[fs.FileSystem] = remote[:1]
        self._found: dict[str, dict[Stamp, File]] = {}

    def is_in_place(self, record: CountedFile) -> bool:
        """Take a record that none of the listed files has been found to be."""
        return any(self._has(stamp, record.table) for stamp in record.stamps)

    def file_of(self, record: CountedFile) -> File | None:
        """Return a file that is still in place, to be read as it was."""
        for stamp in record.stamps:
            file = self._files_at(record.table or stamp.path).get(stamp)
            if file and record.table is None:
                return replace(file, columns=replace(file.columns, constants=record.keys))
            if file:
                return file
        return None

    def touched(self, record: CountedFile) -> Stamp | None:
        """Return the new stamp of a file that is still at its path, and has only been touched."""
        if record.table is not None or record.contents.digest is None:
            return None
        for stamp in record.stamps:
            if self._is_listed(stamp.path):
                continue
            for now, file in self._files_at(stamp.path).items():
                may_be_equal = now.size == stamp.size or file.member is not None
                with suppress(InputError):  # A table may have been dropped from its file.
                    if may_be_equal and digest_of(file) == record.contents.digest:
                        return now
        return None

    def _is_listed(self, path: str) -> bool:
        """Say whether a listed file is at a path, is a part of the file there, or its whole."""
        around = [path, *wholes_of(path)]
        return path in self._listed_in_part or not self._listed_paths.isdisjoint(around)

    def _has(self, stamp: Stamp, table: str | None) -> bool:
        """Take a stamp that none of the listed files has."""
        if self._is_listed(stamp.path):
            return False
        stores = self._stores_of(stamp.path)
        if not stores:  # It is in an object store that this run has no way to.
            return True
        if table is not None:
            return stamp in self._files_at(table)
        path = stamp.path.rpartition("#[")[0] or stamp.path
        for store in stores:
            with suppress(OSError):
                info = store.get_file_info(path)
                now = info.size, modified_at(store, info)
                if info.is_file and now == (stamp.size, stamp.modified):
                    return True
        return stamp in self._files_at(stamp.path)  # As a table of a SQLite file may be.

    def _stores_of(self, path: str) -> list[fs.FileSystem]:
        return [*self._stores, fs.LocalFileSystem()] if Path(path).is_absolute() else self._stores

    def _files_at(self, path: str) -> dict[Stamp, File]:
        """Return the live files of a table, or the one file at a path."""
        if path not in self._found:
            self._found[path] = {}
            for store in self._stores_of(path):
                with suppress(InputError):
                    files = find_files(
                        path, Log.of((), self._log.given | {"filesystem": store}), {}
                    )
                    self._found[path].update({stamp_of(file): file for file in files})
        return self._found[path]
