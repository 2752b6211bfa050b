"""The metrics that are one number, AP and ROC AUC, with torchmetrics' arguments and shapes."""

from typing import Any, ClassVar, Literal

import torch  # noqa: F401  (The examples use it.)
from torch import Tensor

from streampr.accumulators import protocol
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import PerClass
from streampr.accumulators.means import AVERAGE_PRECISION, ROC_AUC, Figure
from streampr.curves.curve import roc_auc_up_to
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.numbers import as_number
from streampr.torch.bases import (
    BinaryMetric,
    MulticlassMetric,
    MultilabelMetric,
    PerClassMetric,
    Task,
    Thresholds,
    for_task,
)

Average = Literal["macro", "micro", "weighted", "none"] | None

_AVERAGES = ("macro", "micro", "weighted", "none")


class BinaryAveragePrecision(BinaryMetric):
    """The AP of scores of any shape, or NaN without positives. Logits are as good as any scores.

    Args:
        thresholds: For bounded memory. A number is the resolution of a `HistogramPR`, and a list
            gives its cuts.
        ignore_index: The label of the rows to leave out.
        validate_args: Accepted as in torchmetrics. Values are checked whatever it says.
        template: An empty accumulator to count in, in place of `thresholds`.
        **kwargs: Those of `torchmetrics.Metric`.

    >>> metric = BinaryAveragePrecision()
    >>> metric.update(torch.tensor([2.2, 0.4, -0.8]), torch.tensor([1, 0, 1]))
    >>> metric.compute()
    tensor(0.8333)
    """

    higher_is_better = True

    def _value(self, pr: Buffered, *, quiet: bool) -> Tensor:
        return self._tensor(pr.curve().average_precision)


class BinaryAUROC(BinaryMetric):
    """The area under the ROC curve, or NaN unless there are rows of both classes.

    Args:
        max_fpr: The false positive rate at which to stop. The area is then standardised.
        thresholds: This and the arguments after it are as for `BinaryAveragePrecision`.
    """

    higher_is_better = True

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

    def _value(self, pr: Buffered, *, quiet: bool) -> Tensor:
        return self._tensor(roc_auc_up_to(pr.curve(), self.max_fpr))


class _Averaged(PerClassMetric):
    higher_is_better = True
    _figure: ClassVar[Figure]

    def _set_average(self, average: Average) -> None:
        if average is not None and average not in _AVERAGES:
            raise InputError(f"average must be None or {listed(_AVERAGES)}, not {shown(average)}.")
        self.average = average

    def _value(self, pr: PerClass, *, quiet: bool) -> Tensor:
        if self.average == "micro":
            return self._tensor(self._figure.of_curve(pr.curve()))
        figures = protocol.figures(pr, self._figure)
        if self.average is None or self.average == "none":
            return self._tensor(figures.values)
        return self._tensor(figures.mean(weighted=self.average == "weighted", quiet=quiet))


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


class MulticlassAveragePrecision(_Multiclass):
    """The AP of each class against the rest, from scores (N, C, ...) and labels (N, ...).

    Args:
        num_classes: The number of classes, C.
        average: "macro", "weighted" or "micro", or None for each class's own value.
        thresholds: This and the arguments after it are as for `BinaryAveragePrecision`.
        **kwargs: Also `softmax`, which changes how rows rank within a class. True applies a softmax
            to every batch, and False to none. If it is not set none is applied, and rows that do
            not sum to 1 give a warning.

    >>> metric = MulticlassAveragePrecision(2, average=None)
    >>> metric(torch.tensor([[0.6, 0.4], [0.7, 0.3], [0.1, 0.9]]), torch.tensor([0, 1, 1]))
    tensor([0.5000, 0.8333])
    """

    _figure = AVERAGE_PRECISION


class MultilabelAveragePrecision(_Multilabel):
    """The AP of each of several binary labels, from scores and labels of shape (N, L, ...).

    Args:
        num_labels: The number of labels, L.
        average: "macro", "weighted" or "micro", or None for each label's own value.
        thresholds: This and the arguments after it are as for `BinaryAveragePrecision`.

    >>> metric = MultilabelAveragePrecision(2)
    >>> metric(torch.tensor([[0.6, 0.4], [0.7, 0.3]]), torch.tensor([[1, 1], [0, 1]]))
    tensor(0.7500)
    """

    _figure = AVERAGE_PRECISION


class MulticlassAUROC(_Multiclass):
    """The ROC AUC of each class against the rest. See `MulticlassAveragePrecision`."""

    _figure = ROC_AUC


class MultilabelAUROC(_Multilabel):
    """The ROC AUC of each of several binary labels. See `MultilabelAveragePrecision`."""

    _figure = ROC_AUC


class AveragePrecision:
    """Builds the class for a task, such as `BinaryAveragePrecision`.

    `task` is "binary", "multiclass" or "multilabel". The second needs `num_classes`, and the third
    `num_labels`. The other arguments go to the class that is built. For logits of several classes,
    give `softmax=True` to get what torchmetrics gives.
    """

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
        kinds = BinaryAveragePrecision, MulticlassAveragePrecision, MultilabelAveragePrecision
        return for_task(kinds, locals())


class AUROC:
    """Builds the class for a task, such as `BinaryAUROC`.

    `task` is "binary", "multiclass" or "multilabel". The second needs `num_classes`, and the third
    `num_labels`. The other arguments go to the class that is built. For logits of several classes,
    give `softmax=True` to get what torchmetrics gives.
    """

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
        kinds = BinaryAUROC, MulticlassAUROC, MultilabelAUROC
        return for_task(kinds, locals())
