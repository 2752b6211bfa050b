"""Adding a log to rows that may already hold some of it, as a nightly job or its retry does."""

import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa
from pyarrow import fs

from streampr.accumulators.counted import CountedFile, Signature
from streampr.accumulators.origin import Intake, Origin
from streampr.columns.signatures import HighestScores, Signer
from streampr.engine.query import Query
from streampr.engine.scan import Resumption, Scan
from streampr.inputs.errors import InputError, listed
from streampr.sources.files import File
from streampr.sources.pieces import Partition

_MOST_SOUGHT = 256
"""New files are searched for the rows of so many of the latest files that are no longer listed."""
_FOUND_BY_NAME = "score", "label"
_START_AGAIN = "Replay all the logs into a new state."


class Resume:
    """Decides which files to read, and then whether what they held was new."""

    def __init__(self, query: Query, known: Origin) -> None:
        self._query, self._known = query, known
        self._files = {each.name: each for each in query.partitions if isinstance(each, File)}
        self._stamps = {name: _stamp(file) for name, file in self._files.items()}
        self._labels = _digest_of_labels(query)
        self._counted = defaultdict[object, list[CountedFile]](list)
        """By stamp, under this query's filter."""
        for intake in filter(self._is_alike, known.intakes):
            for record in intake.files:
                self._counted[record.stamp].append(record)
        self.skipped = {name for name in self._files if self._is_counted(name)}
        listed = set(self._stamps.values())
        records = [record for own in self._counted.values() for record in own]
        self._unlisted = [r for r in records if r.stamp not in listed or r.modified is None]
        self._by_rows = defaultdict[object, list[CountedFile]](list)
        for record in records:
            self._by_rows[record.signature[:3]].append(record)
        self._aliases: list[CountedFile] = []
        """Files that were read, and turned out to hold nothing new."""

    @property
    def partitions(self) -> list[Partition]:
        return [each for each in self._query.partitions if each.name not in self.skipped]

    @property
    def resumption(self) -> Resumption:
        counted = {
            name: [(record.start, record.end) for record in self._records(name)]
            for name in self._files.keys() - self.skipped
            if not self._may_have_new_labels(name)
        }
        ends = (r.signature[3:5] for r in self._unlisted[-_MOST_SOUGHT:])
        sought = np.array([mark for both in ends for end in both for mark in end], np.int64)
        return Resumption(counted, self._known.latest, bool(self.skipped), np.unique(sought >> 1))

    def new_files(self, scan: Scan, signers: dict[str, Signer]) -> list[CountedFile] | None:
        """Return the files that a scan has read, or None if it has to run again without some."""
        records, skipped = dict[str, CountedFile](), len(self.skipped)
        for name in [name for name in self._files if name not in self.skipped]:
            file, signer = self._files[name], signers.get(name)
            record = CountedFile(
                *self._stamps[name],
                file.table,
                _keys_of(file),
                *scan.times_read(name),
                self._labels if scan.lacks_labels else None,
                signer.signature() if signer else Signature(),
            )
            if self._is_repeat(record, file, signer):
                self.skipped.add(name)
                self._aliases.append(record)
            else:
                records[name] = record
        if len(self.skipped) == skipped:
            self._refuse_rewritten(records, signers)
            return list(records.values())
        if self.partitions and scan.why_one_pass:
            raise InputError(f"Some of the logs are already counted, and {scan.why_one_pass}.")
        return None

    def origin(self, new: Origin, files: Sequence[CountedFile]) -> Origin:
        """Return the origin of the earlier rows and the new ones, or raise if they overlap."""
        new = replace(new, intakes=tuple(replace(own, files=tuple(files)) for own in new.intakes))
        _require_same_reading(self._known, new, self._query)
        intakes = self._known.intakes
        others = (replace(own, files=()) if self._is_alike(own) else own for own in intakes)
        Origin(tuple(others)).require_apart(new)
        # A file's new record takes the place of one that says nothing more.
        latest = {record.stamp: record for record in (*files, *self._aliases)}

        def renewed(intake: Intake, aliases: Sequence[CountedFile]) -> Intake:
            kept = (r for r in intake.files if not _is_outdated(r, latest.get(r.stamp)))
            return replace(intake, files=(*kept, *aliases))

        last = max((at for at, own in enumerate(intakes) if self._is_alike(own)), default=-1)
        intakes = tuple(
            renewed(own, self._aliases * (at == last)) if self._is_alike(own) else own
            for at, own in enumerate(intakes)
        )
        return replace(self._known, intakes=intakes).plus(new)

    def _is_alike(self, intake: Intake) -> bool:
        """Say whether an intake has this query's filter, and the columns that it names."""
        named = self._query.described
        columns = {"score", "label", "class_scores"} & named.keys() & intake.options.keys()
        is_same = all(named[name].casefold() == intake.options[name].casefold() for name in columns)
        return is_same and intake.terms == self._query.terms

    def _records(self, name: str) -> list[CountedFile]:
        return [r for r in self._counted.get(self._stamps[name], ()) if r.modified is not None]

    def _may_have_new_labels(self, name: str) -> bool:
        return any(record.labels not in (None, self._labels) for record in self._records(name))

    def _is_counted(self, name: str) -> bool:
        start, end = self._query.fixed_times
        is_within = any(r.start <= start and end <= r.end for r in self._records(name))
        return is_within and not self._may_have_new_labels(name)

    def _is_repeat(self, new: CountedFile, file: File, signer: Signer | None) -> bool:
        """Say whether a file's rows are all counted already. Raise if only some of them are."""
        if self._may_have_new_labels(file.name):
            if all(r.signature[:3] == new.signature[:3] for r in self._records(file.name)):
                return True
            raise InputError(
                f"{file.name} is already counted, and its labels have changed since.",
                f"{_START_AGAIN} Give `maturity=`, so that rows wait until their labels have come.",
            )
        if self._records(file.name):  # Only the times that were not yet counted have been read.
            return False
        equal = [r for r in self._by_rows[new.signature[:3]] if r.signature.equals(new.signature)]
        for old in self._comparable(equal, new):
            if not _is_unchanged(old, file) or (old.is_telling and old.folder == new.folder):
                return True
            if old.is_telling and old in self._unlisted:
                cause = f"{file.name} has the same rows as {old.path}, which is already counted."
                raise InputError(cause, "If they are different rows, name both files.")
        for old in self._unlisted:
            is_replaced = new.table and (old.table, old.folder) == (new.table, new.folder)
            if is_replaced and old.signature.rows:
                raise InputError(
                    f"The table has been compacted or rewritten: {file.name} may hold rows of "
                    f"{old.path}, which are already counted.",
                    _START_AGAIN,
                )
        for old in self._comparable(self._unlisted[-_MOST_SOUGHT:], new):
            is_held = signer is not None and signer.holds(old.signature)
            if is_held and (old.is_telling or not _is_unchanged(old, file)):
                change = "has grown or changed" if old.path == new.path else f"repeats {old.path}"
                raise InputError(
                    f"{file.name} {change}, so some of its rows are already counted.",
                    f"{_START_AGAIN} Or keep the new rows in files of their own.",
                )
        return False

    def _refuse_rewritten(self, new: dict[str, CountedFile], signers: dict[str, Signer]) -> None:
        """Raise if the new files together hold rows of a counted file that is no longer there."""
        partitions = defaultdict[str, list[str]](list)
        for name in filter(signers.__contains__, new if self._unlisted else ()):
            partitions[repr(new[name].keys)].append(name)
        highest = cache(lambda names: HighestScores([signers[name] for name in names]))
        for old in self._unlisted[-_MOST_SOUGHT:]:
            near = (own for own in partitions.values() if not old.is_apart_from(new[own[0]]))
            names = tuple(chain.from_iterable(near))
            is_repeated = names and highest(names).repeat(old.signature)
            if is_repeated and not _is_unchanged(old, self._files[names[0]]):
                raise InputError(
                    f"{old.path} has been rewritten since it was counted: its scores recur in "
                    f"{listed(names)}, so some of those rows are already counted.",
                    f"{_START_AGAIN} If they are other rows, keep each file in a partition of its "
                    "own, such as day=2026-01-31/.",
                )

    def _comparable(self, old: Sequence[CountedFile], new: CountedFile) -> Iterator[CountedFile]:
        return (r for r in old if r.signature.rows and not r.is_apart_from(new))


