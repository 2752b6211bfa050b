"""The precision-recall curve and its best points, with torchmetrics' arguments and shapes."""

import math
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


class _PrecisionRecallCurve(WholeCurve):
    def _columns(self, points: ThresholdCounts, curve: Curve) -> PointArrays:
        thresholds, tp, fp = (column[::-1] for column in points)
        # Without positives, torchmetrics has a recall of 1 in some metrics, and NaN in the others.
        is_one = self._grid is None and not isinstance(self, MulticlassMetric)
        recall = share(tp, curve.positives, 1.0 if is_one else math.nan)
        return np.append(share(tp, tp + fp, math.nan), 1.0), np.append(recall, 0.0), thresholds

    def _mean_curve(self, each: list[PointArrays], curves: list[Curve]) -> PointArrays:
        levels, thresholds = (np.sort(np.concatenate([c[at] for c in each])) for at in (0, 2))
        recalls, count = np.zeros(len(levels)), 0
        for (precision, recall, _), curve in zip(each, curves, strict=True):
            if curve.positives:
                first = np.fmax.accumulate(np.nan_to_num(precision)).searchsorted(levels)
                recalls, count = recalls + recall.take(first, mode="clip"), count + 1
        return levels, share(recalls, count), thresholds


class _RecallAtFixedPrecision(BestPoint):
    min_precision: float

    def _rates(self, points: ThresholdCounts, curve: Curve) -> tuple[Floats, Floats, float]:
        _, tp, fp = points
        return share(tp, curve.positives), share(tp, tp + fp), self.min_precision


class _PrecisionAtFixedRecall(BestPoint):
    min_recall: float

    def _rates(self, points: ThresholdCounts, curve: Curve) -> tuple[Floats, Floats, float]:
        _, tp, fp = points
        return share(tp, tp + fp), share(tp, curve.positives), self.min_recall


class BinaryPrecisionRecallCurve(BinaryCurve, _PrecisionRecallCurve):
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


class MulticlassPrecisionRecallCurve(MulticlassCurve, _PrecisionRecallCurve):
    """The curve of each class against the rest: in lists, or with `thresholds` in matrices.

    Args:
        num_classes: The number of classes.
        thresholds: As for `BinaryPrecisionRecallCurve`, as are the arguments not named here.
        average: "micro" pools the classes in one curve. "macro" gives, for each precision, the
            classes' mean of the best recall that has it.
        **kwargs: Also `softmax`, as for `MulticlassAveragePrecision`.
    """


class MultilabelPrecisionRecallCurve(MultilabelMetric, _PrecisionRecallCurve):
    """The curve of each label: in lists, or with `thresholds` in matrices.

    Args:
        num_labels: The number of labels.
        thresholds: This and the arguments after it are as for `BinaryPrecisionRecallCurve`.
    """


class BinaryRecallAtFixedPrecision(BinaryMetric, _RecallAtFixedPrecision):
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


class MulticlassRecallAtFixedPrecision(MulticlassMetric, _RecallAtFixedPrecision):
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


class MultilabelRecallAtFixedPrecision(MultilabelMetric, _RecallAtFixedPrecision):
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


class BinaryPrecisionAtFixedRecall(BinaryMetric, _PrecisionAtFixedRecall):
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


class MulticlassPrecisionAtFixedRecall(MulticlassMetric, _PrecisionAtFixedRecall):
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


class MultilabelPrecisionAtFixedRecall(MultilabelMetric, _PrecisionAtFixedRecall):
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


class PrecisionRecallCurve(ForTask):
    """Builds the class for a `task`, such as `BinaryPrecisionRecallCurve`."""

    _kinds = (
        BinaryPrecisionRecallCurve,
        MulticlassPrecisionRecallCurve,
        MultilabelPrecisionRecallCurve,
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
        return cls._build(locals())


class RecallAtFixedPrecision(ForTask):
    """Builds the class for a `task`, such as `BinaryRecallAtFixedPrecision`."""

    _kinds = (
        BinaryRecallAtFixedPrecision,
        MulticlassRecallAtFixedPrecision,
        MultilabelRecallAtFixedPrecision,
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
        return cls._build(locals())


class PrecisionAtFixedRecall(ForTask):
    """Builds the class for a `task`, such as `BinaryPrecisionAtFixedRecall`."""

    _kinds = (
        BinaryPrecisionAtFixedRecall,
        MulticlassPrecisionAtFixedRecall,
        MultilabelPrecisionAtFixedRecall,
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
        return cls._build(locals())
