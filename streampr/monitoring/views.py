"""What a monitor keeps of the rows that pass through its join table, and the figures from that.

A monitor has three *views*. The *settled* view is the window that ended one maturity ago. The
*recent* view is what is known of the window that ends now, and the *estimated* view is what that
window is expected to show. `LiveJoin` tells `Views` of every change to a row, and `Monitor` makes a
`ViewFigures` of the views to get their figures and the alarms.

A *pane* is one step of event time, and a *slot* is a row's place in the join table.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.clock import Clock
from streampr.accumulators.extras import with_extras
from streampr.accumulators.prepared import TimedRows
from streampr.accumulators.saving import from_node_as, to_node
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.conversion import table_of
from streampr.curves.curve import Curve
from streampr.curves.units import UnitSums
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.batch import Checked, check
from streampr.inputs.labels import LabelRule
from streampr.monitoring.alarms import AlarmLog
from streampr.monitoring.events import ALL_ROWS
from streampr.monitoring.groups import GroupCodes
from streampr.monitoring.labelling import LabelArrivals
from streampr.monitoring.ledger import Ledger
from streampr.monitoring.recent import Recent, recent_from_counts
from streampr.monitoring.recent_cohorts import RecentCohorts
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.settled import SettledRows
from streampr.monitoring.stops import LabelStops
from streampr.monitoring.table import JoinTable, LabelStatus
from streampr.monitoring.unmatched import UnmatchedPositives
from streampr.monitoring.watch import AlarmInputs, Watch
from streampr.monitoring.window_figures import WindowFigures
from streampr.state.node import Node
from streampr.stats.cohorts import stratum_edges
from streampr.stats.delays import Delays, Positives
from streampr.stats.estimates import Estimated
from streampr.stats.estimator import Estimator, SettledGroups
from streampr.stats.outcomes import OutcomeReader


class Views:
    """The counts, windows and alarms of a monitor, apart from the rows that wait."""

    def __init__(
        self,
        settings: MonitorSettings,
        table: JoinTable,
        clock: Clock,
        find_waiting_slots: Callable[[], Indices],
        baselines: dict[str, Accumulator],
    ) -> None:
        """Start empty. `find_waiting_slots` gives the slots of the table's counted predictions."""
        window = settings.window
        step = settings.step
        self.settings = settings
        self.table = table
        self.clock = clock
        self.groups = GroupCodes(WindowedPR(window, step, settings.template))
        self.ledger = Ledger(table, round(window / step), step, settings.thresholds)
        self.watch = Watch(settings, table, find_waiting_slots, baselines)
        self.delays = Delays()
        self.stops = LabelStops(settings)
        self.unmatched = UnmatchedPositives(settings)
        self.silent_until = -math.inf
        """How far the stream would have come if it had not fallen silent, or minus infinity."""
        self.has_probabilities = False
        """Whether any row has had a sampling probability. A row without one was then not drawn."""
        self._last_uncounted_pane: dict[float, int] = {}
        """For each threshold that a restart added, the last pane whose counts lack settled rows."""
        self._settled_by_unit = WindowedPR(window, step, HistogramPR(1))
        """The settled rows once more, if they have units. All groups share its design effects.

        Only its sums by unit are read, so its histogram is as coarse as can be.
        """

    # What the join tells of its rows.

    def count(self, slots: Indices, *, sign: int) -> None:
        """Count predictions as they stand in the table, or with a sign of -1 take them away."""
        if len(slots):
            self.ledger.count(slots, sign=sign)
            self.watch.count(slots, sign=sign)

    def add_predictions(self, slots: Indices) -> None:
        """Record the scores of new predictions. Unlike `count`, this is done once for a row."""
        self.ledger.add_predictions(slots)

    def settle(self, slots: Indices, is_unlabelled: Bools) -> None:
        """Take the predictions that have matured, of which some count as having no label."""
        table = self.table
        uses_probabilities = self.uses_probabilities
        self.groups.add_settled(table, slots, is_unlabelled, uses_probabilities=uses_probabilities)
        labelled_slots = slots[~is_unlabelled]
        self.delays.matured += len(slots)
        self.delays.unlabelled += len(slots) - len(labelled_slots)

        is_positive = table.status[labelled_slots] == LabelStatus.POSITIVE
        if table.unit[labelled_slots].any():
            self._settle_by_unit(labelled_slots, is_positive)
        positive_slots = labelled_slots[is_positive]
        if len(positive_slots):
            self.delays.add(table.positives_in(positive_slots))
            self.ledger.add_settled_positives(positive_slots)

    def _settle_by_unit(self, slots: Indices, is_positive: Bools) -> None:
        """Add labelled rows with their units to the window that gives the design effects."""
        table = self.table
        scores = table.score[slots]
        units = table.unit[slots].view(np.uint32)
        # A row without a unit is to stand alone, so the bits of its score serve as its unit.
        units = np.where(units != 0, units, scores.view(np.uint64))
        batches = with_extras([check(is_positive, scores, None, LabelRule())], {"units": units})
        self._settled_by_unit._add_prepared(TimedRows([Checked(batches, times=table.time[slots])]))

    def count_matches(self, slots: Indices) -> None:
        """Count positive labels that have ended their wait, as matched or as unmatched."""
        times = self.table.time[slots]
        is_matched = ~np.isnan(self.table.score[slots])
        unmatched_times = self._without_excused(times[~is_matched])
        self.unmatched.add(matched_times=times[is_matched], unmatched_times=unmatched_times)

    def _without_excused(self, arrival_times: Floats) -> Floats:
        """Return the arrival times of the labels whose predictions should have been waiting."""
        # The first labels may be for predictions from before the monitor began.
        is_excused = arrival_times < self.clock.start + self.settings.maturity
        is_excused |= self.stops.is_backlog_of_long_stop(arrival_times)
        return arrival_times[~is_excused]

    def move_to(self, now: float) -> None:
        """Make the recent window end at `now`, and the settled window one maturity earlier."""
        self.groups.move_to(now - self.settings.maturity)
        self._settled_by_unit.advance(self.groups.end)
        self.unmatched.move_to(self.groups.end)
        self.ledger.move_to(now)
        self.watch.move_to(now)

    def forget_emptied_groups(self) -> None:
        """Forget the groups that have no rows left. With limits, that is left to a review."""
        if not self.settings.limits:
            self._forget_groups_idle_for(self.settings.maturity + self.settings.window)

    def review(self) -> None:
        """Raise and end alarms, as a period ends."""
        if self.settings.limits:
            periods = self.watch.periods
            self._forget_groups_idle_for(periods.kept_count * periods.length)
        self.watch.review(ViewFigures(self).alarm_inputs())

    def _forget_groups_idle_for(self, seconds: float) -> None:
        """Forget the groups that have had no prediction for so long."""
        for code in self.groups.forget_idle(since=self.clock.now - seconds):
            self.ledger.forget(code)
            self.watch.forget(code)

    # What can be read without the delays of the waiting positives. `ViewFigures` has the rest.

    @property
    def uses_probabilities(self) -> bool:
        """Whether the settled rows are weighted by their sampling probabilities."""
        return self.has_probabilities and self.settings.unlabelled != "skip"

    def why_incomplete(self) -> str | None:
        """Return why positives are missing from the settled window, or None. It reads the table."""
        slots = self.table.positive_label_slots()
        is_matched = ~np.isnan(self.table.score[slots])
        arrival_times = self._without_excused(self.table.time[slots[~is_matched]])
        waits = self.clock.now - arrival_times
        return self.unmatched.why_too_many(waiting_matched=int(is_matched.sum()), waits=waits)

    def settled_rows(self, why_incomplete: str | None) -> SettledRows:
        """Return the settled window, given the result of the method `why_incomplete`."""
        return SettledRows(
            self.groups,
            declared=self.settings.unlabelled,
            may_lack_labels=self.has_probabilities or self.delays.unlabelled > 0,
            why_incomplete=why_incomplete,
        )

    def unit_sums(self) -> UnitSums | None:
        """Return what the settled intervals need to allow for units, or None without units."""
        return self._settled_by_unit.curve().unit_sums

    @property
    def shown_panes(self) -> range:
        """The panes of the recent window, without the panes that a silence has pushed out."""
        latest = self.clock.latest
        if latest == -math.inf:
            return range(0)
        oldest_pane = self.ledger.panes_at(max(latest, self.silent_until)).start
        return range(oldest_pane, self.ledger.panes_at(latest).stop)

    @property
    def uncounted_thresholds(self) -> set[float]:
        """The thresholds that were added too lately to have counts for all the shown panes."""
        shown = self.shown_panes
        return {threshold for threshold, pane in self._last_uncounted_pane.items() if pane in shown}

    # Merging and saving.

    def merge(
        self, other: "Views", new_codes: dict[int, int], slots: Indices, other_slots: Indices
    ) -> None:
        """Add another monitor's views, once its groups are merged and its waiting rows are copied.

        Args:
            other: The other views, which are used up.
            new_codes: The code here for each code of the other monitor's groups.
            slots: Where the other monitor's counted predictions are in this table.
            other_slots: Where those predictions are in the other table.
        """
        self.ledger.merge(other.ledger, new_codes, slots)
        for threshold, pane in other._last_uncounted_pane.items():
            self._note_uncounted(threshold, pane)
        if not np.array_equal(self.settings.thresholds, other.settings.thresholds):
            self._convert_settled_counts(other, new_codes, other_slots)
        self.stops.merge(other.stops)
        self.unmatched.merge(other.unmatched)
        self.delays.merge(other.delays)
        self.has_probabilities |= other.has_probabilities
        self._settled_by_unit._merge_unchecked(other._settled_by_unit)
        self.watch.merge(other.watch, new_codes, self.groups, self.clock.now)

    def _convert_settled_counts(
        self, other: "Views", new_codes: dict[int, int], other_slots: Indices
    ) -> None:
        """Add the recent counts of another monitor's settled rows, which has other thresholds.

        The scores of those rows are gone, so each row is taken to score just the highest threshold
        that it passed. That is exact at the shared thresholds. The others are noted as uncounted.
        """
        thresholds = self.settings.thresholds
        other_thresholds = other.settings.thresholds
        # Entry i is the number of thresholds here that a row passes if it passed i there.
        thresholds_passed = np.append(0, thresholds.searchsorted(other_thresholds, "right"))
        added_thresholds = np.setdiff1d(thresholds, other_thresholds).tolist()
        other.ledger.count(other_slots, sign=-1)  # Only the settled rows remain.
        for other_code, code in new_codes.items():
            for pane, other_counts in other.ledger.pane_counts([other_code], other.shown_panes):
                if not other_counts.any():
                    continue
                counts = np.zeros(self.ledger.count_shape, np.int64)
                np.add.at(counts, thresholds_passed, other_counts)
                self.ledger.add_counts(code, pane, counts)
                for threshold in added_thresholds:
                    self._note_uncounted(threshold, pane)

    def _note_uncounted(self, threshold: float, pane: int) -> None:
        """Note that a pane's counts are not exact at a threshold, if that threshold is live."""
        if threshold in self.settings.thresholds:
            last_pane = self._last_uncounted_pane.get(threshold, pane)
            self._last_uncounted_pane[threshold] = max(pane, last_pane)

    def copy(self) -> "Views":
        """Return a copy to read or store while events go on. It shares the join table."""
        duplicate = copy(self)
        duplicate.clock = copy(self.clock)
        duplicate.delays = copy(self.delays)
        duplicate.stops = self.stops.copy()
        duplicate.unmatched = self.unmatched.copy()
        duplicate.groups = self.groups.copy()
        duplicate.ledger = self.ledger.copy()
        duplicate.watch = self.watch.copy()
        duplicate._last_uncounted_pane = dict(self._last_uncounted_pane)
        duplicate._settled_by_unit = self._settled_by_unit._copy_to_read()
        return duplicate

    def store(self, node: Node) -> None:
        """Write the views into a monitor's node, as docs/reference/state-format.md describes."""
        self.clock.store(node.counters)
        self.groups.store(node)
        self.ledger.store(node)
        node.children.append(replace(to_node(self._settled_by_unit), key="units"))
        node.children.append(self.watch.to_node())
        node.counters["label_stops"] = self.stops.to_json()
        node.counters["positives_by_pane"] = self.unmatched.to_json()
        uncounted = [[threshold, pane] for threshold, pane in self._last_uncounted_pane.items()]
        node.counters["uncounted_panes"] = uncounted
        node.counters["has_probabilities"] = self.has_probabilities
        node.counters["matured"] = [self.delays.matured, self.delays.unlabelled]
        positives = self.delays.positives
        node.arrays["delay_units"] = positives.units
        node.arrays["delays"] = np.concatenate(
            [positives.times, positives.scores, positives.delays]
        )

    def restore(self, node: Node) -> None:
        """Read what `store` wrote, once the join table is restored."""
        self.clock.restore(node.counters)
        self.groups.restore(node)
        self.has_probabilities = bool(node.counters["has_probabilities"])
        self.ledger.restore(node)
        if "label_stops" in node.counters:  # Earlier releases kept none of these three.
            self.stops.restore(node.counters["label_stops"])
            self.unmatched.restore(node.counters["positives_by_pane"])
            for threshold, pane in node.counters["uncounted_panes"]:
                self._note_uncounted(float(threshold), int(pane))

        columns = np.append(node.arrays["delays"], node.arrays["delay_units"])
        times, scores, delays, units = columns.reshape(4, -1)
        self.delays.add(Positives(times=times, scores=scores, delays=delays, units=units))
        matured, unlabelled = node.counters["matured"]
        self.delays.matured = int(matured)
        self.delays.unlabelled = int(unlabelled)

        for child in node.children:
            if child.key == "units":
                self._settled_by_unit.merge(from_node_as(WindowedPR, child))
            elif child.key == "watch":
                self.watch.restore(child, self.groups, self.clock.now)


