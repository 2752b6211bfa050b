"""Joining predictions with their late labels, and the two views of the result."""

import math
import threading
import time
from typing import Any, Literal, Self

import numpy as np

from streampr.accumulators import protocol
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.clock import Clock
from streampr.accumulators.saving import Saveable, from_node, to_node
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Bools, Floats, Indices, as_array
from streampr.inputs.batch import Totals, aligned, check
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, as_key
from streampr.inputs.labels import Coded, LabelRule, as_unlabelled
from streampr.inputs.numbers import as_count, as_thresholds
from streampr.inputs.times import as_duration, as_time, as_times
from streampr.monitoring.events import Events, as_ids, blank, group_name, group_names
from streampr.monitoring.groups import Groups
from streampr.monitoring.recent import Recent, RecentCounts
from streampr.monitoring.table import JoinTable, Status, rounds
from streampr.state.node import Node

MAX_THRESHOLDS = 1000
REASONS = ("unlabelled", "ignored", "unmatched", "repeated", "late", "future", "full")


class Monitor(Saveable, kind="monitor"):
    """Precision and recall of a live model whose labels come late. It is safe across threads.

    A prediction waits for its label until it is `maturity` old, and then enters a `WindowedPR`
    of this `window`, `step` and `template`, once. If still unlabelled it is dropped, or with
    `unlabelled="negative"` counted as that. `thresholds` are those in live use. Once
    `max_waiting` ids wait, new ones are dropped. Time is that of the latest prediction.

    >>> monitor = Monitor(window="1h", step="1h", maturity="10m", thresholds=[0.5])
    >>> monitor.predict(["a", "b"], [0.9, 0.8], times=0)
    >>> monitor.label("a", 1)
    >>> monitor.recent().points[0].precision_range
    (0.5, 1.0)
    >>> monitor.advance(600)
    >>> monitor.settled().positives, monitor.dropped["unlabelled"]
    (1.0, 1)
    """

    def __init__(
        self,
        *,
        window: object = "24h",
        step: object = "1h",
        maturity: object = "24h",
        thresholds: object = (),
        unlabelled: Literal["skip", "negative"] = "skip",
        template: Buffered | None = None,
        max_waiting: int = 10_000_000,
    ) -> None:
        self._maturity = as_duration(maturity, "maturity")
        self._thresholds = np.unique(as_thresholds(thresholds, "threshold"))
        as_count(len(self._thresholds), "number of thresholds", 0, MAX_THRESHOLDS)
        self._unlabelled = as_unlabelled(unlabelled)
        self._max_waiting = as_count(max_waiting, "most waiting rows", 1, 400_000_000)
        template = as_template(HistogramPR() if template is None else template)
        settings = protocol.settings(template)
        for name in settings.keys() & {"cuts", "thresholds"}:  # So that bins are exact there.
            template = protocol.empty_like(template, **{name: [*settings[name], *self._thresholds]})
        shape = WindowedPR(window, step, template)
        self._shape = protocol.settings(shape)
        """The `window`, `step` and `template` of each group's settled rows."""
        self._window: float = self._shape["window"]
        self._step: float = self._shape["step"]
        self._rule = protocol.traits(template).rule
        if self._rule.lower_is_positive:
            raise InputError(
                "A monitor flags high scores.", "Negate the scores and the thresholds."
            )

        self._lock = threading.RLock()
        # A longer step in time would empty the window, or cut short every wait.
        self._clock = Clock(max(min(self._window, self._maturity), self._step))
        self._table = JoinTable()
        self._recent = RecentCounts(self._thresholds, self._step)
        self._groups = Groups(shape)
        self._dropped = dict.fromkeys(REASONS, 0)
        self._negative_label: int | None = None
        self._source: dict[str, Any] = {}
        """How far the command has read its input, which is saved with the rows read so far."""

    @property
    def now(self) -> float:
        """The epoch seconds that the stream has reached; NaN before it has a time."""
        return self._clock.now if self._clock.now > -math.inf else math.nan

    @property
    def waiting(self) -> int:
        """The number of ids in the join table, labelled or not."""
        return len(self._table)

    @property
    def dropped(self) -> dict[str, int]:
        """The number of rows or events left out so far, by reason."""
        with self._lock:
            return dict(self._dropped)

    @property
    def groups(self) -> list[str]:
        """The names of the groups that have had predictions lately."""
        with self._lock:
            return self._groups.names()

    def predict(self, ids: object, scores: object, times: object, *, groups: object = None) -> None:
        """Add predictions. Ids are text or ints; `times` and `groups` may be one for all.

        Of several predictions for one id, the first stands. A bad value raises `InputError`,
        and none of the batch is counted.
        """
        texts, array = as_ids(ids), as_array(scores, "scores")
        aligned(np.empty(len(texts)), "ids", array)
        checked = check(np.zeros(array.shape, bool), array, None, LabelRule()).scores
        seconds, names = as_times(times, array), group_names(groups, array)
        events = Events(texts, checked, np.zeros(len(texts), np.int8), seconds, names)
        with self._lock:
            before = self._clock.now
            refused = self._clock.follow_batch(seconds)
            # Each row finds the clock at its own time, as none in a batch comes before another.
            nows = seconds.clip(before, self._clock.now if before > -math.inf else before)
            self._take(events, nows, refused, before)

    def label(self, ids: object, labels: object) -> None:
        """Add labels, before or after their predictions. Of several for one id, the last stands."""
        texts, array = as_ids(ids), as_array(labels, "labels")
        count = len(texts)
        if array.size not in (1, count):
            raise InputError(f"There are {count:,} ids and {array.size:,} labels.")
        with self._lock:
            statuses = self._statuses(np.broadcast_to(array.reshape(-1), count), count)
            none = blank(count)
            self._follow(Events(texts, none, statuses, none, group_names(None, none)))

    def advance(self, now: object) -> None:
        """Move time on, as when traffic has stopped. It never moves back."""
        seconds = as_time(now)
        with self._lock:
            before = self._clock.now
            self._clock.advance(seconds)
            self._move_on(before, self._clock.now)
            self._sweep()

    def settled(self, group: Key = None) -> Curve:
        """Return the curve of the window that ends `maturity` ago, for one group or for all."""
        return self._settled(group).curve()

    def recent(self, group: Key = None, *, confidence: float = 0.95) -> Recent:
        """Return what is known of the window that ends now, for one group or for all."""
        return self._recent_views([group_name(as_key(group))], confidence)[0]

    def __repr__(self) -> str:
        return f"<Monitor now={self.now:.15g} waiting={self.waiting}>"

    def _recent_views(self, names: list[str], confidence: float) -> list[Recent]:
        with self._lock:
            counts = self._recent.by_group()
            parts = [[counts[c] for c in self._groups.codes(name) if c in counts] for name in names]
        negative = self._unlabelled == "negative"
        return [self._recent.view(own, negative, confidence) for own in parts]

    def _settled(self, group: Key) -> Buffered:
        with self._lock:
            return self._groups.settled(group_name(as_key(group)))

    def _statuses(self, labels: Array | Coded, count: int) -> Array:
        rule = self._rule
        batch = check(labels, np.zeros(count), None, rule, negative_label=self._negative_label)
        totals = Totals(negative_label=self._negative_label).plus(batch.totals)
        self._negative_label = totals.negative_label
        statuses = np.full(count, Status.IGNORED, np.int8)
        statuses[slice(None) if batch.kept is None else batch.kept] = (
            Status.NEGATIVE + batch.positive
        )
        return statuses

    def _follow(self, events: Events) -> None:
        """Take events as if one at a time. A prediction without a time is taken to be made now."""
        with self._lock:
            before = self._clock.now
            nows, refused = self._clock.follow(events.times)
            times = np.where(
                np.isnan(events.times), np.nan_to_num(nows, neginf=time.time()), events.times
            )
            self._take(
                events._replace(times=times), nows, refused & ~np.isnan(events.scores), before
            )

    def _take(self, events: Events, nows: Floats, refused: Bools, before: float) -> None:
        """Join events, given the time that each found on the clock."""
        started = nows > -math.inf
        start = float(nows[started].min(initial=self._clock.now))
        self._move_on(before, start)
        predicted, groups = ~np.isnan(events.scores) & ~refused, np.zeros(len(nows), np.int32)
        names = events.groups._replace(codes=events.groups.codes[predicted])
        groups[predicted] = self._groups.admit(names, events.times[predicted])
        self._dropped["future"] += int(refused.sum())
        (rows,) = np.nonzero(~refused & (groups >= 0))
        slots = self._table.slots(events.ids[rows], self._max_waiting)
        rows, slots = rows[slots >= 0], slots[slots >= 0]
        self._dropped["full"] += len(nows) - len(rows) - int(refused.sum())

        arrivals = np.where(started, nows, start if start > -math.inf else math.nan)
        columns: list[Array] = [
            events.scores,
            events.statuses,
            events.times,
            groups,
            nows,
            arrivals,
        ]
        for some in rounds(slots):  # Events of different ids have no bearing on each other.
            self._join(slots[some], *(column[rows[some]] for column in columns))
        self._table.remove(np.unique(slots[self._table.time[slots] == math.inf]))
        self._sweep()

    def _join(
        self,
        slots: Indices,
        scores: Floats,
        statuses: Array,
        times: Floats,
        groups: Array,
        nows: Floats,
        arrivals: Floats,
    ) -> None:
        """Apply one event to each of several slots."""
        table, cutoffs = self._table, nows - self._maturity
        matured = slots[table.time[slots] <= cutoffs]
        self._settle(matured)
        table.blank(matured)

        predicted, known = ~np.isnan(scores), ~np.isnan(table.score[slots])
        late = predicted & ~known & (times <= cutoffs)
        new = predicted & ~known & ~late
        labelled = (statuses != Status.PENDING) & ~late
        self._dropped["late"] += int(np.count_nonzero(late))
        self._dropped["repeated"] += int(np.count_nonzero(predicted & known & ~labelled))

        self._recent.count(table, slots[labelled & known], -1)
        table.status[slots[labelled]] = statuses[labelled]
        table.score[slots[new]], table.group[slots[new]] = scores[new], groups[new]
        table.set_times(slots[new], times[new])
        early = labelled & (table.time[slots] == math.inf)
        table.set_times(slots[early], arrivals[early])
        self._recent.count(table, slots[new | (labelled & known)], 1)

    def _move_on(self, before: float, start: float) -> None:
        """Bring the windows to the clock's time, which was `before`, and began at `start`."""
        now, step = self._clock.now, self._step
        if now == -math.inf:
            if self._clock.latest > now:
                self._recent.move_to(now, self._clock.latest // step)
            return
        if before == -math.inf:
            self._table.set_times(np.flatnonzero(np.isnan(self._table.time)), start)
        self._recent.move_to(now // step - round(self._window / step) + 1, now // step)
        self._groups.move_to(now - self._maturity)

    def _sweep(self) -> None:
        cutoff = self._clock.now - self._maturity
        if len(due := self._table.due(cutoff)):
            self._settle(due)
            self._table.remove(due)
        self._groups.forget(cutoff - self._window)

    def _settle(self, slots: Indices) -> None:
        if not len(slots):
            return
        table = self._table
        predicted = ~np.isnan(table.score[slots])
        self._dropped["unmatched"] += len(slots) - int(predicted.sum())
        slots = slots[predicted]
        statuses = table.status[slots]
        unlabelled = slots[statuses == Status.PENDING]
        self._recent.count(table, unlabelled, -1)
        table.status[unlabelled] = Status.NEVER_LABELLED
        self._recent.count(table, unlabelled, 1)

        left_out = statuses == Status.IGNORED
        self._dropped["ignored"] += int(left_out.sum())
        if self._unlabelled == "skip":
            left_out |= statuses == Status.PENDING
            self._dropped["unlabelled"] += len(unlabelled)
        slots = slots[~left_out]
        positive = table.status[slots] == Status.POSITIVE
        self._groups.file(table.group[slots], positive, table.score[slots], table.time[slots])

    def _settings(self) -> dict[str, Any]:
        return self._shape | {
            "maturity": self._maturity,
            "thresholds": self._thresholds.tolist(),
            "unlabelled": self._unlabelled,
            "max_waiting": self._max_waiting,
        }

    def _to_node(self) -> Node:
        with self._lock:
            node = Node(self._kind, self._settings())
            node.children.append(to_node(node.settings.pop("template")))
            node.children.extend(self._groups.nodes())
            node.counters.update(
                dropped=self.dropped, negative_label=self._negative_label, source=self._source
            )
            self._clock.store(node.counters)
            self._table.store(node)
            self._recent.store(node)
        return node

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        monitor = cls(**node.settings, template=from_node(node.children[0]))
        monitor._groups.restore(node.children[1:])
        monitor._dropped = {reason: int(node.counters["dropped"][reason]) for reason in REASONS}
        monitor._negative_label = node.counters["negative_label"]
        monitor._source = dict(node.counters["source"])
        monitor._clock.restore(node.counters)
        monitor._table.restore(node)
        monitor._recent.restore(node)
        monitor._move_on(monitor._clock.now, monitor._clock.now)
        return monitor
