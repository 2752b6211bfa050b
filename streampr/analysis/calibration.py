"""Whether scores can be read as probabilities, for `evaluate(calibration=True)`.

There are three kinds of figure. The Brier score and the expected positives are sums over all rows.
The *bands* are fixed ranges of scores, in each of which the mean score is tested against the share
of positives. The *reliability curve* is an isotonic fit, whose steps the rows themselves decide.

All of them need sums of scores. A binned score is only known to lie in its bin, so each sum is
computed as a lower and an upper bound.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr.analysis.points import ScoreBand, ScoreBands
from streampr.analysis.result_tables import Columns, list_column, null_unless, record_column
from streampr.curves.curve import Curve
from streampr.curves.point import Points, share_of
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import Tallies
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.notes import caution
from streampr.stats.isotonic import IsotonicFits

BAND_EDGES = (0.9, 0.7, 0.5, 0.3, 0.1, 0.01, 0.001, 0.0001)
"""The scores between the bands. Below 0.1 they go by powers of ten, for rare positives."""
_TOLERATED_ODDS = 1.1
"""A score whose odds are off by a smaller ratio serves as well as the right one."""
_TOLERATED_BINNING_ERROR = 0.02
"""A sum that binning may have moved by a larger share is unknown.

A smaller share would leave more figures unknown. A larger share would come near the tenth by which
`_TOLERATED_ODDS` tells a fault.
"""
_FAULT_NAMES = (None, "too high", "too low")
"""What is wrong with a band's scores. A column of faults holds places in this tuple."""
_NO_FAULT, _TOO_HIGH, _TOO_LOW = range(3)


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
    """The threshold that flags its rows and the steps before it. For the last step, an infinity."""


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

    @staticmethod
    def zeros(count: int) -> "_SumBounds":
        return _SumBounds(least=np.zeros(count), most=np.zeros(count))

    def add(self, places: slice, least: Floats, most: Floats) -> None:
        """Add to some of the sums, in place."""
        self.least[places] += least
        self.most[places] += most

    def total_by_curve(self, segments: Segments) -> "_SumBounds":
        """Return each curve's total, given which of the sums belong to each curve."""
        return _SumBounds(least=segments.sum(self.least), most=segments.sum(self.most))

    @property
    def middle(self) -> Floats:
        return (self.least + self.most) / 2

    @property
    def middle_if_certain(self) -> Floats:
        """The middle of each sum's bounds, or NaN if the sum may lie too far from there."""
        # The middle is off by at most half the width.
        is_certain = self.most - self.least <= 2 * _TOLERATED_BINNING_ERROR * self.most
        return np.where(is_certain, self.middle, np.nan)


class _RangeSums(NamedTuple):
    """Sums over the rows in each of some ranges of scores. Each row counts by its weight."""

    scores: _SumBounds
    squared_errors: _SumBounds
    """Of (score - label)², where the label is 1 or 0."""


class _CalibrationBands(NamedTuple):
    """The bands that have rows, curve by curve, and within a curve from the top down."""

    upper: Points
    """The point that flags the rows above each band."""
    lower: Points
    """The point that flags the band's rows as well."""
    mean_score: Floats


class _ReliabilityCurves(NamedTuple):
    """The fields of `ReliabilityPoint` as columns, with each curve's steps from the top down."""

    segments: Segments
    """Which steps belong to each curve."""
    mean_score: Floats
    precision: Floats
    rows: Floats
    threshold: Floats


