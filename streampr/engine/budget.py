"""The memory budget: how much an exact accumulator may hold, and what replaces it beyond that.

A question states its needs in a `MemoryBudget`, and `accumulate.py` consults the budget after each
chunk of rows. docs/reference/large-logs.md gives the rules as users see them. This has nothing to
do with a budget of flagged rows, which is `max_flagged`.
"""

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
from streampr.options import DEFAULT_MEMORY, DEFAULT_MEMORY_BYTES, DEFAULT_RESOLUTION

_SMALLEST_LIMIT = 1000
"""The fewest bytes that `memory` may be. A smaller number most likely lacks its unit."""
_BYTES_PER_RESOLUTION = 4000
"""A histogram's usual size, with its buffer, for each unit of its resolution."""
_LOWEST_RESOLUTION = 16
"""Many curves get no coarser histograms than this, even if they then do not fit."""
_HIGHEST_RESOLUTION = DEFAULT_RESOLUTION
"""The default of `HistogramPR`, so that the state merges with those of `--histogram`."""
_READING_BYTES_PER_POSITIVE = 32
_READING_BYTES_PER_ROW = 16
"""Reading a curve takes about 130 bytes for each positive, and reading all its points 60 for each
row. Reading may take four times the limit, so these constants are a quarter of those figures."""
_LIMIT_BYTES_PER_CHUNK_SCORE = 64
"""A chunk has at most one score for so many bytes of the limit, as several are under way."""
_SMALLEST_CHUNK = 1 << 16
"""Scores that a chunk may always have. Smaller chunks would save little memory, and cost calls."""


def as_bytes(size: object) -> float:
    """Return the option `memory` in bytes. None and "none" stand for no limit.

    >>> as_bytes("1.5GB"), as_bytes(".5 Mi"), as_bytes(None)
    (1500000000.0, 524288.0, inf)
    >>> as_bytes("1GB") == as_bytes("1000MB")
    True
    """
    if size is None or size == "none":
        return math.inf
    if size == DEFAULT_MEMORY:  # This spares most runs the import of a parser.
        return DEFAULT_MEMORY_BYTES
    byte_count = float(size) if isinstance(size, Real) else _parse_size(str(size))
    if math.isnan(byte_count) or byte_count < _SMALLEST_LIMIT:
        remedy = "Give one such as 500MB or 4GB."
        raise InputError(f"{shown(size)} is not an amount of memory.", remedy)
    return byte_count


def _parse_size(text: str) -> float:
    """Return the bytes that text such as "500MB" stands for, or NaN if it is no size."""
    import humanfriendly  # Here, as it is slow to import.

    # The parser needs a digit before a decimal point, and knows "MiB" but not Kubernetes' "Mi".
    with_full_unit = re.sub(r"(?i)i$", "iB", text.strip())
    try:
        return float(humanfriendly.parse_size("0" + with_full_unit))
    except humanfriendly.InvalidSize:
        return math.nan


class Overflow(Exception):
    """The exact rows do not fit, so the scan has to start again and count them in histograms."""

    def __init__(self, curves: int) -> None:
        super().__init__(curves)  # So that it can be pickled, and come back from a cluster.
        self.curves = curves
        """The number of curves so far, among which the histograms will share the memory."""


@dataclass(frozen=True)
class MemoryBudget:
    """The memory that an accumulator may take, and the uses that restrict how it may shrink."""

    cuts: Sequence[float] = ()
    """Thresholds that are to stay exact, however little memory there is."""
    to_merge: bool = False
    """Whether the accumulator must merge with others without loss, as a saved state must."""
    every_point: bool = False
    """Whether every point of the curve will be read, and not only those where recall rises."""
    is_kept: bool = False
    """Whether the user gets the accumulator itself, and so may go on to merge it."""
    limit: float = math.inf
    """In bytes."""
    why_one_pass: str = ""
    """Why there can be no second pass, as a clause for a warning. Empty if there can be one."""

    @property
    def limit_text(self) -> str:
        """The limit as a message shows it, such as "1 GB"."""
        import humanfriendly  # Here, as it is slow to import.

        return str(humanfriendly.format_size(self.limit))

    def chunk_scores(self, preferred: int) -> float:
        """Return how many scores a chunk is to have: `preferred`, or fewer under a low limit."""
        allowed = max(self.limit / _LIMIT_BYTES_PER_CHUNK_SCORE, _SMALLEST_CHUNK)
        return min(preferred, allowed)

    def fits_exact_rows(self, pr: Accumulator, footprint: Footprint) -> bool:
        """Say whether an exact accumulator fits in the limit, and reading its curves does too."""
        reading_bytes = footprint.positives() * _READING_BYTES_PER_POSITIVE
        if self.every_point or pr._rule.negative_rate is not None:
            reading_bytes += pr.rows * _READING_BYTES_PER_ROW
        return max(footprint.bytes(), reading_bytes) <= self.limit

    def fits_second_pass(self, pr: Accumulator, footprint: Footprint) -> bool:
        """Say whether the grids of a second pass fit. A grid has a cut at each positive's score."""
        cut_count = footprint.positives() + footprint.curves * len(self.cuts)
        # The total of the classes needs all cuts once more, and so does the total of the groups.
        copies = 1
        if pr.classes:
            copies *= 2
        if pr._grouping is not None:
            copies *= 2
        return cut_count * copies * BYTES_PER_CUT <= self.limit and cut_count < MAX_CUTS

    def fall_back_to_histograms(self, pr: Accumulator, curve_count: int) -> Accumulator:
        """Return an exact accumulator's rows in histograms, and warn that AP is no longer exact."""
        resolution = self._resolution_for(curve_count)
        reason = self.why_one_pass or "the positives alone are too many for a second pass"
        warn(
            f"An exact state would take over {self.limit_text} of memory, and {reason}. Going on "
            f"as a histogram of resolution {resolution}: AP has bounds. More memory avoids that."
        )
        settings = pr._curve_template._rule.settings
        return pr._rebuilt(HistogramPR(resolution, self.cuts, **settings))

    def _resolution_for(self, curve_count: int) -> int:
        """Return the resolution at which so many histograms share the limit."""
        if curve_count == 1 or self.to_merge:  # Only states of one resolution merge.
            return _HIGHEST_RESOLUTION
        affordable = self.limit / curve_count / _BYTES_PER_RESOLUTION
        return int(min(max(affordable, _LOWEST_RESOLUTION), _HIGHEST_RESOLUTION))
