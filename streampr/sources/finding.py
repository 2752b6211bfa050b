"""From a path, a folder or a glob to the files that it stands for."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from pyarrow import fs

from streampr.inputs.errors import InputError, listed
from streampr.notes import note, warn
from streampr.sources.files import (
    SQLITE,
    STDIN,
    File,
    is_remote,
    modified_at,
    unreadable,
    unwrapped,
)
from streampr.sources.log import Log
from streampr.sources.raw_batches import InheritedColumns
from streampr.sources.tables import iceberg
from streampr.sources.tables.finder import TableFinder, is_version
from streampr.sources.tables.finder import Tables as Tables
from streampr.sources.tables.formats import Table
from streampr.state import stamp
from streampr.storage import is_uri, possible_paths, shown_name

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_FOLDER_MARKER = "_$folder$"
"""What ends the name of the empty file that EMR leaves beside each folder."""
_OF_A_DATABASE = re.compile(r"(.+)-(wal|shm|journal)")
"""The files that SQLite keeps beside a database."""
_HIDDEN = re.compile(r"\.|~\$|_[^=]*$")  # Dot files, Office's locks, and _SUCCESS and its kin.
_LIKE_A_LOG = re.compile(r".*\.(csv|tsv|jsonl|ndjson|parquet|arrow|feather)\b", re.IGNORECASE)
_NOT_A_LOG = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.\w+)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|html?|pdf|png|jpe?g|svg|ya?ml|toml|py|sh|ipynb|crc|md5|sha256)",
    re.IGNORECASE,
)


def find_files(path: str | os.PathLike[str], log: Log, tables: Tables) -> list[File]:
    """Return the files that one path, URI, folder or glob stands for, in order of name."""
    name = os.fspath(path)
    if name == STDIN:
        return [File("standard input", STDIN, log)]
    if not name:
        raise InputError("The path of a log is empty.")
    try:
        store, paths = _store_and_paths(name, log)
        errors = []
        for place, member in chain.from_iterable(map(_with_members, paths)):
            try:
                return _Search(name, store, place, member, log, tables).files()
            except _NotFound as error:
                errors.append(error)
        raise InputError(errors[0].cause)
    except InputError:
        raise
    except Exception as error:  # A file system of fsspec raises whatever its client does.
        raise unreadable(shown_name(name), error) from None


class _NotFound(InputError):
    """One reading of a name leads to no file, and another may."""


def _store_and_paths(name: str, log: Log) -> tuple[fs.FileSystem, list[str]]:
    """Return the file system of a name, and the paths in it that could be meant."""
    if log.format.filesystem is not None:
        store, path = unwrapped(log.format.filesystem, name)
        return store, [path]
    if is_uri(name):
        return possible_paths(name)
    path = Path(os.path.expanduser(name)).absolute().as_posix()  # noqa: PTH111 (Path raises)
    return fs.LocalFileSystem(), [path]


def _with_members(path: str) -> Iterator[tuple[str, str | None]]:
    """Yield a path as it is, since a file's name may hold a `#`, and then as `file#member`."""
    yield path, None
    for mark in reversed(list(re.finditer(r"(?<=[^/])#(?=[^/]+$)", path))):
        yield path[: mark.start()], path[mark.end() :]


def _hive_keys(folder: str) -> dict[str, str | None]:
    """Return the columns that a path's folders name, as in `day=2026-01-31/`."""
    pairs = [part.split("=", 1) for part in folder.split("/") if "=" in part[1:]]
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _is_of_a_database(path: str, earlier: Mapping[str, File]) -> bool:
    match = _OF_A_DATABASE.fullmatch(path)
    return bool(match and match[1] in earlier and earlier[match[1]].is_database)


