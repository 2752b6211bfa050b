"""The curve of all rows, estimated from labels that were not a fair sample of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from streampr.curves.bands import scaled_by_band
from streampr.curves.curve import Curve, read_only
from streampr.curves.design import LabelDesign, UnlabelledRows
from streampr.curves.estimated import EstimatedTable
from streampr.curves.imputation import Imputed
from streampr.curves.resampling import BandFigure, BandModel
from streampr.curves.runs import Runs
from streampr.inputs.arrays import Floats


def reweighted(
    curve: Curve, design: LabelDesign, unlabelled_rows: UnlabelledRows, imputed: Imputed | None
) -> Curve:
    """Return the curve of all rows, given that of the labelled ones."""
    bands = design.bands
    shares = design.shares
    # The squares of the rows make each band as uncertain as its labels are.
    times = bands.rows / np.maximum(bands.mass.sum(axis=0), 1e-300)
    weights = bands.row_weights * times
    if imputed is None:
        more_positives = scaled_by_band(design.unlabelled, bands, shares, weights)
        more_negatives = scaled_by_band(design.unlabelled, bands, 1 - shares, weights)
    else:
        more_positives, more_negatives = imputed.positives, imputed.negatives
    positives, negatives = (
        scaled_by_band(runs, bands, np.ones(len(shares)), weights) for runs in design.labelled.rows
    )
    amounts = curve.amounts
    if amounts is not None and imputed is not None:
        amounts = amounts.plus(imputed.amounts)
    elif amounts is not None:
        amounts = scaled_by_band(amounts.plus(unlabelled_rows.amounts), bands, times, times)
    estimate = replace(
        curve,
        positive_runs=Runs(positives.tallies + more_positives.tallies),
        negative_runs=Runs(negatives.tallies + more_negatives.tallies),
        amounts=amounts,
    )
    return ReweightedCurve.of(estimate, design)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReweightedCurve(Curve):
    """A curve whose figures come from an `EstimatedTable`."""

    design: LabelDesign

    @staticmethod
    def of(curve: Curve, design: LabelDesign) -> "ReweightedCurve":
        return ReweightedCurve(*curve._fields, design=design)

    @cached_property
    def table(self) -> EstimatedTable:
        return EstimatedTable.of(self._counts(), {0: self.design})

    def band_model(self, figure: BandFigure, edges: Floats) -> tuple[BandModel, Floats]:
        model, _, _ = self.design.model(figure, edges)
        return model, self.design.lows_with(edges)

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
