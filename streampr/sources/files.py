"""From paths, folders and globs to the files that they hold."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from pyarrow import ArrowException, fs

from streampr.inputs.errors import InputError, listed, shown
from streampr.sources.log import Log
from streampr.state import stamp

STDIN = "-"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_HIDDEN = re.compile(r"\.|~\$|_[^=]*$")  # Dot files, Office's locks, and _SUCCESS and its kin.
_LIKE_A_LOG = re.compile(r"_.*\.(csv|tsv|jsonl|ndjson|parquet|arrow|feather)\b", re.IGNORECASE)
_NOT_A_LOG = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.\w+)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|html?|pdf|png|jpe?g|svg|ya?ml|toml|py|sh|ipynb|crc|md5|sha256)",
    re.IGNORECASE,
)
_notes = logging.getLogger("streampr")


@dataclass(frozen=True)
class File:
    """One file to read. A pipe has no `filesystem` and no `size`."""

    name: str
    """What messages call it."""
    path: str
    log: Log
    filesystem: Any = None
    size: int | None = None
    is_state: bool = False
    root: str = ""
    """The part of `path` that was given, not found."""

    def open(self) -> AbstractContextManager[Any]:
        if self.filesystem is not None:
            opened: AbstractContextManager[Any] = self.filesystem.open_input_file(self.path)
            return opened
        return nullcontext(sys.stdin.buffer) if self.path == STDIN else Path(self.path).open("rb")

    @property
    def can_be_read_again(self) -> bool:
        return self.filesystem is not None

    @property
    def identity(self) -> str:
        """What is the same for two names of one file."""
        return (
            os.path.realpath(self.path)
            if isinstance(self.filesystem, fs.LocalFileSystem)
            else self.path
        )


def hive_keys(folder: str) -> dict[str, str | None]:
    """Return the columns that a path's folders name, as in `day=2026-01-31/`."""
    pairs = [part.split("=", 1) for part in folder.split("/") if "=" in part[1:]]
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def find_files(path: str | os.PathLike[str], log: Log) -> list[File]:
    """Return the files that one path, folder or glob stands for, in order of name."""
    name = os.fspath(path)
    if name == STDIN:
        return [File("standard input", STDIN, log)]
    if not name:
        raise InputError("The path of a log is empty.")
    try:
        return _Search(name, log).files()
    except (OSError, ArrowException, UnicodeError) as error:
        raise unreadable(name, error) from None


def unreadable(name: str, error: Exception) -> InputError:
    """Return the error for a file that the system, a decompressor or a parser gave up on."""
    if isinstance(error, OSError) and error.errno:
        return InputError(f"{name} cannot be read: {os.strerror(error.errno)}.")
    reason = " ".join(str(error).split()).rstrip(".")
    return InputError(f"{name} cannot be read, and may be truncated or corrupt: {reason}.")


