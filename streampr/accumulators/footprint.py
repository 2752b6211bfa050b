"""The memory that an exact accumulator takes."""

from streampr.accumulators.base import Accumulator
from streampr.accumulators.exact import ExactPR


class Footprint:
    """It also has the way to make the accumulator take less."""

    def __init__(self, pr: Accumulator) -> None:
        self.leaves = [leaf for leaf in pr.leaves() if isinstance(leaf, ExactPR)]
        self.curves = len(self.leaves)

    def bytes(self) -> int:
        return sum(leaf.bytes() for leaf in self.leaves)

    def positives(self) -> int:
        """Return at least the number of distinct scores of positives, summed over the curves."""
        return sum(leaf.positive_entries() for leaf in self.leaves)

    def drop_negatives(self) -> None:
        """Keep only the positives, for the first of two passes."""
        for leaf in self.leaves:
            leaf.drop_negatives()
