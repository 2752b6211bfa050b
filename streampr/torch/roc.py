"""The ROC curve and its best points, with torchmetrics' arguments and shapes."""

from typing import Any

import numpy as np
import torch  # noqa: F401  (The examples use it.)

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Floats
from streampr.inputs.numbers import as_number
from streampr.torch.bases import (
    BinaryMetric,
    ForTask,
    MulticlassMetric,
    MultilabelMetric,
    Task,
    Thresholds,
)
from streampr.torch.pointwise import (
    BestPoint,
    BinaryCurve,
    MulticlassCurve,
    PointArrays,
    WholeCurve,
    share,
)
from streampr.torch.thresholds import ThresholdCounts


class _ROC(WholeCurve):
    _is_roc = True

    def _columns(self, points: ThresholdCounts, curve: Curve) -> PointArrays:
        thresholds, tp, fp = points
        return share(fp, curve.negatives), share(tp, curve.positives), thresholds

    def _mean_curve(self, each: list[PointArrays], curves: list[Curve]) -> PointArrays:
        rates, thresholds = (np.sort(np.concatenate([c[at] for c in each])) for at in (0, 2))
        recalls, count = np.zeros(len(rates)), 0
        for (fpr, tpr, _), curve in zip(each, curves, strict=True):
            if curve.positives and curve.negatives:
                recalls, count = recalls + np.interp(rates, np.sort(fpr), np.sort(tpr)), count + 1
        return rates, share(recalls, count), thresholds[::-1]


class _SpecificityAtSensitivity(BestPoint):
    _is_roc = True
    min_sensitivity: float

    def _rates(self, points: ThresholdCounts, curve: Curve) -> tuple[Floats, Floats, float]:
        _, tp, fp = points
        return 1 - share(fp, curve.negatives), share(tp, curve.positives), self.min_sensitivity


class _SensitivityAtSpecificity(BestPoint):
    _is_roc = True
    min_specificity: float

    def _rates(self, points: ThresholdCounts, curve: Curve) -> tuple[Floats, Floats, float]:
        _, tp, fp = points
        return share(tp, curve.positives), 1 - share(fp, curve.negatives), self.min_specificity


class BinaryROC(BinaryCurve, _ROC):
    """The false and true positive rates, from the point (0, 0), and descending thresholds.

    The arguments are those of `BinaryPrecisionRecallCurve`.

    >>> BinaryROC()(torch.tensor([0.9, 0.6]), torch.tensor([1, 0]))
    (tensor([0., 0., 1.]), tensor([0., 1., 1.]), tensor([1.0000, 0.9000, 0.6000]))
    """


class MulticlassROC(MulticlassCurve, _ROC):
    """The ROC curve of each class against the rest. See `MulticlassPrecisionRecallCurve`.

    The "macro" average is the classes' mean true positive rate at each false positive rate.
    """


class MultilabelROC(MultilabelMetric, _ROC):
    """The ROC curve of each label. See `MultilabelPrecisionRecallCurve`."""


class BinarySpecificityAtSensitivity(BinaryMetric, _SpecificityAtSensitivity):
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


class MulticlassSpecificityAtSensitivity(MulticlassMetric, _SpecificityAtSensitivity):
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


class MultilabelSpecificityAtSensitivity(MultilabelMetric, _SpecificityAtSensitivity):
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


class BinarySensitivityAtSpecificity(BinaryMetric, _SensitivityAtSpecificity):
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


class MulticlassSensitivityAtSpecificity(MulticlassMetric, _SensitivityAtSpecificity):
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


class MultilabelSensitivityAtSpecificity(MultilabelMetric, _SensitivityAtSpecificity):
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


class ROC(ForTask):
    """Builds the class for a `task`, such as `BinaryROC`."""

    _kinds = BinaryROC, MulticlassROC, MultilabelROC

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
        return cls._build(locals())


class SpecificityAtSensitivity(ForTask):
    """Builds the class for a `task`, such as `BinarySpecificityAtSensitivity`."""

    _kinds = (
        BinarySpecificityAtSensitivity,
        MulticlassSpecificityAtSensitivity,
        MultilabelSpecificityAtSensitivity,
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
        return cls._build(locals())


class SensitivityAtSpecificity(ForTask):
    """Builds the class for a `task`, such as `BinarySensitivityAtSpecificity`."""

    _kinds = (
        BinarySensitivityAtSpecificity,
        MulticlassSensitivityAtSpecificity,
        MultilabelSensitivityAtSpecificity,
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
        return cls._build(locals())
