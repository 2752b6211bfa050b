"""Whether scores can be read as probabilities."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampr.analysis.measurement import ScoreBand
from streampr.analysis.tables import Fields
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.inputs.arrays import Floats
from streampr.notes import caution
from streampr.stats.isotonic import IsotonicFit

BAND_EDGES = 0.9, 0.7, 0.5, 0.3, 0.1, 0.01, 0.001, 0.0001
_TOLERATED_ODDS = 1.1
"""A score whose odds are off by a smaller ratio serves as well as the right one."""
_TOLERATED_BINNING = 0.02
_ENTRIES = 1 << 18


@dataclass(frozen=True)
class CalibrationBand(ScoreBand):
    """The rows in one range of scores. Its interval holds together with those of the others."""

    lowest_score: float
    highest_score: float
    mean_score: float

    @property
    def fault(self) -> str | None:
        """Either "too high" or "too low", if the rows show that the scores are."""
        (low, high), score = self.precision_interval, self.mean_score
        if score * (1 - high) > _TOLERATED_ODDS * high * (1 - score):
            return "too high"
        return "too low" if low * (1 - score) > _TOLERATED_ODDS * score * (1 - low) else None


class ReliabilityPoint(NamedTuple):
    """One step of the isotonic fit."""

    mean_score: float
    precision: float
    """The share of positives among its rows."""
    rows: float
    threshold: float
    """Its last score, or an infinity for the last step."""


@dataclass(frozen=True)
class Calibration:
    """How well scores agree with the share of positives. NaN unless they lie between 0 and 1."""

    brier_score: float
    """The mean of the squared difference between score and label."""
    expected_positives: float
    """The sum of the scores."""
    curve: tuple[ReliabilityPoint, ...] = field(repr=False)
    """The reliability curve, from the highest scores down."""
    bands: tuple[CalibrationBand, ...] = field(repr=False)

    @property
    def miscalibrated(self) -> bool | None:
        """Whether the scores are shown to be off in any band. If not, None while any is unknown."""
        if any(own.fault for own in self.bands):
            return True
        is_known = not any(math.isnan(own.precision + own.mean_score) for own in self.bands)
        return False if self.bands and is_known else None

    def _keys(self) -> Fields:
        return {
            "brier_score": self.brier_score,
            "expected_positives": self.expected_positives,
            "miscalibrated": self.miscalibrated,
            "bands": [vars(own) | {"fault": own.fault} for own in self.bands],
            "curve": [own._asdict() for own in self.curve],
        }


def calibration_of(curve: Curve, whole: Curve, confidence: float) -> Calibration:
    """Take the curve of some rows, and that of all rows, which says what kind the scores are."""
    steps = _reliability(curve) if curve.positives > 0 else ()
    if not _are_probabilities(whole):
        caution(
            "The scores are not chances of a positive, between 0 and 1, so have no Brier score."
        )
        return Calibration(math.nan, math.nan, steps, ())
    points = [curve.flagging_none(), *(curve.point_at(edge) for edge in (*BAND_EDGES, 0))]
    sums = _sums(curve, np.array([curve.edge_of(point) for point in points[1:]]))
    brier = _if_certain(*sums[1].sum(axis=-1)) / (curve.positives + curve.negatives or math.nan)
    ranges = zip(pairwise(points), sums[0].T, strict=True)
    used = [(*pair, own) for pair, own in ranges if np.ptp([*map(curve.rows_flagged, pair)])]
    bands = []
    for upper, lower, own in used:
        mean = _if_certain(*own) / (curve.rows_flagged(lower) - curve.rows_flagged(upper))
        scores = {"lowest_score": lower.threshold, "highest_score": min(upper.threshold, 1.0)}
        level = confidence ** (1 / len(used))
        bands.append(CalibrationBand._of(curve, upper, lower, level, **scores, mean_score=mean))
    expected = _if_certain(*sums[0].sum(axis=-1))
    if math.isnan(expected + sum(own.mean_score for own in bands)):
        caution("Some bins are too wide to sum their scores. Replay the logs exactly.")
    return Calibration(brier, expected, steps, tuple(bands))


def _are_probabilities(curve: Curve) -> bool:
    ends = [t.scores[at] for runs in curve.runs for t in runs.tallies for at in (0, -1)]
    return not curve.lower_is_positive and all(0 <= s <= 1 for s in (*ends, *curve.spans.high[-1:]))


def _reliability(curve: Curve) -> tuple[ReliabilityPoint, ...]:
    fit = IsotonicFit.of(curve)
    lows = np.append(fit.lows, -np.inf)
    above = sum(runs.mass_above(lows[::-1].copy(), inclusive=True) for runs in curve.runs)
    rows = np.diff(np.flip(above), prepend=0)
    means = curve.sign * _sums(curve, lows)[0].mean(axis=0) / rows
    columns = means, fit.chances, rows, curve.sign * lows
    return tuple(map(ReliabilityPoint._make, zip(*(own.tolist() for own in columns), strict=True)))


def _sums(curve: Curve, lows: Floats) -> Floats:
    """Sum the scores, and their squared errors, in bands with these descending lows.

    Each comes as the least and the most that it can be, wherever the scores lie within their bins.
    """
    sums = np.zeros((2, 2, len(lows)))
    for label, runs in zip((1, 0), curve.runs, strict=True):
        for mass, ends in _entries(runs, curve):
            bands = np.searchsorted(-lows, -ends[0])
            with np.errstate(all="ignore"):
                figures = ends, np.sort((ends - label) ** 2, axis=0)
                sums += [[np.bincount(bands, mass * end, len(lows)) for end in f] for f in figures]
    return sums


def _entries(runs: Runs, curve: Curve) -> Iterator[tuple[Floats, Floats]]:
    """Yield masses with the lowest and the highest score that each may stand for."""
    low, high = np.append(curve.spans.low, np.nan), np.append(curve.spans.high, np.nan)
    for part in (part for tally in runs.tallies for part in tally.parts(_ENTRIES)):
        at = curve.spans.low.searchsorted(part.scores)
        highest = np.where(low[at] == part.scores, high[at], part.scores)
        yield part.masses(), np.array([part.scores, highest], np.float64)


def _if_certain(least: float, most: float) -> float:
    return float(least + most) / 2 if most - least <= 2 * _TOLERATED_BINNING * most else math.nan