class ViewFigures:
    """The figures of some views at one moment. A `name` is that of a group, or `ALL_ROWS`.

    It reads the join table only in its constructor. So a reading of a copy of the views is made
    under the monitor's lock, and can then be used without the lock.
    """

    def __init__(self, views: Views) -> None:
        self._views = views
        self._settings = views.settings
        self._now = views.clock.now

        table = views.table
        slots = table.positive_label_slots()
        slots = slots[~np.isnan(table.score[slots])]
        self._waiting_positives = table.positives_in(slots)
        self._waiting_groups = table.group[slots]
        self._awaits_labels = table.has_pending_rows()
        self.why_incomplete = views.why_incomplete()
        """Why positives are known to be missing from the settled window, or None."""

    @cached_property
    def settled(self) -> SettledRows:
        """The settled window of all rows and of each group."""
        return self._views.settled_rows(self.why_incomplete)

    @cached_property
    def unit_sums(self) -> UnitSums | None:
        """What the settled intervals need to allow for units, or None without units."""
        return self._views.unit_sums()

    def recent(self, name: str, confidence: float) -> Recent:
        """Return what is known so far of a group's rows in the window that ends now."""
        views = self._views
        counts = np.zeros(views.ledger.count_shape, np.int64)
        codes = views.groups.codes_for(name)
        for _, pane_counts in views.ledger.pane_counts(codes, views.shown_panes):
            counts += pane_counts
        return recent_from_counts(
            counts, self._settings, confidence, views.uncounted_thresholds, self._knows_precision
        )

    def _knows_precision(self, leaves_out_rows: bool) -> bool:
        """Say whether the labelled rows tell the precision of all flagged rows.

        `leaves_out_rows` says whether some flagged rows are left out for want of a label.
        """
        if self.why_incomplete:
            return False
        return not leaves_out_rows or self.settled.is_fair_sample

    def estimated(self, names: list[str], confidence: float) -> list[Estimated]:
        """Estimate the recent rows under each name, all in one pass of the estimator."""
        if self._now == -math.inf or self.settled.why_incomplete:
            nothing = Estimated(rows=0, from_scores=None, from_early_labels=None, agree=None)
            return [nothing] * len(names)
        views = self._views
        thresholds = self._settings.thresholds.tolist()
        whole_curve = self._curve_to_learn_from(ALL_ROWS)
        estimator = self._fit_estimator(whole_curve, thresholds, confidence)

        group_count = sum(1 for name in names if name != ALL_ROWS)
        settled_groups = None
        if group_count:
            curves = [
                whole_curve if name == ALL_ROWS else self._curve_to_learn_from(name)
                for name in names
            ]
            settled_groups = SettledGroups(table=table_of(curves), places=np.arange(len(names)))
        # The groups share one chance of a false disagreement, and all rows together have another.
        comparisons = np.array([1 if name == ALL_ROWS else group_count for name in names])

        recent = RecentCohorts(
            views.ledger, views.groups, self._arrivals, views.shown_panes, self._now
        )
        cohorts = recent.cohorts_of(names, stratum_edges(whole_curve, thresholds))
        estimates = estimator.estimate(
            cohorts, settled_groups, comparisons, recent.days_of(cohorts)
        )
        return [estimates.at(cohort) for cohort in range(len(names))]

    def _fit_estimator(self, curve: Curve, thresholds: list[float], confidence: float) -> Estimator:
        """Return an estimator that has learnt from a curve of all rows, and from the delays."""
        arrivals = self._arrivals
        reader = OutcomeReader(thresholds, confidence, burst_size=arrivals.burst_size)
        completeness = None  # Without it, there is no estimate from early labels.
        if self.settled.is_fair_sample:
            completeness = arrivals.completeness(self._views.ledger.mean_ages(self._now))
        return Estimator.fit(reader, curve, completeness, arrivals.labelled_share)

    def _curve_to_learn_from(self, name: str) -> Curve:
        """Return the settled curve or the baseline's curve, whichever has more positives."""
        curves = [self.settled.rows_of(name).curve()]
        baseline = self._views.watch.baselines.get(name)
        if baseline is not None:
            curves.append(baseline.curve())
        return max(curves, key=lambda curve: np.nan_to_num(curve.positives))

    def alarms(self) -> AlarmLog:
        """Return the alarms that stand now, and the alarms that have ended."""
        if self._now == -math.inf:
            return AlarmLog()
        return self._views.watch.log_for_reader(self.alarm_inputs())

    def alarm_inputs(self) -> AlarmInputs:
        """Return what the alarms are judged by at this moment."""
        views = self._views
        settings = self._settings
        arrivals = self._arrivals if self._awaits_labels else self._learn_arrivals(needs_pace=False)
        stopped_since = None
        if arrivals.pace is not None:
            stopped_since = arrivals.pace.stopped_since(settings.step)
        first_event_time = views.clock.start
        if first_event_time > self._now:  # The earliest releases did not note it.
            first_event_time = self._now - settings.maturity - settings.window
        unlabelled_are_negative = settings.unlabelled == "negative" and not views.uses_probabilities
        return AlarmInputs(
            now=self._now,
            first_event_time=first_event_time,
            settled_until=views.stops.cutoff(self._now),
            unlabelled_are_negative=unlabelled_are_negative,
            groups=views.groups,
            arrivals=arrivals,
            figures=WindowFigures(self, settings),
            stopped_since=stopped_since,
        )

    @cached_property
    def _arrivals(self) -> LabelArrivals:
        """How the labels come, with their pace."""
        return self._learn_arrivals(needs_pace=True)

    def _learn_arrivals(self, *, needs_pace: bool) -> LabelArrivals:
        """Return how the labels come, going by the settled and the waiting positives."""
        return LabelArrivals(
            delays=self._views.delays,
            waiting=self._waiting_positives,
            waiting_groups=self._waiting_groups,
            settings=self._settings,
            now=self._now,
            needs_pace=needs_pace,
        )
