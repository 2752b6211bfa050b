"""The precision-recall curve: what every accumulator gives and every metric is computed from.

`Curve` is the public face of a `CurveTable` with one curve. It checks the user's arguments, asks
the table, and returns Python's numbers. The members that serve only the package are kept out of the
API reference by a filter in mkdocs.yml.

Stored pickles name `Curve` by this module, and give its fields by position. So a new field goes
after the others, with a default.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsFloat

import numpy as np

from streampr.curves.bounds import NO_SPANS, Spans, SpanTable
from streampr.curves.choice import Goal
from streampr.curves.days import DayTable
from streampr.curves.intervals import Interval
from streampr.curves.point import ONE_POINT, OperatingPoint, Points
from streampr.curves.resampling import BandFigure, BandModel, BandPortion
from streampr.curves.runs import Runs
from streampr.curves.steps import Steps
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable, distinct_scores
from streampr.curves.units import UnitSums, UnitTable
from streampr.curves.unlabelled import UnlabelledRows, UnlabelledTable
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import as_k, as_number, as_threshold
from streampr.notes import warn

if TYPE_CHECKING:
    import pyarrow
    from matplotlib.axes import Axes

NOTABLE_OPTIMISM = 0.02
"""Users are warned if the AP of down-sampled negatives may be too high by more than this.

A lower value would warn more often, of errors that the interval allows for anyway.
"""
_NEARBY_RANKS = np.exp(np.sinh(np.linspace(-3.5, 3.5, 17)) / 6)
"""Where `band_model` cuts its bands, as multiples of the rank of a threshold.

