"""The metrics that are one number: AP, ROC AUC and the best F1.

Each private base says how a curve gives its number, and `_AveragedMetric` averages the numbers of
several classes. The public classes join a base to a task of `bases.py`. Users' pickles name those
classes in this module.
"""

import math
import warnings
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch  # noqa: F401  (The examples use it.)
from torch import Tensor

from streampr.accumulators.classes import PerClass
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.means import AVERAGE_PRECISION, ROC_AUC, Figure
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.numbers import as_number
from streampr.torch.bases import (
    BinaryMetric,
    MulticlassMetric,
    MultilabelMetric,
    PerClassMetric,
    Task,
    TaskClasses,
    TaskDispatcher,
    TaskMetric,
    Thresholds,
)
from streampr.torch.counting import MetricAccumulator

Average = Literal["macro", "micro", "weighted", "none"] | None

_AVERAGES = ("macro", "micro", "weighted", "none")


class _OneNumberMetric(TaskMetric):
    """A metric whose value is one number of a curve. Where that is undefined it is 0."""

    higher_is_better = True
    _left_out_of_mean: ClassVar[str]
    """What follows "Left out of the mean" in a warning: the number's name, and the reason."""
    _figure_of_classes: ClassVar[Figure | None] = None
    """The number as a figure that is computed for all classes at once, if there is one."""

    if TYPE_CHECKING:

        def compute(self) -> Tensor: ...

    def _value_of_rows(self, pr: MetricAccumulator, *, is_step: bool) -> Tensor:
        curve = pr.curve()
        value = self._number_of_curve(curve)
        if math.isnan(value):
            self._warn_if_undefined(
                lacks_positives=not curve.positives, lacks_negatives=not curve.negatives
            )
        return self._result_tensor(np.nan_to_num(value))

    @abstractmethod
    def _number_of_curve(self, curve: Curve) -> float:
        """Return the number, or NaN if the curve lacks positives or negatives that it needs."""


class _AveragePrecisionBase(_OneNumberMetric):
    _left_out_of_mean = "AP, for lack of positives"
    _figure_of_classes = AVERAGE_PRECISION

    def _number_of_curve(self, curve: Curve) -> float:
        return curve.average_precision


class _AUROCBase(_OneNumberMetric):
    _left_out_of_mean = "ROC AUC, for lack of positives or negatives"
    _figure_of_classes = ROC_AUC
    max_fpr: float | None = None
    """Only the binary metric sets this."""

    def _number_of_curve(self, curve: Curve) -> float:
        return curve.roc_auc_up_to(self.max_fpr)


class _BestF1Base(_OneNumberMetric):
    _left_out_of_mean = "F1, for lack of positives"

    def _number_of_curve(self, curve: Curve) -> float:
        return curve.choose().f1 if curve.positives else math.nan


class BinaryAveragePrecision(BinaryMetric, _AveragePrecisionBase):
    """The AP of scores of any shape. Without positives it is 0, with a warning.

    Args:
        thresholds: For bounded memory. A number is the resolution of a `HistogramPR`, and a list
            gives its cuts.
        ignore_index: The label of the rows to leave out.
        validate_args: Accepted as in torchmetrics. Values are checked whatever it says.
        template: An empty accumulator to count in, in place of `thresholds`.
        **kwargs: Those of `torchmetrics.Metric`, and `dataset_size`: the length of the data set
            that a `DistributedSampler` shares out. Its padding is then left out.

    >>> metric = BinaryAveragePrecision()
    >>> metric.update(torch.tensor([2.2, 0.4, -0.8]), torch.tensor([1, 0, 1]))
    >>> metric.compute()
    tensor(0.8333)
    """


