"""An AP that is the plain mean of other curves' APs: over classes, or over queries.

The curves that are averaged are the *members*. Each member belongs to one group, and each group
gets a mean. The mean of all rows is that of a single group. A member without positives has no AP,
and is left out.

`macro.py` averages over classes, and `queries.py` over queries. A `CurveFigures` that has a mean
reports it in place of the AP of its pooled curves.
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
    """The APs of some members, and their mean in each group."""

    group_count: int
    group_of_member: Indices
    member_ap: Floats
    """Each member's AP, or NaN if the member has none."""
    member_ap_bounds: Intervals
    """Certain to hold each member's exact AP, whatever was binned."""

    @cached_property
    def has_ap(self) -> Bools:
        """Which members have an AP, and so count in their group's mean."""
        return ~np.isnan(self.member_ap)

    @cached_property
    def member_counts(self) -> Indices:
        """The number of each group's members that have an AP."""
        return np.bincount(self.group_of_member[self.has_ap], minlength=self.group_count)

    def sum_by_group(self, values: Floats) -> Floats:
        """Return each group's sum of a value for each member, over the members that have an AP."""
        groups = self.group_of_member[self.has_ap]
        return weighted_counts(groups, values[self.has_ap], self.group_count)

    def mean_by_group(self, values: Floats) -> Floats:
        """Return the mean of what `sum_by_group` sums, or NaN where no member has an AP."""
        return share_of(self.sum_by_group(values), self.member_counts.astype(np.float64))

    @cached_property
    def average_precision(self) -> Floats:
        """Each group's mean AP."""
        return self.mean_by_group(self.member_ap)

    @cached_property
    def average_precision_bounds(self) -> Intervals:
        """Certain to hold each group's exact mean AP, whatever was binned."""
        return Intervals(
            low=self.mean_by_group(self.member_ap_bounds.low),
            high=self.mean_by_group(self.member_ap_bounds.high),
        )

    @property
    @abstractmethod
    def allows_for_days(self) -> Bools:
        """Which groups have intervals that allow for the scatter between days."""

    @abstractmethod
    def interval(self, confidence: float) -> Intervals:
        """Return each group's interval for sampling error, or NaN where it has none."""

    @abstractmethod
    def alone(self, group: int) -> Self:
        """Return one group's mean, without the other groups' members."""
