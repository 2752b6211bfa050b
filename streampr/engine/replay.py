"""Replaying a log into an accumulator."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, Literal

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.exact import ExactPR
from streampr.columns.classes import confirm
from streampr.engine.accumulate import Needs, accumulate
from streampr.engine.query import Query
from streampr.engine.scan import Reading, scanning
from streampr.engine.shapes import require_fit, shape_of
from streampr.inputs.errors import InputError
from streampr.inputs.labels import Label


def replay(
    source: object,
    *,
    label: str | int | Sequence[str | int] | None = None,
    score: str | int | None = None,
    weight: str | int | None = None,
    units: str | int | None = None,
    amounts: str | int | None = None,
    into: Accumulator | None = None,
    by: str | int | Sequence[str | int] | None = None,
    time: str | int | None = None,
    every: str | None = None,
    timezone: str | None = None,
    class_scores: str | Sequence[str | int] | Mapping[Label, str | int] | None = None,
    multilabel: bool = False,
    lower_is_positive: bool = False,
    labels: object = None,
    id: str | int | Sequence[str | int] | None = None,
    by_position: bool = False,
    unlabelled: Literal["skip", "negative"] | None = None,
    positives: object = None,
    label_time: str | int | None = None,
    maturity: object = None,
    as_of: object = None,
    where: str | None = None,
    since: object = None,
    until: object = None,
    threads: int | None = None,
    memory: str | float | None = "1GB",
    client: Any = None,
) -> Any:
    """Stream a log's rows into an accumulator, a new exact one by default, and return that.

    On an `InputError`, `into` is left as it was.

    Args:
        source: A path, a URI, a folder, a glob, a Delta table, a data frame of pandas, Polars or
            Spark, a dict of columns, a pyarrow `Dataset` or `Scanner`, an Arrow stream, an iterable
            of those, or a `Log`. Only the columns that are named are read.
        label: The column of labels; by default the one with a customary name. With `class_scores`,
            it may be a column of lists of tags, or a list of columns of 0s and 1s.
        score: The column of scores; by default the one with a customary name.
        weight: The column of the rows' weights.
        units: The column that says which rows hang together, such as their user. Confidence
            intervals then take its values as the sample.
        amounts: The column of what each row is worth, apart from its weight.
        into: The accumulator to add to. It never changes kind, whatever `memory` is.
        by: The column or columns whose values are the keys of a `GroupedPR`.
        time: The column of times, for `every`, `maturity`, `since` and `until`.
        every: A period such as "1d". The start of each row's period is the last part of its key.
        timezone: The zone of the periods, and of times that name none. The default is UTC.
        class_scores: In place of `score`, a column for each class, as a list or a dict by label,
            or one column of lists. The result is a `MulticlassPR` or a `MultilabelPR`.
        multilabel: Whether a label such as "cat|dog" is a list of tags.
        lower_is_positive: Whether a lower score means that a row is more likely positive.
        labels: A second source that holds the labels.
        id: The column that joins the two sources, or "A=B" if their names for it differ.
        by_position: Whether the labels are in the order of the predictions, in place of an id.
        unlabelled: Whether a prediction that has no label there is skipped, or is a negative.
        positives: In place of `labels`, a source that lists the ids of the positives alone.
        label_time: The column that says when each label came, in the log that holds the labels.
        maturity: How long labels take to come, such as "30d". Younger rows are left out.
        as_of: The moment to replay: later rows and labels are unknown. The default is the latest
            time in the logs.
        where: A condition in SQL that rows must pass, such as "country = 'DE' and amount > 50".
        since: The first time to read: a time, or a duration such as "7d" before the log's latest.
        until: The time before which to stop, given in the same way.
        threads: How many threads share the work. The default is all cores.
        memory: The most that an exact state may take. Past that it gives way to a `GridPR` from
            two passes, whose AP is still exact, or failing that to a `HistogramPR`, with a warning.
        client: A Dask client whose workers share the work.

    >>> import pyarrow
    >>> table = pyarrow.table({"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]})
    >>> round(replay(table).curve().average_precision, 4)
    0.8333
    """
    query = Query.of(locals())
    if lower_is_positive and into is not None and not into.traits.rule.lower_is_positive:
        raise InputError(
            "For lower scores to be positive, build `into` with lower_is_positive=True."
        )
    return replayed(query, into, ExactPR(lower_is_positive=lower_is_positive), Needs())[0]


def replayed(
    query: Query, into: Accumulator | None, template: Buffered, needs: Needs
) -> tuple[Accumulator, Reading]:
    """Add all of a log's rows to `into`, or none of them; or to a new one made from `template`."""
    if into is not None:
        require_fit(query, into)
    with scanning(query, ordered=into is not None and into.traits.ordered) as scan:
        empty, reader, guessed = shape_of(scan, into, template)
        reader.has_met_positives = into is not None and into.totals.positive_rows > 0
        pr = accumulate(scan, reader, empty, query.bytes if into is None else math.inf, needs)
    if into is not None:
        into.absorb(pr)
        return into, scan.reading
    leaves = zip(cycle(pr.traits.classes), pr.leaves() if guessed else ())
    confirm(guessed, list({label for label, leaf in leaves if leaf.totals.positive_rows}))
    return pr, scan.reading
