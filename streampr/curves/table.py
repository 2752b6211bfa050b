"""A table of curves. Each figure is a column, which one pass over all the curves computes.

A `Curve` is such a table of one curve, so a group's figures come from the same code as any other's.
This class holds the rows and what is cached of them. The formulas are in the modules that it calls.

`EstimatedTable` is the subclass for estimates from selected labels. Some members here, such as
`is_estimated`, only give the answer for plain counts, and are there for it to override.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streampr.curves import areas
from streampr.curves.ap_interval import UnseenWeights, average_precision_interval
from streampr.curves.bounds import NO_SPAN, ROUNDING_MARGIN, BinErrors, SpanTable, bin_errors
from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.choosing import Candidates, Refusals, choose_thresholds
from streampr.curves.days import DayTable
from streampr.curves.edges import Edges
from streampr.curves.intervals import (
    CellSample,
    Intervals,
    RowWeights,
    for_each_distinct,
    ratio_interval,
    z_score,
)
from streampr.curves.point import Points, share_of
from streampr.curves.segments import Segments
from streampr.curves.steps import Steps, are_worth_blocks, average_precision_in_blocks
from streampr.curves.tallies import RunsTable, distinct_scores
from streampr.curves.units import CommonUnits, RatioEffects, UnitTable
from streampr.curves.unlabelled import UnlabelledTable
from streampr.inputs.arrays import Bools, Floats, first
from streampr.inputs.errors import InputError

_NOTABLE_DOUBT = 0.005
"""A threshold inside a bin is refused if the bin leaves precision or recall open by more than this.

