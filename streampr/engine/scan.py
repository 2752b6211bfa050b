"""A scan: reading a log's partitions into a reducer, as often as a question needs."""

import logging
import math
import pickle
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from streampr import threads
from streampr.engine.dask import DaskExecutor
from streampr.engine.filters import Filter, Latest, as_seconds, time_text
from streampr.engine.job import Executor, Findings, Selection
from streampr.engine.join import Join, Lookup
from streampr.engine.query import Query
from streampr.engine.reducers import Reducer
from streampr.engine.spark import SparkExecutor
from streampr.inputs.errors import InputError
from streampr.sources.frames import Frames, is_spark
from streampr.sources.partitions import find_partitions, remark_on_blanks
from streampr.sources.pieces import Partition, Piece, Wanted

AnyReducer = TypeVar("AnyReducer", bound=Reducer)
_notes = logging.getLogger("streampr")


@contextmanager
def scanning(query: Query, *, again: bool = False, ordered: bool = False) -> Iterator["Scan"]:
    """Yield a scan, with its threads.

    If it must run `again`, a pipe is first copied to a file. If its rows must come `ordered`, it
    runs in this process, and a join holds all its ids at once.
    """
    with ExitStack() as stack:
        stack.enter_context(threads.using(query.threads))
        yield Scan(query, again, ordered, stack)


class Scan:
    def __init__(self, query: Query, again: bool, ordered: bool, stack: ExitStack) -> None:
        self.query = query
        self.counts: dict[str, Any] = {}
        """What the first pass left out or joined, under the keys that `--json` prints."""
        self.score_was_guessed = False
        self._stack = stack
        self._partitions = find_partitions(query.source)
        self._executor = None if ordered else _executor_for(self._partitions, query.client)
        self._join = None
        if query.labels is not None:
            labels = self._rereadable(find_partitions(query.labels))
            self._join = Join(
                labels,
                query.id_columns,
                query.unlabelled == "negative",
                math.inf if ordered else query.bytes,
            )
        if again or self._join or query.looks_back:
            self._partitions = self._rereadable(self._partitions)
        self._filter = self._settled_filter()
        self._begun: tuple[Iterator[Piece], Findings] | None = None
        self._has_remarked = False

    @property
    def is_distributed(self) -> bool:
        return self._executor is not None

    @property
    def why_one_pass(self) -> str:
        """Why the scan cannot run again, if it cannot."""
        once = [each.name for each in self._partitions if not each.can_be_read_again]
        return f"{once[0].removeprefix('The ')} cannot be read twice" if once else ""

    def peek(self, columns: Wanted) -> tuple[Wanted, Piece | None]:
        """Return the columns with their names settled, and the first piece.

        The next `run` must be for these columns, as it goes on from that piece.
        """
        findings = Findings()
        partitions = self._executor.sample() if self._executor else self._partitions
        pieces = self._pieces(partitions, columns, findings)
        head = next(pieces, None)
        if not self._executor:
            self._begun = chain([head] if head else [], pieces), findings
        self.score_was_guessed = columns.get("score", "") is None
        return ({role: head.names[role] for role in columns} if head else columns), head

    def run(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over the log, and return the reducer, or a copy of it, with all the rows."""
        begun, self._begun = self._begun, None
        if self._executor and (selection := self._for_a_cluster(reducer.columns)):
            reducer, findings = self._run(reducer, selection)
        else:
            findings = begun[1] if begun else Findings()
            pieces = (
                begun[0] if begun else self._pieces(self._partitions, reducer.columns, findings)
            )
            del begun
            reducer.add(pieces)
        if not self._has_remarked:
            self._has_remarked = True
            self._remark(findings)
        return reducer

    def _settled_filter(self) -> Filter:
        """Return the filter, having found the log's latest time if that is needed."""
        query, latest = self.query, math.nan
        if query.looks_back:
            selection = Selection(Filter(), ends_suffice=True)
            latest = self._run(Latest(str(query.time), query.zone), selection)[0].seconds
        ends = {name: as_seconds(moment, latest) for name, moment in query.moments.items()}
        if latest > -math.inf:
            words = (f"{name} {time_text(seconds, query.zone)}" for name, seconds in ends.items())
            _notes.info("Reading rows %s.", " and ".join(words))
        if ends.get("since", -math.inf) >= ends.get("until", math.inf) and latest != -math.inf:
            raise InputError("The start of the rows to read is not before their end.")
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

    def _pieces(
        self, partitions: Sequence[Partition], columns: Wanted, findings: Findings
    ) -> Iterator[Piece]:
        for lookup in self._lookups(columns):
            selection = Selection(self._filter, lookup)
            yield from selection.pieces(partitions, columns, findings, self.query.progress)

    def _lookups(self, columns: Wanted) -> Iterator[Lookup | None]:
        if self._join is None:
            return iter([None])
        unjoined = Selection(self._filter)
        return self._join.lookups(columns, lambda reducer: self._run(reducer, unjoined)[0])

    def _for_a_cluster(self, columns: Wanted) -> Selection | None:
        lookup = next(self._lookups(columns))
        if lookup and (reason := lookup.why_in_order):
            if not self._has_remarked:
                _notes.info("The join runs on this machine, and not on the cluster: %s.", reason)
            return None
        return Selection(self._filter, lookup)

    def _remark(self, findings: Findings) -> None:
        remark_on_blanks(self._partitions, findings.filled)
        for note in findings.notes.values():
            _notes.info("%s", note)
        for remark in findings.remarks.values():
            warnings.warn(remark, stacklevel=2)
        if self._filter and findings.filled and not findings.passed:
            warnings.warn("No row of the log passes the filter.", stacklevel=2)
        if self._join:
            self.counts["join"] = findings.join.summary()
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
