"""A table of curves of which some are estimates, from labels that were not a fair sample.

Each unlabelled row counts as the share of positives among the labels of its band. A figure that
needs a band without labels is NaN. The intervals come from a simulation for each curve.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from streampr.curves.band_models import BandModels, CurveCells
from streampr.curves.bounds import SpanTable
from streampr.curves.choice import Goal
from streampr.curves.choosing import Candidates
from streampr.curves.design import LabelDesign
from streampr.curves.intervals import UNDEFINED, Interval, Intervals, RowWeights, z_score
from streampr.curves.point import Points, share_of
from streampr.curves.resampling import BandFigure, average_precision, margins
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.errors import InputError

_MOST_CANDIDATES = 100
"""Each lower limit takes a simulation, so only so many thresholds of a curve are tried."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EstimatedTable(CurveTable):
    designs: dict[int, LabelDesign]
    """Each is that of some consecutive curves, under the number of the first of them."""

    @staticmethod
    def of(table: CurveTable, designs: dict[int, LabelDesign]) -> "EstimatedTable":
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
        return self._column(lambda design: design.is_estimated, otherwise=np.zeros(len(self), bool))

    @cached_property
    def is_unknown(self) -> Bools:
        return self._highest_unknown > -np.inf

    def unknown_scores(self, curve: int) -> list[tuple[float, float]]:
        if not self.is_unknown[curve]:
            return []
        first = self._first_in_design.item(curve)
        lows, highs = self.designs[first].unknown_spans.spans_of(curve - first)
        ends = zip(highs[::-1].tolist(), lows[::-1].tolist(), strict=True)
        return [(self.sign * high, self.sign * low) for high, low in ends]

    @property
    def evidence(self) -> Floats:
        """How well each estimate's own scores say which rows have labels, as a log likelihood."""
        return self._column(lambda design: design.counts.evidence, np.full(len(self), np.nan))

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
        totals = self._column(
            lambda design: design.counts.source.labelled[0].totals, self.positive_rows.totals
        )
        counts = totals / self.labelled_weights.positive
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
        """With `more_labels`, the intervals are those that so many times the labels would give."""
        intervals = super().average_precision_interval(confidence)
        effects = self.design_effects(confidence) / more_labels
        no_edges = np.empty((len(self), 0))
        for curve, cells in self._cells(Segments.equal(len(self), 1), no_edges):
            value = self.average_precision.item(curve)
            limits = _interval(value, cells, average_precision, effects[curve], confidence, value)
            intervals.low[curve], intervals.high[curve] = limits
        return intervals

    def points(self, thresholds: Floats, inclusive: Bools, segments: Segments) -> Points:
        points = super().points(thresholds, inclusive, segments)
        lacks_rest = segments.repeat(self.is_unknown)
        lacks_flagged = points.flagged > segments.repeat(self.known_rows)
        points = points._replace(
            tp=np.where(lacks_flagged, np.nan, points.tp),
            fp=np.where(lacks_flagged, np.nan, points.fp),
            fn=np.where(lacks_rest, np.nan, points.fn),
            tn=np.where(lacks_rest, np.nan, points.tn),
        )
        if points.amount_caught is None or points.amount_missed is None:
            return points
        return points._replace(
            amount_caught=np.where(lacks_flagged, np.nan, points.amount_caught),
            amount_missed=np.where(lacks_rest, np.nan, points.amount_missed),
        )

    def cut_unlabelled_bins(self, points: Points) -> Bools:
        return self.edges_of(points).spans_cut(self._unlabelled_spans) >= 0

    @cached_property
    def _unlabelled_spans(self) -> SpanTable:
        parts = []
        end = 0
        for first, design in sorted(self.designs.items()):
            parts += [SpanTable.empty(first - end), design.counts.source.unlabelled_spans]
            end = first + len(design)
        return SpanTable.concatenated([*parts, SpanTable.empty(len(self) - end)])

    def precision_intervals(self, points: Points, confidence: float) -> Intervals:
        intervals = super().precision_intervals(points, confidence)
        edges = self.edges_of(points).values[:, None]
        return self._simulated(intervals, points, points.precision, edges, _precision, confidence)

    def recall_intervals(self, points: Points, confidence: float) -> Intervals:
        intervals = super().recall_intervals(points, confidence)
        edges = self.edges_of(points).values[:, None]
        return self._simulated(intervals, points, points.recall, edges, _recall, confidence)

    def precision_intervals_between(
        self, upper: Points, lower: Points, confidence: Floats | float
    ) -> Intervals:
        intervals = super().precision_intervals_between(upper, lower, confidence)
        values = share_of(lower.tp - upper.tp, lower.flagged - upper.flagged)
        edges = np.column_stack([self.edges_of(lower).values, self.edges_of(upper).values])
        return self._simulated(intervals, lower, values, edges, _precision, confidence)

    def unit_effects(self, confidence: float) -> Floats:
        """An estimate's is that of its labelled rows."""
        z = z_score(confidence)
        if self.units is None:
            return np.ones(len(self))
        effects = self._effects_of_units * self.units.widening(z)
        return np.where(self.units.buckets > 0, effects, 1.0)

    @cached_property
    def known_rows(self) -> Floats:
        """The mass of each curve that lies above its first band without labels."""
        lows = self._highest_unknown
        segments = Segments.equal(len(self), 1)
        above = self.positive_rows.mass_above(lows, segments, inclusive=True)
        above += self.negative_rows.mass_above(lows, segments, inclusive=True)
        return np.where(self.is_unknown, above * (1 + 1e-9), np.inf)

    def _worth_trying(self, candidates: Candidates, goal: Goal) -> Candidates:
        flagged = candidates.tp + candidates.fp
        is_tried = flagged <= candidates.segments.repeat(self.known_rows)
        if not goal.needs_only_precision:
            is_tried &= ~candidates.segments.repeat(self.is_unknown)
        candidates = candidates.where(is_tried)
        if goal.confidence is not None:
            candidates = candidates.where(self._thinned(candidates))
        return super()._worth_trying(candidates, goal)

    def _thinned(self, candidates: Candidates) -> Bools:
        """Keep the candidates of an estimate at ranks that grow by a fixed ratio."""
        segments = candidates.segments
        is_kept = ~segments.repeat(self.is_estimated)
        for curve in np.flatnonzero(self.is_estimated & (segments.sizes > 0)).tolist():
            part = segments.slice_of(curve)
            flagged = (candidates.tp[part] + candidates.fp[part])[::-1]
            ranks = np.geomspace(flagged[0], flagged[-1], _MOST_CANDIDATES)
            from_top = flagged.searchsorted(ranks).clip(max=len(flagged) - 1)
            is_kept[part.stop - 1 - from_top] = True
        return is_kept

    def _refusals(self, goal: Goal, candidates: Candidates) -> dict[int, InputError]:
        refusals = super()._refusals(goal, candidates)
        if goal.needs_only_precision:
            error = InputError("The highest scores have no labels, so no threshold can be chosen.")
        else:
            error = InputError(
                "Some scores have no labels, so recall is unknown, and this goal needs it.",
                "Label some of those rows, or choose by `min_precision=` or `max_flagged=`.",
            )
        return refusals | {curve: error for curve in refusals if self.is_unknown[curve]}

    def _simulated(
        self,
        intervals: Intervals,
        points: Points,
        values: Floats,
        edges: Floats,
        figure: Callable[[Bools, Floats, Floats], Floats],
        confidence: Floats | float,
    ) -> Intervals:
        """Put in the intervals of the estimates, given a row of edges for each point.

        The figure is of the bands from the first edge up, and below any second edge.
        """
        levels = np.broadcast_to(confidence, len(values)).tolist()
        effects = {level: self.design_effects(level) for level in set(levels)}
        for point, cells in self._cells(points.segments, edges):
            is_flagged = cells.lows >= edges[point, 0]
            is_flagged &= (cells.lows[:, None] < edges[point, 1:]).all(axis=1)
            level = levels[point]
            effect = effects[level][points.segments.owners[point]]
            limits = _interval(
                values.item(point), cells, partial(figure, is_flagged), effect, level
            )
            intervals.low[point], intervals.high[point] = limits
        return intervals

    def _cells(self, points: Segments, edges: Floats) -> Iterator[tuple[int, CurveCells]]:
        """Yield each point of an estimate, with its curve's bands cut at that point's edges.

        The bands are counted for the first point of every curve at once, then for the second.
        """
        for first, design in self.designs.items():
            part = slice(first, first + len(design))
            sizes = np.where(design.is_estimated, points.sizes[part], 0)
            for turn in range(sizes.max()):
                curves = np.flatnonzero(sizes > turn)
                places = points.starts[part][curves] + turn
                segments = Segments.of_sizes(np.where(sizes > turn, edges.shape[1], 0))
                models = BandModels(design, edges[places].ravel(), segments)
                for curve, place in zip(curves.tolist(), places.tolist(), strict=True):
                    yield place, models.cells_of(curve)

    def _column(self, of_design: Callable[[LabelDesign], Array], otherwise: Array) -> Array:
        """Return a column that the designs have for their own curves."""
        column = otherwise.copy()
        for first, design in self.designs.items():
            column[first : first + len(design)] = of_design(design)
        return column

    @cached_property
    def _first_in_design(self) -> Indices:
        places = self._column(lambda design: np.arange(len(design)), np.zeros(len(self), np.intp))
        return np.arange(len(self)) - places

    @cached_property
    def _highest_unknown(self) -> Floats:
        """The score below which each curve's labels first lack by design, or minus infinity."""

        def highest(design: LabelDesign) -> Floats:
            return design.unknown_spans.segments.max(design.unknown_spans.high)

        return self._column(highest, np.full(len(self), -np.inf))

    @cached_property
    def labelled_weights(self) -> RowWeights:
        """The typical weights of the rows that have labels."""

        def of_class(number: int, otherwise: Floats) -> Floats:
            weights = self._column(
                lambda design: design.counts.source.labelled[number].typical_weights, otherwise
            )
            return np.where(self.is_estimated, np.where(weights > 0, weights, 1.0), otherwise)

        positive, negative = self.row_weights
        return RowWeights(of_class(0, positive), of_class(1, negative))

    @cached_property
    def _effects_of_units(self) -> Floats:
        assert self.units is not None
        return self.units.of_average_precision(self.labelled_weights)

    def _if_known(self, values: Floats) -> Floats:
        return np.where(self.is_unknown, np.nan, values)


def _interval(
    value: float,
    cells: CurveCells,
    figure: BandFigure,
    design_effect: float,
    confidence: float,
    centre: float | None = None,
) -> Interval:
    """Return an estimate's interval, by drawing random weights for its labelled rows.

    Bands that were cut at more edges give another estimate, which is the default `centre`.
    """
    if math.isnan(value):
        return UNDEFINED
    model = cells.model(figure)
    below, above = margins(model.value, cells.mass, cells.squares * design_effect, confidence)
    if centre is None:
        centre = float(model.value(cells.mass))
    return min(max(centre + below, 0.0), value), max(min(centre + above, 1.0), value)


def _precision(flagged: Bools, positives: Floats, negatives: Floats) -> Floats:
    precision: Floats = (positives @ flagged) / ((positives + negatives) @ flagged)
    return precision


def _recall(flagged: Bools, positives: Floats, negatives: Floats) -> Floats:
    recall: Floats = (positives @ flagged) / positives.sum(axis=-1)
    return recall
