"""A scan: reading a log's partitions into a reducer, as often as a question needs."""

import logging
import math
import pickle
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from streampr import threads
from streampr.columns.numeric_times import refuse_disguised_dates
from streampr.columns.rows import RowReader, by_role
from streampr.engine.calendar import Calendar
from streampr.engine.dask import DaskExecutor
from streampr.engine.filters import Filter, as_seconds, time_text
from streampr.engine.job import Executor, Findings, Selection
from streampr.engine.join import Join, Lookup
from streampr.engine.labels import OwnLabels
from streampr.engine.query import Query
from streampr.engine.reducers import Reducer
from streampr.engine.spark import SparkExecutor
from streampr.inputs.errors import InputError
from streampr.sources.frames import Frames, is_spark
from streampr.sources.partitions import find_partitions, remark_on_blanks
from streampr.sources.pieces import Partition, Piece, Wanted

AnyReducer = TypeVar("AnyReducer", bound=Reducer)
_notes = logging.getLogger("streampr")


class Reading(NamedTuple):
    """What a scan has found out about its log."""

    counts: dict[str, Any]
    """What it left out or joined, under the keys that `--json` prints."""
    score: str | None = None
    """The name of the column of scores, if there is just one."""
    immature: tuple[float, float] | None = None
    """The first and last times of the rows that are too young for their labels to be complete."""


@contextmanager
def scanning(
    query: Query, *, again: bool = False, ordered: bool = False, aged: bool = False
) -> Iterator["Scan"]:
    """Yield a scan, with its threads.

    If it must run `again`, a pipe is first copied to a file. If its rows must come `ordered`, it
    runs in this process, and a join holds all its ids at once. If their ages are needed, `aged`
    settles `Scan.as_of` even where the query does not.
    """
    with ExitStack() as stack:
        stack.enter_context(threads.using(query.threads))
        yield Scan(query, again, ordered, aged, stack)


