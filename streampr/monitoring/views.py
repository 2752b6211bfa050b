"""What a monitor keeps of the rows that pass through its join table, and the figures from that."""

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
from streampr.curves.curve import Curve
from streampr.curves.tallies import RunsTable
from streampr.curves.tally import Tally
from streampr.curves.units import UnitSums
from streampr.curves.views import table_of
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.batch import Checked, check
from streampr.inputs.labels import LabelRule
from streampr.inputs.times import DAY
from streampr.monitoring.alarms import AlarmLog
from streampr.monitoring.groups import GroupCodes
from streampr.monitoring.labelling import LabelArrivals
from streampr.monitoring.ledger import Ledger
from streampr.monitoring.recent import Recent, recent_of
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.settled import SettledRows
from streampr.monitoring.stops import LabelStops
from streampr.monitoring.table import JoinTable, LabelStatus
from streampr.monitoring.unmatched import UnmatchedPositives
from streampr.monitoring.watch import AlarmInputs, Watch
from streampr.monitoring.window_figures import WindowFigures
from streampr.state.node import Node
from streampr.stats.cohorts import AgedRows, AgeTable, Cohorts, EarlyPositives, strata_of
from streampr.stats.day_scatter import CohortDays, effective_days
from streampr.stats.delays import Delays, Positives
from streampr.stats.estimates import Estimated
from streampr.stats.estimator import Estimator, SettledGroups
from streampr.stats.outcomes import OutcomeReader

_RESOLUTION = 256