class _Search:
    def __init__(self, name: str, log: Log) -> None:
        self.name = name
        self.log = log
        self.others: list[str] = []
        if log.filesystem is not None:
            ours = isinstance(log.filesystem, fs.FileSystem)
            self.filesystem = (
                log.filesystem if ours else fs.PyFileSystem(fs.FSSpecHandler(log.filesystem))
            )
            self.path = name
        elif re.match(r"[a-z][a-z0-9+]+://", name):
            self.filesystem, self.path = fs.FileSystem.from_uri(name)
        else:
            self.filesystem = fs.LocalFileSystem()
            self.path = Path(os.path.expanduser(name)).absolute().as_posix()  # noqa: PTH111 (Path raises)

    def files(self) -> list[File]:
        info = self.filesystem.get_file_info(self.path)
        if info.type == fs.FileType.File:
            return [self._file(info, self.name)]
        if info.type == fs.FileType.Unknown:
            return [File(self.name, self.path, self.log)]
        if info.type == fs.FileType.NotFound and not _is_glob(self.name):
            raise InputError(f"{self.name} does not exist.")
        found = {entry.path: entry for match in self._matches(info) for entry in self._walk(match)}
        files: list[File] = []
        seen = set()
        for path, entry in sorted(found.items()):
            file = (
                None
                if _NOT_A_LOG.fullmatch(entry.base_name)
                else self._file(entry, self._shown(path))
            )
            if file is None or file.identity in seen:  # Such as a link named latest.csv.
                self.others.append(entry.base_name)
            else:
                files.append(file)
                seen.add(file.identity)
        if not all(file.is_state for file in files):
            self.others += [PurePosixPath(file.path).name for file in files if file.is_state]
            files = [file for file in files if not file.is_state]
        if not files:
            verb = "holds" if info.type == fs.FileType.Directory else "matches"
            raise InputError(f"{self.name} {verb} no log files.")
        if self.others:
            _notes.info(
                "Not read as logs in %s: %s.", self.name, listed(dict.fromkeys(self.others))
            )
        return files

    def _file(self, info: Any, name: str) -> File:
        try:
            with self.filesystem.open_input_file(info.path) as file:
                is_state = stamp.is_state(file.read(stamp.HEAD_BYTES))
        except OSError as error:
            raise unreadable(name, error) from None
        root = "/".join(takewhile(lambda part: "*" not in part, self.path.split("/")))
        return File(name, info.path, self.log, self.filesystem, info.size, is_state, root)

    def _shown(self, path: str) -> str:
        """Return a path that was found, relative if the one given was."""
        return path if self.name.endswith(self.path) else os.path.relpath(path)

    def _matches(self, info: Any) -> Iterator[Any]:
        if info.type == fs.FileType.Directory:
            yield info
        else:
            yield from self._glob(PurePosixPath(), PurePosixPath(self.path).parts)

    def _glob(self, folder: PurePosixPath, parts: tuple[str, ...]) -> Iterator[Any]:
        if not parts:
            yield self.filesystem.get_file_info(str(folder))
            return
        part, rest = parts[0], parts[1:]
        # A name that exists is itself, whatever brackets it has.
        if self.filesystem.get_file_info(str(folder / part)).type != fs.FileType.NotFound:
            yield from self._glob(folder / part, rest)
        elif _is_glob(part):
            if part == "**" and rest:
                yield from self._glob(folder, rest)
            for entry in self._entries(str(folder) if folder.parts else "", part):
                if rest:
                    yield from self._glob(folder / entry.base_name, parts if part == "**" else rest)
                else:
                    yield entry

    def _walk(self, info: Any) -> Iterator[Any]:
        if info.type != fs.FileType.Directory:
            yield info
            return
        if self.filesystem.get_file_info(f"{info.path}/_delta_log").type == fs.FileType.Directory:
            raise InputError(
                f"{shown(info.path)} is a Delta table, whose folder also holds deleted rows.",
                "Export it, or open it with a Delta reader and give replay() the Arrow stream.",
            )
        for entry in self._entries(info.path):
            yield from self._walk(entry)

    def _entries(self, folder: str, pattern: str = "*") -> list[Any]:
        """Return what matches in a folder: hidden things only if the pattern starts as they do."""
        if folder and self.filesystem.get_file_info(folder).type != fs.FileType.Directory:
            return []
        # Arrow's own listing passes over a broken link, and with it a part of the log.
        local = isinstance(self.filesystem, fs.LocalFileSystem)
        listing = (
            [p.as_posix() for p in Path(folder).iterdir()] if local else fs.FileSelector(folder)
        )
        entries = []
        for entry in self.filesystem.get_file_info(listing):
            name = entry.base_name
            if fnmatchcase(name, pattern):
                if not _HIDDEN.match(name) or name[0] == pattern[0]:
                    entries.append(entry)
                elif _LIKE_A_LOG.match(name):
                    self.others.append(name)
        return entries


def _is_glob(text: str) -> bool:
    return any(char in text for char in "*?[")
