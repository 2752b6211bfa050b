"""What a monitor keeps of the rows that pass through its join table, and the figures from that."""

import math

import numpy as np

from streampr.accumulators import protocol
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.curve import Curve, runs_of
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats, Indices
from streampr.monitoring.alarms import Alarm, Limits
from streampr.monitoring.groups import Groups
from streampr.monitoring.ledger import Ledger
from streampr.monitoring.recent import Recent, RecentCounts
from streampr.monitoring.table import JoinTable, Status
from streampr.monitoring.watch import ALL, Watch
from streampr.state.node import Node
from streampr.stats.delays import Delays
from streampr.stats.estimates import Cohort, Estimated, Estimator

_RESOLUTION = 256


class Views:
    def __init__(
        self, empty: WindowedPR, maturity: float, thresholds: Floats, negative: bool, limits: Limits
    ) -> None:
        settings = protocol.settings(empty)
        window, self._step = settings["window"], float(settings["step"])
        self.groups = Groups(empty)
        self.watch = (
            Watch(limits, thresholds, window, self._step, maturity) if limits.given else None
        )
        self._maturity, self._thresholds, self._negative = maturity, thresholds, negative
        self._memory = self.watch.lookback if self.watch else maturity + window
        self._counts = RecentCounts(thresholds, self._step)
        self._ledger = Ledger(
            round(window / self._step), self._step, HistogramPR(_RESOLUTION, thresholds)
        )
        self._delays = Delays()

    # What the join tells of its rows.

    def count(self, table: JoinTable, slots: Indices, sign: int) -> None:
        """Add rows as they stand in the table, or with a sign of -1 take them away."""
        self._counts.count(table, slots, sign)
        if self.watch:
            self.watch.counts.count(table, slots, sign)

    def predicted(self, table: JoinTable, slots: Indices) -> None:
        for ledger in self._ledgers:
            _enter(ledger, table, slots, positive=False)

    def settle(self, table: JoinTable, slots: Indices, skipped: int) -> None:
        """Take rows that have matured and are counted. So many more had no label."""
        positive = table.status[slots] == Status.POSITIVE
        columns = table.group[slots], positive, table.score[slots], table.time[slots]
        self.groups.file(*columns)
        if self.watch:
            self.watch.settle(*columns)
        self._delays.matured += len(slots) + skipped
        self._delays.unlabelled += skipped
        if len(slots := slots[positive]):
            times = table.time[slots]
            self._delays.add(times, table.score[slots], table.labelled[slots] - times)
            for ledger in self._ledgers:
                _enter(ledger, table, slots, positive=True)

    def move_to(self, now: float) -> None:
        panes = self._ledger.panes(now)
        self._counts.move_to(panes[0], panes[-1])
        self._ledger.move_to(now)
        self.groups.move_to(now - self._maturity)
        if self.watch:
            self.watch.move_to(now)

    def show_until(self, time: float) -> None:
        """Let the recent view hold a first row whose time the clock does not yet believe."""
        self._counts.move_to(-math.inf, time // self._step)

    def tidy(self, before: float, now: float, table: JoinTable) -> None:
        """Forget idle groups, and at the start of a period close the histories that are done."""
        for code in self.groups.forget(now - self._memory):
            self._ledger.forget(code)
            if self.watch:
                self.watch.forget(code)
        watch = self.watch
        if watch and watch.is_learning and before // watch.ledger.step != now // watch.ledger.step:
            fallen = {alarm.group for alarm in self.alarms(now, table) if alarm.threshold is None}
            watch.close_histories(self.groups.codes(name)[0] if name else ALL for name in fallen)

    # What is read.

    def recent(self, names: list[str], until: float, confidence: float) -> list[Recent]:
        counts = self._counts.by_group(self._oldest(until))
        parts = [[counts[c] for c in self.groups.codes(name) if c in counts] for name in names]
        return [self._counts.view(own, self._negative, confidence) for own in parts]

    def estimated(
        self, names: list[str], now: float, until: float, table: JoinTable, confidence: float
    ) -> list[Estimated]:
        if now == -math.inf:
            return [Estimated(0, None, None, None)] * len(names)
        panes, results = self._ledger.panes(now), []
        shown = range(max(int(self._oldest(until)), panes.start), panes.stop)
        positives = table.predictions(Status.POSITIVE)
        positives = positives[np.isin(table.time[positives] // self._step, shown)]
        estimator = Estimator(self._thresholds.tolist(), confidence)
        fitted = estimator.fit(self._to_learn_from(""), self._delays, self._ledger.ages(now))
        for name in names:
            codes, pr, mass = (
                self.groups.codes(name),
                HistogramPR(_RESOLUTION, self._thresholds),
                np.zeros(len(panes)),
            )
            for pane, own in self._ledger.items(codes):
                if pane in shown:
                    protocol.absorb(pr, own)
                    mass[pane - panes.start] += protocol.totals(own).negative_rows
            settled, every = (runs.whole() for runs in runs_of(pr.curve()))
            waiting = Tally.of(table.score[positives[np.isin(table.group[positives], codes)]])
            rows = Cohort.among(every, Tally.merged([settled, waiting]), mass)
            learnt = fitted.for_group(self._to_learn_from(name)) if name else fitted
            results.append(learnt.estimate(rows, max(len(names) - 1, 1) if name else 1))
        return results

    def alarms(self, now: float, table: JoinTable) -> list[Alarm]:
        if not self.watch or now == -math.inf:
            return []
        groups = {name: self.groups.codes(name) for name in ["", *self.groups.names()]}
        return self.watch.alarms(now, groups, table, self._delays, self._negative)

    def _to_learn_from(self, name: str) -> Curve:
        """Return the settled window or the baseline, whichever has more positives."""
        given = self.watch.baselines.get(name) if self.watch else None
        curves = [pr.curve() for pr in (self.groups.settled(name), given) if pr is not None]
        return max(curves, key=lambda each: each.positives)

    def _oldest(self, until: float) -> float:
        return self._ledger.panes(until).start if until > -math.inf else until

    @property
    def _ledgers(self) -> list[Ledger]:
        return [self._ledger, *([self.watch.ledger] if self.watch else [])]

    # Merging and saving.

    def merge(
        self, other: "Views", codes: dict[int, int], table: JoinTable, slots: Indices
    ) -> None:
        """Add another's views, once its groups are merged and its rows are in these slots.

        What it did not keep, or kept for other thresholds, is made from those rows.
        """
        self._ledger.merge(other._ledger, codes)
        self._delays.merge(other._delays)
        if not self._counts.merge(other._counts, codes):
            self._counts.count(table, slots, 1)
        if not self.watch:
            return
        if not (other.watch and self.watch.counts.merge(other.watch.counts, codes)):
            self.watch.counts.count(table, slots, 1)
        if other.watch:
            self.watch.merge(other.watch, codes)
            return
        _enter(self.watch.ledger, table, slots, positive=False)
        for name in ["", *other.groups.names()]:
            code = self.groups.code_of(name) if name else ALL
            self.watch.learn(code, other.groups.settled(name), other.groups.end)

    def store(self, node: Node) -> None:
        node.children.extend([*self.groups.nodes(), self._ledger.node("recent")])
        node.children.extend([self.watch.node()] if self.watch else [])
        node.counters.update(
            matured=[self._delays.matured, self._delays.unlabelled],
            former_groups=list(self.groups.former),
        )
        node.arrays["delays"] = self._delays.columns.reshape(-1)
        self._counts.store(node)

    def restore(self, node: Node, table: JoinTable) -> None:
        parts = {child.key: child for child in node.children[1:] if isinstance(child.key, str)}
        self.groups.restore(
            [child for child in node.children[1:] if not isinstance(child.key, str)]
        )
        self._counts.restore(node)
        if "recent" not in parts:  # A state of release 0.1.
            self.predicted(table, table.predictions())
            return
        self._ledger.restore(parts["recent"])
        self._delays.add(*node.arrays["delays"].reshape(3, -1))
        self._delays.matured, self._delays.unlabelled = map(int, node.counters["matured"])
        self.groups.former = dict.fromkeys(map(str, node.counters["former_groups"]))
        if self.watch:
            self.watch.restore(parts["watch"])


def _enter(ledger: Ledger, table: JoinTable, slots: Indices, positive: bool) -> None:
    ledger.add(table.group[slots], table.score[slots], table.time[slots], positive)
