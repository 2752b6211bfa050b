"""The memory that an exact accumulator takes, which a replay holds to its budget."""

from streampr.accumulators.base import Accumulator
from streampr.accumulators.exact import ExactPR


class Footprint:
    """Measures an exact accumulator, or a container of exact accumulators, and can shrink it."""

    def __init__(self, pr: Accumulator) -> None:
        self._pr = pr

    @property
    def curves(self) -> int:
        """The number of curves. Reading it gives every curve an accumulator, as `compact` does."""
        return len(self._pr._leaves())

    def bytes(self) -> int:
        """Return the memory of everything that grows with the rows."""
        leaf_bytes = sum(leaf._memory_used() for leaf in self._exact_leaves())
        return self._pr._shared_bytes + leaf_bytes

    def positives(self) -> int:
        """Return an upper bound on the distinct scores of positives, summed over the curves."""
        if self._pr._shared_bytes:
            return self._pr._totals.positive_rows
        return sum(leaf._positive_entries() for leaf in self._exact_leaves())

    def compact(self) -> None:
        """Give each curve an accumulator, which sums its ties and sorts its rows in less room."""
        self._pr._leaves()

    def drop_negatives(self) -> None:
        """Keep only the positives, for the first of two passes."""
        self.compact()
        for leaf in self._exact_leaves():
            leaf._drop_negatives()

    def _exact_leaves(self) -> list[ExactPR]:
        return [leaf for leaf in self._pr._existing_leaves() if isinstance(leaf, ExactPR)]
