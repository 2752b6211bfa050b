"""The memory that an exact accumulator takes."""

from streampr.accumulators.base import Accumulator
from streampr.accumulators.exact import ExactPR


class Footprint:
    """It also has the way to make the accumulator take less."""

    def __init__(self, pr: Accumulator) -> None:
        self._pr = pr

    @property
    def curves(self) -> int:
        return len(self._pr._leaves())

    def bytes(self) -> int:
        return self._pr._shared_bytes + sum(leaf._memory_used() for leaf in self._leaves())

    def positives(self) -> int:
        """Return at least the number of distinct scores of positives, summed over the curves."""
        if self._pr._shared_bytes:
            return self._pr._totals.positive_rows
        return sum(leaf._positive_entries() for leaf in self._leaves())

    def compact(self) -> None:
        """Give each curve an accumulator, which sums its ties and sorts its rows in less room."""
        self._pr._leaves()

    def drop_negatives(self) -> None:
        """Keep only the positives, for the first of two passes."""
        self.compact()
        for leaf in self._leaves():
            leaf._drop_negatives()

    def _leaves(self) -> list[ExactPR]:
        return [leaf for leaf in self._pr._existing_leaves() if isinstance(leaf, ExactPR)]
