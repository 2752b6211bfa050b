"""The monitor's rules, one event at a time and with nothing clever. It knows of no leaps."""

import math
from collections import Counter

from tests.reference import confusion

WINDOW, STEP, MATURITY, THRESHOLD = 40, 10, 25, 0.5
SETTINGS = {"window": WINDOW, "step": STEP, "maturity": MATURITY, "thresholds": [THRESHOLD]}
SETTINGS["unmatched"] = "skip"


class ByHand:
    def __init__(self, events, unlabelled="skip"):
        self.now, self.unlabelled = -math.inf, unlabelled
        self.waiting, self.matured, self.dropped = {}, [], Counter()
        self.labels_name_groups, self.repeats = False, {}
        for event in events:
            self.take(event)

    def take(self, event):
        self.advance(event.get("time", -math.inf))
        if "label" in event and "model" in event and not self.labels_name_groups:
            self.labels_name_groups = True
            self.dropped["repeated"] -= len(self.repeats)
            self.waiting, self.repeats = self.waiting | self.repeats, {}
        key = self.key_of(event)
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

    def key_of(self, event):
        """Return the id, or with it the group if another group was the first to use the id."""
        own, first = event.get("model"), self.waiting.get(event["id"], {}).get("model")
        further = event["id"], own
        if own is None or own == first:
            return event["id"]
        return further if first or further in self.waiting | self.repeats else event["id"]

    def advance(self, now):
        for row in self.waiting.values():
            row["time"] = now if row["time"] == -math.inf else row["time"]
        self.now = max(self.now, now)
        cutoff = self.now - MATURITY
        self.repeats = {key: row for key, row in self.repeats.items() if row["time"] > cutoff}
        for key, row in list(self.waiting.items()):
            if -math.inf < row["time"] <= self.now - MATURITY:
                self.matured.append(self.waiting.pop(key) | {"matured": True})
                if "score" not in row:
                    self.dropped["unmatched"] += 1
                elif "label" not in row and self.unlabelled == "skip":
                    self.dropped["unlabelled"] += 1

    def inside(self, rows, end, group):
        return [
            row
            for row in rows
            if "score" in row
            and row["time"] // STEP > end // STEP - WINDOW // STEP
            and group in (None, row.get("model"))
        ]

    def known(self, rows):
        negative = self.unlabelled == "negative"
        rows = [row for row in rows if "label" in row or (negative and "matured" in row)]
        return [row.get("label", 0) for row in rows], [row["score"] for row in rows]

    def settled(self, group=None):
        return self.known(self.inside(self.matured, self.now - MATURITY, group))

    def recent(self, group=None):
        """Return predictions, labelled, pending, and at the threshold tp, fp, fn, tn, pending."""
        rows = self.inside([*self.matured, *self.waiting.values()], self.now, group)
        pending = [row["score"] for row in rows if not {"label", "matured"} & set(row)]
        counts = len(rows), sum("label" in row for row in rows), len(pending)
        flagged = sum(score >= THRESHOLD for score in pending)
        return *counts, *confusion(*self.known(rows), THRESHOLD), flagged


def recent_counts(recent):
    point = recent["points"][0]
    counts = (recent[name] for name in ("predictions", "labelled", "pending"))
    return *counts, *(point[name] for name in ("tp", "fp", "fn", "tn", "pending"))