class Calibrations:
    """The calibration of each curve of a table."""

    def __init__(self, table: CurveTable, are_probabilities: bool, confidence: float) -> None:
        """Sum the scores. If they cannot be probabilities, there are only reliability curves."""
        self._table = table
        self._confidence = confidence
        self._are_probabilities = are_probabilities
        if not are_probabilities:
            self.brier_score = np.full(len(table), np.nan)
            self.expected_positives = np.full(len(table), np.nan)
            no_points = table.points_at([])
            self._bands = _CalibrationBands(
                upper=no_points, lower=no_points, mean_score=np.empty(0)
            )
            return

        # Each curve's points ascend from 0, and end with the point that flags nothing.
        thresholds_of_a_curve = np.array([0, *reversed(BAND_EDGES), np.inf])
        segments = Segments.equal(len(table), len(thresholds_of_a_curve))
        thresholds = np.tile(thresholds_of_a_curve, len(table))
        inclusive = thresholds < np.inf
        points = table.points(thresholds, inclusive, segments)

        sums = _sum_in_ranges(table, table.edges_of(points).values, segments)
        squared_errors = sums.squared_errors.total_by_curve(segments).middle_if_certain
        self.brier_score = share_of(squared_errors, table.positives + table.negatives)
        self.expected_positives = sums.scores.total_by_curve(segments).middle_if_certain
        self._bands = _bands_with_rows(points, segments, sums.scores.middle_if_certain)

    def warn_of_unknown_figures(self) -> None:
        """Warn if figures are NaN because the scores are no probabilities, or are binned."""
        if not self._are_probabilities:
            caution(
                "The scores are not chances of a positive, between 0 and 1, so have no Brier score."
            )
        elif np.isnan(self.expected_positives).any() or np.isnan(self._bands.mean_score).any():
            caution("Some bins are too wide to sum their scores. Replay the logs exactly.")

    def has_fault(self, fault: str) -> Bools:
        """Say which curves have a band with the given fault, which is "too high" or "too low"."""
        return self._band_segments.count(self._faults == _FAULT_NAMES.index(fault)) > 0

    def row(self, curve: int) -> Calibration:
        """Return one curve's calibration, as a user is given it."""
        steps = self._reliability.segments.slice_of(curve)
        bands = self._band_segments.slice_of(curve)
        miscalibrated = bool(self._is_miscalibrated[curve]) if self._has_verdict[curve] else None
        return Calibration(
            brier_score=self.brier_score.item(curve),
            expected_positives=self.expected_positives.item(curve),
            curve=tuple(self._reliability_point(step) for step in range(steps.start, steps.stop)),
            bands=tuple(self._band(band) for band in range(bands.start, bands.stop)),
            miscalibrated=miscalibrated,
        )

    def columns(self) -> Columns:
        """Return each curve's figures, under the names that `--json` gives them."""
        bands = self._band_precisions.columns() | {
            "lowest_score": self._bands.lower.threshold,
            "highest_score": np.minimum(self._bands.upper.threshold, 1.0),
            "mean_score": self._bands.mean_score,
            "fault": pa.array(_FAULT_NAMES, pa.string()).take(self._faults),
        }
        reliability = self._reliability
        steps: Columns = {
            "mean_score": reliability.mean_score,
            "precision": reliability.precision,
            "rows": reliability.rows,
            "threshold": reliability.threshold,
        }
        return {
            "brier_score": self.brier_score,
            "expected_positives": self.expected_positives,
            "miscalibrated": null_unless(self._has_verdict, self._is_miscalibrated),
            "bands": list_column(record_column(bands), self._band_segments),
            "curve": list_column(record_column(steps), reliability.segments),
        }

    @property
    def _band_segments(self) -> Segments:
        """Which bands belong to each curve."""
        return self._bands.lower.segments

    @cached_property
    def _band_precisions(self) -> ScoreBands:
        """Each band's share of positives, with an interval.

        By Šidák's rule, each of a curve's k bands gets the level confidence ** (1 / k), so that
        their intervals are simultaneous.
        """
        segments = self._band_segments
        bands_in_its_curve = segments.repeat(segments.sizes)
        levels = self._confidence ** (1 / bands_in_its_curve)
        return ScoreBands.between(self._table, self._bands.upper, self._bands.lower, levels)

    @cached_property
    def _faults(self) -> Indices:
        """Each band's fault, as a place in `_FAULT_NAMES`.

        With odds(p) = p / (1 - p), scores are too high if the odds of their mean exceed
        `_TOLERATED_ODDS` times the odds of the upper limit of the share of positives. They are too
        low if the odds of the lower limit exceed `_TOLERATED_ODDS` times the odds of their mean.
        """
        low, high = self._band_precisions.precision_interval
        score = self._bands.mean_score
        # The odds are cross-multiplied, since a share of 1 would divide by zero.
        is_too_high = score * (1 - high) > _TOLERATED_ODDS * high * (1 - score)
        is_too_low = low * (1 - score) > _TOLERATED_ODDS * score * (1 - low)
        return np.select([is_too_high, is_too_low], [_TOO_HIGH, _TOO_LOW], _NO_FAULT)

    @cached_property
    def _is_miscalibrated(self) -> Bools:
        """Which curves have a band with a fault."""
        return self._band_segments.count(self._faults != _NO_FAULT) > 0

    @cached_property
    def _has_verdict(self) -> Bools:
        """Which curves have a fault, or else have bands that could all have shown a fault."""
        segments = self._band_segments
        is_unknown = np.isnan(self._band_precisions.precision) | np.isnan(self._bands.mean_score)
        all_bands_are_known: Bools = (segments.sizes > 0) & (segments.count(is_unknown) == 0)
        return self._is_miscalibrated | all_bands_are_known

    def _band(self, index: int) -> CalibrationBand:
        """Return one band, given its index among the bands of all curves."""
        return CalibrationBand(
            **vars(self._band_precisions.at(index)),
            lowest_score=self._bands.lower.threshold.item(index),
            highest_score=min(self._bands.upper.threshold.item(index), 1.0),
            mean_score=self._bands.mean_score.item(index),
            fault=_FAULT_NAMES[self._faults.item(index)],
        )

    def _reliability_point(self, index: int) -> ReliabilityPoint:
        """Return one step, given its index among the steps of all curves."""
        return ReliabilityPoint(
            mean_score=self._reliability.mean_score.item(index),
            precision=self._reliability.precision.item(index),
            rows=self._reliability.rows.item(index),
            threshold=self._reliability.threshold.item(index),
        )

    @cached_property
    def _reliability(self) -> _ReliabilityCurves:
        """Each curve's isotonic fit, with the mass and the mean score of every step."""
        table = self._table
        fits = IsotonicFits.from_table(table)
        segments = fits.segments
        # The steps descend, and the sums need them to ascend. The same index turns them back.
        reversal = segments.reversing_order()
        lows = fits.lows[reversal]
        mass_above = table.positive_rows.mass_above(lows, segments, inclusive=True)
        mass_above += table.negative_rows.mass_above(lows, segments, inclusive=True)
        mass = (mass_above - segments.following(mass_above))[reversal]
        score_sums = _sum_in_ranges(table, lows, segments).scores.middle[reversal]
        # The table holds the scores times its sign, so the sign gives back the user's scores.
        return _ReliabilityCurves(
            segments=segments,
            mean_score=table.sign * score_sums / mass,
            precision=fits.chances,
            rows=mass,
            threshold=table.sign * fits.lows,
        )


