"""What a diagnosis searches: its slices, its periods and its cells of scores.

The first pass over the log settles them, and every later step is given the same `SearchSpace`.
"""

from dataclasses import dataclass
from datetime import datetime

from streampr.analysis.diagnosis.slices import Slices
from streampr.curves.cells import Cells
from streampr.inputs.arrays import Floats

POSITIVES = 0
NEGATIVES = 1
"""The indices on any axis of classes in this folder. They are the reverse of the labels."""
INSIDE = 0
OUTSIDE = 1
"""The indices on an axis of *sides*, which has a slice and then its rest."""


@dataclass(frozen=True)
class SearchSpace:
    """The slices, periods and cells of one log, and how its rows are to be counted."""

    slices: Slices
    periods: list[datetime]
    """When each period begins, ascending. It is empty if the rows have no times."""
    cells: Cells
    influences: Floats
    """A row's influence on the AP of all rows, with the axes (class, cell)."""
    weight_scales: Floats | None
    """What each class's weights are multiplied by: a positive is to weigh about 1, and negatives
    are to stand for those that were not sampled. It is None if every row weighs 1."""
    has_units: bool
    first_immature: int | None = None
    """The first period that may still gain labels, if such rows are searched."""
    has_false_negatives: bool = False
    """Whether positives count as negatives in the immature periods until their labels come."""

    @property
    def period_count(self) -> int:
        """The length of an axis of periods. Rows without times are all in one period."""
        return max(len(self.periods), 1)

    def is_immature(self, period: int) -> bool:
        """Say whether a period may still gain labels."""
        return self.first_immature is not None and period >= self.first_immature

    def average_precision(self, mass: Floats) -> Floats:
        """Return the AP of mass with the axes (..., class, cell)."""
        average_precision, _ = self.cells.ap_and_influences(
            mass[..., POSITIVES, :], mass[..., NEGATIVES, :]
        )
        return average_precision


def at_prevalence(mass: Floats, class_totals: Floats) -> Floats:
    """Scale mass with the axes (..., class, cell) so that each class adds up to its given total."""
    scaled: Floats = mass / mass.sum(axis=-1, keepdims=True) * class_totals[:, None]
    return scaled
