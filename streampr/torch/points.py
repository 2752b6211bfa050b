"""The metrics that give points of the curve, with torchmetrics' arguments and shapes.

Scores are stored as they come. If any of them lies outside [0, 1] they are taken for logits, and
thresholds are reported after a sigmoid, which is where torchmetrics puts them.
"""

import math
from numbers import Integral
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics.utilities.plot import plot_curve

from streampr.accumulators.binned import GridPR
from streampr.accumulators.buffered import Buffered
from streampr.curves.choice import Candidates, Goal
from streampr.curves.curve import Curve, runs_of, sign_of, steps_of
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_count, as_thresholds
from streampr.torch.bases import (
    BinaryMetric,
    MulticlassMetric,
    MultilabelMetric,
    Task,
    TaskMetric,
    Thresholds,
    for_task,
)

Points = tuple[Floats, Floats, Floats]
"""Thresholds in ascending order, and the positives and the negatives that each flags."""
Normalization = Literal["sigmoid", "softmax"] | None


class _PointMetric(TaskMetric):
    _sigmoid = True

    def __init__(
        self, *arguments: Any, normalization: Normalization = "sigmoid", **kwargs: Any
    ) -> None:
        super().__init__(*arguments, **kwargs)
        self._sigmoid = normalization is not None and not isinstance(self, MulticlassMetric)

    def _binned(self, thresholds: Any, classes: int) -> Buffered:
        if isinstance(thresholds, Integral):
            thresholds = torch.linspace(
                0, 1, as_count(thresholds, "number of thresholds", 2, 10**6)
            )
        grid = as_thresholds(thresholds, "threshold")
        if isinstance(thresholds, list):  # Rounded as scores are, so that 0.7 reaches 0.7.
            grid = torch.tensor(grid.tolist()).double().numpy()
        self.__dict__["_grid"] = grid
        return GridPR(np.concatenate([grid, _logits(grid)]))

    def _curves_of(self, pr: Any) -> tuple[list[Curve], bool]:
        """Return the curve of each class, and whether their scores are logits."""
        curves = (
            [pr.curve()] if isinstance(self, BinaryMetric) else [m.curve() for _, m in pr.items()]
        )
        return curves, self._sigmoid and any(map(_has_logits, curves))

    def _points(self, curve: Curve, logits: bool, *, steps_suffice: bool = False) -> Points:
        if self._grid is not None:
            order = self._grid.argsort()
            cuts = (_logits(self._grid) if logits else self._grid)[order]
            tp, fp = (
                runs.mass_above(cuts, inclusive=True)[order.argsort()] for runs in runs_of(curve)
            )
            return self._grid, tp, fp
        if steps_suffice:
            steps = steps_of(curve)
            scores, tp, fp = sign_of(curve) * steps.positives.scores, steps.tp, steps.fp
        else:
            scores, tp, fp = curve.thresholds[::-1], curve.tp[::-1], curve.fp[::-1]
        return (torch.tensor(scores.astype(float)).sigmoid().numpy() if logits else scores), tp, fp


class _WholeCurve(_PointMetric):
    average: str | None = None

    def plot(self, curve: Any = None, score: Any = None, ax: Any = None) -> Any:  # type: ignore[override]
        """Plot the curve, as torchmetrics does.

        Args:
            curve: What `compute` returned; by default the current curve.
            score: A value for the legend, or True for the AP.
            ax: The Matplotlib axes to draw on.
        """
        precision, recall, thresholds = curve or self.compute()
        if score is True:
            values = [each.average_precision for each in self._curves_of(self._total())[0]]
            score = self._tensor(values).squeeze()
        score = None if score is False else score
        names = "Recall", "Precision"
        return plot_curve(
            (recall, precision, thresholds), score, ax, names, name=type(self).__name__
        )

    def _value(self, pr: Any, *, quiet: bool) -> Any:
        curves, logits = ([pr.curve()], False) if self.average == "micro" else self._curves_of(pr)
        each = [_ratios(self._points(curve, logits), curve.positives) for curve in curves]
        if self.average == "macro":
            each = [_mean_curve(each)]
        if isinstance(self, BinaryMetric) or self.average:
            return tuple(map(self._tensor, each[0]))
        precision, recall, thresholds = zip(*each, strict=True)
        if self._grid is not None:
            return self._tensor(precision), self._tensor(recall), self._tensor(self._grid)
        return tuple(list(map(self._tensor, column)) for column in (precision, recall, thresholds))


