"""Adding logs to a history, so that the whole equals one run over all its files.

A *history* is an accumulator that logs are added to again and again, and each addition is a
*night*. `replay.py` calls `first_night` and `next_night`. A night that would break the equality is
refused. `night_options.py` checks its options, `resume.py` its files, and this module its labels.
docs/reference/histories.md has the rules as a user sees them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Literal, NamedTuple

from streampr.accumulators.base import Accumulator
from streampr.accumulators.counted import CountedFile
from streampr.accumulators.matching import Ids, Matching
from streampr.accumulators.origin import Origin, ScanRecord, in_one_currency
from streampr.columns.classes import require_clear_numbering
from streampr.columns.file_rows import RowsByFile
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import MemoryBudget
from streampr.engine.earlier_nights import EarlierNights
from streampr.engine.night_options import continued_scan_record, with_current_terms
from streampr.engine.query import Query
from streampr.engine.reducers import CheckingReducer
from streampr.engine.resume import NightFiles, RecognisedFile
from streampr.engine.scan import Resumption, ScanCounts, scanning
from streampr.engine.scan_records import scan_record_of
from streampr.engine.shapes import shape_of
from streampr.engine.unmatched import PredictedIdFinder
from streampr.inputs.errors import InputError, listed
from streampr.inputs.label_sources import LabelsByPosition
from streampr.notes import note
from streampr.options import UnlabelledAs


def first_night(query: Query, budget: MemoryBudget) -> tuple[Accumulator, ScanCounts]:
    """Read the logs into a new accumulator.

    Its files are recorded only if the user keeps the accumulator, and so may add later nights.
    """
    files = None
    if budget.is_kept:
        # A state that is to be saved needs its files' digests now. Another may never need them.
        files = NightFiles(query, counted=(), label_files=(), defer_digests=not budget.to_merge)
        query = query.but(files.partitions_to_read)
    with scanning(query, Resumption(earlier=EarlierNights(is_kept=budget.is_kept))) as scan:
        shape = shape_of(scan, None, query.template(budget.cuts))
        shape.reader.rows_by_file = None if files is None else _new_rows_by_file(query)
        pr, reader = accumulate(
            scan, shape.reader, shape.empty, replace(budget, limit=query.memory_limit)
        )

    # Classes that were guessed from the first rows have to fit the labels of the whole log.
    labels = _classes_with_positives(pr) if shape.guessed_score_columns else []
    require_clear_numbering(shape.guessed_score_columns, labels)

    if files is not None and reader.rows_by_file is not None:
        files.record_scan(scan, reader.rows_by_file.files)
        scan_record = _with_files(pr.origin.scan_records[0], files)
        pr.origin = replace(pr.origin, scan_records=(scan_record,))
    return pr, scan.counts


class _Night(NamedTuple):
    """The rows that a night adds to a history."""

    pr: Accumulator
    counts: ScanCounts
    continued: ScanRecord | None
    """The history's scan record that these rows continue. None if it has no rows from logs."""
    has_whole_matching: bool = False
    """Whether the `Matching` in the origin of `pr` is already that of the whole history."""


def next_night(query: Query, history: Accumulator, budget: MemoryBudget) -> ScanCounts:
    """Add the logs' new rows to a history. If this raises, the history is as it was."""
    # Options that differ from the history's are refused here, before any file is read.
    continued = continued_scan_record(history, query, found_columns={})
    files = NightFiles(
        query,
        counted=_files_counted_under_filter(history, query),
        label_files=continued.label_files if continued else (),
        defer_digests=False,
    )
    _require_same_labels(query, history, files, files.counted_and_listed)
    if query.log.label_source.unmatched == "missed" and history.origin.scan_records:
        _refuse_repeated_missed_positives(query, files)

    if files.partitions_to_read:
        night = _read_night(query, history, budget, files)
    else:
        _require_same_labels_in_unlisted(query, history, files)
        night = _night_without_rows(query, history, continued)

    scan_record = night.pr.origin.scan_records[0].continuing(night.continued)
    night.pr.origin = replace(night.pr.origin, scan_records=(_with_files(scan_record, files),))
    origin = _joined_origin(history.origin, night, query)
    _merge_night(history, night.pr, origin, query.log.filter.unlabelled)
    if not files.skipped:
        return night.counts
    note(f"Skipped as already counted: {listed(sorted(files.skipped))}.")
    return replace(night.counts, already_counted=len(files.skipped))