They run from a sixteenth to sixteen, and are closest together around 1, where a threshold that is
chosen again is most likely to fall. More bands would be finer, and slower to simulate.
"""

_CurveFields = tuple[
    Runs,
    Runs,
    Spans,
    float,
    UnitSums | None,
    Runs | None,
    bool,
    float | None,
    bool,
    DayTable | None,
]
"""The fields of a `Curve` in their order, up to `day_sums`."""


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
    """The bins that hold more than one score. An exact curve has none."""
    sign: float = 1.0
    """-1 if lower scores are positive. All the fields hold each score times this."""
    unit_sums: UnitSums | None = None
    """The coarse sums by bucket of units, if the rows have units."""
    amounts: Runs | None = None
    """The positives, with what they are worth as their mass."""
    has_float32: bool = False
    """Whether any score came as float32, whose 0.7 has to equal the threshold 0.7."""
    negative_rate: float | None = None
    """The share of the negatives that was kept, if this curve has been corrected for that."""
    has_missed: bool = False
    """Whether the rows at minus infinity were never scored, so that no threshold flags them."""
    day_sums: DayTable | None = None
    """The coarse sums by day, if intervals are to allow for the scatter between days."""
    unlabelled: UnlabelledRows | None = None
    """Only counts have these rows. `SamplingDesign` turns counts into the curve that users get."""

    @property
    def lower_is_positive(self) -> bool:
        """Whether lower scores are positive, so thresholds ascend and flag `score <= threshold`."""
        return self.sign < 0

    @property
    def is_reweighted(self) -> bool:
        """Whether it is an estimate for all rows, from labels that were not a fair sample."""
        return bool(self.table.is_estimated[0])

    @property
    def allows_for_days(self) -> bool:
        """Whether its intervals allow for the scatter between days, and not only between rows."""
        return self.day_sums is not None

    @property
    def unknown_scores(self) -> list[tuple[float, float]]:
        """The ranges of scores that have no labels. A figure that needs one of them is NaN."""
        return self.table.unknown_scores(0)

    @property
    def positives(self) -> float:
        """The number of positive rows, or their total weight."""
        return self.table.positives.item()

    @property
    def negatives(self) -> float:
        """The number of negative rows, or their total weight."""
        return self.table.negatives.item()

    @cached_property
    def thresholds(self) -> Floats:
        """The scores at which the curve has a point, descending, as float64."""
        scores, _ = distinct_scores([self.table.positive_rows, self.table.negative_rows])
        if self.has_missed:
            scores = scores[scores > -np.inf]
        # Adding zero turns -0.0 into 0.0.
        return read_only(scores[::-1].astype(np.float64) * self.sign + 0.0)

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
        return read_only(self.tp / (self.tp + self.fp))

    @cached_property
    def recall(self) -> Floats:
        """`tp / positives` at each threshold; NaN if there are no positives."""
        return read_only(self.tp / (self.positives or math.nan))

    @cached_property
    def average_precision(self) -> float:
        """The sum over the points of the rise in recall times precision; NaN with no positives.

        Costs O(p log n) for p positives among n rows, and builds none of the curve's arrays.
        """
        return self.table.average_precision.item()

    @cached_property
    def average_precision_bounds(self) -> tuple[float, float]:
        """`(low, high)`, certain to hold both the exact AP and `average_precision`.

        The two are equal when binning cost nothing. They say nothing of sampling error.
        """
        if not len(self.spans.low):
            return self.average_precision, self.average_precision
        return self.table.average_precision_bounds.at(0)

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
        points = self._points_at(threshold, inclusive)
        self.table.refuse_if_in_doubt(points)
        return points.at(0)

    def choose(
        self,
        *,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_flagged: float | None = None,
        max_fpr: float | None = None,
        fp_cost: float | None = None,
        fn_cost: float | None = None,
        beta: float | None = None,
        confidence: float | None = None,
    ) -> OperatingPoint:
        """Return the best point for a goal, or raise an error that gives the best attainable.

        With no arguments, the goal is the best F1. The four limits combine with each other, and
        with the costs or `beta`.

        Args:
            min_precision: Find the most recall that has at least this precision.
            min_recall: Find the most precision that has at least this recall.
            max_flagged: Flag at most so many rows, or so much weight. For a daily budget, multiply
                it by the number of days that the rows cover.
            max_fpr: Find the most recall that flags at most this share of the negatives.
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
        goal = Goal(
            min_precision=min_precision,
            min_recall=min_recall,
            max_flagged=max_flagged,
            max_fpr=max_fpr,
            fp_cost=fp_cost,
            fn_cost=fn_cost,
            beta=beta,
            confidence=confidence,
        )
        points, refusals = self.table.choose(goal)
        if refusals:
            raise refusals[0]
        return points.at(0)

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
        recall = self.recall_at_k(k)  # This also checks k.
        if not self.positives:
            return 0.0
        return recall * self.positives / float(k)

    def recall_at_k(self, k: float) -> float:
        """Return the share of all positives that are among the k highest scores, or NaN if none.

        Args:
            k: A number of rows, or with weights a total weight. Ties count as in `precision_at_k`.
        """
        return self.table.recall_at_k(as_k(k)).item()

    def average_precision_interval(self, confidence: float = 0.95) -> Interval:
        """Return a confidence interval for the AP of the population that the rows came from.

        It covers sampling error alone, not binning, and costs O(p log n). NaN with no positives.

        Args:
            confidence: The level of the interval, between 0 and 1.
        """
        return self.table.average_precision_interval(confidence).at(0)

    def precision_interval(self, point: OperatingPoint, confidence: float = 0.95) -> Interval:
        """Return a confidence interval for the precision of one of this curve's points.

        Args:
            point: A point from `at` or `choose`.
            confidence: The level of the interval, between 0 and 1.
        """
        return self.table.precision_intervals(_as_points(point), confidence).at(0)

    def recall_interval(self, point: OperatingPoint, confidence: float = 0.95) -> Interval:
        """Return a confidence interval for the recall of one of this curve's points.

        Args:
            point: A point from `at` or `choose`.
            confidence: The level of the interval, between 0 and 1.
        """
        return self.table.recall_intervals(_as_points(point), confidence).at(0)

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
            raise InputError(
                "A curve is rescaled either by a rate of negatives or to a prevalence.",
                "Give exactly one of `negative_rate=` and `prevalence=`.",
            )
        if negative_rate is not None:
            curve = self._rescaled_by_rate(negative_rate)
        else:
            curve = self._rescaled_to_prevalence(prevalence)
        if curve.negatives > self.negatives:
            optimism = curve.table.optimism.item()
            if optimism > NOTABLE_OPTIMISM:
                warn(
                    "Few negatives were sampled near the top, so the rescaled AP may be too high"
                    f", by {optimism:.2g} or so. Go by its interval."
                )
        return curve

    def _rescaled_by_rate(self, negative_rate: object) -> "Curve":
        """Check a rate of negatives, and correct the curve for it unless that has been done."""
        rate = as_number(negative_rate, "negative rate", 0, 1, "(]")
        if self.negative_rate == rate:
            return self
        if self.negative_rate not in (None, 1):
            cause = f"The curve is already corrected for a rate of {self.negative_rate:g}."
            raise InputError(cause, "Rescale it to a `prevalence=`, or not at all.")
        return self.corrected(rate)

    def _rescaled_to_prevalence(self, prevalence: object) -> "Curve":
        """Check a prevalence, and weigh the negatives so that the curve has it."""
        if not (self.positives and self.negatives):
            raise InputError("A curve needs both classes to be rescaled to a prevalence.")
        negatives_per_positive = 1 / as_number(prevalence, "prevalence", 0, 1, "()") - 1
        return self.scaled(negatives=negatives_per_positive * self.positives / self.negatives)

    @property
    def roc_auc(self) -> float:
        """The area under the ROC curve; NaN unless there are rows of both classes."""
        return self.table.roc_auc.item()

    @property
    def roc_auc_bounds(self) -> tuple[float, float]:
        """`(low, high)`, certain to hold the exact ROC AUC; equal when binning cost nothing."""
        return self.table.roc_auc_bounds.at(0)

    @property
    def trapezoid_pr_area(self) -> float:
        """The area under straight lines between this curve's points, as Spark reports it.

        It is not average precision, and overstates a model whose scores tie.
        """
        return self.table.trapezoid_pr_area.item()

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

        columns = {
            "threshold": self.thresholds,
            "precision": self.precision,
            "recall": self.recall,
            "tp": self.tp,
            "fp": self.fp,
        }
        return pyarrow.table(columns)

    # The members from here on serve the rest of the package, and are not in the API reference.

    @staticmethod
    def from_table(table: CurveTable, index: int) -> "Curve":
        """Return one curve of a table as a plain `Curve`, which shares the table's arrays.

        It has no unlabelled rows and no label design. `conversion.curve_of` keeps the design.
        """
        return Curve(
            positive_runs=table.positive_rows.runs_of(index),
            negative_runs=table.negative_rows.runs_of(index),
            spans=table.spans.spans_of(index),
            sign=table.sign,
            unit_sums=None if table.units is None else table.units.sums_of(index),
            amounts=None if table.amounts is None else table.amounts.runs_of(index),
            has_float32=table.has_float32.item(index),
            negative_rate=table.negative_rate,
            has_missed=table.has_missed.item(index),
            day_sums=None if table.days is None else table.days.of_curve(index),
        )

    @cached_property
    def table(self) -> CurveTable:
        """The table of this one curve, which computes all its figures."""
        return self._plain_table()

    @property
    def runs(self) -> tuple[Runs, Runs]:
        """The rows of the positives, and those of the negatives."""
        return self.positive_runs, self.negative_runs

    @property
    def steps(self) -> Steps:
        """The points at which recall rises."""
        return self.table.steps

    @property
    def missed(self) -> float:
        """The positives that the model never scored, or their weight."""
        return self.table.missed.item()

    @property
    def is_down_sampled(self) -> bool:
        """Whether each negative that was counted stands for others that were dropped."""
        return self.table.is_down_sampled

    @property
    def prevalence(self) -> float:
        return self.table.prevalence.item()

    @property
    def labelled_positives(self) -> float:
        """How many positives of equal weight would say as much as those that have labels."""
        return self.table.labelled_positives.item()

    @property
    def row_weights(self) -> tuple[float, float]:
        """A positive's and a negative's typical weight; NaN if float64 cannot square them."""
        weights = self.table.row_weights
        return weights.positive.item(), weights.negative.item()

    def roc_auc_up_to(self, max_fpr: float | None) -> float:
        """Return ROC AUC or, with a false-positive rate to stop at, the standardised part of it."""
        if max_fpr is None or max_fpr == 1:
            return self.roc_auc
        return self.table.partial_roc_auc(max_fpr).item()

    def point_at(self, threshold: SupportsFloat, *, inclusive: bool = True) -> OperatingPoint:
        """Return the point as `at` does, but never refuse a threshold that lies inside a bin."""
        return self._points_at(threshold, inclusive).at(0)

    def corrected(self, negative_rate: float) -> "Curve":
        """Return the curve of the rows that there were before the negatives were down-sampled."""
        return replace(self.scaled(negatives=1 / negative_rate), negative_rate=negative_rate)

    def scaled(self, positives: float = 1.0, negatives: float = 1.0) -> "Curve":
        """Return the curve with the weight of every row multiplied by its class's factor."""
        return Curve.from_table(self.table.scaled(positives, negatives), 0)

    def flagging_none(self) -> OperatingPoint:
        """Return the point that flags no row."""
        return self.table.flagging_none().at(0)

    def rows_flagged(self, point: OperatingPoint) -> float:
        """Return the mass that a threshold flags, which is known whatever labels are lacking."""
        return self._points_at(point.threshold, point.inclusive).flagged.item()

    def band_model(self, figure: BandFigure, edges: Floats) -> tuple[BandModel, Floats]:
        """Return how a figure follows from bands of scores, and each band's lowest stored score.

        A comparison redraws the bands' rows to simulate the figure. The bands descend. They are cut
        at all the `edges`, and finely around the first edge, if there is one.
        """
        scores = self.steps.positives.scores[::-1]
        ranks = (self.steps.tp + self.steps.fp)[::-1]
        # These two arrays have one item, or none if there are no edges.
        step_at_edge = np.searchsorted(-scores, -edges[:1])
        rank_at_edge = ranks.take(step_at_edge, mode="clip")
        nearby_steps = ranks.searchsorted(np.outer(rank_at_edge, _NEARBY_RANKS).ravel())
        nearby_scores = scores.take(nearby_steps, mode="clip")
        lows = np.unique(np.concatenate([nearby_scores, edges, [-np.inf]]))[::-1]

        # Every row has a label, so each band is a pool by itself, and has only its sampled rows.
        bands = np.arange(len(lows))
        ones = np.ones(len(lows))
        portion = BandPortion(
            rows=ones,
            pool_of_band=bands,
            pool_of_cell=bands,
            fallback=np.zeros(len(lows)),
            sampled=ones,
        )
        return BandModel(figure, [portion], negative_factor=1.0), lows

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

    def __reduce__(self) -> tuple[Callable[..., "Curve"], tuple[object, ...]]:
        """Pickle only the fields, and nothing that has been cached."""
        return Curve, self._fields

    @property
    def _fields(self) -> _CurveFields:
        """The arguments that make this curve again. Users never get one with unlabelled rows."""
        return (
            self.positive_runs,
            self.negative_runs,
            self.spans,
            self.sign,
            self.unit_sums,
            self.amounts,
            self.has_float32,
            self.negative_rate,
            self.has_missed,
            self.day_sums,
        )

    def _plain_table(self) -> CurveTable:
        """Return a new table of this one curve, without the label design of a subclass."""
        return CurveTable(
            positive_rows=RunsTable.from_runs([self.positive_runs]),
            negative_rows=RunsTable.from_runs([self.negative_runs]),
            spans=SpanTable.from_spans([self.spans]),
            has_float32=np.array([self.has_float32]),
            has_missed=np.array([self.has_missed]),
            sign=self.sign,
            units=None if self.unit_sums is None else UnitTable.from_sums([self.unit_sums]),
            days=self.day_sums,
            amounts=None if self.amounts is None else RunsTable.from_runs([self.amounts]),
            negative_rate=self.negative_rate,
            unlabelled=None
            if self.unlabelled is None
            else UnlabelledTable.from_curves([self.unlabelled]),
        )

    def _points_at(self, threshold: SupportsFloat, inclusive: bool) -> Points:
        """Check a threshold, and return its point as columns."""
        thresholds = np.array([as_threshold(threshold)])
        return self.table.points(thresholds, np.array([inclusive], bool), ONE_POINT)

    def _flagged(self, runs: Runs) -> Floats:
        """Return the mass of one class's rows that each of `thresholds` flags."""
        ascending_scores = self.sign * self.thresholds[::-1]
        mass = runs.mass_above(ascending_scores, inclusive=True)
        return read_only(mass[::-1].copy())


def read_only(array: Floats) -> Floats:
    """Make an array read-only, and return a view of it for users."""
    array.flags.writeable = False
    return array.view()  # Unlike its owner, a view cannot be made writeable again.


def _as_points(point: OperatingPoint) -> Points:
    """Check that a user's argument is a point, and return it as columns."""
    if not isinstance(point, OperatingPoint):
        raise InputError("Expected an OperatingPoint.", "Get one from at() or choose().")
    return Points.from_point(point)