class _BestPoint(_PointMetric):
    __jit_ignored_attributes__: ClassVar[list[str]] = [
        *_PointMetric.__jit_ignored_attributes__,
        "_goal",
    ]
    _goal: Goal

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot the value, without its threshold, as torchmetrics does.

        Args:
            val: A value from `compute`, or a list of them; by default the current one.
            ax: The Matplotlib axes to draw on.
        """
        return self._plot(self.compute()[0] if val is None else val, ax)

    def _value(self, pr: Any, *, quiet: bool) -> tuple[Tensor, Tensor]:
        curves, logits = self._curves_of(pr)
        found = np.array([self._best(curve, logits) for curve in curves]).T
        values, thresholds = found[:, 0] if isinstance(self, BinaryMetric) else found
        return self._tensor(values), self._tensor(thresholds)

    def _best(self, curve: Curve, logits: bool) -> tuple[float, float]:
        """Return the figure and its threshold; or 0 and NaN, if no threshold reaches the goal."""
        thresholds, tp, fp = self._points(curve, logits, steps_suffice=True)
        (at,) = np.nonzero(tp)
        at = at[::-1] if self._grid is None else at[np.argsort(-thresholds[at])]
        at = at[np.diff((tp + fp)[at], prepend=0) > 0]  # Of equal points, the strictest.
        tp, fp = tp[at], fp[at]
        # Places stand in for the thresholds, since a sigmoid may have made some of those equal.
        points = Candidates(
            np.arange(len(at)), tp, fp, tp / (tp + fp), tp / (curve.positives or 1), tp
        )
        try:
            best = self._goal.best(points, curve.positives, False) if len(at) else None
        except InputError:
            best = None
        if best is None:
            return 0.0, math.nan
        figures = points.precision if self._goal.min_precision is None else points.recall
        return figures[int(best)], thresholds[at[int(best)]]


def _has_logits(curve: Curve) -> bool:
    below, above = curve.at(0.0), curve.at(1.0, inclusive=False)
    return not curve.lower_is_positive and bool(below.fn or below.tn or above.tp or above.fp)


def _logits(probabilities: Floats) -> Floats:
    return torch.tensor(probabilities).clamp(0, 1).logit().numpy()


def _ratios(points: Points, positives: float) -> Points:
    """Return precision and recall, which end in the point (1, 0), and the thresholds."""
    thresholds, tp, fp = points
    with np.errstate(invalid="ignore"):
        precision, recall = tp / (tp + fp), tp / positives
    return np.append(precision, 1.0), np.append(recall, 0.0), thresholds


def _mean_curve(curves: list[Points]) -> Points:
    """Return, for each precision that occurs, the classes' mean of the best recall that has it."""
    levels, thresholds = (np.sort(np.concatenate([c[at] for c in curves])) for at in (0, 2))
    recalls, count = np.zeros(len(levels)), 0
    for precision, recall, _ in curves:
        if not np.isnan(recall).any():
            first = np.fmax.accumulate(np.nan_to_num(precision)).searchsorted(levels)
            recalls, count = recalls + recall.take(first, mode="clip"), count + 1
    return levels, recalls / (count or math.nan), thresholds


class BinaryPrecisionRecallCurve(_WholeCurve, BinaryMetric):
    """Precision, recall and ascending thresholds. The first two end in the extra point (1, 0).

    Args:
        thresholds: For bounded memory: a list of thresholds, or how many to space from 0 to 1.
        ignore_index: The label of the rows to leave out.
        validate_args: Accepted as in torchmetrics. Values are checked whatever it says.
        normalization: None reports the thresholds of logits as they are, without a sigmoid.
        **kwargs: `template`, an empty accumulator to count in, and those of `torchmetrics.Metric`.

    >>> BinaryPrecisionRecallCurve()(torch.tensor([0.9, 0.6]), torch.tensor([1, 0]))
    (tensor([0.5000, 1.0000, 1.0000]), tensor([1., 1., 0.]), tensor([0.6000, 0.9000]))
    """

    def __init__(
        self,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        normalization: Normalization = "sigmoid",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            thresholds, ignore_index, validate_args, normalization=normalization, **kwargs
        )


