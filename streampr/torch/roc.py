"""The ROC curve and its best points, with torchmetrics' arguments and shapes.

Sensitivity is the true positive rate, and specificity is one minus the false positive rate. Each
private base says which rates a metric has, and `pointwise.py` does the rest. The public classes
join a base to a task of `bases.py`. Users' pickles name those classes in this module.
"""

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


class _ROCBase(CurveMetric):
    _is_roc = True

    def _columns_of_points(self, points: ThresholdCounts, curve: Curve) -> CurveColumns:
        fpr = share(points.fp, curve.negatives)
        tpr = share(points.tp, curve.positives)
        return CurveColumns(first_rate=fpr, second_rate=tpr, thresholds=points.thresholds)

    def _macro_curve(
        self, columns_by_class: list[CurveColumns], curves: list[Curve]
    ) -> CurveColumns:
        """Return the classes' mean true positive rate at each false positive rate of any class.

        This is vertical averaging, with linear interpolation between a class's points. As in
        torchmetrics, the thresholds are all classes' sorted apart, and match no points.
        """
        all_fpr = sorted_together([columns.first_rate for columns in columns_by_class])
        thresholds = sorted_together([columns.thresholds for columns in columns_by_class])
        tpr_sum = np.zeros(len(all_fpr))
        class_count = 0
        for (fpr, tpr, _), curve in zip(columns_by_class, curves, strict=True):
            if curve.positives and curve.negatives:
                # A grid may be in any order. Both rates rise together, so they can be sorted apart.
                tpr_sum += np.interp(all_fpr, np.sort(fpr), np.sort(tpr))
                class_count += 1
        mean_tpr = share(tpr_sum, class_count)
        return CurveColumns(first_rate=all_fpr, second_rate=mean_tpr, thresholds=thresholds[::-1])


class _SpecificityAtSensitivityBase(BestPointMetric):
    _is_roc = True
    min_sensitivity: float

    def _rates_of_points(self, points: ThresholdCounts, curve: Curve) -> RatesToChooseBy:
        sensitivity = share(points.tp, curve.positives)
        specificity = 1 - share(points.fp, curve.negatives)
        return RatesToChooseBy(
            maximised=specificity, constrained=sensitivity, minimum=self.min_sensitivity
        )


class _SensitivityAtSpecificityBase(BestPointMetric):
    _is_roc = True
    min_specificity: float

    def _rates_of_points(self, points: ThresholdCounts, curve: Curve) -> RatesToChooseBy:
        sensitivity = share(points.tp, curve.positives)
        specificity = 1 - share(points.fp, curve.negatives)
        return RatesToChooseBy(
            maximised=sensitivity, constrained=specificity, minimum=self.min_specificity
        )


class BinaryROC(BinaryCurveMetric, _ROCBase):
    """The false and true positive rates, from the point (0, 0), and descending thresholds.

    The arguments are those of `BinaryPrecisionRecallCurve`.

    >>> BinaryROC()(torch.tensor([0.9, 0.6]), torch.tensor([1, 0]))
    (tensor([0., 0., 1.]), tensor([0., 1., 1.]), tensor([1.0000, 0.9000, 0.6000]))
    """


class MulticlassROC(MulticlassCurveMetric, _ROCBase):
    """The ROC curve of each class against the rest. See `MulticlassPrecisionRecallCurve`.

    The "macro" average is the classes' mean true positive rate at each false positive rate.
    """


class MultilabelROC(MultilabelMetric, _ROCBase):
    """The ROC curve of each label. See `MultilabelPrecisionRecallCurve`."""


