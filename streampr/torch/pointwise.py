"""The bases of the metrics that give thresholds: a whole curve, or its best point.

`points.py` builds the precision-recall metrics on them, and `roc.py` the ROC metrics. Those say
only which two rates a point has. The points come from `thresholds.py`, which explains `sigmoid`
and which points are reachable. A *grid* is the thresholds that the user gave as `thresholds=`.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from numbers import Integral
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torchmetrics.utilities.plot import plot_curve

from streampr.accumulators.binned import GridPR
from streampr.accumulators.buffered import Buffered
from streampr.curves.choice import ROUNDING
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_count, as_thresholds
from streampr.torch.bases import BinaryMetric, MulticlassMetric, TaskMetric, Thresholds
from streampr.torch.counting import MetricAccumulator
from streampr.torch.metric import CurveTensors, Plot
from streampr.torch.thresholds import (
    ThresholdCounts,
    leaves_unit_interval,
    logit,
    points_at_positives,
    points_on_grid,
    reachable_points,
    require_little_loss,
    with_empty_point,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Normalization = Literal["sigmoid", "softmax"] | None
_LARGEST_GRID = 10**6
"""The most thresholds that a number may ask for. Each takes several bins for each class."""
_NO_ROC_THRESHOLD = 1e6
"""The threshold that torchmetrics gives if no point of a ROC curve meets the minimum."""


class CurveColumns(NamedTuple):
    """A curve as `compute` returns it."""

    first_rate: Floats
    """The precision, or the false positive rate."""
    second_rate: Floats
    """The recall, which is the true positive rate."""
    thresholds: Array


class RatesToChooseBy(NamedTuple):
    """Each point's two rates. The best point has the most of one, and a minimum of the other."""

    maximised: Floats
    constrained: Floats
    minimum: float


class _BestPoint(NamedTuple):
    value: float
    threshold: np.floating
    position: int | None
    """Its index among the points that it was chosen from, or None if no point would do."""


class PointMetric(TaskMetric):
    """A metric whose value has thresholds."""

    _is_roc: ClassVar[bool] = False
    """Whether the points begin with one that flags nothing, and need negatives too."""

    def __init__(
        self, *arguments: Any, normalization: Normalization = "sigmoid", **kwargs: Any
    ) -> None:
        super().__init__(*arguments, **kwargs)
        self._sigmoid = normalization is not None and not isinstance(self, MulticlassMetric)
        """Whether the thresholds are reported after a sigmoid, should the scores be logits."""

    def _binned_template(self, thresholds: int | list[float] | Tensor) -> Buffered:
        """Keep the grid, and return an accumulator that is exact at its thresholds."""
        if isinstance(thresholds, Integral):
            count = as_count(thresholds, "number of thresholds", 2, _LARGEST_GRID)
            thresholds = torch.linspace(0, 1, count, device="cpu")
        grid = as_thresholds(thresholds, "threshold")
        if isinstance(thresholds, list):  # Rounded as scores are, so that 0.7 reaches 0.7.
            grid = torch.tensor(grid.tolist(), device="cpu").double().numpy()
        self.__dict__["_grid"] = grid  # The module is not yet ready for setattr.
        # Whether the scores are logits shows only later, so the grid is kept on both scales.
        return GridPR(np.concatenate([grid, logit(grid)]))

    def _warn_of_undefined_rates(self, curves: list[Curve]) -> None:
        for curve in curves:
            self._warn_if_undefined(
                lacks_positives=not curve.positives,
                lacks_negatives=self._is_roc and not curve.negatives,
            )

    def _needs_sigmoid(self, curves: list[Curve]) -> bool:
        """Say whether the thresholds of all classes are to be reported after a sigmoid."""
        return self._sigmoid and any(map(leaves_unit_interval, curves))

    def _threshold_tensor(self, values: ArrayLike) -> Tensor:
        """Return a tensor of a type that rounds none of the thresholds."""
        tensor = torch.from_numpy(np.array(values, order="C"))
        return tensor.to(self.device, torch.promote_types(self.dtype, tensor.dtype))


