"""`Monitor`, which a program holds. It checks its input, holds the lock, and merges and saves.

The work is done elsewhere. `join.py` joins labels to predictions and settles the rows, `views.py`
keeps the figures, and `watch.py` keeps the alarms. Calls with one event take the fast path of
`singles.py`.
"""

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
from streampr.inputs.arrays import Array, Floats, as_array, is_null
from streampr.inputs.batch import Totals, as_probabilities, check
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.ids import parse_id
from streampr.inputs.keys import Key, as_key
from streampr.inputs.labels import Categorical, Label, LabelRule, Verdict, as_unlabelled
from streampr.inputs.numbers import as_count, as_number, as_thresholds
from streampr.inputs.shapes import aligned, per_row
from streampr.inputs.times import as_duration, as_time, as_times
from streampr.monitoring import singles
from streampr.monitoring.alarms import MAX_DROP, MIN_AP, MIN_PRECISION, MIN_RECALL, Alarm
from streampr.monitoring.daemon.source import SourceStatus
from streampr.monitoring.events import (
    ALL_ROWS,
    Bookmark,
    Events,
    as_ids,
    group_name,
    group_names,
    nan_column,
)
from streampr.monitoring.index import unit_codes
from streampr.monitoring.join import LiveJoin
from streampr.monitoring.recent import Recent
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.snapshot import GroupViews, Snapshot
from streampr.monitoring.table import STATUS_OF_VERDICT, LabelStatus
from streampr.monitoring.views import ViewFigures
from streampr.state import legacy
from streampr.state.node import MONITOR, Node
from streampr.stats.estimates import Estimated

MAX_THRESHOLDS = 1000
"""Each threshold has counts in every pane of every group, and its own metrics and alarms. The
ledger numbers those counts in 16 bits, which would hold no more than some 6,500 thresholds."""
_LARGEST_MAX_WAITING = 400_000_000
"""The index numbers its buckets in 32 bits, and has up to five buckets for each waiting id."""
_HOUR = 3600
_STEPS_IN_ODD_WINDOW = 10
"""A window that is no whole number of hours has so many steps by default."""
_LIMIT_NAMES = {
    MIN_PRECISION: "minimum precision",
    MIN_RECALL: "minimum recall",
    MIN_AP: "minimum AP",
    MAX_DROP: "maximum drop",
}
"""What an error calls each limit."""
_NEGATIVE_LABELS = {Verdict.ZERO: 0, Verdict.MINUS_ONE: -1}
"""The two spellings of a negative label, which one monitor cannot mix."""


