"""The metrics that are one number: AP, ROC AUC and the best F1."""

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
    ForTask,
    MulticlassMetric,
    MultilabelMetric,
    PerClassMetric,
    Task,
    TaskMetric,
    Thresholds,
)
from streampr.torch.counting import Counter

Average = Literal["macro", "micro", "weighted", "none"] | None

_AVERAGES = ("macro", "micro", "weighted", "none")


class _OneNumber(TaskMetric):
    higher_is_better = True
    _left_out: ClassVar[str]
    """What the number is called, and why a mean may leave a class out."""
    _figure: ClassVar[Figure | None] = None
    """The quick way to the values of many classes, if there is one."""

    if TYPE_CHECKING:

        def compute(self) -> Tensor: ...

    def _value(self, pr: Counter, *, is_step: bool) -> Tensor:
        curve = pr.curve()
        if math.isnan(value := self._of_curve(curve)):
            self._warn_if_undefined(curve.positives, curve.negatives)
        return self._tensor(np.nan_to_num(value))

    @abstractmethod
    def _of_curve(self, curve: Curve) -> float:
        """Return the number, or NaN if the curve lacks a class that it needs."""


class _AveragePrecision(_OneNumber):
    _left_out, _figure = "AP, for lack of positives", AVERAGE_PRECISION

    def _of_curve(self, curve: Curve) -> float:
        return curve.average_precision


class _AUROC(_OneNumber):
    _left_out, _figure = "ROC AUC, for lack of positives or negatives", ROC_AUC
    max_fpr: float | None = None

    def _of_curve(self, curve: Curve) -> float:
        return curve.roc_auc_up_to(self.max_fpr)


class _BestF1(_OneNumber):
    _left_out = "F1, for lack of positives"

    def _of_curve(self, curve: Curve) -> float:
        return curve.choose().f1 if curve.positives else math.nan


class BinaryAveragePrecision(BinaryMetric, _AveragePrecision):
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


class BinaryAUROC(BinaryMetric, _AUROC):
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


class BinaryBestF1(BinaryMetric, _BestF1):
    """The highest F1 at any threshold. `curve().choose()` has that threshold.

    The arguments are those of `BinaryAveragePrecision`.

    >>> BinaryBestF1()(torch.tensor([2.2, 0.4, -0.8]), torch.tensor([1, 0, 1]))
    tensor(0.8000)
    """


class _Averaged(PerClassMetric, _OneNumber):
    def _set_average(self, average: Average) -> None:
        if average is not None and average not in _AVERAGES:
            raise InputError(f"average must be None or {listed(_AVERAGES)}, not {shown(average)}.")
        self.average = average

    def _value(self, pr: Counter, *, is_step: bool) -> Tensor:
        if self.average == "micro":
            return super()._value(pr, is_step=is_step)
        values, positives = self._of_classes(pr)
        absent, gives_each = np.isnan(values), self.average in (None, "none")
        if gives_each or absent.all():
            for has_positives in set(positives[absent] > 0):
                self._warn_if_undefined(has_positives, has_negatives=False)
            return self._tensor(np.where(absent, self._undefined(), values) if gives_each else 0.0)
        if self.average == "macro" and absent.any() and not is_step:
            classes = listed(np.flatnonzero(absent).tolist())
            warnings.warn(f"Left out of the mean {self._left_out}: {classes}.", stacklevel=2)
        shares = positives[~absent] if self.average == "weighted" else None
        return self._tensor(np.average(values[~absent], weights=shares))

    def _of_classes(self, pr: Counter) -> tuple[Floats, Floats]:
        """Return each class's value, and its positives."""
        if self._figure is not None and isinstance(pr, PerClass):
            figures = pr._figures_by_key(self._figure)
            return figures.values, figures.positives
        curves = self._curves(pr)
        return np.array([*map(self._of_curve, curves)]), np.array([c.positives for c in curves])

    def _undefined(self) -> float:
        """Return what torchmetrics gives for a class whose value does not exist."""
        return 0.0


class _Multiclass(_Averaged, MulticlassMetric):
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


class _Multilabel(_Averaged, MultilabelMetric):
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


class MulticlassAveragePrecision(_Multiclass, _AveragePrecision):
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

    def _undefined(self) -> float:
        return math.nan if isinstance(self._empty._curve_template, ExactPR) else 0.0


class MultilabelAveragePrecision(_Multilabel, _AveragePrecision):
    """The AP of each of several binary labels, from scores and labels of shape (N, L, ...).

    Args:
        num_labels: The number of labels, L.
        average: "macro", "weighted" or "micro", or None for each label's own value.
        thresholds: This and the arguments after it are as for `BinaryAveragePrecision`.

    >>> metric = MultilabelAveragePrecision(2)
    >>> metric(torch.tensor([[0.6, 0.4], [0.7, 0.3]]), torch.tensor([[1, 1], [0, 1]]))
    tensor(0.7500)
    """


class MulticlassAUROC(_Multiclass, _AUROC):
    """The ROC AUC of each class against the rest. See `MulticlassAveragePrecision`."""


class MultilabelAUROC(_Multilabel, _AUROC):
    """The ROC AUC of each of several binary labels. See `MultilabelAveragePrecision`."""


class MulticlassBestF1(_Multiclass, _BestF1):
    """The best F1 of each class, each at its own threshold. See `MulticlassAveragePrecision`."""


class MultilabelBestF1(_Multilabel, _BestF1):
    """The best F1 of each label, each at its own threshold. See `MultilabelAveragePrecision`."""


class _ForAveragedTask(ForTask):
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
        return cls._build(locals())


class AveragePrecision(_ForAveragedTask):
    """Builds the class for a `task`, such as `BinaryAveragePrecision`.

    `task` is "binary", "multiclass" or "multilabel". The second needs `num_classes`, and the third
    `num_labels`. The other arguments go to the class that is built.
    """

    _kinds = BinaryAveragePrecision, MulticlassAveragePrecision, MultilabelAveragePrecision


class BestF1(_ForAveragedTask):
    """Builds the class for a `task`, such as `BinaryBestF1`."""

    _kinds = BinaryBestF1, MulticlassBestF1, MultilabelBestF1


class AUROC(ForTask):
    """Builds the class for a `task`, such as `BinaryAUROC`."""

    _kinds = BinaryAUROC, MulticlassAUROC, MultilabelAUROC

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
        return cls._build(locals())
