"""Which files of a night a history has already counted, and whether the others can only be new.

`nights.py` makes one `NightFiles` for each night. docs/reference/histories.md has a table of the
cases.

- A *listed* file is among tonight's logs.
- A *record* is a `CountedFile`: what the history remembers of a file. Its *place* is its index.
- A *stamp* is a file's path, size and time. An unchanged stamp spares reading the file's contents.
- A listed file *claims* a record when it is recognised as that record's file.
"""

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

_DIGITS_OF_LABELS_DIGEST = 16
"""Hexadecimal digits, so 64 bits. More would lengthen the stored record of every file."""

Stretches = dict[str, list[tuple[float, float]]]
"""By the name of a file, some stretches of time. Each is a start and an end in epoch seconds."""


class RecognisedFile(NamedTuple):
    """A file that the history has counted, in whole or in part, and that can be read again."""

    file: File
    record_places: list[int]
    """The places of its records in `NightFiles.records`, until `record_scan` reorders them."""


class NightFiles:
    """One night's files, set against the records of the files that were counted under its filter.

    It is used in three steps:

    1. The constructor recognises the listed files. A scan then reads `partitions_to_read`, and
       passes over their `counted_times`.
    2. `record_scan` adds the records of what was read.
    3. `records` and `label_files` go into the history's origin.

    Every step changes only this object's own list of records, so a refusal leaves the history as it
    was.
    """

    def __init__(
        self,
        query: Query,
        *,
        counted: Sequence[CountedFile],
        label_files: Sequence[Stamp],
        defer_digests: bool,
    ) -> None:
        """Recognise the query's files by their stamps, and the rest by their contents.

        Args:
            query: Tonight's query.
            counted: The records of the files that the history has counted.
            label_files: The stamps of the logs of labels that the history was joined to.
            defer_digests: Whether each file's digest waits until it is used. No file is then
                recognised by its contents, so this is only for a first night.
        """
        self._query = query
        self._records = _join_adjoining_records(counted)
        self._earlier_label_files = label_files
        self._labels_digest = _digest_of_labels(query)
        self._partitions = [watched(partition) for partition in query.partitions]
        self._listed = {part.name: part for part in self._partitions if isinstance(part, File)}
        """The listed files and pipes, by name. Data frames are not among them."""
        stored_files = [file for file in self._listed.values() if file.can_be_read_again]
        self._whereabouts = Whereabouts(stored_files, query.log)
        self._places_by_name: dict[str, list[int]] = {}
        """For each listed file that has been recognised, the places of the records it claims."""
        self._contents_by_name: dict[str, Contents] = {}
        """The digest of each listed file that was not recognised by its stamp."""
        self.skipped: set[str] = set()
        """The names of the listed files that have no new rows."""

        self._recognise_by_stamps()
        recognised = self._places_by_name.keys() | self.skipped
        other_files = [file for file in stored_files if file.name not in recognised]
        if defer_digests:
            for file in other_files:
                self._contents_by_name[file.name] = Contents(partial(digest_if_unchanged, file))
        else:
            self._recognise_by_contents(other_files)
        self.skipped |= {name for name in self._places_by_name if self._is_wholly_counted(name)}

    @property
    def partitions_to_read(self) -> list[Partition]:
        """The partitions that may hold rows which are not yet counted."""
        return [partition for partition in self._partitions if partition.name not in self.skipped]

    @property
    def counted_times(self) -> Stretches:
        """For each listed file that is counted only in part, the times that are counted."""
        return {
            name: [(record.start, record.end) for record in self._records_at(places)]
            for name, places in self._places_by_name.items()
            if name not in self.skipped
        }

    @property
    def counted_and_listed(self) -> list[RecognisedFile]:
        """The counted files that are among tonight's logs."""
        return [
            RecognisedFile(self._listed[name], places)
            for name, places in self._places_by_name.items()
        ]

    def find_counted_but_unlisted(self) -> list[RecognisedFile]:
        """Return the counted files that are not among tonight's logs, but are still in place."""
        files = []
        for place in self._unclaimed_places():
            file = self._whereabouts.find_file(self._records[place])
            if file is not None:
                files.append(RecognisedFile(file, [place]))
        return files

    @property
    def records(self) -> tuple[CountedFile, ...]:
        """The records of all counted files. After `record_scan`, tonight's are among them."""
        return tuple(self._records)

    def _records_at(self, places: list[int]) -> list[CountedFile]:
        return [self._records[place] for place in places]

    def _claimed_places(self) -> set[int]:
        """Return the places of the records that belong to a listed file."""
        return {place for places in self._places_by_name.values() for place in places}

    def _unclaimed_places(self) -> list[int]:
        """Return the places of the records that belong to no listed file."""
        claimed = self._claimed_places()
        return [place for place in range(len(self._records)) if place not in claimed]

    # Recognising the listed files, before the scan.

    def _recognise_by_stamps(self) -> None:
        """Let each listed file that is untouched since it was counted claim its records."""
        places_by_stamp = defaultdict[Stamp, list[int]](list)
        for place, record in enumerate(self._records):
            for stamp in record.stamps:
                places_by_stamp[stamp].append(place)

        claimed: set[int] = set()
        for name, file in self._listed.items():
            if file.modified is None:  # Without a time, an equal stamp does not prove it untouched.
                continue
            places = places_by_stamp.get(stamp_of(file))
            if not places:
                continue
            if claimed.isdisjoint(places):
                self._places_by_name[name] = places
                claimed.update(places)
            else:  # It is a copy of another listed file.
                self.skipped.add(name)

    def _recognise_by_contents(self, files: list[File]) -> None:
        """Take the digests of some listed files, and recognise those that equal a counted file."""
        places_by_digest = defaultdict[str | None, list[int]](list)
        for place, record in enumerate(self._records):
            places_by_digest[record.contents.digest].append(place)

        claimed = self._claimed_places()
        for file, digest in zip(files, threads.ahead(digest_of, files), strict=True):
            self._contents_by_name[file.name] = Contents(digest)
            keys = _partition_keys(file)
            equal_places = [
                place
                for place in places_by_digest[digest]
                if not self._records[place].is_apart_from(keys)
            ]
            if equal_places:
                self._recognise_as_moved_or_copied(file, equal_places, claimed)

    def _recognise_as_moved_or_copied(
        self, file: File, equal_places: list[int], claimed: set[int]
    ) -> None:
        """Let a file claim one of the records that have its contents, unless its rows are new.

        The place that it claims is added to `claimed`. If other listed files have claimed all those
        records, the file is a copy of one of them, and is skipped.
        """
        unclaimed = [place for place in equal_places if place not in claimed]
        gone = [
            place for place in unclaimed if not self._whereabouts.is_in_place(self._records[place])
        ]
        stamp = stamp_of(file)
        if gone:  # The counted file was moved, touched or compressed, so its old stamps are void.
            place = gone[0]
            valid_stamps = []
        else:
            place = unclaimed[0] if unclaimed else equal_places[0]
            if not self._is_copy(self._records[place], file.name, stamp.path):
                return
            valid_stamps = [old for old in self._records[place].stamps if old.path != stamp.path]

        record = self._records[place]
        self._records[place] = record._replace(stamps=(*valid_stamps, stamp), table=file.table)
        if place in claimed:
            self.skipped.add(file.name)
        else:
            self._places_by_name[file.name] = [place]
            claimed.add(place)

    def _is_copy(self, record: CountedFile, name: str, path: str) -> bool:
        """Say whether the file at a path, which has a record's contents, has no new rows.

        This raises if that cannot be told, unless the user has declared that the rows are new.
        """
        if not record.rows.total or record.is_surely_copied_at(path):
            return True
        if self._query.log.filter.append:
            return False
        raise InputError(
            f"{name} has the same contents as {record.path}, which is already counted. It may be "
            "a copy, or other rows that happen to be equal.",
            "If it is a copy, leave it out. If its rows are new, give `append=True`.",
        )

    def _is_wholly_counted(self, name: str) -> bool:
        """Say whether a recognised file has no new rows, as far as that is known before a scan."""
        start, end = self._query.fixed_times
        records = self._records_at(self._places_by_name[name])
        return any(record.start <= start and end <= record.end for record in records)

    # Labels that may have changed since their rows were counted.

    @property
    def label_files(self) -> tuple[Stamp, ...]:
        """The latest stamp of each log of labels, of tonight and of earlier nights."""
        stamps = (*self._earlier_label_files, *self._tonights_label_stamps())
        latest_by_path = {stamp.path: stamp for stamp in stamps}
        return tuple(latest_by_path.values())

    @property
    def has_new_labels(self) -> bool:
        """Whether some of tonight's labels are in a new file, a changed file or a data frame."""
        return any(
            not isinstance(labels, File) or stamp_of(labels) not in self._earlier_label_files
            for labels in self._query.label_partitions
        )

    def with_doubtful_labels(self, counted: Sequence[RecognisedFile]) -> list[RecognisedFile]:
        """Return the counted files whose labels may differ tonight."""
        are_only_added = self._are_labels_only_added()
        doubtful = []
        for recognised in counted:
            records = self._records_at(recognised.record_places)
            if all(record.labels in (None, self._labels_digest) for record in records):
                continue
            had_all_labels = not any(record.lacks_labels for record in records)
            if are_only_added and had_all_labels:
                continue
            doubtful.append(recognised)
        return doubtful

    def uncounted_times(self, counted: Sequence[RecognisedFile]) -> Stretches:
        """Return the times after the counted rows of each file, if it has rows that were left."""
        stretches: Stretches = {}
        for file, places in counted:
            end = max(record.end for record in self._records_at(places))
            stretches[file.name] = [(end, math.inf)] if end < math.inf else []
        return stretches

    def confirm_labels(
        self, counted: Sequence[RecognisedFile], rows_read_again: Mapping[str, FileRows]
    ) -> None:
        """Raise if some counted files had other labels when they were read again tonight.

        Their records get the digest of tonight's labels, so that they are not read again until the
        labels change.
        """
        for file, places in counted:
            counted_rows = FileRows()
            for place in places:
                record = self._records[place]
                counted_rows = counted_rows.plus(record.rows)
                self._records[place] = record._replace(labels=self._labels_digest)
            rows = rows_read_again.get(file.name, FileRows())
            # A log of only tonight's labels says nothing of earlier rows.
            labels_met = rows.positives if self._query.unlabelled_are_negative else rows.labelled
            if labels_met > 0 and not rows.has_the_labels_of(counted_rows):
                raise InputError(
                    f"{file.name} is already counted, and its labels have changed since.",
                    f"Give `maturity=`, so that rows wait for their labels, and {START_AGAIN}",
                )

    def _tonights_label_stamps(self) -> list[Stamp]:
        return [
            stamp_of(labels) for labels in self._query.label_partitions if isinstance(labels, File)
        ]

    def _are_labels_only_added(self) -> bool:
        """Say whether tonight's labels can only add to the earlier labels, and change none.

        A label in a new file cannot contradict an earlier label, unless labels have times, when the
        later label wins.
        """
        stamps = self._tonights_label_stamps()
        are_all_files = len(stamps) == len(self._query.label_partitions)
        earlier_by_path = {stamp.path: stamp for stamp in self._earlier_label_files}
        are_unchanged = all(earlier_by_path.get(stamp.path, stamp) == stamp for stamp in stamps)
        return are_all_files and are_unchanged and self._query.log.columns.label_time is None

    # Recording what was read, after the scan.

    def skip_repeated_pipe(self) -> bool:
        """Say whether the scan has read a pipe that was already counted, and if so skip it.

        A pipe's digest is known only once it has been read, so the caller has to discard the scan's
        rows. This raises if those include the rows of other partitions.
        """
        for name, file in self._listed.items():
            if file.watcher is None:  # Only a pipe has a watcher.
                continue
            digest = digest_of_pipe(file)
            equal = next((old for old in self._records if old.contents.digest == digest), None)
            # A pipe has no path, so it is judged as if it lay beside the counted file.
            if equal is None or not self._is_copy(equal, name, equal.path):
                continue
            if len(self.partitions_to_read) > 1:
                cause = f"The rows of {name} are already counted, and it cannot be read twice."
                raise InputError(cause, "Leave it out.")
            self.skipped.add(name)
            return True
        return False

    def record_scan(self, scan: Scan, rows_by_name: Mapping[str, FileRows]) -> None:
        """Record what a scan has counted, or raise if the history could not then equal one run."""
        unclaimed = self._unclaimed_places()
        self._refuse_rows_left_behind(unclaimed, scan.deferred_from)
        rows_of_new_files = {
            name: rows for name, rows in rows_by_name.items() if name not in self._places_by_name
        }
        self._refuse_possible_repeats(unclaimed, rows_of_new_files)

        replaced_places = set()
        for name, file in self._listed.items():
            if name in self.skipped:
                continue
            record = self._new_record(file, scan, rows_by_name.get(name, FileRows()))
            for place in self._places_by_name.get(name, ()):
                record = self._records[place].followed_by(record)
                replaced_places.add(place)
            self._records.append(record)
        for name in set(scan.partitions_with_deferred_rows) - self._listed.keys():
            self._records.append(_record_of_waiting_frame(scan, name))
        self._records = [
            record for place, record in enumerate(self._records) if place not in replaced_places
        ]

    def _new_record(self, file: File, scan: Scan, rows: FileRows) -> CountedFile:
        """Return the record of the rows that the scan has counted from a file or a pipe."""
        start, end = scan.times_read(file.name)
        if file.watcher is not None:
            contents = Contents(digest_of_pipe(file))
        else:
            contents = self._contents_by_name.get(file.name, Contents(None))
        return CountedFile(
            stamps=(stamp_of(file),) if file.can_be_read_again else (),
            contents=contents,
            table=file.table,
            keys=_partition_keys(file),
            start=start,
            end=end,
            rows=rows,
            labels=self._labels_digest,
            lacks_labels=scan.lacks_labels,
            has_waiting_rows=end < math.inf,
        )

    def _refuse_rows_left_behind(self, unclaimed: list[int], scan_end: float) -> None:
        """Raise if an unlisted file has rows that waited, and that tonight should have counted."""
        for record in self._records_at(unclaimed):
            if record.has_waiting_rows and record.end < scan_end:
                raise InputError(
                    f"The rows of {record.path} from {time_text(record.end, self._query.zone)} on "
                    "were left for a later night, as immature or as too late. Some are now due, "
                    "and they are not among these logs as they were.",
                    "Keep a file among the logs, as by naming its folder, until all its rows are "
                    f"past the maturity. If it is gone or has changed, {START_AGAIN}",
                )

    def _refuse_possible_repeats(
        self, unclaimed: list[int], rows_of_new_files: Mapping[str, FileRows]
    ) -> None:
        """Raise if new rows could be those of a counted file that has changed or is gone.

        A counted file that was only touched gets its new stamp. With `append`, nothing is refused.
        """
        for place in unclaimed:
            record = self._records[place]
            if not record.rows.total or not record.stamps or record.is_released:
                continue
            overlapping = _first_to_overlap(rows_of_new_files, record.rows)
            if overlapping is None or self._whereabouts.is_in_place(record):
                continue
            new_stamp = self._whereabouts.stamp_if_only_touched(record)
            if new_stamp is not None:
                self._records[place] = record._replace(stamps=(new_stamp,))
            elif self._query.log.filter.append:
                # Without times, every later night would have to declare it again.
                self._records[place] = record._replace(is_released=not record.rows.has_times)
            else:
                raise _possible_repeat_error(record, overlapping, rows_of_new_files[overlapping])


