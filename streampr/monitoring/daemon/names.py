"""What the names of files say: which may be rotated copies of a log, and in which order.

A *log* is a path that a program writes events to, such as events.jsonl. Its *stem* is "events". A
rotation leaves a *copy* whose name is the stem and an *ending*, such as ".jsonl.1" or
"-20260101.jsonl". `listing.py` asks these questions, and nothing here opens a file.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from streampr.monitoring.daemon.files import ListedFile

_PACKED_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst)$")
_SEPARATOR = re.compile(r"[\W_]")
"""Any character but a letter or a digit. A stem can end only before such a character."""
_FULL_DATE = re.compile(r"\d{4}-?\d\d-?\d\d")
_COUNT = r"[-._]\d+"
"""The count that a rotation adds to a name, such as ".1"."""
_DATE = r"[-._]\d{4}[-\d_T]{2,}"
"""The date that a rotation adds to a name, which is at least a year with a month or a week."""
_COUNT_OR_DATE = r"[-._]\d[-\d_T]*"


class Relation(NamedTuple):
    """How a file is named after a log, as events.jsonl.1 is after events.jsonl."""

    log: str
    log_suffix: str
    """The suffix of the log's own name, such as ".jsonl"."""
    ending: str
    """What follows the stem in the file's name, such as ".jsonl.1", less any ".gz"."""
    is_packed: bool
    """Whether the file's name ends in ".gz" or the like."""

    @property
    def shape(self) -> str:
        """The ending without its numbers, which the copies of one log have in common.

        Four or more digits become "@", and fewer become "#". So a dated copy, "-@.jsonl", differs
        from the log of a numbered worker, "-#.jsonl".
        """
        without_dates = re.sub(r"\d{4,}", "@", self.ending)
        return re.sub(r"\d+", "#", without_dates)

    @property
    def is_numbered(self) -> bool:
        """Whether the ending has any digits."""
        return self.shape != self.ending

    @property
    def is_rotated(self) -> bool:
        """Whether the name alone shows a copy. A plain events.1.jsonl may be a worker's log."""
        suffix = re.escape(self.log_suffix)
        forms = [suffix + _COUNT_OR_DATE, _DATE + suffix]
        if self.is_packed:
            forms.append(_COUNT + suffix)
        return any(re.fullmatch(form, self.ending) for form in forms)


class LogPaths:
    """The paths that logs are written at. A log behind a symlink has the link and its target."""

    def __init__(self) -> None:
        self.log_by_path: dict[Path, str] = {}
        self._paths_by_folder_and_stem: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        self._path_by_stem_and_log: dict[str, dict[str, Path]] = defaultdict(dict)

    def add(self, log: str, path: Path) -> None:
        """Note that a log is written at a path, unless the path belongs to a log already."""
        if path not in self.log_by_path:
            self.log_by_path[path] = log
            self._paths_by_folder_and_stem[path.parent, path.stem].append(path)
            self._path_by_stem_and_log[path.stem][log] = path

    def relations(self, path: Path, *, in_any_folder: bool = False) -> Iterator[Relation]:
        """Yield the logs whose stem begins the name at a path, the shortest stem first.

        A log must lie in the same folder. With `in_any_folder` it may lie elsewhere, if no other
        log has its stem.
        """
        name = _PACKED_SUFFIX.sub("", path.name)
        for separator in _SEPARATOR.finditer(name):
            stem = name[: separator.start()]
            log_paths = self._paths_by_folder_and_stem.get((path.parent, stem), [])
            if in_any_folder and not log_paths:
                path_by_log = self._path_by_stem_and_log.get(stem, {})
                if len(path_by_log) == 1:
                    log_paths = list(path_by_log.values())
            for log_path in log_paths:
                if log_path != path:
                    yield Relation(
                        log=self.log_by_path[log_path],
                        log_suffix=log_path.suffix,
                        ending=name.removeprefix(stem),
                        is_packed=name != path.name,
                    )


class CopyOrder(NamedTuple):
    """A key that sorts the copies of a log, oldest first. The fields are compared in turn."""

    date: list[int]
    """The numbers in the ending from its date on. A copy without a date sorts before the others."""
    modified: float
    negated_counts: list[int]
    """The numbers in an ending without a date. They are negated since .2 is older than .1."""


def copy_order(file: ListedFile, ending: str) -> CopyOrder:
    """Return the key that sorts a copy: by a date in its ending, or else by its time and count."""
    date = _FULL_DATE.search(ending)
    if date:
        return CopyOrder(date=_numbers_in(ending[date.start() :]), modified=0, negated_counts=[])
    negated_counts = [-count for count in _numbers_in(ending)]
    return CopyOrder(date=[], modified=file.status.st_mtime, negated_counts=negated_counts)


def _numbers_in(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
