"""Several rankers on the same queries. The difference in mean AP is paired by query."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.differences import Comparisons, Leads, level_of_each
from streampr.analysis.measurement import Measurements
from streampr.analysis.models import Models
from streampr.analysis.queries import QueryMean, require_unweighted
from streampr.curves.intervals import Intervals
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.scan import Scan
from streampr.engine.shapes import with_groups


def compare_rankings(
    scan: Scan, models: Models, template: Buffered, confidence: float
) -> tuple[Accumulator, list[Comparisons]]:
    """Return the rows of all rankers, and the comparisons of all queries and of any groups."""
    query = scan.query
    count = len(models.names)
    columns, _ = scan.peek(models.columns(query))
    empty, reader, _ = with_groups(query, MultilabelPR(count, template), columns)
    pr, _ = accumulate(scan, reader, empty, Budget(limit=query.bytes))
    assert isinstance(pr, GroupedPR)
    require_unweighted(pr)

    queries = [pr._keyed_curves(model) for model in range(count)]
    pooled = [
        replace(KeyedCurves.of_all_rows(leaf, leaf.curve()), skipped=np.array([pr.skipped]))
        for leaf in pr.total()._leaves()
    ]
    means = [QueryMean.from_queries(pr, of_model) for of_model in queries]
    comparisons = [_compared(models.names, pooled, means, confidence)]
    if pr._grouping.without_queries.names:
        by_group = pr._without_queries()
        groups = [by_group._keyed_curves(model) for model in range(count)]
        means = [QueryMean.from_queries(pr, of_model, groups[0]) for of_model in queries]
        comparisons.append(_compared(models.names, groups, means, confidence))
    return pr, comparisons


def _compared(
    names: Sequence[str],
    pooled: Sequence[KeyedCurves],
    means: Sequence[QueryMean],
    confidence: float,
) -> Comparisons:
    models = [
        Measurements(curves, confidence, mean=mean)
        for curves, mean in zip(pooled, means, strict=True)
    ]
    leads = []
    for model, mean in enumerate(means[1:], 1):
        low, high = means[0].interval_of_lead(mean, level_of_each(confidence, len(names)))
        lead = mean.average_precision - means[0].average_precision
        margins = Intervals(low - lead, high - lead)
        leads.append(Leads.in_ap(model, models[0], models[model], margins))
    return Comparisons(names, models, choices=[], leads=leads, measure=None)
