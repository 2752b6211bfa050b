"""The precision-recall curve and its best points, with torchmetrics' arguments and shapes.

Each private base says which rates a metric has, and `pointwise.py` does the rest. The public
classes join a base to a task of `bases.py`. Users' pickles name those classes in this module.
"""

import math
from typing import Any

import numpy as np
import torch  # noqa: F401  (The examples use it.)

from streampr.curves.curve import Curve
from streampr.inputs.numbers import as_number
from streampr.torch.bases import (
    BinaryMetric,
    MulticlassMetric,
    MultilabelMetric,
    Task,
    TaskClasses,
    TaskDispatcher,
    Thresholds,
)
from streampr.torch.pointwise import (
    BestPointMetric,
    BinaryCurveMetric,
    CurveColumns,
    CurveMetric,
    MulticlassCurveMetric,
    RatesToChooseBy,
    share,
    sorted_together,
)
from streampr.torch.thresholds import ThresholdCounts


class _PrecisionRecallCurveBase(CurveMetric):
    def _columns_of_points(self, points: ThresholdCounts, curve: Curve) -> CurveColumns:
        """Return the points in reverse, and then the point (1, 0), which has no threshold."""
        tp = points.tp[::-1]
        fp = points.fp[::-1]
        # Without positives, torchmetrics has a recall of 1 in some metrics, and NaN in the others.
        undefined_is_one = self._grid is None and not isinstance(self, MulticlassMetric)
        recall = share(tp, curve.positives, undefined=1.0 if undefined_is_one else math.nan)
        precision = share(tp, tp + fp, undefined=math.nan)
        return CurveColumns(
            first_rate=np.append(precision, 1.0),
            second_rate=np.append(recall, 0.0),
            thresholds=points.thresholds[::-1],
        )

    def _macro_curve(
        self, columns_by_class: list[CurveColumns], curves: list[Curve]
    ) -> CurveColumns:
        """Return, at each precision of any class, the classes' mean of the best recall that has it.

        As in torchmetrics, the thresholds are all classes' sorted apart, and match no points.
        """
        precisions = sorted_together([columns.first_rate for columns in columns_by_class])
        thresholds = sorted_together([columns.thresholds for columns in columns_by_class])
        recall_sum = np.zeros(len(precisions))
        class_count = 0
        for (precision, recall, _), curve in zip(columns_by_class, curves, strict=True):
            if not curve.positives:
                continue
            # Recall falls along the points, so the first point to have a precision is the best.
            highest_so_far = np.fmax.accumulate(np.nan_to_num(precision))
            first_to_have = highest_so_far.searchsorted(precisions)
            recall_sum += recall.take(first_to_have, mode="clip")  # A NaN is beyond the last point.
            class_count += 1
        mean_recall = share(recall_sum, class_count)
        return CurveColumns(first_rate=precisions, second_rate=mean_recall, thresholds=thresholds)


class _RecallAtFixedPrecisionBase(BestPointMetric):
    min_precision: float

    def _rates_of_points(self, points: ThresholdCounts, curve: Curve) -> RatesToChooseBy:
        recall = share(points.tp, curve.positives)
        precision = share(points.tp, points.tp + points.fp)
        return RatesToChooseBy(maximised=recall, constrained=precision, minimum=self.min_precision)


class _PrecisionAtFixedRecallBase(BestPointMetric):
    min_recall: float

    def _rates_of_points(self, points: ThresholdCounts, curve: Curve) -> RatesToChooseBy:
        recall = share(points.tp, curve.positives)
        precision = share(points.tp, points.tp + points.fp)
        return RatesToChooseBy(maximised=precision, constrained=recall, minimum=self.min_recall)


class BinaryPrecisionRecallCurve(BinaryCurveMetric, _PrecisionRecallCurveBase):
    """Precision, recall and ascending thresholds. The first two end in the extra point (1, 0).

    Args:
        thresholds: For bounded memory: a list of thresholds, or how many to space from 0 to 1.
        ignore_index: The label of the rows to leave out.
        validate_args: Accepted as in torchmetrics. Values are checked whatever it says.
        normalization: None reports the thresholds of logits as they are, without a sigmoid.
        **kwargs: As for `BinaryAveragePrecision`.

    >>> BinaryPrecisionRecallCurve()(torch.tensor([0.9, 0.6]), torch.tensor([1, 0]))
    (tensor([0.5000, 1.0000, 1.0000]), tensor([1., 1., 0.]), tensor([0.6000, 0.9000]))
    """


class MulticlassPrecisionRecallCurve(MulticlassCurveMetric, _PrecisionRecallCurveBase):
    """The curve of each class against the rest: in lists, or with `thresholds` in matrices.

    Args:
        num_classes: The number of classes.
        thresholds: As for `BinaryPrecisionRecallCurve`, as are the arguments not named here.
        average: "micro" pools the classes in one curve. "macro" gives, for each precision, the
            classes' mean of the best recall that has it.
        **kwargs: Also `softmax`, as for `MulticlassAveragePrecision`.
    """


