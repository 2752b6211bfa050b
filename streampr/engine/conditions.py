"""Conditions on rows, and how they combine. The conditions on values are in `comparisons.py`.

There is no "not": the parser turns each condition round.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from streampr.inputs.arrays import Bools
from streampr.inputs.roles import Role
from streampr.sources.raw_batches import RawBatch


class Condition(Protocol):
    def holds(self, raw_batch: RawBatch, live: Bools) -> Bools:
        """Return which of the `live` rows pass. A bad value is an error only in those rows."""

    def may_hold(self, bounds: RawBatch) -> bool:
        """Say whether a row within `ReadContext.bounds` could pass. True is always safe."""


class Where(NamedTuple):
    """The option `where`, parsed."""

    condition: Condition
    columns: dict[Role, str]
    """The columns that it names."""
    terms: tuple[str, ...]
    """The parts that `and` joins, as SQL."""


@dataclass(frozen=True)
class AllOf:
    parts: Sequence[Condition]

    def holds(self, raw_batch: RawBatch, live: Bools) -> Bools:
        for part in self.parts:
            live = part.holds(raw_batch, live)
        return live

    def may_hold(self, bounds: RawBatch) -> bool:
        return all(part.may_hold(bounds) for part in self.parts)


@dataclass(frozen=True)
class AnyOf:
    parts: Sequence[Condition]

    def holds(self, raw_batch: RawBatch, live: Bools) -> Bools:
        passed = np.zeros(raw_batch.rows, bool)
        for part in self.parts:
            passed |= part.holds(raw_batch, live & ~passed)
        return passed

    def may_hold(self, bounds: RawBatch) -> bool:
        return any(part.may_hold(bounds) for part in self.parts)
