"""How the binary, multiclass and multilabel metrics read their tensors and their arguments."""

import inspect
import warnings
from numbers import Integral
from typing import Any, ClassVar, Literal, NoReturn, Unpack

from torch import Tensor
from torchmetrics import Metric

from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.classes import MulticlassPR, MultilabelPR, PerClass
from streampr.accumulators.exact import ExactPR
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.labels import RuleSettings
from streampr.inputs.shapes import aligned
from streampr.torch.counting import Counter
from streampr.torch.logits import Scale
from streampr.torch.metric import AccumulatingMetric
from streampr.torch.rows import Rows, as_scores, as_tensor, as_weights

Task = Literal["binary", "multiclass", "multilabel"]
Thresholds = int | list[float] | Tensor | None

# It begins as torchmetrics' warning does, so that a filter for the one also catches the other.
_NO_POSITIVES = (
    "No positive samples found in target, recall is undefined. Setting recall, and what rests on "
    "it, to torchmetrics' values for that case."
)
_NO_NEGATIVES = (
    "No negative samples in targets, so the false positive rate is undefined, and is taken as 0."
)


class TaskMetric(AccumulatingMetric):
    _grid: Floats | None = None
    """The thresholds that a metric of points was asked for, if any."""

    def __getattr__(self, name: str) -> Any:
        if name == "thresholds":  # Not a property, since a subclass may assign to it.
            return None if self._grid is None else self._tensor(self._grid)
        return super().__getattr__(name)

    def _curves(self, pr: Counter) -> list[Curve]:
        """Return the curve of each class."""
        if isinstance(pr, PerClass):
            return [member.curve() for _, member in pr.items()]
        return [pr.curve()]

    def _warn_if_undefined(self, has_positives: object, has_negatives: object) -> None:
        if not (has_positives and has_negatives):
            warnings.warn(_NO_NEGATIVES if has_positives else _NO_POSITIVES, stacklevel=2)

    def _templates(
        self,
        template: Buffered | None,
        thresholds: Thresholds,
        ignore_index: int | None,
        **labels: Unpack[RuleSettings],
    ) -> tuple[Buffered, Buffered]:
        """Return the empty accumulator that the arguments ask for, and an exact one like it."""
        if thresholds is None:
            template = ExactPR() if template is None else template
        elif template is None:
            template = self._binned(thresholds)
        else:
            raise InputError("Give either template or thresholds.")
        template = as_template(template)
        if ignore_index is not None:
            if template._rule.ignore_label not in (None, ignore_index):
                raise InputError("ignore_index differs from the template's ignore_label.")
            template = template._empty_copy(**labels | {"ignore_label": ignore_index})
        return template, ExactPR(**vars(template._rule))

    def _binned(self, thresholds: int | list[float] | Tensor) -> Buffered:
        if isinstance(thresholds, Integral):
            return HistogramPR(int(thresholds))
        return HistogramPR(cuts=thresholds)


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
        super().__init__(*self._templates(template, thresholds, ignore_index), **kwargs)
        self.validate_args = validate_args

    def curve(self) -> Curve:
        """Return the curve over all ranks, which must all call this."""
        return self._total().curve()

    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        scores, labels = as_scores(preds), as_tensor(target, "labels")
        if scores.ndim == 1 and labels.shape == scores.shape:
            return Rows(labels, scores, as_weights(weight, scores))
        labels = aligned(labels, "labels", scores)
        return Rows(labels, scores.flatten(), as_weights(weight, scores), tuple(scores.shape))


class PerClassMetric(TaskMetric):
    _container: ClassVar[type[PerClass]]

    def curves(self) -> list[Curve]:
        """Return each class's curve over all ranks, which must all call this."""
        return self._curves(self._total())

    def _containers(
        self,
        classes: int,
        template: Buffered | None,
        thresholds: Thresholds,
        ignore_index: int | None,
        **labels: Unpack[RuleSettings],
    ) -> tuple[PerClass, PerClass]:
        template, exact = self._templates(template, thresholds, ignore_index, **labels)
        return self._container(classes, template), self._container(classes, exact)

    def _classes_last(self, scores: Tensor) -> Tensor:
        classes = len(self._exact.classes)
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
        labels = RuleSettings(pos_label=0) if ignore_index == 1 else RuleSettings()
        pr, exact = self._containers(num_classes, template, thresholds, ignore_index, **labels)
        self.__dict__["softmax"] = softmax
        super().__init__(pr, exact, **kwargs)
        self.num_classes, self.validate_args = num_classes, validate_args

    @property
    def _first_scale(self) -> Scale | None:
        return None if self.softmax is None else "logits" if self.softmax else "raw"

    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        scores = self._classes_last(as_scores(preds))
        rows = scores[..., 0]
        labels = as_tensor(target, "labels")
        if labels.squeeze().shape != rows.squeeze().shape:
            raise InputError(
                f"The labels have shape {tuple(labels.shape)}, and must have {tuple(rows.shape)}.",
                "Give the number of each row's class, not a value for each class.",
            )
        weights = as_weights(weight, rows)
        return Rows(labels.flatten(), scores.flatten(end_dim=-2), weights, tuple(rows.shape))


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
        super().__init__(pr, exact, **kwargs)
        self.num_labels, self.validate_args = num_labels, validate_args

    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        given = as_scores(preds)
        scores = self._classes_last(given)
        labels = aligned(as_tensor(target, "labels"), "labels", given).view(given.shape)
        rows = scores[..., 0]
        weights = None if weight is None else as_tensor(weight, "weights")
        if weights is not None and weights.shape == given.shape:
            weights = weights.movedim(1, -1).flatten(end_dim=-2)
        else:
            weights = as_weights(weights, rows)
        labels = labels.movedim(1, -1).flatten(end_dim=-2)
        return Rows(labels, scores.flatten(end_dim=-2), weights, tuple(rows.shape))


class ForTask(Metric):
    """A class that builds the binary, multiclass or multilabel metric, and has no instances.

    A type checker lets `__new__` return another class's instance only if it is declared as `Any`.
    """

    _kinds: ClassVar[tuple[type[TaskMetric], ...]]

    def update(self, *_: object, **__: object) -> None:
        raise NotImplementedError

    def compute(self) -> NoReturn:
        raise NotImplementedError

    @classmethod
    def _build(cls, arguments: dict[str, Any]) -> TaskMetric:
        """Build the metric for a task from the `locals()` of a constructor."""
        tasks, task = ["binary", "multiclass", "multilabel"], arguments["task"]
        if (name := str(getattr(task, "value", task)).lower()) not in tasks:
            raise InputError(f"Invalid task {shown(task)}.", f"It must be one of {listed(tasks)}.")
        kind = cls._kinds[tasks.index(name)]
        if (cls.update, cls.compute) != (ForTask.update, ForTask.compute):
            cause = f"{cls.__name__} builds a {kind.__name__}, so its own methods would never run."
            raise InputError(cause, f"Subclass {kind.__name__}.")
        names = inspect.signature(kind.__init__).parameters.keys() & arguments
        own = {key: arguments[key] for key in names}
        for count in {"num_classes", "num_labels"} & names:
            if own[count] is None:
                raise InputError(f"A {name} metric needs `{count}=`.")
        more = own.pop("kwargs")
        return kind(**own, **more)
