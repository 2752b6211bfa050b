"""A scan: reading a log's partitions into a reducer, as often as a question needs."""

import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import NamedTuple

from streampr import threads
from streampr.accumulators.matching import Matching
from streampr.accumulators.origin import Origin
from streampr.accumulators.traffic import Traffic
from streampr.columns.file_rows import rows_by_day
from streampr.columns.numeric_times import refuse_disguised_dates
from streampr.columns.predicted import Predicted
from streampr.columns.rows import RowReader
from streampr.engine.calendar import DayCounter, refuse_future
from streampr.engine.conditions import Where
from streampr.engine.consistency import require_scannable
from streampr.engine.dask import DaskExecutor, connected
from streampr.engine.earlier_nights import EarlierNights
from streampr.engine.filters import Filter, as_seconds, time_text
from streampr.engine.job import Executor, Findings, RowPipeline
from streampr.engine.join import Join, Lookup
from streampr.engine.label_columns import label_columns_of
from streampr.engine.labels import OwnLabels
from streampr.engine.query import Query
from streampr.engine.reducers import AnyReducer, RowReducer
from streampr.engine.scan_records import scan_record_of
from streampr.engine.spark import SparkExecutor
from streampr.inputs.errors import InputError
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import LABEL, LABEL_TIME, NO_COLUMNS, SCORE, TIME, Role, Roles, by_role
from streampr.notes import note, warn
from streampr.sources.frames import Frames
from streampr.sources.raw_batches import Partition, RawBatch
from streampr.sources.reading import remark_on_blanks
from streampr.stats.maturity import DelayCounts, refuse_short_maturity


@dataclass(frozen=True)
class ScanCounts:
    """What a scan has left out or joined. Each is None if the query does not call for it."""

    immature: int | None = None
    join: dict[str, int] | None = None
    already_counted: int | None = None
    """The files that a state already held."""
    immature_times: tuple[float, float] | None = None
    latest_time: float | None = None
    """The time that a duration in `since` or `until` was counted back from."""


class Resumption(NamedTuple):
    """What a scan has to know of the state that its rows are for."""

    counted: Mapping[str, Sequence[tuple[float, float]]] = {}
    """By file, the stretches of time whose rows it holds."""
    earlier: EarlierNights = EarlierNights()
    is_quiet: bool = False
    """Whether the scan only looks again at counted rows, and so has nothing to check or remark."""


@contextmanager
def scanning(
    query: Query,
    resumption: Resumption = Resumption(),  # noqa: B008 (it is immutable)
    *,
    again: bool = False,
    ordered: bool = False,
    aged: bool = False,
) -> Iterator["Scan"]:
    """Yield a scan, with its threads and its cluster.

    If it must run `again`, a pipe is first copied to a file. If its rows must come `ordered`, it
    runs in this process, and a join holds all its ids at once. If their ages are needed, `aged`
    settles `Scan.as_of` even where the query does not.
    """
    require_scannable(query)
    with ExitStack() as stack:
        stack.enter_context(threads.using(query.log.resources.threads))
        yield Scan(query, resumption, again, ordered, aged, stack)