class Views:
    def __init__(
        self,
        settings: MonitorSettings,
        table: JoinTable,
        clock: Clock,
        waiting: Callable[[], Indices],
        baselines: dict[str, Accumulator],
    ) -> None:
        self._settings, self._table, self._clock = settings, table, clock
        window, step, cuts = settings.window, settings.step, settings.thresholds
        self.groups = GroupCodes(WindowedPR(window, step, settings.template))
        self.watch = Watch(settings, table, waiting, baselines)
        self.silent_until = -math.inf
        """How far the stream would have come, if it had not fallen silent."""
        template = HistogramPR(_RESOLUTION, cuts)
        self._ledger = Ledger(table, round(window / step), step, cuts, template)
        self._delays = Delays()
        self.stops = LabelStops(settings)
        self.unmatched = UnmatchedPositives(settings)
        self._uncounted_panes: dict[float, int] = {}
        """For a threshold that was added, the last pane with rows that had settled before."""
        self.has_probabilities = False
        """Whether any row has had a chance of a label, so that one without was not drawn."""
        self._by_unit = WindowedPR(window, step, HistogramPR(1))
        """The settled rows once more, if they have units. All groups share its design effects."""

    # What the join tells of its rows.

    def count(self, slots: Indices, sign: int) -> None:
        """Add rows as they stand in the table, or with a sign of -1 take them away."""
        if len(slots):
            self._ledger.count(slots, sign)
            self.watch.count(slots, sign=sign)

    def predicted(self, slots: Indices) -> None:
        self._ledger.enter(slots, positive=False)

    def settle(self, matured: Indices, lacking: Bools) -> None:
        """Take rows that have matured, of which some lack a label."""
        table, slots = self._table, matured[~lacking]
        self.groups.file(table, matured, lacking, uses_probabilities=self.uses_probabilities)
        self._delays.matured += len(matured)
        self._delays.unlabelled += len(matured) - len(slots)
        positive = table.status[slots] == LabelStatus.POSITIVE
        if table.unit[slots].any():
            self._settle_by_unit(slots, positive)
        if len(slots := slots[positive]):
            self._delays.add(table.positives(slots))
            self._ledger.enter(slots, positive=True)

    def count_positives(self, slots: Indices) -> None:
        """Take positive labels that have ended their wait, with or without a prediction."""
        times = self._table.time[slots]
        is_matched = ~np.isnan(self._table.score[slots])
        self.unmatched.add(times[is_matched], self._unexcused(times[~is_matched]))

    def _unexcused(self, arrivals: Floats) -> Floats:
        """Return the arrivals of those labels whose predictions should have been waiting."""
        # The first labels may be for predictions from before the monitor began.
        is_excused = arrivals < self._clock.start + self._settings.maturity
        is_excused |= self.stops.came_after_long_stop(arrivals)
        return arrivals[~is_excused]

    def _settle_by_unit(self, slots: Indices, positive: Bools) -> None:
        units, scores = self._table.unit[slots].view(np.uint32), self._table.score[slots]
        units = np.where(units, units, scores.view(np.uint64))  # A row without one stands alone.
        batches = with_extras([check(positive, scores, None, LabelRule())], {"units": units})
        self._by_unit._add_prepared(TimedRows([Checked(batches, times=self._table.time[slots])]))

    def move_to(self, now: float) -> None:
        self.groups.move_to(now - self._settings.maturity)
        self._by_unit.advance(self.groups.end)
        self.unmatched.move_to(self.groups.end)
        self._ledger.move_to(now)
        self.watch.move_to(now)

    def tidy(self) -> None:
        """Forget the groups that have no rows left. With limits, that is left to a review."""
        if not self._settings.limits:
            self._forget_idle(self._settings.maturity + self._settings.window)

    def review(self) -> None:
        """Raise and end alarms, as a period ends."""
        if self._settings.limits:
            self._forget_idle(self.watch.periods.kept_count * self.watch.periods.length)
        self.watch.review(Reading(self).moment())

    def _forget_idle(self, seconds: float) -> None:
        for code in self.groups.forget(self._clock.now - seconds):
            self._ledger.forget(code)
            self.watch.forget(code)

    # What is read without the labels that wait. `Reading` has the rest.

    @property
    def uses_probabilities(self) -> bool:
        return self.has_probabilities and self._settings.unlabelled != "skip"

    def settled_rows(self) -> SettledRows:
        return self._settled_rows(self._why_incomplete())

    def _settled_rows(self, why_incomplete: str | None) -> SettledRows:
        may_lack_labels = self.has_probabilities or self._delays.unlabelled > 0
        return SettledRows(self.groups, self._settings.unlabelled, may_lack_labels, why_incomplete)

    def _why_incomplete(self) -> str | None:
        return self.unmatched.why_too_many(*self._waiting_positives())

    def _waiting_positives(self) -> tuple[int, Floats]:
        """Return how many have a prediction, and how long each of the others has waited."""
        slots = np.flatnonzero(self._table.status == LabelStatus.POSITIVE.value)
        is_matched = ~np.isnan(self._table.score[slots])
        arrivals = self._unexcused(self._table.time[slots[~is_matched]])
        return int(is_matched.sum()), self._clock.now - arrivals

    def unit_sums(self) -> UnitSums | None:
        return self._by_unit.curve().unit_sums

    @property
    def shown(self) -> range:
        """The panes of the recent window, less those that a silence has emptied."""
        if (latest := self._clock.latest) == -math.inf:
            return range(0)
        oldest = self._ledger.panes(max(latest, self.silent_until)).start
        return range(oldest, self._ledger.panes(latest).stop)

    # Merging and saving.

    def merge(
        self, other: "Views", codes: dict[int, int], slots: Indices, their_slots: Indices
    ) -> None:
        """Use up another's views, once its groups are merged and its waiting rows are copied.

        Those rows are in `slots` of this table, and in `their_slots` of its own.
        """
        self._ledger.merge(other._ledger, codes, slots)
        for threshold, pane in other._uncounted_panes.items():
            self._note_uncounted(threshold, pane)
        if not np.array_equal(self._settings.thresholds, other._settings.thresholds):
            self._recount_settled(other, codes, their_slots)
        self.stops.merge(other.stops)
        self.unmatched.merge(other.unmatched)
        self._delays.merge(other._delays)
        self.has_probabilities |= other.has_probabilities
        self._by_unit._merge_unchecked(other._by_unit)
        self.watch.merge(other.watch, codes, self.groups, self._clock.now)

    def _recount_settled(self, other: "Views", codes: dict[int, int], waiting: Indices) -> None:
        """Add the recent counts of another's settled rows, which it kept for other thresholds."""
        ours, theirs = self._settings.thresholds, other._settings.thresholds
        passed = np.append(0, ours.searchsorted(theirs, "right"))
        added = np.setdiff1d(ours, theirs).tolist()
        other._ledger.count(waiting, -1)
        for their_code, code in codes.items():
            for pane, their_counts in other._ledger.counts([their_code], other.shown):
                if not their_counts.any():
                    continue
                counts = np.zeros(self._ledger.shape, np.int64)
                np.add.at(counts, passed, their_counts)
                self._ledger._add(code, pane, counts)
                for threshold in added:
                    self._note_uncounted(threshold, pane)

    def _note_uncounted(self, threshold: float, pane: int) -> None:
        if threshold in self._settings.thresholds:
            self._uncounted_panes[threshold] = max(pane, self._uncounted_panes.get(threshold, pane))

    def copy(self) -> "Views":
        """Return a copy to read or store while events go on. It shares the table."""
        twin = copy(self)
        twin._clock, twin._delays = copy(self._clock), copy(self._delays)
        twin.stops, twin.unmatched = self.stops.copy(), self.unmatched.copy()
        twin._uncounted_panes = dict(self._uncounted_panes)
        twin.groups, twin._by_unit = self.groups.copy(), self._by_unit._copy_to_read()
        twin._ledger, twin.watch = self._ledger.copy(), self.watch.copy()
        return twin

    def store(self, node: Node) -> None:
        self._clock.store(node.counters)
        self.groups.store(node)
        self._ledger.store(node, "recent")
        node.children.append(replace(to_node(self._by_unit), key="units"))
        node.children.append(self.watch.to_node())
        node.counters["label_stops"] = self.stops.stored()
        node.counters["positives_by_pane"] = self.unmatched.stored()
        node.counters["uncounted_panes"] = [list(item) for item in self._uncounted_panes.items()]
        node.counters["has_probabilities"] = self.has_probabilities
        node.counters["matured"] = [self._delays.matured, self._delays.unlabelled]
        *columns, node.arrays["delay_units"] = self._delays.positives
        node.arrays["delays"] = np.concatenate(columns)

    def restore(self, node: Node) -> None:
        self._clock.restore(node.counters)
        self.groups.restore(node)
        self.has_probabilities = bool(node.counters["has_probabilities"])
        self._ledger.restore(node)
        if "label_stops" in node.counters:
            self.stops.restore(node.counters["label_stops"])
            self.unmatched.restore(node.counters["positives_by_pane"])
            for threshold, pane in node.counters["uncounted_panes"]:
                self._note_uncounted(float(threshold), int(pane))
        columns = np.append(node.arrays["delays"], node.arrays["delay_units"])
        self._delays.add(Positives(*columns.reshape(4, -1)))
        for child in (child for child in node.children if child.key == "units"):
            self._by_unit.merge(from_node_as(WindowedPR, child))
        self._delays.matured, self._delays.unlabelled = map(int, node.counters["matured"])
        for child in (child for child in node.children if child.key == "watch"):
            self.watch.restore(child, self.groups, self._clock.now)


