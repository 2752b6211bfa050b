"""The monitor that a program holds: its arguments, its lock, merging and saving."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Literal, Self

import numpy as np

from streampr.accumulators import protocol
from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.clock import Clock
from streampr.accumulators.saving import Saveable, from_node, to_node
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, as_array
from streampr.inputs.batch import Totals, aligned, check
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.keys import Key, as_key
from streampr.inputs.labels import Coded, LabelRule, Verdict, as_unlabelled
from streampr.inputs.numbers import as_count, as_thresholds
from streampr.inputs.times import as_duration, as_time, as_times
from streampr.monitoring import singles
from streampr.monitoring.alarms import Alarm, Limits
from streampr.monitoring.events import Events, as_ids, blank, group_name, group_names
from streampr.monitoring.join import REASONS, LiveJoin
from streampr.monitoring.recent import Recent
from streampr.monitoring.table import STATUS_OF, Status
from streampr.monitoring.views import Views
from streampr.monitoring.watch import baselines_in
from streampr.state import legacy
from streampr.state.node import Node
from streampr.stats.estimates import Estimated

MAX_THRESHOLDS = 1000
_MAY_DIFFER = {"template", "thresholds", "cuts", "max_waiting", *vars(Limits())}
"""The settings that two monitors need not share to merge."""
_NEGATIVE_LABELS = {Verdict.ZERO: 0, Verdict.MINUS_ONE: -1}


class Monitor(Saveable, kind="monitor"):
    """Precision and recall of a live model whose labels come late. It is safe across threads.

    A prediction waits for its label until it is `maturity` old, and then *settles*: it enters a
    `WindowedPR`, once. Time is that of the latest event.

    Args:
        window: The length of the windows, as text such as "24h", a timedelta or seconds.
        step: How far they move at a time.
        maturity: How long a prediction waits for its label.
        thresholds: Those in live use.
        unlabelled: Whether a row that matures without a label is skipped, or is a negative.
        template: An empty accumulator for the settled rows, which also says how to read labels.
        max_waiting: New ids are dropped while so many wait.
        min_precision: Raise an alarm when precision at a live threshold is shown to be lower.
        min_recall: The same for recall.
        min_ap: The same for AP.
        max_drop: Raise an alarm when AP is shown to be more than this below the baseline's.
        baseline: An accumulator of healthy rows. Without it, the first settled rows serve.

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
        min_precision: float | None = None,
        min_recall: float | None = None,
        min_ap: float | None = None,
        max_drop: float | None = None,
        baseline: Accumulator | None = None,
    ) -> None:
        self._maturity = wait = as_duration(maturity, "maturity")
        self._thresholds = np.unique(as_thresholds(thresholds, "threshold"))
        as_count(len(self._thresholds), "number of thresholds", 0, MAX_THRESHOLDS)
        self._unlabelled = as_unlabelled(unlabelled)
        self._limits = Limits(min_precision, min_recall, min_ap, max_drop)
        if (min_precision, min_recall) != (None, None) and not len(self._thresholds):
            raise InputError(
                "Precision and recall are watched at a threshold.", "Give `thresholds=`."
            )
        if baseline is not None and (min_ap, max_drop) == (None, None):
            raise InputError("A baseline is for an alarm on AP.", "Give `max_drop=` or `min_ap=`.")
        template = as_template(HistogramPR() if template is None else template)
        self._rule, settings = protocol.traits(template).rule, protocol.settings(template)
        if self._rule.lower_is_positive:
            raise InputError(
                "A monitor flags high scores.", "Negate the scores and the thresholds."
            )
        for name in settings.keys() & {"cuts", "thresholds"}:  # So that bins are exact there.
            template = protocol.empty_like(template, **{name: [*settings[name], *self._thresholds]})
        empty = WindowedPR(window, step, template)
        self._shape = protocol.settings(empty)
        """The `window`, `step` and `template` of each group's settled rows."""
        self._step: float = self._shape["step"]

        negative = self._unlabelled == "negative"
        views = Views(empty, wait, self._thresholds, negative, self._limits)
        if views.watch and baseline is not None:
            views.watch.baselines = baselines_in(baseline)
        # A step in time as long as the horizon would empty the window, or cut short every wait.
        horizon = max(min(self._shape["window"], wait), self._step)
        clock = Clock(horizon, stride=max(horizon / 10, 2 * self._step))
        most = as_count(max_waiting, "most waiting rows", 1, 400_000_000)
        self._join = LiveJoin(views, clock, wait, negative, most)
        self._lock = threading.RLock()
        self._singles: list[singles.Single] = []
        self._negative_label: int | None = None
        self._silent_until = -math.inf
        """How far the command's feed would have come, if it had not fallen silent."""
        self._source: dict[str, Any] = {}
        """What the command reads, and how far it has, which is saved with the rows read so far."""

    @property
    def now(self) -> float:
        """The epoch seconds that the stream has reached; NaN before it has a time."""
        with self._held() as join:
            return join.clock.now if join.clock.now > -math.inf else math.nan

    @property
    def waiting(self) -> int:
        """The number of ids in the join table, labelled or not."""
        with self._held() as join:
            return len(join.table)

    @property
    def dropped(self) -> dict[str, int]:
        """The number of rows or events left out so far, by reason."""
        with self._held() as join:
            return dict(join.dropped)

    @property
    def groups(self) -> list[str]:
        """The names of the groups that have had predictions lately."""
        with self._held() as join:
            return join.views.groups.names()

    def predict(self, ids: object, scores: object, times: object, *, groups: object = None) -> None:
        """Add predictions. Of several predictions for one id, the first stands.

        A bad value raises `InputError`, and none of the batch is counted.

        Args:
            ids: The id of each prediction, as text or an int. Its label will come under the same
                id.
            scores: The model's score for each prediction.
            times: When each was made, as a datetime or epoch seconds; or one time for all.
            groups: The group of each, such as the model's version; or one group for all.
        """
        if single := singles.prediction(ids, scores, times, groups):
            self._hold_back(single)
            return
        texts, array = as_ids(ids), as_array(scores, "scores")
        aligned(np.empty(len(texts)), "ids", array)
        checked = check(np.zeros(array.shape, bool), array, None, LabelRule()).scores
        seconds, names = as_times(times, array), group_names(groups, array)
        with self._held() as join:
            join.follow_batch(Events(texts, checked, np.zeros(len(texts), np.int8), seconds, names))

    def label(self, ids: object, labels: object, times: object = None) -> None:
        """Add labels, before or after their predictions. Of several for one id, the last stands.

        Args:
            ids: The ids of the predictions.
            labels: The true class for each id.
            times: When the labels became known, which also moves time on. The default is the latest
                time seen.
        """
        if type(labels) in singles.LABELS and self._took_label(ids, labels, times):
            return
        texts, array = as_ids(ids), as_array(labels, "labels")
        none = blank(len(texts))
        if array.size not in (1, len(texts)):
            raise InputError(f"There are {len(texts):,} ids and {array.size:,} labels.")
        seconds = none if times is None else as_times(times, none)
        with self._held() as join:
            statuses = self._statuses(np.broadcast_to(array.reshape(-1), len(texts)), len(texts))
            events = Events(texts, none, statuses, seconds, group_names(None, none))
            (join.follow if times is None else join.follow_batch)(events)

    def advance(self, now: object) -> None:
        """Move time on, as when traffic has stopped. It never moves back.

        Args:
            now: A datetime, or epoch seconds.
        """
        seconds = as_time(now)
        with self._held() as join:
            join.advance(seconds)

    def settled(self, group: Key = None) -> Curve:
        """Return the curve of the window that ends `maturity` ago, for one group or for all.

        Args:
            group: The name of a group; by default all rows.
        """
        with self._held() as join:
            settled = join.views.groups.settled(self._name_of(group))
        return settled.curve()

    def recent(self, group: Key = None, *, confidence: float = 0.95) -> Recent:
        """Return what is known of the window that ends now, for one group or for all.

        Args:
            group: The name of a group; by default all rows.
            confidence: The level of the confidence limits.
        """
        with self._held():
            return self._recent([self._name_of(group)], confidence)[0]

    def estimated(self, group: Key = None, *, confidence: float = 0.95) -> Estimated:
        """Return what the window that ends now is expected to show once its labels have come.

        Args:
            group: The name of a group; by default all rows.
            confidence: The level of the confidence limits.
        """
        with self._held():
            return self._estimated([self._name_of(group)], confidence)[0]

    def alarms(self) -> list[Alarm]:
        """Return the limits that the model is shown to be below, in all rows or in a group.

        However often this is called, a model that meets its limits has a false alarm in at most
        5% of months. An alarm clears when later rows show a recovery.
        """
        with self._held() as join:
            return join.views.alarms(join.clock.now, join.table)

    def merge(self, other: "Monitor") -> None:
        """Add the rows of a monitor that was given other ids.

        Both monitors are first brought to the later of their times.

        Args:
            other: The other monitor, which is left unchanged. Its thresholds and limits may differ,
                and are not taken over.
        """
        if not isinstance(other, Monitor):
            raise InputError(f"Cannot merge {shown(other)} into a Monitor.")
        self._require_alike(other)
        twin: Monitor = from_node(to_node(other))
        with self._held() as join:
            totals = Totals(negative_label=self._negative_label)
            negative_label = totals.plus(Totals(negative_label=twin._negative_label)).negative_label
            now = max(join.clock.now, twin._join.clock.now)
            twin._join.advance(now)
            node, theirs = to_node(twin), twin._join
            if join.table.overlaps(node):
                raise InputError("The same id waits in both monitors, so they cannot be merged.")
            if not join.views.groups.has_room_for(theirs.views.groups):
                raise InputError("The two monitors have more groups than one can hold.")
            join.advance(now)
            join.clock.merge(theirs.clock)
            codes = join.views.groups.merge(theirs.views.groups)
            recoded = np.array(
                [codes.get(code, 0) for code in range(max(codes, default=0) + 1)], np.int32
            )
            slots = join.table.add(node, recoded.take)
            join.views.merge(
                theirs.views, codes, join.table, slots[~np.isnan(join.table.score[slots])]
            )
            join.dropped = {
                name: count + theirs.dropped[name] for name, count in join.dropped.items()
            }
            self._negative_label = negative_label
            self._source = {
                k: v for k, v in (twin._source | self._source).items() if k != "position"
            }

    def __repr__(self) -> str:
        return f"<Monitor now={self.now:.15g} waiting={self.waiting}>"

    @contextmanager
    def _held(self) -> Iterator[LiveJoin]:
        """Hold the lock, with every event so far in the join."""
        with self._lock:
            if self._singles:
                events, self._singles = singles.as_events(self._singles), []
                self._join.follow(events)
            yield self._join

    def _hold_back(self, single: singles.Single) -> None:
        with self._lock:
            self._singles.append(single)
            if len(self._singles) >= singles.MOST_SINGLES:
                with self._held():
                    pass

    def _took_label(self, id: object, label: object, time: object) -> bool:
        """Take one label, if it is good and needs none of the full checks."""
        verdict = self._rule.verdict(label)
        single = singles.label(id, STATUS_OF[verdict], time)
        with self._lock:
            spelt = _NEGATIVE_LABELS.get(verdict, self._negative_label)
            if (
                not single
                or verdict >= Verdict.MISSING
                or self._negative_label not in (None, spelt)
            ):
                return False
            self._negative_label = spelt
            self._hold_back(single)
        return True

    def _statuses(self, labels: Array | Coded, count: int) -> Array:
        batch = check(
            labels, np.zeros(count), None, self._rule, negative_label=self._negative_label
        )
        totals = Totals(negative_label=self._negative_label).plus(batch.totals)
        self._negative_label = totals.negative_label
        statuses = np.full(count, Status.IGNORED, np.int8)
        statuses[slice(None) if batch.kept is None else batch.kept] = (
            Status.NEGATIVE + batch.positive
        )
        return statuses

    def _name_of(self, group: Key) -> str:
        name, groups = group_name(as_key(group)), self._join.views.groups
        if not groups.knows(name):
            known = f"The groups are {listed(groups.names())}." if groups.names() else ""
            raise InputError(f"No prediction has been in the group {shown(name)}. {known}".rstrip())
        return name

    @property
    def _shown(self) -> range:
        return self._join.views.shown(self._join.clock.latest, self._silent_until)

    def _recent(self, names: list[str], confidence: float) -> list[Recent]:
        return [self._join.views.recent(name, self._shown, confidence) for name in names]

    def _estimated(self, names: list[str], confidence: float) -> list[Estimated]:
        join = self._join
        return join.views.estimated(names, join.clock.now, self._shown, join.table, confidence)

    def _require_alike(self, other: "Monitor") -> None:
        """Refuse a monitor whose rows mean something else."""
        ours, theirs = (
            {"kind": type(m._shape["template"]).__name__}
            | protocol.settings(m._shape["template"])
            | m._settings()
            | m._source.get("fields", {})
            for m in (self, other)
        )
        for name in (name for name in ours if name in theirs and name not in _MAY_DIFFER):
            if ours[name] != theirs[name]:
                a, b = ("nothing" if v is None else shown(v) for v in (theirs[name], ours[name]))
                raise InputError(
                    f"The other monitor has {name.replace('_', ' ')} {a}, not {b}.",
                    "Give the settings that it has. Durations here are seconds.",
                )

    def _settings(self) -> dict[str, Any]:
        return (
            self._shape
            | self._limits.given
            | {
                "maturity": self._maturity,
                "thresholds": self._thresholds.tolist(),
                "unlabelled": self._unlabelled,
                "max_waiting": self._join.most_waiting,
            }
        )

    def _to_node(self) -> Node:
        node = Node(self._kind, self._settings())
        node.children.append(to_node(node.settings.pop("template")))
        # Callers wait only while the views are copied, and not while anything is encoded.
        with self._join.table.copied(self._held, node):
            views = deepcopy(self._join.views)
            self._join.clock.store(node.counters)
            source = dict(self._source)
            node.counters.update(
                dropped=self.dropped, negative_label=self._negative_label, source=source
            )
        views.store(node)
        return node

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        node = legacy.monitor(node)
        monitor = cls(**node.settings, template=from_node(node.children[0]))
        join = monitor._join
        join.dropped = {reason: int(node.counters["dropped"][reason]) for reason in REASONS}
        monitor._negative_label = node.counters["negative_label"]
        monitor._source = dict(node.counters["source"])
        join.clock.restore(node.counters)
        join.table.add(node)
        join.views.restore(node, join.table)
        join.move_on(join.clock.now, join.clock.now)
        return monitor
