"""The curves of all rows, estimated from labels that were not a fair sample of them.

`sampling.py` calls `reweighted_table`, and `conversion.py` gives each estimate in that table as a
`ReweightedCurve`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from streampr.curves.band_models import CutDesign
from streampr.curves.bands import RowsByClass
from streampr.curves.curve import Curve, read_only
from streampr.curves.design import LabelDesign, Treatment
from streampr.curves.estimated import EstimatedTable
from streampr.curves.resampling import BandFigure, BandModel
from streampr.curves.runs import Runs
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable, Tallies
from streampr.curves.tally import Tally
from streampr.inputs.arrays import TINY, Floats

_LABEL_MULTIPLES = (2, 3, 4, 6, 10, 20)
"""The multiples of the labels that `labels_to_halve` tries. Each takes a simulation."""


def reweighted_table(table: CurveTable, design: LabelDesign) -> EstimatedTable:
    """Return the curves of all rows, given a table of counts and its design.

    Each unlabelled row is split between the classes by its band's share of positives, unless
    `imputation.py` has already split it group by group.
    """
    assert table.unlabelled is not None
    imputed = table.unlabelled.imputed if design.treatment is Treatment.ESTIMATE else None
    bands = design.bands
    source = design.counts.source
    rows_per_label = design.counts.rows / np.maximum(design.counts.weighted_labels, TINY)
    # All rows get the squares of rows of this weight, so each band is as uncertain as its labels.
    weights = design.counts.row_weights * rows_per_label

    if imputed is None:
        unlabelled = RowsByClass(
            positives=bands.scale_rows(source.unlabelled, design.shares, weights),
            negatives=bands.scale_rows(source.unlabelled, 1 - design.shares, weights),
        )
    else:
        unlabelled = RowsByClass(positives=imputed.positives, negatives=imputed.negatives)
    positives = _with_squares(source.labelled.positives, weights, design).plus(unlabelled.positives)
    negatives = _with_squares(source.labelled.negatives, weights, design).plus(unlabelled.negatives)

    # Only the labelled positives have amounts, so their amounts stand for the others.
    amounts = table.amounts
    if amounts is not None and imputed is not None:
        amounts = amounts.plus(imputed.amounts)
    elif amounts is not None:
        weighted_amounts = amounts.plus(table.unlabelled.counts.amounts)
        amounts = bands.scale_rows(weighted_amounts, rows_per_label, row_weights=rows_per_label)

    estimates = replace(
        table, positive_rows=positives, negative_rows=negatives, amounts=amounts, unlabelled=None
    )
    return EstimatedTable.from_table(estimates, {0: design})


def _with_squares(rows: RunsTable, band_weights: Floats, design: LabelDesign) -> RunsTable:
    """Return rows with the squares that they would have if each had its band's weight.

    Their mass stays the same, and so do the squares of the curves that are no estimates.
    """
    tally = rows.whole.tally
    segments = rows.whole.segments
    weights = design.bands.entries_by_band(rows.whole).repeat(np.maximum(band_weights, TINY))
    mass = tally.masses()
    squares = np.where(segments.repeat(design.is_estimated), mass * weights, tally.squared())
    return RunsTable((Tallies(Tally(tally.scores, mass, squares), segments),))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReweightedCurve(Curve):
    """A curve whose figures come from an `EstimatedTable`."""

    design: LabelDesign
    """The design of a table that holds only this curve."""

    @staticmethod
    def from_curve(curve: Curve, design: LabelDesign) -> "ReweightedCurve":
        """Return a curve whose rows are already estimated, together with their design."""
        return ReweightedCurve(*curve._fields, design=design)

    @cached_property
    def table(self) -> EstimatedTable:
        return EstimatedTable.from_table(self._plain_table(), {0: self.design})

    def band_model(self, figure: BandFigure, edges: Floats) -> tuple[BandModel, Floats]:
        """Return how a figure follows from the bands when cut at `edges`, and their lows."""
        cells = CutDesign(self.design, edges, Segments.single(len(edges))).cells_of(0)
        return cells.model(figure), cells.lows

    def scaled(self, positives: float = 1.0, negatives: float = 1.0) -> "ReweightedCurve":
        table = self.table.scaled(positives, negatives)
        return ReweightedCurve.from_curve(Curve.from_table(table, 0), table.designs[0])

    def labels_to_halve(self, confidence: float) -> int | None:
        """Return how many times the labels, chosen in the same way, would halve AP's interval.

        The result is None if even the largest multiple that is tried would not.
        """

        def width_with(multiple: float) -> float:
            intervals = self.table.average_precision_interval(confidence, more_labels=multiple)
            low, high = intervals.at(0)
            return high - low

        half_width = width_with(1) / 2
        for multiple in _LABEL_MULTIPLES:
            if width_with(multiple) <= half_width:
                return multiple
        return None

    def __reduce__(self) -> tuple[Callable[..., Curve], tuple[object, ...]]:
        return partial(ReweightedCurve, design=self.design), self._fields

    def _flagged(self, runs: Runs) -> Floats:
        """Return one class's mass at each threshold, or NaN where it flags an unknown band."""
        flagged_rows = sum(Curve._flagged(self, of_class) for of_class in self.runs)
        is_unknown = flagged_rows > self.table.known_mass
        return read_only(np.where(is_unknown, np.nan, super()._flagged(runs)))