class Scan:
    def __init__(
        self, query: Query, again: bool, ordered: bool, aged: bool, stack: ExitStack
    ) -> None:
        self.query = query
        self._counts: dict[str, Any] = {}
        self._score: str | None = None
        self._score_was_guessed = False
        self._stack = stack
        self._partitions = find_partitions(query.source)
        self._executor = None if ordered else _executor_for(self._partitions, query.client)
        source = query.labels if query.positives is None else query.positives
        labels = [] if source is None else self._rereadable(find_partitions(source))
        looks_back = any(not isinstance(at, float) for at in query.moments.values())
        needs_now = not isinstance(query.now, float) and bool(aged or query.waiting or query.now)
        if again or labels or looks_back or needs_now:
            self._partitions = self._rereadable(self._partitions)
        latest = (
            self._latest(labels, needs_now) if looks_back or needs_now else (math.inf, math.inf)
        )
        now = (latest[1] if needs_now else math.inf) if query.now is None else query.now
        self.as_of = as_seconds(now, latest[1])
        """The moment that labels are known until, and that the rows' ages are counted to."""
        self._filter = self._settled_filter(min(latest[0], self.as_of))
        self._join = (
            Join(query, labels, self.as_of, math.inf if ordered else query.bytes)
            if labels
            else None
        )
        self._begun: tuple[Iterator[Piece], Findings] | None = None
        self._has_remarked = False

    @property
    def reading(self) -> Reading:
        is_waiting = self.query.waiting and math.isfinite(self.as_of)
        immature = (self.as_of - self.query.waiting, self.as_of) if is_waiting else None
        return Reading(self._counts, self._score, immature)

    @property
    def is_distributed(self) -> bool:
        return self._executor is not None

    @property
    def why_one_pass(self) -> str:
        """Why the scan cannot run again, if it cannot."""
        once = [each.name for each in self._partitions if not each.can_be_read_again]
        return f"{once[0].removeprefix('The ')} cannot be read twice" if once else ""

    def peek(self, columns: Wanted, *, unsettled: bool = False) -> tuple[Wanted, Piece | None]:
        """Return the columns with their names settled, and the first piece.

        The next `run` must be for these columns, as it goes on from that piece.
        """
        partitions = self._executor.sample() if self._executor else self._partitions
        pieces, findings = self._begin(partitions, columns, unsettled)
        head = next(pieces, None)
        if not self._executor:
            self._begun = chain([head] if head else [], pieces), findings
        self._score_was_guessed = columns.get("score", "") is None
        columns = {role: head.names[role] for role in columns} if head else columns
        self._score = columns.get("score")
        return columns, head

    def run(self, reducer: AnyReducer, *, unsettled: bool = False) -> AnyReducer:
        """Pass over the log, and return the reducer, or a copy of it, with all the rows.

        With `unsettled`, rows that are immature or have no label are among them.
        """
        begun, self._begun = self._begun, None
        if self._executor and (selection := self._for_a_cluster(reducer.columns, unsettled)):
            reducer, findings = self._run(reducer, selection)
        else:
            pieces, findings = begun or self._begin(self._partitions, reducer.columns, unsettled)
            del begun
            reducer.add(pieces)
        if not self._has_remarked:
            self._has_remarked = True
            self._remark(findings)
        return reducer

    def verify(self, reader: RowReader) -> None:
        """After a pass, refuse what only the whole log shows to be a mistake."""
        unlabelled = self._counts.get("join", {}).get("unlabelled")
        if self.query.unlabelled is None:
            reader.refuse_only_positives(unlabelled)
        reader.verify(self._score_was_guessed, self.query.unlabelled_are_negative)

    def _latest(self, labels: Sequence[Partition], of_labels: bool) -> tuple[float, float]:
        """Return the latest time of a row, and the latest of a row or, if asked, of a label."""
        query = self.query
        own = {} if query.time is None else by_role("time", query.time)
        theirs = (
            by_role("label_time", query.label_time)
            if of_labels and query.label_time is not None
            else {}
        )
        latest = self._calendar(own | ({} if labels else theirs), None)
        latest |= self._calendar(theirs if labels else {}, labels)
        return latest.get("time", -math.inf), max(latest.values())

    def _calendar(self, columns: Wanted, labels: Sequence[Partition] | None) -> dict[str, float]:
        """Return the latest time in some columns of the predictions, or of the labels."""

        def survey(selection: Selection) -> Calendar:
            calendar, findings = Calendar(columns, self.query.zone), Findings()
            if labels:
                calendar.add(selection.pieces(labels, columns, findings))
            elif columns:
                calendar, findings = self._run(calendar, selection)
            refuse_disguised_dates(findings.odd_times)
            return calendar

        calendar = survey(Selection(Filter(), ends_suffice=True))
        if calendar.has_gap and not isinstance(self.query.now, float):
            survey(Selection(Filter())).refuse_strays()
        return calendar.latest

    def _settled_filter(self, latest: float) -> Filter:
        query, as_of = self.query, self.as_of
        ends = {name: as_seconds(moment, latest) for name, moment in query.moments.items()}
        if latest > -math.inf and ends.get("since", -math.inf) >= ends.get("until", math.inf):
            raise InputError("The start of the rows to read is not before their end.")
        if math.isfinite(latest) and ends != query.moments:
            words = (f"{name} {time_text(seconds, query.zone)}" for name, seconds in ends.items())
            _notes.info("Reading rows %s.", " and ".join(words))
        if math.isfinite(as_of) and query.time is not None:
            ends["until"] = min(ends.get("until", math.inf), math.nextafter(as_of, math.inf))
            ends["mature_until"] = as_of - query.waiting
            if query.waiting:
                times = (time_text(at, query.zone) for at in (as_of, as_of - query.waiting))
                _notes.info("As of %s, rows after %s are immature.", *times)
        where, columns = query.condition
        columns = columns | ({"time": str(query.time)} if ends else {})
        return Filter(query.zone, columns, where, **ends)

    def _run(self, reducer: AnyReducer, selection: Selection) -> tuple[AnyReducer, Findings]:
        partitions, progress, findings = self._partitions, self.query.progress, Findings()
        if self._executor:
            job = pickle.dumps((reducer, selection))
            reducer, findings = pickle.loads(
                self._executor.run(job, selection.wanted(reducer.columns), progress)
            )
        else:
            reducer.add(selection.pieces(partitions, reducer.columns, findings, progress))
        return reducer, findings

    def _begin(
        self, partitions: Sequence[Partition], columns: Wanted, unsettled: bool
    ) -> tuple[Iterator[Piece], Findings]:
        """Start a pass in this process."""
        findings, progress, selections = (
            Findings(),
            self.query.progress,
            self._selections(columns, unsettled),
        )
        parts = (each.pieces(partitions, columns, findings, progress) for each in selections)
        return chain.from_iterable(parts), findings

    def _selections(self, columns: Wanted, unsettled: bool) -> Iterator[Selection]:
        """Yield one selection, or for a join that does not fit in memory, one for each share."""
        query, every_age = self.query, replace(self._filter, mature_until=math.inf)
        labels: Iterable[Lookup | OwnLabels | None] = [None]
        if self._join:
            labels = self._join.lookups(
                columns, lambda ids: self._run(ids, Selection(every_age))[0]
            )
        elif query.label_time is not None or query.unlabelled_are_negative:
            column = None if query.label_time is None else str(query.label_time)
            labels = [OwnLabels(column, self.as_of, query.zone)]
        keep = unsettled or query.unlabelled_are_negative
        return (Selection(every_age if unsettled else self._filter, each, keep) for each in labels)

    def _for_a_cluster(self, columns: Wanted, unsettled: bool) -> Selection | None:
        selection = next(self._selections(columns, unsettled))
        if isinstance(selection.labels, Lookup) and (reason := selection.labels.why_in_order):
            if not self._has_remarked:
                _notes.info("The join runs on this machine, and not on the cluster: %s.", reason)
            return None
        return selection

    def _remark(self, findings: Findings) -> None:
        refuse_disguised_dates(findings.odd_times)
        remark_on_blanks(self._partitions, findings.filled)
        for note in findings.notes.values():
            _notes.info("%s", note)
        for remark in findings.remarks.values():
            warnings.warn(remark, stacklevel=2)
        if self._filter and findings.filled and not findings.passed:
            words = "is mature" if findings.immature else "passes the filter"
            warnings.warn(f"No row of the log {words}.", stacklevel=2)
        if self.query.maturity is not None:
            self._counts["immature"] = findings.immature
        if self._join:
            self._counts["join"] = findings.join.summary()
            self._join.remark(findings.join, bool(self._filter))

    def _rereadable(self, partitions: Sequence[Partition]) -> list[Partition]:
        def spooled(partition: Partition) -> Partition:
            folder = self._stack.enter_context(tempfile.TemporaryDirectory())
            return partition.spooled(Path(folder, "spool"))

        return [each if each.can_be_read_again else spooled(each) for each in partitions]


def _executor_for(partitions: Sequence[Partition], client: Any) -> Executor | None:
    if client is not None:
        return DaskExecutor(client, partitions)
    [first, *others] = partitions
    on_spark = isinstance(first, Frames) and first.can_be_read_again and is_spark(*first.frames)
    return SparkExecutor(first) if isinstance(first, Frames) and on_spark and not others else None
