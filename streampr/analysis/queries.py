"""The mean AP of rankings (MAP), and its interval, for which the queries are the sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.means import Mean
from streampr.curves.buckets import student_t
from streampr.curves.days import can_show_scatter
from streampr.curves.intervals import Intervals, z_score
from streampr.curves.point import share_of
from streampr.curves.ranks import interpolated_precision
from streampr.curves.segments import weighted_counts
from streampr.engine.consistency import weights_in_a_ranking
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.days import DAY_BUCKETS, NO_DAY
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, parts_of

_UNSEEN_QUERY = 0.5
"""Each limit is taken as if so many more queries had an extreme figure. A few queries that all
score alike then give no interval of zero width."""


def queries_of(pr: Accumulator) -> GroupedPR | None:
    """Return the accumulator if its rows are ranked within queries, and otherwise None."""
    if not (isinstance(pr, GroupedPR) and pr._grouping.has_queries):
        return None
    if pr.classes:
        cause = "A ranking has one score for each row, and the state has several classes."
        raise InputError(cause, "Name one class with `pos_label=`.")
    require_unweighted(pr)
    return pr


def require_unweighted(pr: Accumulator) -> None:
    if pr._is_weighted or pr._design.is_down_sampled:
        raise weights_in_a_ranking()


def _repeats_among(queries: KeyedCurves, grouping: Grouping) -> int:
    """Return how many more rankings there are than distinct queries."""
    if not grouping.without_queries.names:
        return 0
    place = len(grouping.by) - 1
    distinct = {parts_of(key)[place] for key in queries.keys}
    return len(queries) - len(distinct)


class Clusters(NamedTuple):
    """The buckets that tie queries together. Each is None if the rows have no such column."""

    units: Indices | None
    days: Indices | None

    def take(self, queries: Indices) -> "Clusters":
        return Clusters._make(None if buckets is None else buckets[queries] for buckets in self)


@dataclass(frozen=True, eq=False)
class QueryMean(Mean):
    clusters: Clusters
    precisions: Floats
    """Each query's interpolated precision, in a column for each of the standard recalls."""
    repeated_queries: int = 0
    """In a mean of all rows, how often a query counts again because it is in a further group."""

    @staticmethod
    def of(pr: GroupedPR, queries: KeyedCurves, groups: KeyedCurves | None = None) -> "QueryMean":
        """Take the curves of an accumulator's queries, and any groups that they are averaged in."""
        owners = np.zeros(len(queries), np.intp)
        if groups is not None:
            group_keys = map(pr._grouping.key_without_query, queries.keys)
            owners = np.fromiter(
                map(groups.index_by_key.__getitem__, group_keys), np.intp, len(queries)
            )
        table = queries.table
        units = None if table.units is None else table.units.commonest_buckets
        return QueryMean(
            count=1 if groups is None else len(groups),
            owners=owners,
            values=table.average_precision,
            bounds=table.average_precision_bounds,
            clusters=Clusters(units, pr._first_days()),
            precisions=interpolated_precision(table.steps),
            repeated_queries=_repeats_among(queries, pr._grouping) if groups is None else 0,
        )

    def alone(self, owner: int) -> "QueryMean":
        queries = np.flatnonzero(self.owners == owner)
        return QueryMean(
            count=1,
            owners=np.zeros(len(queries), np.intp),
            values=self.values[queries],
            bounds=Intervals(self.bounds.low[queries], self.bounds.high[queries]),
            clusters=self.clusters.take(queries),
            precisions=self.precisions[queries],
            repeated_queries=self.repeated_queries,
        )

    @cached_property
    def interpolated_precision(self) -> Floats:
        return self.means_of(self.precisions)

    def means_of(self, figures: Floats) -> Floats:
        """Take figures in a row for each query, and return their means in a row for each owner."""
        means = [self.mean_of(column) for column in figures.T]
        return np.reshape(means, (figures.shape[1], self.count)).T

    @property
    def without_positives(self) -> Indices:
        """The number of each owner's queries that are left out, as nothing is relevant to them."""
        return np.bincount(self.owners, minlength=self.count) - self.sizes

    @cached_property
    def allows_for_days(self) -> Bools:
        if self.clusters.days is None:
            return np.zeros(self.count, bool)
        is_dated = self.is_used & (self.clusters.days != NO_DAY)
        cells = self.owners[is_dated] * DAY_BUCKETS + self.clusters.days[is_dated]
        by_day = np.bincount(cells, minlength=self.count * DAY_BUCKETS).reshape(-1, DAY_BUCKETS)
        return can_show_scatter(by_day.astype(np.float64), self.sizes.astype(np.float64))

    def interval(self, confidence: float) -> Intervals:
        return self._interval(confidence, lowest=np.zeros(self.count), highest=np.ones(self.count))

    def interval_of_lead(self, other: "QueryMean", confidence: float) -> Intervals:
        """Return the paired interval of another model's lead on the same queries.

        An unseen query has the largest lead that was seen, either way. Where the models tie on
        every query, nothing shows how far they may differ, and it has a lead of 1.
        """
        leads = replace(self, values=other.values - self.values)
        largest = np.zeros(self.count)
        np.fmax.at(largest, self.owners, np.abs(leads.values))
        largest[largest == 0] = 1
        return leads._interval(confidence, lowest=-largest, highest=largest)

    def _interval(self, confidence: float, lowest: Floats, highest: Floats) -> Intervals:
        """Return Student's interval for each mean, given the extremes of an unseen query.

        It takes two queries.
        """
        z = z_score(confidence)
        mean = self.average_precision
        queries = np.where(self.sizes > 1, self.sizes, np.nan)
        deviations = self.values - mean[self.owners]
        squares = self.sum_of(deviations**2)
        t = student_t(z, queries - 1) * np.sqrt(self._design_effects(deviations, z))

        def limit(unseen: Floats, side: float) -> Floats:
            total = queries + _UNSEEN_QUERY
            centre = mean + (unseen - mean) * _UNSEEN_QUERY / total
            all_squares = squares + (unseen - mean) ** 2 * queries * _UNSEEN_QUERY / total
            end: Floats = centre + side * t * np.sqrt(all_squares / (total - 1) / total)
            return end

        return Intervals(
            low=limit(lowest, -1).clip(np.floor(lowest), mean),
            high=limit(highest, 1).clip(mean, 1),
        )

    def _design_effects(self, deviations: Floats, z: float) -> Floats:
        """Return how many queries count as one: the larger of the effects of units and of days."""
        effects = np.ones(self.count)
        if self.clusters.units is not None:
            effects = self._effects_of(self.clusters.units, self.is_used, deviations, z)
        if self.clusters.days is not None:
            is_dated = self.is_used & (self.clusters.days != NO_DAY)
            of_days = self._effects_of(self.clusters.days, is_dated, deviations, z)
            effects = np.where(self.allows_for_days, np.maximum(effects, of_days), effects)
        return effects

    def _effects_of(self, buckets: Indices, is_used: Bools, deviations: Floats, z: float) -> Floats:
        """Return the variance between buckets over that of independent queries.

        As for days of rows, Student's t applies only to what the buckets add.
        """
        owners = self.owners[is_used]
        deviations = deviations[is_used]
        cells, places = np.unique(owners * DAY_BUCKETS + buckets[is_used], return_inverse=True)
        cell_owners = cells // DAY_BUCKETS
        bucket_counts = np.bincount(cell_owners, minlength=self.count)
        degrees_of_freedom = np.maximum(bucket_counts - 1, 1)

        by_bucket = weighted_counts(places, deviations, len(cells))
        between = weighted_counts(cell_owners, by_bucket**2, self.count)
        between *= bucket_counts / degrees_of_freedom
        ratios = share_of(between, weighted_counts(owners, deviations**2, self.count))
        widening = np.square(student_t(z, degrees_of_freedom) / z)
        effects: Floats = 1 + np.fmax(ratios - 1, 0) * widening
        return effects
