"""Which limits a live model is shown to be below, from one group's settled and early labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.curves.cells import Cells
from streampr.inputs.arrays import Array, Floats
from streampr.monitoring.table import LabelStatus
from streampr.stats.delays import FEWEST_DELAYS, Delays
from streampr.stats.sequential import Evidence, of_mean, of_ratio, onward


@dataclass(frozen=True)
class Alarm:
    """A limit that the model has been shown to be below."""

    group: str | None
    """None for all rows."""
    signal: str
    """The argument that set the limit, such as "min_precision"."""
    since: float
    """The epoch seconds from which predictions most likely began to fall short."""
    threshold: float | None = None
    """For a precision or a recall."""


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

    ages: Floats
    is_mature: Array
    counts: Floats
    """By thresholds passed or more, and by `LabelStatus`."""
    cells: Cells
    rows: Floats
    known: Floats
    """These two are the predictions, and the known positives among them, in each cell."""
    baseline: Baseline | None
    delays: Delays
    unlabelled_are_negative: bool

    def tests(self, signal: str, limit: float, index: int, threshold: float) -> list[Evidence]:
        """Return at most two tests of a signal, given the live threshold and its index."""
        with np.errstate(all="ignore"):
            if signal == "min_precision":
                return list(self._of_precision(self.counts[:, index + 1], threshold, limit))
            if signal == "min_recall":
                return [self._of_recall(index + 1, threshold, limit)]
            return list(self._of_average_precision(signal == "max_drop", limit))

    def _of_precision(self, flagged: Floats, threshold: float, limit: float) -> Iterator[Evidence]:
        hits, pending = flagged[:, LabelStatus.POSITIVE], flagged[:, LabelStatus.PENDING]
        never = flagged[:, LabelStatus.NEVER_LABELLED]
        rows = (
            hits + pending + flagged[:, LabelStatus.NEGATIVE] + never * self.unlabelled_are_negative
        )
        # Too many are negative already, even if every label that is still to come is positive.
        at_best = of_ratio(hits + pending, rows, np.full(len(rows), limit), limit)
        yield at_best._replace(
            error=np.where(onward(pending) > onward(rows) / 10, np.nan, at_best.error)
        )
        # Too few positives have come, for the time that they have had.
        shares, sample = self._completeness(threshold, flagged=True)
        if sample >= FEWEST_DELAYS:
            least = np.maximum(
                shares - 2 * np.sqrt((shares * (1 - shares) + 1 / sample) / sample), 0
            )
            expected = limit * np.where(self.is_mature, 1, least * self.delays.labelled_share)
            yield of_ratio(hits * (expected > 0), rows, expected, limit)

    def _of_recall(self, passed: int, threshold: float, limit: float) -> Evidence:
        hits, positives = (self.counts[:, at, LabelStatus.POSITIVE] for at in (passed, 0))
        test = of_ratio(hits, positives, np.full(len(hits), limit), limit)
        # Where flagged positives come sooner, young rows would pass for a recovery.
        rows = self.counts[:, 0].sum(axis=1)
        found, missed = (
            onward(count) / onward(rows * self._completeness(threshold, flagged)[0])
            for count, flagged in ((hits, True), (positives - hits, False))
        )
        return test._replace(shortfall=np.fmax(test.shortfall, limit - found / (found + missed)))

    def _completeness(self, threshold: float, flagged: bool) -> tuple[Floats, int]:
        """Return the share of labels that have come on one side of a threshold, and its sample."""
        _, scores, delays = self.delays.columns
        own = np.sort(delays[(scores >= threshold) == flagged])
        return own.searchsorted(self.ages, "right") / len(own), len(own)

    def _of_average_precision(self, is_drop: bool, limit: float) -> Iterator[Evidence]:
        cells, baseline = self.cells, self.baseline
        known, rows, periods = onward(self.known), onward(self.rows), np.arange(len(self.ages))
        count, weights = known.sum(axis=1), self._weights()
        is_new = np.where(periods >= (baseline.first_period if baseline else 0), count, 0)
        error = baseline.error if baseline and is_drop else 0.0
        if baseline:
            before, spread = cells.among_negatives(baseline.positives, baseline.negatives)
            limit = float(
                before - limit if is_drop else limit + before - baseline.average_precision
            )
        elif is_drop:
            return

        # The estimate from early labels sees every kind of fall, but needs the delays.
        clearly_above = np.zeros(len(periods), bool)
        if weights is not None:
            value, variance = cells.among_rows(known, weights, rows)
            share = count / (known * weights).sum(axis=1) / self.delays.labelled_share
            variance += limit**2 * np.maximum(1 / share - 1, 0) / len(self.delays)
            noise = np.sqrt(variance * np.maximum(limit / value, 1) + error**2)
            clearly_above = value - noise > limit
            yield of_mean(limit - value, noise, is_new if is_drop else count)
        if not baseline:
            return

        # The positives among the baseline's negatives show a fall sooner, as their number is moot.
        def among_earlier(positives: Floats) -> tuple[Floats, Floats]:
            scale = baseline.positives.sum() / positives.sum(axis=1, keepdims=True)
            return cells.among_negatives(positives * scale, baseline.negatives)

        value, variance = among_earlier(known)
        noise = np.sqrt(np.fmax(variance, spread) / count + baseline.error**2)
        test = of_mean(limit - value, noise, is_new)
        # It is no fall if all scores have sunk together, or if positives have become more common.
        prevalence = baseline.positives.sum() / (baseline.positives + baseline.negatives).sum()
        stands_for = np.maximum(prevalence * rows.sum(axis=1) / count, 1)[:, None]
        among_these, _ = cells.among_rows(known, stands_for, rows)
        is_fall = (limit - among_these > 2 * noise) & ~clearly_above
        shortfall = test.shortfall
        if weights is not None:  # As for recall.
            shortfall = np.fmax(shortfall, limit - among_earlier(known * weights)[0])
        yield Evidence(np.where(is_fall, test.log_wealth, -math.inf), shortfall, test.error)

    def _weights(self) -> Floats | None:
        """Return how many positives each known one stands for, from each period on, by cell."""
        if len(self.delays) < FEWEST_DELAYS:
            return None
        completeness, rows = self.delays.at(self.ages), self.rows.sum(axis=1)[:, None]
        shares = onward(rows * np.where(self.is_mature[:, None], 1, completeness.shares)) / onward(
            rows
        )
        weights: Floats = (
            1 / (shares * self.delays.labelled_share)[:, completeness.bands_of(self.cells.lows)]
        )
        return weights
