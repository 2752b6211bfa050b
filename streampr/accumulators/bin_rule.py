"""The rule for which scores share a bin. It looks only at the set of scores, never at their order.

Each score is mapped to the 64-bit integer that sorts the same way. A *cell* of *level* d is a set
of such integers that agree once their last d bits are dropped. Let R be the resolution. Starting
from the one cell of level 64, a cell is split in two if it is among the R highest occupied cells of
its level, or if the next level down has at most 8R occupied cells. The unsplit cells are the bins.
docs/reference/histograms.md says what follows from this rule.

The *whole level* is the finest level that has at most 8R occupied cells. The rule gives the same
bins when it is applied to earlier bins' lowest scores in place of their rows, provided that the
whole level is carried along.
"""

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats

NAME = "top-cells-1"
"""The name under which a state records this rule. A different rule would need a different name."""
LEVELS = 64
"""The coarsest level, at which all 64 bits are dropped and all scores share a cell."""
_WHOLE_LEVEL_CELLS = 8
"""The 8 of the rule's 8R. More cells would make the low scores' bins finer, and take memory."""


def unbinned_scores(resolution: int) -> int:
    """Return how many distinct scores there may be before any two share a bin."""
    return _WHOLE_LEVEL_CELLS * resolution


def parted_by_cells(scores: Floats, resolution: int, whole_level: int) -> tuple[Bools, int]:
    """Apply the rule to ascending scores, given the whole level so far.

    Return a mask of the gaps between neighbouring scores that part two bins, and the new whole
    level.
    """
    gap_levels = _first_shared_levels(scores)
    gaps_by_level = np.bincount(gap_levels, minlength=LEVELS + 1)
    # A gap parts two cells at every level below its own.
    cells_by_level = 1 + len(gap_levels) - np.cumsum(gaps_by_level)
    finest_level_that_fits = int(np.argmax(cells_by_level <= unbinned_scores(resolution)))
    whole_level = max(whole_level, finest_level_that_fits)

    is_boundary = gap_levels > whole_level
    # Below the whole level, only the R highest cells of each level are split. They begin at
    # `top_start`, which only ever moves up as the levels get finer.
    top_start = 0
    for level in range(whole_level, 0, -1):
        if gaps_by_level[level]:
            gaps_between_cells = np.flatnonzero(gap_levels[top_start:] > level)
            if len(gaps_between_cells) >= resolution:
                top_start += int(gaps_between_cells[-resolution]) + 1
            is_boundary[top_start:] |= gap_levels[top_start:] == level
    return is_boundary, whole_level


def parted_by_cuts(scores: Floats, cuts: Floats) -> Bools:
    """Return a mask of the gaps between ascending scores that a cut lies in, or at an end of.

    The gap between two equal scores is never marked.
    """
    starts_a_bin = np.zeros(len(scores) + 1, bool)
    starts_a_bin[scores.searchsorted(cuts, "left")] = True
    starts_a_bin[scores.searchsorted(cuts, "right")] = True
    return starts_a_bin[1:-1]


def _first_shared_levels(scores: Floats) -> Array:
    """Return the lowest level at which each score shares a cell with the next; 0 for a tie.

    That level is the bit length of the XOR of the two scores' integers. The scores must not hold
    -0.0, which every tally has turned into 0.0.
    """
    # A float's own bits serve. A negative float's integer has them flipped, but that cancels in the
    # XOR with another negative, and across zero the sign bit differs either way.
    bits = scores.view(np.uint64)
    differing = bits[1:] ^ bits[:-1]
    # A float's exponent is the bit length. The bit after the highest is cleared first, so that the
    # conversion cannot round up to the next power of two.
    differing &= ~(differing >> np.uint64(1))
    _, bit_lengths = np.frexp(differing.astype(np.float64))
    return bit_lengths.astype(np.int8)