def _files_counted_under_filter(history: Accumulator, query: Query) -> list[CountedFile]:
    """Return the records of the files that a history has counted under the query's `where`."""
    counted: list[CountedFile] = []
    for scan_record in map(with_current_terms, history.origin.scan_records):
        if scan_record.terms == query.canonical_terms:
            counted += scan_record.files
    return counted


def _read_night(
    query: Query, history: Accumulator, budget: MemoryBudget, files: NightFiles
) -> _Night:
    """Read the rows that the history has not counted into a new accumulator, and record them."""
    earlier = EarlierNights(
        origin=history.origin,
        totals=history._totals,
        is_kept=True,
        find_counted=partial(_ids_in_unread_files, query, files),
    )
    resumption = Resumption(counted=files.counted_times, earlier=earlier)
    with scanning(query.but(files.partitions_to_read), resumption) as scan:
        shape = shape_of(scan, history, query.template(budget.cuts))
        # Columns that the user did not name can be compared only once the scan has found them.
        continued = continued_scan_record(history, query, scan.guessed_columns)
        shape.reader.rows_by_file = _new_rows_by_file(query)
        pr, reader = accumulate(scan, shape.reader, shape.empty, budget)

    # If every label has met one of tonight's predictions, none is left for the counted files.
    if scan.counts.join is None or scan.counts.join["unmatched_labels"]:
        _require_same_labels_in_unlisted(query, history, files)
    if reader.rows_by_file is None or files.skip_repeated_pipe():
        return _night_without_rows(query, history, continued)
    files.record_scan(scan, reader.rows_by_file.files)
    is_joined_by_id = bool(query.log.label_source.id)
    return _Night(pr, scan.counts, continued, has_whole_matching=is_joined_by_id)


def _night_without_rows(query: Query, history: Accumulator, continued: ScanRecord | None) -> _Night:
    """Return a night that adds no rows. Its options and its files' stamps are still recorded."""
    pr = history._empty_copy()
    pr.origin = Origin(scan_records=(scan_record_of(query),))
    return _Night(pr, ScanCounts(), continued)


def _joined_origin(history: Origin, night: _Night, query: Query) -> Origin:
    """Return the origin of a history together with a night, or raise if their rows overlap.

    The night's record takes the place of the record that it continues. It already has every file
    that was counted under its filter, so other records with that filter give up their files.
    """
    tonight = night.pr.origin
    in_one_currency(history.currencies, tonight.currencies)  # This raises if they differ.
    other_records = []
    for scan_record in map(with_current_terms, history.scan_records):
        if scan_record == night.continued:
            continue
        has_same_filter = scan_record.terms == query.canonical_terms
        other_records.append(replace(scan_record, files=()) if has_same_filter else scan_record)
    earlier = replace(history, scan_records=tuple(other_records))
    if night.has_whole_matching:
        earlier = replace(earlier, matching=Matching())
    earlier.require_apart(tonight, append=query.log.filter.append)
    return earlier.plus(tonight).without_old_delays(query.maturity)


def _merge_night(
    history: Accumulator, night: Accumulator, origin: Origin, unlabelled: UnlabelledAs | None
) -> None:
    """Merge a night into a history, or raise if the labels of the two together cannot be used."""
    if unlabelled in ("skip", "estimate"):
        origin = origin.with_option("unlabelled", unlabelled)
    if unlabelled != "skip" and (history._has_labelling or night._has_labelling):
        # A copy is checked, so that a refusal leaves the history as it was.
        trial = history.copy()
        trial._merge_unchecked(night, origin)
        trial._require_usable_labels()
    history._merge_unchecked(night, origin)
    if unlabelled == "skip":
        history._drop_unlabelled()


