"""Which files of a night a history has already counted, and whether the others can only be new."""

import hashlib
import math
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from streampr import threads
from streampr.accumulators.counted import Contents, CountedFile, FileRows, Stamp
from streampr.engine.filters import time_text
from streampr.engine.night_options import START_AGAIN
from streampr.engine.query import Query
from streampr.engine.scan import Scan
from streampr.engine.whereabouts import Whereabouts, stamp_of
from streampr.inputs.errors import InputError
from streampr.sources.contents import digest_if_unchanged, digest_of, digest_of_pipe, watched
from streampr.sources.files import File
from streampr.sources.raw_batches import Partition

Stretches = dict[str, list[tuple[float, float]]]
"""By the name of a file, some stretches of time."""


class Counted(NamedTuple):
    file: File
    places: list[int]
    """Those of its records."""


class Resume:
    """One night's files, set against the records of those that were counted under its filter."""

    def __init__(
        self,
        query: Query,
        counted: Sequence[CountedFile],
        label_files: Sequence[Stamp],
        is_eager: bool,
    ) -> None:
        """Unless it `is_eager`, the digests of the first night's files wait until they are used."""
        self._query = query
        self._records = _one_for_each_stretch(counted)
        self._label_files = label_files
        self._partitions = [watched(partition) for partition in query.partitions]
        self._files = {each.name: each for each in self._partitions if isinstance(each, File)}
        listed = [file for file in self._files.values() if file.can_be_read_again]
        self._whereabouts = Whereabouts(listed, query.log)
        self._labels = _digest_of_labels(query)
        self._known: dict[str, list[int]] = {}
        """By the name of a listed file, the places of its records."""
        self._contents: dict[str, Contents] = {}
        self.skipped: set[str] = set()
        self._recognise_stamps()
        self._recognise_contents(is_eager)
        self.skipped |= {name for name in self._known if self._is_counted_whole(name)}

    @property
    def partitions(self) -> list[Partition]:
        """Those that may hold rows which are not yet counted."""
        return [each for each in self._partitions if each.name not in self.skipped]

    @property
    def named(self) -> list[Counted]:
        """The counted files that are among tonight's logs."""
        return [Counted(self._files[name], places) for name, places in self._known.items()]

    def unnamed(self) -> list[Counted]:
        """Return the other counted files, as far as they are still in place."""
        found = {at: self._whereabouts.file_of(self._records[at]) for at in self._unlisted}
        return [Counted(file, [at]) for at, file in found.items() if file]

    @property
    def _unlisted(self) -> list[int]:
        claimed = {at for places in self._known.values() for at in places}
        return [at for at in range(len(self._records)) if at not in claimed]

    @property
    def has_new_labels(self) -> bool:
        """Whether some of the labels are in no file that an earlier night has had as it is now."""
        labels = self._query.labels
        return not all(isinstance(f, File) and stamp_of(f) in self._label_files for f in labels)

    @property
    def counted_times(self) -> Stretches:
        """For the files that are counted in part, which part."""
        return {
            name: [(self._records[at].start, self._records[at].end) for at in places]
            for name, places in self._known.items()
            if name not in self.skipped
        }

    # Before the scan.

    def _recognise_stamps(self) -> None:
        by_stamp = defaultdict[Stamp, list[int]](list)
        for at, record in enumerate(self._records):
            for stamp in record.stamps:
                by_stamp[stamp].append(at)
        claimed: set[int] = set()
        for name, file in self._files.items():
            places = by_stamp.get(stamp_of(file)) if file.modified is not None else None
            if places and claimed.isdisjoint(places):
                self._known[name] = places
                claimed.update(places)
            elif places:  # A copy of another listed file.
                self.skipped.add(name)

    def _recognise_contents(self, is_eager: bool) -> None:
        seen = self._known.keys() | self.skipped
        files = [f for name, f in self._files.items() if name not in seen and f.can_be_read_again]
        if not is_eager:
            self._contents = {f.name: Contents(partial(digest_if_unchanged, f)) for f in files}
            return
        by_digest = defaultdict[str | None, list[int]](list)
        for at, record in enumerate(self._records):
            by_digest[record.contents.digest].append(at)
        claimed = {at for places in self._known.values() for at in places}
        for file, digest in zip(files, threads.ahead(digest_of, files), strict=True):
            self._contents[file.name] = Contents(digest)
            keys = _keys_of(file)
            equal = [at for at in by_digest[digest] if not self._records[at].is_apart_from(keys)]
            if equal:
                self._recognise(file, equal, claimed)

    def _recognise(self, file: File, equal: list[int], claimed: set[int]) -> None:
        """Take a file that has the contents of these records as one of them, moved or copied."""
        unclaimed = [at for at in equal if at not in claimed]
        gone = [at for at in unclaimed if not self._whereabouts.is_in_place(self._records[at])]
        at = (gone or unclaimed or equal)[0]
        record, stamp = self._records[at], stamp_of(file)
        if not gone and not self._is_copy(record, file.name, stamp.path):
            return
        others = () if gone else tuple(each for each in record.stamps if each.path != stamp.path)
        self._records[at] = record._replace(stamps=(*others, stamp), table=file.table)
        if at in claimed:
            self.skipped.add(file.name)
        else:
            self._known[file.name] = [at]
            claimed.add(at)

    def _is_copy(self, record: CountedFile, name: str, path: str) -> bool:
        """Say whether a file with the contents of one that is still there has no new rows."""
        if not record.rows.total or record.is_surely_copied_at(path):
            return True
        if self._query.log.filter.append:
            return False
        raise InputError(
            f"{name} has the same contents as {record.path}, which is already counted. It may be "
            "a copy, or other rows that happen to be equal.",
            "If it is a copy, leave it out. If its rows are new, give `append=True`.",
        )

    def _is_counted_whole(self, name: str) -> bool:
        """Say whether a file has no rows that are new, as far as that is known before a scan."""
        start, end = self._query.fixed_times
        records = (self._records[at] for at in self._known[name])
        return any(record.start <= start and end <= record.end for record in records)

    # Labels that have changed since their rows were counted.

    def to_relabel(self, counted: Sequence[Counted]) -> list[Counted]:
        """Return those of some counted files whose labels may differ tonight."""
        earlier = {stamp.path: stamp for stamp in self._label_files}
        stamps = [stamp_of(each) for each in self._query.labels if isinstance(each, File)]
        # A label in a new file cannot contradict an earlier one, unless a later label wins.
        are_only_added = (
            len(stamps) == len(self._query.labels)
            and all(earlier.get(stamp.path, stamp) == stamp for stamp in stamps)
            and self._query.log.columns.label_time is None
        )
        doubtful = []
        for each in counted:
            records = [self._records[at] for at in each.places]
            may_differ = any(record.labels not in (None, self._labels) for record in records)
            if may_differ and not (are_only_added and not any(r.lacks_labels for r in records)):
                doubtful.append(each)
        return doubtful

    def uncounted_times(self, files: Sequence[Counted]) -> Stretches:
        ends = {file.name: max(self._records[at].end for at in places) for file, places in files}
        return {name: [(end, math.inf)] if end < math.inf else [] for name, end in ends.items()}

    def require_same_labels(
        self, files: Sequence[Counted], tonight: Mapping[str, FileRows]
    ) -> None:
        for file, places in files:
            counted = FileRows()
            for at in places:
                counted = counted.plus(self._records[at].rows)
                self._records[at] = self._records[at]._replace(labels=self._labels)
            rows = tonight.get(file.name, FileRows())
            # A log of only tonight's labels says nothing of earlier rows.
            is_mentioned = rows.positives if self._query.unlabelled_are_negative else rows.labelled
            if is_mentioned and not rows.has_the_labels_of(counted):
                raise InputError(
                    f"{file.name} is already counted, and its labels have changed since.",
                    f"Give `maturity=`, so that rows wait for their labels, and {START_AGAIN}",
                )

    # After the scan.

    def is_repeated_pipe(self) -> bool:
        """Say whether the night was a pipe that is already counted. Raise if it had more."""
        for name, file in self._files.items():
            if file.watcher is None:
                continue
            digest = digest_of_pipe(file)
            equal = [record for record in self._records if record.contents.digest == digest]
            if equal and self._is_copy(equal[0], name, equal[0].path):
                if len(self.partitions) > 1:
                    cause = f"The rows of {name} are already counted, and it cannot be read twice."
                    raise InputError(cause, "Leave it out.")
                self.skipped.add(name)
                return True
        return False

    def add(self, scan: Scan, rows: Mapping[str, FileRows]) -> None:
        """Record what a scan has counted, or raise if the history could not then equal one run."""
        unlisted = self._unlisted
        self._refuse_left_behind(unlisted, scan.end)
        self._refuse_repeats(unlisted, {k: v for k, v in rows.items() if k not in self._known})
        replaced = set()
        for name in [name for name in self._files if name not in self.skipped]:
            record = self._record_of(self._files[name], scan, rows.get(name, FileRows()))
            for at in self._known.get(name, ()):
                record = self._records[at].followed_by(record)
                replaced.add(at)
            self._records.append(record)
        for name in set(scan.with_later_rows) - self._files.keys():
            start, end = scan.times_read(name)
            frame = CountedFile((), Contents(None), None, {}, start, end, FileRows())
            self._records.append(frame._replace(has_waiting_rows=True))
        self._records = [r for at, r in enumerate(self._records) if at not in replaced]

    @property
    def records(self) -> tuple[CountedFile, ...]:
        return tuple(self._records)

    @property
    def label_files(self) -> tuple[Stamp, ...]:
        """The latest stamp of each log of labels."""
        tonight = [stamp_of(each) for each in self._query.labels if isinstance(each, File)]
        latest = {stamp.path: stamp for stamp in (*self._label_files, *tonight)}
        return tuple(latest.values())

    def _record_of(self, file: File, scan: Scan, rows: FileRows) -> CountedFile:
        start, end = scan.times_read(file.name)
        contents = self._contents.get(file.name, Contents(None))
        if file.watcher is not None:
            contents = Contents(digest_of_pipe(file))
        return CountedFile(
            stamps=(stamp_of(file),) if file.can_be_read_again else (),
            contents=contents,
            table=file.table,
            keys=_keys_of(file),
            start=start,
            end=end,
            rows=rows,
            labels=self._labels,
            lacks_labels=scan.lacks_labels,
            has_waiting_rows=end < math.inf,
        )

    def _refuse_left_behind(self, unlisted: Sequence[int], end: float) -> None:
        """Raise if a file that is not here has rows that waited, and would be counted by now."""
        for at in unlisted:
            record = self._records[at]
            if not record.has_waiting_rows or record.end >= end:
                continue
            raise InputError(
                f"The rows of {record.path} from {time_text(record.end, self._query.zone)} on "
                "were left for a later night, as immature or as too late. Some are now due, "
                "and they are not among these logs as they were.",
                "Keep a file among the logs, as by naming its folder, until all its rows are past "
                f"the maturity. If it is gone or has changed, {START_AGAIN}",
            )

    def _refuse_repeats(self, unlisted: Sequence[int], new: Mapping[str, FileRows]) -> None:
        """Raise if new rows could be those of a counted file that has changed or is gone."""
        for at in unlisted:
            record = self._records[at]
            if not record.rows.total or not record.stamps or record.is_released:
                continue
            name = next((name for name in new if new[name].meets_in_time(record.rows)), None)
            if name is None or self._whereabouts.is_in_place(record):
                continue
            if stamp := self._whereabouts.touched(record):
                self._records[at] = record._replace(stamps=(stamp,))
                continue
            if not self._query.log.filter.append:
                raise _may_repeat(record, name, new[name])
            # Without times, every later night would have to declare it again.
            self._records[at] = record._replace(is_released=not record.rows.has_times)


