"""The exact curve of the latest events."""

from typing import TYPE_CHECKING, SupportsFloat

import numpy as np

from streampr.accumulators.base import Accumulator, Attributes, Binary, Settings
from streampr.accumulators.prepared import Reduced
from streampr.accumulators.ranks import Event, Ranks, UnsortedCurve
from streampr.curves.curve import Curve
from streampr.curves.point import OperatingPoint, operating_point
from streampr.inputs.arrays import Array, Bools
from streampr.inputs.batch import Batch, Totals
from streampr.inputs.errors import InputError
from streampr.inputs.labels import Label, LabelRule
from streampr.inputs.numbers import among_float32, as_count, as_threshold
from streampr.state.node import Node, require

if TYPE_CHECKING:
    from sortedcontainers import SortedList

MAX_WINDOW = 1_000_000_000
_MOST_CHANGES = 32  # Beyond these, sorting afresh is the quicker way to an AP.
_FLOAT, _WHOLE = (float, np.float32), (int, np.integer, np.bool_)
_ONE_EVENT: dict[object, Totals] = {
    0: Totals(negative_rows=1, mass=1, negative_label=0),
    1: Totals(positive_rows=1, mass=1),
}


def _sorted_list(scores: list[float]) -> "SortedList[float]":
    from sortedcontainers import SortedList  # Here, so that a `Decision` needs only NumPy.

    return SortedList(scores)