class _Search:
    """A path in two parts: a `root` that is taken as it is, and the `pattern` below that."""

    def __init__(
        self,
        name: str,
        store: fs.FileSystem,
        path: str,
        member: str | None,
        log: Log,
        tables: Tables,
    ) -> None:
        self.name = shown_name(name)
        self.store = store
        self.member = member
        self.log = log
        self.tables = tables
        self._real_folder = cache(lambda folder: Path(os.path.realpath(folder)).as_posix())
        self._relative_folder = cache(os.path.relpath)
        self.is_local = isinstance(self.store, fs.LocalFileSystem)
        parts = path.rstrip("/").split("/")
        fixed = next((n for n in range(len(parts)) if self._is_pattern(parts[: n + 1])), len(parts))
        self.root = "/".join(parts[:fixed]) or "/" * path.startswith("/")
        self.pattern = parts[fixed:]
        pattern = "/".join(self.pattern)
        self.globs = [pattern, f"{pattern}/**"] if pattern else ["**"]
        self.start = self._real(self.root).rstrip("/") + "/"
        """What the real path of a file below the root starts with."""
        self.finder = TableFinder(self.store, self.start, self._shown, tables)
        keys_above = tuple(_hive_keys(self.root))
        self._columns_of = cache(lambda folder: InheritedColumns(_hive_keys(folder), keys_above))

    def files(self) -> list[File]:
        if not self.pattern:
            info = self.store.get_file_info(self.root)
            if info.type == fs.FileType.File:
                return self._single(info)
            if info.type == fs.FileType.Unknown:
                return [File(self.name, self.root, self.log, member=self.member)]
            if info.type == fs.FileType.NotFound:
                raise _NotFound(f"{self.name} does not exist.")
        files: dict[str, File] = {}
        tables: dict[str, tuple[Table, dict[str, fs.FileInfo]]] = {}
        others = []
        listing = self._listing()
        paths = {below: self._real(listing[below].path) for below in sorted(listing)}
        owners = self.finder.tables_of(paths.values())
        for below, path in paths.items():
            info = listing[below]
            if table := owners[path]:
                tables.setdefault(table.root, (table, {}))[1][path] = info
            elif path.endswith(_FOLDER_MARKER) or _is_of_a_database(path, files):
                continue
            elif hidden := [part for part in below.split("/") if self._is_hidden(part)]:
                others += [name for name in hidden if name[0] == "_" and _LIKE_A_LOG.match(name)]
            elif _NOT_A_LOG.fullmatch(info.base_name) or path in files:  # Such as latest.csv.
                others.append(info.base_name)
            elif iceberg.SURE_DATA_FILE.fullmatch(info.base_name):
                remedy = f"{iceberg.NAME_THE_TABLE} If all are live, name the files one by one."
                raise InputError(self._without_its_table(path), remedy)
            else:
                files[path] = self._file(info, self._shown(info.path), None, path)
        logs = [file for file in files.values() if not file.is_state]
        logs += [file for table, infos in tables.values() for file in self._live(table, infos)]
        if not files and not tables:
            raise _NotFound(f"{self.name} {'matches' if self.pattern else 'holds'} no log files.")
        others += [Path(file.path).name for file in files.values() if logs and file.is_state]
        if others:
            note(f"Not read as logs in {self.name}: {listed(dict.fromkeys(others))}.")
        return logs or list(files.values())

    def _single(self, info: fs.FileInfo) -> list[File]:
        """Return a file that is named, if it is live. Iceberg's metadata stands for its table."""
        path = self._real(info.path)
        if path.endswith(_FOLDER_MARKER):  # A shell's glob names these too.
            return []
        folder, _, name = path.rpartition("/")
        if is_version(path) and (table := self.finder.table_in(folder, named=name)):
            return self._files_of(table, list(table.files), {})
        table = self.finder.table_of(path)
        if table and path not in table.files:
            return []
        if not table and iceberg.SURE_DATA_FILE.fullmatch(name):
            warn(f"{self._without_its_table(path)} {iceberg.NAME_THE_TABLE}")
        return [self._file(info, self.name, table, path)]

    def _without_its_table(self, path: str) -> str:
        return (
            f"The files in {self._shown(path.rpartition('/')[0])} are named as an Iceberg table's "
            "data is, and without its metadata they may include deleted rows."
        )

    def _live(self, table: Table, infos: dict[str, fs.FileInfo]) -> list[File]:
        """Return the live files of a table that the path names, some of which have been listed."""
        root = f"{table.root}/"
        has_root = root.startswith(self.start) and (not self.pattern or self._named([table.root]))
        if has_root or (not self.pattern and any(map(is_version, infos))):
            return self._files_of(table, list(table.files), infos)
        if not all(path.startswith(root) for path in table.files):
            raise InputError(
                f"{self.name} is part of {table.name}, which keeps some of its files elsewhere.",
                "Name the table's own folder, and choose rows with `where=`.",
            )
        paths = {*self._named(table.files), *(table.files.keys() & infos.keys())}
        return self._files_of(table, list(paths), infos)

    def _named(self, paths: Iterable[str]) -> list[str]:
        """Return those of some real paths that the pattern matches."""
        below = [path.removeprefix(self.start) for path in paths if path.startswith(self.start)]
        return [self.start + path for path in self._matches(below)]

    def _files_of(
        self, table: Table, paths: list[str], infos: dict[str, fs.FileInfo]
    ) -> list[File]:
        files = []
        for path in sorted(paths):
            is_here = path in infos or not self.is_local or Path(path).is_absolute()
            info = infos.get(path) or (is_here and self.store.get_file_info(path))
            if not info or not info.is_file:
                name, place = (
                    self._shown(path) if is_here else path,
                    "" if is_here else " from this store",
                )
                raise InputError(f"{name} belongs to {table.name}, and is missing{place}.")
            files.append(self._file(info, self._shown(info.path), table, path))
        return files

    def _is_pattern(self, parts: list[str]) -> bool:
        """Say whether the last part is a glob. A name that exists is itself, whatever it holds."""
        path = "/".join(parts)
        if not re.search(r"[*?[]", parts[-1]):
            return False
        if self.is_local:
            return not os.path.lexists(path)  # Unlike Arrow, it takes a name that Windows forbids.
        return bool(self.store.get_file_info(path).type == fs.FileType.NotFound)

    def _listing(self) -> dict[str, fs.FileInfo]:
        """Return the files that match, or lie in a folder that does, by path below the root."""
        start = self.root and self.root.rstrip("/") + "/"
        if self.is_local:  # Arrow's listing passes over a broken link, and so a part of the log.
            paths = [name.replace(os.sep, "/") for name in self._matches()]
            return {path: self.store.get_file_info(start + path) for path in paths}
        # One recursive listing, as each request to an object store is slow.
        everything = self.store.get_file_info(fs.FileSelector(self.root, True, recursive=True))
        infos = {info.path.removeprefix(start): info for info in everything if info.is_file}
        parents = (parent for name in infos for parent in PurePosixPath(name).parents)
        self.finder.listed_folders = {start + str(parent) for parent in parents}
        return {n: infos[n] for n in self._matches(infos)}

    def _matches(self, paths: Iterable[str] | None = None) -> list[str]:
        """Return those of some paths below the root that match, or those on the local disk."""
        from wcmatch import glob  # Here, as a file that is named needs no search.

        flags = glob.GLOBSTAR | glob.FOLLOW | glob.NODIR
        if paths is None:
            return glob.glob(self.globs, flags=flags, root_dir=self.root)
        return glob.globfilter(paths, self.globs, flags=flags)

    def _is_hidden(self, name: str) -> bool:
        """Say whether a name is hidden, and no part of the pattern starts as it does."""
        return bool(_HIDDEN.match(name)) and all(part[:1] != name[0] for part in self.pattern)

    def _real(self, path: str) -> str:
        """Return a path without links. A folder is resolved once for all its files."""
        if not self.is_local:
            return path
        folder, _, name = path.rpartition("/")
        if name in ("", ".", "..") or not folder or os.path.islink(path):  # noqa: PTH114 (quicker)
            return self._real_folder(path)
        return f"{self._real_folder(folder).rstrip('/')}/{name}"

    def _file(self, info: fs.FileInfo, name: str, table: Table | None, path: str) -> File:
        """Return a file that has been listed. A table knows it by its real `path`."""
        suffix = "" if self.member is None else f"#{self.member}"
        file = File(
            name.removesuffix(suffix) + suffix,
            info.path,
            self.log,
            self.store,
            info.size,
            columns=self._columns_of(info.path.rpartition("/")[0]),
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
        try:
            with file.open() as opened:
                head = opened.read(stamp.HEAD_BYTES)
            if head.startswith(SQLITE):
                return replace(file, is_database=True).with_time_of_wal()
        except OSError as error:
            raise unreadable(name, error) from None
        return replace(file, is_state=True) if stamp.is_state(head) and not suffix else file

    def _require_one_way(self, file: File) -> None:
        """Refuse a file that is named with and without a `#`, as one table could count twice."""
        way, other_way = ("whole", "part") if file.member is None else ("part", "whole")
        self.tables[file.place, way] = None
        if (file.place, other_way) in self.tables:
            cause = f"{self._shown(file.path)} is named both with and without a table or a sheet."
            raise InputError(cause, "Name each after a #.")

    def _relative(self, path: str) -> str:
        """Return a path from the working folder. A folder's is worked out once for its files."""
        folder, name = os.path.split(path)
        relative_folder = self._relative_folder(folder)
        if name in ("", ".", "..") or relative_folder.endswith("."):  # It may be the working one.
            return os.path.relpath(path)
        return f"{relative_folder}{os.sep}{name}"

    def _shown(self, path: str) -> str:
        """Return a path that was found, as a URI or as a relative path if the one given was."""
        if self.is_local and not self.name.startswith(("/", "file:")):
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                return self._relative(path)
        scheme = self.name.partition("://")[0]
        is_bare = is_uri(self.name) and not self.is_local and not is_uri(path)
        return shown_name(f"{scheme}://{path}" if is_bare else path)