class MultilabelPrecisionRecallCurve(MultilabelMetric, _PrecisionRecallCurveBase):
    """The curve of each label: in lists, or with `thresholds` in matrices.

    Args:
        num_labels: The number of labels.
        thresholds: This and the arguments after it are as for `BinaryPrecisionRecallCurve`.
    """


class BinaryRecallAtFixedPrecision(BinaryMetric, _RecallAtFixedPrecisionBase):
    """The best recall that has a given precision, and its threshold; 0 and NaN if there is none.

    Args:
        min_precision: The precision to reach.
        thresholds: This and the arguments after it are as for `BinaryPrecisionRecallCurve`.
    """

    def __init__(
        self,
        min_precision: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(thresholds, ignore_index, validate_args, **kwargs)
        self.min_precision = as_number(min_precision, "min_precision", 0, 1, "[]")


class MulticlassRecallAtFixedPrecision(MulticlassMetric, _RecallAtFixedPrecisionBase):
    """`BinaryRecallAtFixedPrecision` for each class against the rest."""

    def __init__(
        self,
        num_classes: int,
        min_precision: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, thresholds, ignore_index, validate_args, **kwargs)
        self.min_precision = as_number(min_precision, "min_precision", 0, 1, "[]")


class MultilabelRecallAtFixedPrecision(MultilabelMetric, _RecallAtFixedPrecisionBase):
    """`BinaryRecallAtFixedPrecision` for each of several labels."""

    def __init__(
        self,
        num_labels: int,
        min_precision: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_labels, thresholds, ignore_index, validate_args, **kwargs)
        self.min_precision = as_number(min_precision, "min_precision", 0, 1, "[]")


class BinaryPrecisionAtFixedRecall(BinaryMetric, _PrecisionAtFixedRecallBase):
    """The best precision that has a given recall, and its threshold; 0 and NaN if there is none.

    Args:
        min_recall: The recall to reach.
        thresholds: This and the arguments after it are as for `BinaryPrecisionRecallCurve`.
    """

    def __init__(
        self,
        min_recall: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(thresholds, ignore_index, validate_args, **kwargs)
        self.min_recall = as_number(min_recall, "min_recall", 0, 1, "[]")


class MulticlassPrecisionAtFixedRecall(MulticlassMetric, _PrecisionAtFixedRecallBase):
    """`BinaryPrecisionAtFixedRecall` for each class against the rest."""

    def __init__(
        self,
        num_classes: int,
        min_recall: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, thresholds, ignore_index, validate_args, **kwargs)
        self.min_recall = as_number(min_recall, "min_recall", 0, 1, "[]")


class MultilabelPrecisionAtFixedRecall(MultilabelMetric, _PrecisionAtFixedRecallBase):
    """`BinaryPrecisionAtFixedRecall` for each of several labels."""

    def __init__(
        self,
        num_labels: int,
        min_recall: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_labels, thresholds, ignore_index, validate_args, **kwargs)
        self.min_recall = as_number(min_recall, "min_recall", 0, 1, "[]")


class PrecisionRecallCurve(TaskDispatcher):
    """Builds the class for a `task`, such as `BinaryPrecisionRecallCurve`."""

    _classes = TaskClasses(
        binary=BinaryPrecisionRecallCurve,
        multiclass=MulticlassPrecisionRecallCurve,
        multilabel=MultilabelPrecisionRecallCurve,
    )

    def __new__(
        cls,
        task: Task,
        thresholds: Thresholds = None,
        num_classes: int | None = None,
        num_labels: int | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> Any:
        return cls._build_for_task(locals())


class RecallAtFixedPrecision(TaskDispatcher):
    """Builds the class for a `task`, such as `BinaryRecallAtFixedPrecision`."""

    _classes = TaskClasses(
        binary=BinaryRecallAtFixedPrecision,
        multiclass=MulticlassRecallAtFixedPrecision,
        multilabel=MultilabelRecallAtFixedPrecision,
    )

    def __new__(
        cls,
        task: Task,
        min_precision: float,
        thresholds: Thresholds = None,
        num_classes: int | None = None,
        num_labels: int | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> Any:
        return cls._build_for_task(locals())


class PrecisionAtFixedRecall(TaskDispatcher):
    """Builds the class for a `task`, such as `BinaryPrecisionAtFixedRecall`."""

    _classes = TaskClasses(
        binary=BinaryPrecisionAtFixedRecall,
        multiclass=MulticlassPrecisionAtFixedRecall,
        multilabel=MultilabelPrecisionAtFixedRecall,
    )

    def __new__(
        cls,
        task: Task,
        min_recall: float,
        thresholds: Thresholds = None,
        num_classes: int | None = None,
        num_labels: int | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> Any:
        return cls._build_for_task(locals())