def could_be_probabilities(curve: Curve) -> bool:
    """Say whether high scores are the positive ones, and all scores lie between 0 and 1."""
    if curve.lower_is_positive:
        return False
    # A tally is sorted, so its ends are enough. It has only the lowest score of a bin, though.
    extremes = list(curve.spans.high[-1:])
    for runs in curve.runs:
        for tally in runs.tallies:
            extremes += [tally.scores[0], tally.scores[-1]]
    return all(0 <= score <= 1 for score in extremes)


def _bands_with_rows(points: Points, segments: Segments, score_sums: Floats) -> _CalibrationBands:
    """Return the bands between consecutive points, without the empty bands.

    Each curve's `points` ascend, and its last point flags nothing. `score_sums` has the sum of the
    scores from each point up to the next.
    """
    mass = points.flagged - segments.following(points.flagged)
    descending = segments.reversing_order()
    with_rows = np.flatnonzero(mass[descending] != 0)
    lower_points = descending[with_rows]
    band_segments = segments.kept(with_rows)
    return _CalibrationBands(
        upper=points.take(lower_points + 1, band_segments),
        lower=points.take(lower_points, band_segments),
        mean_score=score_sums[lower_points] / mass[lower_points],
    )


@np.errstate(all="ignore")
def _sum_in_ranges(table: CurveTable, lows: Floats, segments: Segments) -> _RangeSums:
    """Sum the scores, and their squared errors, in ranges of each curve's scores.

    `lows` has the lowest score of each range, and `segments` says which ranges belong to each
    curve. A curve's ranges ascend, and each ends where the next begins.
    """
    scores = _SumBounds.zeros(len(lows))
    squared_errors = _SumBounds.zeros(len(lows))
    for label, class_rows in ((1, table.positive_rows), (0, table.negative_rows)):
        # An entry is a score with its mass. Each piece has entries of some consecutive curves.
        for first_curve, entries in class_rows.pieces():
            end_curve = first_curve + len(entries)
            ranges, range_segments = segments.between(first_curve, end_curve)
            lowest = entries.tally.scores.astype(np.float64)  # For a bin, its lowest score.
            # The entries ascend, so the entries of each range lie together.
            starts = entries.segments.search(lowest, lows[ranges], range_segments, "left")
            in_ranges = _EntriesInRanges(starts, range_segments, entries)

            bins = table.spans.between(first_curve, end_curve)
            if len(bins.low):
                highest = bins.highest_scores(lowest, entries.segments)
                scores.add(ranges, least=in_ranges.sum(lowest), most=in_ranges.sum(highest))
                # Between 0 and 1, the squared error is least at one end of a bin and most at the
                # other. The axes are (end, entry).
                errors_at_ends = np.square([lowest - label, highest - label])
                least_errors = in_ranges.sum(errors_at_ends.min(axis=0))
                most_errors = in_ranges.sum(errors_at_ends.max(axis=0))
                squared_errors.add(ranges, least=least_errors, most=most_errors)
            else:
                exact_scores = in_ranges.sum(lowest)
                scores.add(ranges, least=exact_scores, most=exact_scores)
                exact_errors = in_ranges.sum(np.square(lowest - label))
                squared_errors.add(ranges, least=exact_errors, most=exact_errors)
    return _RangeSums(scores=scores, squared_errors=squared_errors)


class _EntriesInRanges:
    """The entries of some curves, cut into consecutive ranges of scores."""

    def __init__(self, starts: Indices, range_segments: Segments, entries: Tallies) -> None:
        """Find where each range ends, given the index of each range's first entry."""
        # A range ends where the next begins, and a curve's last range where its entries end.
        ends = np.zeros_like(starts)
        ends[:-1] = starts[1:]
        has_ranges = range_segments.sizes > 0
        last_ranges = range_segments.ends[has_ranges] - 1
        ends[last_ranges] = entries.segments.ends[has_ranges]

        self._starts_and_ends = np.column_stack([starts, ends]).ravel()
        self._has_entries = starts < ends
        self._mass = entries.tally.mass
        """None if each entry has the mass 1."""

    def sum(self, values: Floats) -> Floats:
        """Return each range's sum of a value for each entry, times the entry's mass."""
        weighted = values if self._mass is None else values * self._mass
        padded = np.append(weighted, 0)  # `reduceat` needs an entry at the last end too.
        # Every other sum runs from an end to the next start, and is dropped.
        sums = np.add.reduceat(padded, self._starts_and_ends)[::2]
        # For an empty range, `reduceat` gives the entry at its start in place of 0.
        return np.where(self._has_entries, sums, 0)
