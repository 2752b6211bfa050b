"""How much an exact accumulator may hold, and the histograms to go on with when it holds more."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import MAX_CUTS, HistogramPR
from streampr.accumulators.footprint import Footprint
from streampr.accumulators.recount import BYTES_PER_CUT
from streampr.inputs.errors import InputError, shown
from streampr.notes import warn
from streampr.options import DEFAULT_MEMORY, DEFAULT_MEMORY_BYTES

_LEAST = 1000
_BYTES_PER_RESOLUTION = 4000
"""A histogram's usual size, with its buffer."""
_RESOLUTIONS = 16, 2048
_READING = 32
"""A quarter of the bytes that reading takes for each positive. A full curve's row takes half."""


def as_bytes(size: object) -> float:
    """Return a size, or None for no limit, in bytes.

    >>> as_bytes("1.5GB"), as_bytes(".5 Mi"), as_bytes(None)
    (1500000000.0, 524288.0, inf)
    >>> as_bytes("1GB") == as_bytes("1000MB")
    True
    """
    if size is None or size == "none":
        return math.inf
    if size == DEFAULT_MEMORY:
        return DEFAULT_MEMORY_BYTES
    import humanfriendly  # Here, as it is slow to import.

    try:
        spelt = "0" + re.sub(r"(?i)i$", "iB", str(size).strip())
        count = float(size if isinstance(size, Real) else humanfriendly.parse_size(spelt))
    except humanfriendly.InvalidSize:
        count = math.nan
    if not count >= _LEAST:
        remedy = "Give one such as 500MB or 4GB."
        raise InputError(f"{shown(size)} is not an amount of memory.", remedy)
    return count


class Overflow(Exception):
    """The scan has to start again, into histograms."""

    def __init__(self, curves: int) -> None:
        super().__init__(curves)
        self.curves = curves


@dataclass(frozen=True)
class Budget:
    """The memory that an accumulator has, and the uses that limit how it may save some."""

    cuts: Sequence[float] = ()
    """Thresholds that are to stay exact, however little memory there is."""
    to_merge: bool = False
    """Whether it must be a state that merges with others without loss."""
    every_point: bool = False
    """Whether every point of the curve will be read, and not only those where recall rises."""
    is_kept: bool = False
    """Whether the user gets the accumulator itself, and so may go on to merge it."""
    limit: float = math.inf
    one_pass: str = ""
    """Why there can be no second pass, if there cannot."""

    @property
    def size(self) -> str:
        import humanfriendly

        return str(humanfriendly.format_size(self.limit))

    def within(self, scores: int) -> float:
        """Return how many scores may be worked on at once: so many, if the limit allows."""
        return min(scores, max(self.limit / 64, 1 << 16))

    def holds_rows(self, pr: Accumulator, footprint: Footprint) -> bool:
        """Say whether an exact state fits, and so does reading it."""
        every_point = self.every_point or pr._rule.negative_rate is not None
        reading = footprint.positives() * _READING + every_point * pr.rows * _READING // 2
        return max(footprint.bytes(), reading) <= self.limit

    def holds_grids(self, pr: Accumulator, footprint: Footprint) -> bool:
        """Say whether a second pass fits. Groups and classes each need a grid for their total."""
        cuts = footprint.positives() + footprint.curves * len(self.cuts)
        copies = (2 if pr.classes else 1) * (1 if pr._grouping is None else 2)
        return cuts * copies * BYTES_PER_CUT <= self.limit and cuts < MAX_CUTS

    def binned(self, pr: Accumulator, curves: int) -> Accumulator:
        """Return an exact accumulator's rows in histograms that fit, and say so."""
        least, most = _RESOLUTIONS
        resolution = int(min(max(self.limit / curves / _BYTES_PER_RESOLUTION, least), most))
        if curves == 1 or self.to_merge:  # Only states of one resolution merge.
            resolution = most
        reason = self.one_pass or "the positives alone are too many for a second pass"
        warn(
            f"An exact state would take over {self.size} of memory, and {reason}. Going on as a "
            f"histogram of resolution {resolution}: AP has bounds. More memory avoids that."
        )
        settings = pr._curve_template._rule.settings
        return pr._rebuilt(HistogramPR(resolution, self.cuts, **settings))
