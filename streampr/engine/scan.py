"""`Scan`: reads a log's partitions into a reducer, as often as a question needs.

Each reading is a *pass*. A question typically goes like this:

    with scanning(query) as scan:
        columns, head = scan.peek(query.columns())  # Guess the columns that were not named.
        reducer = scan.run(MyReducer(...))  # Filter the rows, join their labels, and reduce them.
        scan.verify(reducer.reader)  # Refuse what only the whole log shows to be wrong.
        origin = scan.origin(reducer.reader)

The scan decides what a pass does and where it runs. `job.py` has the steps of the pass itself.
All times are in epoch seconds. A *pipe* is any source that can be read only once.
"""

import math
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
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
from streampr.engine.columns_from_labels import load_columns_from_labels
from streampr.engine.conditions import Where
from streampr.engine.consistency import require_scannable
from streampr.engine.dask import DaskExecutor, connected
from streampr.engine.earlier_nights import EarlierNights
from streampr.engine.filters import Filter, as_seconds, time_text
from streampr.engine.inline_labels import InlineLabels
from streampr.engine.job import Executor, Findings, RowPipeline
from streampr.engine.join import Join
from streampr.engine.lookup import Lookup
from streampr.engine.query import Query, TimeRange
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
    """What a scan has left out or joined. Each field is None if the query does not call for it."""

    immature: int | None = None
    """The rows that were too young to be counted."""
    join: dict[str, int] | None = None
    """See `JoinSummary.counts`."""
    already_counted: int | None = None
    """The files that a state already held."""
    immature_times: tuple[float, float] | None = None
    """The start and the end of the stretch of time whose rows are immature."""
    latest_time: float | None = None
    """The time that a duration in `since` or `until` was counted back from."""


class Resumption(NamedTuple):
    """What a scan has to know of the state that its rows will be added to."""

    counted: Mapping[str, Sequence[tuple[float, float]]] = {}
    """By file, the start and the end of each stretch of time whose rows the state holds."""
    earlier: EarlierNights = EarlierNights()
    is_quiet: bool = False
    """Whether to skip the checks and remarks after the first run, as another scan makes them."""


class Peek(NamedTuple):
    """What a look at the start of a log has shown."""

    columns: Roles
    """The columns that were asked for. If there are rows, guessed names have been filled in."""
    head: RawBatch | None
    """The first batch, or None if there are no rows."""


class _LocalPass(NamedTuple):
    """A pass in this process. Its findings fill up as its batches are consumed."""

    raw_batches: Iterator[RawBatch]
    findings: Findings


class _LatestTimes(NamedTuple):
    """The latest times of a log.

    A time is infinity if it was not looked for, and minus infinity if the log has no times.
    """

    row: float = math.inf
    """The latest time of a prediction, in this log or in the state that it is added to."""
    row_or_label: float = math.inf


@contextmanager
def scanning(
    query: Query,
    resumption: Resumption = Resumption(),  # noqa: B008 (it is immutable)
    *,
    needs_several_passes: bool = False,
    ordered: bool = False,
    needs_ages: bool = False,
) -> Iterator["Scan"]:
    """Yield a scan, and keep its threads, its cluster and its temporary files for the block.

    Args:
        query: The log and its options.
        resumption: What the state that the rows will be added to already holds.
        needs_several_passes: If so, a pipe is first copied to a file.
        ordered: Whether the rows must come in the order of the log. The scan then uses no cluster,
            and a join holds all its ids at once.
        needs_ages: If so, `Scan.as_of` is found even if no option calls for it.
    """
    require_scannable(query)
    with ExitStack() as stack:
        stack.enter_context(threads.using(query.log.resources.threads))
        yield Scan(
            query,
            resumption,
            stack,
            needs_several_passes=needs_several_passes,
            ordered=ordered,
            needs_ages=needs_ages,
        )