class BinarySpecificityAtSensitivity(BinaryMetric, _SpecificityAtSensitivityBase):
    """The best specificity that has a given sensitivity, and its threshold; or 0 and 1e6.

    Args:
        min_sensitivity: The sensitivity, or recall, to reach.
        thresholds: This and the arguments after it are as for `BinaryPrecisionRecallCurve`.
    """

    def __init__(
        self,
        min_sensitivity: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(thresholds, ignore_index, validate_args, **kwargs)
        self.min_sensitivity = as_number(min_sensitivity, "min_sensitivity", 0, 1, "[]")


class MulticlassSpecificityAtSensitivity(MulticlassMetric, _SpecificityAtSensitivityBase):
    """`BinarySpecificityAtSensitivity` for each class against the rest."""

    def __init__(
        self,
        num_classes: int,
        min_sensitivity: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, thresholds, ignore_index, validate_args, **kwargs)
        self.min_sensitivity = as_number(min_sensitivity, "min_sensitivity", 0, 1, "[]")


class MultilabelSpecificityAtSensitivity(MultilabelMetric, _SpecificityAtSensitivityBase):
    """`BinarySpecificityAtSensitivity` for each of several labels."""

    def __init__(
        self,
        num_labels: int,
        min_sensitivity: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_labels, thresholds, ignore_index, validate_args, **kwargs)
        self.min_sensitivity = as_number(min_sensitivity, "min_sensitivity", 0, 1, "[]")


class BinarySensitivityAtSpecificity(BinaryMetric, _SensitivityAtSpecificityBase):
    """The best sensitivity that has a given specificity, and its threshold; or 0 and 1e6.

    Args:
        min_specificity: The specificity to reach.
        thresholds: This and the arguments after it are as for `BinaryPrecisionRecallCurve`.
    """

    def __init__(
        self,
        min_specificity: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(thresholds, ignore_index, validate_args, **kwargs)
        self.min_specificity = as_number(min_specificity, "min_specificity", 0, 1, "[]")


class MulticlassSensitivityAtSpecificity(MulticlassMetric, _SensitivityAtSpecificityBase):
    """`BinarySensitivityAtSpecificity` for each class against the rest."""

    def __init__(
        self,
        num_classes: int,
        min_specificity: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, thresholds, ignore_index, validate_args, **kwargs)
        self.min_specificity = as_number(min_specificity, "min_specificity", 0, 1, "[]")


class MultilabelSensitivityAtSpecificity(MultilabelMetric, _SensitivityAtSpecificityBase):
    """`BinarySensitivityAtSpecificity` for each of several labels."""

    def __init__(
        self,
        num_labels: int,
        min_specificity: float,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_labels, thresholds, ignore_index, validate_args, **kwargs)
        self.min_specificity = as_number(min_specificity, "min_specificity", 0, 1, "[]")


class ROC(TaskDispatcher):
    """Builds the class for a `task`, such as `BinaryROC`."""

    _classes = TaskClasses(
        binary=BinaryROC,
        multiclass=MulticlassROC,
        multilabel=MultilabelROC,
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


class SpecificityAtSensitivity(TaskDispatcher):
    """Builds the class for a `task`, such as `BinarySpecificityAtSensitivity`."""

    _classes = TaskClasses(
        binary=BinarySpecificityAtSensitivity,
        multiclass=MulticlassSpecificityAtSensitivity,
        multilabel=MultilabelSpecificityAtSensitivity,
    )

    def __new__(
        cls,
        task: Task,
        min_sensitivity: float,
        thresholds: Thresholds = None,
        num_classes: int | None = None,
        num_labels: int | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> Any:
        return cls._build_for_task(locals())


class SensitivityAtSpecificity(TaskDispatcher):
    """Builds the class for a `task`, such as `BinarySensitivityAtSpecificity`."""

    _classes = TaskClasses(
        binary=BinarySensitivityAtSpecificity,
        multiclass=MulticlassSensitivityAtSpecificity,
        multilabel=MultilabelSensitivityAtSpecificity,
    )

    def __new__(
        cls,
        task: Task,
        min_specificity: float,
        thresholds: Thresholds = None,
        num_classes: int | None = None,
        num_labels: int | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> Any:
        return cls._build_for_task(locals())
