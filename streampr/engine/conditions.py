"""The tree of conditions that `where.py` makes of a filter, and that `Filter` applies to rows.

This file has the inner nodes, "and" and "or". The leaves are in `comparisons.py`. There is no node
for "not": the parser negates the leaves, so that `not (a < 1 or b = 2)` is `a >= 1 and b <> 2`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from streampr.inputs.arrays import Bools
from streampr.inputs.roles import Role
from streampr.sources.raw_batches import RawBatch


class Condition(Protocol):
    """A test that each row passes or fails."""

    def holds(self, raw_batch: RawBatch, candidates: Bools) -> Bools:
        """Return a mask of the candidate rows that pass. Other rows never pass.

        A value that cannot be compared is an error only in a candidate row.
        """

    def may_hold(self, bounds: RawBatch) -> bool:
        """Say whether any row that a bounds batch sums up could pass. True is always safe.

        After False, those rows are not read. See `ReadContext.bounds`.
        """


class Where(NamedTuple):
    """The option `where`, parsed."""

    condition: Condition
    columns: dict[Role, str]
    """The columns that the condition reads."""
    terms: tuple[str, ...]
    """The parts that `and` joins, as SQL."""


@dataclass(frozen=True)
class AllOf:
    """SQL's `and`. Each part sees only the rows that passed the parts before it.

    Without any parts, every row passes.
    """

    parts: Sequence[Condition]

    def holds(self, raw_batch: RawBatch, candidates: Bools) -> Bools:
        for part in self.parts:
            candidates = part.holds(raw_batch, candidates)
        return candidates

    def may_hold(self, bounds: RawBatch) -> bool:
        return all(part.may_hold(bounds) for part in self.parts)


@dataclass(frozen=True)
class AnyOf:
    """SQL's `or`. Each part sees only the rows that failed the parts before it."""

    parts: Sequence[Condition]

    def holds(self, raw_batch: RawBatch, candidates: Bools) -> Bools:
        passed = np.zeros(raw_batch.rows, bool)
        for part in self.parts:
            passed |= part.holds(raw_batch, candidates & ~passed)
        return passed

    def may_hold(self, bounds: RawBatch) -> bool:
        return any(part.may_hold(bounds) for part in self.parts)