class RollingPR(Binary, kind="rolling"):
    """An exact precision-recall curve over the latest events.

    `update` and `at` cost O(log n) an event. `curve` costs O(n log n), or after only a few events
    O(p) for the AP of p positives. It does not merge.

    Args:
        window: How many events to keep.
        pos_label: The label of the positive class, as for `ExactPR`.
        ignore_label: The label of the events to leave out. They take no place in the window.
        min_label: The lowest positive label, if labels are grades.

    >>> pr = RollingPR(2)
    >>> pr.update([0, 1, 1], [0.9, 0.8, 0.2])
    >>> pr.at(0.5).precision
    1.0
    """

    def __init__(
        self,
        window: int,
        *,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        min_label: float | None = None,
    ) -> None:
        self._window = as_count(window, "window", 1, MAX_WINDOW)
        self._plain = pos_label is None and ignore_label is None and min_label is None
        super().__init__(LabelRule.of(pos_label, ignore_label, min_label=min_label))

    @property
    def rows(self) -> int:
        """The number of events in the window."""
        return min(self._arrived, self._window)

    def update(self, labels: object, scores: object, *, weights: None = None) -> None:
        """Add events, oldest first. A bad value raises `InputError`, and none is counted.

        Args:
            labels: The true class of each event.
            scores: The model's score for each event.
            weights: Must be None, as a rolling window takes no weights.
        """
        if weights is None and isinstance(scores, _FLOAT) and isinstance(labels, _WHOLE):
            totals = _ONE_EVENT.get(labels) if self._plain and scores == scores else None
            is_known = self._totals.has_float32 or isinstance(scores, float)
            if totals and is_known and self._totals.negative_label != -1:  # It needs no arrays.
                self._atomically(self._count_one, bool(labels), float(scores), totals)
                return
        self._atomically(self._count, self._rows(labels, scores, weights))

    def at(self, threshold: SupportsFloat, *, inclusive: bool = True) -> OperatingPoint:
        """Return `curve().at(...)` in O(log n), without building the curve.

        Args:
            threshold: Any number. It need not be a score that has occurred.
            inclusive: Whether a row whose score equals the threshold is flagged.
        """
        given = as_threshold(threshold)
        value = among_float32(given, inclusive) if self._totals.has_float32 else given

        def split(scores: "SortedList[float]") -> tuple[float, float]:
            below = scores.bisect_left(value) if inclusive else scores.bisect_right(value)
            return float(len(scores) - below), float(below)

        with self._lock:
            negatives, positives = map(split, self._sorted)
        return operating_point(given, inclusive, positives, negatives)

    @property
    def _settings(self) -> Settings:
        return Settings(
            window=self._window,
            pos_label=self._rule.pos_label,
            ignore_label=self._rule.ignore_label,
            min_label=self._rule.min_label,
        )

    def _require_mergeable(self, other: object) -> None:
        raise InputError("A RollingPR does not merge: two windows have no order between them.")

    def _clear(self) -> None:
        # The window is the end of what has arrived. Nothing is overwritten, so curves can share it.
        self._positive: Bools = np.empty(0, bool)
        self._scores: Array = np.empty(0)
        self._arrived = 0
        self._sorted = [_sorted_list([]), _sorted_list([])]
        self._ranks: Ranks | None = None
        self._changes: list[Event] = []
        """Since the ranks were brought up to date."""

    def _put_back(self, attributes: Attributes) -> None:
        super()._put_back(attributes)
        self._rebuild(np.empty(0, bool), np.empty(0))

    def _count_one(self, label: bool, score: float, totals: Totals) -> None:
        self._totals = self._totals.plus(totals)
        self._push_one(label, score)

    def _take(self, batch: Batch | Reduced) -> None:
        assert isinstance(batch, Batch)
        if batch.weights is not None:
            raise InputError("A RollingPR takes no weights.", "Use ExactPR or HistogramPR.")
        self._push(batch.positive, batch.scores)

    def _absorb(self, other: Accumulator) -> None:
        assert isinstance(other, RollingPR)
        self._push(*other._events())

    def _push(self, positive: Bools, scores: Array) -> None:
        if len(scores) > self.rows // 8 + 8:  # Sorting afresh is then the quicker way.
            self._rebuild(positive, scores)
            return
        for label, score in zip(positive.tolist(), scores.tolist(), strict=True):
            self._push_one(label, score)

    def _push_one(self, label: bool, score: float) -> None:
        if self._arrived == len(self._scores):
            self._positive, self._scores = (np.resize(a, 2 * len(a) + 1) for a in self._events())
            self._arrived = self.rows
        slot = self._arrived
        if (oldest := slot - self._window) >= 0:
            old_label, old_score = self._positive.item(oldest), self._scores.item(oldest)
            self._sorted[old_label].remove(old_score)
            self._changes.append((old_label, old_score, -1.0))
        self._positive[slot], self._scores[slot] = label, score
        self._sorted[label].add(score)
        self._changes.append((label, score, 1.0))
        self._arrived += 1
        if len(self._changes) > _MOST_CHANGES:
            self._ranks, self._changes = None, []

    def _rebuild(self, positive: Bools, scores: Array) -> None:
        old_positive, old_scores = self._events()
        latest = slice(-self._window, None)
        self._positive = np.append(old_positive, positive[latest])[latest]
        self._scores = np.append(old_scores, scores[latest])[latest]
        self._arrived = len(self._scores)
        classes = (self._scores[self._positive == side] for side in (False, True))
        self._sorted = [_sorted_list(np.sort(scores).tolist()) for scores in classes]
        self._ranks = None

    def _events(self) -> tuple[Bools, Array]:
        """Return views of the window, oldest first."""
        window = slice(max(self._arrived - self._window, 0), self._arrived)
        return self._positive[window], self._scores[window]

    def _curve(self) -> Curve:
        curve = UnsortedCurve(*self._events(), self._totals.has_float32)
        ranks, self._ranks = self._ranks, None  # So that an interruption leaves none half updated.
        changes, self._changes = self._changes, []
        if ranks is None:
            ranks = Ranks(curve)
        else:
            ranks.apply(changes, self._sorted[False])
        self._ranks = ranks
        return curve.knowing(ranks.average_precision())

    def _store(self, node: Node) -> None:
        node.arrays["positive"], node.arrays["scores"] = self._events()

    def _restore(self, node: Node) -> None:
        positive, scores = node.arrays["positive"], node.arrays["scores"]
        require(positive.dtype == bool and len(positive) == len(scores), "its labels are not valid")
        require(scores.dtype.kind == "f" and not np.isnan(scores).any(), "a score is not a number")
        self._rebuild(positive.view(np.uint8) > 0, scores)
