"""The curves of all rows, estimated from labels that were not a fair sample of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from streampr.curves.band_models import BandModels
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


def reweighted(table: CurveTable, design: LabelDesign) -> EstimatedTable:
    """Return the curves of all rows, given a table of counts."""
    assert table.unlabelled is not None
    imputed = table.unlabelled.imputed if design.treatment is Treatment.ESTIMATE else None
    counts = design.counts
    # The squares of the rows make each band as uncertain as its labels are.
    times = counts.rows / np.maximum(counts.weighted_labels, TINY)
    weights = counts.row_weights * times
    positives, negatives = (_as_if_of(weights, rows, design) for rows in counts.source.labelled)
    if imputed is None:
        unlabelled = counts.source.unlabelled
        positives = positives.plus(design.bands.scaled(unlabelled, design.shares, weights))
        negatives = negatives.plus(design.bands.scaled(unlabelled, 1 - design.shares, weights))
    else:
        positives = positives.plus(imputed.positives)
        negatives = negatives.plus(imputed.negatives)

    amounts = table.amounts
    if amounts is not None and imputed is not None:
        amounts = amounts.plus(imputed.amounts)
    elif amounts is not None:
        amounts = design.bands.scaled(amounts.plus(table.unlabelled.counts.amounts), times, times)
    estimates = replace(
        table, positive_rows=positives, negative_rows=negatives, amounts=amounts, unlabelled=None
    )
    return EstimatedTable.of(estimates, {0: design})


def _as_if_of(weights: Floats, rows: RunsTable, design: LabelDesign) -> RunsTable:
    """Return the estimated curves' rows with the squares that rows of these weights would have."""
    tally, segments = rows.whole.tally, rows.whole.segments
    weight_of_entries = design.bands.spread_over(rows.whole).repeat(np.maximum(weights, TINY))
    mass = tally.masses()
    is_estimated = segments.repeat(design.is_estimated)
    squares = np.where(is_estimated, mass * weight_of_entries, tally.squared())
    return RunsTable((Tallies(Tally(tally.scores, mass, squares), segments),))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReweightedCurve(Curve):
    """A curve whose figures come from an `EstimatedTable`."""

    design: LabelDesign
    """That of a table of this one curve."""

    @staticmethod
    def of(curve: Curve, design: LabelDesign) -> "ReweightedCurve":
        return ReweightedCurve(*curve._fields, design=design)

    @cached_property
    def table(self) -> EstimatedTable:
        return EstimatedTable.of(self._counts(), {0: self.design})

    def band_model(self, figure: BandFigure, edges: Floats) -> tuple[BandModel, Floats]:
        cells = BandModels(self.design, edges, Segments.single(len(edges))).cells_of(0)
        return cells.model(figure), cells.lows

    def scaled(self, positives: float = 1.0, negatives: float = 1.0) -> "ReweightedCurve":
        table = self.table.scaled(positives, negatives)
        return ReweightedCurve.of(Curve.of_table(table, 0), table.designs[0])

    def labels_to_halve(self, confidence: float) -> int | None:
        """Return how many times the labels, chosen in the same way, would halve AP's interval."""

        def width(times: float) -> float:
            low, high = self.table.average_precision_interval(confidence, times).at(0)
            return high - low

        half = width(1) / 2
        return next((times for times in (2, 3, 4, 6, 10, 20) if width(times) <= half), None)

    def __reduce__(self) -> tuple[Callable[..., Curve], tuple[object, ...]]:
        return partial(ReweightedCurve, design=self.design), self._fields

    def _flagged(self, runs: Runs) -> Floats:
        rows = sum(Curve._flagged(self, of_class) for of_class in self.runs)
        return read_only(np.where(rows > self.table.known_rows, np.nan, super()._flagged(runs)))
