"""The monitor that a program holds: its arguments, its lock, merging and saving."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Literal, Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.saving import Saveable, from_node, from_node_as, to_node
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, as_array, is_null
from streampr.inputs.batch import Totals, as_probabilities, check
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.ids import parse_id
from streampr.inputs.keys import Key, as_key
from streampr.inputs.labels import Categorical, Label, LabelRule, Verdict, as_unlabelled
from streampr.inputs.numbers import as_count, as_number, as_thresholds
from streampr.inputs.shapes import aligned, per_row
from streampr.inputs.times import as_duration, as_time, as_times
from streampr.monitoring import singles
from streampr.monitoring.alarms import Alarm
from streampr.monitoring.daemon.source import Source
from streampr.monitoring.events import Bookmark, Events, as_ids, blank, group_name, group_names
from streampr.monitoring.index import unit_codes
from streampr.monitoring.join import LiveJoin
from streampr.monitoring.recent import Recent
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.snapshot import GroupViews, Snapshot
from streampr.monitoring.table import STATUS_OF, LabelStatus
from streampr.monitoring.views import Reading
from streampr.state import legacy
from streampr.state.node import MONITOR, Node
from streampr.stats.estimates import Estimated

MAX_THRESHOLDS = 1000
_SIGNALS = {
    "min_precision": "minimum precision",
    "min_recall": "minimum recall",
    "min_ap": "minimum AP",
    "max_drop": "maximum drop",
}
_NEGATIVE_LABELS = {Verdict.ZERO: 0, Verdict.MINUS_ONE: -1}


class Monitor(Saveable, kind=MONITOR):
    """Precision and recall of a live model whose labels come late. It is safe across threads.

    A prediction waits for its label until it is `maturity` old, and then *settles*: it enters a
    `WindowedPR`, once. Time is that of the latest event.

    Args:
        window: The length of the windows, as text such as "24h", a timedelta or seconds.
        step: How far they move at a time. The default is an hour or, if the window is no whole
            number of hours, a tenth of the window.
        maturity: How long a prediction waits for its label.
        thresholds: Those in live use.
        unlabelled: What a row is that matures without a label, as for `Log`. Without it, the
            settled figures are NaN while the labelled rows are no fair sample.
        unmatched: Without "skip", the settled figures are NaN while over 2% of the positive labels
            find no waiting prediction.
        pos_label: The positive label. All others are then negative.
        ignore_label: Rows with this label are left out.
        resolution: That of the histograms of the settled rows; 2048 by default.
        template: In place of those three, an empty accumulator for the settled rows.
        max_waiting: New ids are dropped while so many wait.
        min_precision: Raise an alarm when precision at a live threshold is shown to be lower.
        min_recall: The same for recall.
        min_ap: The same for AP.
        max_drop: Raise an alarm when the model ranks worse than it usually does, and that takes
            more than this from AP at the usual prevalence.
        baseline: Healthy rows, as an accumulator or the path of its state. Without it, the
            monitor's own earlier rows serve.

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
        step: object = None,
        maturity: object = "24h",
        thresholds: object = (),
        unlabelled: Literal["negative", "skip", "estimate"] | None = None,
        unmatched: Literal["skip"] | None = None,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        resolution: int | None = None,
        template: Buffered | None = None,
        max_waiting: int = 10_000_000,
        min_precision: float | None = None,
        min_recall: float | None = None,
        min_ap: float | None = None,
        max_drop: float | None = None,
        baseline: Accumulator | str | os.PathLike[str] | None = None,
    ) -> None:
        live = np.unique(as_thresholds(thresholds, "threshold"))
        as_count(len(live), "number of thresholds", 0, MAX_THRESHOLDS)
        limits = zip(_SIGNALS, (min_precision, min_recall, min_ap, max_drop), strict=True)
        if (min_precision, min_recall) != (None, None) and not len(live):
            remedy = "Give `thresholds=`."
            raise InputError("Precision and recall are watched at a threshold.", remedy)
        if baseline is not None and (min_ap, max_drop) == (None, None):
            raise InputError("A baseline is for an alarm on AP.", "Give `max_drop=` or `min_ap=`.")
        if unmatched not in (None, "skip"):
            cause = f"A monitor cannot take the unmatched positives as {shown(unmatched)}."
            raise InputError(cause, 'Leave them out with `unmatched="skip"`.')
        options = {"pos_label": pos_label, "ignore_label": ignore_label, "resolution": resolution}
        given = [name for name, value in options.items() if value is not None]
        if given and template is not None:
            raise InputError(f"A template has its own {listed(given)}.", "Set that there.")
        if template is None:
            template = HistogramPR(pos_label=pos_label, ignore_label=ignore_label)
        if resolution is not None:
            template = template._empty_copy(resolution=resolution)
        template = as_template(template)
        self._rule = template._rule
        if self._rule.lower_is_positive:
            raise InputError("A monitor flags high scores.", "Negate the scores and thresholds.")
        if self._rule.negative_rate is not None:
            raise InputError("A monitor sees all rows, and takes no negative rate.")
        settings = template._settings
        # Bins are made exact at the thresholds that are watched.
        if "cuts" in settings:
            template = template._empty_copy(cuts=[*settings["cuts"], *live])
        if "thresholds" in settings:
            template = template._empty_copy(thresholds=[*settings["thresholds"], *live])
        length = as_duration(window, "window")
        usual = length / 10 if length % 3600 else 3600
        self._settings = MonitorSettings(
            length,
            as_duration(usual if step is None else step, "step"),
            as_duration(maturity, "maturity"),
            as_unlabelled(unlabelled),
            live,
            as_count(max_waiting, "most waiting rows", 1, 400_000_000),
            {name: as_number(v, _SIGNALS[name], 0, 1) for name, v in limits if v is not None},
            template,
            unmatched,
        )
        self._join = LiveJoin(self._settings, baseline)
        self._lock = threading.RLock()
        self._singles: list[singles.Single] = []
        self._bookmark = Bookmark()
        self._source: Source | None = None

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

    @property
    def label_rule(self) -> LabelRule:
        """Which labels are positive, and which are ignored."""
        return self._rule

    @property
    def bookmark(self) -> Bookmark:
        """How far `run_monitor` has read: its `lines`, `bad_lines` and `position` in each file."""
        return self._bookmark

    def predict(
        self,
        ids: object,
        scores: object,
        times: object,
        *,
        groups: object = None,
        units: object = None,
        sampling_probability: object = None,
    ) -> None:
        """Add predictions. Of several predictions for one id, the first stands.

        Once a label has named its group, each group may have a prediction for the same id.

        A bad value raises `InputError`, and none of the batch is counted.

        Args:
            ids: The id of each prediction, as text or an int. Its label will come under the same
                id.
            scores: The model's score for each prediction.
            times: When each was made, as a datetime or epoch seconds; or one time for all.
            groups: The group of each, such as the model's version; or one group for all.
            units: What ties predictions together, such as their user. Intervals and alarms then
                allow for positives that come in bursts.
            sampling_probability: Each one's chance of getting a label. Once any is given, a row
                without one was not drawn.
        """
        single = singles.prediction(ids, scores, times, groups, units)
        if single and sampling_probability is None:
            self._hold_back(single)
            return
        texts, array = as_ids(ids), as_array(scores, "scores")
        aligned(np.empty(len(texts)), "ids", array)
        checked = check(np.zeros(array.shape, bool), array, None, LabelRule()).scores
        seconds, names = as_times(times, array), group_names(groups, array)
        statuses, codes = np.zeros(len(texts), np.int8), _coded_units(units, array)
        chances = _probabilities(sampling_probability, array)
        with self._held() as join:
            join.follow_batch(Events(texts, checked, statuses, seconds, names, codes, chances))

    def label(
        self,
        ids: object,
        labels: object,
        times: object = None,
        *,
        groups: object = None,
        sampling_probability: object = None,
    ) -> None:
        """Add labels, before or after their predictions. Of several for one id, the last stands.

        Args:
            ids: The ids of the predictions.
            labels: The true class for each id.
            times: When the labels became known, which also moves time on. The default is the latest
                time seen.
            groups: The group of each label's prediction, or one group for all. Give it where groups
                share ids. A label without a group is for the first prediction with its id.
            sampling_probability: As in `predict`, if it is known only now.
        """
        is_plain = type(labels) in singles.LABELS and sampling_probability is None
        if is_plain and self._took_label(ids, labels, times, groups):
            return
        texts, array = as_ids(ids), as_array(labels, "labels")
        none = blank(len(texts))
        if array.size not in (1, len(texts)):
            raise InputError(f"There are {len(texts):,} ids and {array.size:,} labels.")
        seconds = none if times is None else as_times(times, none)
        with self._held() as join:
            statuses = self._statuses(np.broadcast_to(array.reshape(-1), len(texts)), len(texts))
            events = Events(
                texts,
                none,
                statuses,
                seconds,
                group_names(groups, none),
                _coded_units(None, none),
                _probabilities(sampling_probability, none),
            )
            (join.follow if times is None else join.follow_batch)(events)

    def advance(self, now: object) -> None:
        """Move time on, as when traffic has stopped. It never moves back.

        Args:
            now: A datetime, or epoch seconds.
        """
        seconds = as_time(now)
        with self._held() as join:
            join.advance(seconds)

    def take(self, events: Events | None, bookmark: Bookmark) -> None:
        """Add events for `run_monitor`. A checkpoint has both them and their bookmark, or neither.

        Args:
            events: Checked events in the order that they came, if there are any.
            bookmark: How far the input has been read with them.
        """
        with self._held() as join:
            if events:
                join.follow(events)
            self._bookmark = bookmark

    def note_silence(self, seconds: float) -> None:
        """Age the recent view alone, so that a stalled feed shows and its backlog is still in time.

        Args:
            seconds: How long ago an event last moved time on. The next that does ends the silence.
        """
        with self._held() as join:
            step = self._settings.step
            join.views.silent_until = join.clock.now + seconds // step * step

    def note_source(self, source: Source) -> None:
        """Record what `run_monitor` reads, for the page to show.

        Args:
            source: The inputs as they are now.
        """
        self._source = source

    def settled(self, group: Key = None) -> Curve:
        """Return the curve of the window that ends `maturity` ago, for one group or for all.

        While too many positives find no prediction, the curve is empty and its figures are NaN.
        `snapshot().unmeasurable` then has the reason.

        Args:
            group: The name of a group; by default all rows.
        """
        with self._held() as join:
            rows = join.views.settled_rows()
            settled = rows.rows_of(self._name_of(group))
            if rows.why_incomplete:
                return settled._empty_copy().curve()
            unit_sums = join.views.unit_sums()
        return replace(settled.curve(), unit_sums=unit_sums)

    def recent(self, group: Key = None, *, confidence: float = 0.95) -> Recent:
        """Return what is known of the window that ends now, for one group or for all.

        Args:
            group: The name of a group; by default all rows.
            confidence: The level of the confidence limits.
        """
        with self._held() as join:
            return Reading(join.views).recent(self._name_of(group), confidence)

    def estimated(self, group: Key = None, *, confidence: float = 0.95) -> Estimated:
        """Return what the window that ends now is expected to show once its labels have come.

        Args:
            group: The name of a group; by default all rows.
            confidence: The level of the confidence limits.
        """
        with self._held() as join:
            return Reading(join.views).estimated([self._name_of(group)], confidence)[0]

    def alarms(self) -> list[Alarm]:
        """Return the alarms that stand, for all rows or for a group.

        However often this is called, a model whose windows meet its limits has a false alarm in
        about 5% of months at most. If days differ, a model that sits at its limit has many windows
        that do not. An alarm ends when the figures have recovered. Labels that have stopped or
        slowed down have the signals "labels_stopped" and "labels_slow".
        """
        with self._held() as join:
            return Reading(join.views).alarms().sorted_standing()

    def past_alarms(self) -> list[Alarm]:
        """Return the latest 1,000 alarms that have ended, in the order of their ends."""
        with self._held() as join:
            return Reading(join.views).alarms().past

    def snapshot(self, *, confidence: float = 0.95) -> Snapshot:
        """Return every view of all rows and of each group, and the alarms, as of one moment.

        Args:
            confidence: The level of the confidence limits.
        """
        with self._held() as join:  # Events wait only while the views are copied.
            views, mark = join.views.copy(), self._bookmark
            taken_at = time.time()
            reading, counts = Reading(views), (self.now, self.waiting, self.dropped)
        names = ["", *views.groups.names()]
        own = {
            name: GroupViews(
                reading.settled.rows_of(name), reading.recent(name, confidence), estimated
            )
            for name, estimated in zip(names, reading.estimated(names, confidence), strict=True)
        }
        alarms = reading.alarms()
        return Snapshot(
            *counts,
            confidence,
            alarms.sorted_standing(),
            self._settings.signals,
            own,
            past_alarms=alarms.past,
            lines={"lines": mark.lines, "bad_lines": mark.bad_lines} if mark.fields else {},
            by=by.split(",") if (by := mark.fields.get("groups by")) else [],
            unmeasurable=reading.settled.why_unmeasurable,
            unit_sums=views.unit_sums(),
            windows=views.groups.windows(),
            settled_rows=reading.settled,
            settings=self._settings,
            source=self._source,
            taken_at=taken_at,
            last_label=views.stops.last_label,
            settled_until=views.stops.cutoff(views._clock.now),
        )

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
        twin = from_node_as(Monitor, to_node(other))
        with self._held() as join:
            bookmark = self._bookmark.plus(twin._bookmark)
            twin._join.advance(join.clock.now)
            join.merge(twin._join, to_node(twin))
            self._bookmark = bookmark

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

    def _took_label(self, id: object, label: object, time: object, group: object) -> bool:
        """Take one label, if it is good and needs none of the full checks."""
        verdict = self._rule.verdict(label)
        single = singles.label(id, STATUS_OF[verdict], time, group)
        if not single or verdict >= Verdict.MISSING:
            return False
        with self._lock:
            known = self._bookmark.negative_label
            if _NEGATIVE_LABELS.get(verdict, known) != known:
                return False
            self._hold_back(single)
        return True

    def _statuses(self, labels: Array | Categorical[object], count: int) -> Array:
        known = self._bookmark.negative_label
        batch = check(labels, np.zeros(count), None, self._rule, negative_label=known)
        spelt = Totals(negative_label=known).plus(batch.totals).negative_label
        self._bookmark = replace(self._bookmark, negative_label=spelt)
        statuses = np.full(count, LabelStatus.IGNORED, np.int8)
        kept = slice(None) if batch.kept is None else batch.kept
        statuses[kept] = LabelStatus.NEGATIVE + batch.positive
        return statuses

    def _name_of(self, group: Key) -> str:
        name, groups = group_name(as_key(group)), self._join.views.groups
        if not groups.knows(name):
            known = f"The groups are {listed(groups.names())}." if groups.names() else ""
            raise InputError(f"No prediction has been in the group {shown(name)}. {known}".rstrip())
        return name

    def _require_alike(self, other: "Monitor") -> None:
        """Refuse a monitor whose rows mean something else."""
        ours = {**self._settings.required_to_merge, **self._bookmark.fields}
        theirs = {**other._settings.required_to_merge, **other._bookmark.fields}
        for name in (name for name in ours if name in theirs):
            if ours[name] != theirs[name]:
                a, b = ("nothing" if v is None else shown(v) for v in (theirs[name], ours[name]))
                raise InputError(
                    f"The other monitor has {name.replace('_', ' ')} {a}, not {b}.",
                    "Give the settings that it has. Durations here are seconds.",
                )

    def _to_node(self) -> Node:
        template = to_node(self._settings.template)
        node = Node(self._kind, dict(self._settings.arguments), children=[template])
        # Callers wait only while the views are copied, and not while anything is encoded.
        with self._join.table.copied(self._held, node):
            views, source = self._join.views.copy(), asdict(self._bookmark)
            node.counters["labels_name_groups"] = self._join.labels_name_groups
            node.counters.update(dropped=self.dropped, negative_label=source.pop("negative_label"))
        node.counters["source"] = source
        views.store(node)
        return node

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        node = legacy.monitor(node)
        template = as_template(from_node(node.children[0]))
        monitor = cls._built_with({**node.settings, "template": template})
        negative = node.counters["negative_label"]
        monitor._bookmark = Bookmark(**node.counters["source"], negative_label=negative)
        monitor._join.restore(node)
        return monitor


def _probabilities(given: object, rows: Array) -> Array:
    if given is None:
        return np.zeros(rows.size)
    return as_probabilities(per_row(given, "sampling probabilities", rows))


def _coded_units(units: object, rows: Array) -> Array:
    if units is None:
        return np.zeros(rows.size, np.int32)
    values, codes = Categorical.of(as_array(units, "units"), "units")
    texts = ["" if is_null(value) else parse_id(str(value)) for value in values]
    return unit_codes(as_ids(texts)).take(per_row(codes, "units", rows))
