"""The bucket of each row's day. Intervals take these buckets as the sample."""

import numpy as np

from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import Batch
from streampr.inputs.times import DAY

DAYS = "days"
"""The name of a batch's column of those buckets."""
DAY_BUCKETS = 64
"""Days take them in turn, so that a history of any length has sums of a fixed size.

The number is no multiple of seven, so a bucket does not gather one day of the week.
"""
WEEK = 7
"""Rows must span so many days to show how their days scatter."""
NO_DAY = 255
"""The bucket of a row without a time. It is the highest value of the column's type."""


def day_buckets(seconds: Floats) -> Array:
    """Return the bucket of each time, given in seconds on the log's own clock, or NaN.

    >>> day_buckets(np.array([0, 86_399, 86_400, 65 * 86_400, np.nan])).tolist()
    [0, 0, 1, 1, 255]
    """
    with np.errstate(invalid="ignore"):
        days = np.floor(seconds / DAY).astype(np.int64)
    buckets = (days & (DAY_BUCKETS - 1)).astype(np.uint8)  # The remainder, but quicker than `%`.
    buckets[np.isnan(seconds)] = NO_DAY
    return buckets


def with_days_for_window(batch: Batch, seconds: Floats, window: float) -> Batch:
    """Return a batch with the day of each row, if a window of so many seconds can span a week."""
    if window <= (WEEK - 1) * DAY:
        return batch
    return batch._replace(extras={**batch.extras, DAYS: day_buckets(seconds)})