class CurveMetric(PointMetric):
    """A metric whose value is a whole curve, or a curve for each class."""

    average: str | None = None

    if TYPE_CHECKING:

        def compute(self) -> CurveTensors: ...

    def plot(  # type: ignore[override]
        self,
        curve: CurveTensors | None = None,
        score: Tensor | bool | None = None,
        ax: "Axes | None" = None,
    ) -> Plot:
        """Plot the curve, as torchmetrics does.

        Args:
            curve: What `compute` returned; by default the current curve.
            score: A value for the legend, or True for the AP or the ROC AUC.
            ax: The Matplotlib axes to draw on.
        """
        curve = curve or self.compute()
        if self._is_roc:
            axis_names = "False positive rate", "True positive rate"
        else:
            axis_names = "Recall", "Precision"
            curve = itemgetter(1, 0, 2)(curve)  # Swap the rates, to have recall on the x axis.
        if isinstance(score, bool):
            score = self._area_for_legend() if score else None
        return plot_curve(curve, score, ax, axis_names, name=type(self).__name__)

    def _area_for_legend(self) -> Tensor:
        """Return the ROC AUC or the AP of each curve that is drawn."""
        curves = self._curves_to_report(self._rows_of_epoch())
        areas = [curve.roc_auc if self._is_roc else curve.average_precision for curve in curves]
        return self._result_tensor(np.nanmean(areas) if self.average else areas).squeeze()

    def _value_of_rows(self, pr: MetricAccumulator, *, is_step: bool) -> CurveTensors:
        curves = self._curves_to_report(pr)
        self._warn_of_undefined_rates(curves)
        sigmoid = self._needs_sigmoid(curves)
        columns_by_class = [
            self._columns_of_points(self._points_of_curve(curve, sigmoid=sigmoid), curve)
            for curve in curves
        ]
        if self.average == "macro":
            return self._tensors_of_one(self._macro_curve(columns_by_class, curves))
        if isinstance(self, BinaryMetric) or self.average == "micro":
            return self._tensors_of_one(columns_by_class[0])
        return self._tensors_of_classes(columns_by_class)

    def _tensors_of_one(self, columns: CurveColumns) -> CurveTensors:
        return (
            self._result_tensor(columns.first_rate),
            self._result_tensor(columns.second_rate),
            self._threshold_tensor(columns.thresholds),
        )

    def _tensors_of_classes(self, columns_by_class: list[CurveColumns]) -> CurveTensors:
        """Return lists with a tensor for each class or, on a grid, rates as (class, point)."""
        first_rates, second_rates, thresholds = zip(*columns_by_class, strict=True)
        if self._grid is not None:
            return (
                self._result_tensor(first_rates),
                self._result_tensor(second_rates),
                self._threshold_tensor(thresholds[0]),  # All classes have the same.
            )
        return (
            list(map(self._result_tensor, first_rates)),
            list(map(self._result_tensor, second_rates)),
            list(map(self._threshold_tensor, thresholds)),
        )

    def _curves_to_report(self, pr: MetricAccumulator) -> list[Curve]:
        """Return each class's curve, or for the micro average one curve of all classes pooled."""
        return [pr.curve()] if self.average == "micro" else self._curves_of_classes(pr)

    def _points_of_curve(self, curve: Curve, *, sigmoid: bool) -> ThresholdCounts:
        """Return the points on the grid, or else all that are reachable, the strictest first."""
        if self._grid is not None:
            return points_on_grid(curve, self._grid, sigmoid=sigmoid)
        points = reachable_points(curve, sigmoid=sigmoid)
        if curve.positives and len(points.tp) < len(curve.tp):
            require_little_loss(curve.average_precision, points.average_precision())
        return with_empty_point(points, curve, sigmoid=sigmoid) if self._is_roc else points

    @abstractmethod
    def _columns_of_points(self, points: ThresholdCounts, curve: Curve) -> CurveColumns:
        """Return the rates at a curve's points, in torchmetrics' order."""

    @abstractmethod
    def _macro_curve(
        self, columns_by_class: list[CurveColumns], curves: list[Curve]
    ) -> CurveColumns:
        """Return the macro mean of the classes' curves, leaving out those that are undefined."""


class BinaryCurveMetric(BinaryMetric, CurveMetric):
    """The base of the binary curves, which take `normalization` by position, as in torchmetrics."""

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


