"""How the binary, multiclass and multilabel metrics read their tensors and their arguments.

Each public metric inherits from the class of its *task* here, and from a class that computes its
value. A `TaskDispatcher`, such as `AveragePrecision`, picks the metric by the argument `task`.
"""

import inspect
import warnings
from numbers import Integral
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn, Unpack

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
from streampr.torch.counting import MetricAccumulator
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


class _EmptyAccumulators(NamedTuple):
    """What a metric counts in."""

    for_epoch: Buffered
    """Of the kind that the user asked for."""
    for_step: Buffered
    """Exact, and with the same rule for labels."""


class TaskMetric(AccumulatingMetric):
    """What the metrics of all three tasks share."""

    _grid: Floats | None = None
    """The thresholds that a metric of points was asked for, if any."""

    def __getattr__(self, name: str) -> Any:
        if name == "thresholds":  # Not a property, since a subclass may assign to it.
            return None if self._grid is None else self._result_tensor(self._grid)
        return super().__getattr__(name)

    def _curves_of_classes(self, pr: MetricAccumulator) -> list[Curve]:
        """Return the curve of each class. A binary task has one."""
        if isinstance(pr, PerClass):
            return [member.curve() for _, member in pr.items()]
        return [pr.curve()]

    def _warn_if_undefined(self, *, lacks_positives: bool, lacks_negatives: bool) -> None:
        """Warn that a curve lacks rows that its value needs. Positives are named first."""
        if lacks_positives:
            warnings.warn(_NO_POSITIVES, stacklevel=2)
        elif lacks_negatives:
            warnings.warn(_NO_NEGATIVES, stacklevel=2)

    def _empty_accumulators(
        self,
        template: Buffered | None,
        thresholds: Thresholds,
        ignore_index: int | None,
        **rule_settings: Unpack[RuleSettings],
    ) -> _EmptyAccumulators:
        """Return the accumulators of one curve that a constructor's arguments ask for.

        This runs before torch's `Module.__init__`. `rule_settings` apply only with `ignore_index`.
        """
        if thresholds is not None:
            if template is not None:
                raise InputError("Give either template or thresholds.")
            template = self._binned_template(thresholds)
        elif template is None:
            template = ExactPR()
        template = as_template(template)
        if ignore_index is not None:
            if template._rule.ignore_label not in (None, ignore_index):
                cause = "ignore_index differs from the template's ignore_label."
                raise InputError(cause, "Give only one of them.")
            template = template._empty_copy(**rule_settings | {"ignore_label": ignore_index})
        return _EmptyAccumulators(for_epoch=template, for_step=ExactPR(**vars(template._rule)))

    def _binned_template(self, thresholds: int | list[float] | Tensor) -> Buffered:
        """Return the accumulator for `thresholds=`: a histogram with that resolution or cuts."""
        if isinstance(thresholds, Integral):
            return HistogramPR(int(thresholds))
        return HistogramPR(cuts=thresholds)


class BinaryMetric(TaskMetric):
    """A metric of two classes. Every element of the scores is a row, whatever their shape."""

    def __init__(
        self,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        template: Buffered | None = None,
        **kwargs: Any,
    ) -> None:
        empty = self._empty_accumulators(template, thresholds, ignore_index)
        super().__init__(empty.for_epoch, empty.for_step, **kwargs)
        self.validate_args = validate_args

    def curve(self) -> Curve:
        """Return the curve over all ranks, which must all call this."""
        return self._rows_of_epoch().curve()

    def _rows_of_batch(self, preds: object, target: object, weight: object) -> Rows:
        scores = as_scores(preds)
        labels = as_tensor(target, "labels")
        if scores.ndim == 1 and labels.shape == scores.shape:  # The usual case, kept quick.
            return Rows(labels, scores, as_weights(weight, scores))
        return Rows(
            labels=aligned(labels, "labels", scores),
            scores=scores.flatten(),
            weights=as_weights(weight, scores),
            shape=tuple(scores.shape),
        )


class PerClassMetric(TaskMetric):
    """A metric with a curve for each class. Its scores have the axes (sample, class, ...)."""

    _container: ClassVar[type[PerClass]]

    def curves(self) -> list[Curve]:
        """Return each class's curve over all ranks, which must all call this."""
        return self._curves_of_classes(self._rows_of_epoch())

    def _with_classes_last(self, scores: Tensor) -> Tensor:
        """Return the scores with the axes (sample, ..., class), or raise if they do not fit."""
        class_count = len(self._exact.classes)
        if scores.ndim < 2 or scores.shape[1] != class_count:
            raise InputError(
                f"The scores have shape {tuple(scores.shape)}, for {class_count} classes.",
                f"It must be (N, {class_count}, ...).",
            )
        return scores.movedim(1, -1)


