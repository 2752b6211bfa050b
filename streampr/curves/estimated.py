"""A table of curves of which some are estimates, from labels that were not a fair sample.

Each unlabelled row counts as the share of positives among the labels of its band. A figure that
needs a band without labels is NaN. The intervals come from a simulation for each curve.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from streampr.curves.choice import Goal
from streampr.curves.choosing import Candidates
from streampr.curves.design import LabelDesign
from streampr.curves.intervals import UNDEFINED, Interval, Intervals, RowWeights, z_score
from streampr.curves.point import Points, share_of
from streampr.curves.resampling import BandFigure, average_precision, margins
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError

_MOST_CANDIDATES = 100
"""Each lower limit takes a simulation, so only so many thresholds of a curve are tried."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EstimatedTable(CurveTable):
    designs: dict[int, LabelDesign]
    """For each curve that is an estimate."""

    @staticmethod
    def of(table: CurveTable, designs: dict[int, LabelDesign]) -> "EstimatedTable":
        columns = {field.name: getattr(table, field.name) for field in fields(CurveTable)}
        return EstimatedTable(**columns, designs=designs)

    @cached_property
    def is_estimated(self) -> Bools:
        return np.isin(np.arange(len(self)), list(self.designs))

    @cached_property
    def is_unknown(self) -> Bools:
        unknown = [curve for curve, design in self.designs.items() if design.bands.unknown.any()]
        return np.isin(np.arange(len(self)), unknown)

    def unknown_scores(self, curve: int) -> list[tuple[float, float]]:
        if curve not in self.designs:
            return []
        lows, highs = self.designs[curve].bands.unknown_spans
        ends = zip(highs[::-1].tolist(), lows[::-1].tolist(), strict=True)
        return [(self.sign * high, self.sign * low) for high, low in ends]

    @cached_property
    def positives(self) -> Floats:
        return self._if_known(super().positives)

    @cached_property
    def negatives(self) -> Floats:
        return self._if_known(super().negatives)

    @property
    def labelled_positives(self) -> Floats:
        counts = super().labelled_positives
        for curve, design in self.designs.items():
            positives = design.labelled.rows[0]
            counts[curve] = positives.total / (positives.typical_weight or 1)
        return counts

    def scaled(self, positives: float = 1.0, negatives: float = 1.0) -> Self:
        designs = {
            curve: design._replace(negative_factor=design.negative_factor * negatives / positives)
            for curve, design in self.designs.items()
        }
        # Units tell how the labelled rows hang together, and so keep those rows' own weights.
        return replace(super().scaled(positives, negatives), designs=designs, units=self.units)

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
        for curve, design in self.designs.items():
            simulation = _Simulation(design, effects[curve], confidence)
            limits = simulation.interval(self.average_precision[curve], average_precision)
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

    def precision_intervals(self, points: Points, confidence: float) -> Intervals:
        intervals = super().precision_intervals(points, confidence)
        return self._simulated(intervals, points, points.precision, _precision, confidence)

    def recall_intervals(self, points: Points, confidence: float) -> Intervals:
        intervals = super().recall_intervals(points, confidence)
        return self._simulated(intervals, points, points.recall, _recall, confidence)

    def precision_intervals_between(
        self, upper: Points, lower: Points, confidence: Floats | float
    ) -> Intervals:
        intervals = super().precision_intervals_between(upper, lower, confidence)
        values = share_of(lower.tp - upper.tp, lower.flagged - upper.flagged)
        edges = np.column_stack([self.edges_of(upper).values, self.edges_of(lower).values])
        for point, simulation in self._simulations(lower, confidence):
            lows = simulation.design.lows_with(edges[point])
            is_between = (lows < edges[point, 0]) & (lows >= edges[point, 1])
            figure = partial(_precision, is_between)
            limits = simulation.interval(values[point], figure, edges[point])
            intervals.low[point], intervals.high[point] = limits
        return intervals

    def design_effects(self, confidence: float) -> Floats:
        """An estimate's is that of its labelled rows."""
        z = z_score(confidence)
        if self.units is None:
            return np.ones(len(self))
        effects = self._effects_of_units * self.units.widening(z)
        return np.where(self.units.buckets > 0, effects, 1.0)

    @cached_property
    def known_rows(self) -> Floats:
        """The mass of each curve that lies above its first band without labels."""
        lows = np.full(len(self), np.inf)
        for curve, design in self.designs.items():
            lows[curve] = np.append(np.inf, design.bands.lows)[design.bands.unknown.argmax()]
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
        figure: Callable[[Bools, Floats, Floats], Floats],
        confidence: float,
    ) -> Intervals:
        """Put in the intervals of the estimates, from bands that have an edge at each threshold."""
        edges = self.edges_of(points).values
        for point, simulation in self._simulations(points, confidence):
            edge = edges[point : point + 1]
            is_flagged = simulation.design.lows_with(edge) >= edge
            limits = simulation.interval(values[point], partial(figure, is_flagged), edge)
            intervals.low[point], intervals.high[point] = limits
        return intervals

    def _simulations(
        self, points: Points, confidence: Floats | float
    ) -> Iterator[tuple[int, "_Simulation"]]:
        """Yield the place of each point of an estimate, with what simulates its curve."""
        levels = np.broadcast_to(confidence, len(points.tp)).tolist()
        effects = {level: self.design_effects(level) for level in set(levels)}
        for point, curve in enumerate(points.segments.owners.tolist()):
            if curve in self.designs:
                level = levels[point]
                yield point, _Simulation(self.designs[curve], effects[level][curve], level)

    @cached_property
    def _effects_of_units(self) -> Floats:
        assert self.units is not None
        weights = RowWeights(self.row_weights.positive.copy(), self.row_weights.negative.copy())
        for curve, design in self.designs.items():
            positives, negatives = design.labelled.rows
            weights.positive[curve] = positives.typical_weight or 1.0
            weights.negative[curve] = negatives.typical_weight or 1.0
        return self.units.of_average_precision(weights)

    def _if_known(self, values: Floats) -> Floats:
        return np.where(self.is_unknown, np.nan, values)


class _Simulation(NamedTuple):
    """Gives one estimate's intervals, by drawing random weights for its labelled rows."""

    design: LabelDesign
    design_effect: float
    confidence: float

    def interval(self, value: float, figure: BandFigure, edges: Floats | None = None) -> Interval:
        """With more edges, the bands give another estimate, and the interval is centred on that."""
        if math.isnan(value):
            return UNDEFINED
        model, mass, squares = self.design.model(figure, np.empty(0) if edges is None else edges)
        below, above = margins(model.value, mass, squares * self.design_effect, self.confidence)
        centre = value if edges is None else float(model.value(mass))
        return min(max(centre + below, 0.0), value), max(min(centre + above, 1.0), value)


def _precision(flagged: Bools, positives: Floats, negatives: Floats) -> Floats:
    precision: Floats = (positives @ flagged) / ((positives + negatives) @ flagged)
    return precision


def _recall(flagged: Bools, positives: Floats, negatives: Floats) -> Floats:
    recall: Floats = (positives @ flagged) / positives.sum(axis=-1)
    return recall
