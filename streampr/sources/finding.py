"""From a path, a folder or a glob to the files that it stands for."""

import logging
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyarrow import ArrowException, fs
from wcmatch import glob

from streampr.inputs.errors import InputError, listed
from streampr.sources.files import STDIN, File, is_remote, unreadable
from streampr.sources.log import Log
from streampr.sources.pieces import Columns
from streampr.sources.tables import delta
from streampr.state import stamp
from streampr.storage import is_uri, locate, shown_name

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_HIDDEN = re.compile(r"\.|~\$|_[^=]*$")  # Dot files, Office's locks, and _SUCCESS and its kin.
_LIKE_A_LOG = re.compile(r".*\.(csv|tsv|jsonl|ndjson|parquet|arrow|feather)\b", re.IGNORECASE)
_NOT_A_LOG = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.\w+)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|html?|pdf|png|jpe?g|svg|ya?ml|toml|py|sh|ipynb|crc|md5|sha256)",
    re.IGNORECASE,
)
_GLOBBING = glob.GLOBSTAR | glob.FOLLOW | glob.NODIR
_notes = logging.getLogger("streampr")

Tables = dict[str, dict[str, delta.LiveFile] | None]
"""The folders that have been looked at, with the live files of those that are Delta tables."""


def find_files(path: str | os.PathLike[str], log: Log, tables: Tables) -> list[File]:
    """Return the files that one path, URI, folder or glob stands for, in order of name."""
    name = os.fspath(path)
    if name == STDIN:
        return [File("standard input", STDIN, log)]
    if not name:
        raise InputError("The path of a log is empty.")
    try:
        return _Search(name, log, tables).files()
    except (OSError, ArrowException, UnicodeError) as error:
        raise unreadable(shown_name(name), error) from None


def _hive_keys(folder: str) -> dict[str, str | None]:
    """Return the columns that a path's folders name, as in `day=2026-01-31/`."""
    pairs = [part.split("=", 1) for part in folder.split("/") if "=" in part[1:]]
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _unwrapped(given: Any, path: str) -> tuple[Any, str]:
    """Return a file system of Arrow's, and the whole path as that lists it."""
    if isinstance(given, fs.SubTreeFileSystem):  # A Delta table's log may lie above the subtree.
        return _unwrapped(given.base_fs, given.base_path + path.lstrip("/"))
    store = given if isinstance(given, fs.FileSystem) else fs.PyFileSystem(fs.FSSpecHandler(given))
    if isinstance(handler := getattr(store, "handler", None), fs.FSSpecHandler):
        return store, handler.fs._strip_protocol(path)
    return store, Path(path).absolute().as_posix() if store.type_name == "local" else path


