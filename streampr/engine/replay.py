"""`replay`, which streams a log into an accumulator, and the two steps that it consists of.

`resolve_query` completes a query after a look at its logs, and `add_logs` counts the rows. The
questions take the same two steps, through `analysis/question.py` and `states.py`.
"""

from contextlib import ExitStack
from typing import Unpack

from streampr.accumulators.base import Accumulator
from streampr.accumulators.origin import NO_ORIGIN
from streampr.accumulators.rolling import RollingPR
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import MemoryBudget
from streampr.engine.consistency import require_scannable
from streampr.engine.earlier_nights import EarlierNights
from streampr.engine.events import joined_to_itself
from streampr.engine.nights import first_night, next_night
from streampr.engine.one_class import narrow_to_one_class
from streampr.engine.query import Query
from streampr.engine.ranges import with_ranges
from streampr.engine.ranking_ids import with_query_in_id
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
        query = resolve_query(Query(Log(source, **options)), stack, saved)
        pr, _counts = add_logs(query, into, MemoryBudget(is_kept=True))
        return pr


def resolve_query(query: Query, stack: ExitStack, saved: Grouping | None = None) -> Query:
    """Return the query with the options filled in that depend on what its logs contain.

    Those are the scores of a single class, the join of a log of events, the id of a ranking, and
    the edges of quantiles.

    Args:
        query: The query as the user gave it.
        stack: Keeps the copy of a pipe, if finding quantiles has to read the pipe.
        saved: The groups of the state that the rows will be added to, whose edges are reused.
    """
    query = narrow_to_one_class(query)
    query = joined_to_itself(query)
    query = with_query_in_id(query)
    return with_ranges(query, stack, saved)


def add_logs(
    query: Query, into: Accumulator | None, budget: MemoryBudget
) -> tuple[Accumulator, ScanCounts]:
    """Add to `into` the rows that it has not yet counted. After an error, it has none of them.

    Returns:
        `into`, or a new accumulator if `into` is None, and what the scan left out or joined.
    """
    require_scannable(query)
    if into is None:
        return first_night(query, budget)
    require_fit(query, into)
    query = query.with_label_rule(into._rule)
    if isinstance(into._curve_template, RollingPR):
        counts = _add_to_rolling_window(query, into, budget)
    else:
        counts = next_night(query, into, budget)
    return into, counts


def _add_to_rolling_window(query: Query, into: Accumulator, budget: MemoryBudget) -> ScanCounts:
    """Add all rows in the order of the log. A rolling window keeps no record of counted files."""
    resumption = Resumption(earlier=EarlierNights(totals=into._totals))
    with scanning(query, resumption, ordered=True) as scan:
        shape = shape_of(scan, into, query.template())
        new_rows, _reader = accumulate(scan, shape.reader, shape.empty, budget)
        into._merge_unchecked(new_rows, NO_ORIGIN)
    return scan.counts
