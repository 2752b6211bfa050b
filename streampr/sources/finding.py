"""From a path, a folder or a glob to the files that it stands for."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyarrow import ArrowException, fs
from wcmatch import glob

from streampr.inputs.errors import InputError, listed, shown
from streampr.sources.files import STDIN, File, unreadable
from streampr.sources.log import Log
from streampr.state import stamp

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


def _hive_keys(folder: str) -> dict[str, str | None]:
    """Return the columns that a path's folders name, as in `day=2026-01-31/`."""
    pairs = [part.split("=", 1) for part in folder.split("/") if "=" in part[1:]]
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


class _Search:
    """A path in two parts: a `root` that is taken as it is, and the `pattern` below that."""

    def __init__(self, name: str, log: Log) -> None:
        self.name, self.log = name, log
        if log.filesystem is not None:
            ours = isinstance(log.filesystem, fs.FileSystem)
            self.store = (
                log.filesystem if ours else fs.PyFileSystem(fs.FSSpecHandler(log.filesystem))
            )
            path = name
        elif re.match(r"[a-z][a-z0-9+]+://", name):
            self.store, path = fs.FileSystem.from_uri(name)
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
                return [self._file(info, self.name)]
            if info.type == fs.FileType.Unknown:
                return [File(self.name, self.root, self.log)]
            if info.type == fs.FileType.NotFound:
                raise InputError(f"{self.name} does not exist.")
        files: dict[str, File] = {}
        others = []
        for below, info in sorted(self._listing().items()):
            if "_delta_log" in below.split("/"):
                raise InputError(
                    f"{shown(self.name)} holds a Delta table, which also has deleted rows.",
                    "Export it, or open it with a Delta reader and give replay() the Arrow stream.",
                )
            if hidden := [part for part in below.split("/") if self._is_hidden(part)]:
                others += [name for name in hidden if name[0] == "_" and _LIKE_A_LOG.match(name)]
            elif _NOT_A_LOG.fullmatch(info.base_name):
                others.append(info.base_name)
            else:
                file = self._file(info, self._shown(info.path))
                if files.setdefault(file.identity, file) is not file:  # A link such as latest.csv.
                    others.append(info.base_name)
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
        pattern, start = "/".join(self.pattern or ["**"]), self.root.rstrip("/") + "/"
        patterns = [pattern, f"{pattern}/**"] if self.pattern else [pattern]
        if self.is_local:  # Arrow's listing passes over a broken link, and so a part of the log.
            names = glob.glob(patterns, flags=_GLOBBING, root_dir=self.root)
            return {name: self.store.get_file_info(start + Path(name).as_posix()) for name in names}
        # One recursive listing, as each request to an object store is slow.
        everything = self.store.get_file_info(fs.FileSelector(self.root, True, recursive=True))
        infos = {info.path.removeprefix(start): info for info in everything if info.is_file}
        return {n: infos[n] for n in glob.globfilter(infos, patterns, flags=_GLOBBING)}

    def _is_hidden(self, name: str) -> bool:
        """Say whether a name is hidden, and no part of the pattern starts as it does."""
        return bool(_HIDDEN.match(name)) and all(part[:1] != name[0] for part in self.pattern)

    def _file(self, info: Any, name: str) -> File:
        try:
            with self.store.open_input_file(info.path) as file:
                is_state = stamp.is_state(file.read(stamp.HEAD_BYTES))
        except OSError as error:
            raise unreadable(name, error) from None
        keys, above = _hive_keys(info.path.rpartition("/")[0]), tuple(_hive_keys(self.root))
        return File(name, info.path, self.log, self.store, info.size, is_state, keys, above)

    def _shown(self, path: str) -> str:
        """Return a path that was found, relative if the one given was."""
        if self.is_local and not self.name.startswith(("/", "file:")):
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                return os.path.relpath(path)
        return path