A point that is less open is given, and marked as inexact. It is then right to about two decimals.
"""


class PointIntervals(NamedTuple):
    """A range of precision and a range of recall, for each of some points."""

    precision: Intervals
    recall: Intervals


class _ConfusionSample(NamedTuple):
    """The cells of some points, as the sample that their intervals are computed from."""

    tp: CellSample
    fn: CellSample
    fp: CellSample


@dataclass(frozen=True, eq=False, repr=False)
class CurveTable:
    """Curves that are numbered from 0. It is immutable, and so are the columns that it returns."""

    positive_rows: RunsTable
    negative_rows: RunsTable
    spans: SpanTable
    """The bins that hold more than one score. Exact curves have none."""
    has_float32: Bools
    """Which curves had float32 scores, whose 0.7 has to equal the threshold 0.7."""
    has_missed: Bools
    """In which curves the rows at minus infinity were never scored, so no threshold flags them."""
    sign: float = 1.0
    """-1 if lower scores are positive. All the fields hold each score times this."""
    units: UnitTable | CommonUnits | None = None
    """The coarse sums by bucket of units, if the rows have units."""
    days: DayTable | None = None
    """The coarse sums by day, if intervals are to allow for the scatter between days."""
    amounts: RunsTable | None = None
    """The positives, with what they are worth as their mass."""
    negative_rate: float | None = None
    """The share of the negatives that was kept, if the curves have been corrected for that."""
    unlabelled: UnlabelledTable | None = None
    """Only a table of counts has these rows, which none of its figures includes."""

    def __len__(self) -> int:
        """Return the number of curves."""
        return len(self.has_missed)

    # The rows of each curve.

    @property
    def positives(self) -> Floats:
        """The positive mass of each curve."""
        return self.positive_rows.totals

    @property
    def negatives(self) -> Floats:
        """The negative mass of each curve."""
        return self.negative_rows.totals

    @cached_property
    def prevalence(self) -> Floats:
        """The positives' share of each curve's mass. NaN for a curve without rows."""
        return share_of(self.positives, self.positives + self.negatives)

    @property
    def scored(self) -> Floats:
        """The mass of the rows that have a score. It is known even where labels are lacking."""
        return self._flagging_all().flagged

    @property
    def missed(self) -> Floats:
        """The mass of the positives that the model never scored."""
        if not self._any_missed:
            return np.zeros(len(self))
        return np.where(self.has_missed, self._flagging_all().fn, 0.0)

    @cached_property
    def is_estimated(self) -> Bools:
        """Which curves are estimates for all rows, from labels that were not a fair sample."""
        return np.zeros(len(self), bool)

    @cached_property
    def is_unknown(self) -> Bools:
        """Which curves have scores without any labels. A figure that needs those is NaN."""
        return np.zeros(len(self), bool)

    def unknown_scores(self, curve: int) -> list[tuple[float, float]]:
        """Return the ranges of one curve's scores that have no labels. Only estimates have any."""
        return []

    @property
    def is_down_sampled(self) -> bool:
        """Whether each negative that was counted stands for others that were dropped."""
        return self.negative_rate is not None and self.negative_rate < 1

    @property
    def is_sampled(self) -> Bools:
        """Which curves stand for more rows than were counted, so that only an interval is sure."""
        return self.is_estimated | self.is_down_sampled

    @cached_property
    def row_weights(self) -> RowWeights:
        """The typical weight of a positive and of a negative, in each curve."""
        return RowWeights.from_rows(self.positive_rows, self.negative_rows)

    @property
    def labelled_weights(self) -> RowWeights:
        """The typical weights of the rows that the sums by unit and by day were made of."""
        return self.row_weights

    @property
    def labelled_positives(self) -> Floats:
        """How many positives of equal weight would say as much as those that have labels."""
        return self.positives / self.row_weights.positive

    def scaled(self, positives: float = 1.0, negatives: float = 1.0) -> Self:
        """Return the curves with the weight of every row multiplied by its class's factor."""
        with np.errstate(over="ignore"):
            mass = self.positive_rows.totals * positives + self.negative_rows.totals * negatives
        if not np.isfinite(mass).all():
            raise InputError(
                "The rescaled negatives weigh more than float64 holds.",
                "Scale the weights down, or give a less extreme rate or prevalence.",
            )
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

    @property
    def _any_missed(self) -> bool:
        """Whether any curve may have rows that were never scored."""
        return bool(np.count_nonzero(self.has_missed))  # Quicker than `any`, for a few curves.

    # Summaries of whole curves.

    @cached_property
    def steps(self) -> Steps:
        """The points at which each curve's recall rises."""
        steps = Steps.from_rows(self.positive_rows, self.negative_rows)
        if self._any_missed:
            # Positives without a score lie below endless negatives, where precision is 0.
            is_missed = steps.segments.repeat(self.has_missed) & (steps.positives.scores == -np.inf)
            steps.fp[is_missed] = np.inf
        return steps

    @cached_property
    def average_precision(self) -> Floats:
        """The mean, over each curve's positives, of the precision at their scores."""
        # Blocks save nothing once the steps are cached, and do not allow for rows without a score.
        uses_steps = "steps" in vars(self) or self._any_missed
        if uses_steps or not are_worth_blocks(self.positive_rows, self.negative_rows):
            return self.steps.mean(self.steps.precision())
        values = []
        for curve in range(len(self)):
            positives = self.positive_rows.runs_of(curve)
            negatives = self.negative_rows.runs_of(curve)
            values.append(average_precision_in_blocks(positives, negatives))
        return np.array(values)

    @cached_property
    def average_precision_bounds(self) -> Intervals:
        """Bounds that are certain to hold the exact AP, whatever was binned."""
        value = self.average_precision
        if not len(self.spans.low):
            return Intervals(value, value)
        errors = self._bin_errors
        segments = errors.spans.segments
        low = np.maximum(value - segments.sum(errors.below) - ROUNDING_MARGIN, 0.0)
        high = np.minimum(value + segments.sum(errors.above) + ROUNDING_MARGIN, 1.0)
        is_in_doubt = segments.sizes > 0
        return Intervals(np.where(is_in_doubt, low, value), np.where(is_in_doubt, high, value))

    def worst_bin(self, curve: int) -> list[float]:
        """Return the lowest and the highest score of the bin that widens AP's bounds the most.

        The scores are as the user gives them. The curve's bounds must not be equal.
        """
        errors = self._bin_errors
        part = errors.spans.segments.slice_of(curve)
        worst = (errors.below[part] + errors.above[part]).argmax()
        spans = errors.spans.spans_of(curve)
        return sorted([self.sign * float(spans.low[worst]), self.sign * float(spans.high[worst])])

    def average_precision_interval(self, confidence: float) -> Intervals:
        """Return each AP's confidence interval. NaN without positives, or with extreme weights."""
        z = z_score(confidence)
        steps = self.steps
        fp_squares = steps.fp  # A row of weight 1 is its own square.
        if self.negative_rows.is_weighted or self._any_missed:  # A missed step's `fp` is infinite.
            squares = self.negative_rows.squared
            fp_squares = squares.mass_above(steps.positives.scores, steps.segments, inclusive=True)
        effects = self.design_effects(confidence)
        low, high = average_precision_interval(steps, fp_squares, self._unseen_weights, z, effects)
        is_defined = (steps.totals > 0) & ~np.isnan(self.row_weights.negative)
        return Intervals(np.where(is_defined, low, np.nan), np.where(is_defined, high, np.nan))

    @property
    def optimism(self) -> Floats:
        """How much lower AP would be with half a negative above every score.

        After down-sampling a negative is heavy, and a sample may well lack one near the top. This
        is then about how much too high AP is.
        """
        steps = self.steps
        half_a_negative = steps.segments.repeat(self.row_weights.negative / 2)
        cautious = steps._replace(fp=steps.fp + half_a_negative)
        return self.average_precision - cautious.mean(cautious.precision())

    @property
    def roc_auc(self) -> Floats:
        """The area under each ROC curve. NaN unless the curve has rows of both classes."""
        return areas.roc_auc(self.steps, self._fp_above, self.negatives)

    @property
    def roc_auc_bounds(self) -> Intervals:
        """Bounds that are certain to hold the exact ROC AUC, whatever was binned.

        A positive and a negative in the same bin count as half a pair in order, and may be a whole
        pair or none. So the margin is half the share of such pairs among all pairs.
        """
        value = self.roc_auc
        if not len(self.spans.low):
            return Intervals(value, value)
        steps = self.steps
        scores = steps.positives.scores
        is_binned = self.spans.highest_scores(scores, steps.segments) > scores
        negatives_in_bin = np.where(is_binned, steps.fp - self._fp_above, 0)
        margin = share_of(steps.mean(negatives_in_bin), self.negatives) / 2 + ROUNDING_MARGIN
        is_exact = steps.segments.count(negatives_in_bin > 0) == 0
        margin[is_exact] = 0
        return Intervals(np.maximum(value - margin, 0.0), np.minimum(value + margin, 1.0))

    def partial_roc_auc(self, max_fpr: float) -> Floats:
        """Return the ROC area up to a false-positive rate, scaled so that chance is 1/2."""
        return areas.partial_roc_auc(self.steps, self._fp_above, self.negatives, max_fpr)

    @property
    def trapezoid_pr_area(self) -> Floats:
        """The area under straight lines between each curve's points."""
        return areas.trapezoid_area(self.steps, self._fp_above)

    def recall_at_k(self, k: float) -> Floats:
        """Return the share of each curve's positives that is among its k highest scores."""
        return areas.recall_at_k(self.steps, self._fp_above, k)

    def average_precision_at_k(self, k: float) -> Floats:
        """Return the AP in which every positive below the k highest scores has a precision of 0."""
        return areas.average_precision_at_k(self.steps, self._fp_above, k)

    @cached_property
    def _fp_above(self) -> Floats:
        """The negative mass that is strictly above each step."""
        scores = self.steps.positives.scores
        return self.negative_rows.mass_above(scores, self.steps.segments, inclusive=False)

    @cached_property
    def _bin_errors(self) -> BinErrors:
        return bin_errors(self.spans, self.steps, self._fp_above)

    @cached_property
    def _unseen_weights(self) -> UnseenWeights:
        return UnseenWeights.from_rows(
            self.steps, self.positive_rows, self.negative_rows, self.row_weights
        )

    # Points at thresholds. A threshold is as the user gives it, and not multiplied by the sign.

    def points(self, thresholds: Floats, inclusive: Bools, segments: Segments) -> Points:
        """Return each curve's points at its segment of the thresholds, which come in any order.

        A threshold inside a bin leaves the bin unflagged, and its point is not exact.
        """
        edges = self._edges(thresholds, inclusive, segments)
        tp, fn = edges.split(self.positive_rows)
        fp, tn = edges.split(self.negative_rows)
        amount_caught = amount_missed = None
        if self.amounts is not None:
            amount_caught, amount_missed = edges.split(self.amounts)
        return Points(
            segments=segments,
            threshold=thresholds,
            inclusive=inclusive,
            tp=tp,
            fp=fp,
            fn=fn,
            tn=tn,
            flagged=tp + fp,
            exact=edges.spans_cut(self.spans) == NO_SPAN,
            amount_caught=amount_caught,
            amount_missed=amount_missed,
        )

    def points_at(self, thresholds: Sequence[float], *, inclusive: bool = True) -> Points:
        """Return every curve's points at the same thresholds."""
        segments = Segments.equal(len(self), len(thresholds))
        values = np.tile(np.array(thresholds, np.float64), len(self))
        return self.points(values, np.full(len(values), inclusive), segments)

    def flagging_none(self) -> Points:
        """Return each curve's point that flags no row."""
        return self.points_at([self.sign * np.inf], inclusive=False)

    def _flagging_all(self) -> Points:
        """Return each curve's point that flags every row that has a score."""
        return self.points_at([-self.sign * np.inf])

    def edges_of(self, points: Points) -> Edges:
        """Return the thresholds of some points, as they are compared with the stored scores."""
        return self._edges(points.threshold, points.inclusive, points.segments)

    def _edges(self, thresholds: Floats, inclusive: Bools, segments: Segments) -> Edges:
        return Edges.from_thresholds(
            self.sign * thresholds,
            inclusive,
            segments,
            has_float32=self.has_float32,
            has_missed=self.has_missed,
        )

    # Thresholds that lie inside a bin.

    def is_inside_unlabelled_bin(self, points: Points) -> Bools:
        """Say which thresholds lie inside a bin of unlabelled rows. Only estimates count any."""
        return np.zeros(len(points.threshold), bool)

    def with_bins_flagged(self, points: Points) -> Points:
        """Return the points with any bin that a threshold lies inside flagged as well."""
        if points.are_all_exact:
            return points
        # An exact point has `NO_SPAN`, and so picks the last span's low, which is not used.
        lows = self.spans.low[self.edges_of(points).spans_cut(self.spans)]
        thresholds = np.where(points.exact, points.threshold, self.sign * lows)
        inclusive = points.inclusive | ~points.exact
        return self.points(thresholds, inclusive, points.segments)

    def ranges_at(self, points: Points) -> PointIntervals:
        """Return the least and the most that precision and recall can be, in any order in a bin."""
        with_bins = self.with_bins_flagged(points)
        # At worst, the bin's negatives are all flagged and its positives are not. At best it is the
        # other way round. If that would flag nothing, the rows that may be flagged have one class.
        flagged_at_worst = points.tp + with_bins.fp
        flagged_at_best = with_bins.tp + points.fp
        least = np.where(flagged_at_worst == 0, 1.0, share_of(points.tp, flagged_at_worst))
        most = np.where(flagged_at_best == 0, 0.0, share_of(with_bins.tp, flagged_at_best))
        return PointIntervals(
            precision=Intervals(
                low=np.where(points.exact, points.precision, least),
                high=np.where(points.exact, points.precision, most),
            ),
            recall=Intervals(low=points.recall, high=with_bins.recall),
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

    # Confidence intervals at points.

    def precision_intervals(self, points: Points, confidence: float) -> Intervals:
        """Return a confidence interval for the precision at each point."""
        z = z_score(confidence)
        sample = self._confusion_sample(points)
        effects = self._effects_on_precision(points, upper=None, z=z)
        return ratio_interval(sample.tp, sample.fp, z, effects)

    def recall_intervals(self, points: Points, confidence: float) -> Intervals:
        """Return a confidence interval for the recall at each point."""
        z = z_score(confidence)
        sample = self._confusion_sample(points)
        effects = self._effects_on_recall(points, z)
        return ratio_interval(sample.tp, sample.fn, z, effects)

    def precision_intervals_between(
        self, upper: Points, lower: Points, confidence: Floats | float
    ) -> Intervals:
        """Return intervals for the precision of the rows that `lower` flags and `upper` does not.

        The two have their points in pairs, and `confidence` may have a level for each pair.
        """
        z = for_each_distinct(z_score, confidence)
        at_upper = self._confusion_sample(upper)
        at_lower = self._confusion_sample(lower)
        hits = at_lower.tp.without(at_upper.tp)
        misses = at_lower.fp.without(at_upper.fp)
        return ratio_interval(hits, misses, z, self._effects_on_precision(lower, upper, z))

    def _confusion_sample(self, points: Points) -> _ConfusionSample:
        """Return the points' cells with their squared weights, and what an unseen row weighs."""
        if not (self.positive_rows.is_weighted or self.negative_rows.is_weighted):
            return _ConfusionSample(
                tp=CellSample(points.tp, squares=points.tp, typical_weight=1.0),
                fn=CellSample(points.fn, squares=points.fn, typical_weight=1.0),
                fp=CellSample(points.fp, squares=points.fp, typical_weight=1.0),
            )
        edges = self.edges_of(points)
        tp_squares, fn_squares = edges.split(self.positive_rows.squared)
        fp_squares, tn_squares = edges.split(self.negative_rows.squared)
        positive_weight = points.segments.repeat(self.row_weights.positive)
        negative_weight = points.segments.repeat(self.row_weights.negative)
        tp = CellSample(points.tp, tp_squares, positive_weight)
        fn = CellSample(points.fn, fn_squares, positive_weight)
        fp = CellSample(points.fp, fp_squares, negative_weight)
        tn = CellSample(points.tn, tn_squares, negative_weight)
        positive_to_negative = points.segments.repeat(self._unseen_weights.ratio)
        return _ConfusionSample(
            tp=tp.weighted_like(fp, positive_to_negative),
            fn=fn.weighted_like(tn, positive_to_negative),
            fp=fp.weighted_like(tp, 1 / positive_to_negative),
        )

    # Design effects, which say how many rows count as one independent row. Where there are both
    # units and days, the larger effect counts, as either may contain the other.

    @property
    def allows_for_days(self) -> Bools:
        """Which curves have intervals that allow for the scatter between days."""
        return np.zeros(len(self), bool) if self.days is None else self.days.has_days

    def design_effects(self, confidence: float) -> Floats:
        """Return how many rows of each curve count as one in the interval of its AP."""
        return np.maximum(self.unit_effects(confidence), self.day_effects(confidence))

    def unit_effects(self, confidence: float) -> Floats:
        """Return the design effect of units on each curve's AP, or 1 without units."""
        if self.units is None:
            return np.ones(len(self))
        widening = self.units.widening(z_score(confidence))
        return self.units.average_precision_effects(self.row_weights) * widening

    def day_effects(self, confidence: float) -> Floats:
        """Return the design effect of days on each curve's AP, or 1 without days."""
        if self.days is None:
            return np.ones(len(self))
        return self.days.design_effects(self._day_variance_ratios, z_score(confidence))

    @cached_property
    def _day_variance_ratios(self) -> Floats:
        """The jackknife of each curve's AP, which is the same for every level of confidence."""
        assert self.days is not None
        return self.days.average_precision_variance_ratios(self.labelled_weights)

    def _effects_on_precision(
        self, lower: Points, upper: Points | None, z: Floats | float
    ) -> Floats | float:
        """Return the design effect on the precision from each `lower` up, and below any `upper`.

        The effect of units is that on all the rows from `lower` up, even with an `upper`.
        """
        effects: Floats | float = 1.0
        if self.units is not None:
            effects = self._unit_effects_at(lower, z).precision
        if self.days is None:
            return effects
        curves = lower.segments.segment_of_value
        ratios = self.days.precision_variance_ratios(
            lower=self.edges_of(lower).values,
            upper=None if upper is None else self.edges_of(upper).values,
            curves=curves,
            weights=self.labelled_weights,
        )
        return np.maximum(effects, self.days.design_effects(ratios, z, curves))

    def _effects_on_recall(self, points: Points, z: float) -> Floats | float:
        """Return the design effect on the recall at each point."""
        effects: Floats | float = 1.0
        if self.units is not None:
            effects = self._unit_effects_at(points, z).recall
        if self.days is None:
            return effects
        curves = points.segments.segment_of_value
        thresholds = self.edges_of(points).values
        ratios = self.days.recall_variance_ratios(thresholds, curves, self.labelled_weights)
        return np.maximum(effects, self.days.design_effects(ratios, z, curves))

    def _unit_effects_at(self, points: Points, z: Floats | float) -> RatioEffects:
        """Return the design effects of units on the precision and the recall at each point."""
        assert self.units is not None
        edges = self.edges_of(points)
        ascending = self.units.ratio_effects(edges.ascending, edges.segments, self.row_weights)
        widening = self.units.widening(z, points.segments.segment_of_value)
        return RatioEffects(
            precision=edges.in_given_order(ascending.precision) * widening,
            recall=edges.in_given_order(ascending.recall) * widening,
        )

    # Choosing thresholds.

    def choose(
        self, goal: Goal, budgets: Floats | None = None, candidates: Candidates | None = None
    ) -> tuple[Points, Refusals]:
        """Return each curve's best point, and the errors of the curves that have none.

        Such a curve gets the point that flags nothing.

        Args:
            goal: The limits and the aim.
            budgets: A budget for each curve, in place of the goal's `max_flagged`.
            candidates: What `candidates` returned for this goal, if the caller has it at hand.
        """
        if budgets is None:
            budget = np.inf if goal.max_flagged is None else goal.max_flagged
            budgets = np.full(len(self), budget)
        if candidates is None:
            candidates = self.candidates(goal, budgets)
        chosen = choose_thresholds(
            goal,
            candidates,
            positives=self.positives,
            negatives=self.negatives,
            budgets=budgets,
            sign=self.sign,
            refusals=self._refusals(goal, candidates),
        )
        one_point_per_curve = Segments.equal(len(self), 1)
        points = self.points(chosen.thresholds, chosen.inclusive, one_point_per_curve)
        return points, chosen.refusals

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
            thresholds=self.sign * scores + 0.0,  # Adding zero turns -0.0 into 0.0.
            tp=steps.tp,
            fp=steps.fp,
            precision=steps.precision(),
            recall=steps.recall(),
            caught=caught,
        )
        was_scored = steps.fp < np.inf
        return self._prepare_candidates(candidates.where(was_scored), goal)

    def every_point(self, budgets: Floats | None = None) -> Candidates:
        """Return a point for each distinct score or bin.

        With a budget for each curve, points that flag more may be left out, but never the curve's
        highest. `caught` is `tp`, even with amounts.
        """
        classes = [self.positive_rows, self.negative_rows]
        if budgets is not None:
            classes = [rows.top(budgets * (1 + ROUNDING)) for rows in classes]
        scores, segments = distinct_scores(classes)
        tp = self.positive_rows.mass_above(scores, segments, inclusive=True)
        fp = self.negative_rows.mass_above(scores, segments, inclusive=True)
        points = Candidates(
            segments=segments,
            thresholds=self.sign * scores + 0.0,  # Adding zero turns -0.0 into 0.0.
            tp=tp,
            fp=fp,
            precision=tp / (tp + fp),
            recall=share_of(tp, segments.repeat(self.positives)),
            caught=tp,
        )
        if not self._any_missed:
            return points
        is_missed = segments.repeat(self.has_missed) & (scores == -np.inf)
        return points.where(~is_missed)

    def _prepare_candidates(self, candidates: Candidates, goal: Goal) -> Candidates:
        """Return the candidates, with lower limits for the figures that must hold with confidence.

        `EstimatedTable` also leaves some candidates out.
        """
        if goal.confidence is None:
            return candidates
        thresholds = candidates.thresholds.astype(np.float64)
        inclusive = np.ones(len(thresholds), bool)
        points = self.points(thresholds, inclusive, candidates.segments)
        if goal.min_precision is not None:
            intervals = self.precision_intervals(points, goal.confidence)
            candidates = candidates._replace(precision=intervals.low)
        if goal.min_recall is not None:
            intervals = self.recall_intervals(points, goal.confidence)
            candidates = candidates._replace(recall=intervals.low)
        return candidates

    def _refusals(self, goal: Goal, candidates: Candidates) -> dict[int, InputError]:
        """Return the error of each curve that has no candidates at all."""
        lacks_positives = self.positives == 0
        if goal.fills_budget:  # Negatives alone can fill a budget.
            lacks_positives &= self.negatives == 0
        no_positives = InputError("There are no positives, so no threshold can be chosen.")
        none_scored = InputError(
            "The model scored none of the positives, so no threshold can be chosen."
        )
        return {
            curve: no_positives if lacks_positives[curve] else none_scored
            for curve in np.flatnonzero(candidates.segments.sizes == 0).tolist()
        }
