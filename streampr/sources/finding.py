"""Finds the files that a path, a URI, a folder or a glob stands for.

A file that lies in a Delta or Iceberg table counts only if the table says that it is live. In a
folder, files that are no logs, such as `_SUCCESS` or a README, are passed over.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from pyarrow import fs

from streampr.inputs.errors import InputError, listed
from streampr.notes import note, warn
from streampr.sources.files import SQLITE, STDIN, File, unreadable_error
from streampr.sources.filesystems import arrow_filesystem_and_path, is_remote, modified_at
from streampr.sources.log import Log
from streampr.sources.raw_batches import InheritedColumns
from streampr.sources.tables import iceberg
from streampr.sources.tables.finder import TableFinder, Tables, is_version
from streampr.sources.tables.formats import Table
from streampr.state import stamp
from streampr.storage import is_uri, possible_paths, shown_name

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
"""The value in a folder's name by which Hive and Spark mean null."""
_FOLDER_MARKER = "_$folder$"
"""What ends the name of the empty file that EMR leaves beside each folder."""
_DATABASE_SIDE_FILE = re.compile(r"(.+)-(wal|shm|journal)")
"""The files that SQLite keeps beside a database."""
_HIDDEN = re.compile(r"\.|~\$|_[^=]*$")
"""Matches dot files, Office's lock files, and names like `_SUCCESS`, but not `_key=value`."""
_LIKE_A_LOG = re.compile(r".*\.(csv|tsv|jsonl|ndjson|parquet|arrow|feather)\b", re.IGNORECASE)
_NOT_A_LOG = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.\w+)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|html?|pdf|png|jpe?g|svg|ya?ml|toml|py|sh|ipynb|crc|md5|sha256)",
    re.IGNORECASE,
)


@dataclass
class SearchRecord:
    """What the searches for all the paths of one log share."""

    tables: Tables = field(default_factory=dict)
    """The tables that were looked for, so that each is opened only once."""
    is_named_whole: dict[str, bool] = field(default_factory=dict)
    """By its place, whether each file was named without a `#` and a table or a sheet."""


def find_files(path: str | os.PathLike[str], log: Log, record: SearchRecord) -> list[File]:
    """Return the files that one path, URI, folder or glob stands for, in order of name."""
    name = os.fspath(path)
    if name == STDIN:
        return [File("standard input", STDIN, log)]
    if not name:
        raise InputError("The path of a log is empty.")
    try:
        store, paths = _store_and_paths(name, log)
        errors = []
        for possible_path in paths:
            for file_path, member in _possible_files_and_members(possible_path):
                try:
                    return _Search(name, store, file_path, member, log, record).files()
                except _NotFound as error:
                    errors.append(error)
        raise InputError(errors[0].cause)
    except InputError:
        raise
    except Exception as error:  # A file system of fsspec raises whatever its client does.
        raise unreadable_error(shown_name(name), error) from None


class _NotFound(InputError):
    """One reading of a name leads to no file, and another may."""


def _store_and_paths(name: str, log: Log) -> tuple[fs.FileSystem, list[str]]:
    """Return the file system of a name, and the paths in it that could be meant."""
    if log.format.filesystem is not None:
        store, path = arrow_filesystem_and_path(log.format.filesystem, name)
        return store, [path]
    if is_uri(name):
        return possible_paths(name)
    path = Path(os.path.expanduser(name)).absolute().as_posix()  # noqa: PTH111 (Path raises)
    return fs.LocalFileSystem(), [path]


def _possible_files_and_members(path: str) -> Iterator[tuple[str, str | None]]:
    """Yield a path as it is, since a file's name may hold a `#`, and then as `file#member`."""
    yield path, None
    marks_inside_last_name = list(re.finditer(r"(?<=[^/])#(?=[^/]+$)", path))
    for mark in reversed(marks_inside_last_name):
        yield path[: mark.start()], path[mark.end() :]


