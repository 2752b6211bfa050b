"""Whether scores can be read as probabilities."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr.analysis.points import ScoreBand, ScoreBands
from streampr.analysis.result_tables import Columns, lists, null_unless, records
from streampr.curves.curve import Curve
from streampr.curves.point import Points, share_of
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import Tallies
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.notes import caution
from streampr.stats.isotonic import IsotonicFits

BAND_EDGES = 0.9, 0.7, 0.5, 0.3, 0.1, 0.01, 0.001, 0.0001
_TOLERATED_ODDS = 1.1
"""A score whose odds are off by a smaller ratio serves as well as the right one."""
_TOLERATED_BINNING = 0.02
_FAULTS = None, "too high", "too low"


@dataclass(frozen=True)
class CalibrationBand(ScoreBand):
    """The rows in one range of scores. Its interval holds together with those of the others."""

    lowest_score: float
    highest_score: float
    mean_score: float
    fault: str | None
    """Either "too high" or "too low", if the rows show that the scores are."""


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
    miscalibrated: bool | None
    """Whether the scores are shown to be off in any band. If not, None while any is unknown."""


class _SumBounds(NamedTuple):
    """The least and the most that some sums can be, wherever the scores lie in their bins."""

    least: Floats
    most: Floats

    def by_curve(self, segments: Segments) -> "_SumBounds":
        return _SumBounds(segments.sum(self.least), segments.sum(self.most))

    @property
    def middle(self) -> Floats:
        return (self.least + self.most) / 2

    @property
    def if_certain(self) -> Floats:
        is_certain = self.most - self.least <= 2 * _TOLERATED_BINNING * self.most
        return np.where(is_certain, self.middle, np.nan)


class _BandRows(NamedTuple):
    """The bands of each curve that have rows, from the top down."""

    upper: Points
    lower: Points
    mean_score: Floats


class _Reliability(NamedTuple):
    segments: Segments
    mean_score: Floats
    precision: Floats
    rows: Floats
    threshold: Floats


class Calibrations:
    """The calibration of each curve of a table."""

    def __init__(self, table: CurveTable, are_probabilities: bool, confidence: float) -> None:
        """Scores that cannot be probabilities have only a reliability curve."""
        self._table = table
        self._confidence = confidence
        self._are_probabilities = are_probabilities
        self.brier_score = self.expected_positives = np.full(len(table), np.nan)
        if not are_probabilities:
            none = table.points_at([])
            self._bands = _BandRows(none, none, np.empty(0))
            return

        # Each curve's points ascend from 0, and end with the one that flags nothing.
        thresholds = np.array([0, *BAND_EDGES[::-1], np.inf])
        segments = Segments.equal(len(table), len(thresholds))
        thresholds = np.tile(thresholds, len(table))
        points = table.points(thresholds, thresholds < np.inf, segments)
        scores, squared_errors = _sums(table, table.edges_of(points).values, segments)
        rows = table.positives + table.negatives
        self.brier_score = share_of(squared_errors.by_curve(segments).if_certain, rows)
        self.expected_positives = scores.by_curve(segments).if_certain

        rows_in_band = points.flagged - segments.following(points.flagged)
        from_the_top = segments.each_reversed()
        used = np.flatnonzero(rows_in_band[from_the_top] != 0)
        lows = from_the_top[used]
        self._bands = _BandRows(
            upper=points.take(lows + 1, segments.kept(used)),
            lower=points.take(lows, segments.kept(used)),
            mean_score=scores.if_certain[lows] / rows_in_band[lows],
        )

    def warn_of_unknown_figures(self) -> None:
        if not self._are_probabilities:
            caution(
                "The scores are not chances of a positive, between 0 and 1, so have no Brier score."
            )
        elif np.isnan(self.expected_positives).any() or np.isnan(self._bands.mean_score).any():
            caution("Some bins are too wide to sum their scores. Replay the logs exactly.")

    @property
    def band_segments(self) -> Segments:
        return self._bands.lower.segments

    @cached_property
    def faults(self) -> Indices:
        """The place of each band's fault in `_FAULTS`."""
        low, high = self._shares.precision_interval
        score = self._bands.mean_score
        is_too_high = score * (1 - high) > _TOLERATED_ODDS * high * (1 - score)
        is_too_low = low * (1 - score) > _TOLERATED_ODDS * score * (1 - low)
        return np.select([is_too_high, is_too_low], [1, 2], 0)

    @cached_property
    def is_miscalibrated(self) -> Bools:
        return self.band_segments.count(self.faults > 0) > 0

    @cached_property
    def is_judged(self) -> Bools:
        """Which curves have a fault, or else have bands that could all have shown one."""
        segments = self.band_segments
        unknown = segments.count(np.isnan(self._shares.precision + self._bands.mean_score))
        is_known: Bools = (segments.sizes > 0) & (unknown == 0)
        return self.is_miscalibrated | is_known

    def has_fault(self, fault: str) -> Bools:
        """Say which curves have a band whose scores are "too high", or else "too low"."""
        return self.band_segments.count(self.faults == _FAULTS.index(fault)) > 0

    def row(self, curve: int) -> Calibration:
        reliability = self._reliability
        steps = reliability.segments.slice_of(curve)
        bands = self.band_segments.slice_of(curve)
        return Calibration(
            brier_score=self.brier_score.item(curve),
            expected_positives=self.expected_positives.item(curve),
            curve=tuple(map(self._reliability_point, range(steps.start, steps.stop))),
            bands=tuple(map(self._band, range(bands.start, bands.stop))),
            miscalibrated=bool(self.is_miscalibrated[curve]) if self.is_judged[curve] else None,
        )

    def columns(self) -> Columns:
        bands = self._shares.columns() | {
            "lowest_score": self._bands.lower.threshold,
            "highest_score": np.minimum(self._bands.upper.threshold, 1.0),
            "mean_score": self._bands.mean_score,
            "fault": pa.array(_FAULTS, pa.string()).take(self.faults),
        }
        reliability = self._reliability
        steps: Columns = {name: getattr(reliability, name) for name in ReliabilityPoint._fields}
        return {
            "brier_score": self.brier_score,
            "expected_positives": self.expected_positives,
            "miscalibrated": null_unless(self.is_judged, self.is_miscalibrated),
            "bands": lists(records(bands), self.band_segments),
            "curve": lists(records(steps), reliability.segments),
        }

    def _band(self, index: int) -> CalibrationBand:
        return CalibrationBand(
            **vars(self._shares.at(index)),
            lowest_score=self._bands.lower.threshold.item(index),
            highest_score=min(self._bands.upper.threshold.item(index), 1.0),
            mean_score=self._bands.mean_score.item(index),
            fault=_FAULTS[self.faults.item(index)],
        )

    def _reliability_point(self, index: int) -> ReliabilityPoint:
        return ReliabilityPoint(
            mean_score=self._reliability.mean_score.item(index),
            precision=self._reliability.precision.item(index),
            rows=self._reliability.rows.item(index),
            threshold=self._reliability.threshold.item(index),
        )

    @cached_property
    def _shares(self) -> ScoreBands:
        # By Šidák's rule, the intervals of one curve's bands hold together.
        segments = self.band_segments
        levels = self._confidence ** (1 / segments.repeat(segments.sizes))
        return ScoreBands.between(self._table, self._bands.upper, self._bands.lower, levels)

    @cached_property
    def _reliability(self) -> _Reliability:
        table = self._table
        fits = IsotonicFits.of(table)
        turned = fits.segments.each_reversed()
        ascending = fits.lows[turned]
        above = table.positive_rows.mass_above(ascending, fits.segments, inclusive=True)
        above += table.negative_rows.mass_above(ascending, fits.segments, inclusive=True)
        rows = (above - fits.segments.following(above))[turned]
        scores, _ = _sums(table, ascending, fits.segments)
        return _Reliability(
            segments=fits.segments,
            mean_score=table.sign * scores.middle[turned] / rows,
            precision=fits.chances,
            rows=rows,
            threshold=table.sign * fits.lows,
        )


