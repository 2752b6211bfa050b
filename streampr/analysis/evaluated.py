"""The result of `evaluate`, and the columns that it is a row of.

An `EvaluationRequest` says what to measure. It makes `Evaluations`, which have the figures of all
rows, of each group or of each class as columns. An `Evaluation` is one curve's row of those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import ALL_ROWS, KeyedCurves
from streampr.analysis.calibration import Calibration, Calibrations
from streampr.analysis.confusion import MAX_CLASSES_IN_MATRIX, ConfusedPair, Confusions
from streampr.analysis.groups import GroupResults, curve_alone
from streampr.analysis.json_form import python_rows
from streampr.analysis.macro import ByClass, ClassCurves, MacroMean
from streampr.analysis.means import Mean
from streampr.analysis.measurement import CurveFigures, Measurement, Measurements
from streampr.analysis.points import MeasuredPoint, MeasuredPoints
from streampr.analysis.prevalence import NO_SHIFT, Shift
from streampr.analysis.result import GroupedResult
from streampr.analysis.result_tables import (
    Columns,
    Fields,
    KeyedTable,
    record_column,
    table_of,
)
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval
from streampr.inputs.arrays import Floats
from streampr.inputs.labels import Label


@dataclass(frozen=True)
class Evaluation(Measurement, GroupedResult["Evaluations"]):
    """The result of `evaluate`.

    With several classes, `curve` pools them all, and `average_precision` is their plain mean.
    """

    groups: "GroupResults[Evaluation] | None" = field(default=None, repr=False)
    """A mapping from each group's key to its own evaluation."""
    classes: "dict[Label, Evaluation] | None" = field(default=None, repr=False)
    """With several classes, a mapping from each class to its own evaluation."""
    calibration: Calibration | None = None
    """How well the scores serve as probabilities, if that was asked for."""
    observed_prevalence: float | None = None
    """The log's share of positives, if the figures are for another `prevalence`."""
    _accumulator: Accumulator | None = field(default=None, repr=False, compare=False)
    """The rows, which a report measures again in other groups."""
    _answers: "Evaluations" = field(kw_only=True, repr=False, compare=False)

    @property
    def weighted_average_precision(self) -> float:
        """The mean of the classes' AP, each weighed by its positives."""
        return self._answers.weighted_average_precision.item(self._index)

    @property
    def micro_average_precision(self) -> float:
        """The AP of all the classes' rows pooled."""
        return self._answers.table.average_precision.item(self._index)

    @property
    def accuracy(self) -> float | None:
        """If each row has one of several classes, the share whose class has their highest score."""
        confusions = self._answers.confusions
        return None if confusions is None else confusions.accuracy.item(self._index)

    @property
    def macro_f1(self) -> float | None:
        """The plain mean of the classes' F1, if each row's highest score is its prediction."""
        confusions = self._answers.confusions
        return None if confusions is None else confusions.macro_f1.item(self._index)

    @property
    def confusion(self) -> "Floats | list[ConfusedPair] | None":
        """A row for each true class, and a column for each class that had the highest score.

        Beyond 200 classes, it is a list of the pairs that occur. It is None for the state of a
        release that did not count them.
        """
        confusions = self._answers.confusions
        if confusions is None or not confusions.is_known[self._index]:
            return None
        if len(confusions.classes.labels) > MAX_CLASSES_IN_MATRIX:
            return confusions.pairs(self._index)
        return confusions.matrix(self._index)

    @property
    def mean_average_precision(self) -> float | None:
        """The plain mean of the AP of the groups that have positives. For queries, it is MAP."""
        groups = self.group_columns
        return None if groups is None else groups.mean_over_curves(groups.average_precision)

    @property
    def mean_average_precision_bounds(self) -> Interval | None:
        """Certain to hold the exact mean, whatever was binned."""
        groups = self.group_columns
        if groups is None:
            return None
        bounds = groups.average_precision_bounds
        return groups.mean_over_curves(bounds.low), groups.mean_over_curves(bounds.high)

    @property
    def groups_without_positives(self) -> int:
        """The number of groups that have no AP."""
        groups = self.group_columns
        return 0 if groups is None else int(np.count_nonzero(groups.table.positives == 0))

    @property
    def roc_auc(self) -> float:
        """The area under the ROC curve."""
        return self.curve.roc_auc

    @property
    def best_f1(self) -> MeasuredPoint | None:
        """The point with the best F1, if there are positives and their number is known."""
        return None if self._best_f1 is None else self._best_f1.at(0)

    @cached_property
    def pooled_columns(self) -> CurveFigures[Measurement]:
        """The figures of `curve`, in which any classes are pooled, as a table of that one curve."""
        answers = self._answers
        if answers.curves.is_all_rows:
            return answers.pooled
        this_curve = answers.curves.take(np.array([self._index]), [ALL_ROWS])
        return answers.request.measure_curves(this_curve)

    @cached_property
    def class_columns(self) -> "Evaluations | None":
        """The figures of each class in this result's rows, or None without classes."""
        answers = self._answers
        if answers.classes is not None and not answers.curves.is_all_rows:
            # This is one group's result, and the table has the classes of all groups.
            answers = answers.alone(self._index)
        return None if answers.classes is None else answers.classes.answers

    def finest_breakdown(self) -> tuple[list[str], "Evaluations | None"]:
        """Return the names of the key's columns, and the figures, of the finest breakdown.

        That is by group, by class, or by class within each group. The figures are None if the
        result has neither groups nor classes.
        """
        groups = self.group_columns
        if self.classes is None:
            return self.key_names, groups
        key_names = [*self.key_names, "class"]
        if groups is None:
            return key_names, self.class_columns
        assert groups.classes is not None
        return key_names, groups.classes.answers

    @cached_property
    def _best_f1(self) -> MeasuredPoints | None:
        """The point with the best F1, as columns of length 1."""
        # This is also False where the number of positives is unknown, and so NaN.
        has_scored_positives = self.positives > self.curve.missed
        if not has_scored_positives:
            return None
        points, _ = self.curve.table.choose(Goal())  # A goal without limits is the best F1.
        return MeasuredPoints(self.curve.table, points, self.confidence)

    def _best_f1_fields(self) -> Fields | None:
        """Return the point with the best F1 as `--json` gives it."""
        if self._best_f1 is None:
            return None
        [fields] = python_rows(table_of(self._best_f1.columns()))
        return fields

    def _facts(self) -> Fields:
        facts = self.json_fields() | {"confidence": self.confidence}
        if self.observed_prevalence is not None:
            facts["observed_prevalence"] = self.observed_prevalence
        if self.classes is None:
            facts["negative_rate"] = self.curve.negative_rate
            facts["roc_auc"] = self.curve.roc_auc
            facts["roc_auc_bounds"] = self.curve.roc_auc_bounds
            facts["trapezoid_pr_area"] = self.curve.trapezoid_pr_area
            facts["best_f1"] = self._best_f1_fields()
        if self.groups is not None:
            facts["mean_average_precision"] = self.mean_average_precision
            facts["mean_average_precision_bounds"] = self.mean_average_precision_bounds
        return facts

    def _main_table(self) -> KeyedTable:
        """Return a row for each part of the `finest_breakdown`, or else this result's one row."""
        key_names, parts = self.finest_breakdown()
        if parts is None:
            return self._answers.table_of_one_curve(self._index)
        return parts.keyed_table(key_names)


