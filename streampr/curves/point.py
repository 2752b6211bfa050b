"""What one threshold does."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments
from streampr.inputs.arrays import Bools, Floats, Indices

ONE_POINT = Segments.single(1)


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

    @property
    def false_positive_rate(self) -> float:
        """The share of the negatives that are flagged, or NaN if there are none."""
        return _ratio(self.fp, self.tn)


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


class Points(NamedTuple):
    """Many an `OperatingPoint`, as columns. Each curve of a table has a segment of them."""

    segments: Segments
    threshold: Floats
    inclusive: Bools
    tp: Floats
    fp: Floats
    fn: Floats
    tn: Floats
    flagged: Floats
    """The mass of `tp` and `fp` together, which is known even where labels are lacking."""
    exact: Bools
    amount_caught: Floats | None = None
    amount_missed: Floats | None = None

    @staticmethod
    def of(point: OperatingPoint) -> "Points":
        """Return the counts of one point of one curve."""
        return Points(
            segments=ONE_POINT,
            threshold=np.array([point.threshold]),
            inclusive=np.array([point.inclusive]),
            tp=np.array([point.tp]),
            fp=np.array([point.fp]),
            fn=np.array([point.fn]),
            tn=np.array([point.tn]),
            flagged=np.array([point.tp + point.fp]),
            exact=np.array([point.exact]),
            amount_caught=None if point.amount_caught is None else np.array([point.amount_caught]),
            amount_missed=None if point.amount_missed is None else np.array([point.amount_missed]),
        )

    @property
    def are_all_exact(self) -> bool:
        return bool(np.count_nonzero(self.exact) == len(self.exact))

    @property
    def precision(self) -> Floats:
        return share_of(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Floats:
        return share_of(self.tp, self.tp + self.fn)

    @property
    def false_positive_rate(self) -> Floats:
        return share_of(self.fp, self.fp + self.tn)

    @property
    def f1(self) -> Floats:
        return share_of(self.tp, self.tp + (self.fp + self.fn) / 2)

    @property
    def amount_recall(self) -> Floats | None:
        if self.amount_caught is None or self.amount_missed is None:
            return None
        return share_of(self.amount_caught, self.amount_caught + self.amount_missed)

    @property
    def caught(self) -> Floats:
        """What the cost of a miss applies to: the amount flagged, or without amounts `tp`."""
        return self.tp if self.amount_caught is None else self.amount_caught

    @property
    def missed(self) -> Floats:
        """The same for the positives that are not flagged."""
        return self.fn if self.amount_missed is None else self.amount_missed

    def take(self, places: Indices, segments: Segments) -> "Points":
        """Return some of the points, which form these segments."""
        columns = {
            name: column[places]
            for name, column in self._asdict().items()
            if isinstance(column, np.ndarray)
        }
        return self._replace(segments=segments, **columns)

    def at(self, index: int) -> OperatingPoint:
        amounts = None
        if self.amount_caught is not None and self.amount_missed is not None:
            amounts = self.amount_caught.item(index), self.amount_missed.item(index)
        return operating_point(
            threshold=self.threshold.item(index),
            inclusive=self.inclusive.item(index),
            positives=(self.tp.item(index), self.fn.item(index)),
            negatives=(self.fp.item(index), self.tn.item(index)),
            exact=self.exact.item(index),
            amounts=amounts,
        )


def share_of(parts: Floats, wholes: Floats) -> Floats:
    """Return ratios, with NaN where the whole is zero."""
    shares: Floats = np.divide(parts, wholes, out=np.full(parts.shape, np.nan), where=wholes != 0)
    return shares
