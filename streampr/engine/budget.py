"""Keeping an exact replay within its memory: by a second pass, or failing that by bins."""

import math
import re
import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import MAX_CUTS, HistogramPR
from streampr.accumulators.container import Container, members_of, with_template
from streampr.accumulators.recount import BYTES_PER_CUT
from streampr.inputs.errors import InputError, shown

_SIZE = re.compile(r"\s*(\d*\.?\d+)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE)
_LEAST = 1000
_BYTES_PER_RESOLUTION = 4000
"""A histogram's usual size, with its buffer."""
_RESOLUTIONS = 16, 2048
_READING = 32
"""A quarter of the bytes that reading takes for each positive. A full curve's row takes half."""


def as_bytes(size: object) -> float:
    """Return a size, or None for no limit, in bytes.

    >>> as_bytes("1.5GB"), as_bytes("2 MiB"), as_bytes(None)
    (1500000000.0, 2097152.0, inf)
    """
    if size is None or size == "none":
        return math.inf
    count = float(size) if isinstance(size, Real) else math.nan
    if isinstance(size, str) and (spelt := _SIZE.fullmatch(size)):
        count = float(spelt[1]) * (1024 if spelt[3] else 1000) ** " kmgt".index(
            (spelt[2] or " ").lower()
        )
    if not count >= _LEAST:
        raise InputError(
            f"{shown(size)} is not an amount of memory.", "Give one such as 500MB or 4GB."
        )
    return count


class Overflow(Exception):
    """The replay has to start again, as a histogram. It had so many groups or classes."""


@dataclass
class Part:
    """The rows counted so far."""

    pr: Accumulator
    positives_only: bool = False
    binned: bool = False


@dataclass(frozen=True)
class Budget:
    limit: float
    cuts: tuple[float, ...] = ()
    one_pass: str = ""
    """Why there can be no second pass, if there cannot."""
    to_merge: bool = False
    every_point: bool = False
    shared: bool = False
    """Whether other parts are counted elsewhere, and would have to take the same bins."""

    def fit(self, part: Part) -> None:
        """Make a part small enough, or raise `Overflow`."""
        if part.binned or self.limit == math.inf:
            return
        members: list[Any] = members_of(part.pr)
        if not part.positives_only:
            size = sum(member._bytes() for member in members)
            positives = sum(member._positive_entries() for member in members)
            reading = positives * _READING + self.every_point * part.pr.rows * _READING // 2
            if max(size, reading) <= self.limit:
                return
            if self.one_pass and not self.shared:
                part.pr, part.binned = self.binned(part.pr, len(members)), True
                return
            part.positives_only = not self.one_pass
        for member in members:
            member._drop_negatives()
        cuts = sum(member._positive_entries() + len(self.cuts) for member in members)
        pooled = 1 + isinstance(part.pr, Container)
        if self.one_pass or cuts * pooled * BYTES_PER_CUT > self.limit or cuts >= MAX_CUTS:
            raise Overflow(len(members))

    def binned(self, pr: Accumulator, members: int) -> Accumulator:
        """Return an exact accumulator's rows in histograms that fit, and say so."""
        least, most = _RESOLUTIONS
        resolution = int(min(max(self.limit / members / _BYTES_PER_RESOLUTION, least), most))
        if members == 1 or self.to_merge:  # Only states of one resolution merge.
            resolution = most
        reason = self.one_pass or "the positives alone are too many for a second pass"
        warnings.warn(
            f"An exact state would take over {self.size} of memory, and {reason}. Going on as a "
            f"histogram of resolution {resolution}: AP has bounds. More memory avoids that.",
            stacklevel=2,
        )
        return with_template(pr, HistogramPR(resolution, self.cuts, **vars(pr._rule)))

    @property
    def size(self) -> str:
        return f"{self.limit / 1e9:g} GB" if self.limit >= 1e9 else f"{self.limit / 1e6:g} MB"