def _require_same_labels_in_unlisted(query: Query, history: Accumulator, files: NightFiles) -> None:
    """Raise if tonight's labels change those of counted files that are not among its logs."""
    # Labels that are matched by position can belong only to tonight's own files.
    if query.labels_may_change and not isinstance(query.log.label_source, LabelsByPosition):
        _require_same_labels(query, history, files, files.find_counted_but_unlisted())


def _require_same_labels(
    query: Query, history: Accumulator, files: NightFiles, counted: Sequence[RecognisedFile]
) -> None:
    """Read again the counted files whose labels may have changed, and raise if they have."""
    if not query.labels_may_change:
        return
    doubtful = files.with_doubtful_labels(counted)
    if not doubtful:
        return
    # The labels of all other files match nothing in this scan, which is no mistake.
    unmatched: Literal["skip"] | None = "skip" if query.log.label_source.id else None
    doubtful_query = query.but([recognised.file for recognised in doubtful], unmatched=unmatched)
    # A scan passes over the times that it is given as `counted`. This scan is to read only the
    # counted rows, so it is given the times of the other rows.
    resumption = Resumption(
        counted=files.uncounted_times(doubtful),
        earlier=EarlierNights(origin=history.origin),
        is_quiet=True,
    )
    with scanning(doubtful_query, resumption) as scan:
        reader = shape_of(scan, history, query.template()).reader
        reader.rows_by_file = _new_rows_by_file(query)
        rows_by_file = scan.run(CheckingReducer(reader)).reader.rows_by_file
    assert rows_by_file is not None
    files.confirm_labels(doubtful, rows_by_file.files)


def _refuse_repeated_missed_positives(query: Query, files: NightFiles) -> None:
    """Raise if, under `unmatched="missed"`, tonight may list positives of earlier nights.

    A missed positive counts on the night that lists it, so it would count twice.
    """
    if not files.partitions_to_read and files.has_new_labels:
        cause = "The log of labels has changed, and there are no new predictions."
    elif query.maturity:
        cause = "With a maturity, a night has to list positives that earlier nights have listed."
    else:
        return
    raise InputError(
        f"{cause} A history cannot tell which of them it has counted as missed.",
        'Replay all the logs in one run, or keep the history with `unmatched="skip"`.',
    )


def _ids_in_unread_files(query: Query, files: NightFiles, sought: Ids) -> Ids:
    """Return the sought ids that have a prediction in a counted file that tonight does not read."""
    if not sought:
        return frozenset()
    unread = [known.file for known in files.counted_and_listed if known.file.name in files.skipped]
    unread += [known.file for known in files.find_counted_but_unlisted()]
    if not unread:
        return frozenset()
    # A maturity becomes 0 and not None, as a query may be refused for having none.
    maturity = 0 if query.maturity else query.log.filter.maturity
    at_any_time = query.but(unread, since=None, until=None, as_of=None, maturity=maturity)
    prediction_id_columns, _ = query.id_columns
    with scanning(at_any_time) as scan:
        return scan.run_unfiltered(PredictedIdFinder(prediction_id_columns, sought)).with_prediction


def _classes_with_positives(pr: Accumulator) -> list[object]:
    """Return the classes that have a positive row in any group."""
    # The leaves come group by group, and each group has a leaf for every class.
    leaves = zip(cycle(pr.classes), pr._leaves())
    return list({label for label, leaf in leaves if leaf._totals.positive_rows})


def _new_rows_by_file(query: Query) -> RowsByFile:
    """Return an empty count of each file's rows, for a reader to fill."""
    return RowsByFile(
        query.zone, notes_labels=query.labels_may_change, notes_lines=bool(query.where.terms)
    )


def _with_files(scan_record: ScanRecord, files: NightFiles) -> ScanRecord:
    """Return a scan record with all the files, and the logs of labels, that are known so far."""
    return replace(scan_record, files=files.records, label_files=files.label_files)
