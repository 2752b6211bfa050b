"""A figure for each of a container's members, and their mean."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter, methodcaller
from typing import NamedTuple

import numpy as np

from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import listed
from streampr.inputs.keys import Key, in_order
from streampr.notes import warn


class Figure(NamedTuple):
    """A column of a table of curves. It is NaN for a curve that lacks a class that it needs."""

    name: str
    """What follows "the mean" in a warning."""
    of_table: Callable[[CurveTable], Floats]
    needs: str = "positives"
    """What a curve lacks if its figure is NaN, in the words of that warning."""


AVERAGE_PRECISION = Figure("AP", attrgetter("average_precision"))
ROC_AUC = Figure("ROC AUC", attrgetter("roc_auc"), "positives or negatives")


def recall_at(k: float) -> Figure:
    """Return the figure of the recall among the k highest scores."""
    return Figure("in the top k", methodcaller("recall_at_k", k))


class FigureByKey(NamedTuple):
    """A figure's value for each key, and the mass of that key's positives."""

    figure: Figure
    keys: Sequence[Key]
    values: Floats
    positives: Floats

    def mean(self, *, weighted: bool = False) -> float:
        """Return the mean of the values that exist, and warn of a plain mean that lacks some."""
        if weighted:
            return float(mean_of_known(self.values, self.positives))
        without_value = np.flatnonzero(np.isnan(self.values)).tolist()
        keys_left_out = [self.keys[index] for index in without_value]
        if keys_left_out:
            warn(
                f"Left out of the mean {self.figure.name}, for lack of {self.figure.needs}: "
                f"{listed(sorted(keys_left_out, key=in_order))}."
            )
        return float(mean_of_known(self.values, np.ones(len(self.values))))


def mean_of_known(values: Floats, shares: Floats) -> Floats:
    """Return the weighted mean along the first axis, of the values that exist and have a share."""
    is_used = (shares > 0) & ~np.isnan(values)
    total = np.where(is_used, values * shares, 0).sum(axis=0)
    shares_used = np.where(is_used, shares, 0).sum(axis=0)
    mean: Floats = total / np.where(shares_used > 0, shares_used, math.nan)
    return mean
