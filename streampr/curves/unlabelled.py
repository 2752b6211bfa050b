"""What is known of the rows that have no label, for one curve and for a table of curves."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from streampr.curves.bounds import NO_SPANS, Spans, SpanTable
from streampr.curves.runs import Runs
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Bools, Floats, Indices

Rows = TypeVar("Rows", Runs, RunsTable)


class UnlabelledCounts(NamedTuple, Generic[Rows]):
    """The rows without a label, and what the recorded probabilities say of them."""

    unlabelled: Rows
    pending: Rows
    """Those that were drawn for a label, each weighted by one over its probability."""
    positives: Rows
    negatives: Rows
    amounts: Rows
    """These three are what the labelled rows stand for beyond themselves, at their own scores."""


class Imputed(NamedTuple, Generic[Rows]):
    """What the unlabelled rows are taken to be, where a log is estimated group by group."""

    positives: Rows
    negatives: Rows
    """The unlabelled rows, each split by its chance of being a positive."""
    stood_for_by_positives: Rows
    stood_for_by_negatives: Rows
    """At the scores of the labelled rows, the unlabelled mass that they stand for."""
    amounts: Rows
    """At the scores of the labelled positives, the amounts that they stand for."""
    unknown_starts: Rows
    unknown_ends: Rows
    """From each start up to its end, which is excluded, a group has no labels by design."""


NO_COUNTS = UnlabelledCounts._make([Runs()] * len(UnlabelledCounts._fields))
_NOTHING_IMPUTED = Imputed._make([Runs()] * len(Imputed._fields))


class UnlabelledRows(NamedTuple):
    """Those of one curve."""

    counts: UnlabelledCounts[Runs] = NO_COUNTS
    spans: Spans = NO_SPANS
    """The bins of the unlabelled rows."""
    pending_rows: float = 0.0
    """The mass of the rows that were drawn for a label and still lack it."""
    has_probabilities: bool = False
    imputed: Imputed[Runs] | None = None
    """It needs the whole log, so it is worked out when the log has been read, and never stored."""

    def plus(self, other: "UnlabelledRows") -> "UnlabelledRows":
        """The estimates for groups of one log add up. Any other sum is left without one."""
        imputed = None
        if self.imputed is not None and other.imputed is not None:
            imputed = Imputed._make(map(Runs.plus, self.imputed, other.imputed))
        return UnlabelledRows(
            counts=UnlabelledCounts._make(map(Runs.plus, self.counts, other.counts)),
            spans=self.spans.plus(other.spans),
            pending_rows=self.pending_rows + other.pending_rows,
            has_probabilities=self.has_probabilities or other.has_probabilities,
            imputed=imputed,
        )


class UnlabelledTable(NamedTuple):
    """`UnlabelledRows` for each of many curves."""

    counts: UnlabelledCounts[RunsTable]
    spans: SpanTable
    pending_rows: Floats
    has_probabilities: Bools
    imputed: Imputed[RunsTable] | None

    @staticmethod
    def of(curves: Sequence[UnlabelledRows | None]) -> "UnlabelledTable":
        """Take None for a curve whose rows all have labels."""
        filled = [curve or UnlabelledRows(imputed=_NOTHING_IMPUTED) for curve in curves]
        counts = zip(*(curve.counts for curve in filled), strict=True)
        estimates = [curve.imputed for curve in filled if curve.imputed is not None]
        imputed: Imputed[RunsTable] | None = None
        if len(estimates) == len(curves):
            imputed = Imputed._make(map(RunsTable.of, zip(*estimates, strict=True)))
        return UnlabelledTable(
            counts=UnlabelledCounts._make(map(RunsTable.of, counts)),
            spans=SpanTable.of([curve.spans for curve in filled]),
            pending_rows=np.array([curve.pending_rows for curve in filled]),
            has_probabilities=np.array([curve.has_probabilities for curve in filled]),
            imputed=imputed,
        )

    @staticmethod
    def empty(curves: int) -> "UnlabelledTable":
        """Return the table of curves whose rows all have labels."""
        none = RunsTable.empty(curves)
        return UnlabelledTable(
            counts=UnlabelledCounts._make([none] * len(NO_COUNTS)),
            spans=SpanTable.empty(curves),
            pending_rows=np.zeros(curves),
            has_probabilities=np.zeros(curves, bool),
            imputed=Imputed._make([none] * len(_NOTHING_IMPUTED)),
        )

    @staticmethod
    def concatenated(tables: Sequence["UnlabelledTable"]) -> "UnlabelledTable":
        counts = zip(*(table.counts for table in tables), strict=True)
        estimates = [table.imputed for table in tables if table.imputed is not None]
        imputed: Imputed[RunsTable] | None = None
        if len(estimates) == len(tables):
            imputed = Imputed._make(map(RunsTable.concatenated, zip(*estimates, strict=True)))
        return UnlabelledTable(
            counts=UnlabelledCounts._make(map(RunsTable.concatenated, counts)),
            spans=SpanTable.concatenated([table.spans for table in tables]),
            pending_rows=np.concatenate([table.pending_rows for table in tables]),
            has_probabilities=np.concatenate([table.has_probabilities for table in tables]),
            imputed=imputed,
        )

    @property
    def stood_for(self) -> Floats:
        """The mass that each curve's labelled rows stand for by their probabilities."""
        return self.counts.positives.totals + self.counts.negatives.totals


def imputed_of(imputed: Imputed[RunsTable], curve: int) -> Imputed[Runs]:
    return Imputed._make(rows.runs_of(curve) for rows in imputed)


def imputed_from(imputed: Imputed[RunsTable], first: int) -> Imputed[RunsTable]:
    """Return the estimates of the curves from one on."""
    if not first:
        return imputed
    count = len(imputed.positives) - first
    return gathered_imputed([imputed], [np.append(np.full(first, count), np.arange(count))], count)


def gathered_imputed(
    parts: Sequence[Imputed[RunsTable]], targets: Sequence[Indices], count: int
) -> Imputed[RunsTable]:
    """Add up the estimates of curves that have the same new number, as `RunsTable.gathered`."""
    by_field = zip(*parts, strict=True)
    return Imputed._make(RunsTable.gathered(tables, targets, count) for tables in by_field)


def total_imputed(imputed: Imputed[RunsTable]) -> Imputed[Runs]:
    """Return the estimate for all the curves' rows together."""
    every_curve = np.ones(len(imputed.positives), bool)
    return Imputed._make(rows.pooled(every_curve).runs_of(0) for rows in imputed)


def stood_for_by_probabilities(weights: Floats, probabilities: Floats) -> tuple[Floats, Floats]:
    """Return what rows add to their mass and to their squares, if each weighs 1/p times as much."""
    inverse = 1 / probabilities
    return weights * (inverse - 1), weights**2 * (inverse**2 - 1)
