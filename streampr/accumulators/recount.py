"""The second pass of an exact replay: counting all rows on a grid of the positives' scores.

No positive then shares a bin with another score, so AP and every point where recall rises are
exact. Only the negatives between two positives are no longer told apart.
"""

from typing import Any, NoReturn, Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import GridPR
from streampr.accumulators.bins import Bins
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MulticlassPR
from streampr.accumulators.container import Container
from streampr.accumulators.grouped import GroupedPR
from streampr.curves.sorting import changes, search
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.inputs.labels import LabelRule

BYTES_PER_CUT = 72
_POOLED = ()
"""No group has this key."""

Grids = dict[Key, Floats]


def grids_of(pr: Any, cuts: Floats) -> Grids:
    """Return the grid for an exact accumulator's positives, and for those of each member."""

    def grid(*parts: Floats) -> Floats:
        scores = np.sort(np.concatenate(parts, dtype=np.float64))
        return scores[changes(scores)]

    def own(member: Any) -> Floats:  # Infinity, since a grid cannot be empty.
        return grid(member.curve()._positive.whole().scores, cuts, np.array([np.inf]))

    if not isinstance(pr, Container):
        return {_POOLED: own(pr)}
    grids = {key: own(member) for key, member in pr.items()}
    return grids | {_POOLED: grid(*grids.values())}


def counter(empty: Accumulator, grids: Grids) -> Accumulator:
    """Return an accumulator like `empty` that counts on the grids. `finished` is what it holds."""
    pooled = _Cells(grids[_POOLED], empty._rule)
    if not isinstance(empty, Container):
        return pooled
    pr = empty.copy()
    pr._members = {
        key: _Cells(grid, empty._rule, pooled) for key, grid in grids.items() if key != _POOLED
    }
    return pr


def finished(pr: Any) -> Any:
    if isinstance(pr, _Cells):
        return pr.as_grid()
    if not all(isinstance(member, _Cells) for member in pr._members.values()):
        raise InputError("The log gained a group between the two passes over it.")
    pooled = next(iter(pr._members.values())).pooled
    members = {key: member.as_grid() for key, member in pr._members.items()}
    pooled._totals = pr._totals
    shell = pr._empty()
    shell._totals = pr._totals
    return _recounted(shell, getattr(pr, "_grouping", []), members, pooled.as_grid())


class _Cells(Buffered):
    """A `GridPR` with a place for every bin, so that a fold costs nothing for bins it misses."""

    _buffer_rows = 1 << 14
    _sort_rows = 1 << 20

    def __init__(self, grid: Floats, rule: LabelRule, pooled: "_Cells | None" = None) -> None:
        super().__init__(rule.pos_label, rule.ignore_label)
        self.pooled = pooled
        self._grid = grid
        size = 2 * len(grid)  # Below each cut, and on it.
        self._bins = Bins(np.full(size, np.inf), np.full(size, -np.inf), np.zeros((2, size)))

    def _fold(self, positives: Tally, negatives: Tally) -> None:
        for tally, side in ((positives, True), (negatives, False)):
            for part in tally.parts(self._sort_rows):
                self._count(part, side)
        if self.pooled:
            self.pooled._fold(positives, negatives)

    def _count(self, tally: Tally, positive: bool) -> None:
        below = search(self._grid, tally.scores, "left")
        cells = 2 * below + (self._grid[below] == tally.scores)
        starts = np.flatnonzero(changes(cells))
        new, cells = Bins.of(tally, starts, positive=positive), cells[starts]
        if len(new.sums) > len(self._bins.sums):
            self._bins = self._bins._replace(sums=np.tile(self._bins.sums, (2, 1)))
        low, high, sums = self._bins
        np.minimum.at(low, cells, new.low)
        np.maximum.at(high, cells, new.high)
        for row in range(not positive, len(sums), 2):
            np.add.at(sums[row], cells, new.sums[row % len(new.sums)])

    def as_grid(self) -> GridPR:
        self._flush()
        pr = GridPR([0.0], **vars(self._rule))
        (used,) = np.nonzero(self._bins.low <= self._bins.high)
        columns, self._bins = list(self._bins), Bins()
        for index in range(len(columns)):  # One at a time, so that each is let go.
            columns[index] = columns[index].take(used, axis=-1)
        pr._cuts, pr._size = self._grid, len(self._grid)
        pr._bins, pr._totals = Bins(*columns), self._totals
        return pr

    def _unused(self, *_: Any) -> NoReturn:
        raise NotImplementedError("Cells are read as a grid.")

    _absorb_table = _curve = _store = _restore = _unused  # type: ignore[assignment]


class _Recounted(Container):
    """Members that each have a grid of their own, and so do not add up to their total."""

    _pooled: GridPR

    def total(self) -> Buffered:
        return self._pooled.copy()

    def copy(self) -> Self:
        members = {key: member.copy() for key, member in self._members.items()}
        twin: Self = _recounted(*self._shell(), members, self.total())
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return _recounted, (*self._shell(), self._members, self._pooled)

    def __repr__(self) -> str:
        return f"<{type(self).__bases__[1].__name__} from two passes, rows={self.rows}>"

    def _shell(self) -> tuple[Container, list[str]]:
        shell = type(self).__bases__[1](**self._settings() | {"template": None})
        shell._totals = self._totals
        return shell, getattr(self, "_grouping", [])

    def _absorb(self, other: Any) -> None:
        Container._absorb(self, other)
        self._pooled._append(other._pooled)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "Groups or classes that were counted in two passes can only be read.",
            "To add to them or save them, replay with more `memory=`, or into a histogram.",
        )

    update = merge = reset = _empty = _to_node = _refuse


class _RecountedGroups(_Recounted, GroupedPR):
    pass


class _RecountedClasses(_Recounted, MulticlassPR):
    pass


def _recounted(shell: Container, grouping: list[str], members: Any, pooled: Buffered) -> Any:
    pr = object.__new__(_RecountedGroups if isinstance(shell, GroupedPR) else _RecountedClasses)
    # With a template that no other has, nothing will try to merge these members.
    unique = {"_template": GridPR([np.inf]), "_members": members, "_pooled": pooled}
    vars(pr).update(vars(shell) | unique, _grouping=grouping)
    return pr