class Scan:
    def __init__(
        self,
        query: Query,
        resumption: Resumption,
        again: bool,
        ordered: bool,
        aged: bool,
        stack: ExitStack,
    ) -> None:
        self.query, self.resumption = query, resumption
        self.counts = ScanCounts()
        self.found: dict[str, str] = {}
        """The columns that were found by their customary names, by the option that names each."""
        self._findings = Findings()
        """Those of the first pass."""
        self._delays: tuple[DelayCounts, ...] = ()
        self._partitions = query.partitions
        client = stack.enter_context(connected(query.log.resources.client))
        self._executor = None if ordered else _executor_for(self._partitions, client)
        labels = rereadable(query.labels, stack)
        looks_back = query.counts_back
        needs_now = not isinstance(query.now, float) and bool(aged or query.waiting or query.now)
        if again or labels or looks_back or needs_now:
            self._partitions = rereadable(self._partitions, stack)
        looked_at = self._executor.sample() if labels and self._executor else self._partitions
        self._label_columns = label_columns_of(query, looked_at, labels)
        if self._label_columns and not self._label_columns.ids:
            self._executor = None  # One process has to count the rows' positions.
        self._predicted = Predicted.of(query.log)
        sizes = [each.size for each in self._partitions]
        self._size = None if None in sizes else sum(filter(None, sizes))
        latest = math.inf, math.inf
        if looks_back or needs_now:
            latest = self._latest(labels, needs_now)
        self._latest_row = latest[0]
        now = (latest[1] if needs_now else math.inf) if query.now is None else query.now
        self.as_of = as_seconds(now, latest[1])
        """The moment that labels are known until, and that the rows' ages are counted to."""
        self._latest_time = min(latest[0], self.as_of)
        if looks_back and not isinstance(query.now, float):
            refuse_future(self._latest_time, query.zone)
        self._filter = self._settled_filter(self._latest_time)
        limit = math.inf if ordered else query.bytes
        self._join = Join(query, labels, self.as_of, limit, resumption.earlier) if labels else None
        self._begun: tuple[Iterator[RawBatch], Findings] | None = None
        self._has_remarked = resumption.is_quiet
        self._matching = Matching()

    def origin(self, reader: RowReader) -> Origin:
        """Return what the rows are that a reader has been given, apart from their files."""
        scan_record = scan_record_of(self.query, self.found)
        until = math.inf if self.query.until is None else self._filter.until
        return Origin(
            scan_records=(replace(scan_record, start=self._filter.since, end=until),),
            latest=self._latest_row if self._latest_row < math.inf else -math.inf,
            traffic=reader.keys.traffic if reader.keys else Traffic(),
            matching=self._matching,
            delays=self._delays,
            currencies=self._findings.currencies,
            times=reader.times,
        )

    @property
    def end(self) -> float:
        """The earliest time whose rows are too late, or too young, to be counted."""
        return min(self._filter.until, math.nextafter(self._filter.mature_until, math.inf))

    @property
    def with_later_rows(self) -> list[str]:
        """The names of the partitions that have rows from `end` on."""
        return [name for name, time in self._findings.later.items() if time < math.inf]

    def times_read(self, name: str) -> tuple[float, float]:
        """Return the start, and the time from which a partition may have rows that were left."""
        later = self._findings.later.get(name, math.inf)
        has_own_end = self.query.until is not None or self.query.now is not None
        if has_own_end and name in self._findings.pruned:
            later = min(later, self.end)
        return self._filter.since, later

    @property
    def lacks_labels(self) -> bool:
        """Whether some rows may have been counted, or skipped, for want of a label."""
        return self.counts.join is None or self.counts.join["unlabelled"] > 0

    @property
    def is_distributed(self) -> bool:
        return self._executor is not None

    @property
    def why_one_pass(self) -> str:
        """Why the scan cannot run again, if it cannot."""
        once = [each.name for each in self._partitions if not each.can_be_read_again]
        return f"{once[0].removeprefix('The ')} cannot be read twice" if once else ""

    def peek(
        self, columns: Roles, *, unsettled: bool = False, also: Roles = NO_COLUMNS
    ) -> tuple[Roles, RawBatch | None]:
        """Return the columns with their names settled, and the first batch.

        The next `run` must be for these columns and those of `also`, as it goes on from that batch.
        """
        partitions = self._executor.sample() if self._executor else self._partitions
        raw_batches, findings = self._begin(partitions, {**columns, **also}, unsettled)
        head = next(raw_batches, None)
        if not self._executor:
            self._begun = chain([head] if head else [], raw_batches), findings
        if head:
            self.found = {str(role): head.names[role] for role in columns if columns[role] is None}
            columns = {role: head.names[role] for role in columns}
        return columns, head

    def run(self, reducer: AnyReducer, *, unsettled: bool = False) -> AnyReducer:
        """Pass over the log, and return the reducer, or a copy of it, with all the rows.

        With `unsettled`, rows that are immature or have no label are among them.
        """
        begun, self._begun = self._begun, None
        if isinstance(reducer, RowReducer) and self.query.waiting and not unsettled:
            reducer.reader.watch_delays(self.query.waiting, self.as_of, self.query.zone)
        if self._executor and (selection := self._for_a_cluster(reducer.columns, unsettled)):
            reducer, findings = self._run(reducer, selection)
        else:
            raw_batches, findings = begun or self._begin(
                self._partitions, reducer.columns, unsettled
            )
            del begun
            reducer.add(raw_batches)
        if not self._has_remarked:
            self._has_remarked = True
            self._remark(findings)
        return reducer

    @property
    def is_filtered(self) -> bool:
        return bool(self._filter)

    @property
    def filter_columns(self) -> Roles:
        return self._filter.columns

    def run_without_labels(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over the predictions that pass the whole filter, and join nothing to them."""
        return self._run(reducer, RowPipeline(self._filter, label_columns=self._label_columns))[0]

    def run_filtered(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over the predictions that pass the condition, whatever their times."""
        return self._run_where(reducer, self.query.where)

    def run_unfiltered(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over all predictions, without their labels."""
        return self._run_where(reducer, self.query.where_of_predictions)

    def _run_where(self, reducer: AnyReducer, where: Where) -> AnyReducer:
        kept = Filter(self.query.zone, where.columns, where.condition)
        return self._run(reducer, RowPipeline(kept, label_columns=self._label_columns))[0]

    def verify(self, reader: RowReader) -> None:
        """After a pass, refuse what only the whole log shows to be a mistake."""
        earlier = self.resumption.earlier.totals
        if self.query.log.filter.unlabelled is None and not earlier.negative_rows:
            unlabelled = self.counts.join["unlabelled"] if self.counts.join else None
            reader.refuse_only_positives(unlabelled)
        if "score" in self.found and not (earlier.positive_rows or earlier.negative_rows):
            reader.refuse_hard_predictions()
        if reader.late_labels is not None:
            self._delays = (reader.late_labels.counts(),)
            stretch = math.inf
            if reader.keys and reader.keys.periods:
                # Each period has figures of its own, and the newest lacks the most.
                stretch = reader.keys.periods.longest
            delays = *self.resumption.earlier.origin.delays, *self._delays
            refuse_short_maturity(delays, self.query.waiting, stretch)
        if not earlier.positive_rows:
            reader.verify_positive_label()

    def _latest(self, labels: Sequence[Partition], for_ages: bool) -> tuple[float, float]:
        """Return the latest time of a row, and the latest of a row or, `for_ages`, of a label."""
        time, came = self.query.log.columns.time, self.query.log.columns.label_time
        own = {} if time is None else by_role(TIME, time)
        theirs = by_role(LABEL_TIME, came) if for_ages and came is not None else {}
        latest = self._calendar(own | ({} if labels else theirs), None, for_ages)
        latest |= self._calendar(theirs if labels else {}, labels, for_ages)
        row = max(latest.get(TIME, -math.inf), self.resumption.earlier.origin.latest)
        return row, max(row, *latest.values())

    def _calendar(
        self, columns: Roles, labels: Sequence[Partition] | None, for_ages: bool
    ) -> dict[Role, float]:
        """Return the latest time in some columns of the predictions, or of the labels.

        A stray row would make young rows count as settled, so `for_ages` refuses those.
        """

        def survey(selection: RowPipeline) -> DayCounter:
            calendar, findings = DayCounter(columns, self.query.zone), Findings()
            if labels:
                calendar.add(selection.raw_batches(labels, columns, findings))
            elif columns:
                calendar, findings = self._run(calendar, selection)
            refuse_disguised_dates(findings.odd_times)
            if for_ages and TIME in columns:
                files = self.resumption.earlier.origin.files
                calendar.add_days(TIME, rows_by_day([file.rows for file in files]))
            return calendar

        calendar = survey(RowPipeline(Filter(), ends_suffice=True))
        if for_ages and calendar.has_gap:
            survey(RowPipeline(Filter())).refuse_strays()
        return calendar.latest

    def _settled_filter(self, latest: float) -> Filter:
        query, time = self.query, self.query.log.columns.time
        since, until = query.times_before(latest)
        if latest > -math.inf and since >= until:
            raise InputError("The start of the rows to read is not before their end.")
        if math.isfinite(latest) and query.counts_back:
            ends = [f"since {time_text(since, query.zone)}"] if query.since is not None else []
            ends += [f"until {time_text(until, query.zone)}"] if query.until is not None else []
            note(f"Reading rows {' and '.join(ends)}.")
        has_ages = math.isfinite(self.as_of) and time is not None
        mature_until = math.inf
        if has_ages:
            until = min(until, math.nextafter(self.as_of, math.inf))
            mature_until = self.as_of - query.waiting
        if has_ages and query.waiting:
            now, last = time_text(self.as_of, query.zone), time_text(mature_until, query.zone)
            note(f"As of {now}, rows after {last} are immature.")
        counted = {name: times for name, times in self.resumption.counted.items() if times}
        if counted and time is None:
            cause = f"Some of the rows of {min(counted)} are already counted."
            raise InputError(cause, "Name the column of times with `time=`, to read the others.")
        columns = query.where.columns
        if time is not None and (query.has_ends or has_ages or counted):
            columns = columns | {TIME: time}
        return Filter(
            query.zone, columns, query.where.condition, since, until, mature_until, counted
        )

    def _report(self, done: float, rows: int) -> None:
        if progress := self.query.log.resources.progress:
            progress(done, self._size, rows)

    def _run(self, reducer: AnyReducer, selection: RowPipeline) -> tuple[AnyReducer, Findings]:
        partitions, progress, findings = self._partitions, self._report, Findings()
        if self._executor:
            job = pickle.dumps((reducer, selection))
            reducer, findings = pickle.loads(
                self._executor.run(job, selection.wanted(reducer.columns), progress)
            )
        else:
            reducer.add(selection.raw_batches(partitions, reducer.columns, findings, progress))
        return reducer, findings

    def _begin(
        self, partitions: Sequence[Partition], columns: Roles, unsettled: bool
    ) -> tuple[Iterator[RawBatch], Findings]:
        """Start a pass in this process."""
        findings, progress = Findings(), self._report
        selections = self._selections(columns, unsettled)
        # Unlike a generator, `map` lets go of one share's labels before the next are read.
        parts = map(
            methodcaller("raw_batches", partitions, columns, findings, progress), selections
        )
        return chain.from_iterable(parts), findings

    def _selections(self, columns: Roles, unsettled: bool) -> Iterator[RowPipeline]:
        """Yield one selection, or for a join that does not fit in memory, one for each share."""
        query, every_age = self.query, replace(self._filter, mature_until=math.inf)
        labels: Iterable[Lookup | OwnLabels | None] = [None]
        if self._join:
            labels = self._join.lookups(columns, self)
        elif query.log.columns.label_time is not None or query.unlabelled_are_negative:
            labels = [OwnLabels(query.log.columns.label_time, self.as_of, query.zone)]
        absent = None if query.log.filter.unlabelled == "skip" else Verdict.IGNORED
        if unsettled or query.unlabelled_are_negative:
            absent = Verdict.NEGATIVE
        kept, probability = (
            (every_age, {}) if unsettled else (self._filter, query.probability_column)
        )
        probability = probability if LABEL in columns else {}
        selection = partial(
            RowPipeline,
            kept,
            absent=absent,
            probability=probability,
            has_sparse_labels=query.log.filter.unlabelled is not None,
            tag=query.positive_tag,
            predicted=self._predicted_for(columns),
            label_columns=self._label_columns,
            names_a_class=query.log.meaning.pos_label is not None,
        )
        return map(selection, labels)

    def _predicted_for(self, columns: Roles) -> Predicted | None:
        """Return the predicted classes that a pass over these columns reads, or looks out for."""
        predicted = self._predicted
        if predicted is not None and not predicted.is_declared:
            # It is known not to hold the true labels only if those are read from elsewhere.
            can_tell = LABEL in columns and not self.query.is_joined_to_itself
            return predicted if can_tell and SCORE in columns else None
        if predicted is not None and SCORE.at(0) in columns:
            raise InputError(
                "One column of predicted classes cannot serve several columns of scores.",
                "Keep each model in a log of its own, and give those as `against=`.",
            )
        return predicted if SCORE in columns else None

    def _for_a_cluster(self, columns: Roles, unsettled: bool) -> RowPipeline | None:
        selection = next(self._selections(columns, unsettled))
        if isinstance(selection.labels, Lookup) and (reason := selection.labels.why_in_order):
            if not self._has_remarked:
                note(f"The join runs on this machine, and not on the cluster: {reason}.")
            return None
        return selection

    def _remark(self, findings: Findings) -> None:
        refuse_disguised_dates(findings.odd_times)
        if self._predicted is not None:
            self._predicted.verify(findings.predicted)
        self._findings = findings
        has_new = any(not self.resumption.counted.get(name) for name in findings.filled)
        has_history = self.resumption.earlier.has_nights or self.resumption.earlier.totals.mass > 0
        may_be_empty = has_history and not has_new
        remark_on_blanks(self._partitions, findings.filled, may_be_empty=may_be_empty)
        for text in findings.notes.values():
            note(text)
        for text in findings.remarks.values():
            warn(text)
        if self._filter and findings.filled and not findings.passed and not has_history:
            warn(f"No row of the log {'is mature' if findings.immature else 'passes the filter'}.")
        waiting = self.query.waiting if math.isfinite(self.as_of) else 0
        join = None
        if self._join:
            join, self._matching = self._join.verified(findings.join)
        is_counted_back = self.query.counts_back and math.isfinite(self._latest_time)
        self.counts = ScanCounts(
            immature=None if self.query.log.filter.maturity is None else findings.immature,
            join=join,
            immature_times=(self.as_of - waiting, self.as_of) if waiting else None,
            latest_time=self._latest_time if is_counted_back else None,
        )


def rereadable(partitions: Sequence[Partition], stack: ExitStack) -> list[Partition]:
    """Return the partitions with each pipe copied to a file, which lasts as long as the stack."""

    def spooled(partition: Partition) -> Partition:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        return partition.spooled(Path(folder, "spool"))

    return [each if each.can_be_read_again else spooled(each) for each in partitions]


def _executor_for(partitions: Sequence[Partition], client: object) -> Executor | None:
    if client is not None:
        return DaskExecutor(client, partitions)
    [first, *others] = partitions
    if isinstance(first, Frames) and first.is_on_spark and not others:
        return SparkExecutor(first)
    return None
