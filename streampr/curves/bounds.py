"""The least and the most that a bin can add to average precision.

The bounds hold for any order, ties and weights of the rows inside each bin. They cover binning
alone, not sampling error.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.curves.steps import Steps
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats

ROUNDING_MARGIN = 1e-12


class Spans(NamedTuple):
    """The bins that hold more than one score. Their mass is counted at their lowest score."""

    low: Floats
    high: Floats

    def lowered(self, tally: Tally) -> Tally:
        """Return rows with each score that lies in a bin moved to the bin's lowest."""
        if not len(self.low):
            return tally
        bins = np.maximum(self.low.searchsorted(tally.scores, "right") - 1, 0)
        inside = (self.low[bins] <= tally.scores) & (tally.scores <= self.high[bins])
        scores = np.where(inside, self.low[bins], tally.scores)
        return replace(tally, scores=scores, mass=tally.masses())

    def plus(self, other: "Spans") -> "Spans":
        """Return the bins of both, with those that overlap joined."""
        if not (len(self.low) and len(other.low)):
            return self if len(self.low) else other
        order = np.append(self.low, other.low).argsort()
        low, high = np.append(self.low, other.low)[order], np.append(self.high, other.high)[order]
        (starts,) = np.nonzero(np.append(True, np.maximum.accumulate(high[:-1]) < low[1:]))
        return Spans(low[starts], np.maximum.reduceat(high, starts))


NO_SPANS = Spans(np.empty(0), np.empty(0))


class BinErrors(NamedTuple):
    """The bins that may have cost some AP, and how far below and above each could put it."""

    spans: Spans
    below: Floats
    above: Floats


def bin_errors(spans: Spans, steps: Steps, fp_above: Floats) -> BinErrors:
    """Return what some bins may have cost, given the negatives strictly above each step."""
    rises = steps.positives
    _, bins, entries = np.intersect1d(spans.low, rises.scores, True, return_indices=True)
    fp = steps.fp[entries]
    # With no negative at or above a bin, its precision is 1 whatever the order inside it.
    bins, entries, fp = bins[fp > 0], entries[fp > 0], fp[fp > 0]
    mass, tp_above = rises.masses()[entries], rises.mass_from(entries + 1)
    least, most = precision_range(mass, tp_above, fp_above[entries], fp)
    counted = (tp_above + mass) / (tp_above + mass + fp)
    share = mass / rises.total
    doubtful = Spans(spans.low[bins], spans.high[bins])
    return BinErrors(doubtful, share * (counted - least), share * (most - counted))


def precision_range(
    mass: Floats, tp_above: Floats, fp_above: Floats, fp_through: Floats
) -> tuple[Floats, Floats]:
    """Return the least and the most mean precision of each bin's positives.

    A bin holds positive `mass`, and lies below `tp_above` and `fp_above`. `fp_through` includes
    its own negatives. Precision is highest when its positives tie above all of those, and lowest
    when they lie below them in ever smaller steps, where the mean becomes a logarithm.
    """
    tp = tp_above + mass
    ahead = tp_above + fp_through
    with np.errstate(all="ignore"):
        # Clipped so that log1p(x) / x reaches its limits of 1 and 0 at extreme weights.
        growth = np.clip(mass / ahead, 1e-300, 1e300)
        least = 1 - fp_through / ahead * (np.log1p(growth) / growth)
    return np.where(fp_through > 0, least, 1.0), tp / (tp + fp_above)