class EvaluationRequest(NamedTuple):
    """What is to be measured on each curve."""

    confidence: float
    thresholds: Sequence[float] = ()
    """Where each curve is to have a point."""
    inclusive: bool = True
    """Whether a score that equals one of the thresholds is flagged."""
    with_calibration: bool = False
    are_probabilities: bool = False
    """Whether the scores of all rows could be probabilities, as calibration needs them to be."""
    shift: Shift = NO_SHIFT
    """The change of prevalence, which is applied to the pooled curves and not to any classes."""
    with_unlabelled: bool = False
    """Whether to count the rows as a review budget does, even if the labels are a fair sample."""

    def measure_all_rows(self, pr: Accumulator, curve: Curve | None = None) -> "Evaluations":
        """Measure an accumulator as a whole. Giving its `curve` saves building that again."""
        if curve is None:
            curve = pr._curve_of_all_rows() if self.with_unlabelled else pr.curve()
        pooled = KeyedCurves.of_all_rows(pr, self.shift.of_curve(curve))
        if not pr.classes:
            return Evaluations(pooled, self)
        classes = ClassCurves.from_all_rows(pr, with_unlabelled=self.with_unlabelled)
        return Evaluations(pooled, self, MacroMean.from_classes(classes))

    def measure_groups(self, pr: GroupedPR) -> "Evaluations":
        """Measure each group of an accumulator, and any classes in it."""
        pooled = self.shift.of_curves(pr._keyed_curves(of_all_rows=self.with_unlabelled))
        if not pr.classes:
            return Evaluations(pooled, self)
        classes = ClassCurves.from_groups(pr, with_unlabelled=self.with_unlabelled)
        return Evaluations(pooled, self, MacroMean.from_classes(classes))

    def measure_curves(self, curves: KeyedCurves) -> Measurements:
        """Measure curves as they are, without a shift, classes or calibration."""
        return Measurements(curves, self.confidence, self.thresholds, self.inclusive)


