"""A table of curves of which some are estimates, from labels that were not a fair sample.

`reweighted.py` builds it, with each unlabelled row counted as the share of positives among the
labels of its band. The figures are then those of any `CurveTable`, with two differences. A figure
that needs an *unknown* band, which has no labels by design, is NaN. And an estimate's intervals
come from a simulation for each curve, in `resampling.py`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from streampr.curves.band_models import CurveCells, CutDesign
from streampr.curves.bands import MASS_ROUNDING
from streampr.curves.bounds import SpanTable
from streampr.curves.choice import Goal
from streampr.curves.choosing import Candidates
from streampr.curves.design import LabelDesign
from streampr.curves.intervals import UNDEFINED, Interval, Intervals, RowWeights, z_score
from streampr.curves.point import Points, share_of
from streampr.curves.resampling import BandFigure, average_precision_of_bands, simulate_margins
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.errors import InputError

_MOST_CANDIDATES = 100
"""Each lower limit takes a simulation, so only this many thresholds of a curve are tried."""


class _FlaggedScores(NamedTuple):
    """The scores that each of some points counts, on the scale of the table's rows."""

    lows: Floats
    highs: Floats | None = None
    """If given, only the scores below these count."""

    def edges(self) -> Floats:
        """Return the scores at which bands must be cut, on the axes (point, edge)."""
        if self.highs is None:
            return self.lows[:, None]
        return np.column_stack([self.lows, self.highs])

    def contain(self, point: int, scores: Floats) -> Bools:
        """Say which of some scores one point counts."""
        is_flagged: Bools = scores >= self.lows[point]
        if self.highs is not None:
            is_flagged &= scores < self.highs[point]
        return is_flagged


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EstimatedTable(CurveTable):
    """A table whose rows include estimates, together with the designs that they were made by."""

    designs: dict[int, LabelDesign]
    """Each design is for some consecutive curves, and its key is the number of the first of them.

    Tables that were concatenated keep their own designs, and some curves may be in no design.
    """

    @staticmethod
    def from_table(table: CurveTable, designs: dict[int, LabelDesign]) -> "EstimatedTable":
        """Return a table whose rows are already estimated, together with their designs."""
        columns = {field.name: getattr(table, field.name) for field in fields(CurveTable)}
        return EstimatedTable(**columns, designs=designs)

    def design_of(self, curve: int) -> LabelDesign | None:
        """Return the design of one curve on its own, or None if the curve is no estimate."""
        if not self.is_estimated[curve]:
            return None
        first = self._first_in_design.item(curve)
        return self.designs[first].of_curve(curve - first)

    @cached_property
    def is_estimated(self) -> Bools:
        """Which curves have labelled rows that speak for other rows."""
        return self._column(lambda design: design.is_estimated, otherwise=np.zeros(len(self), bool))

    @cached_property
    def is_unknown(self) -> Bools:
        """Which curves have an unknown band."""
        return self._highest_unknown > -np.inf

    def unknown_scores(self, curve: int) -> list[tuple[float, float]]:
        """Return the ends of a curve's unknown ranges as the user's scores, from the top down."""
        if not self.is_unknown[curve]:
            return []
        first = self._first_in_design.item(curve)
        lows, highs = self.designs[first].unknown_spans.spans_of(curve - first)
        ends = zip(highs[::-1].tolist(), lows[::-1].tolist(), strict=True)
        return [(self.sign * high, self.sign * low) for high, low in ends]

    @property
    def evidence(self) -> Floats:
        """How well each estimate's own scores say which rows have labels, as a log likelihood."""
        return self._column(
            lambda design: design.counts.evidence, otherwise=np.full(len(self), np.nan)
        )

    def as_unknown(self, curves: Bools) -> Self:
        """Return the table with nothing known of some curves, unless all their rows have labels."""
        designs = {
            first: design.as_unknown(curves[first : first + len(design)])
            for first, design in self.designs.items()
        }
        return replace(self, designs=designs)

    @cached_property
    def positives(self) -> Floats:
        return self._if_known(super().positives)

    @cached_property
    def negatives(self) -> Floats:
        return self._if_known(super().negatives)

    @property
    def labelled_positives(self) -> Floats:
        """How many positives of equal weight would say as much as the positives with labels."""
        mass = self._column(
            lambda design: design.counts.source.labelled.positives.totals,
            otherwise=self.positive_rows.totals,
        )
        counts = mass / self.labelled_weights.positive
        return np.where(self.is_estimated, counts, super().labelled_positives)

    def scaled(self, positives: float = 1.0, negatives: float = 1.0) -> Self:
        designs = {
            first: design.scaled(positives, negatives) for first, design in self.designs.items()
        }
        # Units and days tell how the labelled rows hang together, and keep those rows' weights.
        scaled = super().scaled(positives, negatives)
        return replace(scaled, designs=designs, units=self.units, days=self.days)

    @cached_property
    def average_precision(self) -> Floats:
        return self._if_known(self.steps.mean(self.steps.precision()))

    @property
    def optimism(self) -> Floats:
        """It is 0 for an estimate, whose interval already allows for one more row."""
        return np.where(self.is_estimated, 0.0, super().optimism)

    @property
    def roc_auc(self) -> Floats:
        return self._if_known(super().roc_auc)

    @property
    def trapezoid_pr_area(self) -> Floats:
        return self._if_known(super().trapezoid_pr_area)

    def recall_at_k(self, k: float) -> Floats:
        return self._if_known(super().recall_at_k(k))

    def average_precision_interval(self, confidence: float, more_labels: float = 1) -> Intervals:
        """Return AP's intervals, or those that `more_labels` times the labels would give."""
        intervals = super().average_precision_interval(confidence)
        effects = self.design_effects(confidence) / more_labels
        one_point_per_curve = Segments.equal(len(self), 1)
        no_edges = np.empty((len(self), 0))
        for curve, cells in self._cells_of_points(one_point_per_curve, no_edges):
            value = self.average_precision.item(curve)
            # The AP of the bands ignores the order within each, so it only gives the margins.
            limits = _simulate_interval(
                value, cells, average_precision_of_bands, effects[curve], confidence, centre=value
            )
            intervals.low[curve], intervals.high[curve] = limits
        return intervals

    def points(self, thresholds: Floats, inclusive: Bools, segments: Segments) -> Points:
        """Return the points, with NaN for each count that needs an unknown band."""
        points = super().points(thresholds, inclusive, segments)
        has_unknown_band = segments.repeat(self.is_unknown)
        flags_unknown_band = points.flagged > segments.repeat(self.known_mass)
        points = points._replace(
            tp=np.where(flags_unknown_band, np.nan, points.tp),
            fp=np.where(flags_unknown_band, np.nan, points.fp),
            fn=np.where(has_unknown_band, np.nan, points.fn),
            tn=np.where(has_unknown_band, np.nan, points.tn),
        )
        if points.amount_caught is None or points.amount_missed is None:
            return points
        return points._replace(
            amount_caught=np.where(flags_unknown_band, np.nan, points.amount_caught),
            amount_missed=np.where(has_unknown_band, np.nan, points.amount_missed),
        )

    def is_inside_unlabelled_bin(self, points: Points) -> Bools:
        """Say which thresholds lie inside a bin of the unlabelled rows."""
        cut_bins = self.edges_of(points).spans_cut(self._unlabelled_spans)
        return cut_bins >= 0

    @cached_property
    def _unlabelled_spans(self) -> SpanTable:
        """The bins of each curve's unlabelled rows. A curve that is in no design has none."""
        parts = []
        curves_done = 0
        for first, design in sorted(self.designs.items()):
            parts.append(SpanTable.empty(first - curves_done))
            parts.append(design.counts.source.unlabelled_spans)
            curves_done = first + len(design)
        parts.append(SpanTable.empty(len(self) - curves_done))
        return SpanTable.concatenated(parts)

    def precision_intervals(self, points: Points, confidence: float) -> Intervals:
        intervals = super().precision_intervals(points, confidence)
        flagged = _FlaggedScores(lows=self.edges_of(points).values)
        self._simulate(
            intervals, points.segments, flagged, _precision, points.precision, confidence
        )
        return intervals

    def recall_intervals(self, points: Points, confidence: float) -> Intervals:
        intervals = super().recall_intervals(points, confidence)
        flagged = _FlaggedScores(lows=self.edges_of(points).values)
        self._simulate(intervals, points.segments, flagged, _recall, points.recall, confidence)
        return intervals

    def precision_intervals_between(
        self, upper: Points, lower: Points, confidence: Floats | float
    ) -> Intervals:
        intervals = super().precision_intervals_between(upper, lower, confidence)
        precision = share_of(lower.tp - upper.tp, lower.flagged - upper.flagged)
        flagged = _FlaggedScores(
            lows=self.edges_of(lower).values, highs=self.edges_of(upper).values
        )
        self._simulate(intervals, lower.segments, flagged, _precision, precision, confidence)
        return intervals

    def unit_effects(self, confidence: float) -> Floats:
        """Return each curve's design effect of units. An estimate has that of its labelled rows."""
        z = z_score(confidence)
        if self.units is None:
            return np.ones(len(self))
        effects = self._effects_of_units * self.units.widening(z)
        return np.where(self.units.used_bucket_counts > 0, effects, 1.0)

    @cached_property
    def known_mass(self) -> Floats:
        """Each curve's mass above all its unknown bands, or infinity if it has no such band.

        It is rounded up, so that a threshold which flags just those rows still counts as known.
        """
        lows = self._highest_unknown
        segments = Segments.equal(len(self), 1)
        above = self.positive_rows.mass_above(lows, segments, inclusive=True)
        above += self.negative_rows.mass_above(lows, segments, inclusive=True)
        return np.where(self.is_unknown, above * (1 + MASS_ROUNDING), np.inf)

    def _prepare_candidates(self, candidates: Candidates, goal: Goal) -> Candidates:
        """Drop the candidates that the goal cannot be judged at, and thin out those to simulate."""
        flagged = candidates.tp + candidates.fp
        is_tried = flagged <= candidates.segments.repeat(self.known_mass)
        if not goal.needs_only_precision:
            is_tried &= ~candidates.segments.repeat(self.is_unknown)
        candidates = candidates.where(is_tried)
        if goal.confidence is not None:
            candidates = candidates.where(self._are_kept_by_thinning(candidates))
        return super()._prepare_candidates(candidates, goal)

    def _are_kept_by_thinning(self, candidates: Candidates) -> Bools:
        """Say which candidates to keep: of an estimate, those at ranks that grow by a fixed ratio.

        A curve that is no estimate keeps all its candidates.
        """
        segments = candidates.segments
        is_kept = ~segments.repeat(self.is_estimated)
        for curve in np.flatnonzero(self.is_estimated & (segments.sizes > 0)).tolist():
            part = segments.slice_of(curve)
            # The candidates start with the point that flags the most, so they are turned round.
            flagged = (candidates.tp[part] + candidates.fp[part])[::-1]
            ranks = np.geomspace(flagged[0], flagged[-1], _MOST_CANDIDATES)
            from_top = flagged.searchsorted(ranks).clip(max=len(flagged) - 1)
            is_kept[part.stop - 1 - from_top] = True
        return is_kept

    def _refusals(self, goal: Goal, candidates: Candidates) -> dict[int, InputError]:
        """Return why some curves have nothing to choose from. An unknown band is named first."""
        refusals = super()._refusals(goal, candidates)
        if goal.needs_only_precision:
            error = InputError(
                "The highest scores have no labels, so no threshold can be chosen.",
                "Label a random sample of the rows with the highest scores.",
            )
        else:
            error = InputError(
                "Some scores have no labels, so recall is unknown, and this goal needs it.",
                "Label some of those rows, or choose by `min_precision=` or `max_flagged=`.",
            )
        return refusals | {curve: error for curve in refusals if self.is_unknown[curve]}

    def _simulate(
        self,
        intervals: Intervals,
        points: Segments,
        flagged: _FlaggedScores,
        figure: Callable[[Bools, Floats, Floats], Floats],
        values: Floats,
        confidence: Floats | float,
    ) -> None:
        """Overwrite the intervals of those points that belong to estimates.

        Args:
            intervals: An interval for each point, as if no curve were an estimate.
            points: The points of each curve.
            flagged: The scores that each point counts.
            figure: `_precision` or `_recall`.
            values: That figure at each point.
            confidence: The level of all the intervals, or of each.
        """
        levels = np.broadcast_to(confidence, len(values)).tolist()
        effects_by_level = {level: self.design_effects(level) for level in set(levels)}
        for point, cells in self._cells_of_points(points, flagged.edges()):
            level = levels[point]
            effect = effects_by_level[level][points.segment_of_value[point]]
            figure_at_point = partial(figure, flagged.contain(point, cells.lows))
            limits = _simulate_interval(values.item(point), cells, figure_at_point, effect, level)
            intervals.low[point], intervals.high[point] = limits

    def _cells_of_points(self, points: Segments, edges: Floats) -> Iterator[tuple[int, CurveCells]]:
        """Yield each point of an estimate, with the cells of its curve's bands cut at its edges.

        `points` has the points of each curve, and `edges` has the axes (point, edge). The bands are
        counted for the first point of every curve at once, then for the second, and so on.
        """
        _, edges_per_point = edges.shape
        for first, design in self.designs.items():
            part = slice(first, first + len(design))
            point_counts = np.where(design.is_estimated, points.sizes[part], 0)
            for place_in_curve in range(point_counts.max()):
                has_point = point_counts > place_in_curve
                curves = np.flatnonzero(has_point)  # These are numbered within the design.
                places = points.starts[part][curves] + place_in_curve
                cut_design = CutDesign(
                    design=design,
                    edges=edges[places].ravel(),
                    segments=Segments.from_sizes(np.where(has_point, edges_per_point, 0)),
                )
                for curve, place in zip(curves.tolist(), places.tolist(), strict=True):
                    yield place, cut_design.cells_of(curve)

    def _column(self, of_design: Callable[[LabelDesign], Array], otherwise: Array) -> Array:
        """Return a value for each curve: its design's, or `otherwise` if it is in no design."""
        column = otherwise.copy()
        for first, design in self.designs.items():
            column[first : first + len(design)] = of_design(design)
        return column

    @cached_property
    def _first_in_design(self) -> Indices:
        """For each curve that is in a design, the key of that design in `designs`."""
        places_in_design = self._column(
            lambda design: np.arange(len(design)), otherwise=np.zeros(len(self), np.intp)
        )
        return np.arange(len(self)) - places_in_design

    @cached_property
    def _highest_unknown(self) -> Floats:
        """The score at which each curve's highest unknown band ends, or minus infinity."""

        def highest(design: LabelDesign) -> Floats:
            return design.unknown_spans.segments.max(design.unknown_spans.high)

        return self._column(highest, otherwise=np.full(len(self), -np.inf))

    @cached_property
    def labelled_weights(self) -> RowWeights:
        """The typical weights of the rows that have labels. It is 1 for a class without labels."""

        def weights_of(rows_of: Callable[[LabelDesign], RunsTable], otherwise: Floats) -> Floats:
            weights = self._column(lambda design: rows_of(design).typical_weights, otherwise)
            weights = np.where(weights > 0, weights, 1.0)
            return np.where(self.is_estimated, weights, otherwise)

        return RowWeights(
            positive=weights_of(
                lambda design: design.counts.source.labelled.positives, self.row_weights.positive
            ),
            negative=weights_of(
                lambda design: design.counts.source.labelled.negatives, self.row_weights.negative
            ),
        )

    @cached_property
    def _effects_of_units(self) -> Floats:
        """The design effects of units on AP, before they are widened for a confidence."""
        assert self.units is not None
        return self.units.average_precision_effects(self.labelled_weights)

    def _if_known(self, values: Floats) -> Floats:
        """Return a figure of each curve, with NaN for the curves that have an unknown band."""
        return np.where(self.is_unknown, np.nan, values)


def _simulate_interval(
    value: float,
    cells: CurveCells,
    figure: BandFigure,
    design_effect: float,
    confidence: float,
    centre: float | None = None,
) -> Interval:
    """Return an interval that holds an estimate's `value`, by drawing random weights for its cells.

    The margins are laid around `centre`. By default that is the figure of the cells, which may
    differ from `value` because their bands were cut at more edges.
    """
    if math.isnan(value):
        return UNDEFINED
    model = cells.model(figure)
    below, above = simulate_margins(
        model.value, cells.mass, cells.squares * design_effect, confidence
    )
    if centre is None:
        centre = float(model.value(cells.mass))
    low = max(centre + below, 0.0)
    high = min(centre + above, 1.0)
    return min(low, value), max(high, value)


def _precision(flagged: Bools, positives: Floats, negatives: Floats) -> Floats:
    """Return the precision of the `flagged` bands. The bands are on the last axis."""
    precision: Floats = (positives @ flagged) / ((positives + negatives) @ flagged)
    return precision


def _recall(flagged: Bools, positives: Floats, negatives: Floats) -> Floats:
    """Return the recall of the `flagged` bands. The bands are on the last axis."""
    recall: Floats = (positives @ flagged) / positives.sum(axis=-1)
    return recall
