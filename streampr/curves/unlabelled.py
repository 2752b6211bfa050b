"""What is known of the rows that have no label, for one curve and for a table of curves.

`accumulators/labelling.py` counts these rows, and a `Curve` or a `CurveTable` carries them until
`sampling.py` estimates or drops them. A labelled row that was drawn with the probability p *stands
for* 1/p - 1 rows beyond itself.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from streampr.curves.bounds import NO_SPANS, Spans, SpanTable
from streampr.curves.runs import Runs
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Bools, Floats, Indices

AnyRuns = TypeVar("AnyRuns", Runs, RunsTable)
"""The rows of one curve, or of each curve of a table."""


class UnlabelledCounts(NamedTuple, Generic[AnyRuns]):
    """The rows without a label, and what the recorded probabilities say of them."""

    unlabelled: AnyRuns
    """All the rows without a label."""
    pending: AnyRuns
    """The unlabelled rows that were drawn for a label, each weighted by 1/p."""
    positives: AnyRuns
    """What the labelled positives stand for beyond themselves, at their own scores."""
    negatives: AnyRuns
    """Likewise, what the labelled negatives stand for."""
    amounts: AnyRuns
    """Likewise, the amounts that the labelled positives stand for."""


class Imputed(NamedTuple, Generic[AnyRuns]):
    """What the unlabelled rows are taken to be, where `imputation.py` estimates group by group.

    Every field is some rows, so the estimates of several groups add up field by field.
    """

    positives: AnyRuns
    """The unlabelled rows, each weighted by its chance of being a positive."""
    negatives: AnyRuns
    """The same rows, each weighted by its chance of being a negative."""
    stood_for_by_positives: AnyRuns
    """At the scores of the labelled positives, the unlabelled mass that they stand for."""
    stood_for_by_negatives: AnyRuns
    """The same for the labelled negatives."""
    amounts: AnyRuns
    """At the scores of the labelled positives, the amounts that they stand for."""
    unknown_starts: AnyRuns
    """A row at the lowest score of each range in which a group has no labels by design."""
    unknown_ends: AnyRuns
    """A row at the end of each such range. The range excludes its end."""


NO_COUNTS = UnlabelledCounts._make([Runs()] * len(UnlabelledCounts._fields))
_NOTHING_IMPUTED = Imputed._make([Runs()] * len(Imputed._fields))


class UnlabelledRows(NamedTuple):
    """What is known of the unlabelled rows of one curve."""

    counts: UnlabelledCounts[Runs] = NO_COUNTS
    spans: Spans = NO_SPANS
    """The bins of the unlabelled rows."""
    pending_rows: float = 0.0
    """The mass of the rows that were drawn for a label and still lack it."""
    has_probabilities: bool = False
    """Whether any of the curve's rows came with a sampling probability."""
    imputed: Imputed[Runs] | None = None
    """It needs the whole log, so it is worked out when the log has been read, and never stored."""

    def plus(self, other: "UnlabelledRows") -> "UnlabelledRows":
        """Return these rows together with other rows.

        The estimates for groups of one log add up. Unless both are imputed, the sum is not.
        """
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
    """None unless every curve that has unlabelled rows has been imputed."""

    @staticmethod
    def from_curves(curves: Sequence[UnlabelledRows | None]) -> "UnlabelledTable":
        """Return the table of some curves. None stands for a curve whose rows all have labels."""
        filled = [curve or UnlabelledRows(imputed=_NOTHING_IMPUTED) for curve in curves]
        counts_by_field = zip(*(curve.counts for curve in filled), strict=True)
        estimates = [curve.imputed for curve in filled if curve.imputed is not None]
        imputed: Imputed[RunsTable] | None = None
        if len(estimates) == len(curves):
            estimates_by_field = zip(*estimates, strict=True)
            imputed = Imputed._make(map(RunsTable.from_runs, estimates_by_field))
        return UnlabelledTable(
            counts=UnlabelledCounts._make(map(RunsTable.from_runs, counts_by_field)),
            spans=SpanTable.from_spans([curve.spans for curve in filled]),
            pending_rows=np.array([curve.pending_rows for curve in filled]),
            has_probabilities=np.array([curve.has_probabilities for curve in filled]),
            imputed=imputed,
        )

    @staticmethod
    def empty(curves: int) -> "UnlabelledTable":
        """Return the table of this many curves whose rows all have labels."""
        no_rows = RunsTable.empty(curves)
        return UnlabelledTable(
            counts=UnlabelledCounts._make([no_rows] * len(NO_COUNTS)),
            spans=SpanTable.empty(curves),
            pending_rows=np.zeros(curves),
            has_probabilities=np.zeros(curves, bool),
            imputed=Imputed._make([no_rows] * len(_NOTHING_IMPUTED)),
        )

    @staticmethod
    def concatenated(tables: Sequence["UnlabelledTable"]) -> "UnlabelledTable":
        """Return the curves of some tables, one table after another."""
        counts_by_field = zip(*(table.counts for table in tables), strict=True)
        estimates = [table.imputed for table in tables if table.imputed is not None]
        imputed: Imputed[RunsTable] | None = None
        if len(estimates) == len(tables):
            estimates_by_field = zip(*estimates, strict=True)
            imputed = Imputed._make(map(RunsTable.concatenated, estimates_by_field))
        return UnlabelledTable(
            counts=UnlabelledCounts._make(map(RunsTable.concatenated, counts_by_field)),
            spans=SpanTable.concatenated([table.spans for table in tables]),
            pending_rows=np.concatenate([table.pending_rows for table in tables]),
            has_probabilities=np.concatenate([table.has_probabilities for table in tables]),
            imputed=imputed,
        )

    @property
    def stood_for(self) -> Floats:
        """The mass that each curve's labelled rows stand for by their probabilities."""
        return self.counts.positives.totals + self.counts.negatives.totals


def imputed_of_curve(imputed: Imputed[RunsTable], curve: int) -> Imputed[Runs]:
    """Return the estimate of one curve of a table."""
    return Imputed._make(rows.runs_of(curve) for rows in imputed)


def imputed_from_curve_on(imputed: Imputed[RunsTable], first: int) -> Imputed[RunsTable]:
    """Return the estimates of the curves from number `first` on."""
    if first == 0:
        return imputed
    count = len(imputed.positives) - first
    # A curve whose new number is `count` is left out.
    new_numbers = np.append(np.full(first, count), np.arange(count))
    return gathered_imputed([imputed], [new_numbers], count)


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