class MulticlassPrecisionRecallCurve(_WholeCurve, MulticlassMetric):
    """The curve of each class against the rest: in lists, or with `thresholds` in matrices.

    Args:
        num_classes: The number of classes.
        thresholds: As for `BinaryPrecisionRecallCurve`, as are the arguments not named here.
        average: "micro" pools the classes in one curve. "macro" gives their mean recall at each
            precision.
        **kwargs: Also `softmax`, as for `MulticlassAveragePrecision`.
    """

    def __init__(
        self,
        num_classes: int,
        thresholds: Thresholds = None,
        average: Literal["micro", "macro"] | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        if average not in (None, "micro", "macro"):
            raise InputError(f'average must be None, "micro" or "macro", not {shown(average)}.')
        super().__init__(num_classes, thresholds, ignore_index, validate_args, **kwargs)
        self.average = average


class MultilabelPrecisionRecallCurve(_WholeCurve, MultilabelMetric):
    """The curve of each label: in lists, or with `thresholds` in matrices.

    Args:
        num_labels: The number of labels.
        thresholds: This and the arguments after it are as for `BinaryPrecisionRecallCurve`.
    """

    def __init__(
        self,
        num_labels: int,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_labels, thresholds, ignore_index, validate_args, **kwargs)


class BinaryRecallAtFixedPrecision(_BestPoint, BinaryMetric):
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
        self.min_precision, self._goal = min_precision, Goal(min_precision=min_precision)


class MulticlassRecallAtFixedPrecision(_BestPoint, MulticlassMetric):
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
        self.min_precision, self._goal = min_precision, Goal(min_precision=min_precision)


class MultilabelRecallAtFixedPrecision(_BestPoint, MultilabelMetric):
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
        self.min_precision, self._goal = min_precision, Goal(min_precision=min_precision)


class BinaryPrecisionAtFixedRecall(_BestPoint, BinaryMetric):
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
        self.min_recall, self._goal = min_recall, Goal(min_recall=min_recall)


class MulticlassPrecisionAtFixedRecall(_BestPoint, MulticlassMetric):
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
        self.min_recall, self._goal = min_recall, Goal(min_recall=min_recall)


class MultilabelPrecisionAtFixedRecall(_BestPoint, MultilabelMetric):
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
        self.min_recall, self._goal = min_recall, Goal(min_recall=min_recall)


class PrecisionRecallCurve:
    """Builds the class for a task, such as `BinaryPrecisionRecallCurve`.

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
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> Any:
        kinds = (
            BinaryPrecisionRecallCurve,
            MulticlassPrecisionRecallCurve,
            MultilabelPrecisionRecallCurve,
        )
        return for_task(kinds, locals())


class RecallAtFixedPrecision:
    """Builds the class for a task, such as `BinaryRecallAtFixedPrecision`.

    `task` is "binary", "multiclass" or "multilabel". The second needs `num_classes`, and the third
    `num_labels`. The other arguments go to the class that is built. For logits of several classes,
    give `softmax=True` to get what torchmetrics gives.
    """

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
        kinds = (
            BinaryRecallAtFixedPrecision,
            MulticlassRecallAtFixedPrecision,
            MultilabelRecallAtFixedPrecision,
        )
        return for_task(kinds, locals())


class PrecisionAtFixedRecall:
    """Builds the class for a task, such as `BinaryPrecisionAtFixedRecall`.

    `task` is "binary", "multiclass" or "multilabel". The second needs `num_classes`, and the third
    `num_labels`. The other arguments go to the class that is built. For logits of several classes,
    give `softmax=True` to get what torchmetrics gives.
    """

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
        kinds = (
            BinaryPrecisionAtFixedRecall,
            MulticlassPrecisionAtFixedRecall,
            MultilabelPrecisionAtFixedRecall,
        )
        return for_task(kinds, locals())
