"""What a monitor keeps for its alarms, and reading them from that.

The alarms are a function of these counts, and have no memory of their own. So reading them changes
nothing, and they come out the same after a restart or a merge.
"""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.origin import NO_ORIGIN
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.saving import Saveable, from_bytes, from_node_as, to_node
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.cells import Cells
from streampr.curves.design import Treatment
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.times import DAY
from streampr.monitoring.alarms import Alarm, Baseline, Labelling, Observations
from streampr.monitoring.events import group_identity, group_name
from streampr.monitoring.ledger import BatchOf, Ledger
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.table import JoinTable, LabelStatus
from streampr.state.node import Node
from streampr.stats.sequential import FEWEST_POSITIVES, start_of_fall
from streampr.storage import Name, read_bytes, shown_name

FALSE_ALARMS = 0.05
"""The most that the chance of any false alarm in a month may be."""
ALL = 0
"""The code of all rows, which no group has."""
_MONTH = 31 * DAY
_PERIODS = 24, 96
"""The least and the most that are looked back over."""
_ENOUGH_HISTORY = 5000
"""Positives."""
_RESOLUTION = 256
_QUANTILES = np.geomspace(1e-6, 1, 120)
_ONE_SIGMA = 0.6827


def baselines_in(source: Accumulator | Name) -> dict[str, Accumulator]:
    """Return a small copy of a baseline under the name "", and of its groups under their names."""
    baseline = _checked_baseline(source).copy()
    parts: dict[str, Accumulator] = {}
    if isinstance(baseline, GroupedPR):
        parts = {group_name(key): group for key, group in baseline.items()}
    parts[""] = baseline.total() if isinstance(baseline, GroupedPR | WindowedPR) else baseline
    copies = {}
    for name, part in parts.items():
        histogram = HistogramPR(_RESOLUTION)
        histogram.absorb(part)
        copies[name] = _of_all_rows(histogram)
    return copies


def _checked_baseline(source: Accumulator | Name) -> Accumulator:
    """Return the accumulator that was given or named, if a monitor's rows can be set against it."""
    baseline: Saveable
    if isinstance(source, str | os.PathLike):
        baseline = from_bytes(read_bytes(source), shown_name(source))
    else:
        baseline = source
    if (
        not isinstance(baseline, Accumulator)
        or isinstance(baseline, RollingPR)
        or baseline.classes
        or baseline.rule.lower_is_positive
    ):
        raise InputError(f"{shown(baseline)} cannot be the baseline of a monitor.")
    if baseline.design.is_down_sampled:
        raise InputError("The baseline kept only some of its negatives, and a monitor sees all.")
    baseline.require_usable_labels()
    return baseline


def _of_all_rows(baseline: Accumulator) -> Accumulator:
    """Have a baseline's unlabelled rows estimated. It was taken only if that is sound."""
    baseline.origin = NO_ORIGIN
    baseline.decide_design(Treatment.ESTIMATE)
    return baseline


@dataclass
class _History:
    """A group's first settled rows. It stops growing once it is enough, or AP has fallen."""

    pr: Accumulator = field(default_factory=lambda: HistogramPR(_RESOLUTION))
    latest: float = -math.inf
    is_closed: bool = False


