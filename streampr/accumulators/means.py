"""A figure for each of a container's members, and their mean."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.short_curves import Segments
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import listed
from streampr.inputs.keys import Key
from streampr.notes import warn


class Figure(NamedTuple):
    """The two ways to one figure. It is NaN for a curve that lacks a class that it needs."""

    name: str
    of_curve: Callable[[Curve], float]
    of_segments: Callable[[Segments], Floats]
    needs: str = "positives"


AVERAGE_PRECISION = Figure("AP", attrgetter("average_precision"), Segments.average_precision)
ROC_AUC = Figure("ROC AUC", attrgetter("roc_auc"), Segments.roc_auc, "positives or negatives")


def recall_at(k: float) -> Figure:
    return Figure(
        "in the top k", methodcaller("recall_at_k", k), partial(Segments.recall_at_k, k=k)
    )


class Figures(NamedTuple):
    figure: Figure
    keys: Sequence[Key]
    values: Floats
    positives: Floats

    def mean(self, *, weighted: bool = False) -> float:
        """Return the mean of the values that exist, and warn of a plain mean that lacks some."""
        if not weighted and (absent := np.flatnonzero(np.isnan(self.values)).tolist()):
            keys = listed(self.keys[at] for at in absent)
            message = f"Left out of the mean {self.figure.name}, for lack of {self.figure.needs}"
            warn(f"{message}: {keys}.")
        return _mean(self.values, self.positives if weighted else np.ones(len(self.values)))


def class_mean(
    curves: Sequence[Curve], values: Sequence[float], *, weighted: bool = False
) -> float:
    """Return the mean of a value for each class, over the classes that have positives."""
    positives = np.array([curve.positives for curve in curves])
    return _mean(np.array(values), positives if weighted else 1.0 * (positives > 0))


def _mean(values: Floats, shares: Any) -> float:
    used = (shares > 0) & ~np.isnan(values)
    return float(np.average(values[used], weights=shares[used])) if used.any() else math.nan
