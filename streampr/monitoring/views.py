"""What a monitor keeps of the rows that pass through its join table, and the figures from that."""

import math
from copy import deepcopy

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.clock import Clock
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.curve import Curve
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Indices
from streampr.monitoring.alarms import Alarm
from streampr.monitoring.groups import Groups
from streampr.monitoring.ledger import Ledger
from streampr.monitoring.recent import Recent, recent_of
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.table import JoinTable, LabelStatus
from streampr.monitoring.watch import ALL, Watch
from streampr.state.node import Node
from streampr.stats.delays import Delays
from streampr.stats.estimates import Cohort, Estimated, Estimator

_RESOLUTION = 256


class Views:
    def __init__(
        self,
        settings: MonitorSettings,
        table: JoinTable,
        clock: Clock,
        baselines: dict[str, Accumulator],
    ) -> None:
        self._settings, self._table, self._clock = settings, table, clock
        window, step, cuts = settings.window, settings.step, settings.thresholds
        self.groups = Groups(WindowedPR(window, step, settings.template))
        self.watch = Watch(settings, table, baselines) if settings.limits else None
        self.silent_until = -math.inf
        """How far the stream would have come, if it had not fallen silent."""
        self._memory = self.watch.lookback if self.watch else settings.maturity + window
        template = HistogramPR(_RESOLUTION, cuts)
        self._ledger = Ledger(table, round(window / step), step, cuts, template)
        self._ledgers = [self._ledger, *([self.watch.ledger] if self.watch else [])]
        """The window is read by the step, and the alarms look further back by longer periods."""
        self._delays = Delays()

    # What the join tells of its rows.

    def count(self, slots: Indices, sign: int) -> None:
        """Add rows as they stand in the table, or with a sign of -1 take them away."""
        for ledger in self._ledgers:
            ledger.count(slots, sign)

    def predicted(self, slots: Indices) -> None:
        for ledger in self._ledgers:
            ledger.enter(slots, positive=False)

    def settle(self, slots: Indices, skipped: int) -> None:
        """Take rows that have matured and are counted. So many more had no label."""
        table = self._table
        positive = table.status[slots] == LabelStatus.POSITIVE
        self.groups.file(table, slots, positive)
        if self.watch:
            self.watch.settle(table.group[slots], positive, table.score[slots], table.time[slots])
        self._delays.matured += len(slots) + skipped
        self._delays.unlabelled += skipped
        if len(slots := slots[positive]):
            times = table.time[slots]
            self._delays.add(times, table.score[slots], table.labelled[slots] - times)
            for ledger in self._ledgers:
                ledger.enter(slots, positive=True)

    def move_to(self, now: float) -> None:
        self.groups.move_to(now - self._settings.maturity)
        for ledger in self._ledgers:
            ledger.move_to(now)

    def tidy(self, before: float, now: float) -> None:
        """Forget idle groups, and at the start of a period close the histories that are done."""
        for code in self.groups.forget(now - self._memory):
            for ledger in self._ledgers:
                ledger.forget(code)
            if self.watch:
                self.watch.forget(code)
        watch = self.watch
        if watch and watch.is_learning and before // watch.ledger.step != now // watch.ledger.step:
            fallen = {alarm.group for alarm in self.alarms() if alarm.threshold is None}
            watch.close_histories(self.groups.codes(name)[0] if name else ALL for name in fallen)

    # What is read.

    def recent(self, name: str, confidence: float) -> Recent:
        parts = (own for _, own in self._ledger.counts(self.groups.codes(name), self._shown))
        counts = sum(parts, np.zeros(self._ledger.shape, np.int64))
        return recent_of(counts, self._settings, confidence)

    def estimated(self, names: list[str], confidence: float) -> list[Estimated]:
        if (now := self._clock.now) == -math.inf:
            return [Estimated(0, None, None, None)] * len(names)
        panes, cuts, results = self._ledger.panes(now), self._settings.thresholds.tolist(), []
        groups, _, positives = self._ledger.waiting_positives(self._shown)
        estimator = Estimator(cuts, confidence)
        fitted = estimator.fit(self._to_learn_from(""), self._delays, self._ledger.ages(now))
        for name in names:
            codes, by_age = self.groups.codes(name), np.zeros(len(panes))
            pr = HistogramPR(_RESOLUTION, cuts)
            for pane, own in self._ledger.scores(codes, self._shown):
                pr.absorb(own)
                by_age[pane - panes.start] += own.totals.negative_rows
            settled, every = (runs.whole() for runs in pr.curve().runs)
            waiting = Tally.of(positives[np.isin(groups, codes)])
            rows = Cohort.among(every, Tally.merged([settled, waiting]), by_age)
            learnt = fitted.for_group(self._to_learn_from(name)) if name else fitted
            results.append(learnt.estimate(rows, max(len(names) - 1, 1) if name else 1))
        return results

    def alarms(self) -> list[Alarm]:
        if not self.watch or self._clock.now == -math.inf:
            return []
        groups = {name: self.groups.codes(name) for name in ["", *self.groups.names()]}
        return self.watch.alarms(self._clock.now, groups, self._delays)

    @property
    def _shown(self) -> range:
        """The panes of the recent window, less those that a silence has emptied."""
        if (latest := self._clock.latest) == -math.inf:
            return range(0)
        oldest = self._ledger.panes(max(latest, self.silent_until)).start
        return range(oldest, self._ledger.panes(latest).stop)

    def _to_learn_from(self, name: str) -> Curve:
        """Return the settled window or the baseline, whichever has more positives."""
        given = self.watch.baselines.get(name) if self.watch else None
        curves = [pr.curve() for pr in (self.groups.settled(name), given) if pr is not None]
        return max(curves, key=lambda each: each.positives)

    # Merging and saving.

    def merge(self, other: "Views", codes: dict[int, int], slots: Indices) -> None:
        """Add another's views, once its groups are merged and its rows are in these slots."""
        for ours, theirs in zip(self._ledgers, [*other._ledgers, None], strict=False):
            ours.merge(theirs, codes, slots)
        self._delays.merge(other._delays)
        if self.watch and other.watch:
            self.watch.merge(other.watch, codes)
        elif self.watch:
            for name in ["", *other.groups.names()]:
                code = self.groups.code_of(name) if name else ALL
                self.watch.learn(code, other.groups.settled(name), other.groups.end)

    def copy(self) -> "Views":
        """Return a copy to store while events go on. It shares the table, which is stored apart."""
        return deepcopy(self, {id(self._table): self._table})

    def store(self, node: Node) -> None:
        self._clock.store(node.counters)
        self.groups.store(node)
        self._ledger.store(node, "recent")
        node.children.extend([self.watch.node()] if self.watch else [])
        node.counters["matured"] = [self._delays.matured, self._delays.unlabelled]
        node.arrays["delays"] = self._delays.columns.reshape(-1)

    def restore(self, node: Node) -> None:
        self._clock.restore(node.counters)
        self.groups.restore(node)
        self._ledger.restore(node)
        self._delays.add(*node.arrays["delays"].reshape(3, -1))
        self._delays.matured, self._delays.unlabelled = map(int, node.counters["matured"])
        if self.watch:
            self.watch.restore(node.children[-1])
