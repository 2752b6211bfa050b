"""How the binary, multiclass and multilabel metrics read their tensors and their arguments."""

import inspect
import math
import warnings
from numbers import Integral
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from torchmetrics import Metric

from streampr.accumulators import protocol
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.classes import MulticlassPR, MultilabelPR, PerClass
from streampr.accumulators.exact import ExactPR
from streampr.curves.curve import Curve
from streampr.inputs.batch import SUM_TOLERANCE, aligned, remark_on_pairs
from streampr.inputs.errors import InputError, listed, shown
from streampr.torch.metric import AccumulatingMetric
from streampr.torch.rows import Rows, as_tensor, as_weights

Task = Literal["binary", "multiclass", "multilabel"]
Thresholds = int | list[float] | Tensor | None

_FEW_CLASSES = 32
_BINS_PER_RESOLUTION = 16
"""Roughly. With more than a few classes, they share the bins that a few would have, until
`thresholds=n` gives each about n bins, as torchmetrics does."""


class TaskMetric(AccumulatingMetric):
    _grid: Any = None
    """The thresholds that a metric of points was asked for, if any."""

    @property
    def thresholds(self) -> Tensor | None:
        """The fixed thresholds of the points. It is None if they follow the scores, as bins do."""
        return None if self._grid is None else self._tensor(self._grid)

    def _templates(
        self,
        template: Buffered | None,
        thresholds: Thresholds,
        ignore_index: int | None,
        classes: int = 1,
        **labels: Any,
    ) -> tuple[Buffered, Buffered]:
        """Return the empty accumulator that the arguments ask for, and an exact one like it."""
        if thresholds is None:
            template = ExactPR() if template is None else template
        elif template is None:
            template = self._binned(thresholds, classes)
        else:
            raise InputError("Give either template or thresholds.")
        template = as_template(template)
        if ignore_index is not None:
            if protocol.traits(template).rule.ignore_label not in (None, ignore_index):
                raise InputError("ignore_index differs from the template's ignore_label.")
            template = protocol.empty_like(template, ignore_label=ignore_index, **labels)
        return template, ExactPR(**vars(protocol.traits(template).rule))

    def _binned(self, thresholds: Any, classes: int) -> Buffered:
        if not isinstance(thresholds, Integral):
            return HistogramPR(cuts=thresholds)
        count = int(classes) if isinstance(classes, Integral) else 1
        coarser = min(max(count / _FEW_CLASSES, 1), _BINS_PER_RESOLUTION)
        return HistogramPR(math.ceil(int(thresholds) / coarser))


class BinaryMetric(TaskMetric):
    def __init__(
        self,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        template: Buffered | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*self._templates(template, thresholds, ignore_index), None, **kwargs)

    def curve(self) -> Curve:
        """Return the curve over all ranks, which must all call this."""
        curve: Curve = self._total().curve()
        return curve

    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        scores, labels = as_tensor(preds, "scores"), as_tensor(target, "labels")
        if scores.ndim == 1 and labels.shape == scores.shape:
            return Rows(labels, scores, as_weights(weight, scores))
        labels = aligned(labels, "labels", scores)
        return Rows(labels, scores.flatten(), as_weights(weight, scores), tuple(scores.shape))

    def _inspect(self, rows: Rows) -> None:
        super()._inspect(rows)
        if rows.shape[1:] == (2,) and self._is_news("pairs"):
            remark_on_pairs(rows.labels.float(), rows.scores.float())


class PerClassMetric(TaskMetric):
    _container: ClassVar[type[PerClass]]

    def curves(self) -> list[Curve]:
        """Return each class's curve over all ranks, which must all call this."""
        return [member.curve() for _, member in self._total().items()]

    def _containers(self, classes: int, *arguments: Any, **labels: Any) -> tuple[Any, Any]:
        template, exact = self._templates(*arguments, classes=classes, **labels)  # type: ignore[misc]
        return self._container(classes, template), self._container(classes, exact)

    def _classes_last(self, scores: Tensor) -> Tensor:
        classes = len(protocol.traits(self._exact).classes)
        if scores.ndim < 2 or scores.shape[1] != classes:
            raise InputError(
                f"The scores have shape {tuple(scores.shape)}, for {classes} classes.",
                f"It must be (N, {classes}, ...).",
            )
        return scores.movedim(1, -1)


class MulticlassMetric(PerClassMetric):
    _container = MulticlassPR
    plot_legend_name = "Class"

    def __init__(
        self,
        num_classes: int,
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
        pr, exact = self._containers(num_classes, template, thresholds, ignore_index, **labels)
        super().__init__(pr, exact, softmax, **kwargs)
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
        weights = as_weights(weight, rows)
        return Rows(labels.flatten(), scores.flatten(end_dim=-2), weights, tuple(rows.shape))

    def _inspect(self, rows: Rows) -> None:
        super()._inspect(rows)
        if self.softmax is not None or "logits" in self._store.remarks:
            return
        off = (rows.scores.sum(1, dtype=torch.float32) - 1).abs() > SUM_TOLERANCE
        if isinstance(self.ignore_index, int):
            off &= rows.labels.to(off.device, torch.int64) != self.ignore_index
        if off.any() and self._is_news("logits"):
            warnings.warn(
                "The scores of a row do not sum to 1, and are used as they are. Give softmax=True "
                "to turn logits into probabilities, as torchmetrics does, or softmax=False.",
                stacklevel=2,
            )


class MultilabelMetric(PerClassMetric):
    _container = MultilabelPR
    plot_legend_name = "Label"

    def __init__(
        self,
        num_labels: int,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        template: Buffered | None = None,
        **kwargs: Any,
    ) -> None:
        pr, exact = self._containers(num_labels, template, thresholds, ignore_index)
        super().__init__(pr, exact, None, **kwargs)
        self.num_labels = num_labels

    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        given = as_tensor(preds, "scores")
        scores = self._classes_last(given)
        labels = aligned(as_tensor(target, "labels"), "labels", given).view(given.shape)
        labels, rows = labels.movedim(1, -1).flatten(end_dim=-2), scores[..., 0]
        return Rows(labels, scores.flatten(end_dim=-2), as_weights(weight, rows), tuple(rows.shape))


def for_task(kinds: tuple[type[Metric], ...], arguments: dict[str, Any]) -> Any:
    """Build the binary, multiclass or multilabel kind from the `locals()` of a `task=` class."""
    tasks, task = ["binary", "multiclass", "multilabel"], arguments["task"]
    if (name := str(getattr(task, "value", task)).lower()) not in tasks:
        raise InputError(f"task must be one of {listed(tasks)}, not {shown(task)}.")
    kind = kinds[tasks.index(name)]
    own = {
        key: arguments[key]
        for key in inspect.signature(kind.__init__).parameters.keys() & arguments
    }
    for count in {"num_classes", "num_labels"} & own.keys():
        if own[count] is None:
            raise InputError(f"A {name} metric needs `{count}=`.")
    more = own.pop("kwargs")
    return kind(**own, **more)