class MulticlassCurveMetric(MulticlassMetric, CurveMetric):
    """The base of the multiclass curves, which alone can be averaged."""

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


class BestPointMetric(PointMetric):
    """A metric of the point that has the most of one rate, among those with enough of another."""

    if TYPE_CHECKING:

        def compute(self) -> tuple[Tensor, Tensor]: ...

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: "Axes | None" = None) -> Plot:
        """Plot the value, without its threshold, as torchmetrics does.

        Args:
            val: A value from `compute`, or a list of them; by default the current one.
            ax: The Matplotlib axes to draw on.
        """
        if val is None:
            val, _ = self.compute()
        return self._plot(val, ax)

    def _value_of_rows(self, pr: MetricAccumulator, *, is_step: bool) -> tuple[Tensor, Tensor]:
        curves = self._curves_of_classes(pr)
        self._warn_of_undefined_rates(curves)
        sigmoid = self._needs_sigmoid(curves)
        points = [self._best_point_of_curve(curve, sigmoid=sigmoid) for curve in curves]
        if isinstance(self, BinaryMetric):
            (point,) = points
            return self._result_tensor(point.value), self._threshold_tensor(point.threshold)
        values = [point.value for point in points]
        thresholds = [point.threshold for point in points]
        return self._result_tensor(values), self._threshold_tensor(thresholds)

    def _best_point_of_curve(self, curve: Curve, *, sigmoid: bool) -> _BestPoint:
        """Return the best point on the grid, or else the best that is reachable.

        Without a grid, the best point of all is at a positive's score, or flags nothing. So the
        whole curve is built only if that point is not reachable.
        """
        if self._grid is not None:
            points = points_on_grid(curve, self._grid, sigmoid=sigmoid)
            strictest_first = np.argsort(-points.thresholds)
            return self._choose_point(points.take(strictest_first), curve)

        def choose(points: ThresholdCounts) -> _BestPoint:
            if self._is_roc:
                points = with_empty_point(points, curve, sigmoid=sigmoid)
            return self._choose_point(points, curve)

        points, is_reachable = points_at_positives(curve, sigmoid=sigmoid)
        best = choose(points)
        if best.position is None:
            return best
        offset = 1 if self._is_roc else 0  # A ROC curve starts with the point that flags nothing.
        if best.position < offset or is_reachable[best.position - offset]:
            return best
        best_reachable = choose(reachable_points(curve, sigmoid=sigmoid))
        require_little_loss(best.value, best_reachable.value)
        return best_reachable

    def _choose_point(self, points: ThresholdCounts, curve: Curve) -> _BestPoint:
        """Return the best of some points, which must have the strictest first.

        Ties, and the lack of a point, are settled as torchmetrics settles them.
        """
        maximised, constrained, minimum = self._rates_of_points(points, curve)
        is_allowed = constrained >= minimum * (1 - ROUNDING)
        if self._is_roc:
            if not is_allowed.any():
                return _BestPoint(value=0.0, threshold=np.float32(_NO_ROC_THRESHOLD), position=None)
        elif not (is_allowed & (maximised > 0)).any():
            return _BestPoint(value=0.0, threshold=np.float32(math.nan), position=None)

        highest = maximised[is_allowed].max()
        is_best = is_allowed & (maximised >= highest * (1 - ROUNDING))
        # A tie goes to the strictest point. On a precision-recall curve it first goes to the points
        # that have the most of the constrained rate.
        preference = is_best if self._is_roc else np.where(is_best, constrained, 0.0)
        position = int(np.argmax(preference))
        return _BestPoint(
            value=maximised[position], threshold=points.thresholds[position], position=position
        )

    @abstractmethod
    def _rates_of_points(self, points: ThresholdCounts, curve: Curve) -> RatesToChooseBy:
        """Return the two rates of each point, and the user's minimum."""


def share(part: Floats, whole: Floats | float, undefined: float = 0.0) -> Floats:
    """Return part / whole, with `undefined` where the whole is 0."""
    shares = np.full(len(part), undefined)
    np.divide(part, whole, out=shares, where=whole > 0)
    return shares


def sorted_together(arrays: Sequence[Array]) -> Array:
    """Return the values of several arrays in one, ascending and with their repeats."""
    return np.sort(np.concatenate(arrays))