class MulticlassMetric(PerClassMetric):
    """A metric of rows that each belong to one class. The labels have the axes (sample, ...)."""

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
        rule_settings = RuleSettings(pos_label=0) if ignore_index == 1 else RuleSettings()
        empty = self._empty_accumulators(template, thresholds, ignore_index, **rule_settings)
        for_epoch = self._container(num_classes, empty.for_epoch)
        for_step = self._container(num_classes, empty.for_step)
        # The base class's constructor reads this, before which a module is not ready for setattr.
        self.__dict__["softmax"] = softmax
        super().__init__(for_epoch, for_step, **kwargs)
        self.num_classes = num_classes
        self.validate_args = validate_args

    @property
    def _initial_scale(self) -> Scale | None:
        if self.softmax is None:
            return None
        return "logits" if self.softmax else "raw"

    def _rows_of_batch(self, preds: object, target: object, weight: object) -> Rows:
        scores = self._with_classes_last(as_scores(preds))
        one_per_row = scores[..., 0]  # Only its shape is used.
        row_shape = tuple(one_per_row.shape)
        labels = as_tensor(target, "labels")
        if labels.squeeze().shape != one_per_row.squeeze().shape:
            raise InputError(
                f"The labels have shape {tuple(labels.shape)}, and must have {row_shape}.",
                "Give the number of each row's class, not a value for each class.",
            )
        return Rows(
            labels=labels.flatten(),
            scores=scores.flatten(end_dim=-2),
            weights=as_weights(weight, one_per_row),
            shape=row_shape,
        )


class MultilabelMetric(PerClassMetric):
    """A metric of rows that have a binary label for each class, in the shape of the scores."""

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
        empty = self._empty_accumulators(template, thresholds, ignore_index)
        for_epoch = self._container(num_labels, empty.for_epoch)
        for_step = self._container(num_labels, empty.for_step)
        super().__init__(for_epoch, for_step, **kwargs)
        self.num_labels = num_labels
        self.validate_args = validate_args

    def _rows_of_batch(self, preds: object, target: object, weight: object) -> Rows:
        given_scores = as_scores(preds)
        scores = self._with_classes_last(given_scores)
        one_per_row = scores[..., 0]  # Only its shape is used.
        flat_labels = aligned(as_tensor(target, "labels"), "labels", given_scores)
        labels = flat_labels.view(given_scores.shape).movedim(1, -1)

        weights = None if weight is None else as_tensor(weight, "weights")
        if weights is not None and weights.shape == given_scores.shape:  # One for each cell.
            weights = weights.movedim(1, -1).flatten(end_dim=-2)
        else:
            weights = as_weights(weights, one_per_row)
        return Rows(
            labels=labels.flatten(end_dim=-2),
            scores=scores.flatten(end_dim=-2),
            weights=weights,
            shape=tuple(one_per_row.shape),
        )


class TaskClasses(NamedTuple):
    """One metric's class for each task. The fields are the values of the argument `task`."""

    binary: type[TaskMetric]
    multiclass: type[TaskMetric]
    multilabel: type[TaskMetric]


class TaskDispatcher(Metric):
    """A class that builds the binary, multiclass or multilabel metric, and has no instances.

    A subclass sets `_classes`, and has a `__new__` with torchmetrics' arguments. A type checker
    lets `__new__` return another class's instance only if it is declared as `Any`.
    """

    _classes: ClassVar[TaskClasses]

    def update(self, *_: object, **__: object) -> None:
        raise NotImplementedError

    def compute(self) -> NoReturn:
        raise NotImplementedError

    @classmethod
    def _build_for_task(cls, arguments: dict[str, Any]) -> TaskMetric:
        """Build the metric for a task from the `locals()` of a constructor.

        The metric gets all of `kwargs`, and those named arguments that its own constructor names.
        """
        task = _task_name(arguments["task"])
        metric_class: type[TaskMetric] = getattr(cls._classes, task)
        if cls.update != TaskDispatcher.update or cls.compute != TaskDispatcher.compute:
            name = metric_class.__name__
            cause = f"{cls.__name__} builds a {name}, so its own methods would never run."
            raise InputError(cause, f"Subclass {name}.")

        parameters = inspect.signature(metric_class.__init__).parameters
        named = {name: value for name, value in arguments.items() if name in parameters}
        kwargs = named.pop("kwargs")
        for name in ("num_classes", "num_labels"):
            if name in named and named[name] is None:
                raise InputError(f"A {task} metric needs `{name}=`.")
        return metric_class(**named, **kwargs)


def _task_name(task: object) -> str:
    """Return the name of a task that is given as text in any case, or as torchmetrics' enum."""
    name = str(getattr(task, "value", task)).lower()
    if name not in TaskClasses._fields:
        remedy = f"It must be one of {listed(TaskClasses._fields)}."
        raise InputError(f"Invalid task {shown(task)}.", remedy)
    return name