def could_be_probabilities(curve: Curve) -> bool:
    ends = [t.scores[at] for runs in curve.runs for t in runs.tallies for at in (0, -1)]
    return not curve.lower_is_positive and all(0 <= s <= 1 for s in (*ends, *curve.spans.high[-1:]))


@np.errstate(all="ignore")
def _sums(table: CurveTable, lows: Floats, segments: Segments) -> tuple[_SumBounds, _SumBounds]:
    """Sum the scores, and their squared errors, in each curve's bands with these ascending lows."""
    scores = _SumBounds(np.zeros(len(lows)), np.zeros(len(lows)))
    errors = _SumBounds(np.zeros(len(lows)), np.zeros(len(lows)))
    for label, rows in ((1, table.positive_rows), (0, table.negative_rows)):
        for first, entries in rows.entries():
            bands, bands_of_part = segments.between(first, first + len(entries))
            lowest = entries.tally.scores.astype(np.float64)
            # The entries ascend, so those of each band lie together.
            starts = entries.segments.search(lowest, lows[bands], bands_of_part, "left")
            in_bands = _BandsOfEntries(starts, bands_of_part, entries)
            spans = table.spans.between(first, first + len(entries))
            if len(spans.low):
                highest = spans.highest(lowest, entries.segments)
                at_ends = np.square([lowest - label, highest - label])
                scores.least[bands] += in_bands.sum(lowest)
                scores.most[bands] += in_bands.sum(highest)
                errors.least[bands] += in_bands.sum(at_ends.min(axis=0))
                errors.most[bands] += in_bands.sum(at_ends.max(axis=0))
            else:
                for sums, values in ((scores, lowest), (errors, np.square(lowest - label))):
                    exact = in_bands.sum(values)
                    sums.least[bands] += exact
                    sums.most[bands] += exact
    return scores, errors


class _BandsOfEntries:
    """Sums a value of each entry, times its mass, over the band that it lies in."""

    def __init__(self, starts: Indices, bands: Segments, entries: Tallies) -> None:
        ends = np.append(starts[1:], 0)[: len(starts)]
        has_bands = bands.sizes > 0
        ends[bands.ends[has_bands] - 1] = entries.segments.ends[has_bands]
        self._edges = np.column_stack([starts, ends]).ravel()
        self._has_entries = starts < ends
        self._mass = entries.tally.mass

    def sum(self, values: Floats) -> Floats:
        weighted = values if self._mass is None else values * self._mass
        sums = np.add.reduceat(np.append(weighted, 0), self._edges)[::2]
        return np.where(self._has_entries, sums, 0)
