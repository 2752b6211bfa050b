"""The files that a monitor's patterns match, and those beside them that may be rotated copies."""

import glob
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from streampr.monitoring.daemon.files import ListedFile
from streampr.monitoring.daemon.names import Age, Homes, Relation, age_order


def matches(pattern: str) -> list[Path]:
    """Return the files that a path or a pattern names."""
    names = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    return [path for path in map(Path, names) if path.is_file()]


def log_at(path: Path) -> str:
    """Return what a log is known by: its absolute path, of which only the name may be a symlink."""
    return str(path.parent.resolve() / path.name)


def missing_with_copies(logs: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the logs that have no file now, but of which a pattern matches a rotated copy."""
    homes = Homes()
    for log in logs:
        if not Path(log).exists():
            homes.add(log, Path(log))
    copied = {
        relation.log
        for pattern in patterns
        for path in matches(pattern)
        for relation in homes.relations(Path(log_at(path)))
        if relation.is_rotated
    }
    return sorted(copied)


class FileListing:
    """The files at one moment, each once and under its real path.

    `logs` are those that are being read already, and `targets` the files to which logs have led.
    """

    def __init__(
        self, patterns: Sequence[str], logs: Iterable[str], targets: Mapping[str, set[str]]
    ) -> None:
        matched = {pattern: matches(pattern) for pattern in patterns}
        self.missing = tuple(pattern for pattern, paths in matched.items() if not paths)
        self.given = {log_at(path): str(path) for paths in matched.values() for path in paths}
        """For each match, its name as the pattern spells it."""
        self.targets = {log: Path(os.path.realpath(log)) for log in [*logs, *sorted(self.given)]}
        """Where each log, and each match that may become one, is written now."""
        self._homes = Homes()
        for log, target in self.targets.items():
            for path in (target, Path(log), *map(Path, targets.get(log, ()))):
                self._homes.add(log, path)
        self._named = {self.targets[log]: name for log, name in self.given.items()}
        self._written = {target: log for log, target in reversed(self.targets.items())}
        self.unreadable: list[str] = []
        """The matches that are passed over because they may not be read."""
        self.files = self._files()

    def is_like(self, other: "FileListing") -> bool:
        """Say whether both have the same files under the same names."""
        ours, theirs = ({f.path: f.identity for f in listing.files} for listing in (self, other))
        return ours == theirs

    def is_named(self, file: ListedFile) -> bool:
        """Say whether a pattern matches the file."""
        return file.path in self._named

    def name_of(self, file: ListedFile) -> str:
        return self._named.get(file.path, str(file.path))

    def log_written_to(self, file: ListedFile) -> str | None:
        return self._written.get(file.path)

    def relations(self, file: ListedFile) -> list[Relation]:
        """Return the logs after which a file is named. A match may lie in another folder."""
        return list(self._homes.relations(file.path, anywhere=self.is_named(file)))

    def age_of(self, file: ListedFile, log: str | None = None) -> Age:
        """Return what sorts a log's copies, oldest first. A date in the log's name is no age."""
        relations = (relation for relation in self.relations(file) if log in (None, relation.log))
        ending = next((relation.ending for relation in relations), file.path.name)
        return age_order(file, ending)

    def _files(self) -> list[ListedFile]:
        paths = dict.fromkeys(self._homes.logs)
        for folder in {path.parent for path in paths}:
            with suppress(OSError):  # It is gone, or may not be listed.
                beside = [path for path in folder.iterdir() if any(self._homes.relations(path))]
                paths.update(dict.fromkeys(sorted(beside)))
        files: dict[Path, ListedFile] = {}
        for path in paths:
            with suppress(OSError):
                status = path.lstat()
                if stat.S_ISREG(status.st_mode):
                    files[path] = ListedFile(path, status)
        distinct: dict[tuple[int, int], ListedFile] = {}
        for file in files.values():
            if self._is_usable(file, files):
                distinct.setdefault(file.identity, file)
        return list(distinct.values())

    def _is_usable(self, file: ListedFile, files: Mapping[Path, ListedFile]) -> bool:
        if not os.access(file.path, os.R_OK):
            is_copy = any(relation.is_rotated for relation in self.relations(file))
            if not self.is_named(file):
                return False
            if is_copy:  # A log that may not be read is an error.
                self.unreadable.append(self.name_of(file))
                return False
        # A packed file is not whole until its source has been deleted.
        has_source = file.path.suffix and file.path.with_suffix("") in files
        return not (has_source and file.is_packed)
