"""Listing the files that a monitor's patterns match, and those beside them that may be copies.

`tracking.py` makes a new `FileListing` each time that it looks at the files. A log is known by its
absolute path, as text. Its *target* is the real file that the path leads to, which differs if the
log is a symlink. `names.py` says which names are those of a log's rotated copies.
"""

import glob
import os
import stat
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from streampr.monitoring.daemon.files import ListedFile
from streampr.monitoring.daemon.names import CopyOrder, LogPaths, Relation, copy_order


def matching_files(pattern: str) -> list[Path]:
    """Return the files that a path or a pattern names. A path that exists is not expanded."""
    names = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    return [path for path in map(Path, names) if path.is_file()]


def log_at(path: Path) -> str:
    """Return what a log is known by: its absolute path, of which only the name may be a symlink."""
    return str(path.parent.resolve() / path.name)


def missing_logs_with_copies(logs: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the logs that have no file now, but of which a pattern matches a rotated copy."""
    missing = LogPaths()
    for log in logs:
        if not Path(log).exists():
            missing.add(log, Path(log))
    with_copies: set[str] = set()
    for pattern in patterns:
        for path in matching_files(pattern):
            relations = missing.relations(Path(log_at(path)))
            with_copies.update(relation.log for relation in relations if relation.is_rotated)
    return sorted(with_copies)


class FileListing:
    """The files at one moment, each once and under its real path."""

    def __init__(
        self, patterns: Sequence[str], logs: Iterable[str], earlier_targets: Mapping[str, set[str]]
    ) -> None:
        """List the files.

        Args:
            patterns: The paths or patterns that the user gave.
            logs: The logs that are being read already, whether or not a pattern matches them now.
            earlier_targets: For each log, the files that it has led to. A symlink may have been
                pointed elsewhere since, and its old target may still hold unread lines.
        """
        matches = {pattern: matching_files(pattern) for pattern in patterns}
        self.missing = tuple(pattern for pattern, paths in matches.items() if not paths)
        """The patterns that match no file."""
        self.given_names = {log_at(path): str(path) for paths in matches.values() for path in paths}
        """For each match, its name as the pattern spells it."""
        logs_and_matches = [*logs, *sorted(self.given_names)]
        self.targets = {log: Path(os.path.realpath(log)) for log in logs_and_matches}
        """The target of each log, and of each match, since a match may become a log."""

        self._log_paths = LogPaths()
        self._log_by_target: dict[Path, str] = {}
        for log, target in self.targets.items():
            self._log_by_target.setdefault(target, log)  # A link and its target are one log.
            self._log_paths.add(log, target)
            self._log_paths.add(log, Path(log))
            for earlier_target in earlier_targets.get(log, ()):
                self._log_paths.add(log, Path(earlier_target))
        self._given_name_by_target = {
            self.targets[log]: name for log, name in self.given_names.items()
        }

        self.unreadable: list[str] = []
        """The names of the matched copies that are left out because they may not be read."""
        self.files = self._usable_files(_regular_files(self._candidate_paths()))

    def has_same_files(self, other: "FileListing") -> bool:
        """Say whether two listings have the same files under the same names."""
        ours = {file.path: file.identity for file in self.files}
        theirs = {file.path: file.identity for file in other.files}
        return ours == theirs

    def is_matched(self, file: ListedFile) -> bool:
        """Say whether a pattern matches the file, or a symlink to it."""
        return file.path in self._given_name_by_target

    def name_of(self, file: ListedFile) -> str:
        """Return what messages call a file: its name as a pattern spells it, or its real path."""
        return self._given_name_by_target.get(file.path, str(file.path))

    def log_written_to(self, file: ListedFile) -> str | None:
        """Return the log, or the match that may become a log, whose target is the file."""
        return self._log_by_target.get(file.path)

    def relations(self, file: ListedFile) -> list[Relation]:
        """Return the logs that a file is named after. A matched file may lie in another folder."""
        return list(self._log_paths.relations(file.path, in_any_folder=self.is_matched(file)))

    def order_of(self, file: ListedFile, log: str | None = None) -> CopyOrder:
        """Return the key that sorts a file among the copies of a log, or of any log, oldest first.

        Only what the rotation added to the name counts, as the log's own name may hold a date.
        """
        for relation in self.relations(file):
            if log is None or relation.log == log:
                return copy_order(file, relation.ending)
        return copy_order(file, file.path.name)

    def _candidate_paths(self) -> list[Path]:
        """Return the paths of the logs, and then those beside them that are named after a log."""
        paths = list(self._log_paths.log_by_path)
        for folder in {path.parent for path in paths}:
            with suppress(OSError):  # The folder is gone, or may not be listed.
                related = [
                    path for path in folder.iterdir() if any(self._log_paths.relations(path))
                ]
                paths += sorted(related)
        return list(dict.fromkeys(paths))

    def _usable_files(self, file_by_path: Mapping[Path, ListedFile]) -> list[ListedFile]:
        """Return the files to read, with one name for each, and fill `unreadable`."""
        file_by_identity: dict[tuple[int, int], ListedFile] = {}
        for file in file_by_path.values():
            if not os.access(file.path, os.R_OK):
                if not self.is_matched(file):
                    continue
                if any(relation.is_rotated for relation in self.relations(file)):
                    self.unreadable.append(self.name_of(file))
                    continue
                # The log itself stays listed, so that reading it raises an error.
            if not _is_being_packed(file, file_by_path):
                file_by_identity.setdefault(file.identity, file)
        return list(file_by_identity.values())


def _regular_files(paths: Iterable[Path]) -> dict[Path, ListedFile]:
    """Return the regular files at some paths. Symlinks, and paths that are gone, are left out."""
    file_by_path = {}
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode):
                file_by_path[path] = ListedFile(path, status)
    return file_by_path


def _is_being_packed(file: ListedFile, listed_paths: Container[Path]) -> bool:
    """Say whether a packed file's source is still there. Until that is deleted, it is not whole."""
    has_source = bool(file.path.suffix) and file.path.with_suffix("") in listed_paths
    return has_source and file.is_packed
