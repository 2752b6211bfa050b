"""The rules of docs/reference/monitor.md, applied one event at a time and with nothing clever.

The monitor's tests take their expected values from here. An event is a dict with an "id", and with
some of "score", "label", "time" and "model", which is its group. A row is the dict of what its
events have said. Every time is believed, and labels never count as stopped.
"""

import math
from collections import Counter

from tests.reference import confusion

WINDOW = 40
STEP = 10
MATURITY = 25
THRESHOLD = 0.5
SETTINGS = {
    "window": WINDOW,
    "step": STEP,
    "maturity": MATURITY,
    "thresholds": [THRESHOLD],
    "unmatched": "skip",
}
"""The arguments of a `Monitor` that must agree with `ByHand`."""


class ByHand:
    """What a monitor must hold after some events."""

    def __init__(self, events, unlabelled="skip"):
        self.unlabelled = unlabelled
        self.now = -math.inf
        self.waiting = {}
        """The rows that wait, by `_key_of` their events."""
        self.repeats = {}
        """Other groups' predictions for a waiting id, which count once a label names its group."""
        self.matured = []
        self.dropped = Counter()
        self.labels_name_groups = False
        for event in events:
            self._add(event)

    def advance(self, now):
        """Move time on, and settle the rows that are then mature."""
        for row in self.waiting.values():
            if row["time"] == -math.inf:  # A label that came before there was any time.
                row["time"] = now
        self.now = max(self.now, now)
        cutoff = self.now - MATURITY
        self.repeats = {key: row for key, row in self.repeats.items() if row["time"] > cutoff}
        for key, row in list(self.waiting.items()):
            if -math.inf < row["time"] <= cutoff:
                self.matured.append(self.waiting.pop(key) | {"matured": True})
                if "score" not in row:
                    self.dropped["unmatched"] += 1
                elif "label" not in row and self.unlabelled == "skip":
                    self.dropped["unlabelled"] += 1

    def settled(self, group=None):
        """Return the labels and the scores of the settled window."""
        rows = _predictions_in_window(self.matured, self.now - MATURITY, group)
        return self._labels_and_scores(rows)

    def recent(self, group=None):
        """Return the counts of the recent window, in the order of `recent_counts`."""
        rows = _predictions_in_window([*self.matured, *self.waiting.values()], self.now, group)
        labelled = [row for row in rows if "label" in row]
        pending = [row for row in rows if "label" not in row and "matured" not in row]
        flagged_pending = [row for row in pending if row["score"] >= THRESHOLD]
        tp, fp, fn, tn = confusion(*self._labels_and_scores(rows), THRESHOLD)
        return len(rows), len(labelled), len(pending), tp, fp, fn, tn, len(flagged_pending)

    def _add(self, event):
        """Apply one event."""
        self.advance(event.get("time", -math.inf))
        if "label" in event and "model" in event and not self.labels_name_groups:
            self.labels_name_groups = True
            self.dropped["repeated"] -= len(self.repeats)
            self.waiting |= self.repeats
            self.repeats = {}

        key = self._key_of(event)
        if key != event["id"] and not self.labels_name_groups:
            self.dropped["repeated"] += 1
            if event["time"] > self.now - MATURITY:
                self.repeats.setdefault(key, event)
            return

        row = self.waiting.get(key, {})
        if "score" in event and "score" not in row:
            if event["time"] <= self.now - MATURITY:
                self.dropped["late"] += 1
                return
            row = row | event
        elif "label" not in event:
            self.dropped["repeated"] += 1
        if "label" in event:
            row = {"time": self.now} | row | {"label": event["label"]}
            if "model" in event and "score" not in row:
                row["model"] = event["model"]
        self.waiting[key] = row

    def _key_of(self, event):
        """Return the event's id, or the pair of id and group if another group had the id first."""
        group = event.get("model")
        first_group = self.waiting.get(event["id"], {}).get("model")
        if group is None or group == first_group:
            return event["id"]
        further_key = event["id"], group
        if first_group or further_key in self.waiting or further_key in self.repeats:
            return further_key
        return event["id"]

    def _labels_and_scores(self, rows):
        """Return the labels and the scores of those rows whose class is known."""
        unlabelled_are_negative = self.unlabelled == "negative"
        known = [
            row for row in rows if "label" in row or (unlabelled_are_negative and "matured" in row)
        ]
        return [row.get("label", 0) for row in known], [row["score"] for row in known]


def _predictions_in_window(rows, end, group):
    """Return the rows with a score in the window that ends at a time, of one group or of all."""
    oldest_pane = end // STEP - WINDOW // STEP + 1
    return [
        row
        for row in rows
        if "score" in row
        and row["time"] // STEP >= oldest_pane
        and group in (None, row.get("model"))
    ]


def recent_counts(recent):
    """Return the counts of a monitor's recent view, given as a dict, to compare with `ByHand`."""
    point = recent["points"][0]
    of_all_rows = [recent[name] for name in ("predictions", "labelled", "pending")]
    at_threshold = [point[name] for name in ("tp", "fp", "fn", "tn", "pending")]
    return *of_all_rows, *at_threshold
