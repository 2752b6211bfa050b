"""Which scores share a bin. The answer depends on the set of scores alone, never on their order.

docs/guarantees.md states the rule, and what its *cells* and *levels* are. R is the resolution.

The rule gives the same bins when applied to earlier bins' lowest scores in place of their rows,
provided that the finest *whole* level (the last with at most 8R cells) is carried along.
"""

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats

NAME = "top-cells-1"
LEVELS = 64
_WHOLE_LEVEL_CELLS = 8


def unbinned_scores(resolution: int) -> int:
    """Return how many distinct scores there may be before any two share a bin."""
    return _WHOLE_LEVEL_CELLS * resolution


def parted_by_cells(scores: Floats, resolution: int, whole_level: int) -> tuple[Bools, int]:
    """Return whether each ascending score is in another bin than the next, and the whole level."""
    levels = _shared_levels(scores)
    gaps_at = np.bincount(levels, minlength=LEVELS + 1)
    cells_at = 1 + len(levels) - np.cumsum(gaps_at)
    whole_level = max(whole_level, int(np.argmax(cells_at <= unbinned_scores(resolution))))

    parted = levels > whole_level
    # Going down the levels, the R highest cells only ever lie closer to the top.
    start = 0
    for level in range(whole_level, 0, -1):
        if gaps_at[level]:
            between_cells = np.flatnonzero(levels[start:] > level)
            if len(between_cells) >= resolution:
                start += int(between_cells[-resolution]) + 1
            parted[start:] |= levels[start:] == level
    return parted, whole_level


def parted_by_cuts(scores: Floats, cuts: Floats) -> Bools:
    """Return whether a cut lies on or between each ascending score and a different next one."""
    begins = np.zeros(len(scores) + 1, bool)
    begins[scores.searchsorted(cuts, "left")] = True
    begins[scores.searchsorted(cuts, "right")] = True
    return begins[1:-1]


def _shared_levels(scores: Floats) -> Array:
    """Return the lowest level at which each score shares a cell with the next; 0 for a tie."""
    bits = scores.view(np.int64)
    keys = bits ^ ((bits >> 63) & np.iinfo(np.int64).max)
    differing = (keys[1:] ^ keys[:-1]).view(np.uint64)
    # The exponent is the bit length, once the second bit is cleared so that nothing rounds up.
    differing &= ~(differing >> np.uint64(1))
    return np.frexp(differing.astype(np.float64))[1].astype(np.int8)
