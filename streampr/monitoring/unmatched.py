"""The positive labels that found no waiting prediction, and so are missing from the figures.

A label may come before its prediction, so it is known to be *unmatched* only after a maturity. Well
before that, it is *overdue* if it has waited much longer than any label that found its prediction.
`Views` counts the labels here, and gives no settled figures while too many are unmatched.
"""

import math
from collections import Counter
from copy import copy

import numpy as np

from streampr.inputs.arrays import Floats
from streampr.monitoring.ledger import drop_panes_before
from streampr.monitoring.settings import MonitorSettings
from streampr.state.node import Fields, Json

_MOST_UNMATCHED_SHARE = 0.02
"""The share of the positives that may be unmatched, as the manual says. A larger share would show
figures that are further off, and a smaller share would hide the figures for a few stray labels."""
_OVERDUE_FACTOR = 2
"""A label is overdue once it has waited so many times as long as any label that was matched."""


class UnmatchedPositives:
    """The matched and unmatched positives of the settled window, counted by pane.

    A matched label is in the pane of its prediction, and an unmatched label in that of its arrival.
    """

    def __init__(self, settings: MonitorSettings) -> None:
        self._step = settings.step
        self._pane_count = round(settings.window / settings.step)
        self._are_skipped = settings.unmatched == "skip"
        self._shortest_overdue_wait = settings.negligible_delay
        self._longest_matched_wait = 0.0
        """The longest that a label has waited for a prediction that came."""
        self._oldest_pane = -math.inf
        self._matched_by_pane: Counter[int] = Counter()
        self._unmatched_by_pane: Counter[int] = Counter()

    def add(self, matched_times: Floats, unmatched_times: Floats) -> None:
        """Count positives that have ended their wait, given their times."""
        self._count_by_pane(self._matched_by_pane, matched_times)
        self._count_by_pane(self._unmatched_by_pane, unmatched_times)

    def _count_by_pane(self, counter: Counter[int], times: Floats) -> None:
        """Add these times to the counts of their panes, unless those panes have left the window."""
        if not len(times):
            return
        panes = (times // self._step).astype(np.int64)
        panes, counts = np.unique(panes[panes >= self._oldest_pane], return_counts=True)
        counter.update(dict(zip(panes.tolist(), counts.tolist(), strict=True)))

    def note_waits_for_predictions(self, waits: Floats) -> None:
        """Note how long some labels waited for predictions that have come. NaN is passed over."""
        longest = np.fmax.reduce(waits, initial=self._longest_matched_wait)
        self._longest_matched_wait = float(longest)

    def move_to(self, end: float) -> None:
        """Make the window end in the pane that holds a time."""
        oldest_pane = end // self._step - self._pane_count + 1
        if oldest_pane == self._oldest_pane:
            return
        self._oldest_pane = oldest_pane
        drop_panes_before(oldest_pane, self._matched_by_pane)
        drop_panes_before(oldest_pane, self._unmatched_by_pane)

    def why_too_many(self, waiting_matched: int, waits: Floats) -> str | None:
        """Return why the settled rows cannot be measured, if too many positives are missing.

        The share is taken in the settled window, and again with the positives that still wait.

        Args:
            waiting_matched: How many positives have found their prediction, and have yet to settle.
            waits: How long each positive has waited that has yet to find its prediction.
        """
        if self._are_skipped:
            return None
        unmatched = self._unmatched_by_pane.total()
        positives = unmatched + self._matched_by_pane.total()
        if unmatched > _MOST_UNMATCHED_SHARE * positives:
            return _too_many_unmatched(unmatched, positives)

        longest_wait = max(
            _OVERDUE_FACTOR * self._longest_matched_wait, self._shortest_overdue_wait
        )
        overdue = int(np.count_nonzero(waits > longest_wait))
        unmatched += overdue
        positives += overdue + waiting_matched
        if unmatched > _MOST_UNMATCHED_SHARE * positives:
            return _too_many_unmatched(unmatched, positives)
        return None

    def copy(self) -> "UnmatchedPositives":
        """Return a copy that later events do not change."""
        duplicate = copy(self)
        duplicate._matched_by_pane = self._matched_by_pane.copy()
        duplicate._unmatched_by_pane = self._unmatched_by_pane.copy()
        return duplicate

    def merge(self, other: "UnmatchedPositives") -> None:
        """Add the counts of another monitor, whose window ends in the same pane."""
        self._longest_matched_wait = max(self._longest_matched_wait, other._longest_matched_wait)
        self._matched_by_pane.update(other._matched_by_pane)
        self._unmatched_by_pane.update(other._unmatched_by_pane)

    def to_json(self) -> dict[str, Json]:
        """Return what a checkpoint stores."""
        return {
            "longest_lead": self._longest_matched_wait,
            "matched": [[pane, count] for pane, count in sorted(self._matched_by_pane.items())],
            "unmatched": [[pane, count] for pane, count in sorted(self._unmatched_by_pane.items())],
        }

    def restore(self, stored: Fields) -> None:
        """Read what `to_json` returned."""
        self._longest_matched_wait = float(stored["longest_lead"])
        matched = {int(pane): int(count) for pane, count in stored["matched"]}
        unmatched = {int(pane): int(count) for pane, count in stored["unmatched"]}
        self._matched_by_pane = Counter(matched)
        self._unmatched_by_pane = Counter(unmatched)


def _too_many_unmatched(unmatched: int, positives: int) -> str:
    """Return the reason that the user is given in place of the settled figures."""
    return (
        f"{unmatched:,} of {positives:,} positive labels found no waiting prediction. "
        "If labels take longer than the maturity, give a longer `maturity=`. "
        "Otherwise check that they have the ids and the groups of their predictions. "
        'If they are for rows that the model did not score, give `unmatched="skip"`.'
    )
