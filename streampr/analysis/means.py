"""An AP that is the plain mean of other curves' APs: over classes, or over queries.

The curves that are averaged are the *members*. Each belongs to one *owner*, which is a group or all
rows. A member without positives has no AP, and is left out.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from streampr.curves.intervals import Intervals
from streampr.curves.point import share_of
from streampr.curves.segments import weighted_counts
from streampr.inputs.arrays import Bools, Floats, Indices


@dataclass(frozen=True, eq=False)
class Mean(ABC):
    count: int
    """The number of owners."""
    owners: Indices
    values: Floats
    """Each member's AP, or NaN."""
    bounds: Intervals
    """Certain to hold each member's exact AP, whatever was binned."""

    @cached_property
    def is_used(self) -> Bools:
        return ~np.isnan(self.values)

    @cached_property
    def sizes(self) -> Indices:
        """The number of each owner's members that have an AP."""
        return np.bincount(self.owners[self.is_used], minlength=self.count)

    def sum_of(self, figure: Floats) -> Floats:
        """Return each owner's sum of a figure, over its members that have an AP."""
        return weighted_counts(self.owners[self.is_used], figure[self.is_used], self.count)

    def mean_of(self, figure: Floats) -> Floats:
        return share_of(self.sum_of(figure), self.sizes.astype(np.float64))

    @cached_property
    def average_precision(self) -> Floats:
        return self.mean_of(self.values)

    @cached_property
    def average_precision_bounds(self) -> Intervals:
        return Intervals(self.mean_of(self.bounds.low), self.mean_of(self.bounds.high))

    @property
    @abstractmethod
    def allows_for_days(self) -> Bools:
        """Which means have intervals that allow for the scatter between days."""

    @abstractmethod
    def interval(self, confidence: float) -> Intervals:
        """Return each mean's interval for sampling error, or NaN where it has none."""

    @abstractmethod
    def alone(self, owner: int) -> Self:
        """Return one owner's mean, with nothing of the other owners' members."""
