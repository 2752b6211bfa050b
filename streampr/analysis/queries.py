"""The mean AP of rankings (MAP), and its interval, for which the queries are the sample.

With `query=`, rows are ranked within each query, so each query has a curve and an AP. The
accumulator is a `GroupedPR` whose keys include the query. `evaluate`, `check` and `compare` average
its curves with a `QueryMean`. A query here is a search, and not the `Query` of `engine/`.
"""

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
from streampr.engine.consistency import weights_in_a_ranking_error
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.days import DAY_BUCKETS, NO_DAY
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, parts_of

_UNSEEN_QUERY_WEIGHT = 0.5
"""Each limit is taken as if so many more queries had an extreme figure.

A few queries that all score alike then give no interval of zero width. A larger weight would widen
the intervals of few queries further.
"""


def as_rankings(pr: Accumulator) -> GroupedPR | None:
    """Return the accumulator if its rows are ranked within queries, and otherwise None.

    Raise if its rankings cannot be measured, because they have several classes or weights.
    """
    if not (isinstance(pr, GroupedPR) and pr._grouping.has_queries):
        return None
    if pr.classes:
        cause = "A ranking has one score for each row, and the state has several classes."
        raise InputError(cause, "Name one class with `pos_label=`.")
    require_unweighted(pr)
    return pr


def require_unweighted(pr: Accumulator) -> None:
    """Raise if the rows of some rankings have weights, or down-sampled negatives."""
    if pr._is_weighted or pr._design.is_down_sampled:
        raise weights_in_a_ranking_error()


class _ClusterBuckets(NamedTuple):
    """The buckets that tie queries together. Each is None if the rows have no such column."""

    units: Indices | None
    """For each query, the bucket of units that has most of its rows."""
    days: Indices | None
    """For each query, its lowest bucket of days, or `NO_DAY`."""

    def take(self, queries: Indices) -> "_ClusterBuckets":
        """Return the buckets of only some queries."""
        return _ClusterBuckets(
            units=None if self.units is None else self.units[queries],
            days=None if self.days is None else self.days[queries],
        )


