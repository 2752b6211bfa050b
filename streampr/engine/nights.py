"""The nights of a history. Each adds its rows so that the whole equals one run, or is refused."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle

from streampr.accumulators.base import Accumulator
from streampr.accumulators.matching import Ids, Matching
from streampr.accumulators.origin import Origin, ScanRecord, in_one_currency
from streampr.columns.classes import require_clear_numbering
from streampr.columns.file_rows import RowsByFile
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.earlier_nights import EarlierNights
from streampr.engine.night_options import continued_scan_record, with_meaning
from streampr.engine.query import Query
from streampr.engine.reducers import ReadingOnly
from streampr.engine.resume import Counted, Resume
from streampr.engine.scan import Resumption, ScanCounts, scanning
from streampr.engine.scan_records import scan_record_of
from streampr.engine.shapes import shape_of
from streampr.engine.unmatched import IdsAmong
from streampr.inputs.errors import InputError, listed
from streampr.inputs.label_sources import LabelsByPosition
from streampr.notes import note
from streampr.options import UnlabelledAs


def first_night(query: Query, budget: Budget) -> tuple[Accumulator, ScanCounts]:
    """Read the logs into a new accumulator. Only one that is kept notes which files it has."""
    resume = None
    if budget.is_kept:
        # A state that is to be saved needs its files' digests now. Another may never need them.
        resume = Resume(query, (), (), is_eager=budget.to_merge)
        query = query.but(resume.partitions)
    with scanning(query, Resumption(earlier=EarlierNights(is_kept=budget.is_kept))) as scan:
        empty, reader, guessed = shape_of(scan, None, query.template(budget.cuts))
        reader.rows_by_file = _rows_by_file(query) if resume else None
        pr, reader = accumulate(scan, reader, empty, replace(budget, limit=query.bytes))
    leaves = zip(cycle(pr.classes), pr._leaves() if guessed else ())
    require_clear_numbering(
        guessed, list({label for label, leaf in leaves if leaf._totals.positive_rows})
    )
    if resume and reader.rows_by_file:
        resume.add(scan, reader.rows_by_file.files)
        pr.origin = replace(
            pr.origin, scan_records=(_with_files(pr.origin.scan_records[0], resume),)
        )
    return pr, scan.counts


def next_night(query: Query, history: Accumulator, budget: Budget) -> ScanCounts:
    """Add the logs' new rows to a history. If this raises, the history is as it was."""
    continued = continued_scan_record(history, query, {})
    scan_records = list(map(with_meaning, history.origin.scan_records))
    counted = [
        file
        for scan_record in scan_records
        if scan_record.terms == query.meaning
        for file in scan_record.files
    ]
    resume = Resume(query, counted, continued.label_files if continued else (), is_eager=True)
    _require_same_labels(query, history, resume, resume.named)
    if query.log.label_source.unmatched == "missed" and history.origin.scan_records:
        _require_own_positives(query, resume)

    earlier = history.origin
    night, counts = history._empty_copy(), ScanCounts()
    night.origin = Origin((scan_record_of(query),))
    if resume.partitions:
        find_counted = partial(_counted_ids, query, resume)
        nights = EarlierNights(earlier, history._totals, is_kept=True, find_counted=find_counted)
        resumption = Resumption(resume.counted_times, nights)
        with scanning(query.but(resume.partitions), resumption) as scan:
            empty, reader, _ = shape_of(scan, history, query.template(budget.cuts))
            continued = continued_scan_record(history, query, scan.found)
            reader.rows_by_file = _rows_by_file(query)
            rows, reader = accumulate(scan, reader, empty, budget)
        if scan.counts.join is None or scan.counts.join["unmatched_labels"]:
            _require_same_labels_elsewhere(query, history, resume)
        if reader.rows_by_file and not resume.is_repeated_pipe():
            resume.add(scan, reader.rows_by_file.files)
            night, counts = rows, scan.counts
            if query.log.label_source.id:
                # The night's matching is already that of the whole history.
                earlier = replace(earlier, matching=Matching())
    else:
        _require_same_labels_elsewhere(query, history, resume)

    tonight = _with_files(night.origin.scan_records[0].continuing(continued), resume)
    night.origin = replace(night.origin, scan_records=(tonight,))
    origin = _joined(earlier, continued, night.origin, query)
    _absorb(history, night, origin, query.log.filter.unlabelled)
    if resume.skipped:
        note(f"Skipped as already counted: {listed(sorted(resume.skipped))}.")
        counts = replace(counts, already_counted=len(resume.skipped))
    return counts


