"""Which limits a live model is shown to be below, from one group's settled and early labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.curves.cells import Cells
from streampr.inputs.arrays import Array, Floats
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.table import LabelStatus
from streampr.stats.delays import Completeness, Delays, Positives
from streampr.stats.sequential import Evidence, of_mean, of_ratio, onward

LABELS_STOPPED = "labels_stopped"
_UNEVEN = 5
_WHOLE = 0.98
"""Rows that matured with a smaller share of their labels did so while the feed had stopped."""


@dataclass(frozen=True)
class Alarm:
    """A limit that the model has been shown to be below, or a feed of labels that has stopped."""

    group: str | None
    """None for all rows."""
    signal: str
    """The argument that set the limit, such as "min_precision"; or "labels_stopped"."""
    since: float
    """The epoch seconds from which predictions most likely began to fall short.

    If labels have stopped, it is the time of the last."""
    threshold: float | None = None
    """For a precision or a recall."""
    limit: float | None = None
    """The limit that was given. An alarm about labels has none."""
    value: float | None = None
    """What was found when the alarm was raised: the window's figure, or the drop in AP."""
    until: float | None = None
    """The epoch seconds at which the alarm ended; None while it stands."""


class Labelling:
    """What the known positives, settled or waiting, say of how labels come."""

    def __init__(
        self,
        delays: Delays,
        groups: Array,
        waiting: Positives,
        settings: MonitorSettings,
        now: float,
    ) -> None:
        self.groups, self.positives, self.share = groups, waiting, delays.labelled_share
        self.pace = pace = delays.pace(waiting, settings.thresholds.tolist(), now, live=True)
        self.are_ahead = pace.are_ahead(waiting) if pace else np.zeros(len(groups), bool)
        self.burst_size = delays.positives.plus(waiting).burst_size()
        self._maturity = settings.maturity

    def completeness(self, ages: Floats) -> Completeness | None:
        return self.pace.at(ages, self._maturity) if self.pace else None


class Baseline(NamedTuple):
    """A baseline, or a group's own early history, in cells of scores."""

    positives: Floats
    negatives: Floats
    average_precision: float
    error: float
    first_period: int
    """The first that is not part of it."""