class Watch:
    def __init__(
        self, settings: MonitorSettings, table: JoinTable, baselines: dict[str, Accumulator]
    ) -> None:
        window, step, maturity = settings.window, settings.step, settings.maturity
        steps = max(math.ceil((maturity + max(maturity, window)) / step), _PERIODS[0])
        period = step * math.ceil(steps / _PERIODS[1])
        periods = math.ceil(steps * step / period) + 1
        self.lookback = periods * period
        self.baselines = baselines
        self.ledger = Ledger(
            table, periods, period, settings.thresholds, HistogramPR(_RESOLUTION // 2)
        )
        self._settings = settings
        self._histories: defaultdict[int, _History] = defaultdict(_History)

    def settle(self, codes: Array, batch_of: BatchOf, times: Floats) -> None:
        for code in [ALL, *np.unique(codes).tolist()] if len(codes) else ():
            history, own = self._histories[code], (codes == code) | (code == ALL)
            if not history.is_closed:
                history.pr.add([batch_of(own)])
                history.latest = max(history.latest, float(times[own].max()))

    def learn(
        self, code: int, settled: Accumulator, latest: float, is_closed: bool = False
    ) -> None:
        """Add rows that have settled elsewhere to a history."""
        history = self._histories[code]
        history.pr.absorb(settled)
        history.latest = max(history.latest, latest)
        history.is_closed |= is_closed

    @property
    def is_learning(self) -> bool:
        return any(not history.is_closed for history in self._histories.values())

    @property
    def is_of_average_precision(self) -> bool:
        return any(threshold is None for _, threshold in self._settings.signals)

    def close_histories(self, fallen: Iterable[int]) -> None:
        for code in fallen:
            self._histories[code].is_closed = True
        for history in self._histories.values():
            history.is_closed |= history.pr.totals.positive_rows >= _ENOUGH_HISTORY

    def forget(self, code: int) -> None:
        self._histories.pop(code, None)

    def merge(self, other: "Watch", codes: Mapping[int, int]) -> None:
        for code, history in other._histories.items():
            self.learn(codes.get(code, ALL), history.pr, history.latest, history.is_closed)

    def copy(self) -> "Watch":
        twin = copy(self)
        twin.ledger, twin._histories = self.ledger.copy(), self._histories.copy()
        for code, own in self._histories.items():
            twin._histories[code] = own if own.is_closed else replace(own, pr=own.pr.copy())
        return twin

    def alarms(
        self, now: float, groups: Mapping[str, list[int]], labelling: Labelling
    ) -> list[Alarm]:
        """Test each group, given by its name and codes. The name "" has all the codes."""
        settings, panes, period = self._settings, self.ledger.panes(now), self.ledger.step
        cells, by_code = self._counted(panes, groups[""])
        completeness = labelling.completeness(self.ledger.ages(now))
        places = (labelling.positives.times // period).astype(np.intp) - panes.start
        (inside,) = np.nonzero((places >= 0) & (places < len(panes)))
        scores, ahead = labelling.positives.scores, labelling.are_ahead
        is_mature = (np.array(panes) + 1) * period <= now - settings.maturity
        signals, negative, alarms = settings.signals, settings.unlabelled == "negative", []
        # There is a bet for each start that a month has, and at most two tests for each signal.
        bets = 2 * len(signals) * (len(panes) + _MONTH / period)
        for name, codes in groups.items():
            rows, known = sum(
                (by_code[code] for code in codes), np.zeros((2, len(panes), len(cells.lows)))
            )
            baseline = self._baseline(name, codes[0] if name else ALL, cells, panes)
            counts = np.zeros((len(panes), *self.ledger.shape))
            for pane, own in self.ledger.counts(codes, panes):
                counts[pane - panes.start] += own[::-1].cumsum(axis=0)[::-1]
            mine = inside[labelling.groups[inside] == codes[0]] if name else inside
            come, coming = mine[~ahead[mine]], mine[ahead[mine]]
            np.add.at(known, (places[come], cells.of(scores[come])), 1)
            passed = scores[coming, None] >= np.append(-np.inf, settings.thresholds)
            for status, sign in ((LabelStatus.POSITIVE, -1), (LabelStatus.PENDING, 1)):
                np.add.at(counts[..., status], places[coming], sign * passed)
            how = labelling.share, labelling.burst_size, negative
            observed = Observations(
                is_mature, completeness, counts, cells, rows, known, baseline, *how
            )
            # All rows get half of the chance of a false alarm, and the groups share the rest.
            share = 1 if len(groups) == 1 else 1 / 2 / (len(groups) - 1 if name else 1)
            for signal, threshold in signals:
                index = int(settings.thresholds.searchsorted(threshold or 0))
                tests = observed.tests(signal, settings.limits[signal], index, threshold or 0)
                with np.errstate(all="ignore"):
                    start = start_of_fall(tests, math.log(bets / (FALSE_ALARMS * share)))
                if start is not None:
                    start += int(np.argmax(counts[start:, 0].any(axis=1)))  # Past idle periods.
                    alarms.append(Alarm(name or None, signal, panes[start] * period, threshold))
        return alarms

    def _counted(self, panes: range, codes: list[int]) -> tuple[Cells, dict[int, Floats]]:
        """Return cells at quantiles of all scores, and each group's rows and settled positives."""
        found = [
            (code, pane - panes.start, pr.curve().runs)
            for code in codes * self.is_of_average_precision  # No other test needs the scores.
            for pane, pr in self.ledger.scores([code], panes)
        ]
        rows = Tally.merged([tally for *_, (_, every) in found for tally in every.tallies])
        above = rows.mass_from_each()[::-1]
        at = above.searchsorted(_QUANTILES * rows.total).clip(max=len(rows) - 1)
        cells = Cells(np.unique(rows.scores[::-1][at].astype(float)) if len(rows) else np.empty(0))
        counted = {code: np.zeros((2, len(panes), len(cells.lows))) for code in codes}
        for code, pane, (positives, every) in found:
            counted[code][:, pane] = cells.counted(every), cells.counted(positives)
        return cells, counted

    def baseline(self, name: str, code: int) -> _History | None:
        """Return a group's given baseline, or else its first rows, if they are enough."""
        identity = group_identity(name)
        given = [pr for key, pr in self.baselines.items() if group_identity(key) == identity]
        history = _History(given[0]) if given else self._histories.get(code)
        if history is None or history.pr.totals.positive_rows < FEWEST_POSITIVES:
            return None
        return history

    def risk(self, groups: int) -> float:
        """Return the chance of a false alarm for one test of the settled window."""
        looks = 1 + _MONTH / self._settings.step
        return FALSE_ALARMS / (looks * groups * len(self._settings.signals))

    def _baseline(self, name: str, code: int, cells: Cells, panes: range) -> Baseline | None:
        if (history := self.baseline(name, code)) is None:
            return None
        curve = history.pr.curve()
        low, high = curve.average_precision_interval(_ONE_SIGMA)
        is_given = history.latest == -math.inf
        first = 0 if is_given else int(history.latest // self.ledger.step) + 1 - panes.start
        positives, negatives = map(cells.counted, curve.runs)
        return Baseline(positives, negatives, curve.average_precision, (high - low) / 2, first)

    def node(self) -> Node:
        node = Node("watch", {}, key="watch")
        self.ledger.store(node, "ledger")
        for code, history in self._histories.items():
            key = [code, history.latest, history.is_closed]
            node.children.append(replace(to_node(history.pr), key=key))
        node.children.extend(replace(to_node(pr), key=name) for name, pr in self.baselines.items())
        return node

    def restore(self, node: Node) -> None:
        self.ledger.restore(node)
        for child in node.children[1:]:
            histogram = from_node_as(HistogramPR, child)
            match child.key:
                case str(name):
                    self.baselines[name] = _of_all_rows(histogram)
                case [int(code), int(latest) | float(latest), is_closed]:
                    self._histories[code] = _History(histogram, float(latest), bool(is_closed))
                case _:
                    raise ValueError("the key of a baseline or a history is not valid")
