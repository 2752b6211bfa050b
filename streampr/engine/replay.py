"""The public way to read a log. It loads pyarrow only when called."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from streampr.accumulators.base import Accumulator
from streampr.inputs.labels import Label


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
    from streampr.columns.keys import Grouping
    from streampr.engine.folding import Means, Selection, fold
    from streampr.engine.join import Join

    grouping, join = Grouping.of(by, time, every, timezone), Join.of(labels, id, unlabelled)
    selection = Selection(label, score, weight, grouping, class_scores, join)
    return fold(source, selection, Means(threads, memory, client), into)