class _Search:
    """A path in two parts: a `root` that is taken as it is, and the `pattern` below that."""

    def __init__(self, name: str, log: Log, tables: Tables) -> None:
        self.name, self.log, self.tables = shown_name(name), log, tables
        self.delta_logs: set[str] | None = None
        """Of an object store, the folders from the root down that have one, once it is listed."""
        if log.filesystem is not None:
            self.store, path = _unwrapped(log.filesystem, name)
        elif is_uri(name):
            self.store, path = locate(name)
        else:
            self.store = fs.LocalFileSystem()
            path = Path(os.path.expanduser(name)).absolute().as_posix()  # noqa: PTH111 (Path raises)
        self.is_local = isinstance(self.store, fs.LocalFileSystem)
        parts = path.rstrip("/").split("/")
        fixed = next((n for n in range(len(parts)) if self._is_pattern(parts[: n + 1])), len(parts))
        self.root = "/".join(parts[:fixed]) or "/" * path.startswith("/")
        self.pattern = parts[fixed:]

    def files(self) -> list[File]:
        if not self.pattern:
            info = self.store.get_file_info(self.root)
            if info.type == fs.FileType.File:
                table = self._table_of(info.path) if info.path.endswith(".parquet") else None
                is_live = table is None or self._real(info.path) in table
                return [self._file(info, self.name, table)] if is_live else []
            if info.type == fs.FileType.Unknown:
                return [File(self.name, self.root, self.log)]
            if info.type == fs.FileType.NotFound:
                raise InputError(f"{self.name} does not exist.")
        files: dict[str, File] = {}
        others = []
        for below, info in sorted(self._listing().items()):
            if (table := self._table_of(info.path)) is not None:
                if self._real(info.path) in table:
                    files[self._real(info.path)] = self._file(info, self._shown(info.path), table)
            elif hidden := [part for part in below.split("/") if self._is_hidden(part)]:
                others += [name for name in hidden if name[0] == "_" and _LIKE_A_LOG.match(name)]
            elif _NOT_A_LOG.fullmatch(info.base_name):
                others.append(info.base_name)
            else:
                file = self._file(info, self._shown(info.path))
                if files.setdefault(file.identity, file) is not file:  # A link such as latest.csv.
                    others.append(info.base_name)
        for root, table in self.tables.items():
            is_whole = not self.pattern and f"{root}/".startswith(f"{self._real(self.root)}/")
            if is_whole and (lost := sorted((table or {}).keys() - files.keys())):
                raise InputError(
                    f"{self._shown(lost[0])} belongs to a Delta table, and is missing."
                )
        logs = [file for file in files.values() if not file.is_state]
        if not files:
            raise InputError(f"{self.name} {'matches' if self.pattern else 'holds'} no log files.")
        others += [Path(file.path).name for file in files.values() if logs and file.is_state]
        if others:
            _notes.info("Not read as logs in %s: %s.", self.name, listed(dict.fromkeys(others)))
        return logs or list(files.values())

    def _is_pattern(self, parts: list[str]) -> bool:
        """Say whether the last part is a glob. A name that exists is itself, whatever it holds."""
        path = "/".join(parts)
        if not re.search(r"[*?[]", parts[-1]):
            return False
        if self.is_local:
            return not os.path.lexists(path)  # Unlike Arrow, it takes a name that Windows forbids.
        return bool(self.store.get_file_info(path).type == fs.FileType.NotFound)

    def _listing(self) -> dict[str, Any]:
        """Return the files that match, or lie in a folder that does, by path below the root."""
        pattern, start = "/".join(self.pattern or ["**"]), self.root and self.root.rstrip("/") + "/"
        patterns = [pattern, f"{pattern}/**"] if self.pattern else [pattern]
        if self.is_local:  # Arrow's listing passes over a broken link, and so a part of the log.
            names = glob.glob(patterns, flags=_GLOBBING, root_dir=self.root)
            paths = [Path(name).as_posix() for name in names]
            return {path: self.store.get_file_info(start + path) for path in paths}
        # One recursive listing, as each request to an object store is slow.
        everything = self.store.get_file_info(fs.FileSelector(self.root, True, recursive=True))
        infos = {info.path.removeprefix(start): info for info in everything if info.is_file}
        self.delta_logs = {(start + name).rpartition(f"/{delta.LOG}/")[0] for name in infos}
        return {n: infos[n] for n in glob.globfilter(infos, patterns, flags=_GLOBBING)}

    def _is_hidden(self, name: str) -> bool:
        """Say whether a name is hidden, and no part of the pattern starts as it does."""
        return bool(_HIDDEN.match(name)) and all(part[:1] != name[0] for part in self.pattern)

    def _table_of(self, path: str) -> dict[str, delta.LiveFile] | None:
        """Return the live files of the Delta table that a file lies in, if it lies in one."""
        folder, root = self._real(path), self._real(self.root)
        while folder := folder.rpartition("/")[0]:
            if folder not in self.tables:
                is_table = self._has_delta_log(folder)
                name = self._shown(folder)
                self.tables[folder] = (
                    delta.live_files(self.store, folder, name) if is_table else None
                )
            if self.tables[folder] is not None:
                return self.tables[folder]
            # Above the root, only the folders that a table makes for its files lead up to it.
            name = folder.rpartition("/")[2]
            if not folder.startswith(f"{root}/") and "=" not in name and len(name) != 2:
                break
        return None

    def _real(self, path: str) -> str:
        return Path(os.path.realpath(path)).as_posix() if self.is_local else path

    def _has_delta_log(self, folder: str) -> bool:
        if self.delta_logs is not None and len(folder) >= len(self.root):
            return folder in self.delta_logs
        return bool(self.store.get_file_info(f"{folder}/{delta.LOG}").type == fs.FileType.Directory)

    def _file(self, info: Any, name: str, table: dict[str, delta.LiveFile] | None = None) -> File:
        file = File(name, info.path, self.log, self.store, info.size)
        if table is not None:
            return replace(file, **table[self._real(info.path)]._asdict())
        keys, above = _hive_keys(info.path.rpartition("/")[0]), tuple(_hive_keys(self.root))
        file = replace(file, columns=Columns(keys, above))
        if is_remote(self.store) and _LIKE_A_LOG.match(info.base_name):  # That spares a request.
            return file
        try:
            with file.open() as opened:
                return replace(file, is_state=stamp.is_state(opened.read(stamp.HEAD_BYTES)))
        except OSError as error:
            raise unreadable(name, error) from None

    def _shown(self, path: str) -> str:
        """Return a path that was found, as a URI or as a relative path if the one given was."""
        if self.is_local and not self.name.startswith(("/", "file:")):
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                return os.path.relpath(path)
        scheme = self.name.partition("://")[0]
        return f"{scheme}://{path}" if is_uri(self.name) and not self.is_local else path
