"""The binary, multiclass and multilabel metrics, with torchmetrics' arguments and shapes."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from streampr.accumulators import protocol
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.classes import MulticlassPR, MultilabelPR, PerClass, class_mean
from streampr.accumulators.exact import ExactPR
from streampr.curves.curve import Curve
from streampr.inputs.batch import aligned
from streampr.inputs.errors import InputError, listed, shown
from streampr.torch.metric import AccumulatingMetric
from streampr.torch.rows import Rows, as_tensor, as_weights

Average = Literal["macro", "micro", "weighted", "none"] | None
Thresholds = int | list[float] | Tensor | None

_AVERAGES = ("macro", "micro", "weighted", "none")
_SUM_TOLERANCE = 0.02  # Probabilities that were once bfloat16 are off by up to 0.004.


class BinaryAveragePrecision(AccumulatingMetric):
    """The AP of scores of any shape. They are never transformed: logits are as good as any.

    `template` is an empty accumulator, an `ExactPR` by default. torchmetrics' `thresholds` asks
    for a `HistogramPR`, of that resolution or with those cuts. Values are always checked,
    whatever `validate_args` says. Other keywords are those of `torchmetrics.Metric`.

    >>> metric = BinaryAveragePrecision()
    >>> metric.update(torch.tensor([2.2, 0.4, -0.8]), torch.tensor([1, 0, 1]))
    >>> metric.compute()
    tensor(0.8333)
    """

    def __init__(
        self,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        template: Buffered | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*_templates(template, thresholds, ignore_index), **kwargs)

    def curve(self) -> Curve:
        """Return the curve over all ranks, which must all call this."""
        curve: Curve = self._total().curve()
        return curve

    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        scores, labels = as_tensor(preds, "scores"), as_tensor(target, "labels")
        if scores.ndim == 1 and labels.shape == scores.shape:
            return Rows(labels, scores, as_weights(weight, scores))
        return Rows(aligned(labels, "labels", scores), scores.flatten(), as_weights(weight, scores))

    def _value(self, pr: Buffered, *, quiet: bool) -> float:
        return pr.curve().average_precision


class _PerClassMetric(AccumulatingMetric):
    _container: ClassVar[type[PerClass]]

    def __init__(
        self, classes: int, average: Average, templates: tuple[Buffered, Buffered], **kwargs: Any
    ) -> None:
        if average is not None and average not in _AVERAGES:
            raise InputError(f"average must be None or {listed(_AVERAGES)}, not {shown(average)}.")
        super().__init__(*(self._container(classes, each) for each in templates), **kwargs)
        self.average = average

    def curves(self) -> list[Curve]:
        """Return each class's curve over all ranks, which must all call this."""
        return [member.curve() for _, member in self._total().items()]

    def _value(self, pr: PerClass, *, quiet: bool) -> float | list[float]:
        if self.average is None or self.average == "none":
            return [member.curve().average_precision for _, member in pr.items()]
        if quiet and self.average == "macro":  # Most single batches lack some class.
            curves = [member.curve() for _, member in pr.items()]
            return class_mean(curves, [curve.average_precision for curve in curves])
        return pr.mean_average_precision(self.average)

    def _classes_last(self, scores: Tensor) -> Tensor:
        classes = len(self._pr)  # type: ignore[arg-type]
        if scores.ndim < 2 or scores.shape[1] != classes:
            raise InputError(
                f"The scores have shape {tuple(scores.shape)}, for {classes} classes.",
                f"It must be (N, {classes}, ...).",
            )
        return scores.movedim(1, -1)