class Monitor(Saveable, kind=MONITOR):
    """Precision and recall of a live model whose labels come late. It is safe across threads.

    A prediction waits for its label until it is `maturity` old, and then *settles*: it enters a
    `WindowedPR`, once. The monitor's time is that of the latest event.

    Args:
        window: The length of the windows, as text such as "24h", a timedelta or seconds.
        step: How far they move at a time. The default is an hour or, if the window is no whole
            number of hours, a tenth of the window.
        maturity: How long a prediction waits for its label.
        thresholds: The thresholds that are in live use.
        unlabelled: What a row is that matures without a label, as for `Log`. Without it, the
            settled figures are NaN while the labelled rows are no fair sample.
        unmatched: Without "skip", the settled figures are NaN while over 2% of the positive labels
            find no waiting prediction.
        pos_label: The positive label. All others are then negative.
        ignore_label: Rows with this label are left out.
        resolution: The resolution of the histograms of the settled rows; 2048 by default.
        template: An empty accumulator for the settled rows, in place of `pos_label`,
            `ignore_label` and `resolution`.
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
        live_thresholds = np.unique(as_thresholds(thresholds, "threshold"))
        as_count(len(live_thresholds), "number of thresholds", 0, MAX_THRESHOLDS)
        if (min_precision is not None or min_recall is not None) and not len(live_thresholds):
            remedy = "Give `thresholds=`."
            raise InputError("Precision and recall are watched at a threshold.", remedy)
        if baseline is not None and min_ap is None and max_drop is None:
            raise InputError("A baseline is for an alarm on AP.", "Give `max_drop=` or `min_ap=`.")
        if unmatched is not None and str(unmatched) != "skip":
            cause = f"A monitor cannot take the unmatched positives as {shown(unmatched)}."
            raise InputError(cause, 'Leave them out with `unmatched="skip"`.')

        template = _checked_template(template, pos_label, ignore_label, resolution)
        window_seconds = as_duration(window, "window")
        if step is None:
            is_whole_hours = window_seconds % _HOUR == 0
            step = _HOUR if is_whole_hours else window_seconds / _STEPS_IN_ODD_WINDOW
            step = as_duration(step, "default step, a tenth of the window,")
        limits = {
            MIN_PRECISION: min_precision,
            MIN_RECALL: min_recall,
            MIN_AP: min_ap,
            MAX_DROP: max_drop,
        }
        self._settings = MonitorSettings(
            window=window_seconds,
            step=as_duration(step, "step"),
            maturity=as_duration(maturity, "maturity"),
            unlabelled=as_unlabelled(unlabelled),
            thresholds=live_thresholds,
            max_waiting=as_count(max_waiting, "most waiting rows", 1, _LARGEST_MAX_WAITING),
            limits=_checked_limits(limits),
            template=_made_exact_at(live_thresholds, template),
            unmatched=unmatched,
        )
        self._rule = template._rule
        self._join = LiveJoin(self._settings, baseline)
        """Reach it through `_locked`, so that it has every event so far."""
        self._lock = threading.RLock()
        self._single_events: list[singles.SingleEvent] = []
        """The events that came one to a call, and that the join has yet to see."""
        self._bookmark = Bookmark()
        self._source: SourceStatus | None = None

    @property
    def now(self) -> float:
        """The epoch seconds that the stream has reached; NaN before it has a time."""
        with self._locked() as join:
            return join.clock.now if join.clock.now > -math.inf else math.nan

    @property
    def waiting(self) -> int:
        """The number of ids in the join table, labelled or not."""
        with self._locked() as join:
            return len(join.table)

    @property
    def dropped(self) -> dict[str, int]:
        """The number of rows or events left out so far, by reason."""
        with self._locked() as join:
            return dict(join.dropped)

    @property
    def groups(self) -> list[str]:
        """The names of the groups that have had predictions lately."""
        with self._locked() as join:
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
            times: When each prediction was made, as a datetime or epoch seconds; or one time for
                all.
            groups: The group of each prediction, such as the model's version; or one group for all.
            units: What ties predictions together, such as their user. Intervals and alarms then
                allow for positives that come in bursts.
            sampling_probability: Each prediction's chance of getting a label. Once any chance is
                given, a row without a chance is taken not to have been drawn.
        """
        single = singles.as_prediction(ids, scores, times, groups, units)
        if single and sampling_probability is None:
            self._hold_back(single)
            return
        id_texts = as_ids(ids)
        score_array = as_array(scores, "scores")
        aligned(np.empty(len(id_texts)), "ids", score_array)  # It raises unless the shapes agree.
        # The scores get the checks of any batch, for which they need some labels.
        dummy_labels = np.zeros(score_array.shape, bool)
        events = Events(
            ids=id_texts,
            scores=check(dummy_labels, score_array, None, LabelRule()).scores,
            statuses=np.full(len(id_texts), LabelStatus.PENDING, np.int8),
            times=as_times(times, score_array),
            groups=group_names(groups, score_array),
            units=_as_unit_codes(units, score_array),
            probabilities=_as_probabilities(sampling_probability, score_array),
        )
        with self._locked() as join:
            join.add_unordered(events)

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
        may_be_single = type(labels) in singles.LABEL_TYPES and sampling_probability is None
        if may_be_single and self._try_single_label(ids, labels, times, groups):
            return
        id_texts = as_ids(ids)
        label_array = as_array(labels, "labels")
        count = len(id_texts)
        if label_array.size not in (1, count):
            raise InputError(
                f"There are {count:,} ids and {label_array.size:,} labels.",
                "Give a label for each id, or one label for all.",
            )
        all_nan = nan_column(count)
        seconds = all_nan if times is None else as_times(times, all_nan)
        with self._locked() as join:
            events = Events(
                ids=id_texts,
                scores=all_nan,
                statuses=self._check_labels(np.broadcast_to(label_array.reshape(-1), count)),
                times=seconds,
                groups=group_names(groups, all_nan),
                units=np.zeros(count, np.int32),
                probabilities=_as_probabilities(sampling_probability, all_nan),
            )
            if times is None:
                join.add_in_order(events)
            else:
                join.add_unordered(events)

    def advance(self, now: object) -> None:
        """Move time on, as when traffic has stopped. It never moves back.

        Args:
            now: A datetime, or epoch seconds.
        """
        seconds = as_time(now)
        with self._locked() as join:
            join.advance(seconds)

    def take(self, events: Events | None, bookmark: Bookmark) -> None:
        """Add events for `run_monitor`. A checkpoint has both them and their bookmark, or neither.

        Args:
            events: Checked events in the order that they came, if there are any.
            bookmark: How far the input has been read with them.
        """
        with self._locked() as join:
            if events is not None:
                join.add_in_order(events)
            self._bookmark = bookmark

    def note_silence(self, seconds: float) -> None:
        """Age the recent view alone, so that a stalled feed shows and its backlog is still in time.

        Args:
            seconds: How long ago an event last moved time on. The next such event ends the silence.
        """
        with self._locked() as join:
            step = self._settings.step
            whole_steps = seconds // step
            join.views.silent_until = join.clock.now + whole_steps * step

    def note_source(self, source: SourceStatus) -> None:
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
        with self._locked() as join:
            why_incomplete = join.views.why_incomplete()
            rows = join.views.settled_rows(why_incomplete).rows_of(self._name_of(group))
            if why_incomplete:
                return rows._empty_copy().curve()
            unit_sums = join.views.unit_sums()
        return replace(rows.curve(), unit_sums=unit_sums)

    def recent(self, group: Key = None, *, confidence: float = 0.95) -> Recent:
        """Return what is known of the window that ends now, for one group or for all.

        Args:
            group: The name of a group; by default all rows.
            confidence: The level of the confidence limits.
        """
        with self._locked() as join:
            return ViewFigures(join.views).recent(self._name_of(group), confidence)

    def estimated(self, group: Key = None, *, confidence: float = 0.95) -> Estimated:
        """Return what the window that ends now is expected to show once its labels have come.

        Args:
            group: The name of a group; by default all rows.
            confidence: The level of the confidence limits.
        """
        with self._locked() as join:
            [estimated] = ViewFigures(join.views).estimated([self._name_of(group)], confidence)
            return estimated

    def alarms(self) -> list[Alarm]:
        """Return the alarms that stand, for all rows or for a group.

        However often this is called, a model whose windows meet its limits has a false alarm in
        about 5% of months at most. If days differ, a model that sits at its limit has many windows
        that do not. An alarm ends when the figures have recovered. Labels that have stopped or
        slowed down have the signals "labels_stopped" and "labels_slow".
        """
        with self._locked() as join:
            return ViewFigures(join.views).alarms().sorted_standing()

    def past_alarms(self) -> list[Alarm]:
        """Return the latest 1,000 alarms that have ended, in the order of their ends."""
        with self._locked() as join:
            return ViewFigures(join.views).alarms().past

    def snapshot(self, *, confidence: float = 0.95) -> Snapshot:
        """Return every view of all rows and of each group, and the alarms, as of one moment.

        Args:
            confidence: The level of the confidence limits.
        """
        with self._locked() as join:  # Events wait only while the views are copied.
            views = join.views.copy()
            bookmark = self._bookmark
            taken_at = time.time()
            reading = ViewFigures(views)
            now = self.now
            waiting = self.waiting
            dropped = self.dropped

        names = [ALL_ROWS, *views.groups.names()]
        views_by_name = {}
        for name, estimated in zip(names, reading.estimated(names, confidence), strict=True):
            views_by_name[name] = GroupViews(
                settled=reading.settled.rows_of(name),
                recent=reading.recent(name, confidence),
                estimated=estimated,
            )
        alarm_log = reading.alarms()
        line_counts = {}
        if bookmark.fields:  # Only `run_monitor` names fields.
            line_counts = {"lines": bookmark.lines, "bad_lines": bookmark.bad_lines}
        group_fields = bookmark.fields.get("groups by")
        return Snapshot(
            now=now,
            waiting=waiting,
            dropped=dropped,
            confidence=confidence,
            alarms=alarm_log.sorted_standing(),
            watched=self._settings.signals,
            views=views_by_name,
            past_alarms=alarm_log.past,
            lines=line_counts,
            by=group_fields.split(",") if group_fields else [],
            unmeasurable=reading.settled.why_unmeasurable,
            unit_sums=views.unit_sums(),
            windows=list(views.groups.windows_by_code().values()),
            settled_rows=reading.settled,
            settings=self._settings,
            source=self._source,
            taken_at=taken_at,
            last_label=views.stops.last_label,
            settled_until=views.stops.cutoff(views.clock.now),
        )

    def merge(self, other: "Monitor") -> None:
        """Add the rows of a monitor that was given other ids.

        Both monitors are first brought to the later of their times.

        Args:
            other: The other monitor, which is left unchanged. Its thresholds and limits may differ,
                and are not taken over.
        """
        if not isinstance(other, Monitor):
            remedy = "A monitor merges only with another monitor."
            raise InputError(f"Cannot merge {shown(other)} into a Monitor.", remedy)
        self._require_alike(other)
        # The merge uses up the other monitor, so it gets a copy.
        duplicate = from_node_as(Monitor, to_node(other))
        with self._locked() as join:
            bookmark = self._bookmark.plus(duplicate._bookmark)  # It may raise, so it comes first.
            duplicate._join.advance(join.clock.now)
            join.merge(duplicate._join, to_node(duplicate))
            self._bookmark = bookmark

    def __repr__(self) -> str:
        return f"<Monitor now={self.now:.15g} waiting={self.waiting}>"

    @contextmanager
    def _locked(self) -> Iterator[LiveJoin]:
        """Hold the lock, and give the join once it has every event so far."""
        with self._lock:
            if self._single_events:
                self._flush_single_events()
            yield self._join

    def _hold_back(self, event: singles.SingleEvent) -> None:
        """Keep one event until there are enough for a batch, or until the monitor is read."""
        with self._lock:
            self._single_events.append(event)
            if len(self._single_events) >= singles.BATCH_SIZE:
                self._flush_single_events()

    def _flush_single_events(self) -> None:
        """Pass the events that were held back to the join. The caller holds the lock."""
        events = singles.as_events(self._single_events)
        self._single_events = []
        self._join.add_in_order(events)

    def _try_single_label(self, id: object, label: object, time: object, group: object) -> bool:
        """Take one label by the fast path if that is safe, and say whether it was taken."""
        verdict = self._rule.verdict(label)
        event = singles.as_label(id, STATUS_OF_VERDICT[verdict], time, group)
        if not event or verdict >= Verdict.MISSING:  # `MISSING` and `UNKNOWN` are the last two.
            return False
        with self._lock:
            # The full checks note the first 0 or -1, and refuse the other spelling from then on.
            noted_negative = self._bookmark.negative_label
            if _NEGATIVE_LABELS.get(verdict, noted_negative) != noted_negative:
                return False
            self._hold_back(event)
        return True

    def _check_labels(self, labels: Array) -> Array:
        """Return the `LabelStatus` of each label, or raise. The caller holds the lock.

        It also notes in the bookmark whether negatives are spelt 0 or -1.
        """
        noted_negative = self._bookmark.negative_label
        dummy_scores = np.zeros(len(labels))
        batch = check(labels, dummy_scores, None, self._rule, negative_label=noted_negative)
        totals = Totals(negative_label=noted_negative).plus(batch.totals)
        self._bookmark = replace(self._bookmark, negative_label=totals.negative_label)

        statuses = np.full(len(labels), LabelStatus.IGNORED, np.int8)
        not_ignored = slice(None) if batch.kept is None else batch.kept
        statuses[not_ignored] = np.where(batch.positive, LabelStatus.POSITIVE, LabelStatus.NEGATIVE)
        return statuses

    def _name_of(self, group: Key) -> str:
        """Return the name of a group that a user asks for, or raise if no such group is known."""
        name = group_name(as_key(group))
        groups = self._join.views.groups
        if groups.may_be_read(name):
            return name
        cause = f"No prediction has been in the group {shown(name)}."
        if known_names := groups.names():
            cause += f" The groups are {listed(known_names)}."
        raise InputError(cause)

    def _require_alike(self, other: "Monitor") -> None:
        """Raise if another monitor's rows mean something else, as with another window or field."""
        ours = {**self._settings.required_to_merge, **self._bookmark.fields}
        theirs = {**other._settings.required_to_merge, **other._bookmark.fields}
        for name, our_value in ours.items():
            if name in theirs and theirs[name] != our_value:
                setting = name.replace("_", " ")
                our_text = _shown_setting(our_value)
                their_text = _shown_setting(theirs[name])
                unit = " seconds" if name in self._settings._durations else ""
                raise InputError(
                    f"The other monitor has {setting} {their_text}, not {our_text}{unit}.",
                    "Give the settings that it has.",
                )

    def _to_node(self) -> Node:
        """Return a checkpoint of one moment, while other threads may go on adding events."""
        template = to_node(self._settings.template)
        node = Node(self._kind, dict(self._settings.arguments), children=[template])
        # Callers wait only while the views are copied, and not while anything is encoded.
        with self._join.table.storing(node, locked=self._locked):
            views = self._join.views.copy()
            bookmark = asdict(self._bookmark)
            node.counters["labels_name_groups"] = self._join.labels_name_groups
            node.counters["dropped"] = self.dropped
            node.counters["negative_label"] = bookmark.pop("negative_label")
        node.counters["source"] = bookmark
        views.store(node)
        return node

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        """Return the monitor of a checkpoint, from this release or an earlier release.

        Pickling and `merge` also copy a monitor in this way. The saved settings pass through
        `__init__` and its checks again.
        """
        node = legacy.monitor(node)
        template = as_template(from_node(node.children[0]))
        monitor = cls._built_with({**node.settings, "template": template})
        negative_label = node.counters["negative_label"]
        monitor._bookmark = Bookmark(**node.counters["source"], negative_label=negative_label)
        monitor._join.restore(node)
        return monitor


