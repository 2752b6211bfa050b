"""Conditions on rows, and how they combine. The conditions on values are in `comparisons.py`.

There is no "not": the parser turns each condition round.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from streampr.inputs.arrays import Bools
from streampr.inputs.roles import Role
from streampr.sources.pieces import Piece


class Condition(Protocol):
    def holds(self, piece: Piece, live: Bools) -> Bools:
        """Return which of the `live` rows pass. A bad value is an error only in those rows."""

    def may_hold(self, bounds: Piece) -> bool:
        """Say whether a row within `Cursor.bounds` could pass. True is always safe."""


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

    def holds(self, piece: Piece, live: Bools) -> Bools:
        for part in self.parts:
            live = part.holds(piece, live)
        return live

    def may_hold(self, bounds: Piece) -> bool:
        return all(part.may_hold(bounds) for part in self.parts)


@dataclass(frozen=True)
class AnyOf:
    parts: Sequence[Condition]

    def holds(self, piece: Piece, live: Bools) -> Bools:
        passed = np.zeros(piece.rows, bool)
        for part in self.parts:
            passed |= part.holds(piece, live & ~passed)
        return passed

    def may_hold(self, bounds: Piece) -> bool:
        return any(part.may_hold(bounds) for part in self.parts)
