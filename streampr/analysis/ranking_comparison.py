"""`compare` for several rankers on the same queries.

The difference in mean AP is paired by query. Each query's AP is known after one pass over the log,
so no second pass is needed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.differences import (
    INCUMBENT,
    ComparedLog,
    Comparisons,
    Leads,
    level_for_each_challenger,
)
from streampr.analysis.measurement import Measurements
from streampr.analysis.models import Models
from streampr.analysis.queries import QueryMean, require_unweighted
from streampr.curves.intervals import Intervals
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import MemoryBudget
from streampr.engine.scan import Scan
from streampr.engine.shapes import shape_with_groups


def compare_rankings(
    scan: Scan, models: Models, template: Buffered, confidence: float
) -> ComparedLog:
    """Read the log, and compare the rankers on all queries and on the queries of each group."""
    model_count = len(models.names)
    columns, _ = scan.peek(models.columns(scan.query))
    # Each model is counted as if it were one class of a multilabel log.
    shape = shape_with_groups(scan.query, MultilabelPR(model_count, template), columns)
    pr, _ = accumulate(scan, shape.reader, shape.empty, MemoryBudget(limit=scan.query.memory_limit))
    assert isinstance(pr, GroupedPR)
    require_unweighted(pr)
    queries_by_model = [pr._keyed_curves(model) for model in range(model_count)]

    pooled_by_model = []
    for model_rows in pr.total()._leaves():
        pooled = KeyedCurves.of_all_rows(model_rows, model_rows.curve())
        # The rows that a join has skipped are in no query, and so not in the queries' total.
        pooled_by_model.append(replace(pooled, skipped=np.array([pr.skipped])))
    means = [QueryMean.from_queries(pr, queries) for queries in queries_by_model]
    all_rows = _compare_means(models.names, pooled_by_model, means, confidence)
    if not pr._grouping.without_queries.names:
        return ComparedLog(pr=pr, all_rows=all_rows, groups=None)

    grouped_rows = pr._without_queries()
    groups_by_model = [grouped_rows._keyed_curves(model) for model in range(model_count)]
    group_means = [
        QueryMean.from_queries(pr, queries, groups_by_model[INCUMBENT])
        for queries in queries_by_model
    ]
    groups = _compare_means(models.names, groups_by_model, group_means, confidence)
    return ComparedLog(pr=pr, all_rows=all_rows, groups=groups)


def _compare_means(
    names: Sequence[str],
    pooled: Sequence[KeyedCurves],
    means: Sequence[QueryMean],
    confidence: float,
) -> Comparisons:
    """Return the comparisons, given each model's pooled curves and its means over the queries."""
    measurements = [
        Measurements(curves, confidence, mean=mean)
        for curves, mean in zip(pooled, means, strict=True)
    ]
    level = level_for_each_challenger(confidence, len(names))
    all_leads = []
    for challenger in range(1, len(names)):
        lead = means[challenger].average_precision - means[INCUMBENT].average_precision
        interval = means[INCUMBENT].interval_of_lead(means[challenger], level)
        leads = Leads.from_margins(
            model=challenger,
            incumbent=measurements[INCUMBENT],
            challenger=measurements[challenger],
            margins=Intervals(low=interval.low - lead, high=interval.high - lead),
        )
        all_leads.append(leads)
    return Comparisons(names=names, models=measurements, choices=[], leads=all_leads, measure=None)
