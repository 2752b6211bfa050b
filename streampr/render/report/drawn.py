"""Every point of every curve of a table, in the order in which a page holds them.

`points.py` makes these, and `thinning.py` and `tallies.py` choose among them. A point's *depth* is
its threshold, negated unless lower scores are positive. So a deeper point always flags more, and
depths ascend along each curve, as a binary search needs them to.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable, distinct_scores
from streampr.inputs.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class DrawnCurves:
    """Each curve has a segment of points, starting with the point that flags the least.

    The arrays have a value for each point, apart from `positives` and `negatives`.

    Of a curve that has scores without labels, only the rows flagged are known. They all count as
    negatives here.
    """

    segments: Segments
    sign: float
    """1, or -1 if lower scores are positive."""
    depths: Floats
    tp: Floats
    fp: Floats
    caught: Floats | None
    """The amount that each point flags, if the rows have amounts."""
    far_ends: Floats | None
    """If there are bins, the strictest score of each point's bin, or NaN where it has one score."""
    positives: Floats
    """The mass of each curve's positives."""
    negatives: Floats
    """The mass of each curve's negatives."""

    @staticmethod
    def from_table(table: CurveTable) -> "DrawnCurves":
        """Return a point for each distinct score, or bin, of each curve of a table."""
        # These scores are multiplied by the sign, and ascend within each curve.
        scores, segments = distinct_scores([table.positive_rows, table.negative_rows])
        if table.has_missed.any():  # No threshold flags the rows that were never scored.
            is_unscored = segments.repeat(table.has_missed) & (scores == -np.inf)
            scored = np.flatnonzero(~is_unscored)
            scores = scores[scored]
            segments = segments.kept(scored)
        from_the_top = segments.reversing_order()

        def mass_flagged(rows: RunsTable) -> Floats:
            return rows.mass_above(scores, segments, inclusive=True)[from_the_top]

        tp = mass_flagged(table.positive_rows)
        fp = mass_flagged(table.negative_rows)
        caught = None if table.amounts is None else mass_flagged(table.amounts)
        positives = table.positive_rows.totals
        negatives = table.negative_rows.totals
        if table.is_unknown.any():  # Such a curve's rows all become negatives.
            point_is_unknown = segments.repeat(table.is_unknown)
            fp = np.where(point_is_unknown, tp + fp, fp)
            tp = np.where(point_is_unknown, 0.0, tp)
            if caught is not None:
                caught = np.where(point_is_unknown, 0.0, caught)
            negatives = np.where(table.is_unknown, positives + negatives, negatives)
            positives = np.where(table.is_unknown, 0.0, positives)

        far_ends = None
        has_bins = len(table.spans.low) > 0
        if has_bins:
            highest = table.spans.highest_scores(scores, segments)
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
        """The mass that each point flags."""
        return self.tp + self.fp

    def thresholds_at(self, points: Indices) -> Floats:
        """Return the thresholds of some points, on the scale of the log's own scores."""
        return -self.sign * self.depths[points] + 0.0  # Adding zero turns -0.0 into 0.0.

    def counts_at(self, points: Indices) -> dict[str, Floats]:
        """Return what some points flag, under the names that the page's scripts read."""
        caught = np.zeros(len(points)) if self.caught is None else self.caught[points]
        return {"tp": self.tp[points], "fp": self.fp[points], "caught": caught}
