"""The public way to read a log. It loads pyarrow only when called."""

from typing import Any

from streampr.accumulators.base import Accumulator
from streampr.accumulators.exact import ExactPR


def replay(
    source: object,
    *,
    label: str | int | None = None,
    score: str | int | None = None,
    weight: str | int | None = None,
    into: Accumulator | None = None,
) -> Any:
    """Stream a log's rows into an accumulator, a new `ExactPR` by default, and return that.

    `source` is a path, a folder, a glob, a list of them, a `Log`, or any object with
    `__arrow_c_stream__`. Only the named columns are read; a `label` or `score` that is not named
    is the one column with a customary name. On an `InputError`, `into` is left as it was.

    >>> import pyarrow
    >>> table = pyarrow.table({"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]})
    >>> round(replay(table).curve().average_precision, 4)
    0.8333
    """
    from streampr.logs.folding import fold

    into = ExactPR() if into is None else into
    fold(source, into, label=label, score=score, weight=weight)
    return into
