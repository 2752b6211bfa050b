"""Replaying a log into an accumulator."""

import math
from dataclasses import replace
from itertools import cycle
from typing import Any, Unpack

from streampr.accumulators.base import Accumulator
from streampr.accumulators.origin import Origin
from streampr.columns.classes import confirm
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.events import joined_to_itself
from streampr.engine.query import Query
from streampr.engine.resume import Resume
from streampr.engine.scan import ScanCounts, scanning
from streampr.engine.shapes import require_fit, shape_of
from streampr.inputs.errors import listed
from streampr.notes import note
from streampr.options import LogOptions, with_options
from streampr.sources.log import Log


@with_options(LogOptions)
def replay(
    source: object, *, into: Accumulator | None = None, **options: Unpack[LogOptions]
) -> Any:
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
    return add_logs(joined_to_itself(Query(Log(source, **options))), into, Budget(is_kept=True))[0]


def add_logs(
    query: Query, into: Accumulator | None, budget: Budget
) -> tuple[Accumulator, ScanCounts]:
    """Add the rows that `into` has not yet counted, all of them or none. It may be None."""
    query.require_consistent()
    if into is not None:
        require_fit(query, into)
        query = query.with_labels_of(into.rule)
    is_ordered = into is not None and into.traits.ordered
    resume = Resume(query, Origin() if into is None or is_ordered else into.origin)
    pr, counts, files = None, ScanCounts(), None
    while files is None and resume.partitions:
        resumption = resume.resumption._replace(has_rows=into is not None and into.rows > 0)
        if into is not None:
            resumption = resumption._replace(history=into.origin)
        with scanning(query.but(resume.partitions), resumption, ordered=is_ordered) as scan:
            empty, reader, guessed = shape_of(scan, into, query.template(budget.cuts))
            reader.has_met_positives = into is not None and into.totals.positive_rows > 0
            reader.sought = scan.resumption.sought
            limit = query.bytes if into is None else math.inf
            pr, reader = accumulate(scan, reader, empty, replace(budget, limit=limit))
        counts, files = scan.counts, resume.new_files(scan, reader.signers)
    if resume.skipped:
        note(f"Skipped as already counted: {listed(sorted(resume.skipped))}.")
        counts = replace(counts, already_counted=len(resume.skipped))
    if into is None:
        assert pr is not None
        leaves = zip(cycle(pr.traits.classes), pr.leaves() if guessed else ())
        confirm(guessed, list({label for label, leaf in leaves if leaf.totals.positive_rows}))
        pr.origin = resume.origin(pr.origin, files or ())
        return pr, counts
    if pr is None or files is None:
        into.origin = resume.origin(Origin(), ())
        counts = ScanCounts(already_counted=len(resume.skipped))
    else:
        origin = resume.origin(pr.origin, files)
        if into.has_labelling or pr.has_labelling:
            trial = into.copy()
            trial.absorb(pr, origin)
            trial.require_usable_labels()
        into.absorb(pr, Origin() if is_ordered else origin)
    return into, counts
