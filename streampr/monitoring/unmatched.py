"""The positive labels that found no waiting prediction, and so are missing from the figures.

A label may come before its prediction, so it is known to be unmatched only after a maturity. Well
before that, it is *overdue* if it has waited much longer than any label that found its prediction.
"""

import math
from collections import Counter
from copy import copy

import numpy as np

from streampr.inputs.arrays import Floats
from streampr.monitoring.settings import MonitorSettings
from streampr.state.node import Fields, Json

_MOST_UNMATCHED = 0.02


class UnmatchedPositives:
    """Counts by pane. A label without a prediction is in the pane of its arrival."""

    def __init__(self, settings: MonitorSettings) -> None:
        self._step = settings.step
        self._panes = round(settings.window / settings.step)
        self._are_skipped = settings.unmatched == "skip"
        self._shortest_wait = settings.negligible_delay
        self._longest_lead = 0.0
        """The longest that a label has waited for a prediction that came."""
        self._oldest_pane = -math.inf
        self._matched: Counter[int] = Counter()
        self._unmatched: Counter[int] = Counter()

    def add(self, matched: Floats, unmatched: Floats) -> None:
        """Count positives that have ended their wait, given their times."""
        for counter, times in ((self._matched, matched), (self._unmatched, unmatched)):
            if not len(times):
                continue
            panes = (times // self._step).astype(np.int64)
            panes, counts = np.unique(panes[panes >= self._oldest_pane], return_counts=True)
            counter.update(dict(zip(panes.tolist(), counts.tolist(), strict=True)))

    def note_leads(self, leads: Floats) -> None:
        """Take the times by which labels came before their predictions."""
        self._longest_lead = float(np.fmax.reduce(leads, initial=self._longest_lead))

    def move_to(self, end: float) -> None:
        """Let the window end at a time."""
        oldest_pane = end // self._step - self._panes + 1
        if oldest_pane == self._oldest_pane:
            return
        self._oldest_pane = oldest_pane
        for counter in (self._matched, self._unmatched):
            for pane in [pane for pane in counter if pane < oldest_pane]:
                del counter[pane]

    def why_too_many(self, waiting_matched: int, waits: Floats) -> str | None:
        """Return why the settled rows cannot be measured, if too many positives are missing.

        Args:
            waiting_matched: How many positives have found their prediction, and have yet to settle.
            waits: How long each positive has waited that has yet to find its prediction.
        """
        if self._are_skipped:
            return None
        unmatched = self._unmatched.total()
        positives = unmatched + self._matched.total()
        if unmatched <= _MOST_UNMATCHED * positives:
            longest_wait = max(2 * self._longest_lead, self._shortest_wait)
            overdue = int(np.count_nonzero(waits > longest_wait))
            unmatched += overdue
            positives += overdue + waiting_matched
        if unmatched <= _MOST_UNMATCHED * positives:
            return None
        return (
            f"{unmatched:,} of {positives:,} positive labels found no waiting prediction. "
            "If labels take longer than the maturity, give a longer `maturity=`. "
            "Otherwise check that they have the ids and the groups of their predictions. "
            'If they are for rows that the model did not score, give `unmatched="skip"`.'
        )

    def copy(self) -> "UnmatchedPositives":
        twin = copy(self)
        twin._matched = self._matched.copy()
        twin._unmatched = self._unmatched.copy()
        return twin

    def merge(self, other: "UnmatchedPositives") -> None:
        self._longest_lead = max(self._longest_lead, other._longest_lead)
        self._matched.update(other._matched)
        self._unmatched.update(other._unmatched)

    def stored(self) -> dict[str, Json]:
        return {
            "longest_lead": self._longest_lead,
            "matched": [list(item) for item in sorted(self._matched.items())],
            "unmatched": [list(item) for item in sorted(self._unmatched.items())],
        }

    def restore(self, stored: Fields) -> None:
        self._longest_lead = float(stored["longest_lead"])
        self._matched = Counter({int(pane): int(count) for pane, count in stored["matched"]})
        self._unmatched = Counter({int(pane): int(count) for pane, count in stored["unmatched"]})