@dataclass(frozen=True, eq=False)
class QueryMean(Mean):
    """The mean AP of each group's queries. The members are the queries."""

    buckets: _ClusterBuckets
    query_precisions: Floats
    """The interpolated precision, with the axes (query, standard recall)."""
    repeated_queries: int = 0
    """In a mean of all rows, how often a query counts again because it is in a further group."""

    @staticmethod
    def from_queries(
        pr: GroupedPR, queries: KeyedCurves, groups: KeyedCurves | None = None
    ) -> "QueryMean":
        """Return the mean of all queries, or the mean in each of some groups.

        Args:
            pr: The accumulator of the rankings.
            queries: The curve of each key of `pr`, as `pr._keyed_curves` returns them.
            groups: The curves of the groups, of which only the keys and their order are used.
        """
        if groups is None:
            group_count = 1
            group_of_query = np.zeros(len(queries), np.intp)
            repeated_queries = _count_repeated_queries(queries, pr._grouping)
        else:
            group_count = len(groups)
            group_keys = map(pr._grouping.key_without_query, queries.keys)
            group_numbers = map(groups.index_by_key.__getitem__, group_keys)
            group_of_query = np.fromiter(group_numbers, np.intp, len(queries))
            repeated_queries = 0
        table = queries.table
        unit_buckets = None if table.units is None else table.units.commonest_buckets
        return QueryMean(
            group_count=group_count,
            group_of_member=group_of_query,
            member_ap=table.average_precision,
            member_ap_bounds=table.average_precision_bounds,
            buckets=_ClusterBuckets(units=unit_buckets, days=pr._first_days()),
            query_precisions=interpolated_precision(table.steps),
            repeated_queries=repeated_queries,
        )

    def alone(self, group: int) -> "QueryMean":
        queries = np.flatnonzero(self.group_of_member == group)
        bounds = self.member_ap_bounds
        return QueryMean(
            group_count=1,
            group_of_member=np.zeros(len(queries), np.intp),
            member_ap=self.member_ap[queries],
            member_ap_bounds=Intervals(bounds.low[queries], bounds.high[queries]),
            buckets=self.buckets.take(queries),
            query_precisions=self.query_precisions[queries],
            repeated_queries=self.repeated_queries,
        )

    @cached_property
    def interpolated_precision(self) -> Floats:
        """The mean of the queries' interpolated precision, with the axes (group, recall)."""
        return self.column_means_by_group(self.query_precisions)

    def column_means_by_group(self, figures: Floats) -> Floats:
        """Return the means of an array with the axes (query, column), as (group, column)."""
        column_count = figures.shape[1]
        means = [self.mean_by_group(column) for column in figures.T]
        # The shape is given, as the list is empty if there are no columns.
        return np.reshape(means, (column_count, self.group_count)).T

    @property
    def queries_without_positives(self) -> Indices:
        """The number of each group's queries that are left out, as nothing is relevant to them."""
        all_queries = np.bincount(self.group_of_member, minlength=self.group_count)
        return all_queries - self.member_counts

    @cached_property
    def allows_for_days(self) -> Bools:
        """Which groups have enough queries, on enough days, to show the scatter between days."""
        days = self.buckets.days
        if days is None:
            return np.zeros(self.group_count, bool)
        is_dated = self.has_ap & (days != NO_DAY)
        group_and_day = self.group_of_member[is_dated] * DAY_BUCKETS + days[is_dated]
        query_counts = np.bincount(group_and_day, minlength=self.group_count * DAY_BUCKETS)
        by_group_and_day = query_counts.reshape(-1, DAY_BUCKETS).astype(np.float64)
        return can_show_scatter(by_group_and_day, self.member_counts.astype(np.float64))

    def interval(self, confidence: float) -> Intervals:
        """Return each group's interval, for which an unseen query has an AP of 0 or of 1."""
        return self._t_interval(
            confidence,
            lowest_unseen=np.zeros(self.group_count),
            highest_unseen=np.ones(self.group_count),
        )

    def interval_of_lead(self, challenger: "QueryMean", confidence: float) -> Intervals:
        """Return the paired interval of a challenger's mean AP minus this one, on the same queries.

        An unseen query has the largest lead that was seen, either way. Where the models tie on
        every query, nothing shows how far they may differ, and an unseen query has a lead of 1.
        """
        leads = challenger.member_ap - self.member_ap
        largest_lead = np.zeros(self.group_count)
        np.fmax.at(largest_lead, self.group_of_member, np.abs(leads))
        largest_lead[largest_lead == 0] = 1
        # A paired interval is the plain interval of the queries' leads, in place of their APs.
        mean_lead = replace(self, member_ap=leads)
        return mean_lead._t_interval(
            confidence, lowest_unseen=-largest_lead, highest_unseen=largest_lead
        )

    def _t_interval(
        self, confidence: float, lowest_unseen: Floats, highest_unseen: Floats
    ) -> Intervals:
        """Return Student's interval of each group's mean, or NaN with fewer than two queries.

        Each limit is mean ± t sqrt(design effect) s / sqrt(n). For the lower limit, the mean, s and
        n include a further query of the weight `_UNSEEN_QUERY_WEIGHT` at `lowest_unseen`. For the
        upper limit, that query is at `highest_unseen`.
        """
        z = z_score(confidence)
        mean = self.average_precision
        query_count = np.where(self.member_counts > 1, self.member_counts, np.nan)
        deviations = self.member_ap - mean[self.group_of_member]
        sum_of_squares = self.sum_by_group(deviations**2)
        design_effects = self._design_effects(deviations, z)
        multiplier = student_t(z, query_count - 1) * np.sqrt(design_effects)

        def mean_and_margin_with(unseen: Floats) -> tuple[Floats, Floats]:
            """Add the unseen query, by the formula that merges two means and sums of squares."""
            total_weight = query_count + _UNSEEN_QUERY_WEIGHT
            distance = unseen - mean
            new_mean = mean + distance * _UNSEEN_QUERY_WEIGHT / total_weight
            added_squares = distance**2 * query_count * _UNSEEN_QUERY_WEIGHT / total_weight
            variance = (sum_of_squares + added_squares) / (total_weight - 1)
            return new_mean, multiplier * np.sqrt(variance / total_weight)

        low_mean, low_margin = mean_and_margin_with(lowest_unseen)
        high_mean, high_margin = mean_and_margin_with(highest_unseen)
        least_possible = np.floor(lowest_unseen)  # It is 0 for an AP, and -1 for a lead.
        return Intervals(
            low=(low_mean - low_margin).clip(least_possible, mean),
            high=(high_mean + high_margin).clip(mean, 1),
        )

    def _design_effects(self, deviations: Floats, z: float) -> Floats:
        """Return how many queries count as one: the larger of the effects of units and of days."""
        units = self.buckets.units
        days = self.buckets.days
        effects = np.ones(self.group_count)
        if units is not None:
            effects = self._design_effects_of_buckets(units, self.has_ap, deviations, z)
        if days is not None:
            is_dated = self.has_ap & (days != NO_DAY)
            day_effects = self._design_effects_of_buckets(days, is_dated, deviations, z)
            effects = np.where(self.allows_for_days, np.maximum(effects, day_effects), effects)
        return effects

    def _design_effects_of_buckets(
        self, buckets: Indices, is_counted: Bools, deviations: Floats, z: float
    ) -> Floats:
        """Return each group's design effect, for queries that are tied together in buckets.

        The arrays have an entry for each query, and `deviations` are from the group's mean. With b
        buckets, the cluster-robust variance is b / (b - 1) times the sum of the buckets' squared
        totals. If r is its ratio to the sum of the squared deviations, the effect is

            1 + max(r - 1, 0) (t / z)²

        So, as for days of rows, Student's t applies only to what the buckets add.
        """
        groups = self.group_of_member[is_counted]
        deviations = deviations[is_counted]
        # A cell is one bucket of one group. Units have no more buckets than days have.
        cell_numbers = groups * DAY_BUCKETS + buckets[is_counted]
        cells, cell_of_query = np.unique(cell_numbers, return_inverse=True)
        group_of_cell = cells // DAY_BUCKETS
        bucket_counts = np.bincount(group_of_cell, minlength=self.group_count)
        degrees_of_freedom = np.maximum(bucket_counts - 1, 1)

        cell_totals = weighted_counts(cell_of_query, deviations, len(cells))
        clustered_variance = weighted_counts(group_of_cell, cell_totals**2, self.group_count)
        clustered_variance *= bucket_counts / degrees_of_freedom
        independent_variance = weighted_counts(groups, deviations**2, self.group_count)
        ratios = share_of(clustered_variance, independent_variance)
        widening = np.square(student_t(z, degrees_of_freedom) / z)
        effects: Floats = 1 + np.fmax(ratios - 1, 0) * widening
        return effects


def _count_repeated_queries(queries: KeyedCurves, grouping: Grouping) -> int:
    """Return how many more rankings there are than distinct queries.

    A query that has rows in several groups or periods is a ranking in each of them.
    """
    if not grouping.without_queries.names:
        return 0
    place_in_key = len(grouping.by) - 1  # The column of queries is the last of `by`.
    distinct = {parts_of(key)[place_in_key] for key in queries.keys}
    return len(queries) - len(distinct)
