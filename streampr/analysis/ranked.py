"""The result of `evaluate` for rows that are ranked within queries, and the figures at rank k.

Each query has its own curve, and every figure is a mean over the queries (see `queries.py`). A
*cutoff* is a number k of top rows, as in "precision at 10".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.evaluated import Evaluation, EvaluationRequest, Evaluations
from streampr.analysis.groups import GroupResults, curve_alone
from streampr.analysis.queries import QueryMean
from streampr.analysis.result_tables import Columns, Fields, list_column, record_column
from streampr.curves.intervals import Interval
from streampr.curves.ranks import STANDARD_RECALLS
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_count

_MOST_CUTOFFS = 1000
"""The most values of k in one call. Each k has to be computed, and kept, for every query."""
_LARGEST_CUTOFF = 2**53
"""Precision divides by k as a float64, which holds every whole number up to this one."""


class TopK(NamedTuple):
    """The means, over the queries, of the figures of each query's k highest scores."""

    k: int
    precision: float
    """The relevant items among the top k, out of k."""
    recall: float
    """The relevant items among the top k, out of all the query's relevant items."""
    average_precision: float
    """The AP if nothing below rank k had been retrieved."""


@dataclass(frozen=True)
class RankingEvaluation(Evaluation):
    """The result of `evaluate` with `query`. Every figure is a mean over the queries.

    A query to which nothing is relevant is left out. `average_precision` is the mean AP as well.
    Only `curve`, `roc_auc` and `best_f1` pool the rows of all queries.
    """

    @property
    def mean_average_precision(self) -> float:
        """The mean of the queries' AP, which is known as MAP."""
        return self.average_precision

    @property
    def mean_average_precision_bounds(self) -> Interval:
        """Certain to hold the exact mean, whatever was binned."""
        return self.average_precision_bounds

    @property
    def mean_average_precision_interval(self) -> Interval:
        """The confidence interval for other queries like these. It is NaN for a single query."""
        return self.average_precision_interval

    @property
    def queries(self) -> int:
        """The number of queries in the means."""
        return int(self._rankings.query_mean.member_counts[self._index])

    @property
    def queries_without_positives(self) -> int:
        """The number of queries that are left out, as nothing is relevant to them."""
        return int(self._rankings.query_mean.queries_without_positives[self._index])

    @property
    def at_k(self) -> tuple[TopK, ...]:
        """The figures at each k that was asked for."""
        return self._rankings.at_k.of_group(self._index)

    @property
    def interpolated_precision(self) -> dict[float, float]:
        """For each of the recalls 0, 0.1 and so on to 1, the best precision at that or more."""
        precision = self._rankings.query_mean.interpolated_precision[self._index]
        return dict(zip(STANDARD_RECALLS.tolist(), precision.tolist(), strict=True))

    @property
    def _rankings(self) -> "RankingEvaluations":
        assert isinstance(self._answers, RankingEvaluations)
        return self._answers

    def _facts(self) -> Fields:
        return self.json_fields() | {"confidence": self.confidence}


class FiguresAtK(NamedTuple):
    """The fields of `TopK` as arrays, with the axes (query, k) or, once averaged, (group, k)."""

    ks: Sequence[int]
    precision: Floats
    recall: Floats
    average_precision: Floats

    @staticmethod
    def from_queries(table: CurveTable, ks: Sequence[int]) -> "FiguresAtK":
        """Return the figures of each query, given a table with a curve for each query."""
        # The shape is given, as the lists are empty if there is no k.
        by_k_and_query = (len(ks), len(table))
        recall = np.reshape([table.recall_at_k(k) for k in ks], by_k_and_query).T
        ap = np.reshape([table.average_precision_at_k(k) for k in ks], by_k_and_query).T
        relevant_in_top_k = recall * table.positives[:, None]
        precision = relevant_in_top_k / np.array(ks, np.float64)
        return FiguresAtK(ks=ks, precision=precision, recall=recall, average_precision=ap)

    def averaged(self, mean: QueryMean) -> "FiguresAtK":
        """Return the means of the queries' figures, in each group of a `QueryMean`."""
        return FiguresAtK(
            ks=self.ks,
            precision=mean.column_means_by_group(self.precision),
            recall=mean.column_means_by_group(self.recall),
            average_precision=mean.column_means_by_group(self.average_precision),
        )

    def alone(self, group: int) -> "FiguresAtK":
        """Return the figures of one group, which becomes group 0."""
        return FiguresAtK(
            ks=self.ks,
            precision=self.precision[[group]],
            recall=self.recall[[group]],
            average_precision=self.average_precision[[group]],
        )

    def of_group(self, group: int) -> tuple[TopK, ...]:
        """Return one group's figures at each k, as a user is given them."""
        return tuple(
            TopK(
                k=k,
                precision=self.precision.item(group, place),
                recall=self.recall.item(group, place),
                average_precision=self.average_precision.item(group, place),
            )
            for place, k in enumerate(self.ks)
        )

    def column(self) -> pa.Array:
        """Return a column that has, for each group, a list with a record for each k."""
        group_count = len(self.recall)
        at_k: Columns = {
            "k": np.tile(np.array(self.ks, np.int64), group_count),
            "precision": self.precision.ravel(),
            "recall": self.recall.ravel(),
            "average_precision": self.average_precision.ravel(),
        }
        return list_column(record_column(at_k), Segments.equal(group_count, len(self.ks)))


