"""What a monitor keeps of the rows that pass through its join table, and the figures from that."""

import math
from dataclasses import dataclass

import numpy as np

from streampr.accumulators import protocol
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.curve import runs_of
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats, Indices
from streampr.monitoring.alarms import Alarm, Limits
from streampr.monitoring.groups import Groups
from streampr.monitoring.ledger import Ledger
from streampr.monitoring.recent import Recent, RecentCounts
from streampr.monitoring.table import JoinTable, Status
from streampr.monitoring.watch import ALL, Watch
from streampr.state.node import Node
from streampr.stats.delays import FEWEST_DELAYS, Delays
from streampr.stats.estimates import OWN_CALIBRATION, Calibration, Estimate, Estimator, Rows, agree

_RESOLUTION = 256


@dataclass(frozen=True)
class Estimated:
    """What the predictions of the window that ends now are expected to come to."""

    rows: int
    from_scores: Estimate | None
    """It assumes that a score means what it did. None until rows have settled."""
    from_early_labels: Estimate | None
    """It assumes that labels take as long to come as they did. None until they are known."""
    agree: bool | None
    """False if the two differ by more than noise, and None if there are not two."""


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
        self._matured = [0, 0]
        """How many rows have matured, and how many of them were skipped for lack of a label."""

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
        self._matured = [self._matured[0] + len(slots) + skipped, self._matured[1] + skipped]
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
        estimator, panes = Estimator(self._thresholds.tolist(), confidence), self._ledger.panes(now)
        shown = range(max(int(self._oldest(until)), panes.start), panes.stop)
        positives = table.predictions(Status.POSITIVE)
        positives = positives[np.isin(table.time[positives] // self._step, shown)]
        by_age = (
            self._delays.at(self._ledger.ages(now), self._thresholds)
            if len(self._delays) >= FEWEST_DELAYS
            else None
        )
        pooled, results = self._calibration("", 1), []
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
            rows = Rows.among(every, Tally.merged([settled, waiting]))
            calibration = (name and self._calibration(name, OWN_CALIBRATION)) or pooled
            scored, early = calibration and estimator.from_scores(rows, calibration), None
            if by_age is not None:
                shares = mass @ by_age.shares / (mass.sum() or 1) * self._labelled_share
                early = estimator.from_early_labels(
                    rows, by_age._replace(shares=shares.clip(max=1))
                )
            tests = max(len(names) - 1, 1) if name else 1
            verdict = agree(scored, early, tests) if scored else None
            results.append(Estimated(int(mass.sum()), scored, early, verdict))
        return results

    def alarms(self, now: float, table: JoinTable) -> list[Alarm]:
        if not self.watch or now == -math.inf:
            return []
        groups = {name: self.groups.codes(name) for name in ["", *self.groups.names()]}
        return self.watch.alarms(
            now, groups, table, self._delays, self._labelled_share, self._negative
        )

    def _calibration(self, name: str, fewest: int) -> Calibration | None:
        """Fit the settled window or the baseline, whichever has more positives."""
        given = self.watch.baselines.get(name) if self.watch else None
        curves = [pr.curve() for pr in (self.groups.settled(name), given) if pr is not None]
        curve = max(curves, key=lambda each: each.positives)
        return Calibration.of(curve) if curve.positives >= fewest and curve.negatives else None

    def _oldest(self, until: float) -> float:
        return self._ledger.panes(until).start if until > -math.inf else until

    @property
    def _ledgers(self) -> list[Ledger]:
        return [self._ledger, *([self.watch.ledger] if self.watch else [])]

    @property
    def _labelled_share(self) -> float:
        return 1 - self._matured[1] / (self._matured[0] or 1)

    # Merging and saving.

    def merge(
        self, other: "Views", codes: dict[int, int], table: JoinTable, slots: Indices
    ) -> None:
        """Add another's views, once its groups are merged and its rows are in these slots.

        What it did not keep, or kept for other thresholds, is made from those rows.
        """
        self._ledger.merge(other._ledger, codes)
        self._delays.add(*other._delays.columns)
        self._matured = [a + b for a, b in zip(self._matured, other._matured, strict=True)]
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
        node.counters.update(matured=self._matured, former_groups=list(self.groups.former))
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
        self._matured = [int(count) for count in node.counters["matured"]][:2]
        self.groups.former = dict.fromkeys(map(str, node.counters["former_groups"]))
        if self.watch:
            self.watch.restore(parts["watch"])


def _enter(ledger: Ledger, table: JoinTable, slots: Indices, positive: bool) -> None:
    ledger.add(table.group[slots], table.score[slots], table.time[slots], positive)