def _joined(history: Origin, continued: ScanRecord | None, night: Origin, query: Query) -> Origin:
    """Return the origin of both, or raise if they overlap.

    The night's record takes the place of the one that it continues, and already has every file that
    was counted under its filter.
    """
    in_one_currency(history.currencies, night.currencies)
    others = [
        scan_record
        for scan_record in map(with_meaning, history.scan_records)
        if scan_record != continued
    ]
    others = [replace(each, files=()) if each.terms == query.meaning else each for each in others]
    rest = replace(history, scan_records=tuple(others))
    rest.require_apart(night, append=query.log.filter.append)
    return rest.plus(night).without_old_delays(query.waiting)


def _absorb(
    history: Accumulator, night: Accumulator, origin: Origin, unlabelled: UnlabelledAs | None
) -> None:
    """Add a night, unless the rows without a label would then be in doubt."""
    if unlabelled in ("skip", "estimate"):
        origin = origin.with_option("unlabelled", unlabelled)
    if unlabelled != "skip" and (history._has_labelling or night._has_labelling):
        trial = history.copy()
        trial._merge_unchecked(night, origin)
        trial._require_usable_labels()
    history._merge_unchecked(night, origin)
    if unlabelled == "skip":
        history._drop_unlabelled()


def _require_same_labels_elsewhere(query: Query, history: Accumulator, resume: Resume) -> None:
    """Tonight's labels may also be those of counted files that are not among its logs."""
    if query.labels_may_change and not isinstance(query.log.label_source, LabelsByPosition):
        _require_same_labels(query, history, resume, resume.unnamed())


def _require_same_labels(
    query: Query, history: Accumulator, resume: Resume, counted: Sequence[Counted]
) -> None:
    """Read again the counted files whose labels may have changed, and raise if they have."""
    doubtful = resume.to_relabel(counted) if query.labels_may_change else []
    if not doubtful:
        return
    files, uncounted = [each.file for each in doubtful], resume.uncounted_times(doubtful)
    again = query.but(files, unmatched="skip" if query.log.label_source.id else None)
    resumption = Resumption(uncounted, EarlierNights(history.origin), is_quiet=True)
    with scanning(again, resumption) as scan:
        _, reader, _ = shape_of(scan, history, query.template())
        reader.rows_by_file = _rows_by_file(query)
        rows_by_file = scan.run(ReadingOnly(reader)).reader.rows_by_file
    assert rows_by_file is not None
    resume.require_same_labels(doubtful, rows_by_file.files)


def _require_own_positives(query: Query, resume: Resume) -> None:
    """A missed positive counts on the night that lists it, so it must come with new rows."""
    if not resume.partitions and resume.has_new_labels:
        cause = "The log of labels has changed, and there are no new predictions."
    elif query.waiting:
        cause = "With a maturity, a night has to list positives that earlier nights have listed."
    else:
        return
    raise InputError(
        f"{cause} A history cannot tell which of them it has counted as missed.",
        'Replay all the logs in one run, or keep the history with `unmatched="skip"`.',
    )


def _counted_ids(query: Query, resume: Resume, sought: Ids) -> Ids:
    """Return those of some ids that have a prediction in the files that tonight does not read."""
    if not sought:
        return frozenset()
    files = [file for file, _ in resume.named if file.name in resume.skipped]
    files += [file for file, _ in resume.unnamed()]
    if not files:
        return frozenset()
    maturity = 0 if query.waiting else query.log.filter.maturity
    at_any_time = query.but(files, since=None, until=None, as_of=None, maturity=maturity)
    with scanning(at_any_time) as scan:
        return scan.run_unfiltered(IdsAmong(query.id_columns[0], sought)).found


def _rows_by_file(query: Query) -> RowsByFile:
    return RowsByFile(query.zone, query.labels_may_change, bool(query.where.terms))


def _with_files(scan_record: ScanRecord, resume: Resume) -> ScanRecord:
    return replace(scan_record, files=resume.records, label_files=resume.label_files)
