"""What the names of files say: which may be rotated copies of a log, and in which order."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from streampr.monitoring.daemon.files import ListedFile

Age = tuple[list[int], float, list[int]]

_PACKED = re.compile(r"\.(gz|bz2|xz|zst)$")
_DATE = re.compile(r"\d{4}-?\d\d-?\d\d")
_NUMBER = r"[-._]\d[-\d_T]*"
"""The count or the date that a rotation adds to a name."""
_COUNT = r"[-._]\d+"
_STAMP = r"[-._]\d{4}[-\d_T]{2,}"
"""A date, which is at least a year with a month or a week."""


class Relation(NamedTuple):
    """How a file is named after a log, as events.jsonl.1 is after events.jsonl."""

    log: str
    suffix: str
    """That of the log's own name, such as ".jsonl"."""
    ending: str
    """What follows the stem in the file's name, such as ".jsonl.1", less any ".gz"."""
    is_packed: bool

    @property
    def shape(self) -> str:
        """What the copies of one log have in common, such as ".jsonl.#", or "-@.jsonl" if dated."""
        return re.sub(r"\d+", "#", re.sub(r"\d{4,}", "@", self.ending))

    @property
    def is_numbered(self) -> bool:
        return self.shape != self.ending

    @property
    def is_rotated(self) -> bool:
        """Whether the name is a copy's. A plain events.1.jsonl may be another worker's log."""
        suffix = re.escape(self.suffix)
        forms = [suffix + _NUMBER, _STAMP + suffix]
        if self.is_packed:
            forms.append(_COUNT + suffix)
        return any(re.fullmatch(form, self.ending) for form in forms)


class Homes:
    """The paths at which logs are written. A log behind a symlink has the link and its target."""

    def __init__(self) -> None:
        self.logs: dict[Path, str] = {}
        self._by_folder: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        self._by_stem: dict[str, dict[str, Path]] = defaultdict(dict)

    def add(self, log: str, path: Path) -> None:
        if path not in self.logs:
            self.logs[path] = log
            self._by_folder[path.parent, path.stem].append(path)
            self._by_stem[path.stem][log] = path

    def relations(self, path: Path, *, anywhere: bool = False) -> Iterator[Relation]:
        """Yield the logs with whose stem a file's name begins, the shortest stem first.

        They lie in the file's folder or, with `anywhere`, are the only ones with their stem.
        """
        name = _PACKED.sub("", path.name)
        for separator in re.finditer(r"[\W_]", name):
            stem = name[: separator.start()]
            homes = self._by_folder.get((path.parent, stem), [])
            if anywhere and not homes and len(self._by_stem.get(stem, {})) == 1:
                homes = list(self._by_stem[stem].values())
            for home in homes:
                if home != path:
                    ending = name.removeprefix(stem)
                    yield Relation(self.logs[home], home.suffix, ending, name != path.name)


def age_order(file: ListedFile, ending: str) -> Age:
    """Return what sorts copies, oldest first: a date in the ending, or the time, or a number."""
    if date := _DATE.search(ending):
        return [int(digits) for digits in re.findall(r"\d+", ending[date.start() :])], 0, []
    return [], file.status.st_mtime, [-int(digits) for digits in re.findall(r"\d+", ending)]