def _join_adjoining_records(records: Sequence[CountedFile]) -> list[CountedFile]:
    """Join the records of one file whose times adjoin or overlap, and sort all records by time.

    Merged states, and states of format 2, have several records for one file.
    """
    joined: list[CountedFile] = []
    latest_place_by_stamps: dict[tuple[Stamp, ...], int] = {}
    for record in sorted(records, key=lambda record: (record.start, record.end)):
        stamps_identify_it = bool(record.stamps) and record.stamps[0].modified is not None
        place = latest_place_by_stamps.get(record.stamps) if stamps_identify_it else None
        if place is None or record.start > joined[place].end:
            latest_place_by_stamps[record.stamps] = len(joined)
            joined.append(record)
        elif record.end >= joined[place].end:
            joined[place] = joined[place].followed_by(record)
        else:
            joined[place] = record.followed_by(joined[place])
    return joined


def _record_of_waiting_frame(scan: Scan, name: str) -> CountedFile:
    """Return a record which says that a data frame has rows that the scan has left for later.

    No later night can claim the record, so the history is refused once those rows are due.
    """
    start, end = scan.times_read(name)
    return CountedFile(
        stamps=(),
        contents=Contents(None),
        table=None,
        keys={},
        start=start,
        end=end,
        rows=FileRows(),
        has_waiting_rows=True,
    )