def _hive_keys(folder: str) -> dict[str, str | None]:
    """Return the columns that a path's folders name, as in `day=2026-01-31/`."""
    keys = {}
    for name in folder.split("/"):
        if "=" in name[1:]:
            key, value = name.split("=", 1)
            keys[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
    return keys


def _belongs_to_a_database(path: str, earlier: Mapping[str, File]) -> bool:
    """Say whether a path is a side file of a database among the files found earlier."""
    match = _DATABASE_SIDE_FILE.fullmatch(path)
    return bool(match and match[1] in earlier and earlier[match[1]].is_database)


class _Listing(NamedTuple):
    """What a folder or a glob holds."""

    files: dict[str, File]
    """The files that are in no table, by their real paths."""
    tables: dict[str, tuple[Table, dict[str, fs.FileInfo]]]
    """By its root, each table that some listed files lie in, with those files by real path."""
    passed_over: list[str]
    """The names of the files that are not read, and that the user is to be told of."""


class _Search:
    """The search for one path, in two parts: a `root` without wildcards, and a `pattern` below it.

    A *real path* is one without links. Tables know their files by those.
    """

    def __init__(
        self,
        name: str,
        store: fs.FileSystem,
        path: str,
        member: str | None,
        log: Log,
        record: SearchRecord,
    ) -> None:
        self.name = shown_name(name)
        self.store = store
        self.member = member
        self.log = log
        self.record = record
        self._real_folder = cache(lambda folder: Path(os.path.realpath(folder)).as_posix())
        self._relative_folder = cache(os.path.relpath)
        self.is_local = isinstance(self.store, fs.LocalFileSystem)
        parts = path.rstrip("/").split("/")
        root_length = self._count_literal_parts(parts)
        self.root = "/".join(parts[:root_length])
        if not self.root and path.startswith("/"):
            self.root = "/"
        self.pattern = parts[root_length:]
        pattern = "/".join(self.pattern)
        self.globs = [pattern, f"{pattern}/**"] if pattern else ["**"]
        """They match a file, or any file in a folder that matches."""
        self.start = self._real_path(self.root).rstrip("/") + "/"
        """What the real path of a file below the root starts with."""
        self.finder = TableFinder(self.store, self.start, self._display_name, record.tables)
        keys_above = tuple(_hive_keys(self.root))
        self._columns_of = cache(lambda folder: InheritedColumns(_hive_keys(folder), keys_above))

    def files(self) -> list[File]:
        """Return the files, or raise `_NotFound` if the path leads to none."""
        if not self.pattern:
            info = self.store.get_file_info(self.root)
            if info.type == fs.FileType.File:
                return self._named_file(info)
            if info.type == fs.FileType.Unknown:  # It is a pipe, or a device such as /dev/stdin.
                return [File(self.name, self.root, self.log, member=self.member)]
            if info.type == fs.FileType.NotFound:
                raise _NotFound(f"{self.name} does not exist.")

        listing = self._classify_listing()
        if not listing.files and not listing.tables:
            raise _NotFound(f"{self.name} {'matches' if self.pattern else 'holds'} no log files.")
        logs = [file for file in listing.files.values() if not file.is_state]
        for table, infos in listing.tables.values():
            logs += self._live_files(table, infos)

        # Saved states are read only if there are no logs beside them.
        states = [file for file in listing.files.values() if file.is_state]
        passed_over = listing.passed_over
        if logs:
            passed_over += [Path(file.path).name for file in states]
        if passed_over:
            note(f"Not read as logs in {self.name}: {listed(dict.fromkeys(passed_over))}.")
        return logs or states

    def _classify_listing(self) -> _Listing:
        """Sort the listed files into those of tables, those that stand alone, and the rest."""
        listing = _Listing(files={}, tables={}, passed_over=[])
        infos = self._list_files()
        real_paths = {relative: self._real_path(infos[relative].path) for relative in sorted(infos)}
        table_by_path = self.finder.tables_of(real_paths.values())

        for relative, path in real_paths.items():
            info = infos[relative]
            if table := table_by_path[path]:
                _, table_infos = listing.tables.setdefault(table.root, (table, {}))
                table_infos[path] = info
            elif path.endswith(_FOLDER_MARKER) or _belongs_to_a_database(path, listing.files):
                continue
            elif hidden_names := [name for name in relative.split("/") if self._is_hidden(name)]:
                # A user may not know that `_old.csv` is hidden, and so is told.
                for name in hidden_names:
                    if name.startswith("_") and _LIKE_A_LOG.match(name):
                        listing.passed_over.append(name)
            elif _NOT_A_LOG.fullmatch(info.base_name) or path in listing.files:
                listing.passed_over.append(info.base_name)
            elif iceberg.SURE_DATA_FILE.fullmatch(info.base_name):
                remedy = f"{iceberg.NAME_THE_TABLE} If all are live, name the files one by one."
                raise InputError(self._describe_orphaned_data(path), remedy)
            else:
                listing.files[path] = self._make_file(
                    info, self._display_name(info.path), None, path
                )
        return listing

    def _named_file(self, info: fs.FileInfo) -> list[File]:
        """Return a file that is named, if it is live. Iceberg's metadata stands for its table."""
        path = self._real_path(info.path)
        if path.endswith(_FOLDER_MARKER):  # A shell's glob names these too.
            return []
        folder, _, name = path.rpartition("/")
        if is_version(path) and (table := self.finder.table_in(folder, named=name)):
            return self._table_files(table, list(table.files), {})
        table = self.finder.table_of(path)
        if table and path not in table.files:
            return []
        if not table and iceberg.SURE_DATA_FILE.fullmatch(name):
            warn(f"{self._describe_orphaned_data(path)} {iceberg.NAME_THE_TABLE}")
        return [self._make_file(info, self.name, table, path)]

    def _describe_orphaned_data(self, path: str) -> str:
        folder, _, _ = path.rpartition("/")
        return (
            f"The files in {self._display_name(folder)} are named as an Iceberg table's data is, "
            "and without its metadata they may include deleted rows."
        )

    def _live_files(self, table: Table, infos: dict[str, fs.FileInfo]) -> list[File]:
        """Return those live files of a table that the path names. `infos` has the listed files."""
        if self._names_whole_table(table, infos):
            return self._table_files(table, list(table.files), infos)
        if not all(path.startswith(f"{table.root}/") for path in table.files):
            raise InputError(
                f"{self.name} is part of {table.name}, which keeps some of its files elsewhere.",
                "Name the table's own folder, and choose rows with `where=`.",
            )
        # A live file that matches is wanted even if it was not listed, so that its loss shows.
        matching_paths = self._matching_real_paths(table.files)
        listed_paths = table.files.keys() & infos.keys()
        return self._table_files(table, list({*matching_paths, *listed_paths}), infos)

    def _names_whole_table(self, table: Table, infos: dict[str, fs.FileInfo]) -> bool:
        """Say whether the path names the table's root, a folder above it, or its metadata."""
        is_below_root = f"{table.root}/".startswith(self.start)
        if self.pattern:
            return is_below_root and bool(self._matching_real_paths([table.root]))
        return is_below_root or any(map(is_version, infos))

    def _matching_real_paths(self, paths: Iterable[str]) -> list[str]:
        """Return those of some real paths that the pattern matches."""
        below = [path.removeprefix(self.start) for path in paths if path.startswith(self.start)]
        return [self.start + path for path in self._matches(below)]

    def _table_files(
        self, table: Table, paths: list[str], infos: dict[str, fs.FileInfo]
    ) -> list[File]:
        """Return some files of a table, or raise if one is missing. Those in `infos` are listed."""
        files = []
        for path in sorted(paths):
            if path not in infos and self.is_local and not Path(path).is_absolute():
                raise InputError(f"{path} belongs to {table.name}, and is missing from this store.")
            info = infos[path] if path in infos else self.store.get_file_info(path)
            if not info.is_file:
                name = self._display_name(path)
                raise InputError(f"{name} belongs to {table.name}, and is missing.")
            files.append(self._make_file(info, self._display_name(info.path), table, path))
        return files

    def _count_literal_parts(self, parts: list[str]) -> int:
        """Return how many of a path's parts come before the first that is a glob."""
        for count in range(len(parts)):
            if self._is_pattern(parts[: count + 1]):
                return count
        return len(parts)

    def _is_pattern(self, parts: list[str]) -> bool:
        """Say whether the last part is a glob. A name that exists is itself, whatever it holds."""
        if not re.search(r"[*?[]", parts[-1]):
            return False
        path = "/".join(parts)
        if self.is_local:
            return not os.path.lexists(path)  # Unlike Arrow, it takes a name that Windows forbids.
        return bool(self.store.get_file_info(path).type == fs.FileType.NotFound)

    def _list_files(self) -> dict[str, fs.FileInfo]:
        """Return the files that match, or lie in a folder that does, by path below the root."""
        prefix = self.root.rstrip("/") + "/" if self.root else ""
        if self.is_local:  # Arrow's listing passes over a broken link, and so a part of the log.
            paths = [name.replace(os.sep, "/") for name in self._matches()]
            return {path: self.store.get_file_info(prefix + path) for path in paths}

        # One recursive listing, as each request to an object store is slow.
        selector = fs.FileSelector(self.root, allow_not_found=True, recursive=True)
        everything = self.store.get_file_info(selector)
        infos = {info.path.removeprefix(prefix): info for info in everything if info.is_file}
        folders = (folder for path in infos for folder in PurePosixPath(path).parents)
        self.finder.listed_folders = {prefix + str(folder) for folder in folders}
        return {path: infos[path] for path in self._matches(infos)}

    def _matches(self, paths: Iterable[str] | None = None) -> list[str]:
        """Return those of some paths below the root that match, or those on the local disk."""
        from wcmatch import glob  # Here, as a file that is named needs no search.

        flags = glob.GLOBSTAR | glob.FOLLOW | glob.NODIR
        if paths is None:
            return glob.glob(self.globs, flags=flags, root_dir=self.root)
        return glob.globfilter(paths, self.globs, flags=flags)

    def _is_hidden(self, name: str) -> bool:
        """Say whether a name is hidden, and no part of the pattern starts as it does."""
        if not _HIDDEN.match(name):
            return False
        return not any(part.startswith(name[0]) for part in self.pattern)

    def _real_path(self, path: str) -> str:
        """Return a path without links. A folder is resolved once for all its files."""
        if not self.is_local:
            return path
        folder, _, name = path.rpartition("/")
        if name in ("", ".", "..") or not folder or os.path.islink(path):  # noqa: PTH114 (quicker)
            return self._real_folder(path)
        return f"{self._real_folder(folder).rstrip('/')}/{name}"

    def _make_file(self, info: fs.FileInfo, name: str, table: Table | None, path: str) -> File:
        """Return a file that has been listed. A table knows it by its real `path`."""
        suffix = "" if self.member is None else f"#{self.member}"
        folder, _, _ = info.path.rpartition("/")
        file = File(
            name=name.removesuffix(suffix) + suffix,
            path=info.path,
            log=self.log,
            filesystem=self.store,
            size=info.size,
            columns=self._columns_of(folder),
            modified=modified_at(self.store, info),
            real_path=path,
            member=self.member,
        )
        if table:
            columns, deleted = table.files[path]
            return replace(file, columns=columns or file.columns, deleted=deleted, table=table.root)
        self._require_one_way(file)
        if is_remote(self.store) and _LIKE_A_LOG.match(info.base_name):  # That spares a request.
            return file

        # Its first bytes say whether it is a database or a saved state.
        try:
            with file.open() as opened:
                head = opened.read(stamp.HEAD_BYTES)
            if head.startswith(SQLITE):
                return replace(file, is_database=True).with_time_of_wal()
        except OSError as error:
            raise unreadable_error(name, error) from None
        if stamp.is_state(head) and self.member is None:
            return replace(file, is_state=True)
        return file

    def _require_one_way(self, file: File) -> None:
        """Refuse a file that is named with and without a `#`, as one table could count twice."""
        is_whole = file.member is None
        was_whole = self.record.is_named_whole.setdefault(file.place, is_whole)
        if is_whole != was_whole:
            name = self._display_name(file.path)
            cause = f"{name} is named both with and without a table or a sheet."
            raise InputError(cause, "Name each after a #.")

    def _relative_path(self, path: str) -> str:
        """Return a path from the working folder. A folder's is worked out once for its files."""
        folder, name = os.path.split(path)
        relative_folder = self._relative_folder(folder)
        if name in ("", ".", "..") or relative_folder.endswith("."):  # It may be the working one.
            return os.path.relpath(path)
        return f"{relative_folder}{os.sep}{name}"

    def _display_name(self, path: str) -> str:
        """Return a path that was found, as a URI or as a relative path if the one given was."""
        if self.is_local and not self.name.startswith(("/", "file:")):
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                return self._relative_path(path)
        if is_uri(self.name) and not self.is_local and not is_uri(path):
            scheme, _, _ = self.name.partition("://")
            path = f"{scheme}://{path}"
        return shown_name(path)