def _require_same_reading(known: Origin, new: Origin, query: Query) -> None:
    """Refuse new rows that lack an option that all the earlier ones were read with."""
    for name in ("weight", "maturity", *_FOUND_BY_NAME) if known.intakes and new.intakes else ():
        if name in query.described or not all(name in own.options for own in known.intakes):
            continue
        earlier, found = known.values_of(name), {*map(str.casefold, new.values_of(name))}
        is_known = found or name not in _FOUND_BY_NAME  # Without rows, no column is found.
        if is_known and found.isdisjoint(map(str.casefold, earlier)):
            raise InputError(
                f"The rows so far were read with the {name} {listed(earlier)}, and these were not.",
                f"Name the {name} of these rows with `{name}=`.",
            )


def _keys_of(file: File) -> dict[str, str | None]:
    """Return the keys of a file's partition as text. A table gives them with their types."""
    keys = file.columns.constants.items()
    plain = ((key, value.as_py() if isinstance(value, pa.Scalar) else value) for key, value in keys)
    return {key: None if value is None else str(value) for key, value in plain}


def _stamp(file: File) -> tuple[str, int | None, int | None, str | None]:
    part = "" if file.row_groups is range else f"#{[*file.row_groups(0)]}"
    return file.identity + part, file.size, file.modified, file.deletions


def _is_unchanged(old: CountedFile, beside: File) -> bool:
    """Say whether a counted file is still where it was, and as it was."""
    store = beside.filesystem if beside.is_remote else fs.LocalFileSystem()
    if old.modified is None or old.path == beside.identity:
        return False
    info = store.get_file_info(old.path)
    return bool((info.size, info.mtime_ns) == (old.size, old.modified))


def _is_outdated(old: CountedFile, new: CountedFile | None) -> bool:
    if new is None or not new.start <= old.start <= old.end <= new.end:
        return False
    return not old.signature.rows or old.signature[:3] == new.signature[:3]


def _digest_of_labels(query: Query) -> str | None:
    """Return what changes when the rows' labels may have. A maturity says that they will not."""
    options = query.options
    if options["maturity"] is not None or not (query.labels or options["as_of"] is not None):
        return None
    stamps = (
        _stamp(each) if isinstance(each, File) and each.modified else uuid.uuid4()
        for each in query.labels
    )
    return str(zlib.crc32(repr([*stamps, options["as_of"]]).encode(errors="replace")))
