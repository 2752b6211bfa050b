"""The bases of the metrics that give thresholds: a whole curve, or its best point."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from numbers import Integral
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Literal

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
from streampr.torch.counting import Counter
from streampr.torch.metric import CurveTensors, Plot
from streampr.torch.thresholds import (
    ThresholdCounts,
    at_every_score,
    at_positives,
    from_nothing,
    leaves_unit_interval,
    logit,
    on_grid,
    require_little_loss,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Normalization = Literal["sigmoid", "softmax"] | None
PointArrays = tuple[Floats, Floats, Array]
"""The two rates of a curve and its thresholds, in the order that `compute` returns them."""


class PointMetric(TaskMetric):
    _is_roc: ClassVar[bool] = False
    """Whether the points begin with one that flags nothing, and need negatives too."""

    def __init__(
        self, *arguments: Any, normalization: Normalization = "sigmoid", **kwargs: Any
    ) -> None:
        super().__init__(*arguments, **kwargs)
        self._sigmoid = normalization is not None and not isinstance(self, MulticlassMetric)

    def _binned(self, thresholds: int | list[float] | Tensor) -> Buffered:
        if isinstance(thresholds, Integral):
            count = as_count(thresholds, "number of thresholds", 2, 10**6)
            thresholds = torch.linspace(0, 1, count, device="cpu")
        grid = as_thresholds(thresholds, "threshold")
        if isinstance(thresholds, list):  # Rounded as scores are, so that 0.7 reaches 0.7.
            grid = torch.tensor(grid.tolist(), device="cpu").double().numpy()
        self.__dict__["_grid"] = grid
        return GridPR(np.concatenate([grid, logit(grid)]))

    def _examined(self, curves: list[Curve]) -> bool:
        """Warn of a class that a curve lacks, and say whether thresholds need a sigmoid."""
        for curve in curves:
            self._warn_if_undefined(curve.positives, curve.negatives or not self._is_roc)
        return self._sigmoid and any(map(leaves_unit_interval, curves))

    def _threshold_tensor(self, values: ArrayLike) -> Tensor:
        """Return a tensor of a type that rounds none of the thresholds."""
        tensor = torch.from_numpy(np.array(values, order="C"))
        return tensor.to(self.device, torch.promote_types(self.dtype, tensor.dtype))


class WholeCurve(PointMetric):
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
        names = "False positive rate", "True positive rate"
        if not self._is_roc:
            curve = itemgetter(1, 0, 2)(curve)  # Recall goes along the x axis.
            names = "Recall", "Precision"
        if score is True:
            curves = self._curves_to_give(self._total())
            areas = [c.roc_auc if self._is_roc else c.average_precision for c in curves]
            score = self._tensor(np.nanmean(areas) if self.average else areas).squeeze()
        score = None if score is False else score
        return plot_curve(curve, score, ax, names, name=type(self).__name__)

    def _value(self, pr: Counter, *, is_step: bool) -> CurveTensors:
        curves = self._curves_to_give(pr)
        sigmoid = self._examined(curves)
        each = [self._columns(self._points(curve, sigmoid), curve) for curve in curves]
        if self.average == "macro":
            each = [self._mean_curve(each, curves)]
        first, second, thresholds = zip(*each, strict=True)
        if isinstance(self, BinaryMetric) or self.average:
            return (
                self._tensor(first[0]),
                self._tensor(second[0]),
                self._threshold_tensor(thresholds[0]),
            )
        if self._grid is not None:
            return self._tensor(first), self._tensor(second), self._threshold_tensor(thresholds[0])
        return (
            list(map(self._tensor, first)),
            list(map(self._tensor, second)),
            list(map(self._threshold_tensor, thresholds)),
        )

    def _curves_to_give(self, pr: Counter) -> list[Curve]:
        return [pr.curve()] if self.average == "micro" else self._curves(pr)

    def _points(self, curve: Curve, sigmoid: bool) -> ThresholdCounts:
        if self._grid is not None:
            return on_grid(curve, self._grid, sigmoid)
        points = at_every_score(curve, sigmoid)
        if curve.positives and len(points.tp) < len(curve.tp):
            require_little_loss(curve.average_precision, points.average_precision())
        return from_nothing(points, curve, sigmoid) if self._is_roc else points

    @abstractmethod
    def _columns(self, points: ThresholdCounts, curve: Curve) -> PointArrays: ...

    @abstractmethod
    def _mean_curve(self, each: list[PointArrays], curves: list[Curve]) -> PointArrays:
        """Return the macro mean of the classes' curves, leaving out those that are undefined."""


class BinaryCurve(BinaryMetric, WholeCurve):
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


class MulticlassCurve(MulticlassMetric, WholeCurve):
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


class BestPoint(PointMetric):
    """The point that has the most of one rate, among those that have enough of another."""

    if TYPE_CHECKING:

        def compute(self) -> tuple[Tensor, Tensor]: ...

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: "Axes | None" = None) -> Plot:
        """Plot the value, without its threshold, as torchmetrics does.

        Args:
            val: A value from `compute`, or a list of them; by default the current one.
            ax: The Matplotlib axes to draw on.
        """
        return self._plot(self.compute()[0] if val is None else val, ax)

    def _value(self, pr: Counter, *, is_step: bool) -> tuple[Tensor, Tensor]:
        curves = self._curves(pr)
        sigmoid = self._examined(curves)
        found = [self._best_point(curve, sigmoid) for curve in curves]
        values, thresholds = (
            found[0] if isinstance(self, BinaryMetric) else zip(*found, strict=True)
        )
        return self._tensor(values), self._threshold_tensor(thresholds)

    def _best_point(self, curve: Curve, sigmoid: bool) -> tuple[float, np.floating]:
        if self._grid is not None:
            points = on_grid(curve, self._grid, sigmoid)
            return self._choose(points.where(np.argsort(-points.thresholds)), curve)[:2]

        def choose(points: ThresholdCounts) -> tuple[float, np.floating, int]:
            more = from_nothing(points, curve, sigmoid) if self._is_roc else points
            return self._choose(more, curve)

        points, reachable = at_positives(curve, sigmoid)
        exact, threshold, at = choose(points)
        if at < self._is_roc or reachable[at - self._is_roc]:
            return exact, threshold
        value, threshold, _ = choose(at_every_score(curve, sigmoid))
        require_little_loss(exact, value)
        return value, threshold

    def _choose(self, points: ThresholdCounts, curve: Curve) -> tuple[float, np.floating, int]:
        """Return the best value, its threshold and its place, or -1 for that if there is none.

        Ties, and the lack of a point, are settled as torchmetrics settles them.
        """
        sought, limited, minimum = self._rates(points, curve)
        allowed = limited >= minimum * (1 - ROUNDING)
        if not np.any(allowed if self._is_roc else allowed & (sought > 0)):
            return 0.0, np.float32(1e6 if self._is_roc else math.nan), -1
        best = allowed & (sought >= sought[allowed].max() * (1 - ROUNDING))
        at = int(np.argmax(best if self._is_roc else best * limited))
        return sought[at], points.thresholds[at], at

    @abstractmethod
    def _rates(self, points: ThresholdCounts, curve: Curve) -> tuple[Floats, Floats, float]:
        """Return each point's rate that is sought, its rate that is limited, and that limit."""


def share(part: Floats, whole: Floats | float, undefined: float = 0.0) -> Floats:
    shares = np.full(len(part), undefined)
    np.divide(part, whole, out=shares, where=whole > 0)
    return shares
