"""What a threshold does: its confusion matrix, and the ratios that follow from that.

`OperatingPoint` is one such point, as users get it. `Points` has many as columns, as a `CurveTable`
computes them. Stored pickles name `OperatingPoint` by this module.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments
from streampr.inputs.arrays import Bools, Floats, Indices

ONE_POINT = Segments.single(1)
"""The segments of a single point on a single curve. They are made once, for `Curve.at`."""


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
        return _hit_rate(self.fp, self.tn)


def operating_point(
    threshold: float,
    inclusive: bool,
    positives: tuple[float, float],
    negatives: tuple[float, float],
    exact: bool = True,
    amounts: tuple[float, float] | None = None,
) -> OperatingPoint:
    """Return a point with its ratios, given how its threshold splits the rows.

    `positives`, `negatives` and any `amounts` of the positives are each (flagged, not flagged).
    """
    tp, fn = positives
    fp, tn = negatives
    amount_caught = amount_missed = amount_recall = None
    if amounts is not None:
        amount_caught, amount_missed = amounts
        amount_recall = _hit_rate(amount_caught, amount_missed)
    return OperatingPoint(
        threshold=threshold,
        inclusive=bool(inclusive),
        tp=tp,
        fp=fp,
        fn=fn,
        tn=tn,
        precision=_hit_rate(tp, fp),
        recall=_hit_rate(tp, fn),
        f1=_hit_rate(tp, (fp + fn) / 2),
        exact=exact,
        amount_caught=amount_caught,
        amount_missed=amount_missed,
        amount_recall=amount_recall,
    )


def _hit_rate(hits: float, misses: float) -> float:
    """Return hits / (hits + misses), or NaN if both are zero."""
    return hits / (hits + misses) if hits or misses else math.nan


class Points(NamedTuple):
    """The fields of many `OperatingPoint`s, as columns. Each curve has a segment of the points.

    A ratio is NaN where its denominator is zero.
    """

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
    def from_point(point: OperatingPoint) -> "Points":
        """Return one point of one curve as columns."""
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
        """Whether no threshold lies inside a bin."""
        # For a few points, counting is far quicker than `all`.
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
        """The share of the positives' amount that is flagged. None without amounts."""
        if self.amount_caught is None or self.amount_missed is None:
            return None
        return share_of(self.amount_caught, self.amount_caught + self.amount_missed)

    @property
    def caught(self) -> Floats:
        """What the cost of a miss applies to: the amount flagged, or without amounts `tp`."""
        return self.tp if self.amount_caught is None else self.amount_caught

    @property
    def missed(self) -> Floats:
        """The amount of the positives that are not flagged, or without amounts `fn`."""
        return self.fn if self.amount_missed is None else self.amount_missed

    def take(self, places: Indices, segments: Segments) -> "Points":
        """Return the points at some places. `segments` says which of them each curve then has."""
        columns = {
            name: column[places]
            for name, column in self._asdict().items()
            if isinstance(column, np.ndarray)
        }
        return self._replace(segments=segments, **columns)

    def at(self, index: int) -> OperatingPoint:
        """Return one of the points, with Python's numbers."""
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
    """Return `parts / wholes`, with NaN and no warning where the whole is zero."""
    shares: Floats = np.divide(parts, wholes, out=np.full(parts.shape, np.nan), where=wholes != 0)
    return shares