class RankingEvaluations(Evaluations):
    """The figures of `RankingEvaluation` as columns, for all queries or for each group."""

    def __init__(
        self, curves: KeyedCurves, request: EvaluationRequest, queries: QueryMean, tops: FiguresAtK
    ) -> None:
        """Keep the means over each group's queries. `curves` pools the rows of those queries."""
        super().__init__(curves, request, mean=queries)
        self.query_mean = queries
        self.at_k = tops

    def row(self, index: int) -> RankingEvaluation:
        return RankingEvaluation(**vars(self.measurement(index)))

    def alone(self, index: int) -> "RankingEvaluations":
        return RankingEvaluations(
            curves=curve_alone(self.curves, index),
            request=self.request,
            queries=self.query_mean.alone(index),
            tops=self.at_k.alone(index),
        )

    def columns(self) -> Columns:
        columns = super().columns()
        if self.at_k.ks:
            columns["at_k"] = self.at_k.column()
        group_count = len(self.curves)
        at_recalls: Columns = {
            "recall": np.tile(STANDARD_RECALLS, group_count),
            "precision": self.query_mean.interpolated_precision.ravel(),
        }
        group_segments = Segments.equal(group_count, len(STANDARD_RECALLS))
        columns["interpolated_precision"] = list_column(record_column(at_recalls), group_segments)
        return columns


def evaluate_rankings(pr: GroupedPR, ks: Sequence[int], confidence: float) -> RankingEvaluation:
    """Measure the queries of an accumulator, all together and in each group."""
    request = EvaluationRequest(confidence)
    queries = pr._keyed_curves()
    at_k = FiguresAtK.from_queries(queries.table, ks)

    pooled = KeyedCurves.of_all_rows(pr, pr.curve())
    overall_mean = QueryMean.from_queries(pr, queries)
    result = RankingEvaluations(pooled, request, overall_mean, at_k.averaged(overall_mean)).row(0)
    grouping = pr._grouping.without_queries
    if not grouping.names:
        return result

    groups = pr._without_queries()._keyed_curves()
    group_means = QueryMean.from_queries(pr, queries, groups)
    by_group = RankingEvaluations(groups, request, group_means, at_k.averaged(group_means))
    return replace(result, groups=GroupResults(by_group), grouping=grouping)


def as_cutoffs(given: object) -> list[int]:
    """Return the distinct values of k, ascending, from a number, a list or text such as "5,10".

    >>> as_cutoffs("10, 5"), as_cutoffs(3), as_cutoffs(None)
    ([5, 10], [3], [])
    """
    if given is None:
        return []
    if isinstance(given, str):
        items = given.split(",")
        if not all(item.strip().isdecimal() for item in items):
            raise InputError(f"{shown(given)} is no list of ranks.", "Give one such as 5,10.")
        given = [int(item) for item in items]
    values = np.ravel(np.array(given, object))  # As objects, so that each is checked as it came.
    ks = {as_count(value, "number of top rows", 1, _LARGEST_CUTOFF) for value in values}
    as_count(len(ks), "number of values of k", 0, _MOST_CUTOFFS)  # This refuses too many.
    return sorted(ks)