class Evaluations(CurveFigures[Evaluation]):
    """The figures of `Evaluation` as columns, with an entry for each curve of a table."""

    def __init__(
        self, curves: KeyedCurves, request: EvaluationRequest, mean: Mean | None = None
    ) -> None:
        """Measure some curves. With a `MacroMean`, each of its classes is measured as well."""
        super().__init__(curves, request.confidence, request.thresholds, request.inclusive, mean)
        self.request = request

        self.classes: ByClass[Evaluations] | None = None
        self.confusions: Confusions | None = None
        """None unless each row has exactly one of several classes."""
        if isinstance(mean, MacroMean):
            classes = mean.classes
            by_class = Evaluations(classes.curves, request)
            self.classes = ByClass(labels=classes.labels, answers=by_class, places=classes.places)
            if classes.are_exclusive:
                self.confusions = Confusions(classes)

        self.calibrations: Calibrations | None = None
        if request.with_calibration:
            self.calibrations = Calibrations(self.table, request.are_probabilities, self.confidence)

    @property
    def weighted_average_precision(self) -> Floats:
        """The mean of the classes' APs by their positives or, without classes, the curve's AP."""
        if isinstance(self.mean, MacroMean):
            return self.mean.weighted_average_precision
        return self.table.average_precision

    @cached_property
    def pooled(self) -> CurveFigures[Measurement]:
        """The figures of the curves themselves, in which any classes or queries are pooled."""
        return self if self.mean is None else self.request.measure_curves(self.curves)

    def mean_over_curves(self, column: Floats) -> float:
        """Return the plain mean of a column over the curves that have positives, or else NaN."""
        values = column[self.table.positives != 0]
        if not len(values):
            return math.nan
        return math.fsum(values.tolist()) / len(values)

    def row(self, index: int) -> Evaluation:
        return Evaluation(
            **vars(self.measurement(index)),
            classes=None if self.classes is None else self.classes.results_in(index),
            calibration=None if self.calibrations is None else self.calibrations.row(index),
        )

    def alone(self, index: int) -> "Evaluations":
        mean = None if self.mean is None else self.mean.alone(index)
        return Evaluations(curve_alone(self.curves, index), self.request, mean)

    def columns(self) -> Columns:
        columns = super().columns()
        if self.calibrations is not None:
            columns["calibration"] = record_column(self.calibrations.columns())
        if self.classes is not None:
            columns["micro_average_precision"] = self.table.average_precision
            columns["weighted_average_precision"] = self.weighted_average_precision
            if self.confusions is not None:
                columns |= self.confusions.columns()
            columns["classes"] = self.classes.column()
        return columns
