"""The sets of rows that a report lists and draws, with their curves overall and in each period.

A *member* is one such set: all rows, a class or a group.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.analysis.measurement import CurveFigures, Measurement
from streampr.curves.curve import Curve
from streampr.curves.intervals import Intervals, for_each_distinct, z_score
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.keys import Key


class CurveSelection(NamedTuple):
    """The curves of a table in some order."""

    figures: CurveFigures[Measurement]
    places: Indices
    """The index in the table of each selected curve."""

    @property
    def average_precision(self) -> Floats:
        return self.figures.average_precision[self.places]

    @property
    def average_precision_interval(self) -> Intervals:
        intervals = self.figures.average_precision_interval
        assert intervals is not None  # Only a mean over classes has none.
        return Intervals(intervals.low[self.places], intervals.high[self.places])

    def take(self, places: Indices) -> "CurveSelection":
        return CurveSelection(self.figures, self.places[places])

    def curve(self, place: int) -> Curve:
        return self.figures.curves.curve(self.places.item(place))

    def ceilings(self, among: Floats | float = 1.0) -> Floats:
        """Return the most that each curve's AP may well be, by which curves are ranked.

        A few positives show little, though AP's own interval may be narrow by chance. So this is at
        least the upper limit of Wilson's score interval for a share p = AP of n positives:

            (p + k/2 + sqrt(k * (p * (1 - p) + k/4))) / (1 + k), where k = z**2 / n

        Its level has Bonferroni's correction for the curve being the lowest `among` several.

        Positives count by their weights. If one stands for a hundred unlabelled rows, it decides
        the AP almost alone, however many others have labels.
        """
        table = self.figures.table
        p = self.figures.average_precision_bounds.high[self.places]
        corrected_level = 1 - (1 - self.figures.confidence) / among
        z = for_each_distinct(z_score, corrected_level)
        with np.errstate(all="ignore"):
            # A curve's mass over its typical weight, Σw² / Σw, is Kish's effective number of rows.
            effective_positives = table.positives / table.row_weights.positive
            n = np.minimum(table.labelled_positives, effective_positives)[self.places]
            k = z**2 / n
            row_variance = np.maximum(p * (1 - p), 0)
            wilson = (p + k / 2 + np.sqrt(k * (row_variance + k / 4))) / (1 + k)
        ceilings = np.fmax(wilson, self.average_precision_interval.high)
        is_known = (table.positives[self.places] > 0) & (n > 0)
        return np.where(is_known, ceilings, np.inf)


class MemberPeriods(NamedTuple):
    """The periods of some members. Each member has a segment, in the order of the starts."""

    curves: CurveSelection
    starts: Indices
    """The place of each period's start among all the starts."""
    segments: Segments

    def of_members(self, members: Indices) -> "MemberPeriods":
        places, segments = self.segments.take(members)
        return MemberPeriods(self.curves.take(places), self.starts[places], segments)

    def ceilings(self) -> Floats:
        """Return each period's ceiling, which allows for the number of its member's periods."""
        period_counts = self.segments.sizes.astype(np.float64)
        return self.curves.ceilings(among=self.segments.repeat(period_counts))

    def minimum_by_member(self, values: Floats) -> Floats:
        """Return the lowest of each member's values, given a value for each period."""
        return -self.segments.max(-values)


class Members(NamedTuple):
    """Some sets of rows of one kind: all rows as the only member, the classes, or the groups."""

    keys: Sequence[tuple[Key, ...]] = ()
    overall: CurveSelection | None = None
    """None where the periods cannot be merged."""
    periods: MemberPeriods | None = None

    def take(self, members: Indices) -> "Members":
        return Members(
            keys=[self.keys[member] for member in members.tolist()],
            overall=None if self.overall is None else self.overall.take(members),
            periods=None if self.periods is None else self.periods.of_members(members),
        )

    def worst_first(self) -> "Members":
        """Start with the member whose AP is most clearly low, overall or in one period."""
        lowest = np.full(len(self.keys), np.inf)
        if self.overall is not None:
            lowest = self.overall.ceilings()
        if self.periods is not None:
            lowest_of_periods = self.periods.minimum_by_member(self.periods.ceilings())
            lowest = np.minimum(lowest, lowest_of_periods)
        return self.take(lowest.argsort(kind="stable"))

    def in_order_of(self, other: "Members") -> "Members":
        index_by_key = {key: index for index, key in enumerate(self.keys)}
        return self.take(np.array([index_by_key[key] for key in other.keys], np.intp))

    def weak_periods(self) -> Indices:
        """Return each member's period whose AP is most clearly below its overall AP, or -1."""
        if self.overall is None or self.periods is None:
            return np.full(len(self.keys), -1)
        segments = self.periods.segments
        ceilings = self.periods.ceilings()
        lowest = self.periods.minimum_by_member(ceilings)
        weakest = segments.first_where(ceilings == segments.repeat(lowest))
        return np.where(lowest < self.overall.average_precision, weakest, -1)


class ViewNumbers(NamedTuple):
    """The numbers by which a page knows some members' curves: each member's, then its periods'."""

    overall: Indices
    periods: Indices
    """Either of the two is empty if the members lack such curves."""

    @staticmethod
    def of_kinds(kinds: Sequence[Members]) -> "list[ViewNumbers]":
        """Number the curves of all kinds consecutively, from 0."""
        numbers = []
        first = 0
        for members in kinds:
            is_overall = _which_views_are_overall(members)
            views = first + np.arange(len(is_overall))
            numbers.append(ViewNumbers(views[is_overall], views[~is_overall]))
            first += len(views)
        return numbers


def _which_views_are_overall(members: Members) -> Bools:
    """Return, for each curve in the order of its number, whether it covers the whole time."""
    if members.periods is None:
        return np.ones(len(members.keys), bool)
    is_overall = np.zeros(len(members.periods.starts), bool)
    if members.overall is None:
        return is_overall
    return np.insert(is_overall, members.periods.segments.starts, True)