@dataclass(frozen=True)
class Observations:
    """What is known of one group, with a row for each period."""

    is_mature: Array
    completeness: Completeness | None
    counts: Floats
    """By thresholds passed or more, and by `LabelStatus`."""
    cells: Cells
    rows: Floats
    known: Floats
    """These two are the predictions, and the known positives among them, in each cell."""
    baseline: Baseline | None
    labelled_share: float
    burst_size: float
    unlabelled_are_negative: bool

    def tests(self, signal: str, limit: float, index: int, threshold: float) -> list[Evidence]:
        """Return at most two tests of a signal, given the live threshold and its index."""
        with np.errstate(all="ignore"):
            if signal == "min_precision":
                return list(self._of_precision(self.counts[:, index + 1], threshold, limit))
            if signal == "min_recall":
                tests = [self._of_recall(index + 1, threshold, limit)]
            else:
                tests = list(self._of_average_precision(signal == "max_drop", limit))
            if (weights := self._weights) is None:
                return tests
            # Rows that have had their reviews and hardly any other label cannot show a recovery.
            is_fair = weights.max(axis=1) < _UNEVEN * weights.min(axis=1)
            return [test._replace(error=np.where(is_fair, test.error, np.nan)) for test in tests]

    def _of_precision(self, flagged: Floats, threshold: float, limit: float) -> Iterator[Evidence]:
        flagged = flagged / self.burst_size
        hits, pending = flagged[:, LabelStatus.POSITIVE], flagged[:, LabelStatus.PENDING]
        never = flagged[:, LabelStatus.NEVER_LABELLED] * self.unlabelled_are_negative
        rows = hits + pending + flagged[:, LabelStatus.NEGATIVE] + never
        pending = pending + never * ~self._is_whole
        # Too many are negative already, even if every label that is still to come is positive.
        at_best = of_ratio(hits + pending, rows, np.full(len(rows), limit), limit)
        yield at_best._replace(
            error=np.where(onward(pending) > onward(rows) / 10, np.nan, at_best.error)
        )
        # Too few positives have come, for the time that they have had.
        shares, sample = self._arrived(threshold, flagged=True)
        if sample:
            least = np.maximum(
                shares - 2 * np.sqrt((shares * (1 - shares) + 1 / sample) / sample), 0
            )
            expected = limit * np.where(
                self.is_mature & self._is_whole, 1, least * self.labelled_share
            )
            yield of_ratio(hits * (expected > 0), rows, expected, limit)

    def _of_recall(self, passed: int, threshold: float, limit: float) -> Evidence:
        counts = self.counts / self.burst_size
        hits, positives = (counts[:, at, LabelStatus.POSITIVE] for at in (passed, 0))
        test = of_ratio(hits, positives, np.full(len(hits), limit), limit)
        # Where flagged positives come sooner, young rows would pass for a recovery.
        rows = counts[:, 0].sum(axis=1)
        found, missed = (
            onward(count) / onward(rows * self._arrived(threshold, flagged)[0])
            for count, flagged in ((hits, True), (positives - hits, False))
        )
        return test._replace(shortfall=np.fmax(test.shortfall, limit - found / (found + missed)))

    @property
    def _is_whole(self) -> Array:
        """Whether each period's rows had the chance of all their labels, as far as is known."""
        if self.completeness is None:
            return np.ones(len(self.is_mature), bool)
        _, shares, sizes = self.completeness
        return np.asarray(shares @ sizes >= _WHOLE * sizes.sum())

    def _arrived(self, threshold: float, flagged: bool) -> tuple[Floats, float]:
        """Return the share of labels that have come on one side of a threshold, and its sample."""
        if self.completeness is None:
            return np.full(len(self.is_mature), np.nan), 0
        edges, shares, sizes = self.completeness
        lows, highs = np.append(-np.inf, edges), np.append(edges, np.inf)
        sizes = sizes * (highs > threshold if flagged else lows < threshold)
        return shares @ sizes / sizes.sum(), sizes.sum() / self.burst_size

    def _of_average_precision(self, is_drop: bool, limit: float) -> Iterator[Evidence]:
        cells, baseline = self.cells, self.baseline
        known, rows, periods = onward(self.known), onward(self.rows), np.arange(len(self.rows))
        count, weights = known.sum(axis=1), self._weights
        if weights is not None and self.completeness:
            weights = weights[:, self.completeness.bands_of(cells.lows)]
        is_new = np.where(periods >= (baseline.first_period if baseline else 0), count, 0)
        error, bursts = baseline.error if baseline and is_drop else 0.0, self.burst_size
        if baseline:
            before, spread = cells.among_negatives(baseline.positives, baseline.negatives)
            limit = float(
                before - limit if is_drop else limit + before - baseline.average_precision
            )
        elif is_drop:
            return

        # The estimate from early labels sees every kind of fall, but needs the delays.
        clearly_above = np.zeros(len(periods), bool)
        if weights is not None and self.completeness:
            value, variance = cells.among_rows(known, weights, rows)
            share = count / (known * weights).sum(axis=1) / self.labelled_share
            variance += limit**2 * np.maximum(1 / share - 1, 0) / self.completeness.sizes.sum()
            noise = np.sqrt(bursts * (variance * np.maximum(limit / value, 1) + error**2))
            clearly_above = value - noise > limit
            yield of_mean(limit - value, noise, (is_new if is_drop else count) / bursts)
        if not baseline:
            return

        # The positives among the baseline's negatives show a fall sooner, as their number is moot.
        def among_earlier(positives: Floats) -> tuple[Floats, Floats]:
            scale = baseline.positives.sum() / positives.sum(axis=1, keepdims=True)
            return cells.among_negatives(positives * scale, baseline.negatives)

        value, variance = among_earlier(known)
        noise = np.sqrt(bursts * (np.fmax(variance, spread) / count + baseline.error**2))
        test = of_mean(limit - value, noise, is_new / bursts)
        # It is no fall if all scores have sunk together, or if positives have become more common.
        prevalence = baseline.positives.sum() / (baseline.positives + baseline.negatives).sum()
        stands_for = np.maximum(prevalence * rows.sum(axis=1) / count, 1)[:, None]
        among_these, _ = cells.among_rows(known, stands_for, rows)
        is_fall = (limit - among_these > 2 * noise) & ~clearly_above
        shortfall = test.shortfall
        if weights is not None:  # As for recall.
            shortfall = np.fmax(shortfall, limit - among_earlier(known * weights)[0])
        yield Evidence(np.where(is_fall, test.log_wealth, -math.inf), shortfall, test.error)

    @cached_property
    def _weights(self) -> Floats | None:
        """Return how many positives each known one stands for, from each period on, by band."""
        if (completeness := self.completeness) is None:
            return None
        rows, is_done = self.counts[:, :1].sum(axis=2), (self.is_mature & self._is_whole)[:, None]
        shares = onward(rows * np.where(is_done, 1, completeness.shares)) / onward(rows)
        weights: Floats = 1 / (shares * self.labelled_share)
        return weights
