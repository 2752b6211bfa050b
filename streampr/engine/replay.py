"""Replaying a log into an accumulator."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from streampr.accumulators import protocol
from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MulticlassPR
from streampr.accumulators.exact import ExactPR
from streampr.columns.classes import classes_of, columns_for, confirm
from streampr.columns.labels import LabelReader
from streampr.columns.rows import RowReader
from streampr.engine.accumulate import Needs, accumulate
from streampr.engine.query import Query
from streampr.engine.scan import scanning
from streampr.inputs.errors import InputError, shown
from streampr.inputs.labels import Label
from streampr.sources.pieces import Piece


def replay(
    source: object,
    *,
    label: str | int | None = None,
    score: str | int | None = None,
    weight: str | int | None = None,
    into: Accumulator | None = None,
    by: str | int | Sequence[str | int] | None = None,
    time: str | int | None = None,
    every: str | None = None,
    timezone: str | None = None,
    class_scores: Sequence[str | int] | Mapping[Label, str | int] | None = None,
    labels: object = None,
    id: str | int | None = None,
    unlabelled: Literal["skip", "negative"] = "skip",
    where: str | None = None,
    since: object = None,
    until: object = None,
    threads: int | None = None,
    memory: str | float | None = "1GB",
    client: Any = None,
) -> Any:
    """Stream a log's rows into an accumulator, a new exact one by default, and return that.

    `source` is a path, a folder, a glob, a list of them, a `Log`, or any object with
    `__arrow_c_stream__`. Only the named columns are read; a `label` or `score` that is not named
    is the one column with a customary name. On an `InputError`, `into` is left as it was.

    A `GroupedPR` takes its keys from the columns `by`, followed by the start of the period
    (`every="1d"`, in UTC or a named `timezone`) of the column `time`. A `MulticlassPR` takes
    `class_scores` in place of `score`: a column for each class, as a list or a dict by label.

    `where` keeps the rows that pass a condition in SQL, such as `"country = 'DE' and amount > 50"`.
    `since` and `until` keep those whose `time` is from the first and before the second. Each is a
    time, or a duration such as "7d" back from the latest time in the log.

    `labels` is a second source that holds the labels, joined by the column `id` of both. A
    prediction that has none there is skipped, or with `unlabelled="negative"` counted as that.

    The work is shared among `threads`, all cores by default, or the workers of a Dask `client`.
    Without `into`, a state that would pass `memory` gives way to a `GridPR` from two passes,
    whose AP is still exact; or where that cannot be, to a `HistogramPR`, with a warning.

    >>> import pyarrow
    >>> table = pyarrow.table({"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]})
    >>> round(replay(table).curve().average_precision, 4)
    0.8333
    """
    arguments = {name: value for name, value in locals().items() if name != "into"}
    return replayed(Query(**arguments), into, ExactPR(), Needs()).pr


class Replayed(NamedTuple):
    pr: Accumulator
    counts: dict[str, Any]
    """As `Scan.counts`."""


def replayed(query: Query, into: Accumulator | None, template: Buffered, needs: Needs) -> Replayed:
    """Add all of a log's rows to `into`, or none of them; or to a new one made from `template`."""
    known: Sequence[Label] = ()
    if into is not None:
        _require_fit(query, into)
        known = protocol.traits(into).classes
    given = query.class_scores
    scores = [] if given is None else columns_for(given, known)
    with scanning(query, ordered=into is not None and protocol.traits(into).ordered) as scan:
        columns, head = scan.peek(query.columns(scores or query.score))
        empty = _empty(query, scores, into, template, head)
        del head
        reader = RowReader(columns, protocol.traits(empty), query.grouping)
        pr = accumulate(scan, reader, empty, query.bytes if into is None else math.inf, needs)
    if into is not None:
        protocol.absorb(into, pr)
        return Replayed(into, scan.counts)
    if scores and not isinstance(given, Mapping):
        confirm(scores, protocol.classes_met(pr))
    return Replayed(pr, scan.counts)


def _require_fit(query: Query, into: Accumulator) -> None:
    traits = protocol.traits(into) if isinstance(into, Accumulator) else None
    if (
        traits is None
        or traits.timed
        or traits.multilabel
        or (traits.grouping is None) != (query.grouping is None)
        or bool(traits.classes) == (query.class_scores is None)
    ):
        raise InputError(
            f"These columns cannot be replayed into {shown(into)}.",
            "Groups, and only they, take `by=` or `time=`; several classes take `class_scores=`.",
        )
    if traits.ordered and query.client is not None:
        raise InputError("A rolling window cannot be shared by a cluster.")


def _empty(
    query: Query,
    scores: list[str],
    into: Accumulator | None,
    template: Buffered,
    head: Piece | None,
) -> Accumulator:
    pr: Accumulator = template
    if into is not None:
        pr = protocol.empty_like(into)
        pr = protocol.settings(pr)["template"] if query.grouping else pr
    elif isinstance(query.class_scores, Mapping):
        pr = MulticlassPR(list(query.class_scores), template)
    elif scores:
        seen = LabelReader(protocol.traits(template).rule).distinct(head) if head else []
        pr = MulticlassPR(classes_of(scores, seen), template)
    return protocol.grouped(pr, query.grouping.names) if query.grouping else pr