class Reading:
    """The figures of some views. It reads the join table only when it is made."""

    def __init__(self, views: Views) -> None:
        self._views, self._settings, self.groups = views, views._settings, views.groups
        self._now, self._ledger, table = views._clock.now, views._ledger, views._table
        slots = table.predictions(LabelStatus.POSITIVE)
        self._waiting = table.positives(slots), table.group[slots]
        self._awaits_labels = table.has_pending_rows()
        self.why_incomplete = views._why_incomplete()

    @cached_property
    def settled(self) -> SettledRows:
        return self._views._settled_rows(self.why_incomplete)

    @cached_property
    def unit_sums(self) -> UnitSums | None:
        return self._views.unit_sums()

    def recent(self, name: str, confidence: float) -> Recent:
        shown = self._views.shown
        by_pane = self._ledger.counts(self.groups.codes(name), shown)
        counts = sum((counts for _, counts in by_pane), np.zeros(self._ledger.shape, np.int64))
        uncounted = {at for at, pane in self._views._uncounted_panes.items() if pane in shown}
        return recent_of(counts, self._settings, confidence, uncounted, self._knows_precision)

    def _knows_precision(self, leaves_out_rows: bool) -> bool:
        """Say whether the labelled rows tell the precision of all flagged rows."""
        return not self.why_incomplete and (not leaves_out_rows or self.settled.is_fair_sample)

    def estimated(self, names: list[str], confidence: float) -> list[Estimated]:
        """Estimate the recent rows of some groups in one table. The name "" is for all rows."""
        if self._now == -math.inf or self.settled.why_incomplete:
            return [Estimated(0, None, None, None)] * len(names)
        labelling = self._labelling
        thresholds = self._settings.thresholds.tolist()
        reader = OutcomeReader(thresholds, confidence, burst_size=labelling.burst_size)
        completeness = None
        if self.settled.is_fair_sample:
            completeness = labelling.completeness(self._ledger.ages(self._now))
        settled = self._to_learn_from("")
        estimator = Estimator.fit(reader, settled, completeness, labelling.labelled_share)

        groups = None
        if any(names):
            curves = [self._to_learn_from(name) if name else settled for name in names]
            groups = SettledGroups(table_of(curves), np.arange(len(names)))
        # The groups share one chance of a false disagreement, and all rows together have another.
        group_count = sum(map(bool, names))
        comparisons = np.array([group_count if name else 1 for name in names])
        cohorts = self._cohorts(names, strata_of(settled, thresholds))
        estimated = estimator.estimate(cohorts, groups, comparisons, self._days_of(cohorts))
        return list(map(estimated.at, range(len(names))))

    def _cohorts(self, names: list[str], strata: Floats) -> Cohorts:
        """Return the recent rows of some groups. The age of a row is that of its pane."""
        ledger = self._ledger
        shown = self._views.shown
        panes = ledger.panes(self._now)
        waiting = self._waiting_positives(shown, panes.start)
        lows = np.append(-np.inf, strata)
        totals = []
        rows = []
        positives = []
        for cohort, name in enumerate(names):
            codes = self.groups.codes(name)
            of_group = waiting.take(np.isin(waiting.cohorts, codes)) if name else waiting
            positives.append(of_group._replace(cohorts=np.full(len(of_group.mass), cohort)))
            # A ledger counts all rows as negatives, and the settled positives once more.
            mass = np.zeros((len(panes), len(lows)))
            for pane, histogram in ledger.scores(codes, shown):
                age = pane - panes.start
                curve = histogram.curve()
                positives += [_aged(tally, cohort, age) for tally in curve.positive_runs.tallies]
                for tally in curve.negative_runs.tallies:
                    np.add.at(mass[age], strata.searchsorted(tally.scores, "right"), tally.masses())
            ages, places = np.nonzero(mass)
            cohorts = np.full(len(ages), cohort)
            rows.append(AgedRows(cohorts, ages, scores=lows[places], mass=mass[ages, places]))
            totals.append(ledger.total(codes, shown).curve().negative_runs)
        return Cohorts.of_all_rows(
            rows=RunsTable.of(totals),
            by_age=AgeTable.of(AgedRows.concatenated(rows), strata, len(names)),
            early_positives=EarlyPositives.of(AgedRows.concatenated(positives), len(names)),
        )

    def _days_of(self, cohorts: Cohorts) -> CohortDays | None:
        """Return how the recent rows are spread over days, if there are any."""
        by_age = cohorts.by_age
        if not len(by_age.ages):
            return None
        step = self._ledger.step
        pane_starts = (by_age.ages + self._ledger.panes(self._now).start) * step
        days = (pane_starts // DAY).astype(np.intp)
        by_day = AgedRows(
            cohorts=by_age.segments.owners,
            ages=days - days.min(),
            scores=np.zeros(len(days)),
            mass=by_age.mass,
        )
        spanned = max(self._now - pane_starts.min(), step) / DAY
        return CohortDays(effective_days(by_day, len(cohorts)), spanned)

    def _waiting_positives(self, shown: range, first_pane: int) -> AgedRows:
        """Return the recent positives that have yet to settle. A group's code is their cohort."""
        labelling = self._labelling
        panes = (labelling.waiting.times // self._ledger.step).astype(np.intp)
        positives = AgedRows(
            cohorts=labelling.waiting_groups,
            ages=panes - first_pane,
            scores=labelling.waiting.scores,
            mass=np.ones(len(panes)),
        )
        is_shown = (panes >= shown.start) & (panes < shown.stop)
        return positives.take(is_shown & ~labelling.is_in_unfinished_load)

    def alarms(self) -> AlarmLog:
        """Return the alarms that stand now, and those that have ended."""
        if self._now == -math.inf:
            return AlarmLog()
        return self._views.watch.log_for_reader(self.moment())

    def moment(self) -> AlarmInputs:
        if self._awaits_labels:
            labelling = self._labelling
        else:
            delays = self._views._delays
            labelling = LabelArrivals(
                delays, *self._waiting, self._settings, self._now, needs_pace=False
            )
        pace = labelling.pace
        are_negative = (
            self._settings.unlabelled == "negative" and not self._views.uses_probabilities
        )
        start = self._views._clock.start
        if start > self._now:  # The earliest releases did not note it.
            start = self._now - self._settings.maturity - self._settings.window
        return AlarmInputs(
            now=self._now,
            first_event_time=start,
            settled_until=self._views.stops.cutoff(self._now),
            unlabelled_are_negative=are_negative,
            groups=self.groups,
            arrivals=labelling,
            figures=WindowFigures(self, self._settings),
            stopped_since=pace.stopped_since(self._settings.step) if pace else None,
        )

    def _to_learn_from(self, name: str) -> Curve:
        """Return the settled window or the baseline, whichever has more positives."""
        given = self._views.watch.baselines.get(name)
        curves = [pr.curve() for pr in (self.settled.rows_of(name), given) if pr is not None]
        return max(curves, key=lambda curve: np.nan_to_num(curve.positives))

    @cached_property
    def _labelling(self) -> LabelArrivals:
        return LabelArrivals(self._views._delays, *self._waiting, self._settings, self._now)


def _aged(rows: Tally, cohort: int, age: int) -> AgedRows:
    """Return rows that all have one cohort and one age."""
    return AgedRows(np.full(len(rows), cohort), np.full(len(rows), age), rows.scores, rows.masses())
