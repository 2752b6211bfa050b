"""`RollingPR`, the exact curve of the latest events.

The events are kept twice: in the order of their arrival, to know which leaves the window next, and
sorted by class and score, to count those above a threshold.
"""

import math
from typing import TYPE_CHECKING, SupportsFloat

import numpy as np

from streampr.accumulators.base import Accumulator, Attributes, Binary, Settings
from streampr.accumulators.prepared import Reduced
from streampr.accumulators.ranks import Change, Ranks, UnsortedCurve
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
"""A round limit, past which the window would take tens of gigabytes."""
_MOST_CHANGES = 32
"""After more changes than this, sorting afresh is the quicker way to an AP."""
_SCALAR_SCORE_TYPES = float, np.float32
_SCALAR_LABEL_TYPES = int, np.integer, np.bool_
_TOTALS_BY_LABEL: dict[object, Totals] = {
    0: Totals(negative_rows=1, mass=1, negative_label=0),
    1: Totals(positive_rows=1, mass=1),
}


def _sorted_list(scores: Array) -> "SortedList[float]":
    from sortedcontainers import SortedList  # Here, so that a `Decision` needs only NumPy.

    return SortedList(np.sort(scores).tolist())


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
        self._has_plain_labels = pos_label is None and ignore_label is None and min_label is None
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
        if weights is None and self._try_one_event(labels, scores):
            return
        self._atomically(self._add_batch, self._check_cells(labels, scores, weights))

    def at(self, threshold: SupportsFloat, *, inclusive: bool = True) -> OperatingPoint:
        """Return `curve().at(...)` in O(log n), without building the curve.

        Args:
            threshold: Any number. It need not be a score that has occurred.
            inclusive: Whether a row whose score equals the threshold is flagged.
        """
        threshold = as_threshold(threshold)
        cut = among_float32(threshold, inclusive) if self._totals.has_float32 else threshold

        def flagged_and_not(scores: "SortedList[float]") -> tuple[float, float]:
            below = scores.bisect_left(cut) if inclusive else scores.bisect_right(cut)
            return float(len(scores) - below), float(below)

        with self._lock:
            positives = flagged_and_not(self._sorted_positives)
            negatives = flagged_and_not(self._sorted_negatives)
        return operating_point(threshold, inclusive, positives, negatives)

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

    def _clear_rows(self) -> None:
        self._positive: Bools = np.empty(0, bool)
        self._scores: Array = np.empty(0)
        """The events in the order of arrival, with spare room after them.

        The window is the end of those. Nothing is overwritten, so curves can share the arrays.
        """
        self._arrived = 0
        """How many entries of the two arrays are in use."""
        self._sorted_positives = _sorted_list(self._scores)
        self._sorted_negatives = _sorted_list(self._scores)
        self._ranks: Ranks | None = None
        self._changes: list[Change] = []
        """The changes to the window since the ranks were brought up to date."""

    def _roll_back(self, attributes: Attributes) -> None:
        super()._roll_back(attributes)
        # The sorted lists were changed in place, so they are made again from the arrays.
        self._append_and_sort(np.empty(0, bool), np.empty(0))

    def _try_one_event(self, label: object, score: object) -> bool:
        """Count the usual single event without making arrays.

        Return False, with nothing changed, if the arguments need the general path.
        """
        if not (isinstance(score, _SCALAR_SCORE_TYPES) and isinstance(label, _SCALAR_LABEL_TYPES)):
            return False
        if not self._has_plain_labels or self._totals.negative_label == -1 or math.isnan(score):
            return False
        if not self._totals.has_float32 and not isinstance(score, float):
            return False  # The totals have to record the first float32 score.
        totals = _TOTALS_BY_LABEL.get(label)
        if totals is None:
            return False
        self._atomically(self._add_event, bool(label), float(score), totals)
        return True

    def _add_event(self, positive: bool, score: float, totals: Totals) -> None:
        self._totals = self._totals.plus(totals)
        self._append_one(positive, score)

    def _add_rows_of_batch(self, batch: Batch | Reduced) -> None:
        assert isinstance(batch, Batch)
        if batch.weights is not None:
            raise InputError("A RollingPR takes no weights.", "Use ExactPR or HistogramPR.")
        self._append(batch.positive, batch.scores)

    def _add_rows_of(self, other: Accumulator) -> None:
        assert isinstance(other, RollingPR)
        self._append(*other._events())

    def _append(self, positive: Bools, scores: Array) -> None:
        # For more than about an eighth of the window, sorting afresh is the quicker way.
        if len(scores) > self.rows // 8 + 8:
            self._append_and_sort(positive, scores)
            return
        for is_positive, score in zip(positive.tolist(), scores.tolist(), strict=True):
            self._append_one(is_positive, score)

    def _append_one(self, positive: bool, score: float) -> None:
        """Add an event, and drop the oldest if the window is full."""
        if self._arrived == len(self._scores):
            self._make_room()

        leaving = self._arrived - self._window
        if leaving >= 0:
            old_positive = self._positive.item(leaving)
            old_score = self._scores.item(leaving)
            old_class = self._sorted_positives if old_positive else self._sorted_negatives
            old_class.remove(old_score)
            self._changes.append((old_positive, old_score, False))

        self._positive[self._arrived] = positive
        self._scores[self._arrived] = score
        new_class = self._sorted_positives if positive else self._sorted_negatives
        new_class.add(score)
        self._changes.append((positive, score, True))
        self._arrived += 1

        if len(self._changes) > _MOST_CHANGES:
            self._ranks = None
            self._changes = []

    def _make_room(self) -> None:
        """Move the window to the start of new arrays, which have room for as many events again."""
        positive, scores = self._events()
        capacity = 2 * len(scores) + 1
        self._positive = np.resize(positive, capacity)
        self._scores = np.resize(scores, capacity)
        self._arrived = len(scores)

    def _append_and_sort(self, positive: Bools, scores: Array) -> None:
        """Add events, and build the sorted lists afresh."""
        old_positive, old_scores = self._events()
        latest = slice(-self._window, None)
        self._positive = np.append(old_positive, positive[latest])[latest]
        self._scores = np.append(old_scores, scores[latest])[latest]
        self._arrived = len(self._scores)
        self._sorted_positives = _sorted_list(self._scores[self._positive])
        self._sorted_negatives = _sorted_list(self._scores[~self._positive])
        self._ranks = None

    def _events(self) -> tuple[Bools, Array]:
        """Return views of whether each event in the window is positive, and of its score."""
        window = slice(max(self._arrived - self._window, 0), self._arrived)
        return self._positive[window], self._scores[window]

    def _build_curve(self) -> Curve:
        positive, scores = self._events()
        curve = UnsortedCurve(positive, scores, self._totals.has_float32)
        # The ranks are taken out while they change, so an interruption leaves none half updated.
        ranks = self._ranks
        changes = self._changes
        self._ranks = None
        self._changes = []
        if ranks is None:
            ranks = Ranks(curve)
        else:
            ranks.apply(changes, self._sorted_negatives)
        self._ranks = ranks
        return curve.with_known_ap(ranks.average_precision())

    def _store(self, node: Node) -> None:
        positive, scores = self._events()
        node.arrays.update(positive=positive, scores=scores)

    def _restore(self, node: Node) -> None:
        positive = node.arrays["positive"]
        scores = node.arrays["scores"]
        require(positive.dtype == bool and len(positive) == len(scores), "its labels are not valid")
        require(scores.dtype.kind == "f" and not np.isnan(scores).any(), "a score is not a number")
        # A stored bool may be any byte, and NumPy needs 0 or 1.
        self._append_and_sort(positive.view(np.uint8) > 0, scores)