class Scan:
    """A log that is ready to be passed over, with its filter, its join and its cluster."""

    def __init__(
        self,
        query: Query,
        resumption: Resumption,
        stack: ExitStack,
        *,
        needs_several_passes: bool,
        ordered: bool,
        needs_ages: bool,
    ) -> None:
        """Prepare the passes, which may take a pass over the times. Callers use `scanning`."""
        self.query = query
        self.resumption = resumption

        # Where the rows are read.
        self._partitions = query.partitions
        client = stack.enter_context(connected(query.log.resources.client))
        self._executor = None if ordered else _executor_for(query.partitions, client)
        labels = rereadable(query.label_partitions, stack)
        has_fixed_as_of = isinstance(query.as_of, float)
        must_find_as_of = not has_fixed_as_of and bool(needs_ages or query.maturity or query.as_of)
        must_find_latest = query.counts_back or must_find_as_of
        if needs_several_passes or labels or must_find_latest:
            self._partitions = rereadable(query.partitions, stack)
        self._columns_from_labels = None
        if labels:
            self._columns_from_labels = load_columns_from_labels(
                query, self._partitions_to_peek_at(), labels
            )
        if self._columns_from_labels and not self._columns_from_labels.id_columns:
            self._executor = None  # One process has to count the rows' positions.
        self._predicted = Predicted.of(query.log)
        self._total_size = _total_size(self._partitions)

        # Which times are read.
        latest = _LatestTimes()
        if must_find_latest:
            latest = self._find_latest_times(labels, for_ages=must_find_as_of)
        self.as_of = math.inf
        """The moment that labels are known until, and that the rows' ages are counted to."""
        if query.as_of is not None:
            self.as_of = as_seconds(query.as_of, latest.row_or_label)
        elif must_find_as_of:
            self.as_of = latest.row_or_label
        self._latest_row = latest.row
        self._counted_back_from = min(latest.row, self.as_of)
        """The time that a duration in `since` or `until` goes back from."""
        if query.counts_back and not has_fixed_as_of:
            refuse_future(self._counted_back_from, query.zone)
        self._filter = _make_filter(query, resumption, self._counted_back_from, self.as_of)

        self._join = None
        if labels:
            memory = math.inf if ordered else query.memory_limit  # Shards would reorder the rows.
            history = resumption.earlier
            self._join = Join(query, labels, as_of=self.as_of, memory=memory, history=history)

        # What `peek`, `run` and `verify` fill in.
        self.guessed_columns: dict[str, str] = {}
        """The columns that `peek` guessed by their customary names, by the option for each."""
        self.counts = ScanCounts()
        self._peeked_pass: _LocalPass | None = None
        """The pass that `peek` has begun, and that the next `run` continues."""
        self._is_first_run = not resumption.is_quiet
        """Whether the next `run` is to be checked and reported on."""
        self._findings = Findings()
        """The findings of the first `run`."""
        self._matching = Matching()
        self._delays: tuple[DelayCounts, ...] = ()

    # What the scan is like.

    @property
    def is_distributed(self) -> bool:
        """Whether the scan has a cluster to run on."""
        return self._executor is not None

    @property
    def is_filtered(self) -> bool:
        """Whether `run` may leave out some rows, by their values or their times."""
        return bool(self._filter)

    @property
    def filter_columns(self) -> Roles:
        """The columns that the filter reads."""
        return self._filter.columns

    @property
    def deferred_from(self) -> float:
        """The earliest time whose rows are too late, or too young, to be counted."""
        first_immature = math.nextafter(self._filter.mature_until, math.inf)
        return min(self._filter.until, first_immature)

    @property
    def why_one_pass(self) -> str:
        """Why the log cannot be read again, as a clause for a message. Empty if it can."""
        for partition in self._partitions:
            if not partition.can_be_read_again:
                return f"{partition.name.removeprefix('The ')} cannot be read twice"
        return ""

    # Passes with labels.

    def peek(self, columns: Roles, *, unsettled: bool = False, also: Roles = NO_COLUMNS) -> Peek:
        """Read the first batch, to learn the names of guessed columns and what the rows look like.

        The next `run` goes on from that batch, so that even a pipe can be peeked at. That run must
        be for exactly these columns and those of `also`, with the same `unsettled`.
        """
        partitions = self._partitions_to_peek_at()
        raw_batches, findings = self._begin_pass(partitions, {**columns, **also}, unsettled)
        head = next(raw_batches, None)
        if not self._executor:
            from_the_start = raw_batches if head is None else chain([head], raw_batches)
            self._peeked_pass = _LocalPass(from_the_start, findings)
        if head is None:
            return Peek(columns, head=None)
        self.guessed_columns = {
            str(role): head.names[role] for role, name in columns.items() if name is None
        }
        return Peek({role: head.names[role] for role in columns}, head)

    def run(self, reducer: AnyReducer, *, unsettled: bool = False) -> AnyReducer:
        """Pass over the filtered and labelled rows, and return the reducer that has them.

        On a cluster that is a copy of the reducer. The first run also checks the log as a whole,
        gives its notes and warnings, and fills in `counts`.

        Args:
            reducer: An empty reducer.
            unsettled: Whether to include the immature rows, and to count rows without a label as
                negatives, for a question that estimates their outcomes.
        """
        if self.query.maturity and not unsettled:
            self._watch_delays(reducer)
        pipeline = self._pipeline_for_cluster(reducer.columns, unsettled)
        if pipeline is not None:
            reducer, findings = self._run_pipeline(reducer, pipeline)
        else:
            raw_batches, findings = self._continue_or_begin_pass(reducer.columns, unsettled)
            reducer.add(raw_batches)
        if self._is_first_run:
            self._is_first_run = False
            self._finish_first_run(findings)
        return reducer

    def _watch_delays(self, reducer: object) -> None:
        """Have a reducer's reader, if it has one, record the delays that `verify` judges."""
        if isinstance(reducer, RowReducer):
            reducer.reader.watch_delays(self.query.maturity, self.as_of, self.query.zone)

    # Passes over the predictions alone.

    def run_without_labels(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over the predictions that pass the whole filter."""
        return self._run_predictions(reducer, self._filter)

    def run_with_where_only(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over the predictions that meet `where`, whatever their times."""
        return self._run_predictions(reducer, self._filter_by(self.query.where))

    def run_unfiltered(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over all predictions."""
        return self._run_predictions(reducer, self._filter_by(self.query.where_of_predictions))

    def _filter_by(self, where: Where) -> Filter:
        """Return the filter that has a condition, and no limits on times."""
        return Filter(zone=self.query.zone, columns=where.columns, where=where.condition)

    def _run_predictions(self, reducer: AnyReducer, row_filter: Filter) -> AnyReducer:
        """Pass over the predictions that pass a filter, and join no labels to them."""
        pipeline = RowPipeline(row_filter, columns_from_labels=self._columns_from_labels)
        reducer, _findings = self._run_pipeline(reducer, pipeline)
        return reducer

    # What is known after the first run.

    def verify(self, reader: RowReader) -> None:
        """Refuse the mistakes that show only once a reader has seen the whole log.

        A check is left out if rows of the state that the log is added to have already passed it.
        The reader's delays of labels are kept for `origin`.
        """
        earlier = self.resumption.earlier.totals
        if self.query.log.filter.unlabelled is None and not earlier.negative_rows:
            unlabelled = self.counts.join["unlabelled"] if self.counts.join else None
            reader.refuse_only_positives(unlabelled)
        is_score_guessed = "score" in self.guessed_columns
        if is_score_guessed and not (earlier.positive_rows or earlier.negative_rows):
            reader.refuse_hard_predictions()
        if reader.late_labels is not None:
            self._delays = (reader.late_labels.counts(),)
            period_length = math.inf
            if reader.keys and reader.keys.periods:
                # Each period has figures of its own, and the newest lacks the most labels.
                period_length = reader.keys.periods.longest
            all_delays = (*self.resumption.earlier.origin.delays, *self._delays)
            refuse_short_maturity(all_delays, self.query.maturity, period_length)
        if not earlier.positive_rows:
            reader.verify_positive_label()

    def origin(self, reader: RowReader) -> Origin:
        """Return the origin of the rows that a reader has seen. The caller adds their files."""
        scan_record = replace(
            scan_record_of(self.query, self.guessed_columns),
            start=self._filter.since,
            # The filter's end may come from `as_of`, which limits only this run.
            end=math.inf if self.query.until is None else self._filter.until,
        )
        was_latest_looked_for = self._latest_row < math.inf
        return Origin(
            scan_records=(scan_record,),
            latest=self._latest_row if was_latest_looked_for else -math.inf,
            traffic=reader.keys.traffic if reader.keys else Traffic(),
            matching=self._matching,
            delays=self._delays,
            currencies=self._findings.currencies,
            times=reader.times,
        )

    @property
    def partitions_with_deferred_rows(self) -> list[str]:
        """The names of the partitions in which rows from `deferred_from` on were seen."""
        deferred = self._findings.earliest_deferred
        return [name for name, time in deferred.items() if time < math.inf]

    def times_read(self, name: str) -> TimeRange:
        """Return the times that have been read of the partition with this name.

        They end where the partition may have rows that are left for later, or else at infinity.
        """
        end = self._findings.earliest_deferred.get(name, math.inf)
        # Rows that were pruned were never seen, and may be anywhere beyond the scan's end.
        has_given_end = self.query.until is not None or self.query.as_of is not None
        if has_given_end and name in self._findings.pruned_partitions:
            end = min(end, self.deferred_from)
        return TimeRange(self._filter.since, end)

    @property
    def lacks_labels(self) -> bool:
        """Whether some rows may have had no label. Only a join can show that none lacked one."""
        return self.counts.join is None or self.counts.join["unlabelled"] > 0

    # Finding the latest times.

    def _find_latest_times(self, labels: Sequence[Partition], *, for_ages: bool) -> _LatestTimes:
        """Pass over the times of the rows and, if ages will be counted, of the labels."""
        named = self.query.log.columns
        row_times = {} if named.time is None else by_role(TIME, named.time)
        label_times = {}
        if for_ages and named.label_time is not None:
            label_times = by_role(LABEL_TIME, named.label_time)
        if labels:
            latest = self._latest_by_role(row_times, labels=(), for_ages=for_ages)
            latest |= self._latest_by_role(label_times, labels, for_ages=for_ages)
        else:
            latest = self._latest_by_role(row_times | label_times, labels=(), for_ages=for_ages)
        latest_row = max(latest.get(TIME, -math.inf), self.resumption.earlier.origin.latest)
        return _LatestTimes(row=latest_row, row_or_label=max(latest_row, *latest.values()))

    def _latest_by_role(
        self, columns: Roles, labels: Sequence[Partition], *, for_ages: bool
    ) -> dict[Role, float]:
        """Return the latest time in some columns of `labels` or, if empty, of the predictions.

        A stray row far after all others would make young rows look mature, so `for_ages` such rows
        are refused.
        """

        def count_days(pipeline: RowPipeline) -> DayCounter:
            day_counter = DayCounter(columns, self.query.zone)
            findings = Findings()
            if labels:
                day_counter.add(pipeline.raw_batches(labels, columns, findings))
            elif columns:
                day_counter, findings = self._run_pipeline(day_counter, pipeline)
            refuse_disguised_dates(findings.odd_times)
            if for_ages and TIME in columns:
                counted_files = self.resumption.earlier.origin.files
                day_counter.add_days(TIME, rows_by_day([file.rows for file in counted_files]))
            return day_counter

        # The minimum and maximum of each row group give the latest time, and can rule out a gap.
        # Only if they show a gap are all rows read, to see how many lie beyond it.
        from_bounds = count_days(RowPipeline(Filter(), ends_suffice=True))
        if for_ages and from_bounds.has_gap:
            count_days(RowPipeline(Filter())).refuse_strays()
        return from_bounds.latest

    # Running a pass.

    def _partitions_to_peek_at(self) -> Sequence[Partition]:
        """Return partitions from which this process can read the log's first rows."""
        return self._executor.sample() if self._executor else self._partitions

    def _report_progress(self, bytes_read: float, rows: int) -> None:
        progress = self.query.log.resources.progress
        if progress:
            progress(bytes_read, self._total_size, rows)

    def _run_pipeline(
        self, reducer: AnyReducer, pipeline: RowPipeline
    ) -> tuple[AnyReducer, Findings]:
        """Run one pipeline over the whole log, on the cluster if there is one."""
        progress = self._report_progress
        if self._executor:
            job = pickle.dumps((reducer, pipeline))
            result = self._executor.run(job, pipeline.columns_to_read(reducer.columns), progress)
            reducer, findings = pickle.loads(result)
        else:
            findings = Findings()
            reducer.add(pipeline.raw_batches(self._partitions, reducer.columns, findings, progress))
        return reducer, findings

    def _continue_or_begin_pass(self, columns: Roles, unsettled: bool) -> _LocalPass:
        """Return the pass that `peek` has begun, and forget it. If there is none, begin a pass."""
        peeked_pass = self._peeked_pass
        self._peeked_pass = None
        return peeked_pass or self._begin_pass(self._partitions, columns, unsettled)

    def _begin_pass(
        self, partitions: Sequence[Partition], columns: Roles, unsettled: bool
    ) -> _LocalPass:
        """Begin a pass in this process, which runs all pipelines one after another."""
        findings = Findings()

        def raw_batches_of(pipeline: RowPipeline) -> Iterator[RawBatch]:
            return pipeline.raw_batches(partitions, columns, findings, self._report_progress)

        # Unlike a generator, `map` lets go of one shard's labels before the next are read.
        by_pipeline = map(raw_batches_of, self._pipelines(columns, unsettled))
        return _LocalPass(chain.from_iterable(by_pipeline), findings)

    def _pipeline_for_cluster(self, columns: Roles, unsettled: bool) -> RowPipeline | None:
        """Return the pipeline of a `run` on the cluster, or None if it must run in this process."""
        if not self._executor:
            return None
        pipeline = next(self._pipelines(columns, unsettled))
        reason = pipeline.labels.why_not_distributed if isinstance(pipeline.labels, Lookup) else ""
        if not reason:
            return pipeline
        if self._is_first_run:
            note(f"The join runs on this machine, and not on the cluster: {reason}.")
        return None

    def _pipelines(self, columns: Roles, unsettled: bool) -> Iterator[RowPipeline]:
        """Return the pipelines of a `run`: one for each shard of a join, or else only one."""
        query = self.query
        row_filter = self._filter
        if unsettled:
            row_filter = replace(row_filter, mature_until=math.inf)
        reads_probabilities = LABEL in columns and not unsettled
        without_labels = RowPipeline(
            row_filter,
            unlabelled_verdict=self._unlabelled_verdict(unsettled),
            probability_column=query.probability_column if reads_probabilities else {},
            positive_tag=query.positive_tag,
            predicted=self._predicted_for(columns),
            columns_from_labels=self._columns_from_labels,
            has_sparse_labels=query.log.filter.unlabelled is not None,
            names_a_class=query.log.meaning.pos_label is not None,
        )

        def with_labels(labels: Lookup | InlineLabels) -> RowPipeline:
            return replace(without_labels, labels=labels)

        if self._join:
            # A generator would hold on to each shard's labels while the next are read.
            return map(with_labels, self._join.lookups(columns, self))
        label_time = query.log.columns.label_time
        if label_time is not None or query.unlabelled_are_negative:
            return iter([with_labels(InlineLabels(label_time, self.as_of, query.zone))])
        return iter([without_labels])

    def _unlabelled_verdict(self, unsettled: bool) -> Verdict | None:
        """Return what a row without a label counts as, or None if it is skipped."""
        if unsettled or self.query.unlabelled_are_negative:
            return Verdict.NEGATIVE
        if self.query.log.filter.unlabelled == "skip":
            return None
        return Verdict.IGNORED

    def _predicted_for(self, columns: Roles) -> Predicted | None:
        """Return the column of predicted classes that a pass over these columns is to read, if any.

        If the user has not declared such a column, it is only looked for, so that a log whose
        scores seem to be confidences in a predicted class can be refused.
        """
        predicted = self._predicted
        if predicted is None:
            return None
        if not predicted.is_declared:
            # It is known not to hold the true labels only if those are read from elsewhere.
            can_tell = LABEL in columns and not self.query.is_joined_to_itself
            return predicted if can_tell and SCORE in columns else None
        if SCORE.at(0) in columns:
            raise InputError(
                "One column of predicted classes cannot serve several columns of scores.",
                "Keep each model in a log of its own, and give those as `against=`.",
            )
        return predicted if SCORE in columns else None

    def _finish_first_run(self, findings: Findings) -> None:
        """Check the findings of the first run, tell the user about them, and fill in `counts`."""
        refuse_disguised_dates(findings.odd_times)
        if self._predicted is not None:
            self._predicted.verify(findings.predicted)
        self._findings = findings
        self._report_findings(findings)
        join_counts = None
        if self._join:
            summary = self._join.verify(findings.join)
            join_counts = summary.counts
            self._matching = summary.matching

        query = self.query
        immature_times = None
        if query.maturity and math.isfinite(self.as_of):
            immature_times = (self.as_of - query.maturity, self.as_of)
        is_counted_back = query.counts_back and math.isfinite(self._counted_back_from)
        self.counts = ScanCounts(
            immature=None if query.log.filter.maturity is None else findings.immature_rows,
            join=join_counts,
            immature_times=immature_times,
            latest_time=self._counted_back_from if is_counted_back else None,
        )

    def _report_findings(self, findings: Findings) -> None:
        """Give the readers' notes and warnings, and say so if no rows were found or kept."""
        earlier = self.resumption.earlier
        has_history = earlier.has_nights or earlier.totals.mass > 0
        with_rows = findings.partitions_with_rows
        has_new_partition = any(not self.resumption.counted.get(name) for name in with_rows)
        is_quiet_night = has_history and not has_new_partition
        remark_on_blanks(self._partitions, with_rows, may_be_empty=is_quiet_night)
        for text in findings.notes.values():
            note(text)
        for text in findings.warnings.values():
            warn(text)
        if self._filter and with_rows and not findings.passed_rows and not has_history:
            predicate = "is mature" if findings.immature_rows else "passes the filter"
            warn(f"No row of the log {predicate}.")


def _make_filter(query: Query, resumption: Resumption, latest: float, as_of: float) -> Filter:
    """Return a scan's filter, and tell the user what any durations have come to.

    Args:
        query: The query, with the options of the filter.
        resumption: Says which times of which files are already counted.
        latest: The time that a duration in `since` or `until` goes back from.
        as_of: The moment at which the log is taken to end, or infinity.
    """
    since, until = query.time_range_given_latest(latest)
    log_has_no_times = latest == -math.inf  # A duration then goes back to minus infinity.
    if since >= until and not log_has_no_times:
        cause = "The start of the rows to read is not before their end."
        raise InputError(cause, "Give an earlier `since=`, or a later `until=`.")
    if math.isfinite(latest) and query.counts_back:
        limits = []
        if query.since is not None:
            limits.append(f"since {time_text(since, query.zone)}")
        if query.until is not None:
            limits.append(f"until {time_text(until, query.zone)}")
        note(f"Reading rows {' and '.join(limits)}.")

    time_column = query.log.columns.time
    has_ages = math.isfinite(as_of) and time_column is not None
    mature_until = math.inf
    if has_ages:
        until = min(until, math.nextafter(as_of, math.inf))  # A row at exactly `as_of` is read.
        mature_until = as_of - query.maturity
    if has_ages and query.maturity:
        last_mature = time_text(mature_until, query.zone)
        note(f"As of {time_text(as_of, query.zone)}, rows after {last_mature} are immature.")

    counted = {name: times for name, times in resumption.counted.items() if times}
    if counted and time_column is None:
        cause = f"Some of the rows of {min(counted)} are already counted."
        raise InputError(cause, "Name the column of times with `time=`, to read the others.")
    columns = query.where.columns
    if time_column is not None and (query.has_time_limits or has_ages or counted):
        columns = columns | {TIME: time_column}
    return Filter(
        zone=query.zone,
        columns=columns,
        where=query.where.condition,
        since=since,
        until=until,
        mature_until=mature_until,
        counted=counted,
    )


def rereadable(partitions: Sequence[Partition], stack: ExitStack) -> list[Partition]:
    """Return the partitions with each pipe copied to a file, which lasts as long as the stack."""

    def copied_to_file(partition: Partition) -> Partition:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        return partition.spooled(Path(folder, "spool"))

    return [part if part.can_be_read_again else copied_to_file(part) for part in partitions]


def _total_size(partitions: Sequence[Partition]) -> int | None:
    """Return the bytes of all partitions, or None if the size of any is unknown."""
    sizes = [partition.size for partition in partitions]
    if None in sizes:
        return None
    return sum(size or 0 for size in sizes)


def _executor_for(partitions: Sequence[Partition], client: object) -> Executor | None:
    """Return the cluster to run on: Dask given a client, Spark for one of its frames, or None."""
    if client is not None:
        return DaskExecutor(client, partitions)
    [first, *others] = partitions
    if isinstance(first, Frames) and first.is_on_spark and not others:
        return SparkExecutor(first)
    return None