class MulticlassAveragePrecision(_PerClassMetric):
    """The AP of each class against the rest, from scores (N, C, ...) and labels (N, ...).

    A softmax changes how rows rank within a class, and so the AP. `softmax=True` applies one to
    every batch and `False` to none. If it is not set none is applied, and rows that do not sum
    to 1 give a warning. The other arguments are as for `BinaryAveragePrecision`.

    >>> metric = MulticlassAveragePrecision(2, average=None)
    >>> metric(torch.tensor([[0.6, 0.4], [0.7, 0.3], [0.1, 0.9]]), torch.tensor([0, 1, 1]))
    tensor([0.5000, 0.8333])
    """

    _container = MulticlassPR
    plot_legend_name = "Class"

    def __init__(
        self,
        num_classes: int,
        average: Average = "macro",
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        template: Buffered | None = None,
        softmax: bool | None = None,
        **kwargs: Any,
    ) -> None:
        # A template takes 1 for the positive label, and cannot ignore it, unless another is named.
        labels = {"pos_label": 0} if ignore_index == 1 else {}
        templates = _templates(template, thresholds, ignore_index, **labels)
        super().__init__(num_classes, average, templates, **kwargs)
        self.num_classes = num_classes
        self.softmax = softmax

    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        scores = self._classes_last(as_tensor(preds, "scores"))
        if self.softmax:
            dtype = torch.promote_types(scores.dtype, torch.float32)
            scores = scores.movedim(-1, 1).softmax(1, dtype).movedim(1, -1)
        rows = scores[..., 0]
        labels = as_tensor(target, "labels")
        if labels.squeeze().shape != rows.squeeze().shape:
            raise InputError(
                f"The labels have shape {tuple(labels.shape)}, and must have {tuple(rows.shape)}.",
                "Give the number of each row's class, not a value for each class.",
            )
        return Rows(labels.flatten(), scores.flatten(end_dim=-2), as_weights(weight, rows))

    def _inspect(self, rows: Rows) -> None:
        if self.softmax is not None:
            return
        off = (rows.scores.sum(1, dtype=torch.float32) - 1).abs() > _SUM_TOLERANCE
        if isinstance(ignored := protocol.traits(self._pr).rule.ignore_label, int):
            off &= rows.labels.to(off.device, torch.int64) != ignored
        if off.any():
            self.softmax = False
            warnings.warn(
                "The scores of a row do not sum to 1, and are used as they are. Give softmax=True "
                "to turn logits into probabilities, as torchmetrics does, or softmax=False.",
                stacklevel=2,
            )


class MultilabelAveragePrecision(_PerClassMetric):
    """The AP of each of several binary labels, from scores and labels of shape (N, L, ...).

    The other arguments are as for `BinaryAveragePrecision`.

    >>> metric = MultilabelAveragePrecision(2)
    >>> metric(torch.tensor([[0.6, 0.4], [0.7, 0.3]]), torch.tensor([[1, 1], [0, 1]]))
    tensor(0.7500)
    """

    _container = MultilabelPR
    plot_legend_name = "Label"

    def __init__(
        self,
        num_labels: int,
        average: Average = "macro",
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        template: Buffered | None = None,
        **kwargs: Any,
    ) -> None:
        templates = _templates(template, thresholds, ignore_index)
        super().__init__(num_labels, average, templates, **kwargs)
        self.num_labels = num_labels

    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        given = as_tensor(preds, "scores")
        scores = self._classes_last(given)
        labels = aligned(as_tensor(target, "labels"), "labels", given).view(given.shape)
        weights = as_weights(weight, scores[..., 0])
        return Rows(labels.movedim(1, -1).flatten(end_dim=-2), scores.flatten(end_dim=-2), weights)


def _templates(
    template: Buffered | None, thresholds: Thresholds, ignore_index: int | None, **labels: Any
) -> tuple[Buffered, Buffered]:
    """Return the empty accumulator that the arguments ask for, and an exact one like it."""
    if template is not None:
        if thresholds is not None:
            raise InputError("Give either template or thresholds.")
    elif isinstance(thresholds, Integral):
        template = HistogramPR(int(thresholds))
    else:
        template = ExactPR() if thresholds is None else HistogramPR(cuts=thresholds)
    template = as_template(template)
    if ignore_index is not None:
        if protocol.traits(template).rule.ignore_label not in (None, ignore_index):
            raise InputError("ignore_index differs from the template's ignore_label.")
        template = protocol.empty_like(template, ignore_label=ignore_index, **labels)
    return template, ExactPR(**vars(protocol.traits(template).rule))
