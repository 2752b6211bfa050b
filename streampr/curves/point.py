"""What one threshold does."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class OperatingPoint:
    """The confusion matrix at a threshold, in rows or in total weight, and its ratios.

    Precision is NaN when nothing is flagged, and recall when there are no positives.
    """

    threshold: float
    inclusive: bool
    """True if a row is flagged when `score >= threshold`, False for `score > threshold`.

    Where lower scores are positive, those are `<=` and `<`.
    """
    tp: float
    fp: float
    fn: float
    tn: float
    precision: float
    recall: float
    f1: float
    exact: bool
    """False if the threshold fell inside a bin, all of which was then left unflagged."""
    amount_caught: float | None = None
    """What the flagged positives are worth. This and the next two are None without amounts."""
    amount_missed: float | None = None
    amount_recall: float | None = None


def operating_point(
    threshold: float,
    inclusive: bool,
    positives: tuple[float, float],
    negatives: tuple[float, float],
    exact: bool = True,
    amounts: tuple[float, float] | None = None,
) -> OperatingPoint:
    """Return the point at which each class is split into (flagged, unflagged) mass."""
    (tp, fn), (fp, tn) = positives, negatives
    precision, recall, f1 = _ratio(tp, fp), _ratio(tp, fn), _ratio(tp, (fp + fn) / 2)
    money = () if amounts is None else (*amounts, _ratio(*amounts))
    return OperatingPoint(
        threshold, bool(inclusive), tp, fp, fn, tn, precision, recall, f1, exact, *money
    )


def _ratio(hits: float, misses: float) -> float:
    return hits / (hits + misses) if hits or misses else math.nan
