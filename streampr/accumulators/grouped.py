"""An accumulator for each group of rows."""

from typing import Any

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.container import Container, split
from streampr.inputs.arrays import as_array
from streampr.inputs.batch import Batch, Totals
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, in_order, keys_of
from streampr.state.node import Node, require

MAX_GROUPS = 1_000_000


class GroupedPR(Container, kind="grouped"):
    """A copy of `template`, an `ExactPR` by default, for each key that occurs.

    Index it by key, or iterate over the keys in order. `total()` and `curve()` cover all groups.
    A group costs about a kilobyte beyond its rows.

    >>> pr = GroupedPR()
    >>> pr.update([1, 0, 1, 0], [0.9, 0.6, 0.3, 0.8], groups=["a", "a", "b", "b"])
    >>> {key: pr[key].curve().average_precision for key in pr}
    {'a': 1.0, 'b': 0.5}
    """

    def __init__(self, template: Buffered | None = None) -> None:
        super().__init__(template)

    @property
    def rows(self) -> int:
        """The number of rows counted in all groups."""
        with self._lock:
            return sum(member.rows for member in self._members.values())

    def update(
        self, labels: object, scores: object, *, groups: object, weights: object = None
    ) -> None:
        """Add rows to their groups. A bad value raises `InputError`, and no row is counted.

        `groups` is a key for each row, or one for all. A key is text, a number, a date or None.
        For keys that are tuples, give a list of tuples, a table, or a tuple of columns.
        """
        scores = as_array(scores, "scores")
        batch = self._check(labels, scores, weights)
        self._add_parts(batch.totals, list(split(batch, keys_of(groups, scores))))

    def items(self) -> list[tuple[Key, Buffered]]:
        """Return each key with its accumulator, in order of key."""
        return sorted(super().items(), key=lambda item: in_order(item[0]))

    def _add_parts(self, added: Totals, parts: list[tuple[Key, Batch]]) -> None:
        with self._lock:
            totals = self._totals.plus(added)
            self._make_room({key for key, _ in parts})
            for key, part in parts:
                self._member(key)._add(part)
            self._totals = totals

    def _make_room(self, keys: Any) -> None:
        if len(self._members) + sum(key not in self._members for key in keys) > MAX_GROUPS:
            raise InputError(
                f"There are more groups than the limit of {MAX_GROUPS:,}.",
                "Group by something coarser than an id or a raw timestamp.",
            )

    def _clear(self) -> None:
        super()._clear()
        self._grouping: list[str] = []
        """What each part of a key stands for, where the groups came from a log."""

    def _group_by(self, grouping: list[str]) -> None:
        """Name the parts of the keys, unless they are known to be other things."""
        ours, theirs = (", ".join(names) for names in (self._grouping, grouping))
        if ours and theirs and ours.casefold() != theirs.casefold():
            raise InputError(f"Groups by {theirs} cannot be added to groups by {ours}.")
        self._grouping = self._grouping or grouping

    def _absorb(self, other: Accumulator) -> None:
        assert isinstance(other, GroupedPR)
        self._make_room(other._members)
        self._group_by(other._grouping)
        super()._absorb(other)

    def _store(self, node: Node) -> None:
        super()._store(node)
        node.counters["grouping"] = self._grouping

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        self._grouping = list(node.counters["grouping"])
        require(all(isinstance(name, str) for name in self._grouping), "its grouping is not valid")
