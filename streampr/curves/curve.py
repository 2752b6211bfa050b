"""The precision-recall curve: what every accumulator gives and every metric is computed from."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, SupportsFloat

import numpy as np

from streampr.curves import areas
from streampr.curves.bounds import NO_SPANS, ROUNDING_MARGIN, BinErrors, Spans, bin_errors
from streampr.curves.choice import Candidates, Goal
from streampr.curves.intervals import (
    UNDEFINED,
    Interval,
    Sampled,
    UnseenWeights,
    average_precision_interval,
    ratio_interval,
    z_score,
)
from streampr.curves.point import OperatingPoint, operating_point
from streampr.curves.resampling import BandFigure, BandModel, Share
from streampr.curves.runs import Runs
from streampr.curves.sorting import changes
from streampr.curves.steps import Steps, average_precision, is_worth_blocks
from streampr.curves.tally import Tally
from streampr.curves.units import UnitSums
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import among_float32, as_k, as_number, as_threshold
from streampr.notes import warn

if TYPE_CHECKING:
    import pyarrow
    from matplotlib.axes import Axes

NOTABLE_OPTIMISM = 0.02
_NOTABLE_DOUBT = 0.005
"""In precision or recall. A point that binning leaves less open is given, and marked as inexact."""
_NEARBY_RANKS = np.exp(np.sinh(np.linspace(-3.5, 3.5, 17)) / 6)
"""From a sixteenth of a rank to sixteen times it, and closest together around 1."""


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """An immutable precision-recall curve. Get one from an accumulator's `curve()`.

    It has a point for each distinct score, or each bin, from the highest threshold down. A row
    is flagged when `score >= threshold`. Every point of a binned curve is a point of the exact
    one. The arrays are read-only, and built when first used.

    >>> import streampr
    >>> pr = streampr.ExactPR()
    >>> pr.update([1, 0, 1], [0.9, 0.6, 0.3])
    >>> curve = pr.curve()
    >>> curve.thresholds.tolist(), curve.recall.tolist()
    ([0.9, 0.6, 0.3], [0.5, 0.5, 1.0])
    """

    positive_runs: Runs
    negative_runs: Runs
    spans: Spans = NO_SPANS
    sign: float = 1.0
    """The fields above hold each score times this."""
    unit_sums: UnitSums | None = None
    amounts: Runs | None = None
    """The positives, with what they are worth as their mass."""
    has_float32: bool = False
    negative_rate: float | None = None
    """The share of the negatives that was kept, if this curve has been corrected for that."""
    has_missed: bool = False
    """Whether the rows at minus infinity were never scored, so that no threshold flags them."""

    @property
    def lower_is_positive(self) -> bool:
        """Whether all is turned round: thresholds ascend, and flag `score <= threshold`."""
        return self.sign < 0

    @property
    def is_reweighted(self) -> bool:
        """Whether it is an estimate for all rows, from labels that were not a fair sample."""
        return False

    @property
    def unknown_scores(self) -> list[tuple[float, float]]:
        """The ranges of scores that have no labels. A figure that needs one of them is NaN."""
        return []

    @property
    def positives(self) -> float:
        """The number of positive rows, or their total weight."""
        return self.positive_runs.total

    @property
    def negatives(self) -> float:
        """The number of negative rows, or their total weight."""
        return self.negative_runs.total

    @cached_property
    def thresholds(self) -> Floats:
        """The scores at which the curve has a point, descending, as float64."""
        runs = self.positive_runs.tallies + self.negative_runs.tallies
        scores = Tally.merged([Tally(run.scores) for run in runs]).scores
        if self.has_missed:
            scores = scores[scores > -np.inf]
        return _read_only(scores[changes(scores)][::-1].astype(np.float64) * self.sign + 0.0)

    @cached_property
    def tp(self) -> Floats:
        """The positive mass flagged at each threshold."""
        return self._flagged(self.positive_runs)

    @cached_property
    def fp(self) -> Floats:
        """The negative mass flagged at each threshold."""
        return self._flagged(self.negative_runs)

    @cached_property
    def precision(self) -> Floats:
        """`tp / (tp + fp)` at each threshold."""
        return _read_only(self.tp / (self.tp + self.fp))

    @cached_property
    def recall(self) -> Floats:
        """`tp / positives` at each threshold; NaN if there are no positives."""
        return _read_only(self.tp / (self.positives or math.nan))

    @cached_property
    def average_precision(self) -> float:
        """The sum over the points of the rise in recall times precision; NaN with no positives.

        Costs O(p log n) for p positives among n rows, and builds none of the curve's arrays.
        """
        if "steps" not in vars(self) and not self.has_missed and is_worth_blocks(*self.runs):
            return average_precision(*self.runs)
        return self.steps.mean(self.steps.precision())

    @cached_property
    def average_precision_bounds(self) -> tuple[float, float]:
        """`(low, high)`, certain to hold both the exact AP and `average_precision`.

        The two are equal when binning cost nothing. They say nothing of sampling error.
        """
        value, errors = self.average_precision, self._bin_errors
        if not len(errors.below):
            return value, value
        low = value - float(errors.below.sum()) - ROUNDING_MARGIN
        high = value + float(errors.above.sum()) + ROUNDING_MARGIN
        return max(low, 0.0), min(high, 1.0)

    def at(self, threshold: SupportsFloat, *, inclusive: bool = True) -> OperatingPoint:
        """Return the result of flagging `score >= threshold`, or `>` if not `inclusive`.

        Costs O(log n). As in NumPy, a float32 score of 0.7 equals the threshold 0.7.

        A threshold inside a bin raises `InputError` if the bin leaves precision or recall open by
        more than 0.005. Otherwise the bin is left unflagged, and the point's `exact` is False.

        Args:
            threshold: Any number. It need not be a score that has occurred.
            inclusive: Whether a row whose score equals the threshold is flagged.

        >>> import streampr
        >>> pr = streampr.ExactPR()
        >>> pr.update([1, 0, 1], [0.9, 0.6, 0.3])
        >>> pr.curve().at(0.6).precision, pr.curve().at(0.6, inclusive=False).precision
        (0.5, 1.0)
        """
        point = self.point_at(threshold, inclusive=inclusive)
        if not point.exact:
            self._refuse_if_in_doubt(point)
        return point

    def choose(
        self,
        *,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_flagged: float | None = None,
        fp_cost: float | None = None,
        fn_cost: float | None = None,
        beta: float | None = None,
        confidence: float | None = None,
    ) -> OperatingPoint:
        """Return the best point for a goal, or raise an error that gives the best attainable.

        With no arguments, the goal is the best F1. The three limits combine with each other, and
        with the costs or `beta`.

        Args:
            min_precision: Find the most recall that has at least this precision.
            min_recall: Find the most precision that has at least this recall.
            max_flagged: Flag at most so many rows, or so much weight. For a daily budget, multiply
                it by the number of days that the rows cover.
            fp_cost: The cost of a false alarm. With `fn_cost`, find the least total cost, which may
                be to flag nothing.
            fn_cost: The cost of a missed positive or, if rows have amounts, of each unit of amount
                that is missed.
            beta: Find the best F-beta.
            confidence: Make a minimum hold at the lower end of its interval at this level, so that
                it tends to hold on new data.

        >>> import streampr
        >>> pr = streampr.ExactPR()
        >>> pr.update([1, 0, 1], [0.9, 0.6, 0.3])
        >>> pr.curve().choose(min_precision=0.9).threshold, pr.curve().choose().threshold
        (0.9, 0.3)
        """
        goal = Goal(min_precision, min_recall, max_flagged, fp_cost, fn_cost, beta, confidence)
        if not self.positives and not (goal.fills_budget and self.negatives):
            raise InputError("There are no positives, so no threshold can be chosen.")
        threshold = goal.best(self.candidates(goal), self.positives, self.lower_is_positive)
        return self.flagging_none() if threshold is None else self.point_at(threshold)

    def precision_at_k(self, k: float) -> float:
        """Return the share of positives among the k highest scores, in O(p log n).

        Rows that tie across the k-th place count by their chance of being inside it, and so do
        the rows of a bin. If there are under k rows, the empty places count as negatives.

        Args:
            k: A number of rows, or with weights a total weight.

        >>> import streampr
        >>> pr = streampr.ExactPR()
        >>> pr.update([1, 0, 1], [0.9, 0.3, 0.3])
        >>> pr.curve().precision_at_k(2), pr.curve().recall_at_k(2)
        (0.75, 0.75)
        """
        recall = self.recall_at_k(k)
        return recall * self.positives / float(k) if self.positives else 0.0

    def recall_at_k(self, k: float) -> float:
        """Return the share of all positives that are among the k highest scores, or NaN if none.

        Args:
            k: A number of rows, or with weights a total weight. Ties count as in `precision_at_k`.
        """
        steps = self.steps
        ahead = np.append(steps.tp[1:], 0.0)[: len(steps.tp)] + self._fp_above
        return steps.mean(areas.chance_in_top(as_k(k), ahead, steps.tp + steps.fp))

    def average_precision_interval(self, confidence: float = 0.95) -> Interval:
        """Return a confidence interval for the AP of the population that the rows came from.

        It covers sampling error alone, not binning, and costs O(p log n). NaN with no positives.

        Args:
            confidence: The level of the interval, between 0 and 1.
        """
        z = z_score(confidence)
        if not self.positives or math.isnan(self.row_weights[1]):
            return UNDEFINED
        fp_squares = self.negative_runs.squared.mass_above(
            self.steps.positives.scores, inclusive=True
        )
        effect, units = 1.0, self.unit_sums
        if units is not None:
            effect = units.of_average_precision(self.row_weights) * units.widening(z)
        return average_precision_interval(self.steps, fp_squares, self._unseen, z, effect)

    def precision_interval(self, point: OperatingPoint, confidence: float = 0.95) -> Interval:
        """Return a confidence interval for the precision of one of this curve's points.

        Args:
            point: A point from `at` or `choose`.
            confidence: The level of the interval, between 0 and 1.
        """
        tp, _, fp = self._sampled(point)
        z = z_score(confidence)
        effect, _ = self._design_effects(np.float64(self.sign * point.threshold), z)
        low, high = ratio_interval(tp, fp, z, effect)
        return float(low), float(high)

    def recall_interval(self, point: OperatingPoint, confidence: float = 0.95) -> Interval:
        """Return a confidence interval for the recall of one of this curve's points.

        Args:
            point: A point from `at` or `choose`.
            confidence: The level of the interval, between 0 and 1.
        """
        tp, fn, _ = self._sampled(point)
        z = z_score(confidence)
        _, effect = self._design_effects(np.float64(self.sign * point.threshold), z)
        low, high = ratio_interval(tp, fn, z, effect)
        return float(low), float(high)

    def rescaled(
        self, *, negative_rate: float | None = None, prevalence: float | None = None
    ) -> "Curve":
        """Return the curve of the population whose negatives were down-sampled to these.

        Intervals still come from the sampled counts. It warns when so few negatives were sampled
        near the top that AP is likely to be too high.

        Args:
            negative_rate: The share of the negatives that was kept. A curve that has been
                corrected for that rate, as a saved state's has, is returned as it is.
            prevalence: In place of that, the share of positives in the population.
        """
        if (negative_rate is None) == (prevalence is None):
            raise InputError("Give either negative_rate or prevalence.")
        if negative_rate is not None:
            rate = as_number(negative_rate, "negative rate", 0, 1, "(]")
            if self.negative_rate == rate:
                return self
            if self.negative_rate not in (None, 1):
                cause = f"The curve is already corrected for a rate of {self.negative_rate:g}."
                raise InputError(cause, "Rescale it to a `prevalence=`, or not at all.")
            curve = self.corrected(rate)
        elif self.positives and self.negatives:
            odds = 1 / as_number(prevalence, "prevalence", 0, 1, "()") - 1
            curve = self.scaled(negatives=odds * self.positives / self.negatives)
        else:
            raise InputError("A curve needs both classes to be rescaled to a prevalence.")
        if curve.negatives > self.negatives and (drop := curve.optimism) > NOTABLE_OPTIMISM:
            warn(
                "Few negatives were sampled near the top, so the rescaled AP may be too high"
                f", by {drop:.2g} or so. Go by its interval."
            )
        return curve

    @property
    def roc_auc(self) -> float:
        """The area under the ROC curve; NaN unless there are rows of both classes."""
        return areas.roc_auc(self.steps, self._fp_above, self.negatives)

    @property
    def roc_auc_bounds(self) -> tuple[float, float]:
        """`(low, high)`, certain to hold the exact ROC AUC; equal when binning cost nothing."""
        value, steps = self.roc_auc, self.steps
        is_binned = np.isin(steps.positives.scores, self.spans.low)
        mixed = np.where(is_binned, steps.fp - self._fp_above, 0)
        reach = steps.mean(mixed / self.negatives) / 2 + ROUNDING_MARGIN if mixed.any() else 0.0
        return max(value - reach, 0.0), min(value + reach, 1.0)

    @property
    def trapezoid_pr_area(self) -> float:
        """The area under straight lines between this curve's points, as Spark reports it.

        It is not average precision, and overstates a model whose scores tie.
        """
        return areas.trapezoid_area(self.steps, self._fp_above)

    def plot(
        self,
        ax: "Axes | None" = None,
        label: str | None = None,
        *,
        chance: bool = True,
        iso_f1: bool = False,
        **style: Any,
    ) -> "Axes":
        """Draw the curve as steps with Matplotlib, and return the axes.

        Args:
            ax: The axes to draw on; by default the current ones.
            label: The text for the legend; by default the AP.
            chance: Whether to add a line at the prevalence, which is the precision of guessing.
            iso_f1: Whether to add lines of equal F1.
            **style: Keywords for `Axes.plot`.
        """
        from streampr.render.plot import draw_curve

        return draw_curve(self, ax, label, chance, iso_f1, style)

    def to_arrow(self) -> "pyarrow.Table":
        """Return a table of the points: `threshold`, `precision`, `recall`, `tp` and `fp`.

        pandas and Polars also take the curve itself, as an Arrow stream.
        """
        import pyarrow

        figures = {name: getattr(self, name) for name in ("precision", "recall", "tp", "fp")}
        return pyarrow.table({"threshold": self.thresholds} | figures)

    # The members from here on serve the rest of the package, and are not in the API reference.

    @property
    def runs(self) -> tuple[Runs, Runs]:
        return self.positive_runs, self.negative_runs

    @property
    def missed(self) -> float:
        """The positives that the model never scored, or their weight."""
        return self.point_at(-self.sign * math.inf).fn if self.has_missed else 0.0

    @property
    def is_down_sampled(self) -> bool:
        """Whether each negative that was counted stands for others that were dropped."""
        return self.negative_rate is not None and self.negative_rate < 1

    @property
    def prevalence(self) -> float:
        return self.positives / (self.positives + self.negatives or math.nan)

    @property
    def labelled_positives(self) -> float:
        """How many positives of equal weight would say as much as those that have labels."""
        return self.positives / self.row_weights[0]

    @property
    def far_ends(self) -> Floats:
        """The strictest score in each point's bin, or NaN where a point has only one score."""
        ends, signed = np.full(len(self.thresholds), np.nan), self.sign * self.thresholds
        ends[(-signed).searchsorted(-self.spans.low)] = self.sign * self.spans.high
        return ends

    @property
    def worst_bin(self) -> list[float]:
        """The lowest and the highest score of the bin that widens the bounds the most."""
        spans, below, above = self._bin_errors
        return sorted(self.sign * float(end[(below + above).argmax()]) for end in spans)

    @property
    def optimism(self) -> float:
        """How much lower AP would be with half a negative above every score."""
        cautious = self.steps._replace(fp=self.steps.fp + self.row_weights[1] / 2)
        return self.average_precision - cautious.mean(cautious.precision())

    def roc_auc_up_to(self, max_fpr: float | None) -> float:
        """Return ROC AUC or, with a false positive rate to stop at, the standardised part of it."""
        if max_fpr is None or max_fpr == 1:
            return self.roc_auc
        return areas.partial_roc_auc(self.steps, self._fp_above, self.negatives, max_fpr)

    def point_at(self, threshold: SupportsFloat, *, inclusive: bool = True) -> OperatingPoint:
        """Return the point as `at` does, for a caller that allows for a threshold inside a bin."""
        given = as_threshold(threshold)
        value = self._compared(given, inclusive)
        # A span is cut in two when its top is flagged and its bottom is not.
        low, high = self.spans
        side: Any = "left" if inclusive else "right"
        exact = bool(low.searchsorted(value, side) == high.searchsorted(value, side))
        positives = self.positive_runs.split(value, inclusive=inclusive)
        negatives = self.negative_runs.split(value, inclusive=inclusive)
        amounts = None if self.amounts is None else self.amounts.split(value, inclusive=inclusive)
        return operating_point(given, inclusive, positives, negatives, exact, amounts)

    def ranges_at(self, point: OperatingPoint) -> dict[str, Interval]:
        """Return the least and the most that precision and recall can be, in any order in a bin."""
        without, within = self.points_around(point)
        precision = point.precision, point.precision
        if not point.exact:
            # At worst, the bin's negatives are all flagged and its positives are not.
            least = without.tp / (without.tp + within.fp) if without.tp or within.fp else 1.0
            precision = least, within.tp / (within.tp + without.fp or 1)
        return {"precision": precision, "recall": (without.recall, within.recall)}

    def _refuse_if_in_doubt(self, point: OperatingPoint) -> None:
        ranges = self.ranges_at(point)
        if not any(high - low > _NOTABLE_DOUBT for low, high in ranges.values()):
            return
        spans = (f"{name} from {low:.3g} to {high:.3g}" for name, (low, high) in ranges.items())
        raise InputError(
            f"The threshold {point.threshold!r} lies inside a bin, whose rows cannot be told "
            f"apart. They allow any {' and any '.join(spans)}.",
            f"Replay the logs with `thresholds={point.threshold!r}`, which keeps that threshold "
            "exact, or with more `memory=`. A HistogramPR takes such thresholds as its cuts.",
        )

    def points_around(self, point: OperatingPoint) -> tuple[OperatingPoint, OperatingPoint]:
        """Return a point without, and with, the bin that its threshold may lie in."""
        if point.exact:
            return point, point
        value, lows = self._compared(point.threshold, point.inclusive), self.spans.low
        return point, self.point_at(self.sign * lows[lows.searchsorted(value, "right") - 1])

    def corrected(self, negative_rate: float) -> "Curve":
        return replace(self.scaled(negatives=1 / negative_rate), negative_rate=negative_rate)

    def scaled(self, positives: float = 1.0, negatives: float = 1.0) -> "Curve":
        """Return the curve with the weight of every row of a class multiplied."""
        if not math.isfinite(self.negatives * negatives + self.positives * positives):
            raise InputError("The rescaled negatives weigh more than float64 holds.")
        units = self.unit_sums and self.unit_sums.scaled(positives, negatives)
        return Curve(**self._fields | self._scaled(positives, negatives, unit_sums=units))

    def flagging_none(self) -> OperatingPoint:
        return self.point_at(self.sign * math.inf, inclusive=False)

    def edge_of(self, point: OperatingPoint) -> float:
        """Return the lowest score, as the runs hold them, that a point's threshold would flag."""
        value = self._compared(point.threshold, point.inclusive)
        return value if point.inclusive else math.nextafter(value, math.inf)

    def rows_flagged(self, point: OperatingPoint) -> float:
        """Return the mass that a threshold flags, which is known whatever labels are lacking."""
        value = np.array([self._compared(point.threshold, point.inclusive)])
        return sum(float(r.mass_above(value, inclusive=point.inclusive)[0]) for r in self.runs)

    def precision_interval_between(
        self, upper: OperatingPoint, lower: OperatingPoint, confidence: float
    ) -> Interval:
        """Return an interval for the precision of the rows that only the lower point flags."""
        tp, _, fp = (
            own._replace(mass=own.mass - above.mass, squares=own.squares - above.squares)
            for own, above in zip(self._sampled(lower), self._sampled(upper), strict=True)
        )
        z = z_score(confidence)
        effect, _ = self._design_effects(np.float64(self.edge_of(lower)), z)
        low, high = ratio_interval(tp, fp, z, effect)
        return float(low), float(high)

    def band_model(self, figure: BandFigure, edges: Floats) -> tuple[BandModel, Floats]:
        """Return how a figure follows from bands, and their lows. They are fine near `edges[0]`."""
        scores, ranks = self.steps.positives.scores[::-1], (self.steps.tp + self.steps.fp)[::-1]
        near = ranks.take(np.searchsorted(-scores, -edges[:1]), mode="clip")
        others = scores.take(ranks.searchsorted(np.outer(near, _NEARBY_RANKS)), mode="clip")
        lows = np.unique(np.concatenate([others.ravel(), edges, [-np.inf]]))[::-1]
        places, ones = np.arange(len(lows)), np.ones(len(lows))
        return BandModel(figure, [Share(ones, places, places, 0 * ones, sampled=ones)], 1.0), lows

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _repr_html_(self) -> str:
        from streampr.render.notebook import curve_html

        return curve_html(self)

    def __repr__(self) -> str:
        return (
            f"<Curve positives={self.positives:.15g} negatives={self.negatives:.15g} "
            f"average_precision={self.average_precision:.6g}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Curve, tuple(self._fields.values())

    @property
    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Curve)}

    def _scaled(self, positives: float, negatives: float, **others: Any) -> dict[str, Any]:
        factors = {"positive_runs": positives, "amounts": positives, "negative_runs": negatives}
        runs = {name: getattr(self, name) for name in factors if factors[name] != 1}
        return {name: own and own.scaled(factors[name]) for name, own in runs.items()} | others

    def _compared(self, threshold: float, inclusive: bool) -> float:
        """Return what the scores in the runs are compared with, for a threshold."""
        value = self.sign * threshold
        if self.has_missed and value == -math.inf:
            return -sys.float_info.max
        return among_float32(value, inclusive) if self.has_float32 else value

    def _flagged(self, runs: Runs) -> Floats:
        ascending = self.sign * self.thresholds[::-1]
        return _read_only(runs.mass_above(ascending, inclusive=True)[::-1].copy())

    @cached_property
    def steps(self) -> Steps:
        steps = Steps.of(self.positive_runs, self.negative_runs)
        if self.has_missed:  # As if they lay below endless negatives, where precision is 0.
            steps.fp[steps.positives.scores == -np.inf] = np.inf
        return steps

    @cached_property
    def _fp_above(self) -> Floats:
        return self.negative_runs.mass_above(self.steps.positives.scores, inclusive=False)

    @cached_property
    def row_weights(self) -> tuple[float, float]:
        """A positive's and a negative's typical weight; NaN if float64 cannot square them."""
        classes = (self.positive_runs, self.negative_runs)
        if any(runs.total and not 1e-150 < runs.typical_weight < 1e150 for runs in classes):
            return math.nan, math.nan
        positive, negative = (runs.typical_weight for runs in classes)
        return positive or negative or 1.0, negative or positive or 1.0

    def _sampled(self, point: OperatingPoint) -> tuple[Sampled, Sampled, Sampled]:
        """Return a point's true positives, false negatives and false positives."""
        if not isinstance(point, OperatingPoint):
            raise InputError("Expected an OperatingPoint.", "Get one from at() or choose().")
        threshold, inclusive = self._compared(point.threshold, point.inclusive), point.inclusive
        squares = (runs.squared.split(threshold, inclusive=inclusive) for runs in self.runs)
        return self._cells((point.tp, point.fn, point.fp, point.tn), [*chain(*squares)])

    def _cells(
        self, masses: Sequence[Any], squares: Sequence[Any]
    ) -> tuple[Sampled, Sampled, Sampled]:
        """Take the true positives, false negatives, false positives and true negatives."""
        (positive, negative), ratio = self.row_weights, self._unseen.ratio
        tp, fn, fp, tn = map(Sampled, masses, squares, (positive, positive, negative, negative))
        return tp.beside(fp, ratio), fn.beside(tn, ratio), fp.beside(tp, 1 / ratio)

    @cached_property
    def _unseen(self) -> UnseenWeights:
        return UnseenWeights.of(self.steps, self.runs, self.row_weights)

    def _design_effects(self, thresholds: Any, z: float) -> tuple[Floats | float, Floats | float]:
        """Return how many rows count as one independent row, for precision and for recall."""
        if self.unit_sums is None:
            return 1.0, 1.0
        precision, recall = self.unit_sums.of_ratios(thresholds, self.row_weights)
        return precision * self.unit_sums.widening(z), recall * self.unit_sums.widening(z)

    def candidates(self, goal: Goal) -> Candidates:
        if goal.fills_budget:
            return Candidates(
                self.thresholds, self.tp, self.fp, self.precision, self.recall, self.tp
            )
        # Any other aim is best met where recall has just risen.
        steps = self.steps
        scores = self.sign * steps.positives.scores + 0.0
        precision, recall = steps.precision(), steps.recall()
        if goal.confidence is not None:
            z, squared = z_score(goal.confidence), self.negative_runs.squared
            counted = Steps.of(*self.runs) if self.has_missed else steps
            squares = Steps.of(self.positive_runs.squared, squared)
            tp, fn, fp = self._cells(
                *(
                    (s.tp, s.fn(), s.fp, runs.total - s.fp)
                    for s, runs in ((counted, self.negative_runs), (squares, squared))
                )
            )
            effects = self._design_effects(steps.positives.scores, z)
            precision, _ = ratio_interval(tp, fp, z, effects[0])
            recall, _ = ratio_interval(tp, fn, z, effects[1])
        caught = (
            steps.tp
            if self.amounts is None
            else self.amounts.mass_above(steps.positives.scores, inclusive=True)
        )
        columns = scores, steps.tp, steps.fp, precision, recall, caught
        lowest = int(np.count_nonzero(steps.fp[:1] == np.inf))  # Above any that were missed.
        if lowest == len(scores):
            raise InputError(
                "The model scored none of the positives, so no threshold can be chosen."
            )
        return Candidates(*(column[lowest:][::-1] for column in columns))

    @cached_property
    def _bin_errors(self) -> BinErrors:
        if not len(self.spans.low):
            return BinErrors(self.spans, *self.spans)
        return bin_errors(self.spans, self.steps, self._fp_above)


def _read_only(array: Floats) -> Floats:
    array.flags.writeable = False
    return array.view()  # Unlike its owner, a view cannot be made writeable again.