class BinaryAUROC(BinaryMetric, _AUROCBase):
    """The area under the ROC curve. Unless there are rows of both classes it is 0, with a warning.

    Args:
        max_fpr: The false positive rate at which to stop. The area is then standardised.
        thresholds: This and the arguments after it are as for `BinaryAveragePrecision`.
    """

    def __init__(
        self,
        max_fpr: float | None = None,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(thresholds, ignore_index, validate_args, **kwargs)
        self.max_fpr = None if max_fpr is None else as_number(max_fpr, "max_fpr", 0, 1, "(]")


class BinaryBestF1(BinaryMetric, _BestF1Base):
    """The highest F1 at any threshold. `curve().choose()` has that threshold.

    The arguments are those of `BinaryAveragePrecision`.

    >>> BinaryBestF1()(torch.tensor([2.2, 0.4, -0.8]), torch.tensor([1, 0, 1]))
    tensor(0.8000)
    """


class _AveragedMetric(PerClassMetric, _OneNumberMetric):
    """A number for each class, or their average.

    "micro" is the number of one curve of all classes pooled. "macro" is the mean of the classes'
    numbers, and "weighted" weights each by its positives. A mean leaves out undefined numbers.
    """

    def _set_average(self, average: Average) -> None:
        if average is not None and average not in _AVERAGES:
            raise InputError(f"average must be None or {listed(_AVERAGES)}, not {shown(average)}.")
        self.average = average

    def _value_of_rows(self, pr: MetricAccumulator, *, is_step: bool) -> Tensor:
        if self.average == "micro":
            return super()._value_of_rows(pr, is_step=is_step)
        values, positives = self._numbers_and_positives(pr)
        is_undefined = np.isnan(values)
        if self.average in (None, "none"):
            self._warn_of_undefined_classes(positives[is_undefined])
            return self._result_tensor(np.where(is_undefined, self._undefined_number(), values))
        if is_undefined.all():
            self._warn_of_undefined_classes(positives)
            return self._result_tensor(0.0)

        if self.average == "macro" and is_undefined.any() and not is_step:
            classes = listed(np.flatnonzero(is_undefined).tolist())
            message = f"Left out of the mean {self._left_out_of_mean}: {classes}."
            warnings.warn(message, stacklevel=2)
        weights = positives[~is_undefined] if self.average == "weighted" else None
        return self._result_tensor(np.average(values[~is_undefined], weights=weights))

    def _numbers_and_positives(self, pr: MetricAccumulator) -> tuple[Floats, Floats]:
        """Return each class's number, which may be NaN, and the mass of its positives."""
        if self._figure_of_classes is not None and isinstance(pr, PerClass):
            figures = pr._figures_by_key(self._figure_of_classes)
            return figures.values, figures.positives
        curves = self._curves_of_classes(pr)
        values = np.array([self._number_of_curve(curve) for curve in curves])
        positives = np.array([curve.positives for curve in curves])
        return values, positives

    def _warn_of_undefined_classes(self, positives: Floats) -> None:
        """Warn once of each reason for which classes have no number, given their positives.

        Such a class that does have positives must lack negatives.
        """
        has_positives = positives > 0
        if not has_positives.all():
            self._warn_if_undefined(lacks_positives=True, lacks_negatives=False)
        if has_positives.any():
            self._warn_if_undefined(lacks_positives=False, lacks_negatives=True)

    def _undefined_number(self) -> float:
        """Return what torchmetrics gives for a class whose number does not exist."""
        return 0.0


class _AveragedMulticlass(_AveragedMetric, MulticlassMetric):
    def __init__(
        self,
        num_classes: int,
        average: Average = "macro",
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, thresholds, ignore_index, validate_args, **kwargs)
        self._set_average(average)


class _AveragedMultilabel(_AveragedMetric, MultilabelMetric):
    def __init__(
        self,
        num_labels: int,
        average: Average = "macro",
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_labels, thresholds, ignore_index, validate_args, **kwargs)
        self._set_average(average)


class MulticlassAveragePrecision(_AveragedMulticlass, _AveragePrecisionBase):
    """The AP of each class against the rest, from scores (N, C, ...) and labels (N, ...).

    Args:
        num_classes: The number of classes, C.
        average: "macro", "weighted" or "micro", or None for each class's own value.
        thresholds: This and the arguments after it are as for `BinaryAveragePrecision`.
        **kwargs: Also `softmax`, which changes how rows rank within a class. True applies a softmax
            to every batch, and False to none. By default an epoch gets one if some score lies
            outside [0, 1].

    >>> metric = MulticlassAveragePrecision(2, average=None)
    >>> metric(torch.tensor([[0.6, 0.4], [0.7, 0.3], [0.1, 0.9]]), torch.tensor([0, 1, 1]))
    tensor([0.5000, 0.8333])
    """

    def _undefined_number(self) -> float:
        """Return what torchmetrics gives here, which is NaN unless the metric has `thresholds`."""
        is_exact = isinstance(self._empty._curve_template, ExactPR)
        return math.nan if is_exact else 0.0


class MultilabelAveragePrecision(_AveragedMultilabel, _AveragePrecisionBase):
    """The AP of each of several binary labels, from scores and labels of shape (N, L, ...).

    Args:
        num_labels: The number of labels, L.
        average: "macro", "weighted" or "micro", or None for each label's own value.
        thresholds: This and the arguments after it are as for `BinaryAveragePrecision`.

    >>> metric = MultilabelAveragePrecision(2)
    >>> metric(torch.tensor([[0.6, 0.4], [0.7, 0.3]]), torch.tensor([[1, 1], [0, 1]]))
    tensor(0.7500)
    """


class MulticlassAUROC(_AveragedMulticlass, _AUROCBase):
    """The ROC AUC of each class against the rest. See `MulticlassAveragePrecision`."""


class MultilabelAUROC(_AveragedMultilabel, _AUROCBase):
    """The ROC AUC of each of several binary labels. See `MultilabelAveragePrecision`."""


class MulticlassBestF1(_AveragedMulticlass, _BestF1Base):
    """The best F1 of each class, each at its own threshold. See `MulticlassAveragePrecision`."""


class MultilabelBestF1(_AveragedMultilabel, _BestF1Base):
    """The best F1 of each label, each at its own threshold. See `MultilabelAveragePrecision`."""


class _AveragedTaskDispatcher(TaskDispatcher):
    """The arguments that `AveragePrecision` and `BestF1` share."""

    def __new__(
        cls,
        task: Task,
        thresholds: Thresholds = None,
        num_classes: int | None = None,
        num_labels: int | None = None,
        average: Average = "macro",
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> Any:
        return cls._build_for_task(locals())


class AveragePrecision(_AveragedTaskDispatcher):
    """Builds the class for a `task`, such as `BinaryAveragePrecision`.

    `task` is "binary", "multiclass" or "multilabel". The second needs `num_classes`, and the third
    `num_labels`. The other arguments go to the class that is built.
    """

    _classes = TaskClasses(
        binary=BinaryAveragePrecision,
        multiclass=MulticlassAveragePrecision,
        multilabel=MultilabelAveragePrecision,
    )


class BestF1(_AveragedTaskDispatcher):
    """Builds the class for a `task`, such as `BinaryBestF1`."""

    _classes = TaskClasses(
        binary=BinaryBestF1,
        multiclass=MulticlassBestF1,
        multilabel=MultilabelBestF1,
    )


class AUROC(TaskDispatcher):
    """Builds the class for a `task`, such as `BinaryAUROC`."""

    _classes = TaskClasses(
        binary=BinaryAUROC,
        multiclass=MulticlassAUROC,
        multilabel=MultilabelAUROC,
    )

    def __new__(
        cls,
        task: Task,
        thresholds: Thresholds = None,
        num_classes: int | None = None,
        num_labels: int | None = None,
        average: Average = "macro",
        max_fpr: float | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> Any:
        return cls._build_for_task(locals())
