"""A figure for each of a container's members, and their mean."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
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
    of_table: Callable[[CurveTable], Floats]
    needs: str = "positives"


AVERAGE_PRECISION = Figure("AP", attrgetter("average_precision"))
ROC_AUC = Figure("ROC AUC", attrgetter("roc_auc"), "positives or negatives")


def recall_at(k: float) -> Figure:
    return Figure("in the top k", partial(_recall_at_k, k))


def _recall_at_k(k: float, table: CurveTable) -> Floats:
    return table.recall_at_k(k)


class FigureByKey(NamedTuple):
    figure: Figure
    keys: Sequence[Key]
    values: Floats
    positives: Floats

    def mean(self, *, weighted: bool = False) -> float:
        """Return the mean of the values that exist, and warn of a plain mean that lacks some."""
        if not weighted and (absent := np.flatnonzero(np.isnan(self.values)).tolist()):
            keys = listed(sorted((self.keys[place] for place in absent), key=in_order))
            message = f"Left out of the mean {self.figure.name}, for lack of {self.figure.needs}"
            warn(f"{message}: {keys}.")
        shares = self.positives if weighted else np.ones(len(self.values))
        return float(mean_of_known(self.values, shares))


def mean_of_known(values: Floats, shares: Floats) -> Floats:
    """Return the weighted mean along the first axis, of the values that exist and have a share."""
    is_used = (shares > 0) & ~np.isnan(values)
    total = np.where(is_used, values * shares, 0).sum(axis=0)
    shares_used = np.where(is_used, shares, 0).sum(axis=0)
    mean: Floats = total / np.where(shares_used > 0, shares_used, math.nan)
    return mean
