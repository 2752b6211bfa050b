"""Replaying a log into an accumulator."""

from contextlib import ExitStack
from typing import Unpack

from streampr.accumulators.base import Accumulator
from streampr.accumulators.origin import NO_ORIGIN
from streampr.accumulators.rolling import RollingPR
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.consistency import require_scannable
from streampr.engine.earlier_nights import EarlierNights
from streampr.engine.events import joined_to_itself
from streampr.engine.nights import first_night, next_night
from streampr.engine.one_class import about_one_class
from streampr.engine.queries import with_query_in_id
from streampr.engine.query import Query
from streampr.engine.ranges import with_ranges
from streampr.engine.scan import Resumption, ScanCounts, scanning
from streampr.engine.shapes import require_fit, shape_of
from streampr.inputs.keys import Grouping
from streampr.options import LogOptions, with_options
from streampr.sources.log import Log


@with_options(LogOptions)
def replay(
    source: object, *, into: Accumulator | None = None, **options: Unpack[LogOptions]
) -> Accumulator:
    """Stream a log's rows into an accumulator, a new exact one by default, and return that.

    With `by` or `every` the accumulator is a `GroupedPR`, and with `class_scores` a `MulticlassPR`
    or a `MultilabelPR`. Past `memory`, an exact one gives way to a `GridPR` from two passes, whose
    AP is still exact, or failing that to a `HistogramPR`.

    Args:
        source: A `Log`, or anything that one is made of. Only the columns that are named are read.
        into: The accumulator to add to. It never changes kind, and skips the files that it has
            already counted. On an `InputError` it is left as it was.
        **options: Any option of `Log`.

    >>> round(replay({"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}).curve().average_precision, 4)
    0.8333
    """
    with ExitStack() as stack:
        saved = into._grouping if isinstance(into, Accumulator) else None
        query = settled(Query(Log(source, **options)), stack, saved)
        return add_logs(query, into, Budget(is_kept=True))[0]


def settled(query: Query, stack: ExitStack, saved: Grouping | None = None) -> Query:
    """Return a query with the columns, the join and the ranges that a look at its logs calls for.

    The `stack` and the `saved` groups are as for `with_ranges`.
    """
    query = about_one_class(query)
    query = joined_to_itself(query)
    query = with_query_in_id(query)
    return with_ranges(query, stack, saved)


def add_logs(
    query: Query, into: Accumulator | None, budget: Budget
) -> tuple[Accumulator, ScanCounts]:
    """Add the rows that `into` has not yet counted, all of them or none. It may be None."""
    require_scannable(query)
    if into is None:
        return first_night(query, budget)
    require_fit(query, into)
    query = query.with_labels_of(into._rule)
    if not isinstance(into._curve_template, RollingPR):
        return into, next_night(query, into, budget)
    resumption = Resumption(earlier=EarlierNights(totals=into._totals))
    with scanning(query, resumption, ordered=True) as scan:
        empty, reader, _ = shape_of(scan, into, query.template())
        into._merge_unchecked(accumulate(scan, reader, empty, budget)[0], NO_ORIGIN)
    return into, scan.counts