def _first_to_overlap(rows_by_name: Mapping[str, FileRows], counted: FileRows) -> str | None:
    """Return the name of the first file whose times may overlap those of some counted rows."""
    for name, rows in rows_by_name.items():
        if rows.meets_in_time(counted):
            return name
    return None


def _possible_repeat_error(record: CountedFile, name: str, rows: FileRows) -> InputError:
    """Return the error for a new file whose rows may be those of a counted file."""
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


def _partition_keys(file: File) -> dict[str, str | None]:
    """Return the keys of a file's partition, as in `day=3/`, with their values as text."""
    keys = {}
    for name, value in file.columns.constants.items():
        # A Delta or Iceberg table gives its keys with their types.
        plain = value.as_py() if isinstance(value, pa.Scalar) else value
        keys[name] = None if plain is None else str(plain)
    return keys


def _digest_of_labels(query: Query) -> str | None:
    """Return a digest that changes whenever the rows' labels may have, or None if they cannot."""
    if not query.labels_may_change:
        return None
    versions: list[Stamp | uuid.UUID] = []
    for labels in query.label_partitions:
        if isinstance(labels, File) and labels.modified:
            versions.append(stamp_of(labels))
        else:  # Nothing shows whether it has changed, so it differs on every night.
            versions.append(uuid.uuid4())
    text = repr([*versions, query.log.filter.as_of])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_DIGITS_OF_LABELS_DIGEST]
