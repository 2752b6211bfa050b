"""Every point of every curve of a table, in the order in which a page holds them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable, distinct_scores
from streampr.inputs.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class DrawnCurves:
    """Each curve has a segment of points, from the one that flags the least.

    Of a curve that has scores without labels, only the rows flagged are known. They all count as
    negatives here.
    """

    segments: Segments
    sign: float
    depths: Floats
    """The thresholds, negated unless lower scores are positive, so that they ascend."""
    tp: Floats
    fp: Floats
    caught: Floats | None
    """The amount that each point flags, if the rows have amounts."""
    far_ends: Floats | None
    """If there are bins, the strictest score of each point's bin, or NaN where it has one score."""
    positives: Floats
    negatives: Floats
    """These two have a value for each curve."""

    @staticmethod
    def of(table: CurveTable) -> "DrawnCurves":
        scores, segments = distinct_scores([table.positive_rows, table.negative_rows])
        if table.has_missed.any():  # No threshold flags the rows that were never scored.
            scored = np.flatnonzero(~segments.repeat(table.has_missed) | (scores > -np.inf))
            scores, segments = scores[scored], segments.kept(scored)
        from_the_top = segments.each_reversed()

        def flagged(rows: RunsTable) -> Floats:
            return rows.mass_above(scores, segments, inclusive=True)[from_the_top]

        tp = flagged(table.positive_rows)
        fp = flagged(table.negative_rows)
        positives = table.positive_rows.totals
        negatives = table.negative_rows.totals
        caught = None if table.amounts is None else flagged(table.amounts)
        if table.is_unknown.any():
            is_unknown = segments.repeat(table.is_unknown)
            fp = np.where(is_unknown, tp + fp, fp)
            tp = np.where(is_unknown, 0.0, tp)
            caught = None if caught is None else np.where(is_unknown, 0.0, caught)
            negatives = np.where(table.is_unknown, positives + negatives, negatives)
            positives = np.where(table.is_unknown, 0.0, positives)

        far_ends = None
        if len(table.spans.low):
            highest = table.spans.highest(scores, segments)
            far_ends = np.where(highest > scores, table.sign * highest, np.nan)[from_the_top]
        return DrawnCurves(
            segments=segments,
            sign=table.sign,
            depths=np.negative(scores[from_the_top], dtype=np.float64),
            tp=tp,
            fp=fp,
            caught=caught,
            far_ends=far_ends,
            positives=positives,
            negatives=negatives,
        )

    @cached_property
    def flagged(self) -> Floats:
        return self.tp + self.fp

    def thresholds_at(self, points: Indices) -> Floats:
        return -self.sign * self.depths[points] + 0.0  # Adding zero turns -0.0 into 0.0.

    def counts_at(self, points: Indices) -> dict[str, Floats]:
        caught = np.zeros(len(points)) if self.caught is None else self.caught[points]
        return {"tp": self.tp[points], "fp": self.fp[points], "caught": caught}