def _one_for_each_stretch(records: Sequence[CountedFile]) -> list[CountedFile]:
    """Join the records of one file whose times adjoin, as merged states and format 2 have them."""
    joined: list[CountedFile] = []
    latest: dict[tuple[Stamp, ...], int] = {}
    for record in sorted(records, key=lambda record: (record.start, record.end)):
        is_stamped = bool(record.stamps) and record.stamps[0].modified is not None
        at = latest.get(record.stamps) if is_stamped else None
        if at is None or record.start > joined[at].end:
            latest[record.stamps] = len(joined)
            joined.append(record)
        elif record.end >= joined[at].end:
            joined[at] = joined[at].followed_by(record)
        else:
            joined[at] = record.followed_by(joined[at])
    return joined


def _may_repeat(record: CountedFile, name: str, rows: FileRows) -> InputError:
    fate = "has left its table, as in a compaction" if record.table else "has changed or is gone"
    has_times = record.rows.has_times and rows.has_times
    why = "Their times overlap" if has_times else "No times tell them apart"
    remedy = f"If the new files hold only new rows, give `append=True`. Otherwise, {START_AGAIN}"
    if not rows.has_times:
        remedy += " A history with `time=` tells new rows by their times."
    return InputError(
        f"{record.path} is already counted and {fate}, so {name} may repeat its rows. {why}.",
        remedy,
    )


def _keys_of(file: File) -> dict[str, str | None]:
    """Return the keys of a file's partition as text. A table gives them with their types."""
    keys = file.columns.constants.items()
    plain = ((key, value.as_py() if isinstance(value, pa.Scalar) else value) for key, value in keys)
    return {key: None if value is None else str(value) for key, value in plain}


def _digest_of_labels(query: Query) -> str | None:
    """Return what changes when the rows' labels may have."""
    if not query.labels_may_change:
        return None
    stamps = [
        stamp_of(each) if isinstance(each, File) and each.modified else uuid.uuid4()
        for each in query.labels
    ]
    text = repr([*stamps, query.log.filter.as_of])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
