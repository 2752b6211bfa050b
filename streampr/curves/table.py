"""A table of curves. Each figure is a column, which one pass over all the curves computes.

A `Curve` is such a table of one curve, so a group's figures come from the same code as any other's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streampr.curves import areas
from streampr.curves.bounds import ROUNDING_MARGIN, BinErrors, SpanTable, bin_errors
from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.choosing import Candidates, Refusals, choose_thresholds
from streampr.curves.days import DayTable
from streampr.curves.edges import Edges
from streampr.curves.intervals import (
    Intervals,
    RowWeights,
    Sampled,
    UnsampledWeights,
    average_precision_interval,
    for_each_distinct,
    ratio_interval,
    z_score,
)
from streampr.curves.point import Points, share_of
from streampr.curves.segments import Segments
from streampr.curves.steps import Steps, are_worth_blocks, average_precision_in_blocks
from streampr.curves.tallies import RunsTable, distinct_scores
from streampr.curves.units import CommonUnits, UnitTable
from streampr.curves.unlabelled import UnlabelledTable
from streampr.inputs.arrays import Bools, Floats, first
from streampr.inputs.errors import InputError

_NOTABLE_DOUBT = 0.005
"""In precision or recall. A point that binning leaves less open is given, and marked as inexact."""


class PointIntervals(NamedTuple):
    """A range of precision and a range of recall, for each of some points."""

    precision: Intervals
    recall: Intervals


class _ConfusionSample(NamedTuple):
    """The cells of some points, as the sample that their intervals are computed from."""

    tp: Sampled
    fn: Sampled
    fp: Sampled


@dataclass(frozen=True, eq=False, repr=False)
class CurveTable:
    """Curves that are numbered from 0. It is immutable, and so are the columns that it returns."""

    positive_rows: RunsTable
    negative_rows: RunsTable
    spans: SpanTable
    has_float32: Bools
    has_missed: Bools
    """Whether the rows at minus infinity were never scored, so that no threshold flags them."""
    sign: float = 1.0
    """The fields above hold each score times this."""
    units: UnitTable | CommonUnits | None = None
    days: DayTable | None = None
    amounts: RunsTable | None = None
    """The positives, with what they are worth as their mass."""
    negative_rate: float | None = None
    """The share of the negatives that was kept, if the curves have been corrected for that."""
    unlabelled: UnlabelledTable | None = None
    """Only a table of counts has these rows, which none of its figures includes."""

    def __len__(self) -> int:
        return len(self.has_missed)

    @property
    def positives(self) -> Floats:
        return self.positive_rows.totals

    @property
    def negatives(self) -> Floats:
        return self.negative_rows.totals

    @cached_property
    def prevalence(self) -> Floats:
        return share_of(self.positives, self.positives + self.negatives)

    @property
    def scored(self) -> Floats:
        """The rows that have a score, or their weight. It is known even where labels lack."""
        return self.points_at([-self.sign * np.inf]).flagged

    @property
    def missed(self) -> Floats:
        """The positives that the model never scored, or their weight."""
        if not self._any_missed:
            return np.zeros(len(self))
        return np.where(self.has_missed, self.points_at([-self.sign * np.inf]).fn, 0.0)

    @cached_property
    def is_estimated(self) -> Bools:
        """Which curves are estimates for all rows, from labels that were not a fair sample."""
        return np.zeros(len(self), bool)

    @cached_property
    def is_unknown(self) -> Bools:
        """Which curves have scores without any labels. A figure that needs those is NaN."""
        return np.zeros(len(self), bool)

    def unknown_scores(self, curve: int) -> list[tuple[float, float]]:
        return []

    @property
    def is_down_sampled(self) -> bool:
        """Whether each negative that was counted stands for others that were dropped."""
        return self.negative_rate is not None and self.negative_rate < 1

    @property
    def is_sampled(self) -> Bools:
        """Which curves stand for more rows than were counted, so that only an interval is sure."""
        return self.is_estimated | self.is_down_sampled

    @property
    def allows_for_days(self) -> Bools:
        """Which curves have intervals that allow for the scatter between days."""
        return np.zeros(len(self), bool) if self.days is None else self.days.has_days

    def design_effects(self, confidence: float) -> Floats:
        """Return how many rows of each curve count as one in its AP.

        It is the larger of the effects of units and of days, as either may contain the other.
        """
        return np.maximum(self.unit_effects(confidence), self.day_effects(confidence))

    def unit_effects(self, confidence: float) -> Floats:
        if self.units is None:
            return np.ones(len(self))
        widening = self.units.widening(z_score(confidence))
        return self.units.of_average_precision(self.row_weights) * widening

    def day_effects(self, confidence: float) -> Floats:
        if self.days is None:
            return np.ones(len(self))
        return self.days.widened(self._day_ratios, z_score(confidence))

    def day_effects_on_precision(
        self, lower: Points, upper: Points | None, z: Floats | float
    ) -> Floats | float:
        if self.days is None:
            return 1.0
        curves = lower.segments.owners
        ends = None if upper is None else self.edges_of(upper).values
        starts = self.edges_of(lower).values
        ratios = self.days.of_precision(starts, ends, curves, self.labelled_weights)
        return self.days.widened(ratios, z, curves)

    def day_effects_on_recall(self, points: Points, z: float) -> Floats | float:
        if self.days is None:
            return 1.0
        curves = points.segments.owners
        ratios = self.days.of_recall(self.edges_of(points).values, curves, self.labelled_weights)
        return self.days.widened(ratios, z, curves)

    @cached_property
    def row_weights(self) -> RowWeights:
        return RowWeights.of(self.positive_rows, self.negative_rows)

    @property
    def labelled_positives(self) -> Floats:
        """How many positives of equal weight would say as much as those that have labels."""
        return self.positives / self.row_weights.positive

    def scaled(self, positives: float = 1.0, negatives: float = 1.0) -> Self:
        """Return the curves with the weight of every row of a class multiplied."""
        with np.errstate(over="ignore"):
            mass = self.positive_rows.totals * positives + self.negative_rows.totals * negatives
        if not np.isfinite(mass).all():
            raise InputError("The rescaled negatives weigh more than float64 holds.")
        return replace(
            self,
            positive_rows=self.positive_rows.scaled(positives),
            negative_rows=self.negative_rows.scaled(negatives),
            amounts=None if self.amounts is None else self.amounts.scaled(positives),
            units=None if self.units is None else self.units.scaled(positives, negatives),
            days=None if self.days is None else self.days.scaled(positives, negatives),
        )

    def corrected(self, negative_rate: float) -> Self:
        """Return the curves of the rows that there were before the negatives were down-sampled."""
        return replace(self.scaled(negatives=1 / negative_rate), negative_rate=negative_rate)

    # Summaries of whole curves.

    @cached_property
    def steps(self) -> Steps:
        steps = Steps.from_rows(self.positive_rows, self.negative_rows)
        if self._any_missed:  # As if they lay below endless negatives, where precision is 0.
            is_missed = steps.segments.repeat(self.has_missed) & (steps.positives.scores == -np.inf)
            steps.fp[is_missed] = np.inf
        return steps

    @cached_property
    def average_precision(self) -> Floats:
        needs_steps = "steps" in vars(self) or self._any_missed
        if not needs_steps and are_worth_blocks(self.positive_rows, self.negative_rows):
            curves = range(len(self))
            positives = map(self.positive_rows.runs_of, curves)
            negatives = map(self.negative_rows.runs_of, curves)
            return np.array(list(map(average_precision_in_blocks, positives, negatives)))
        return self.steps.mean(self.steps.precision())

    @cached_property
    def average_precision_bounds(self) -> Intervals:
        """Certain to hold the exact AP, whatever was binned."""
        value = self.average_precision
        if not len(self.spans.low):
            return Intervals(value, value)
        spans, below, above = self._bin_errors
        is_in_doubt = spans.segments.sizes > 0
        low = np.maximum(value - spans.segments.sum(below) - ROUNDING_MARGIN, 0.0)
        high = np.minimum(value + spans.segments.sum(above) + ROUNDING_MARGIN, 1.0)
        return Intervals(np.where(is_in_doubt, low, value), np.where(is_in_doubt, high, value))

    def worst_bin(self, curve: int) -> list[float]:
        """Return the lowest and the highest score of the bin that widens the bounds the most."""
        spans, below, above = self._bin_errors
        worst = (below + above)[spans.segments.slice_of(curve)].argmax()
        return sorted(self.sign * float(end[worst]) for end in spans.spans_of(curve))

    def average_precision_interval(self, confidence: float) -> Intervals:
        z = z_score(confidence)
        steps = self.steps
        fp_squares = steps.fp
        if self.negative_rows.is_weighted or self._any_missed:
            squares = self.negative_rows.squared
            fp_squares = squares.mass_above(steps.positives.scores, steps.segments, inclusive=True)
        effect = self.design_effects(confidence)
        low, high = average_precision_interval(steps, fp_squares, self._unseen, z, effect)
        is_defined = (steps.totals > 0) & ~np.isnan(self.row_weights.negative)
        return Intervals(np.where(is_defined, low, np.nan), np.where(is_defined, high, np.nan))

    @property
    def optimism(self) -> Floats:
        """How much lower AP would be with half a negative above every score."""
        steps = self.steps
        cautious = steps._replace(
            fp=steps.fp + steps.segments.repeat(self.row_weights.negative / 2)
        )
        return self.average_precision - cautious.mean(cautious.precision())

    @property
    def roc_auc(self) -> Floats:
        return areas.roc_auc(self.steps, self._fp_above, self.negatives)

    @property
    def roc_auc_bounds(self) -> Intervals:
        value = self.roc_auc
        if not len(self.spans.low):
            return Intervals(value, value)
        steps = self.steps
        scores = steps.positives.scores
        is_binned = self.spans.highest(scores, steps.segments) > scores
        mixed = np.where(is_binned, steps.fp - self._fp_above, 0)
        margin = share_of(steps.mean(mixed), self.negatives) / 2 + ROUNDING_MARGIN
        margin[steps.segments.count(mixed > 0) == 0] = 0
        return Intervals(np.maximum(value - margin, 0.0), np.minimum(value + margin, 1.0))

    def partial_roc_auc(self, max_fpr: float) -> Floats:
        return areas.partial_roc_auc(self.steps, self._fp_above, self.negatives, max_fpr)

    @property
    def trapezoid_pr_area(self) -> Floats:
        return areas.trapezoid_area(self.steps, self._fp_above)

    def recall_at_k(self, k: float) -> Floats:
        return areas.recall_at_k(self.steps, self._fp_above, k)

    def average_precision_at_k(self, k: float) -> Floats:
        return areas.average_precision_at_k(self.steps, self._fp_above, k)

    # Points at thresholds.

    def points_at(self, thresholds: Sequence[float], *, inclusive: bool = True) -> Points:
        """Return every curve's points at the same thresholds."""
        segments = Segments.equal(len(self), len(thresholds))
        values = np.tile(np.array(thresholds, np.float64), len(self))
        return self.points(values, np.full(len(values), inclusive), segments)

    def flagging_none(self) -> Points:
        return self.points_at([self.sign * np.inf], inclusive=False)

    def points(self, thresholds: Floats, inclusive: Bools, segments: Segments) -> Points:
        """Return each curve's points at its own segment of thresholds, in any order.

        A threshold inside a bin leaves the bin unflagged, and its point is not exact.
        """
        edges = self._edges(thresholds, inclusive, segments)
        tp, fn = edges.split(self.positive_rows)
        fp, tn = edges.split(self.negative_rows)
        caught, missed = (None, None) if self.amounts is None else edges.split(self.amounts)
        return Points(
            segments=segments,
            threshold=thresholds,
            inclusive=inclusive,
            tp=tp,
            fp=fp,
            fn=fn,
            tn=tn,
            flagged=tp + fp,
            exact=edges.spans_cut(self.spans) < 0,
            amount_caught=caught,
            amount_missed=missed,
        )

    def cut_unlabelled_bins(self, points: Points) -> Bools:
        """Say which thresholds lie inside a bin of the unlabelled rows that a curve counts."""
        return np.zeros(len(points.threshold), bool)

    def edges_of(self, points: Points) -> Edges:
        return self._edges(points.threshold, points.inclusive, points.segments)

    def with_their_bins(self, points: Points) -> Points:
        """Return the points with any bin that a threshold lies inside flagged as well."""
        if points.are_all_exact:
            return points
        lows = self.spans.low[self.edges_of(points).spans_cut(self.spans)]
        thresholds = np.where(points.exact, points.threshold, self.sign * lows)
        return self.points(thresholds, points.inclusive | ~points.exact, points.segments)

    def ranges_at(self, points: Points) -> PointIntervals:
        """Return the least and the most that precision and recall can be, in any order in a bin."""
        within = self.with_their_bins(points)
        # At worst, the bin's negatives are all flagged and its positives are not.
        flagged_at_worst = points.tp + within.fp
        flagged_at_best = within.tp + points.fp
        least = np.where(flagged_at_worst == 0, 1.0, share_of(points.tp, flagged_at_worst))
        most = np.where(flagged_at_best == 0, 0.0, share_of(within.tp, flagged_at_best))
        return PointIntervals(
            precision=Intervals(
                low=np.where(points.exact, points.precision, least),
                high=np.where(points.exact, points.precision, most),
            ),
            recall=Intervals(points.recall, within.recall),
        )

    def refuse_if_in_doubt(self, points: Points) -> None:
        """Raise if a threshold lies inside a bin that leaves precision or recall notably open."""
        if points.are_all_exact:
            return
        precision, recall = self.ranges_at(points)
        is_in_doubt = precision.high - precision.low > _NOTABLE_DOUBT
        is_in_doubt |= recall.high - recall.low > _NOTABLE_DOUBT
        if not is_in_doubt.any():
            return
        point = first(is_in_doubt)
        threshold = points.threshold.item(point)
        raise InputError(
            f"The threshold {threshold!r} lies inside a bin, whose rows cannot be told apart. "
            f"They allow any precision from {precision.low[point]:.3g} to "
            f"{precision.high[point]:.3g} and any recall from {recall.low[point]:.3g} to "
            f"{recall.high[point]:.3g}.",
            f"Replay the logs with `thresholds={threshold!r}`, which keeps that threshold "
            "exact, or with more `memory=`. A HistogramPR takes such thresholds as its cuts.",
        )

    def precision_intervals(self, points: Points, confidence: float) -> Intervals:
        z = z_score(confidence)
        cells = self._confusion(points)
        effect = self._effects_on_precision(points, None, z)
        return ratio_interval(cells.tp, cells.fp, z, effect)

    def recall_intervals(self, points: Points, confidence: float) -> Intervals:
        z = z_score(confidence)
        cells = self._confusion(points)
        effect = self._effects_on_recall(points, z)
        return ratio_interval(cells.tp, cells.fn, z, effect)

    def precision_intervals_between(
        self, upper: Points, lower: Points, confidence: Floats | float
    ) -> Intervals:
        """Return intervals for the precision of the rows that only the lower points flag."""
        z = for_each_distinct(z_score, confidence)
        above = self._confusion(upper)
        cells = self._confusion(lower)
        effect = self._effects_on_precision(lower, upper, z)
        return ratio_interval(cells.tp.without(above.tp), cells.fp.without(above.fp), z, effect)

    # Choosing thresholds.

    def choose(
        self, goal: Goal, budgets: Floats | None = None, candidates: Candidates | None = None
    ) -> tuple[Points, Refusals]:
        """Return each curve's best point. One that has none gets the point that flags nothing.

        Each curve may have a budget of its own, in place of the goal's `max_flagged`. The goal's
        `candidates` may be given, if they are at hand.
        """
        if budgets is None:
            budgets = np.full(len(self), np.inf if goal.max_flagged is None else goal.max_flagged)
        if candidates is None:
            candidates = self.candidates(goal, budgets)
        choice = choose_thresholds(
            goal,
            candidates,
            positives=self.positives,
            negatives=self.negatives,
            budgets=budgets,
            sign=self.sign,
            refusals=self._refusals(goal, candidates),
        )
        segments = Segments.equal(len(self), 1)
        return self.points(choice.thresholds, choice.inclusive, segments), choice.refusals

    def candidates(self, goal: Goal, budgets: Floats | None = None) -> Candidates:
        """Return the points that may be the best for a goal, within these budgets or lower ones."""
        if goal.fills_budget:
            return self.every_point(budgets)
        # Any other aim is best met where recall has just risen.
        steps = self.steps
        scores = steps.positives.scores
        caught = steps.tp
        if self.amounts is not None:
            caught = self.amounts.mass_above(scores, steps.segments, inclusive=True)
        candidates = Candidates(
            segments=steps.segments,
            thresholds=self.sign * scores + 0.0,
            tp=steps.tp,
            fp=steps.fp,
            precision=steps.precision(),
            recall=steps.recall(),
            caught=caught,
        )
        return self._worth_trying(candidates.where(steps.fp < np.inf), goal)

    def every_point(self, budgets: Floats | None = None) -> Candidates:
        """Return a point for each distinct score or bin, or at least for those within budgets."""
        classes = [self.positive_rows, self.negative_rows]
        if budgets is not None:
            classes = [rows.top(budgets * (1 + ROUNDING)) for rows in classes]
        scores, segments = distinct_scores(classes)
        tp = self.positive_rows.mass_above(scores, segments, inclusive=True)
        fp = self.negative_rows.mass_above(scores, segments, inclusive=True)
        points = Candidates(
            segments=segments,
            thresholds=self.sign * scores + 0.0,
            tp=tp,
            fp=fp,
            precision=tp / (tp + fp),
            recall=share_of(tp, segments.repeat(self.positives)),
            caught=tp,
        )
        if not self._any_missed:
            return points
        return points.where(~segments.repeat(self.has_missed) | (scores > -np.inf))

    def _worth_trying(self, candidates: Candidates, goal: Goal) -> Candidates:
        """Return the candidates with the figures that the goal's minimums are to hold for."""
        if goal.confidence is None:
            return candidates
        thresholds = candidates.thresholds.astype(np.float64)
        points = self.points(thresholds, np.ones(len(thresholds), bool), candidates.segments)
        if goal.min_precision is not None:
            limits = self.precision_intervals(points, goal.confidence)
            candidates = candidates._replace(precision=limits.low)
        if goal.min_recall is not None:
            limits = self.recall_intervals(points, goal.confidence)
            candidates = candidates._replace(recall=limits.low)
        return candidates

    def _refusals(self, goal: Goal, candidates: Candidates) -> dict[int, InputError]:
        """Return why some curves have nothing to choose from."""
        lacks_positives = self.positives == 0
        if goal.fills_budget:
            lacks_positives &= self.negatives == 0
        no_positives = InputError("There are no positives, so no threshold can be chosen.")
        none_scored = InputError(
            "The model scored none of the positives, so no threshold can be chosen."
        )
        return {
            curve: no_positives if lacks_positives[curve] else none_scored
            for curve in np.flatnonzero(candidates.segments.sizes == 0).tolist()
        }

    def _edges(self, thresholds: Floats, inclusive: Bools, segments: Segments) -> Edges:
        return Edges.of(
            self.sign * thresholds,
            inclusive,
            segments,
            has_float32=self.has_float32,
            has_missed=self.has_missed,
        )

    def _confusion(self, points: Points) -> _ConfusionSample:
        if not (self.positive_rows.is_weighted or self.negative_rows.is_weighted):
            return _ConfusionSample(
                tp=Sampled(points.tp, points.tp, 1.0),
                fn=Sampled(points.fn, points.fn, 1.0),
                fp=Sampled(points.fp, points.fp, 1.0),
            )
        edges = self.edges_of(points)
        tp_squares, fn_squares = edges.split(self.positive_rows.squared)
        fp_squares, tn_squares = edges.split(self.negative_rows.squared)
        positive_weight = points.segments.repeat(self.row_weights.positive)
        negative_weight = points.segments.repeat(self.row_weights.negative)
        tp = Sampled(points.tp, tp_squares, positive_weight)
        fn = Sampled(points.fn, fn_squares, positive_weight)
        fp = Sampled(points.fp, fp_squares, negative_weight)
        tn = Sampled(points.tn, tn_squares, negative_weight)
        ratio = points.segments.repeat(self._unseen.ratio)
        return _ConfusionSample(
            tp.beside(fp, ratio), fn.beside(tn, ratio), fp.beside(tp, 1 / ratio)
        )

    def _effects_on_precision(
        self, lower: Points, upper: Points | None, z: Floats | float
    ) -> Floats | float:
        """Return the design effects of the precision at some points, or between them and others."""
        of_units, _ = self._unit_effects_at(lower, z)
        return np.maximum(of_units, self.day_effects_on_precision(lower, upper, z))

    def _effects_on_recall(self, points: Points, z: float) -> Floats | float:
        _, of_units = self._unit_effects_at(points, z)
        return np.maximum(of_units, self.day_effects_on_recall(points, z))

    def _unit_effects_at(
        self, points: Points, z: Floats | float
    ) -> tuple[Floats | float, Floats | float]:
        """Return how many rows count as one independent row, for precision and for recall."""
        if self.units is None:
            return 1.0, 1.0
        edges = self.edges_of(points)
        precision, recall = self.units.of_ratios(edges.ascending, edges.segments, self.row_weights)
        widening = self.units.widening(z, points.segments.owners)
        return edges.in_given_order(precision) * widening, edges.in_given_order(recall) * widening

    @cached_property
    def _day_ratios(self) -> Floats:
        assert self.days is not None
        return self.days.of_average_precision(self.labelled_weights)

    @property
    def labelled_weights(self) -> RowWeights:
        """The typical weights of the rows that the sums by unit and by day were made of."""
        return self.row_weights

    @property
    def _any_missed(self) -> bool:
        return bool(np.count_nonzero(self.has_missed))

    @cached_property
    def _fp_above(self) -> Floats:
        steps = self.steps
        return self.negative_rows.mass_above(
            steps.positives.scores, steps.segments, inclusive=False
        )

    @cached_property
    def _unseen(self) -> UnsampledWeights:
        return UnsampledWeights.of(
            self.steps, self.positive_rows, self.negative_rows, self.row_weights
        )

    @cached_property
    def _bin_errors(self) -> BinErrors:
        return bin_errors(self.spans, self.steps, self._fp_above)
