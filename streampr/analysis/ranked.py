"""The result of `evaluate` for rows that are ranked within queries."""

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
from streampr.analysis.result_tables import Columns, Fields, lists, records
from streampr.curves.intervals import Interval
from streampr.curves.ranks import STANDARD_RECALLS
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_count

_MOST_CUTOFFS = 1000


class TopK(NamedTuple):
    """The means, over the queries, of the figures of each query's k highest scores."""

    k: int
    precision: float
    """The relevant items among those, out of k."""
    recall: float
    """The same, out of all the query's relevant items."""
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
        """For other queries like these. It is NaN for a single query."""
        return self.average_precision_interval

    @property
    def queries(self) -> int:
        """The number of queries in the means."""
        return int(self._rankings.queries.sizes[self._index])

    @property
    def queries_without_positives(self) -> int:
        """The number of those that are left out."""
        return int(self._rankings.queries.without_positives[self._index])

    @property
    def at_k(self) -> tuple[TopK, ...]:
        """One for each k that was asked for."""
        tops = self._rankings.tops
        figures = (tops.precision, tops.recall, tops.average_precision)
        by_k = zip(tops.ks, *(figure[self._index].tolist() for figure in figures), strict=True)
        return tuple(map(TopK._make, by_k))

    @property
    def interpolated_precision(self) -> dict[float, float]:
        """For each of the recalls 0, 0.1 and so on to 1, the best precision at that or more."""
        precision = self._rankings.queries.interpolated_precision[self._index]
        return dict(zip(STANDARD_RECALLS.tolist(), precision.tolist(), strict=True))

    @property
    def _rankings(self) -> "RankingEvaluations":
        assert isinstance(self._answers, RankingEvaluations)
        return self._answers

    def _facts(self) -> Fields:
        return self.curve_keys() | {"confidence": self.confidence}


class Tops(NamedTuple):
    """Figures in a row for each query or each group, and in a column for each k."""

    ks: Sequence[int]
    precision: Floats
    recall: Floats
    average_precision: Floats

    @staticmethod
    def of_queries(table: CurveTable, ks: Sequence[int]) -> "Tops":
        shape = len(ks), len(table)
        recall = np.reshape([table.recall_at_k(k) for k in ks], shape).T
        average_precision = np.reshape([table.average_precision_at_k(k) for k in ks], shape).T
        return Tops(
            ks=ks,
            precision=recall * table.positives[:, None] / np.array(ks, np.float64),
            recall=recall,
            average_precision=average_precision,
        )

    def averaged(self, queries: QueryMean) -> "Tops":
        return Tops(self.ks, *map(queries.means_of, self[1:]))

    def alone(self, group: int) -> "Tops":
        return Tops(self.ks, *(figures[[group]] for figures in self[1:]))

    def column(self) -> pa.Array:
        count = len(self.recall)
        at_k: Columns = {
            "k": np.tile(np.array(self.ks, np.int64), count),
            "precision": self.precision.ravel(),
            "recall": self.recall.ravel(),
            "average_precision": self.average_precision.ravel(),
        }
        return lists(records(at_k), Segments.equal(count, len(self.ks)))


class RankingEvaluations(Evaluations):
    def __init__(
        self, curves: KeyedCurves, request: EvaluationRequest, queries: QueryMean, tops: Tops
    ) -> None:
        super().__init__(curves, request, queries)
        self.queries = queries
        self.tops = tops

    def row(self, index: int) -> RankingEvaluation:
        return RankingEvaluation(**vars(self.measurement(index)))

    def alone(self, index: int) -> "RankingEvaluations":
        curves = curve_alone(self.curves, index)
        return RankingEvaluations(
            curves, self.request, self.queries.alone(index), self.tops.alone(index)
        )

    def columns(self) -> Columns:
        columns = super().columns()
        if self.tops.ks:
            columns["at_k"] = self.tops.column()
        at_recalls: Columns = {
            "recall": np.tile(STANDARD_RECALLS, len(self.curves)),
            "precision": self.queries.interpolated_precision.ravel(),
        }
        segments = Segments.equal(len(self.curves), len(STANDARD_RECALLS))
        return columns | {"interpolated_precision": lists(records(at_recalls), segments)}


def evaluate_rankings(pr: GroupedPR, ks: Sequence[int], confidence: float) -> RankingEvaluation:
    """Measure the queries of an accumulator, all together and in each group."""
    queries = pr._keyed_curves()
    tops = Tops.of_queries(queries.table, ks)

    def measured(curves: KeyedCurves, mean: QueryMean) -> RankingEvaluations:
        return RankingEvaluations(curves, EvaluationRequest(confidence), mean, tops.averaged(mean))

    pooled = KeyedCurves.of_all_rows(pr, pr.curve())
    result = measured(pooled, QueryMean.of(pr, queries)).row(0)
    grouping = pr._grouping.without_queries
    if not grouping.names:
        return result
    groups = pr._without_queries()._keyed_curves()
    by_group = measured(groups, QueryMean.of(pr, queries, groups))
    return replace(result, groups=GroupResults(by_group), grouping=grouping)


def as_cutoffs(given: object) -> list[int]:
    """Return the distinct values of k, ascending, from one, several or text such as "5,10".

    >>> as_cutoffs("10, 5"), as_cutoffs(3), as_cutoffs(None)
    ([5, 10], [3], [])
    """
    if given is None:
        return []
    if isinstance(given, str):
        items = given.split(",")
        if not all(item.strip().isdecimal() for item in items):
            raise InputError(f"{shown(given)} is no list of ranks.", "Give one such as 5,10.")
        given = list(map(int, items))
    ks = {as_count(k, "number of top rows", 1, 2**53) for k in np.ravel(np.array(given, object))}
    as_count(len(ks), "number of values of k", 0, _MOST_CUTOFFS)
    return sorted(ks)