def _checked_template(
    template: Buffered | None,
    pos_label: Label | None,
    ignore_label: Label | None,
    resolution: int | None,
) -> Buffered:
    """Return the accumulator for the settled rows, from a template or from the other arguments."""
    arguments = {"pos_label": pos_label, "ignore_label": ignore_label, "resolution": resolution}
    given = [name for name, value in arguments.items() if value is not None]
    if given and template is not None:
        raise InputError(
            f"A template has its own {listed(given)}.",
            "Set that in the template, or leave out `template=`.",
        )
    if template is None:
        template = HistogramPR(pos_label=pos_label, ignore_label=ignore_label)
    if resolution is not None:
        template = template._empty_copy(resolution=resolution)
    template = as_template(template)
    if template._rule.lower_is_positive:
        raise InputError("A monitor flags high scores.", "Negate the scores and thresholds.")
    if template._rule.negative_rate is not None:
        raise InputError(
            "A monitor sees all rows, and takes no negative rate.",
            "Leave `negative_rate=` out of the template, and give the monitor every prediction.",
        )
    return template


def _made_exact_at(thresholds: Floats, template: Buffered) -> Buffered:
    """Return a template whose bins, if it has bins, also part at the live thresholds."""
    settings = template._settings
    if "cuts" in settings:  # A `HistogramPR`.
        template = template._empty_copy(cuts=[*settings["cuts"], *thresholds])
    if "thresholds" in settings:  # A `GridPR`.
        template = template._empty_copy(thresholds=[*settings["thresholds"], *thresholds])
    return template


def _checked_limits(limits: dict[str, float | None]) -> dict[str, float]:
    """Return the limits that were given, by their signals, or raise if one is not from 0 to 1."""
    return {
        signal: as_number(limit, _LIMIT_NAMES[signal], 0, 1)
        for signal, limit in limits.items()
        if limit is not None
    }


def _shown_setting(value: object) -> str:
    """Return the value of a setting as an error shows it."""
    return "nothing" if value is None else shown(value)


def _as_probabilities(probabilities: object, rows: Array) -> Array:
    """Return a sampling probability for each entry of `rows`, which is 0 where none is given."""
    if probabilities is None:
        return np.zeros(rows.size)
    return as_probabilities(per_row(probabilities, "sampling probabilities", rows))


def _as_unit_codes(units: object, rows: Array) -> Array:
    """Return the code of a unit for each entry of `rows`, which is 0 where no unit is given."""
    if units is None:
        return np.zeros(rows.size, np.int32)
    distinct = Categorical.of(as_array(units, "units"), "units")
    texts = ["" if is_null(unit) else parse_id(str(unit)) for unit in distinct.values]
    return unit_codes(as_ids(texts)).take(per_row(distinct.codes, "units", rows))
